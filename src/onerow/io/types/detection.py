"""Works out how a text column writes its values, so that it can be ordered as what it is."""

import re
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from onerow.core.errors import InputError, shown
from onerow.core.options import SourceOptions
from onerow.io.types.misfit import MisfitError
from onerow.rules.value_formats import CLOCKS, DATE_FAMILIES, PATTERNS, TIMES, UNITS, Style, ValueFormat, with_clocks
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, sql

if TYPE_CHECKING:
    from onerow.io.sources import Source

SAMPLE_ROWS = 500
_COMMON = (ValueFormat(Style.INTEGER), ValueFormat(Style.ISO_TIME))
_RANDOM_ID = r"(?i)(?=.*[a-f])(?=.*[0-9])([0-9a-f]{16,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})"
_PART_OF_A_DATE = (
    r"(?i)(\d+\w{0,2}\W*)?(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)(r?uary|ch|il|e|y|ust|t|t?ember|ober)?"
    r"(\W*\d.*)?|[QH][1-4]\W*(FY)?\d{2,4}|\d{1,2}/\d{1,2}"
)
_VERSION = r"\d{1,3}(\.\d+)+\.\d"  # no date ends in one digit unless it begins with its year
_DATE_OR_AMOUNT = (
    r"\d{1,4}[-/. ]+\w+[-/., ]+\d{2,4}([ T].*)?|(\w+,? )+\d{1,2}\w*,? .*\d{4}.*|"
    r"[^\w\s]{0,2} ?\d+([.,]\d+)+ ?\D{0,8}|[^\w\s]{0,2} ?\d+( \D{1,8}|\W)?"
)


