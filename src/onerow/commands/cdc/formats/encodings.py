"""How a log writes a column's values, and how they are read back. A value that would not survive reads as NULL."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from onerow.io.files.json.inference import MOST_DIGITS, fraction_digits, unquoted
from onerow.sqlgen.trees import Expr, call, cast, sql

MEASURED = "DECIMAL"  # a decimal whose scale only its values show
PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}

Wire = Literal["plain", "quoted", "iso", "base64", "hex", "days", "ms", "us", "ns", "unscaled", "scaled"]


@dataclass(frozen=True)
class Encoding:
    """A column's type, and the form that its values take in the log.

    `quoted` is JSON inside a string, and `iso` a date followed by Z. `unscaled` is a decimal's digits as a two's
    complement integer in base64, and `scaled` is an object of those digits and the scale. `days`, `ms`, `us` and
    `ns` count from 1970, or from midnight.
    """

    native: str
    wire: Wire = "plain"
    scale: int = 0


def decimal_type(precision: int, scale: int) -> str:
    return f"DECIMAL({precision},{scale})" if 0 <= scale <= precision <= MOST_DIGITS else MEASURED


def declared(kind: str, known: Mapping[str, Encoding]) -> Encoding:
    """A database's name for a type. Any that is not known stays text."""
    kind = kind.lower()
    if sized := re.fullmatch(r"(?:numeric|decimal)(?:\((\d+)(?:, ?(-?\d+))?\))?(?: unsigned.*)?", kind):
        return Encoding(decimal_type(int(sized[1]), int(sized[2] or 0)) if sized[1] else MEASURED)
    return next((encoding for pattern, encoding in known.items() if re.fullmatch(pattern, kind)), Encoding("VARCHAR"))


def as_text(cell: Expr, encoding: Encoding) -> Expr:
    """A cell of JSON text as its value is usually written."""
    if encoding.wire == "unscaled":  # which the JSON converter's decimal.format can turn into a plain number
        digits = _pointed(_signed(unquoted(cell)), sql("$scale", scale=encoding.scale))
        return sql("""CASE WHEN starts_with($cell, '"') THEN $digits ELSE $cell END""", cell=cell, digits=digits)
    if encoding.wire == "scaled":
        value, scale = (call("json_extract_string", cell, field) for field in ("/value", "/scale"))
        return _pointed(_signed(value), cast(scale, "SMALLINT", or_null=True))
    if encoding.wire in ("plain", "quoted"):
        return unquoted(cell)
    if encoding.wire == "iso":
        return call("trim", cell, '"+Z')
    is_clock = encoding.native == "TIME" and encoding.wire in PER_SECOND
    text = _clock(exactly(cell, "BIGINT"), encoding.wire) if is_clock else cast(decoded(cell, encoding), "VARCHAR")
    return call("coalesce", text, unquoted(cell))


def decoded(cell: Expr, encoding: Encoding) -> Expr:
    native, wire = encoding.native, encoding.wire
    if wire == "base64":
        return sql("TRY(from_base64($text))", text=unquoted(cell))
    if wire == "hex":
        return sql("TRY(unhex(replace($text, chr(92) || 'x', '')))", text=unquoted(cell))
    if wire == "days" or wire in PER_SECOND:
        template = """CASE WHEN starts_with($cell, '"') THEN $written ELSE TRY($counted) END"""
        counted = _counted(exactly(cell, "BIGINT"), encoding)
        return sql(template, cell=cell, written=exactly(unquoted(cell), native), counted=counted)
    if (native, wire) == ("BIGINT", "plain"):  # most are bare digits
        template = (
            "CASE WHEN $cell >= '0' AND NOT (contains($cell, '.') OR contains($cell, 'e')) THEN $plain ELSE $any END"
        )
        return sql(template, cell=cell, plain=cast(cell, native, or_null=True), any=exactly(unquoted(cell), native))
    return exactly(cell if (native, wire) == ("JSON", "plain") else as_text(cell, encoding), native)


