"""The report of `runs`."""

from collections.abc import Iterator

from onerow.commands.runs.command import RunsResult
from onerow.core.errors import counted, listed


def lines(result: RunsResult) -> Iterator[str]:
    yield f"{result.target}: {counted(len(result.runs), 'run')}."
    for run in result.runs:
        counts = ", ".join(f"{name.replace('_', ' ')} {number:,}" for name, number in run.counts.items() if number)
        status = f" ({run.status})" if run.status else ""
        yield f"  {run.run:>4}  {run.at}  {run.command:<9} {counts}{status}".rstrip()
        if run.set_aside:
            yield f"        backup: {listed(run.set_aside, 3)}"
    if result.purged:
        runs = f"{'runs' if len(result.purged) > 1 else 'run'} {listed(result.purged)}"
        yield f"{'Would delete' if result.dry_run else 'Deleted'} the backups of {runs}."
    elif result.purged is not None:
        yield "There are no backups to delete."
