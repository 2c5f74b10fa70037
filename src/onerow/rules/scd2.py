"""The SCD2 builder, `versions`, and how full snapshots become the changes that it takes. CDC histories use it too."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from onerow.rules.timeline import (
    DELETED,
    HISTORY_COLUMNS,
    STATUS,
    TIME,
    VALID_FROM,
    VALID_TO,
    Matcher,
    Status,
    is_current,
)
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import (
    Expr,
    Part,
    alias,
    any_of,
    call,
    cast,
    column,
    count_if,
    sorted_by,
    sql,
    total,
    union_all,
)

FOLLOWS = "_onerow_follows"  # on a version: it starts where another of its key ends
IN_BATCH = "_onerow_in_batch"


def versions(changes: Expr, matcher: Matcher, names: Sequence[str], oldest_first: Sequence[Expr]) -> Expr:
    """A history: the columns `names`, HISTORY_COLUMNS and FOLLOWS. A change that changes nothing starts no version.

    `oldest_first` orders a key's changes strictly, and TIME must not fall along it.
    """
    identity, parts = matcher.identity, matcher.parts()
    deleted, time = column(DELETED), column(TIME)

    def neighbour(function: str, value: Expr) -> Expr:
        template = f"{function}($value) OVER (PARTITION BY $parts ORDER BY $order)"
        return sql(template, value=value, parts=parts, order=oldest_first)

    was_gone = sql("coalesce($before, TRUE)", before=neighbour("lag", deleted))
    differs = any_of(
        sql("NOT $same", same=identity.dialect.same(value, neighbour("lag", value))) for value in identity.contents()
    )
    template = """
        SELECT $columns, $time AS _valid_from, $next_time AS _valid_to, $deleted,
        NOT _onerow_was_gone AS _onerow_follows,
               CASE WHEN $next_deleted THEN $inactive WHEN NOT $next_deleted THEN $superseded
               ELSE $current END AS _status
        FROM (SELECT *, $was_gone AS _onerow_was_gone, $differs AS _onerow_differs FROM $changes AS c) AS marked
        WHERE CASE WHEN $deleted THEN NOT _onerow_was_gone ELSE _onerow_was_gone OR _onerow_differs END"""
    bounded = sql(
        template,
        columns=[*map(column, names)],
        time=time,
        deleted=deleted,
        next_time=neighbour("lead", time),
        next_deleted=neighbour("lead", deleted),
        was_gone=was_gone,
        differs=differs,
        changes=changes,
        **{status.value: status.value for status in Status},
    )
    selected = [*map(column, [*names, *HISTORY_COLUMNS, FOLLOWS])]
    return sql(
        "SELECT $selected FROM $bounded AS v WHERE NOT $deleted", selected=selected, bounded=bounded, deleted=deleted
    )


@dataclass(frozen=True)
class Scd2Backfill:
    """Merges snapshots into a history, wherever they fall in time among the stored ones."""

    matcher: Matcher
    columns: Sequence[Column]
    arriving: Sequence[datetime]  # ascending; they replace any stored at the same times
    stored: Collection[datetime]

    def at(self, time: datetime | None) -> Expr:
        return cast(time.isoformat(" ") if time else None, self.matcher.identity.dialect.native("TIMESTAMP"))

    def is_affected(self, table: str | None = None) -> Expr:
        """Whether a stored version could change. One that ends just at the first arriving snapshot may be extended."""
        return sql(
            "$current OR $end >= $first",
            current=is_current(table),
            end=column(VALID_TO, table),
            first=self.at(self.arriving[0]),
        )

    def history(self, rows: Expr, affected: Expr) -> Expr:
        """The versions that replace the `affected` ones. `rows` has one row for each key and TIME."""
        names = [col.name for col in self.columns]
        if len(self.arriving) == 1 and not self.stored:
            return self.beginning(rows)
        changes = union_all([*self._from_snapshots(rows), *self._from_versions(affected)])
        # Where a key is both present and deleted at one time, present wins.
        template = """SELECT * FROM (SELECT *,
                      row_number() OVER (PARTITION BY $moment ORDER BY $deleted) AS _onerow_place
                                     FROM $changes AS c) AS p WHERE _onerow_place = 1"""
        decisive = sql(template, moment=[*self.matcher.parts(), column(TIME)], deleted=column(DELETED), changes=changes)
        return versions(decisive, self.matcher, names, [sorted_by(column(TIME), descending=False)])

    def beginning(self, rows: Expr) -> Expr:
        """Rows of the one arriving snapshot, as current versions."""
        values: dict[str, Part] = {
            VALID_FROM: self.at(self.arriving[0]),
            VALID_TO: self.at(None),
            STATUS: Status.CURRENT.value,
        }
        bounds = [alias(value, name) for name, value in (values | {FOLLOWS: False}).items()]
        return sql("SELECT $values FROM $rows AS r", values=[*(c.ref for c in self.columns), *bounds], rows=rows)

    def _from_snapshots(self, rows: Expr) -> list[Expr]:
        """Each row puts its key, and deletes it at the next snapshot unless that has the key too."""
        following = dict(zip(self._times, self._times[1:], strict=False))
        changes = [self._changes(rows, column(TIME), deleted=False)]
        if pairs := [(time, following[time]) for time in self.arriving if time in following]:
            template = """SELECT r.*, n.later AS _onerow_next FROM (
                            SELECT *, lead($time) OVER (PARTITION BY $parts ORDER BY $time) AS _onerow_again
                            FROM $rows AS r
                          ) AS r JOIN $pairs AS n ON n.earlier = $time
                          WHERE _onerow_again IS NULL OR _onerow_again > n.later"""
            ending = sql(template, time=column(TIME), parts=self.matcher.parts(), rows=rows, pairs=self._pairs(pairs))
            changes.append(self._changes(ending, column("_onerow_next"), deleted=True))
        return changes

    def _from_versions(self, affected: Expr) -> list[Expr]:
        """Each version puts its key at its start and deletes it at its end. Arriving snapshots interrupt it."""
        if not self.stored:
            return []
        arriving, runs = set(self.arriving), list[tuple[datetime, datetime | None]]()
        for before, time in zip([None, *self._times], self._times, strict=False):
            if time in arriving and before not in arriving:
                runs.append((time, None))
            elif time not in arriving and before in arriving:
                runs[-1] = (runs[-1][0], time)
        start, end = column(VALID_FROM), column(VALID_TO)

        def spanning(edge: str) -> Expr:
            template = f"""SELECT v.*, n.{edge} AS _onerow_edge FROM $affected AS v JOIN $runs AS n
                           ON $start < n.{edge} AND ($end IS NULL OR $end > n.{edge})"""
            return sql(template, affected=affected, runs=self._pairs(runs), start=start, end=end)

        restated = [self.at(time) for time in self.arriving if time in self.stored]
        not_restated = sql("$start NOT IN ($restated)", start=start, restated=restated) if restated else sql("TRUE")
        template = "SELECT * FROM $affected AS v WHERE $condition"
        return [
            self._changes(sql(template, affected=affected, condition=not_restated), start, deleted=False),
            self._changes(
                sql(template, affected=affected, condition=sql("$end IS NOT NULL", end=end)), end, deleted=True
            ),
            self._changes(spanning("earlier"), column("_onerow_edge"), deleted=True),
            self._changes(spanning("later"), column("_onerow_edge"), deleted=False),
        ]

    @property
    def _times(self) -> list[datetime]:
        return sorted({*self.stored, *self.arriving})

    def _changes(self, rows: Expr, time: Expr, *, deleted: bool) -> Expr:
        values = [*(col.ref for col in self.columns), alias(time, TIME), alias(deleted, DELETED)]
        return sql("SELECT $values FROM $rows AS r", values=values, rows=rows)

    def _pairs(self, pairs: Sequence[tuple[datetime, datetime | None]]) -> Expr:
        return union_all(
            [sql("SELECT $one AS earlier, $other AS later", one=self.at(a), other=self.at(b)) for a, b in pairs]
        )

    def new_keys(self, history: Expr, times: Sequence[datetime]) -> Expr:
        """For each of the times, how many keys its snapshot has that the one before it lacks."""
        template = (
            "SELECT $start, count(*) FROM $history AS h WHERE $start IN ($times) AND NOT $follows GROUP BY $start"
        )
        return sql(
            template, start=column(VALID_FROM), history=history, times=[*map(self.at, times)], follows=column(FOLLOWS)
        )

    def tally(self, history: Expr) -> Expr:
        """All the versions; then how many keys the arriving snapshots added, changed, and dropped."""
        times = [self.at(time) for time in self.arriving]
        slots = {
            "start": column(VALID_FROM),
            "end": column(VALID_TO),
            "follows": column(FOLLOWS),
            "status": column(STATUS),
        }
        tests = (
            "$start IN ($times) AND NOT $follows",
            "$start IN ($times) AND $follows",
            "$end IN ($times) AND $status = $gone",
        )
        counts = [count_if(sql(test, times=times, gone=Status.INACTIVE.value, **slots)) for test in tests]
        return sql("SELECT count(*), $counts FROM $history AS h", counts=counts, history=history)


def differences(
    rows: Expr, current: Expr, matcher: Matcher, columns: Sequence[Column], known_by: Sequence[str]
) -> Expr:
    """The keys in which one snapshot differs from the current versions.

    The snapshot's values keep their names, and the version's `known_by` columns get numbered ones.
    One extra row carries the snapshot's size, so that the snapshot is read by a single statement.
    """
    values: list[Expr] = [column(name, "b") for name in [*(col.name for col in columns), IN_BATCH]]
    values += [alias(column(name, "t"), f"_onerow_old_{index}") for index, name in enumerate(known_by)]
    template = """SELECT $values, _onerow_in_history, 0 AS _onerow_size
                  FROM (SELECT *, TRUE AS _onerow_in_batch FROM $rows AS r) AS b
                  FULL JOIN (SELECT *, TRUE AS _onerow_in_history FROM $current AS c) AS t ON $same
                  WHERE _onerow_in_batch IS NULL OR _onerow_in_history IS NULL OR $differ
                  UNION ALL SELECT $nothing, count(*) FROM $rows AS r"""
    plain_key = matcher.identity.key if matcher.exact else ()  # equal wherever the rows join
    return sql(
        template,
        values=values,
        nothing=[None] * (len(values) + 1),
        rows=rows,
        current=current,
        same=matcher.joins("b", "t"),
        differ=matcher.differ([col for col in columns if col not in plain_key], "b", "t"),
    )


def tally_of_differences(differing: Expr) -> Expr:
    """The snapshot's size, the versions that start, those that end, and how many keys have both."""
    template = (
        """SELECT max(_onerow_size), count(_onerow_in_batch), count(_onerow_in_history), $both FROM $differing AS d"""
    )
    return sql(template, both=count_if(sql("_onerow_in_batch AND _onerow_in_history")), differing=differing)


