"""A Delta table without Spark: DuckDB runs the plans over its files, and delta-rs keeps its log."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sqlglot import exp

from onerow.backends.base import Database, Engine, Stored
from onerow.backends.delta import rules
from onerow.backends.delta.capabilities import CAPABILITIES
from onerow.backends.delta.commit import Commit
from onerow.backends.delta.dialect import DELTA
from onerow.backends.delta.draft import Draft
from onerow.backends.delta.log import Log
from onerow.backends.delta.scan import File, Files, TableFiles, temporary_view
from onerow.backends.delta.sides import Manifest, beaten
from onerow.backends.delta.store import Store, open_store
from onerow.backends.duckdb.client import DuckDBEngine
from onerow.backends.session import Session
from onerow.core.errors import EngineError, InputError, OnerowError
from onerow.core.locations import DELTA_ROWS, redacted
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, name, table

if TYPE_CHECKING:
    import pyarrow as pa

    from onerow.backends.plan import Plan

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
        for found in list(filter(_is_ours, root.find_all(exp.Table))):
            select = found.parent_select
            addressed = select is not None and not select.is_star
            numbers = found.meta.get(_FILES) if files is None else files
            rows = self._database.draft(found.name).rows(numbers, addressed=addressed)
            label = found.args.get("alias") or exp.TableAlias(this=name(found.name))
            found.replace(rows if found.parent is root else exp.Subquery(this=rows, alias=label))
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

    def close(self) -> None:
        return


class DeltaDatabase(Database):
    """One version of one table, with its side tables."""

    capabilities = CAPABILITIES
    engine: DeltaEngine
    shared = False  # a version never changes

    def __init__(self, store: Store, label: str, session: Session) -> None:
        self.store, self._label, self._session = store, label, session
        self.engine = DeltaEngine(session.local, self, label)

    @cached_property
    def _version(self) -> "_Version":
        return _Version(self.engine, Log(self.store, self._label))

    def draft(self, label: str) -> Draft:
        return self._version.among(label)[label]

    def find(self, path: Sequence[str]) -> Stored:
        return Stored(table(_SCHEMA, path[-1]), "table" if path[-1] in self._version.among(path[-1]) else None)

    def table_names(self, beside: exp.Table) -> list[str]:
        return []

    def generated_columns(self, table: exp.Table) -> set[str]:
        return set()  # rows must bring those values, which are checked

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

    def lock(self, stored: Stored) -> None:
        """There is no lock. Starting from the newest version leaves a rival the least time."""
        if self._version.log.is_outdated():
            del self._version
        rules.require_writable(self._version.log)

    def commit(self, plan: "Plan") -> bool:
        version = self._version
        if not (steps := [statement for phase in plan.phases() for statement in phase]):
            return True
        try:
            for statement in steps:
                version.apply(statement)
            commit = Commit(self.engine, version.log, version.manifest, self._session)
            for warning in commit.make(version.table[DELTA_ROWS], version.sides, plan.changes.checks):
                self._session.warn(warning)
        except (OnerowError, OSError) as error:
            # The winner may have swept this run's drafts away, so any step can be the one that fails.
            if version.log.is_outdated():
                raise beaten(self._label) from error
            raise
        finally:
            del self._version
        return True


class _Version:
    """The drafts of a table and of its side tables, each by name."""

    def __init__(self, engine: DeltaEngine, log: Log) -> None:
        self._engine, self.log = engine, log
        rules.require_readable(log)
        self.table: dict[str, Draft] = {}
        if log.exists:
            self.table[DELTA_ROWS] = Draft(engine, log.label, log.fields, TableFiles(engine, log), log.partition_by)

    @cached_property
    def manifest(self) -> Manifest:
        return Manifest(self.log)

    @cached_property
    def sides(self) -> dict[str, Draft]:
        drafts = {}
        for label, entry in self.manifest.tables.items():
            files = Files(self._engine, self.log.store, entry["fields"], [File(entry["file"], entry["size"])])
            drafts[label] = Draft(self._engine, self.log.label, entry["fields"], files)
        return drafts

    def among(self, label: str) -> dict[str, Draft]:
        """Reading the table alone needs nothing of onerow's own."""
        return self.table if label == DELTA_ROWS else self.sides

    def apply(self, statement: Expr) -> None:
        """Statements are those of onerow.sql.statements."""
        target = statement.args["tables"][0] if isinstance(statement, exp.Drop) else statement.this
        label = (target.this if isinstance(target, exp.Schema) else target).name
        drafts = self.among(label)
        match statement:
            case exp.Drop():
                drafts.pop(label, None)
            case exp.Create() if statement.kind == "TABLE":
                drafts[label] = Draft.created(self._engine, self.log.label, statement)
                if label == DELTA_ROWS and self.log.exists:
                    drafts[label].files = TableFiles(self._engine, self.log)
                    drafts[label].partition_by = drafts[label].partition_by or self.log.partition_by
            case exp.Alter():
                drafts[label].alter(statement.args["actions"][0])
            case exp.Insert():
                names = [found.name for found in target.expressions]
                drafts[label].insert(names, self._engine.for_host(statement.expression))
            case exp.Delete() | exp.Update():
                self._change(drafts[label], statement)
            case _:
                raise EngineError(f"{self.log.label}: a Delta table cannot take {DELTA.render(statement)[:60]}.")

    def _change(self, draft: Draft, statement: Expr) -> None:
        draft.address_new_rows()
        condition, origin = statement.args["where"].this, statement.args.get("from_")
        others = origin.this if origin else next(iter(statement.args.get("using") or ()), None)
        if isinstance(statement, exp.Update):
            draft.update({pair.this.name: pair.expression for pair in statement.expressions}, condition, others)
        else:
            draft.delete(condition, others)


def connect(address: str, session: Session, *, write: bool) -> Database:
    store = open_store(address, session)
    for known in session.databases.values():  # under another spelling
        if isinstance(known, DeltaDatabase) and known.store.uri == store.uri:
            return known
    return DeltaDatabase(store, redacted(address), session)


def _is_ours(found: exp.Table) -> bool:
    return found.db == _SCHEMA and not found.catalog
