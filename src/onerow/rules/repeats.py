"""Counting and sampling the identities that repeat."""

from onerow.rules.classify import Rule
from onerow.sqlgen.trees import Expr, alias, column, sorted_by, sql


def group_sizes(rows: Expr, rule: Rule, *, blanks: bool) -> Expr:
    """For each identity: its parts as p0, p1, ..., its `size`, and how many of its rows are `extra`."""
    groups = rule.groups(blanks=blanks)
    parts = [alias(value, f"p{index}") for index, value in enumerate(groups)]
    names = [column(part.alias) for part in parts]
    if rule.deliveries is None:
        template = """SELECT $names, count(*) AS size, count(*) - 1 AS extra
                      FROM (SELECT $parts FROM $rows AS r) AS p GROUP BY $names"""
        return sql(template, names=names, parts=parts, rows=rows)
    template = """SELECT $names, sum(copies) AS size, sum(copies) - max(copies) AS extra
                  FROM (SELECT $names, count(*) AS copies
                        FROM (SELECT $parts, $batch AS batch FROM $rows AS r) AS p GROUP BY $names, batch) AS d
                  GROUP BY $names"""
    return sql(template, names=names, parts=parts, batch=next(iter(rule.deliveries.parts), 0), rows=rows)


def totals(sizes: Expr) -> Expr:
    """Rows, extra rows, and identities that repeat."""
    template = """SELECT coalesce(sum(size), 0), coalesce(sum(extra), 0), count(CASE WHEN extra > 0 THEN 1 END)
                  FROM $sizes AS s"""
    return sql(template, sizes=sizes)


def largest(sizes: Expr, rule: Rule, most: int) -> Expr:
    """The size and then the key, as text, of the identities with the most rows."""
    dialect = rule.identity.dialect
    key = [column(f"p{index}") for index in range(len(rule.window or rule.identity.columns))]
    return sql(
        "SELECT size, $texts FROM $sizes AS s WHERE extra > 0 ORDER BY size DESC, $order LIMIT $most",
        texts=[dialect.text(part) for part in key],
        sizes=sizes,
        order=[sorted_by(part, descending=False) for part in key],
        most=most,
    )
