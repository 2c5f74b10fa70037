"""Arrow rows into and out of PostgreSQL, by COPY in CSV."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import psycopg
import pyarrow as pa
import pyarrow.csv
from sqlglot import exp

from onerow.backends.transfer import as_text, converter, refused_if, refusing_nanoseconds, refusing_nuls
from onerow.core.errors import InputError
from onerow.core.logs import logged
from onerow.sqlgen.schema import MOMENTS, Column, Kind
from onerow.sqlgen.statements import create_empty
from onerow.sqlgen.trees import Expr, alias, call, cast, sql, struct

if TYPE_CHECKING:
    from onerow.backends.postgres.client import PostgresEngine


def copy_in(engine: "PostgresEngine", rows: pa.RecordBatchReader, table: exp.Table) -> None:
    dialect = engine.dialect
    # Arrow quotes every string and leaves NULL empty, which is how COPY tells the two apart.
    settings = pyarrow.csv.WriteOptions(include_header=False)
    with converter(engine.session, engine.label) as convert:
        natives = {col.name: dialect.native(col.native) for col in convert.columns_of(rows.schema)}
        dialect.require_short_names(natives)
        engine.execute(create_empty(table, natives, temporary=True))
        with (
            logged(engine.label, statement := f"COPY {dialect.render(table)} FROM STDIN (FORMAT csv)"),
            engine.translated(),
            _naming_the_column(engine.label),
            psycopg.Cursor(engine.connection) as cursor,
            cursor.copy(statement.encode()) as copy,
            convert.duckdb.batches(convert.query(rows, lambda col: _printed(col, natives[col.name]))) as batches,
        ):
            for batch in batches:
                sink = pa.BufferOutputStream()
                pyarrow.csv.write_csv(batch, sink, settings)
                copy.write(sink.getvalue().to_pybytes())


@contextmanager
def copied_out(engine: "PostgresEngine", query: Expr) -> Iterator[pa.RecordBatchReader]:
    columns = engine.describe(query)
    natives = [_duckdb_type(engine, col, query) for col in columns]
    sent = sql("SELECT $values FROM $rows AS r", values=[*map(_sent, columns, natives)], rows=query)
    path, longest = engine.session.scratch_file(), 1 << 20
    with engine.translated(), psycopg.Cursor(engine.connection) as cursor, path.open("wb") as file:
        # The leading column keeps a row of one NULL from looking like a blank line.
        statement = (
            f"COPY (SELECT 0, * FROM ({engine.dialect.render(sent)}) AS r) TO STDOUT (FORMAT csv, FORCE_QUOTE *)"
        )
        with logged(engine.label, statement), cursor.copy(statement.encode()) as copy:
            for row in copy:
                if file.write(row) > longest:
                    longest = len(row)
    cells = [Column(f"c{index}", Kind.TEXT, "VARCHAR") for index in range(len(columns) + 1)]
    reader = call(
        "read_csv",
        str(path),
        columns=struct({cell.name: cell.native for cell in cells}),
        auto_detect=False,
        header=False,
        allow_quoted_nulls=False,
        new_line=r"\n",
        max_line_size=2 * longest,
        hive_partitioning=False,
    )
    values = [
        alias(_parsed(cell.ref, native, col), col.name)
        for cell, native, col in zip(cells[1:], natives, columns, strict=True)
    ]
    parsed = sql("SELECT $values FROM $rows", values=values, rows=exp.Table(this=reader))
    with converter(engine.session, engine.label) as convert, convert.duckdb.batches(parsed) as rows:
        yield rows
    path.unlink()


def _duckdb_type(engine: "PostgresEngine", col: Column, query: Expr) -> str:
    """A type that holds every value exactly; text where DuckDB has none."""
    if col.kind is Kind.DECIMAL:
        return _decimal_type(engine, col, query)
    if col.kind is Kind.NESTED:
        return _array_type(engine, col, query)
    return engine.dialect.common(col) or "VARCHAR"


def _array_type(engine: "PostgresEngine", col: Column, query: Expr) -> str:
    """A list has one dimension, and JSON may have more.

    Only text can say that an array does not start at 1, or that an item is JSON's null and not SQL's.
    """
    fits = engine.dialect.matches(call("array_dims", col.ref), r"(\[1:[0-9]+\])+")
    if col.native in ("json[]", "jsonb[]"):
        nulls = sql("'null' = $any", any=call("ANY", cast(col.ref, "jsonb[]")))
        fits = sql("$fits AND NOT coalesce($nulls, FALSE)", fits=fits, nulls=nulls)
    template = "SELECT max(array_ndims($value)), bool_or(NOT $fits) FROM $rows AS r"
    dimensions, needs_text = engine.one(sql(template, value=col.ref, fits=fits, rows=query))
    if needs_text:
        return "VARCHAR"
    common = engine.dialect.common(col)
    return common if common and "DECIMAL" not in common and (dimensions or 1) == 1 else "JSON"


def _decimal_type(engine: "PostgresEngine", col: Column, query: Expr) -> str:
    facts = sql(
        """SELECT coalesce(max(scale($value)), 0), coalesce(max(length(CAST(trunc(abs($value)) AS TEXT))), 1),
                  count($value) > count(scale($value)) FROM $rows AS r""",
        value=col.ref,
        rows=query,
    )
    scale, digits, has_nan = engine.one(facts)
    if has_nan or scale + digits > 38:
        return "VARCHAR"
    return engine.dialect.common(col) or f"DECIMAL(38,{scale})"


@contextmanager
def _naming_the_column(label: str) -> Iterator[None]:
    """COPY says which column holds a bad value only in the error's context."""
    try:
        yield
    except psycopg.DataError as error:
        context = (error.diag.context or "").rpartition("\n")[2]
        raise InputError(
            f"{label}: {error.diag.message_primary} ({context}). "
            "Correct the value, or pass --types COLUMN=text to keep it as text."
        ) from None


