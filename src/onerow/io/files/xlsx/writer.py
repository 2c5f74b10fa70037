"""Rows into an Excel workbook. What Excel would change is written as text, and what it cannot hold is refused."""

import json
import math
import re
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

from onerow.backends.transfer import as_text
from onerow.core.errors import InputError
from onerow.core.optional import library
from onerow.core.options import FormatName
from onerow.io.files.xlsx.reader import DATE_MARK, Workbooks
from onerow.io.rows import Rows
from onerow.sqlgen.schema import MOMENTS, NUMBERS, Column, Kind
from onerow.sqlgen.trees import Expr, cast, sql

MOST_ROWS = 1_048_575  # under the header
LONGEST_TEXT = 32_767  # UTF-16 units
_DIGITS = 15
_FIRST_DAY = "1900-03-01"  # before it, Excel's calendar has a day that never was
_TIME_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss"}
_WAY_OUT = "Write CSV or Parquet instead."


def write(rows: Rows, format: FormatName, path: Path, by: object = ()) -> None:
    xlsxwriter, session, files = library("xlsxwriter", "excel", "A workbook"), rows.source.session, rows.source.files
    engine = session.local
    limited = sql("SELECT * FROM $rows AS r LIMIT $most", rows=rows.typed(), most=MOST_ROWS + 1)
    moved = session.moved(limited, rows.source.engine, engine)
    table = engine.materialize(sql("SELECT * FROM $rows AS r", rows=moved))
    if engine.count(table) > MOST_ROWS:
        raise InputError(f"A sheet holds {MOST_ROWS:,} rows under its header, and there are more. {_WAY_OUT}")
    columns = engine.describe(sql("SELECT * FROM $table", table=table))
    session.step("Writing")
    book = xlsxwriter.Workbook(str(path), {"constant_memory": True, "tmpdir": session.scratch, "use_zip64": True})
    sheet = _Sheet(book, files.tables[0].sheet if isinstance(files, Workbooks) else None, columns)
    try:
        with engine.batches(sql("SELECT $texts FROM $table", texts=[*map(_text, columns)], table=table)) as batches:
            for batch in batches:
                for texts in zip(*(values.to_pylist() for values in batch.columns), strict=True):
                    sheet.append(texts)
    finally:
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None


def _text(col: Column) -> Expr:
    """Values cross as text, since Python's own types hold neither nanoseconds nor every year."""
    return as_text(col) if col.kind is Kind.NESTED else cast(col.ref, "VARCHAR")


class _Sheet:
    def __init__(self, book: Any, name: str | None, columns: list[Column]) -> None:
        self._columns, self._row = columns, 0
        self._sheet = book.add_worksheet(name if name and len(name) <= 31 else None)
        self._formats = {kind: book.add_format({"num_format": code}) for kind, code in _TIME_FORMATS.items()}
        self._whole = book.add_format({"num_format": "0"})  # or Excel shows a long id as 1.23E+11
        self._sheet.freeze_panes(1, 0)
        bold = book.add_format({"bold": True})
        for index, col in enumerate(columns):
            # A date in a column too narrow for it shows as ####.
            self._sheet.set_column(index, index, min(max(len(col.name) + 2, 19 if col.kind in MOMENTS else 12), 60))
            self._write_text(index, col.name, bold)

    def append(self, texts: tuple[str | None, ...]) -> None:
        self._row += 1
        for index, text in enumerate(texts):
            value = None if text is None else _value(text, self._columns[index].kind)
            if isinstance(value, str):
                self._write_text(index, value)
            elif isinstance(value, bool):
                self._sheet.write_boolean(self._row, index, value)
            elif isinstance(value, float):
                is_long = value.is_integer() and 1e11 <= abs(value) < 1e15
                self._sheet.write_number(self._row, index, value, self._whole if is_long else None)
            elif value is not None:
                self._sheet.write_datetime(self._row, index, value, self._formats[type(value)])

    def _write_text(self, index: int, text: str, *style: object) -> None:
        if len(text) > LONGEST_TEXT // 2 and len(text.encode("utf-16-le")) // 2 > LONGEST_TEXT:
            raise InputError(
                f"Row {self._row + 1:,} of the workbook: {self._columns[index].name[:60]} is longer than the "
                f"{LONGEST_TEXT:,} characters that a cell holds. {_WAY_OUT}"
            )
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for its own markup
            self._sheet.write_rich_string(self._row, index, text[0], text[1], text[2:], *style)
        else:
            self._sheet.write_string(self._row, index, text, *style)


def _value(text: str, kind: Kind) -> object:
    if kind is Kind.JSON:
        return _from_json(text.strip())
    if kind in NUMBERS:
        return _number(re.sub(r"^(-?)\.", r"\g<1>0.", text), is_float=kind is Kind.FLOAT)
    if kind in (Kind.DATE, Kind.TIMESTAMP, Kind.TIME):
        return _moment(text)
    return text == "true" if kind is Kind.BOOLEAN else text


def _from_json(text: str) -> object:
    if text.startswith(DATE_MARK):
        return _moment(json.loads(text))
    if text.startswith(("[", "{")):
        return text
    if text.startswith('"') or text in ("true", "false", "null"):
        return json.loads(text)
    return _number(text, is_float=repr(float(text)) == text)


class _Double(float):
    """XlsxWriter would print 16 digits, and some doubles need 17."""

    def __format__(self, _: str) -> str:
        return repr(self).upper().removesuffix(".0")


def _number(text: str, *, is_float: bool) -> float | str:
    number = _Double(text)
    is_exact = math.isfinite(number) and (is_float or Decimal(f"{number:.{_DIGITS}g}") == Decimal(text))
    # Excel shows a whole number of more digits with an exponent, and an id like that is lost to its reader.
    is_long_id = text.lstrip("-").isdigit() and abs(number) >= 10**_DIGITS
    return number if is_exact and not is_long_id and (not number or 1e-307 < abs(number) < 1e308) else text


def _moment(text: str) -> date | time | str:
    if len(text.partition(".")[2].rstrip("0")) > 3:  # Excel keeps milliseconds
        return text
    try:
        if text[2:3] == ":":
            return time.fromisoformat(text)
        return text if text < _FIRST_DAY else (date if len(text) == 10 else datetime).fromisoformat(text)
    except ValueError:  # infinity, or a year that is not of four digits
        return text
