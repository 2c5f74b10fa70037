"""Excel workbooks as a relation. A column has its cells' kind, or is JSON if they are of several."""

import json
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from datetime import datetime, time
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from onerow.backends.session import Session
from onerow.core.errors import InputError, counted, shown
from onerow.core.options import words
from onerow.io.files.csv.layout import HEAD_LINES, header_row
from onerow.io.files.extra_rows import PADDING, ExtraRows, Row, stripped
from onerow.io.files.file_set import DataFile, FileSet, with_positions
from onerow.io.files.xlsx.cells import CELL, KINDS, Sheet
from onerow.sqlgen.schema import Column, Kind, folded, require_usable_names
from onerow.sqlgen.trees import Expr, column, sql

# JSON has no dates. In a mixed column one is a string whose first digit is escaped, which reads as the same text
# everywhere, and which tells the writer of a workbook that it was a date.
DATE_MARK = '"\\u003'
_WHOLE_IN_A_FLOAT = 2**53


@dataclass(frozen=True)
class _Table:
    sheet: str
    columns: dict[str, pa.StructArray]
    rows: pa.Array  # where each is in the sheet, from 0


class Workbooks(FileSet):
    streams = False

    def __init__(self, label: str, files: list[DataFile], session: Session) -> None:
        super().__init__(label, files, session)
        sheets = [self._table(path, file.label) for file, path in zip(self.files, self.paths, strict=True)]
        self.leave_out([table is None for table in sheets], "header")
        self.tables = [table for table in sheets if table]
        names = dict.fromkeys(folded(name) for table in self.tables for name in table.columns)
        self._slots = {name: f"c{index}" for index, name in enumerate(names)}
        values = {slot: _typed(self._without_nulls(self._cells(name))) for name, slot in self._slots.items()}
        indexes = pa.chunked_array(pa.repeat(index, len(table.rows)) for index, table in enumerate(self.tables))
        view = session.local.view_of(pa.table(values | {"file_index": indexes}))
        self._rows = session.local.materialize(sql("SELECT * FROM $view", view=view))
        described = {col.name: col for col in session.local.describe(sql("SELECT * FROM $rows", rows=self._rows))}

        def named(name: str) -> Column:
            slot = self._slots[folded(name)]
            is_empty = values[slot].null_count == len(values[slot])  # so it has no kind, and fits any
            return replace(described[slot], name=name, untyped=is_empty and described[slot].kind is Kind.TEXT)

        self.unite([named(name) for name in table.columns] for table in self.tables)

    def scan(self, *, numbered: bool) -> Expr:
        values: dict[str, Expr] = {name: column(slot) for name, slot in self._slots.items()}
        rows = self.select(range(len(self.files)), values, self._rows)
        return with_positions(rows) if numbered else rows

    def standalone(self) -> Expr:
        raise InputError(f"{self.label}: no query can read a workbook. For --sql, first write it to a Parquet file.")

    def repair(self) -> None:
        """DuckDB never reads the files."""

    def place(self, file: int, row: int) -> str:
        return f"{self.files[file].label}, row {self.lines(file, [row])[row]}"

    def lines(self, file: int, rows: Iterable[int]) -> dict[int, int]:
        return {row: self.tables[file].rows[row].as_py() + 1 for row in rows}

    def _without_nulls(self, cells: pa.StructArray) -> pa.StructArray:
        """Applied this early, --null-values lets numbers with a few -- among them be a column of numbers."""
        if not (nulls := words(self.session.options.get("null_values"))):
            return cells
        is_null = pc.is_in(pc.utf8_trim(cells.field("text"), " "), pa.array(nulls))
        return pc.if_else(is_null, pa.scalar({}, CELL), cells)

    def _stored_names(self, file: int) -> list[str]:
        return list(self.tables[file].columns)

    def _cells(self, name: str) -> pa.StructArray:
        parts = []
        for table in self.tables:
            own = [cells for title, cells in table.columns.items() if folded(title) == name]
            parts += own or [pa.nulls(len(table.rows), CELL)]
        return pa.concat_arrays(parts)

    def _table(self, path: Path, label: str) -> _Table | None:
        sheet = Sheet(path, label, self.session)
        labels = [cells.field("label").fill_null("") for cells in sheet.columns]
        is_filled = pa.repeat(False, len(labels[0]) if labels else 0)
        for texts in labels:
            is_filled = pc.or_(is_filled, pc.not_equal(texts, ""))
        rows = pc.indices_nonzero(is_filled)
        rows = rows.filter(pc.greater_equal(rows, self.session.options.get("skip_lines", 0)))
        if not len(rows) or (header := self._header(labels, rows[0].as_py(), label)) is None:
            _require_results(sheet, label, ())
            return None
        rows = rows.filter(pc.greater(rows, header))
        extra = self._extra_rows(header, rows, labels, label)
        _require_results(sheet, label, {*range(header), *extra})
        rows = rows.filter(pc.invert(pc.is_in(rows, pa.array(extra, rows.type))))
        named = [
            (title or f"column_{index + 1}", cells.take(rows))
            for index, (cells, texts) in enumerate(zip(sheet.columns, labels, strict=True))
            if (title := texts[header].as_py().strip().removesuffix(" 00:00:00")) or any(texts[header:].to_pylist())
        ]
        require_usable_names([name for name, _ in named], f"{label}, row {header + 1}")
        return _Table(sheet.name, dict(named), rows)

    def _extra_rows(self, header: int, rows: pa.Array, labels: list[pa.Array], label: str) -> list[int]:
        def cells(row: int) -> Row:
            return stripped(texts[row].as_py() for texts in labels)

        head = rows[:HEAD_LINES].to_pylist()
        detector = ExtraRows(cells(header), [*map(cells, head)], label, self.session)
        trimmed = (pc.utf8_trim(texts.take(rows), PADDING) for texts in labels)
        first_filled = pc.coalesce(*(pc.if_else(pc.equal(texts, ""), None, texts) for texts in trimmed))
        candidates = head + rows.filter(pc.match_substring_regex(first_filled, detector.pattern)).to_pylist()
        last = cells(rows[-1].as_py()) if head else ()
        if detector.summaries(last, lambda: (cells(row.as_py()) for row in rows)):
            candidates = rows.to_pylist()
        skipped = detector.to_skip(map(cells, candidates))
        return [row for row in candidates if skipped and cells(row) in skipped]

    def _header(self, labels: list[pa.Array], first: int, label: str) -> int | None:
        head = [
            list(cells)
            for cells in zip(*(texts[first : first + HEAD_LINES].to_pylist() for texts in labels), strict=True)
        ]
        widths = [sum(1 for cell in cells if cell.strip()) for cells in head]
        if not (filled := [index for index, width in enumerate(widths) if width]):
            return None
        if "skip_lines" in self.session.options:
            return first + filled[0]
        # A lone cell above a wider table is what a title's line is in CSV.
        rows = [
            (index, ["".join(cells)] if widths[index] == 1 and max(widths) > 2 else cells)
            for index, cells in enumerate(head)
        ]
        start = header_row(rows, filled, first, label)
        if widths[start] == 1 and max(widths) > 2:
            raise InputError(
                f"{label}, row {first + start + 1}: one cell above a wider table, so this may be a title. "
                "Pass --skip-lines with the number of rows above the header."
            )
        if start != filled[0]:
            skipped = f"{counted(first + start, 'row')} above the header ({shown(''.join(head[filled[0]]))})"
            self.session.warn(f"{label}: skipped {skipped}. --skip-lines overrides this.")
        return first + start


