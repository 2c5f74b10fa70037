"""The plain queries that rules and commands are made of: projections, filters, counts, semi-joins and windows."""

from collections.abc import Iterable, Mapping, Sequence

from sqlglot import exp

from onerow.sqlgen.trees import Expr, Part, alias, all_of, count_if, node, sql


def named(values: Mapping[str, Part]) -> list[Expr]:
    # Even a column that keeps its name gets an alias, or Spark could not tell it from its twin in a subquery.
    return [alias(value, name) for name, value in values.items()]


def select(values: Iterable[Expr] | Mapping[str, Part], rows: Expr, *conditions: Expr | None) -> Expr:
    """Values, by name or in a list, of the rows that meet all the conditions. A condition of None is left out."""
    listed = named(values) if isinstance(values, Mapping) else list(values)
    template = "SELECT $values FROM $rows AS r" + (" WHERE $wanted" if any(conditions) else "")
    return sql(template, values=listed, rows=rows, wanted=all_of(conditions))


def where(rows: Expr, *conditions: Expr | None) -> Expr:
    return select([exp.Star()], rows, *conditions)


def with_columns(rows: Expr, values: Mapping[str, Part]) -> Expr:
    return select([exp.Star(), *named(values)], rows)


def any_row(rows: Expr, *conditions: Expr | None) -> Expr:
    """One row if any meets the conditions, else none."""
    return sql("SELECT 1 FROM $rows AS r WHERE $wanted LIMIT 1", rows=rows, wanted=all_of(conditions))


def count_each(rows: Expr, conditions: Iterable[Expr]) -> Expr:
    """How many rows meet each condition."""
    return select(map(count_if, conditions), rows)


def semi_join(rows: Expr, others: Expr, same: Expr) -> Expr:
    """The `rows` that match one of the `others`. `same` knows them as `t` and `b`."""
    template = "SELECT * FROM $rows AS t WHERE EXISTS (SELECT 1 FROM $others AS b WHERE $same)"
    return sql(template, rows=rows, others=others, same=same)


def anti_join(rows: Expr, others: Expr, same: Expr) -> Expr:
    """The `rows` that match none of the `others`. `same` knows them as `t` and `b`."""
    template = "SELECT * FROM $rows AS t WHERE NOT EXISTS (SELECT 1 FROM $others AS b WHERE $same)"
    return sql(template, rows=rows, others=others, same=same)


def over(function: str, group: Sequence[Expr], order: Sequence[Expr] = (), **parts: Part) -> Expr:
    """A window function, such as `lag($value)`, within each group."""
    return sql(f"{function} OVER (PARTITION BY $group ORDER BY $order)", group=group, order=order, **parts)


def running(function: str, group: Sequence[Expr], order: Sequence[Expr], **parts: Part) -> Expr:
    """The same, over a group's rows up to the current one."""
    template = f"{function} OVER (PARTITION BY $group ORDER BY $order ROWS UNBOUNDED PRECEDING)"
    return sql(template, group=group, order=order, **parts)


def first_rows(rows: Expr, group: Sequence[Expr], order: Sequence[Expr]) -> Expr:
    """The first row of each group, with one helper column added."""
    return where(with_columns(rows, {"_onerow_n": over("row_number()", group, order)}), sql("_onerow_n = 1"))


def is_null(value: Expr) -> Expr:
    return sql("$value IS NULL", value=value)


def negated(condition: Expr) -> Expr:
    return sql("NOT $condition", condition=condition)


def all_equal(pairs: Iterable[tuple[Expr, Expr]]) -> Expr:
    """SQL's equality, under which NULL equals nothing."""
    return all_of(sql("$left = $right", left=left, right=right) for left, right in pairs)


def sorts_before(pairs: Sequence[tuple[Part, Part]], *, or_equal: bool = False) -> Expr:
    """Whether the left values come before the right ones. The first pair that differs decides."""
    verdict = node(or_equal)
    for left, right in reversed(pairs):
        verdict = sql("$left < $right OR ($left = $right AND $rest)", left=left, right=right, rest=verdict)
    return verdict


def first_of(cases: Iterable[tuple[Expr, Part]], otherwise: Part = None) -> Expr:
    """The value of the first case whose condition holds."""
    branches = [exp.If(this=condition.copy(), true=node(value)) for condition, value in cases]
    return exp.Case(ifs=branches, default=node(otherwise)) if branches else node(otherwise)
