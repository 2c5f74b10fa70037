"""Counting and sampling the identities that repeat."""

from onerow.rules.classify import Rule
from onerow.rules.relations import running
from onerow.sqlgen.schema import Kind
from onerow.sqlgen.trees import Expr, alias, column, count_if, sorted_by, sql


def group_sizes(rows: Expr, rule: Rule, *, blanks: bool) -> Expr:
    """For each identity: its parts as p0, p1, ..., its `size`, and how many of its rows are `extra` or `blanks`."""
    groups = rule.groups(blanks=blanks)
    if rule.identity.links:  # an entity's number means nothing to a reader, so the keys of one of its rows come first
        keys = rule.identity.key_parts()
        order = [sorted_by(part, descending=True) for part in keys]  # so that blanks come last
        groups = [*(running("first_value($part)", groups, order, part=part) for part in keys), *groups]
    parts = [alias(value, f"p{index}") for index, value in enumerate(groups)]
    names, blank = [column(part.alias) for part in parts], rule.identity.is_blank()
    if rule.batches is None:
        template = """SELECT $names, count(*) AS size, count(*) - 1 AS extra, $count AS blanks
                      FROM (SELECT $parts, $blank AS blank FROM $rows AS r) AS p GROUP BY $names"""
        return sql(template, names=names, parts=parts, blank=blank, count=count_if(sql("blank")), rows=rows)
    template = """SELECT $names, sum(copies) AS size, sum(copies) - max(copies) AS extra, sum(blanks) AS blanks
                  FROM (SELECT $names, count(*) AS copies, $count AS blanks
                        FROM (SELECT $parts, $batch AS batch, $blank AS blank FROM $rows AS r) AS p
                        GROUP BY $names, batch) AS d
                  GROUP BY $names"""
    batch = next(iter(rule.batches.parts), 0)
    return sql(template, names=names, parts=parts, batch=batch, blank=blank, count=count_if(sql("blank")), rows=rows)


def totals(sizes: Expr, *more: Expr) -> Expr:
    """Rows, extra rows, identities that repeat, and any `more` aggregates."""
    counts = [sql("coalesce(sum(size), 0)"), sql("coalesce(sum(extra), 0)"), count_if(sql("extra > 0"))]
    return sql("SELECT $counts FROM $sizes AS s", counts=[*counts, *more], sizes=sizes)


def largest(sizes: Expr, rule: Rule, most: int) -> Expr:
    """The size and then the key, as text, of the identities with the most rows."""
    dialect = rule.identity.dialect
    key = [column(f"p{index}") for index in range(len(rule.window or rule.identity.columns))]
    for part, of in zip(key, () if rule.window else rule.identity.columns, strict=False):
        if of.kind in (Kind.BOOLEAN, Kind.BINARY):  # which are compared as they are
            of.typed(part)
    return sql(
        "SELECT size, $texts FROM $sizes AS s WHERE extra > 0 ORDER BY size DESC, $order LIMIT $most",
        texts=[dialect.text(part) for part in key],
        sizes=sizes,
        order=[sorted_by(part, descending=False) for part in key],
        most=most,
    )
