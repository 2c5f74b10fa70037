"""What was done to a target."""

from dataclasses import dataclass
from typing import Annotated, Unpack

from onerow.core.options import validated, writes
from onerow.core.results import Result
from onerow.incremental.undo.runs import Run
from onerow.incremental.undo.targets import TargetOptions, history_of, session_for


class RunsOptions(TargetOptions, total=False):
    """Runs"""

    purge: Annotated[bool, "", "delete the backups of in-place runs, after which those runs cannot be undone"]


@dataclass(kw_only=True)
class RunsResult(Result):
    target: str
    runs: list[Run]  # oldest first
    purged: list[int] | None  # the runs whose backups --purge deleted
    dry_run: bool


def runs(
    target: Annotated[object, "a table, a file, a folder or a pattern"], /, **options: Unpack[RunsOptions]
) -> RunsResult:
    """List what was done to a table or to files.

    Example:
        onerow runs wh.duckdb::orders
    """
    options = validated(options, RunsOptions)
    purge = bool(options.get("purge"))
    with session_for(options) as session:
        history = history_of(target, session, write=purge and writes(options))
        purged = history.purge() if purge else None
        return RunsResult(
            target=history.label,
            runs=history.runs(),
            purged=purged,
            dry_run=not writes(options),
            warnings=session.warnings,
            statements=history.statements if options.get("sql") else [],
        )
