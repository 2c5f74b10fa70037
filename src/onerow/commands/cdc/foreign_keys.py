"""In a table that foreign keys refer to, a key change is an UPDATE of the key, so that child rows can follow it."""

from collections import Counter

from onerow.commands.cdc.changes import DELETE, MOVED, operation_is
from onerow.commands.cdc.event_store import EventStore
from onerow.core.errors import InputError
from onerow.rules.relations import select
from onerow.rules.upsert import OUTCOME, ChangeOutcome, having
from onerow.sqlgen.changes import Update
from onerow.sqlgen.trees import Expr, alias, all_of, column, sql, union_all


def update_changed_keys(
    classified: Expr, outcomes: Counter[ChangeOutcome], store: EventStore
) -> tuple[Expr, Counter[ChangeOutcome]]:
    """Plan that UPDATE. Returns the changes that are left: each new key is now an update, and its old key is gone."""
    engine, key, matcher = store.engine, store.batch.key, store.matcher
    refs, old_names = [part.ref for part in key], [f"_onerow_old_{index}" for index in range(len(key))]
    template = "SELECT DISTINCT $key, $positions FROM $events AS e WHERE $wanted"
    deletes, puts = (
        sql(template, key=refs, positions=[*map(column, store.positions)], events=store.incoming, wanted=wanted)
        for wanted in (operation_is(DELETE), column(MOVED))
    )
    applied = store.followed_by(deletes, store.stored)  # by an earlier run
    template = """SELECT $new, $old FROM $puts AS p JOIN $deletes AS d ON $linked
                  WHERE NOT EXISTS (SELECT 1 FROM $applied AS a WHERE $same)"""
    pairs = sql(
        template,
        new=[column(part.name, "p") for part in key],
        old=[alias(column(part.name, "d"), name) for part, name in zip(key, old_names, strict=True)],
        puts=puts,
        deletes=store.among(deletes, store.target_rows),
        linked=store.same_position("p", "d"),
        applied=applied,
        same=all_of([matcher.joins("d", "a"), store.same_position("d", "a")]),
    )
    pairs = store.plan.materialize(pairs, "key_changes")
    if not (count := engine.count(pairs)):
        return classified, outcomes

    old = [alias(column(name), part.name) for part, name in zip(key, old_names, strict=True)]
    old_keys, new_keys = select(old, pairs), select(refs, pairs)
    both = union_all([old_keys, new_keys])
    moved = store.among(having(classified, ChangeOutcome.INSERTED), new_keys)
    ended = store.among(having(classified, ChangeOutcome.DELETED), old_keys)
    if any(engine.count(rows) != count for rows in (moved, ended, store.among(deletes, both))):
        raise InputError(
            f"{store.batch.source.label}: a key is changed and also reused, changed again or deleted (among "
            f"{store.sample_keys(old_keys)}). Foreign keys refer to {store.plan.target.label}, and their rows cannot "
            "follow that in one step. Split the log so that each key change has a run of its own."
        )
    was = [engine.dialect.comparable(column(name, "b"), part) for part, name in zip(key, old_names, strict=True)]
    is_row = matcher.joins_values(matcher.parts("t"), was)
    new_values = {part.name: column(part.name, "b") for part in key}
    store.plan.changes.rows.append(Update(store.plan.target.name, new_values, is_row, pairs, count))

    columns = [col.ref for col in store.columns]
    others = select([*columns, column(OUTCOME)], store.not_among(classified, both))
    updates = select([*columns, alias(ChangeOutcome.UPDATED.value, OUTCOME)], moved)
    replaced = Counter({ChangeOutcome.INSERTED: count, ChangeOutcome.DELETED: count})
    return union_all([others, updates]), outcomes - replaced + Counter({ChangeOutcome.UPDATED: count})
