"""Key changes: the new key takes the values that its event omits from the old key.

A late event of the old key must reach the new one too. A history stores every event anyway. A table of current rows
stores every event of just the keys in such a change, with their values, in its move log.
"""

from collections.abc import Sequence

from onerow.commands.cdc.changes import DELETE, MOVED, operation_is
from onerow.commands.cdc.event_store import MOVES, NEW, ROW, STORED, EventStore, origin_is
from onerow.core.errors import InputError
from onerow.rules.relations import first_of, named, negated, over, running, semi_join, where, with_columns
from onerow.rules.timeline import DELETED, omitted
from onerow.sqlgen.trees import Expr, all_of, any_of, column, sql, union_all

_NEXT = "_onerow_next"


def with_move_log(earlier: Sequence[Expr], store: EventStore) -> Sequence[Expr]:
    """Earlier events, with the full record in place of them for each key that the move log has."""
    if store.move_log is None:
        return earlier
    logged = store.among(store.move_log, store.keys)
    return [*(store.not_among(events, logged) for events in earlier), logged]


def with_moved_values(events: Expr, store: EventStore) -> Expr:
    """Each round resolves the key changes whose old key waits for no other, so a chain takes one round per link."""
    if not store.moves_values:
        return events
    engine, plan = store.engine, store.plan
    with_replays, events = events, plan.materialize(store.without_replays(events), "events")
    if not store.history:
        _update_move_log(events, with_replays, store)
    if not (waiting := engine.count(_moved(events))):
        return events
    involved = plan.materialize(store.among(events, _at_positions(events, _moved(events), store)), "moving")
    others = store.not_among(events, involved)
    while waiting:
        involved = plan.materialize(_round(involved, store), "moving")
        left = engine.count(_moved(involved))
        waiting = left if left < waiting else 0
    return union_all([others, where(involved)])


def _update_move_log(events: Expr, with_replays: Expr, store: EventStore) -> None:
    omits = any_of(column(omitted(name)) for name in store.partial)
    puts = where(events, column(MOVED), omits)
    deletes = _at_positions(where(events, operation_is(DELETE), origin_is(STORED, NEW)), puts, store)
    deletes = store.plan.materialize(deletes, "old_keys")
    if store.engine.count(deletes):
        if not store.is_first:
            _require_old_values(puts, deletes, store.plan.materialize(where(with_replays), "events"), omits, store)
    elif store.move_log is None:
        return
    halves = [where(deletes), _at_positions(puts, deletes, store)]
    keys = union_all([*halves, *filter(None, [store.move_log])])
    logged = store.plan.materialize(store.among(where(events, origin_is(ROW, STORED, NEW)), keys), "logged")
    store.write(MOVES, [*store.columns, *store.metadata], logged)


def _require_old_values(puts: Expr, deletes: Expr, events: Expr, omits: Expr, store: EventStore) -> None:
    """Refuse a key change that needs values which an earlier run has overwritten or deleted."""
    stored = where(events, origin_is(STORED))
    if store.move_log is not None:
        deletes = store.not_among(deletes, store.move_log)
    lost = _at_positions(puts, store.followed_by(deletes, stored), store)
    # Nothing is lost if the key change is a replay, or a later event gives the whole row.
    replayed = _at_positions(_moved(stored), where(stored, operation_is(DELETE)), store)
    whole = where(events, negated(omits))
    lost = store.not_among(lost, union_all([replayed, store.followed_by(puts, whole)]))
    if store.engine.count(lost):
        raise InputError(
            f"{store.batch.source.label}: a key change to {store.sample_keys(lost)} omits values, and an earlier run "
            "has already deleted or overwritten its old row. Add a later event that gives the whole row, or apply the "
            "whole log in one run to a new table."
        )


def _at_positions(events: Expr, others: Expr, store: EventStore) -> Expr:
    return semi_join(events, others, store.same_position("t", "b"))


def _moved(events: Expr) -> Expr:
    return where(events, column(MOVED))


def _round(events: Expr, store: EventStore) -> Expr:
    """A new key takes its old key's values, unless those still wait for an earlier key change. Then it stays MOVED."""
    values: dict[str, Expr] = {name: column(name, "e") for name in store.names}
    for name in store.partial:
        flag = omitted(name)
        takes = all_of([column(flag, "e"), negated(column(flag, "o")), sql("o._onerow_waits = 0")])
        values[name] = first_of([(takes, column(name, "o"))], values[name])
        values[flag] = first_of([(takes, False)], values[flag])
    values[MOVED] = sql("coalesce(o._onerow_waits > 0, FALSE)")
    return sql(
        "SELECT $values FROM $events AS e LEFT JOIN $old AS o ON $linked",
        values=named(values),
        events=events,
        old=_rows_before_deletes(events, store),
        linked=all_of([column(MOVED, "e"), store.same_position("e", "o", _NEXT)]),
    )


def _rows_before_deletes(events: Expr, store: EventStore) -> Expr:
    """For each position at which just one row is deleted, that row."""
    parts, order = store.matcher.parts(), store.order(newest_first=False)
    names = [DELETED, *store.positions]
    following = {_NEXT + name: over("lead($value)", parts, order, value=column(name)) for name in names}
    waits = running("count(CASE WHEN $moved THEN 1 END)", parts, order, moved=column(MOVED))
    rows = with_columns(store.completed(events), following | {"_onerow_waits": waits})
    deleted = where(rows, column(_NEXT + DELETED), negated(column(DELETED)))
    deletes = over("count(*)", [column(_NEXT + name) for name in store.positions])
    return where(with_columns(deleted, {"_onerow_deletes": deletes}), sql("_onerow_deletes = 1"))
