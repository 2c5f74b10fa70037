"""Arrow rows into and out of SQLite."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from sqlglot import exp

from onerow.backends import transfer
from onerow.backends.sqlite import functions, types
from onerow.core.errors import InputError
from onerow.sqlgen.dialect import type_from
from onerow.sqlgen.schema import MOMENTS, Column, Kind
from onerow.sqlgen.trees import Expr, cast, sql

if TYPE_CHECKING:
    from onerow.backends.sqlite.client import SQLiteEngine

_ROWS = 50_000
_IS_MIXED = {b"onerow.sqlite": b"mixed"}  # on a field, so that another SQLite database gets the values as they were
_AS_STORED = {Kind.INTEGER: pa.int64(), Kind.FLOAT: pa.float64(), Kind.BINARY: pa.binary(), Kind.TEXT: pa.string()}
_FROM_TEXT = {Kind.DATE: pa.date32(), Kind.TIMESTAMP: pa.timestamp("us"), Kind.INSTANT: pa.timestamp("us", "UTC")}
_READ = {Kind.BOOLEAN: pa.bool_(), Kind.TIME: pa.time64("us"), Kind.UUID: pa.uuid()}


def copy_in(engine: "SQLiteEngine", rows: pa.RecordBatchReader, table: exp.Table) -> None:
    mixed = {field.name for field in rows.schema if field.metadata == _IS_MIXED}
    with transfer.converter(engine.session, engine.label) as converter:
        natives = {col.name: engine.dialect.native(col.native) for col in converter.columns_of(rows.schema)}
        columns = [
            types.typed(name, f"{types.ANY} IN {types.ANY}" if name in mixed else native)
            for name, native in natives.items()
        ]
        engine.create(table, columns)
        insert = f"INSERT INTO {engine.dialect.render(table)} VALUES ({', '.join('?' * len(columns))})"
        with converter.duckdb.batches(converter.query(rows, _outgoing)) as batches, engine.savepoint():
            for batch in batches:
                engine.connection.executemany(insert, zip(*map(_stored, batch.columns, columns), strict=True))


def _outgoing(col: Column) -> Expr:
    """In DuckDB: a number, bytes, or the text that SQLite stores."""
    if col.kind in (Kind.FLOAT, Kind.BINARY) or type_from(types.FROM_DUCKDB, col.native, "") == "INTEGER":
        return col.ref
    if col.kind is Kind.BOOLEAN:
        return cast(col.ref, "TINYINT")
    text = transfer.refusing_nanoseconds(col, "SQLite", transfer.as_text(col))
    if col.kind not in MOMENTS:
        return text
    is_beyond = sql("NOT coalesce(year($v) BETWEEN 1 AND 9999, $v IS NULL)", v=col.ref)
    text = sql("$text || ':00'", text=text) if col.kind is Kind.INSTANT else text
    return transfer.refused_if(is_beyond, col, "has a date outside SQLite's years, 1 to 9999", text)


def _stored(values: pa.Array, col: Column) -> Sequence[Any]:
    listed: list[Any] = values.to_pylist()
    if col.kind is Kind.FLOAT:  # SQLite would store NaN as NULL. Text sorts above all numbers, as NaN does elsewhere
        return ["NaN" if value != value else value for value in listed]
    if col.kind is types.MIXED:
        return [text and json.loads(text, object_hook=lambda blob: bytes.fromhex(blob["hex"])) for text in listed]
    if col.kind is not Kind.DECIMAL:
        return listed
    try:
        return [
            text and (float(text) if len(text) < 16 else functions.stored_decimal(Decimal(text))) for text in listed
        ]
    except ValueError as error:
        raise InputError(f"{col.name}: {error}. Pass --types '{col.name}=text' to keep every digit.") from None


@contextmanager
def copied_out(engine: "SQLiteEngine", query: Expr, columns: Sequence[Column]) -> Iterator[pa.RecordBatchReader]:
    """The rows wait in a file, since DuckDB reads on other threads, which a caller's connection may refuse."""
    fields = [
        pa.field(col.name, _array([], col).type, metadata=_IS_MIXED if col.kind is types.MIXED else None)
        for col in columns
    ]
    for col in (col for col in columns if col.kind is types.MIXED and " IN " in col.native):
        engine.session.warn(f"{col.name} holds values of several types. Outside SQLite, they are JSON.")
    schema, path = pa.schema(fields), engine.session.scratch_file()
    with pa.ipc.new_stream(str(path), schema) as spool, engine.reading(query) as (cursor, _):
        while rows := cursor.fetchmany(_ROWS):
            try:
                spool.write_batch(pa.record_batch([*map(_array, zip(*rows, strict=True), columns)], schema))
            except (pa.ArrowException, ValueError, TypeError, ArithmeticError) as error:
                raise InputError(f"{engine.label}: a value is not of its column's type ({error}). Run again.") from None
    with pa.OSFile(str(path)) as file:
        yield pa.ipc.open_stream(file)
    path.unlink()


def _array(values: Sequence[Any], col: Column) -> pa.Array:
    if col.kind in _FROM_TEXT:
        return pa.array(values, pa.string()).cast(_FROM_TEXT[col.kind])
    if col.kind in _AS_STORED and not (col.kind is Kind.FLOAT and "NaN" in values):
        return pa.array(values, _AS_STORED[col.kind])
    read: Callable[[Any], Any]
    if col.kind is Kind.DECIMAL:
        read, kind = functions.decimal_of, pa.decimal128(*types.decimal_digits(col.native))
    elif col.kind is types.MIXED:
        read, kind = _as_json, pa.json_()
    else:
        read, kind = functions.READERS[col.kind], (_READ | _AS_STORED)[col.kind]
    return pa.array([None if value is None else read(value) for value in values], kind)


def _as_json(value: Any) -> Any:
    """JSON tells 1, 1.0 and "1" apart. SQLite itself writes infinity as 9e999."""
    if isinstance(value, float):
        return repr(value).replace("inf", "9e999")
    return json.dumps({"hex": value.hex()} if isinstance(value, bytes) else value, ensure_ascii=False)
