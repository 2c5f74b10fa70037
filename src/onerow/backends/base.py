"""What commands ask of a backend: an `Engine` that runs queries, and a `Database` of stored tables."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal
from uuid import uuid4

from sqlglot import exp

from onerow.backends.capabilities import Capabilities
from onerow.core.errors import InputError
from onerow.sqlgen import trees
from onerow.sqlgen.changes import ChangeSet, Delete, Insert, RowChange, Update
from onerow.sqlgen.dialect import Dialect, Layout
from onerow.sqlgen.schema import Column
from onerow.sqlgen.statements import create_table, insert
from onerow.sqlgen.trees import Expr

if TYPE_CHECKING:
    import pyarrow as pa

    from onerow.backends.state import Document, State
    from onerow.backends.table import Table


class Engine(ABC):
    """One open connection. Every method raises only `OnerowError`."""

    dialect: Dialect
    label: str  # names the place in errors; never holds a password
    is_cluster = False  # where rows cost most to move, and the plans differ
    bills_reads = False  # by the bytes of the columns and partitions read, temporary tables too; the plans differ

    @abstractmethod
    def fetch(self, query: Expr) -> list[tuple[Any, ...]]:
        """Run a statement and return its few rows."""

    @abstractmethod
    def execute(self, statement: Expr) -> int | None:
        """Run a statement. For INSERT, UPDATE and DELETE, return the number of rows changed if the engine tells."""

    @abstractmethod
    def describe(self, query: Expr) -> list[Column]: ...

    @abstractmethod
    def batches(self, query: Expr) -> AbstractContextManager["pa.RecordBatchReader"]:
        """Stream a query's rows. The engine runs nothing else until the block ends."""

    @abstractmethod
    def stage(self, rows: "pa.RecordBatchReader") -> exp.Table:
        """Copy rows into a temporary table, which lasts until the session ends."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]: ...

    @property
    def host(self) -> "Engine":
        """The engine whose connection runs this one's queries."""
        return self

    def for_host(self, query: Expr) -> Expr:
        """A query as the host must be given it."""
        return query

    def one(self, query: Expr) -> tuple[Any, ...]:
        return self.fetch(query)[0]

    def look_up(self, query: Expr) -> list[tuple[Any, ...]]:
        """`fetch`, for what a run asks again and again of its target.

        An engine that is far away may answer from memory until it next begins a transaction or writes.
        """
        return self.fetch(query)

    def count(self, rows: Expr) -> int:
        return int(self.one(trees.sql("SELECT count(*) FROM $rows AS r", rows=rows))[0])

    def some_rows(self, query: Expr, most: int) -> list[tuple[Any, ...]]:
        """Any `most` rows of a SELECT that takes each row by itself, or all if it has fewer."""
        return self.fetch(query.limit(most))  # type: ignore[attr-defined]

    def hold_snapshot(self) -> None:
        """An engine that cannot lock a table lets reads see one version of it, from now until the next write."""
        return

    def uncached(self, rows: int) -> AbstractContextManager[None]:
        """A hint that the block joins this many narrow rows with a large table that is not worth caching."""
        return nullcontext()

    def isolated(self) -> AbstractContextManager[None]:
        """A block of queries whose failure must not spoil those that follow."""
        return nullcontext()

    def require_affordable(self, queries: Iterable[Expr]) -> None:
        """An engine that charges by the byte refuses here if the queries together would exceed --max-bytes.

        They stand for all that the command reads of their tables.
        """
        return

    def own_frame(self, query: Expr) -> Any:
        """A query's rows as the engine's own kind of frame, if the caller works with those; else None."""
        return None

    @cached_property
    def temporaries(self) -> list[exp.Table]:
        """The names given out so far. A connection that outlives the session must have those tables dropped."""
        return []

    def temporary(self, purpose: str) -> exp.Table:
        """An unused name for a temporary table."""
        self.temporaries.append(trees.table(f"{trees.HELPER_PREFIX}{purpose}_{uuid4().hex[:8]}"))
        return self.temporaries[-1]

    def materialize(self, query: Expr, purpose: str = "rows") -> exp.Table:
        """Keep a query's rows in a temporary table, which lasts until the session ends."""
        table = self.temporary(purpose)
        self.fill(table, query)
        return table

    def fill(self, temporary: exp.Table, query: Expr) -> None:
        self.execute(create_table(temporary, query, temporary=True))


