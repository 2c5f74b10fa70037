"""Keep an SCD Type 2 history of full snapshots, storing only what changed."""

from dataclasses import asdict, dataclass
from datetime import date, datetime
from typing import Annotated, Unpack

from onerow.backends.plan import Plan
from onerow.backends.session import Session
from onerow.backends.state import State
from onerow.commands.snapshot import times as snapshot_times
from onerow.core.errors import InputError
from onerow.core.options import KeyOptions, Names, OrderOptions, PlanOptions, SourceOptions, validated
from onerow.incremental.batch_load import BatchLoad, empty_source
from onerow.incremental.load_run import LoadRun, LoadRunResult
from onerow.incremental.scd2.snapshot_log import SnapshotFiles, stored_snapshots
from onerow.incremental.scd2.snapshots import SnapshotCounts, SnapshotLoader
from onerow.incremental.scd2.table import define_history, utc
from onerow.incremental.settings import BackupOptions, Settings
from onerow.incremental.staging import Batch
from onerow.io.files.file_set import DataFile
from onerow.io.sources import Source
from onerow.rules.identity import row_labels
from onerow.rules.timeline import HISTORY_COLUMNS, TIME
from onerow.sqlgen.schema import Column, Schema
from onerow.sqlgen.trees import Expr, cast


class SnapshotOptions(KeyOptions, OrderOptions, BackupOptions, PlanOptions, SourceOptions, total=False):
    """Snapshots"""

    as_of: Annotated[str | date, "TIME", "when the snapshot was taken; UTC unless it has an offset"]
    snapshot_col: Annotated[str, "COL", "the source holds many snapshots, each row's time in this column"]
    as_of_path: Annotated[bool, "", "each file's path holds its snapshot's date"]
    restate: Annotated[bool, "", "replace a snapshot that was loaded for the same time"]
    allow_missing_columns: Annotated[bool, "", "store NULL for a column that has left the source"]
    max_shrink: Annotated[str | float, "SHARE", "refuse a snapshot this much smaller than the last (default: 25%)"]
    partition_by: Annotated[Names, "COLS", "partition a new history by these columns"]


@dataclass(kw_only=True)
class SnapshotResult(SnapshotCounts, LoadRunResult):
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
        run = LoadRun(source, target, session, "snapshot")
        if not run.settings.options.get("key"):
            raise InputError("snapshot needs --key. `onerow keys` finds one from the data.")
        files = run.loaded_files.files  # those to read, empty ones too

        def pending(state: State | None) -> list[DataFile] | None:
            """All the parts of each snapshot that has a new or changed one."""
            nonlocal files
            if not (options.get("as_of_path") and run.loaded_files.is_folder) or options.get("restate"):
                return None
            times = set(map(snapshot_times.time_in_path, run.loaded_files.pending(state)))
            files = [file for file in run.loaded_files.files if snapshot_times.time_in_path(file) in times]
            return files

        with run.planning(pending, may_be_empty="snapshot_col" not in options) as (plan, settings, origin):
            batch, counts = None, SnapshotCounts()
            if origin or files:
                batch, counts = _load(origin, files, plan, settings, run.label)
                run.record(plan, settings, asdict(counts))
            sizes = [record.rows for record in stored_snapshots(plan.state).values()]
            return SnapshotResult(
                **asdict(counts),
                snapshots=len(sizes),
                snapshot_rows=sum(sizes),
                stored_rows=settings.facts.get("versions", 0),
                **run.report(plan, settings, batch),
            )


def _load(
    origin: Source | None, files: list[DataFile], plan: Plan, settings: Settings, label: str
) -> tuple[Batch, SnapshotCounts]:
    """With no `origin`, the files have not even a header, like the JSON `[]`. They are empty snapshots."""
    options = settings.options
    stated = utc(options["as_of"], "--as-of") if "as_of" in options else None
    if origin is None:
        origin = empty_source(plan, label, HISTORY_COLUMNS)
        time, unstored = cast(None, origin.dialect.native("TIMESTAMP")), tuple[Column, ...]()
    else:
        time, unstored = _time_and_unstored_columns(origin, plan.target.schema, settings, stated)
    key = origin.schema.pick(options["key"], "--key")
    if clash := [part.name for part in key if part in unstored]:
        raise InputError(
            f"--key cannot include {clash[0]}, which is ignored or tells snapshots apart. Take it out of the key."
        )
    once = stated is not None  # otherwise the rows are read for their times first
    batch = Batch(
        origin, plan, settings, key, helpers={TIME: time}, added=HISTORY_COLUMNS, unstored=unstored, read_once=once
    )
    settings.require_same_key([part.name for part in batch.key])
    define_history(batch)

    stored_names = {old.name: batch.column(old).name for old in origin.schema.without(unstored)}
    columns = {
        file.label: {stored_names[name] for name in origin.columns_of(index) & stored_names.keys()}
        for index, file in enumerate(origin.files.files if origin.files else ())
        if origin.files
    }
    snapshots: dict[datetime, SnapshotFiles] = {}
    for file in () if "snapshot_col" in options else files:
        taken = stated or snapshot_times.time_in_path(file)
        parts = snapshots.setdefault(taken, SnapshotFiles(snapshot_times.folder_date(file)))
        if file.label in columns:
            parts.columns.append(columns[file.label])
    return batch, SnapshotLoader(BatchLoad(batch), snapshots, stated).run()


def _time_and_unstored_columns(
    origin: Source, history: Schema, settings: Settings, stated: datetime | None
) -> tuple[Expr, tuple[Column, ...]]:
    """Each row's snapshot time, and the columns that are ignored or that give this time."""
    ignored = origin.schema.matching(settings.ignored(origin.schema), "--ignore")
    ignored += tuple(col for col in row_labels(origin.schema) if not history.get(col.name))
    if stated:
        return cast(stated.isoformat(" "), origin.dialect.native("TIMESTAMP")), ignored
    if "snapshot_col" in settings.options:
        col = origin.schema.find(settings.options["snapshot_col"], "--snapshot-col")
        return snapshot_times.time_in_column(origin, col), (*ignored, col)
    return snapshot_times.time_by_file(origin), (*ignored, *snapshot_times.date_partitions(origin))
