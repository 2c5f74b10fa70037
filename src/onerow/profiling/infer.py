"""Choosing the key that best explains a source, from a sample that grows wherever the other rows prove it wrong."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from onerow.io.sources import Source
from onerow.profiling import sample as sampling
from onerow.profiling.differences import Differences
from onerow.profiling.explain import axes, explain, is_batch, multivalued_fields, pairs_of
from onerow.profiling.fields import Field
from onerow.profiling.model import Model, batch_columns_of, blank_rows, names
from onerow.profiling.names import Hint
from onerow.profiling.sample import Row, Sample, columns_of, hash_of, neighbours
from onerow.profiling.traits import IDS, RANDOM_IDS, Trait
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import FILE, column, sql

MOST_PARTS = 6
MOST_FIELDS = 24  # the likeliest columns, among which a key is sought
_MOST_TRIALS = 400
_MOST_COARSER_TRIALS = 40
_ROUNDS = 4
_FEW_ROWS = 20


def first_model(source: Source, key: Sequence[Column] = ()) -> Model:
    """The model of a small source, or of a sample of a large one. `key` only guides the sampling."""
    source.session.step("Sampling")
    pilot = sampling.head(source)
    model = infer(pilot)
    if pilot.whole:
        return model
    keys = [pilot.of(key)] if key else []
    keys.append(model.key)
    if len(model.key) == 1 and model.key[0].trait in IDS and model.is_unique:
        keys.append(infer(pilot, without=model.key).key)  # in case a load made that id
    steady = [field for field in model.contents if field.cost and field.cost < 3] or model.contents
    anchors = list(dict.fromkeys(tuple(columns_of(fields or steady)) for fields in keys))
    samples = [Sample(source, rows, whole=False) for rows in sampling.groups(source, anchors) if rows] or [pilot]
    models = [infer(sample, favoured=names(model.key)) for sample in samples]
    return max(models, key=lambda candidate: (bool(candidate.key), 1 - candidate.groups / candidate.sample.size))


def corrected(model: Model, counterexamples: Callable[[Model], list[Row]]) -> tuple[Model, bool]:
    """The model once no row contradicts it, and whether that point was reached."""
    for rounds_left in reversed(range(_ROUNDS)):
        if not (rows := counterexamples(model)):
            return model, True
        sample = model.sample.plus(rows)
        if sample.size == model.sample.size or not rounds_left:
            break
        model = infer(sample, favoured=names(model.key))
    return model, False


def conflicts(model: Model, *, copies: bool = False) -> list[Row]:
    """Rows that the model cannot tell apart, and that differ; with `copies`, also those that do not differ."""
    source = model.sample.source
    if model.sample.whole or not model.key:
        return []
    axes = [] if copies and model.is_unique else [*model.order, model.batch, *model.multivalued]
    place = hash_of(source, columns_of([*model.key, *axes]))
    if any(axis and axis.column is None for axis in axes):
        place = source.engine.dialect.hashed([place, column(FILE)])
    contents = hash_of(source, columns_of(model.contents))
    clash = sql("count(*) > 1") if copies else sql("min($contents) <> max($contents)", contents=contents)
    return sampling.clashing(source, place, clash, columns_of(model.key) if blank_rows(model.key).any() else ())


def infer(sample: Sample, *, without: Sequence[Field] = (), favoured: Sequence[str] = ()) -> Model:
    """The likeliest key whose repeats can be explained, unless a coarser one shows that a load made it."""
    best: Model | None = None
    trials = _MOST_TRIALS
    for key in _candidates(sample, without, favoured):
        trials -= 1
        if trials < 0:
            break
        if (best and set(key) & set(best.key)) or _is_lucky_name(sample, key):
            continue
        model = explain(sample, key)
        if model and (best is None or (model.groups < best.groups and best.key[0] in model.tags)):
            best = model
            if len(key) > 1 or key[0].trait not in IDS:
                break
            trials = _MOST_COARSER_TRIALS
    return _completed(best or Model(sample))


def assumed(model: Model, key: Sequence[Column]) -> Model:
    """The model under a key that the user gave, whether or not the rows support it."""
    sample = model.sample
    fields = sample.of(key)
    if set(fields) == set(model.key):
        return replace(model, key=fields, event_time=None)
    if explained := explain(sample, fields):
        return _completed(replace(explained, event_time=None))
    others = [field for field in sample.fields if field not in fields]
    differences = Differences(pairs_of(sample, fields), others)
    likely = (axis for axis in axes(differences) if axis.is_moment or axis.is_stamp or axis.is_named_update)
    order = [axis for axis in likely if differences.rates[axis] > 0.9][:1]
    batch = next(filter(is_batch, order), None)
    multivalued = multivalued_fields(differences) if differences.differing else ()
    lacking = [field for field in model.key if field not in fields and field.hint is not Hint.STATE]
    finer = set(fields) < set(model.key) and bool(lacking) and not multivalued
    return _completed(Model(sample, fields, batch, tuple(order), multivalued, weak=finer))


def _is_lucky_name(sample: Sample, key: tuple[Field, ...]) -> bool:
    """Among a few rows any name is unique, so it does not outrank a table's leading id."""
    is_name = len(key) == 1 and key[0].trait is Trait.LABEL and key[0].hint is not Hint.ID
    return is_name and sample.size < _FEW_ROWS and sample.columns[0].hint is Hint.ID and sample.columns[0].distinct > 1


