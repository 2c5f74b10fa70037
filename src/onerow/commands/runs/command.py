"""What was done to a target."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Unpack

from onerow.core.errors import counted, listed
from onerow.core.options import validated, writes
from onerow.core.results import Result
from onerow.incremental.undo.runs import Run
from onerow.incremental.undo.targets import TargetOptions, history_of, session_for


class RunsOptions(TargetOptions, total=False):
    """Runs"""

    purge: Annotated[bool, "", "delete the backups, after which their runs cannot be undone"]


@dataclass(kw_only=True)
class RunsResult(Result):
    target: str
    runs: list[Run]  # oldest first
    purged: list[int] | None  # the runs whose backups --purge deleted
    dry_run: bool

    def lines(self) -> Iterator[str]:
        yield f"{self.target}: {counted(len(self.runs), 'run')}."
        for run in self.runs:
            counts = ", ".join(f"{name.replace('_', ' ')} {number:,}" for name, number in run.counts.items() if number)
            status = f" ({run.status})" if run.status else f" (of run {run.of})" if run.of else ""
            yield f"  {run.run:>4}  {run.at}  {run.command:<9} {counts}{status}".rstrip()
            if run.files or run.source:
                count = f" ({run.file_count:,} files)" if run.file_count > 3 else ""
                yield f"        from: {listed(run.files, 3) or run.source}{count}"
            if run.set_aside:
                yield f"        backup: {listed(run.set_aside, 3)}"
        if self.purged:
            runs = f"{'runs' if len(self.purged) > 1 else 'run'} {listed(self.purged)}"
            yield f"{'Would delete' if self.dry_run else 'Deleted'} the backups of {runs}."
        elif self.purged is not None:
            yield "There are no backups to delete."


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
