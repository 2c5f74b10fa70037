"""The fast path for a snapshot that is newer than all stored ones: it writes only the keys that differ."""

from collections.abc import Sequence

from onerow.incremental.batch_load import BatchLoad
from onerow.rules.relations import first_of, named, select, where
from onerow.rules.timeline import STATUS, VALID_FROM, VALID_TO, Matcher, Status, is_current
from onerow.sqlgen.changes import Delete, Insert, RowChange, Update
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, alias, all_of, column, count_if, sql

# The last row carries the snapshot's size, so that the snapshot is read by a single statement.
_DIFFERENCES = """
    SELECT $values, _onerow_in_batch, _onerow_in_history, 0 AS _onerow_size
    FROM (SELECT *, TRUE AS _onerow_in_batch FROM $rows AS r) AS b
    FULL JOIN (SELECT *, TRUE AS _onerow_in_history FROM $current AS c) AS t ON $same
    WHERE _onerow_in_batch IS NULL OR _onerow_in_history IS NULL OR $differ
    UNION ALL SELECT $nothing, NULL, NULL, count(*) FROM $rows AS r"""


class Scd2Append:
    """One statement reads `rows`, so they need not be copied first even if others are writing to them."""

    def __init__(self, load: BatchLoad, rows: Expr, matcher: Matcher, columns: Sequence[Column]) -> None:
        self._load, self._matcher = load, matcher
        self.current = where(load.batch.stored(load.target, None, *named(load.row_ids)), is_current())
        self._names = [*(col.name for col in columns), VALID_FROM]
        # The snapshot's values keep their names, and those of the current version get numbered ones.
        old = {name: f"_onerow_old_{index}" for index, name in enumerate([*self._names, *load.row_ids])}
        values = [*(column(col.name, "b") for col in columns), *(alias(column(name, "t"), old[name]) for name in old)]
        plain_key = matcher.identity.key if matcher.exact else ()  # equal wherever the rows join
        differences = sql(
            _DIFFERENCES,
            values=values,
            nothing=[None] * len(values),
            rows=rows,
            current=self.current,
            same=matcher.joins("b", "t"),
            differ=matcher.differ([col for col in columns if col not in plain_key], "b", "t"),
        )
        load.source.session.step("Comparing with the history")
        differing = load.plan.materialize(differences, "differing")
        starts, ends = sql("_onerow_in_batch"), sql("_onerow_in_history")
        counts = [sql("max(_onerow_size)"), *map(count_if, [starts, ends, all_of([starts, ends])])]
        self.size, self.starting, self.ending, self.changed = load.engine.one(select(counts, differing))
        self.new_rows = where(differing, starts)
        status = first_of([(starts, Status.SUPERSEDED.value)], Status.INACTIVE.value)
        self._ends = select({name: column(old[name]) for name in old} | {STATUS: status}, differing, ends)

    def has_repeats(self) -> bool:
        """Each unchanged row matched one version, so a key repeats if such rows outnumber the unchanged versions."""
        engine = self._load.engine
        template = "SELECT 1 FROM $rows AS b GROUP BY $parts HAVING count(*) > 1"
        groups = sql(template, rows=self.new_rows, parts=self._matcher.parts())
        return bool(self.size - self.starting != engine.count(self.current) - self.ending or engine.count(groups))

    def closing(self, time: Expr, matcher: Matcher) -> list[RowChange]:
        """Closes the versions whose key changed or left. `matcher` must fit the stored keys too."""
        load, table = self._load, self._load.target.name
        is_row = load.is_row_of(self._ends, all_of([is_current("t"), matcher.joins("b", "t")]))
        ends = {VALID_TO: time, STATUS: column(STATUS, "b")}
        if load.engine.dialect.prefers_update:
            return [Update(table, ends, is_row, self._ends, self.ending)]
        names, values = [*self._names, *ends], [*map(column, self._names), *ends.values()]
        closed = sql("SELECT $values FROM $ends AS b", values=values, ends=self._ends)
        return [Delete(table, is_row, self._ends, self.ending), Insert(table, names, closed, self.ending)]
