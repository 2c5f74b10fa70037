"""The replace mode, in which the table becomes the batch, and the checks that replace-window shares with it."""

from onerow.core.errors import InputError, listed
from onerow.incremental.job import Counts, Job
from onerow.sqlgen.changes import Delete
from onerow.sqlgen.trees import Expr, column, sql


def replace_all(job: Job) -> Counts:
    plan, rows, stored = job.plan, job.batch.source.rows(), job.batch.stored(job.plan.target)
    inserted, replaced = plan.engine.count(rows), plan.engine.count(stored)
    job.guard_shrinking(replaced, inserted)
    if replaced:
        refuse_if_referenced(job)
        plan.changes.rows.append(Delete(plan.target.name, expected=replaced))
    if inserted:
        refuse_missing_columns(job, stored, rows)
    job.insert(rows, inserted)
    plan.changes.rows += [Delete(plan.target.side(role).name) for role in sorted(job.settings.side_tables)]
    return Counts(inserted=inserted, replaced=replaced)


def refuse_if_referenced(job: Job) -> None:
    target = job.plan.target
    if target.database.is_referenced(target.name):
        raise InputError(
            f"{target.label}: a foreign key refers to it, so replacing rows could delete or orphan rows of another "
            "table. Use --mode upsert, which updates rows where they are."
        )


def refuse_missing_columns(job: Job, replaced: Expr, inserted: Expr) -> None:
    """Refuse a batch that lacks a column with stored values, which is how a renamed header looks."""
    target, batch, facts = job.plan.target, job.batch, job.settings.facts
    if not target.exists:
        return

    def filled(rows: Expr, names: list[str]) -> dict[str, int]:
        counts = [sql("count($value)", value=column(name)) for name in names]
        query = sql("SELECT $counts FROM $rows AS r", counts=counts, rows=rows)
        return dict(zip(names, target.engine.one(query), strict=True)) if names else {}

    absent = [name for name in target.schema.names if name not in job.values]
    if absent:
        generated = target.database.generated_columns(target.name)
        absent = [name for name in absent if name not in generated]
    allowed_before, facts["missing"] = facts.get("missing", []), absent
    if job.settings.options.get("allow_missing_columns"):
        return
    # A column that was allowed to go, or that only some files lack, matters only where its values would be lost.
    newly_absent = [name for name in absent if name not in allowed_before]
    lost = [name for name, count in filled(batch.stored(target), newly_absent).items() if count]
    before = filled(replaced, [*(name for name in absent if name in allowed_before), *job.partial])
    after = filled(inserted, job.partial)
    if lost := lost + [name for name, count in before.items() if count > after.get(name, 0)]:
        added = f" It has the new {listed(batch.added_columns)}." if batch.added_columns else ""
        raise InputError(
            f"{batch.source.label}: the batch, or one of its files, lacks {listed(lost)}, which {target.label} has "
            f"values for.{added} Check the export's header, or pass --allow-missing-columns to store NULL there."
        )
