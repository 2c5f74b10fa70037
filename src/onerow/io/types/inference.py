"""Type inference for untyped text, such as CSV cells. A column gets a type only if every value converts exactly."""

import re
from collections.abc import Collection, Container, Iterator, Mapping
from dataclasses import replace

from onerow.backends.duckdb.dialect import decimal_type, kind_of
from onerow.core.errors import shown
from onerow.io.sources import Source
from onerow.io.types.conversion import Conversion
from onerow.rules.numbers import PLAIN, Marks, is_placeholder, mark_in, number_format, readings, units_in
from onerow.rules.value_formats import GAPS, Style, ValueFormat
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
_NUMBER_TYPES = ("BIGINT", "DECIMAL", "DOUBLE")
_SWAPPED_MARKS = str.maketrans(",.", ".,")
_MOST_DECIMAL_PLACES = 9  # a longer fraction is more likely a printed float than an amount


def infer_types(
    source: Source,
    key: Collection[Column] = (),
    stored: Container[str] = (),
    money: Mapping[str, str] | None = None,
) -> dict[str, Conversion]:
    """The untyped columns that convert without loss. A key must also print back as it was typed.

    `stored` names the columns whose type the target has already decided, and which therefore draw no warning.
    Amounts lose their currency sign only if `money` is given. It has the decimal marks that earlier loads found.
    """
    samples, forms = source.formats.untyped_samples, {}
    for column, sample in samples.items():
        form = None if column in key else source.formats.number_format(column, sample, (money or {}).get(column.name))
        if form and (not form.unit or (form.is_money and money is not None)):
            forms[column] = form
        elif column not in key and source.formats.marks.stated == ",":  # so that 2.4 is no number
            forms[column] = ValueFormat(Style.DECIMAL_COMMA)
    candidates = {
        column: [*_candidates(source, column, sample, forms.get(column))] for column, sample in samples.items()
    }
    conversions = _proved(source, candidates, key, [column for column, form in forms.items() if form.is_money])
    for column, sample in samples.items():
        inferred = conversions[column.name].column if column.name in conversions else column
        form = forms.get(column, PLAIN)
        doubtful = source.formats.doubtful_point(column) if inferred.native.endswith(",3)") else None
        if doubtful and form == PLAIN:
            del conversions[column.name]
            sample = [doubtful]
        elif inferred.kind in NUMBERS:
            conversions[column.name] = replace(conversions[column.name], money=form if form.is_money else None)
            continue
        if (
            column not in key
            and column.name not in stored
            and (why := why_not_numbers(column, sample, source.formats.marks))
        ):
            source.session.warn(f"{column.name} stays text, because {why}")
    return conversions


def why_not_numbers(column: Column, sample: list[str], marks: Marks) -> str | None:
    """The cause and the way out, if text that is not read as numbers looks like them."""
    values, strays = [[value for value in sample if bool(readings([value])) is kind] for kind in (True, False)]
    forms, units = readings(values), units_in(values)
    if "%" in units:
        return None
    if len(units) > 1 and not strays:
        return f"it has both {units[0]} and {units[1]}."
    if not forms:
        return None
    if strays:
        among = f"it has {shown(strays[0])} among its numbers."
        if all(map(is_placeholder, strays)):
            return (
                f"{among} If that means no value, pass --null-values '{','.join(sorted({*map(str.strip, strays)}))}'."
            )
        are_amounts = len(values) > 2 * len(strays) and (units or mark_in(values))  # rather than codes, such as 12a
        return f"{among} Correct it, or name it in --null-values." if are_amounts else None
    marked = [value for value in values if "," in value or (marks.stated == "," and "." in value)]
    marked = marked or [value for value in values if re.fullmatch(r"[^.]+\.\d{3}\D*", value)]
    if marked and marks.stated and marks.stated not in forms:
        return f"{shown(marked[0])} does not match --decimal '{marks.stated}'."
    if marked and not number_format(values, marks):
        return (
            f"the decimal mark of {shown(marked[0])} is in doubt. Pass --decimal ',' if the file writes 1.234,5, "
            "or --decimal '.' if it writes 1,234.5."
        )
    if units:
        return (
            f"{shown(values[0])} has a currency sign. To store the amounts without the sign, "
            f"pass --types '{column.name}=decimal(18,2)'."
        )
    return None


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
    source: Source, candidates: dict[Column, list[tuple[str, Expr]]], key: Collection[Column], money: Container[Column]
) -> dict[str, Conversion]:
    """Each scan tests every column's narrowest remaining type on all rows. Most sources need one scan."""
    dialect, conversions = source.engine.dialect, {}
    while trials := {column: remaining.pop(0) for column, remaining in candidates.items() if remaining}:
        proofs = [_proof(dialect, column, text, native, column in key) for column, (native, text) in trials.items()]
        query = sql("SELECT $proofs FROM $rows AS r", proofs=proofs, rows=source.rows(numbered=False))
        for (column, (native, text)), counts in zip(trials.items(), source.engine.one(query), strict=True):
            if proved := _proved_type(native, counts, column in key, column in money):
                typed = Column(column.name, kind_of(proved), dialect.native(proved))
                conversions[column.name] = Conversion(typed, dialect.parsed(text, proved))
                del candidates[column]
    return conversions


