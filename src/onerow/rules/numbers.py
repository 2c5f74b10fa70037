"""Which numbers a column of text holds. `scan` and `load` both ask here, so that they read a column alike."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from onerow.rules.value_formats import PATTERNS, UNITS, Style, ValueFormat

STYLES = {".": Style.DECIMAL_POINT, ",": Style.DECIMAL_COMMA}  # by decimal mark
PLAIN = ValueFormat(Style.FLOAT)
_UNIT = re.compile(f"[A-Z]{{0,2}}[$\xa5]|[{UNITS}]")  # R$ and CA$ are not $
_FLOAT = re.compile(f"(?i) *({PATTERNS[Style.FLOAT]}|nan|-?inf(inity)?) *")
_PLACEHOLDER = re.compile(r"(?i)[-\u2013\u2014?]+|#?n[/.]?a\.?|null|none")
_COMMA_GROUPED_UNITS = ("$", "US$", "\xa3", "\xa5", "\u20b9")  # $1,200 is never a dollar and twenty cents


@dataclass(frozen=True)
class Marks:
    """What is known of a source's decimal mark."""

    stated: str | None = None  # by --decimal
    shown: frozenset[str] = frozenset()  # by its columns
    semicolons: bool = False  # it is CSV with semicolons, as spreadsheets save it where decimals have commas

    @classmethod
    def of(cls, columns: Iterable[Sequence[str]], stated: str | None, *, semicolons: bool) -> "Marks":
        numbers = ([value for value in values if not is_placeholder(value)] for values in columns)
        return cls(stated, frozenset(filter(None, map(mark_in, numbers))), semicolons)

    @property
    def may_be_comma(self) -> bool:
        return self.stated == "," if self.stated else "," in self.shown or (self.semicolons and "." not in self.shown)

    @property
    def is_point(self) -> bool:
        return self.stated == "." if self.stated else self.shown == {"."} and not self.semicolons


def is_placeholder(value: str) -> bool:
    """Whether a cell is one of the usual ways to write that there is no number."""
    return _PLACEHOLDER.fullmatch(value.strip()) is not None


def units_in(values: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(unit for value in values for unit in _UNIT.findall(value)))


def has_accounting_negatives(values: Sequence[str]) -> bool:
    """(12.50) and 12.50- are negative. A bare (1) is more likely a footnote."""
    is_amount = any(re.search(rf"[.,][0-9]|[{UNITS}]", value) for value in values)
    return any("\u2212" in value or (is_amount and re.search(r"\(|[0-9]-", value)) for value in values)


def readings(values: Sequence[str]) -> dict[str, ValueFormat]:
    """The formats that fit all the values, by decimal mark."""
    unit = next(iter(units_in(values[:1])), "")
    accounting = bool(unit) or has_accounting_negatives(values)
    forms = {mark: ValueFormat(style, unit=unit, accounting=accounting) for mark, style in STYLES.items()}
    return {mark: form for mark, form in forms.items() if values and all(map(form.fits, values))}


def mark_in(values: Sequence[str]) -> str | None:
    """The decimal mark, if the values have it, and are no numbers with the other."""
    marks = [*readings(values)]
    return marks[0] if len(marks) == 1 and any(marks[0] in value for value in values) else None


def number_format(values: Sequence[str], marks: Marks, usual: str | None = None) -> ValueFormat | None:
    """None if the values are not numbers, or their decimal mark is in doubt. Earlier loads had the `usual` mark."""
    forms, text = readings(values), " ".join(values)
    if marks.stated != "," and all(map(_FLOAT.fullmatch, values)) and not (usual == "," and usual in forms):
        is_doubtful = marks.may_be_comma and "," in forms and "." in text and not usual
        return None if is_doubtful else PLAIN
    if marks.stated or not forms:
        return forms.get(marks.stated or "")
    unit = next(iter(forms.values())).unit
    if usual in forms and not (len(forms) == 2 and marks.shown - {usual}):
        return forms[usual]
    if len(forms) == 2:  # 1,200 or 1.200
        if marks.is_point or ("." not in text and unit in _COMMA_GROUPED_UNITS and not marks.may_be_comma):
            return forms["."] if unit or "," in text else None  # 555 123 456 may be a phone number
        if unit and (marks.shown == {","} or not re.search("[.,]", text)):
            return forms["," if marks.may_be_comma else "."]
        return None
    # 1,2 and 100,200,300 may be lists.
    if "." in forms:
        return forms["."] if unit or "." in text or marks.is_point else None
    return forms[","] if unit or marks.semicolons or ("," in text and not re.search(r",(?![0-9]{2}\b)", text)) else None
