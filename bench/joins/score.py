"""Compares a result of `scan` with what was planted."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

from sqlglot import exp

from bench.joins.cases import Case
from onerow import ScanResult
from onerow.sqlgen.trees import Expr, column, sql, table

REPORT = table("report")


def marks(
    case: Case,
    result: ScanResult,
    run: Callable[[str], list[tuple[Any, ...]]],
    render: Callable[[Expr], str] = str,
    view: exp.Table = REPORT,
) -> dict[str, bool]:
    """`run` gives the rows of a query in the engine's own SQL, which `render` writes."""
    named = {finding["relation"].lower() for finding in result.to_dict()["findings"] if "relation" in finding}
    if not case.culprits:
        return {"followed": not result.not_followed, "no join finding": not named, "no finding": not result.findings}
    sums = "SELECT " + ", ".join(render(sql("sum($value)", value=column(label))) for label in case.totals)
    stored = dict(zip(case.totals, map(_exact, run(f"{sums} FROM {render(view)}")[0]), strict=True))
    inflated = {label: (stored[label], true) for label, true in case.totals.items() if stored[label] != true}
    reported = {name: (Decimal(str(t.stored)), Decimal(str(t.deduplicated))) for name, t in result.inflation.items()}
    repaired = run(f"{sums} FROM ({result.fix}) AS r")[0] if named and result.fix else ()
    return {
        "right relation": bool(named) and named <= case.culprits,
        "exact total": bool(inflated) and inflated.items() <= reported.items(),
        "repair gives it": [*map(_exact, repaired)] == [*case.totals.values()],
    }


def _exact(total: Decimal | float) -> Decimal:
    """Snowflake's stand-in sums decimals as floats."""
    return Decimal(f"{total:.2f}") if isinstance(total, float) else total
