"""Scans one stored case, runs the printed fix, and compares whole rows with the truth."""

import csv
import io
import shlex
import tempfile
from collections import Counter
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path

import onerow
from bench.accuracy.plant import Case
from bench.accuracy.tables import Row
from onerow.cli.main import main


@dataclass(frozen=True)
class Score:
    verdict: str
    causes: list[str]
    key_is_right: bool
    loses_rows: bool  # the printed fix leaves fewer rows than the true ones
    restores: bool  # it leaves exactly the true rows
    an_answer_restores: bool  # or else one of the answers to the question does


def score(case: Case) -> Score:
    with tempfile.TemporaryDirectory() as folder:
        result = onerow.scan(case.write(Path(folder)))
        truth = _comparable(case, case.table.rows)
        fixed = result.fix and _run(case, result.fix)
        answers = (answer.command for answer in result.answers if " dedupe " in (answer.command or ""))
        return Score(
            verdict=result.verdict,
            causes=[finding.cause for finding in result.findings],
            key_is_right=case.is_right_key(result.key),
            loses_rows=bool(fixed) and fixed.total() < truth.total(),
            restores=fixed == truth,
            an_answer_restores=not case.is_clean and any(_run(case, command) == truth for command in answers),
        )


def _run(case: Case, command: str) -> Counter[Row]:
    arguments = shlex.split(command)[1:]
    with redirect_stderr(io.StringIO()) as report:
        assert main(arguments) == 0, f"{command}\n{report.getvalue()}"
    with Path(arguments[arguments.index("-o") + 1]).open(newline="", encoding="utf-8") as file:
        rows = [tuple(row[name] for name in case.names[: len(case.table.header)]) for row in csv.DictReader(file)]
    return _comparable(case, rows)


def _comparable(case: Case, rows: list[Row]) -> Counter[Row]:
    """The right fix for a fan-out turns a column into lists, so that column is left out."""
    listed = case.table.multivalued if case.cause == "fan_out" else None
    return Counter(tuple(cell for at, cell in enumerate(row) if at != listed) for row in rows)
