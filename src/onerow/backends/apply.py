"""Applies a change set as SQL statements, and verifies each write before the commit."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, cached_property
from typing import assert_never

from sqlglot import exp

from onerow.backends.base import Database
from onerow.backends.state import Document, State
from onerow.backends.table import Table
from onerow.core.errors import EngineError, InputError, counted
from onerow.sqlgen import changes, statements
from onerow.sqlgen.changes import ChangeSet, Delete, Insert, RowChange, SchemaChange, Update
from onerow.sqlgen.trees import HELPER_PREFIX, Expr, Part, alias, all_of, cast, column, name, sql


class RowWriter:
    """Changes the rows of one table. It raises, which rolls the run back, if the engine did other than planned."""

    exempting = "drop the trigger for this run."  # how a user keeps a trigger from changing the run's rows

    def __init__(self, table: Table) -> None:
        self.table, self.engine, self.database = table, table.engine, table.database
        self.is_side_table = table.name.name.startswith(HELPER_PREFIX)

    @cached_property
    def _triggers(self) -> list[str]:
        return self.database.triggers(self.table.name)

    @cached_property
    def _hides_rows(self) -> bool:
        return self.database.hides_rows(self.table.name)

    def write(self, change: RowChange) -> None:
        if change.expected is None and (self._triggers or self._hides_rows):
            rows = change.rows if isinstance(change, Insert) else self._affected(change)
            change = replace(change, expected=self.engine.count(rows))
        with ExitStack() as checks:
            if change.expected is not None and self._triggers:
                checks.enter_context(self._verifying_size(change, change.expected))
                if not isinstance(change, Delete):
                    checks.enter_context(self._verifying_values(change, change.expected))
            self._verify_count(change, self.run(change))

    def run(self, change: RowChange) -> int | None:
        """Returns the number of rows that the engine says it changed."""
        if (
            self.is_side_table
            or not isinstance(change, Update)
            or not (fixed := self.fixed_columns & change.values.keys())
        ):
            return self.execute(change)
        exact, same = self.engine.dialect.comparable, self.engine.dialect.same
        stays = all_of(
            same(exact(column(col.name, "t"), col), exact(cast(change.values[col.name], col.native), col))
            for col in self.table.schema
            if col.name in fixed
        )
        others = {name: value for name, value in change.values.items() if name not in fixed}
        staying = replace(change, values=others, where=all_of([change.where, stays]))
        moving = replace(change, where=all_of([change.where, sql("NOT $stays", stays=stays)]))
        has_moves = self.engine.count(self._affected(moving)) > 0
        changed = self.execute(staying) if others else self.engine.count(self._affected(staying))
        moved = self.execute(moving) if has_moves else 0
        return (changed or 0) + (moved or 0)

    def execute(self, change: RowChange) -> int | None:
        (statement,) = statements_for(self.database, change)
        return self.engine.execute(statement)

    @property
    def fixed_columns(self) -> set[str]:
        """Columns that the engine refuses to set, even to the value they have. Updates omit them where they can."""
        return set()

    def size(self) -> int:
        """A number that rises by one with each row inserted, and falls by one with each row deleted."""
        return self.engine.count(self.table.name)

    def _affected(self, change: Update | Delete) -> Expr:
        return sql("SELECT 1 FROM $table AS t WHERE $hit", table=change.table, hit=is_affected(change))

    def _refusal(self, evidence: str, way_out: str = "") -> InputError:
        suspects = " or ".join(self._triggers + (["a row-level policy"] if self._hides_rows else []))
        return InputError(
            f"{self.table.label}: {suspects} interfered: {evidence}. The run was rolled back. "
            + (way_out or "Connect as a role that it exempts, or disable it for this run.")
        )

    def _verify_count(self, change: RowChange, changed: int | None) -> None:
        if changed not in (None, change.expected) and (self._triggers or self._hides_rows):
            raise self._refusal(_miscount(change, changed))
        require_expected(self.table.label, change, changed)

    @contextmanager
    def _verifying_size(self, change: RowChange, rows: int) -> Iterator[None]:
        """A rule can report another table's rows as this one's, and a trigger can delete further rows."""
        planned = self.size() + {Insert: rows, Update: 0, Delete: -rows}[type(change)]
        yield
        if (surplus := self.size() - planned) < 0 or (surplus and isinstance(change, Delete)):
            direction = "more" if surplus > 0 else "fewer"
            raise self._refusal(f"the table was left with {counted(abs(surplus), 'row')} {direction} than planned")

    @contextmanager
    def _verifying_values(self, change: Insert | Update, rows: int) -> Iterator[None]:
        """A trigger may set columns that the run does not write, such as a last-modified time, but no others."""
        key, dialect = self.database.primary_key(self.table.name), self.engine.dialect
        values: dict[str, Part]
        if isinstance(change, Insert):
            values = {name: column(name, "b") for name in change.columns}
        else:
            values = {part: column(part, "t") for part in key} | dict(change.values)
        columns = [col for col in self.table.schema if col.name in values]
        typed = [alias(cast(values[col.name], col.native), col.name) for col in columns]
        origin = inserted_rows(change, typed) if isinstance(change, Insert) else joined_rows(change, typed)
        tables = {"table": change.table, "written": self.engine.materialize(origin, "written")}
        same = {
            col.name: dialect.joins(
                *(dialect.comparable(column(col.name, side), col) for side in "tw"), nulls=col.name not in key
            )
            for col in columns
        }
        template = "SELECT 1 FROM $table AS t WHERE EXISTS (SELECT 1 FROM $written AS w WHERE $same)"
        as_written = sql(template, same=all_of(same.values()), **tables)
        already = self.engine.count(as_written)
        if already and isinstance(change, Update):
            already -= self.engine.count(as_written.where(is_affected(change)))  # type: ignore[attr-defined]
        yield
        if (altered := already + rows - self.engine.count(as_written)) > 0:
            template = "SELECT 1 FROM $written AS w WHERE NOT EXISTS (SELECT 1 FROM $table AS t WHERE $same) LIMIT 1"
            names = [name for name in same if self.engine.fetch(sql(template, same=same[name], **tables))]
            place = f" in {', '.join(names)}" if names else ""
            way_out = "If the table should set that column itself, leave it out of the source. Otherwise "
            raise self._refusal(
                f"{counted(altered, 'row')} got other values{place} than those written", way_out + self.exempting
            )


class SqlDatabase(Database):
    """A database that applies a change set in one SQL transaction."""

    row_writer = RowWriter
    identifies_by_catalog = False  # whether `table_identity` reads no rows, and so can be written along with them

    def apply(self, target: Table, changes: ChangeSet, state: State) -> None:
        self.prepare(target, state.definitions() + changes.before)
        # Where DDL can, it comes before the table is sampled, since it may change the columns.
        inside, outside = (changes.after, []) if self.engine.dialect.transactional_ddl else ([], changes.after)
        if not (rows := state.changes() + changes.rows):
            outside = changes.after
        else:
            with self._transaction(target, state):
                state.sample_rows([change for change in changes.rows if change.table == target.name])
                if self.identifies_by_catalog:
                    rows += state.identity_changes()
                self.write_rows(target, rows)
                for check in changes.checks:
                    check()
                self._alter(inside)
                if not self.identifies_by_catalog:
                    self.write_rows(target, state.identity_changes())
        self._alter(outside)

    def _alter(self, definitions: Sequence[SchemaChange]) -> None:
        for change in definitions:  # one by one, since its statements may depend on what the last one left
            for statement in statements_for(self, change):
                self.engine.execute(statement)

    def write_rows(self, target: Table, rows: Sequence[RowChange]) -> None:
        """Make the changes in order, and raise if the engine did other than planned."""

        @cache
        def writer(table: exp.Table) -> RowWriter:
            stored = replace(target.stored, table=table)
            return self.row_writer(replace(target, stored=stored, label=label_of(table, target)))

        for change in rows:
            writer(change.table).write(change)

    @abstractmethod
    def has_schema(self, table: exp.Table) -> bool:
        """Whether the table's schema exists. CREATE SCHEMA IF NOT EXISTS would need a privilege even if it does."""

    def schema_for(self, table: exp.Table) -> list[Expr]:
        schema = exp.Table(db=name(table.db), catalog=name(table.catalog) if table.catalog else None)
        return [] if self.has_schema(table) else [exp.Create(this=schema, kind="SCHEMA", exists=True)]

    def retyping(self, change: changes.RetypeColumn) -> Iterable[Expr]:
        """For an engine that needs its catalog to change a column's type."""
        return self.engine.dialect.retyped(change.table, change.old, change.native)

    def without_index(self, table: exp.Table, index: str) -> list[Expr]:
        """Statements that reverse `unique_index`, if the index is still there."""
        named = table.copy()
        named.set("this", name(index))
        return [statements.drop(named, "INDEX")]

    def catalog_id(self, table: exp.Table) -> str:
        """A value that differs for a table that was dropped and created again, or swapped with another."""
        raise self._unsupported("table_identity")

    def table_identity(self, target: Table, previous: Document) -> Document:
        state = target.beside(target.side_name("state"))
        return {"id": self.catalog_id(target.name), "state": self.catalog_id(state)}

    def is_same_table(self, target: Table, identity: Document) -> bool:
        """If the state table has a new id as well, the two were copied or restored together."""
        now = SqlDatabase.table_identity(self, target, identity)
        return bool(now["id"] == identity.get("id") or now["state"] != identity.get("state"))

    def prepare(self, target: Table, definitions: Sequence[SchemaChange]) -> None:
        """Create and alter the tables that the rows need."""
        for statement in new_schema(target, definitions):
            self.engine.execute(statement)
        for change in definitions:
            try:
                self._alter([change])
            except InputError as error:
                if isinstance(change, changes.RetypeColumn) and not change.narrows:
                    raise InputError(
                        f"{target.label}: some values do not fit {change.old.name}, which is {change.old.native}, and "
                        f"it cannot be widened to {change.native}. Correct them, or widen it yourself. {error}"
                    ) from error
                raise

    @contextmanager
    def _transaction(self, target: Table, state: State) -> Iterator[None]:
        if self.engine.dialect.transactional_ddl:  # the whole plan runs in one already, under the lock
            yield
            return
        with self.engine.transaction():
            self.lock(target.stored)
            if State(target).revision != state.revision:
                raise EngineError(f"{target.label}: another run changed it first. Nothing was written; run again.")
            yield