def batch_side(differing: Expr) -> Expr:
    return sql("SELECT * FROM $differing AS d WHERE _onerow_in_batch", differing=differing)


def history_side(differing: Expr, known_by: Sequence[str]) -> Expr:
    """The versions that end, each with its new STATUS."""
    values = [alias(column(f"_onerow_old_{index}"), name) for index, name in enumerate(known_by)]
    template = "CASE WHEN _onerow_in_batch THEN $superseded ELSE $inactive END"
    values.append(alias(sql(template, **{status.value: status.value for status in Status}), STATUS))
    return sql("SELECT $values FROM $differing AS d WHERE _onerow_in_history", values=values, differing=differing)


def changes_by_column(history: Expr, matcher: Matcher, columns: Sequence[Column]) -> Expr:
    """For each column, how many versions differ from the one before in that column alone."""
    dialect = matcher.identity.dialect
    flags = []
    for index, col in enumerate(columns):
        value = dialect.comparable(col.ref, col)
        before = sql(
            "lag($value) OVER (PARTITION BY $parts ORDER BY $start)",
            value=value,
            parts=matcher.parts(),
            start=column(VALID_FROM),
        )
        flags.append(alias(sql("CASE WHEN $same THEN 0 ELSE 1 END", same=dialect.same(value, before)), f"c{index}"))
    names = [column(flag.alias) for flag in flags]
    counts = [call("sum", name) for name in names]
    template = "SELECT $counts FROM (SELECT $flags, $follows FROM $history AS h) AS f WHERE $follows AND $total = 1"
    return sql(template, counts=counts, flags=flags, follows=column(FOLLOWS), history=history, total=total(names))
