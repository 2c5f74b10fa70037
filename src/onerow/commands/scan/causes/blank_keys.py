"""Rows with no identity."""

from onerow.commands.scan.case import Case, Finding


def detect(case: Case) -> Finding | None:
    rows = case.tally.rows(lambda entry: entry.blank and entry.kept)
    evidence = (
        f"These rows have no {case.key_text}. They are told apart by their contents, and never merged. "
        "Fill the key in at the source."
    )
    return Finding("blank_keys", rows, evidence) if rows else None
