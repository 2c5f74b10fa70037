"""Converting a column to another type without loss: for --types, and for a target's stored types."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from onerow.backends.duckdb.dialect import bounds_of, holds, kind_of, with_replaced
from onerow.core.errors import InputError, shown
from onerow.io.sources import Source
from onerow.io.types.errors import MisfitError, Misfits, null_values_hint
from onerow.rules.rounding import is_rounded
from onerow.rules.value_formats import UNITS, Style, ValueFormat
from onerow.sqlgen.json_numbers import INSIGNIFICANT, has_long_fraction
from onerow.sqlgen.schema import MOMENTS, NUMBERS, Column, Kind
from onerow.sqlgen.trees import Expr, alias, any_of, call, cast, sql

_TYPE_NAMES = {
    "VARCHAR": ("text", "string", "str", "varchar"),
    "BIGINT": ("integer", "int", "bigint", "int64"),
    "DOUBLE": ("float", "double", "float64"),
    "DECIMAL(38,9)": ("decimal", "numeric"),
    "BOOLEAN": ("boolean", "bool"),
    "DATE": ("date",),
    "TIME": ("time",),
    "TIMESTAMP": ("timestamp", "datetime"),
    "TIMESTAMPTZ": ("timestamptz",),
    "UUID": ("uuid",),
    "JSON": ("json",),
}
_ALL_BUT_BRACKETS = r'"(?:\\.|[^"\\])*"|[^{\["]+'
_TEXTUAL = (Kind.TEXT, Kind.JSON)
_ROUNDS_WHEN_DECLARED = ("DOUBLE", "TIMESTAMP", "TIMESTAMPTZ", "TIME")
# Text that casts to a number, but says more than the number: a leading zero, a plus sign, a unit, 0x1F or 1_000.
_MORE_THAN_A_NUMBER = rf" *-?0[0-9].*| *\+.*|.*[{UNITS}_xXbB].*"


@dataclass(frozen=True)
class Conversion:
    column: Column  # as it is after the conversion
    value: Expr | None = None  # None if the values stay as they are
    money: ValueFormat | None = None  # how the values were written, if they had a currency sign

    @property
    def aliased(self) -> Expr:
        return self.column.ref if self.value is None else alias(self.value, self.column.name)


def parse_types(types: str | Mapping[str, str]) -> dict[str, str]:
    """--types as a map from the names as typed to DuckDB's types."""
    return {name: _native(name, wanted) for name, wanted in split_types(types).items()}


def split_types(types: str | Mapping[str, str]) -> dict[str, str]:
    if isinstance(types, str):
        pairs = [item.rpartition("=") for item in re.split(r",(?![^()]*\))", types)]
        types = {name.strip(): wanted for name, _, wanted in pairs}
    return {name: str(wanted).strip().lower() for name, wanted in types.items()}


def _native(name: str, wanted: str) -> str:
    sized = re.fullmatch(r"(?:decimal|numeric) ?\((\d+), ?(\d+)\)", wanted)
    if name and sized and int(sized[2]) <= int(sized[1]) <= 38:
        return f"DECIMAL({sized[1]},{sized[2]})"
    for native, names in _TYPE_NAMES.items():
        if name and wanted in names:
            return native
    known = ", ".join(names[0] for names in _TYPE_NAMES.values())
    raise InputError(f"--types cannot use {name}={wanted}. Write COLUMN=TYPE, with one of: {known}, decimal(P,S).")


