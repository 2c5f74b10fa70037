"""A JSON value's canonical text: every node under its path, so that key order and spacing do not count."""

from onerow.rules.fingerprint.floats import float_text
from onerow.rules.fingerprint.primitives import Primitives, chained, escaped
from onerow.sqlgen.trees import Expr, sql


def json_text(document: Expr, primitives: Primitives) -> Expr:
    def entry(path: Expr, kind: Expr, text: Expr) -> Expr:
        template = """CASE $kind WHEN 'object' THEN '{}' WHEN 'array' THEN '[]' WHEN 'null' THEN 'null'
            WHEN 'string' THEN '"' || $string WHEN 'boolean' THEN $text ELSE $number END"""
        leaf = sql(template, kind=kind, text=text, string=escaped(text), number=_number(text, primitives))
        return chained(path, "=", leaf, ";")

    return primitives.each_node(document, _step, entry)


def _step(parent_kind: Expr, key: Expr) -> Expr:
    template = "CASE WHEN $kind = 'array' THEN '[' || $key ELSE '.' || $name END"
    return sql(template, kind=parent_kind, key=key, name=escaped(key, ";=.["))


def _number(text: Expr, primitives: Primitives) -> Expr:
    """As a float, except that a number too large for one to hold exactly is written out, as a long id must be."""
    number = sql("CAST($text AS DOUBLE)", text=text)
    mantissa, power = (sql("split_part(lower($text), 'e', $n)", text=text, n=n) for n in (1, 2))
    template = """CASE WHEN abs($number) < 9007199254740992 THEN $as_float
        ELSE rpad(replace($mantissa, '.', ''),
                  CAST(length(split_part($mantissa, '.', 1)) + CAST(coalesce(nullif($power, ''), '0') AS INT) AS INT),
                  '0') END"""
    return sql(template, number=number, as_float=float_text(number, primitives), mantissa=mantissa, power=power)