def _require_results(sheet: Sheet, label: str, unread_rows: Container[int]) -> None:
    """Read as empty or as 0, formulas with different results would look alike."""
    for row, address in sheet.uncalculated.items():
        if row not in unread_rows:
            raise InputError(
                f"{label}: the formula in {address} has no saved result, as happens when a program writes a workbook. "
                "Open it in Excel or LibreOffice and save it again."
            )


def _typed(cells: pa.StructArray) -> pa.Array:
    fields = dict(zip(KINDS, cells.flatten(), strict=False))
    used = {kind: values for kind, values in fields.items() if values.null_count < len(values)}
    if len(used) > 1:
        rows = zip(*(values.to_pylist() for values in used.values()), strict=True)
        texts = [next((_json(value) for value in row if value is not None), None) for row in rows]
        return pa.ExtensionArray.from_storage(pa.json_(), pa.array(texts, pa.string()))
    kind, values = next(iter(used.items()), ("text", fields["text"]))
    if kind == "number" and pc.max(pc.abs(values)).as_py() <= _WHOLE_IN_A_FLOAT and pc.floor(values).equals(values):
        return values.cast(pa.int64())
    if kind == "moment":
        is_dates = pc.floor_temporal(values, unit="day").equals(values)
        return values.cast(pa.date32() if is_dates else pa.timestamp("us"))
    return values


def _json(value: object) -> str:
    if isinstance(value, datetime | time):
        return f'{DATE_MARK}{str(value).removesuffix(" 00:00:00")}"'
    if isinstance(value, float) and value.is_integer() and abs(value) <= _WHOLE_IN_A_FLOAT:
        return str(int(value))
    return json.dumps(value, ensure_ascii=False)
