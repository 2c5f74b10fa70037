"""Gives each change of an upsert its outcome, reading and copying as few whole rows as it can."""

from dataclasses import dataclass, replace

from onerow.incremental.job import Job
from onerow.rules.upsert import BURIED, OUTCOME, TIED, Outcome, Upsert, having
from onerow.sqlgen.schema import NUMBERS
from onerow.sqlgen.trees import Expr, column, sql, union_all

_TELLING_COLUMNS = 3
_ALIKE = (Outcome.UNCHANGED, Outcome.ADVANCED)


@dataclass(frozen=True)
class Matched:
    """Neither relation reads the target, so both outlast its changes."""

    rows: Expr  # as `Upsert.classify` gives them, with the ids of their stored rows
    outcomes: Expr  # the same with at least their keys, and quicker to read


def matched(job: Job, step: Upsert, changes: Expr, stored: Expr, buried: Expr | None) -> Matched:
    if not job.plan.target.exists:
        return Matched(rows := step.classify_first(changes), rows)
    ids: list[Expr] = [column(name, "t") for name in job.row_ids]
    if len(ids) == 1 and not (step.partial or step.matcher.blanks) and (narrow := _narrowed(step)):
        return _sparingly(job, (narrow, step), changes, stored, buried)
    rows = job.plan.materialize(step.classify(changes, stored, buried, ids), "classified")
    return Matched(rows, rows)


def _narrowed(step: Upsert) -> Upsert | None:
    """The same step over the key and a few numbers, which tell most changed rows from their stored ones."""
    key = step.matcher.identity.key
    telling = [col for col in step.compared if col.kind in NUMBERS and col not in key][-_TELLING_COLUMNS:]
    return replace(step, columns=[*key, *telling], compared=telling) if telling else None


def _sparingly(job: Job, steps: tuple[Upsert, Upsert], changes: Expr, stored: Expr, buried: Expr | None) -> Matched:
    """In a column store, decoding every stored row would be most of an upsert."""
    (narrow, step), plan, (row_id,) = steps, job.plan, job.row_ids
    ids: list[Expr] = [column(row_id, "t")]
    marks = [OUTCOME, BURIED, TIED, row_id]
    brief = [*(part.ref for part in step.matcher.identity.key), *map(column, marks)]
    template = "SELECT $brief FROM $rows AS c"
    with plan.engine.uncached(plan.engine.count(job.batch.source.rows())):
        first = plan.materialize(
            sql(template, brief=brief, rows=narrow.classify(changes, stored, buried, ids)), "outcomes"
        )
    settled = having(first, *(outcome for outcome in Outcome if outcome not in _ALIKE))
    values = [*(column(col.name, "b") for col in step.columns), *(column(name, "o") for name in marks)]
    same = step.matcher.joins("b", "o")
    joined = "SELECT $values FROM $changes AS b JOIN $outcomes AS o ON $same"
    rows = sql(joined, values=values, changes=changes, outcomes=settled, same=same)
    if not job.batch.is_repeatable:  # a row must not be deleted for a change that is then not there
        rows = plan.materialize(rows, "classified")
        rows, settled = sql("SELECT * FROM $rows", rows=rows), sql(template, brief=brief, rows=rows)
    if not plan.engine.count(alike := having(first, *_ALIKE)):
        return Matched(rows, settled)
    ours = sql("SELECT b.* FROM $changes AS b JOIN $alike AS o ON $same", changes=changes, alike=alike, same=same)
    second = plan.materialize(step.classify(ours, _among(stored, row_id, alike), buried, ids), "classified")
    whole = sql("SELECT * FROM $second", second=second)
    return Matched(union_all([rows, whole]), union_all([settled, sql(template, brief=brief, rows=second)]))


def _among(stored: Expr, row_id: str, rows: Expr) -> Expr:
    """A filter on one plain column is applied inside the scan, which then decodes the rest for those rows alone."""
    template = "SELECT * FROM $stored AS s WHERE $id IN (SELECT $id FROM $rows AS a)"
    return sql(template, stored=stored, id=column(row_id), rows=rows)