def label_of(table: exp.Table, target: Table) -> str:
    return target.label if table == target.name else f"{target.label} ({table.name})"


def require_expected(label: str, change: RowChange, changed: int | None) -> None:
    if change.expected is not None and changed not in (None, change.expected):
        raise EngineError(
            f"{label}: {_miscount(change, changed)}, so it was rolled back. Another program may have changed these "
            "rows; check them and run again."
        )


def _miscount(change: RowChange, changed: int | None) -> str:
    action = type(change).__name__.lower()
    return f"the run had to {action} {counted(change.expected or 0, 'row')}, but the engine reported {changed:,}"


def is_affected(change: Update | Delete) -> Expr:
    """Whether a change reaches `t`, a stored row."""
    where = all_of([change.where])
    if change.using is None:
        return where
    return sql("EXISTS (SELECT 1 FROM $using AS b WHERE $where)", using=change.using, where=where)


def inserted_rows(change: Insert, values: Sequence[Expr] = (exp.Star(),)) -> Expr:
    """A query for `values`, which know each new row as `b`, under the names of its columns."""
    query = sql("SELECT $values FROM $rows AS b", values=values, rows=change.rows)
    query.args["from_"].this.args["alias"].set("columns", [*map(name, change.columns)])
    return query


def joined_rows(change: Update | Delete, values: Sequence[Expr]) -> Expr:
    """A query for `values`, which know each row that the change reaches as `t`, and its row of `using` as `b`."""
    template = "SELECT $values FROM $table AS t" + ("" if change.using is None else ", $using AS b") + " WHERE $where"
    return sql(template, values=values, table=change.table, using=change.using, where=all_of([change.where]))


