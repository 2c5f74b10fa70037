"""Rows into Parquet files. Rows that came from Parquet keep their stored types, compression and metadata."""

from collections.abc import Sequence
from pathlib import Path

from onerow.backends.duckdb.parquet_repair import mend_short_pages
from onerow.core.options import FormatName
from onerow.io.files.export import Export, copyable_files
from onerow.io.files.parquet.scan import ParquetFiles
from onerow.io.rows import Rows
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, call, cast, sql


def write(rows: Rows, format: FormatName, path: Path, by: Sequence[Column] = ()) -> None:
    source, files = rows.source, rows.source.files
    if source.frame and rows.mask and not (source.retyped or by):
        source.frame.write_parquet(rows.mask, rows.schema.names, path)
    elif not (isinstance(files, ParquetFiles) and _write_like_source(rows, files, path, by)):
        export = Export(rows, rows.structured(rows.typed()))
        mend_short_pages(export.write(format, path, by, _storable, FORMAT="parquet"), source.session)


def _write_like_source(rows: Rows, files: ParquetFiles, path: Path, by: Sequence[Column]) -> bool:
    """False if the rows need types that only DuckDB can write."""
    from onerow.io.files.parquet.copy import copy_parquet, extend_parquet
    from onerow.io.files.parquet.restore import StoredTypes

    if rows.mask and copyable_files(rows, "parquet") and not by:
        with path.open("wb") as target:
            copy_parquet(files, rows.mask, rows.schema.names, target)
        return True
    files.session.step("Writing")
    types = StoredTypes(files.arrow, rows.schema.without(by))
    if rows.extends and not by and extend_parquet(files, rows, path):
        return True
    if types.need_duckdb:
        return False
    query = types.castable(rows.query(), by)
    if by:
        # DuckDB sorts the rows into their folders, but its files lack time zones, categories and metadata.
        types.rewrite(Export(rows, query).write("parquet", path, by, _storable, FORMAT="parquet"))
    else:
        types.write(query, path)
    return True


def _storable(col: Column) -> Expr:
    """A value in a form that Parquet holds exactly and other programs can read."""
    if col.native == "INTERVAL":
        fault = (
            f"{col.name} has an interval finer than Parquet's milliseconds. "
            f"Round it, or pass --types '{col.name}=text'."
        )
        template = "CASE WHEN $microseconds % 1000 <> 0 THEN $error ELSE $value END"
        return sql(template, microseconds=call("microsecond", col.ref), error=call("error", fault), value=col.ref)
    # DuckDB would write a 128-bit integer as a float, and without TRY declare NOT NULL where it sees no NULL.
    return cast(col.ref, "DECIMAL(38,0)") if col.native.endswith("HUGEINT") else call("try", col.ref)
