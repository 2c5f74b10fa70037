"""Identical rows that are probably real."""

from onerow.commands.scan.case import Case, Finding
from onerow.core.errors import listed
from onerow.profiling.model import names


def detect(case: Case) -> Finding | None:
    if not (case.copies.may_be_real and (rows := case.claim(lambda entry: entry.is_copy))):
        return None
    evidence = (
        f"Identical rows arrived together and carry {listed(names(case.model.measures), 3)}, like several units "
        "on one order. They are probably real, so they are kept and not counted as duplicates."
    )
    return Finding("possible_line_items", rows, evidence)
