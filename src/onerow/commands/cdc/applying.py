"""Applies a batch of changes to a table of current rows, or to a history."""

from collections import Counter

from onerow.commands.cdc.changes import DELETE, OPERATION, PUT, has
from onerow.commands.cdc.event_store import NEW, ORIGIN, ROW, TRUNCATED, Journal
from onerow.commands.cdc.moves import with_moved_values
from onerow.core.errors import listed
from onerow.incremental.scd2.table import define_history
from onerow.rules.timeline import DELETED, HISTORY_COLUMNS, TIME, completed, is_current, omitted, versions
from onerow.sqlgen.changes import Delete, Insert, Update
from onerow.sqlgen.trees import Expr, Part, all_of, any_of, column, count_if, sql

OUTCOMES = ("inserted", "updated", "deleted", "unchanged", "stale", "truncated")
_OUTCOME = "_onerow_outcome"


def apply_to_table(journal: Journal) -> Counter[str]:
    plan, batch = journal.plan, journal.batch
    rows = journal.among(batch.stored(plan.target, journal.columns), journal.keys)
    events = with_moved_values(journal.with_truncates(_remembered(journal, rows)), journal)
    needed = plan.materialize(_needed(events, journal), "needed")
    newest = journal.newest(_completed(needed, journal), journal.matcher.parts()) if journal.partial else needed
    judged = _judged(newest, rows, journal)
    if journal.partial or not journal.is_first:  # or else it is no more than a reading of `needed`
        judged = plan.materialize(judged, "judged")
    counts = _counted(judged, journal)

    def having(*outcomes: str) -> Expr:
        wanted = has(_OUTCOME, *map(OUTCOMES.index, outcomes))
        return sql("SELECT * FROM $judged AS j WHERE $wanted", judged=judged, wanted=wanted)

    target, same, names = plan.target.name, journal.matcher.joins("t", "b"), [col.name for col in journal.columns]
    batch.define(plan.target)
    if counts["deleted"] or counts["truncated"]:
        plan.changes.rows.append(Delete(target, same, having("deleted", "truncated")))
    if counts["updated"]:
        values = {col.name: column(col.name, "b") for col in journal.columns if col not in batch.key}
        plan.changes.rows.append(Update(target, values, same, having("updated")))
    if counts["inserted"]:
        query = sql("SELECT $names FROM $rows AS n", names=[*map(column, names)], rows=having("inserted"))
        plan.changes.rows.append(Insert(target, names, query))
        _warn_of_unknown_values(having("inserted"), journal)
    journal.save(needed)
    return counts


def apply_to_history(journal: Journal) -> Counter[str]:
    """The versions of the batch's keys are made again from all their events."""
    plan, batch = journal.plan, journal.batch
    earlier = journal.stored_events(journal.among(journal.stored, journal.keys), journal.columns)
    events = plan.materialize(journal.without_replays(journal.with_truncates([earlier])), "events")
    whole = _completed(with_moved_values(events, journal), journal)
    lasting = plan.materialize(_lasting(whole, journal), "lasting")
    names = [col.name for col in journal.columns]
    order = journal.order(newest_first=False)
    history = plan.materialize(versions(lasting, journal.matcher, names, order), "versions")
    stored = journal.among(batch.stored(plan.target), journal.keys)
    current = sql("SELECT * FROM $stored AS s WHERE $current", stored=stored, current=is_current())
    newest = sql("SELECT * FROM $lasting AS e WHERE _onerow_is_last", lasting=lasting)
    counts = _counted(_judged(newest, current, journal), journal)
    counts["versions"] = plan.engine.count(history) - plan.engine.count(stored)
    define_history(plan, batch)
    journal.forget(plan.target.name)
    names += HISTORY_COLUMNS
    query = sql("SELECT $names FROM $history", names=[*map(column, names)], history=history)
    plan.changes.rows.append(Insert(plan.target.name, names, query))
    journal.save(events)
    return counts


def _warn_of_unknown_values(rows: Expr, journal: Journal) -> None:
    if not journal.partial:
        return
    counts = [count_if(column(omitted(name))) for name in journal.partial]
    unknown = journal.engine.one(sql("SELECT $counts FROM $rows AS r", counts=counts, rows=rows))
    if names := [name for name, count in zip(journal.partial, unknown, strict=True) if count]:
        journal.plan.target.session.warn(f"Some new rows are NULL in {listed(names)}: no event so far gives a value.")


def _completed(events: Expr, journal: Journal) -> Expr:
    order = journal.order(newest_first=True)
    return completed(events, journal.names, journal.partial, parts=journal.matcher.parts(), newest_first=order)


