"""Merges a batch of events into a table of current rows, or into a history."""

from collections import Counter

from onerow.commands.cdc.changes import DELETE, OPERATION, PUT, operation_is
from onerow.commands.cdc.event_store import NEW, ORIGIN, ROW, TRUNCATED, EventStore, is_new_key
from onerow.commands.cdc.foreign_keys import update_changed_keys
from onerow.commands.cdc.key_changes import with_move_log, with_moved_values
from onerow.core.errors import listed
from onerow.incremental.scd2.table import define_history, insert_versions
from onerow.incremental.writes import ChangeWriter
from onerow.rules.relations import count_each, is_null, negated, over, running, select, where, with_columns
from onerow.rules.scd2 import versions
from onerow.rules.timeline import DELETED, TIME, is_current, omitted
from onerow.rules.upsert import MATCHED, OUTCOME, ChangeClassifier, ChangeOutcome, having
from onerow.sqlgen.trees import Expr, all_of, any_of, column, sql


def merge_into_table(store: EventStore) -> Counter[str]:
    plan, batch, rows = store.plan, store.batch, store.target_rows
    earlier = [] if store.is_first else [store.earlier_events()]
    if earlier and (store.partial or store.truncates):
        earlier.append(store.events(rows, ROW, store.columns, {OPERATION: PUT}))
    events = with_moved_values(store.with_truncates(with_move_log(earlier, store)), store)
    needed = plan.materialize(_needed(events, store), "needed")
    newest = store.newest(store.completed(needed)) if store.partial or store.whole else needed
    classified = _classified(newest, rows, store)
    if store.partial or not store.is_first:  # otherwise it only reads `needed`
        classified = plan.materialize(classified, "classified")
    counts, outcomes = _counts(classified, store)

    batch.define(plan.target)
    if store.moves and plan.target.exists and plan.target.database.is_referenced(plan.target.name):
        classified, outcomes = update_changed_keys(classified, outcomes, store)
    values: dict[str, Expr] = {col.name: col.ref for col in store.columns}
    updated = [col.name for col in store.columns if col not in batch.key]
    ChangeWriter(batch, store.matcher, values, updated, store.matcher.joins("t", "b")).write(classified, outcomes)
    store.save(needed)
    return counts


def merge_into_history(store: EventStore) -> Counter[str]:
    """The versions of the batch's keys are built again from all their events."""
    plan, batch, stored = store.plan, store.batch, store.target_rows
    events = plan.materialize(store.without_replays(store.with_truncates([store.earlier_events()])), "events")
    whole = store.completed(with_moved_values(events, store))
    timeline = plan.materialize(_one_event_per_time(whole, store), "timeline")
    names = [col.name for col in store.columns]
    history = plan.materialize(versions(timeline, store.matcher, names, store.order(newest_first=False)), "versions")
    newest = where(timeline, sql("_onerow_is_last"))
    counts, _ = _counts(_classified(newest, where(stored, is_current()), store), store)
    before, after = plan.engine.count(stored), plan.engine.count(history)
    counts["versions"] = after - before
    define_history(batch)
    store.delete_keys(plan.target.name, before)
    insert_versions(batch, store.columns, history, after)
    store.save(events)
    return counts


def _needed(events: Expr, store: EventStore) -> Expr:
    """Each key's newest event, and for each column that it omits the newest that gives it.

    The newest put of a key change is needed too, since the delete of its old key may be yet to come. So is the
    newest whole document, which gives the columns that the log has yet to show.
    """
    if not (store.partial or store.whole):
        return store.newest(events)
    template = """$gives AND count(CASE WHEN $gives THEN 1 END)
                  OVER (PARTITION BY $parts ORDER BY $order ROWS UNBOUNDED PRECEDING) = 1"""
    givers = [sql("TRUE"), *map(column, store.whole), *(negated(column(omitted(name))) for name in store.partial)]
    if store.moves_values:
        givers.append(is_new_key())
    parts, order = store.matcher.parts(), store.order(newest_first=True)
    is_needed = any_of(sql(template, gives=gives, parts=parts, order=order) for gives in givers)
    return select(
        map(column, store.names), with_columns(events, {"_onerow_needed": is_needed}), column("_onerow_needed")
    )


def _one_event_per_time(events: Expr, store: EventStore) -> Expr:
    """Makes a key's times never fall. Of its events at one time, keeps the last, and the put that it deletes."""
    parts, order = store.matcher.parts(), store.order(newest_first=False)
    neighbours = {
        "_onerow_rising": running("max($time)", parts, order, time=column(TIME)),
        "_onerow_next": over("lead($time)", parts, order, time=column(TIME)),
        "_onerow_later": over("lead($time, 2)", parts, order, time=column(TIME)),
        "_onerow_ends": over("lead($deleted)", parts, order, deleted=column(DELETED)),
    }
    template = """_onerow_next IS NULL OR _onerow_next > _onerow_rising
                  OR (_onerow_ends AND NOT $deleted AND (_onerow_later IS NULL OR _onerow_later > _onerow_rising))"""
    values: dict[str, Expr] = {name: column(name) for name in store.names}
    values |= {TIME: column("_onerow_rising"), "_onerow_is_last": is_null(column("_onerow_next"))}
    return select(values, with_columns(events, neighbours), sql(template, deleted=column(DELETED)))


def _classified(newest: Expr, rows: Expr, store: EventStore) -> Expr:
    """Each key's newest event, with what it does to the key's stored row. Log positions have already decided it."""
    compared = store.matcher.identity.compared if store.history else store.columns
    classifier = ChangeClassifier(store.matcher, store.columns, [col for col in compared if col not in store.batch.key])
    carried: list[Expr] = [column(name, "b") for name in [ORIGIN, *map(omitted, store.partial)]]
    if store.is_first:
        return classifier.classify_first(newest, carried)
    return classifier.classify(newest, with_columns(rows, {MATCHED: True}), None, carried)


def _counts(classified: Expr, store: EventStore) -> tuple[Counter[str], Counter[ChangeOutcome]]:
    """The counts to report, and the number of keys with each outcome. Warns of new rows with unknown values.

    One of a key's events in the batch is reported under the key's outcome, and the rest as repeated.
    """
    in_batch = sql("TRUE")
    if not store.is_first and (store.truncates or store.moves_values):  # other keys are classified too
        template = "EXISTS (SELECT 1 FROM $incoming AS b WHERE $same)"
        same = all_of([store.matcher.joins("c", "b"), operation_is(PUT, DELETE, table="b")])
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
    if outcomes[ChangeOutcome.INSERTED] and store.partial:
        flags = [column(omitted(name)) for name in store.partial]
        unknown = store.engine.one(count_each(having(classified, ChangeOutcome.INSERTED), flags))
        if names := [name for name, count in zip(store.partial, unknown, strict=True) if count]:
            store.plan.target.session.warn(f"Some new rows are NULL in {listed(names)}: no event so far gives a value.")
    return counts, outcomes
