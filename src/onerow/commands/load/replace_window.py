"""The replace-window mode: a batch replaces the stored rows of its days."""

from dataclasses import dataclass
from datetime import date

from onerow.commands.load.rejects import refuse_lost_rows
from onerow.commands.load.replace import refuse_if_referenced, refuse_missing_columns
from onerow.core.errors import InputError, counted, listed, shown
from onerow.incremental.batch_load import GUARDED_ROWS, BatchLoad, Counts
from onerow.incremental.settings import RANGES
from onerow.io.sources import Source
from onerow.io.tables import table_source
from onerow.ranking.evidence import key_text
from onerow.rules import partitions
from onerow.rules.batches import Batches, window_value
from onerow.rules.classify import Rule, classify, with_outcome
from onerow.rules.identity import ALL_FILES, Order
from onerow.rules.relations import all_equal, first_rows, is_null, negated, select, semi_join, where
from onerow.sqlgen.changes import Delete, Insert
from onerow.sqlgen.schema import MOMENTS, Column, Kind, Schema
from onerow.sqlgen.trees import Expr, alias, all_of, any_of, call, cast, column, qualified, sorted_by, sql, union_all

_FIRST, _LAST, _IS_NEW = "_onerow_first", "_onerow_last", "_onerow_is_new"


def replace_window(load: BatchLoad) -> Counts:
    return _WindowReplacement(load).replace()


@dataclass(frozen=True)
class _Days:
    first: date
    last: date

    @property
    def bounds(self) -> list[Expr]:
        return [cast(day.isoformat(), "DATE") for day in (self.first, self.last)]

    def include(self, day: Expr) -> Expr:
        return sql("$day BETWEEN $first AND $last", day=day, first=self.bounds[0], last=self.bounds[1])


