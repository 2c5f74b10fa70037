"""Versions of one thing whose validity ranges overlap, so that a join on a date matches twice."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from onerow.core.errors import InputError
from onerow.profiling.explanation import Explanation
from onerow.profiling.fields import Field
from onerow.profiling.names import names_validity
from onerow.profiling.sample import columns_of, hash_of
from onerow.sqlgen.trees import count_if, sql


@dataclass(frozen=True)
class Overlaps:
    thing: list[Field]
    start: Field
    end: Field
    rows: int  # versions that have not ended when the next one starts


def overlaps_of(explanation: Explanation) -> Overlaps | None:
    """Visits and prescriptions may overlap, so the ranges must be named as validity, or mostly meet end to start."""
    sample, source = explanation.sample, explanation.sample.source
    times = [field for field in explanation.contents if field.is_moment and not field.is_named_update]
    start, end = next((pair for pair in pairwise(times) if _is_range(*pair)), (None, None))
    if start is None or end is None:
        return None
    ids = (f for f in explanation.contents if f.is_id and sample.groups([f, start]) == sample.size > f.distinct)
    thing = [part for part in explanation.key if part not in (start, end)] if start in explanation.key else [*ids][:1]
    try:
        since, until = (source.formats.sort_values(col)[0] for col in columns_of([start, end]))
    except InputError:
        return None
    query = sql(
        """SELECT count(*), $meet, $overlap FROM (
               SELECT $until AS ends, lead($since) OVER (PARTITION BY $thing ORDER BY $since) AS next_start
               FROM $rows AS r) AS v
           WHERE next_start IS NOT NULL""",
        meet=count_if(sql("ends = next_start")),
        overlap=count_if(sql("ends IS NULL OR ends > next_start")),
        until=until,
        since=since,
        thing=hash_of(source, columns_of(thing)),
        rows=source.rows(numbered=False),
    )
    pairs, meeting, overlapping = source.engine.one(query) if thing else (0, 0, 0)
    is_validity = names_validity(start.name) and (start in explanation.key or overlapping < pairs / 2)
    is_finding = overlapping and (is_validity or meeting >= max(0.6 * pairs, 3))
    return Overlaps(thing, start, end, overlapping) if is_finding else None


def _is_range(start: Field, end: Field) -> bool:
    if start.numbers is None or end.numbers is None or start.blank.any():
        return False
    first, second = columns_of([start, end])
    meets = np.isin(end.numbers, start.numbers).mean() > 0.1
    is_later = np.mean(end.numbers < start.numbers) < 0.05
    return bool(first.kind is second.kind and is_later and (names_validity(start.name) or meets))
