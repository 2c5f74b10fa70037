"""Checks that a batch continues the target's log: the same table, comparable positions, and no restart."""

from datetime import UTC, datetime
from typing import Any

from onerow.backends.base import Engine
from onerow.commands.cdc.changes import ARRIVAL, BY_ARRIVAL, OPERATION, PUT, SNAPSHOT, UNDECIDED, Changes, operation_is
from onerow.commands.cdc.event_store import NEW, TRUNCATED, EventStore, origin_is
from onerow.commands.cdc.positions import FIRST_PART, is_dated
from onerow.commands.cdc.request import Request
from onerow.core.errors import InputError, counted, listed, shown
from onerow.incremental.settings import Facts, Settings
from onerow.rules.relations import any_row, negated, running, sorts_before, where, with_columns
from onerow.rules.timeline import TIME, omitted
from onerow.sqlgen.trees import Expr, all_of, any_of, call, cast, column, sql

_CLOCK_SKEW = 60  # seconds by which an event may be dated after one that follows it in the log
_SNAPSHOT_LAG = 86_400  # the same for a snapshot's row, which is dated when it is sent, maybe hours after it was read


def require_same_log(changes: Changes, request: Request, settings: Settings) -> None:
    facts, source, label, known = settings.facts, changes.schema.label, settings.target.label, request.origin
    if changes.table and known and changes.table != known and not request.names_origin:
        raise InputError(
            f"{source}: these are changes of {changes.table}, and {label} holds {known}. "
            f"Pass --table {known} to skip them, or name another target."
        )
    facts["origin"] = changes.table or known
    if changes.scheme == UNDECIDED:
        return
    before, now = request.positioned, changes.positioned
    if facts.setdefault("scheme", changes.scheme) != changes.scheme or {before, now} == {True, False}:
        ours = BY_ARRIVAL if before is False else facts["scheme"].removeprefix("order by ")
        theirs = BY_ARRIVAL if now is False else changes.scheme.removeprefix("order by ")
        raise InputError(
            f"{source}: its events are ordered by {theirs}, and those in {label} by {ours}, which cannot be compared. "
            "Write the log as before, or name a new table."
        )
    facts["positioned"] = before if now is None else now


def require_no_restart(changes: Changes, store: EventStore, settings: Settings) -> None:
    """Times show a restart best. Where this batch or the earlier ones have none, the events' contents may."""
    if changes.positioned is False:
        return
    facts, latest = settings.facts, None
    before = facts.get("latest")
    if changes.source_clock and changes.time_type == "TIMESTAMP":
        latest, goes_back = _timing(changes, store.plan.target.session.local)
        facts["latest"] = max(filter(None, [before, latest]), default=None)
        if goes_back or not store.is_first:
            _compare_times(changes, store, facts, before)
    are_times = changes.scheme.startswith("order by time")  # which do not restart
    if store.read_before and not (are_times or (latest and before)):
        _compare_contents(store)


def _compare_contents(store: EventStore) -> None:
    """Events before those already applied may be late, replayed, or from a restarted log.

    Where the batch comes to a position that a key already has, a replay repeats its event and a restart does not.
    """
    engine, matcher, source = store.engine, store.matcher, store.batch.source
    applied = where(_events(store, store.keys), sql("abs($n) <= $last", n=column(ARRIVAL), last=store.read_before))
    late = store.followed_by(store.incoming, applied, strictly=True)
    if not engine.count(late):
        return
    stored = store.earlier_events()
    if not store.history:  # a row has the values of its newest event only
        stored = store.newest(stored)
    differences = [sql("$ours <> $theirs", ours=column(OPERATION, "s"), theirs=column(OPERATION, "e"))]
    for col in store.columns:
        flags = [column(omitted(col.name), side) for side in "se" if col.name in store.partial]
        differences.append(
            all_of([operation_is(PUT, table="e"), negated(any_of(flags)), matcher.differ([col], "s", "e")])
        )
    template = """SELECT count(*), coalesce(sum(differs), 0) FROM (
                    SELECT min(CASE WHEN $differs THEN 1 ELSE 0 END) AS differs
                    FROM $stored AS s JOIN $incoming AS e ON $same GROUP BY $event) AS c"""
    query = sql(
        template,
        differs=any_of(differences),
        stored=stored,
        incoming=store.incoming,
        same=all_of([matcher.joins("s", "e"), store.same_position("s", "e")]),
        event=[*matcher.parts("s"), column(ARRIVAL, "s")],
    )
    met, differing = map(int, engine.one(query))
    if 2 * differing < met:  # a replay, in which a few events were corrected, or a few rows of the table edited
        return
    keys = store.sample_keys(store.newest(late))
    problem = f"{source.label}: events of {keys} come before those already applied"
    way_out = "raise the new positions above the old ones, or apply the new log to a new table"
    if differing:
        raise InputError(
            f"{problem}, and the log differs from what was applied at {counted(differing, 'position')}. That happens "
            f"when positions restart (a new server, a reset log). To apply these events, {way_out}."
        )
    source.session.warn(
        f"{problem}, and were taken to be late or replayed. The log has no times from its source to confirm that. "
        f"If its positions have restarted, {way_out}."
    )


