"""A source of rows, wherever it lives, as a relation on an engine."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from sqlglot import exp

from onerow.backends.base import Engine
from onerow.backends.duckdb.client import UnreadableFileError
from onerow.backends.registry import cluster
from onerow.backends.session import Session
from onerow.core.errors import InputError, OnerowError, counted
from onerow.core.locations import table_location
from onerow.io.cleaning import EARLIER_RENAMES, cleaned
from onerow.io.files.file_set import DataFile, FileSet
from onerow.io.files.listing import open_files
from onerow.io.types.detection import FormatDetector
from onerow.rules.relations import select
from onerow.sqlgen.dialect import Dialect
from onerow.sqlgen.schema import Column, Schema
from onerow.sqlgen.trees import FILE, POSITION, Expr, alias, all_of, column, sql

if TYPE_CHECKING:
    from onerow.backends.table import Table
    from onerow.io.frames.frame import Frame
    from onerow.io.keys import DeclaredKey

# Below these sizes, loading Arrow and NumPy costs more than they save.
LARGE_BYTES = 16_000_000
LARGE_ROWS = 200_000

# A condition with any of these may pick other rows each time it is evaluated. Anonymous is any unknown function.
_VOLATILE = (
    exp.Rand,
    exp.Randn,
    exp.Uuid,
    exp.CurrentDate,
    exp.CurrentDatetime,
    exp.CurrentTime,
    exp.CurrentTimestamp,
    exp.Localtime,
    exp.Localtimestamp,
    exp.Query,
    exp.Anonymous,
)

_HAS_CELLS = "_onerow_has_cells"
_REREADING = {"types", "where", "rename", "null_values", EARLIER_RENAMES}  # these options read the rows once more

Done = TypeVar("Done")
Fitting: TypeAlias = Callable[["Source", Callable[["Source"], "Source"]], "Source"]


class Source:
    """`rows()` has the schema's columns. Files and frames add POSITION, and files add FILE.

    `with_types` and `filtered` give a new source. `materialize` and `freeze` change only where the rows are read from.
    """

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
        ordered: bool = False,
        staged: bool = False,
        uncompared: Sequence[str] = (),
    ) -> None:
        """`ordered` says that other rows than those of files and frames have POSITION.

        `staged` says that `relation` is derived from the `files`, and cannot be replaced by a scan of them.
        """
        self.session, self.engine, self.schema = session, engine, schema
        self.files, self.frame, self.table = files, frame, table
        self.label = schema.label
        self.is_frame = frame is not None  # true of a cluster's frame too, which has no `frame` here
        self.relation = relation  # every row, before --where
        self.ordered = ordered or files is not None or (frame is not None and frame.ordered)
        self.streaming = files is not None and not staged  # each query reads the files again
        self.uncompared = uncompared  # columns that two duplicate rows may differ in, as if given to --ignore
        self.where: Expr | None = None
        self.keys: Sequence[DeclaredKey] | None = None  # if they were looked up already, along with dbt's
        self.formats = FormatDetector(self, session.options)
        self.retyped: list[str] = []  # the columns that options converted or renamed, which cannot be copied as stored
        self.new_names: Mapping[str, str] = {}  # from --rename, by the stored names
        self._conversions: list[list[Expr]] = []  # the values that each conversion selects, in turn
        self._has_cells: Expr | None = None
        self._frozen: Expr | None = None  # a copy of `rows()`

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
        names = {col.name for value in values for col in value.find_all(exp.Column)}
        return self.files.scan_of(names, numbered=POSITION in names) if self.files and self.streaming else self.relation

    def rows(self, *, numbered: bool = True) -> Expr:
        return self._frozen or self._selected(self.every_row(numbered=numbered))

    def standalone_rows(self) -> Expr:
        """`rows` for a query that is printed, which cannot use this run's temporary tables."""
        return self._selected(self._converted(self.files.standalone()) if self.files else self.relation)

    def _selected(self, rows: Expr) -> Expr:
        if self.selection is None:
            return rows
        return sql("SELECT * FROM $rows AS r WHERE $selection", rows=rows, selection=self.selection)

    def with_types(self, types: str | Mapping[str, str]) -> "Source":
        """The source with the columns that --types names converted."""
        from onerow.io.types.conversion import Conversion, converted, parse_types

        natives = {self.schema.find(name, "--types"): native for name, native in parse_types(types).items()}
        conversions = [converted(self, old, natives[old]) if old in natives else Conversion(old) for old in self.schema]
        return self.with_values({conversion.column: conversion.value for conversion in conversions})

    def with_values(self, values: Mapping[Column, Expr | None]) -> "Source":
        """The source with these columns, each worked out from the old ones, or as it was if None."""
        changed = self._derived()
        changed.schema = Schema(values, self.label)
        if not (names := [col.name for col, value in values.items() if value is not None]):
            return changed
        selected = [col.ref if value is None else alias(value, col.name) for col, value in values.items()]
        selected += [column(name) for name, exists in ((POSITION, self.ordered), (FILE, self.files)) if exists]
        if self._has_cells is not None:  # a line is blank by what was typed, not by what became NULL
            selected.append(alias(self._has_cells, _HAS_CELLS))
            changed._has_cells = column(_HAS_CELLS)
        changed.retyped = list(dict.fromkeys(self.retyped + names))
        changed._conversions = [*self._conversions, selected]
        changed.relation, changed.streaming, changed._frozen = select(selected, self.relation), False, None
        return changed

    def columns_of(self, file: int) -> set[str]:
        """The names in `schema` that one of the files has."""
        assert self.files is not None
        return {self.new_names.get(name, name) for name in self.files.columns_of(file)}

    def filtered(self, condition: Expr) -> "Source":
        """The rows of this source that meet a condition."""
        if self.ordered and condition.find(*_VOLATILE) and not self.session.options.get("sql"):
            # Evaluated once, so that every query sees the same rows.
            template = "SELECT _onerow_position FROM $rows AS r WHERE $condition"
            picked = self.engine.materialize(sql(template, rows=self.relation, condition=condition))
            condition = sql("_onerow_position IN (SELECT _onerow_position FROM $picked AS p)", picked=picked)
        narrowed = self._derived()
        narrowed.where = condition if self.where is None else all_of([self.where, condition])
        return narrowed

    def _derived(self) -> "Source":
        derived = copy.copy(self)
        derived.formats = FormatDetector(derived, self.session.options)
        derived.formats.known.update(self.formats.known)
        return derived

    def _converted(self, rows: Expr) -> Expr:
        for values in self._conversions:
            rows = select(values, rows)
        return rows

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

    @property
    def may_change(self) -> bool:
        """Whether two queries could see different rows. Files are not copied, but checked for changes at the end."""
        return self._frozen is None and (self._is_volatile or bool(self.table and self.table.may_change))

    @property
    def _is_volatile(self) -> bool:
        return not self.ordered and self.where is not None and self.where.find(*_VOLATILE) is not None

    def freeze(self) -> None:
        """Make every later query see the same rows. Call it before reading a source twice."""
        self.materialize()
        if self.may_change:
            self.read_from(self.engine.materialize(sql("SELECT * FROM $rows AS r", rows=self.rows())))

    def freeze_view(self) -> None:
        """`freeze`, for a caller that takes its rows from one query, and only counts them in another.

        A stored table is not worth copying for that. Nor is a failure, on a server that allows no temporary table.
        """
        is_stored = self.table is not None and self.table.stored.kind == "table" and not self._is_volatile
        if self.may_change and not is_stored and self.dialect.transactional_ddl:
            with suppress(OnerowError), self.engine.transaction():
                self.freeze()

    def read_from(self, copy: Expr) -> None:
        """From now on, take `rows()` from this copy of them."""
        self._frozen = copy

    def streamed(self, work: Callable[[], Done]) -> Done:
        """Do work that may be the first to read text files through. If they need repair, it is done again."""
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
        return Source(self.session, self.engine, self.schema, rows, ordered=self.ordered, uncompared=self.uncompared)

    def on_embedded_engine(self) -> "Source":
        session = self.session
        if self.engine is session.local:
            return self
        if session.embeds(self.engine) and not session.options.get("sql"):  # `moved` will make no copy
            self.freeze()
        query = sql("SELECT $columns FROM $rows AS r", columns=self.schema.refs, rows=self.rows())
        rows = session.moved(query, self.engine, session.local)
        columns = zip(session.local.describe(sql("SELECT * FROM $rows AS r", rows=rows)), self.schema, strict=True)
        schema = Schema((replace(local, literal=col.literal) for local, col in columns), self.label)
        moved = Source(session, session.local, schema, rows, table=self.table)
        moved.read_from(rows)
        return moved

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
    place: object,
    session: Session,
    *,
    stream: bool = False,
    lazy: bool = False,
    keeps_index: bool = False,
    only: list[DataFile] | None = None,
    fitting: Fitting | None = None,
) -> Source:
    """Open anything that a command takes as its source.

    With `stream`, large text files are left where they are, and the caller must work within `Source.streamed`.
    With `lazy`, a Spark frame is left uncomputed, and the caller must materialize it before reading it twice.
    With `keeps_index`, a named pandas index is not compared, unless -o stores it as columns.
    `only` picks some of a folder's files. `fitting` runs --types, and may leave out the rows that fail it.
    """
    options = session.options
    location = table_location(place, connected="connection" in options)
    if not location and "query" in options and isinstance(place, str | os.PathLike):
        from onerow.core.config import dbt

        location = dbt.project_database(os.fspath(place)) if dbt.is_project(os.fspath(place)) else None
    source: Source
    is_files = isinstance(place, str | os.PathLike) and not (location and location.path) and "query" not in options
    if type(place).__module__.startswith("pyspark."):
        source = cluster().frame_source(place, session)
        if not lazy or options.keys() & _REREADING:
            source.materialize()
    elif is_files and "engine" in options:
        source = cluster().file_source(place, session, only)
    elif location:
        from onerow.io.tables import open_table_source

        source = open_table_source(location, session)
    elif "query" in options:
        database = 'such as wh.duckdb, or "" for your connection' if "connection" in options else "such as wh.duckdb"
        raise InputError(f"--query needs a database as its source, {database}. For files, use --where.")
    elif isinstance(place, str | os.PathLike):
        files = open_files(os.fspath(place), session, only)
        session.diagnoses.append(files.repair)
        source = Source(session, session.local, files.schema, files.scan(numbered=True), files=files)
        if not (stream and source.is_large and files.streams) or options.keys() & _REREADING:
            source.materialize()
    else:
        from onerow.io.frames.frame import open_frame

        frame = open_frame(place)
        uncompared = frame.index_names if keeps_index and "output" not in options else ()
        source = Source(session, session.local, *frame.relation(session.local), frame=frame, uncompared=uncompared)
    if "records" in options and not (source.files and source.files.family == "json"):
        raise InputError(f"{source.label}: --records is for JSON files. Leave it out, or pass --input-format json.")
    source = cleaned(source, options)
    if "types" in options:
        typed = partial(Source.with_types, types=options["types"])
        source = fitting(source, typed) if fitting else typed(source)
    if "where" in options:
        from onerow.io.conditions import condition

        source = source.filtered(condition(source, options["where"], "--where"))
    return source
