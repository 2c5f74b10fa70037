"""Arrow rows into and out of MySQL.

They go in as INSERT statements. LOAD DATA LOCAL would let the server ask for any file on this machine.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from onerow.backends.mysql.types import GEOMETRY, size_of
from onerow.backends.spooling import spooled
from onerow.backends.transfer import as_text, converter, refused_if, refusing_nanoseconds
from onerow.sqlgen.schema import MOMENTS, Column, Kind
from onerow.sqlgen.statements import create_empty
from onerow.sqlgen.trees import Expr, alias, call, cast, sql

if TYPE_CHECKING:
    from onerow.backends.mysql.client import MySQLEngine

_STATEMENT_BYTES = 1 << 20  # well below any default max_allowed_packet
# The types to try for each kind, the usual first. Text holds what none does, such as a zero date or 30:00:00.
_CHOICES = {
    Kind.BOOLEAN: [pa.bool_(), pa.int8()],
    Kind.DATE: [pa.date32()],
    Kind.TIME: [pa.time64("us")],
    Kind.TIMESTAMP: [pa.timestamp("us")],
    Kind.INSTANT: [pa.timestamp("us", "UTC")],
    Kind.JSON: [pa.json_()],
}
_NUMBERS = {"TINYINT": "int8", "SMALLINT": "int16", "INTEGER": "int32", "BIGINT": "int64", "FLOAT": "float"}


def copy_in(engine: "MySQLEngine", rows: pa.RecordBatchReader, table: exp.Table) -> dict[str, str]:
    """Returns the types of the new table's columns."""
    with converter(engine.session, engine.label) as convert:
        natives = {col.name: engine.dialect.native(col.native) for col in convert.columns_of(rows.schema)}
        engine.dialect.require_short_names(natives)
        engine.execute(create_empty(table, natives, temporary=True))
        start = f"INSERT INTO {engine.dialect.render(table)} VALUES ("
        with convert.duckdb.batches(convert.query(rows, _literal, numbered=True)) as batches:
            for batch in batches:
                comma = pa.scalar(",", batch.schema.types[0])
                for tuples in _statements(pc.binary_join_element_wise(*batch.columns, comma).to_pylist()):
                    engine.run(start + "),(".join(tuples) + ")", shown=start + "...)")
    return natives


def _statements(tuples: list[str]) -> Iterator[list[str]]:
    if len(tuples) > 1 and sum(map(len, tuples)) > _STATEMENT_BYTES:
        yield from _statements(tuples[: len(tuples) // 2])
        yield from _statements(tuples[len(tuples) // 2 :])
    elif tuples:
        yield tuples


def _literal(col: Column) -> Expr:
    """A DuckDB value as SQL."""
    text = refusing_nanoseconds(col, "MySQL", as_text(col)) if col.kind is not Kind.NESTED else as_text(col)
    if col.kind is Kind.FLOAT:
        is_odd = sql("NOT $is_finite", is_finite=call("isfinite", col.ref))
        text = cast(cast(col.ref, "DOUBLE"), "TEXT")
        text = refused_if(is_odd, col, "has NaN or infinity, which MySQL cannot store", text)
    elif col.kind in MOMENTS:
        is_odd = sql("NOT $fits", fits=call("regexp_full_match", text, "[0-9]{4}-[0-9: .+-]*"))
        text = call("replace", text, "+00", "")
        text = refused_if(is_odd, col, "has a time outside MySQL's years 1 to 9999", text)
    if col.kind not in (Kind.INTEGER, Kind.BOOLEAN):
        escaped = call("replace", call("replace", text, "\\", "\\\\"), "'", "''")
        text = sql("$open || $text || ''''", open="X'" if col.kind is Kind.BINARY else "'", text=escaped)
    return sql("coalesce($text, 'NULL')", text=text)


@contextmanager
def copied_out(engine: "MySQLEngine", query: Expr) -> Iterator[pa.RecordBatchReader]:
    """The rows wait in a file, since only the last of them tells which type holds them all."""
    columns, path = engine.describe(query), engine.session.scratch_file()
    wire = pa.schema((col.name, pa.binary() if col.kind is Kind.BINARY else pa.string()) for col in columns)
    choices = [_choices(col, engine.dialect.common(col) or "") for col in columns]
    pages = engine.pages(sql("SELECT $values FROM $rows AS r", values=[*map(_sent, columns)], rows=query))
    arrays = ([*map(pa.array, zip(*page, strict=True), wire.types)] for page in pages)
    with spooled(arrays, wire, choices, _as, path) as rows:
        yield rows


def _sent(col: Column) -> Expr:
    value: Expr = col.ref
    if col.kind is Kind.FLOAT:  # a FLOAT prints with six digits
        value = cast(value, "double")
    elif col.native.startswith("bit"):
        value = cast(value, "bigint unsigned")
    elif re.match(GEOMETRY, col.native):
        value = call("HEX", value)
    return alias(value, col.name)


def _choices(col: Column, common: str) -> list[pa.DataType]:
    if col.kind is Kind.DECIMAL:
        digits, scale = size_of(col.native)
        return [pa.decimal128(min(digits, 38), scale)]
    if col.kind in (Kind.INTEGER, Kind.FLOAT):
        unsigned = "u" if common.startswith("U") else ""
        return [pa.type_for_alias(unsigned + _NUMBERS.get(common.removeprefix("U"), "double"))]
    return list(_CHOICES.get(col.kind, ()))


def _as(values: pa.Array, wanted: pa.DataType) -> pa.Array:
    if pa.types.is_time(wanted):
        values = pc.binary_join_element_wise("1970-01-01", values, " ")
    if pa.types.is_time(wanted) or pa.types.is_timestamp(wanted):
        values = values.cast(pa.timestamp("us"))
    return values.cast(wanted)
