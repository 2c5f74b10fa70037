"""Finds rows that UNION ALL takes from more than one of its sources, and takes them once."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sqlglot import exp

from onerow.commands.scan.joins.block import ref
from onerow.commands.scan.joins.culprits import relation_name
from onerow.commands.scan.joins.measures import METADATA, UNCOMPARABLE, Wanted
from onerow.commands.scan.joins.probes import Prober
from onerow.commands.scan.joins.query import Query
from onerow.commands.scan.joins.selects import arms, is_grouped, operands, projection, unused
from onerow.profiling.names import ADDITIVE, Hint, hint_of
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, alias, any_of, sorted_by, sql

SETTLED = "onerow_settled"  # in the meta of what has been dealt with
_ROWS = "united"
_MOST_REPEATED = 0.05  # of the rows may repeat a key within their own source
_CHANCE = 3  # without an id, matches between sources must outnumber those within one by this much


@dataclass(frozen=True)
class Overlap:
    query: Query  # repaired
    sources: list[str]  # one that has the rows first, and one that has them again
    on: list[str]
    rows: int
    factor: float
    differing: int  # rows that share a key with another source's, and stay
    newest: str | None  # the column that decides between two versions of a row


@dataclass(frozen=True)
class Reading:
    """One idea of when two sources hold the same row."""

    key: list[Column]
    same: list[Column]
    is_id: bool
    newest: str | None = None


def overlap_in(prober: Prober, query: Query, union: exp.Union, wanted: Wanted) -> Overlap | None:
    """Equal rows alone prove little, as two shops can sell the same thing on one day.

    So a key must be nearly unique within each source, and most rows that share it across sources must be equal.
    """
    tags = [label for at, label in enumerate(union.named_selects) if _is_tag(query, union, at) and label not in wanted]
    if SETTLED in union.meta or not _unites_like_rows(query, union, tags):
        return None
    query, union = query.copy_with(union)
    rows, source = _widened(query, union)
    described = zip(rows.named_selects, prober.describe(query, rows), strict=True)
    columns = [replace(col, name=label) for label, col in described if label not in (*tags, source.name)]
    live = any_of(sql("$value <> 0", value=ref(_ROWS, label)) for label in wanted)
    for reading in _readings(columns, _shared_columns(query, union), wanted):
        key, same = ([_comparable(prober, col) for col in part] for part in (reading.key, reading.same))
        probe = sql(_PROBE, source=source, same=same, key=key, rows=rows, live=live)
        total, within, shared, equal, *places = prober.numbers(query, probe)
        if within > _MOST_REPEATED * total:
            continue
        by_chance = 0 if reading.is_id else _CHANCE * (within + 1)
        if equal <= by_chance or equal < shared / 2:
            return None
        sources = [relation_name(_table_of(query, arms(union)[at - 1])) for at in places]
        order = [sorted_by(ref(_ROWS, reading.newest), descending=True)] if reading.newest else []
        _take_once(union, rows, same, [*order, sorted_by(source, descending=False)], has_repeats=within > 0)
        on = [col.name for col in reading.key]
        return Overlap(query, sources, on, equal, total / (total - equal), shared - equal, reading.newest)
    return None


def _readings(columns: list[Column], stored: list[str], wanted: Wanted) -> Iterator[Reading]:
    """By an id, under which rows may be versions if a column says which is newest; else by all but the measures."""
    compared = [col for col in columns if col.name in wanted or hint_of(col.name) not in METADATA]
    facts = [col for col in compared if col.name not in wanted and hint_of(col.name) not in ADDITIVE]
    stable = [col for col in facts if hint_of(col.name) is not Hint.STATE]
    stamps = [col.name for col in columns if hint_of(col.name) is Hint.UPDATE and col.kind is not Kind.TEXT]
    if ids := [col for col in facts if hint_of(col.name) is Hint.ID]:
        # A table's own id tends to come before those that it refers to.
        key = [min(ids, key=lambda col: stored.index(col.name) if col.name in stored else 0)]
        has_versions = stamps and len(stable) > 1
        yield Reading(key, stable, is_id=True, newest=stamps[0]) if has_versions else Reading(key, compared, is_id=True)
    if facts:
        yield Reading(facts, compared, is_id=False)


def _comparable(prober: Prober, col: Column) -> Expr:
    value = ref(_ROWS, col.name)
    return prober.engine.dialect.comparable(value, col) if col.kind in (Kind.FLOAT, *UNCOMPARABLE) else value


_PROBE = """
SELECT count(*), count(CASE WHEN copies > 1 THEN 1 END), count(CASE WHEN own > first_of_key THEN 1 END),
       count(CASE WHEN own > first_equal THEN 1 END),
       min(CASE WHEN own > first_equal THEN first_equal END), min(CASE WHEN own > first_equal THEN own END)
