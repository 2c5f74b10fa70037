"""A snapshot that is later than all others, which touches only the keys that differ."""

from collections.abc import Sequence

from onerow.incremental.job import Job
from onerow.rules import snapshot
from onerow.rules.timeline import STATUS, VALID_FROM, VALID_TO, Matcher, is_current
from onerow.sqlgen.changes import Delete, Insert, RowChange, Update
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, alias, all_of, column, sql


class Scd2Append:
    """One statement reads `rows`, so they need not be copied first even if others are writing to them."""

    def __init__(self, job: Job, rows: Expr, matcher: Matcher, columns: Sequence[Column]) -> None:
        self._job, self._matcher, plan, row_ids = job, matcher, job.plan, job.row_ids
        stored = job.batch.stored(plan.target, None, *map(alias, row_ids.values(), row_ids))
        self.current = sql("SELECT * FROM $stored AS s WHERE $current", stored=stored, current=is_current())
        self._names = [*(col.name for col in columns), VALID_FROM]
        known_by = [*self._names, *row_ids]
        job.batch.source.session.step("Comparing with the history")
        differing = plan.materialize(snapshot.differences(rows, self.current, matcher, columns, known_by), "differing")
        self.size, self.came, self.ending, self.changed = plan.engine.one(snapshot.tally_of_differences(differing))
        self.arrivals, self._ends = snapshot.batch_side(differing), snapshot.history_side(differing, known_by)

    def has_repeats(self) -> bool:
        """Each row that did not differ met one version, so more such rows than versions left show a repeat."""
        engine = self._job.plan.engine
        template = "SELECT 1 FROM $rows AS b GROUP BY $parts HAVING count(*) > 1"
        groups = sql(template, rows=self.arrivals, parts=self._matcher.parts())
        return bool(self.size - self.came != engine.count(self.current) - self.ending or engine.count(groups))

    def closing(self, time: Expr, matcher: Matcher) -> list[RowChange]:
        """Ends the versions that the snapshot does not bear out. `matcher` must fit the stored keys too."""
        job, table = self._job, self._job.plan.target.name
        is_row = job.narrowed(job.is_row or all_of([is_current("t"), matcher.joins("b", "t")]), self._ends)
        ends = {VALID_TO: time, STATUS: column(STATUS, "b")}
        if job.plan.engine.dialect.prefers_update:
            return [Update(table, ends, is_row, self._ends)]
        closed = sql(
            "SELECT $values FROM $ends AS b", values=[*map(column, self._names), *ends.values()], ends=self._ends
        )
        return [
            Delete(table, is_row, self._ends),
            Insert(table, [*self._names, *ends], closed),
        ]
