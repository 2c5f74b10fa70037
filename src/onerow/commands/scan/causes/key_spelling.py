"""Keys that are equal but for case, spaces or Unicode form."""

from onerow.commands.scan.case import Case, Finding


def detect(case: Case) -> Finding | None:
    rows = case.claim(lambda entry: entry.respelt)
    evidence = f"The same {case.key_text} is written in several ways that differ only in case, spaces or Unicode form."
    return Finding("key_spelling", rows, evidence) if rows else None
