"""Add a delivery to a table without adding duplicates."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import date
from typing import Annotated, Any, Literal, Unpack

from onerow.backends.plan import Plan
from onerow.backends.session import Session
from onerow.backends.state import State
from onerow.commands.load import adding, replacing, windows
from onerow.core.errors import InputError, counted, listed
from onerow.core.options import Names, PlanOptions, SourceOptions, flag, validated
from onerow.incremental import upsert
from onerow.incremental.arrival import LoadRun, LoadRunResult
from onerow.incremental.job import Counts, Job
from onerow.incremental.settings import Settings, TargetOptions
from onerow.incremental.staging import Batch, Intake
from onerow.io.conditions import condition
from onerow.io.files.file_set import DataFile
from onerow.io.sources import Source
from onerow.rules.identity import IdentityOptions, directions
from onerow.rules.timeline import DELETED, omitted
from onerow.sqlgen.changes import Delete
from onerow.sqlgen.trees import FILE, Expr, column, sql

Mode = Literal["append", "distinct", "unseen", "upsert", "replace", "replace-window"]

_MODES: dict[str, Callable[[Job], Counts]] = {
    "append": adding.append,
    "distinct": adding.distinct,
    "unseen": adding.unseen,
    "upsert": upsert.upsert_rows,
    "replace": replacing.replace_all,
    "replace-window": windows.replace_window,
}
_SKIP_LOADED_FILES = ("append", "distinct", "upsert")
_ONLY_FOR = {
    "delete_when": ("upsert",),
    "window": ("replace-window",),
    "from_": ("replace-window",),
    "to": ("replace-window",),
    "max_shrink": ("replace", "replace-window"),
    "batch_col": ("unseen", "replace-window"),
}


class LoadOptions(IdentityOptions, TargetOptions, PlanOptions, SourceOptions, total=False):
    """Loading"""

    mode: Annotated[Mode, "", "what the load does; the target remembers it, unless it is replace"]
    delete_when: Annotated[str, "EXPR", "upsert: rows that meet this SQL condition delete their key"]
    window: Annotated[Names, "COL", "replace-window: replace each day (or value) of this column that the batch holds"]
    from_: Annotated[str | date, "DAY", "replace-window: the first day to replace, whether the batch holds it or not"]
    to: Annotated[str | date, "DAY", "replace-window: the last day to replace"]
    max_shrink: Annotated[str | float, "SHARE", "refuse a batch this much smaller than what it replaces (default: 25%)"]
    stamp: Annotated[str, "COL", "store the load's time in this column"]
    fingerprint: Annotated[str, "COL", "store each row's fingerprint in this column"]


@dataclass(kw_only=True)
class LoadResult(LoadRunResult):
    """Each input row is inserted, updated, unchanged, stale, repeated or deleted."""

    rows_in: int
    inserted: int
    updated: int
    unchanged: int
    stale: int
    repeated: int
    deleted: int
    replaced: int  # stored rows that made way for the batch
    ties: int
    blank_keys: int
    mode: str


def load(source: object, target: object, /, **options: Unpack[LoadOptions]) -> LoadResult:
    """Load rows into a table, so that a delivery sent twice does no harm.

    Example:
        onerow load exports/ wh.duckdb::orders --mode upsert --key order_id --order-by updated_at
    """
    options = validated(options, LoadOptions)
    with Session(options) as session:
        arrival = LoadRun(source, target, session, "load")
        mode = _mode(arrival.settings, options)

        def pending(state: State | None) -> list[DataFile] | None:
            if arrival.loaded_files.is_folder and mode == "replace":  # all, so that a later append skips them
                return arrival.loaded_files.pending(None)
            skips = arrival.loaded_files.is_folder and mode in _SKIP_LOADED_FILES
            return arrival.loaded_files.pending(state, refuse_changed=mode == "append") if skips else None

        with arrival.planning(pending, may_be_empty=mode not in _ONLY_FOR["max_shrink"]) as (plan, settings, origin):
            settings.options["mode"] = mode
            batch = None if origin is None else _batch(origin, plan, settings)
            outcomes = Counts() if batch is None else _MODES[mode](Job(plan, batch, settings))
            counts: dict[str, Any] = {"rows_in": outcomes.rows_in} | asdict(outcomes)
            if batch is not None:
                settings.save()
                plan.record("load", counts, mode=mode, source=arrival.label)
            if counts["ties"]:
                session.warn(_ties_warning(counts["ties"], settings))
            return LoadResult(**counts, mode=mode, **arrival.report(plan, settings, batch))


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


def _batch(origin: Source, plan: Plan, settings: Settings) -> Batch:
    options, schema = settings.options, origin.schema
    files = origin.files.files if origin.files else []
    if options["mode"] in _ONLY_FOR["batch_col"]:
        settings.recall_batch_column(schema)
    if len(files) > 1 and options["mode"] in _ONLY_FOR["batch_col"] and "batch_col" not in options:
        raise InputError(
            f"{origin.label}: {len(files)} files could be the parts of one delivery, or several deliveries. "
            "Pass --batch-col :all for one, --batch-col :file for one a file, or the column that tells them apart."
        )
    in_order = [name for name, _ in directions(schema, options.get("order_by"))]
    in_order += schema.split(options.get("window"))
    added = {
        plan.engine.dialect.stored_name(options[option]): native
        for option, native in (("stamp", "TIMESTAMPTZ"), ("fingerprint", "VARCHAR"))
        if option in options
    }
    intake = Intake(
        key=schema.pick(options.get("key"), "--key"),
        ordered=tuple(found for found in map(schema.get, in_order) if found),
        helpers=_change_flags(origin, options.get("delete_when")) if options["mode"] == "upsert" else {},
        added=added,
    )
    batch = Batch(origin, plan, settings, intake)
    batch.define(plan.target)
    rekeyed = settings.is_rekeyed([part.name for part in batch.key])
    if rekeyed or options["mode"] != "upsert":
        settings.facts["unique"] = False
    if rekeyed and upsert.TOMBSTONES in settings.side_tables:
        plan.changes.rows.append(Delete(plan.target.side(upsert.TOMBSTONES).name))
        settings.side_tables.remove(upsert.TOMBSTONES)
    return batch


def _change_flags(origin: Source, delete_when: str | None) -> dict[str, Expr]:
    """What makes the batch a change relation: which rows are deletes, and which columns their files lack."""
    deleted = condition(origin, delete_when, "--delete-when") if delete_when else sql("FALSE")
    flags = {DELETED: sql("CASE WHEN $deleted THEN TRUE ELSE FALSE END", deleted=deleted)}
    if origin.files:
        has = [origin.files.columns_of(index) for index in range(len(origin.files.files))]
        for name in origin.schema.names:
            if lacking := [index for index, names in enumerate(has) if name not in names]:
                flags[omitted(name)] = sql("$file IN ($lacking)", file=column(FILE), lacking=lacking)
    return flags


def _ties_warning(ties: int, settings: Settings) -> str:
    order_by = settings.options.get("order_by")
    unordered = (
        f"the same {order_by if isinstance(order_by, str) else listed(order_by)}" if order_by else "no --order-by"
    )
    winner = "earlier" if settings.options.get("keep") == "first" else "later"
    return f"{counted(ties, 'key has', 'keys have')} differing rows and {unordered}; the {winner} row was kept."
