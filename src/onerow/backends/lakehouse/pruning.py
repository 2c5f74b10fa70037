"""Which files could hold a batch's keys, going by their partition values and statistics."""

from collections.abc import Mapping, Sequence

from onerow.backends.base import Engine
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, alias, all_of, call, column, sql

_BOXES = 1024  # a batch's keys are summed up as this many ranges, which are compared with each file's statistics
# Statistics leave NaN out, and some writers round decimals.
BOUNDED = (Kind.INTEGER, Kind.DATE, Kind.TEXT, Kind.TIMESTAMP, Kind.INSTANT)


def overlapping(
    engine: Engine, facts: Expr, rows: Expr, exact: Sequence[Column], ranged: Mapping[str, Column]
) -> list[int]:
    """`facts` has each file's `number`, and the structs `partition`, `min`, `max` and `null_count`.

    `exact` are partition columns, and `ranged` are by their names in the other structs.
    """
    groups = [col.ref for col in exact]
    tests = [engine.dialect.same(column(col.name, "b"), fact("partition", col.name)) for col in exact]
    values: list[Expr] = [*groups]
    for physical, col in ranged.items():
        template = "{'low': min($value), 'high': max($value), 'nulls': count($value) < count(*)}"
        values.append(alias(sql(template, value=engine.dialect.comparable(col.ref, col)), col.name))
        tests.append(_overlaps(col, physical))
    template = "SELECT $keys, ntile($boxes) OVER (ORDER BY $keys) AS _onerow_box FROM $rows AS r"
    boxed = sql(template, keys=[col.ref for col in (*exact, *ranged.values())], boxes=_BOXES, rows=rows)
    if ranged:
        groups.append(column("_onerow_box"))
    boxes = sql("SELECT $values FROM $rows GROUP BY $groups", values=values, rows=boxed, groups=groups)
    template = "SELECT f.number FROM $facts AS f SEMI JOIN $boxes AS b ON $tests ORDER BY 1"
    query = sql(template, facts=facts, boxes=boxes, tests=all_of(tests))
    return [number for (number,) in engine.fetch(query)]


def fact(part: str, name: str) -> Expr:
    return call("struct_extract", column(part, "f"), name)


def _overlaps(of: Column, physical: str) -> Expr:
    """Whether `f`, a file, may hold a value of `b`, a box. Writers cut long text short, and times to milliseconds."""
    low, high, nulls = (call("struct_extract", column(of.name, "b"), part) for part in ("low", "high", "nulls"))
    least, most, missing = (fact(part, physical) for part in ("min", "max", "null_count"))
    if of.kind is Kind.TEXT:
        low = sql("left($low, length($most))", low=low, most=most)
    elif of.kind in (Kind.TIMESTAMP, Kind.INSTANT):
        most = sql("$most + INTERVAL 1 MILLISECOND", most=most)
        least = sql("$least - INTERVAL 1 MILLISECOND", least=least)
    template = """($high IS NOT NULL AND coalesce($low <= $most AND $high >= $least, TRUE))
                  OR ($nulls AND coalesce($missing > 0, TRUE))"""
    return sql(template, low=low, high=high, nulls=nulls, least=least, most=most, missing=missing)
