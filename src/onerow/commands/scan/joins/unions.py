"""Finds rows that UNION ALL takes from more than one of its sources, and takes them once."""

from dataclasses import dataclass, replace

from sqlglot import exp

from onerow.commands.scan.joins.block import ref
from onerow.commands.scan.joins.culprits import relation_name
from onerow.commands.scan.joins.measures import Wanted
from onerow.commands.scan.joins.probes import Prober
from onerow.commands.scan.joins.query import Query, arms, is_grouped, operands, projection, unused
from onerow.commands.scan.joins.repairs import METADATA, UNCOMPARABLE
from onerow.profiling.names import ADDITIVE, Hint, hint_of
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, alias, any_of, sorted_by, sql

SETTLED = "onerow_settled"  # in the meta of what has been dealt with
_ROWS = "united"


@dataclass(frozen=True)
class Overlap:
    query: Query  # repaired
    sources: tuple[str, str]  # one that has the rows first, and one that has them again
    on: list[str]
    rows: int
    factor: float
    newest: str | None  # the column that decides between two versions of a row


def overlap_in(prober: Prober, query: Query, union: exp.Union, wanted: Wanted) -> Overlap | None:
    """Equal rows alone prove little, as two shops can sell the same thing on one day.

    So a key must be nearly unique within each source, and most rows that share it across sources must be equal.
    """
    tags = [label for at, label in enumerate(union.named_selects) if _is_tag(query, union, at) and label not in wanted]
    if SETTLED in union.meta or not _unites_like_rows(query, union, tags):
        return None
    query, union = query.copy_with(union)
    outputs, rows, source = union.named_selects, *_widened(query, union)
    described = zip(rows.named_selects, prober.describe(query, rows), strict=True)
    columns = [replace(col, name=label) for label, col in described if label not in (*tags, source.name)]
    compared = [col for col in columns if col.name in wanted or hint_of(col.name) not in METADATA]
    facts = [col for col in compared if col.name not in wanted and hint_of(col.name) not in ADDITIVE]
    ids = sorted((col for col in facts if hint_of(col.name) is Hint.ID), key=lambda col: _place(query, union, col.name))
    stamp = next((col.name for col in columns if hint_of(col.name) is Hint.UPDATE and col.kind is not Kind.TEXT), None)
    stable = [col for col in facts if hint_of(col.name) is not Hint.STATE]

    def values(columns: list[Column]) -> list[Expr]:
        exact = prober.engine.dialect.comparable
        return [
            exact(ref(_ROWS, c.name), c) if c.kind in (Kind.FLOAT, *UNCOMPARABLE) else ref(_ROWS, c.name)
            for c in columns
        ]

    for key, least in ((ids[:1], 1), (facts, 3)):
        if not key:
            continue
        newest = stamp if least == 1 and len(stable) > 1 else None
        same = values(stable if newest else compared)
        live = any_of(sql("$value <> 0", value=ref(_ROWS, label)) for label in wanted)
        probe = sql(_PROBE, source=source, same=same, key=values(key), rows=rows, live=live)
        total, within, shared, equal, first, again = prober.numbers(query, probe)
        if within > total / 20:
            continue
        if equal < max(least, shared / 2, 4 * within if least > 1 else 0):
            return None
        sources = [relation_name(_table_of(query, arms(union)[at - 1])) for at in (first, again)]
        order = [sorted_by(ref(_ROWS, newest), descending=True)] if newest else []
        _take_once(union, rows, outputs, same, [*order, sorted_by(source, descending=False)])
        return Overlap(
            query, (sources[0], sources[1]), [col.name for col in key], equal, total / (total - equal), newest
        )
    return None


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


def _take_once(union: exp.Union, rows: exp.Union, outputs: list[str], same: list[Expr], order: list[Expr]) -> None:
    """A source's second equal row is matched only with another's second, so repeats within a source stay."""
    relation: Expr = rows
    labels, partition = rows.named_selects, [*same, order[-1].this]
    for wanted, by in (("occurrence", order), ("copy_number", order)):
        number = sql("row_number() OVER (PARTITION BY $partition ORDER BY $by)", partition=partition, by=by)
        values = [
            *(alias(ref(_ROWS, label), label) for label in labels),
            alias(number, label := unused(wanted, labels)),
        ]
        relation = sql('SELECT $values FROM $rows AS "united"', values=values, rows=relation)
        labels, partition = [*labels, label], [*same, ref(_ROWS, label)]
    values = [alias(ref(_ROWS, label), label) for label in outputs]
    once = sql(
        'SELECT $values FROM $rows AS "united" WHERE $number = 1', values=values, rows=relation, number=partition[-1]
    )
    for clause in ("order", "limit", "offset"):
        once.set(clause, union.args.get(clause))
    union.replace(once)


def _shared_columns(query: Query, union: exp.Union) -> list[str]:
    selects = arms(union)
    if any(is_grouped(select) or select.args.get("distinct") or not operands(select) for select in selects):
        return []
    first, *others = (query.columns(next(iter(operands(select).values()))) for select in selects)
    return [label for label in first if all(label in columns for columns in others)]


def _place(query: Query, union: exp.Union, label: str) -> int:
    """A table's own id tends to come before those that it refers to."""
    shared = _shared_columns(query, union)
    return shared.index(label) if label in shared else 0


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
    operand = next(iter(operands(select).values()), select)
    inner = query.inner(operand) if operand is not select else None
    return _table_of(query, inner) if isinstance(inner, exp.Select) and operands(inner) else operand


def _unites_like_rows(query: Query, union: exp.Union, tags: list[str]) -> bool:
    """False for debits and credits, for a table's columns turned into rows, and where a filter picks a source."""
    selects = arms(union)
    if len({tuple(s.named_selects) if union.args.get("by_name") else len(s.selects) for s in selects}) > 1:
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
