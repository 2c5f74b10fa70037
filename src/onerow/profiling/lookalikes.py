"""Clean tables whose rows repeat a key and agree in much else: series, logs and junction tables.

Agreement cannot tell these from duplicates, so the layout speaks too. A load adds its column beside a whole record,
while a series names the thing and the time, and then what was measured.
"""

import re

import numpy as np

from onerow.profiling.differences import Differences
from onerow.profiling.fields import Field
from onerow.profiling.model import Model, batch_columns_of
from onerow.profiling.names import Hint
from onerow.profiling.sample import Pairs
from onerow.profiling.traits import Trait

_POLL_SECONDS = 600
_HOUR_SECONDS = 3600


def is_series(model: Model, time: Field, diffs: Differences) -> bool:
    """Whether a time says when each row happened, and not when it was loaded or changed."""
    if not time.is_moment or time.is_named_load or time.is_named_update:
        return False
    fields = [field for field in diffs.informative if field is not time]
    measured = any(field.trait is Trait.MEASURE for field in diffs.rates)
    describing = [field for field in fields if diffs.persists(field) and field.trait is not Trait.MEASURE]
    appended = _is_appended(model, time)
    if time.is_stamp and appended:
        return measured and _is_polled(time, _POLL_SECONDS if describing else _HOUR_SECONDS)
    if time.hint is Hint.EVENT_TIME or not any(_is_personal(model, f) and diffs.persists(f, 0.15) for f in fields):
        return True
    if appended:
        if time.trait is Trait.DAY and not (time.is_shared or diffs.differing):
            return True  # one thing on scattered days, and nothing changed: these are its visits
        periodic = time.trait is Trait.DAY or time.is_shared
        return periodic and len(describing) < 1 + (measured and not diffs.differing)
    dated_key = any(field.trait is Trait.DAY for field in model.key)
    if time.is_stamp and (dated_key or not time.place):
        return _is_polled(time, _HOUR_SECONDS)
    return len(describing) < 2 + measured or (measured and diffs.pairs > 0.5 * model.sample.size)


def event_time_of(model: Model, versions: Pairs) -> Field | None:
    """A time that differs between a key's rows, and may say when each happened. No values can rule that out."""
    if any(field.is_moment for field in model.key):  # the rows already say when they happened
        return None
    times = [field for field in model.sample.columns if field.is_bare_time or _holds_periods(field)]
    diffs = Differences(versions, [time for time in times if time.blank.mean() < 0.1])
    return next((time for time, count in diffs.counts.items() if count > 0.9 * diffs.pairs), None)


def is_junction(model: Model, field: Field, diffs: Differences) -> bool:
    """Whether the one field in which a key's rows differ is the rest of the key."""
    rows = model.sample.size
    if rows > 0.7 * model.groups * field.distinct > 10:  # most keys have most values, as in a grid
        return True
    if field.hint is Hint.ID:
        # Rows that link two ids are real, unless a join has copied an amount onto each.
        copied = any(other.trait is Trait.MEASURE for other in diffs.informative)
        return not copied or any(other.hint is Hint.QUANTITY for other in diffs.rates)
    sizes = np.unique(model.labels, return_counts=True)[1]
    return bool(sizes.min() > 1) and rows > 5 * field.distinct


def _holds_periods(field: Field) -> bool:
    """Whether numbers read as years or months, such as 2026 and 202601, and the name does not say otherwise."""
    is_period = re.compile("(19|20)[0-9]{2}(0[1-9]|1[0-2])?").fullmatch
    return field.hint in (None, Hint.EVENT_TIME) and all(map(is_period, field.values))


def _is_appended(model: Model, time: Field) -> bool:
    stamps = batch_columns_of(model.sample, time)
    return all(field.is_moment or field in stamps for field in model.contents if field.place > time.place)


def _is_personal(model: Model, field: Field) -> bool:
    """Whether a field belongs to one thing, as a name does. A country or a device belongs to many."""
    if field.hint is Hint.STATE:
        return False
    return field.distinct >= 0.7 * model.groups or (field.trait is Trait.MEASURE and field.chance < 0.05)


def _is_polled(time: Field, most_seconds: int) -> bool:
    """Whether times follow each other faster than loads do."""
    gaps = np.diff(np.unique(time.numbers[~time.blank])) if time.numbers is not None else np.empty(0)
    return time.day_codes is None and len(gaps) > 4 and bool(np.median(gaps) <= most_seconds)
