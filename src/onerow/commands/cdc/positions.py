"""Keeps a batch's log positions comparable with the stored ones."""

from collections.abc import Sequence
from dataclasses import replace

from onerow.backends.plan import Plan
from onerow.commands.cdc.changes import EPOCH, SNAPSHOT, Changes, position_names
from onerow.commands.cdc.formats.debezium import ORACLE_SCN, POSTGRES_LSN
from onerow.core.errors import InputError
from onerow.incremental.scd2.table import utc
from onerow.incremental.settings import CHANGES, Settings
from onerow.rules.relations import any_row, first_of, is_null, select, where
from onerow.rules.timeline import TIME
from onerow.rules.value_formats import Style, ValueFormat
from onerow.sqlgen.dialect import Dialect
from onerow.sqlgen.trees import Expr, all_of, call, cast, column, sql

_MOST_SNAPSHOTS = 8  # that are remembered
FIRST_PART, _SECOND_PART = map(column, position_names(2))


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
    if restarts and (changes.time_type != "TIMESTAMP" or local.fetch(any_row(changes.relation, is_null(column(TIME))))):
        raise InputError(
            f"{changes.schema.label}: some events have no time, so it is unknown whether they come before or after "
            f"the log's restart at {restarts[-1]}. Write the log with times, or apply it to a new table."
        )
    if changes.positioned is not False and changes.scheme in (POSTGRES_LSN, ORACLE_SCN):
        template = """SELECT $first, CAST(min($time) AS TEXT) FROM $rows AS r
                      WHERE $is_snapshot AND $first > 0 AND $time IS NOT NULL GROUP BY 1"""
        query = sql(template, first=FIRST_PART, time=column(TIME), rows=changes.relation, is_snapshot=column(SNAPSHOT))
        earliest = dict(sorted(map(tuple, [*facts.get("snapshots", ()), *local.fetch(query)]), reverse=True))
        facts["snapshots"] = sorted(earliest.items(), key=lambda snapshot: snapshot[1])[-_MOST_SNAPSHOTS:]
    numbered = [name for name in changes.text_parts if _widths_differ(name, changes, plan, settings)]

    def revisions(dialect: Dialect) -> dict[str, Expr]:
        values = {name: ValueFormat(Style.NUMBERED).sort_values(column(name), dialect)[0] for name in numbered}
        if restarts:
            passed = [(is_dated(">=", time, dialect), count) for count, time in enumerate(restarts, 1)]
            values[EPOCH] = cast(first_of(passed[::-1], 0), dialect.native("BIGINT"))
        if snapshots := facts.get("snapshots"):
            values[FIRST_PART.name] = _after_snapshots(snapshots, restarts, dialect)
        return values

    relation = changes.relation
    if values := revisions(local.dialect):
        relation = select({col.name: col.ref for col in local.describe(where(relation))} | values, relation)
    stored = revisions(plan.engine.dialect)
    if changes.scheme == ORACLE_SCN:  # events stored by older versions lack the finer parts
        stored |= {name: call("coalesce", column(name), 0) for name in changes.positions[2:]}
    positions = [EPOCH, *changes.positions] if restarts else changes.positions
    return replace(changes, relation=relation, positions=positions, revised=stored)


def is_dated(operator: str, time: str, dialect: Dialect) -> Expr:
    return sql(f"$time {operator} $other", time=column(TIME), other=cast(time, dialect.native("TIMESTAMP")))


def _after_snapshots(snapshots: Sequence[tuple[int, str]], restarts: Sequence[str], dialect: Dialect) -> Expr:
    """A change that was written before a snapshot's position, and committed after it, moves up to that position."""
    cases = []
    for position, time in sorted(snapshots, reverse=True):
        is_earlier = sql(
            "$second >= 0 AND $first BETWEEN 1 AND $own", first=FIRST_PART, second=_SECOND_PART, own=position
        )
        same_log = [is_dated("<", restart, dialect) for restart in restarts if restart > time]
        cases.append((all_of([is_earlier, is_dated(">", time, dialect), *same_log]), position))
    return first_of(cases, FIRST_PART)


def _widths_differ(name: str, changes: Changes, plan: Plan, settings: Settings) -> bool:
    """Digits in text are numbers (v9, v10) unless all values have one width, which one batch alone cannot show."""
    store = plan.target.side(CHANGES)
    if not (settings.facts.get("events") and store.exists and store.schema.get(name)):
        return False
    template = "SELECT DISTINCT length($part) FROM $rows AS r WHERE $part <> ''"
    sides = [(plan.engine, store.name), (plan.target.session.local, changes.relation)]
    return len({row for engine, rows in sides for row in engine.fetch(sql(template, part=column(name), rows=rows))}) > 1
