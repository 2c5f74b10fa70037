"""Debezium's events: bare or with a schema, whole or flattened.

https://debezium.io/documentation/reference/stable/connectors/postgresql.html#postgresql-events
"""

import json
import re
from base64 import b64encode
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from sqlglot import exp

from onerow.commands.cdc.changes import BY_ARRIVAL, DELETE, PUT, SKIP, TRUNCATE
from onerow.commands.cdc.formats.encodings import Encoding, decimal_type
from onerow.commands.cdc.formats.envelope import ROW, Envelope, file_number, from_milliseconds, hexadecimal
from onerow.commands.cdc.formats.mongodb import PARTIAL
from onerow.commands.cdc.request import Request
from onerow.sqlgen.trees import Expr, call, cast, name, sql

POSTGRES_LSN, ORACLE_SCN, BINLOG = "PostgreSQL LSN", "Oracle SCN", "binlog position"
UNAVAILABLE = "__debezium_unavailable_value"
_CODES = {"u": PUT, "c": PUT, "r": PUT, "d": DELETE, "t": TRUNCATE, "m": SKIP, "": SKIP}
# The placeholder for an unchanged value, as each type of column writes it (see UnchangedToastedPlaceholder.java).
_SPELLINGS = (UNAVAILABLE, b64encode(UNAVAILABLE.encode()).decode(), UNAVAILABLE.encode().hex())
_UNCHANGED = [
    json.dumps(form, separators=(",", ":"))
    for form in (
        *_SPELLINGS,
        *([item] for item in (*_SPELLINGS, "b68a35a7-17ad-35b3-af2a-ae46edb4545a")),
        list(UNAVAILABLE.encode()),
        {UNAVAILABLE: UNAVAILABLE},
        json.dumps({UNAVAILABLE: UNAVAILABLE}, separators=(",", ":")),
    )
]
# Other connectors reuse the names of these ones' position fields, with other meanings.
_KNOWN_CONNECTORS = (None, "postgresql", "mysql", "mariadb", "sqlserver", "db2", "oracle", "yashandb")
_NUMBERS = ("ts_ms", "ts_us", "pos", "row", "lsn", "scn", "commit_scn", "event_serial_no", "txSeq", "ssn", "ord")
# What add.fields can add to a flattened event. Any other name that begins with __ may be the user's own.
_METADATA = re.compile(
    r"__(op|deleted|(source|transaction)_\w+|(commit_|start_)?ts_[mun]s|connector|snapshot|db|schema|table|sequence"
    r"|\w*(lsn|scn)|txId|txSeq|xmin|server_id|gtid|vgtid|file|pos|row|thread|event_serial_no|rs_id|ssn|redo_\w+"
    r"|lcr_position|total_order|data_collection_order|rs|collection|ord|lsid|txnNumber|wallTime|keyspace|shard)"
)
_PLAIN = {"string": "VARCHAR", "boolean": "BOOLEAN", "array": "JSON", "map": "JSON", "struct": "JSON"}
_NAMED = {
    "Date": Encoding("DATE", "days"),
    "Time": Encoding("TIME", "ms"),
    "MicroTime": Encoding("TIME", "us"),
    "NanoTime": Encoding("TIME", "ns"),
    "Timestamp": Encoding("TIMESTAMP", "ms"),
    "MicroTimestamp": Encoding("TIMESTAMP", "us"),
    "NanoTimestamp": Encoding("TIMESTAMP_NS", "ns"),
    "ZonedTimestamp": Encoding("TIMESTAMPTZ"),
    "IsoDate": Encoding("DATE", "iso"),
    "IsoTimestamp": Encoding("TIMESTAMP"),
    "Uuid": Encoding("UUID"),
    "Json": Encoding("JSON", "quoted"),
    "VariableScaleDecimal": Encoding("DECIMAL", "scaled"),
}

Field = Callable[[str], Expr]


def envelope(examples: list[dict[str, Any]], request: Request) -> Envelope:
    wrapped = any(map(_is_wrapped, examples))
    events = [event for record in examples if isinstance(event := _payload(record), dict)]
    is_whole = any("op" in event and event.keys() & {"before", "after", "source"} for event in events)
    is_flat = any(field.startswith("__") for event in events for field in event)
    return (_flattened if is_flat and not is_whole else _whole)(events, wrapped, request)


def _is_wrapped(record: dict[str, Any]) -> bool:
    return "payload" in record and record.keys() <= {"schema", "payload"}


def _payload(record: dict[str, Any]) -> Any:
    return record["payload"] if _is_wrapped(record) else record


