"""Run the jobs of onerow.toml."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Unpack

from onerow.core.config.file import FILE_NAME, Config
from onerow.core.config.variables import Variables
from onerow.core.errors import InputError, OnerowError, counted, suggestion
from onerow.core.options import Place, PlanOptions, suited, validated
from onerow.core.results import Result
from onerow.core.terminal import report_lines
from onerow.jobs.job import Job, read_job

_STATUSES = {"done": "done", "found": "did not pass", "failed": "failed", "skipped": "skipped"}


class RunOptions(PlanOptions, total=False):
    """Running"""

    config: Annotated[Place, "FILE", "the jobs' file (default: the nearest onerow.toml, here or in a folder above)"]
    keep_going: Annotated[bool, "", "run the remaining jobs after one fails"]


@dataclass(kw_only=True)
class JobResult:
    name: str
    command: str
    status: Literal["done", "found", "failed", "skipped"] = "skipped"  # found: a check or a diff did not pass
    exit_code: int = 0
    result: Result | None = None
    error: str | None = None


@dataclass(kw_only=True)
class RunResult(Result):
    config: str
    jobs: list[JobResult]
    dry_run: bool

    @property
    def exit_code(self) -> int:
        return max(job.exit_code for job in self.jobs)

    def to_dict(self) -> dict[str, Any]:
        jobs = [vars(job) | {"result": None if job.result is None else job.result.to_dict()} for job in self.jobs]
        return super().to_dict() | {"jobs": jobs}

    def lines(self) -> Iterator[str]:
        for job in self.jobs:
            yield f"{job.name} ({job.command}): {_STATUSES[job.status]}"
            if job.result is not None:
                yield from (f"  {line}".rstrip() for line in report_lines(job.result))
        tally = ", ".join(
            f"{count} {_STATUSES[status]}" for status, count in Counter(j.status for j in self.jobs).items()
        )
        yield f"{counted(len(self.jobs), 'job')}: {tally}.{' Nothing was written.' * self.dry_run}"


class JobError(OnerowError):
    """A job failed. Those before it stay done, and `result` has their reports."""

    def __init__(self, result: RunResult) -> None:
        super().__init__("\n".join(f"The job {job.name!r} failed. {job.error}" for job in result.jobs if job.error))
        self.result, self.exit_code = result, result.exit_code


def run(
    *jobs: Annotated[str, "the jobs to run, in this order (default: all, in the file's order)"],
    **options: Unpack[RunOptions],
) -> RunResult:
    """Run the jobs of onerow.toml, and stop at the first that fails.

    Example:
        onerow run
        onerow run orders customers --dry-run
    """
    options = validated(options, RunOptions)
    config = Config(options["config"]) if "config" in options else Config.find()
    if config is None:
        raise InputError(f"There is no {FILE_NAME} here or in a folder above. Write one, or name it with --config.")
    preview = {name: True for name in ("dry_run", "sql") if options.get(name)}
    variables = Variables()
    with config.in_force():
        try:
            chosen = _chosen(config, [suited(name, str, "A job's name") for name in jobs], variables)
        except InputError as error:
            raise InputError(variables.hidden(str(error))) from None
        outcomes: list[JobResult] = []
        for job in chosen:
            stopped = any(outcome.exit_code for outcome in outcomes) and not options.get("keep_going")
            outcome = JobResult(name=job.name, command=job.command)
            outcomes.append(outcome if stopped else _attempt(job, preview, variables))
    result = RunResult(config=str(config.path), jobs=outcomes, dry_run=bool(preview))
    result.statements = [text for job in outcomes if job.result is not None for text in job.result.statements]
    if any(job.error for job in outcomes):
        raise JobError(result)
    return result


def _chosen(config: Config, names: Sequence[str], variables: Variables) -> list[Job]:
    if not config.jobs:
        raise InputError(f'{config.path} has no jobs. Add one under [jobs.NAME], beginning with command = "load".')
    for name in names:
        if name not in config.jobs:
            raise InputError(f"{config.path} has no job {name!r}. {suggestion(name, config.jobs, 'jobs')}")
    names = names or list(config.jobs)
    jobs = {name: read_job(config, name, variables if name in names else None) for name in config.jobs}
    return [jobs[name] for name in dict.fromkeys(names)]


def _attempt(job: Job, preview: Mapping[str, object], variables: Variables) -> JobResult:
    outcome = JobResult(name=job.name, command=job.command)
    try:
        result = job.run(preview)
    except OnerowError as error:
        return replace(outcome, status="failed", exit_code=error.exit_code, error=variables.hidden(str(error)))
    status: Literal["done", "found"] = "found" if result.exit_code else "done"
    return replace(outcome, status=status, exit_code=result.exit_code, result=variables.hidden(result))
