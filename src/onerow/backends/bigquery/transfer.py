"""Arrow rows into BigQuery by a load job of Parquet, and out of it by the client's own readers."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import TYPE_CHECKING

import pyarrow as pa
from google.cloud import bigquery
from sqlglot import exp

from onerow.backends.bigquery import types
from onerow.backends.bigquery.dialect import json_text
from onerow.backends.duckdb.client import DuckDBEngine
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, alias, call, cast, sql

if TYPE_CHECKING:
    from onerow.backends.bigquery.client import BigQueryEngine

_FAST_READ_ROWS = 100_000  # the Storage Read API needs a permission of its own, and is slow to start


class BulkTransfer:
    def __init__(self, engine: "BigQueryEngine") -> None:
        self._engine, self._session = engine, engine.session

    def load(self, rows: pa.RecordBatchReader) -> exp.Table:
        engine, session = self._engine, self._session
        # The session's own DuckDB may be the one that is streaming these rows.
        writer = DuckDBEngine.embedded(session.scratch / "load", session.memory_limit, watched=False)
        writer.label, path = engine.label, session.scratch_file()
        try:
            empty = writer.view_of(pa.Table.from_batches([], rows.schema))
            given = writer.describe(sql("SELECT * FROM $rows", rows=empty))
            engine.dialect.require_short_names(found.name for found in given)
            stored = [types.column_of(col.name, engine.dialect.native(col.native)) for col in given]
            values = [alias(_written(old, new), new.name) for old, new in zip(given, stored, strict=True)]
            query = sql("SELECT $values FROM $rows", values=values, rows=writer.view_of(rows))
            with writer.translated():
                writer.connection.sql(writer.dialect.render(query)).write_parquet(str(path), compression="zstd")
        finally:
            writer.close()
        table = engine.temporary("staged")
        engine.jobs.load(path, table.name, [*map(_field, stored)])
        path.unlink()
        if all(found.kind is not Kind.JSON for found in stored):
            return table
        parsed = [alias(call("PARSE_JSON", c.ref), c.name) if c.kind is Kind.JSON else c.ref for c in stored]
        return engine.materialize(sql("SELECT $parsed FROM $table", parsed=parsed, table=table), "staged")

    @contextmanager
    def read(self, query: Expr) -> Iterator[pa.RecordBatchReader]:
        columns = self._engine.describe(query)
        as_text = {col.name: kind for col in columns if (kind := self._type_from_text(col, query))}
        if as_text:
            values = [alias(_text(col), col.name) if col.name in as_text else col.ref for col in columns]
            query = sql("SELECT $values FROM $rows AS r", values=values, rows=query)
        batches = (_typed(batch, as_text) for batch in self._batches(self._engine.run(query)))
        first = next(batches)
        yield pa.RecordBatchReader.from_batches(first.schema, chain([first], batches))

    def _batches(self, job: bigquery.QueryJob) -> Iterator[pa.RecordBatch]:
        """At least one."""
        with self._engine.jobs.translated():
            result, fast_reader = job.result(), self._engine.fast_reader
            if not result.total_rows:
                yield pa.RecordBatch.from_pylist([], result.to_arrow(create_bqstorage_client=False).schema)
                return
            is_large = result.total_rows > _FAST_READ_ROWS
            yield from result.to_arrow_iterable(fast_reader() if fast_reader and is_large else None)

    def _type_from_text(self, col: Column, query: Expr) -> pa.DataType | None:
        """For what travels as text: the client would parse JSON's numbers, and DuckDB has no 76-digit decimal."""
        if types.bare(col.native) != "BIGNUMERIC":
            return pa.json_() if re.search(r"\b(JSON|BIGNUMERIC)\b", re.sub("`[^`]*`", "", col.native)) else None
        parts = [call("REGEXP_EXTRACT", _text(col), pattern) for pattern in (r"\d+", r"\.(\d+)")]
        lengths = [sql("coalesce(max(length($part)), 0)", part=part) for part in parts]
        digits, scale = self._engine.one(sql("SELECT $lengths FROM $rows AS r", lengths=lengths, rows=query))
        return pa.decimal128(38, scale) if digits + scale <= 38 else pa.string()


def _text(col: Column) -> Expr:
    return cast(col.ref, "STRING") if col.kind is Kind.DECIMAL else json_text(col.ref)


def _typed(batch: pa.RecordBatch, as_text: dict[str, pa.DataType]) -> pa.RecordBatch:
    """Also without the marks of Google's own types."""
    names = batch.schema.names
    return pa.record_batch(
        [batch[name].cast(as_text[name]) if name in as_text else batch[name] for name in names], names
    )


def _field(col: Column) -> bigquery.SchemaField:
    item = types.item_of(col) or col
    mode = "NULLABLE" if item is col else "REPEATED"
    if item.kind is Kind.NESTED:
        return bigquery.SchemaField(col.name, "RECORD", mode, fields=[*map(_field, types.fields_of(item))])
    return bigquery.SchemaField(col.name, "STRING" if item.kind is Kind.JSON else item.native, mode)


def _written(given: Column, stored: Column) -> Expr:
    """A DuckDB value in the Parquet type that a load job reads as the stored one."""
    value: Expr = given.ref
    if stored.kind is Kind.JSON:
        return cast(call("to_json", value), "VARCHAR")
    if stored.kind is Kind.DECIMAL:
        return value if given.kind is Kind.DECIMAL else cast(value, "DECIMAL(38,0)")
    if given.native.endswith("_NS"):
        finer = call("regexp_matches", cast(value, "TEXT"), r"\.[0-9]{7}")
        value = _unless(finer, given, "has nanoseconds, which BigQuery would round")
    if types.item_of(stored):
        has_gap = sql("len($list) > list_count($list)", list=value)
        value = _unless(has_gap, given, "has a list with a NULL in it, which BigQuery cannot store")
    common = types.to_duckdb(stored)
    return cast(value, common) if common else value


def _unless(fault: Expr, of: Column, cause: str) -> Expr:
    refusal = call("error", f"{of.name} {cause}. Pass --types {of.name}=text.")
    return sql("CASE WHEN $fault THEN $refusal ELSE $value END", fault=fault, refusal=refusal, value=of.ref)