def _whole(events: list[dict[str, Any]], wrapped: bool, request: Request) -> Envelope:
    read: dict[str, str] = {}

    def source(field: str) -> Expr:
        read[field] = "BIGINT" if field in _NUMBERS else "VARCHAR"
        return exp.Dot(this=part("source"), expression=name(field))

    def part(field: str) -> Expr:
        bare, inner = (exp.Dot(this=sql(path), expression=name(field)) for path in ("m", "m.payload"))
        return exp.Paren(this=sql("coalesce($inner, $bare)", inner=inner, bare=bare)) if wrapped else bare

    sources = [event["source"] for event in events if isinstance(event.get("source"), dict)]
    known = {field: value for example in sources for field, value in example.items()}
    is_snapshot = sql("$op = 'r' OR coalesce($flag, 'false') <> 'false'", op=part("op"), flag=source("snapshot"))
    event = {"op": "VARCHAR", "before": ROW, "after": ROW, "source": read, "ts_ms": "BIGINT"}
    event |= {"status": "VARCHAR", "ddl": "VARCHAR"}
    is_mongodb = known.get("connector") == "mongodb"
    event |= {PARTIAL: "BOOLEAN"} if is_mongodb else {}
    # Transaction markers, schema changes, heartbeats, and the empty record that follows a delete.
    is_no_change = sql(
        """$status IN ('BEGIN', 'END') OR $ddl IS NOT NULL OR CAST(json_extract(json, '/payload') AS TEXT) = 'null'
           OR json_keys(coalesce(json_extract(json, '/payload'), json)) = ['ts_ms']""",
        status=part("status"),
        ddl=part("ddl"),
    )
    return _with_shared_parts(known, source, part("op"), is_snapshot, part("ts_ms"), request)(
        structure=event | ({"payload": event, "schema": {"fields": ["JSON"]}} if wrapped else {}),
        code=sql("coalesce(nullif($op, ''), CASE WHEN $skip THEN '' END)", op=part("op"), skip=is_no_change),
        row=sql("CASE WHEN $op = 'd' THEN $old ELSE $new END", op=part("op"), old=part("before"), new=part("after")),
        old=part("before"),
        time_hint="Keep source.ts_ms in the events",
        types=cast(sql("list_slice(m.schema.fields, 1, 2)") if wrapped else None, "JSON"),
        encodings=lambda images: _encodings([field for image in images for field in image.get("fields", ())]),
        whole_rows=is_mongodb,
        is_partial=part(PARTIAL) if is_mongodb else sql("FALSE"),
    )


def _flattened(events: list[dict[str, Any]], wrapped: bool, request: Request) -> Envelope:
    """After ExtractNewRecordState, whose add.fields names a field of the source __lsn or __source_lsn."""
    row, read = call("json_extract", sql("json"), "/payload" if wrapped else "$"), {}
    fields = {field: value for event in events for field, value in event.items()}
    fields = {field: value for field, value in fields.items() if field.startswith("__") and field[2:5] != "ts_"}
    known = {field.removeprefix("__source_").removeprefix("__"): value for field, value in fields.items()}

    def added(field: str) -> Expr:
        read[field] = "VARCHAR"
        return exp.Dot(this=sql("m.payload" if wrapped else "m"), expression=name(field))

    def source(field: str) -> Expr:
        # A plain __ts_ms is the connector's own clock.
        spellings = [f"__source_{field}"] if field.startswith("ts_") else [f"__{field}", f"__source_{field}"]
        value = call("coalesce", *map(added, spellings))
        return cast(value, "BIGINT" if field in _NUMBERS else "VARCHAR", or_null=True)

    code = sql(
        """CASE WHEN $deleted = 'true' THEN 'd' WHEN $op IS NOT NULL THEN $op
                WHEN starts_with($row, '{"ts_ms":') AND len(json_keys($row)) = 1 THEN ''
                WHEN starts_with($row, '{') THEN 'u'
                WHEN CAST(json_extract(json, '/payload') AS TEXT) = 'null' THEN '' END""",
        deleted=added("__deleted"),
        row=row,
        op=added("__op"),
    )
    is_snapshot = sql("coalesce($op = 'r', FALSE)", op=added("__op"))
    clock = cast(added("__ts_ms"), "BIGINT", or_null=True)
    return _with_shared_parts(known, source, added("__op"), is_snapshot, clock, request)(
        structure={"payload": read, "schema": {"fields": "JSON"}} if wrapped else read,
        code=code,
        row=row,
        old=cast(None, ROW),
        time_hint="Add source.ts_ms to the transform's add.fields",
        types=sql("m.schema.fields" if wrapped else "CAST(NULL AS TEXT)"),
        encodings=_encodings,
        metadata=lambda field: bool(_METADATA.fullmatch(field)),
        whole_rows=_connector(known) == "mongodb",
    )


def _with_shared_parts(
    known: dict[str, Any], source: Field, op: Expr, is_snapshot: Expr, connector_clock: Expr, request: Request
) -> Callable[..., Envelope]:
    """What whole and flattened events have in common. `known` has a sample value for each field of their source."""
    scheme, position = _position(known, source, is_snapshot, request)
    return partial(
        Envelope,
        codes=_CODES,
        table=call("concat_ws", ".", source("db"), source("schema"), source("table")),
        time=_time(source, connector_clock, is_snapshot),
        scheme=scheme,
        position=position,
        is_snapshot=is_snapshot,
        is_incremental=sql("$flag = 'incremental'", flag=source("snapshot")),
        source_clock="ts_ms" in known or "ts_us" in known,
        is_new=sql("$op = 'c'", op=op),
        unchanged=_UNCHANGED,
        connect_encoded=True,
    )


