"""Whether the rows that share a candidate key are versions of one entity, or different entities.

Versions agree in their other columns far more often than chance allows, and a stamp tells them apart.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onerow.profiling.differences import Differences
from onerow.profiling.fields import Field
from onerow.profiling.lookalikes import event_time_of, is_junction, is_series
from onerow.profiling.model import Model, batch_columns_of, blank_rows
from onerow.profiling.names import Hint
from onerow.profiling.sample import Pairs, Sample, random_neighbours
from onerow.profiling.traits import IDS, RANDOM_IDS, Trait

_MOST_AXES = 3
_MOST_BLANK = 0.4


def explain(sample: Sample, key: tuple[Field, ...]) -> Model | None:
    """The model under which `key` is the table's key, if the sample supports one."""
    if blank_rows(key).mean() > _MOST_BLANK * (2 if key[0].is_own_id else 1):
        return None
    pairs = pairs_of(sample, key)
    groups = sample.size - len(pairs[0])
    tags = tuple(field for field in sample.columns if field not in key and _is_tag(field, groups, sample.size))
    model = Model(sample, key, tags=tags)
    others = [
        f for f in sample.fields if f not in key and f not in tags and (f.is_named_load or not f.is_load_metadata)
    ]
    others += sample.fields[len(sample.columns) :]
    diffs = Differences(pairs, others)
    if not diffs.differing:
        return model if not alternative_keys(model) or not diffs.pairs or _are_retagged(model, diffs) else None
    if all(field.hint is Hint.STATE and field.place for field in key):
        return None
    for axis in axes(diffs)[:_MOST_AXES]:
        if versioned := _along(model, axis, pairs, others):
            return versioned
    if alternative_keys(model):
        return None
    if multivalued := multivalued_fields(diffs):
        return None if is_junction(model, multivalued[0], diffs) else replace(model, multivalued=multivalued)
    # Rows that were only sent again would make the few that differ look alike.
    edited = Differences(pairs, [field for field in others if not (field.is_load_metadata or field.is_stamp)])
    return model if _are_edits(model, edited if edited.differing else diffs) else None


def pairs_of(sample: Sample, key: Sequence[Field], *axes: Field) -> Pairs:
    first, second = random_neighbours(
        sample.labels([*(field.codes for field in key), *(axis.batch_codes for axis in axes)])
    )
    filled = ~blank_rows(key)[first]
    return first[filled], second[filled]


def axes(diffs: Differences) -> list[Field]:
    """The fields that could tell the versions of a key apart, the likeliest first."""

    def could(field: Field) -> bool:
        numbered = field.is_shared and field.is_in_runs and field.trait not in (Trait.MEASURE, Trait.PROSE, Trait.LABEL)
        numbered = numbered and len(field.codes) >= 2 * field.distinct
        return field.is_moment or field.is_stamp or field.is_named_update or numbered or field.trait is Trait.SMALL

    def likelihood(field: Field) -> tuple[object, ...]:
        named = field.is_named_load or field.is_named_update
        rate = round(diffs.rates[field], 1)
        return named and field.is_stamp, named, rate, field.column is not None, field.is_stamp, field.is_moment

    return sorted((f for f, rate in diffs.rates.items() if rate > 0.3 and could(f)), key=likelihood, reverse=True)


def is_batch(axis: Field) -> bool:
    if axis.is_stamp:
        return True
    counter = axis.trait is Trait.SMALL and not axis.is_in_runs
    return axis.is_shared and not axis.is_named_update and not counter


def multivalued_fields(diffs: Differences) -> tuple[Field, ...]:
    """The one field, with at most one companion, in which the rows of a key differ."""
    varying = diffs.varying()
    agreeing = [field for field in diffs.informative if field not in varying]
    leading = max(varying, key=diffs.rates.__getitem__)
    if not leading.place or len(varying) > 2 or diffs.rates[leading] < 1 or len(agreeing) < len(varying):
        return ()
    if any(f.is_moment or f.may_be_measure or f.is_load_metadata or f.hint is Hint.STATE for f in varying):
        return ()
    joined_on = leading.place > max(field.place for field in agreeing) and agreeing[0].place > 0
    address = not any(map(str.isalpha, leading.values)) and leading.trait is Trait.CODE
    return tuple(varying) if len(agreeing) > 1 or diffs.differing > 2 or joined_on or address else ()


