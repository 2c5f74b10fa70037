"""Many files of one format as one relation, with their columns united by name."""

import copy
import glob
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, Protocol

from sqlglot import exp

from onerow.backends.duckdb.dialect import DUCKDB
from onerow.backends.session import Session
from onerow.core.errors import InputError, counted, listed
from onerow.core.formats import Format
from onerow.io.files.spool import plain_file
from onerow.sqlgen.schema import Column, Kind, Schema, folded
from onerow.sqlgen.trees import FILE, POSITION, Expr, Part, alias, array, call, cast, column, sql

if TYPE_CHECKING:
    from onerow.io.mask import Mask


class EmptyFilesError(InputError):
    """Files that hold nothing, not even the names of their columns."""


class Stored(Protocol):
    """A file that has no path of its own: it is in a bucket, on the web or in an archive."""

    @property
    def url(self) -> str: ...

    @property
    def size(self) -> int: ...

    @property
    def version(self) -> str:
        """Changes with the contents."""

    @property
    def has_ranges(self) -> bool:
        """Whether parts of it can be read without the rest."""

    def open(self) -> IO[bytes]: ...


@dataclass(frozen=True)
class DataFile:
    path: Path | None  # None for standard input
    format: Format
    partitions: Mapping[str, str | None] = field(default_factory=dict)  # from Hive-style folder names
    stored: Stored | None = None  # `path` then gives only its name
    copy: Path | None = None  # a plain local file to read in its place

    @property
    def is_rereadable(self) -> bool:
        """Whether it can be read a second time. A pipe cannot."""
        return bool(self.stored or (self.path and self.path.is_file()))

    @property
    def is_read_remotely(self) -> bool:
        """Whether only the needed parts are fetched, as for Parquet. Other objects are downloaded whole."""
        return self.stored is not None and self.stored.has_ranges and self.format == Format("parquet")

    @property
    def label(self) -> str:
        if self.stored:
            return self.stored.url
        return "standard input" if self.path is None else str(self.path)


