"""Rows into CSV and TSV files."""

from collections.abc import Sequence
from pathlib import Path

from onerow.backends.transfer import as_text
from onerow.core.formats import DELIMITERS
from onerow.core.options import FormatName
from onerow.io.files.csv.reader import CsvFiles
from onerow.io.files.export import Export, copyable_files
from onerow.io.rows import Rows
from onerow.sqlgen import json_numbers
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr


def write(rows: Rows, format: FormatName, path: Path, by: Sequence[Column] = ()) -> None:
    files, delimiter = copyable_files(rows, format), DELIMITERS[format]
    if isinstance(files, CsvFiles) and rows.mask and rows.source.is_large and not by:
        from onerow.io.files.csv.copy import copy_csv

        with path.open("wb") as target:
            if copy_csv(files, rows.mask, rows.schema.names, delimiter, target):
                return
    export = Export(rows, rows.query())
    export.write(format, path, by, _storable, FORMAT="csv", HEADER=True, DELIMITER=delimiter, COMPRESSION="none")


def _storable(col: Column) -> Expr:
    if col.kind is Kind.NESTED:
        return as_text(col)
    return json_numbers.scalar_text(col.ref) if col.kind is Kind.JSON else col.ref