def _candidates(sample: Sample, without: Sequence[Field], favoured: Sequence[str]) -> Iterator[tuple[Field, ...]]:
    """Sets of fields, the likeliest key first. No set holds a field that its other fields determine."""
    costs = {
        field: field.cost - 0.2 * (field.name in favoured)
        for field in sample.columns
        if field.cost and field not in without and (field.distinct > 1 or field.name in favoured or not field.place)
    }
    fields = sorted(costs, key=costs.__getitem__)[:MOST_FIELDS]
    queue: list[tuple[float, tuple[int, ...], int]] = [(costs[field], (at,), 0) for at, field in enumerate(fields)]
    while queue:
        cost, places, fewer = heapq.heappop(queue)
        key = tuple(sorted((fields[at] for at in places), key=lambda field: field.place))
        groups = len(np.unique(sample.labels(field.codes for field in key)))
        if groups == fewer:
            continue
        if groups > 1 or sample.size < 10:
            yield key
        if len(places) < MOST_PARTS and groups < sample.size:
            for at in range(places[-1] + 1, len(fields)):
                heapq.heappush(queue, (cost + costs[fields[at]], (*places, at), groups))


def _completed(model: Model) -> Model:
    """With the batches that no repeat pointed to, an order that can be sorted, and the key's spellings."""
    sample = model.sample
    stamps = [field for field in sample.fields if field.is_stamp and field.is_load_metadata and field not in model.key]
    if model.batch is None and stamps:
        model = replace(model, batch=max(stamps, key=lambda field: (field.column is not None, field.is_moment)))
    if not model.key:
        return model
    if _has_spellings(model):
        model = replace(model, loose=True)
    clocks = [f for f in sample.columns if f.is_named_update and f not in model.key and not f.blank.any()]
    likely = [*clocks[:1], model.batch]
    order = (_sortable(sample, field) for field in model.order or filter(None, likely))
    return replace(model, order=tuple(filter(None, order)))


def _sortable(sample: Sample, axis: Field) -> Field | None:
    """The axis or its twin, whichever says which came later. A random id does not."""
    twins = [axis, *batch_columns_of(sample, axis)] if axis.column else [axis]
    ordered = [field for field in twins if field.trait not in RANDOM_IDS]
    return max(ordered, key=lambda field: field.is_moment, default=None)


def _has_spellings(model: Model) -> bool:
    """Whether keys that differ only in spelling are one thing. Short random codes also collide, by chance."""
    texts = [field for field in model.key if field.column and field.column.kind is Kind.TEXT and field.numbers is None]
    if not texts:
        return False
    first, second = neighbours(model.sample.labels(f.loose_codes if f in texts else f.codes for f in model.key))
    respelt = (model.labels[first] != model.labels[second]) & ~blank_rows(model.key)[first]
    pairs = first[respelt], second[respelt]
    if not respelt.any():
        return False
    diffs = Differences(pairs, [field for field in model.contents if field not in model.key])
    cells = [str(field.cells[row]) for field in texts for rows in pairs for row in rows[:50]]
    wordy = any(not cell.isascii() or set(cell) & set(" @") for cell in cells) or texts[0].trait is Trait.LABEL
    return wordy or 2 * sum(map(diffs.persists, diffs.informative)) >= len(diffs.informative)
