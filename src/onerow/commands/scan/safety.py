"""Whether a fix may be printed. It must never remove a distinct fact, so no score can override these rules."""

from statistics import fmean

import numpy as np

from onerow.commands.scan.case import Case
from onerow.core.arrays import Array
from onerow.core.errors import InputError
from onerow.profiling.copies import Copies
from onerow.profiling.explanation import Explanation
from onerow.profiling.fields import Field
from onerow.profiling.names import Hint, names_a_history
from onerow.profiling.sample import columns_of, distinct, hash_of, is_blank
from onerow.profiling.traits import DAY_SECONDS, Trait, ticks_per_second
from onerow.sqlgen.trees import cast, sql

_LEAST_EXPECTED = 3  # with fewer clashes expected by chance, finding none says little
_STEADY = 0.6  # agreement beyond chance
_FEW_CHANGES = 0.35  # of the other columns
_LEAST_PAIRS, _LEAST_SHARE = 2, 0.04
_MOST_COPY_COUNTS = 4
_PERIODS = (Trait.DAY, Trait.YEAR)


def fix_is_safe(case: Case, *, is_declared: bool, order_is_given: bool) -> bool:
    """Copies may go. Rows that differ may go only if the key is the table's grain, and a column orders them."""
    explanation = case.explanation
    rows_differ = bool(case.tally.rows(lambda entry: not (entry.kept or entry.same)))
    if rows_differ and "order_by" not in case.options and not explanation.multivalued:
        return False
    if is_declared:
        is_decided = order_is_given or explanation.stamp or explanation.multivalued
        return bool(is_decided or not explanation.conflicts.varying())
    return _data_vouches(explanation, rows_differ=rows_differ)


def _data_vouches(explanation: Explanation, *, rows_differ: bool) -> bool:
    stamp, versions = explanation.stamp, explanation.versions
    if explanation.within or (explanation.row_ids and distinct(explanation.load_labels) < explanation.sample.size):
        return False  # one load gave each of these rows an id of its own
    if explanation.multivalued:
        is_junction = any(field.hint in (Hint.ID, Hint.SEQUENCE) for field in explanation.multivalued)
        return all(part.is_id for part in explanation.key) and not (is_junction or versions.varying())
    if explanation.conflicts.varying() or _repeat_like_events(explanation):
        return False
    if not explanation.key or any(part.trait is Trait.NUMBER for part in explanation.key):
        # With no credible key, a few equal rows may be equal by chance. Whole loads are not.
        is_replay = Copies(explanation).replayed_share == 1 if stamp is None else versions.pairs > _LEAST_PAIRS
        if not (is_replay and explanation.duplicates > _LEAST_SHARE * explanation.sample.size):
            return False
    if stamp is None:
        return not rows_differ
    is_load = stamp.is_load_metadata or (stamp.may_be_batch and bool(versions.agreement or stamp.is_off_the_hour))
    are_copies = is_load and not (rows_differ or explanation.row_ids)
    return are_copies or (
        bool(versions.pairs) and not _is_history(explanation, stamp) and _is_grain(explanation, stamp)
    )


def _repeat_like_events(explanation: Explanation) -> bool:
    """A load that ran again repeats its rows evenly. Rows that come once, twice and nine times are being counted."""
    if explanation.real_repeats or (len(explanation.key) == 1 and explanation.key[0].is_id):
        return False
    copies = np.unique(explanation.load_labels, return_counts=True)[1]
    return distinct(copies) > _MOST_COPY_COUNTS


def _is_history(explanation: Explanation, stamp: Field) -> bool:
    """Whether the differing rows may be there on purpose."""
    sample, versions = explanation.sample, explanation.versions
    is_dated = any(part.trait in _PERIODS for part in explanation.key)
    if versions.pairs > 3 and any(field.trait in _PERIODS and rate > 0.9 for field, rate in versions.rates.items()):
        return True  # that date is the rest of the key
    # Fivetran replaces a row that was updated, unless it is asked to keep the versions.
    changed = [
        f for f in sample.columns if (f.is_named_update or f.name == "_fivetran_synced") and _varies(explanation, f)
    ]
    if any(field.is_named_update for field in changed) and not all(field.is_named_update for field in changed):
        return True
    if stamp.is_load_metadata and stamp.may_be_batch:
        return not is_dated and _are_new_figures(explanation, stamp)
    # A thing, a time and one value are a series.
    return names_a_history(sample.table_name) or not (is_dated or (_steady(explanation) and len(versions.rates) > 1))


