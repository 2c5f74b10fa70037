"""Detects the format of a text column's values, so that numbers sort as numbers and dates as dates."""

import re
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from onerow.core.errors import InputError, shown
from onerow.core.options import SourceOptions
from onerow.io.types.errors import MisfitError, Misfits, null_values_hint
from onerow.rules.numbers import STYLES, Marks, has_accounting_negatives, mark_in, number_format, readings, units_in
from onerow.rules.value_formats import CLOCKS, DATE_FAMILIES, PATTERNS, TIMES, Style, ValueFormat, with_clocks
from onerow.sqlgen.json_numbers import INSIGNIFICANT
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, sql

if TYPE_CHECKING:
    from onerow.io.sources import Source

SAMPLE_ROWS = 500
_UNTYPED_SAMPLE_ROWS = 200
_POINT_OR_THOUSANDS = r" *[+-]?([0-9]+|[1-9][0-9]{0,2}\.[0-9]{3}) *"
_THREE_PLACES = r"[^.,]*[.,][0-9]{3}[^0-9.,]*"
_MARK_IN_DOUBT = "could have a decimal mark or a thousands separator. Add --decimal ',' or --decimal '.'"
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
    """The value format of each text column of one source, guessed from a sample and then verified on every row."""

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
        if self._dialect.has_own_order(column) and not column.literal:
            return [column.ref]
        if column.kind not in (Kind.TEXT, Kind.JSON):
            return [self._dialect.sortable(column.ref, column)]
        value_format = self.value_format(column, option)
        if value_format.style is Style.FLOAT and option == "--order-by":
            self._refuse_false_ties(column, value_format)
        return value_format.sort_values(self.text(column), self._dialect)

    def moment(self, column: Column, option: str) -> Expr | None:
        """A text column as timestamps, if it holds times."""
        sample = self.sample(column)
        if not sample and option == "--within":  # an empty export is no error
            return self._value(column, ValueFormat(Style.ISO_TIME))
        times = (value_format for value_format in self._candidates(sample) if value_format.meaning == "time")
        if column.literal or not any(value_format.fits(value) for value_format in times for value in sample):
            return None
        return self.sort_values(column, option)[0] if self.value_format(column, option).meaning == "time" else None

    def exact_numbers(self, column: Column, option: str) -> ValueFormat | None:
        """A text column's format, if it holds nothing but numbers that a decimal can hold."""
        value_format = self.value_format(column, option) if self.sample(column) else ValueFormat(Style.INTEGER)
        is_exact = value_format.meaning == "number" and value_format.style is not Style.FLOAT
        return value_format if is_exact and not value_format.accounting else None

    def holds_random_ids(self, column: Column) -> bool:
        if column.kind is not Kind.TEXT or column.literal:
            return column.kind is Kind.UUID
        return any(re.fullmatch(_RANDOM_ID, value) for value in self.sample(column))

    def text(self, column: Column) -> Expr:
        return self._dialect.scalar_text(column.ref, column)

    @property
    def untyped_samples(self) -> dict[Column, list[str]]:
        """The values of each untyped column in the first rows."""
        columns = [column for column in self._source.schema if column.untyped]
        if not columns:
            return {}
        refs, rows = [column.ref for column in columns], self._source.rows(numbered=False)
        query = sql("SELECT $refs FROM $rows AS r LIMIT $limit", refs=refs, rows=rows, limit=_UNTYPED_SAMPLE_ROWS)
        sample = self._source.engine.fetch(query)
        return {column: [row[at] for row in sample if row[at] is not None] for at, column in enumerate(columns)}

    @cached_property
    def marks(self) -> Marks:
        from onerow.io.files.csv.reader import CsvFiles

        files = self._source.files
        semicolons = isinstance(files, CsvFiles) and files.delimiter == ";"
        return Marks.of(self.untyped_samples.values(), self._options.get("decimal"), semicolons=semicolons)

    def number_format(self, column: Column, sample: list[str], usual: str | None = None) -> ValueFormat | None:
        """The format of a sample's numbers. If it does not show the decimal mark of money, later rows may."""
        forms = readings(sample)
        if len(forms) > 1 and forms["."].is_money:
            for pattern in (r".*[.,][0-9]{3}.*", r".*[.,][0-9]{1,2}([^0-9].*)?"):
                sample = sample + self._values(column, self._dialect.matches(self.text(column), pattern))
        return number_format(sample, self.marks, usual)

    def money_format(self, column: Column, sign: str, usual: str) -> ValueFormat:
        """The format of amounts for a stored column of money. `usual` is its decimal mark, if a load has shown it."""
        numbers = [value for value in self.sample(column) if readings([value])]
        amounts = [value for value in numbers if units_in([value]) == [sign]]
        amounts = amounts or [value for value in numbers if not units_in([value])]
        form = self.number_format(column, amounts, usual) if amounts else None
        mark = self.marks.stated or (form.mark if form else None if self.marks.shown - {usual} else usual)
        for value in () if mark else self._values(column, self._dialect.matches(self.text(column), _THREE_PLACES)):
            raise InputError(f"{self._evidence(column, value)} {_MARK_IN_DOUBT}.")
        mark = mark or next(filter(None, (mark_in([value]) for value in amounts)), ".")
        return ValueFormat(STYLES[mark], unit=sign, accounting=True)

    def has_marks(self, column: Column) -> bool:
        return bool(self._values(column, self._dialect.matches(self.text(column), ".*[.,].*")))

    def doubtful_point(self, column: Column) -> str | None:
        """A value such as 1.500, if the rest of the file suggests that each point could separate thousands."""
        if not (column.untyped and self.marks.may_be_comma):
            return None
        if self._values(column, sql("NOT $fits", fits=self._dialect.matches(self.text(column), _POINT_OR_THOUSANDS))):
            return None
        return next(iter(self._values(column, sql("$text LIKE '%.%'", text=self.text(column)))), None)

    def value_format(self, column: Column, option: str = "--order-by") -> ValueFormat:
        if column.literal:
            return ValueFormat(Style.TEXT)
        if column.name not in self.known:
            sample = self.sample(column)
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
        """Values that fail a format join the sample, until one format reads them all or none can."""
        failed: dict[ValueFormat, str] = {}
        while first := next(fitting := self._fitting(sample, failed), None):
            best = first.tuned_to(sample)
            if misfits := self._misfits(column, best):
                failed[best] = misfits[0]
                sample = list(dict.fromkeys(sample + misfits))
                continue
            self._refuse_ambiguity(column, best, fitting, sample)
            return best
        fits = {value_format: sum(map(value_format.fits, sample)) for value_format in self._candidates(sample)}
        closest = max(fits, key=fits.__getitem__)
        if not fits[closest]:
            return self._plain_text(column, sample, option)
        value = next((value for value in sample if not closest.fits(value)), None) or failed[closest]
        like = [other for other in sample if closest.fits(other) and other != value]
        unlike = f" like the column's other values ({shown(like[0])})" if like else ""
        raise self._unreadable(column, value, f"is not a {closest.meaning}{unlike}, so {option} cannot use it", closest)

    def _fitting(self, sample: list[str], failed: Container[ValueFormat]) -> Iterator[ValueFormat]:
        """One at a time, since the patterns of all the date formats take long to compile."""
        return (form for form in self._candidates(sample) if form not in failed and all(map(form.fits, sample)))

    def _candidates(self, sample: list[str]) -> Iterator[ValueFormat]:
        """Formats to try, the narrowest first."""
        if date_format := self._options.get("date_format"):
            yield _formatted(with_clocks((date_format,)), sample)
        mark = self._options.get("decimal")
        unwanted = {",": (Style.DECIMAL, Style.FLOAT, Style.DECIMAL_POINT), ".": (Style.DECIMAL_COMMA,)}
        styles = [style for style in PATTERNS if style not in unwanted.get(mark or "", ())]
        yield from map(ValueFormat, styles)
        for accounting in (False, True) if has_accounting_negatives(sample) else (False,):
            for unit in ["", *units_in(sample)] if accounting else units_in(sample):
                yield from (ValueFormat(style, (), unit, accounting) for style in styles if style not in TIMES)
        if not date_format and any(re.search(r"\d[-/.: ]|[ A-Za-z]\d{4}$| \d", value) for value in sample):
            yield from (_formatted(with_clocks(family), sample) for family in DATE_FAMILIES)
            yield _formatted(CLOCKS, sample)

    def _refuse_ambiguity(
        self, column: Column, best: ValueFormat, others: Iterable[ValueFormat], sample: list[str]
    ) -> None:
        """Refuse a column that another format reads as well as `best`, but as different values."""
        if best.style is Style.DECIMAL_POINT and column.untyped and self.marks.is_point:
            return
        could_be_grouped = best.style is Style.DECIMAL and len(readings(sample)) != 1
        if best.style is Style.DECIMAL_POINT or (could_be_grouped and self.doubtful_point(column)):
            doubt = _MARK_IN_DOUBT
            others = (other for other in others if other.style is Style.DECIMAL_COMMA)
        elif best.style is Style.FORMATTED_TIME and "date_format" not in self._options:
            doubt = "does not show which number is the day and which the month. Add {}"
        else:
            return
        for other in others:
            differs = sql("$one <> $other", one=self._value(column, best), other=self._value(column, other))
            if (differing := self._values(column, differs)) and not self._misfits(column, other):
                choices = [f"--date-format '{form.formats[0]}'" for form in (best, other) if form.formats]
                raise InputError(f"{self._evidence(column, differing[0])} {doubt.format(' or '.join(choices))}.")

    def _refuse_false_ties(self, column: Column, floats: ValueFormat) -> None:
        """Numbers that no decimal holds are sorted as floats, in which two long ones may be equal."""
        text, rows = self.text(column), self._source.rows(numbered=False)
        template = """SELECT min($text), max($text) FROM $rows AS r
                      GROUP BY $value HAVING min($digits) <> max($digits) LIMIT 1"""
        digits = self._dialect.replaced(text, INSIGNIFICANT, "")
        query = sql(template, text=text, rows=rows, value=self._value(column, floats), digits=digits)
        for one, other in self._source.engine.fetch(query):
            raise InputError(
                f"{self._evidence(column, one)} and {shown(other)} differ by too little for --order-by to sort them. "
                f"Write the numbers without an exponent, or pass --types '{column.name}=float' to let them tie."
            )

    def _plain_text(self, column: Column, sample: list[str], option: str) -> ValueFormat:
        unknown = [value for value in sample if re.fullmatch(_DATE_OR_AMOUNT, value.strip())]
        if all(re.fullmatch(_PART_OF_A_DATE, value.strip()) for value in sample):
            unknown = sample
        if unknown and not any(re.fullmatch(_VERSION, value) for value in sample):
            cause = f"looks like a date or an amount in a form that {option} cannot read"
            raise InputError(str(self._unreadable(column, unknown[0], cause)))  # no misfit: --date-format may read it
        for value_format in (ValueFormat(Style.FLOAT), ValueFormat(Style.ISO_NANOSECONDS)):
            if parsed := self._values(column, sql("$value IS NOT NULL", value=self._value(column, value_format))):
                cause = f"is not a {value_format.meaning} like {shown(parsed[0])}, so {option} cannot use it"
                raise self._unreadable(column, sample[0], cause, value_format)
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

    def _unreadable(self, column: Column, value: str, cause: str, expected: ValueFormat | None = None) -> MisfitError:
        evidence = self._evidence(column, value)
        may_be_time = expected is None or expected.style in (*TIMES, Style.FORMATTED_TIME)
        misfits = None
        if expected:
            fails = sql(
                "trim($text) <> '' AND $value IS NULL", text=self.text(column), value=self._value(column, expected)
            )
            misfits = Misfits(
                self._source, column, fails, f"is not a {expected.meaning} like the column's other values"
            )
        return MisfitError(
            f"{evidence} {cause}. Correct the value, {'describe it with --date-format, ' if may_be_time else ''}"
            f"or pass --types '{column.name}=text' to treat the column as plain text.{null_values_hint(value)}",
            evidence,
            value,
            misfits=misfits,
        )

    def _evidence(self, column: Column, value: str) -> str:
        place = self._source.place_of(sql("$text = $value", text=self.text(column), value=value))
        return f"{place}: {column.name} {shown(value)}"

    def _value(self, column: Column, value_format: ValueFormat) -> Expr:
        return value_format.sort_values(self.text(column), self._dialect)[0]

    def _misfits(self, column: Column, value_format: ValueFormat) -> list[str]:
        return self._values(column, sql("$value IS NULL", value=self._value(column, value_format)))

    def sample(self, column: Column) -> list[str]:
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
