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
from onerow.backends.bigquery.dialect import json_text, parsed_json
from onerow.backends.transfer import as_text, cast_or_refused, converter, refused_if, refusing_nanoseconds
from onerow.sqlgen.json_numbers import has_long_fraction, has_wide_integer
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, alias, any_of, call, cast, sql

if TYPE_CHECKING:
    from onerow.backends.bigquery.client import BigQueryEngine

_FAST_READ_ROWS = 100_000  # the Storage Read API needs a permission of its own, and is slow to start


def load(engine: "BigQueryEngine", rows: pa.RecordBatchReader) -> exp.Table:
    path = engine.session.scratch_file()
    with converter(engine.session, engine.label) as convert:
        given = convert.columns_of(rows.schema)
        engine.dialect.require_short_names(col.name for col in given)
        stored = [types.column_of(col.name, engine.dialect.native(col.native)) for col in given]
        duckdb, query = convert.duckdb, convert.query(rows, _written)
        with duckdb.translated():
            duckdb.connection.sql(duckdb.dialect.render(query)).write_parquet(str(path), compression="zstd")
    table = engine.temporary("staged")
    engine.jobs.load(path, table.name, [*map(_field, stored)])
    engine.catalog.temporaries[table.name] = {col.name: None if col.kind is Kind.JSON else col for col in stored}
    path.unlink()
    if all(col.kind is not Kind.JSON for col in stored):
        return table
    parsed = [alias(parsed_json("PARSE_JSON", c.ref), c.name) if c.kind is Kind.JSON else c.ref for c in stored]
    return engine.materialize(sql("SELECT $parsed FROM $table", parsed=parsed, table=table), "staged")


@contextmanager
def read(engine: "BigQueryEngine", query: Expr) -> Iterator[pa.RecordBatchReader]:
    columns = engine.describe(query)
    arrow_types = {col.name: kind for col in columns if (kind := _type_from_text(engine, col, query))}
    if arrow_types:
        values = [alias(_text(col), col.name) if col.name in arrow_types else col.ref for col in columns]
        query = sql("SELECT $values FROM $rows AS r", values=values, rows=query)
    batches = (_typed(batch, arrow_types) for batch in _batches(engine, engine.run(query)))
    first = next(batches)
    yield pa.RecordBatchReader.from_batches(first.schema, chain([first], batches))


def _batches(engine: "BigQueryEngine", job: bigquery.QueryJob) -> Iterator[pa.RecordBatch]:
    """Always at least one batch, so that an empty result has a schema."""
    with engine.jobs.translated():
        result, fast_reader = job.result(), engine.fast_reader
        if not result.total_rows:
            yield pa.RecordBatch.from_pylist([], result.to_arrow(create_bqstorage_client=False).schema)
            return
        is_large = result.total_rows > _FAST_READ_ROWS
        yield from result.to_arrow_iterable(fast_reader() if fast_reader and is_large else None)


def _type_from_text(engine: "BigQueryEngine", col: Column, query: Expr) -> pa.DataType | None:
    """For what travels as text: the client would parse JSON's numbers, and DuckDB has no 76-digit decimal."""
    if types.bare(col.native) != "BIGNUMERIC":
        return pa.json_() if re.search(r"\b(JSON|BIGNUMERIC)\b", re.sub("`[^`]*`", "", col.native)) else None
    parts = [call("REGEXP_EXTRACT", _text(col), pattern) for pattern in (r"\d+", r"\.(\d+)")]
    lengths = [sql("coalesce(max(length($part)), 0)", part=part) for part in parts]
    digits, scale = engine.one(sql("SELECT $lengths FROM $rows AS r", lengths=lengths, rows=query))
    return pa.decimal128(38, scale) if digits + scale <= 38 else pa.string()


def _text(col: Column) -> Expr:
    return cast(col.ref, "STRING") if col.kind is Kind.DECIMAL else json_text(col.ref)


def _typed(batch: pa.RecordBatch, arrow_types: dict[str, pa.DataType]) -> pa.RecordBatch:
    """The batch with its text cast to these types, and without the metadata of Google's own types."""
    names = batch.schema.names
    return pa.record_batch(
        [batch[name].cast(arrow_types[name]) if name in arrow_types else batch[name] for name in names], names
    )


def _field(col: Column) -> bigquery.SchemaField:
    item = types.item_of(col) or col
    mode = "NULLABLE" if item is col else "REPEATED"
    if item.kind is Kind.NESTED:
        return bigquery.SchemaField(col.name, "RECORD", mode, fields=[*map(_field, types.fields_of(item))])
    return bigquery.SchemaField(col.name, "STRING" if item.kind is Kind.JSON else item.native, mode)


def _written(col: Column) -> Expr:
    """A DuckDB value in the Parquet type that a load job reads as the stored type."""
    stored = types.column_of(col.name, types.from_duckdb(col.native))
    if stored.kind is Kind.JSON:
        text = as_text(col)
        is_rounded = any_of([has_long_fraction(text), has_wide_integer(text)])
        return refused_if(is_rounded, col, "has a number with more digits than BigQuery's JSON can hold", text)
    if stored.kind is Kind.DECIMAL:
        return col.ref if col.kind is Kind.DECIMAL else cast_or_refused(col, "DECIMAL(38,0)", "BigQuery")
    value = cast_or_refused(col, types.to_duckdb(stored) or col.native, "BigQuery")
    if types.item_of(stored):
        has_null = sql("len($list) > list_count($list)", list=col.ref)
        value = refused_if(has_null, col, "has a list with a NULL in it, which BigQuery cannot store", value)
    return refusing_nanoseconds(col, "BigQuery", value)
