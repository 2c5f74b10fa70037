"""Which explanation to report, and which other one is left open. `scan` and `keys` both ask here, and so agree."""

from dataclasses import dataclass, replace

from onerow.profiling.candidates import under_key
from onerow.profiling.declared import Declared
from onerow.profiling.explanation import Explanation
from onerow.profiling.fields import Field
from onerow.profiling.infer import CLEAN, Inference, scored
from onerow.profiling.names import Hint, names_a_history
from onerow.profiling.traits import Trait

# The probabilities from which an explanation is clearly ahead.
SURE_OF_CLEAN, SURE_OF_DUPLICATES = 0.75, 0.8
_SURE_DESPITE_A_KEY = 0.9


@dataclass(frozen=True)
class Reading:
    """If `is_sure` is false, `best` is the likeliest explanation in which rows repeat, and `rival` the other."""

    best: Explanation
    rival: Explanation
    is_sure: bool
    basis: str = ""  # who vouches for the key; empty if only the rows do
    unstable: tuple[Field, ...] = ()  # the parts of a given key that the real key lacks

    @property
    def key(self) -> tuple[Field, ...]:
        return self.rival.key if self.best.within else self.best.key


def reading_of(inference: Inference, declared: Declared) -> Reading:
    sample, inferred = inference.sample, _inferred(inference)
    if declared.key:
        key = sample.of(declared.key)
        if declared.is_given and (unstable := _unstable_parts(inferred, key)):
            return replace(inferred, unstable=unstable)
        return _under_declared_key(inference, key, declared)
    unique = Explanation(sample, sample.of(declared.unique))
    if not unique.key or any(part.blank.any() for part in unique.key):  # a unique index lets NULLs repeat
        return inferred
    # A serial primary key is unique however often a row is loaded.
    if inferred.is_sure and len(unique.key) == 1 and unique.key[0] in inferred.best.row_ids:
        return Reading(inferred.best, unique, is_sure=False)
    if inferred.best.within:
        return replace(inferred, rival=unique)
    return Reading(unique, unique, is_sure=True, basis=declared.basis)


def _inferred(inference: Inference) -> Reading:
    leaders, outcomes = inference.leaders, inference.outcomes
    if outcomes.get(CLEAN, 0) >= SURE_OF_CLEAN:
        versions = _versions_in_key(inference.best)
        return Reading(versions or inference.best, inference.best, is_sure=versions is None)
    best = next(leader for leader in leaders if leader.outcome != CLEAN)
    # An explanation that would remove even more rows is no reason to spare these.
    support = sum(share for (duplicates, _), share in outcomes.items() if duplicates >= best.duplicates)
    is_ahead = outcomes[best.outcome] >= 0.5 and support >= SURE_OF_DUPLICATES
    return Reading(best, _rival(inference, best), is_sure=bool(best.duplicates) and is_ahead)


def _versions_in_key(clean: Explanation) -> Explanation | None:
    """An id that needs an update time to be unique has versions. Only the user knows if they are kept on purpose."""
    if len(clean.key) != 2 or names_a_history(clean.sample.table_name):
        return None
    thing, stamp = sorted(clean.key, key=lambda field: field.is_named_update)
    versions = Explanation(clean.sample, (thing,), stamp)
    are_few = 0 < versions.duplicates <= 0.75 * clean.sample.size  # many rows of each id are a log
    return versions if thing.is_id and stamp.is_named_update and are_few else None


def _rival(inference: Inference, best: Explanation) -> Explanation:
    """The likeliest explanation that keeps more rows; or, if all are kept, the one in which identical rows go."""
    if not best.duplicates:
        return replace(best, real_repeats=False)
    milder = (leader for leader in inference.leaders if leader.duplicates < best.duplicates)
    return next(milder, Explanation(best.sample, real_repeats=True))


def _under_declared_key(inference: Inference, key: tuple[Field, ...], declared: Declared) -> Reading:
    sample = inference.sample
    stamps = [field for name in declared.stamps[:1] for field in sample.fields if field.name == name]
    explanations = under_key(sample, key, stamps)
    # One mailbox, however it is spelt.
    mailboxes = [explanation for explanation in explanations if explanation.loose and key[0].is_address]
    best = scored(sample, mailboxes or explanations).best
    if best.is_unique:
        return Reading(best, best, is_sure=True, basis=declared.basis)
    # Where the data is plainly unique under a finer key, and no stamp says otherwise, a part may have been forgotten.
    is_stamped = bool(declared.stamps) or (best.stamp and best.stamp.is_named_stamp)
    is_coarse = inference.outcomes.get(CLEAN, 0) > _SURE_DESPITE_A_KEY and set(key) < set(inference.best.key)
    is_sure = bool(best.duplicates and (is_stamped or not is_coarse))
    return Reading(best, _rival(inference, best), is_sure, declared.basis)


def _unstable_parts(inferred: Reading, given: tuple[Field, ...]) -> tuple[Field, ...]:
    best = inferred.best
    extra = tuple(field for field in given if field not in best.key)
    is_passing = all(field in (*best.order, *best.load_metadata) or field.trait is Trait.TIME for field in extra)
    # Whoever puts a plain date in the key means one row a day.
    is_daily = any(
        field.trait in (Trait.DAY, Trait.YEAR) and field.hint not in (Hint.LOAD, Hint.UPDATE) for field in extra
    )
    hides_rows = best.key and not best.within and best.groups < best.sample.groups(given)
    return extra if is_passing and hides_rows and not is_daily else ()
