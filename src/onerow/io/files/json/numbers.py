"""Keeps every digit of the numbers in JSON that DuckDB parses.

DuckDB rounds a fraction to a float, unless it overflows one: then it keeps the text. So long fractions are given a
huge exponent as a mark before parsing, and the mark is removed from the parsed values.
"""

import secrets

from onerow.sqlgen import json_numbers
from onerow.sqlgen.trees import Expr, call, cast, sql

_MARK = f"e9{secrets.randbelow(10**15):015}"  # random, so that no user's text contains it
_LONG = 16  # digits, which a float may not hold; one side of the point then has half of them
_END = r"[,}\]\s]"
_FRACTIONS = "|".join(rf"\d{{{whole}}}\.\d{{{_LONG - whole},}}" for whole in range(1, _LONG))
_LONG_FRACTION = f"({_FRACTIONS})({_END})"
_WITH_EXPONENT = rf"(\d[eE][-+]?\d{{3,}}|[\d.]{{{_LONG}}}[eE][-+]?\d+){_END}"
_MAY_CHANGE = rf"\d{{{_LONG // 2}}}\.\d|\.\d{{{_LONG // 2}}}|{_WITH_EXPONENT}"


def may_be_rounded(json: Expr) -> Expr:
    """Whether a record may hold a number that parsing would change."""
    return call("regexp_matches", json, _MAY_CHANGE)


def marked(json: Expr) -> Expr:
    """A record's text, with those numbers marked. One that has an exponent already needs the slower disguise."""
    return sql(
        "CASE WHEN NOT $may_change THEN $json WHEN $has_exponent THEN $disguised ELSE $overflowing END",
        may_change=may_be_rounded(json),
        json=cast(json, "TEXT"),
        has_exponent=call("regexp_matches", json, _WITH_EXPONENT),
        disguised=cast(json_numbers.guarded(json, _MARK), "TEXT"),
        overflowing=call("regexp_replace", json, _LONG_FRACTION, rf"\1{_MARK}\2", "g"),
    )


def unmarked(value: Expr) -> Expr:
    """The text of a part of a marked record, with its numbers as they were written."""
    template = """CASE WHEN strlen($value) <= $short THEN $value
                       WHEN contains($value, '"' || $mark) THEN $restored ELSE replace($value, $mark, '') END"""
    restored = cast(json_numbers.restored(value, _MARK), "TEXT")
    return sql(template, value=value, short=len(_MARK), mark=_MARK, restored=restored)