@dataclass(frozen=True)
class Stored:
    """A table or a view by the name that its catalog has for it, or that it would be created under."""

    table: exp.Table
    kind: Literal["table", "view"] | None  # None if it does not exist


@dataclass(frozen=True)
class ForeignKey:
    child: tuple[str, str]  # the schema and the name of the table that refers
    columns: list[str]
    referred: list[str]
    cascades_updates: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class UniqueKey:
    """A unique constraint or index, as expressions over its table's columns."""

    name: str
    parts: list[Expr]
    where: Expr | None = None
    nulls_equal: bool = False


class Database(ABC):
    """The stored tables that an engine reaches, and what its catalog says of them."""

    engine: Engine
    capabilities = Capabilities()
    writable = True
    views_use_own_schema = True  # whether a bare name in `view_query` is first looked for beside the view
    shared = True  # whether other clients can write between two of our statements

    @abstractmethod
    def find(self, path: Sequence[str]) -> Stored:
        """A name matches exactly, else ignoring case. A missing schema is an error only when written to."""

    @abstractmethod
    def table_names(self, beside: exp.Table) -> list[str]:
        """The tables and views in the schema of `beside`."""

    @abstractmethod
    def generated_columns(self, table: exp.Table) -> set[str]:
        """Columns that the engine computes, which a statement may not set."""

    @abstractmethod
    def apply(self, target: "Table", changes: ChangeSet, state: "State") -> None:
        """Commit the changes together with the state, all or nothing."""

    @abstractmethod
    def table_identity(self, target: "Table", previous: "Document") -> "Document":
        """What lets `is_same_table` recognise the table later. Its field `empty`, if set, says that it has no rows.

        `previous` is the last run's identity, with the field `key` added if the table is a load's target.
        """

    @abstractmethod
    def is_same_table(self, target: "Table", identity: "Document") -> bool:
        """False if a table that has rows was recreated, swapped or restored since `identity` was recorded."""

    # Safety guards. Each default refuses, unless `capabilities` states that the engine has no such thing.

    def lock(self, stored: Stored) -> None:
        """Make other writers of the table wait until the current transaction ends."""
        self._require_absent("locks")

    def foreign_keys(self, table: exp.Table) -> list[ForeignKey]:
        """The foreign keys that refer to the table, sorted by child table."""
        self._require_absent("foreign_keys")
        return []

    def is_referenced(self, table: exp.Table) -> bool:
        return bool(self.foreign_keys(table))

    def hides_rows(self, table: exp.Table) -> bool:
        """Whether row-level security limits what this connection sees or changes of the table."""
        self._require_absent("row_policies")
        return False

    def triggers(self, table: exp.Table) -> list[str]:
        """What could skip or alter rows without an error, each as in 'the trigger NAME' or 'the rule NAME'."""
        self._require_absent("triggers")
        return []

    def has_child_tables(self, table: exp.Table) -> bool:
        """Whether the table shows the rows of inheriting tables, into which an INSERT would not put them back."""
        self._require_absent("inheritance")
        return False

    def made_private(self, table: exp.Table) -> list[Expr]:
        """Statements that leave a new table readable by its owner alone."""
        self._require_absent("table_grants")
        return []

    def with_readers_rights(self, view: exp.Table) -> list[Expr]:
        """Statements after which a view shows no one more than its table would."""
        self._require_absent("owner_rights_views")
        return []

    def view_bypasses_policies(self, view: exp.Table) -> bool:
        """Whether an existing view still needs `with_readers_rights`."""
        self._require_absent("owner_rights_views")
        return False

    def unique_keys(self, table: exp.Table) -> list[UniqueKey]:
        self._require_absent("unique_indexes")
        return []

    def primary_key(self, table: exp.Table) -> list[str]:
        """Empty unless the engine enforces one."""
        self._require_absent("unique_indexes")
        return []

    def checks(self, table: exp.Table) -> list[str]:
        """The conditions of its CHECK constraints, as the engine prints them."""
        self._require_absent("unique_indexes")
        return []

    def unique_index(self, table: exp.Table, index: str, parts: Sequence[Expr], covered: Expr | None) -> list[Expr]:
        """Statements that keep the `covered` rows unique, with NULL equal to NULL."""
        raise self._unsupported("unique_indexes")

    def _require_absent(self, capability: str) -> None:
        if getattr(self.capabilities, capability) is not False:
            raise self._unsupported(capability)

    def _unsupported(self, capability: str) -> InputError:
        return InputError(
            f"{self.engine.label}: this needs to handle {capability.replace('_', ' ')}, which onerow cannot do on "
            "this engine. Write to a file or to another database."
        )

    # Standard SQL, and shortcuts. The defaults are right for any engine; a backend overrides what differs.

    def before_changes(self, target: "Table", changes: Sequence[RowChange], identity: "Document") -> "Document":
        """The last run's identity, with what `table_identity` must know of the rows before they change.

        `changes` is empty unless they are a load's.
        """
        return identity

    def is_empty(self, table: exp.Table) -> bool:
        return not self.engine.look_up(trees.sql("SELECT 1 FROM $table AS r LIMIT 1", table=table))

    def has_row_ids(self, table: exp.Table) -> bool:
        """False for a table that lacks the row ids which the engine's other tables have."""
        return True

    def counted(self, deletion: list[RowChange], removed: int) -> list[RowChange]:
        """Changes that remove so many rows in all, each with its own count if others may write before the commit."""
        return deletion

    def inserting(self, change: Insert) -> Expr:
        return insert(change.table, change.columns, change.rows)

    def replacing(self, table: exp.Table, rows: Expr, layout: Layout) -> list[Expr]:
        """Statements that swap a table for rows of other columns in one step; none if DROP and CREATE roll back."""
        return []

    def schema_for(self, table: exp.Table) -> list[Expr]:
        """Statements that create a new table's schema, if it is missing."""
        return []

    def script(self, target: "Table", steps: list[Expr]) -> list[Expr]:
        """A plan's statements, as a person must run them."""
        return steps

    def rows_near(self, table: exp.Table, rows: Expr, columns: Sequence[Column]) -> Expr:
        """The table, less any part in which no row can equal one of `rows` in those columns. NULL equals NULL."""
        return table

    def narrowed(self, change: Update | Delete) -> Update | Delete:
        """For reading the rows that a change reaches: with its table less any part that it cannot reach."""
        return change

    def partition_column(self, table: exp.Table) -> str | None:
        """The column by which the engine skips partitions, if it does so only for a range of constants."""
        return None

    def schemas(self, catalog: str | None = None) -> list[exp.Table]:
        """Those of a catalog, by default the connection's, each with the parts that its tables' names start with."""
        return []

    def whole_tables(self, beside: exp.Table) -> list[str]:
        """`table_names`, less the tables that are partitions of another."""
        return self.table_names(beside)

    def declared_keys(self, table: exp.Table) -> list[list[str]]:
        """The sets of columns that are declared unique in the whole table, the primary key first.

        They are enforced only if the engine has `unique_indexes`.
        """
        return []

    def columns_without_default(self, table: exp.Table) -> set[str]:
        """Columns that are known to be NULL in a new row, unless a statement or a trigger gives them a value."""
        return set()

    def referring_columns(self, table: exp.Table) -> set[str]:
        """The table's columns that are part of an enforced foreign key."""
        return set()

    def view_query(self, view: exp.Table) -> str | None:
        """A view's SQL, as a SELECT or as a whole CREATE VIEW. None if there is none, as for an external table."""
        raise InputError(f"{self.engine.label}: onerow cannot read the SQL of the view {view.name} on this engine.")

    def make_default(self) -> None:
        """Let a user's query name this database's tables without a catalog."""
        return

    def begin(self, target: "Table") -> None:
        """Runs before each write: refuse the target, or finish what a killed run left undone."""
        return

    def require_cleanable(self, table: exp.Table) -> None:
        """Refuse a table whose rows would change by being deleted and inserted again."""
        return

    def require_editable(self, target: "Table", columns: Sequence[str]) -> None:
        """Refuse a table in which a merge could not change these columns."""
        return

    def require_private_copies(self, table: exp.Table) -> None:
        """Refuse a table whose rows, copied to a new table beside it, could be read by more people."""
        return
