"""Type inference for JSON values. A column gets a type only if that type holds every value exactly.

A cell is one value as JSON text, with NULL for JSON's null.
"""

from collections.abc import Sequence

from onerow.backends.base import Engine
from onerow.sqlgen import json_numbers
from onerow.sqlgen.trees import Expr, call, cast, sql

MOST_DIGITS = 38
# The kinds of value, as bits. A float holds a SHORT integer exactly, a BIGINT a LONG one, and neither an EXACT number.
_TEXT, _BOOLEAN, _NESTED, _SHORT, _LONG, _FLOAT, _EXACT = (1 << bit for bit in range(7))
_NUMBER = _SHORT | _LONG | _FLOAT | _EXACT
_NARROWEST_FIRST = {"VARCHAR": _TEXT, "BOOLEAN": _BOOLEAN, "BIGINT": _SHORT | _LONG, "DOUBLE": _SHORT | _FLOAT}


def infer_types(engine: Engine, rows: Expr, cells: Sequence[Expr], *, otherwise: str = "JSON") -> list[str]:
    """The type of each column of cells. `otherwise` is for numbers that no type holds, or that are mixed with text."""
    if not cells:
        return []
    kinds = [sql("coalesce(bit_or($kind), 0)", kind=_kind(cell)) for cell in cells]
    natives = []
    for cell, seen in zip(cells, engine.one(sql("SELECT $kinds FROM $rows AS r", kinds=kinds, rows=rows)), strict=True):
        native = next((native for native, holds in _NARROWEST_FIRST.items() if not seen & ~holds), None)
        if not (native or seen & ~_NUMBER):
            native = decimal_type_for(engine, rows, cell)
        natives.append(native or ("JSON" if seen & (_BOOLEAN | _NESTED) else otherwise))
    return natives


def decimal_type_for(engine: Engine, rows: Expr, number: Expr) -> str | None:
    """A decimal that holds every digit of some numbers in text, if one does."""
    template = """SELECT coalesce(max(length(ltrim(regexp_extract(n, '^[^.eE]*'), '-0')) + $exponent), 0),
                         coalesce(max($fraction), 0), bool_or(right(n, 1) > '9')
                  FROM (SELECT $number AS n FROM $rows AS r) AS numbers"""
    query = sql(template, exponent=_exponent(sql("n")), fraction=fraction_digits(sql("n")), number=number, rows=rows)
    whole, scale, has_words = engine.one(query)
    whole, scale = max(whole, 0), max(scale, 0)
    return None if has_words or whole + scale > MOST_DIGITS else f"DECIMAL({MOST_DIGITS},{int(scale)})"


def typed_value(cell: Expr, native: str) -> Expr:
    """A cell as the type that was inferred for its column."""
    return unquoted(cell) if native == "VARCHAR" else cast(cell, native)


def unquoted(cell: Expr) -> Expr:
    """A cell as plain text. Only a string with an escape needs parsing again."""
    template = """CASE WHEN NOT starts_with($cell, '"') THEN $cell WHEN contains($cell, chr(92)) THEN $parsed
                       ELSE substring($cell, 2, length($cell) - 2) END"""
    return sql(template, cell=cell, parsed=call("json_extract_string", cell, "$"))


def fraction_digits(number: Expr) -> Expr:
    """How many digits after the point a number in text needs."""
    template = "length(rtrim(split_part(split_part(lower($number), 'e', 1), '.', 2), '0')) - $exponent"
    return sql(template, number=number, exponent=_exponent(number))


def _exponent(number: Expr) -> Expr:
    return sql("coalesce(TRY_CAST(split_part(lower($number), 'e', 2) AS DOUBLE), 0)", number=number)


def _kind(cell: Expr) -> Expr:
    # The only other values that begin with a letter, after any sign, are NaN and the infinities.
    template = f"""
        CASE WHEN $cell IS NULL THEN 0 WHEN starts_with($cell, '"') THEN {_TEXT}
             WHEN $cell > ':' THEN CASE WHEN $cell IN ('true', 'false') THEN {_BOOLEAN}
                                        WHEN left($cell, 1) IN ('[', '{{') THEN {_NESTED} ELSE {_FLOAT} END
             WHEN $cell BETWEEN '-:' AND '.' THEN {_FLOAT}
             WHEN contains($cell, 'e') OR contains($cell, 'E') OR (contains($cell, '.') AND strlen($cell) > 16) THEN
               CASE WHEN CAST(TRY_CAST($cell AS DOUBLE) AS TEXT) = $cell THEN {_FLOAT} WHEN $fits THEN {_FLOAT}
                    ELSE {_EXACT} END
             WHEN contains($cell, '.') THEN {_FLOAT} WHEN strlen($cell) <= 15 THEN {_SHORT}
             WHEN TRY_CAST($cell AS BIGINT) IS NULL THEN {_EXACT}
             WHEN strlen(ltrim($cell, '-')) <= 15 THEN {_SHORT} ELSE {_LONG} END"""
    return sql(template, cell=cell, fits=json_numbers.fits_a_float(cell))
