"""Applies a change log to a table of current rows, or to a history."""

from collections import Counter
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal, Unpack

from onerow.backends.plan import Plan, planning
from onerow.backends.session import Session
from onerow.backends.state import State
from onerow.backends.table import Table, open_target
from onerow.commands.cdc import continuity, positions
from onerow.commands.cdc.changes import Changes
from onerow.commands.cdc.event_store import EventStore
from onerow.commands.cdc.log import Log
from onerow.commands.cdc.merge import merge_into_history, merge_into_table
from onerow.commands.cdc.request import Request
from onerow.core.errors import EngineError
from onerow.core.options import Names, Place, PlanOptions, SourceOptions, validated, writes
from onerow.core.results import Result
from onerow.incremental.erased_keys import ErasedKeys
from onerow.incremental.rejects import write_rejects
from onerow.incremental.settings import CHANGES, BackupOptions, Settings
from onerow.incremental.undo.backup import record_load
from onerow.incremental.upsert import require_unique_keys
from onerow.rules.classify import Rule

Format = Literal["debezium", "wal2json", "maxwell", "canal", "dms", "delta-cdf", "airbyte", "fivetran", "rows"]


class CdcOptions(BackupOptions, PlanOptions, SourceOptions, total=False):
    """The change log"""

    key: Annotated[Names, "COLS", "the source table's primary key"]
    format: Annotated[Format, "", "what wrote the log"]
    history: Annotated[bool, "", "keep every version of each row, with _valid_from and _valid_to"]
    table: Annotated[str, "NAME", "the table to take from a log of several: orders, sales.orders or 'orders_*'"]
    op_col: Annotated[str, "COL", "in a log of plain rows, the column that says I, U, D or T"]
    order_by: Annotated[Names, "COLS", "in a log of plain rows, the columns that hold an event's position"]
    restarted_at: Annotated[str | date, "TIME", "the log's positions began again at this time; it is remembered"]
    ignore: Annotated[Names, "COLS", "columns to leave out of the target; * is a wildcard"]
    rejects: Annotated[Place, "DEST", "add unreadable events to this file or table, rather than stopping"]
    partition_by: Annotated[Names, "COLS", "partition a new target by these columns"]


@dataclass(kw_only=True)
class CdcResult(Result):
    """The counts from `inserted` to `rejected` add up to `rows_in` and `key_changes`."""

    rows_in: int = 0
    key_changes: int = 0  # each is two changes: a delete and a put
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    unchanged: int = 0
    stale: int = 0
    repeated: int = 0
    suppressed: int = 0  # its key has been erased
    truncates: int = 0
    skipped: int = 0
    rejected: int = 0
    truncated: int = 0  # stored rows that a truncate removed
    versions: int = 0  # versions that a history gained
    files_skipped: int = 0
    history: bool
    target: str
    dry_run: bool


def cdc(source: object, target: object, /, **options: Unpack[CdcOptions]) -> CdcResult:
    """Apply a change log to a table, or to a history, whatever order its events arrive in.

    Example:
        onerow cdc events/ wh.duckdb::orders --key order_id --format debezium
    """
    options = validated(options, CdcOptions)
    with Session(options.copy()) as session:
        table = open_target(target, session, write=False)  # so that a broken log creates no database
        state = State(table)
        settings = Settings(table, state, "cdc", options)
        request = Request.of(settings)
        log = Log(source, request, session, settings)
        files = log.pending(state if table.exists else None)
        result = CdcResult(
            files_skipped=0 if files is None else len(log.loaded_files.files) - len(files),
            history=request.history,
            target=table.label,
            dry_run=not writes(options),
            warnings=session.warnings,
        )
        if files == []:
            return result
        changes = log.read(files)
        erased = _erased_rejects(changes, table)
        rejected = [event for index, event in enumerate(changes.rejected) if index not in erased]
        counts = Counter(rows_in=changes.events, rejected=len(rejected), suppressed=len(erased))
        counts["skipped"] = changes.events - changes.usable - len(changes.rejected)
        if rejected and writes(options):
            write_rejects(rejected, options["rejects"], session, "event")
        if changes.usable:
            applied = log.to_remember(files or [], changes)
            log.loaded_files.hash(applied)  # before the target is locked
            with planning(open_target(target, session, write=writes(options)), write=writes(options)) as plan:
                if not plan.target.exists:
                    plan.start_afresh()
                elif plan.state.revision != state.revision and log.pending(plan.state) != files:
                    raise EngineError(f"{table.label}: another run changed it first. Nothing was written; run again.")
                settings = Settings(plan.target, plan.state, "cdc", options)
                counts.update(_apply(changes, plan, settings))
                log.loaded_files.remember(plan.state, applied)
                record_load(plan, settings, +counts, files or log.loaded_files.files, source=changes.schema.label)
                result.statements = plan.text() if options.get("sql") else []
        vars(result).update(counts)
        return result


def _erased_rejects(changes: Changes, target: Table) -> set[int]:
    if not changes.rejected:
        return set()
    with planning(target, write=False) as plan:
        return ErasedKeys(plan).among(changes.rejected_keys)


def _apply(changes: Changes, plan: Plan, settings: Settings) -> Counter[str]:
    target = plan.target
    request = Request.of(settings)
    settings.require_same_key([(target.schema.get(part.name) or part).name for part in changes.key])
    continuity.require_same_log(changes, request, settings)
    if changes.positioned is False:
        target.session.warn("The log has no positions, so its events are applied in the order that they arrive.")
    changes = positions.comparable(changes, plan, settings)
    store = EventStore(changes, plan, settings, history=request.history)
    if target.exists and not (request.history or target.side(CHANGES).exists):
        require_unique_keys(store.batch, Rule.of(store.batch.source, {"key": [part.name for part in store.batch.key]}))
    target.session.step("Applying")
    continuity.require_no_restart(changes, store, settings)
    continuity.warn_of_keys_missing_from_snapshot(changes, store)
    counts = merge_into_history(store) if request.history else merge_into_table(store)
    counts["suppressed"] = store.batch.suppressed
    counts["key_changes"] = store.count + store.batch.suppressed - changes.usable
    settings.save()
    return counts
