"""Rows into JSON and JSON Lines files."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from onerow.backends.transfer import refusing_rounded_json
from onerow.core.options import FormatName
from onerow.io.files.export import Export, copyable_files
from onerow.io.files.json.reader import RECORD
from onerow.io.rows import Rows
from onerow.sqlgen import json_numbers
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import HELPER_PREFIX, Expr, call, cast, column, sql


def write(rows: Rows, format: FormatName, path: Path, by: Sequence[Column] = ()) -> None:
    files = copyable_files(rows, format)
    if files and rows.schema.names == files.stored.names and not by:
        _copy_records(rows, format, path)
        return
    # COPY would round long numbers inside JSON values, so they pass through it as marked strings.
    # The mark is random, so that no string of the user's has it.
    mark = f"{HELPER_PREFIX}{os.urandom(8).hex()}:"

    def storable(col: Column) -> Expr:
        return json_numbers.guarded(col.ref, mark) if col.kind is Kind.JSON else refusing_rounded_json(col, col.ref)

    export = Export(rows, rows.query())
    written = export.write(
        format, path, by, storable, FORMAT="json", ARRAY=format == "json", COMPRESSION="uncompressed"
    )
    if any(col.kind is Kind.JSON for col in export.columns):
        for file in written:
            _restore_numbers(file, mark)


def _restore_numbers(path: Path, mark: str) -> None:
    marked = re.compile(f'"{mark}([^"]+)"'.encode())
    # In place: the text only shrinks, so writing never overtakes reading.
    with path.open("rb") as origin, path.open("r+b") as target:
        while lines := origin.readlines(1 << 20):
            target.write(marked.sub(rb"\1", b"".join(lines)))
        target.truncate()


def _copy_records(rows: Rows, format: FormatName, path: Path) -> None:
    """Write the source's own records, each on one line."""
    from onerow.core.arrays import joined_bytes

    opening, separator, closing = (b"", "\n", b"") if format == "jsonl" else (b"[\n", ",\n", b"]\n")
    # A line break cannot be inside a JSON string, so it is only layout.
    query = sql(
        """SELECT $separator || CASE WHEN contains($record, chr(10)) OR contains($record, chr(13))
                                     THEN $joined ELSE $record END FROM $rows AS r""",
        separator=separator,
        record=cast(column(RECORD), "TEXT"),
        joined=call("regexp_replace", column(RECORD), r"\s*[\r\n]\s*", " ", "g"),
        rows=rows.relation,
    )
    with rows.source.engine.batches(query) as batches, path.open("wb") as target:
        target.write(opening)
        has_records = False
        for batch in filter(len, batches):
            target.write(joined_bytes(batch.column(0))[0 if has_records else len(separator) :])
            has_records = True
        target.write(b"\n" + closing if has_records else closing)
