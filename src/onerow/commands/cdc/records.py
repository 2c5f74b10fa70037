"""The JSON records of a log's files, in order, with every digit of their numbers."""

import glob
import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from sqlglot import exp

from onerow.backends.duckdb.client import UnreadableFileError
from onerow.backends.session import Session
from onerow.commands.cdc.fractions import LongFractions, any_long_fraction
from onerow.core.errors import InputError
from onerow.io.files.file_set import DataFile
from onerow.io.files.json.scan import LARGEST_RECORD
from onerow.io.files.spool import plain_file, undecodable
from onerow.sqlgen.trees import Expr, Part, array, call, column, sql, struct, union_all

_SAMPLE = 500
_HEAD = 4096  # records
_USUAL_RECORD = 1 << 20  # bytes
_BOM = b"\xef\xbb\xbf"


class Records:
    def __init__(self, files: list[DataFile], session: Session) -> None:
        self.files, self.paths = files, [plain_file(file, session) for file in files]
        self._session = session
        self._layouts = [_layout(file, path) for file, path in zip(files, self.paths, strict=True)]
        self.fractions = LongFractions()
        self._runs = [list(run) for _, run in groupby(range(len(files)), self._layouts.__getitem__)]
        self._plain = union_all([*map(self._scan, self._runs)])
        session.diagnoses.append(self._name_broken_document)

    @cached_property
    def _head(self) -> Expr:
        """The first records. DuckDB reads twice the largest record that it is to allow before it gives one."""
        template, engine = "SELECT * FROM $records AS r LIMIT $few", self._session.local
        with suppress(InputError):
            usual = union_all([self._scan(run, _USUAL_RECORD) for run in self._runs])
            return engine.materialize(sql(template, records=usual, few=_HEAD))
        return engine.materialize(sql(template, records=self._plain, few=_HEAD))

    def marked(self, structure: Mapping[str, Any], *, head: bool = False) -> Expr:
        """`file`; `json`, with marks on long fractions, or NULL for a line that is not JSON; and `m`, that parsed."""
        return sql(
            "SELECT json, file, $parsed AS m FROM (SELECT $marked AS json, file FROM $plain AS r) AS r",
            parsed=call("json_transform", column("json"), json.dumps(structure)),
            marked=self.fractions.marked(column("json")),
            plain=self._head if head else self._plain,
        )

    def raw(self, structure: Mapping[str, Any]) -> Expr:
        """The same in half the time, but with no marks, an empty `json`, and an error for whatever does not parse."""
        (native,) = self._session.local.one(sql("SELECT typeof(json_transform('null', $s))", s=json.dumps(structure)))
        template = "SELECT CASE WHEN m IS NULL THEN 'null' ELSE '{}' END AS json, file, m FROM $read AS r"
        reads = [self._read("read_json", run, "m", records=False, columns=struct({"m": native})) for run in self._runs]
        return sql(template, read=union_all(reads))

    def need_marks(self) -> bool:
        return any_long_fraction(self.paths)

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.paths)

    def sample(self) -> list[dict[str, Any]]:
        def objects(records: Expr) -> list[tuple[Any, ...]]:
            template = "SELECT json FROM $records AS r WHERE json_type(json) = 'OBJECT' LIMIT $few"
            return self._session.local.fetch(sql(template, records=records, few=_SAMPLE))

        found = objects(self._head) or objects(self._plain)
        return list(filter(None, (_object(text) for (text,) in found)))

    def unit(self, file: int) -> str:
        return "line" if self._layouts[file] == "newline_delimited" else "record"

    def find(self, file: int, records: Collection[int]) -> dict[int, tuple[int, str]]:
        """Some of a file's records, counted from 0: each with its line or number, and its text."""
        if self.unit(file) == "line":
            texts = ((line, text.decode(errors="backslashreplace")) for line, text in _filled_lines(self.paths[file]))
        else:
            rows = self._session.local.fetch(self._scan([file]))
            texts = ((number, text) for number, (text, _) in enumerate(rows, 1))
        return {record: found for record, found in enumerate(islice(texts, max(records) + 1)) if record in records}

    def _scan(self, files: list[int], largest: int = LARGEST_RECORD) -> Expr:
        return self._read("read_json_objects", files, "json", largest, ignore_errors=self.unit(files[0]) == "line")

    def _read(
        self, function: str, files: list[int], value: str, largest: int = LARGEST_RECORD, **settings: Part
    ) -> Expr:
        """Neighbouring files of one layout."""
        paths = [self.paths[file] for file in files]
        reader = call(
            function,
            array(glob.escape(str(path.absolute())) for path in paths),
            format=self._layouts[files[0]],
            compression="uncompressed",
            hive_partitioning=False,
            maximum_object_size=min(largest, max(1 << 16, *(path.stat().st_size for path in paths))),
            **settings,
        )
        template = "SELECT $value, CAST(file_index + $first AS INTEGER) AS file FROM $reader"
        return sql(template, value=column(value), first=files[0], reader=exp.Table(this=reader))

    def _name_broken_document(self) -> None:
        for index, file in enumerate(self.files):
            try:
                self._session.local.count(self._scan([index]))
            except UnreadableFileError as error:
                cause = str(error).rpartition('", ')[2]
                raise InputError(f"{file.label}: cannot be read as JSON, {cause} Write one event a line.") from None


def _object(text: str) -> dict[str, Any] | None:
    try:
        found: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError):  # DuckDB's parser takes more than Python's
        return None
    return found


def _layout(file: DataFile, path: Path) -> str:
    """Lines, unless the file is a list or is pretty-printed."""
    with path.open("rb") as opened:
        head = opened.read(4096).removeprefix(_BOM).lstrip()
    if b"\0" in head[:4]:
        raise undecodable(file.label)
    if head.startswith(b"["):
        return "array"
    return "unstructured" if head.partition(b"\n")[0].strip() == b"{" else "newline_delimited"


def _filled_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    with path.open("rb") as file:
        yield from ((line, bare) for line, text in enumerate(file, 1) if (bare := text.removeprefix(_BOM).strip()))
