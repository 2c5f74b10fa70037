"""Type inference for untyped text, such as CSV cells. A column gets a type only if every value converts exactly."""

import re
import unicodedata
from collections.abc import Collection, Container, Mapping

from onerow.backends.duckdb.dialect import decimal_type, kind_of
from onerow.core.errors import shown
from onerow.io.sources import Source
from onerow.io.types.conversion import Conversion
from onerow.rules.value_formats import Style, ValueFormat
from onerow.sqlgen.dialect import Dialect
from onerow.sqlgen.json_numbers import INSIGNIFICANT
from onerow.sqlgen.schema import NUMBERS, Column, Kind
from onerow.sqlgen.trees import Expr, all_of, any_of, array, call, sql

_SECONDS = r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,6})?)?"
# Tried in order. No pattern admits a leading zero, a plus sign or an id too long for 64 bits.
_PATTERNS = {
    "BIGINT": "0|-?[1-9][0-9]{0,18}",
    "DECIMAL": r"-?(0|[1-9][0-9]{0,18})(\.[0-9]{1,19})?",
    "DOUBLE": r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?|-?[1-9](\.[0-9]{1,16})?[eE][+-][0-9]{1,2}",
    "DATE": "[0-9]{4}-[0-9]{2}-[0-9]{2}",
    "TIMESTAMP": _SECONDS,
    "TIMESTAMPTZ": _SECONDS + "(Z|[+-][0-9]{2}(:?[0-9]{2})?)",
    "BOOLEAN": "true|false",
}
_WRITTEN_MANY_WAYS = (Kind.DECIMAL, Kind.FLOAT, Kind.TIMESTAMP, Kind.INSTANT)
_GROUPED = r"-?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?"
_SWAPPED_MARKS = str.maketrans(",.", ".,")
_MOST_DECIMAL_PLACES = 9  # a longer fraction is more likely a printed float than an amount


def infer_types(source: Source, key: Collection[Column] = (), stored: Container[str] = ()) -> dict[str, Conversion]:
    """The untyped columns that convert without loss. A key must also print back as it was typed.

    `stored` names the columns whose type the target has already decided, and which therefore draw no warning.
    """
    samples = source.formats.untyped_samples
    dialect = source.engine.dialect
    candidates: dict[Column, list[tuple[str, Expr]]] = {}  # the types to try, each with the text to read
    for column, sample in samples.items():
        mark = None if column in key else _decimal_mark(source, sample)
        number, numbers = _plain_number(dialect, column, mark), [_plain_sample(value, mark) for value in sample]
        for native, pattern in _PATTERNS.items():
            text, values = (number, numbers) if native in ("BIGINT", "DECIMAL", "DOUBLE") else (column.ref, sample)
            if all(re.fullmatch(pattern, value) for value in values):
                candidates.setdefault(column, []).append((native, text))
    conversions = _proved(source, candidates, key)
    for column, sample in samples.items():
        inferred = conversions[column.name].column if column.name in conversions else column
        doubtful = source.formats.doubtful_point(column) if inferred.native.endswith(",3)") else None
        if doubtful and (column in key or not _decimal_mark(source, sample)):
            del conversions[column.name]
            sample = [doubtful]
        elif inferred.kind in NUMBERS:
            continue
        if column not in key and column.name not in stored:
            _warn_of_numbers_left_as_text(source, column, sample)
    return conversions


def merged_values(
    source: Source, conversions: Mapping[Column, Conversion], among: Collection[Column]
) -> tuple[Column, str, str] | None:
    """A column `among` those given, and two of its texts, in rows that differ until they are converted."""
    suspects = [col for col in among if col.untyped and conversions[col].column.kind in _WRITTEN_MANY_WAYS]
    if not suspects:
        return None
    ends = [[call(end, col.ref) for end in ("min", "max")] for col in suspects]
    query = sql(
        "SELECT $ends FROM $rows AS r GROUP BY $values HAVING $differ LIMIT 1",
        ends=[array(pair) for pair in ends],
        rows=source.rows(numbered=False),
        values=[conversion.value or col.ref for col, conversion in conversions.items()],
        differ=any_of(sql("$least <> $most", least=least, most=most) for least, most in ends),
    )
    pairs = (pair for row in source.engine.fetch(query) for pair in zip(suspects, row, strict=True))
    return next(((col, one, other) for col, (one, other) in pairs if one != other), None)