def _candidates(
    source: Source, column: Column, sample: list[str], form: ValueFormat | None
) -> Iterator[tuple[str, Expr]]:
    """The types that a sample allows, each with the text to read."""
    if form == PLAIN and (source.formats.marks.is_point or mark_in(sample) == "."):
        # Later rows may have separators or brackets. That is tried last, since it is slower.
        readers = [None, ValueFormat(Style.DECIMAL_POINT, accounting="." in "".join(sample))]
    else:
        readers = [None if form == PLAIN else form]
    for reader in readers:
        # Without a unit or a fraction, 555 123 456 may be a phone number.
        gaps = bool(reader and (reader.unit or (form != PLAIN and reader.mark in "".join(sample))))
        numbers = [_plain_sample(value, reader, gaps) for value in sample] if reader else sample
        for native in ("DECIMAL",) if reader and reader.is_money else _NUMBER_TYPES:
            if all(re.fullmatch(_PATTERNS[native], value) for value in numbers):
                yield native, _plain_number(source.dialect, column, reader, gaps) if reader else column.ref
    for native, pattern in _PATTERNS.items():
        if native not in _NUMBER_TYPES and all(re.fullmatch(pattern, value) for value in sample):
            yield native, column.ref
    if sample and all(re.fullmatch(_SECONDS + " [+-][0-9]{4}", value) for value in sample):  # as Shopify writes them
        yield "TIMESTAMPTZ", source.dialect.replaced(column.ref, " ([+-])", r"\1")


def _plain_number(dialect: Dialect, column: Column, form: ValueFormat, gaps: bool) -> Expr:
    """The text with a decimal point and no thousands separators. A misplaced mark is left in, and fails the proof."""
    text = form.bare_text(column.ref, dialect)
    text = dialect.replaced(text, "^[+]| +$", "") if form.unit else text
    text = call("translate", text, ",.", ".,") if form.mark == "," else text
    grouped = dialect.replaced(text, f"[{GAPS}]", ",") if gaps else text
    template = "CASE WHEN $is_grouped THEN replace($grouped, ',', '') ELSE $text END"
    return sql(template, is_grouped=dialect.matches(grouped, _GROUPED), grouped=grouped, text=text)


def _plain_sample(value: str, form: ValueFormat, gaps: bool) -> str:
    """`_plain_number` for one value."""
    value = form.bare(value) or ""
    value = re.sub("^[+]| +$", "", value) if form.unit else value
    value = value.translate(_SWAPPED_MARKS) if form.mark == "," else value
    grouped = re.sub(f"[{GAPS}]", ",", value) if gaps else value
    return grouped.replace(",", "") if re.fullmatch(_GROUPED, grouped) else value


def _proof(dialect: Dialect, column: Column, text: Expr, native: str, is_key: bool) -> Expr:
    """An aggregate that gives the counts for `_proved_type`."""
    value = dialect.parsed(text, "DOUBLE" if native == "DECIMAL" else native)
    prints_back = sql("CAST($value AS TEXT) = $text", value=value, text=text)
    fits = [dialect.matches(text, _PATTERNS[native]), sql("$value IS NOT NULL", value=value)]
    if is_key and native != "DECIMAL":
        fits.append(prints_back)
    elif native == "DOUBLE":
        digits = call("length", dialect.replaced(text, INSIGNIFICANT, ""))
        fits.append(sql("$digits <= 15 OR $prints_back", digits=digits, prints_back=prints_back))
    template = "[count($cell), count(*) FILTER ($fits)]"
    if native == "DECIMAL":
        template = """[count($cell), count(*) FILTER ($fits), max(length(split_part($text, '.', 1))),
                       max(length(split_part($text, '.', 2))), min(length(split_part($text, '.', 2))),
                       count(*) FILTER (length($text) <= 15 OR $prints_back),
                       count(*) FILTER ($is_negative_zero)]"""
    is_negative_zero = dialect.matches(text, "-0[.0]*")
    return sql(
        template,
        cell=column.ref,
        text=text,
        fits=all_of(fits),
        prints_back=prints_back,
        is_negative_zero=is_negative_zero,
    )


def _proved_type(native: str, counts: list[int], is_key: bool, is_money: bool) -> str | None:
    values, fitting, *digits = counts
    if not values or fitting < values:
        return None
    if native != "DECIMAL":
        return native
    whole, scale, least_scale, printed_floats, negative_zeros = digits
    if is_money:
        return decimal_type(whole, max(scale, 2))
    if not scale or (is_key and (least_scale < scale or negative_zeros)):
        return None
    return "DOUBLE" if scale > _MOST_DECIMAL_PLACES and printed_floats == values else decimal_type(whole, scale)
