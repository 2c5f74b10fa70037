"""Debezium's events: bare or with a schema, whole or flattened.

https://debezium.io/documentation/reference/stable/connectors/postgresql.html#postgresql-events
"""

import json
from base64 import b64encode
from collections.abc import Callable, Collection
from typing import Any

from sqlglot import exp

from onerow.commands.cdc.changes import DELETE, PUT, SKIP, TRUNCATE
from onerow.commands.cdc.formats.encodings import Encoding, decimal_type
from onerow.commands.cdc.formats.envelope import ROW, Envelope, file_number, from_milliseconds, hexadecimal
from onerow.sqlgen.trees import Expr, call, cast, name, sql

_VERBS = {"u": PUT, "c": PUT, "r": PUT, "d": DELETE, "t": TRUNCATE, "m": SKIP, "": SKIP}
_UNAVAILABLE = "__debezium_unavailable_value"
_BYTES = _UNAVAILABLE.encode()
_UNCHANGED = [
    json.dumps(form, separators=(",", ":"))
    for form in (
        _UNAVAILABLE,
        b64encode(_BYTES).decode(),
        _BYTES.hex(),
        [_UNAVAILABLE],
        list(_BYTES),
        {_UNAVAILABLE: _UNAVAILABLE},
        json.dumps({_UNAVAILABLE: _UNAVAILABLE}, separators=(",", ":")),
    )
]
_NUMBERS = ("ts_ms", "ts_us", "pos", "row", "lsn", "scn", "commit_scn", "event_serial_no")
_TEXTS = ("db", "schema", "table", "snapshot", "file", "sequence", "commit_lsn", "change_lsn")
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
    "IsoDate": Encoding("DATE"),
    "IsoTimestamp": Encoding("TIMESTAMP"),
    "Uuid": Encoding("UUID"),
    "Json": Encoding("JSON", "quoted"),
    "VariableScaleDecimal": Encoding("DECIMAL", "scaled"),
}

Field = Callable[[str], Expr]


def envelope(sample: list[dict[str, Any]]) -> Envelope:
    wrapped = any(map(_is_wrapped, sample))
    events = [event for record in sample if isinstance(event := _payload(record), dict)]
    is_whole = any("op" in event and event.keys() & {"before", "after", "source"} for event in events)
    is_flat = any(field.startswith("__") for event in events for field in event)
    return _flattened(events, wrapped) if is_flat and not is_whole else _whole(events, wrapped)


def _is_wrapped(record: dict[str, Any]) -> bool:
    return "payload" in record and record.keys() <= {"schema", "payload"}


def _payload(record: dict[str, Any]) -> Any:
    return record["payload"] if _is_wrapped(record) else record


def _whole(events: list[dict[str, Any]], wrapped: bool) -> Envelope:
    read: dict[str, str] = {}

    def source(field: str) -> Expr:
        read[field] = "BIGINT" if field in _NUMBERS else "VARCHAR"
        return exp.Dot(this=part("source"), expression=name(field))

    def part(field: str) -> Expr:
        bare, inner = (exp.Dot(this=sql(path), expression=name(field)) for path in ("m", "m.payload"))
        return exp.Paren(this=sql("coalesce($inner, $bare)", inner=inner, bare=bare)) if wrapped else bare

    sources = [event["source"] for event in events if isinstance(event.get("source"), dict)]
    known = {field for found in sources for field in found}
    is_snapshot = sql("$op = 'r' OR coalesce($flag, 'false') <> 'false'", op=part("op"), flag=source("snapshot"))
    scheme, position = _position(known, source, is_snapshot)
    table, time = _table(source), _time(known, source, part("ts_ms"), is_snapshot)
    event = {"op": "VARCHAR", "before": ROW, "after": ROW, "source": read, "ts_ms": "BIGINT"}
    event |= {"status": "VARCHAR", "ddl": "VARCHAR"}
    # Transaction markers, schema changes, heartbeats, and the empty record that follows a delete.
    is_aside = sql(
        """$status IN ('BEGIN', 'END') OR $ddl IS NOT NULL OR CAST(json_extract(json, '/payload') AS TEXT) = 'null'
           OR json_keys(coalesce(json_extract(json, '/payload'), json)) = ['ts_ms']""",
        status=part("status"),
        ddl=part("ddl"),
    )
    return Envelope(
        structure=event | ({"payload": event, "schema": {"fields": ["JSON"]}} if wrapped else {}),
        verb=sql("coalesce(nullif($op, ''), CASE WHEN $aside THEN '' END)", op=part("op"), aside=is_aside),
        verbs=_VERBS,
        table=table,
        row=sql("CASE WHEN $op = 'd' THEN $old ELSE $new END", op=part("op"), old=part("before"), new=part("after")),
        old=part("before"),
        time=time,
        time_hint="Keep source.ts_ms in the events",
        scheme=scheme,
        position=position,
        is_snapshot=is_snapshot,
        is_new=sql("$op = 'c'", op=part("op")),
        types=cast(sql("list_slice(m.schema.fields, 1, 2)") if wrapped else None, "JSON"),
        encodings=lambda parts: _encodings([field for found in parts for field in found.get("fields", ())]),
        unchanged=_UNCHANGED,
        connect_encoded=True,
    )


