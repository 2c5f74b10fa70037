"""Data frames in, and the same kind of frame out. No frame library is imported unless the caller has imported it."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import duckdb
import numpy as np
import pyarrow as pa

from onerow.backends.duckdb.client import BATCH_ROWS, DuckDBEngine
from onerow.backends.duckdb.dialect import DUCKDB
from onerow.core.arrays import Array, rows_where, to_arrow, viewless
from onerow.core.errors import InputError
from onerow.io.frames.values import as_nested, categories, from_series, is_period, readable, with_durations
from onerow.io.mask import Mask
from onerow.sqlgen.schema import Schema, folded, require_usable_names
from onerow.sqlgen.trees import POSITION, Expr, alias, cast, column, node, sql

# New columns for some of a frame's rows: the values, or the positions of the frame's rows to take them from.
Changes: TypeAlias = Mapping[str, "pa.ChunkedArray | Array"]

# Arrow cannot filter the first. DuckDB cannot read the second, and would round the nanoseconds of the third.
_UNREADABLE = "run_end_encoded<|dense_union<|: month_day_nano_interval"
_LOST_IN_ARROW = r"(?s)(?!.*\bUNION\().*\b(U?HUGEINT|BIGNUM|BIT|TIME WITH TIME ZONE|ENUM|UUID|JSON)\b"


class Frame:
    """An Arrow table, batch or stream, and the base of the other kinds. A stream is read once, into memory."""

    label = "the Arrow table"
    ordered = True
    index_names: Sequence[str] = ()  # the columns that are the named levels of a pandas index

    def __init__(self, data: Any) -> None:
        self.data = data
        self._casts: dict[str, str] = {}  # the DuckDB types of the columns that Arrow carries as text
        try:
            self.arrow = self._as_arrow()
            if not self.arrow.num_columns:
                raise InputError(f"{self.label}: it has no columns. Check the step that made it.")
            require_usable_names(self.arrow.column_names, self.label)
            columns = [self._readable(name) for name in self.arrow.column_names]
            # A field's metadata is what marks a struct as a variant, or bytes as a geometry.
            fields = (
                old if old.type == new.type else pa.field(old.name, new.type)
                for old, new in zip(self.arrow.schema, columns, strict=True)
            )
            table = pa.table(columns, pa.schema(field.with_nullable(True) for field in fields))
        except pa.ArrowException as error:
            raise InputError(f"{self.label}: cannot be read as rows ({error}). Pass columns of plain types.") from error
        if self.ordered:
            table = table.append_column(POSITION, to_arrow(np.arange(table.num_rows)))
        # DuckDB gives each batch to one thread.
        self.table = pa.Table.from_batches(table.to_batches(BATCH_ROWS), table.schema)

    def _as_arrow(self) -> pa.Table:
        if isinstance(self.data, pa.Table):
            return self.data
        return pa.RecordBatchReader.from_stream(self.data).read_all()

    def _readable(self, name: str) -> pa.ChunkedArray:
        if re.search(_UNREADABLE, kind := str(self.arrow[name].type)):
            raise InputError(f"{self.label}: onerow cannot read {name}, of type {kind}. Cast it to a plainer type.")
        if (labelled := categories(self.arrow[name])) is None:
            return readable(self.arrow[name])
        labels = (DUCKDB.render(node(label)) for label in dict.fromkeys(labelled.dictionary.drop_null().to_pylist()))
        self._casts[name] = f"ENUM({', '.join(labels)})"
        return labelled

    def relation(self, engine: DuckDBEngine) -> tuple[Schema, Expr]:
        """The frame's columns and rows on the embedded engine."""
        rows: Expr = engine.view_of(self.table)
        if casts := self._casts:
            names = self.table.column_names
            values = [alias(cast(column(name), casts[name]), name) if name in casts else column(name) for name in names]
            rows = sql("SELECT $values FROM $rows AS r", values=values, rows=rows)
        described = zip(engine.describe(sql("SELECT * FROM $rows AS r", rows=rows)), self.arrow.schema, strict=False)
        # A period's text, such as 2026Q1, sorts as plain text.
        return Schema((replace(col, literal=is_period(field.type)) for col, field in described), self.label), rows

    def select(self, mask: Mask, names: Sequence[str], changes: Changes) -> Any:
        """Some of the caller's own rows and columns. Only the `changes` have passed through the engine."""
        return self.like(self._selected(mask, names, changes))

    def _selected(self, mask: Mask, names: Sequence[str], changes: Changes) -> pa.Table:
        table = rows_where(self.arrow.select([name for name in names if name not in changes]), mask.flags())
        for name in filter(changes.__contains__, names):
            values = changes[name]
            if isinstance(values, np.ndarray):
                plain = self.arrow[name].cast(viewless(self.arrow.schema).field(name).type)
                values = plain.take(to_arrow(values)).cast(self.arrow[name].type)
            else:
                values = with_durations(values)
            table = table.add_column(names.index(name), name, values) if table.num_columns else pa.table({name: values})
        return table

    def write_parquet(self, mask: Mask, names: Sequence[str], changes: Changes, path: Path) -> None:
        """Through Arrow, which keeps the time zones, categories and durations that DuckDB would not."""
        import pyarrow.parquet as pq

        table = self._selected(mask, names, changes)
        for index, field in enumerate(table.schema):
            if re.search("month_day_nano_interval|_union<", str(field.type)):
                raise InputError(
                    f"{self.label}: Parquet has no type for {field.name}, of type {field.type}. "
                    f"Pass --types '{field.name}=text', or leave it out with --drop."
                )
            if str(field.type).startswith("dictionary<values=extension<pandas"):  # as from pd.cut
                labels = categories(table[index]) or table[index].combine_chunks().dictionary_decode()
                table = table.set_column(index, field.name, labels)
        table = table.cast(viewless(table.schema)).replace_schema_metadata(self._metadata(table.schema))
        with path.open("wb") as target:
            pq.write_table(table, target, BATCH_ROWS)

    def _metadata(self, written: pa.Schema) -> Any:
        return written.metadata

    def like(self, table: pa.Table) -> Any:
        """Other rows, in the caller's kind of frame."""
        if isinstance(self.data, pa.RecordBatch):
            return pa.RecordBatch.from_arrays([part.combine_chunks() for part in table.columns], schema=table.schema)
        return table.to_reader() if isinstance(self.data, pa.RecordBatchReader) else table


