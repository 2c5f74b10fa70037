"""Data frames in, and the same kind of frame out. No frame library is imported unless the caller has."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from onerow.backends.duckdb.client import BATCH_ROWS
from onerow.backends.duckdb.dialect import DUCKDB
from onerow.core.arrays import rows_where, to_arrow, viewless
from onerow.core.errors import InputError
from onerow.io.frames.pandas_objects import from_series
from onerow.io.mask import Mask
from onerow.sqlgen.schema import require_usable_names
from onerow.sqlgen.trees import POSITION, column


class Frame:
    """An Arrow table, batch or stream; the base of the other kinds."""

    label = "the Arrow table"
    ordered = True

    def __init__(self, data: Any) -> None:
        self.data = data
        try:
            self.arrow = self._as_arrow()
        except pa.ArrowException as error:
            raise InputError(f"{self.label}: cannot be read as rows ({error}). Pass columns of plain types.") from error
        if not self.arrow.num_columns:
            raise InputError(f"{self.label}: it has no columns. Check the step that made it.")
        require_usable_names(self.arrow.column_names, self.label)
        table = pa.Table.from_arrays([*map(_exactly_readable, self.arrow.columns)], self.arrow.column_names)
        if self.ordered:
            table = table.append_column(POSITION, to_arrow(np.arange(table.num_rows)))
        # DuckDB gives each batch to one thread.
        self.table = pa.Table.from_batches(table.to_batches(BATCH_ROWS), table.schema)

    def _as_arrow(self) -> pa.Table:
        if isinstance(self.data, pa.Table):
            return self.data
        return pa.RecordBatchReader.from_stream(self.data).read_all()

    def filtered(self, mask: Mask, names: Sequence[str]) -> Any:
        """The caller's own rows and columns, untouched by any conversion."""
        return self.like(rows_where(self.arrow.select(names), mask.flags()))

    def write_parquet(self, mask: Mask, names: Sequence[str], path: Path) -> None:
        """Through Arrow, which keeps the time zones, categories and durations that DuckDB would not."""
        import pyarrow.parquet as pq

        table = self.arrow.select(names)
        with path.open("wb") as target:
            pq.write_table(rows_where(table.cast(viewless(table.schema)), mask.flags()), target, BATCH_ROWS)

    def like(self, table: pa.Table, mask: Mask | None = None) -> Any:
        """Other rows, in the caller's kind of frame. `mask` says which of the caller's rows they stand for."""
        if isinstance(self.data, pa.RecordBatch):
            return pa.RecordBatch.from_arrays([part.combine_chunks() for part in table.columns], schema=table.schema)
        return table.to_reader() if isinstance(self.data, pa.RecordBatchReader) else table


class PandasFrame(Frame):
    label = "the pandas frame"

    def _as_arrow(self) -> pa.Table:
        columns = [from_series(series) for _, series in self.data.items()]
        return pa.Table.from_arrays(columns, [str(name) for name in self.data.columns])

    def filtered(self, mask: Mask, names: Sequence[str]) -> Any:
        return self.data.loc[mask.flags(), [str(name) in names for name in self.data.columns]]

    def like(self, table: pa.Table, mask: Mask | None = None) -> Any:
        frame = table.to_pandas()
        return frame if mask is None else frame.set_axis(self.data.index[mask.flags()])


class PolarsFrame(Frame):
    label = "the Polars frame"

    def _as_arrow(self) -> pa.Table:
        import polars as pl

        self._lazy = hasattr(self.data, "collect")
        self.data = self.data.collect() if self._lazy else self.data
        if objects := [name for name, kind in self.data.schema.items() if kind == pl.Object]:
            raise InputError(f"{self.label}: {objects[0]} holds Python objects. Give it a type, or leave it out.")
        # Arrow has no 128-bit integers.
        wide = [series.cast(pl.Decimal(38, 0)) for series in self.data if str(series.dtype).endswith("Int128")]
        return pa.RecordBatchReader.from_stream(self.data.with_columns(wide)).read_all()

    def filtered(self, mask: Mask, names: Sequence[str]) -> Any:
        import polars as pl

        kept = self.data[list(names)].filter(pl.Series(mask.flags()))
        return kept.lazy() if self._lazy else kept

    def like(self, table: pa.Table, mask: Mask | None = None) -> Any:
        import polars as pl

        return pl.DataFrame(table).lazy() if self._lazy else pl.DataFrame(table)


class RelationFrame(Frame):
    label = "the DuckDB relation"
    ordered = False

    def _as_arrow(self) -> pa.Table:
        # Arrow would drop the offset of a time, and the length of a string of bits.
        kinds = zip(self.data.columns, map(str, self.data.types), strict=True)
        return _cast(
            self.data, {name: "VARCHAR" for name, kind in kinds if kind in ("TIME WITH TIME ZONE", "BIT")}
        ).to_arrow_table()

    def like(self, table: pa.Table, mask: Mask | None = None) -> Any:
        # A relation does not give away its connection, but it can run a query there that names a Python variable.
        _onerow_rows = table
        view = "_onerow_relation"
        try:
            rows = self.data.query(view, "FROM _onerow_rows")
        except duckdb.CatalogException:  # the connection is set not to look at variables
            rows = duckdb.from_arrow(_onerow_rows)
        self.data.query(view, f"DROP VIEW {view}")
        # Arrow gave these as text or decimals, unless --types has since made them something else.
        types = zip(self.data.columns, self.data.types, self.arrow.schema.types, strict=True)
        lost = {name: kind for name, kind, sent in types if name in rows.columns and _is_like(table[name].type, sent)}
        return _cast(rows, lost)


def _cast(relation: duckdb.DuckDBPyRelation, types: Mapping[str, Any]) -> duckdb.DuckDBPyRelation:
    values = []
    for name in relation.columns:
        value = duckdb.SQLExpression(DUCKDB.render(column(name)))
        values.append((value.cast(types[name]) if name in types else value).alias(name))
    return relation.select(*values) if types else relation


def _is_like(one: pa.DataType, other: pa.DataType) -> bool:
    return bool(one == other or pa.types.is_dictionary(other) or pa.types.is_nested(other))


def open_frame(data: Any) -> Frame:
    library = {kind.__module__.partition(".")[0].lstrip("_") for kind in type(data).__mro__}
    kinds = {"pandas": PandasFrame, "polars": PolarsFrame, "duckdb": RelationFrame}
    for name in library & kinds.keys():
        if hasattr(type(data), "columns"):
            return kinds[name](data)
    if hasattr(data, "__arrow_c_stream__") and not library & kinds.keys():
        return Frame(data)
    raise InputError(
        f"onerow cannot read a {type(data).__name__}. Pass a path, a table's location, "
        "a pandas, Polars or Spark frame, an Arrow table or stream, or a DuckDB relation."
    )


def _exactly_readable(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Recast what DuckDB would refuse or round."""
    if pa.types.is_float16(values.type):
        return values.cast(pa.float32())
    if pa.types.is_decimal256(values.type):
        narrow = values.type.precision <= 38
        return values.cast(pa.decimal128(values.type.precision, values.type.scale) if narrow else pa.string())
    if values.type == pa.duration("ns"):
        return values.cast(pa.int64())
    return values
