"""A Spark frame as a source, and the files that a cluster reads and writes itself under --engine."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pyspark.errors import AnalysisException

from onerow.backends.session import Session
from onerow.backends.spark.client import SparkEngine, connect, database_on
from onerow.core.errors import InputError
from onerow.core.formats import Format
from onerow.core.locations import redacted
from onerow.core.options import OutputOptions, flag
from onerow.io.destinations.base import Destination
from onerow.io.files.file_set import DataFile
from onerow.io.rows import Rows
from onerow.io.sources import Source
from onerow.sqlgen.schema import Kind, Schema, require_usable_names
from onerow.sqlgen.trees import Expr, any_of, call, sql

_CSV = {"header": True, "escape": '"', "multiLine": True}
_READING_CSV = _CSV | {"mode": "FAILFAST", "enforceSchema": False, "unescapedQuoteHandling": "RAISE_ERROR"}
_WRITING_CSV = _CSV | {"ignoreLeadingWhiteSpace": False, "ignoreTrailingWhiteSpace": False}
_SEPARATORS = {"csv": ",", "tsv": "\t"}


class ClusterSource(Source):
    engine: SparkEngine

    def __init__(self, engine: SparkEngine, frame: Any, label: str) -> None:
        view = engine.view_of(frame)
        schema = Schema(engine.describe(view), label)
        require_usable_names(schema.names, label)
        super().__init__(engine.session, engine, schema, view)


class ClusterParquet(ClusterSource):
    """Each query reads the files again."""

    def __init__(self, engine: SparkEngine, scan: Any, label: str, path: str) -> None:
        super().__init__(engine, scan, label)
        self.scan, self.path = scan, path


class ClusterFrame(ClusterSource):
    """A caller's frame. Until it is settled, each query computes it again."""

    def __init__(self, engine: SparkEngine, frame: Any, label: str) -> None:
        with engine.translated():  # dropping a view of the very frame would drop its cache too
            super().__init__(engine, frame.where("TRUE"), label)
        self.is_frame, self._unsettled = True, frame

    def materialize(self) -> None:
        """One that samples, limits or draws random numbers would differ each time."""
        if self._unsettled is not None:
            self.settle_as(self.engine.view_of(self.engine.settled(self._unsettled)))

    def settle_as(self, copy: Expr) -> None:
        self.relation, self._unsettled = copy, None


def frame_source(frame: Any, session: Session) -> Source:
    if not hasattr(type(frame), "isStreaming") or frame.isStreaming:
        raise InputError("onerow reads a Spark DataFrame that is not a stream. Use to_spark(), or foreachBatch.")
    engine, label = database_on(frame.sparkSession, session).engine, "the Spark frame"
    require_usable_names(frame.columns, label)
    engine.gives_frames = True
    return ClusterFrame(engine, frame, label)


def file_source(place: str | os.PathLike[str], session: Session, only: list[DataFile] | None) -> Source:
    options, path, label = session.options, _full(os.fspath(place)), redacted(os.fspath(place))
    if given := next((name for name in ("in_place", "skip_lines") if options.get(name)), None):
        raise InputError(f"{label}: {flag(given)} cannot be used on files with --engine. Drop one of the two.")
    engine = _engine(session)
    named = only[0].format if only else Format.of(Path(path), options.get("input_format"))
    format = named.name if named else "parquet"
    reader, paths = engine.reader(), [_full(_unglobbed(file.label)) for file in only or ()]
    if only and Path(path).is_dir():
        reader = reader.option("basePath", path)
    if format == "parquet":
        with engine.translated():
            return ClusterParquet(engine, reader.option("mergeSchema", True).parquet(*paths or [path]), label, path)
    if format not in _SEPARATORS:  # Spark reads JSON's 1 and "1" as one value
        raise InputError(f"{label}: with --engine, onerow reads Parquet, CSV and TSV. Pass a Spark frame instead.")
    separator = options.get("delimiter", _SEPARATORS[format])
    with engine.translated():
        reader = reader.options(**_READING_CSV, sep=separator, encoding=options.get("encoding", "UTF-8"))
        # Whole, since Spark notices a ragged row only when it reads every column.
        source = ClusterSource(engine, engine.settled(reader.csv(paths or path)), label)
    _require_decoded(source)
    source.schema = Schema((replace(col, untyped=True) for col in source.schema), label)
    return source


class ClusterFolder(Destination):
    """A new folder, which the executors write. It is complete once it holds _SUCCESS."""

    def __init__(self, place: str, source: Source, options: OutputOptions) -> None:
        super().__init__(redacted(place), source, options)
        self.engine = _engine(self.session)
        self._path, self._format = _full(place), options.get("output_format", "parquet")
        self._partitions = [col.name for col in source.schema.pick(options.get("partition_by"), "--partition-by")]
        if options.get("overwrite"):
            raise InputError(f"{self.label}: Spark would empty the folder before it has the new rows. Name a new one.")
        if self._path.startswith(_full(source.label).rstrip("/") + "/"):
            raise InputError(f"{self.label}: this is the source or a part of it. Write somewhere else.")
        if self._exists():
            raise InputError(
                f"{self.label}: this already exists. Name a new folder. "
                "One that lacks _SUCCESS may be left from a run that stopped, and can then be deleted."
            )

    def _exists(self) -> bool:
        with self.engine.translated(), suppress(AnalysisException):
            return bool(self.engine.spark.read.format("binaryFile").load(_unglobbed(self._path)).schema)
        return False

    def query(self, rows: Rows) -> Expr:
        return rows.typed() if self._format == "parquet" else rows.query()

    def prepare(self, rows: Rows) -> None:
        self.frame = self.engine.frame(self.session.moved(self.query(rows), rows.source.engine, self.engine))

    def publish(self) -> None:
        # Spark's default is INT96, which other readers take for a time with no zone.
        self.engine.prefer("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS")
        with self.engine.translated():
            writer = self.frame.write.partitionBy(*self._partitions)
            if self._format in _SEPARATORS:
                writer.options(**_WRITING_CSV, sep=_SEPARATORS[self._format]).csv(self._path)
            else:
                writer.format(self._format.replace("jsonl", "json")).save(self._path)


def _engine(session: Session) -> SparkEngine:
    return connect(session.options["engine"], session).engine


def _full(place: str) -> str:
    """The JVM's working folder need not be ours."""
    return place if "://" in place else os.path.abspath(os.path.expanduser(place))


def _unglobbed(path: str) -> str:
    return re.sub(r"[][{}*?\\]", r"\\\g<0>", path)


def _require_decoded(source: Source) -> None:
    """Spark puts U+FFFD for bytes that it cannot decode, which would make different values equal."""
    spoilt = any_of(call("contains", col.ref, "\ufffd") for col in source.schema if col.kind is Kind.TEXT)
    if source.engine.fetch(sql("SELECT 1 FROM $rows AS r WHERE $spoilt LIMIT 1", rows=source.relation, spoilt=spoilt)):
        raise InputError(f"{source.label}: some bytes are not text in that encoding. Name another with --encoding.")