def _are_new_figures(explanation: Explanation, stamp: Field) -> bool:
    """Whether each load has figures of its own, as a shop's or a day's file has. Running totals only grow."""
    clock = stamp.codes if stamp.numbers is None else stamp.numbers
    is_hourly = stamp.is_moment and stamp.day_codes is None and np.median(np.diff(np.unique(clock))) < DAY_SECONDS / 2
    if is_hourly or explanation.duplicates < explanation.sample.size / 3:
        return False
    order = np.lexsort((clock, explanation.labels))
    follows = np.diff(explanation.labels[order]) == 0
    figures = (f.numbers for f, rate in explanation.versions.rates.items() if rate > 0.8 and not f.is_moment)
    return any(numbers is not None and (np.diff(numbers[order])[follows] < 0).any() for numbers in figures)


def _is_grain(explanation: Explanation, stamp: Field) -> bool:
    """Whether the key is unique within each load, or is an id under which nearly every other column agrees."""
    sample, key, versions, steady = explanation.sample, explanation.key, explanation.versions, _steady(explanation)
    is_id = bool(key) and all(part.is_id or part.is_moment for part in key)
    few_changes = fmean(versions.changed.tolist()) <= max(_FEW_CHANGES * len(versions.agreement), steady / 2)
    if versions.pairs <= _LEAST_PAIRS and not (stamp.is_named_stamp or stamp.hint is Hint.SNAPSHOT):
        return False
    if few_changes and steady > (1 if is_id else 3):
        return True
    # A time that differs from row to row would make any key unique, so each of its days counts as one load.
    by_day = stamp.is_moment and not stamp.may_be_batch
    loads = _dense(stamp.numbers // DAY_SECONDS) if by_day and stamp.numbers is not None else stamp.batch_codes
    in_load = sample.labels([explanation.labels, loads])
    if distinct(sample.labels([in_load, explanation.content_labels])) > distinct(in_load):
        return False
    if by_day and not sample.whole and _differs_within_a_day(explanation, stamp):
        return False
    expected = _pairs(_dense(explanation.labels)) * _pairs(loads) / (sample.size**2 / 2)
    is_known_load = stamp.is_load_metadata and stamp.may_be_batch
    return expected >= _LEAST_EXPECTED or (is_id or few_changes if steady else is_id and is_known_load)


def _differs_within_a_day(explanation: Explanation, stamp: Field) -> bool:
    """Asks all the rows, since the sample may lack the few that do."""
    source, first = explanation.sample.source, stamp.values[0]
    try:
        day = source.formats.sort_values(columns_of([stamp])[0])[0]
    except InputError:
        return True
    if first.replace(".", "", 1).isdigit() and (ticks := ticks_per_second(float(first), float(first))):
        day = sql("floor($time / $day)", time=day, day=ticks * DAY_SECONDS)
    elif stamp.trait is Trait.TIME:
        day = cast(day, source.dialect.native("DATE"))
    query = sql(
        "SELECT 1 FROM $rows AS r WHERE NOT $blank GROUP BY $key, $day HAVING min($row) <> max($row) LIMIT 1",
        rows=source.rows(numbered=False),
        blank=is_blank(source, columns_of(explanation.key)),
        key=hash_of(source, columns_of(explanation.key)),
        day=day,
        row=hash_of(source, columns_of(explanation.contents)),
    )
    return bool(source.engine.fetch(query))


def _steady(explanation: Explanation) -> int:
    return sum(agreement > _STEADY for agreement in explanation.versions.agreement.values())


def _varies(explanation: Explanation, field: Field) -> bool:
    return distinct(explanation.sample.labels([explanation.labels, field.codes])) > explanation.groups


def _pairs(codes: Array) -> float:
    return float((np.bincount(codes) ** 2).sum() - len(codes)) / 2


def _dense(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]