class PandasFrame(Frame):
    label = "the pandas frame"

    def _as_arrow(self) -> pa.Table:
        columns = [(str(name), series) for name, series in self.data.items()]
        by_name, levels = {folded(name): series for name, series in columns}, []
        for place, name in enumerate(self.data.index.names):
            if name in (None, ""):
                continue
            level, namesake = self.data.index.get_level_values(place).to_series(), by_name.get(folded(str(name)))
            if namesake is None:
                levels.append((str(name), level))
            elif not namesake.array.equals(level.array):  # set_index(drop=False) leaves an equal column
                levels.append((f"{name}_index", level))
        self.index_names, columns = [name for name, _ in levels], levels + columns
        self._columns = dict(columns)
        return pa.Table.from_arrays([from_series(series) for _, series in columns], [name for name, _ in columns])

    def _metadata(self, written: pa.Schema) -> Any:
        """What pandas needs to give the columns their dtypes back, where they are stored in those."""
        import pandas as pd

        empty = {}
        for name in filter(self._columns.__contains__, written.names):
            series = self._columns[name].iloc[:0].reset_index(drop=True)
            with suppress(pa.ArrowException, TypeError):  # Arrow lacks a few dtypes, such as sparse and complex ones
                if pa.array(series).type == written.field(name).type:
                    empty[name] = series
        return pa.Schema.from_pandas(pd.DataFrame(empty), preserve_index=False).metadata

    def nested(self, name: str) -> pa.Array | None:
        """A column of objects as the lists and structs that pandas itself would store, if those hold every value."""
        return as_nested(self._columns[name])

    def select(self, mask: Mask, names: Sequence[str], changes: Changes) -> Any:
        kept = self.data.loc[mask.flags(), [str(name) in names for name in self.data.columns]].copy(deep=False)
        labels = {str(label): label for label in self.data.columns}
        for name, values in changes.items():
            if name not in self.index_names:
                label = labels.get(name, name)
                series = self.data[label].take(values) if isinstance(values, np.ndarray) else _to_pandas(values)
                kept[label] = series.set_axis(kept.index)
        return kept

    def like(self, table: pa.Table) -> Any:
        import pandas as pd

        return pd.DataFrame({name: _to_pandas(table[name]) for name in table.column_names})


