"""Gives a column one form, whether it comes from a data frame or from the Parquet file that the frame was saved as."""

import numpy as np
import pyarrow as pa

from onerow.core.errors import InputError
from onerow.io.files.parquet.reader import ParquetFiles, require_portable
from onerow.io.files.parquet.unify import extension
from onerow.io.frames.frame import Frame, PandasFrame
from onerow.io.mask import Mask
from onerow.io.sources import Source
from onerow.sqlgen.schema import Kind, Schema
from onerow.sqlgen.trees import FILE, POSITION, column, sql


def with_arrow_types(source: Source, other: Source) -> Source:
    """Reads through Arrow the durations, periods and intervals of Parquet, and objects that meet a nested type."""
    if isinstance(files := source.files, ParquetFiles) and files.arrow_only:
        if source.session.options.get("sql"):
            require_portable(files, source.schema)
        names = [col.name for col in source.schema if col in files.arrow_only]
        table = _with_pandas_types(files.arrow.filtered(Mask.of(np.ones(files.starts[-1], bool)), names), source.label)
    elif isinstance(frame := source.frame, PandasFrame):
        nested = (col for col in other.schema if col.kind is Kind.NESTED)
        own = [col for col in (source.schema.get(col.name) for col in nested) if col and col.kind is Kind.JSON]
        columns = {col.name: frame.nested(col.name) for col in own if col.name not in source.retyped}
        table = pa.table({name: values for name, values in columns.items() if values is not None})
    else:
        return source
    return _replaced(source, table) if table.num_columns else source


def _with_pandas_types(table: pa.Table, label: str) -> pa.Table:
    if any(part.startswith(b"pandas.") for field in table.schema for part in extension(field)):
        try:
            import pandas as pd
        except ImportError:
            raise InputError(f"{label}: comparing its periods or intervals needs pandas. Install that.") from None
        pa.array(pd.PeriodIndex([], freq="D"))  # registers pandas' types with Arrow
    return pa.RecordBatchReader.from_stream(table).read_all()


def _replaced(source: Source, table: pa.Table) -> Source:
    """The source with these columns, which have a value for each of its positions, in place of its own."""
    new, rows = Frame(table).relation(source.session.local)
    values = [column(col.name, "n" if col.name in new.names else "r") for col in source.schema]
    query = sql(
        "SELECT $values FROM $old AS r JOIN $new AS n USING (_onerow_position)",
        values=[*values, column(POSITION, "r"), *([column(FILE)] if source.files else [])],
        old=source.rows(),
        new=rows,
    )
    schema = Schema((new.get(col.name) or col for col in source.schema), source.label)
    return Source(source.session, source.engine, schema, query, files=source.files, frame=source.frame, staged=True)