def exactly(text: Expr, native: str) -> Expr:
    """Text as a type. DuckDB's own cast would round a number, and drop the time or the offset of a moment."""
    value = cast(text, native, or_null=True)
    if native == "BIGINT" or native.startswith("DECIMAL"):
        scale = 0 if native == "BIGINT" else int(native.rstrip(")").rpartition(",")[2])
        fits = sql("NOT (contains($text, '.') OR contains($text, '-')) OR $digits <= $scale",
                   text=text, digits=fraction_digits(text), scale=scale)  # fmt: skip
    elif native == "DOUBLE":  # a number beyond a float's range would become 0 or infinity
        template = "CASE WHEN $value <> 0 AND isfinite($value) THEN TRUE ELSE NOT $has_digits END"
        fits = sql(template, value=value, has_digits=call("regexp_matches", text, "^[^eE]*[1-9]"))
    elif native == "DATE":
        fits = sql("length($text) <= 10 OR TRY_CAST($text AS TIMESTAMPTZ) = $value", text=text, value=value)
    elif native == "TIMESTAMP":
        return sql("$instant AT TIME ZONE 'UTC'", instant=cast(text, "TIMESTAMPTZ", or_null=True))
    else:
        return text if native == "VARCHAR" else value
    return sql("CASE WHEN $fits THEN $value END", fits=fits, value=value)


def _clock(count: Expr, unit: str) -> Expr:
    """A time as text. MySQL's can be negative or longer than a day, and SQL Server's finer than a microsecond."""
    template = """CASE WHEN $count < 0 THEN '-' ELSE '' END
                  || printf('%02d:%02d:%02d', $seconds // 3600, $seconds // 60 % 60, $seconds % 60)
                  || rtrim(rtrim(printf('.%09d', abs($count) % $per_second * $nanoseconds), '0'), '.')"""
    per_second = PER_SECOND[unit]
    seconds = sql("abs($count) // $per_second", count=count, per_second=per_second)
    return sql(template, count=count, seconds=seconds, per_second=per_second, nanoseconds=10**9 // per_second)


def _counted(count: Expr, encoding: Encoding) -> Expr:
    if encoding.wire == "days":  # Debezium writes PostgreSQL's infinite dates as these two counts
        template = """CASE $count WHEN -2147472692 THEN DATE 'infinity' WHEN -2147472691 THEN DATE '-infinity'
                                  ELSE DATE '1970-01-01' + CAST($count AS INTEGER) END"""
        return sql(template, count=count)
    if encoding.native == "TIMESTAMP_NS":
        return call("make_timestamp_ns", count)
    templates = {"ms": "$count * 1000", "us": "$count", "ns": "CASE WHEN $count % 1000 = 0 THEN $count // 1000 END"}
    micros = sql(templates[encoding.wire], count=count)
    if encoding.native == "TIME":
        template = """CASE WHEN $micros = 86400000000 THEN TIME '24:00:00'
                           WHEN $micros BETWEEN 0 AND 86400000000 THEN TIME '00:00:00' + to_microseconds($micros) END"""
        return sql(template, micros=micros)
    # PostgreSQL's infinities arrive as counts near the ends of 64 bits.
    template = """CASE WHEN $count > 9223372036800000000 THEN TIMESTAMP 'infinity'
                       WHEN $count < -9223372036800000000 THEN TIMESTAMP '-infinity' ELSE $moment END"""
    return cast(sql(template, count=count, moment=call("make_timestamp", micros)), encoding.native)


def _signed(base64: Expr) -> Expr:
    """A big-endian two's complement integer, as text. One of over 16 bytes is added up bit by bit."""
    digits = call("hex", call("from_base64", base64))
    sign = sql("CASE WHEN $digits >= '8' THEN -1 ELSE 0 END", digits=digits)
    padded = sql("unhex(lpad($digits, 32, CASE WHEN $digits >= '8' THEN 'F' ELSE '0' END))", digits=digits)
    bits = cast(call("string_split", cast(cast(call("unhex", digits), "BIT"), "TEXT"), ""), "BIGNUM[]")
    total = call("list_reduce", bits, sql("f(lambda n, b: n + n + b)").expressions[0], cast(sign, "BIGNUM"))
    template = """TRY(CASE WHEN length($digits) > 32 THEN CAST($total AS TEXT)
                           WHEN $digits <> '' THEN CAST(CAST($short AS INT128) AS TEXT) END)"""
    return sql(template, digits=digits, total=total, short=cast(padded, "BIT"))


def _pointed(whole: Expr, scale: Expr) -> Expr:
    """An integer as text, with the point `scale` digits from its end."""
    template = """list_transform([{'n': $whole, 's': $scale}], lambda d:
        CASE WHEN d.s <= 0 THEN d.n || repeat('0', -d.s)
             ELSE CASE WHEN starts_with(d.n, '-') THEN '-' ELSE '' END
                  || coalesce(nullif(left(ltrim(d.n, '-'), -d.s), ''), '0') || '.'
                  || right(repeat('0', d.s) || ltrim(d.n, '-'), d.s) END)"""
    return call("list_extract", sql(template, whole=whole, scale=scale), 1)
