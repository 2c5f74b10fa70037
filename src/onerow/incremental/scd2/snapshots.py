"""Takes full snapshots into a history, storing only what changed."""

from dataclasses import dataclass, replace
from datetime import datetime

from onerow.backends.state import SNAPSHOT, Document
from onerow.core.errors import InputError, counted, listed
from onerow.incremental.job import Job, guard_shrinking
from onerow.incremental.scd2.append import Scd2Append
from onerow.incremental.scd2.table import current_apart, source_columns
from onerow.ranking import evidence
from onerow.ranking.groups import DuplicateGroups, key_stats
from onerow.rules import snapshot
from onerow.rules.classify import TIE, Rule, classify
from onerow.rules.snapshot import Scd2Backfill
from onerow.rules.timeline import HISTORY_COLUMNS, TIME, Matcher, valid_at
from onerow.sqlgen.changes import Delete, Insert
from onerow.sqlgen.trees import Expr, alias, all_of, cast, column, sql


@dataclass
class SnapshotCounts:
    """Each input row is new, changed, unchanged or repeated."""

    rows_in: int = 0
    new: int = 0
    changed: int = 0
    unchanged: int = 0
    repeated: int = 0
    inactive: int = 0  # keys that left
    blank_keys: int = 0
    versions_added: int = 0