def _time(source: Field, connector_clock: Expr, is_snapshot: Expr) -> Expr:
    """The database's clock. The connector's stands in where there is none, as in old snapshots, which say 0."""
    stamp = sql(
        "CASE WHEN $stamp = 0 AND $snapshot THEN NULL ELSE $stamp END", stamp=source("ts_ms"), snapshot=is_snapshot
    )
    time = from_milliseconds(call("coalesce", stamp, connector_clock))
    return sql("coalesce(TRY(make_timestamp(nullif($exact, 0))), $time)", exact=source("ts_us"), time=time)


def _connector(known: dict[str, Any]) -> Any:
    return known.get("connector") or ("mongodb" if known.keys() & {"ord", "collection", "rs"} else None)


def _position(known: dict[str, Any], source: Field, is_snapshot: Expr, request: Request) -> tuple[str, list[Expr]]:
    """A snapshot's rows share the position at which streaming starts, and lose to a change made there."""

    def within(value: Expr) -> Expr:
        return sql("CASE WHEN $snapshot THEN -1 ELSE coalesce($value, 0) END", snapshot=is_snapshot, value=value)

    connector = _connector(known)
    scheme, position = _log_position(known, source, within)
    if connector in _KNOWN_CONNECTORS:
        return scheme, position
    if request.positioned is not False:  # otherwise the target has always applied this log in the order of arrival
        if connector == "informix" and "commit_lsn" in known:
            commit, change = (cast(source(field), "BIGINT", or_null=True) for field in ("commit_lsn", "change_lsn"))
            return "Informix LSN", [commit, within(change)]
        if connector == "spanner" and "ts_ms" in known:
            return "Spanner commit time", [sql("coalesce($us, $ms * 1000)", us=source("ts_us"), ms=source("ts_ms"))]
        if connector == "mongodb" and {"ts_ms", "ord"} <= known.keys():
            return "MongoDB time and ordinal", [source("ts_ms"), within(source("ord"))]
    return scheme, [cast(None, "BIGINT") for _ in position]


def _log_position(known: Collection[str], source: Field, within: Callable[[Expr], Expr]) -> tuple[str, list[Expr]]:
    if "commit_lsn" in known:
        commit, change = (_halves(source(field), ":") for field in ("commit_lsn", "change_lsn"))
        return "SQL Server LSN", [*commit, *map(within, change), within(source("event_serial_no"))]
    if "scn" in known or "commit_scn" in known:
        redo = _halves(sql("replace(trim($address), '0x', '')", address=source("rs_id")), ".")
        finer = [source("scn"), source("txSeq"), *redo, source("ssn")]  # many changes can share one SCN
        return ORACLE_SCN, [call("coalesce", source("commit_scn"), source("scn")), *map(within, finer)]
    if "file" in known or "pos" in known:
        file = file_number(call("coalesce", source("file"), "0"))
        return BINLOG, [file, source("pos"), within(source("row"))]
    if "sequence" in known or "lsn" in known:
        # The sequence lists the last commit and the change. The commit comes first, since transactions interleave.
        item = """CASE WHEN starts_with($sequence, '[')
                       THEN TRY_CAST(trim(split_part($sequence, ',', $index), '[]" ') AS BIGINT) END"""
        commit_lsn, own = (sql(item, sequence=source("sequence"), index=index) for index in (1, 2))
        lsn = call("coalesce", source("lsn"), own)
        return POSTGRES_LSN, [call("coalesce", commit_lsn, lsn), within(lsn)]
    return BY_ARRIVAL, [cast(None, "BIGINT")]


def _halves(address: Expr, mark: str) -> list[Expr]:
    """An address such as SQL Server's 00000027:00000758:0005 has more than 64 bits."""
    first, second, third = (call("split_part", address, mark, index) for index in (1, 2, 3))
    return [hexadecimal(sql("$first || $second", first=first, second=second)), hexadecimal(third)]


def _encodings(fields: list[dict[str, Any]]) -> dict[str, Encoding]:
    return {field["field"]: _encoding(field) for field in fields}


def _encoding(field: dict[str, Any]) -> Encoding:
    kind, logical = field["type"], (field.get("name") or "").rpartition(".")[2]
    if logical == "Decimal":
        parameters = field["parameters"]
        scale = int(parameters["scale"])
        return Encoding(decimal_type(int(parameters.get("connect.decimal.precision", 38)), scale), "unscaled", scale)
    if logical in _NAMED:
        return _NAMED[logical]
    if kind == "bytes":
        return Encoding("BLOB", "base64")
    return Encoding(_PLAIN.get(kind) or ("BIGINT" if kind.startswith("int") else "DOUBLE"))
