"""A staged batch of events, and the side tables that store earlier events. docs/cdc.md describes their format."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Literal

from sqlglot import exp

from onerow.backends.plan import Plan
from onerow.commands.cdc.changes import ARRIVAL, DELETE, MOVED, OPERATION, PUT, TRUNCATE, WHOLE, Changes, operation_is
from onerow.incremental.scd2.table import source_columns
from onerow.incremental.settings import CHANGES, Settings
from onerow.incremental.staging import Batch
from onerow.io.sources import Source
from onerow.ranking import evidence
from onerow.rules import relations
from onerow.rules.identity import Identity
from onerow.rules.relations import all_equal, first_of, first_rows, is_null, select, where, with_columns
from onerow.rules.timeline import DELETED, HISTORY_COLUMNS, TIME, VALID_FROM, VALID_TO, Matcher, completed, omitted
from onerow.sqlgen.changes import Delete, Insert
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, Part, alias, all_of, any_of, call, cast, column, sql, union_all

MOVES = "moves"  # the role of the move log
GIVEN = "_onerow_given"  # a 1 or a 0 for each of the log's columns, in the order that they first appeared
_WHOLE_MARK = "+"  # ends GIVEN if the event is WHOLE
ORIGIN = "_onerow_origin"
ROW, STORED, NEW, TRUNCATED = range(4)  # an event's origin; a ROW of the target counts as its key's oldest event


def origin_is(*origins: int) -> Expr:
    return sql("$column IN ($origins)", column=column(ORIGIN), origins=origins)


def is_new_key() -> Expr:
    """Whether an event was the put of a key change. Unlike MOVED, this is always stored."""
    return sql("coalesce($arrival < 0, FALSE)", arrival=column(ARRIVAL))


class EventStore:
    """An event has the log's `columns`, its `metadata`, DELETED, ORIGIN, and a flag for each `partial` column."""

    def __init__(self, changes: Changes, plan: Plan, settings: Settings, *, history: bool) -> None:
        self.plan, self.engine, self.history = plan, plan.engine, history
        self.positions, self._revised = changes.positions, changes.revised
        self.whole = [WHOLE] if changes.whole_rows else []  # the flag's name, if events have it
        self._facts, self._side_tables = settings.facts, settings.side_tables
        self.is_first = not plan.target.exists
        self.read_before = self._facts.get("events", 0)  # by earlier runs
        self.batch = batch = self._staged(changes, settings)
        settings.require_intact(batch.columns, self._facts.get("columns", ()))
        if batch.suppressed:
            self._suppress_new_keys()
        tests = [sql("TRUE"), operation_is(PUT), operation_is(TRUNCATE), column(MOVED)]
        tests += [all_of([is_null(part.ref), operation_is(PUT, DELETE)]) for part in batch.key]
        self.count, puts, self.truncates, self.moves, *nulls = self.engine.one(relations.count_each(batch.rows, tests))
        self._flagged = {batch.column(changes.schema.find(name, "")).name for name in changes.partial}
        self._learn_columns(puts > 0)
        nullable = self._extended("nullable", [part.name for part, n in zip(batch.key, nulls, strict=True) if n])
        uncompared = {batch.column(col).name for col in changes.uncompared}
        compared = tuple(col for col in self.columns if col.name not in uncompared)
        self.matcher = Matcher(Identity(self.engine.dialect, batch.key, compared), False, frozenset(nullable))
        self._facts["truncated"] = self._facts.get("truncated", False) or self.truncates > 0
        self._facts["moved"] = self._facts.get("moved", False) or self.moves > 0
        self._facts["events"] = self.read_before + changes.events

    def _staged(self, changes: Changes, settings: Settings) -> Batch:
        session, last = self.plan.target.session, self.positions[-1]
        arrival = sql("$arrival + $before + 1", arrival=column(ARRIVAL), before=self.read_before)
        carried = [OPERATION, TIME, MOVED, *self.positions, *self.whole, *map(omitted, changes.partial)]
        helpers: dict[str, Expr] = {name: column(name) for name in carried}
        if not changes.scheme.startswith("order by"):
            helpers[last] = call("coalesce", column(last), arrival)
        # A replayed key change must lose to its first arrival, when the old key still had its values.
        helpers[ARRIVAL] = cast(sql("CASE WHEN $moved THEN -$n ELSE $n END", moved=column(MOVED), n=arrival), "BIGINT")
        added = HISTORY_COLUMNS | dict.fromkeys((VALID_FROM, VALID_TO), changes.time_type) if self.history else {}
        origin = Source(session, session.local, changes.schema, changes.relation)
        return Batch(origin, self.plan, settings, changes.key, ordered=changes.uncompared, helpers=helpers, added=added)

    def _suppress_new_keys(self) -> None:
        """When an erased key changes, its row would come back under the new key, so that is erased too."""
        batch, same_position = self.batch, self.same_position("t", "b")
        identity = Identity(self.engine.dialect, batch.key, ())
        same_key = Matcher(identity, blanks=False).joins("t", "b")
        deletes, new_keys = where(batch.delivered, operation_is(DELETE)), list[Expr]()
        # Where many rows are deleted at one position, nothing tells which of them a new key comes from.
        deletes = with_columns(deletes, {"_onerow_deletes": relations.over("count(*)", [*map(column, self.positions)])})
        while True:
            erased = relations.anti_join(where(deletes, sql("_onerow_deletes = 1")), batch.rows, same_key)
            moved = relations.semi_join(where(batch.rows, column(MOVED)), erased, same_position)
            moved = self.plan.materialize(moved, "moved")
            if not batch.keep_only(relations.anti_join(batch.rows, moved, same_key)):
                break
            new_keys.append(where(moved))
        if new_keys:
            batch.erased.add(identity, union_all(new_keys))

    def _extended(self, fact: Literal["columns", "partial", "nullable"], more: Sequence[str]) -> list[str]:
        self._facts[fact] = names = list(dict.fromkeys([*self._facts.get(fact, ()), *more]))
        return names

    def _learn_columns(self, has_puts: bool) -> None:
        target, before = self.plan.target, list(self._facts.get("columns", ()))
        self._offered = [col.name for col in self.batch.columns]
        stored = source_columns(self.batch.schema) if self.history else self.batch.schema
        self._logged = self._extended("columns", self._offered)
        if self.moves and target.exists:  # a row that changes its key takes along the columns that the log never shows
            generated = target.database.generated_columns(target.name)
            self._logged = self._extended("columns", [name for name in stored.names if name not in generated])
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
    def metadata(self) -> list[Column]:
        """What is stored of an event besides its values."""
        names = [OPERATION, *self.positions, ARRIVAL, TIME, *([MOVED] if self.history else [])]
        described = self.engine.describe(select(map(column, names), self.batch.rows))
        return [*described, Column(GIVEN, Kind.TEXT, self.engine.dialect.native("VARCHAR"))]

    @property
    def names(self) -> list[str]:
        """All the columns of an event."""
        plain = [col.name for col in (*self.columns, *self.metadata) if col.name not in (GIVEN, MOVED)]
        return [*plain, MOVED, DELETED, ORIGIN, *self.whole, *map(omitted, self.partial)]

    # The order of events

    def _position(self, table: str | None = None) -> list[Expr]:
        comparable = self.engine.dialect.comparable
        return [comparable(column(col.name, table), col) for col in self.metadata if col.name in self.positions]

    def order(self, *, newest_first: bool) -> list[Expr]:
        """A ROW has no position, and is the oldest."""
        values = [*self._position(), column(ARRIVAL)]
        return [exp.Ordered(this=value, desc=newest_first, nulls_first=not newest_first) for value in values]

    def same_position(self, left: str, right: str, prefix: str = "") -> Expr:
        return all_equal((column(name, left), column(prefix + name, right)) for name in self.positions)

    def followed_by(self, events: Expr, others: Expr, *, strictly: bool = False) -> Expr:
        """The `events`, once for each of the `others` that has the same key and a later position, or else the same."""
        pairs = list(zip(self._position("e"), self._position("o"), strict=True))
        later = relations.sorts_before(pairs, or_equal=not strictly)
        template = "SELECT e.* FROM $events AS e JOIN $others AS o ON $same WHERE $later"
        return sql(template, events=events, others=others, same=self.matcher.joins("e", "o"), later=later)

    def newest(self, events: Expr, group: Sequence[Expr] = ()) -> Expr:
        """The last event of each key, or of each `group`."""
        newest = first_rows(events, group or self.matcher.parts(), self.order(newest_first=True))
        return select(map(column, self.names), newest)

    def without_replays(self, events: Expr) -> Expr:
        flags = [OPERATION, *self.positions, *map(omitted, self.partial)]
        return self.newest(events, [*self.matcher.parts(), *map(column, flags)])

    def completed(self, events: Expr) -> Expr:
        """Each event with the values that it omits taken from the key's previous one."""
        order = self.order(newest_first=True)
        return completed(events, self.names, self.partial, parts=self.matcher.parts(), newest_first=order)

    # New and stored events

    def events(self, rows: Expr, origin: int, columns: Sequence[Column], values: Mapping[str, Part]) -> Expr:
        """Rows that have these `columns`, as events. Any other column that `values` does not give is NULL."""
        full: dict[str, Part] = {col.name: cast(None, col.native) for col in (*self.columns, *self.metadata)}
        full |= {MOVED: False, WHOLE: False, ORIGIN: origin, **dict.fromkeys(map(omitted, self.partial), False)}
        full |= {**{col.name: col.ref for col in columns}, **values}
        full[DELETED] = sql("$operation <> $put", operation=full[OPERATION], put=PUT)
        return select({name: full[name] for name in self.names}, rows)

    @cached_property
    def incoming(self) -> Expr:
        values: dict[str, Part] = {name: column(name) for name in (MOVED, *self.whole)}
        for name in self.partial:
            omits = column(omitted(name)) if name in self._flagged else name not in self._offered
            values[omitted(name)] = sql("$omits AND $is_put", omits=omits, is_put=operation_is(PUT))
        return self.events(self.batch.rows, NEW, [*self.batch.columns, *self.metadata], values)

    @property
    def _stored_columns(self) -> list[Column]:
        return [*(self.columns if self.history else self.batch.key), *self.metadata]

    @cached_property
    def stored(self) -> Expr:
        """The rows of the side table CHANGES."""
        return self._read(CHANGES, self._stored_columns)

    @cached_property
    def move_log(self) -> Expr | None:
        """The events in the side table MOVES, if there is one. See `key_changes.py`."""
        if MOVES not in self._side_tables:
            return None
        return self.stored_events(self._read(MOVES, [*self.columns, *self.metadata]), self.columns)

    def _read(self, role: str, columns: Sequence[Column]) -> Expr:
        rows, revised = self.batch.stored(self.plan.target.side(role), columns), self._revised
        values = {col.name: cast(revised[col.name], col.native) if col.name in revised else col.ref for col in columns}
        return select(values, rows) if revised else rows

    def stored_events(self, rows: Expr, columns: Sequence[Column]) -> Expr:
        """Rows of a side table, with the values of these `columns`, as events."""
        values = {MOVED: is_new_key(), ORIGIN: first_of([(is_null(column(ARRIVAL)), ROW)], STORED)}
        values[WHOLE] = sql("coalesce($given LIKE $mark, FALSE)", given=column(GIVEN), mark=f"%{_WHOLE_MARK}")
        may_omit = all_of([operation_is(PUT), *(relations.negated(values[name]) for name in self.whole)])
        for name in self.partial:
            template = "$may_omit AND substring($given, $index, 1) <> '1'"
            index = self._logged.index(name) + 1
            values[omitted(name)] = sql(template, may_omit=may_omit, given=column(GIVEN), index=index)
        return self.events(rows, STORED, [*columns, *self.metadata], values)

    def earlier_events(self) -> Expr:
        """The stored events of the batch's keys. A table of current rows keeps their values in its rows."""
        stored = self.among(self.stored, self.keys)
        if not self.history:
            values = [column(col.name, "j" if col in self.batch.key else "t") for col in self.columns]
            stored = sql(
                "SELECT $values FROM $stored AS j LEFT JOIN $rows AS t ON $same WHERE $usable",
                values=values + [column(col.name, "j") for col in self.metadata],
                stored=stored,
                rows=with_columns(self.target_rows, {"_onerow_found": True}),
                same=self.matcher.joins("j", "t"),
                usable=any_of([operation_is(DELETE, table="j"), column("_onerow_found", "t")]),
            )
        return self.stored_events(stored, self.columns)

    def with_truncates(self, earlier: Sequence[Expr]) -> Expr:
        """The batch's events and earlier ones, with each truncate as a delete of each of their keys."""
        events = union_all([self.incoming, *earlier])
        if not self._facts["truncated"]:
            return events
        keyed = self.plan.materialize(where(events, operation_is(PUT, DELETE)), "keyed")
        metadata = [column(col.name, "c") for col in self.metadata if col.name != GIVEN]
        template = "SELECT k.*, $metadata FROM $keys AS k CROSS JOIN $truncates AS c"
        pairs = sql(template, metadata=metadata, keys=self._keys_of(keyed), truncates=self._truncates)
        deletes = self.events(pairs, TRUNCATED, [*self.batch.key, *self.metadata], {OPERATION: DELETE})
        return union_all([where(keyed), deletes])

    @cached_property
    def _truncates(self) -> Expr:
        """Each truncate once. A table of current rows needs only the last."""
        both = union_all([self.incoming, self.stored_events(self.stored, ())])
        group = [*map(column, self.positions)] if self.history else [column(OPERATION)]
        return self.plan.materialize(self.newest(where(both, operation_is(TRUNCATE)), group), "truncates")

    # The keys that the batch affects

    @cached_property
    def keys(self) -> Expr | None:
        """The batch's keys, with those linked to them by key changes; None if it affects all."""
        if self.is_first or self.truncates:
            return None
        keys = self.plan.materialize(self._keys_of(self.batch.rows), "keys")
        if not self.moves_values:
            return keys
        stored = union_all([self.stored_events(self.stored, self.batch.key), *filter(None, [self.move_log])])
        differ = sql("$t <> $b", t=column(MOVED, "t"), b=column(MOVED, "b"))
        is_other_half = all_of([self.same_position("t", "b"), differ])
        while True:
            known = union_all([self.incoming, self.among(stored, keys)])
            linked = relations.semi_join(stored, known, is_other_half)
            more = self.plan.materialize(self._keys_of(union_all([known, linked])), "keys")
            if self.engine.count(more) == self.engine.count(keys):
                return keys
            keys = more

    def _keys_of(self, rows: Expr) -> Expr:
        pairs = zip(self.matcher.parts(), self.batch.key, strict=True)
        parts = [alias(cast(value, part.native), part.name) for value, part in pairs]
        template = "SELECT DISTINCT $parts FROM $rows AS r WHERE $has_key"
        return sql(template, parts=parts, rows=rows, has_key=operation_is(PUT, DELETE))

    @cached_property
    def target_rows(self) -> Expr:
        return self.among(self.batch.stored(self.plan.target, None if self.history else self.columns), self.keys)

    def among(self, rows: Expr, keys: Expr | None) -> Expr:
        return rows if keys is None else relations.semi_join(rows, keys, self.matcher.joins("t", "b"))

    def not_among(self, rows: Expr, keys: Expr) -> Expr:
        return relations.anti_join(rows, keys, self.matcher.joins("t", "b"))

    def sample_keys(self, rows: Expr) -> str:
        return evidence.sample_keys(self.batch.source, self.matcher.identity, rows, sql("TRUE"))

    # Writing

    def save(self, events: Expr) -> None:
        """Replace the stored events of the batch's keys."""
        parts = [events, self._truncates] if self.truncates else [events]
        self.write(CHANGES, self._stored_columns, *(where(rows, origin_is(STORED, NEW)) for rows in parts))

    def write(self, role: str, columns: Sequence[Column], *events: Expr) -> None:
        table = self.plan.target.side(role)
        self._side_tables.add(role)
        self.batch.define(table, columns)
        self.delete_keys(table.name)
        digits = [
            first_of([(column(omitted(name)), "0")], "1") if name in self.partial else "1" for name in self._logged
        ]
        digits += [first_of([(column(name), _WHOLE_MARK)], "") for name in self.whole]
        given = sql("concat($digits)", digits=digits) if self.partial or self.whole else "1" * len(digits)
        values = {col.name: given if col.name == GIVEN else col.ref for col in columns}
        self.plan.changes.rows += [Insert(table.name, list(values), select(values, rows)) for rows in events]

    def delete_keys(self, table: exp.Table, expected: int | None = None) -> None:
        """Delete a table's rows of the batch's keys."""
        if self.keys is not None:
            self.plan.changes.rows.append(Delete(table, self.matcher.joins("t", "b"), self.keys, expected))
        elif not self.is_first:
            self.plan.changes.rows.append(Delete(table, expected=expected))