class FileSet(ABC):
    """`files` leaves out any that are empty, and FILE indexes it. `paths` are their plain local copies."""

    schema: Schema
    is_text = True
    streams = True  # whether `scan` is cheap enough to run more than once
    row_count: int | None = None  # where it is known without reading the rows

    def __init__(self, label: str, files: list[DataFile], session: Session) -> None:
        self.label, self.session = label, session
        self.files, self.paths = files, [plain_file(file, session) for file in files]
        self.family = files[0].format.family
        self.size = sum(
            file.stored.size if file.stored and file.is_read_remotely else path.stat().st_size
            for file, path in zip(files, self.paths, strict=True)
        )

    @abstractmethod
    def scan(self, *, numbered: bool) -> Expr:
        """Every row in order, with FILE, and with POSITION if `numbered`."""

    def scan_of(self, names: Collection[str], *, numbered: bool) -> Expr:
        """A scan in which columns other than `names` may be NULL. For most formats, DuckDB skips them by itself."""
        return self.scan(numbered=numbered)

    def standalone(self) -> Expr:
        """A numbered scan that runs in any DuckDB session."""
        as_given = copy.copy(self)
        as_given.paths = []
        for index, file in enumerate(self.files):
            is_readable = file.format.compression in (None, ".gz", ".zst") and self._is_as_given(index)
            if file.path and file.is_rereadable and is_readable and (not file.stored or file.stored.has_ranges):
                as_given.paths.append(file.path)
            else:
                as_given.paths.append(self.paths[index])
                self.session.warn(
                    f"DuckDB cannot read {file.label} as it is, so the query names a temporary copy. "
                    "For a query that runs by itself, first write the rows to a plain CSV or Parquet file."
                )
        return as_given._fresh_scan()

    def _is_as_given(self, file: int) -> bool:
        """Whether the copy that is read differs from the file in nothing but compression."""
        return "encoding" not in self.session.options

    def _fresh_scan(self) -> Expr:
        return self.scan(numbered=True)

    def scan_within(self, mask: "Mask") -> Expr:
        """A numbered scan that may leave out rows which are not in the mask."""
        return self.scan(numbered=True)

    @abstractmethod
    def repair(self) -> None:
        """After DuckDB has failed to read the files: fix what is harmless, or raise an error that names the fault."""

    def place(self, file: int, row: int) -> str:
        return f"{self.files[file].label}, row {row + 1:,}"

    def lines(self, file: int, rows: Collection[int]) -> dict[int, int]:
        """The line of each of these rows, which count from 0. In a format without lines, its number from 1."""
        return {row: row + 1 for row in rows}

    def has_cells(self) -> Expr | None:
        """A condition that is false for a blank line, in formats where one is read as a row."""
        return None

    def staged(self) -> Expr:
        """A numbered scan of a copy in the embedded engine."""
        if self.schema.get("rowid"):  # the user's column hides DuckDB's
            return self.session.local.materialize(self.scan(numbered=True))
        table = self.session.local.materialize(self.scan(numbered=False))
        return sql("SELECT *, $position FROM $table", position=alias(column("rowid"), POSITION), table=table)

    def leave_out(self, empty: Sequence[bool], lacking: str) -> None:
        names = [file.label for file, is_empty in zip(self.files, empty, strict=True) if is_empty]
        if all(empty):
            raise EmptyFilesError(f"{self.label}: empty, with no {lacking}. Check the export that wrote it.")
        if names:
            self.session.warn(f"Skipped {counted(len(names), 'empty file')}: {listed(names, 3)}.")
        self.files = [file for file, is_empty in zip(self.files, empty, strict=True) if not is_empty]
        self.paths = [path for path, is_empty in zip(self.paths, empty, strict=True) if not is_empty]

    def unite(self, stored: Iterable[Iterable[Column]]) -> None:
        """Set the schema from each file's columns, and then the folders' partitions."""
        united: dict[str, Column] = {}
        layouts = []
        for columns in stored:
            layouts.append({folded(col.name) for col in columns})
            united |= {folded(col.name): col for col in columns if folded(col.name) not in united}
        if partial := [col.name for name, col in united.items() if any(name not in has for has in layouts)]:
            self.session.warn(f"The files differ in their columns. Some lack: {listed(partial)}.")
        self.stored = Schema(united.values(), self.label)
        self._partitions = [{folded(name): value for name, value in file.partitions.items()} for file in self.files]
        for name in (name for file in self.files for name in file.partitions if folded(name) not in united):
            united[folded(name)] = _partition_column(name, {row.get(folded(name)) for row in self._partitions})
        self.schema = Schema(united.values(), self.label)

    def columns_of(self, file: int) -> set[str]:
        """The names in `schema` that one file has, or that its folders give."""
        own = {*map(folded, self._stored_names(file)), *self._partitions[file]}
        return {name for name in self.schema.names if folded(name) in own}

    @abstractmethod
    def _stored_names(self, file: int) -> Iterable[str]: ...

    def partition_value(self, file: int, of: Column) -> str | None:
        return self._partitions[file].get(folded(of.name))

    def select(self, files: Sequence[int], values: Mapping[str, Expr], rows: Expr, *more: Expr) -> Expr:
        """The schema's columns from one DuckDB scan of `files`, whose `values` are keyed by folded name."""
        selected = []
        for wanted in self.schema:
            value = values.get(folded(wanted.name))
            if value is None:
                value = cast(per_file([self.partition_value(file, wanted) for file in files]), wanted.native)
            selected.append(alias(value, wanted.name))
        selected.append(alias(cast(per_file(files), "INTEGER"), FILE))
        return sql("SELECT $columns FROM $rows", columns=[*selected, *more], rows=rows)

    def reader(self, function: str, files: Sequence[int], /, **settings: Part) -> Expr:
        return exp.Table(this=call(function, self.addresses(files), hive_partitioning=False, **settings))

    def addresses(self, files: Sequence[int]) -> Expr:
        # DuckDB takes every path as a pattern.
        return _constants([glob.escape(self._address(file)) for file in files])

    def _address(self, index: int) -> str:
        file, path = self.files[index], self.paths[index]
        return file.label if file.stored and path == file.path else str(path.absolute())


def per_file(values: Sequence[Part]) -> Expr:
    """For each row of a scan, the value that belongs to its file."""
    if len(set(values)) == 1:
        return sql("$value", value=values[0])
    return call("list_extract", _constants(values), sql("CAST(file_index AS BIGINT) + 1"))


def _constants(values: Sequence[Part]) -> Expr:
    """A long list as one node, since a node for each of thousands of files would be copied with each query."""
    return array(values) if len(values) < 20 else exp.var(_rendered(tuple(values)))


@lru_cache(4)  # each scan names the same files
def _rendered(values: tuple[Part, ...]) -> str:
    return DUCKDB.render(array(values))


def with_positions(rows: Expr) -> Expr:
    # DuckDB keeps the order of files, of their rows and of UNION ALL, and numbers them in that order.
    return sql(
        "SELECT *, $position FROM $rows AS r",
        position=alias(sql("row_number() OVER () - 1"), POSITION),
        rows=rows,
    )


def _partition_column(name: str, values: set[str | None]) -> Column:
    known = [value for value in values if value is not None]
    if known and all(re.fullmatch("0|-?[1-9][0-9]{0,17}", value) for value in known):
        return Column(name, Kind.INTEGER, "BIGINT")
    with suppress(ValueError):
        if known and all(date.fromisoformat(value).isoformat() == value for value in known):
            return Column(name, Kind.DATE, "DATE")
    return Column(name, Kind.TEXT, "VARCHAR")
