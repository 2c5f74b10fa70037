"""A caller's Spark frame, and the files that Spark's executors read and write."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import Any

from pyspark.errors import AnalysisException

from onerow.backends.session import Session
from onerow.backends.spark.client import SparkEngine, connect, database_on
from onerow.core.errors import InputError
from onerow.sqlgen.schema import require_usable_names
from onerow.sqlgen.trees import Expr, any_of, call, column, sql

FRAME_LABEL = "the Spark frame"
_CSV = {"header": True, "escape": '"', "multiLine": True}
_READING_CSV = _CSV | {"mode": "FAILFAST", "enforceSchema": False, "unescapedQuoteHandling": "RAISE_ERROR"}
_WRITING_CSV = _CSV | {"ignoreLeadingWhiteSpace": False, "ignoreTrailingWhiteSpace": False}
_SEPARATORS = {"csv": ",", "tsv": "\t"}
_METRICS_TIMEOUT_SECONDS = 60


def engine_of(session: Session) -> SparkEngine:
    return connect(session.options["engine"], session).engine


def open_frame(frame: Any, session: Session) -> tuple[SparkEngine, Expr]:
    if not hasattr(type(frame), "isStreaming") or frame.isStreaming:
        raise InputError("onerow reads a Spark DataFrame that is not a stream. Use to_spark(), or foreachBatch.")
    engine = database_on(frame.sparkSession, session).engine
    require_usable_names(frame.columns, FRAME_LABEL)
    engine.gives_frames = True
    with engine.translated():  # dropping a view of the frame itself would drop the caller's cache too
        return engine, engine.view_of(frame.where("TRUE"))


def read(engine: SparkEngine, path: str, only: Sequence[str], format: str, label: str) -> Expr:
    """The rows of the files at a path, or of `only` some of them."""
    options, paths = engine.session.options, [*map(_escape_glob, only)] or [path]
    if format != "parquet" and format not in _SEPARATORS:  # Spark reads JSON's 1 and "1" as one value
        raise InputError(f"{label}: with --engine, onerow reads Parquet, CSV and TSV. Pass a Spark frame instead.")
    with engine.translated():
        # A cluster may be set to skip files that it cannot read, which would lose their rows.
        reader = engine.spark.read.options(ignoreCorruptFiles=False, ignoreMissingFiles=False)
        if only and Path(path).is_dir():
            reader = reader.option("basePath", path)
        if format == "parquet":
            return engine.view_of(reader.option("mergeSchema", True).parquet(*paths))
        separator, encoding = options.get("delimiter", _SEPARATORS[format]), options.get("encoding", "UTF-8")
        # Read in full now, since Spark notices a ragged row only when it reads every column.
        frame = engine.checkpoint(reader.options(**_READING_CSV, sep=separator, encoding=encoding).csv(paths))
        rows, texts = engine.view_of(frame), [name for name, kind in frame.dtypes if kind == "string"]
    # Spark puts U+FFFD for bytes that it cannot decode, which would make different values equal.
    undecoded = any_of(call("contains", column(name), "\ufffd") for name in texts)
    if engine.fetch(sql("SELECT 1 FROM $rows AS r WHERE $undecoded LIMIT 1", rows=rows, undecoded=undecoded)):
        raise InputError(f"{label}: some bytes are not text in that encoding. Name another with --encoding.")
    return rows


@dataclass(frozen=True)
class Folder:
    engine: SparkEngine
    path: str
    format: str
    partition_by: Sequence[str]

    def exists(self) -> bool:
        with self.engine.translated(), suppress(AnalysisException):
            return bool(self.engine.spark.read.format("binaryFile").load(_escape_glob(self.path)).schema)
        return False

    def write(self, frame: Any) -> None:
        # Spark's default is INT96, which other readers take for a time with no zone.
        self.engine.prefer("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS")
        with self.engine.translated():
            writer = frame.write.partitionBy(*self.partition_by)
            if self.format in _SEPARATORS:
                writer.options(**_WRITING_CSV, sep=_SEPARATORS[self.format]).csv(self.path)
            else:
                writer.format(self.format.replace("jsonl", "json")).save(self.path)

    def write_counting(self, rows: Expr, values: Sequence[Expr], where: Expr, totals: Expr) -> tuple[int, ...]:
        """Write `values` of the rows that meet `where`. The same job computes `totals`, a query of all the rows."""
        engine, render = self.engine, self.engine.dialect.render
        package = "pyspark.sql.connect" if engine.is_remote else "pyspark.sql"
        observation = import_module(f"{package}.observation").Observation()
        parse = import_module(f"{package}.functions").expr
        frame, aggregates = engine.frame(rows), {f"n{at}": total for at, total in enumerate(totals.expressions)}
        with engine.translated(), engine.shuffles_sized_for(frame):
            observed = frame.observe(observation, *(parse(render(sum)).alias(name) for name, sum in aggregates.items()))
            self.write(observed.where(render(where)).selectExpr(*map(render, values)))
        # The metrics arrive in an event that a busy driver may drop, and PySpark would then wait for ever.
        metrics: dict[str, int] = {}
        waiter = Thread(target=lambda: metrics.update(observation.get), daemon=True)
        waiter.start()
        waiter.join(_METRICS_TIMEOUT_SECONDS)
        return tuple(metrics[name] for name in aggregates) if metrics else engine.one(totals)


def _escape_glob(path: str) -> str:
    return re.sub(r"[][{}*?\\]", r"\\\g<0>", path)
