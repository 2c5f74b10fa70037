"""The cells of one sheet of a workbook, each with its kind."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from onerow.core.errors import InputError, listed, suggestion
from onerow.core.optional import library

MOST_UNPACKED = 2_000_000_000  # bytes
MOST_CELLS = 50_000_000  # in the rectangle from A1 to the last row and column, all of which the reader allocates

# A cell is a struct in which the field of its kind is set, and `label`, which is how it would read as a heading.
KINDS = {
    "text": pa.string(),
    "number": pa.float64(),
    "flag": pa.bool_(),
    "moment": pa.timestamp("ms"),
    "clock": pa.time32("ms"),
}
CELL = pa.struct(KINDS | {"label": pa.string()})

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\s(?:[^<>]*?\s)?r=["\']([A-Za-z]+)([0-9]+)[^<>]*(?<!/)>')
_SHARED_TEXT = re.compile(rb"<(?:\w+:)?si[\s/>]")
_SHARED_CELL = re.compile(rb't="s"[^<>]*>\s*<(?:\w+:)?v>([0-9]+)')
_ERRORS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?"}
_EARLY = datetime(1930, 1, 1)  # a time of day, or a length of time, comes as a date soon after 1899


class Sheet:
    """`columns` hold every row from the first, and leave out the empty columns on the left."""

    def __init__(self, path: Path, label: str, wanted: str | None) -> None:
        fastexcel = library("fastexcel", "excel", label)
        try:
            _require_within_limits(path, label)
            self._book = fastexcel.read_excel(path.read_bytes())
            self.name = self._chosen(label, wanted)
            self.columns = self._read()
        except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"{label}: damaged, protected by a password, or not a workbook ({cause}). Save it again as .xlsx."
            ) from None

    def _chosen(self, label: str, wanted: str | None) -> str:
        names: list[str] = self._book.sheet_names
        if wanted is not None:
            for name in (name for name in names if name.casefold() == str(wanted).casefold()):
                return name
            raise InputError(f"{label}: no sheet {wanted!r}. {suggestion(str(wanted), names, 'sheets')}")
        filled = [name for name in names if len(names) == 1 or self._loaded(name, "string").width]
        if len(filled) > 1:
            raise InputError(
                f"{label}: several sheets are filled ({listed(map(repr, filled))}). Pick one with --sheet."
            )
        return (filled or names)[0]

    def _loaded(self, name: str, kind: str) -> Any:
        return self._book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind)

    def _read(self) -> list[pa.StructArray]:
        # fastexcel converts a whole column to one type. Which conversions a cell survives tells its own.
        sheet = self._loaded(self.name, "string")
        if not sheet.width:
            return []
        texts, errors = sheet.to_arrow_with_errors()
        others = (self._loaded(self.name, kind).to_arrow().columns for kind in ("float", "boolean", "datetime"))
        columns = [_cells(*formats) for formats in zip(texts.columns, *others, strict=True)]
        mended = {error.position: _error_cell(error.detail) for error in (errors.errors if errors else ())}
        if any(pc.any(pc.less(cells.field("moment"), _EARLY)).as_py() for cells in columns):
            _, errors = self._loaded(self.name, "float").to_arrow_with_errors()
            mended |= {error.position: cell for error in errors.errors if (cell := _time_cell(error.detail))}
        for index in {index for _, index in mended}:
            cells = columns[index].to_pylist()
            columns[index] = pa.array([mended.get((row, index), cell) for row, cell in enumerate(cells)], CELL)
        return columns


def _cells(label: pa.Array, number: pa.Array, flag: pa.Array, moment: pa.Array) -> pa.StructArray:
    is_counted = flag.is_valid()  # numbers and booleans
    is_flag = pc.and_(is_counted, pc.is_in(label, pa.array(["true", "false"])))
    is_moment = pc.and_not(moment.is_valid(), is_counted)
    fields = [
        pc.if_else(pc.and_not(pc.not_equal(label, ""), pc.or_(is_counted, is_moment)), label, None),
        pc.if_else(pc.and_not(is_counted, is_flag), number, None),
        pc.if_else(is_flag, flag, None),
        pc.if_else(is_moment, moment, None),
        pa.nulls(len(label), KINDS["clock"]),
        label,
    ]
    return pa.StructArray.from_arrays(fields, fields=list(CELL))


def _error_cell(detail: str) -> dict[str, object]:
    """A formula's error as Excel shows it. As NULL it would equal an empty cell."""
    found = re.search(r"Error\((\w+)\)", detail)
    text = _ERRORS.get(found[1], f"#{found[1].upper()}!") if found else "#VALUE!"
    return {"text": text, "label": text}


def _time_cell(detail: str) -> dict[str, object] | None:
    found = re.match(r"[^']*'DateTime\(ExcelDateTime \{ value: (\S+), datetime_type: (\w+)", detail)
    if not found:
        return None
    length = timedelta(milliseconds=round(float(found[1]) * 86_400_000))
    if length.days == 0:
        return {"clock": (datetime.min + length).time(), "label": str(length)}
    if found[2] != "TimeDelta":
        return None
    hours, rest = divmod(abs(length), timedelta(hours=1))
    text = f"{'-' * (length.days < 0)}{hours}{str(rest)[1:]}"
    return {"text": text, "label": text}


def _require_within_limits(path: Path, label: str) -> None:
    with zipfile.ZipFile(path) as archive:
        parts = archive.infolist()
        unpacked = sum(part.file_size for part in parts)
        if unpacked > MOST_UNPACKED or unpacked + _repeated_text(archive) > MOST_UNPACKED:
            raise InputError(f"{label}: it unpacks to over 2 GB, which is the limit. Save the sheet as CSV.")
        for part in parts:
            rows, columns = _extent(_chunks(archive, part))
            if rows * columns > MOST_CELLS:
                raise InputError(
                    f"{label}: a sheet spans {rows:,} rows by {columns:,} columns, and the limit is {MOST_CELLS:,} "
                    "cells. Delete stray cells far from the table, or save the sheet as CSV."
                )


def _chunks(archive: zipfile.ZipFile, part: zipfile.ZipInfo) -> Iterator[bytes]:
    """A part's XML, cut between cells."""
    rest = b""
    with archive.open(part) as xml:  # which fails if the part is longer than it says
        while chunk := xml.read(1 << 20):
            whole, end, rest = (rest[-1000:] + chunk).rpartition(b"c>")
            yield whole + end
    yield rest


def _repeated_text(archive: zipfile.ZipFile) -> int:
    """The bytes of long texts that are stored once, and that the reader copies into each cell that has them."""
    stored = b"".join(archive.read(name) for name in archive.namelist() if name.lower().endswith("sharedstrings.xml"))
    starts = [*(found.start() for found in _SHARED_TEXT.finditer(stored)), len(stored)]
    long = {b"%d" % index: end - start for index, (start, end) in enumerate(pairwise(starts)) if end - start > 200}
    chunks = (chunk for part in archive.infolist() if long for chunk in _chunks(archive, part))
    return sum(long.get(index, 0) for chunk in chunks for index in _SHARED_CELL.findall(chunk))


def _extent(chunks: Iterator[bytes]) -> tuple[int, int]:
    rows, letters = 0, {b""}
    for chunk in chunks:
        if found := _FILLED_CELL.findall(chunk):
            columns, numbers = zip(*found, strict=True)
            letters.update(columns)
            rows = max(rows, *(int(number[:12]) for number in set(numbers)))
    return rows, max(
        sum(26**power * (code - 64) for power, code in enumerate(name.upper()[:8][::-1])) for name in letters
    )
