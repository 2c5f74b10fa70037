"""A row that changes its key takes the values that the event omits from its old key."""

from onerow.commands.cdc.changes import MOVED
from onerow.commands.cdc.event_store import Journal
from onerow.rules.timeline import DELETED, completed, omitted
from onerow.sqlgen.trees import Expr, alias, all_of, column, sql, union_all

_NEXT = "_onerow_next"


def with_moved_values(events: Expr, journal: Journal) -> Expr:
    """Each round settles the key changes whose old key waits for none, so a chain of them takes a round a link."""
    if not journal.moves_values:
        return events
    engine, plan = journal.engine, journal.plan
    events = plan.materialize(journal.without_replays(events), "events")
    if not (waiting := engine.count(_moved(events))):
        return events
    template = "SELECT * FROM $events AS e WHERE EXISTS (SELECT 1 FROM $moved AS m WHERE $same)"
    halves = sql(template, events=events, moved=_moved(events), same=journal.same_position("e", "m"))
    involved = plan.materialize(journal.among(events, halves), "moving")
    template = "SELECT * FROM $events AS t WHERE NOT EXISTS (SELECT 1 FROM $involved AS b WHERE $same)"
    others = sql(template, events=events, involved=involved, same=journal.matcher.joins("t", "b"))
    while waiting:
        involved = plan.materialize(_round(involved, journal), "moving")
        left = engine.count(_moved(involved))
        waiting = left if left < waiting else 0
    return union_all([others, sql("SELECT * FROM $involved", involved=involved)])


def _moved(events: Expr) -> Expr:
    return sql("SELECT * FROM $events AS e WHERE $moved", events=events, moved=column(MOVED))


def _round(events: Expr, journal: Journal) -> Expr:
    values: dict[str, Expr] = {name: column(name, "e") for name in journal.names}
    for name in journal.partial:
        takes = sql(
            "$ours AND NOT $theirs AND o._onerow_waits = 0",
            ours=column(omitted(name), "e"),
            theirs=column(omitted(name), "o"),
        )
        values[name] = sql(
            "CASE WHEN $takes THEN $old ELSE $own END", takes=takes, old=column(name, "o"), own=values[name]
        )
        values[omitted(name)] = sql("CASE WHEN $takes THEN FALSE ELSE $own END", takes=takes, own=values[omitted(name)])
    values[MOVED] = sql("coalesce(o._onerow_waits > 0, FALSE)")
    return sql(
        "SELECT $values FROM $events AS e LEFT JOIN $old AS o ON $linked",
        values=[*map(alias, values.values(), values)],
        events=events,
        old=_rows_before_deletes(events, journal),
        linked=all_of([column(MOVED, "e"), journal.same_position("e", "o", _NEXT)]),
    )


def _rows_before_deletes(events: Expr, journal: Journal) -> Expr:
    """For each position at which just one row is deleted, that row."""
    parts, order = journal.matcher.parts(), journal.order(newest_first=False)
    whole = completed(
        events, journal.names, journal.partial, parts=parts, newest_first=journal.order(newest_first=True)
    )
    lead = "lead($value) OVER (PARTITION BY $parts ORDER BY $order)"
    following = [
        alias(sql(lead, value=column(name), parts=parts, order=order), _NEXT + name)
        for name in [DELETED, *journal.positions]
    ]
    template = """
        SELECT * FROM (
          SELECT *, count(*) OVER (PARTITION BY $position) AS _onerow_rivals FROM (
            SELECT *, $following, count(CASE WHEN $moved THEN 1 END)
                   OVER (PARTITION BY $parts ORDER BY $order ROWS UNBOUNDED PRECEDING) AS _onerow_waits
            FROM $whole AS w) AS w
          WHERE $ends AND NOT $deleted) AS w
        WHERE _onerow_rivals = 1"""
    return sql(
        template,
        position=[column(_NEXT + name) for name in journal.positions],
        following=following,
        moved=column(MOVED),
        parts=parts,
        order=order,
        whole=whole,
        ends=column(_NEXT + DELETED),
        deleted=column(DELETED),
    )
