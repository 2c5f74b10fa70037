"""What a column's values look like: ids, times, measures or words."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from enum import Enum

import numpy as np

from onerow.core.arrays import Array
from onerow.profiling.names import ADDITIVE, Hint
from onerow.rules.numbers import PLAIN, Marks, is_placeholder, number_format, readings
from onerow.rules.value_formats import DATE_FAMILIES, PATTERNS, Style, ValueFormat, with_clocks

DAY_SECONDS = 86_400
_LOOKS = 200  # values that are matched against each pattern
_UUID = r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_HASH = r"(?i)[0-9a-f]{16,}"
_DATE_LIKE = r"\d{1,4}[-/. ]\w+[-/. ]\d.*|\d{4}-\d\d|[A-Za-z]{3,9} (\d\d?,? )?(19|20)\d\d.*"
_MEASURED = (*ADDITIVE, Hint.UNSUMMABLE)
_STAMPED = (Hint.TOOL_STAMP, Hint.LOAD, Hint.SNAPSHOT, Hint.UPDATE)
_NUMBERING = (Hint.ID, Hint.BATCH, Hint.SEQUENCE)


class Trait(Enum):
    SERIAL = "a whole-number id"
    RANDOM = "a random id"
    HASH = "a hash"
    CODE = "a code"
    LABEL = "a name"
    PROSE = "free text"
    DAY = "a date"
    TIME = "a time"
    YEAR = "a year or a month"
    SMALL = "a small number"  # a line number, an hour, a version or a quantity
    NUMBER = "a whole number"  # a count, or an id with gaps
    MEASURE = "a measure"
    OTHER = "a constant or a structure"


RANDOM_IDS = (Trait.RANDOM, Trait.HASH)
IDS = (Trait.SERIAL, *RANDOM_IDS)


def read(
    values: Sequence[str], counts: Array, hint: Hint | None, marks: Marks, *, leads: bool
) -> tuple[Trait, Array | None]:
    """The trait of a column's distinct values, and the values as numbers or seconds if they are such.

    `leads` says that the column is the table's first, where ids usually stand.
    """
    if not values:
        return Trait.OTHER, None
    looks = [value.strip() for value in values[:: len(values) // _LOOKS + 1]]
    if (seconds := _seconds(values, looks)) is not None:
        return Trait.TIME if (seconds % DAY_SECONDS).any() else Trait.DAY, seconds
    if _all_match(r"-?(0|[1-9][0-9]{0,17})", looks) and (numbers := _parsed(values, float)) is not None:
        return _epoch_times(numbers, hint) or (_whole_number_trait(numbers, counts, hint, leads), numbers)
    if _all_match(_UUID, looks):
        return Trait.RANDOM, None
    if _all_match(_HASH, looks) and not _all_match("[0-9]+", looks):
        return Trait.HASH, None
    # Numbers whose decimal mark is in doubt are not summed, but they are still no key.
    if not _all_match("[0-9]+", looks) and (
        form := number_format(looks, marks) or next(iter(readings(looks).values()), None)
    ):
        numbers = _parsed(values, float if form == PLAIN else lambda value: _ungrouped(value, form))
        if numbers is not None and hint in _NUMBERING:
            return Trait.CODE, None
        if numbers is not None:
            return _epoch_times(numbers, hint) or (Trait.MEASURE, numbers)
    return Trait.MEASURE if _is_gappy_measure(looks, hint) else _text_trait(looks), None


def _whole_number_trait(numbers: Array, counts: Array, hint: Hint | None, leads: bool) -> Trait:
    low, high = numbers.min(), numbers.max()
    if hint in ADDITIVE:
        return Trait.MEASURE
    if hint in _NUMBERING:
        return Trait.SERIAL
    is_years, is_months = 1800 <= low <= high <= 2100, 190001 <= low <= high <= 210012 and (numbers % 100 <= 12).all()
    if (is_years or is_months) and (hint is Hint.PERIOD or counts.max() > 1):
        return Trait.YEAR
    if low in (0, 1) and high <= 31 and counts.max() > 1 and not leads:
        return Trait.SMALL
    one_width = low >= 1000 and high < 3 * low
    unbroken = len(numbers) >= 0.8 * (high - low + 1) and (low > 0 or counts.max() == counts.min())
    return Trait.SERIAL if one_width or unbroken or (leads and low > 0) else Trait.NUMBER


def _is_gappy_measure(looks: Sequence[str], hint: Hint | None) -> bool:
    """Whether the values are amounts but for a few such as n/a."""
    looks = [value for value in looks if not is_placeholder(value)] or looks
    amounts = [
        value for value in looks if readings([value]) and (hint in _MEASURED or re.fullmatch(r"-?\d+\.\d+", value))
    ]
    return hint not in _NUMBERING and len(amounts) >= 0.75 * len(looks)


def _text_trait(looks: Sequence[str]) -> Trait:
    length = sum(map(len, looks)) / len(looks)
    gaps = sum(value.count(" ") for value in looks) / len(looks)
    if length > 60 or gaps > 3.5 or _all_match(r"\w+://.*|[\[{].*", looks):
        return Trait.PROSE
    wordy = sum(bool(re.fullmatch(r"[^\W\d_]{4,}", value)) and not value.isupper() for value in looks)
    return Trait.LABEL if gaps > 0.3 or wordy > 0.7 * len(looks) else Trait.CODE


def _seconds(values: Sequence[str], looks: Sequence[str]) -> Array | None:
    if _all_match(f"{PATTERNS[Style.ISO_NANOSECONDS]}|(19|20)[0-9]{{2}}[01][0-9][0-3][0-9]", looks):
        return _parsed(values, _iso_seconds)
    if not _all_match(_DATE_LIKE, looks):
        return None
    for form in (form for family in DATE_FAMILIES for form in with_clocks(family)):
        if all(map(ValueFormat(Style.FORMATTED_TIME, (form,)).fits, looks)):
            with suppress(ValueError):
                return np.array([_epoch(datetime.strptime(value.strip(), form)) for value in values])
    return None


def _iso_seconds(text: str) -> float:
    padded = re.sub(r"(?<=[- T])(?=[0-9]\b)", "0", text.strip().removesuffix(" UTC"))
    return _epoch(datetime.fromisoformat(padded))


def _epoch(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def ticks_per_second(low: float, high: float) -> int | None:
    """If numbers in this range could be recent times since 1970, their unit."""
    return next((ticks for ticks in (1, 10**3, 10**6) if 1e9 * ticks <= low and high < 4e9 * ticks), None)


def _epoch_times(numbers: Array, hint: Hint | None) -> tuple[Trait, Array] | None:
    ticks = ticks_per_second(numbers.min(), numbers.max()) if hint in _STAMPED else None
    return (Trait.TIME, numbers / ticks) if ticks else None


def _ungrouped(value: str, form: ValueFormat) -> float:
    return float(re.sub(f"[^-0-9{form.mark}]", "", form.bare(value) or "").replace(form.mark, "."))


def _parsed(values: Sequence[str], parse: Callable[[str], float]) -> Array | None:
    try:
        return np.array([parse(value) for value in values])
    except (ValueError, OverflowError):
        return None


def _all_match(pattern: str, values: Sequence[str]) -> bool:
    return all(map(re.compile(pattern).fullmatch, values))