def _along(model: Model, axis: Field, pairs: Pairs, others: list[Field]) -> Model | None:
    """The model in which `axis` tells a key's versions apart."""
    sample, is_batched = model.sample, is_batch(axis)
    stamps = [axis, *batch_columns_of(sample, axis)] if is_batched else [axis]
    # A batch may be one day's or one region's rows, and then that column is part of the key.
    slices = [f for f in stamps if f is not axis and f.cost and not (f.is_stamp or _is_load_id(f))]
    if any(not any(map(str.isdigit, field.values[0])) for field in slices):
        return None
    rest = [field for field in others if field not in stamps and not field.is_load_metadata]
    model = replace(model, batch=axis if is_batched else None, order=(axis,))
    within = Differences(pairs_of(sample, model.key, axis), rest)
    if within.differing:
        clocks = [f for f in within.varying() if within.rates[f] == 1 and f.is_named_update]
        if clocks and _are_versions(model, clocks[0], within):
            model = replace(model, order=(clocks[0], axis))
        elif axis.is_stamp and (multivalued := multivalued_fields(within)):
            if multivalued[0].hint is Hint.ID and is_junction(model, multivalued[0], within):
                return None
            model = replace(model, multivalued=multivalued)
        elif (is_batched and axis.day_codes is None) or within.differing > 0.05 * len(pairs[0]):
            return None
    apart = axis.batch_codes[pairs[0]] != axis.batch_codes[pairs[1]]
    unconvincing = [*model.multivalued, *(_fixed_by_one_part(model, rest) if axis.is_bare_time else [])]
    across = Differences((pairs[0][apart], pairs[1][apart]), [f for f in rest if f not in unconvincing])
    # Rows with ids of their own that match as often within a batch as across two match by chance.
    if alternative_keys(model) and across.pairs <= max(within.pairs, 0.01 * sample.size):
        return None
    if slices and not all(across.persists(field, 0.5) for field in across.informative):
        return None
    if any(is_series(model, time, across) for time in (axis, *slices)):
        return None
    if _are_versions(model, axis, across):
        # Many rows a key, equal but for the time, may as well be a recurring payment.
        recurring = axis.is_bare_time and across.pairs > 0.7 * sample.size and bool(model.measures)
        event_time = None if axis.is_named_update else event_time_of(model, (pairs[0][apart], pairs[1][apart]))
        return replace(model, weak=recurring and not across.differing, event_time=event_time)
    only_files_differ = axis.column is None and not any(f.cost and across.rates[f] > 0.5 for f in across.rates)
    return replace(model, weak=True) if only_files_differ and not alternative_keys(model) else None


def _is_load_id(field: Field) -> bool:
    return field.hint is Hint.BATCH or field.trait in RANDOM_IDS


def _fixed_by_one_part(model: Model, fields: list[Field]) -> list[Field]:
    """Fields such as a product's price, which two purchases of it share without being one purchase."""
    parts = [Differences(pairs_of(model.sample, [part]), fields) for part in model.key if len(model.key) > 1]
    return [field for field in fields if any(not diffs.counts[field] for diffs in parts)]


