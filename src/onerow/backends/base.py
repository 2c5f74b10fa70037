"""The little that a verb asks of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal
from uuid import uuid4

from sqlglot import exp

from onerow.backends.capabilities import Capabilities
from onerow.sqlgen import trees
from onerow.sqlgen.dialect import Dialect, Layout
from onerow.sqlgen.schema import Column
from onerow.sqlgen.statements import create_table, insert
from onerow.sqlgen.trees import Expr

if TYPE_CHECKING:
    import pyarrow as pa

    from onerow.backends.plan import Plan
    from onerow.backends.table import Table


class Engine(ABC):
    """One open connection. Every method raises only `OnerowError`."""

    dialect: Dialect
    label: str  # names the place in errors; never holds a password
    is_cluster = False  # where rows cost most to move, and the plans differ

    @abstractmethod
    def fetch(self, query: Expr) -> list[tuple[Any, ...]]:
        """Run a statement and return its few rows."""

    @abstractmethod
    def execute(self, statement: Expr) -> None: ...

    @abstractmethod
    def describe(self, query: Expr) -> list[Column]: ...

    @abstractmethod
    def batches(self, query: Expr) -> AbstractContextManager["pa.RecordBatchReader"]:
        """Stream a query's rows. The engine runs nothing else until the block ends."""

    @abstractmethod
    def stage(self, rows: "pa.RecordBatchReader") -> exp.Table:
        """Copy rows into a temporary table, which lasts until `close`."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def close(self) -> None: ...

    @property
    def host(self) -> "Engine":
        """The engine whose connection runs this one's queries."""
        return self

    def for_host(self, query: Expr) -> Expr:
        """A query as the host must be given it."""
        return query

    def one(self, query: Expr) -> tuple[Any, ...]:
        return self.fetch(query)[0]

    def count(self, rows: Expr) -> int:
        return int(self.one(trees.sql("SELECT count(*) FROM $rows AS r", rows=rows))[0])

    def uncached(self, rows: int) -> AbstractContextManager[None]:
        """For a join of so many narrow rows with a large table, which is not worth keeping in memory."""
        return nullcontext()

    def own_frame(self, query: Expr) -> Any:
        """A query's rows as the engine's own kind of frame, if the caller works with those; else None."""
        return None

    def temporary(self, purpose: str) -> exp.Table:
        """An unused name for a temporary table."""
        return trees.table(f"{trees.HELPER_PREFIX}{purpose}_{uuid4().hex[:8]}")

    def materialize(self, query: Expr, purpose: str = "rows") -> exp.Table:
        """Keep a query's rows in a temporary table, which lasts until `close`."""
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


class Database(ABC):
    """The stored tables that an engine reaches, and what its catalog says of them."""

    engine: Engine
    capabilities = Capabilities()
    writable = True
    shared = True  # whether other clients can write between two of our statements

    @abstractmethod
    def find(self, path: Sequence[str]) -> Stored:
        """A name matches exactly, else ignoring case. A missing schema is an error only when written to."""

    @abstractmethod
    def table_names(self, beside: exp.Table) -> list[str]:
        """The tables and views in the schema of `beside`."""

    def foreign_keys(self, table: exp.Table) -> list[ForeignKey]:
        """Those that refer to the table, sorted by child."""
        return []

    def is_referenced(self, table: exp.Table) -> bool:
        return bool(self.foreign_keys(table))

    def primary_key(self, table: exp.Table) -> list[str]:
        """Empty unless the engine enforces one."""
        return []

    def has_index(self, table: exp.Table, index: str) -> bool:
        return False

    def unique_index(self, table: exp.Table, index: str, parts: Sequence[Expr], covered: Expr | None) -> list[Expr]:
        """Statements that keep the `covered` rows unique, NULL equal to NULL; none if the engine cannot."""
        return []

    def rows_near(self, table: exp.Table, rows: Expr, columns: Sequence[Column]) -> Expr:
        """The table, less any part in which no row can equal one of `rows` in those columns. NULL equals NULL."""
        return table

    def has_heirs(self, table: exp.Table) -> bool:
        """Whether the table shows the rows of others, into which an INSERT would not put them back."""
        return False

    def require_cleanable(self, table: exp.Table) -> None:
        """Refuse a table whose rows would change by being deleted and inserted again."""
        return

    def require_private_copies(self, table: exp.Table) -> None:
        """Refuse a table whose rows, copied to a new table beside it, could be read by more people."""
        return

    def partition_column(self, table: exp.Table) -> str | None:
        """The column by which the engine skips partitions, if it does so only for a range of constants."""
        return None

    def hides_rows(self, table: exp.Table) -> bool:
        """Whether row-level security limits what this connection sees of the table."""
        return False

    def may_skip_rows(self, table: exp.Table) -> bool:
        """Whether a policy, a rule or a trigger could keep a statement from doing as it says, with no error."""
        return False

    def restoring(self, table: exp.Table, columns: Sequence[str], query: Expr) -> Expr:
        """An INSERT that also sets identity columns."""
        return insert(table, columns, query)

    def replacing(self, table: exp.Table, rows: Expr, layout: Layout) -> list[Expr]:
        """Where DROP commits: what swaps a table for rows of another shape in one step."""
        return []

    def with_readers_rights(self, view: exp.Table) -> list[Expr]:
        """Statements after which a view shows no one more than its table would."""
        return []

    @abstractmethod
    def generated_columns(self, table: exp.Table) -> set[str]:
        """Columns that the engine computes, which a statement may not set."""

    def lock(self, stored: Stored) -> None:
        """Make other writers of the table wait until the current transaction ends, where the engine can."""
        return

    def begin(self, target: "Table") -> None:
        """Before a plan that will be written: refuse a target, or finish what a killed run left undone."""
        return

    def commit(self, plan: "Plan") -> bool:
        """Write a plan, where no transaction spans tables. False leaves it to the plan's own statements."""
        return False

    def script(self, target: "Table", steps: list[Expr]) -> list[Expr]:
        """A plan's statements, as a person must run them."""
        return steps

    def made_private(self, table: exp.Table) -> list[Expr]:
        """Statements that leave a new table readable by its owner alone."""
        return []

    def schema_for(self, table: exp.Table) -> list[Expr]:
        """Statements that create a new table's schema, if it is missing."""
        return []

    def make_default(self) -> None:
        """Let a user's query name this database's tables without a catalog."""
        return
