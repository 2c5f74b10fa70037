"""The records of JSON and JSON Lines files, in order and as they were written."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, islice
from pathlib import Path

from onerow.backends.session import Session
from onerow.core.errors import InputError
from onerow.core.parallel import CORES
from onerow.io.files.file_set import DataFile, FileSet, per_file
from onerow.io.files.json.wrapper import unwrapped
from onerow.io.files.spool import undecodable
from onerow.sqlgen.trees import Expr, cast, sql, union_all

LARGEST_RECORD = 64 << 20
DEEPEST = 500
_BOM = b"\xef\xbb\xbf"
_LINES = "newline_delimited"
_SPACE = re.compile(r"\s*")


class JsonRecords(FileSet):
    """With `lenient`, a line that is not JSON is read as NULL, so that the caller can reject it and go on."""

    def __init__(self, label: str, files: list[DataFile], session: Session, *, lenient: bool = False) -> None:
        super().__init__(label, files, session)
        self._is_unwrapped = "records" in session.options
        if self._is_unwrapped:
            self._unwrap(session.options["records"])
        self._layouts = [*map(_layout, files, self.paths)] if lenient else None

    def _unwrap(self, name: str) -> None:
        """From now on, read copies that hold only the list that --records names."""
        for index, (file, path) in enumerate(zip(self.files, self.paths, strict=True)):
            self.paths[index] = self.session.scratch_file()
            with _naming_faults(file.label):
                records = unwrapped(path.read_text(encoding="utf-8-sig"), name, file.label)
            self.paths[index].write_text(records, encoding="utf-8")

    def _is_as_given(self, file: int) -> bool:
        return super()._is_as_given(file) and not self._is_unwrapped

    def records(self, files: Sequence[int] | None = None, largest: int = LARGEST_RECORD) -> Expr:
        """Each record as `json`, with its `file_index`."""
        if limit := self.session.memory_limit:
            largest = min(largest, limit // (16 * CORES))  # each of DuckDB's threads reserves twice this
        scans = []
        for layout, group in groupby(files or range(len(self.files)), self._layout):
            run = list(group)
            reader = self.reader(
                "read_json_objects",
                run,
                format=layout,
                ignore_errors=layout == _LINES,
                maximum_object_size=max(min(largest, self.size), 1 << 16),
            )
            template = "SELECT json, $index AS file_index FROM $reader"
            scans.append(sql(template, index=cast(per_file(run), "INTEGER"), reader=reader))
        return union_all(scans)

    def scan(self, *, numbered: bool) -> Expr:
        return self.records()

    def _stored_names(self, file: int) -> list[str]:
        return []

    def _layout(self, file: int) -> str:
        return self._layouts[file] if self._layouts else "auto"

    def _has_lines(self, file: int) -> bool:
        if self._is_unwrapped:
            return False
        return self._layouts[file] == _LINES if self._layouts else self.files[file].format.name == "jsonl"

    def place(self, file: int, row: int) -> str:
        if self._has_lines(file):
            for line, _ in islice(_filled_lines(self.paths[file]), row, row + 1):
                return f"{self.files[file].label}, line {line}"
        return f"{self.files[file].label}, record {row + 1:,}"

    def lines(self, file: int, rows: Collection[int]) -> dict[int, int]:
        return {row: line for row, (line, _) in self.find(file, set(rows)).items()}

    def find(self, file: int, rows: Collection[int]) -> dict[int, tuple[int, str]]:
        """Some of a file's records, counted from 0: each with its line or its number, and its text."""
        if self._has_lines(file):
            texts = ((line, text.decode(errors="backslashreplace")) for line, text in _filled_lines(self.paths[file]))
        else:
            records = self.session.local.fetch(self.records([file]))
            texts = ((number, text) for number, (text, _) in enumerate(records, 1))
        return {row: record for row, record in enumerate(islice(texts, max(rows) + 1)) if row in rows}

    def repair(self) -> None:
        for index, (file, path) in enumerate(zip(self.files, self.paths, strict=True)):
            if not self._has_lines(index):
                with _naming_faults(file.label):
                    _parse_documents(path.read_text(encoding="utf-8-sig"))
            elif not self._layouts:
                for line, text in _filled_lines(path):
                    with _naming_faults(file.label, line):
                        json.loads(text.decode())

    def require_closed_lists(self) -> None:
        """DuckDB accepts a list that is cut off after a comma."""
        for path in self.paths:
            with path.open("rb") as file:
                file.seek(max(path.stat().st_size - 4096, 0))
                if head(path).startswith(b"[") and not file.read().rstrip().endswith(b"]"):
                    self.repair()


@contextmanager
def _naming_faults(label: str, line: int = 0) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise undecodable(label) from None
    except RecursionError:
        raise too_deep(label) from None
    except json.JSONDecodeError as error:
        if "\0" in error.doc[:4]:
            raise undecodable(label) from None
        raise InputError(
            f"{label}, line {line or error.lineno}: not valid JSON ({error.msg}: column {error.colno}). "
            "Correct the line, or fetch the file again if it is cut short."
        ) from None


def too_deep(label: str) -> InputError:
    return InputError(f"{label}: values are nested too deeply; the limit is {DEEPEST} levels. Flatten them.")


def head(path: Path) -> bytes:
    """A file's first bytes, from its first character that is not a space."""
    with path.open("rb") as file:
        return file.read(4096).removeprefix(_BOM).lstrip()


def _layout(file: DataFile, path: Path) -> str:
    """One record a line, unless the file is a list or is pretty-printed."""
    start = head(path)
    if b"\0" in start[:4]:
        raise undecodable(file.label)
    if start.startswith(b"["):
        return "array"
    return "unstructured" if start.partition(b"\n")[0].strip() == b"{" or _is_run_together(path) else _LINES


def _is_run_together(path: Path) -> bool:
    """Whether a second object follows the first on its line, as Firehose writes them."""
    with path.open("rb") as file:
        line = file.readline(2 << 20).decode("utf-8-sig", errors="replace").strip()
    try:
        return line[json.JSONDecoder().raw_decode(line)[1] :].lstrip().startswith("{")
    except (ValueError, RecursionError):
        return False


def _parse_documents(text: str) -> None:
    decoder, position = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        _, position = decoder.raw_decode(text, space.end())


def _filled_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    with path.open("rb") as file:
        lines = ((line, text.removeprefix(_BOM).rstrip()) for line, text in enumerate(file, 1))
        yield from ((line, text) for line, text in lines if text)
