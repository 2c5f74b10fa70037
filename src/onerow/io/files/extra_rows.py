"""Rows that reports add to their data: units under the header, totals, and the header again."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby

from onerow.backends.session import Session
from onerow.core.errors import InputError, shown

Row = tuple[str, ...]  # cells without their outer spaces

PADDING = ' \t\ufeff"-'  # around a label, or alone in a cell that a report leaves blank
_AMOUNT = r"[-+($€£¥₹ ]*\d[\d.,'\s]*([eE][-+]?\d+)?[)%$€£¥₹ ]*"
_TOTAL = (
    r"(grand |overall |sub[- ]?)?(totals?|totale|totaal|sum|summe|suma|gesamt(summe|ergebnis)?)"
    r"( general| général)?( ?:.*)?"
)
_UNIT = (
    r"\(\D{1,20}\)|\[\D{1,20}\]|(in )?([$€£¥₹%]|USD|EUR|GBP|JPY|CHF|CAD|AUD|INR|CNY)|°[CF]?|deg ?[CF]|"
    r"([kcm]?m|[km]?g|m?[lL]|lbs?|oz|ft|mi|m?s|sec|min|h|hrs?|[kM]?Wh?|[hkM]?Pa|[kMG]?Hz|[kKMGT]B|ppm)[23²³]?(/\w{1,3})?|"
    r"-|pcs|units|days|hours|years|percent|(?i:(yy|mm|dd|hh)[ymdhs:/. -]+)"
)
_MOST_NAMES = 100  # in a pattern
# Fewer digits than these may equal a sum by chance. A row that equals the only other one may be its copy.
_LEAST_DIGITS, _LEAST_DIGITS_OF_ONE_ROW = 3, 6
_OVERSHOOT = 10  # a running sum this many times a cell will not come back to it


def stripped(cells: Iterable[str]) -> Row:
    """Each of several files that were joined end to end may bring a byte order mark, even before a quote."""
    return tuple(cell.strip(' \ufeff"') if cell.startswith("\ufeff") else cell.strip() for cell in cells)


class ExtraRows:
    """Tells such rows from the data of one file, given its header and the first filled rows under that."""

    def __init__(self, header: Row, head: Sequence[Row], label: str, session: Session) -> None:
        self._label, self._session = label, session
        # With one column, or with only numbers for names, a row that equals the header may well be data.
        self._names = _folded(header) if len(header) > 1 and re.search(r"[^\W\d]", "".join(header)) else ()
        below = [row for row in head[1:] if _folded(row) != self._names]
        self.units = head[0] if head and _is_units(head[0], below) else None
        self._categories = self._categories_in(head)
        self._head, self._summaries = head, set[Row]()

    @property
    def pattern(self) -> str:
        """A regular expression that the first filled cell of any totals row or header matches, as does a blank."""
        names = [re.sub(r"[][\\.^$*+?{}|()]", r"\\\g<0>", name.strip(PADDING)) for name in self._names[:_MOST_NAMES]]
        return f"(?is)^[{PADDING}]*({'|'.join([_TOTAL, *names])})?[{PADDING}]*$"

    def summaries(self, last: Row, rows: Callable[[], Iterator[Row]]) -> list[Row]:
        """The first or last row, if only its numbers show that it is a row of totals, as in Meta's reports.

        `rows` reads the file from the start. It is called only for a row that looks the part.
        """

        def reports() -> Iterator[Iterator[Row]]:
            parts = groupby(rows(), lambda row: _folded(row) == self._names)
            return (filter(self._is_data, part) for is_header, part in parts if not is_header)

        if self._session.options.get("extra_rows") == "keep":
            return []
        found = []
        if self._may_be_summary(next(filter(self._is_data, self._head), ())):
            for report in reports():  # joined reports have one each
                if _sums_up(first := next(report, ()), report):
                    found.append(first)
                elif not found:
                    break
        if not found and self._may_be_summary(last) and _sums_up(last, next(reports(), ())):
            found.append(last)
        self._summaries.update(found)
        return found

    def _is_data(self, row: Row) -> bool:
        return any(row) and row != self.units and not _is_totals(row)

    def _may_be_summary(self, row: Row) -> bool:
        if not self._is_data(row):
            return False
        others = [other for other in self._head[:3] if other != row and self._is_data(other)]
        return _has_total_label(row) or any(
            _is_blank(cell) and not any(_is_blank(other[at]) for other in others) for at, cell in enumerate(row)
        )

    def to_skip(self, rows: Iterable[Row]) -> frozenset[Row]:
        """Those of these rows to leave out. Any of them could be data, so only the user may decide."""
        choice = self._session.options.get("extra_rows")
        extra = {row: kind for row in rows if choice != "keep" and (kind := self._description(row))}
        for kind in dict.fromkeys(extra.values()):
            example, *others = [row for row in extra if extra[row] == kind]
            evidence = f"{kind} ({_quoted(example)}{f', and {len(others):,} more' if others else ''})"
            if choice is None:
                raise InputError(
                    f"{self._label}: it seems to have {evidence}. "
                    "Pass --extra-rows skip to leave such rows out, or --extra-rows keep to read them as data."
                )
            self._session.warn(f"{self._label}: skipped {evidence}.")
        return frozenset(extra)

    def _description(self, row: Row) -> str | None:
        if row == self.units:
            return "a row of units under the header"
        if _folded(row) == self._names:
            return "the header again among its rows"
        if sorted(_folded(row)) == sorted(self._names):
            raise InputError(
                f"{self._label}: it has the header again with the columns in another order ({_quoted(row)}). "
                "Keep the parts as separate files in one folder, or pass --extra-rows keep if that row is data."
            )
        if _is_totals(row) and _label(row) not in self._categories:
            return "a row of totals at the end of the data or of a group"
        if row in self._summaries:
            return "a row of totals, with the sums of the other rows"
        return None

    def _categories_in(self, head: Sequence[Row]) -> set[tuple[int, str]]:
        """Labels such as Total that are ordinary values of their column, as in a table by sex or by company."""
        first = [row for row in head if row != self.units][:1]
        others = [row for row in head if not _is_totals(row)]
        categories = {cell for row in first + others for cell in enumerate(row)}
        if not any(_folded(row) == self._names for row in head):  # joined reports have a total each
            repeats = Counter(_label(row) for row in head if _is_totals(row) and all(row))
            for (index, label), count in repeats.items():
                if count > 1 and not all(re.fullmatch(_AMOUNT, row[index]) for row in others):
                    categories.add((index, label))
        return categories


def _folded(row: Row) -> Row:
    return tuple(cell.lower() for cell in row)


def _quoted(row: Row) -> str:
    return shown(", ".join(filter(None, row)))


def _label(row: Row) -> tuple[int, str]:
    return next(((index, cell) for index, cell in enumerate(row) if cell.strip("-")), (0, ""))


def _is_blank(cell: str) -> bool:
    return not cell.strip("-")


def _has_total_label(row: Row) -> bool:
    return bool(re.match(rf"{_TOTAL}\b", _label(row)[1], re.IGNORECASE))


def _amount(cell: str, mark: str) -> float:
    """The cell's number, if `mark` is the decimal mark. Any other cell adds nothing to a sum."""
    digits = re.sub(rf"[^\d{mark}]", "", cell).replace(mark, ".")
    if digits.count(".") > 1 or not re.fullmatch(_AMOUNT, cell):
        return 0
    return -float(digits) if "-" in cell or "(" in cell else float(digits)


