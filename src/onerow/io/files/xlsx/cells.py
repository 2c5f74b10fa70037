"""The cells of one sheet of a workbook, each with its kind."""

import re
import zipfile
import zlib
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import pyarrow as pa
import pyarrow.compute as pc

from onerow.backends.session import Session
from onerow.core.errors import InputError, listed, suggestion
from onerow.core.optional import library
from onerow.io.files.xlsx.archive import sheet_facts, unpacked_size

MOST_UNPACKED = 2_000_000_000  # bytes, of all the workbooks in a run

# A cell is a struct in which the field of its kind is set, and `label`, which is how it would read as a heading.
KINDS = {
    "text": pa.string(),
    "number": pa.float64(),
    "flag": pa.bool_(),
    "moment": pa.timestamp("ms"),
    "clock": pa.time32("ms"),
}
CELL = pa.struct(KINDS | {"label": pa.string()})

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, KeyError, ParseError)
_ERRORS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?"}
_EARLY = datetime(1930, 1, 1)  # a time of day, or a length of time, comes as a date soon after 1899


class Sheet:
    """`columns` hold every row from the first, and leave out the empty columns on the left."""

    def __init__(self, path: Path, label: str, session: Session) -> None:
        fastexcel = library("fastexcel", "excel", label)
        self._label = label
        try:
            with zipfile.ZipFile(path) as archive:
                session.inputs.unpacked_bytes += unpacked_size(archive, MOST_UNPACKED)
                if session.inputs.unpacked_bytes > MOST_UNPACKED:
                    raise InputError(
                        f"{label}: with this workbook, the input unpacks to over 2 GB, which is the limit. "
                        "Save the sheets as CSV."
                    )
                self._facts = sheet_facts(archive)
            self._book = fastexcel.read_excel(path.read_bytes())
            self.name = self._chosen(label, session.options.get("sheet"))
            self.uncalculated = self._facts[self.name].uncalculated
            self.columns = self._read()
        except (fastexcel.FastExcelError, *_DAMAGE) as error:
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
        filled = [name for name in names if len(names) == 1 or self._is_filled(name)]
        if len(filled) > 1:
            raise InputError(
                f"{label}: several sheets are filled ({listed(map(repr, filled))}). Pick one with --sheet."
            )
        return (filled or names)[0]

    def _is_filled(self, name: str) -> bool:
        facts = self._facts[name]
        return bool(facts.uncalculated or (facts.values and self._loaded(name, "string").width))

    def _loaded(self, name: str, kind: str) -> Any:
        self._facts[name].require_within_limits(self._label)
        return self._book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind)

    def _read(self) -> list[pa.StructArray]:
        # fastexcel converts a whole column to one type. A cell's own kind shows in which conversions it survives.
        sheet = self._loaded(self.name, "string")
        if not sheet.width:
            return []
        texts, errors = sheet.to_arrow_with_errors()
        others = (self._loaded(self.name, kind).to_arrow().columns for kind in ("float", "boolean", "datetime"))
        columns = [_cells(*formats) for formats in zip(texts.columns, *others, strict=True)]
        corrected = {error.position: _error_cell(error.detail) for error in (errors.errors if errors else ())}
        if any(pc.any(pc.less(cells.field("moment"), _EARLY)).as_py() for cells in columns):
            _, errors = self._loaded(self.name, "float").to_arrow_with_errors()
            corrected |= {error.position: cell for error in errors.errors if (cell := _time_cell(error.detail))}
        for index in {index for _, index in corrected}:
            cells = columns[index].to_pylist()
            columns[index] = pa.array([corrected.get((row, index), cell) for row, cell in enumerate(cells)], CELL)
        return columns


def _cells(label: pa.Array, number: pa.Array, flag: pa.Array, moment: pa.Array) -> pa.StructArray:
    is_numeric = flag.is_valid()  # numbers and booleans
    is_flag = pc.and_(is_numeric, pc.is_in(label, pa.array(["true", "false"])))
    is_moment = pc.and_not(moment.is_valid(), is_numeric)
    fields = [
        pc.if_else(pc.and_not(pc.not_equal(label, ""), pc.or_(is_numeric, is_moment)), label, None),
        pc.if_else(pc.and_not(is_numeric, is_flag), number, None),
        pc.if_else(is_flag, flag, None),
        pc.if_else(is_moment, moment, None),
        pa.nulls(len(label), KINDS["clock"]),
        label,
    ]
    return pa.StructArray.from_arrays(fields, fields=list(CELL))


def _error_cell(detail: str) -> dict[str, object]:
    """A formula's error as Excel shows it. As NULL it would equal an empty cell."""
    match = re.search(r"Error\((\w+)\)", detail)
    text = _ERRORS.get(match[1], f"#{match[1].upper()}!") if match else "#VALUE!"
    return {"text": text, "label": text}


def _time_cell(detail: str) -> dict[str, object] | None:
    match = re.match(r"[^']*'DateTime\(ExcelDateTime \{ value: (\S+), datetime_type: (\w+)", detail)
    if not match:
        return None
    length = timedelta(milliseconds=round(float(match[1]) * 86_400_000))
    if length.days == 0:
        return {"clock": (datetime.min + length).time(), "label": str(length)}
    if match[2] != "TimeDelta":
        return None
    hours, rest = divmod(abs(length), timedelta(hours=1))
    text = f"{'-' if length.days < 0 else ''}{hours}{str(rest)[1:]}"
    return {"text": text, "label": text}
