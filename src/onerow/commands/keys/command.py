"""Find the columns that identify a row."""

import time
from dataclasses import dataclass, field
from itertools import islice
from typing import Annotated, Unpack

from onerow.backends.session import Session
from onerow.core.errors import InputError, listed
from onerow.core.options import SourceOptions, validated
from onerow.core.results import Result
from onerow.io.sources import open_source
from onerow.profiling.fields import Field
from onerow.profiling.infer import conflicts, corrected, first_model
from onerow.profiling.key_search import KeySearch, key_cost
from onerow.profiling.model import Model, blank_rows, names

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
        model = first_model(opened)
        session.step("Searching")
        likeliest = {} if everything else _likeliest(model, options.get("max_size"))
        model = next(iter(likeliest), model)
        notes = {best.key: note for best, note in likeliest.items()}
        sample = model.sample
        fields = [part for part in sample.columns if everything or _is_worth_trying(part, model, bool(likeliest))]
        size = options.get("max_size", len(fields) if everything else USUAL_SIZE)
        search = KeySearch(sample, fields if sample.size else [], size, deadline)
        for best in likeliest:
            search.leave_out(best.key)
        others = list(search) if everything else list(islice(search, MOST_KEYS - len(likeliest)))
        notes |= {key: _doubt(key) for key in sorted(others, key=key_cost)}
        if not sample.size:
            session.warn(f"{opened.label} has no rows.")
        # Identical rows end a search at once, though a larger key might hold without them.
        if not notes and len(model.key) > size:
            search.searched, search.complete = size, False
        return KeysResult(
            keys=[names(key) for key in notes],
            notes=list(notes.values()),
            order_by=names(model.order) if likeliest and not model.is_unique else [],
            complete=search.complete,
            searched_size=search.searched,
            not_searched=_not_searched(search, seconds),
            source=opened.label,
            warnings=session.warnings,
        )


def _likeliest(model: Model, max_size: int | None) -> dict[Model, str]:
    """The key that is unique apart from duplicates, if all rows confirm it."""
    model, holds = corrected(model, lambda tried: conflicts(tried, copies=tried.is_unique))
    if not (holds and model.key) or len(model.key) > (max_size or len(model.key)):
        return {}
    ignored = ["blank keys"] if blank_rows(model.key).any() else []
    if model.loose:
        ignored.append("differences in spelling")
    if model.multivalued:
        ignored.append(f"the several values of {listed(names(model.multivalued))}")
    if not (model.is_unique or model.multivalued or model.loose):
        ignored.append("reloaded rows and older versions" if model.order else "repeated rows")
    note = f"unique apart from {' and '.join(ignored)}" if ignored else _doubt(model.key)
    return {model: f"{note}; but {model.other_reading}" if model.other_reading else note}


def _is_worth_trying(part: Field, model: Model, has_key: bool) -> bool:
    if part in model.load_metadata:
        return False
    if not has_key:
        return True
    # Where the key repeats, whatever is unique as stored counts its duplicates as things.
    return not part.doubt and model.is_unique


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