def _are_versions(model: Model, axis: Field, diffs: Differences) -> bool:
    named = axis.is_named_load or axis.is_named_update
    informative = [
        f for f in diffs.informative if f is not axis and not f.is_named_update and not _moves_with(f, axis, diffs)
    ]
    changing = [field for field in informative if not diffs.persists(field, 0.3)]
    # A date or an id that changes from row to row is the rest of the key.
    if any(field.trait in (Trait.DAY, Trait.SERIAL, Trait.RANDOM) and field.cost for field in changing):
        return False
    ids = [field for field in informative if field.cost and (field.trait in IDS or field.hint is Hint.ID)]
    if any(field.distinct > model.groups and not diffs.persists(field, 0.85) for field in ids):
        return False
    measures = [field for field in informative if field.trait is Trait.MEASURE]
    steady = [field for field in informative if diffs.persists(field)]
    dimensions = [field for field in changing if field.cost and not field.is_moment]
    kept = [field for field in measures if field not in changing]
    mostly_single = diffs.pairs < 0.7 * model.sample.size
    if measures:
        alike = len(kept) >= len(measures) / 2 and len(changing) <= len(informative) / 2
    else:
        alike = len(steady) >= max(2, 0.65 * len(informative)) or (
            len(steady) == len(informative) > 0 and (axis.is_shared or mostly_single)
        )
    if alternative_keys(model):
        loaded = axis.is_named_load or axis.is_stamp or (not changing and _numbers_loads(model, axis))
        return alike and (loaded or (named and diffs.pairs > 2 and len(steady) > 1))
    if named:
        few_states = all(_could_be_edited(model, field, changing, steady) for field in dimensions)
        return alike or not dimensions or (mostly_single and few_states and len(dimensions) <= max(len(steady), 1))
    if not (axis.is_moment or axis.is_stamp):  # a bare number or code needs more to speak for it
        counter = axis.trait is Trait.SMALL and not axis.hint and mostly_single and bool(kept) and len(steady) >= 2
        enough = len(informative) > 1 or (axis.hint is Hint.BATCH and bool(kept))
        loaded = not changing and enough and _numbers_loads(model, axis)
        return alike and (loaded or (counter and diffs.differing > 0))
    dated_key = any(field.trait is Trait.DAY for field in model.key)
    if axis.is_stamp and dated_key and not dimensions:
        return True
    # A measure that often stays exactly the same is rare in a series of events.
    echoed = any(diffs.persists(field, 0.15) and field.chance < 0.05 for field in measures)
    seldom = diffs.pairs < 0.5 * model.sample.size
    if seldom and len(dimensions) <= 1 and (echoed or len(steady) >= max(3, 0.6 * len(informative))):
        return True
    return alike and (mostly_single or all(field.hint is Hint.STATE for field in dimensions))


def _could_be_edited(model: Model, field: Field, changing: list[Field], steady: list[Field]) -> bool:
    """Whether a field that differs between the rows of a key describes one thing, and is not the rest of the key."""
    if field.hint is Hint.ID or (field.numbers is not None and field.hint is not Hint.STATE):
        return False
    if field.hint is Hint.STATE or (field.chance > 0.1 and steady):
        return True
    named = len(model.key) == 1 and any("name" in other.name.lower() for other in steady)
    return len(changing) == 1 and (model.key[0].is_own_id or named)


def _moves_with(field: Field, axis: Field, diffs: Differences) -> bool:
    """Whether a time is another record of the moment that `axis` records."""
    if field.trait is not Trait.TIME or not axis.is_moment or field.numbers is None or axis.numbers is None:
        return False
    return not diffs.persists(field) and bool(np.nanmedian(np.abs(field.numbers - axis.numbers)) < 3600)


def _numbers_loads(model: Model, axis: Field) -> bool:
    """Whether a number or a code is more like a load's, which is appended, than a shop's or a customer's."""
    appended = axis.place >= len(model.sample.columns) - 3 and axis.place > max(field.place for field in model.key)
    numbered = not axis.is_moment and any(map(str.isdigit, axis.values[0]))
    return axis.is_in_runs and numbered and (axis.hint is Hint.BATCH or (appended and axis.hint is None))


def _are_edits(model: Model, diffs: Differences) -> bool:
    """Whether a few rows were sent again with some cells changed, and with nothing to order them."""
    if len(model.key) > 1 and not any(field.trait is Trait.DAY for field in model.key):
        return False
    changing = [field for field in diffs.informative if diffs.rates[field] > 0.7 * (1 - field.chance)]
    steady = [field for field in diffs.informative if diffs.rates[field] < 0.4 * (1 - field.chance)]
    if any(field.cost and (field.trait is not Trait.LABEL or field.chance < 0.1) for field in changing):
        return False
    return diffs.differing < 0.5 * model.sample.size and len(steady) >= max(2, len(changing) + 1)


def _are_retagged(model: Model, diffs: Differences) -> bool:
    """Whether rows that differ only in an id are too alike to be different things."""
    random = all(field.trait is not Trait.SERIAL for field in alternative_keys(model))
    detailed = sum(field.chance < 0.05 for field in diffs.informative) >= 2
    return random and detailed and (len(model.key) == 1 or any(field.is_moment for field in model.key))


def _is_tag(field: Field, groups: int, rows: int) -> bool:
    """Whether an id has more values than the key, as one that is made for each load or version has."""
    return field.distinct > groups and (field.trait is Trait.HASH or (field.trait in IDS and field.distinct == rows))


def alternative_keys(model: Model) -> list[Field]:
    """Tags that might be the real key."""
    return [tag for tag in model.tags if tag.cost and (tag.trait is not Trait.HASH or tag.hint is Hint.ID)]
