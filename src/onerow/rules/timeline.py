"""The change relation that upsert, snapshot and CDC all produce, and the columns of a history (SCD2) table.

A change is a row with the target's columns and DELETED. For a history it also has TIME. Where a change can
leave a column out, `omitted(column)` names a flag beside it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from hashlib import sha256

from onerow.rules.identity import Identity
from onerow.rules.relations import first_of, negated, over, running, select, with_columns
from onerow.sqlgen.schema import Column, Schema
from onerow.sqlgen.trees import Expr, all_of, any_of, column, sorted_by, sql

DELETED = "_onerow_deleted"
TIME = "_onerow_time"  # a UTC timestamp
# Of a change log's events. ARRIVAL is negative for the put of a key change.
OPERATION, ARRIVAL, POSITION_PREFIX = "_onerow_operation", "_onerow_arrival", "_onerow_position_"
PUT, DELETE, TRUNCATE, SKIP = range(4)  # SKIP is a heartbeat, a transaction's bounds, DDL, or an event of another table
VALID_FROM, VALID_TO, STATUS = "_valid_from", "_valid_to", "_status"
HISTORY_COLUMNS = {VALID_FROM: "TIMESTAMP", VALID_TO: "TIMESTAMP", STATUS: "VARCHAR"}


class Status(StrEnum):
    CURRENT = "current"
    SUPERSEDED = "superseded"
    INACTIVE = "inactive"


@dataclass(frozen=True)
class Matcher:
    """An identity, with the facts about a batch that let joins and windows on it be quick."""

    identity: Identity
    blanks: bool = True  # some key is blank
    nullable: frozenset[str] | None = None  # the identity's columns that contain a NULL; None if unknown

    def parts(self, table: str | None = None) -> list[Expr]:
        return self.identity.parts(table, blanks=self.blanks)

    @property
    def exact(self) -> Sequence[Column]:
        """Columns in which matching rows are sure to hold equal values."""
        return () if self.blanks or self.identity.normalize else self.identity.columns

    def joins(self, left: str, right: str) -> Expr:
        return self.joins_values(self.parts(left), self.parts(right))

    def joins_values(self, left: Sequence[Expr], right: Sequence[Expr]) -> Expr:
        """Both are values of `parts`. One of the two must come from the batch."""
        never_null = [self.nullable is not None and part.name not in self.nullable for part in self.identity.columns]
        if self.blanks and self.identity.blank_keys == "merge":
            never_null = []
        nulls = [not known for known in never_null] + [True] * (len(left) - len(never_null))
        dialect = self.identity.dialect
        return all_of(dialect.joins(a, b, nulls=flag) for a, b, flag in zip(left, right, nulls, strict=True))

    def differ(self, columns: Sequence[Column], left: str, right: str) -> Expr:
        """Whether two joined rows differ in any of the columns."""
        dialect = self.identity.dialect
        pairs = [[dialect.comparable(column(part.name, side), part) for side in (left, right)] for part in columns]
        return sql("NOT $same", same=all_of(dialect.same(*pair) for pair in pairs))


def is_history(schema: Schema) -> bool:
    return set(HISTORY_COLUMNS) <= set(schema.names)


def omitted(name: str) -> str:
    return f"_onerow_omits_{sha256(name.encode()).hexdigest()[:12]}"


def completed(
    changes: Expr, names: Sequence[str], partial: Sequence[str], *, parts: Sequence[Expr], newest_first: Sequence[Expr]
) -> Expr:
    """The columns `names` of each change, with each `partial` one taken from the key's previous change if omitted.

    A column stays omitted only if no earlier change gives it. Nothing is inherited across a delete.
    """
    if not partial:
        return changes
    placed = with_columns(changes, {"_onerow_place": over("row_number()", parts, newest_first)})
    oldest_first, deleted = [sorted_by(column("_onerow_place"), descending=True)], column(DELETED)
    # Each change that gives the column begins a run. PostgreSQL has no IGNORE NULLS.
    runs, values = {}, dict[str, Expr]()
    for index, name in enumerate(partial):
        omits, value, run = column(omitted(name)), column(name), column(f"_onerow_run_{index}")
        begins = any_of([deleted, negated(omits)])
        runs[run.name] = running("count(CASE WHEN $begins THEN 1 END)", parts, oldest_first, begins=begins)
        given = running("first_value($value)", [*parts, run], oldest_first, value=first_of([(negated(deleted), value)]))
        values[name] = first_of([(omits, given)], value)
        values[omitted(name)] = sql("$run = 0", run=run)
    return select({name: values.get(name, column(name)) for name in names}, with_columns(placed, runs))


def valid_at(time: Expr, table: str | None = None) -> Expr:
    """Whether a version was valid at a time."""
    template = "$start <= $time AND ($end IS NULL OR $end > $time)"
    return sql(template, start=column(VALID_FROM, table), end=column(VALID_TO, table), time=time)


def is_current(table: str | None = None) -> Expr:
    return sql("$end IS NULL", end=column(VALID_TO, table))


def newest_version_first() -> list[Expr]:
    ends = [sorted_by(is_current(), descending=True), sorted_by(column(VALID_TO), descending=True)]
    return [sorted_by(column(VALID_FROM), descending=True), *ends]
