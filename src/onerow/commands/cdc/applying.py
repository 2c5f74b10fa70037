"""Applies a batch of events to a table of current rows, or to a history."""

from collections import Counter

from onerow.commands.cdc import moves
from onerow.commands.cdc.changes import ARRIVAL, DELETE, OPERATION, PUT, has
from onerow.commands.cdc.event_store import NEW, ORIGIN, ROW, TRUNCATED, EventStore
from onerow.commands.cdc.key_updates import update_changed_keys
from onerow.core.errors import listed
from onerow.incremental.scd2.table import define_history, insert_versions
from onerow.incremental.writes import ChangeWriter
from onerow.rules.scd2 import versions
from onerow.rules.timeline import DELETED, TIME, completed, is_current, omitted
from onerow.rules.upsert import MATCHED, OUTCOME, ChangeClassifier, ChangeOutcome, having
from onerow.sqlgen.trees import Expr, Part, alias, all_of, any_of, column, count_if, sql


def apply_to_table(store: EventStore) -> Counter[str]:
    plan, batch = store.plan, store.batch
    rows = store.target_rows()
    events = store.with_truncates(moves.with_move_log(_earlier_events(store, rows), store))
    needed = plan.materialize(_needed(moves.with_moved_values(events, store), store), "needed")
    newest = store.newest(_completed(needed, store), store.matcher.parts()) if store.partial else needed
    classified = _classified(newest, rows, store)
    if store.partial or not store.is_first:  # otherwise it only reads `needed`
        classified = plan.materialize(classified, "classified")
    counts, outcomes = _counts(classified, store)
    if outcomes[ChangeOutcome.INSERTED]:
        _warn_of_unknown_values(having(classified, ChangeOutcome.INSERTED), store)

    batch.define(plan.target)
    if store.moves and plan.target.exists and plan.target.database.is_referenced(plan.target.name):
        classified, outcomes = update_changed_keys(classified, outcomes, rows, store)
    values: dict[str, Expr] = {col.name: col.ref for col in store.columns}
    updated = [col.name for col in store.columns if col not in batch.key]
    ChangeWriter(plan, batch, store.matcher, values, updated, store.matcher.joins("t", "b")).write(classified, outcomes)
    store.save(needed)
    return counts


def apply_to_history(store: EventStore) -> Counter[str]:
    """The versions of the batch's keys are built again from all their events."""
    plan, batch = store.plan, store.batch
    events = plan.materialize(store.without_replays(store.with_truncates([store.earlier_events()])), "events")
    whole = _completed(moves.with_moved_values(events, store), store)
    timeline = plan.materialize(_one_event_per_time(whole, store), "timeline")
    names = [col.name for col in store.columns]
    history = plan.materialize(versions(timeline, store.matcher, names, store.order(newest_first=False)), "versions")
    stored = store.among(batch.stored(plan.target), store.keys)
    current = sql("SELECT * FROM $stored AS s WHERE $current", stored=stored, current=is_current())
    newest = sql("SELECT * FROM $timeline AS e WHERE _onerow_is_last", timeline=timeline)
    classified = _classified(newest, current, store)
    counts, outcomes = _counts(classified, store)
    if outcomes[ChangeOutcome.INSERTED]:
        _warn_of_unknown_values(having(classified, ChangeOutcome.INSERTED), store)
    before, after = plan.engine.count(stored), plan.engine.count(history)
    counts["versions"] = after - before
    define_history(plan, batch)
    store.delete_keys(plan.target.name, before)
    insert_versions(plan, batch, store.columns, history, after)
    store.save(events)
    return counts


def _warn_of_unknown_values(rows: Expr, store: EventStore) -> None:
    if not store.partial:
        return
    counts = [count_if(column(omitted(name))) for name in store.partial]
    unknown = store.engine.one(sql("SELECT $counts FROM $rows AS r", counts=counts, rows=rows))
    if names := [name for name, count in zip(store.partial, unknown, strict=True) if count]:
        store.plan.target.session.warn(f"Some new rows are NULL in {listed(names)}: no event so far gives a value.")


def _completed(events: Expr, store: EventStore) -> Expr:
    order = store.order(newest_first=True)
    return completed(events, store.names, store.partial, parts=store.matcher.parts(), newest_first=order)


def _earlier_events(store: EventStore, rows: Expr) -> list[Expr]:
    if store.is_first:
        return []
    events = [store.earlier_events()]
    if store.partial or store.truncates:
        values: dict[str, Part] = {col.name: col.ref for col in store.columns}
        events.append(store.events(rows, ROW, values | {OPERATION: PUT}))
    return events


