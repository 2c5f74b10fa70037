"""Rows that reports add to their data: units under the header, totals at the end, and the header again."""

import re
from collections.abc import Mapping, Sequence

from onerow.backends.session import Session
from onerow.core.errors import InputError, shown

Row = tuple[str, ...]  # cells without their outer spaces

_AMOUNT = r"[-+($€£¥₹ ]*\d[\d.,'\s]*([eE][-+]?\d+)?[)%$€£¥₹ ]*"
_TOTAL = (
    r"(?i)(grand |overall )?(totals?|totale|totaal|sum|summe|suma|gesamt(summe|ergebnis)?)( general| général)?(:.*)?"
)
_UNIT = (
    r"\(\D{1,20}\)|\[\D{1,20}\]|(in )?([$€£¥₹%]|USD|EUR|GBP|JPY|CHF|CAD|AUD|INR|CNY)|°[CF]?|deg ?[CF]|"
    r"([kcm]?m|[km]?g|m?[lL]|lbs?|oz|ft|mi|m?s|sec|min|h|hrs?|[kM]?Wh?|[hkM]?Pa|[kMG]?Hz|[kKMGT]B|ppm)[23²³]?(/\w{1,3})?|"
    r"pcs|units|days|hours|years|percent|(?i:(yy|mm|dd|hh)[ymdhs:/. -]+)"
)


def stripped(cells: Sequence[str]) -> Row:
    return tuple(cell.strip() for cell in cells)


def extra_rows(first: Sequence[Row], last: Row) -> dict[Row, str]:
    """Each with a description. `first` are some filled rows from the top, which may reach to the last."""
    found = {}
    if first and _is_units(first[0], first[1:]):
        found[first[0]] = "a row of units under the header"
    if _is_totals(last, [row for row in first if row != last]):
        found[last] = "a row of totals at the end"
    return found


def unwanted(found: Mapping[Row, str], label: str, session: Session) -> frozenset[Row]:
    """Those to leave out. Any could be data, so only the user may say."""
    choice = session.options.get("extra_rows")
    if choice == "keep":
        return frozenset()
    for row, description in found.items():
        seen = f"{description} ({shown(', '.join(filter(None, row)))})"
        if choice is None:
            raise InputError(
                f"{label}: it seems to have {seen}. "
                "Pass --extra-rows skip to leave that out, or --extra-rows keep to read it as data."
            )
        session.warn(f"{label}: skipped {seen}.")
    return frozenset(found)


def _is_units(row: Row, below: Sequence[Row]) -> bool:
    def holds_amounts(index: int) -> bool:
        values = [other[index] for other in below if other[index]]
        return bool(values) and all(re.fullmatch(_AMOUNT, value) for value in values)

    filled = [index for index, cell in enumerate(row) if cell]
    return len(row) > 1 and all(re.fullmatch(_UNIT, row[at]) for at in filled) and any(map(holds_amounts, filled))


def _is_totals(row: Row, above: Sequence[Row]) -> bool:
    label, *amounts = [cell for cell in row if cell.strip("-")] or [""]
    if not (above and amounts and re.fullmatch(_TOTAL, label)):
        return False
    is_category = any(other[row.index(label)] == label for other in above)
    return not is_category and all(re.fullmatch(_AMOUNT, amount) for amount in amounts)
