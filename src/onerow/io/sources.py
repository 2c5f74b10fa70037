"""A source of rows, wherever it lives, as a relation on an engine."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from sqlglot import exp

from onerow.backends.base import Engine
from onerow.backends.duckdb.client import UnreadableFileError
from onerow.backends.registry import cluster
from onerow.backends.session import Session
from onerow.core.errors import InputError, counted
from onerow.core.locations import table_location
from onerow.io.files.file_set import DataFile, FileSet
from onerow.io.files.listing import open_files
from onerow.io.types.detection import FormatDetector
from onerow.sqlgen.dialect import Dialect
from onerow.sqlgen.schema import Schema
from onerow.sqlgen.trees import FILE, POSITION, Expr, all_of, column, sql

if TYPE_CHECKING:
    from onerow.backends.table import Table
    from onerow.io.frames.frame import Frame

# Below these sizes, loading Arrow and NumPy costs more than they save.
LARGE_BYTES = 16_000_000
LARGE_ROWS = 200_000

Done = TypeVar("Done")


class Source:
    """`rows()` has the schema's columns. Files and frames add POSITION, and files add FILE."""

    def __init__(
        self,
        session: Session,
        engine: Engine,
        schema: Schema,
        relation: Expr,
        *,
        files: FileSet | None = None,
        frame: "Frame | None" = None,
        table: "Table | None" = None,
    ) -> None:
        self.session, self.engine, self.schema = session, engine, schema
        self.files, self.frame, self.table = files, frame, table
        self.label = schema.label
        self.is_frame = frame is not None  # Spark's too, which has no `frame` here
        self.relation = relation  # every row, before --where
        self.ordered = files is not None or (frame is not None and frame.ordered)
        self.streaming = files is not None  # each query reads the files again
        self._conversions: list[Expr] = []  # every column, if --types changed any values
        self.where: Expr | None = None
        self._has_cells: Expr | None = None
        self.formats = FormatDetector(self, session.options)

    @property
    def dialect(self) -> Dialect:
        return self.engine.dialect

    @property
    def has_files(self) -> bool:
        return self.files is not None

    @property
    def selection(self) -> Expr | None:
        """Which rows of `relation` are input."""
        conditions = [condition for condition in (self._has_cells, self.where) if condition is not None]
        return all_of(conditions) if conditions else None

    def every_row(self, *, numbered: bool = True) -> Expr:
        """`relation`; without `numbered` it may lack POSITION, which lets text be read in parallel."""
        return self.files.scan(numbered=False) if self.files and self.streaming and not numbered else self.relation

    def every_row_for(self, values: Sequence[Expr]) -> Expr:
        """`every_row`, with no more columns than it takes to work out these values."""
        names = {found.name for value in values for found in value.find_all(exp.Column)}
        return self.files.scan_of(names, numbered=POSITION in names) if self.files and self.streaming else self.relation

    def rows(self, *, numbered: bool = True) -> Expr:
        return self._selected(self.every_row(numbered=numbered))

    def standalone_rows(self) -> Expr:
        """`rows` for a query that is printed, which cannot use this run's temporary tables."""
        return self._selected(self._converted(self.files.standalone())) if self.files else self.rows()

    def _selected(self, rows: Expr) -> Expr:
        if self.selection is None:
            return rows
        return sql("SELECT * FROM $rows AS r WHERE $selection", rows=rows, selection=self.selection)

    @property
    def retyped(self) -> bool:
        """Whether --types changed values, so that the stored form cannot be passed through."""
        return bool(self._conversions)

    def declare_types(self, types: str | Mapping[str, str]) -> None:
        from onerow.io.types.conversion import Conversion, declared_types

        declared = declared_types(self, types)
        conversions = [declared.get(old.name, Conversion(old)) for old in self.schema]
        self.schema = Schema((conversion.column for conversion in conversions), self.label)
        if any(conversion.value is not None for conversion in conversions):
            self._conversions = [conversion.aliased for conversion in conversions]
            self.relation, self.streaming = self._converted(self.relation), False

    def _converted(self, rows: Expr) -> Expr:
        if not self.retyped:
            return rows
        helpers = [column(name) for name in [POSITION] * self.ordered + [FILE] * bool(self.files)]
        return sql("SELECT $values FROM $rows AS r", values=self._conversions + helpers, rows=rows)

    @property
    def is_large(self) -> bool:
        if self.files:
            return self.files.size >= LARGE_BYTES or (self.files.row_count or 0) >= LARGE_ROWS
        return self.frame is not None and self.frame.table.num_rows >= LARGE_ROWS

    @property
    def unchecked_text(self) -> bool:
        """Whether these are text files that have yet to be read through."""
        return self.streaming and self.files is not None and self.files.is_text

    def materialize(self) -> None:
        """Read text files once, into a table, so that their faults show now and later queries are quick."""
        if not (self.files and self.unchecked_text):
            return
        self.session.step("Reading")
        try:
            self.relation = self.files.staged()
        except UnreadableFileError:
            self.files.repair()
            self.relation = self.files.staged()
        self.streaming = False
        self.skip_empty_lines()

    def streamed(self, work: Callable[[], Done]) -> Done:
        """Do work that may be the first to read text files through. If they need mending, it is done again."""
        try:
            return work()
        except UnreadableFileError:
            if not self.unchecked_text:
                raise
            self.materialize()
            return work()

    def skip_empty_lines(self) -> None:
        """Leave out CSV lines that hold only separators, which is how spreadsheets save a blank line."""
        if not self.files or (has_cells := self.files.has_cells()) is None:
            return
        query = sql(
            "SELECT 1 FROM $rows AS r WHERE NOT $filled",
            rows=self.every_row(numbered=False),
            filled=has_cells,
        )
        if empty := self.engine.count(query):
            self._has_cells = has_cells
            self.session.warn(f"Skipped {counted(empty, 'blank line')} with no value in any cell.")

    def part(self, rows: Expr) -> "Source":
        """Some of these rows, or all with more helper columns, which are no longer tied to their files or frame."""
        part = Source(self.session, self.engine, self.schema, rows)
        part.ordered = self.ordered
        return part

    def on_embedded_engine(self) -> "Source":
        session = self.session
        if self.engine is session.local:
            return self
        query = sql("SELECT $columns FROM $rows AS r", columns=self.schema.refs, rows=self.rows())
        rows = session.moved(query, self.engine, session.local)
        columns = zip(session.local.describe(sql("SELECT * FROM $rows AS r", rows=rows)), self.schema, strict=True)
        schema = Schema((replace(moved, literal=col.literal) for moved, col in columns), self.label)
        return Source(session, session.local, schema, rows, table=self.table)

    def place_of(self, condition: Expr) -> str:
        """Where the first row that meets a condition is, for an error."""
        if not self.ordered:
            return self.label
        first = "SELECT $position, $file FROM $rows AS r WHERE $condition ORDER BY 1 LIMIT 1"
        names = {"position": column(POSITION), "file": column(FILE) if self.files else None}
        position, file = self.engine.one(sql(first, rows=self.rows(), condition=condition, **names))
        if not self.files:
            return f"{self.label}, row {position + 1:,}"
        in_file = sql("$file = $index", file=column(FILE), index=file)
        start, _ = self.engine.one(sql(first, rows=self.relation, condition=in_file, **names))
        return self.files.place(file, position - start)