def _needed(events: Expr, store: EventStore) -> Expr:
    """Each key's newest event, and for each column that it omits the newest that gives it.

    The newest put of a key change is needed too, since the delete of its old key may be yet to come.
    """
    parts = store.matcher.parts()
    if not store.partial:
        return store.newest(events, parts)
    template = """$gives AND count(CASE WHEN $gives THEN 1 END)
                  OVER (PARTITION BY $parts ORDER BY $order ROWS UNBOUNDED PRECEDING) = 1"""
    givers = [sql("TRUE"), *(sql("NOT $omits", omits=column(omitted(name))) for name in store.partial)]
    if store.moves_values:
        givers.append(sql("coalesce($arrival < 0, FALSE)", arrival=column(ARRIVAL)))
    order = store.order(newest_first=True)
    return sql(
        "SELECT $names FROM (SELECT *, $needed AS _onerow_needed FROM $events AS e) AS e WHERE _onerow_needed",
        names=[*map(column, store.names)],
        needed=any_of(sql(template, gives=gives, parts=parts, order=order) for gives in givers),
        events=events,
    )


def _one_event_per_time(events: Expr, store: EventStore) -> Expr:
    """Makes a key's times never fall. Of its events at one time, keeps the last, and the put that it deletes."""
    window = "OVER (PARTITION BY $parts ORDER BY $order"
    template = f"""
        SELECT $others, _onerow_rising AS _onerow_time, _onerow_next IS NULL AS _onerow_is_last FROM (
          SELECT *, max($time) {window} ROWS UNBOUNDED PRECEDING) AS _onerow_rising,
                 lead($time) {window}) AS _onerow_next, lead($time, 2) {window}) AS _onerow_later,
                 lead($deleted) {window}) AS _onerow_ends
          FROM $events AS e) AS e
        WHERE _onerow_next IS NULL OR _onerow_next > _onerow_rising
           OR (_onerow_ends AND NOT $deleted AND (_onerow_later IS NULL OR _onerow_later > _onerow_rising))"""
    return sql(
        template,
        time=column(TIME),
        deleted=column(DELETED),
        others=[column(name) for name in store.names if name != TIME],
        events=events,
        parts=store.matcher.parts(),
        order=store.order(newest_first=False),
    )


def _classified(newest: Expr, rows: Expr, store: EventStore) -> Expr:
    """Each key's newest event, with what it does to the key's stored row. Log positions have already decided it."""
    compared = store.matcher.identity.compared if store.history else store.columns
    classifier = ChangeClassifier(store.matcher, store.columns, [col for col in compared if col not in store.batch.key])
    carried: list[Expr] = [column(name, "b") for name in [ORIGIN, *map(omitted, store.partial)]]
    if store.is_first:
        return classifier.classify_first(newest, carried)
    stored = sql("SELECT *, $matched FROM $rows AS t", matched=alias(True, MATCHED), rows=rows)
    return classifier.classify(newest, stored, None, carried)


def _counts(classified: Expr, store: EventStore) -> tuple[Counter[str], Counter[ChangeOutcome]]:
    """The counts to report, and the number of keys with each outcome.

    One of a key's events in the batch is reported under the key's outcome, and the rest as repeated.
    """
    in_batch = sql("TRUE")
    if not store.is_first and (store.truncates or store.moves_values):  # other keys are classified too
        template = "EXISTS (SELECT 1 FROM $incoming AS b WHERE $same)"
        same = all_of([store.matcher.joins("c", "b"), has(OPERATION, PUT, DELETE, table="b")])
        in_batch = sql(template, incoming=store.incoming, same=same)
    template = """SELECT outcome, origin, sent, count(*) FROM (
                    SELECT $outcome AS outcome, $origin AS origin, $sent AS sent FROM $classified AS c
                  ) AS c GROUP BY outcome, origin, sent"""
    query = sql(template, outcome=column(OUTCOME), origin=column(ORIGIN), sent=in_batch, classified=classified)
    counts = Counter[str](repeated=store.count - store.truncates, truncates=store.truncates)
    outcomes = Counter[ChangeOutcome]()
    for number, origin, is_in_batch, keys in store.engine.fetch(query):
        outcome = ChangeOutcome(number)
        outcomes[outcome] += keys
        label = outcome.name.lower()
        if outcome is ChangeOutcome.DELETED and origin == TRUNCATED:
            counts["truncated"] += keys
            label = "stale"
        elif label not in ("inserted", "updated", "deleted"):
            label = "unchanged" if origin == NEW else "stale"
        if is_in_batch:
            counts["repeated"] -= keys
            counts[label] += keys
    return counts, outcomes
