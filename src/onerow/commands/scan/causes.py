"""Why rows repeat: one detector for each cause, which gives a finding or None."""

from itertools import pairwise
from operator import ge
from statistics import mean, median, multimode

import numpy as np

from onerow.commands.scan.case import Case, Finding
from onerow.commands.scan.validity import Overlaps
from onerow.core.errors import counted, listed
from onerow.profiling.explanation import Differences, names
from onerow.profiling.sample import neighbours
from onerow.profiling.traits import DAY_SECONDS

_MOST_KEYS = 0.7  # of a full snapshot, which come again in the next


def unstable_key(case: Case) -> Finding | None:
    """The given key holds a value that changes with each event or load."""
    if not case.unstable:
        return None
    # Where batches repeat, their own detectors also have something to say.
    rows = case.claim(lambda entry: not (entry.is_copy or entry.respelt), share=0 if case.explanation.batch else 1)
    evidence = (
        f"{listed(names(case.unstable))} changes from load to load or from event to event, so the given key "
        f"hides duplicates. The stable key is {case.key_text}."
    )
    return Finding("unstable_key", rows or case.tally.rows(lambda entry: entry.follows), evidence)


def double_submitted(case: Case) -> Finding | None:
    """Rows that are equal but for a fresh id, and seconds apart."""
    explanation = case.explanation
    if not (explanation.within and explanation.stamp):
        return None
    # A block that came again under new ids keeps its times, and is a replay.
    if not (rows := case.claim(lambda entry: not (entry.same and case.copies.are_replayed))):
        return None
    evidence = (
        f"These rows follow another within {explanation.within} seconds by {explanation.stamp.name}, with the same "
        f"{listed(names(explanation.key), 4)} and a new {listed(names(explanation.row_ids), 2)}."
    )
    return Finding("double_submitted", rows, evidence)


def overlapping_versions(overlaps: Overlaps) -> Finding:
    evidence = (
        f"The {overlaps.end.name} of these rows is empty, or later than the next {overlaps.start.name} of the same "
        f"{listed(names(overlaps.thing))}. A join on a date in both ranges matches twice."
    )
    return Finding("overlapping_versions", overlaps.rows, evidence)


def key_spelling(case: Case) -> Finding | None:
    """Keys that are equal but for case, spaces or Unicode form."""
    rows = case.claim(lambda entry: entry.respelt)
    evidence = f"The same {case.key_text} is written in several ways that differ only in case, spaces or Unicode form."
    return Finding("key_spelling", rows, evidence) if rows else None


def full_snapshots(case: Case) -> Finding | None:
    """Each load appends the entire source."""
    batches = case.batches
    if len(batches) < 2 or (len(batches) == 2 and case.replays) or window_days(case):
        return None
    shares = [float(case.sent_again(*step).mean()) for step in pairwise(batches)]
    # Of three keys, one that leaves is already a third.
    least = [2 / 3 if len(batch.rows) == 3 else _MOST_KEYS for batch in batches[:-1]]
    if mean(map(ge, shares, least)) < 0.75:
        return None
    rows = case.claim(lambda entry: entry.is_reloaded)
    evidence = (
        f"Each of {counted(len(batches), 'load')} (by {case.batch_text}) appends the whole source: "
        f"{int(100 * median(shares))}% of one load comes again in the next."
    )
    return Finding("full_snapshots", rows, evidence) if rows else None


def replayed_batch(case: Case) -> Finding | None:
    """A whole batch appears again."""
    evidence = []
    if rows := case.claim(lambda entry: entry.is_reloaded and entry.batch in case.replays):
        first, again = next(iter(case.replays.items()))
        more = (
            f" So {'was' if len(case.replays) == 2 else 'were'} {counted(len(case.replays) - 1, 'other')}."
            if len(case.replays) > 1
            else ""
        )
        evidence.append(
            f"The batch {case.label(first)} (by {case.batch_text}) was loaded again, row for row, "
            f"as {case.label(again)}.{more}"
        )
    sample, share = case.explanation.sample, 0 if case.explanation.real_repeats else case.copies.replayed_share
    if unstamped := case.claim(lambda entry: entry.is_copy, share):
        evidence.append("A whole block of rows is stored more than once, as when a load runs twice.")
        if sample.whole and sample.source.ordered:
            evidence.append(f"The copies start at row {case.copies.rows[0] + 1:,}.")
    return Finding("replayed_batch", rows + unstamped, " ".join(evidence)) if evidence else None


