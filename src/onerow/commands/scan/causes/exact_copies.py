"""Identical rows that follow no pattern."""

from onerow.commands.scan.case import Case, Finding
from onerow.core.errors import listed
from onerow.profiling.model import names


def detect(case: Case) -> Finding | None:
    rows = case.claim(lambda entry: entry.same)
    apart = f" but {listed(names(case.model.bookkeeping), 3)}" if case.model.bookkeeping else ""
    evidence = f"Scattered rows equal another in every column{apart}."
    return Finding("exact_copies", rows, evidence) if rows else None
