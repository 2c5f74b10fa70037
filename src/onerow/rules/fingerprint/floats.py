"""A float's canonical text, by IEEE arithmetic, since no two engines print floats alike."""

from typing import TYPE_CHECKING

from sqlglot import exp

from onerow.sqlgen.trees import Expr, Part, call, sql

if TYPE_CHECKING:
    from onerow.rules.fingerprint.primitives import Primitives

DIGITS = 15  # no two decimals this short share their nearest float


def float_text(number: Expr, primitives: "Primitives") -> Expr:
    """Of a 64-bit float."""
    size = call("abs", number)
    template = """CASE WHEN $is_nan THEN 'NaN' ELSE CASE WHEN $number < 0 THEN '-' ELSE '' END || CASE
        WHEN $size < 9007199254740992 AND $size = floor($size) THEN CAST(CAST($size AS BIGINT) AS TEXT)
        WHEN $size = CAST('Infinity' AS DOUBLE) THEN 'Infinity'
        ELSE coalesce(CASE WHEN $size < 1000000000000000 THEN $short END, $binary) END END"""
    short, is_nan = primitives.short_decimal(size), primitives.is_nan(number)
    return sql(template, number=number, size=size, is_nan=is_nan, short=short, binary=_binary(size))


def short_decimal(size: Expr) -> Expr:
    steps = [exp.If(this=sql("$size < $top", size=size, top=10**whole), true=_scale(whole)) for whole in range(DIGITS)]
    return scaled_decimal(size, exp.Case(ifs=steps, default=_scale(DIGITS)))


def scaled_decimal(size: Expr, power_of_ten: Part) -> Expr:
    """The float as a decimal with as many fraction digits as the power has zeros, if it is the nearest to one."""
    # The units and the scale are both exact, so their quotient is the float nearest to that decimal.
    scale = sql("CAST($scale AS DOUBLE)", scale=power_of_ten)
    units = sql("floor($size * $scale + 0.5)", size=size, scale=scale)
    # Adding the scale puts a 1 before the fraction, which keeps its leading zeros.
    template = """CASE WHEN $units / $scale = $size THEN CAST(CAST(floor($size) AS BIGINT) AS TEXT) || '.'
        || rtrim(substr(CAST(CAST(floor(($size - floor($size) + 1) * $scale + 0.5) AS BIGINT) AS TEXT), 2), '0') END"""
    return sql(template, size=size, scale=scale, units=units)


def without_zeros(text: Expr) -> Expr:
    """Text that has a decimal point, less the zeros that end its fraction."""
    return sql("rtrim(rtrim($text, '0'), '.')", text=text)


def _scale(whole_digits: int) -> Expr:
    return exp.convert(10 ** (DIGITS - whole_digits))


def _binary(size: Expr) -> Expr:
    # A logarithm may be a little off, so it only finds the nearest power of two; a comparison then corrects it.
    nearest = sql("least(round(ln($size) / 0.693147), 1023)", size=size)
    exponent = sql("$nearest - CASE WHEN $size < power(2, $nearest) THEN 1 ELSE 0 END", size=size, nearest=nearest)
    template = """CAST(CAST($size / power(2, $exponent) * 4503599627370496 AS BIGINT) AS TEXT)
        || 'p' || CAST(CAST($exponent - 52 AS BIGINT) AS TEXT)"""
    return sql(template, size=size, exponent=exponent)
