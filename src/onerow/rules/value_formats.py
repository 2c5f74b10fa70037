"""The ways in which people write numbers and times in text, each as a pattern and a conversion in SQL."""

import re
from collections import Counter
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

from onerow.sqlgen.dialect import Dialect
from onerow.sqlgen.trees import Expr, any_of, call, sql


class Style(Enum):
    INTEGER = "integer"
    LONG_INTEGER = "long integer"
    DECIMAL = "decimal"
    FLOAT = "float"
    DECIMAL_POINT = "grouped, decimal point"
    DECIMAL_COMMA = "grouped, decimal comma"
    ISO_TIME = "ISO 8601"
    ISO_NANOSECONDS = "ISO 8601, nanoseconds"
    FORMATTED_TIME = "formatted time"
    NUMBERED = "numbered"
    TEXT = "text"


GAPS = " '\xa0\u202f\u2019"
_OFFSET = r" ?(Z|UTC|[+-][0-9]{2}(:?[0-9]{2})?)"
_DAY = r"[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}"
_CLOCK = r"[T ][0-9]{1,2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,%d})?)?"

PATTERNS = {
    Style.INTEGER: r"[+-]?[0-9]{1,18}",
    Style.LONG_INTEGER: r"[+-]?[0-9]{1,38}",
    Style.DECIMAL: r"[+-]?([0-9]{1,20}(\.[0-9]{0,18})?|\.[0-9]{1,18})",
    Style.FLOAT: r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?",
    Style.DECIMAL_POINT: rf"[+-]?([0-9]{{1,20}}|[1-9][0-9]{{0,2}}([,{GAPS}][0-9]{{3}})+)(\.[0-9]{{1,18}})?",
    Style.DECIMAL_COMMA: rf"[+-]?([0-9]{{1,20}}|[1-9][0-9]{{0,2}}([.{GAPS}][0-9]{{3}})+)(,[0-9]{{1,18}})?",
    Style.ISO_TIME: f"{_DAY}({_CLOCK % 6}({_OFFSET})?)?",
    Style.ISO_NANOSECONDS: f"{_DAY}({_CLOCK % 9}({_OFFSET})?)?",
}
UNITS = "$\u20ac\xa3\xa5\u20b9\u20a9\u20bd\u20ba\u20aa\u20ab\u20b1\u20b4\u20a6\u0e3f%"
_ACCOUNTING_NEGATIVE = "^ *[(]([^()]+)[)] *$|^ *([^-]+)- *$|^ *\u2212(.+)$"
TIMES = frozenset({Style.ISO_TIME, Style.ISO_NANOSECONDS, Style.FORMATTED_TIME})

_DIRECTIVES = {
    "%Y": "[0-9]{4}",
    "%y": "[0-9]{2}",
    "%m": "(0?[1-9]|1[0-2])",
    "%d": "(0?[1-9]|[12][0-9]|3[01])",
    "%H": "([01]?[0-9]|2[0-3])",
    "%I": "(0?[1-9]|1[0-2])",
    "%M": "[0-5][0-9]",
    "%S": "[0-5][0-9]",
    "%f": "[0-9]{1,6}",
    "%p": "[AaPp][Mm]",
    "%b": "[A-Za-z]{3}",
    "%B": "[A-Za-z]{4,9}",
    "%z": "[+-][0-9]{2}(:?[0-9]{2})?",
}
CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%H:%M:%S %z", "%I:%M %p", "%I:%M:%S %p")
_NAMED_MONTHS = ("%d {} %Y", "%d-{}-%Y", "%d-{}-%y", "{} %d, %Y", "{} %d %Y", "{} %Y", "%d{}%Y")

# One column keeps to one of these families of date formats.
DATE_FAMILIES = (
    ("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%Y-%m"),
    ("%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y", "%Y-%m-%d"),
    ("%m/%d/%Y", "%m-%d-%Y", "%Y-%m-%d"),
    ("%m/%Y", "%m-%Y"),
    ("%d/%m/%y", "%d-%m-%y"),
    ("%m/%d/%y", "%m-%d-%y"),
    ("%y/%m/%d", "%y-%m-%d"),
    tuple(form.format(month) for form in _NAMED_MONTHS for month in ("%b", "%B")),
)


def with_clocks(dates: tuple[str, ...]) -> tuple[str, ...]:
    return dates + tuple(f"{date}{gap}{clock}" for date in dates for gap in " T" for clock in CLOCKS)


def pattern_of(strptime_format: str) -> str:
    pieces = re.findall("%.|.", strptime_format)
    return "".join(_DIRECTIVES.get(piece, ".+" if piece[1:] else re.escape(piece)) for piece in pieces)


