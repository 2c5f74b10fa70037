"""Compares a result of `scan` with what was planted."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

from bench.joins.cases import Case
from onerow import ScanResult


def marks(case: Case, result: ScanResult, run: Callable[[str], list[tuple[Any, ...]]]) -> dict[str, bool]:
    """`run` gives the rows of a query on the case's database."""
    named = {finding["relation"].lower() for finding in result.to_dict()["findings"] if "relation" in finding}
    if not case.culprits:
        return {"followed": not result.not_followed, "no join finding": not named, "no finding": not result.findings}
    sums = ", ".join(f"SUM({label})" for label in case.totals)
    stored = dict(zip(case.totals, run(f"SELECT {sums} FROM report")[0], strict=True))
    inflated = {label: (stored[label], true) for label, true in case.totals.items() if stored[label] != true}
    reported = {
        label.lower(): (Decimal(str(t.stored)), Decimal(str(t.deduplicated))) for label, t in result.inflation.items()
    }
    repaired = run(f"SELECT {sums} FROM ({result.fix}) AS r")[0] if named and result.fix else ()
    return {
        "right relation": bool(named) and named <= case.culprits,
        "exact total": bool(inflated) and reported == inflated,
        "repair gives it": [*repaired] == [*case.totals.values()],
    }
