"""wal2json: format 1 is a record a transaction, and 2 a record a row. https://github.com/eulerto/wal2json"""

from typing import Any

from onerow.commands.cdc.changes import DELETE, PUT, SKIP, TRUNCATE
from onerow.commands.cdc.formats.encodings import Encoding, declared
from onerow.commands.cdc.formats.envelope import Envelope, lsn_number
from onerow.commands.cdc.request import Request
from onerow.sqlgen.trees import Expr, call, cast, sql

_TYPES = {
    "smallint|integer|bigint|int[248]|oid": Encoding("BIGINT"),
    "real|double precision|float[48]": Encoding("DOUBLE"),
    "bool(ean)?": Encoding("BOOLEAN"),
    "date": Encoding("DATE"),
    r"time(\(\d\))?( without time zone)?": Encoding("TIME"),
    r"timestamp(\(\d\))?( without time zone)?": Encoding("TIMESTAMP"),
    r"timestamp(\(\d\))? with time zone|timestamptz(\(\d\))?": Encoding("TIMESTAMPTZ"),
    "uuid": Encoding("UUID"),
    "jsonb?": Encoding("JSON", "quoted"),
    "bytea": Encoding("BLOB", "hex"),
}
_TIME = "make_timestamp(epoch_us(TRY_CAST(m.timestamp AS TIMESTAMPTZ)))"
_TIME_HINT = "Read the slot with the option include-timestamp"


def envelope(examples: list[dict[str, Any]], request: Request) -> Envelope:
    return _transactions() if any("change" in record for record in examples) else _rows()


def _rows() -> Envelope:
    cells = [{"name": "VARCHAR", "type": "VARCHAR", "value": "JSON"}]
    texts = dict.fromkeys(("action", "schema", "table", "lsn", "timestamp"), "VARCHAR")
    row = sql("coalesce(m.columns, m.identity)")
    names, types = (sql(f"list_transform($row, lambda c: c.{part})", row=row) for part in ("name", "type"))
    return Envelope(
        structure=texts | {"columns": cells, "identity": cells},
        code=sql("m.action"),
        codes={"I": PUT, "U": PUT, "D": DELETE, "T": TRUNCATE, "B": SKIP, "C": SKIP, "M": SKIP},
        table=sql("""concat_ws('.', m.schema, m."table")"""),
        row=_row(row),
        old=_row(sql("m.identity")),
        time=sql(_TIME),
        time_hint=_TIME_HINT,
        scheme="PostgreSQL LSN of the change",
        position=[lsn_number(sql("m.lsn"))],
        types=_types(names, types),
        encodings=_encodings,
    )


def _transactions() -> Envelope:
    old = {"keynames": ["VARCHAR"], "keytypes": ["VARCHAR"], "keyvalues": ["JSON"]}
    change = {"kind": "VARCHAR", "schema": "VARCHAR", "table": "VARCHAR", "oldkeys": old}
    new = {"columnnames": ["VARCHAR"], "columntypes": ["VARCHAR"], "columnvalues": ["JSON"]}
    names = sql("coalesce(x.columnnames, x.oldkeys.keynames)")
    return Envelope(
        structure={"nextlsn": "VARCHAR", "timestamp": "VARCHAR", "change": [change | new]},
        items=sql("m.change"),
        head=("nextlsn", "timestamp"),
        code=sql("CASE WHEN n = 0 THEN 'message' ELSE x.kind END"),
        codes={"insert": PUT, "update": PUT, "delete": DELETE, "truncate": TRUNCATE, "message": SKIP},
        table=sql("""concat_ws('.', x.schema, x."table")"""),
        row=_row(_paired(names, sql("coalesce(x.columnvalues, x.oldkeys.keyvalues)"))),
        old=_row(_paired(sql("x.oldkeys.keynames"), sql("x.oldkeys.keyvalues"))),
        time=sql(_TIME),
        time_hint=_TIME_HINT,
        scheme="PostgreSQL LSN of the commit",
        position=[lsn_number(sql("m.nextlsn")), sql("i")],
        types=_types(names, sql("coalesce(x.columntypes, x.oldkeys.keytypes)")),
        encodings=_encodings,
    )


def _row(cells: Expr) -> Expr:
    template = """'{' || array_to_string(list_transform($cells, lambda c:
                    to_json(c.name) || ':' || coalesce(CAST(c.value AS TEXT), 'null')), ',') || '}'"""
    return sql(template, cells=cells)


def _paired(names: Expr, values: Expr) -> Expr:
    pairs = cast(call("list_zip", names, values), "STRUCT(name VARCHAR, value JSON)[]")
    return sql("CASE WHEN len($names) = len($values) THEN $pairs END", names=names, values=values, pairs=pairs)


def _types(names: Expr, types: Expr) -> Expr:
    return sql("to_json([$names, $types])", names=names, types=types)


def _encodings(lists: list[list[str | None] | None]) -> dict[str, Encoding]:
    pairs = zip(*(items or () for items in lists), strict=False)
    return {name: declared(kind, _TYPES) for name, kind in pairs if name and kind}
