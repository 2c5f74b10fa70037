"""A condition that a user typed, as a tree over the source's columns."""

import re

import sqlglot
from sqlglot import exp

from onerow.core.errors import InputError
from onerow.io.sources import Source
from onerow.rules.value_formats import UNITS, Style, ValueFormat
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, cast, sql

_ORDERINGS = (exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between)
_EQUALITIES = (exp.EQ, exp.NEQ, exp.In, exp.NullSafeEQ, exp.NullSafeNEQ)
_ARITHMETIC = (
    exp.Add,
    exp.Sub,
    exp.Mul,
    exp.Div,
    exp.IntDiv,
    exp.Mod,
    exp.Neg,
    exp.Abs,
    exp.Round,
    exp.Floor,
    exp.Ceil,
)
_CALENDAR = (exp.Extract, exp.Year, exp.Quarter, exp.Month, exp.Day, exp.DateTrunc, exp.TimestampTrunc, exp.DateDiff)
_ON_TEXT = (exp.Like, exp.ILike, exp.Lower, exp.Upper, exp.Trim, exp.Length, exp.StartsWith, exp.RegexpLike)
_PASSING_ON = (exp.Paren, exp.Coalesce, exp.Greatest, exp.Least)  # their result is one of their arguments
# A date, a time or an amount in a form that does not sort as text. The start of an ISO date does.
_WRITTEN_VALUE = rf"(?!\d{{4}}-)[{UNITS}]?\d+([-/.,:]|[- ]?[A-Za-z]{{3,9}}[- ]?)\d.*|[A-Za-z]{{3,9}} \d.*\d{{4}}"


def condition(source: Source, text: str, option: str) -> Expr:
    """Parse `text` in the source's own dialect, and check that the engine accepts it."""
    try:
        trees = sqlglot.parse(text, read=source.engine.dialect.name)
    except sqlglot.errors.SqlglotError as error:
        details = getattr(error, "errors", None)
        near = f" near {details[0]['highlight']!r}" if details else ""
        raise InputError(f"{option} {text!r} is not valid SQL{near}. Write it as in a WHERE clause.") from None
    if len(trees) != 1 or not isinstance(trees[0], exp.Condition):
        raise InputError(f"{option} {text!r} is not one condition. Write it as in a WHERE clause.")
    root = exp.Paren(this=trees[0])
    for identifier in root.find_all(exp.Identifier):
        if not identifier.quoted:
            identifier.set("this", source.engine.dialect.stored_name(identifier.name))
    for reference in list(root.find_all(exp.Column)):
        if reference.find_ancestor(exp.Query, exp.Lambda) or reference.table:
            continue
        column = source.schema.find(reference.name, option)
        reference.replace(_value(source, column, reference, option))
    try:
        source.engine.describe(sql("SELECT 1 FROM $rows AS r WHERE $test", rows=source.relation, test=root))
    except InputError as error:
        raise InputError(f"{option} {text!r} cannot run on {source.label}. {error}") from error
    return root


def _value(source: Source, column: Column, reference: Expr, option: str) -> Expr:
    """Where a format has no types, `amount > 90` and `day >= '2026-01-10'` still mean numbers and dates."""
    operand = reference
    while isinstance(operand.parent, _PASSING_ON) and operand.parent.parent:
        operand = operand.parent
    use = operand.parent
    others = [other.unnest() for other in use.iter_expressions() if other is not operand] if use else []
    if column.native.startswith("ENUM(") and not column.literal and isinstance(use, _ORDERINGS):
        for other in (other for other in others if other.is_string):  # or DuckDB would compare the labels as text
            other.replace(cast(other, column.native))
        return column.ref
    if column.literal or not (column.untyped or (source.files and column.kind in (Kind.TEXT, Kind.JSON))):
        return column.ref
    written: list[Expr] = []
    if isinstance(use, _EQUALITIES):
        as_text = all(other.is_string or isinstance(other, exp.Column | exp.Boolean) for other in others)
    elif isinstance(use, _ORDERINGS):
        values = (ValueFormat(Style.FLOAT), ValueFormat(Style.ISO_TIME))
        written = [other for other in others if other.is_string and not any(v.fits(other.name) for v in values)]
        as_text = not all(re.fullmatch(_WRITTEN_VALUE, other.name) for other in written)
    else:
        as_text = not isinstance(use, _ARITHMETIC + _CALENDAR)
    if as_text or (value_format := source.formats.value_format(column, option)).meaning == "text":
        # A column of mixed kinds is JSON, whose quotes are no part of what the user sees.
        is_mixed = column.kind is Kind.JSON and isinstance(use, _EQUALITIES + _ORDERINGS + _ON_TEXT)
        return source.formats.text(column) if is_mixed else column.ref
    for other in written:
        if not value_format.fits(other.name):
            example = "'2026-01-31'" if value_format.meaning == "time" else "1200.5"
            raise InputError(
                f"{option}: {other.name!r} is not a {value_format.meaning} in the format of {column.name}. "
                f"Write it in the form {example}."
            )
        other.replace(value_format.sort_values(other.copy(), source.engine.dialect)[0])
    return source.formats.sort_values(column, option)[0]
