"""A Delta table without Spark: DuckDB reads its files and works out the changes, and delta-rs writes them."""

from collections.abc import Callable, Sequence
from typing import cast

from sqlglot import exp

from onerow.backends.base import Database, Stored
from onerow.backends.delta import features
from onerow.backends.delta.commit import commit
from onerow.backends.delta.dialect import DELTA
from onerow.backends.delta.log import Log
from onerow.backends.delta.scan import TableFiles
from onerow.backends.delta.sides import DeltaSideTables
from onerow.backends.delta.store import open_store
from onerow.backends.lakehouse.database import ROWS, LakehouseDatabase, Version
from onerow.backends.lakehouse.files import temporary_view
from onerow.backends.lakehouse.store import Store
from onerow.backends.session import Session
from onerow.core.errors import InputError
from onerow.core.locations import redacted
from onerow.sqlgen.trees import table

_SCHEMA = "delta"
_TABLE = table(_SCHEMA, ROWS)


class DeltaDatabase(LakehouseDatabase):
    """A single table."""

    def __init__(self, store: Store, label: str, session: Session) -> None:
        super().__init__(DELTA, label, session)
        self.store = store

    def find(self, path: Sequence[str]) -> Stored:
        return self._stored(table(_SCHEMA, path[-1]))

    def table_names(self, beside: exp.Table) -> list[str]:
        return []

    def make_default(self) -> None:
        """A query knows the table as `delta`."""
        if not self._version(_TABLE).log.exists:
            raise InputError(f"{self.engine.label}: no such table. Check the path.")
        self.engine.execute(temporary_view(table(_SCHEMA), self.draft(_TABLE).rows()))

    def lock(self, stored: Stored) -> None:
        super().lock(stored)
        features.require_writable(cast(Log, self._version(_TABLE).log))

    def holds(self, named: exp.Table) -> bool:
        return named.db == _SCHEMA and not named.catalog

    def _owner(self, table: exp.Table) -> tuple[exp.Table, str]:
        return _TABLE, table.name

    def _open(self, table: exp.Table) -> Version:
        engine, log = self.engine, Log(self.store, self.engine.label)
        features.require_readable(log)
        files = TableFiles(engine, log) if log.exists else None
        return Version(engine, log, files, lambda: DeltaSideTables(engine, log, self._session))

    def _commit(self, version: Version, checks: Sequence[Callable[[], None]]) -> None:
        commit(self.engine, cast(Log, version.log), version.table[ROWS], version.sides, checks)


def connect(address: str, session: Session, *, write: bool) -> Database:
    store = open_store(address, session)
    for known in session.databases.values():  # under another spelling
        if isinstance(known, DeltaDatabase) and known.store.uri == store.uri:
            return known
    return DeltaDatabase(store, redacted(address), session)