def _to_pandas(values: pa.ChunkedArray) -> Any:
    """By default, integers beside a NULL would become floats, and lose their last digits."""
    if pa.types.is_integer(values.type) and values.null_count:
        return values.to_pandas(integer_object_nulls=True).astype(str(values.type).title().replace("Uint", "UInt"))
    return with_durations(values).to_pandas(integer_object_nulls=True)


class PolarsFrame(Frame):
    label = "the Polars frame"

    def _as_arrow(self) -> pa.Table:
        import polars as pl

        self._lazy = hasattr(self.data, "collect")
        self.data = self.data.collect() if self._lazy else self.data
        if objects := [name for name, kind in self.data.schema.items() if kind == pl.Object]:
            raise InputError(f"{self.label}: {objects[0]} holds Python objects. Give it a type, or leave it out.")
        wide = [self._wide_integers(series) for series in self.data if str(series.dtype).endswith("Int128")]
        return pa.RecordBatchReader.from_stream(self.data.with_columns(wide)).read_all()

    def _wide_integers(self, series: Any) -> Any:
        """Arrow has no 128-bit integers, and its decimals hold only 38 of their 39 digits."""
        import polars as pl

        if max(abs(series.min() or 0), series.max() or 0) < 10**38:
            return series.cast(pl.Decimal(38, 0))
        self._casts[series.name] = "HUGEINT" if series.dtype == pl.Int128 else "UHUGEINT"
        return series.cast(pl.String)

    def select(self, mask: Mask, names: Sequence[str], changes: Changes) -> Any:
        import polars as pl

        new = [
            self.data[name].gather(values) if isinstance(values, np.ndarray) else _to_polars(name, values)
            for name, values in changes.items()
        ]
        kept = self.data.filter(pl.Series(mask.flags())).with_columns(new)[list(names)]
        return kept.lazy() if self._lazy else kept

    def like(self, table: pa.Table) -> Any:
        import polars as pl

        frame = pl.DataFrame([_to_polars(name, table[name]) for name in table.column_names])
        return frame.lazy() if self._lazy else frame


def _to_polars(name: str, values: pa.ChunkedArray) -> Any:
    import polars as pl

    if "month_day_nano_interval" in str((values := with_durations(values)).type):  # Polars has no type for months
        return pl.Series(name, [None if value is None else str(value) for value in values.to_pylist()])
    return pl.Series(name, values)


class RelationFrame(Frame):
    label = "the DuckDB relation"
    ordered = False

    def _as_arrow(self) -> pa.Table:
        types = zip(self.data.columns, map(str, self.data.types), strict=True)
        self._casts = {name: kind for name, kind in types if re.match(_LOST_IN_ARROW, kind)}
        try:
            return _cast(self.data, dict.fromkeys(self._casts, "VARCHAR")).to_arrow_table()
        except duckdb.Error as error:
            raise InputError(f"{self.label}: its query failed ({error}). Correct the query.") from error

    def like(self, table: pa.Table) -> Any:
        # A relation does not give away its connection, but it can run a query there that names a Python variable.
        _onerow_rows = table
        view = "_onerow_relation"
        try:
            rows = self.data.query(view, "FROM _onerow_rows")
        except duckdb.CatalogException:  # the connection is set not to look at variables
            rows = duckdb.from_arrow(_onerow_rows)
        self.data.query(view, f"DROP VIEW {view}")
        # An enum comes back from Arrow as a dictionary of text, unless --types has made it something else.
        types = zip(self.data.columns, self.data.types, strict=True)
        return _cast(
            rows, {name: kind for name, kind in types if name in rows.columns and _is_enum(table[name].type, kind)}
        )


def _is_enum(returned: pa.DataType, original: Any) -> bool:
    return "dictionary<" in str(returned) and pa.types.is_dictionary(returned) == (original.id == "enum")


def _cast(relation: duckdb.DuckDBPyRelation, types: Mapping[str, Any]) -> duckdb.DuckDBPyRelation:
    values = []
    for name in relation.columns:
        value = duckdb.SQLExpression(DUCKDB.render(column(name)))
        values.append((value.cast(types[name]) if name in types else value).alias(name))
    return relation.select(*values) if types else relation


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
