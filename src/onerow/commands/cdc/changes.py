"""The common form of a batch of changes, which every log format is read into."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sqlglot import exp

from onerow.core.errors import InputError, counted
from onerow.sqlgen.schema import Column, Schema
from onerow.sqlgen.trees import Expr, Part, cast, column, node, sql

OPERATION = "_onerow_operation"
ARRIVAL = "_onerow_arrival"
MOVED = "_onerow_moved"  # the row comes from the key that is deleted at the same log position
EPOCH = "_onerow_position_0"  # how often the log's positions had restarted before the event
SNAPSHOT = "_onerow_snapshot"  # the row belongs to a read of the whole source table
FAULT = "_onerow_fault"  # why an event cannot be read; NULL if it can

# Two schemes of positions. A full load that has no positions fits whichever scheme its changes turn out to have.
BY_ARRIVAL, UNDECIDED = "arrival", "order by "

# SKIP is a heartbeat, a transaction's bounds, DDL, or an event of another table.
PUT, DELETE, TRUNCATE, SKIP = range(4)


@dataclass(frozen=True)
class Request:
    """What the user asked of a log, or the target remembers."""

    format: str
    key: Sequence[str]
    history: bool = False
    rejects: bool = False  # whether unreadable events are rejected, rather than stopping the run
    table: str | None = None
    op_col: str | None = None
    order_by: Sequence[str] = ()
    ignore: Sequence[str] = ()
    types: Mapping[str, str] = field(default_factory=dict)
    scheme: str | None = None  # of the positions that the target has stored
    by_arrival: bool = False  # whether the target's earlier events had no positions
    columns: Sequence[str] = ()  # those of the earlier events


@dataclass(frozen=True)
class Rejected:
    file: str
    line: int  # or the number of the record or the row, where there are no lines
    reason: str
    event: str


@dataclass(frozen=True)
class Changes:
    """`relation` has the schema's columns, OPERATION, TIME, ARRIVAL, MOVED, SNAPSHOT and the `positions`.

    A key change is a delete and a put at one position. No part of a position is NULL, but for the last of an event
    that only its arrival can order. `given` has, for each column that some put omits, whether an event holds it.
    """

    relation: Expr
    schema: Schema
    key: tuple[Column, ...]
    width: int
    scheme: str  # what the positions are; those of two schemes cannot be compared
    positioned: bool | None  # whether changes carry positions; None if the batch does not show
    events: int  # all that were read
    skipped: int = 0
    rejected: Sequence[Rejected] = ()
    given: Mapping[str, Expr] = field(default_factory=dict)
    uncompared: Sequence[str] = ()  # columns whose change alone makes no version
    table: str | None = None  # the table that the log names
    other_tables: Sequence[str] = ()
    bound: str = "TIMESTAMP"  # the type of TIME
    source_clock: bool = False  # whether TIME is when the source made the change, and so is the same in a replay
    text_parts: Sequence[str] = ()  # the parts of a position that are text in which digits may be numbers
    # For some parts of a position: how to bring a stored one up to date, over a row of the event store.
    revised: Mapping[str, Expr] = field(default_factory=dict)
    restarted: bool = False  # whether positions begin with EPOCH

    @property
    def positions(self) -> list[str]:
        """The columns of a position, the most significant first."""
        return [EPOCH, *position_names(self.width)] if self.restarted else position_names(self.width)

    @property
    def usable(self) -> int:
        return self.events - self.skipped - len(self.rejected)


def left_out(schema: Schema, request: Request, *more: Column) -> list[Column]:
    """The columns to ignore. One batch need not hold them all, and the key is always kept."""
    patterns = [name for name in schema.split(request.ignore) if schema.get(name) or set(name) & set("*?")]
    key = [schema.get(name) for name in schema.split(request.key)]
    return [col for col in (*more, *schema.matching(patterns, "--ignore")) if col not in key]


def unreadable(place: str, reason: str, count: int) -> InputError:
    others = f" ({counted(count, 'event')} cannot be read)" if count > 1 else ""
    return InputError(f"{place}: {reason}{others}. Correct it, or pass --rejects FILE to apply the other events.")


def position_names(width: int) -> list[str]:
    return [f"_onerow_position_{index + 1}" for index in range(width)]


def has(name: str, *values: int, table: str | None = None) -> Expr:
    return sql("$column IN ($values)", column=column(name, table), values=values)


def is_change() -> Expr:
    return sql("$operation < $skip", operation=column(OPERATION), skip=SKIP)


def first_of(cases: Sequence[tuple[Expr, Part]], otherwise: Part = None) -> Expr:
    """The value of the first case whose condition holds."""
    branches = [exp.If(this=condition.copy(), true=node(value)) for condition, value in cases]
    return exp.Case(ifs=branches, default=node(otherwise)) if branches else node(otherwise)


def operation_of(code: Expr, codes: Mapping[str, int]) -> Expr:
    """NULL for a code that the format does not have."""
    branches = [exp.If(this=node(word), true=node(operation)) for word, operation in codes.items()]
    return cast(exp.Case(this=code.copy(), ifs=branches), "TINYINT")