def open_source(
    place: object, session: Session, *, stream: bool = False, lazy: bool = False, only: list[DataFile] | None = None
) -> Source:
    """Open anything that a verb takes as its source.

    With `stream`, large text files are left where they are, and the caller must work within `Source.streamed`.
    With `lazy`, a Spark frame is left uncomputed, and the caller must settle it before reading it twice.
    `only` picks some of a folder's files.
    """
    options = session.options
    location = table_location(place, connected="connection" in options)
    source: Source
    is_files = isinstance(place, str | os.PathLike) and not (location and location.path) and "query" not in options
    if type(place).__module__.startswith("pyspark."):
        source = cluster().frame_source(place, session)
        if not lazy or options.keys() & {"types", "where"}:
            source.materialize()
    elif is_files and "engine" in options:
        source = cluster().file_source(place, session, only)
    elif location:
        from onerow.io.tables import open_table_source

        source = open_table_source(location, session)
    elif "query" in options:
        raise InputError("--query needs a database as its source, such as wh.duckdb. For files, use --where.")
    elif isinstance(place, str | os.PathLike):
        files = open_files(os.fspath(place), session, only)
        session.diagnoses.append(files.repair)
        source = Source(session, session.local, files.schema, files.scan(numbered=True), files=files)
        if not (stream and source.is_large and files.streams) or options.keys() & {"types", "where"}:
            source.materialize()
    else:
        from onerow.io.frames.frame import open_frame

        frame = open_frame(place)
        view = session.local.view_of(frame.table)
        columns = session.local.describe(sql("SELECT * FROM $view", view=view))
        schema = Schema((col for col in columns if col.name != POSITION), frame.label)
        source = Source(session, session.local, schema, view, frame=frame)
    if "types" in options:
        source.declare_types(options["types"])
    if "where" in options:
        from onerow.io.conditions import condition

        source.where = condition(source, options["where"], "--where")
    return source
