"""Rows into CSV and TSV files."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from onerow.backends.transfer import as_text
from onerow.core.formats import DELIMITERS
from onerow.core.options import FormatName
from onerow.io.files.csv.reader import CsvFiles
from onerow.io.files.export import Export, copyable_files
from onerow.io.files.listing import PIPE
from onerow.io.rows import Rows
from onerow.io.sources import Source
from onerow.sqlgen import json_numbers
from onerow.sqlgen.schema import NUMBERS, Column, Kind
from onerow.sqlgen.trees import Expr, call, cast


def write(rows: Rows, format: FormatName, path: Path, by: Sequence[Column] = ()) -> None:
    files, delimiter = copyable_files(rows, format), _delimiter(rows.source, format)
    if isinstance(files, CsvFiles) and rows.mask and rows.source.is_large and not by:
        from onerow.io.files.csv.copy import copy_csv

        with path.open("wb") as target:
            if copy_csv(files, rows.mask, rows.schema.names, delimiter, target):
                return
    export = Export(rows, rows.query())
    storable = partial(_storable, rows.source, delimiter)
    export.write(format, path, by, storable, FORMAT="csv", HEADER=True, DELIMITER=delimiter, COMPRESSION="none")


def _delimiter(source: Source, format: FormatName) -> str:
    """A CSV file's copy keeps its separator. Standard output always has commas, for the program that reads it."""
    files, is_saved = source.files, source.session.options.get("output", PIPE) != PIPE
    if isinstance(files, CsvFiles) and is_saved and all(file.format.name == format == "csv" for file in files.files):
        return files.delimiter if files.delimiter in (";", "\t", "|") else ","
    return DELIMITERS[format]


def _storable(source: Source, delimiter: str, col: Column) -> Expr:
    written = source.formats.known.get(col.name)  # if --types has read its text
    if col.kind in NUMBERS and written and written.mark == "," and delimiter != ",":
        return call("replace", cast(col.ref, "VARCHAR"), ".", ",")
    if col.kind is Kind.NESTED:
        return as_text(col)
    return json_numbers.scalar_text(col.ref) if col.kind is Kind.JSON else col.ref