def _sums_up(row: Row, rows: Iterable[Row]) -> bool:
    """Whether a row has the sums of the others, and a label or a gap that they lack. Ratios and reach do not add up."""
    totals = {(at, mark): total for at, cell in enumerate(row) for mark in ".," if (total := _amount(cell, mark))}
    sums, count, is_labelled = dict.fromkeys(totals, 0.0), 0, _has_total_label(row)
    gaps = [at for at, cell in enumerate(row) if _is_blank(cell)]
    for other in rows:
        if other == row:
            continue
        count, term = count + 1, other
        gaps = [at for at in gaps if not _is_blank(other[at])]
        sums = {(at, mark): value + _amount(other[at], mark) for (at, mark), value in sums.items()}
        sums = {key: value for key, value in sums.items() if abs(value) <= _OVERSHOOT * abs(totals[key])}
        if not (sums and (gaps or is_labelled)):
            return False
    # Two versions of a row share their numbers too, so beside one row a total must lack that row's name.
    if count == 1 and not (is_labelled or any(term[at][:1].isalpha() for at in gaps)):
        return False
    equal = {at for (at, mark), value in sums.items() if _is_rounded_sum(row[at], mark, value, count)}
    digits = sum(len(re.sub(r"\D", "", row[at]).lstrip("0")) for at in equal)
    return digits >= (_LEAST_DIGITS_OF_ONE_ROW if count == 1 else 1 if is_labelled else _LEAST_DIGITS)


def _is_rounded_sum(cell: str, mark: str, value: float, count: int) -> bool:
    """A report rounds each row by itself, so its total may be off by half of the last decimal place for each."""
    places = re.search(rf"[{mark}](\d+)", cell)
    slack = min(count * 0.5 * 10 ** -len(places[1]), abs(value) / 1000) if places else 0
    return abs(_amount(cell, mark) - value) <= slack + abs(value) * 1e-12


def _is_units(row: Row, below: Sequence[Row]) -> bool:
    def has_amounts(index: int) -> bool:
        values = [other[index] for other in below if other[index] and other != row]
        return bool(values) and all(re.fullmatch(_AMOUNT, value) for value in values)

    filled = [index for index, cell in enumerate(row) if cell]
    return len(row) > 1 and all(re.fullmatch(_UNIT, row[at]) for at in filled) and any(map(has_amounts, filled))


def _is_totals(row: Row) -> bool:
    label, *others = [cell for cell in row if cell.strip("-")] or [""]
    if not (others and re.fullmatch(_TOTAL, label, re.IGNORECASE)):
        return False
    # Google Ads names each total after a colon, and fills in cells such as the currency too.
    return (any if re.search(r":\s*\w", label) else all)(re.fullmatch(_AMOUNT, cell) for cell in others)
