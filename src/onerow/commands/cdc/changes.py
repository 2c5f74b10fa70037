"""The common form of a batch of changes, which every log format is read into."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sqlglot import exp

from onerow.core.errors import InputError, counted
from onerow.incremental.rejects import Rejected
from onerow.rules import timeline
from onerow.sqlgen.schema import Column, Schema
from onerow.sqlgen.trees import Expr, cast, column, node, sql

OPERATION, ARRIVAL = timeline.OPERATION, timeline.ARRIVAL
PUT, DELETE, TRUNCATE, SKIP = timeline.PUT, timeline.DELETE, timeline.TRUNCATE, timeline.SKIP
MOVED = "_onerow_moved"  # the row comes from the key that is deleted at the same log position
EPOCH = "_onerow_position_0"  # how often the log's positions had restarted before the event
WHOLE = "_onerow_whole"  # a column that the event lacks is NULL, even one that the log has yet to show
SNAPSHOT = "_onerow_snapshot"  # the row belongs to a read of the whole source table

# Two schemes of positions. A full load that has no positions fits whichever scheme its changes turn out to have.
BY_ARRIVAL, UNDECIDED = "arrival", "order by "


@dataclass(frozen=True)
class Changes:
    """`relation` has the schema's columns, OPERATION, TIME, ARRIVAL, MOVED, SNAPSHOT and the `positions`.

    A key change is a delete and a put at one position. No part of a position is NULL, but for the last of an event
    that only its arrival can order.
    """

    relation: Expr
    schema: Schema
    key: tuple[Column, ...]
    positions: Sequence[str]  # the columns of a position, the most significant first
    scheme: str  # what the positions are; those of two schemes cannot be compared
    positioned: bool | None  # whether changes carry positions; None if the batch does not show
    events: int  # all that were read
    usable: int  # of those, the ones that are neither skipped nor rejected
    rejected: Sequence[Rejected]
    rejected_keys: Sequence[Mapping[str, str | None]]  # the key of each, as texts, where it can be read
    partial: Sequence[str]  # the columns that some put omits; `relation` has an `omitted` flag for each
    source_clock: bool  # whether TIME is when the source made the change, and so is the same in a replay
    time_type: str = "TIMESTAMP"
    whole_rows: bool = False  # whether `relation` has WHOLE
    table: str | None = None  # the table that the log names
    uncompared: Sequence[Column] = ()  # columns whose change alone makes no version
    text_parts: Sequence[str] = ()  # the parts of a position that are text in which digits may be numbers
    # For some parts of a position: how to bring a stored one up to date, over a row of the event store.
    revised: Mapping[str, Expr] = field(default_factory=dict)


def unreadable(place: str, reason: str, count: int) -> InputError:
    others = f" ({counted(count, 'event')} cannot be read)" if count > 1 else ""
    return InputError(f"{place}: {reason}{others}. Correct it, or pass --rejects FILE to apply the other events.")


def position_names(width: int) -> list[str]:
    return [f"{timeline.POSITION_PREFIX}{index + 1}" for index in range(width)]


def operation_is(*operations: int, table: str | None = None) -> Expr:
    return sql("$column IN ($operations)", column=column(OPERATION, table), operations=operations)


def operation_of(code: Expr, codes: Mapping[str, int]) -> Expr:
    """NULL for a code that the format does not have."""
    branches = [exp.If(this=node(word), true=node(operation)) for word, operation in codes.items()]
    return cast(exp.Case(this=code.copy(), ifs=branches), "TINYINT")