class FormatDetector:
    """The notation of each text column of one source, found from a sample and proved on every row."""

    def __init__(self, source: "Source", options: SourceOptions) -> None:
        self._source = source
        self._options = options
        self._dialect = source.engine.dialect
        self.known: dict[str, ValueFormat] = {}
        self._guessed: set[str] | None = None

    @contextmanager
    def guessing(self) -> Iterator[set[str]]:
        """Trust samples of integers and ISO times. The caller must parse every row of the columns yielded."""
        self._guessed = set()
        try:
            yield self._guessed
        finally:
            self._guessed = None

    def sort_values(self, column: Column, option: str = "--order-by") -> list[Expr]:
        if column.kind not in (Kind.TEXT, Kind.JSON):
            return [self._dialect.sortable(column.ref, column)]
        return self.notation(column, option).sort_values(self.text(column), self._dialect)

    def moment(self, column: Column, option: str) -> Expr | None:
        """A text column as timestamps, if it holds times."""
        sample = self._sample(column)
        times = (notation for notation in self._candidates(sample) if notation.meaning == "time")
        if column.literal or not any(notation.fits(value) for notation in times for value in sample):
            return None
        return self.sort_values(column, option)[0] if self.notation(column, option).meaning == "time" else None

    def holds_random_ids(self, column: Column) -> bool:
        if column.kind is not Kind.TEXT or column.literal:
            return column.kind is Kind.UUID
        return any(re.fullmatch(_RANDOM_ID, value) for value in self._sample(column))

    def text(self, column: Column) -> Expr:
        return self._dialect.scalar_text(column.ref, column)

    def notation(self, column: Column, option: str = "--order-by") -> ValueFormat:
        if column.literal:
            return ValueFormat(Style.TEXT)
        if column.name not in self.known:
            sample = self._sample(column)
            if not sample:
                return ValueFormat(Style.TEXT)
            if self._guessed is not None and "date_format" not in self._options:
                for guess in _COMMON:
                    if all(map(guess.fits, sample)):
                        self._guessed.add(column.name)
                        return guess.tuned_to(sample)
            self.known[column.name] = self._proved(column, sample, option)
        return self.known[column.name]

    def _proved(self, column: Column, sample: list[str], option: str) -> ValueFormat:
        """Values that fail a notation join the sample, until one notation reads them all or none can."""
        failed: dict[ValueFormat, str] = {}
        while first := next(fitting := self._fitting(sample, failed), None):
            best = first.tuned_to(sample)
            if misfits := self._misfits(column, best):
                failed[best] = misfits[0]
                sample = list(dict.fromkeys(sample + misfits))
                continue
            self._refuse_rivals(column, best, fitting)
            return best
        fits = {notation: sum(map(notation.fits, sample)) for notation in self._candidates(sample)}
        closest = max(fits, key=fits.__getitem__)
        if not fits[closest]:
            return self._plain_text(column, sample, option)
        value = next((value for value in sample if not closest.fits(value)), None) or failed[closest]
        like = [other for other in sample if closest.fits(other) and other != value]
        unlike = f" like the column's other values ({shown(like[0])})" if like else ""
        raise self._unreadable(column, value, f"is not a {closest.meaning}{unlike}, so {option} cannot use it")

    def _fitting(self, sample: list[str], failed: Container[ValueFormat]) -> Iterator[ValueFormat]:
        """One at a time, since the patterns of all the date formats take long to compile."""
        return (found for found in self._candidates(sample) if found not in failed and all(map(found.fits, sample)))

    def _candidates(self, sample: list[str]) -> Iterator[ValueFormat]:
        """Notations to try, the narrowest first."""
        if date_format := self._options.get("date_format"):
            yield _formatted(with_clocks((date_format,)), sample)
        mark = self._options.get("decimal")
        unwanted = {",": (Style.DECIMAL, Style.FLOAT, Style.DECIMAL_POINT), ".": (Style.DECIMAL_COMMA,)}
        styles = [style for style in PATTERNS if style not in unwanted.get(mark or "", ())]
        yield from map(ValueFormat, styles)
        for unit in (unit for unit in UNITS if any(unit in value for value in sample)):
            yield from (ValueFormat(style, unit=unit) for style in styles if style not in TIMES)
        if not date_format and any(re.search(r"\d[-/.: ]|[ A-Za-z]\d{4}$| \d", value) for value in sample):
            yield from (_formatted(with_clocks(family), sample) for family in DATE_FAMILIES)
            yield _formatted(CLOCKS, sample)

    def _refuse_rivals(self, column: Column, best: ValueFormat, others: Iterable[ValueFormat]) -> None:
        if best.style is Style.DECIMAL_POINT:
            doubt = "could have a decimal comma or a thousands separator. Add --decimal ',' or --decimal '.'"
        elif best.style is Style.FORMATTED_TIME and "date_format" not in self._options:
            doubt = "does not show which number is the day and which the month. Add {}"
        else:
            return
        for rival in others:
            moments = [n.sort_values(self.text(column), self._dialect)[0] for n in (best, rival)]
            differing = self._values(column, sql("$one <> $other", one=moments[0], other=moments[1]))
            if differing and not self._misfits(column, rival):
                choices = [f"--date-format '{n.formats[0]}'" for n in (best, rival) if n.formats]
                place = self._source.place_of(self._equals(column, differing[0]))
                raise InputError(f"{place}: {column.name} {shown(differing[0])} {doubt.format(' or '.join(choices))}.")

    def _plain_text(self, column: Column, sample: list[str], option: str) -> ValueFormat:
        unknown = [value for value in sample if re.fullmatch(_DATE_OR_AMOUNT, value.strip())]
        if all(re.fullmatch(_PART_OF_A_DATE, value.strip()) for value in sample):
            unknown = sample
        if unknown and not any(re.fullmatch(_VERSION, value) for value in sample):
            cause = f"looks like a date or an amount in a form that {option} cannot read"
            raise InputError(*self._unreadable(column, unknown[0], cause).args)
        for notation in (ValueFormat(Style.FLOAT), ValueFormat(Style.ISO_NANOSECONDS)):
            if parsed := self._values(column, sql("$value IS NOT NULL", value=self._value(column, notation))):
                cause = f"is not a {notation.meaning} like {shown(parsed[0])}, so {option} cannot use it"
                raise self._unreadable(column, sample[0], cause)
        return ValueFormat(Style.NUMBERED if self._is_numbered(column) else Style.TEXT)

    def _is_numbered(self, column: Column) -> bool:
        """Whether runs of digits are numbers, so that v9 comes before v10. In ids of one width they are not."""
        text = self.text(column)
        template = """SELECT max(CASE WHEN $shape LIKE '%0%' THEN 1 ELSE 0 END) = 1 AND (
                               min(length($text)) < max(length($text))
                               OR (min($shape) = max($shape) AND min($shape) LIKE '%0.0%'))
                      FROM $rows AS r WHERE trim($text) <> ''"""
        shape = self._dialect.replaced(text, "[0-9]+", "0")
        query = sql(template, shape=shape, text=text, rows=self._source.rows(numbered=False))
        return bool(self._source.engine.one(query)[0])

    def _unreadable(self, column: Column, value: str, cause: str) -> InputError:
        evidence = f"{self._source.place_of(self._equals(column, value))}: {column.name} {shown(value)}"
        return MisfitError(
            f"{evidence} {cause}. "
            f"Correct the value, describe it with --date-format, or pass --types '{column.name}=text' "
            "to sort the column as plain text.",
            evidence,
        )

    def _equals(self, column: Column, value: str) -> Expr:
        return sql("$text = $value", text=self.text(column), value=value)

    def _value(self, column: Column, notation: ValueFormat) -> Expr:
        return notation.sort_values(self.text(column), self._dialect)[0]

    def _misfits(self, column: Column, notation: ValueFormat) -> list[str]:
        return self._values(column, sql("$value IS NULL", value=self._value(column, notation)))

    def _sample(self, column: Column) -> list[str]:
        return self._values(column, sql("TRUE"))

    def _values(self, column: Column, condition: Expr) -> list[str]:
        query = sql(
            "SELECT $text FROM $rows AS r WHERE trim($text) <> '' AND $condition LIMIT $limit",
            text=self.text(column),
            rows=self._source.rows(numbered=False),
            condition=condition,
            limit=SAMPLE_ROWS,
        )
        return list(dict.fromkeys(value for (value,) in self._source.engine.fetch(query)))


def _formatted(formats: tuple[str, ...], sample: list[str]) -> ValueFormat:
    """The formats of one family that the sample uses."""
    # One value of each shape is enough, given that every digit 1 is a valid day, month and hour.
    shapes = {re.sub("[0-9]", "1", value) for value in sample}
    used = (form for form in formats if any(map(ValueFormat(Style.FORMATTED_TIME, (form,)).fits, shapes)))
    return ValueFormat(Style.FORMATTED_TIME, tuple(used))
