"""A cluster's frame as a source, and the files that a cluster reads and writes itself under --engine."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from onerow.backends.base import Engine
from onerow.backends.session import Session
from onerow.backends.spark import files as cluster
from onerow.core.errors import InputError
from onerow.core.formats import Format
from onerow.core.locations import redacted
from onerow.core.options import FormatName, OutputOptions, flag
from onerow.core.table_formats import require_plain_files
from onerow.io.destinations.base import Destination
from onerow.io.files.file_set import DataFile
from onerow.io.files.listing import list_files
from onerow.io.rows import Rows
from onerow.io.sources import Source
from onerow.sqlgen.schema import Schema, require_usable_names
from onerow.sqlgen.trees import Expr


class ClusterSource(Source):
    def __init__(self, session: Session, engine: Engine, rows: Expr, label: str, *, is_frame: bool = False) -> None:
        schema = Schema(engine.describe(rows), label)
        require_usable_names(schema.names, label)
        super().__init__(session, engine, schema, rows)
        self.is_frame = self._is_lazy = is_frame

    @property
    def may_change(self) -> bool:
        """Each query reads the files again, whereas a frame is computed once."""
        return super().may_change if self.is_frame else self._frozen is None

    def materialize(self) -> None:
        """Compute a frame once. One that samples, limits or draws random numbers would differ at each query."""
        if self._is_lazy and self._frozen is None:
            self.relation, self._is_lazy = self.engine.materialize(self.relation), False


def frame_source(frame: Any, session: Session) -> Source:
    return ClusterSource(session, *cluster.open_frame(frame, session), cluster.FRAME_LABEL, is_frame=True)


def file_source(place: str | os.PathLike[str], session: Session, only: list[DataFile] | None) -> Source:
    options, path, label = session.options, _absolute(os.fspath(place)), redacted(os.fspath(place))
    if given := next((name for name in ("in_place", "skip_lines") if options.get(name)), None):
        raise InputError(f"{label}: {flag(given)} cannot be used on files with --engine. Drop one of the two.")
    engine = cluster.engine_of(session)
    named = only[0].format if only else Format.of(Path(path), options.get("input_format"))
    format: FormatName = named.name if named else "parquet"
    if os.path.exists(path):  # otherwise only the cluster can see the files
        for file in only or list_files(path, format).files:
            session.inputs.watch(file.path or Path(path))
    rows = cluster.read(engine, path, [_absolute(file.label) for file in only or ()], format, label)
    source = ClusterSource(session, engine, rows, label)
    if format != "parquet":
        source.schema = Schema((replace(col, untyped=True) for col in source.schema), label)
    return source


class ClusterFolder(Destination):
    """A new folder, which the executors write. It is complete once it holds _SUCCESS."""

    def __init__(self, place: str, source: Source, options: OutputOptions) -> None:
        super().__init__(redacted(place), source, options)
        self.engine, self._format = cluster.engine_of(self.session), options.get("output_format", "parquet")
        partitions = [col.name for col in source.schema.pick(options.get("partition_by"), "--partition-by")]
        self._folder = cluster.Folder(self.engine, _absolute(place), self._format, partitions)
        if options.get("overwrite"):
            raise InputError(
                f"{self.label}: --overwrite would empty the folder before the new rows are ready. Name a new folder."
            )
        if self._folder.path.startswith(_absolute(source.label).rstrip("/") + "/"):
            raise InputError(f"{self.label}: this is the source or a part of it. Write somewhere else.")
        if "://" not in place:
            require_plain_files(self.label, [Path(self._folder.path)])
        if self._folder.exists():
            raise InputError(
                f"{self.label}: this already exists. Name a new folder. "
                "One that lacks _SUCCESS may be left from a run that stopped, and can then be deleted."
            )

    def prepare(self, rows: Rows) -> None:
        self._frame = self.engine.frame(self.session.moved(self._query(rows), rows.source.engine, self.engine))

    def publish(self) -> None:
        self._folder.write(self._frame)

    def write_counting(self, rows: Rows, where: Expr, totals: Expr) -> tuple[int, ...]:
        """Write the rows that meet a condition, and compute `totals`, a query of all the rows, in the same job."""
        self.session.inputs.require_unchanged()  # the files are read only once more
        return self._folder.write_counting(rows.relation, self._query(rows).expressions, where, totals)

    def _query(self, rows: Rows) -> Expr:
        return rows.typed() if self._format == "parquet" else rows.query()


def _absolute(place: str) -> str:
    """The cluster's working folder need not be ours."""
    return place if "://" in place else os.path.abspath(os.path.expanduser(place))
