"""A whole delivery appears again."""

from onerow.commands.scan.case import Case, Finding
from onerow.core.errors import counted


def detect(case: Case) -> Finding | None:
    evidence = []
    if rows := case.claim(lambda entry: entry.is_resent and entry.delivery in case.replays):
        first, again = next(iter(case.replays.items()))
        more = f" So did {counted(len(case.replays) - 1, 'other')}." if len(case.replays) > 1 else ""
        evidence.append(
            f"The delivery {case.label(first)} (by {case.delivery_text}) came again, row for row, "
            f"as {case.label(again)}.{more}"
        )
    if unstamped := case.claim(lambda entry: entry.is_copy, case.copies.replayed_share):
        evidence.append("A whole block of rows is stored more than once, as when a load runs twice.")
    return Finding("replayed_batch", rows + unstamped, " ".join(evidence)) if evidence else None
