"""CSV and TSV files as a relation in which every value is the text that was typed."""

import csv
import re
from collections.abc import Collection
from dataclasses import replace
from itertools import islice
from pathlib import Path

from sqlglot import exp

from onerow.backends.duckdb.client import UnreadableFileError
from onerow.backends.session import Session
from onerow.core.errors import counted, shown
from onerow.core.formats import DELIMITERS
from onerow.io.files.csv.layout import Layout, read_layout, records
from onerow.io.files.extra_rows import PADDING, Row, stripped
from onerow.io.files.file_set import DataFile, FileSet, with_positions
from onerow.io.files.layouts import in_file_order
from onerow.sqlgen.schema import Column, Kind, folded
from onerow.sqlgen.trees import FILE, Expr, any_of, call, column, sql, struct

_USUAL_LINE_BYTES = 2 << 20
_BUFFER_BYTES = 16 << 20


class CsvFiles(FileSet):
    """DuckDB reads well-formed files; Python's reader rewrites the others for it, or names their faults."""

    def __init__(self, label: str, files: list[DataFile], session: Session) -> None:
        super().__init__(label, files, session)
        heads = [
            read_layout(path, file.label, DELIMITERS[file.format.name], session)
            for file, path in zip(self.files, self.paths, strict=True)
        ]
        self.leave_out([head is None for head in heads], "header")
        self.layouts = [head[0] for head in heads if head]  # of `paths`, which tidying replaces
        self._extra_rows = [head[1] for head in heads if head]
        self._stops_at_extra_rows = session.options.get("extra_rows") != "keep"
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

    @property
    def delimiter(self) -> str | None:
        """The separator of the files as they were saved, if they agree."""
        first, *others = {layout.delimiter for _, layout in self.originals}
        return None if others else first

    def scan(self, *, numbered: bool) -> Expr:
        rows = in_file_order(range(len(self.files)), self.layouts, self.size, self._scan_alike)
        return with_positions(rows) if numbered else rows

    def _fresh_scan(self) -> Expr:
        self._stops_at_extra_rows = False
        return super()._fresh_scan()

    def _scan_alike(self, files: list[int]) -> Expr:
        layout = self.layouts[files[0]]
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
        rows = self.select(files, values, reader)
        if not self._stops_at_extra_rows or len(cells) == 1:
            return rows
        # Looking for totals and headers here saves a pass. Two cells tell enough, and a digit rules out most rows.
        # DuckDB's own faults start with the same words, so this too leads to `repair`, which looks closely.
        template = """CASE WHEN c0 >= '0' AND c0 < ':' AND $is_not_name THEN TRUE
                           WHEN regexp_matches($cell, $pattern) THEN error('CSV Error: a row may not be data')
                           ELSE TRUE END"""
        cell = sql("CASE WHEN c0 IN ('', '-', '--') THEN c1 ELSE c0 END")
        is_not_name = sql("c0 <> $name" if layout.names[0][0].isdigit() else "TRUE", name=layout.names[0])
        guard = sql(template, cell=cell, is_not_name=is_not_name, pattern=self._extra_rows[files[0]].pattern)
        rows.set("where", exp.Where(this=guard))
        return rows

    def _stored_names(self, file: int) -> tuple[str, ...]:
        return self.layouts[file].names

    def _is_as_given(self, file: int) -> bool:
        return super()._is_as_given(file) and self.paths[file] == self.originals[file][0]

    def has_cells(self) -> Expr:
        return any_of(sql("$cell IS NOT NULL", cell=cell) for cell in self.stored.refs)

    def repair(self) -> None:
        if not self._stops_at_extra_rows:
            self._tidy_all()
            return
        self._stops_at_extra_rows = False
        try:
            self._skip_extra_rows()
        except UnreadableFileError:
            self._tidy_all()
            self._skip_extra_rows()

    def _skip_extra_rows(self) -> None:
        by_layout: dict[Layout, list[int]] = {}
        for index, layout in enumerate(self.layouts):
            by_layout.setdefault(layout, []).append(index)
        candidates: dict[int, list[Row]] = {}
        for layout, files in by_layout.items():
            cells = [self.schema.find(name, "a header").ref for name in layout.names]
            query = sql(
                "SELECT DISTINCT $file, $cells FROM $rows AS r WHERE regexp_matches($label, $pattern) ORDER BY ALL",
                file=column(FILE),
                cells=cells,
                rows=self._scan_alike(files),
                label=call("coalesce", *(call("nullif", call("trim", cell, PADDING), "") for cell in cells)),
                pattern=self._extra_rows[files[0]].pattern,
            )
            for file, *row in self.session.local.fetch(query):
                candidates.setdefault(file, []).append(stripped(cell or "" for cell in row))
        for file, rows in sorted(candidates.items()):
            if extra := self._extra_rows[file].to_skip(rows):
                path, layout = self.originals[file]
                self.originals[file] = path, replace(layout, extra=layout.extra | extra)
                self._tidy(file)

    def _tidy_all(self) -> None:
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
        return f"{self.files[file].label}, line {self.lines(file, [row])[row]}"

    def lines(self, file: int, rows: Collection[int]) -> dict[int, int]:
        (path, layout), wanted = self.originals[file], set(rows)
        first = islice(records(path, self.files[file].label, layout), max(rows) + 1)
        return {row: line for row, (line, _) in enumerate(first) if row in wanted}


def _has_overlong_line(path: Path) -> bool:
    """DuckDB reports a line that is too long, unless it crosses the edge of a buffer: then it may silently drop it."""
    half = _USUAL_LINE_BYTES // 2
    with path.open("rb") as file:
        for edge in range(_BUFFER_BYTES, path.stat().st_size, _BUFFER_BYTES):
            for start in (edge - half, edge):
                file.seek(start)
                if len(file.readline(half)) == half:
                    return True
    return False
