"""MySQL's binary log as Maxwell and Canal write it."""

from typing import Any

from onerow.commands.cdc.changes import BY_ARRIVAL, DELETE, PUT, SKIP, TRUNCATE
from onerow.commands.cdc.formats.encodings import Encoding, declared
from onerow.commands.cdc.formats.envelope import ROW, Envelope, file_number, from_milliseconds
from onerow.commands.cdc.request import Request
from onerow.sqlgen.trees import cast, sql

_TABLE = """concat_ws('.', m.database, m."table")"""
_MAXWELL_SKIPPED = [
    *("bootstrap-start", "bootstrap-complete", "heartbeat"),
    *(f"{thing}-{action}" for thing in ("database", "table") for action in ("create", "alter", "drop")),
]
# Under output_nulls=false, a column that became NULL is only among the old values.
_MAXWELL_ROW = """
    CASE WHEN m.old IS NULL OR NOT starts_with(m.data, '{"') THEN CAST(m.data AS TEXT)
         ELSE concat(left(m.data, -1), array_to_string(list_transform(
           list_filter(json_keys(m.old), lambda k: NOT list_contains(json_keys(m.data), k)),
           lambda k: ',' || to_json(k) || ':null'), ''), '}') END"""
# TIME is left as text, since MySQL's runs to 838 hours. Canal writes TIMESTAMP in its own zone, with no offset.
_MYSQL_TYPES = {
    r"bigint(\(\d+\))? unsigned.*": Encoding("DECIMAL(20,0)"),
    r"((tiny|small|medium|big)?int|integer|year)\b.*": Encoding("BIGINT"),
    r"(float|double|real)\b.*": Encoding("DOUBLE"),
    "date": Encoding("DATE"),
    r"(datetime|timestamp)(\(\d\))?": Encoding("TIMESTAMP"),
    "json": Encoding("JSON", "quoted"),
}


def maxwell(examples: list[dict[str, Any]], request: Request) -> Envelope:
    """https://maxwells-daemon.io/dataformat/"""
    texts = dict.fromkeys(("database", "table", "type", "position"), "VARCHAR")
    return Envelope(
        structure=texts | {"ts": "BIGINT", "xoffset": "BIGINT", "data": ROW, "old": ROW},
        code=sql("m.type"),
        codes={"insert": PUT, "update": PUT, "bootstrap-insert": PUT, "delete": DELETE}
        | dict.fromkeys(_MAXWELL_SKIPPED, SKIP),
        table=sql(_TABLE),
        row=sql(_MAXWELL_ROW),
        old=sql("m.old"),
        time=sql("TRY(make_timestamp(m.ts * 1000000))"),
        time_hint="Keep ts in the events",
        scheme="binlog position",
        position=[
            file_number(sql("split_part(m.position, ':', 1)")),
            sql("TRY_CAST(split_part(m.position, ':', 2) AS BIGINT)"),
            sql("coalesce(m.xoffset, 9223372036854775807)"),  # a transaction's last row has none
        ],
        is_snapshot=sql("m.type = 'bootstrap-insert'"),
    )


def canal(examples: list[dict[str, Any]], request: Request) -> Envelope:
    """Its flat messages, in which `es` is the database's clock and `ts` is Canal's."""
    head = dict.fromkeys(("database", "table", "type"), "VARCHAR")
    head |= {"isDdl": "BOOLEAN", "es": "BIGINT", "mysqlType": "JSON"}
    return Envelope(
        structure=head | {"data": [ROW], "old": [ROW]},
        items=sql(
            "CASE WHEN m.data IS NOT NULL THEN list_zip(m.data, list_resize(coalesce(m.old, []), len(m.data))) END"
        ),
        head=list(head),
        code=sql("CASE WHEN m.type <> 'TRUNCATE' AND (m.isDdl OR n = 0) THEN 'QUERY' ELSE m.type END"),
        codes={"INSERT": PUT, "UPDATE": PUT, "INIT": PUT, "DELETE": DELETE, "TRUNCATE": TRUNCATE, "QUERY": SKIP},
        table=sql(_TABLE),
        row=sql("struct_extract(x, 1)"),
        old=sql("struct_extract(x, 2)"),
        time=from_milliseconds(sql("m.es")),
        time_hint="Keep es in the messages",
        scheme=BY_ARRIVAL,
        position=[cast(None, "BIGINT")],
        types=sql("m.mysqlType"),
        encodings=lambda types: {name: declared(kind, _MYSQL_TYPES) for name, kind in types.items()},
    )