def _remembered(journal: Journal, rows: Expr) -> list[Expr]:
    """Earlier events. Only those that gave a row a value that it still has are stored, so the row has their values."""
    if journal.is_first:
        return []
    key = journal.batch.key
    selected = [column(col.name, "j" if col in key else "t") for col in journal.columns]
    joined = sql(
        "SELECT $selected FROM $marks AS j LEFT JOIN $rows AS t ON $same WHERE $usable",
        selected=selected + [column(found.name, "j") for found in journal.marks],
        marks=journal.among(journal.stored, journal.keys),
        rows=sql("SELECT *, TRUE AS _onerow_found FROM $rows AS t", rows=rows),
        same=journal.matcher.joins("j", "t"),
        usable=any_of([has(OPERATION, DELETE, table="j"), column("_onerow_found", "t")]),
    )
    events = [journal.stored_events(joined, journal.columns)]
    if journal.partial or journal.truncates:
        values: dict[str, Part] = {col.name: col.ref for col in journal.columns}
        events.append(journal.events(rows, ROW, values | {OPERATION: PUT}))
    return events


def _needed(events: Expr, journal: Journal) -> Expr:
    """Each key's newest event, and for each column that it omits the newest that gives it."""
    parts = journal.matcher.parts()
    if not journal.partial:
        return journal.newest(events, parts)
    template = """$gives AND count(CASE WHEN $gives THEN 1 END)
                  OVER (PARTITION BY $parts ORDER BY $order ROWS UNBOUNDED PRECEDING) = 1"""
    givers = [sql("TRUE"), *(sql("NOT $omits", omits=column(omitted(name))) for name in journal.partial)]
    order = journal.order(newest_first=True)
    return sql(
        "SELECT $names FROM (SELECT *, $needed AS _onerow_needed FROM $events AS e) AS e WHERE _onerow_needed",
        names=[*map(column, journal.names)],
        needed=any_of(sql(template, gives=gives, parts=parts, order=order) for gives in givers),
        events=events,
    )


def _lasting(events: Expr, journal: Journal) -> Expr:
    """Events with times that never fall. Of those at one time the last stands, and the row that it deletes."""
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
        others=[column(name) for name in journal.names if name != TIME],
        events=events,
        parts=journal.matcher.parts(),
        order=journal.order(newest_first=False),
    )


def _judged(newest: Expr, rows: Expr, journal: Journal) -> Expr:
    """Each key's newest event, with what it does to the key's stored row."""
    template = """
        SELECT b.*, CASE WHEN t._onerow_found AND $deleted THEN CASE WHEN $was_sent THEN $removed ELSE $truncated END
                         WHEN t._onerow_found IS NULL AND NOT $deleted THEN $inserted
                         WHEN NOT $deleted AND $differs THEN $updated
                         WHEN $is_new THEN $unchanged ELSE $stale END AS _onerow_outcome
        FROM $newest AS b LEFT JOIN (SELECT *, TRUE AS _onerow_found FROM $rows AS t) AS t ON $same"""
    matcher = journal.matcher
    compared = matcher.identity.compared if journal.history else journal.columns
    return sql(
        template,
        deleted=column(DELETED, "b"),
        was_sent=sql("NOT $truncated", truncated=has(ORIGIN, TRUNCATED, table="b")),
        differs=matcher.differ([col for col in compared if col not in journal.batch.key], "b", "t"),
        is_new=has(ORIGIN, NEW, table="b"),
        newest=newest,
        rows=rows,
        same=matcher.joins("b", "t"),
        removed=OUTCOMES.index("deleted"),
        **{outcome: index for index, outcome in enumerate(OUTCOMES) if outcome != "deleted"},
    )


def _counted(judged: Expr, journal: Journal) -> Counter[str]:
    """Of a key's changes in the batch one has the key's outcome, and the rest are repeated."""
    was_sent = sql("TRUE")
    if not journal.is_first and (journal.truncates or journal.history):  # other keys are judged too
        template = "EXISTS (SELECT 1 FROM $incoming AS b WHERE $same)"
        same = all_of([journal.matcher.joins("j", "b"), has(OPERATION, PUT, DELETE, table="b")])
        was_sent = sql(template, incoming=journal.incoming, same=same)
    template = (
        "SELECT o, sent, count(*) FROM (SELECT $outcome AS o, $sent AS sent FROM $judged AS j) AS j GROUP BY o, sent"
    )
    counts = Counter[str](repeated=journal.count - journal.truncates, truncates=journal.truncates)
    for index, sent, keys in journal.engine.fetch(
        sql(template, outcome=column(_OUTCOME), sent=was_sent, judged=judged)
    ):
        outcome = OUTCOMES[index]
        if sent:
            counts["repeated"] -= keys
            counts["stale" if outcome == "truncated" else outcome] += keys
        if outcome == "truncated":
            counts[outcome] += keys
    return counts
