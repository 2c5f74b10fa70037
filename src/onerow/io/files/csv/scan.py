"""CSV and TSV files as a relation in which every value is the text that was typed."""

import csv
import re
from itertools import groupby, islice
from pathlib import Path

from onerow.backends.session import Session
from onerow.core.errors import counted, shown
from onerow.core.formats import DELIMITERS
from onerow.io.files.csv.layout import Layout, read_layout, records
from onerow.io.files.file_set import DataFile, FileSet, with_positions
from onerow.sqlgen.schema import Column, Kind, folded
from onerow.sqlgen.trees import Expr, any_of, column, sql, struct, union_all

_USUAL_LINE_BYTES = 2 << 20
_BUFFER_BYTES = 16 << 20


class CsvFiles(FileSet):
    """DuckDB reads well-formed files; Python's reader tidies the rest for it, and names their faults."""

    def __init__(self, label: str, files: list[DataFile], session: Session) -> None:
        super().__init__(label, files, session)
        found = [
            read_layout(path, file.label, DELIMITERS[file.format.name], session)
            for file, path in zip(self.files, self.paths, strict=True)
        ]
        self.leave_out([layout is None for layout in found], "header")
        self.layouts = [layout for layout in found if layout]  # of `paths`, which tidying replaces
        self.originals = list(zip(self.paths, self.layouts, strict=True))
        self._longest_line = _USUAL_LINE_BYTES
        for index, layout in enumerate(self.layouts):
            if layout.title:
                skipped = f"{counted(layout.above, 'line')} above the header ({shown(layout.title)})"
                session.warn(f"{self.files[index].label}: skipped {skipped}. --skip-lines overrides this.")
            if all(re.fullmatch(r"[-+0-9.,:/ ]+", name) for name in layout.names):
                session.warn(f"{self.files[index].label}: took its first line, all numbers, as the header.")
            if not layout.is_plain or _has_overlong_line(self.paths[index]):
                self._tidy(index)
        headers = dict.fromkeys(layout.names for layout in self.layouts)
        self.unite([Column(name, Kind.TEXT, "VARCHAR", untyped=True) for name in names] for names in headers)

    def scan(self, *, numbered: bool) -> Expr:
        runs = groupby(range(len(self.files)), self.layouts.__getitem__)
        rows = union_all([self._scan(layout, list(files)) for layout, files in runs])
        return with_positions(rows) if numbered else rows

    def _scan(self, layout: Layout, files: list[int]) -> Expr:
        cells = {f"c{index}": name for index, name in enumerate(layout.names)}
        reader = self.reader(
            "read_csv",
            files,
            auto_detect=False,
            header=True,
            columns=struct(dict.fromkeys(cells, "VARCHAR")),
            delim=layout.delimiter,
            quote='"',
            escape='"',
            # DuckDB lets a row have an extra cell if that cell reads as NULL, so no cell may.
            nullstr="\n",
            allow_quoted_nulls=False,
            max_line_size=self._longest_line,
            buffer_size=max(2 * self._longest_line, _BUFFER_BYTES),
        )
        values = {folded(name): sql("nullif($cell, '')", cell=column(cell)) for cell, name in cells.items()}
        return self.select(files, values, reader)

    def _stored_names(self, file: int) -> tuple[str, ...]:
        return self.layouts[file].names

    def _is_as_given(self, file: int) -> bool:
        return super()._is_as_given(file) and self.paths[file] == self.originals[file][0]

    def has_cells(self) -> Expr:
        return any_of(sql("$cell IS NOT NULL", cell=cell) for cell in self.stored.refs)

    def repair(self) -> None:
        for index, (path, _) in enumerate(self.originals):
            if self.paths[index] == path:
                self._tidy(index)

    def _tidy(self, index: int) -> None:
        path, layout = self.originals[index]
        self.paths[index], self.layouts[index] = self.session.scratch_file(), Layout(",", layout.names)
        with self.paths[index].open("w", encoding="utf-8", newline="") as file:
            # With this line end, the writer quotes both kinds of line break.
            writer = csv.writer(file, lineterminator="\r\n")
            writer.writerow(column.replace("\r", " ").replace("\n", " ") for column in layout.names)
            for _, cells in records(path, self.files[index].label, layout):
                self._longest_line = max(self._longest_line, 4 * writer.writerow(cells))

    def place(self, file: int, row: int) -> str:
        path, layout = self.originals[file]
        line, _ = next(islice(records(path, self.files[file].label, layout), row, None))
        return f"{self.files[file].label}, line {line}"


def _has_overlong_line(path: Path) -> bool:
    """DuckDB reports a line that is too long, unless it crosses the edge of a buffer: then it may drop it unsaid."""
    half = _USUAL_LINE_BYTES // 2
    with path.open("rb") as file:
        for edge in range(_BUFFER_BYTES, path.stat().st_size, _BUFFER_BYTES):
            for start in (edge - half, edge):
                file.seek(start)
                if len(file.readline(half)) == half:
                    return True
    return False
