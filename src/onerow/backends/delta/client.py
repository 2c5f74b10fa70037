"""A Delta table without Spark: DuckDB reads its files and works out the changes, and delta-rs writes them."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sqlglot import exp

from onerow.backends.apply import require_expected
from onerow.backends.base import Database, Engine, Stored
from onerow.backends.capabilities import Capabilities
from onerow.backends.delta import features
from onerow.backends.delta.commit import commit
from onerow.backends.delta.dialect import DELTA, new_field
from onerow.backends.delta.draft import Draft
from onerow.backends.delta.history import descends_from
from onerow.backends.delta.log import Log
from onerow.backends.delta.scan import TableFiles, temporary_view
from onerow.backends.delta.sides import SideTables, conflict
from onerow.backends.delta.store import Store, open_store
from onerow.backends.duckdb.client import DuckDBEngine
from onerow.backends.session import Session
from onerow.backends.state import Document, State
from onerow.backends.table import Table
from onerow.core.errors import EngineError, InputError, OnerowError
from onerow.core.locations import DELTA_ROWS, redacted
from onerow.sqlgen import changes as change_types
from onerow.sqlgen.changes import ChangeSet, Delete, RowChange, SchemaChange, Update
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, name, table

if TYPE_CHECKING:
    import pyarrow as pa

_SCHEMA = "delta"
_FILES = "files"  # in the `meta` of a table: the only files that need reading


class DeltaEngine(DuckDBEngine):
    """The embedded engine, with each name of the table or of a side table replaced by a query over files."""

    dialect = DELTA

    def __init__(self, local: DuckDBEngine, database: "DeltaDatabase", label: str) -> None:
        super().__init__(local.connection, label)
        self._local, self._database = local, database

    @property
    def host(self) -> Engine:
        return self._local

    def for_host(self, query: Expr) -> Expr:
        return self._expanded(query, None)

    def _expanded(self, query: Expr, files: Sequence[int] | None) -> Expr:
        if not any(map(_is_ours, query.find_all(exp.Table))):
            return query
        root = exp.Paren(this=query.copy())
        for named in list(filter(_is_ours, root.find_all(exp.Table))):
            select = named.parent_select
            addressed = select is not None and not select.is_star
            numbers = named.meta.get(_FILES) if files is None else files
            rows = self._database.draft(named.name).rows(numbers, addressed=addressed)
            label = named.args.get("alias") or exp.TableAlias(this=name(named.name))
            named.replace(rows if named.parent is root else exp.Subquery(this=rows, alias=label))
        expanded: Expr = root.this.pop()
        return expanded

    def fetch(self, query: Expr) -> list[tuple[Any, ...]]:
        return super().fetch(self.for_host(query))

    def describe(self, query: Expr) -> list[Column]:
        return super().describe(self._expanded(query, []))  # the log has the types

    def batches(self, query: Expr) -> AbstractContextManager["pa.RecordBatchReader"]:  # type: ignore[override]
        return super().batches(self.for_host(query))

    def transaction(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # only a commit changes anything


class DeltaDatabase(Database):
    """One version of one table, with its side tables."""

    capabilities = Capabilities(
        locks=False,
        foreign_keys=False,
        unique_indexes=False,
        row_policies=False,
        triggers=False,
        inheritance=False,
        table_grants=False,
    )
    engine: DeltaEngine
    shared = False  # a version never changes

    def __init__(self, store: Store, label: str, session: Session) -> None:
        self.store, self._label, self._session = store, label, session
        self.engine = DeltaEngine(session.local, self, label)

    @cached_property
    def _version(self) -> "_Version":
        return _Version(self.engine, Log(self.store, self._label), self._session)

    def draft(self, label: str) -> Draft:
        return self._version.among(label)[label]

    def find(self, path: Sequence[str]) -> Stored:
        exists = path[-1] in self._version.among(path[-1]) and not (path[-1] == DELTA_ROWS and self._version.is_dropped)
        return Stored(table(_SCHEMA, path[-1]), "table" if exists else None)

    def table_names(self, beside: exp.Table) -> list[str]:
        return []

    def generated_columns(self, table: exp.Table) -> set[str]:
        return set()  # rows must bring those values, which are checked

    def columns_without_default(self, table: exp.Table) -> set[str]:
        return {field["name"] for field in self.draft(table.name).fields}

    def make_default(self) -> None:
        """A query knows the table as `delta`."""
        if not self._version.log.exists:
            raise InputError(f"{self._label}: no such table. Check the path.")
        self.engine.execute(temporary_view(table(_SCHEMA), self.draft(DELTA_ROWS).rows()))

    def rows_near(self, table: exp.Table, rows: Expr, columns: Sequence[Column]) -> Expr:
        files, near = self.draft(table.name).files, table.copy()
        if isinstance(files, TableFiles):
            near.meta[_FILES] = files.near(rows, columns)
        return near

    def narrowed(self, change: Update | Delete) -> Update | Delete:
        near = change.table.copy()
        if change.where is not None:
            near.meta[_FILES] = self.draft(near.name).files_reached(change.where, change.using)
        return replace(change, table=near)

    def lock(self, stored: Stored) -> None:
        """There is no lock. Starting from the newest version leaves another writer the least time."""
        if self._version.log.is_outdated():
            del self._version
        features.require_writable(self._version.log)

    def is_empty(self, table: exp.Table) -> bool:
        files = self.draft(table.name).files
        has_rows = files is not None and any(file.rows and not file.has_deletions for file in files.all)
        return not has_rows and super().is_empty(table)

    def table_identity(self, target: Table, previous: Document) -> Document:
        return {"by": "history"}

    def is_same_table(self, target: Table, identity: Document) -> bool:
        log = self._version.log
        return descends_from(self._version.sides.version, log.version, log.commit_info)

    def apply(self, target: Table, changes: ChangeSet, state: State) -> None:
        version, changes = self._version, state.added_to(changes)
        steps = [*changes.before, *changes.rows, *changes.after]
        if not (steps := [step for step in steps if not isinstance(step, change_types.CreateIndex)]):
            return
        version.sides.keeps_previous = not state.erases
        try:
            for step in steps:
                version.apply(step)
            commit(self.engine, version.log, version.table[DELTA_ROWS], version.sides, changes.checks)
        except (OnerowError, OSError) as error:
            # The winner may have swept this run's files away, so any step can be the one that fails.
            if version.log.is_outdated() and not version.sides.is_committed():
                raise conflict(self._label) from error
            raise
        finally:
            del self._version


class _Version:
    """The drafts of a table and of its side tables, each by name."""

    def __init__(self, engine: DeltaEngine, log: Log, session: Session) -> None:
        self._engine, self.log, self._session = engine, log, session
        features.require_readable(log)
        self.table: dict[str, Draft] = {}
        if log.exists:
            self.table[DELTA_ROWS] = Draft(engine, log.label, log.fields, TableFiles(engine, log), log.partition_by)

    @cached_property
    def sides(self) -> SideTables:
        return SideTables(self._engine, self.log, self._session)

    @property
    def is_dropped(self) -> bool:
        """A log cannot be dropped in a commit, so a table whose first load was undone is emptied, and marked."""
        files = self.table[DELTA_ROWS].files
        is_empty = files is not None and not any(file.rows for file in files.all)
        return is_empty and self.sides.dropped_at == self.log.version

    def among(self, label: str) -> dict[str, Draft]:
        """Reading the table alone needs none of onerow's own files."""
        return self.table if label == DELTA_ROWS else self.sides.drafts

    def apply(self, change: RowChange | SchemaChange) -> None:
        label, log = change.table.name, self.log
        drafts = self.among(label)
        match change:
            case change_types.CreateTable():
                fields = [new_field(*column) for column in change.natives.items()]
                partition_by = [part.name for part in change.layout.partition_by]
                drafts[label] = Draft(self._engine, log.label, fields, None, partition_by)
                if label == DELTA_ROWS and log.exists:
                    drafts[label].files = TableFiles(self._engine, log)
                    drafts[label].partition_by = partition_by or log.partition_by
                    self.sides.drops_table = False
            case change_types.DropTable() if label == DELTA_ROWS:
                drafts[label].delete(Delete(change.table))
                self.sides.drops_table = True
            case change_types.DropTable() | change_types.DropView():
                drafts.pop(label, None)
            case change_types.AddColumn():
                drafts[label].add_column(change.name, change.native)
            case change_types.DropColumn():
                drafts[label].drop_column(change.name)
            case change_types.RetypeColumn():
                drafts[label].retype(change.old.name, change.native)
            case change_types.Insert():
                self._verify(change, drafts[label].insert(change))
            case change_types.Update():
                self._verify(change, drafts[label].update(change))
            case change_types.Delete():
                self._verify(change, drafts[label].delete(change))
            case _:
                raise EngineError(f"{log.label}: a Delta table does not support {type(change).__name__}.")

    def _verify(self, change: RowChange, changed: Expr) -> None:
        if change.expected is not None:
            require_expected(self.log.label, change, self._engine.count(changed))


def connect(address: str, session: Session, *, write: bool) -> Database:
    store = open_store(address, session)
    for known in session.databases.values():  # under another spelling
        if isinstance(known, DeltaDatabase) and known.store.uri == store.uri:
            return known
    return DeltaDatabase(store, redacted(address), session)


def _is_ours(named: exp.Table) -> bool:
    return named.db == _SCHEMA and not named.catalog
