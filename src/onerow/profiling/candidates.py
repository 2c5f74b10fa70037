"""The explanations that are worth scoring. This only proposes: whatever fits the rows, however unlikely."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import TypeAlias

import numpy as np

from onerow.profiling.copies import Copies
from onerow.profiling.explanation import Explanation, blank_rows
from onerow.profiling.fields import Field
from onerow.profiling.names import Hint
from onerow.profiling.sample import Sample, distinct
from onerow.profiling.traits import IDS, Trait

Key: TypeAlias = tuple[Field, ...]

_MOST_FIELDS = 30  # the likeliest columns, among which a key is sought
_MOST_TRIALS = 250
_MOST_STAMPS = 4
_MOST_UNIQUE, _MOST_REPEATING = 30, 12  # explanations in which no key repeats; others, for each stamp
_MOST_BLANK = 0.6
_MOST_CONFLICTS, _MOST_STAMPED_CONFLICTS = 0.35, 0.03  # as a share of the rows
_RESUBMISSION_SECONDS = (5, 10, 30, 60)


def candidates(sample: Sample) -> list[Explanation]:
    stamps, counts = _stamps(sample), Counter[object]()
    proposed: list[Explanation] = []
    for key in dict.fromkeys([(), *_keys(sample, stamps)]):
        for stamp in (None, *(stamp for stamp in stamps if stamp not in key)):
            explanation = Explanation(sample, key, stamp)
            quota = stamp or sample.groups(key) >= sample.groups(explanation.contents)
            has_room = counts[quota] < (_MOST_UNIQUE if quota is True else _MOST_REPEATING)
            if (has_room or len(key) > 3) and _fits(explanation) and _is_plausible(explanation):
                counts[quota] += 1
                proposed += _variants(explanation)
    return [*_without_needless_conflicts(proposed), *_resubmissions(sample)]


def under_key(sample: Sample, key: Key, stamps: Sequence[Field] = ()) -> list[Explanation]:
    """The explanations of a key that was declared, however badly the rows fit it. Likewise for `stamps`."""
    unstamped = Explanation(sample, key)
    likely = (Explanation(sample, key, stamp) for stamp in stamps or _stamps(sample) if stamp not in key)
    stamped = [e for e in likely if (stamps and not e.is_unique) or _fits(e) or _fits(replace(e, loose=True))]
    proposed = stamped if stamps and stamped else [unstamped, *stamped]
    return _without_needless_conflicts([variant for explanation in proposed for variant in _variants(explanation)])


def _without_needless_conflicts(proposed: list[Explanation]) -> list[Explanation]:
    """Rows are not unordered if a named stamp tells them apart, or if they differ in nothing but a time."""
    stamped = [(e, e.stamp) for e in proposed if e.stamp]
    ordered = {e.key for e, stamp in stamped if stamp.is_named_stamp or (stamp.is_moment and not e.versions.varying())}
    return [e for e in proposed if e.stamp or e.key not in ordered or not e.conflicts.varying()]


def _fits(explanation: Explanation) -> bool:
    """Whether the stamp tells some rows of a key apart, and few differing rows are left that nothing tells apart."""
    sample, key, stamp = explanation.sample, explanation.key or explanation.contents, explanation.stamp
    if not sample.size or all(part.is_named_update for part in key):
        return not (stamp or explanation.key)
    if stamp and sample.groups(key, stamp) == sample.groups(key) and not any(part.has_spellings for part in key):
        return False
    if any(part.blank.any() for part in explanation.key):
        told_apart = distinct(explanation.load_labels)
        if blank_rows(key).mean() > _MOST_BLANK or (stamp and told_apart == explanation.groups):
            return False
    else:
        told_apart = sample.groups(key, stamp)
    conflicts = 1 - told_apart / sample.groups(explanation.contents, stamp)
    if stamp:
        return conflicts <= _MOST_STAMPED_CONFLICTS
    return conflicts <= _MOST_CONFLICTS or (conflicts < 0.85 and len(key) < 3 and _mostly_agree(explanation))


def _mostly_agree(explanation: Explanation) -> bool:
    agreement = explanation.conflicts.agreement.values()
    return sum(agreement) >= len(agreement) / 2 > 0


def _is_plausible(explanation: Explanation) -> bool:
    """Whether the rows of a key are alike at all, unless a load stamp vouches for it."""
    stamp = explanation.stamp
    if explanation.row_ids and not (stamp and (stamp.is_named_stamp or stamp.is_off_the_hour)):
        # Rows with ids of their own match by chance, unless a whole load was given fresh ones.
        if stamp is None:
            return not explanation.conflicts.pairs and Copies(explanation).are_replayed
        _, places, counts = np.unique(explanation.labels, return_inverse=True, return_counts=True)
        sizes, repeated = (np.bincount(stamp.batch_codes, weights) for weights in (None, counts[places] > 1))
        return bool(((repeated == sizes) & (sizes >= min(8, len(places) / 6))).any())
    if stamp and stamp.may_be_batch:
        return True
    agreement = (explanation.versions if stamp else explanation.conflicts).agreement.values()
    return len(agreement) < 4 or sum(agreement) >= len(agreement) / 5


def _variants(exact: Explanation) -> Iterator[Explanation]:
    if not exact.stamp or not exact.is_unique:
        yield exact
    if any(field.has_spellings for field in exact.key) and (loose := replace(exact, loose=True)).groups < exact.groups:
        yield loose
    if distinct(exact.load_labels) < exact.sample.size and not exact.conflicts.pairs:
        yield replace(exact, real_repeats=True)


def _stamps(sample: Sample) -> list[Field]:
    """The fields that are likeliest to tell loads or versions apart."""

    def likelihood(field: Field) -> float:
        is_named = field.is_named_stamp or field.hint in (Hint.SNAPSHOT, Hint.BATCH)
        is_last = field.place >= len(sample.columns) - 1
        is_batch = field.may_be_batch and field.is_in_runs
        return 2 * is_named + 2 * is_last + (not field.place) + 1.5 * is_batch + field.is_moment + field.is_off_the_hour

    def could(field: Field) -> bool:
        is_number = field.trait in (*IDS, Trait.SMALL, Trait.NUMBER, Trait.YEAR) and field.is_shared
        is_code = field.trait is Trait.CODE and field.is_numbered and field.is_shared and field.is_in_runs
        return (
            (field.is_named_stamp or field.is_moment or is_number or is_code)
            and field.distinct > 1
            and field.blank.mean() < 0.5
        )

    return sorted(filter(could, sample.fields), key=likelihood, reverse=True)[:_MOST_STAMPS]


def _keys(sample: Sample, stamps: Sequence[Field]) -> Iterator[Key]:
    """Small sets of fields, the likeliest first, and the larger ones that such a search would not reach."""
    costs = {field: field.cost for field in sample.columns if field.cost and field.distinct > 1}
    fields = sorted(costs, key=costs.__getitem__)[:_MOST_FIELDS]
    dimensions = [field for field in fields if field.trait is not Trait.NUMBER and not field.is_named_update]
    for stamp in (None, *stamps):
        for order in (dimensions, _in_place_order(dimensions)):
            others = [field for field in order if field is not stamp]
            yield (reduced := _reduced(sample, others, None))
            if stamp and stamp.may_be_batch:
                yield _reduced(sample, others, stamp)
            yield from _less_edited(sample, reduced)
    # A thing and a time, though the time is unique by itself; and one thing, whose ids never change.
    for time in islice((field for field in fields if field.trait is Trait.TIME and not field.is_shared), 3):
        things = (field for field in fields if field.is_id and field.distinct < time.distinct)
        yield from (_in_place_order([thing, time]) for thing in islice(things, 2))
    yield tuple(field for field in sample.columns if field.distinct == 1 and field.cost and field.hint is Hint.ID)
    for field in [*sample.anchor[:1], *fields] if sample.anchor else ():
        alone = max(sample.groups(sample.anchor), sample.groups([field]))
        if field in sample.anchor or sample.groups([*sample.anchor, field]) > alone:
            yield _in_place_order({*sample.anchor, field})
    rows = sample.groups(Explanation(sample).contents)
    queue: list[tuple[float, tuple[int, ...]]] = [(costs[field], (at,)) for at, field in enumerate(fields)]
    for _ in range(_MOST_TRIALS):
        if not queue:
            break
        cost, places = heapq.heappop(queue)
        key = _in_place_order(fields[at] for at in places)
        groups = sample.groups(key)
        if len(key) > 1 and any(sample.groups(set(key) - {part}) == groups for part in key):
            continue
        yield key
        for at in range(places[-1] + 1, len(fields) if groups < rows else 0):
            heapq.heappush(queue, (cost + costs[fields[at]], (*places, at)))


def _less_edited(sample: Sample, key: Key) -> Iterator[Key]:
    """The key without the parts that it needs least, which may be columns that were edited."""
    for _ in range(3):
        if len(key) > 1:
            key = max((tuple(part for part in key if part is not field) for field in key), key=sample.groups)
            yield key


def _reduced(sample: Sample, fields: Sequence[Field], batch: Field | None) -> Key:
    """The fields, less each of the later ones that tells no rows of a batch apart."""
    kept, groups = list(fields), sample.groups(fields, batch)
    for field in reversed(fields):
        if len(kept) > 1 and sample.groups(rest := [other for other in kept if other is not field], batch) == groups:
            kept = rest
    return _in_place_order(kept)


def _resubmissions(sample: Sample) -> Iterator[Explanation]:
    """Rows that are equal but for an id of their own, and seconds apart."""
    contents = Explanation(sample).contents
    ids = [field for field in contents if field.is_row_id]
    times = [field for field in contents if field.trait is Trait.TIME and field.distinct > sample.size / 2]
    key = tuple(field for field in contents if field not in ids and field not in times and field.values)
    for time in times[:2] if ids and key else ():
        windows = [Explanation(sample, key, time, within=seconds) for seconds in _RESUBMISSION_SECONDS]
        if windows[-1].duplicates:
            yield next(window for window in windows if window.duplicates >= 0.9 * windows[-1].duplicates)


def _in_place_order(fields: Iterable[Field]) -> Key:
    return tuple(sorted(fields, key=lambda field: field.place))
