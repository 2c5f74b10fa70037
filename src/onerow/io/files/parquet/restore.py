"""Rows that a query has read from Parquet files, back in the types that those files store."""

import glob
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa
from sqlglot import exp

from onerow.core.arrays import standard
from onerow.core.parallel import in_order, workers_within
from onerow.io.files.parquet.arrow import ArrowFiles
from onerow.io.files.parquet.encode import Encoder
from onerow.io.files.parquet.splice import RowGroup
from onerow.sqlgen.schema import Column, Schema
from onerow.sqlgen.trees import Expr, alias, call, cast, sql


class StoredTypes:
    """DuckDB drops time zones, units and categories. This gives them back to the files' own columns."""

    def __init__(self, files: ArrowFiles, schema: Schema) -> None:
        self._files, self._schema, self._session = files, schema, files.relation.session
        unchanged = set(files.relation.schema) & set(schema)
        self._fields = {col.name: files.schema.field(col.name) for col in unchanged}
        self.need_duckdb = self._fields.keys() & files.foreign_columns
        for name in self.need_duckdb:
            del self._fields[name]
        self._encoder: Encoder | None = None

    def castable(self, rows: Expr, others: Sequence[Column] = ()) -> Expr:
        """A query's columns in types that Arrow can cast to the stored ones, and `others` as they are."""
        values = [alias(self._castable(col), col.name) for col in self._schema]
        return sql("SELECT $values FROM $rows AS r", values=values + [col.ref for col in others], rows=rows)

    def _castable(self, col: Column) -> Expr:
        if col.name not in self._fields:
            return col.ref
        if col.native == "INTERVAL":
            microseconds = call("epoch_us", col.ref)
            per_second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[self._fields[col.name].type.unit]
            return cast(
                sql("$value * $rate // 1000000", value=cast(microseconds, "HUGEINT"), rate=per_second), "BIGINT"
            )
        plain = col.native.replace("TIME WITH TIME ZONE", "TIME")  # Parquet stores no offset: it is always UTC
        return col.ref if plain == col.native else cast(col.ref, plain)

    def read(self, query: Expr) -> pa.Table:
        """Run a query that is `castable`."""
        with self._session.local.batches(query) as batches:
            schema = self._restored_schema(batches.schema)
            return pa.Table.from_batches([self._restored(batch, schema) for batch in batches], schema)

    def write(self, query: Expr, path: Path) -> None:
        """Run a query that is `castable` into a file."""
        with self._session.local.batches(query) as batches, path.open("wb") as target:
            encoder = self._encoder = self._encoder or Encoder(self._files, self._restored_schema(batches.schema))

            def encoded(batch: pa.RecordBatch) -> list[RowGroup]:
                return encoder.row_groups([pa.Table.from_batches([self._restored(batch, encoder.schema)])])

            encoder.write(target, in_order(encoded, batches, workers_within(self._session.memory_limit)))

    def rewrite(self, paths: Iterable[Path]) -> None:
        """Restore files that DuckDB wrote from a query that is `castable`."""
        for path in paths:
            written = path.rename(path.with_suffix(".duckdb"))
            file = exp.Table(this=call("read_parquet", glob.escape(str(written.absolute())), hive_partitioning=False))
            self.write(sql("SELECT $columns FROM $file", columns=self._schema.refs, file=file), path)
            written.unlink()

    def _restored_schema(self, given: pa.Schema) -> pa.Schema:
        plain = standard(pa.Table.from_batches([], given)).schema
        return self._files.schema_of([self._fields.get(field.name, field) for field in plain])

    def _restored(self, batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
        columns = zip(standard(pa.Table.from_batches([batch])).columns, schema, strict=True)
        arrays = [self._files.converted(values.chunk(0), field) for values, field in columns]
        return pa.RecordBatch.from_arrays(arrays, schema=schema)