def converted(source: Source, column: Column, native: str) -> Conversion:
    """A column as the DuckDB type that a user asked for. Raises MisfitError for a value that does not convert.

    The request allows three losses: rounding to a float, rounding to microseconds, and dropping a number's
    unit or padding. `converted_exactly` allows none.
    """
    target = Column(column.name, kind_of(native), native, literal=native == "VARCHAR")
    dialect = source.engine.dialect
    is_text = target.kind is Kind.TEXT and not (native.startswith("ENUM(") and source.session.embeds(source.engine))
    if column.native == native or (is_text and column.kind is Kind.TEXT):
        return Conversion(replace(target, native=column.native))
    if is_text:
        text = dialect.scalar_text(column.ref, column) if column.kind is Kind.JSON else dialect.text(column.ref)
        return Conversion(target, text)
    if column.kind in _TEXTUAL and target.kind is Kind.NESTED and source.session.embeds(source.engine):
        return Conversion(target, _nested(source, column, native))
    exact: Expr = column.ref
    reversible = column.kind not in _TEXTUAL
    if not reversible and (parsed := _parsed_text(source, column, target)):
        exact, reversible = parsed, target.kind is not Kind.FLOAT
    if target.kind is Kind.INSTANT and reversible and "_NS" not in native + column.native:
        return Conversion(target, exact if column.kind is Kind.INSTANT else dialect.as_instant(exact))
    # DuckDB's casts between decimals and floats can miss the nearest value; its casts from text do not.
    to_float = target.kind is Kind.FLOAT and column.kind is not Kind.FLOAT
    from_float = (column.kind, target.kind) == (Kind.FLOAT, Kind.DECIMAL) and source.session.embeds(source.engine)
    value = dialect.parsed(dialect.text(exact) if to_float or from_float else exact, native)
    back = dialect.parsed(dialect.text(value), column.native) if from_float else value
    is_kept = sql("$value = $exact" if reversible else "$value IS NOT NULL", value=back, exact=exact)
    lost = sql("$old IS NOT NULL AND NOT coalesce($is_kept, FALSE)", old=column.ref, is_kept=is_kept)
    refuse_misfits(source, column, lost, native)
    return Conversion(target, value)


def converted_exactly(source: Source, column: Column, native: str) -> Conversion:
    """A column as a DuckDB type that nobody asked for, so that any loss at all raises MisfitError."""
    dialect, kind = source.engine.dialect, kind_of(native)
    kinds = {column.kind, kind}
    if not (len(kinds) == 1 or kinds <= NUMBERS or kinds <= MOMENTS or kinds & {*_TEXTUAL, Kind.OTHER}):
        refuse_misfits(source, column, sql("$value IS NOT NULL", value=column.ref), native)
        return Conversion(Column(column.name, kind, native), cast(None, dialect.native(native)))
    if (column.kind, kind) == (Kind.TEXT, Kind.JSON) and source.files and source.files.family == "json":
        return Conversion(Column(column.name, kind, native), call("to_json", column.ref))  # "123" is still a string
    if column.kind in NUMBERS and kind in (Kind.INTEGER, Kind.DECIMAL):
        # Tested first, since not every engine has a cast that survives an overflow.
        refuse_misfits(source, column, _overflows(source, column, native), native)
    conversion = converted(source, column, native)
    if conversion.value is None:
        return conversion
    if column.kind in _TEXTUAL and kind in NUMBERS:
        says_more = dialect.matches(source.formats.text(column), _MORE_THAN_A_NUMBER)
        accepted_as = "integer" if kind is Kind.INTEGER else "float" if kind is Kind.FLOAT else native.lower()
        refuse_misfits(source, column, says_more, native, accepted_as=accepted_as)
    if rounded := is_rounded(column, conversion.column, conversion.value, dialect):
        declared = _TYPE_NAMES[native][0] if native in _ROUNDS_WHEN_DECLARED else None
        refuse_misfits(source, column, rounded, native, accepted_as=declared)
    return conversion


def converted_money(source: Source, column: Column, native: str, form: ValueFormat) -> Conversion:
    """Amounts with this currency sign, or with none, as a type of number."""
    dialect, text = source.dialect, source.formats.text(column)
    signed, unsigned = (each.sort_values(text, dialect)[0] for each in (form, replace(form, unit="")))
    exact = call("coalesce", signed, unsigned)
    value = dialect.parsed(dialect.text(exact) if kind_of(native) is Kind.FLOAT else exact, native)
    back = dialect.parsed(dialect.text(value), "DECIMAL(38,18)")
    lost = sql("$text IS NOT NULL AND NOT coalesce($back = $exact, FALSE)", text=text, back=back, exact=exact)
    refuse_misfits(source, column, lost, native)
    return Conversion(Column(column.name, kind_of(native), native), value, form)