class _WindowReplacement:
    def __init__(self, load: BatchLoad) -> None:
        self._load, self._plan, self._engine = load, load.plan, load.engine
        self._source, options = load.source, load.settings.options
        self._columns = self._source.schema.pick(options["window"], "--window")
        self._values = [window_value(self._source, col) for col in self._columns]
        self._labels = [f"_onerow_window_{index}" for index in range(len(self._values))]
        self._days = _stated_days(options.get("from_"), options.get("to"))
        pairs, comparable = zip(self._columns, self._values, strict=True), self._engine.dialect.comparable
        self._plain = [col for col, value in pairs if value == comparable(col.ref, col)]  # not reduced to days
        # A stated range also clears the days that the batch lacks.
        self._stored = load.batch.stored(self._plan.target, near=[] if self._days else self._plain)
        names = [name.removesuffix(":desc") for name in load.order.names]
        if any(not self._source.schema.get(name) for name in names):
            raise InputError(
                "--mode replace-window compares a batch with the stored one, so --order-by must name columns."
            )
        self._order_columns = self._source.schema.pick(names, "--order-by")
        self._in_range = self._partitions()
        if self._in_range:
            self._stored = where(self._stored, self._in_range)
        if self._engine.bills_reads and self._plan.target.exists:  # to count them, back them up, and delete them
            self._engine.require_affordable(3 * [self._stored])

    def _partitions(self) -> Expr | None:
        """Where the table is partitioned by a window column, the partitions that the batch may replace."""
        target = self._plan.target
        by = target.schema.get(target.database.partition_column(target.name) or "") if target.exists else None
        if by is None or by not in self._columns or (self._days and by.kind not in MOMENTS):
            return None
        if self._days:
            ranges = [(self._days.first.isoformat(), self._days.last.isoformat())]
        else:
            ranges = self._engine.fetch(partitions.ranges(self._engine.dialect, by, self._source.rows()))
        return partitions.within(by, partitions.whole_days(by, ranges))

    def replace(self) -> Counts:
        load, engine, rows = self._load, self._engine, self._source.rows()
        total = engine.count(rows)
        if not total:
            return self._clear()
        self._check_values()
        newest = self._plan.materialize(self._newest_batches(), "newest") if load.batch_col else rows
        windows = self._plan.materialize(self._windows_to_replace(newest), "windows")
        same = all_of(
            engine.dialect.joins(qualified(value, "t"), column(label, "b"), nulls=False)
            for value, label in zip(self._values, self._labels, strict=True)
        )
        fresh, outdated = semi_join(newest, windows, same), semi_join(self._stored, windows, same)
        relations = [newest, fresh, outdated, *([self._stored] if self._in_range else [])]
        sizes = [sql("(SELECT count(*) FROM $rows AS r)", rows=relation) for relation in relations]
        kept, inserted, replaced, *sizes_in_range = map(int, engine.one(sql("SELECT $sizes", sizes=sizes)))
        if replaced:
            refuse_lost_rows(load, outdated, fresh)
            self._guard_each_window(outdated, fresh, replaced)
            load.guard_shrinking(replaced, inserted or 1)
            refuse_if_referenced(load)
            # Whole partitions are dropped unread, if the condition holds nothing but constants.
            in_range = self._in_range and qualified(self._in_range, "t")
            hit, using = (in_range, None) if sizes_in_range == [replaced] else (all_of([in_range, same]), windows)
            self._plan.changes.rows.append(Delete(self._plan.target.name, hit, using, replaced))
        if inserted:
            refuse_missing_columns(load, outdated, fresh)
        counts = Counts(rows_in=total, stale=kept - inserted, repeated=total - kept, replaced=replaced)
        if kept > inserted or load.batch.erased:
            newest = self._plan.materialize(load.batch.erased.without(self._source, fresh), "fresh")
        counts.inserted = engine.count(newest) if load.batch.erased else inserted
        counts.suppressed = inserted - counts.inserted
        load.batch.insert(load.values, newest, counts.inserted)
        self._record_stated_days()
        return counts

    def _guard_each_window(self, outdated: Expr, fresh: Expr, replaced: int) -> None:
        """A stated day that the batch lacks is cleared on purpose, so only the windows that it has are checked."""
        if replaced < GUARDED_ROWS or self._load.max_shrink == 1:
            return
        printed = [
            self._engine.dialect.text(col.ref if col in self._plain else value)
            for col, value in zip(self._columns, self._values, strict=True)
        ]
        names = [f"{label}_text" for label in self._labels]
        values = [*map(alias, self._values, self._labels), *map(alias, printed, names)]
        template = "SELECT $values, $old AS was, $new AS becomes FROM $rows AS r"
        sides = [sql(template, values=values, old=n, new=1 - n, rows=rows) for n, rows in enumerate([fresh, outdated])]
        query = sql(
            """SELECT * FROM (SELECT sum(was) AS n_old, sum(becomes) AS n_new, $texts FROM $sides AS s
                              GROUP BY $labels) AS w
               WHERE n_old >= $guarded AND n_new > 0 ORDER BY CAST(n_new AS DOUBLE) / n_old, 3 LIMIT 1""",
            texts=[alias(call("min", column(name)), name) for name in names],
            labels=[*map(column, self._labels)],
            sides=union_all(sides),
            guarded=GUARDED_ROWS,
        )
        for before, after, *window in self._engine.fetch(query):
            part = f"for {listed(col.name for col in self._columns)} {key_text(window)}"
            self._load.guard_shrinking(int(before), int(after), part)

    def _clear(self) -> Counts:
        if self._days is None:
            self._load.guard_shrinking(0, 0)
            return Counts()
        target = self._plan.target
        if not target.exists or not self._engine.count(self._stored):
            return Counts()
        # An empty file says nothing of how its days are written.
        day = window_value(table_source(target), target.schema.find(self._columns[0].name, "--window"))
        self._require_days(target.name, day)
        if replaced := self._engine.count(where(target.name, self._in_range or self._days.include(day))):
            refuse_lost_rows(self._load, self._stored, self._source.rows())
            refuse_if_referenced(self._load)
            is_within = qualified(self._in_range or self._days.include(day), "t")
            self._plan.changes.rows.append(Delete(target.name, is_within, expected=replaced))
        return Counts(replaced=replaced)

    def _check_values(self) -> None:
        source, name = self._source, self._columns[0].name
        missing = any_of(map(is_null, self._values))
        if count := self._engine.count(where(source.rows(), missing)):
            raise InputError(
                f"{source.place_of(missing)}: the window ({', '.join(col.name for col in self._columns)}) is empty in "
                f"{counted(count, 'row')}, which no later load could replace. Fill it in, or leave such rows out "
                "with --where."
            )
        if self._days is None:
            return
        self._require_days(source.relation, self._values[0])
        outside = negated(self._days.include(self._values[0]))
        query = sql("SELECT * FROM $days AS d LIMIT 1", days=select({"day": self._values[0]}, source.rows(), outside))
        for (day,) in self._engine.fetch(query):
            raise InputError(
                f"{source.place_of(outside)}: {name} {shown(day)} is outside --from {self._days.first} --to "
                f"{self._days.last}. Widen the range, or leave such rows out with --where."
            )

    def _require_days(self, rows: Expr, value: Expr) -> None:
        (described,) = self._engine.describe(select([value], rows))
        if described.kind is not Kind.DATE or len(self._columns) > 1:
            raise InputError("--from and --to are days, so --window must be one column of dates or times.")

    def _newest_batches(self) -> Expr:
        load, source = self._load, self._source
        batches = Batches.of(source, load.batch_col or ALL_FILES)
        if not load.order.terms:
            batches.require_dated(source.label)
        rule = Rule(load.identity, load.order, batches, self._columns, tuple(self._values))
        columns: list[Expr] = [*source.schema.refs]
        return with_outcome(classify(source.rows(), rule, columns, blanks=False), columns, kept=True)

    def _windows_to_replace(self, newest: Expr) -> Expr:
        """The windows that the batch has or states, less those whose stored rows are newer."""
        labels, refs = [*map(column, self._labels)], [col.ref for col in self._order_columns]
        values = [*map(alias, self._values, self._labels)]

        def orders(rows: Expr, is_new: bool, condition: Expr | bool = True) -> Expr:
            template = "SELECT DISTINCT $values, $refs FROM $rows AS t WHERE $wanted"
            return sql(template, values=values, refs=[*refs, alias(is_new, _IS_NEW)], rows=rows, wanted=condition)

        ours = orders(newest, True)
        if self._days:  # a stated day that is stored but not in the batch competes with the batch's newest order
            template = """SELECT DISTINCT $day, $refs FROM (SELECT DISTINCT $value FROM $stored AS t WHERE $within) AS d
                          CROSS JOIN $best AS o WHERE $day NOT IN (SELECT $day FROM $ours AS c)"""
            emptied = sql(
                template,
                day=labels[0],
                refs=[*refs, alias(True, _IS_NEW)],
                value=values[0],
                stored=self._stored,
                within=self._days.include(self._values[0]),
                best=self._best_row(),
                ours=ours,
            )
            ours = union_all([ours, emptied])
        if not refs:
            return sql("SELECT DISTINCT $labels FROM $ours AS c", labels=labels, ours=ours)
        ours = self._plan.materialize(ours, "orders")
        pairs = zip(self._values, self._labels, strict=True)
        same = all_equal((qualified(value, "t"), column(label, "c")) for value, label in pairs)
        is_ours = sql("EXISTS (SELECT 1 FROM $ours AS c WHERE $same)", ours=ours, same=same)
        theirs = [orders(self._stored, False, is_ours)]
        if RANGES in self._load.settings.side_tables and len(labels) == 1:
            template = """SELECT $day, $refs FROM $ranges AS g JOIN (SELECT DISTINCT $day FROM $ours AS c) AS d
                          ON $day BETWEEN _onerow_first AND _onerow_last"""
            ranges = self._load.batch.stored(self._plan.target.side(RANGES), self._range_columns())
            theirs.append(sql(template, day=labels[0], refs=[*refs, alias(False, _IS_NEW)], ranges=ranges, ours=ours))
        every = self._plan.materialize(union_all([where(ours), *theirs]), "orders")
        both = Source(self._source.session, self._engine, Schema(self._order_columns, self._plan.target.label), every)
        order = Order.of(both, self._load.settings.options)
        best = [*order.merit(), sorted_by(column(_IS_NEW), descending=True)]
        return select(labels, first_rows(every, labels, best), column(_IS_NEW))

    def _best_row(self) -> Expr:
        refs: list[Expr] = [col.ref for col in self._order_columns] or [alias(1, "_onerow_one")]
        template = "SELECT $refs FROM $rows AS r ORDER BY $best LIMIT 1"
        return sql(template, refs=refs, rows=self._source.rows(), best=self._load.order.merit())

    def _range_columns(self) -> list[Column]:
        days = [Column(name, Kind.DATE, self._engine.dialect.native("DATE")) for name in (_FIRST, _LAST)]
        return [*days, *self._order_columns]

    def _record_stated_days(self) -> None:
        """A day that the batch left empty has no row to say how new that batch was."""
        if self._days is None or not self._order_columns:
            return
        table, columns = self._plan.target.side(RANGES), self._range_columns()
        self._load.settings.side_tables.add(RANGES)
        self._load.batch.define(table, columns)
        bounds = map(alias, self._days.bounds, (_FIRST, _LAST))
        row = select([*bounds, *(col.ref for col in self._order_columns)], self._best_row())
        self._plan.changes.rows.append(Insert(table.name, [col.name for col in columns], row, 1))


def _stated_days(first: object, last: object) -> _Days | None:
    if first is None and last is None:
        return None
    try:
        days = _Days(date.fromisoformat(str(first)), date.fromisoformat(str(last)))
    except ValueError:
        raise InputError("--from and --to go together, each a day such as 2026-01-31.") from None
    if days.first > days.last:
        raise InputError(f"--from {days.first} is after --to {days.last}. Swap them.")
    return days
