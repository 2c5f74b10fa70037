"""Applies a change set to drafts of a table and of its side tables, which a table format then commits at once."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from sqlglot import exp

from onerow.backends.apply import require_expected
from onerow.backends.base import Database, Stored
from onerow.backends.capabilities import Capabilities
from onerow.backends.lakehouse.dialect import LakehouseDialect
from onerow.backends.lakehouse.draft import Draft
from onerow.backends.lakehouse.engine import FILES, LakehouseEngine
from onerow.backends.lakehouse.files import Files
from onerow.backends.lakehouse.log import TableLog
from onerow.backends.lakehouse.sides import SideTables, conflict
from onerow.backends.session import Session
from onerow.backends.state import Document, State
from onerow.backends.table import Table
from onerow.core.errors import EngineError, OnerowError
from onerow.core.locations import DELTA_ROWS
from onerow.sqlgen import changes as change_types
from onerow.sqlgen.changes import ChangeSet, Delete, RowChange, SchemaChange, Update
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr

ROWS = DELTA_ROWS  # side tables are stored under this name, whatever their table's, so they survive its renaming


class LakehouseDatabase(Database):
    """One version of each table that a run opens, with its side tables."""

    capabilities = Capabilities(
        locks=False,
        foreign_keys=False,
        unique_indexes=False,
        row_policies=False,
        triggers=False,
        inheritance=False,
        table_grants=False,
    )
    engine: LakehouseEngine
    shared = False  # a version never changes

    def __init__(self, dialect: LakehouseDialect, label: str, session: Session) -> None:
        self.engine, self._session = LakehouseEngine(session.local, self, dialect, label), session
        self._versions: dict[exp.Table, Version] = {}

    @abstractmethod
    def holds(self, named: exp.Table) -> bool:
        """Whether a name in a query is one of this database's."""

    @abstractmethod
    def _owner(self, table: exp.Table) -> tuple[exp.Table, str]:
        """The user's table that a name belongs to, and the name of its draft there: ROWS, or a side table's."""

    @abstractmethod
    def _open(self, table: exp.Table) -> "Version": ...

    @abstractmethod
    def _commit(self, version: "Version", checks: Sequence[Callable[[], None]]) -> None:
        """The checks run before the commit, and cancel it by raising."""

    def _version(self, table: exp.Table) -> "Version":
        if (owner := self._owner(table)[0]) not in self._versions:
            self._versions[owner] = self._open(owner)
        return self._versions[owner]

    def _stored(self, table: exp.Table) -> Stored:
        version, label = self._version(table), self._owner(table)[1]
        exists = label in version.among(label) and not (label == ROWS and version.is_dropped)
        return Stored(table, "table" if exists else None)

    def draft(self, table: exp.Table) -> Draft:
        label = self._owner(table)[1]
        return self._version(table).among(label)[label]

    def generated_columns(self, table: exp.Table) -> set[str]:
        return set()  # rows must bring those values, which are checked

    def columns_without_default(self, table: exp.Table) -> set[str]:
        return {field["name"] for field in self.draft(table).fields}

    def rows_near(self, table: exp.Table, rows: Expr, columns: Sequence[Column]) -> Expr:
        files, near = self.draft(table).files, table.copy()
        if files:
            near.meta[FILES] = files.near(rows, columns)
        return near

    def narrowed(self, change: Update | Delete) -> Update | Delete:
        near = change.table.copy()
        if change.where is not None:
            near.meta[FILES] = self.draft(near).files_reached(change.where, change.using)
        return replace(change, table=near)

    def lock(self, stored: Stored) -> None:
        """There is no lock. Starting from the newest version leaves another writer the least time."""
        if self._version(stored.table).log.is_outdated():
            del self._versions[self._owner(stored.table)[0]]

    def is_empty(self, table: exp.Table) -> bool:
        files = self.draft(table).files
        has_rows = files is not None and any(file.rows and not file.has_deletions for file in files.all)
        return not has_rows and super().is_empty(table)

    def table_identity(self, target: Table, previous: Document) -> Document:
        return {"by": "history"}

    def is_same_table(self, target: Table, identity: Document) -> bool:
        version = self._version(target.name)
        return version.log.descends_from(version.sides.version)

    def apply(self, target: Table, changes: ChangeSet, state: State) -> None:
        version, changes = self._version(target.name), state.added_to(changes)
        steps = [*changes.before, *changes.rows, *changes.after]
        if not (steps := [step for step in steps if not isinstance(step, change_types.CreateIndex)]):
            return
        version.sides.keeps_previous = not state.erases
        try:
            for step in steps:
                version.apply(step, self._owner(step.table)[1])
            self._commit(version, changes.checks)
        except (OnerowError, OSError) as error:
            # The winner may have swept this run's files away, so any step can be the one that fails.
            if version.log.is_outdated() and not version.sides.is_committed():
                raise conflict(version.log.label) from error
            raise
        finally:
            del self._versions[self._owner(target.name)[0]]


class Version:
    """The drafts of a table and of its side tables, each by name."""

    def __init__(
        self, engine: LakehouseEngine, log: TableLog, files: Files | None, sides: Callable[[], SideTables]
    ) -> None:
        self._engine, self.log, self._files, self._sides = engine, log, files, sides
        self.table = {ROWS: Draft(engine, log.fields, files, log.partition_by)} if log.exists else {}

    @cached_property
    def sides(self) -> SideTables:
        return self._sides()

    @property
    def is_dropped(self) -> bool:
        """The state must outlast the undoing of a first load, so that table is only emptied, and marked."""
        files = self.table[ROWS].files
        is_empty = files is not None and not any(file.rows for file in files.all)
        return is_empty and self.sides.dropped and self.sides.version == self.log.version

    def among(self, label: str) -> dict[str, Draft]:
        """Reading the table alone needs none of onerow's own files."""
        return self.table if label == ROWS else self.sides.drafts

    def apply(self, change: RowChange | SchemaChange, label: str) -> None:
        log, drafts, dialect = self.log, self.among(label), self._engine.dialect
        match change:
            case change_types.CreateTable():
                fields = [dialect.new_field(*column) for column in change.natives.items()]
                partition_by = [part.name for part in change.layout.partition_by]
                drafts[label] = Draft(self._engine, fields, None, partition_by)
                if label == ROWS and log.exists:
                    drafts[label].files = self._files
                    drafts[label].partition_by = partition_by or log.partition_by
                    self.sides.drops_table = False
            case change_types.DropTable() if label == ROWS:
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
                raise EngineError(f"{log.label}: {dialect.format} tables do not support {type(change).__name__}.")

    def _verify(self, change: RowChange, changed: Expr) -> None:
        if change.expected is not None:
            require_expected(self.log.label, change, self._engine.count(changed))
