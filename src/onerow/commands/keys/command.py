"""Find the columns that identify a row."""

import time
from dataclasses import dataclass, field
from itertools import islice
from typing import Annotated, Unpack

from onerow.backends.session import Session
from onerow.core.errors import InputError, listed
from onerow.core.options import SourceOptions, validated
from onerow.core.results import Result
from onerow.io.sources import Source, open_source
from onerow.profiling.declared import Declared
from onerow.profiling.explanation import Explanation, blank_rows, names
from onerow.profiling.fields import Field
from onerow.profiling.infer import conflicts, corrected, first_inference
from onerow.profiling.key_search import KeySearch, key_cost
from onerow.profiling.reading import Reading, reading_of
from onerow.profiling.sample import Row

MOST_KEYS = 5
USUAL_SIZE = 4
USUAL_SECONDS, SECONDS_FOR_ALL = 3, 60


class KeysOptions(SourceOptions, total=False):
    """Searching"""

    all: Annotated[bool, "", "list every minimal key of the rows as they are, however unlikely"]
    max_size: Annotated[int, "N", "search sets of at most this many columns"]
    budget: Annotated[float, "SECONDS", "start no new check after this long (default: 3, or 60 with --all)"]


@dataclass(kw_only=True)
class KeysResult(Result):
    keys: list[list[str]]  # best first
    notes: list[str]  # for each key, which rows it ignores or why it is doubtful; else empty
    order_by: list[str] = field(default_factory=list)  # of the first key, if it has versions
    complete: bool  # whether the search ran to its end
    searched_size: int  # every set of up to this many columns was considered
    not_searched: str | None = None
    source: str


def keys(source: object, /, **options: Unpack[KeysOptions]) -> KeysResult:
    """Find the column sets that identify a row, even in a table full of duplicates.

    Example:
        onerow keys orders.csv
    """
    options = validated(options, KeysOptions)
    everything = options.get("all", False)
    seconds = options.get("budget", SECONDS_FOR_ALL if everything else USUAL_SECONDS)
    if options.get("max_size", 1) < 1 or not seconds > 0:
        raise InputError("--max-size and --budget must be above 0.")
    with Session(options) as session:
        opened = open_source(source, session)
        deadline = time.monotonic() + seconds
        reading, holds = _verified(opened, everything=everything)
        best, sample = reading.best, reading.best.sample
        session.step("Searching")
        has_key = holds and 0 < len(reading.key) <= options.get("max_size", len(reading.key))
        notes = {reading.key: _note(reading)} if has_key else {}
        fields = [part for part in sample.columns if everything or _is_worth_trying(part, best, has_key)]
        size = options.get("max_size", len(fields) if everything else USUAL_SIZE)
        search = KeySearch(sample, fields if sample.size else [], size, deadline)
        for key in notes:
            search.leave_out(key)
        others = list(search) if everything else list(islice(search, MOST_KEYS - len(notes)))
        notes |= {key: _doubt(key) for key in sorted(others, key=key_cost)}
        if not sample.size:
            session.warn(f"{opened.label} has no rows.")
        # Identical rows end a search at once, though a larger key might hold without them.
        if not notes and len(best.key) > size:
            search.searched, search.complete = size, False
        return KeysResult(
            keys=[names(key) for key in notes],
            notes=list(notes.values()),
            order_by=names(best.order) if has_key and not (best.is_unique or best.within) else [],
            complete=search.complete,
            searched_size=search.searched,
            not_searched=_not_searched(search, seconds),
            source=opened.label,
            warnings=session.warnings,
        )


def _verified(source: Source, *, everything: bool) -> tuple[Reading, bool]:
    """What `scan` would say, and whether all rows confirm it."""
    declared = Declared.of(source, {})
    inference, holds = first_inference(source, declared), False
    if not everything:
        inference, holds = corrected(inference, lambda tried: _contradictions(reading_of(tried, declared).best))
    return reading_of(inference, declared), holds


def _contradictions(best: Explanation) -> list[Row]:
    return conflicts(best, copies=best.is_unique) if best.key and not best.within else []


def _note(reading: Reading) -> str:
    best, rival = reading.best, reading.rival
    ignored = ["blank keys"] if blank_rows(reading.key).any() else []
    if best.loose:
        ignored.append("differences in spelling")
    elif best.multivalued:
        ignored.append(f"the several values of {listed(names(best.multivalued))}")
    elif not (best.is_unique or best.within):
        ignored.append("reloaded rows and older versions" if best.order else "repeated rows")
    note = f"unique apart from {' and '.join(ignored)}" if ignored else "" if reading.basis else _doubt(reading.key)
    if reading.is_sure or rival.key in ((), reading.key):
        return note
    return f"{note}; but if those rows are real, the key is {' + '.join(names(rival.key))}"


def _is_worth_trying(part: Field, best: Explanation, has_key: bool) -> bool:
    # Where the key repeats, whatever is unique as stored counts its duplicates as things.
    return part not in best.load_metadata and (not has_key or (not part.doubt and best.is_unique))


def _doubt(key: tuple[Field, ...]) -> str:
    doubts = [part.doubt for part in key if part.doubt]
    return f"probably unique by accident: {doubts[0]}" if doubts else ""


def _not_searched(search: KeySearch, seconds: float) -> str | None:
    if search.complete:
        return None
    if search.searched == search.max_size:
        return f"Sets of more than {search.max_size} columns were not searched. Raise --max-size."
    rest = f"sets of {search.searched + 1} or more of the {len(search.fields):,} columns were not all searched"
    if time.monotonic() > search.deadline:
        return f"The {seconds:g} s budget ran out, so {rest}. Raise --budget."
    return f"The search stopped at {MOST_KEYS} keys, so {rest}. Add --all."
