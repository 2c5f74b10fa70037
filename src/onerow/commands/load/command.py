"""Add a batch to a table without adding duplicates."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import date
from functools import partial
from typing import Annotated, Literal, Unpack

from onerow.backends.plan import Plan
from onerow.backends.session import Session
from onerow.backends.state import State
from onerow.commands.load import insert_only, replace, replace_window
from onerow.commands.load.rejects import Rejects
from onerow.core.errors import InputError, listed
from onerow.core.options import Names, Place, PlanOptions, SourceOptions, flag, share, validated, writes
from onerow.incremental import upsert
from onerow.incremental.batch_load import BatchLoad, Counts, empty_source
from onerow.incremental.file_order import ByPosition, with_outranking_files
from onerow.incremental.load_run import LoadRun, LoadRunResult
from onerow.incremental.settings import TOMBSTONES, BackupOptions, Settings, TargetOptions
from onerow.incremental.staging import Batch, file_lacks
from onerow.io.conditions import condition
from onerow.io.files.file_set import DataFile
from onerow.io.sources import Source
from onerow.rules.identity import EACH_FILE, IdentityOptions, directions
from onerow.rules.timeline import DELETED, omitted
from onerow.sqlgen.changes import Delete
from onerow.sqlgen.schema import folded
from onerow.sqlgen.trees import sql

Mode = Literal["append", "distinct", "unseen", "upsert", "replace", "replace-window"]

_MODES: dict[str, Callable[[BatchLoad], Counts]] = {
    "append": insert_only.append,
    "distinct": insert_only.distinct,
    "unseen": insert_only.unseen,
    "upsert": upsert.upsert_rows,
    "replace": replace.replace_all,
    "replace-window": replace_window.replace_window,
}
_SKIP_LOADED_FILES = ("append", "distinct", "upsert")
_REPLACING = ("replace", "replace-window")
_ADDED_COLUMNS = {"stamp": "TIMESTAMPTZ", "fingerprint": "VARCHAR"}
_ONLY_FOR = {
    "delete_when": ("upsert",),
    "window": ("replace-window",),
    "from_": ("replace-window",),
    "to": ("replace-window",),
    "max_shrink": _REPLACING,
    "allow_missing_columns": _REPLACING,
    "batch_col": ("unseen", "replace-window"),
}


class LoadOptions(IdentityOptions, TargetOptions, BackupOptions, PlanOptions, SourceOptions, total=False):
    """Loading"""

    mode: Annotated[Mode, "", "what the load does; the target remembers it, unless it is replace"]
    delete_when: Annotated[str, "EXPR", "upsert: rows that meet this SQL condition delete their key"]
    window: Annotated[Names, "COL", "replace-window: replace each day (or value) of this column that the batch holds"]
    from_: Annotated[str | date, "DAY", "replace-window: the first day to replace, whether the batch holds it or not"]
    to: Annotated[str | date, "DAY", "replace-window: the last day to replace"]
    max_shrink: Annotated[str | float, "SHARE", "refuse a batch this much smaller than what it replaces (default: 25%)"]
    allow_missing_columns: Annotated[bool, "", "replace modes: store NULL for a column that the batch lacks"]
    rejects: Annotated[Place, "DEST", "add rows whose values do not fit to this file or table, and load the others"]
    stamp: Annotated[str, "COL", "store the load's time in this column"]
    fingerprint: Annotated[str, "COL", "store each row's fingerprint in this column"]


@dataclass(kw_only=True)
class LoadResult(Counts, LoadRunResult):
    mode: str
    rejects: str | None  # where the rejected rows go


def load(source: object, target: object, /, **options: Unpack[LoadOptions]) -> LoadResult:
    """Load rows into a table, so that a batch sent twice does no harm.

    Example:
        onerow load exports/ wh.duckdb::orders --mode upsert --key order_id --order-by updated_at
    """
    options = validated(options, LoadOptions)
    with Session(options) as session:
        run = LoadRun(source, target, session, "load")
        mode, files = _mode(run.settings, options), run.loaded_files
        by_position = ByPosition.of(run.settings.options) if mode == "upsert" else None
        rereads_files = False

        def pending(state: State | None) -> list[DataFile] | None:
            nonlocal rereads_files
            if files.is_folder and mode in _SKIP_LOADED_FILES:
                new = files.pending(state, refuse_changed=mode == "append")
            elif files.is_folder and mode == "replace":  # all are recorded, so that a later append skips them
                new = files.pending(None)
            elif by_position and by_position.name == EACH_FILE and any(file.is_rereadable for file in files.files):
                new = files.pending(None)  # recorded, so that a later run knows whether its file is late
            else:
                return None
            more = by_position and with_outranking_files(files, new, state, later_wins=by_position.later_wins)
            rereads_files = bool(more)
            return more or new

        # A CSV file with no header is broken, but an empty JSON export may well say that a range has no rows.
        clears_range = "from_" in options and all(file.format.family == "json" for file in files.files)
        may_be_empty = (
            mode not in _REPLACING or clears_range or share(options.get("max_shrink", 0), "--max-shrink") == 1
        )
        rejects = Rejects(options.get("rejects"))
        with run.planning(pending, may_be_empty=may_be_empty, fitting=rejects.fitting) as (plan, settings, origin):
            if origin is None and mode in _REPLACING:
                origin = empty_source(plan, run.label, [settings.options.get(name, "") for name in _ADDED_COLUMNS])
            batch, counts = None, Counts()
            if origin is not None:
                rejects.require_usable(origin, plan.target)
                batch = rejects.fitting(origin, partial(_staged, plan=plan, settings=settings, mode=mode))
                suppressed = batch.suppressed + rejects.suppress(batch.erased)
                counts = _MODES[mode](BatchLoad(batch, rereads_files=rereads_files, rejected=rejects.rows))
                counts.rejected = len(rejects.rows)
                counts.rows_in += suppressed + counts.rejected
                counts.suppressed += suppressed
                run.record(plan, settings, asdict(counts), mode=mode)
                if writes(options):
                    rejects.write(plan.target)
            return LoadResult(**asdict(counts), mode=mode, rejects=rejects.label, **run.report(plan, settings, batch))


def _mode(settings: Settings, given: LoadOptions) -> str:
    options = settings.options
    if "mode" not in options:
        raise InputError(f"load needs --mode, one of: {', '.join(_MODES)}. For one row per key, use upsert with --key.")
    mode: str = options["mode"]
    for option, modes in _ONLY_FOR.items():
        if option in given and mode not in modes:
            raise InputError(f"{flag(option)} is for --mode {' or '.join(modes)}, not {mode}. Drop one of them.")
    for option, needed_by in (("key", "upsert"), ("window", "replace-window")):
        if mode == needed_by and not options.get(option):
            raise InputError(f"--mode {mode} needs {flag(option)}. `onerow scan` suggests one from the data.")
    return mode


def _staged(origin: Source, plan: Plan, settings: Settings, mode: str) -> Batch:
    options, schema = settings.options, origin.schema
    settings.remember("mode", mode)
    files = origin.files.files if origin.files else []
    if len(files) > 1 and mode in _ONLY_FOR["batch_col"] and not settings.batch_column(schema):
        raise InputError(
            f"{origin.label}: its {len(files)} files could be the parts of one batch, or several batches. Pass "
            "--batch-col :all if they are one batch, --batch-col :file if each file is a batch, or the column that "
            "tells batches apart."
        )
    in_order = [name for name, _ in directions(schema, options.get("order_by"))]
    in_order += schema.split(options.get("window"))
    added = {
        plan.engine.dialect.stored_name(options[option]): native
        for option, native in _ADDED_COLUMNS.items()
        if option in options
    }
    helpers = {}
    if mode == "upsert":
        deleted = condition(origin, options["delete_when"], "--delete-when") if options.get("delete_when") else False
        helpers[DELETED] = sql("CASE WHEN $deleted THEN TRUE ELSE FALSE END", deleted=deleted)
    if mode in ("upsert", *_REPLACING):
        helpers |= {omitted(name): lacks for name, lacks in file_lacks(origin).items()}
    key, ordered = schema.pick(options.get("key"), "--key"), [*filter(None, map(schema.get, in_order))]
    suppress = mode != "replace-window"  # where an erased key's row still says which window to replace
    batch = Batch(origin, plan, settings, key, helpers=helpers, added=added, ordered=ordered, suppress=suppress)
    _check_against_earlier_loads(batch, mode)
    batch.define(plan.target)
    return batch


def _check_against_earlier_loads(batch: Batch, mode: str) -> None:
    plan, settings = batch.plan, batch.settings
    facts, target, rekey = settings.facts, plan.target, settings.options.get("rekey")
    settings.require_same_key([part.name for part in batch.key])
    if rekey or mode == "replace":
        settings.side_tables -= set(settings.lost_side_tables())
    else:
        settings.require_intact(batch.columns, facts.get("columns", ()))
    loaded = {*facts.get("columns", ()), *(col.name for col in batch.columns)}
    facts["columns"] = [name for name in batch.schema.names if name in loaded]
    if settings.is_rekeyed or mode != "upsert" or (rekey and batch.added_columns):
        facts["unique"] = False
    if mode == "replace" or TOMBSTONES not in settings.side_tables:
        facts["tombstones"] = 0
        return
    # Tombstones keep only the key and the order, so they cannot be compared under another.
    old, new = (
        [folded(name) for name, _ in directions(batch.schema, options.get("order_by"))][:1]
        for options in (settings.previous, settings.options)
    )
    is_reordered = mode == "upsert" and old != new
    if is_reordered and not rekey:
        raise InputError(
            f"{target.label}: its deletes are recorded by --order-by {listed(old)}, so under another order old rows "
            "could bring deleted keys back. Leave --order-by out, or pass --rekey to forget those deletes."
        )
    if settings.is_rekeyed or is_reordered:
        plan.changes.rows.append(Delete(target.side(TOMBSTONES).name))
        settings.side_tables.remove(TOMBSTONES)
        facts["tombstones"] = 0
