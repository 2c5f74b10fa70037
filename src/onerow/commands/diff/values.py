"""Converts a column of two sources to one type, so that values which mean the same are equal. Nothing is rounded."""

from dataclasses import replace

from onerow.core.errors import InputError
from onerow.io.sources import Source
from onerow.rules.fingerprint.encoding import Encoder
from onerow.rules.fingerprint.floats import without_zeros
from onerow.rules.identity import TEXTUAL
from onerow.rules.value_formats import Style, ValueFormat
from onerow.sqlgen.dialect import Dialect
from onerow.sqlgen.schema import MOMENTS, NUMBERS, Column, Kind
from onerow.sqlgen.trees import Expr, call, cast, sql

_DOCUMENT = Column("", Kind.JSON, "JSON")
_DOUBLE = Column("", Kind.FLOAT, "DOUBLE")
_FIT_A_BIGINT = frozenset({"tinyint", "smallint", "integer", "bigint"})
_WHOLE = "-?(0|[1-9][0-9]*)"  # 00501 is not 501
_NANOSECONDS = "STRUCT(nanoseconds BIGINT)"  # a frame's durations, if any is finer than an interval's microseconds


def needs_parsing(one: Column, other: Column) -> bool:
    """Whether text meets another type. Only the embedded engine can try a cast and go on where it fails."""
    return one.kind is not other.kind and bool({one.kind, other.kind} & TEXTUAL)


def aligned(source: Source, own: Column, other: Column) -> tuple[Column, Expr]:
    """A column's value in the form that `other`, its counterpart, takes too; and that form."""
    dialect = source.engine.dialect
    as_text = Column(own.name, Kind.TEXT, dialect.native("VARCHAR"))
    if own.native == other.native or (own.kind is other.kind and own.kind in TEXTUAL):
        return own, own.ref
    if {own.native.lower(), other.native.lower()} <= _FIT_A_BIGINT:
        return replace(own, native=dialect.native("BIGINT")), cast(own.ref, "BIGINT")
    if needs_parsing(own, other) and (own.kind in TEXTUAL or own.kind is Kind.NESTED):
        return as_text, _parsed(source, own, other)
    if _NANOSECONDS in own.native + other.native and all(map(_holds_durations, (own, other))):
        return as_text, _InNanoseconds(dialect).text(own, own.ref)
    return as_text, _canonical(dialect, own, own.ref)


def _holds_durations(col: Column) -> bool:
    return "INTERVAL" in col.native or _NANOSECONDS in col.native


def _canonical(dialect: Dialect, of: Column, value: Expr) -> Expr:
    if of.kind is Kind.OTHER:
        return dialect.text(of.typed(value))
    if of.kind is Kind.DATE:  # a day equals its midnight
        of, value = replace(of, kind=Kind.TIMESTAMP), cast(value, dialect.native("TIMESTAMP"))
    return Encoder(dialect).text(of, value)


class _InNanoseconds(Encoder):
    """Gives a duration one text, at any depth, whichever of its two types it has."""

    def _text(self, of: Column, value: Expr) -> Expr:
        if of.native == _NANOSECONDS:
            return self._dialect.text(call("struct_extract", value, "nanoseconds"))
        if of.native != "INTERVAL":
            return super()._text(of, value)
        months, microseconds = call("date_trunc", "month", value), cast(call("epoch_us", value), "HUGEINT")
        template = "CASE WHEN $months = $zero THEN CAST($microseconds * 1000 AS TEXT) ELSE CAST($value AS TEXT) END"
        return sql(template, months=months, zero=call("to_days", 0), microseconds=microseconds, value=value)


