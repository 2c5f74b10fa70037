"""Keep the history of full snapshots, storing only what changed."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from datetime import date, datetime
from typing import Annotated, Unpack

from onerow.backends.plan import Plan
from onerow.backends.session import Session
from onerow.backends.state import SNAPSHOT, State
from onerow.commands.snapshot import times as snapshot_times
from onerow.core.errors import InputError
from onerow.core.options import KeyOptions, Names, OrderOptions, PlanOptions, SourceOptions, validated
from onerow.incremental.arrival import LoadRun, LoadRunResult
from onerow.incremental.job import Job
from onerow.incremental.scd2.snapshots import SnapshotCounts, Snapshotting
from onerow.incremental.scd2.table import define_history, utc
from onerow.incremental.settings import Settings
from onerow.incremental.staging import Batch, Intake
from onerow.io.files.file_set import DataFile
from onerow.io.sources import Source
from onerow.rules.timeline import HISTORY_COLUMNS, TIME
from onerow.sqlgen.trees import cast


class SnapshotOptions(KeyOptions, OrderOptions, PlanOptions, SourceOptions, total=False):
    """Snapshots"""

    as_of: Annotated[str | date, "TIME", "when the snapshot was taken; UTC unless it has an offset"]
    snapshot_col: Annotated[str, "COL", "the source holds many snapshots, each row's time in this column"]
    as_of_path: Annotated[bool, "", "each file's path holds its snapshot's date"]
    restate: Annotated[bool, "", "replace a snapshot that was loaded for the same time"]
    allow_missing_columns: Annotated[bool, "", "store NULL for a column that has left the source"]
    max_shrink: Annotated[str | float, "SHARE", "refuse a snapshot this much smaller than the last (default: 25%)"]
    partition_by: Annotated[Names, "COLS", "partition a new history by these columns"]


@dataclass(kw_only=True)
class SnapshotResult(LoadRunResult):
    """Each input row is new, changed or unchanged since the snapshot before its own, or is repeated within it."""

    rows_in: int
    new: int
    changed: int
    unchanged: int
    repeated: int
    inactive: int  # keys that left
    blank_keys: int
    snapshots: int  # that the history now covers
    snapshot_rows: int  # in all of those
    stored_rows: int  # that the history takes to hold them


def snapshot(source: object, target: object, /, **options: Unpack[SnapshotOptions]) -> SnapshotResult:
    """Turn full snapshots, in any order, into a history of changes.

    Example:
        onerow snapshot nightly/ wh.duckdb::customers --key customer_id --as-of-path
    """
    options = validated(options, SnapshotOptions)
    if sum(bool(options.get(name)) for name in ("as_of", "snapshot_col", "as_of_path")) != 1:
        raise InputError(
            "snapshot needs one of --as-of TIME, --snapshot-col COL and --as-of-path, to say when it was taken."
        )
    with Session(options) as session:
        arrival = LoadRun(source, target, session, "snapshot")
        if not arrival.settings.options.get("key"):
            raise InputError("snapshot needs --key. `onerow keys` finds one from the data.")

        def pending(state: State | None) -> list[DataFile] | None:
            """All the parts of each snapshot that has a new or changed one."""
            if not (options.get("as_of_path") and arrival.loaded_files.is_folder) or options.get("restate"):
                return None
            times = set(map(snapshot_times.time_in_path, arrival.loaded_files.pending(state)))
            return [file for file in arrival.loaded_files.files if snapshot_times.time_in_path(file) in times]

        with arrival.planning(pending) as (plan, settings, origin):
            batch, counts = _take(origin, plan, settings) if origin else (None, SnapshotCounts())
            outcome = asdict(counts)
            stored_rows = settings.facts["versions"] = settings.facts.get("versions", 0) + outcome.pop("versions_added")
            if batch is not None:
                settings.save()
                plan.record("snapshot", outcome, source=arrival.label)
            sizes = [facts["rows"] for facts in plan.state.all(SNAPSHOT).values()]
            return SnapshotResult(
                **outcome,
                snapshots=len(sizes),
                snapshot_rows=sum(sizes),
                stored_rows=stored_rows,
                **arrival.report(plan, settings, batch),
            )


def _take(origin: Source, plan: Plan, settings: Settings) -> tuple[Batch, SnapshotCounts]:
    options, schema = settings.options, origin.schema
    key = schema.pick(options["key"], "--key")
    unstored = schema.matching(settings.present_in(schema, "ignore"), "--ignore")
    stated = utc(options["as_of"], "--as-of") if "as_of" in options else None
    if stated:
        time = cast(stated.isoformat(" "), origin.engine.dialect.native("TIMESTAMP"))
    elif "snapshot_col" in options:
        unstored += (schema.find(options["snapshot_col"], "--snapshot-col"),)
        time = snapshot_times.time_in_column(origin, unstored[-1])
    else:
        time = snapshot_times.time_by_file(origin)
        unstored += snapshot_times.date_partitions(origin)
    if clash := [part.name for part in key if part in unstored]:
        raise InputError(
            f"--key cannot hold {clash[0]}, which is ignored or tells snapshots apart. Take it out of the key."
        )
    intake = Intake(key, unstored=unstored, helpers={TIME: time}, added=HISTORY_COLUMNS, read_once=bool(stated))
    batch = Batch(origin, plan, settings, intake)
    settings.require_same_key([part.name for part in batch.key])
    define_history(plan, batch)
    columns_at = defaultdict[datetime, set[str]](set)
    if origin.files and options.get("as_of_path"):
        stored = {old.name: batch.column(old).name for old in schema.without(unstored)}
        for index, file in enumerate(origin.files.files):
            columns_at[snapshot_times.time_in_path(file)] |= {
                stored[name] for name in origin.files.columns_of(index) & stored.keys()
            }
    return batch, Snapshotting(Job(plan, batch, settings), columns_at, stated).run()