def _printed(col: Column, native: str) -> Expr:
    """A DuckDB value as text that PostgreSQL reads as `native`."""
    text = as_text(col)
    if col.kind is Kind.BINARY:
        return sql(r"'\x' || $hex", hex=text)
    if native.endswith("[]"):
        item = r"""coalesce('"' || replace(replace(CAST(x AS TEXT), '\', '\\'), '"', '\"') || '"', 'NULL')"""
        items = exp.Lambda(this=sql(item), expressions=[exp.to_identifier("x")], colon=True)
        joined = call("array_to_string", call("list_transform", col.ref, items), ",")
        text = sql("CASE WHEN $value IS NOT NULL THEN concat('{', $items, '}') END", value=col.ref, items=joined)
    if native != "jsonb":  # which holds a time as a string, with all its digits
        text = refusing_nanoseconds(col, "PostgreSQL", text)
    return refusing_nuls(col, "PostgreSQL", text)


def _sent(col: Column, native: str) -> Expr:
    value: Expr = col.ref
    if col.kind is Kind.TEXT or native == "VARCHAR[]":  # without the padding of char(n), as it is compared
        value = cast(value, "text" if col.kind is Kind.TEXT else "text[]")
    if col.kind is Kind.NESTED and native != "VARCHAR":
        value = call("to_json", value)
    return alias(call("encode", value, "hex") if native == "BLOB" else value, col.name)


def _parsed(cell: Expr, native: str, col: Column) -> Expr:
    """PostgreSQL's text as the DuckDB type `native`."""
    if native == "BLOB":
        return call("unhex", cell)
    text, is_bc = cell, call("contains", cell, "BC")
    if native == "INTERVAL":  # DuckDB cannot read the plus in -1 days +23:00
        text = call("replace", cell, "+", "")
    elif native in ("DATE", "DATE[]", "TIMESTAMP"):  # DuckDB wants the era after the day, and ignores it elsewhere
        moved = call("regexp_replace", cell, r'([0-9]+-[0-9]+-[0-9]+)([^"]*) BC', r"\1 (BC)\2", "g")
        text = sql("CASE WHEN $is_bc THEN $moved ELSE $cell END", is_bc=is_bc, moved=moved, cell=cell)
    elif col.kind is Kind.INSTANT:  # year() and the like ignore the era of a zoned time
        text = refused_if(is_bc, col, "has a zoned time before the year 1, whose era DuckDB would misread", cell)
    value = cast(cast(text, "JSON") if native.endswith("[]") else text, native, or_null=col.kind in MOMENTS)
    if col.kind not in MOMENTS:
        return value
    overflows = sql("$cell IS NOT NULL AND $value IS NULL", cell=cell, value=value)
    return refused_if(overflows, col, "has a time that is out of range outside PostgreSQL", value)