def refuse_misfits(
    source: Source,
    column: Column,
    lost: Expr,
    type_name: str,
    way_out: str = "give --types a wider type",
    accepted_as: str | None = None,
) -> None:
    """Raise MisfitError for the first row that meets the condition `lost`."""
    query = sql("SELECT $value FROM $rows AS r WHERE $lost LIMIT 1", value=column.ref, rows=source.rows(), lost=lost)
    try:
        misfits = source.engine.fetch(query)
    except InputError as error:  # from an engine whose casts fail instead of giving NULL
        raise InputError(f"{source.label}: {column.name} does not fit {type_name} without loss. {error}") from error
    for (value,) in misfits:
        evidence = f"{source.place_of(lost)}: {column.name} {shown(value)}"
        message = f"{evidence} does not fit {type_name} without loss. Correct the value, or {way_out}."
        every = Misfits(source, column, lost, f"does not fit {type_name.rstrip(',')}")
        raise MisfitError(message + null_values_hint(value), evidence, value, accepted_as, every)


def _parsed_text(source: Source, column: Column, target: Column) -> Expr | None:
    """Text as the numbers or the times that the target holds, if the column is written in such a format."""
    if target.kind not in NUMBERS | MOMENTS:
        return None
    value_format = source.formats.value_format(column, "--types")
    if value_format.meaning != ("number" if target.kind in NUMBERS else "time"):
        return None
    if value_format.style is Style.FLOAT and target.kind is not Kind.FLOAT:
        return _long_number(source, column, target.native)
    value, *nanoseconds = value_format.sort_values(source.formats.text(column), source.engine.dialect)
    if not (nanoseconds and target.native.endswith("_NS")):
        return value
    since_epoch = sql("$whole + $finer", whole=call("epoch_ns", value), finer=cast(nanoseconds[0], "INTEGER"))
    return call("try", call("make_timestamp_ns", since_epoch))


def _long_number(source: Source, column: Column, native: str) -> Expr:
    """Text that is sorted as floats, as an integer or a decimal. NULL where that would change a digit."""
    dialect, text = source.engine.dialect, source.formats.text(column)
    value = dialect.parsed(text, native)
    before, after = (dialect.replaced(side, INSIGNIFICANT, "") for side in (text, dialect.text(value)))
    return sql("CASE WHEN $before = $after THEN $value END", before=before, after=after, value=value)


def _nested(source: Source, column: Column, native: str) -> Expr:
    """JSON, or DuckDB's own text, as a list, struct, map or union."""
    dialect, is_json = source.engine.dialect, call("json_valid", column.ref)
    json = cast(column.ref, "JSON", or_null=True)
    template = "CASE $is_json WHEN TRUE THEN $from_json WHEN FALSE THEN $from_text END"
    from_json, from_text = (dialect.parsed(form, native) for form in (json, column.ref))
    value = sql(template, is_json=is_json, from_json=from_json, from_text=from_text)
    # The cast rounds numbers to fit, and turns an array or an object into text where the type is not as deep.
    floats = with_replaced(native, r"\w*INT|U?INTEGER|DECIMAL\([0-9,]+\)", "DOUBLE")
    brackets = [
        call("length", dialect.replaced(side, _ALL_BUT_BRACKETS, "")) for side in (json, call("to_json", value))
    ]
    changes = [
        sql("$before <> $after", before=brackets[0], after=brackets[1]),
        sql("$before IS DISTINCT FROM $after", before=dialect.parsed(json, floats), after=cast(value, floats)),
        has_long_fraction(json) if holds(native, "JSON|VARCHAR|DOUBLE") else None,
    ]
    template = "$text IS NOT NULL AND ($value IS NULL OR ($is_json AND $changes))"
    lost = sql(template, text=column.ref, value=value, is_json=is_json, changes=any_of(changes))
    refuse_misfits(source, column, lost, native)
    return value


def _overflows(source: Source, column: Column, native: str) -> Expr:
    """A bound that the column's own type cannot reach is left out, since it may be too large to compare with."""
    (low, high), value = bounds_of(native), column.ref
    is_bounded = column.kind is not Kind.FLOAT and source.session.embeds(source.engine)
    least, most = bounds_of(column.native) if is_bounded else (low - 1, high + 1)
    under, over = sql("$value <= $low", value=value, low=low), sql("$value >= $high", value=value, high=high)
    return any_of([under if least < low else None, over if most > high else None])