class Snapshotting:
    def __init__(self, job: Job, columns_at: dict[datetime, set[str]], stated: datetime | None) -> None:
        """`columns_at` names the columns of the snapshots that may lack some of the batch's."""
        self._job, self._plan, self._engine, self._source = job, job.plan, job.plan.engine, job.batch.source
        self._options, self._columns_at, self._stated = job.settings.options, columns_at, stated
        self._columns = source_columns(job.batch.schema).columns
        self._known = {datetime.fromisoformat(name): facts for name, facts in job.plan.state.all(SNAPSHOT).items()}
        self.counts = SnapshotCounts()
        # Against the history, a column that the batch lacks is NULL.
        self._identity = replace(job.identity, compared=self._columns)
        self._matcher = Matcher(self._identity, blanks=False, nullable=frozenset())  # until the batch is read

    def run(self) -> SnapshotCounts:
        counts, facts = self.counts, self._job.settings.facts
        times = [self._stated] if self._stated else list(self._sizes(self._source.rows()))
        follows_all = len(times) == 1 and self._known and times[0] > max(self._known)
        # Nearly always each key is whole and comes once, and the comparison with the history proves that on the way.
        is_plain = follows_all and not (facts.get("blank_keys") or facts.get("null_keys"))
        if not (is_plain and self._follow(self._source.rows(), times[0], proved=False)):
            rows = self._one_row_a_key()
            if not (follows_all and self._follow(rows, times[0], proved=True)):
                stated = self._stated and {self._stated: counts.rows_in - counts.repeated}
                self._splice(rows, stated or self._sizes(rows))
        counts.unchanged = counts.rows_in - counts.repeated - counts.new - counts.changed
        return counts

    def _sizes(self, rows: Expr) -> dict[datetime, int]:
        return dict(
            self._engine.fetch(
                sql("SELECT $time, count(*) FROM $rows AS r GROUP BY $time", time=column(TIME), rows=rows)
            )
        )

    def _whole(self, rows: Expr) -> Expr:
        """With NULL for the history's columns that the batch lacks."""
        given = {col.name for col in self._job.batch.columns}
        values = [c.ref if c.name in given else alias(cast(None, c.native), c.name) for c in self._columns]
        return sql("SELECT $values, $time FROM $rows AS r", values=values, time=column(TIME), rows=rows)

    def _one_row_a_key(self) -> Expr:
        self._job.batch.steady()
        rule = Rule(replace(self._identity, compared=self._job.batch.columns), self._job.order, within=(column(TIME),))
        best = DuplicateGroups(self._source, rule, self._source.rows(), self._plan.materialize)
        self.counts.rows_in, self.counts.blank_keys = best.stats.rows, best.stats.blank_keys
        self._matcher = replace(best.stats.matcher, identity=self._identity)
        self._job.settings.facts["null_keys"] = bool(self._matcher.nullable)
        if not best.stats.rows:
            guard_shrinking(self._source.label, 0, 0, self._options.get("max_shrink"))
        if best.ties and rule.order.forbids_ties(by_position=False):
            raise self._conflict(rule, best.ties)
        if best.ties:
            self._source.session.warn(
                f"{counted(best.ties, 'key has', 'keys have')} differing rows with the same {listed(rule.order.names)}."
            )
        self.counts.repeated = best.lost
        return best.kept()

    def _conflict(self, rule: Rule, ties: int) -> InputError:
        key = [column(TIME), *(part.ref for part in rule.identity.key)]
        template = "SELECT $key FROM $rows AS c WHERE $tie ORDER BY $key LIMIT $most"
        classified = classify(self._source.rows(), rule, [*key], blanks=self._matcher.blanks)
        found = self._engine.fetch(sql(template, key=key, rows=classified, tie=column(TIE), most=evidence.SAMPLES + 1))
        samples = listed(
            (evidence.key_text(values) for time, *values in found if time == found[0][0]), evidence.SAMPLES
        )
        return InputError(
            f"{self._source.label}: {counted(ties, 'key has', 'keys have')} differing rows within one snapshot "
            f"({listed(part.name for part in rule.identity.key)} {samples}, as of {found[0][0]}).\n"
            "Add --order-by with a column that says which row stands, or add the columns that the key lacks."
        )

    def _follow(self, rows: Expr, time: datetime, *, proved: bool) -> bool:
        """False, with nothing planned, if a key repeats; or, unless the matcher is `proved`, is blank or holds NULL."""
        counts, found = self.counts, Scd2Append(self._job, self._whole(rows), self._matcher, self._columns)
        if not proved:
            if key_stats(self._source, self._identity, found.arrivals).matcher != self._matcher:
                return False
            counts.rows_in = found.size
        if found.has_repeats():
            return False
        self._admit({time: found.size})
        splice = self._splice_of([time])
        counts.new, counts.inactive = found.came - found.changed, found.ending - found.changed
        counts.changed, counts.versions_added = found.changed, found.came
        if found.ending:
            self._plan.changes.rows += found.closing(splice.at(time), splice.matcher)
        if found.came:
            self._insert(splice.beginning(found.arrivals))
        if self._nearly_all_changed:
            self._warn_of_a_stamp(splice, splice.history(self._whole(rows), found.current))
        return True

    def _splice(self, rows: Expr, sizes: dict[datetime, int]) -> None:
        rows = self._whole(rows)
        if resent := self._already_loaded(rows, sizes):
            sizes = {time: size for time, size in sizes.items() if time not in resent}
        if not sizes:
            return
        self._admit(sizes)
        splice = self._splice_of(sorted(sizes))
        if resent:
            rows = sql(
                "SELECT * FROM $rows AS r WHERE $time IN ($times)",
                rows=rows,
                time=column(TIME),
                times=[*map(splice.at, sizes)],
            )
        stored = self._job.batch.stored(self._plan.target)
        affected = sql("SELECT * FROM $stored AS s WHERE $affected", stored=stored, affected=splice.is_affected())
        self._write(splice, rows, affected)

    def _splice_of(self, times: list[datetime]) -> Scd2Backfill:
        """Call after `_admit`, which notes whether any key, stored or arriving, is blank."""
        matcher = Matcher(self._identity, self._job.settings.facts["blank_keys"])
        return Scd2Backfill(matcher, self._columns, times, self._known)

    def _already_loaded(self, rows: Expr, sizes: dict[datetime, int]) -> set[datetime]:
        """The snapshots that the history holds just as they are. One that it holds otherwise needs --restate."""
        again = sorted(sizes.keys() & self._known.keys())
        if not again:
            return set()
        held = all_of([self._matcher.joins("b", "t"), valid_at(column(TIME, "b"), "t")])
        template = "SELECT b.* FROM $rows AS b JOIN $stored AS t ON $held WHERE NOT $differ"
        stored, differ = self._job.batch.stored(self._plan.target), self._matcher.differ(self._columns, "b", "t")
        equal = self._sizes(sql(template, rows=rows, stored=stored, held=held, differ=differ))
        same = {time for time in again if equal.get(time, 0) == sizes[time] == self._known[time]["rows"]}
        if not self._options.get("restate") and (other := next((time for time in again if time not in same), None)):
            raise InputError(
                f"{self._source.label}: {self._plan.target.label} already has a different snapshot as of {other} "
                f"({counted(self._known[other]['rows'], 'row')}; {equal.get(other, 0):,} of "
                f"these {sizes[other]:,} match it). "
                "Check the time, or pass --restate to replace that snapshot."
            )
        return same

    def _admit(self, sizes: dict[datetime, int]) -> None:
        """Check each snapshot against the one before it, and enter it in the state."""
        given = {col.name for col in self._job.batch.columns}
        arriving: dict[datetime, Document] = {
            time: {"rows": size, "columns": sorted(self._columns_at.get(time, given))} for time, size in sizes.items()
        }
        before = None
        for time, facts in sorted((self._known | arriving).items()):
            if time in arriving:
                place = f"{self._source.label} as of {time}"
                # A restated snapshot answers to the one it replaces, if it is the first.
                self._check(place, facts, before or self._known.get(time))
                self._plan.state.put(SNAPSHOT, facts, time.isoformat())
            before = facts
        self._job.settings.facts["blank_keys"] = self._matcher.blanks or self._job.settings.facts.get(
            "blank_keys", False
        )

    def _check(self, place: str, facts: Document, before: Document | None) -> None:
        guard_shrinking(place, before["rows"] if before else 0, facts["rows"], self._options.get("max_shrink"))
        vanished = [name for name in (before or facts)["columns"] if name not in facts["columns"]]
        if vanished and not self._options.get("allow_missing_columns"):
            raise InputError(
                f"{place}: it lacks {listed(vanished)}, which the snapshot before it has. "
                "Check the export, or pass --allow-missing-columns to store NULL there."
            )

    def _write(self, splice: Scd2Backfill, rows: Expr, affected: Expr) -> None:
        plan, counts = self._plan, self.counts
        self._source.session.step("Building versions")
        history = splice.history(rows, affected)
        has_past = bool(splice.stored) or len(splice.arriving) > 1
        history = plan.materialize(history, "versions") if has_past else history
        versions, counts.new, counts.changed, counts.inactive = self._engine.one(splice.tally(history))
        replaced = self._engine.count(affected)
        counts.versions_added = versions - replaced
        if replaced:
            plan.changes.rows.append(Delete(plan.target.name, splice.is_affected("t")))
        if versions:
            self._insert(current_apart(history) if has_past else history)
        if self._nearly_all_changed:
            self._warn_of_a_stamp(splice, history)

    def _insert(self, history: Expr) -> None:
        names = [*(col.name for col in self._columns), *HISTORY_COLUMNS]
        order = self._engine.dialect.insertion_order(self._job.batch.layout)
        template = "SELECT $names FROM $history AS h ORDER BY $order"
        query = sql(template, names=[*map(column, names)], history=history, order=order)
        self._plan.changes.rows.append(Insert(self._plan.target.name, names, query))

    @property
    def _nearly_all_changed(self) -> bool:
        counts = self.counts
        return counts.changed >= max(2, 0.9 * (counts.rows_in - counts.repeated - counts.new))

    def _warn_of_a_stamp(self, splice: Scd2Backfill, history: Expr) -> None:
        counts = self.counts
        alone = self._engine.one(snapshot.changes_by_column(history, splice.matcher, self._columns))
        for found, count in zip(self._columns, alone, strict=True):
            if 2 * (count or 0) >= counts.changed:
                self._source.session.warn(
                    f"Nearly every row changed, and {count:,} of {counts.changed:,} only in {found.name}. If that is a "
                    f"load stamp, start the history again with --ignore '{found.name}', and it will store far less."
                )
