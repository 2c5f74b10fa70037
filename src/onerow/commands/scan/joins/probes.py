"""The read-only queries that count how often a block repeats the rows of its leaves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlglot import exp

from onerow.backends.base import Engine
from onerow.commands.scan.joins.block import Block, Path
from onerow.commands.scan.joins.measures import Measure, Wanted, measures_of
from onerow.commands.scan.joins.query import Query
from onerow.commands.scan.joins.selects import group_keys
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, alias, any_of, column, count_if, sql


@dataclass(frozen=True)
class Counts:
    rows: int
    present: dict[Path, int]  # the rows that hold a row of each leaf
    distinct: dict[Path, int]

    def rules_out_repeats(self, leaves: Sequence[Path]) -> bool:
        is_unique = [self.present[leaf] == self.distinct[leaf] for leaf in leaves]
        return all(is_unique) or any(self.distinct[leaf] == self.rows for leaf in leaves)


@dataclass(frozen=True)
class Spread:
    """What the joins make of the rows of some leaves, which are called the facts."""

    facts: int
    rows: int
    matched: dict[Path, int]  # the facts that meet a row of each leaf
    extra: dict[Path, int]  # the rows of each leaf that facts meet after their first
    repeats: list[int]  # for each measure, how many times too often it is counted


class Prober:
    """Runs no statement twice, since a warehouse bills each."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._answers: dict[Expr, tuple[Any, ...]] = {}

    def one(self, query: Query, select: Expr) -> tuple[Any, ...]:
        statement = query.statement(select)
        if statement not in self._answers:
            self._answers[statement] = self.engine.one(statement)
        return self._answers[statement]

    def numbers(self, query: Query, select: Expr) -> Iterator[int]:
        return (int(value or 0) for value in self.one(query, select))

    def describe(self, query: Query, select: Expr) -> list[Column]:
        return self.engine.describe(query.statement(select))

    def counts(self, block: Block) -> Counts:
        block = block.copy()
        ids = {leaf: column(f"id{at}") for at, leaf in enumerate(block.numbered)}
        rows = block.joined_rows([alias(block.row_number(leaf), ids[leaf].name) for leaf in ids])
        values = [sql(template, id=id) for template in ("count($id)", "count(DISTINCT $id)") for id in ids.values()]
        numbers = self.numbers(block.query, sql("SELECT count(*), $values FROM $rows AS r", values=values, rows=rows))
        return Counts(next(numbers), {leaf: next(numbers) for leaf in ids}, {leaf: next(numbers) for leaf in ids})

    def spread(self, block: Block, facts: Sequence[Path], wanted: Wanted) -> Spread:
        block = block.copy()
        measures, select = measures_of(block, wanted), block.select
        values = [alias(_is_counted(measure), f"v{at}") for at, measure in enumerate(measures)]
        # DISTINCT and GROUP BY leave one copy of a fact for each different row that it is in.
        merged = [m.is_key or m.merges_in(select) for m in measures]
        keys = [alias(value, f"c{at}") for at, value in enumerate(group_keys(select)) if any(merged)]
        rows, ids = _numbered(block, values + keys)
        if keys:
            template = 'SELECT *, dense_rank() OVER (ORDER BY $keys) AS "variant" FROM $rows AS d'
            rows = sql(template, keys=[column(key.alias) for key in keys], rows=rows)
        counts = [sql("count(DISTINCT $id)", id=id) for id in ids.values()]
        for value, is_merged in zip(values, merged, strict=True):
            template = 'count(DISTINCT $value * "variant")' if is_merged else "count($value)"
            counts.append(sql(template, value=column(value.alias)))
        groups, each = _per_fact(rows, [ids[leaf] for leaf in facts], [sql("count(*)"), *counts])
        totals = [count_if(count > 0) for count in each[1 : len(ids) + 1]]
        totals += [sql("sum(CASE WHEN $count > 1 THEN $count - 1 END)", count=count) for count in each]
        numbers = self.numbers(
            block.query, sql("SELECT count(*), $totals FROM $groups AS g", totals=totals, groups=groups)
        )
        count, matched = next(numbers), {leaf: next(numbers) for leaf in ids}
        return Spread(count, count + next(numbers), matched, {leaf: next(numbers) for leaf in ids}, list(numbers))

    def matches(
        self, block: Block, facts: Sequence[Path], leaf: Path, conditions: Sequence[Expr]
    ) -> list[tuple[int, int]]:
        """For each condition, how many facts it would leave with one row of the leaf, and how many with more."""
        block = block.copy()
        tests = [sql("CASE WHEN $condition THEN 1 END", condition=condition) for condition in conditions]
        values = [alias(block.lift(test, leaf[:-1], "test"), f"v{at}") for at, test in enumerate(tests)]
        rows, ids = _numbered(block, values)
        counts = [sql("count(DISTINCT $id * $test)", id=ids[leaf], test=column(value.alias)) for value in values]
        groups, each = _per_fact(rows, [ids[fact] for fact in facts], counts)
        totals = [count_if(test) for count in each for test in (count.eq(1), count > 1)]
        numbers = self.numbers(block.query, sql("SELECT $totals FROM $groups AS g", totals=totals, groups=groups))
        return list(zip(numbers, numbers, strict=True))


def _is_counted(measure: Measure) -> Expr:
    """Repeating a NULL or a zero changes no total."""
    return sql("CASE WHEN $value <> 0 THEN 1 END", value=measure.node) if measure.node else sql("1")


def _numbered(block: Block, values: list[Expr]) -> tuple[Expr, dict[Path, Expr]]:
    """The joined rows with these values, and the column that numbers each leaf's rows."""
    block.select.select(*values, copy=False)  # so that the leaves keep the columns that they read
    ids: dict[Path, Expr] = {leaf: column(f"id{at}") for at, leaf in enumerate(block.numbered)}
    numbers = [alias(block.row_number(leaf), id.name) for leaf, id in ids.items()]
    return block.joined_rows([*numbers, *(value.copy() for value in values)]), ids


def _per_fact(rows: Expr, ids: list[Expr], counts: list[Expr]) -> tuple[Expr, list[exp.Column]]:
    values = [alias(count, f"n{at}") for at, count in enumerate(counts)]
    present = any_of(sql("$id IS NOT NULL", id=id) for id in ids)
    template = "SELECT $values FROM $rows AS r WHERE $present GROUP BY $ids"
    return sql(template, values=values, rows=rows, present=present, ids=ids), [column(value.alias) for value in values]
