"""Whether a fix may be printed. It must never remove a distinct fact, however likely its key looks."""

from typing import cast

import numpy as np

from onerow.backends.state import SETTINGS, State
from onerow.commands.scan.case import Case
from onerow.core.arrays import Array
from onerow.core.options import KeyOptions
from onerow.profiling.explain import alternative_keys
from onerow.profiling.fields import ISO_DAY, Field
from onerow.profiling.model import Model, blank_rows, names
from onerow.profiling.names import Hint
from onerow.profiling.sample import columns_of, hash_of
from onerow.profiling.traits import DAY_SECONDS, RANDOM_IDS, Trait
from onerow.rules.identity import Identity
from onerow.sqlgen.trees import FILE, call, column, sql

_LEAST_EXPECTED = 3  # with fewer clashes expected by chance, finding none says little


def fix_is_safe(case: Case, identity: Identity) -> bool:
    """Copies may always go. Rows that differ may go only under a key that the user or the loads vouch for."""
    model = case.model
    if model.multivalued:
        return all(map(_is_id, model.key))
    has_ids = bool(alternative_keys(model))  # rows with ids of their own differ, even if all else is equal
    if not case.tally.rows(lambda entry: entry.follows and (has_ids or not entry.same)):
        return True
    return _is_declared(model) or any(_is_unique_per_load(model, identity, stamp) for stamp in _stamps(model))


def _is_declared(model: Model) -> bool:
    """Whether the key is the one that the user gave, now or when loading the table."""
    source = model.sample.source
    remembered = State(source.table).get(SETTINGS).get("options", {}) if source.table else {}
    keys = (cast(KeyOptions, source.session.options).get("key"), remembered.get("key"))
    return any(set(source.schema.split(key)) == set(names(model.key)) for key in keys)


def _stamps(model: Model) -> list[Field]:
    return [*filter(None, [model.batch]), *(field for field in model.order if field.is_moment)]


def _is_unique_per_load(model: Model, identity: Identity, stamp: Field) -> bool:
    """A time that differs from row to row would make any key unique, so each of its days counts as one load."""
    by_day = stamp.is_moment and not (stamp.is_stamp and stamp.is_shared)
    loads = stamp.codes
    if by_day and stamp.numbers is not None:
        loads = _dense(stamp.numbers // DAY_SECONDS)
    groups, keyed = model.sample.labels([model.labels, loads]), ~blank_rows(model.key)
    variants = model.sample.labels([groups, *(field.codes for field in _compared(model))])
    if len(np.unique(groups[keyed])) < len(np.unique(variants[keyed])):
        return False
    if by_day and not any(map(_names_a_thing, model.key)) and _pairs_by_chance(model, loads) < _LEAST_EXPECTED:
        return False
    return model.sample.whole or not _differs_within_a_load(model, identity, stamp, by_day=by_day and stamp.is_iso)


def _pairs_by_chance(model: Model, loads: Array) -> float:
    """How many pairs of one key's rows would share a load if the key meant nothing."""
    same_key, same_load = (int((np.bincount(codes) ** 2).sum()) - len(codes) for codes in (_dense(model.labels), loads))
    return same_key * same_load / (2 * model.sample.size**2)


def _dense(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]


def _is_id(part: Field) -> bool:
    """By its name, or as a first column of numbers or of codes such as P-0042."""
    numbered = part.trait in (Trait.SERIAL, Trait.CODE) and all(any(map(str.isdigit, text)) for text in part.values)
    return part.hint is Hint.ID or part.trait in RANDOM_IDS or (numbered and not part.place)


def _names_a_thing(part: Field) -> bool:
    return _is_id(part) or all("@" in text for text in part.values)


def _differs_within_a_load(model: Model, identity: Identity, stamp: Field, *, by_day: bool) -> bool:
    """The same question of all rows, since the sample may lack the few that answer it."""
    source = model.sample.source
    load = source.engine.dialect.text(stamp.column.ref if stamp.column else column(FILE))
    query = sql(
        "SELECT 1 FROM $rows AS r WHERE NOT $blank GROUP BY $parts HAVING min($values) <> max($values) LIMIT 1",
        rows=source.rows(numbered=False),
        blank=identity.is_blank(),
        parts=[*identity.key_parts(), call("substr", load, 1, ISO_DAY) if by_day else load],
        values=hash_of(source, columns_of(_compared(model))),
    )
    return bool(source.engine.fetch(query))


def _compared(model: Model) -> list[Field]:
    return [field for field in (*model.contents, *alternative_keys(model)) if field not in model.key]