def overlapping_window(case: Case) -> Finding | None:
    """Each sync sends the last few days again."""
    days, date = window_days(case), case.explanation.date
    if not (days and date and (rows := case.claim(lambda entry: entry.is_reloaded))):
        return None
    evidence = (
        f"Each sync sends the last {counted(days, 'day')} again "
        f"({counted(len(case.batches), 'sync')} by {case.batch_text}; days by {date.name})."
    )
    return Finding("overlapping_window", rows, evidence)


def window_days(case: Case) -> int | None:
    """The usual span of a batch, if each drops the oldest days of the one before and repeats the rest."""
    date = case.explanation.date
    if date is None or date.numbers is None:
        return None
    days = date.numbers // DAY_SECONDS
    dated = [d for d in case.batches if d.value not in case.replays and not np.isnan(days[d.rows]).all()]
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


def fan_out(case: Case) -> Finding | None:
    """A field with several values multiplies rows."""
    if not (case.explanation.multivalued and (rows := case.claim(lambda entry: entry.together and not entry.same))):
        return None
    evidence = (
        f"Rows of one {case.key_text} differ only in {listed(names(case.explanation.multivalued))}, which has several "
        "values. Keeping one row would lose the others, so the fix gathers them in a list."
    )
    return Finding("fan_out", rows, evidence)


def updated_rows(case: Case) -> Finding | None:
    """Versions of a key were appended where an upsert was needed."""
    explanation = case.explanation
    if not (rows := case.claim(lambda entry: not entry.same)):
        return None
    others = [field for field in explanation.contents if field not in explanation.key]
    varying = Differences(explanation.sample, neighbours(explanation.labels), others).varying()
    drifting = [field for field in varying if field not in explanation.order] or varying
    where = f"in {listed(names(drifting), 4)}" if drifting else "in some columns"
    newest = (
        f"{explanation.order[0].name} says which is newest" if explanation.order else "no column says which is newest"
    )
    return Finding("updated_rows", rows, f"Rows of one {case.key_text} differ {where}; {newest}.")


def possible_line_items(case: Case) -> Finding | None:
    """Identical rows that are probably real."""
    if not (case.explanation.real_repeats and (rows := case.claim(lambda entry: entry.is_copy))):
        return None
    evidence = (
        "Identical rows arrived together and have no id of their own, like several units on one order. "
        "They are probably real, so they are kept and not counted as duplicates."
    )
    return Finding("possible_line_items", rows, evidence)


def exact_copies(case: Case) -> Finding | None:
    """Identical rows that follow no pattern."""
    rows = case.claim(lambda entry: entry.same)
    apart = f" except {listed(names(case.explanation.load_metadata), 3)}" if case.explanation.load_metadata else ""
    evidence = f"Scattered rows equal another in every column{apart}."
    return Finding("exact_copies", rows, evidence) if rows else None


def blank_keys(case: Case) -> Finding | None:
    """Rows with no identity."""
    rows = case.tally.rows(lambda entry: entry.blank and entry.kept)
    evidence = (
        f"These rows have no {case.key_text}. They are told apart by their contents, and never merged. "
        "Fill the key in at the source."
    )
    return Finding("blank_keys", rows, evidence) if rows else None


# The more particular a cause, the earlier it claims its rows.
DETECTORS = (
    unstable_key,
    double_submitted,
    key_spelling,
    full_snapshots,
    replayed_batch,
    overlapping_window,
    fan_out,
    updated_rows,
    possible_line_items,
    exact_copies,
    blank_keys,
)


def findings_of(case: Case) -> list[Finding]:
    """Most rows first, but a wrong key before all."""
    findings = [finding for detector in DETECTORS if (finding := detector(case))]
    return sorted(findings, key=lambda finding: (finding.cause != "unstable_key", -finding.rows))
