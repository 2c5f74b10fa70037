"""Keeps a batch's log positions comparable with the stored ones, and refuses positions that have restarted."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from onerow.backends.base import Engine
from onerow.backends.plan import Plan
from onerow.commands.cdc.changes import ARRIVAL, EPOCH, OPERATION, PUT, SNAPSHOT, Changes, first_of, has, position_names
from onerow.commands.cdc.event_store import NEW, ORIGIN, TRUNCATED, EventStore
from onerow.commands.cdc.formats.debezium import ORACLE_SCN, POSTGRES_LSN
from onerow.core.errors import InputError, counted, listed, shown
from onerow.incremental.scd2.table import utc
from onerow.incremental.settings import CHANGES, Settings
from onerow.ranking import evidence
from onerow.rules.timeline import TIME, omitted
from onerow.rules.value_formats import Style, ValueFormat
from onerow.sqlgen.dialect import Dialect
from onerow.sqlgen.trees import Expr, alias, all_of, any_of, call, cast, column, sql

_CLOCK_SKEW = 60  # seconds by which an event may be dated after one that follows it in the log
_SNAPSHOT_LAG = 86_400  # the same for a snapshot's row, which is dated when it is sent, maybe hours after it was read
_MOST_SNAPSHOTS = 8  # that are remembered
_FIRST, _SECOND = map(column, position_names(2))


def comparable(changes: Changes, plan: Plan, settings: Settings) -> Changes:
    """The batch with its positions revised, and with the same revisions for the stored positions."""
    local, facts = plan.target.session.local, settings.facts
    if "restarted_at" in settings.options:
        given = utc(settings.options["restarted_at"], "--restarted-at").isoformat(" ")
        facts["restarts"] = sorted({*facts.get("restarts", ()), given})
    restarts = facts.get("restarts", [])
    if "undated_until" not in facts:  # older versions stored no times, but no event is later than the run that read it
        runs = plan.state.runs() if facts.get("events") else []
        facts["undated_until"] = str(utc(runs[-1]["at"], "A run's time")) if runs else None
    undated = sql("SELECT 1 FROM $rows AS r WHERE $time IS NULL LIMIT 1", rows=changes.relation, time=column(TIME))
    if restarts and (changes.bound != "TIMESTAMP" or local.fetch(undated)):
        raise InputError(
            f"{changes.schema.label}: some events have no time, so it is unknown whether they come before or after "
            f"the log's restart at {restarts[-1]}. Write the log with times, or apply it to a new table."
        )
    if changes.positioned is not False and changes.scheme in (POSTGRES_LSN, ORACLE_SCN):
        template = """SELECT $first, CAST(min($time) AS TEXT) FROM $rows AS r
                      WHERE $is_snapshot AND $first > 0 AND $time IS NOT NULL GROUP BY 1"""
        query = sql(template, first=_FIRST, time=column(TIME), rows=changes.relation, is_snapshot=column(SNAPSHOT))
        earliest = dict(sorted(map(tuple, [*facts.get("snapshots", ()), *local.fetch(query)]), reverse=True))
        facts["snapshots"] = sorted(earliest.items(), key=lambda snapshot: snapshot[1])[-_MOST_SNAPSHOTS:]
    numbered = [name for name in changes.text_parts if _widths_differ(name, changes, plan, settings)]

    def revisions(dialect: Dialect) -> dict[str, Expr]:
        values = {name: ValueFormat(Style.NUMBERED).sort_values(column(name), dialect)[0] for name in numbered}
        if restarts:
            passed = [(_is_dated(">=", time, dialect), count) for count, time in enumerate(restarts, 1)]
            values[EPOCH] = cast(first_of(passed[::-1], 0), dialect.native("BIGINT"))
        if snapshots := facts.get("snapshots"):
            values[_FIRST.name] = _after_snapshots(snapshots, restarts, dialect)
        return values

    values = revisions(local.dialect)
    relation = changes.relation
    if values:
        kept = [col.ref for col in local.describe(sql("SELECT * FROM $r AS r", r=relation)) if col.name not in values]
        relation = sql("SELECT $all FROM $rows AS r", all=[*kept, *map(alias, values.values(), values)], rows=relation)
    stored = revisions(plan.engine.dialect)
    if changes.scheme == ORACLE_SCN:  # events stored by older versions lack the finer parts
        stored |= {name: call("coalesce", column(name), 0) for name in position_names(changes.width)[2:]}
    return replace(changes, relation=relation, revised=stored, restarted=bool(restarts))


def _is_dated(operator: str, time: str, dialect: Dialect) -> Expr:
    return sql(f"$time {operator} $other", time=column(TIME), other=cast(time, dialect.native("TIMESTAMP")))


def _after_snapshots(snapshots: Sequence[tuple[int, str]], restarts: Sequence[str], dialect: Dialect) -> Expr:
    """A change that was written before a snapshot's position, and committed after it, moves up to that position."""
    cases = []
    for position, time in sorted(snapshots, reverse=True):
        is_earlier = sql("$second >= 0 AND $first BETWEEN 1 AND $own", first=_FIRST, second=_SECOND, own=position)
        same_log = [_is_dated("<", restart, dialect) for restart in restarts if restart > time]
        cases.append((all_of([is_earlier, _is_dated(">", time, dialect), *same_log]), position))
    return first_of(cases, _FIRST)


