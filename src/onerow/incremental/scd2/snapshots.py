"""Loads full snapshots into a history (SCD2) table, storing only what changed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from onerow.core.errors import InputError, counted
from onerow.incremental.batch_load import BatchLoad
from onerow.incremental.scd2.append import Scd2Append
from onerow.incremental.scd2.snapshot_log import SnapshotFiles, SnapshotLog
from onerow.incremental.scd2.table import insert_versions, source_columns
from onerow.ranking.groups import DuplicateGroups, key_stats
from onerow.rules.classify import Rule
from onerow.rules.identity import Identity
from onerow.rules.relations import any_row, negated, select, where
from onerow.rules.scd2 import Scd2Backfill, changes_by_column
from onerow.rules.timeline import TIME, Matcher, is_current, valid_at
from onerow.sqlgen.changes import Delete
from onerow.sqlgen.trees import Expr, all_of, cast, column, sql, union_all


@dataclass(kw_only=True)
class SnapshotCounts:
    """Each input row is new, changed or unchanged since the snapshot before its own, or is repeated within it."""

    rows_in: int = 0
    new: int = 0
    changed: int = 0
    unchanged: int = 0
    repeated: int = 0
    suppressed: int = 0  # its key has been erased
    inactive: int = 0  # keys that left
    blank_keys: int = 0


class SnapshotLoader:
    def __init__(self, load: BatchLoad, files: Mapping[datetime, SnapshotFiles], stated: datetime | None) -> None:
        """`files` has each snapshot that comes from files of its own, even if those are empty."""
        self._load, self._plan, self._engine, self._source = load, load.plan, load.engine, load.source
        self._times, self._stated = [stated] if stated else list(files), stated
        self._columns = source_columns(load.batch.schema).columns
        self._log = SnapshotLog(load, files)
        self._counts = SnapshotCounts()
        # Against the history, a column that the batch lacks is NULL.
        options: Any = {**load.settings.options, "key": load.settings.key, "ignore": None}
        self._identity = replace(Identity.of(self._source, options), compared=self._columns)
        self._matcher = Matcher(self._identity, blanks=False, nullable=frozenset())  # until the batch is read

    def run(self) -> SnapshotCounts:
        counts, facts, stored = self._counts, self._load.settings.facts, self._log.stored
        facts.setdefault("versions", 0)
        if self._load.batch.erased:  # which has taken versions away
            facts["versions"] = self._engine.count(self._load.batch.stored(self._plan.target))
        times = self._times or list(self._sizes(self._load.batch.delivered))
        self._log.refuse_future(times)
        is_newest = len(times) == 1 and stored and times[0] > max(stored)
        # Nearly always each key is filled and comes once, and the comparison with the history proves that on the way.
        is_plain = is_newest and not (facts.get("blank_keys") or facts.get("null_keys"))
        if not (is_plain and self._append(self._source.rows(), times[0], deduplicated=False)):
            rows = self._deduplicated()
            if not (is_newest and self._append(rows, times[0], deduplicated=True)):
                sizes = {self._stated: counts.rows_in - counts.repeated} if self._stated else self._sizes(rows)
                self._backfill(self._with_all_columns(rows), dict.fromkeys(times, 0) | sizes)
        counts.unchanged = counts.rows_in - counts.repeated - counts.new - counts.changed
        counts.suppressed = self._load.batch.suppressed
        counts.rows_in += counts.suppressed
        return counts

    def _sizes(self, rows: Expr) -> dict[datetime, int]:
        query = sql("SELECT $time, count(*) FROM $rows AS r GROUP BY $time", time=column(TIME), rows=rows)
        return dict(self._engine.fetch(query))

    def _with_all_columns(self, rows: Expr) -> Expr:
        """With NULL for the history's columns that the batch lacks."""
        given = {col.name for col in self._load.batch.columns}
        values = {col.name: col.ref if col.name in given else cast(None, col.native) for col in self._columns}
        return select(values | {TIME: column(TIME)}, rows)

    def _deduplicated(self) -> Expr:
        """One row for each key and time."""
        load, counts = self._load, self._counts
        load.batch.materialize()
        if not self._engine.fetch(any_row(self._source.rows())):
            if not self._times:
                load.guard_shrinking(0, 0)
            return self._source.rows()
        rule = Rule(replace(self._identity, compared=load.batch.columns), load.order, scope=(column(TIME),))
        groups = DuplicateGroups(self._source, rule, self._source.rows(), self._plan.materialize)
        counts.rows_in, counts.blank_keys, counts.repeated = groups.stats.rows, groups.stats.blank_keys, groups.dropped
        self._matcher = replace(groups.stats.matcher, identity=self._identity)
        load.settings.facts["null_keys"] = bool(self._matcher.nullable)
        load.check_ties(rule, groups.ties, by_position=False)
        return groups.kept()

    def _append(self, rows: Expr, time: datetime, *, deduplicated: bool) -> bool:
        """False, with nothing planned, if a key repeats, or, before the rows are `deduplicated`, is blank or NULL."""
        counts, rows = self._counts, self._with_all_columns(rows)
        append = Scd2Append(self._load, rows, self._matcher, self._columns)
        if not deduplicated:
            if key_stats(self._source, self._identity, append.new_rows).matcher != self._matcher:
                return False
            counts.rows_in = append.size
        if append.has_repeats():
            return False
        builder = self._record({time: append.size})
        counts.new, counts.inactive = append.starting - append.changed, append.ending - append.changed
        counts.changed = append.changed
        self._load.settings.facts["versions"] += append.starting
        if not self._stated:
            self._log.refuse_split_snapshots(lambda _: {time: counts.new})
        if append.ending:
            self._plan.changes.rows += append.closing(builder.at(time), builder.matcher)
        if append.starting:
            insert_versions(self._load.batch, self._columns, builder.beginning(append.new_rows), append.starting)
        if self._nearly_all_changed:
            self._warn_of_a_stamp(builder, builder.history(rows, append.current))
        return True

    def _backfill(self, rows: Expr, sizes: dict[datetime, int]) -> None:
        plan, counts = self._plan, self._counts
        loaded = self._already_loaded(rows, sizes)
        if not (sizes := {time: size for time, size in sizes.items() if time not in loaded}):
            return
        builder = self._record(sizes)
        if loaded:
            rows = where(rows, builder.is_among(TIME, sizes))
        affected = where(self._load.batch.stored(plan.target), builder.is_affected())
        self._source.session.step("Building versions")
        history = builder.history(rows, affected)
        has_past = bool(builder.stored) or len(builder.arriving) > 1
        history = plan.materialize(history, "versions") if has_past else history
        versions, counts.new, counts.changed, counts.inactive = self._engine.one(builder.tally(history))
        if not self._stated:
            self._log.refuse_split_snapshots(lambda times: dict(self._engine.fetch(builder.new_keys(history, times))))
        replaced = self._engine.count(affected)
        self._load.settings.facts["versions"] += versions - replaced
        if replaced:
            plan.changes.rows.append(Delete(plan.target.name, builder.is_affected("t"), expected=replaced))
        if versions:
            # Stored first, closed versions fill blocks of their own, which a read of current rows skips.
            closed_first = union_all([where(history, negated(is_current())), where(history, is_current())])
            insert_versions(self._load.batch, self._columns, closed_first if has_past else history, versions)
        if self._nearly_all_changed:
            self._warn_of_a_stamp(builder, history)

    def _record(self, sizes: Mapping[datetime, int]) -> Scd2Backfill:
        """Check the snapshots and enter them in the log. Returns the builder of their versions."""
        facts = self._load.settings.facts
        self._log.add(sizes)
        facts["blank_keys"] = self._matcher.blanks or facts.get("blank_keys", False)
        matcher = Matcher(self._identity, facts["blank_keys"])
        return Scd2Backfill(matcher, self._columns, sorted(sizes), self._log.stored)

    def _already_loaded(self, rows: Expr, sizes: dict[datetime, int]) -> set[datetime]:
        """The snapshots that the history has just as they are. A different one for a stored time needs --restate."""
        if not (again := sorted(sizes.keys() & self._log.stored.keys())):
            return set()
        is_version = all_of([self._matcher.joins("b", "t"), valid_at(column(TIME, "b"), "t")])
        template = "SELECT b.* FROM $rows AS b JOIN $stored AS t ON $is_version WHERE NOT $differ"
        stored, differ = self._load.batch.stored(self._plan.target), self._matcher.differ(self._columns, "b", "t")
        equal = self._sizes(sql(template, rows=rows, stored=stored, is_version=is_version, differ=differ))
        known_rows = {time: self._stored_size(time) for time in again}
        same = {time for time in again if equal.get(time, 0) == sizes[time] == known_rows[time]}
        if not self._load.settings.options.get("restate") and (other := min({*again} - same, default=None)):
            raise InputError(
                f"{self._source.label}: {self._plan.target.label} already has a different snapshot as of {other} "
                f"({counted(known_rows[other], 'row')}; {equal.get(other, 0):,} of these {sizes[other]:,} match it). "
                "Check the time, or pass --restate to replace that snapshot."
            )
        return same

    def _stored_size(self, time: datetime) -> int:
        """An erasure takes rows out of snapshots that are on record."""
        if not self._load.batch.erased:
            return self._log.stored[time].rows
        at = cast(time.isoformat(" "), self._engine.dialect.native("TIMESTAMP"))
        return self._engine.count(where(self._plan.target.name, valid_at(at)))

    @property
    def _nearly_all_changed(self) -> bool:
        counts = self._counts
        return counts.changed >= max(2, 0.9 * (counts.rows_in - counts.repeated - counts.new))

    def _warn_of_a_stamp(self, builder: Scd2Backfill, history: Expr) -> None:
        changed = self._counts.changed
        alone = self._engine.one(changes_by_column(history, builder.matcher, self._columns))
        for col, count in zip(self._columns, alone, strict=True):
            if 2 * (count or 0) >= changed:
                self._source.session.warn(
                    f"Nearly every row changed, and {count:,} of {changed:,} only in {col.name}. If that is a "
                    f"load stamp, start the history again with --ignore '{col.name}', and it will store far less."
                )
