"""A staged batch of events, and the side tables that store earlier events. docs/cdc.md describes their format."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Literal

from sqlglot import exp

from onerow.backends.plan import Plan
from onerow.backends.table import Table
from onerow.commands.cdc.changes import ARRIVAL, DELETE, MOVED, OPERATION, PUT, TRUNCATE, Changes, has
from onerow.incremental.scd2.table import source_columns
from onerow.incremental.settings import CHANGES, Settings
from onerow.incremental.staging import Batch, StagingRequest
from onerow.io.sources import Source
from onerow.rules.identity import Identity
from onerow.rules.timeline import DELETED, HISTORY_COLUMNS, TIME, VALID_FROM, VALID_TO, Matcher, omitted
from onerow.sqlgen.changes import Delete, Insert
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, Part, alias, all_of, any_of, cast, column, count_if, sql, union_all

MOVES = "moves"  # the role of the move log
GIVEN = "_onerow_given"  # a 1 or a 0 for each of the log's columns, in the order that they first appeared
ORIGIN = "_onerow_origin"
ROW, STORED, NEW, TRUNCATED = range(4)  # an event's origin; a ROW of the target counts as its key's oldest event


class EventStore:
    """An event has the log's `columns`, the `marks`, DELETED, ORIGIN, and a flag for each `partial` column."""

    def __init__(self, changes: Changes, plan: Plan, settings: Settings, *, history: bool) -> None:
        self.plan, self.engine, self.history = plan, plan.engine, history
        self._facts, self.table = settings.facts, plan.target.side(CHANGES)
        self.side_tables, self._revised = settings.side_tables, changes.revised
        self.positions = changes.positions
        self.is_first = not plan.target.exists
        self.read_before = self._facts.get("events", 0)  # by earlier runs
        self.batch = batch = self._staged(changes, settings)
        settings.require_intact(batch.columns, self._facts.get("columns", ()))
        tests = [sql("TRUE"), has(OPERATION, PUT), has(OPERATION, TRUNCATE), column(MOVED)]
        tests += [
            sql("$part IS NULL AND $op <> $t", part=part.ref, op=column(OPERATION), t=TRUNCATE) for part in batch.key
        ]
        query = sql("SELECT $counts FROM $rows AS r", counts=[*map(count_if, tests)], rows=batch.source.rows())
        self.count, puts, self.truncates, self.moves, *nulls = self.engine.one(query)
        self._flagged = {batch.column(changes.schema.find(name, "")).name for name in changes.given}
        self._learn_columns(puts > 0)
        nullable = self._extended(
            "nullable", [part.name for part, count in zip(batch.key, nulls, strict=True) if count]
        )
        uncompared = {batch.column(col).name for col in changes.schema if col.name in changes.uncompared}
        compared = tuple(col for col in self.columns if col.name not in uncompared)
        self.matcher = Matcher(Identity(self.engine.dialect, batch.key, compared), False, frozenset(nullable))
        self._facts["truncated"] = self._facts.get("truncated", False) or self.truncates > 0
        self._facts["moved"] = self._facts.get("moved", False) or self.moves > 0
        self._facts["events"] = self.read_before + changes.events

    def _staged(self, changes: Changes, settings: Settings) -> Batch:
        session = self.plan.target.session
        arrival = sql("$arrival + $before + 1", arrival=column(ARRIVAL), before=self.read_before)
        helpers: dict[str, Expr] = {name: column(name) for name in [OPERATION, TIME, MOVED, *self.positions]}
        if not changes.scheme.startswith("order by"):
            helpers[self.positions[-1]] = sql(
                "coalesce($last, $arrival)", last=column(self.positions[-1]), arrival=arrival
            )
        # A replayed key change must lose to its first arrival, when the old key still had its values.
        helpers[ARRIVAL] = cast(sql("CASE WHEN $moved THEN -$n ELSE $n END", moved=column(MOVED), n=arrival), "BIGINT")
        helpers |= {omitted(name): sql("NOT $gives", gives=gives) for name, gives in changes.given.items()}
        added = HISTORY_COLUMNS | dict.fromkeys((VALID_FROM, VALID_TO), changes.bound) if self.history else {}
        ordered = tuple(col for col in changes.schema if col.name in changes.uncompared)
        origin = Source(session, session.local, changes.schema, changes.relation)
        return Batch(origin, self.plan, settings, StagingRequest(changes.key, ordered, helpers=helpers, added=added))

    def _extended(self, fact: Literal["columns", "partial", "nullable"], more: Sequence[str]) -> list[str]:
        self._facts[fact] = names = list(dict.fromkeys([*self._facts.get(fact, ()), *more]))
        return names

    def _learn_columns(self, has_puts: bool) -> None:
        target, before = self.plan.target, list(self._facts.get("columns", ()))
        self._offered = [col.name for col in self.batch.columns]
        stored = source_columns(self.batch.schema) if self.history else self.batch.schema
        # A row that changes its key takes along the columns that the log has never shown.
        unseen = (
            set(stored.names) - target.database.generated_columns(target.name) if self.moves and target.exists else ()
        )
        self._logged = self._extended("columns", self._offered + [name for name in stored.names if name in unseen])
        self.columns = [col for col in stored if col.name in self._logged]
        absent = [name for name in self._logged if name not in self._offered and has_puts]
        late = [name for name in self._logged if before and name not in before]
        ever = self._extended("partial", [*sorted(self._flagged), *absent, *late])
        self.partial = [col.name for col in self.columns if col.name in ever]

    @property
    def moves_values(self) -> bool:
        """Whether a row may have to take omitted values along to a new key."""
        return bool(self.partial and self._facts["moved"])

    @cached_property
    def marks(self) -> list[Column]:
        """What is stored of an event besides its values."""
        names = [OPERATION, *self.positions, ARRIVAL, TIME, *([MOVED] if self.history else [])]
        query = sql("SELECT $names FROM $rows AS r", names=[*map(column, names)], rows=self.batch.source.rows())
        return [*self.engine.describe(query), Column(GIVEN, Kind.TEXT, self.engine.dialect.native("VARCHAR"))]

    @property
    def names(self) -> list[str]:
        """All the columns of an event."""
        plain = [col.name for col in (*self.columns, *self.marks) if col.name not in (GIVEN, MOVED)]
        return [*plain, MOVED, DELETED, ORIGIN, *map(omitted, self.partial)]

    def order(self, *, newest_first: bool) -> list[Expr]:
        """A ROW has no position, and is the oldest."""
        values = [self.engine.dialect.comparable(col.ref, col) for col in self._marks_named([*self.positions, ARRIVAL])]
        return [exp.Ordered(this=value, desc=newest_first, nulls_first=not newest_first) for value in values]

    def _marks_named(self, names: Sequence[str]) -> list[Column]:
        return [col for name in names for col in self.marks if col.name == name]

    def same_position(self, left: str, right: str, prefix: str = "") -> Expr:
        return all_of(sql("$a = $b", a=column(name, left), b=column(prefix + name, right)) for name in self.positions)

    def followed_by(self, events: Expr, others: Expr, *, strictly: bool = False) -> Expr:
        """The `events`, once for each of the `others` that has the same key and a later position, or else the same."""
        later = sql("FALSE" if strictly else "TRUE")
        for col in reversed(self._marks_named(self.positions)):
            ours, theirs = (self.engine.dialect.comparable(column(col.name, side), col) for side in "eo")
            later = sql("$theirs > $ours OR ($theirs = $ours AND $rest)", ours=ours, theirs=theirs, rest=later)
        template = "SELECT e.* FROM $events AS e JOIN $others AS o ON $same WHERE $later"
        return sql(template, events=events, others=others, same=self.matcher.joins("e", "o"), later=later)

    def events(self, rows: Expr, origin: int, values: Mapping[str, Part]) -> Expr:
        """Rows as events. A column that `values` does not give is NULL."""
        full: dict[str, Part] = {col.name: cast(None, col.native) for col in (*self.columns, *self.marks)}
        full |= {MOVED: False, ORIGIN: origin, **dict.fromkeys(map(omitted, self.partial), False), **values}
        full[DELETED] = sql("$operation <> $put", operation=full[OPERATION], put=PUT)
        return sql("SELECT $values FROM $rows AS r", values=[alias(full[name], name) for name in self.names], rows=rows)

    @cached_property
    def incoming(self) -> Expr:
        values: dict[str, Part] = {name: column(name) for name in [*self._offered, MOVED]}
        values |= {col.name: col.ref for col in self.marks}
        for name in self.partial:
            omits = column(omitted(name)) if name in self._flagged else name not in self._offered
            values[omitted(name)] = sql("$omits AND $is_put", omits=omits, is_put=has(OPERATION, PUT))
        return self.events(self.batch.source.rows(), NEW, values)

    @property
    def stored_columns(self) -> list[Column]:
        return [*(self.columns if self.history else self.batch.key), *self.marks]

    @property
    def stored(self) -> Expr:
        return self._read(self.table, self.stored_columns)

    @cached_property
    def move_log(self) -> Expr | None:
        """The events in the side table MOVES, if there is one. See `moves.py`."""
        if MOVES not in self.side_tables:
            return None
        return self.stored_events(self._read(self.plan.target.side(MOVES), [*self.columns, *self.marks]), self.columns)

    def _read(self, table: Table, columns: Sequence[Column]) -> Expr:
        rows, revised = self.batch.stored(table, columns), self._revised
        values = [alias(cast(revised[c.name], c.native), c.name) if c.name in revised else c.ref for c in columns]
        return sql("SELECT $values FROM $rows AS s", values=values, rows=rows) if revised else rows

    def target_rows(self) -> Expr:
        """The target's rows of the batch's keys."""
        return self.among(self.batch.stored(self.plan.target, self.columns), self.keys)

    def earlier_events(self) -> Expr:
        """The stored events of the batch's keys. A table of current rows keeps their values in its rows."""
        stored = self.among(self.stored, self.keys)
        if not self.history:
            values = [column(col.name, "j" if col in self.batch.key else "t") for col in self.columns]
            stored = sql(
                "SELECT $values FROM $stored AS j LEFT JOIN $rows AS t ON $same WHERE $usable",
                values=values + [column(col.name, "j") for col in self.marks],
                stored=stored,
                rows=sql("SELECT *, TRUE AS _onerow_found FROM $rows AS t", rows=self.target_rows()),
                same=self.matcher.joins("j", "t"),
                usable=any_of([has(OPERATION, DELETE, table="j"), column("_onerow_found", "t")]),
            )
        return self.stored_events(stored, self.columns)

    def stored_events(self, rows: Expr, columns: Sequence[Column]) -> Expr:
        values: dict[str, Part] = {col.name: col.ref for col in (*columns, *self.marks)}
        values[MOVED] = sql("coalesce($arrival < 0, FALSE)", arrival=column(ARRIVAL))
        values[ORIGIN] = sql(
            "CASE WHEN $n IS NULL THEN $row ELSE $stored END", n=column(ARRIVAL), row=ROW, stored=STORED
        )
        for name in self.partial:
            template = "$is_put AND substring($given, $index, 1) <> '1'"
            index = self._logged.index(name) + 1
            values[omitted(name)] = sql(template, is_put=has(OPERATION, PUT), given=column(GIVEN), index=index)
        return self.events(rows, STORED, values)

    @cached_property
    def keys(self) -> Expr | None:
        """The keys that the batch affects, with those linked to them by key changes; None if it affects all."""
        if self.is_first or self.truncates:
            return None
        keys = self._distinct_keys(self.batch.source.rows())
        if not self.moves_values:
            return keys
        stored = union_all([self.stored_events(self.stored, self.batch.key), *filter(None, [self.move_log])])
        template = "SELECT * FROM $stored AS j WHERE EXISTS (SELECT 1 FROM $known AS e WHERE $same AND $j <> $e)"
        link = {"same": self.same_position("j", "e"), "j": column(MOVED, "j"), "e": column(MOVED, "e")}
        while True:
            known = union_all([self.incoming, self.among(stored, keys)])
            more = self._distinct_keys(union_all([known, sql(template, stored=stored, known=known, **link)]))
            if self.engine.count(more) == self.engine.count(keys):
                return keys
            keys = more

    def _distinct_keys(self, rows: Expr) -> Expr:
        return self.plan.materialize(self._keys_of(rows), "keys")

    def _keys_of(self, rows: Expr) -> Expr:
        pairs = zip(self.matcher.parts(), self.batch.key, strict=True)
        parts = [alias(cast(value, part.native), part.name) for value, part in pairs]
        template = "SELECT DISTINCT $parts FROM $rows AS r WHERE $has_key"
        return sql(template, parts=parts, rows=rows, has_key=has(OPERATION, PUT, DELETE))

    def among(self, rows: Expr, keys: Expr | None) -> Expr:
        if keys is None:
            return rows
        template = "SELECT * FROM $rows AS t WHERE EXISTS (SELECT 1 FROM $keys AS b WHERE $same)"
        return sql(template, rows=rows, keys=keys, same=self.matcher.joins("t", "b"))

    def not_among(self, rows: Expr, keys: Expr) -> Expr:
        template = "SELECT * FROM $rows AS t WHERE NOT EXISTS (SELECT 1 FROM $keys AS b WHERE $same)"
        return sql(template, rows=rows, keys=keys, same=self.matcher.joins("t", "b"))

    def with_truncates(self, earlier: Sequence[Expr]) -> Expr:
        """The batch's events and earlier ones, with each truncate as a delete of each of their keys."""
        events = union_all([self.incoming, *earlier])
        if not self._facts["truncated"]:
            return events
        keyed = self.plan.materialize(
            sql("SELECT * FROM $e AS e WHERE $keyed", e=events, keyed=has(OPERATION, PUT, DELETE)), "keyed"
        )
        marks = [column(col.name, "c") for col in self.marks if col.name != GIVEN]
        template = "SELECT k.*, $marks FROM $keys AS k CROSS JOIN $truncates AS c"
        pairs = sql(template, marks=marks, keys=self._keys_of(keyed), truncates=self._truncates)
        values: dict[str, Part] = {col.name: col.ref for col in (*self.batch.key, *self.marks)}
        deletes = self.events(pairs, TRUNCATED, values | {OPERATION: DELETE})
        return union_all([sql("SELECT * FROM $keyed", keyed=keyed), deletes])

    @cached_property
    def _truncates(self) -> Expr:
        """Each truncate once. A table of current rows needs only the last."""
        both = union_all([self.incoming, self.stored_events(self.stored, ())])
        group = [*map(column, self.positions)] if self.history else [column(OPERATION)]
        rows = sql("SELECT * FROM $both AS e WHERE $is_truncate", both=both, is_truncate=has(OPERATION, TRUNCATE))
        return self.plan.materialize(self.newest(rows, group), "truncates")

    def newest(self, events: Expr, group: Sequence[Expr]) -> Expr:
        template = """SELECT $names FROM (SELECT *, row_number() OVER (PARTITION BY $group ORDER BY $order) AS _onerow_n
                                          FROM $events AS e) AS e WHERE _onerow_n = 1"""
        order = self.order(newest_first=True)
        return sql(template, names=[*map(column, self.names)], group=group, order=order, events=events)

    def without_replays(self, events: Expr) -> Expr:
        flags = [OPERATION, *self.positions, *map(omitted, self.partial)]
        return self.newest(events, [*self.matcher.parts(), *map(column, flags)])

    def save(self, events: Expr) -> None:
        """Replace the stored events of the batch's keys."""
        template, own = "SELECT * FROM $rows AS e WHERE $own", has(ORIGIN, STORED, NEW)
        parts = [events, self._truncates] if self.truncates else [events]
        self.write(CHANGES, self.stored_columns, *(sql(template, rows=rows, own=own) for rows in parts))

    def write(self, role: str, columns: Sequence[Column], *events: Expr) -> None:
        table = self.plan.target.side(role)
        self.side_tables.add(role)
        self.batch.define(table, columns)
        self.delete_keys(table.name)
        digits = [
            sql("CASE WHEN $omits THEN '0' ELSE '1' END", omits=column(omitted(name))) if name in self.partial else "1"
            for name in self._logged
        ]
        given = sql("concat($digits)", digits=digits) if self.partial else "".join(map(str, digits))
        values = [given if col.name == GIVEN else col.ref for col in columns]
        for rows in events:
            query = sql("SELECT $values FROM $rows AS e", values=values, rows=rows)
            self.plan.changes.rows.append(Insert(table.name, [col.name for col in columns], query))

    def delete_keys(self, table: exp.Table, expected: int | None = None) -> None:
        """Delete a table's rows of the batch's keys."""
        if self.keys is not None:
            self.plan.changes.rows.append(Delete(table, self.matcher.joins("t", "b"), self.keys, expected))
        elif not self.is_first:
            self.plan.changes.rows.append(Delete(table, expected=expected))