@dataclass(frozen=True)
class ValueFormat:
    """How one text column writes its values."""

    style: Style
    formats: tuple[str, ...] = ()  # strptime formats, for FORMATTED_TIME
    unit: str = ""  # a currency or percent sign before or after every number
    accounting: bool = False  # a negative may be written (12.50) or 12.50-, or with the typographic minus sign
    # For ISO_TIME, usual shapes with no offset, as LIKE patterns: quicker to test than the full pattern.
    shapes: tuple[str, ...] = field(default=(), compare=False)

    @property
    def meaning(self) -> Literal["time", "number", "text"]:
        return "time" if self.style in TIMES else "number" if self.style in PATTERNS else "text"

    @property
    def is_money(self) -> bool:
        return self.unit not in ("", "%")

    @property
    def mark(self) -> str:
        return "," if self.style is Style.DECIMAL_COMMA else "."

    @property
    def _with_unit(self) -> str:
        """Groups 2 to 5 hold what is left of the text without its unit."""
        unit, gap = "".join(f"[{letter}]" for letter in self.unit), f"[{GAPS}]"
        return f"^ *(([-+(\u2212]?) ?{unit}{gap}*([^ ].*)|(.*[0-9)-]){gap}?{unit}([)]?) *)$"

    def bare(self, value: str) -> str | None:
        """A number without its unit, and with any minus sign in front. None if it lacks the unit."""
        if self.unit:
            value, has_unit = re.subn(self._with_unit, r"\2\3\4\5", value)
            if not has_unit:
                return None
        return re.sub(_ACCOUNTING_NEGATIVE, r"-\1\2\3", value) if self.accounting else value

    def bare_text(self, text: Expr, dialect: Dialect) -> Expr:
        """`bare` in SQL."""
        if self.unit:
            number = dialect.replaced(text, self._with_unit, r"\2\3\4\5")
            text = _guarded(dialect.matches(text, self._with_unit), number)
        return dialect.replaced(text, _ACCOUNTING_NEGATIVE, r"-\1\2\3") if self.accounting else text

    def fits(self, value: str) -> bool:
        """Whether a value looks right. Only the engine can tell 30 February from a date."""
        value = self.bare(value) or ""
        patterns = [PATTERNS[self.style]] if self.style in PATTERNS else map(pattern_of, self.formats)
        return any(re.fullmatch(pattern, value.strip(" ")) for pattern in patterns)

    def tuned_to(self, sample: list[str]) -> "ValueFormat":
        if self.style is not Style.ISO_TIME:
            return self
        shapes = Counter(re.sub("[0-9]", "_", value) for value in sample if self.fits(value))
        usual = (shape for shape, _ in shapes.most_common(4) if not re.search(":.*[+-]", shape))
        return ValueFormat(self.style, shapes=tuple(usual))

    def sort_values(self, text: Expr, dialect: Dialect) -> list[Expr]:
        """Values that sort the text as what it is. The first is NULL where the text does not parse."""
        if self.style is Style.TEXT:
            return [text]
        if self.style is Style.NUMBERED:
            padded = dialect.replaced(text, "([0-9]+)", "0" * 40 + r"\1")
            return [dialect.exact_text(dialect.replaced(padded, "0*([0-9]{40})", r"\1"))]
        text = self.bare_text(text, dialect)
        bare = call("trim", text)
        if self.style is Style.FORMATTED_TIME:
            moments = [
                _guarded(dialect.matches(bare, pattern_of(form)), dialect.parsed_time(bare, form))
                for form in self.formats
            ]
            return [sql("coalesce(NULL, $moments)", moments=moments)]
        # The outer spaces are in the pattern because the engines' casts skip them faster than trim does.
        fits = dialect.matches(text, f" *({PATTERNS[self.style]}) *")
        if self.style is Style.ISO_TIME:
            return [dialect.with_shortcut(text, self.style.value, _iso_time(text, fits, self.shapes, dialect))]
        if self.style is Style.ISO_NANOSECONDS:
            microseconds = dialect.replaced(text, r"(\.[0-9]{6})[0-9]+", r"\1")
            finer = dialect.replaced(text, r"^[^.]*(\.[0-9]{1,6})?([0-9]*).*$", r"\2")
            return [_iso_time(microseconds, fits, (), dialect), call("rpad", finer, 3, "0")]
        return [dialect.with_shortcut(text, self.style.value, _guarded(fits, self._number(text, dialect)))]

    def _number(self, text: Expr, dialect: Dialect) -> Expr:
        if self.style is Style.DECIMAL_POINT:
            text = dialect.replaced(text, f"[,{GAPS}]", "")
        elif self.style is Style.DECIMAL_COMMA:
            text = call("replace", dialect.replaced(text, f"[.{GAPS}]", ""), ",", ".")
        types = {
            Style.INTEGER: "BIGINT",
            Style.LONG_INTEGER: "DECIMAL(38,0)",
            Style.FLOAT: "DOUBLE PRECISION",
        }
        return dialect.parsed(text, types.get(self.style, "DECIMAL(38,18)"))


def _guarded(condition: Expr, value: Expr) -> Expr:
    return sql("CASE WHEN $condition THEN $value END", condition=condition, value=value)


def _iso_time(text: Expr, fits: Expr, shapes: tuple[str, ...], dialect: Dialect) -> Expr:
    return sql(
        """CASE WHEN $common THEN $plain WHEN NOT $fits THEN NULL
                WHEN $has_offset THEN $instant ELSE $plain END""",
        common=any_of(_has_shape(text, shape) for shape in shapes),
        plain=dialect.parsed(text, "TIMESTAMP"),
        fits=fits,
        has_offset=dialect.matches(text, r".*:.*[+-][0-9:]+ *"),
        instant=dialect.in_utc(dialect.parsed(dialect.replaced(text, " +([+-]|$)", r"\1"), "TIMESTAMPTZ")),
    )


def _has_shape(text: Expr, shape: str) -> Expr:
    template = "$text LIKE $shape"
    if ".____" in shape:  # room enough to hide an offset or PM, which a cast would ignore
        template += " AND NOT ($text LIKE '%+%' OR $text LIKE '%.%-%' OR $text LIKE '%.% %')"
    return sql(template, text=text, shape=shape)
