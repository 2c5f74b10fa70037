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
            yield f"        set aside in {listed(run.set_aside, 3)}"
    if result.purged:
        runs = f"run{'s' * (len(result.purged) > 1)} {listed(result.purged)}"
        yield f"{'Would delete' if result.dry_run else 'Deleted'} the set-aside rows of {runs}."
    elif result.purged is not None:
        yield "No rows are set aside."
