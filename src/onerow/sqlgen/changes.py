"""What a command wants done to stored tables, as typed data. A backend applies it.

In a condition or a value, `t` is the stored row and `b` is a row of `using`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from sqlglot import exp

from onerow.sqlgen.dialect import Layout
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, Part


@dataclass(frozen=True)
class Insert:
    table: exp.Table
    columns: Sequence[str]
    rows: Expr
    expected: int | None = None  # the rows that the engine must report as changed, if that is known
    restores: bool = False  # these rows come from a backup, and must get their old values in every column


@dataclass(frozen=True)
class Update:
    table: exp.Table
    values: Mapping[str, Part]
    where: Expr
    using: Expr | None = None
    expected: int | None = None
    copy: exp.Table | None = None  # has at least the rows that it reaches, and costs less to read than the table


@dataclass(frozen=True)
class Delete:
    table: exp.Table
    where: Expr | None = None  # None deletes every row
    using: Expr | None = None
    expected: int | None = None
    copy: exp.Table | None = None
    # Where nothing locks the table: a query with no rows if the change is still right after other writers' changes.
    conflicts: Expr | None = None


@dataclass(frozen=True)
class CreateTable:
    table: exp.Table
    natives: Mapping[str, str]  # each column's type, as the engine spells it
    layout: Layout = field(default_factory=Layout)
    private: bool = False  # only its owner may read it
    rows: Expr | None = None  # what it holds from the start, where DDL commits by itself
    do_without: Callable[[], None] | None = None  # takes it out of the change set, if it proves not to be private


@dataclass(frozen=True)
class ReplaceTable:
    """Swaps a table for rows of another shape in one step, on an engine where DROP commits."""

    table: exp.Table
    rows: Expr
    layout: Layout


@dataclass(frozen=True)
class DropTable:
    table: exp.Table


@dataclass(frozen=True)
class AddColumn:
    table: exp.Table
    name: str
    native: str


@dataclass(frozen=True)
class DropColumn:
    table: exp.Table
    name: str


@dataclass(frozen=True)
class RetypeColumn:
    table: exp.Table
    old: Column
    native: str
    narrows: bool = False  # the rows that stay are known to fit, but those that the change set deletes may not


@dataclass(frozen=True)
class CreateView:
    """Replaces any view of that name. It shows no one more than its tables would."""

    table: exp.Table
    query: Expr


@dataclass(frozen=True)
class DropView:
    table: exp.Table


@dataclass(frozen=True)
class CreateIndex:
    """Speeds up finding rows by key. An engine that gains nothing from one leaves it out."""

    table: exp.Table
    name: str
    key: Sequence[Column]
    where: Expr | None = None


@dataclass(frozen=True)
class CreateUniqueIndex:
    """Keeps the rows that meet `where` unique, with NULL equal to NULL."""

    table: exp.Table
    name: str
    parts: Sequence[Expr]
    where: Expr | None


@dataclass(frozen=True)
class DropIndex:
    table: exp.Table
    name: str


RowChange: TypeAlias = Insert | Update | Delete
TableChange: TypeAlias = CreateTable | ReplaceTable | DropTable | AddColumn | DropColumn | RetypeColumn
SchemaChange: TypeAlias = TableChange | CreateView | DropView | CreateIndex | CreateUniqueIndex | DropIndex


@dataclass
class ChangeSet:
    """Applied in this order, all or nothing."""

    before: list[SchemaChange] = field(default_factory=list)  # what the rows need; harmless without them
    rows: list[RowChange] = field(default_factory=list)
    checks: list[Callable[[], None]] = field(default_factory=list)  # each cancels the commit by raising
    after: list[SchemaChange] = field(default_factory=list)  # indexes, views, drops and narrower types