def _widths_differ(name: str, changes: Changes, plan: Plan, settings: Settings) -> bool:
    """Digits in text are numbers (v9, v10) unless all values have one width, which one batch alone cannot show."""
    store = plan.target.side(CHANGES)
    if not (settings.facts.get("events") and store.exists and store.schema.get(name)):
        return False
    template = "SELECT DISTINCT length($part) FROM $rows AS r WHERE $part <> ''"
    sides = [(plan.engine, store.name), (plan.target.session.local, changes.relation)]
    return len({row for engine, rows in sides for row in engine.fetch(sql(template, part=column(name), rows=rows))}) > 1


def require_no_restart(changes: Changes, store: EventStore, settings: Settings) -> None:
    """Times show a restart best. Where this batch or the earlier ones have none, the events' contents may."""
    if changes.positioned is False:
        return
    facts, latest = settings.facts, None
    before = facts.get("latest")
    if changes.source_clock and changes.bound == "TIMESTAMP":
        latest, goes_back = _timing(changes, store.plan.target.session.local)
        facts["latest"] = max(filter(None, [before, latest]), default=None)
        if goes_back or not store.is_first:
            _compare_times(changes, store, settings, before)
    are_times = changes.scheme.startswith("order by time")  # which do not restart
    if store.read_before and not (are_times or (latest and before)):
        _compare_contents(store)


def _compare_contents(store: EventStore) -> None:
    """Events before those already applied may be late, replayed, or from a restarted log.

    Where the batch comes to a position that a key already has, a replay repeats its event and a restart does not.
    """
    engine, matcher, source = store.engine, store.matcher, store.batch.source
    template = "SELECT * FROM $events AS e WHERE abs($arrival) <= $last"
    applied = sql(template, events=_events(store, store.keys), arrival=column(ARRIVAL), last=store.read_before)
    late = store.followed_by(store.incoming, applied, strictly=True)
    if not engine.count(late):
        return
    stored = store.earlier_events()
    if not store.history:  # a row has the values of its newest event only
        stored = store.newest(stored, matcher.parts())
    differences = [sql("$ours <> $theirs", ours=column(OPERATION, "s"), theirs=column(OPERATION, "e"))]
    for col in store.columns:
        flags = [column(omitted(col.name), side) for side in "se" if col.name in store.partial]
        both_give = sql("NOT $omits", omits=any_of(flags))
        differences.append(all_of([has(OPERATION, PUT, table="e"), both_give, matcher.differ([col], "s", "e")]))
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
    keys = evidence.sample_keys(source, matcher.identity, store.newest(late, matcher.parts()), sql("TRUE"))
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


def _compare_times(changes: Changes, store: EventStore, settings: Settings, before: str | None) -> None:
    """Refuse an event that would lose to another of its key, though it arrived later and is dated later."""
    facts, dialect = settings.facts, store.engine.dialect
    is_snapshot = any_of(sql("$part = -1", part=column(name)) for name in changes.positions)
    if facts["format"] in ("dms", "maxwell"):
        is_snapshot = sql("$first = 0", first=_FIRST)
    elif facts["format"] != "debezium":
        is_snapshot = sql("FALSE")
    window = "OVER (PARTITION BY $parts ORDER BY $order ROWS UNBOUNDED PRECEDING)"
    template = f"""
        SELECT $time, _onerow_older, $key FROM (
          SELECT *, min(coalesce($time, $undated)) {window} AS _onerow_older,
                    min(abs($arrival)) {window} AS _onerow_first
          FROM $events AS e) AS e
        WHERE $is_new AND abs($arrival) > _onerow_first AND $time > _onerow_older + INTERVAL '{_CLOCK_SKEW}' SECOND
          AND ($time > _onerow_older + INTERVAL '{_SNAPSHOT_LAG}' SECOND OR NOT $is_snapshot)
        ORDER BY $time LIMIT 1"""
    query = sql(
        template,
        time=column(TIME),
        undated=cast(facts["undated_until"], dialect.native("TIMESTAMP")),
        arrival=column(ARRIVAL),
        key=[part.ref for part in store.batch.key],
        parts=store.matcher.parts(),
        order=store.order(newest_first=True),
        events=_events(store, store.keys),
        # A replay is never later than all that was read before.
        is_new=all_of([has(ORIGIN, NEW, TRUNCATED), _is_dated(">=", before, dialect) if before else None]),
        is_snapshot=is_snapshot,
    )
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
        if (_FIRST, 0) in pairs:  # rows with no position are only in order with those before a restart
            pairs = pairs[: pairs.index((_FIRST, 0))]
        is_older = sql("FALSE")
        for part, value in reversed(pairs):
            is_older = sql("$part < $own OR ($part = $own AND $rest)", part=part, own=value, rest=is_older)
        template, events = "SELECT 1 FROM $events AS e WHERE $is_put AND $is_older", _events(store, None)
        slots = {"is_put": has(OPERATION, PUT), "is_older": is_older}
        if not (pairs and store.engine.fetch(sql(f"{template} LIMIT 1", events=events, **slots))):
            return
        if count := store.engine.count(sql(template, events=store.newest(events, store.matcher.parts()), **slots)):
            session.warn(
                f"The log has a new snapshot, which so far lacks {counted(count, 'key')} of the table. If the snapshot "
                "is complete, the log has missed their deletes: apply it from that snapshot on to a new table."
            )


def _events(store: EventStore, keys: Expr | None) -> Expr:
    """The batch's events, and the stored events of some keys."""
    return store.with_truncates([store.stored_events(store.among(store.stored, keys), store.batch.key)])
