"""Each load appends the entire source."""

from itertools import pairwise
from operator import ge
from statistics import mean, median

from onerow.commands.scan.case import Case, Finding
from onerow.commands.scan.causes.overlapping_window import window_days
from onerow.core.errors import counted

_MOST_KEYS = 0.7


def detect(case: Case) -> Finding | None:
    deliveries = case.deliveries
    if len(deliveries) < 2 or (len(deliveries) == 2 and case.replays) or window_days(case):
        return None
    shares = [float(case.sent_again(*step).mean()) for step in pairwise(deliveries)]
    # Of three keys, one that leaves is already a third.
    least = [2 / 3 if len(delivery.rows) == 3 else _MOST_KEYS for delivery in deliveries[:-1]]
    if mean(map(ge, shares, least)) < 0.75:
        return None
    rows = case.claim(lambda entry: entry.is_resent)
    evidence = (
        f"Each of {counted(len(deliveries), 'load')} (by {case.delivery_text}) appends the whole source: "
        f"{int(100 * median(shares))}% of one load comes again in the next."
    )
    return Finding("full_snapshots", rows, evidence) if rows else None
