"""The fast path for a snapshot that is newer than all stored ones: it writes only the keys that differ."""

from collections.abc import Sequence

from onerow.incremental.job import Job
from onerow.rules import scd2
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
        differing = plan.materialize(scd2.differences(rows, self.current, matcher, columns, known_by), "differing")
        self.size, self.starting, self.ending, self.changed = plan.engine.one(scd2.tally_of_differences(differing))
        self.new_rows, self._ends = scd2.batch_side(differing), scd2.history_side(differing, known_by)

    def has_repeats(self) -> bool:
        """Each unchanged row matched one version, so a key repeats if such rows outnumber the unchanged versions."""
        engine = self._job.plan.engine
        template = "SELECT 1 FROM $rows AS b GROUP BY $parts HAVING count(*) > 1"
        groups = sql(template, rows=self.new_rows, parts=self._matcher.parts())
        return bool(self.size - self.starting != engine.count(self.current) - self.ending or engine.count(groups))

    def closing(self, time: Expr, matcher: Matcher) -> list[RowChange]:
        """Closes the versions whose key changed or left. `matcher` must fit the stored keys too."""
        job, table = self._job, self._job.plan.target.name
        is_row = job.is_row_of(self._ends, all_of([is_current("t"), matcher.joins("b", "t")]))
        ends = {VALID_TO: time, STATUS: column(STATUS, "b")}
        if job.plan.engine.dialect.prefers_update:
            return [Update(table, ends, is_row, self._ends, self.ending)]
        closed = sql(
            "SELECT $values FROM $ends AS b", values=[*map(column, self._names), *ends.values()], ends=self._ends
        )
        return [
            Delete(table, is_row, self._ends, self.ending),
            Insert(table, [*self._names, *ends], closed, self.ending),
        ]
