"""Converting columns without loss: the types that --types declares, and those that untyped text earns."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from onerow.backends.duckdb.dialect import kind_of
from onerow.core.errors import InputError, shown
from onerow.io.sources import Source
from onerow.io.types.misfit import MisfitError
from onerow.sqlgen.dialect import Dialect
from onerow.sqlgen.schema import MOMENTS, NUMBERS, Column, Kind
from onerow.sqlgen.trees import Expr, alias, all_of, call, cast, sql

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

_WHOLE = "(0|[1-9][0-9]{0,18})"
_SECONDS = r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,6})?)?"
# Tried in order. No pattern admits a leading zero, a plus sign or an id too long for 64 bits.
_EARNED = {
    "BIGINT": "0|-?[1-9][0-9]{0,18}",
    "DECIMAL": rf"-?{_WHOLE}(\.[0-9]{{1,19}})?",
    "DOUBLE": r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?|-?[1-9](\.[0-9]{1,16})?[eE][+-][0-9]{1,2}",
    "DATE": "[0-9]{4}-[0-9]{2}-[0-9]{2}",
    "TIMESTAMP": _SECONDS,
    "TIMESTAMPTZ": _SECONDS + "(Z|[+-][0-9]{2}(:?[0-9]{2})?)",
    "BOOLEAN": "true|false",
}
_MONEY_DIGITS = 9  # beyond this, a fraction is more likely a printed float


@dataclass(frozen=True)
class Conversion:
    column: Column  # as it is after the conversion
    value: Expr | None = None  # None if the values stay as they are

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


def declared_types(source: Source, types: str | Mapping[str, str]) -> dict[str, Conversion]:
    found = {source.schema.find(name, "--types"): native for name, native in parse_types(types).items()}
    return {column.name: converted(source, column, native) for column, native in found.items()}


def converted(source: Source, column: Column, native: str) -> Conversion:
    """A column as another type, or an error that names a value which would not survive."""
    target = Column(column.name, kind_of(native), native, literal=native == "VARCHAR")
    dialect = source.engine.dialect
    if column.native == native or (column.kind is target.kind is Kind.TEXT):
        return Conversion(replace(target, native=column.native))
    if target.kind is Kind.TEXT:
        text = dialect.scalar_text(column.ref, column) if column.kind is Kind.JSON else dialect.text(column.ref)
        return Conversion(target, text)
    exact: Expr = column.ref
    reversible = column.kind not in (Kind.TEXT, Kind.JSON)
    if not reversible and target.kind in NUMBERS | MOMENTS:
        notation = source.formats.notation(column, "--types")
        if notation.meaning == ("number" if target.kind in NUMBERS else "time"):
            (exact, *finer), reversible = source.formats.sort_values(column), target.kind is not Kind.FLOAT
            if finer and native == "TIMESTAMP_NS":
                since = sql("$whole + $finer", whole=call("epoch_ns", exact), finer=cast(finer[0], "INTEGER"))
                exact = call("try", call("make_timestamp_ns", since))
    if target.kind is Kind.INSTANT and reversible:
        return Conversion(target, exact if column.kind is Kind.INSTANT else dialect.as_instant(exact))
    # DuckDB's casts between decimals and floats can miss the nearest value; its casts from text do not.
    to_float = target.kind is Kind.FLOAT and column.kind is not Kind.FLOAT
    from_float = (column.kind, target.kind) == (Kind.FLOAT, Kind.DECIMAL) and source.session.embeds(source.engine)
    value = dialect.parsed(dialect.text(exact) if to_float or from_float else exact, native)
    back = dialect.parsed(dialect.text(value), column.native) if from_float else value
    whole = sql("$value = $exact" if reversible else "$value IS NOT NULL", value=back, exact=exact)
    lost = sql("$old IS NOT NULL AND NOT coalesce($whole, FALSE)", old=column.ref, whole=whole)
    query = sql("SELECT $old FROM $rows AS r WHERE $lost LIMIT 1", old=column.ref, rows=source.rows(), lost=lost)
    for (misfit,) in source.engine.fetch(query):
        evidence = f"{source.place_of(lost)}: {column.name} {shown(misfit)}"
        raise MisfitError(
            f"{evidence} does not fit {native} without loss. Correct the value, or give --types a wider type.", evidence
        )
    return Conversion(target, value)


def infer_types(source: Source, key: Collection[Column] = ()) -> dict[str, Conversion]:
    """The untyped columns whose every value converts without loss. A key must also print back the same."""
    untyped = [column for column in source.schema if column.untyped]
    if not untyped:
        return {}
    rows, dialect = source.rows(numbered=False), source.engine.dialect
    refs = [column.ref for column in untyped]
    sample = source.engine.fetch(sql("SELECT $refs FROM $rows AS r LIMIT 200", refs=refs, rows=rows))
    texts: dict[Column, Expr] = {}
    trials = []
    for index, column in enumerate(untyped):
        values, texts[column] = [row[index] for row in sample if row[index] is not None], column.ref
        if column not in key and _has_decimal_commas(source, column, values):
            # The marks swap, so that a stray point fails the proof.
            texts[column] = call("translate", column.ref, ",.", ".,")
            values = [value.replace(",", ".") for value in values]
        trials += [(column, native) for native, form in _EARNED.items() if all(re.fullmatch(form, v) for v in values)]
    conversions: dict[str, Conversion] = {}
    while trials:
        # Each round proves every column's narrowest remaining type in one scan, and most need one round.
        current = dict(reversed(trials))
        proofs = [_proof(dialect, texts[column], native, column in key) for column, native in current.items()]
        facts = source.engine.one(sql("SELECT $proofs FROM $rows AS r", proofs=proofs, rows=rows))
        for (column, native), fact in zip(current.items(), facts, strict=True):
            if earned := _proved_type(native, fact, column in key):
                conversions[column.name] = Conversion(
                    Column(column.name, kind_of(earned), dialect.native(earned)), dialect.parsed(texts[column], earned)
                )
            trials.remove((column, native))
        trials = [trial for trial in trials if trial[0].name not in conversions]
    return conversions


def _has_decimal_commas(source: Source, column: Column, sample: list[str]) -> bool:
    """1,5 is a number where --decimal says so, or in a file of semicolons unless it could be 1,500."""
    from onerow.io.files.csv.scan import CsvFiles

    with_commas = [value for value in sample if "," in value]
    if not with_commas or not all(re.fullmatch(rf"-?{_WHOLE}(,[0-9]+)?", value) for value in sample):
        return False
    if mark := source.session.options.get("decimal"):
        return mark == ","
    is_european = isinstance(source.files, CsvFiles) and all(at.delimiter == ";" for _, at in source.files.originals)
    if is_european and any(value[-4:-3] != "," for value in with_commas):
        return True
    source.session.warn(
        f"{column.name} stays text, since the comma in {shown(with_commas[0])} is in doubt. "
        "If it is a decimal comma, pass --decimal ','."
    )
    return False


def _proof(dialect: Dialect, text: Expr, native: str, is_key: bool) -> Expr:
    """An aggregate: [values, values that fit, whole digits, most and fewest fraction digits, printed floats]."""
    value = dialect.parsed(text, "DOUBLE" if native == "DECIMAL" else native)
    prints_back = sql("CAST($value AS TEXT) = $text", value=value, text=text)
    fits = [dialect.matches(text, _EARNED[native]), sql("$value IS NOT NULL", value=value)]
    if is_key and native != "DECIMAL":
        fits.append(prints_back)
    elif native == "DOUBLE":
        digits = call("length", dialect.replaced(text, "^[-0.]+|[.]|[eE].*", ""))
        fits.append(sql("$digits <= 15 OR $prints_back", digits=digits, prints_back=prints_back))
    template = "[count($text), count(*) FILTER ($fits)]"
    if native == "DECIMAL":
        template = """[count($text), count(*) FILTER ($fits), max(length(split_part($text, '.', 1))),
                       max(length(split_part($text, '.', 2))), min(length(split_part($text, '.', 2))),
                       count(*) FILTER (length($text) <= 15 OR $prints_back),
                       count(*) FILTER ($is_negative_zero)]"""
    is_negative_zero = dialect.matches(text, "-0[.0]*")
    return sql(template, text=text, fits=all_of(fits), prints_back=prints_back, is_negative_zero=is_negative_zero)


def _proved_type(native: str, fact: list[int], is_key: bool) -> str | None:
    values, fitting, *digits = fact
    if not values or fitting < values:
        return None
    if native != "DECIMAL":
        return native
    whole, scale, least_scale, printed_floats, negative_zeros = digits
    if not scale or whole + scale > 38 or (is_key and (least_scale < scale or negative_zeros)):
        return None
    if scale > _MONEY_DIGITS and printed_floats == values:
        return "DOUBLE"
    return f"DECIMAL({18 if whole + scale <= 18 else 38},{scale})"
