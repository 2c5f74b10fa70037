"""The replace mode: the table becomes the batch."""

from onerow.core.errors import InputError
from onerow.incremental.job import Counts, Job, guard_shrinking
from onerow.sqlgen.changes import Delete


def replace_all(job: Job) -> Counts:
    plan, rows = job.plan, job.batch.source.rows()
    incoming, stored = plan.engine.count(rows), plan.engine.count(job.batch.stored(plan.target))
    guard_shrinking(job.batch.source.label, stored, incoming, job.settings.options.get("max_shrink"))
    if stored:
        refuse_if_referenced(job)
        plan.changes.rows.append(Delete(plan.target.name))
    job.insert(rows)
    plan.changes.rows += [Delete(plan.target.side(role).name) for role in sorted(job.settings.side_tables)]
    return Counts(inserted=incoming, replaced=stored)


def refuse_if_referenced(job: Job) -> None:
    target = job.plan.target
    if target.database.is_referenced(target.name):
        raise InputError(
            f"{target.label}: a foreign key refers to it, so replacing rows could delete "
            "or orphan rows of another table. "
            "Use --mode upsert, which updates rows where they are."
        )
