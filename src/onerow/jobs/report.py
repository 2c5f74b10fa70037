"""The report of `run`."""

from collections import Counter
from collections.abc import Iterator

from onerow.core.errors import counted
from onerow.core.terminal import report_lines
from onerow.jobs.command import RunResult

_STATUSES = {"done": "done", "found": "did not pass", "failed": "failed", "skipped": "skipped"}


def lines(result: RunResult) -> Iterator[str]:
    for job in result.jobs:
        yield f"{job.name} ({job.command}): {_STATUSES[job.status]}"
        if job.result is not None:
            yield from (f"  {line}".rstrip() for line in report_lines(job.result))
    tally = ", ".join(
        f"{count} {_STATUSES[status]}" for status, count in Counter(j.status for j in result.jobs).items()
    )
    yield f"{counted(len(result.jobs), 'job')}: {tally}.{' Nothing was written.' * result.dry_run}"
