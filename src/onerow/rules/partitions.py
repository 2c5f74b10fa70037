"""Conditions that name the partitions of some rows in constants, since an engine may skip the others only for those."""

from collections.abc import Sequence

from onerow.sqlgen.dialect import Dialect
from onerow.sqlgen.schema import MOMENTS, Column, Kind
from onerow.sqlgen.trees import Expr, any_of, cast, sql

_MOST_RANGES = 100


def range_of(by: Column) -> Expr:
    """What the rows of one range share: a day, or for numbers just that they are not NULL."""
    return sql("CAST($by AS DATE)" if by.kind in MOMENTS else "$by IS NULL", by=by.ref)


def ends(dialect: Dialect, low: Expr, high: Expr) -> list[Expr]:
    return [dialect.text(sql("min($low)", low=low)), dialect.text(sql("max($high)", high=high))]


def ranges(dialect: Dialect, by: Column, rows: Expr) -> Expr:
    template = "SELECT $ends FROM $rows AS r GROUP BY $range"
    return sql(template, ends=ends(dialect, by.ref, by.ref), rows=rows, range=range_of(by))


def whole_days(by: Column, found: Sequence[Sequence[str | None]]) -> list[Sequence[str | None]]:
    """Ranges of times, widened to their days in UTC."""
    if by.kind not in (Kind.TIMESTAMP, Kind.INSTANT):
        return list(found)
    zone = "+00" if by.kind is Kind.INSTANT else ""
    return [(f"{low[:10]} 00:00:00{zone}", f"{high[:10]} 23:59:59.999999{zone}") for low, high in found if low and high]


def within(by: Column, found: Sequence[Sequence[str | None]]) -> Expr:
    """Whether a row is in one of the `ranges`. Of many, neighbours are joined."""
    known = sorted((low, high) for low, high in found if low is not None)
    step = len(known) // _MOST_RANGES + 1
    joined = [(known[at][0], known[at : at + step][-1][1]) for at in range(0, len(known), step)]
    template = "$by BETWEEN $low AND $high"
    tests = [sql(template, by=by.ref, low=cast(low, by.native), high=cast(high, by.native)) for low, high in joined]
    return any_of([*tests, sql("$by IS NULL", by=by.ref) if len(known) < len(found) else None])