def _flattened(events: list[dict[str, Any]], wrapped: bool) -> Envelope:
    """After ExtractNewRecordState, whose add.fields names a field of the source __lsn or __source_lsn."""
    row, read = call("json_extract", sql("json"), "/payload" if wrapped else "$"), {}
    names = {field for event in events for field in event}

    def added(field: str) -> Expr:
        read[field] = "VARCHAR"
        return exp.Dot(this=sql("m.payload" if wrapped else "m"), expression=name(field))

    def source(field: str) -> Expr:
        spelling = f"__{field}" if f"__{field}" in names and field != "ts_ms" else f"__source_{field}"
        return cast(added(spelling), "BIGINT" if field in _NUMBERS else "VARCHAR", or_null=True)

    known = {field for field in _NUMBERS + _TEXTS if names & {f"__{field}", f"__source_{field}"}}
    verb = sql(
        """CASE WHEN $deleted = 'true' THEN 'd' WHEN starts_with($row, '{') THEN coalesce($op, 'u')
                WHEN CAST(json_extract(json, '/payload') AS TEXT) = 'null' THEN '' END""",
        deleted=added("__deleted"),
        row=row,
        op=added("__op"),
    )
    is_snapshot = sql("coalesce($op = 'r', FALSE)", op=added("__op"))
    scheme, position = _position(known, source, is_snapshot)
    clock = cast(added("__ts_ms"), "BIGINT", or_null=True)
    return Envelope(
        structure={"payload": read, "schema": {"fields": "JSON"}} if wrapped else read,
        verb=verb,
        verbs=_VERBS,
        table=_table(source),
        row=row,
        old=cast(None, ROW),
        time=_time(known, source, clock, is_snapshot),
        time_hint="Add source.ts_ms to the transform's add.fields",
        scheme=scheme,
        position=position,
        is_snapshot=is_snapshot,
        is_new=sql("$op = 'c'", op=added("__op")),
        types=sql("m.schema.fields" if wrapped else "CAST(NULL AS TEXT)"),
        encodings=_encodings,
        unchanged=_UNCHANGED,
        metadata=lambda field: field.startswith("__"),
        connect_encoded=True,
    )


def _table(source: Field) -> Expr:
    return call("concat_ws", ".", source("db"), source("schema"), source("table"))


def _time(known: Collection[str], source: Field, connector_clock: Expr, is_snapshot: Expr) -> Expr:
    """The database's clock. The connector's stands in where there is none, as in old snapshots, which say 0."""
    stamp = sql(
        "CASE WHEN $stamp = 0 AND $snapshot THEN NULL ELSE $stamp END", stamp=source("ts_ms"), snapshot=is_snapshot
    )
    time = from_milliseconds(call("coalesce", stamp, connector_clock))
    if "ts_us" in known:
        return sql("coalesce(TRY(make_timestamptz(nullif($exact, 0))), $time)", exact=source("ts_us"), time=time)
    return time


def _position(known: Collection[str], source: Field, is_snapshot: Expr) -> tuple[str, list[Expr]]:
    """A snapshot's rows share the position at which streaming starts, and lose to a change made there."""

    def within(value: Expr) -> Expr:
        return sql("CASE WHEN $snapshot THEN -1 ELSE coalesce($value, 0) END", snapshot=is_snapshot, value=value)

    if "commit_lsn" in known:
        commit, change = (_halves(source(field)) for field in ("commit_lsn", "change_lsn"))
        return "SQL Server LSN", [*commit, *map(within, change), within(source("event_serial_no"))]
    if "scn" in known or "commit_scn" in known:
        return "Oracle SCN", [call("coalesce", source("commit_scn"), source("scn")), within(source("scn"))]
    if "file" in known or "pos" in known:
        file = file_number(source("file")) if "file" in known else sql("0")
        return "binlog position", [file, source("pos"), within(source("row"))]
    if "sequence" in known:
        # The last commit comes first, since transactions interleave in the log.
        item = "TRY_CAST(trim(split_part($sequence, ',', $index), '[]\" ') AS BIGINT)"
        commit_lsn, own = (sql(item, sequence=source("sequence"), index=index) for index in (1, 2))
        lsn = call("coalesce", source("lsn"), own)
        return "PostgreSQL LSN", [call("coalesce", commit_lsn, lsn), within(lsn)]
    if "lsn" in known:
        return "PostgreSQL LSN", [source("lsn"), within(source("lsn"))]
    return "arrival", [cast(None, "BIGINT")]


def _halves(lsn: Expr) -> list[Expr]:
    """SQL Server's 00000027:00000758:0005 has 80 bits."""
    parts = ("split_part($lsn, ':', 1) || split_part($lsn, ':', 2)", "split_part($lsn, ':', 3)")
    return [hexadecimal(sql(part, lsn=lsn)) for part in parts]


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
