"""The tables of an Iceberg catalog: DuckDB reads their files and works out the changes, and PyIceberg commits them."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import cast

import sqlglot
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.exceptions import NoSuchNamespaceError
from pyiceberg.utils.config import Config
from sqlglot import exp

from onerow.backends.base import Database, Stored
from onerow.backends.iceberg.commit import commit
from onerow.backends.iceberg.dialect import ICEBERG
from onerow.backends.iceberg.log import USE_SPARK, Log, translated
from onerow.backends.iceberg.scan import TableFiles
from onerow.backends.lakehouse.database import ROWS, LakehouseDatabase, Version
from onerow.backends.lakehouse.sides import SideTables
from onerow.backends.session import Session
from onerow.backends.state import Document
from onerow.backends.table import Table
from onerow.core.errors import InputError, suggestion
from onerow.core.locations import redacted, secrets_in
from onerow.sqlgen import statements, trees
from onerow.sqlgen.trees import HELPER_PREFIX

_DEFAULT_NAMESPACE = "default"
_SECRET_SETTING = "secret|password|token$|credential$|account-key|connection-string"


class IcebergDatabase(LakehouseDatabase):
    """In SQL a table is NAMESPACE.NAME, where a nested namespace is one name with dots."""

    def __init__(self, catalog: Catalog, label: str, session: Session) -> None:
        super().__init__(ICEBERG, label, session)
        self.catalog = catalog
        self._owners: dict[tuple[str, str], exp.Table] = {}  # by the namespace, and how their side tables' names start

    def find(self, path: Sequence[str]) -> Stored:
        table = trees.table(".".join(path[:-1]) or _DEFAULT_NAMESPACE, path[-1])
        if self._owner(table)[1] != ROWS:
            return self._stored(table)
        if not self._log(table).exists:
            namespace = _spelt(table.db, [schema.name for schema in self.schemas()])
            table = trees.table(namespace, _spelt(table.name, self.table_names(trees.table(namespace, table.name))))
        if not self._spark_state(table):  # or else its side tables are the catalog's, and are found as any other
            self._owners[table.db, self._side_name(table, "")] = table.copy()
        return self._stored(table)

    def schemas(self, catalog: str | None = None) -> list[exp.Table]:
        def within(parent: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
            for namespace in self.catalog.list_namespaces(parent):
                if len(namespace) > len(parent):
                    yield from [namespace, *within(namespace)]

        with translated(self.engine.label):
            return [trees.table(".".join(namespace)) for namespace in within(())]

    def table_names(self, beside: exp.Table) -> list[str]:
        with translated(self.engine.label), suppress(NoSuchNamespaceError):
            return sorted(identifier[-1] for identifier in self.catalog.list_tables(beside.db))
        return []

    def declared_keys(self, table: exp.Table) -> list[list[str]]:
        ids = self._log(table).table.schema().identifier_field_ids
        key = [field["name"] for field in self.draft(table).fields if field["id"] in ids]
        return [key] if ids and len(key) == len(ids) else []

    def make_default(self) -> None:
        """Each table that --query names gets a view. A catalog may have too many to open them all."""
        self.engine.host.execute(exp.Use(this=trees.table("memory")))  # never a user's attached database
        with suppress(sqlglot.errors.SqlglotError):  # it is reported when the query runs
            query = sqlglot.parse_one(self._session.options.get("query", "SELECT 1"), read=ICEBERG.name)
            for named in query.find_all(exp.Table):
                path = [part.name for part in named.parts]
                if named.name and not named.catalog and (stored := self.find(path)).kind:
                    schema = exp.Table(db=trees.name(named.db or "main"))
                    self.engine.host.execute(exp.Create(this=schema, kind="SCHEMA", exists=True))
                    rows = self.draft(stored.table).rows()
                    self.engine.host.execute(statements.create_view(trees.table(*path), rows, replace=True))

    def begin(self, target: Table) -> None:
        log = self._log(target.name)
        if log.exists and (version := log.table.format_version) > 2:
            raise InputError(f"{target.label}: PyIceberg cannot write format version {version}. {USE_SPARK}")
        if state := self._spark_state(target.name):
            raise InputError(
                f"{target.label}: onerow has written it through Spark, and keeps its state in {state}. {USE_SPARK} "
                f"Or drop the tables {self._side_name(target.name, '*')} to forget those runs."
            )

    def is_same_table(self, target: Table, identity: Document) -> bool:
        return not self._log(target.name).run() or super().is_same_table(target, identity)

    def holds(self, named: exp.Table) -> bool:
        return bool(named.db) and not named.catalog

    def _owner(self, table: exp.Table) -> tuple[exp.Table, str]:
        start, separator, role = table.name.rpartition("__")
        if owner := self._owners.get((table.db, start + separator)):
            return owner, f"{HELPER_PREFIX}{ROWS}__{role}"
        return trees.table(table.db, table.name), ROWS

    def _open(self, table: exp.Table) -> Version:
        engine, label = self.engine, f"{self.engine.label}::{table.db}.{table.name}"
        log = Log(self.catalog, (*table.db.split("."), table.name), label, self._session)
        files = TableFiles(engine, log) if log.exists else None
        return Version(engine, log, files, lambda: SideTables(engine, log, self._session))

    def _commit(self, version: Version, checks: Sequence[Callable[[], None]]) -> None:
        commit(self.engine, cast(Log, version.log), version.table[ROWS], version.sides, checks)

    def _log(self, table: exp.Table) -> Log:
        return cast(Log, self._version(table).log)

    def _side_name(self, table: exp.Table, role: str) -> str:
        return Table(self._session, self, Stored(table, None), "").side_name(role)

    def _spark_state(self, table: exp.Table) -> str | None:
        """The table in which onerow's Spark backend keeps this one's state, if there is one."""
        state = self._side_name(table, "state")
        with translated(self.engine.label), suppress(NoSuchNamespaceError):
            return state if self.catalog.table_exists((*table.db.split("."), state)) else None
        return None


def connect(address: str, session: Session, *, write: bool) -> Database:
    config, label = Config(), redacted(address)
    name = address.partition("://")[2].rstrip("/") or config.get_default_catalog_name()
    if not (settings := config.get_catalog_config(name)):
        known = config.get_known_catalogs()
        hint = suggestion(redacted(name), known, "catalogs") if known else "It has none."
        raise InputError(
            f"{label}: PyIceberg's configuration has no such catalog. {hint} Describe it in ~/.pyiceberg.yaml, or in "
            "variables such as PYICEBERG_CATALOG__LAKE__URI, and write a table as iceberg://lake::sales.orders."
        )
    for database in session.databases.values():  # under another spelling
        if isinstance(database, IcebergDatabase) and database.catalog.name.lower() == name.lower():
            return database
    _hide_secrets(settings, session)
    with translated(label):
        return IcebergDatabase(session.cleanup.enter_context(load_catalog(name, **settings)), label, session)


def borrow(connection: object, session: Session) -> Database:
    if not isinstance(connection, Catalog):
        raise InputError(f"connection= takes a PyIceberg catalog, not a {type(connection).__name__}.")
    _hide_secrets(connection.properties, session)
    return IcebergDatabase(connection, f"iceberg://{connection.name}", session)


def _hide_secrets(settings: dict[str, object], session: Session) -> None:
    secrets = [str(value) for name, value in settings.items() if value and re.search(_SECRET_SETTING, name)]
    secrets += secrets_in(str(settings.get("uri", "")))
    session.hide(lambda text: reduce(lambda shown, secret: shown.replace(secret, "***"), secrets, text))


def _spelt(wanted: str, names: list[str]) -> str:
    """A name matches exactly, else ignoring case."""
    alike = [name for name in names if name.lower() == wanted.lower()]
    return alike[0] if len(alike) == 1 else wanted