def _proved(
    source: Source, candidates: dict[Column, list[tuple[str, Expr]]], key: Collection[Column]
) -> dict[str, Conversion]:
    """Each scan tests every column's narrowest remaining type on all rows. Most sources need one scan."""
    dialect, conversions = source.engine.dialect, {}
    while trials := {column: remaining.pop(0) for column, remaining in candidates.items() if remaining}:
        proofs = [_proof(dialect, text, native, column in key) for column, (native, text) in trials.items()]
        query = sql("SELECT $proofs FROM $rows AS r", proofs=proofs, rows=source.rows(numbered=False))
        for (column, (native, text)), counts in zip(trials.items(), source.engine.one(query), strict=True):
            if proved := _proved_type(native, counts, column in key):
                typed = Column(column.name, kind_of(proved), dialect.native(proved))
                conversions[column.name] = Conversion(typed, dialect.parsed(text, proved))
                del candidates[column]
    return conversions


def _decimal_mark(source: Source, sample: list[str]) -> str | None:
    """What --decimal says, or else a comma in a file of semicolons, unless it could separate thousands."""
    if mark := source.session.options.get("decimal"):
        return mark
    return "," if source.formats.has_semicolons and source.formats.decimal_mark_in(sample) == "," else None


def _plain_number(dialect: Dialect, column: Column, mark: str | None) -> Expr:
    """The text with a decimal point and no thousands separators. A misplaced mark is left in, and fails the proof."""
    if mark is None:
        return column.ref
    text = call("translate", column.ref, ",.", ".,") if mark == "," else column.ref
    template = "CASE WHEN $is_grouped THEN replace($text, ',', '') ELSE $text END"
    return sql(template, is_grouped=dialect.matches(text, _GROUPED), text=text)


def _plain_sample(value: str, mark: str | None) -> str:
    """`_plain_number` for one value."""
    value = value.translate(_SWAPPED_MARKS) if mark == "," else value
    return value.replace(",", "") if mark and re.fullmatch(_GROUPED, value) else value


def _warn_of_numbers_left_as_text(source: Source, column: Column, sample: list[str]) -> None:
    if not all(re.fullmatch(r"\W*[0-9][0-9\W]*", value) for value in sample):
        return
    name, mark = column.name, source.session.options.get("decimal")
    amounts = [value for value in sample if any(unicodedata.category(sign) == "Sc" for sign in value)]
    are_numbers = any(all(map(ValueFormat(style).fits, sample)) for style in (Style.DECIMAL_COMMA, Style.DECIMAL_POINT))
    marked = [value for value in sample if "," in value or (mark == "," and "." in value)]
    if amounts:
        source.session.warn(
            f"{name} stays text, because {shown(amounts[0])} has a currency sign. "
            f"To store the amounts without the sign, pass --types '{name}=decimal(18,2)'."
        )
    elif are_numbers and (marked := marked or [value for value in sample if re.fullmatch(r"[^.]+\.\d{3}", value)]):
        source.session.warn(
            f"{name} stays text, because {shown(marked[0])} does not match --decimal '{mark}'."
            if mark
            else f"{name} stays text, because the decimal mark of {shown(marked[0])} is in doubt. Pass --decimal ',' "
            "if the file writes 1.234,5, or --decimal '.' if it writes 1,234.5."
        )


def _proof(dialect: Dialect, text: Expr, native: str, is_key: bool) -> Expr:
    """An aggregate that gives the counts for `_proved_type`."""
    value = dialect.parsed(text, "DOUBLE" if native == "DECIMAL" else native)
    prints_back = sql("CAST($value AS TEXT) = $text", value=value, text=text)
    fits = [dialect.matches(text, _PATTERNS[native]), sql("$value IS NOT NULL", value=value)]
    if is_key and native != "DECIMAL":
        fits.append(prints_back)
    elif native == "DOUBLE":
        digits = call("length", dialect.replaced(text, INSIGNIFICANT, ""))
        fits.append(sql("$digits <= 15 OR $prints_back", digits=digits, prints_back=prints_back))
    template = "[count($text), count(*) FILTER ($fits)]"
    if native == "DECIMAL":
        template = """[count($text), count(*) FILTER ($fits), max(length(split_part($text, '.', 1))),
                       max(length(split_part($text, '.', 2))), min(length(split_part($text, '.', 2))),
                       count(*) FILTER (length($text) <= 15 OR $prints_back),
                       count(*) FILTER ($is_negative_zero)]"""
    is_negative_zero = dialect.matches(text, "-0[.0]*")
    return sql(template, text=text, fits=all_of(fits), prints_back=prints_back, is_negative_zero=is_negative_zero)


def _proved_type(native: str, counts: list[int], is_key: bool) -> str | None:
    values, fitting, *digits = counts
    if not values or fitting < values:
        return None
    if native != "DECIMAL":
        return native
    whole, scale, least_scale, printed_floats, negative_zeros = digits
    if not scale or (is_key and (least_scale < scale or negative_zeros)):
        return None
    return "DOUBLE" if scale > _MOST_DECIMAL_PLACES and printed_floats == values else decimal_type(whole, scale)
