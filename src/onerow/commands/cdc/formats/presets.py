"""Logs that are plain rows with a few columns of a connector's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from onerow.commands.cdc.changes import DELETE, PUT, SKIP, TRUNCATE, operation_of
from onerow.commands.cdc.formats.debezium import UNAVAILABLE
from onerow.commands.cdc.request import Request
from onerow.core.errors import InputError
from onerow.io.files.file_set import DataFile
from onerow.io.sources import Source
from onerow.rules.relations import first_of
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import FILE, Expr, cast, column, sql

_WORDS = {
    PUT: "i u c r +i +u insert update upsert create read replace load update_postimage",
    DELETE: "d -d delete deleted remove",
    TRUNCATE: "t truncate",
    SKIP: "-u update_preimage",
}
_CODES = {word: operation for operation, words in _WORDS.items() for word in words.split()}


@dataclass(frozen=True)
class Preset:
    """A log position is `before`, then the `order` columns, and then `after`."""

    operation: Expr  # NULL where it cannot be read
    marker: Column | None  # the column that says so
    order: Sequence[Column]
    metadata: Sequence[Column] = ()  # not stored
    time: Column | None = None  # by default the order's first time
    before: Sequence[Expr] = ()
    after: Sequence[Expr] = ()
    is_snapshot: Expr | None = None
    source_clock: bool = False  # whether the time is when the source made the change
    unchanged: str | None = None  # text that stands for an omitted value


def _word(of: Column) -> Expr:
    return sql("nullif(lower(trim(CAST($value AS TEXT))), '')", value=of.ref)


def _marker(source: Source, request: Request, usual: str) -> Column:
    return source.schema.find(request.op_col or usual, "--op-col" if request.op_col else f"--format {request.format}")


def _order(source: Source, request: Request, *usual: str) -> Sequence[Column]:
    """--order-by, else the first of the usual choices that the source has."""
    schema = source.schema
    present = (choice for choice in usual if all(map(schema.get, choice.split(","))))
    return schema.pick(request.order_by or next(present, None), "--order-by")


def _rows(source: Source, request: Request) -> Preset:
    if not request.op_col:
        raise InputError("--format rows needs --op-col, the column that says I, U or D, and usually --order-by.")
    marker = _marker(source, request, "")
    return Preset(operation_of(_word(marker), _CODES), marker, _order(source, request), [marker])


def is_full_load(file: DataFile) -> bool:
    """Whether DMS wrote the file when it copied the whole table."""
    return PurePath(file.label).name.startswith("LOAD")


def _dms(source: Source, request: Request) -> Preset:
    """A full load carries the time of its transfer, so any change outranks it whatever the times say."""
    schema = source.schema
    marker = _marker(source, request, "Op") if request.op_col else schema.get("Op")
    word = _word(marker) if marker else cast(None, "VARCHAR")
    files = enumerate(source.files.files if source.files else ())
    loads = [index for index, file in files if is_full_load(file)]
    in_load_file = sql("$file IN ($loads)", file=column(FILE), loads=loads) if loads else sql("FALSE")
    is_change = sql("$word IS NOT NULL AND NOT $in_load_file", word=word, in_load_file=in_load_file)
    return Preset(
        operation_of(sql("coalesce($word, 'load')", word=word), _CODES),
        marker,
        _order(source, request, "AR_H_CHANGE_SEQ"),
        [*filter(None, [marker]), *schema.matching("AR_H_*", "")],
        time=schema.get("AR_H_COMMIT_TIMESTAMP") or schema.get("AR_H_TIMESTAMP"),
        before=[is_change],
        is_snapshot=sql("NOT $is_change", is_change=is_change),
        source_clock=True,
    )


def _delta(source: Source, request: Request) -> Preset:
    """Nothing orders a commit's rows, so its old images are deletes that come before all its new ones."""
    marker = _marker(source, request, "_change_type")
    operation = operation_of(_word(marker), _CODES | {"update_preimage": DELETE})
    version = source.schema.pick(request.order_by or "_commit_version", "--format delta-cdf")
    metadata = [marker, *source.schema.matching("_commit_versio?,_commit_timestam?", "")]
    is_new = sql("$operation = $put", operation=operation, put=PUT)
    time = source.schema.get("_commit_timestamp")
    return Preset(operation, marker, version, metadata, time, after=[is_new], source_clock=not request.order_by)


def _airbyte(source: Source, request: Request) -> Preset:
    """Events can share a log position. The cursor, which counts them as they are read, then decides."""
    schema = source.schema
    marker = _marker(source, request, "_ab_cdc_deleted_at")
    is_deleted = sql("$word IS NOT NULL", word=_word(marker))
    times = ("_ab_cdc_updated_at", "_airbyte_extracted_at", "_airbyte_emitted_at")
    order = _order(source, request, "_ab_cdc_lsn", "_ab_cdc_log_file,_ab_cdc_log_pos", "_ab_cdc_cursor", *times)
    cursor = schema.get("_ab_cdc_cursor")
    count = cast(cast(cursor.ref, "TEXT"), "BIGINT", or_null=True) if cursor else 0
    return Preset(
        first_of([(is_deleted, DELETE)], PUT),
        marker,
        order,
        schema.matching("_airbyte_*,_ab_cdc_*", ""),
        time=next(filter(None, map(schema.get, times)), None),
        # One part holds both, so that positions have the same parts with and without a cursor.
        after=[sql("coalesce(TRY($count * 2), 0) + CAST($is_deleted AS BIGINT)", count=count, is_deleted=is_deleted)],
        source_clock=bool(schema.get(times[0])) and not request.order_by,
        unchanged=UNAVAILABLE,
    )


def _fivetran(source: Source, request: Request) -> Preset:
    """A bulk delete leaves _fivetran_synced as it was, so a delete wins a tie."""
    marker = _marker(source, request, "_fivetran_deleted")
    word = sql("coalesce($word, 'false')", word=_word(marker))
    operation = operation_of(word, dict.fromkeys(("true", "t", "1"), DELETE) | dict.fromkeys(("false", "f", "0"), PUT))
    order = source.schema.pick(request.order_by or "_fivetran_synced", "--format fivetran")
    metadata = [marker, *source.schema.matching("_fivetran_synce?", "")]
    is_deleted = sql("$operation = $deleted", operation=operation, deleted=DELETE)
    return Preset(operation, marker, order, metadata, source.schema.get("_fivetran_synced"), after=[is_deleted])


PRESETS: dict[str, Callable[[Source, Request], Preset]] = {
    "rows": _rows,
    "dms": _dms,
    "delta-cdf": _delta,
    "airbyte": _airbyte,
    "fivetran": _fivetran,
}
