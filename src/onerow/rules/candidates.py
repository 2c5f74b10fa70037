"""Queries for the rows whose identity shares its hash with another row's."""

from collections.abc import Sequence

from onerow.rules.classify import Rule
from onerow.sqlgen.trees import Expr, sql

HASH = "_onerow_hash"


def repeated_hashes(rows: Expr, rule: Rule) -> Expr:
    template = """SELECT _onerow_hash FROM (SELECT $hashed AS _onerow_hash FROM $rows AS r ORDER BY $order) AS h
                  GROUP BY _onerow_hash HAVING count(*) > 1"""
    return sql(template, hashed=hashed(rule), rows=rows, order=[1] if rule.identity.dialect.groups_by_sorting else [])


def with_repeated_hash(rows: Expr, rule: Rule, repeated: Expr, marks: Sequence[Expr]) -> Expr:
    """The rows whose hash is `repeated`. `marks` are their ids."""
    template = "SELECT * FROM $rows AS r WHERE $hashed IN (SELECT _onerow_hash FROM $repeated AS h)"
    matching = sql(template, rows=rows, hashed=hashed(rule), repeated=repeated)
    if len(marks) != 1 or not rule.identity.key:
        return matching
    # A filter on one plain column is applied inside the scan, which then decodes the rest for those rows alone.
    template = "SELECT * FROM $rows AS r WHERE $mark IN (SELECT $mark FROM $matching AS f)"
    return sql(template, rows=rows, mark=marks[0], matching=matching)


def with_unique_hash(rows: Expr, rule: Rule, repeated: Expr, columns: list[Expr]) -> Expr:
    # PostgreSQL runs a large NOT IN as a nested loop.
    template = """SELECT $columns FROM $rows AS r
                  WHERE NOT EXISTS (SELECT 1 FROM $repeated AS h WHERE h._onerow_hash = $hashed)"""
    return sql(template, columns=columns, rows=rows, hashed=hashed(rule), repeated=repeated)


def hashed(rule: Rule) -> Expr:
    # Unless blank keys are merged, rows of one identity have equal keys, so their contents need not be read.
    return rule.identity.dialect.grouping_value(rule.keys(blanks=rule.identity.blank_keys == "merge"))