def new_schema(target: Table, definitions: Sequence[SchemaChange]) -> list[Expr]:
    return target.database.schema_for(target.name) if definitions and not target.exists else []


def statements_of(database: Database, many: Sequence[RowChange | SchemaChange]) -> list[Expr]:
    return [statement for change in many for statement in statements_for(database, change)]


def statements_for(database: Database, change: RowChange | SchemaChange) -> list[Expr]:
    dialect, table = database.engine.dialect, change.table
    match change:
        case changes.Insert():
            return [database.inserting(change)]
        case changes.Update():
            return [statements.update(table, change.values, change.where, change.using)]
        case changes.Delete():
            return [statements.delete(table, change.where or sql("TRUE"), change.using)]
        case changes.CreateTable() if change.rows is not None:
            return [statements.create_table(table, change.rows)]
        case changes.CreateTable():
            created = dialect.laid_out(statements.create_empty(table, change.natives), change.layout)
            return created + (database.made_private(table) if change.private else [])
        case changes.ReplaceTable():
            return database.replacing(table, change.rows, change.layout)
        case changes.DropTable():
            return [statements.drop(table)]
        case changes.AddColumn():
            return [statements.add_column(table, change.name, change.native)]
        case changes.DropColumn():
            drop = exp.Drop(tables=[column(change.name)], kind="COLUMN")
            return [exp.Alter(this=table.copy(), kind="TABLE", actions=[drop])]
        case changes.RetypeColumn() if change.narrows and database.capabilities.constraints_lag:
            # Like its constraints, its ALTER still sees the rows that the transaction deleted.
            value = cast(change.old.ref, change.native, or_null=True)
            return [statements.retype_column(table, change.old.name, change.native, value)]
        case changes.RetypeColumn() if isinstance(database, SqlDatabase):
            return list(database.retyping(change))
        case changes.RetypeColumn():
            return dialect.retyped(table, change.old, change.native)
        case changes.CreateView():
            return [statements.create_view(table, change.query, replace=True), *database.with_readers_rights(table)]
        case changes.DropView():
            return [statements.drop(table, "VIEW")]
        case changes.CreateIndex():
            return dialect.key_index(table, change.name, change.key, change.where)
        case changes.CreateUniqueIndex():
            return database.unique_index(table, change.name, change.parts, change.where)
        case changes.DropIndex():
            assert isinstance(database, SqlDatabase)  # no other kind has indexes
            return database.without_index(table, change.name)
        case _:
            assert_never(change)