FROM (SELECT $source AS own, count(*) OVER (PARTITION BY $key, $source) AS copies,
             min($source) OVER (PARTITION BY $key) AS first_of_key,
             min($source) OVER (PARTITION BY $same) AS first_equal
      FROM $rows AS "united" WHERE $live) AS r"""


def _widened(query: Query, union: exp.Union) -> tuple[exp.Union, exp.Column]:
    """A copy that also has the columns that all its sources share, and a column that numbers the sources."""
    rows = union.copy()
    for clause in ("order", "limit", "offset"):
        rows.set(clause, None)
    rows.meta[SETTLED] = True
    selects = arms(rows)
    first = selects[0]
    shown = {value.unalias().name for value in first.selects if isinstance(value.unalias(), exp.Column)}
    for label in _shared_columns(query, union):
        if label not in shown:
            own = unused(label, first.named_selects)
            for select in selects:
                select.append("expressions", alias(ref(next(iter(operands(select))), label), own))
    source = unused("source_number", first.named_selects)
    for number, select in enumerate(selects, 1):
        select.append("expressions", alias(number, source))
    return rows, ref(_ROWS, source)


def _take_once(union: exp.Union, rows: Expr, same: list[Expr], order: list[Expr], *, has_repeats: bool) -> None:
    """`order` ends with the source's number. Equal rows within one source stay: its second matches another's second."""

    def numbered(rows: Expr, partition: list[Expr], wanted: str) -> tuple[Expr, Expr]:
        labels = arms(rows)[0].named_selects
        number = sql("row_number() OVER (PARTITION BY $partition ORDER BY $order)", partition=partition, order=order)
        values = [*_listed(labels), alias(number, label := unused(wanted, labels))]
        return sql('SELECT $values FROM $rows AS "united"', values=values, rows=rows), ref(_ROWS, label)

    if has_repeats:
        rows, occurrence = numbered(rows, [*same, order[-1].this], "occurrence")
        same = [*same, occurrence]
    rows, number = numbered(rows, same, "copy_number")
    template = 'SELECT $values FROM $rows AS "united" WHERE $number = 1'
    once = sql(template, values=_listed(union.named_selects), rows=rows, number=number)
    for clause in ("order", "limit", "offset"):
        once.set(clause, union.args.get(clause))
    union.replace(once)


def _listed(labels: list[str]) -> list[Expr]:
    return [alias(ref(_ROWS, label), label) for label in labels]


def _shared_columns(query: Query, union: exp.Union) -> list[str]:
    selects = arms(union)
    if any(is_grouped(select) or select.args.get("distinct") or not operands(select) for select in selects):
        return []
    first, *others = (query.columns(next(iter(operands(select).values()))) for select in selects)
    return [label for label in first if all(label in columns for columns in others)]


def _definition(query: Query, select: exp.Select, value: Expr) -> Expr:
    """An expression, or the one that it only passes on."""
    operand = operands(select).get(value.table) if isinstance(value, exp.Column) else None
    inner = operand and query.inner(operand)
    return _definition(query, inner, projection(inner, value.name)) if isinstance(inner, exp.Select) else value


def _definitions(query: Query, union: exp.Union, at: int) -> list[Expr]:
    return [_definition(query, select, select.selects[at].unalias()) for select in arms(union)]


def _is_tag(query: Query, union: exp.Union, at: int) -> bool:
    """Whether a column is a constant that tells the sources apart."""
    values = _definitions(query, union, at)
    return len(set(values)) > 1 and any(not value.find(exp.Column, exp.Star) for value in values)


def _table_of(query: Query, select: exp.Select) -> Expr:
    return query.first_table(next(iter(operands(select).values())))


def _unites_like_rows(query: Query, union: exp.Union, tags: list[str]) -> bool:
    """False for debits and credits, periods, a table's columns turned into rows, and where a filter picks a source."""
    selects = arms(union)
    if not all(map(operands, selects)) or any(hint_of(tag) in (Hint.PERIOD, Hint.SNAPSHOT) for tag in tags):
        return False
    tables = [_table_of(query, select) for select in selects]
    if len({(table.text("db"), relation_name(table)) for table in tables}) == 1:
        columns = [
            {tuple(c.name for c in value.find_all(exp.Column)) for value in _definitions(query, union, at)}
            for at in range(len(union.selects))
        ]
        return not tags and all(len(names) == 1 for names in columns)
    if not tags:
        return True
    tests = (node for node in query.nodes() if isinstance(node, exp.Column) and node.name in tags)
    shapes = [set(query.columns(table)) for table in tables]
    is_alike = len(set.intersection(*shapes)) >= 0.75 * max(map(len, shapes))
    return is_alike and not any(test.find_ancestor(exp.Predicate, exp.Case) for test in tests)
