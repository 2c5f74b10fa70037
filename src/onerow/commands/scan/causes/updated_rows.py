"""Versions of a key were appended where an upsert was needed."""

from onerow.commands.scan.case import Case, Finding
from onerow.core.errors import listed
from onerow.profiling.differences import Differences
from onerow.profiling.model import names
from onerow.profiling.sample import neighbours


def detect(case: Case) -> Finding | None:
    model = case.model
    if not (rows := case.claim(lambda entry: not entry.same)):
        return None
    found = Differences(neighbours(model.labels), [field for field in model.contents if field not in model.key])
    varying = sorted(found.varying(), key=lambda field: -found.rates[field])
    drifting = [field for field in varying if field not in model.order] or varying
    where = f"in {listed(names(drifting), 4)}" if drifting else "in some columns"
    newest = f"{model.order[0].name} says which is newest" if model.order else "no column says which is newest"
    return Finding("updated_rows", rows, f"Rows of one {case.key_text} differ {where}; {newest}.")