def _parsed(source: Source, own: Column, other: Column) -> Expr:
    """Text that is no value of the other type stays as it is, and so shows as a change."""
    dialect = source.engine.dialect
    if own.kind is Kind.NESTED:
        return _canonical(dialect, _DOCUMENT, call("to_json", own.ref))
    text = source.formats.text(own)
    if other.kind in (Kind.TEXT, Kind.JSON, Kind.NESTED):
        value = _canonical(dialect, _DOCUMENT, dialect.parsed(text, "JSON"))
    elif other.kind in NUMBERS:
        value = _number(source, own, other)
    elif other.kind in MOMENTS:
        value = _moment(source, own)
    elif other.kind is Kind.TIME:  # the cast would drop an offset, and any tenth digit
        clock = _canonical(dialect, other, dialect.parsed(text, "TIME_NS"))
        value = sql(
            "CASE WHEN $fits THEN $clock END", fits=dialect.matches(text, r"[0-9:]+(\.[0-9]{1,9})?"), clock=clock
        )
    else:
        value = _canonical(dialect, other, dialect.parsed(text, other.native))
    if other.native == "INTERVAL":  # the cast would take a bare number for seconds, and drop nanoseconds
        is_inexact = dialect.matches(text, r"[-+0-9. ]+|.*\.[0-9]{6}0*[1-9].*")
        value = sql("CASE WHEN NOT $is_inexact THEN $value END", is_inexact=is_inexact, value=value)
    return sql("coalesce($value, $text)", value=value, text=text)


def _number(source: Source, own: Column, other: Column) -> Expr:
    dialect, text = source.engine.dialect, source.formats.text(own)
    value_format = _value_format(source, own, ValueFormat(Style.FLOAT))
    if value_format.style in (Style.DECIMAL_POINT, Style.DECIMAL_COMMA) and not value_format.unit:  # $5 is not 5
        text = without_zeros(dialect.text(value_format.sort_values(text, dialect)[0]))
    nearest_type = other if other.kind is Kind.FLOAT else _DOUBLE
    nearest = dialect.parsed(text, nearest_type.native)
    parts = {
        "text": text,
        "is_whole": dialect.matches(text, _WHOLE),
        "is_decimal": dialect.matches(text, rf"{_WHOLE}\.[0-9]+"),
        "is_zero": dialect.matches(text, r"-?0(\.0+)?"),
        "is_float": dialect.matches(text, rf"(?i){_WHOLE}(\.[0-9]+)?(e[+-]?[0-9]+)?|-?inf(inity)?|nan"),
        "as_float": _canonical(dialect, nearest_type, nearest),
    }
    if other.kind is Kind.FLOAT:  # a fraction means its nearest float, but a long id does not
        rounded = sql("$exact <> $near", exact=dialect.parsed(text, "HUGEINT"), near=dialect.parsed(nearest, "HUGEINT"))
        return sql(
            "CASE WHEN $is_whole AND $rounded THEN NULL WHEN $is_float THEN $as_float END", rounded=rounded, **parts
        )
    template = """CASE WHEN $is_zero THEN '0' WHEN $is_whole THEN $text WHEN $is_decimal THEN $trimmed
                       WHEN $is_float THEN $as_float END"""
    return sql(template, trimmed=without_zeros(text), **parts)


def _moment(source: Source, own: Column) -> Expr:
    dialect, iso = source.engine.dialect, ValueFormat(Style.ISO_NANOSECONDS)
    value_format = _value_format(source, own, iso)
    moment, *finer = (value_format if value_format.meaning == "time" else iso).sort_values(
        source.formats.text(own), dialect
    )
    if not finer:
        return dialect.text(moment)
    digits = sql("$micros || $finer", micros=call("strftime", moment, "%Y-%m-%d %H:%M:%S.%f"), finer=finer[0])
    return without_zeros(digits)


def _value_format(source: Source, own: Column, plain: ValueFormat) -> ValueFormat:
    """The column's format. A stray value among `plain` ones is only a change, but an ambiguous format is an error."""
    try:
        return source.formats.value_format(own, "diff")
    except InputError:
        value = plain.sort_values(source.formats.text(own), source.engine.dialect)[0]
        query = sql("SELECT 1 FROM $rows AS r WHERE $value IS NOT NULL LIMIT 1", rows=source.rows(), value=value)
        if source.session.options.keys() & {"decimal", "date_format"} or not source.engine.fetch(query):
            raise
        return plain
