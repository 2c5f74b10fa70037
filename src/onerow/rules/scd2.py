"""The SCD2 builder, `versions`, and how full snapshots become the changes that it takes. CDC histories use it too."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from onerow.rules.relations import count_each, first_of, first_rows, named, negated, over, select, where
from onerow.rules.timeline import DELETED, STATUS, TIME, VALID_FROM, VALID_TO, Matcher, Status, is_current
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, alias, all_of, any_of, call, cast, column, node, sorted_by, sql, total, union_all

FOLLOWS = "_onerow_follows"  # on a version: it starts where another of its key ends


def versions(changes: Expr, matcher: Matcher, names: Sequence[str], oldest_first: Sequence[Expr]) -> Expr:
    """A history: the columns `names`, HISTORY_COLUMNS and FOLLOWS. A change that changes nothing starts no version.

    `oldest_first` orders a key's changes strictly, and TIME must not fall along it.
    """
    identity, parts = matcher.identity, matcher.parts()
    deleted, time = column(DELETED), column(TIME)

    def neighbour(function: str, value: Expr) -> Expr:
        return over(f"{function}($value)", parts, oldest_first, value=value)

    was_gone = sql("coalesce($before, TRUE)", before=neighbour("lag", deleted))
    differs = any_of(negated(identity.dialect.same(value, neighbour("lag", value))) for value in identity.contents())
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
    return select(map(column, [*names, VALID_FROM, VALID_TO, STATUS, FOLLOWS]), bounded, negated(deleted))


@dataclass(frozen=True)
class Scd2Backfill:
    """Merges snapshots into a history, wherever they fall in time among the stored ones."""

    matcher: Matcher
    columns: Sequence[Column]
    arriving: Sequence[datetime]  # ascending; they replace any stored at the same times
    stored: Collection[datetime]

    def at(self, time: datetime | None) -> Expr:
        return cast(time.isoformat(" ") if time else None, self.matcher.identity.dialect.native("TIMESTAMP"))

    def is_among(self, name: str, times: Collection[datetime]) -> Expr:
        return sql("$time IN ($times)", time=column(name), times=[*map(self.at, times)])

    def is_affected(self, table: str | None = None) -> Expr:
        """Whether a stored version could change. One that ends just at the first arriving snapshot may be extended."""
        template = "$current OR $end >= $first"
        return sql(template, current=is_current(table), end=column(VALID_TO, table), first=self.at(self.arriving[0]))

    def history(self, rows: Expr, affected: Expr) -> Expr:
        """The versions that replace the `affected` ones. `rows` has one row for each key and TIME."""
        names = [col.name for col in self.columns]
        if len(self.arriving) == 1 and not self.stored:
            return self.beginning(rows)
        changes = union_all([*self._from_snapshots(rows), *self._from_versions(affected)])
        # Where a key is both present and deleted at one time, present wins.
        decisive = first_rows(changes, [*self.matcher.parts(), column(TIME)], [column(DELETED)])
        return versions(decisive, self.matcher, names, [sorted_by(column(TIME), descending=False)])

    def beginning(self, rows: Expr) -> Expr:
        """Rows of the one arriving snapshot, as current versions."""
        bounds = {VALID_FROM: self.at(self.arriving[0]), VALID_TO: self.at(None), STATUS: node(Status.CURRENT.value)}
        return select([*(col.ref for col in self.columns), *named(bounds), alias(False, FOLLOWS)], rows)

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

        restated = [time for time in self.arriving if time in self.stored]
        not_restated = negated(self.is_among(VALID_FROM, restated)) if restated else None
        return [
            self._changes(where(affected, not_restated), start, deleted=False),
            self._changes(where(affected, negated(is_current())), end, deleted=True),
            self._changes(spanning("earlier"), column("_onerow_edge"), deleted=True),
            self._changes(spanning("later"), column("_onerow_edge"), deleted=False),
        ]

    @property
    def _times(self) -> list[datetime]:
        return sorted({*self.stored, *self.arriving})

    def _changes(self, rows: Expr, time: Expr, *, deleted: bool) -> Expr:
        return select([*(col.ref for col in self.columns), alias(time, TIME), alias(deleted, DELETED)], rows)

    def _pairs(self, pairs: Sequence[tuple[datetime, datetime | None]]) -> Expr:
        template = "SELECT $earlier AS earlier, $later AS later"
        return union_all([sql(template, earlier=self.at(earlier), later=self.at(later)) for earlier, later in pairs])

    def new_keys(self, history: Expr, times: Sequence[datetime]) -> Expr:
        """For each of the times, how many keys its snapshot has that the one before it lacks."""
        new = where(history, self.is_among(VALID_FROM, times), negated(column(FOLLOWS)))
        return sql("SELECT $start, count(*) FROM $new AS h GROUP BY $start", start=column(VALID_FROM), new=new)

    def tally(self, history: Expr) -> Expr:
        """All the versions; then how many keys the arriving snapshots added, changed, and dropped."""
        starts, ends = (self.is_among(name, self.arriving) for name in (VALID_FROM, VALID_TO))
        is_inactive = sql("$status = $inactive", status=column(STATUS), inactive=Status.INACTIVE.value)
        added, changed = all_of([starts, negated(column(FOLLOWS))]), all_of([starts, column(FOLLOWS)])
        return count_each(history, [sql("TRUE"), added, changed, all_of([ends, is_inactive])])


def changes_by_column(history: Expr, matcher: Matcher, columns: Sequence[Column]) -> Expr:
    """For each column, how many versions differ from the one before in that column alone."""
    dialect, flags = matcher.identity.dialect, {}
    for index, col in enumerate(columns):
        value = dialect.comparable(col.ref, col)
        before = over("lag($value)", matcher.parts(), [column(VALID_FROM)], value=value)
        flags[f"c{index}"] = first_of([(dialect.same(value, before), 0)], 1)
    is_single_change = sql("$total = 1", total=total([*map(column, flags)]))
    rows = select({**flags, FOLLOWS: column(FOLLOWS)}, history)
    return select([call("sum", column(name)) for name in flags], rows, column(FOLLOWS), is_single_change)