def _compare_times(changes: Changes, store: EventStore, facts: Facts, before: str | None) -> None:
    """Refuse an event that would lose to another of its key, though it arrived later and is dated later."""
    dialect = store.engine.dialect
    is_snapshot = any_of(sql("$part = -1", part=column(name)) for name in changes.positions)
    if facts["format"] in ("dms", "maxwell"):
        is_snapshot = sql("$first = 0", first=FIRST_PART)
    elif facts["format"] != "debezium":
        is_snapshot = sql("FALSE")
    # For each event: the earliest time and the first arrival among those of its key that it would lose to.
    parts, order = store.matcher.parts(), store.order(newest_first=True)
    dated = call("coalesce", column(TIME), cast(facts["undated_until"], dialect.native("TIMESTAMP")))
    winners = {
        "_onerow_older": running("min($time)", parts, order, time=dated),
        "_onerow_first": running("min(abs($arrival))", parts, order, arrival=column(ARRIVAL)),
    }
    # A replay is never later than all that was read before.
    is_new = all_of([origin_is(NEW, TRUNCATED), is_dated(">=", before, dialect) if before else None])
    events = where(with_columns(_events(store, store.keys), winners), is_new)
    template = f"""
        SELECT $time, _onerow_older, $key FROM $events AS e
        WHERE abs($arrival) > _onerow_first AND $time > _onerow_older + INTERVAL '{_CLOCK_SKEW}' SECOND
          AND ($time > _onerow_older + INTERVAL '{_SNAPSHOT_LAG}' SECOND OR NOT $is_snapshot)
        ORDER BY $time LIMIT 1"""
    refs = [part.ref for part in store.batch.key]
    query = sql(template, time=column(TIME), arrival=column(ARRIVAL), key=refs, events=events, is_snapshot=is_snapshot)
    for time, older, *key in store.engine.fetch(query):
        raise InputError(
            f"{changes.schema.label}: an event of key {listed(map(shown, key))} is dated {time}, but its log position "
            f"is before that of an event from {older} or earlier. That happens when positions restart (a new server, "
            f"a reset log) or the table is loaded again. Pass --restarted-at '{time}', or the time of the restart "
            "if you know it, to put the events from then on after all earlier ones. If the date is wrong, correct it."
        )


def _timing(changes: Changes, local: Engine) -> tuple[Any, ...]:
    """The batch's latest time that is not in the future, and whether its positions may go back as time goes on.

    Events are grouped into periods of half the allowed skew, which is much cheaper than sorting them.
    """
    template = """
        SELECT CAST(max(latest) FILTER (latest < $now) AS TEXT), bool_or(low < earlier) FROM (
          SELECT *, max(high) OVER (ORDER BY period RANGE BETWEEN UNBOUNDED PRECEDING AND 2 PRECEDING) AS earlier FROM (
            SELECT epoch_us($time) // $length AS period, max($time) AS latest, min($place) AS low, max($place) AS high
            FROM $rows AS r WHERE $time IS NOT NULL GROUP BY 1) AS r) AS r"""
    now = cast(datetime.now(UTC).replace(tzinfo=None).isoformat(" "), "TIMESTAMP")
    place, length = call("row", *map(column, changes.positions)), _CLOCK_SKEW * 10**6 // 2
    return local.one(sql(template, time=column(TIME), place=place, rows=changes.relation, now=now, length=length))


def warn_of_keys_missing_from_snapshot(changes: Changes, store: EventStore) -> None:
    """They are not deleted, since a snapshot may be filtered, or may go on in the next batch."""
    session, parts = store.plan.target.session, [*map(column, changes.positions)]
    template = "SELECT $parts FROM $rows AS r WHERE $is_snapshot ORDER BY ALL DESC LIMIT 1"
    query = sql(template, parts=parts, rows=changes.relation, is_snapshot=column(SNAPSHOT))
    for position in session.local.fetch(query):
        pairs = list(zip(parts, position, strict=True))
        if (FIRST_PART, 0) in pairs:  # rows with no position are only in order with those before a restart
            pairs = pairs[: pairs.index((FIRST_PART, 0))]
        events, is_older_put = _events(store, None), all_of([operation_is(PUT), sorts_before(pairs)])
        if not (pairs and store.engine.fetch(any_row(events, is_older_put))):
            return
        if count := store.engine.count(where(store.newest(events), is_older_put)):
            session.warn(
                f"The log has a new snapshot, which so far lacks {counted(count, 'key')} of the table. If the snapshot "
                "is complete, the log has missed their deletes: apply it from that snapshot on to a new table."
            )


def _events(store: EventStore, keys: Expr | None) -> Expr:
    """The batch's events, and the stored events of some keys."""
    return store.with_truncates([store.stored_events(store.among(store.stored, keys), store.batch.key)])
