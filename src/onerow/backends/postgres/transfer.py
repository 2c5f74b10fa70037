"""Arrow rows into and out of PostgreSQL by COPY. A DuckDB of its own prints and parses the values in bulk."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import psycopg
import pyarrow as pa
import pyarrow.csv
from sqlglot import exp

from onerow.backends.duckdb.client import DuckDBEngine
from onerow.core.errors import InputError
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.statements import create_empty
from onerow.sqlgen.trees import Expr, alias, call, cast, sql, struct

if TYPE_CHECKING:
    from onerow.backends.postgres.client import PostgresEngine


class BulkTransfer:
    def __init__(self, engine: "PostgresEngine") -> None:
        self._engine, session = engine, engine.session
        self._duckdb = DuckDBEngine.embedded(session.scratch / "copy", session.memory_limit, watched=False)
        self._duckdb.label = engine.label
        session.cleanup.callback(self._duckdb.close)

    def copy_in(self, rows: pa.RecordBatchReader, table: exp.Table) -> None:
        engine, dialect = self._engine, self._engine.dialect
        empty = self._duckdb.view_of(pa.Table.from_batches([], rows.schema))
        columns = self._duckdb.describe(sql("SELECT * FROM $rows", rows=empty))
        dialect.require_short_names(col.name for col in columns)
        engine.execute(create_empty(table, {col.name: dialect.native(col.native) for col in columns}, temporary=True))
        texts = [alias(_printed(col, dialect.native(col.native)), col.name) for col in columns]
        query = sql("SELECT $texts FROM $rows", texts=texts, rows=self._duckdb.view_of(rows))
        # Arrow quotes every string and leaves NULL empty, which is how COPY tells the two apart.
        settings = pyarrow.csv.WriteOptions(include_header=False)
        with (
            engine.translated(),
            psycopg.Cursor(engine.connection) as cursor,
            cursor.copy(f"COPY {dialect.render(table)} FROM STDIN (FORMAT csv)".encode()) as copy,
            self._duckdb.batches(query) as batches,
        ):
            for batch in batches:
                sink = pa.BufferOutputStream()
                pyarrow.csv.write_csv(batch, sink, settings)
                text = sink.getvalue().to_pybytes()
                if b"\0" in text:
                    raise InputError(
                        f"{engine.label}: a value holds a NUL character, which PostgreSQL cannot store. Remove it."
                    )
                copy.write(text)

    @contextmanager
    def copied_out(self, query: Expr) -> Iterator[pa.RecordBatchReader]:
        engine = self._engine
        columns = engine.describe(query)
        natives = [self._duckdb_type(col, query) for col in columns]
        sent = sql("SELECT $values FROM $rows AS r", values=[*map(_sent, columns, natives)], rows=query)
        path, longest = engine.session.scratch_file(), 1 << 20
        with engine.translated(), psycopg.Cursor(engine.connection) as cursor, path.open("wb") as file:
            # The leading column keeps a row of one NULL from looking like a blank line.
            statement = (
                f"COPY (SELECT 0, * FROM ({engine.dialect.render(sent)}) AS r) TO STDOUT (FORMAT csv, FORCE_QUOTE *)"
            )
            with cursor.copy(statement.encode()) as copy:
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
            alias(_parsed(cell.ref, native), found.name)
            for cell, native, found in zip(cells[1:], natives, columns, strict=True)
        ]
        with self._duckdb.batches(sql("SELECT $values FROM $rows", values=values, rows=exp.Table(this=reader))) as rows:
            yield rows
        path.unlink()

    def _duckdb_type(self, col: Column, query: Expr) -> str:
        """A type that holds every value exactly; text where DuckDB has none."""
        if col.kind is Kind.DECIMAL:
            return self._decimal_type(col, query)
        common = self._engine.dialect.common(col)
        if col.kind is Kind.NESTED:
            deep = sql("SELECT 1 FROM $rows AS r WHERE array_ndims($value) > 1 LIMIT 1", rows=query, value=col.ref)
            return common if common and "DECIMAL" not in common and not self._engine.fetch(deep) else "JSON"
        return common or "VARCHAR"

    def _decimal_type(self, col: Column, query: Expr) -> str:
        facts = sql(
            """SELECT coalesce(max(scale($value)), 0), coalesce(max(length(CAST(trunc(abs($value)) AS TEXT))), 1),
                      count($value) > count(scale($value)) FROM $rows AS r""",
            value=col.ref,
            rows=query,
        )
        scale, digits, has_nan = self._engine.one(facts)
        if has_nan or scale + digits > 38:
            return "VARCHAR"
        return self._engine.dialect.common(col) or f"DECIMAL(38,{scale})"


def _printed(col: Column, native: str) -> Expr:
    """A DuckDB value as text that PostgreSQL reads as `native`."""
    value: Expr = col.ref
    if col.kind is Kind.BINARY:
        return sql(r"'\x' || hex($value)", value=value)
    if native.endswith("[]"):
        item = r"""coalesce('"' || replace(replace(CAST(x AS TEXT), '\', '\\'), '"', '\"') || '"', 'NULL')"""
        items = exp.Lambda(this=sql(item), expressions=[exp.to_identifier("x")], colon=True)
        joined = call("array_to_string", call("list_transform", value, items), ",")
        return sql("CASE WHEN $value IS NOT NULL THEN concat('{', $items, '}') END", value=value, items=joined)
    if col.native.endswith("_NS"):
        refusal = call(
            "error",
            f"{col.name} has nanoseconds, which PostgreSQL would round. Pass --types {col.name}=text.",
        )
        finer = call("regexp_matches", cast(value, "TEXT"), r"\.[0-9]{7}")
        return sql(
            "CASE WHEN $finer THEN $refusal ELSE CAST($value AS TEXT) END",
            finer=finer,
            refusal=refusal,
            value=value,
        )
    return cast(call("to_json", value) if col.kind is Kind.NESTED else value, "TEXT")


def _sent(col: Column, native: str) -> Expr:
    value: Expr = col.ref
    if col.kind is Kind.NESTED:
        value = call("to_json", value)
    elif col.kind is Kind.TEXT:  # without the padding of char(n), as it is compared
        value = cast(value, "text")
    return alias(call("encode", value, "hex") if native == "BLOB" else value, col.name)


def _parsed(text: Expr, native: str) -> Expr:
    if native == "BLOB":
        return call("unhex", text)
    if native == "INTERVAL":  # DuckDB cannot read the plus in -1 days +23:00
        text = call("replace", text, "+", "")
    return cast(cast(text, "JSON") if native.endswith("[]") else text, native)
