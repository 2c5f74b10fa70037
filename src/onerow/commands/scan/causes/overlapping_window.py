"""Each sync sends the last few days again."""

from itertools import pairwise
from statistics import mean, multimode

import numpy as np

from onerow.commands.scan.case import Case, Finding
from onerow.core.errors import counted
from onerow.profiling.traits import DAY_SECONDS


def detect(case: Case) -> Finding | None:
    days, date = window_days(case), case.model.date
    if not (days and date and (rows := case.claim(lambda entry: entry.is_resent))):
        return None
    evidence = (
        f"Each sync sends the last {counted(days, 'day')} again "
        f"({counted(len(case.deliveries), 'sync')} by {case.delivery_text}; days by {date.name})."
    )
    return Finding("overlapping_window", rows, evidence)


def window_days(case: Case) -> int | None:
    """The usual span of a delivery, if each drops the oldest days of the one before and repeats the rest."""
    date = case.model.date
    if date is None or date.numbers is None:
        return None
    days = date.numbers // DAY_SECONDS
    dated = [d for d in case.deliveries if d.value not in case.replays and not np.isnan(days[d.rows]).all()]
    slides: list[bool] = []
    spans = []
    for earlier, later in pairwise(dated):
        start, again = np.nanmin(days[later.rows]), case.sent_again(earlier, later)
        inside = days[earlier.rows] >= start
        if inside.all() and len(dated) > 3 and not slides:
            continue  # the window is still filling
        overlaps = inside.any() and again[inside].mean() > 0.8
        slides.append(bool(overlaps and not inside.all() and (~again & inside).sum() <= 0.25 * (~inside).sum()))
        spans.append(int(np.nanmax(days[later.rows]) - start) + 1)
    enough = len(slides) >= len(dated) / 4
    return max(multimode(spans)) if slides and enough and mean(slides) >= 0.6 else None
