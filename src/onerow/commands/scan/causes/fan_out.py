"""A field with several values multiplies rows."""

from onerow.commands.scan.case import Case, Finding
from onerow.core.errors import listed
from onerow.profiling.model import names


def detect(case: Case) -> Finding | None:
    if not (case.model.multivalued and (rows := case.claim(lambda entry: entry.together and not entry.same))):
        return None
    evidence = (
        f"Rows of one {case.key_text} differ only in {listed(names(case.model.multivalued))}, which has several "
        "values. Keeping one row would lose the others, so the fix gathers them in a list."
    )
    return Finding("fan_out", rows, evidence)
