"""The given key holds a value that changes with each event or load."""

from onerow.commands.scan.case import Case, Finding
from onerow.core.errors import listed
from onerow.profiling.model import names


def detect(case: Case) -> Finding | None:
    if not case.unstable:
        return None
    # Where deliveries repeat, their own detectors also have something to say.
    rows = case.claim(lambda entry: not (entry.is_copy or entry.respelt), share=0 if case.model.delivery else 1)
    evidence = (
        f"{listed(names(case.unstable))} changes while the thing stays the same, so the key given hides its "
        f"repeats. The stable key is {case.key_text}."
    )
    return Finding("unstable_key", rows or case.tally.rows(lambda entry: entry.follows), evidence)
