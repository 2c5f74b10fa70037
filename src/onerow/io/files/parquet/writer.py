"""Rows into Parquet files. Rows that came from Parquet keep their stored types, compression and metadata."""

from collections.abc import Container, Sequence
from functools import partial
from pathlib import Path

from onerow.backends.duckdb.dialect import holds, with_replaced
from onerow.backends.duckdb.parquet_repair import repair_short_pages
from onerow.backends.session import Session
from onerow.backends.transfer import cast_or_refused, refused_if
from onerow.core.errors import InputError
from onerow.core.formats import Format
from onerow.core.options import FormatName
from onerow.io.files.export import Export, copyable_files
from onerow.io.files.file_set import DataFile
from onerow.io.files.parquet.reader import ParquetFiles, require_portable
from onerow.io.rows import Rows
from onerow.io.sources import Source
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, call, cast

# Types that DuckDB would write with a loss, at any depth, and what to write in their place.
_STORED_AS = {
    "U?HUGEINT": "DECIMAL(38,0)",  # or it becomes a float
    "TIME WITH TIME ZONE": "VARCHAR",  # or it loses its offset
    "INTERVAL": "VARCHAR",  # nested, where its range cannot be checked
    "VARIANT": "JSON",  # nested, where DuckDB cannot write it
    r"\[[0-9]+\]": "[]",  # Arrow cannot read back a fixed-size array that is NULL
}
_FIT_IF_FROM_PARQUET = ("INTERVAL", "TIME WITH TIME ZONE")


def write(rows: Rows, format: FormatName, path: Path, by: Sequence[Column] = ()) -> None:
    source, files = rows.source, rows.source.files
    if source.frame and rows.mask:
        whole = source.session.scratch_file() if by else path
        source.frame.write_parquet(rows.mask, rows.schema.names, rows.changes(), whole)
        if by:
            _partition(whole, rows.source.session, path, by)
    elif not (isinstance(files, ParquetFiles) and _write_like_source(rows, files, path, by)):
        require_portable(files, rows.schema)
        storable = partial(_storable, from_parquet=files.schema.columns if isinstance(files, ParquetFiles) else ())
        export = Export(rows, rows.structured(rows.typed()))
        repair_short_pages(export.write(format, path, by, storable, FORMAT="parquet"), source.session)


def _partition(whole: Path, session: Session, folder: Path, by: Sequence[Column]) -> None:
    files = ParquetFiles(str(whole), [DataFile(whole, Format("parquet"))], session)
    session.inputs.paths.discard(whole)  # or the output would be as private as this scratch file
    source = Source(session, session.local, files.schema, files.scan(numbered=True), files=files)
    write(Rows(source, files.schema, source.rows()), "parquet", folder, by)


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


def _storable(col: Column, from_parquet: Container[Column] = ()) -> Expr:
    """A value in a form that Parquet holds exactly and other programs can read."""
    if col.native == "INTERVAL":
        is_unstorable = call("regexp_matches", cast(col.ref, "TEXT"), r"-|\.[0-9]{4}")
        return refused_if(
            is_unstorable, col, "has an interval that is negative or finer than Parquet's milliseconds", col.ref
        )
    if holds(col.native, r"STRUCT(?!\()"):
        raise InputError(
            f"{col.name} is a struct with no fields, which Parquet cannot store. Leave it out with --drop."
        )
    native = col.native
    for unstorable, replacement in _STORED_AS.items() if native != "VARIANT" else ():
        if not (col in from_parquet and unstorable in _FIT_IF_FROM_PARQUET):
            native = with_replaced(native, unstorable, replacement)
    # Without TRY, DuckDB would declare NOT NULL where it sees no NULL.
    return call("try", col.ref) if native == col.native else cast_or_refused(col, native, "Parquet")
