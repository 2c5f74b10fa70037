"""Spark, through a classic session or Spark Connect."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import pyarrow as pa
from pyspark import errors
from pyspark.sql import SparkSession
from sqlglot import exp

from onerow.backends.base import Database, Engine
from onerow.backends.session import Session
from onerow.backends.spark import transfer
from onerow.backends.spark.catalog import SparkDatabase
from onerow.backends.spark.dialect import SPARK
from onerow.backends.spark.types import kind_of, spelt
from onerow.core.errors import EngineError, InputError, OnerowError
from onerow.core.locations import redacted, secrets_in
from onerow.core.logs import logged
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, sql

# What a statement means must not depend on the cluster's defaults.
_SETTINGS = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.ansi.enabled": "true",  # or a failed cast gives NULL, and an overflow wraps round
    "spark.sql.timestampType": "TIMESTAMP_LTZ",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.variable.substitute": "false",  # or ${env:HOME} in a user's text would be filled in
    "spark.sql.sources.partitionOverwriteMode": "STATIC",
    "spark.sql.sources.partitionColumnTypeInference.enabled": "false",  # or the folder zip=00501 would give 501
}
# Spark 3 refuses a date such as 0001-01-01 in Parquet until it is told the calendar. This one is Parquet's own.
_CALENDARS = [
    f"spark.sql.parquet.{kind}RebaseModeIn{way}" for kind in ("datetime", "int96") for way in ("Read", "Write")
]
_MAX_BROADCAST_ROWS = 2_000_000
_PARTITIONS = "spark.sql.shuffle.partitions"
_PARTITION_BYTES = 25 << 20  # of files, which may be well compressed; Spark joins small partitions but splits none
_UNKNOWN_SIZE = 1 << 62
_INPUT_ERRORS = (
    errors.AnalysisException,
    errors.ArithmeticException,
    errors.DateTimeException,
    errors.IllegalArgumentException,
    errors.SparkRuntimeException,
)
# An executor's error arrives as a plain SparkException, whatever its cause.
_BAD_DATA = (
    "non-nullable field|NOT_NULL|DELTA_VIOLATE|CAST_INVALID|CAST_OVERFLOW|MALFORMED_|CSV header|not a Parquet file|"
    "CANNOT_MERGE|Cannot change column type"
)


class SparkEngine(Engine):
    dialect = SPARK
    is_cluster = True

    def __init__(self, spark: Any, session: Session, address: str) -> None:
        self.spark, self.session = spark, session
        self.label = redacted(address) or "Spark"
        self.gives_frames = not address or "engine" in session.options
        self._address = address
        self.is_remote = ".connect." in type(spark).__module__
        self._views: dict[str, Any] = {}  # Connect frees a checkpoint once no one holds its frame
        self._counts: dict[Expr, int] = {}  # of the views whose rows have been counted
        with self.translated():
            # Only those that differ, since Connect warns each time that a deprecated one is set.
            changes = {name: value for name, value in _SETTINGS.items() if spark.conf.get(name) != value}
            self._previous = {name: spark.conf.get(name, None) for name in changes}
            session.cleanup.callback(self.close)
            for name, value in changes.items():
                spark.conf.set(name, value)
        for name in _CALENDARS:
            self.prefer(name, "CORRECTED")

    def prefer(self, name: str, value: str | int) -> None:
        """Set something for this run, unless the user has."""
        with self.translated():
            if self.spark.conf.get(name, None) is None:
                self._previous[name] = None
                self.spark.conf.set(name, value)

    def frame(self, query: Expr) -> Any:
        """A query as a frame, which has yet to run; any other statement runs now."""
        if isinstance(query, exp.Table):
            query = sql("SELECT * FROM $table", table=query)
        with logged(self.label, statement := self.dialect.render(query)), self.translated():
            return self.spark.sql(statement)

    def run(self, command: str, *tables: Expr) -> list[Any]:
        """A constant command that SQLGlot has no tree for, with {} for each name."""
        with self.translated():
            return list(self.spark.sql(command.format(*map(self.dialect.render, tables))).collect())

    def fetch(self, query: Expr) -> list[tuple[Any, ...]]:
        frame = self.frame(query)
        with self.translated():
            return transfer.fetched(frame)

    def execute(self, statement: Expr) -> None:
        self.frame(statement)

    def describe(self, query: Expr) -> list[Column]:
        with self.translated():
            natives = [(col.name, spelt(col.dataType)) for col in self.frame(query).schema]
        return [Column(name, kind_of(native), native) for name, native in natives]

    @contextmanager
    def batches(self, query: Expr) -> Iterator[pa.RecordBatchReader]:
        yield transfer.streamed(self, query)

    def stage(self, rows: pa.RecordBatchReader) -> exp.Table:
        return self.view_of(transfer.uploaded(self, rows))

    def fill(self, temporary: exp.Table, query: Expr) -> None:
        rows = self.frame(query)
        with self.translated():
            with self.shuffles_sized_for(rows) if query.find(exp.Window) else nullcontext():
                rows = self.checkpoint(rows)
            if [kind for _, kind in rows.dtypes] == ["bigint"]:
                self._counts[temporary] = rows.count()
                # Spark does not know a checkpoint's size, and would shuffle a whole table to meet a few hashes.
                rows = rows.hint("broadcast") if self._counts[temporary] <= _MAX_BROADCAST_ROWS else rows
        self.view_of(rows, temporary)

    def count(self, rows: Expr) -> int:
        return self._counts[rows] if rows in self._counts else super().count(rows)

    def checkpoint(self, frame: Any) -> Any:
        """A frame's rows, kept on the executors. A cache would be computed again once its tables had changed."""
        with self.translated(), _as_active(self.spark) if self.is_remote else nullcontext():
            return frame.localCheckpoint()

    @contextmanager
    def shuffles_sized_for(self, frame: Any) -> Iterator[None]:
        """Spark's 200 partitions are slow for a gigabyte and spill for a terabyte. A number set by the user is kept."""
        if self.is_remote or self.spark.conf.get(_PARTITIONS, None) or not (size := _file_bytes(frame)):
            yield
            return
        cores = self.spark.sparkContext.defaultParallelism
        self.spark.conf.set(_PARTITIONS, cores * (1 + size // (cores * _PARTITION_BYTES)))
        try:
            yield
        finally:
            self.spark.conf.unset(_PARTITIONS)

    def view_of(self, frame: Any, view: exp.Table | None = None) -> exp.Table:
        view = view or self.temporary("frame")
        self._views[view.name] = frame
        with self.translated():
            frame.createTempView(view.name)
        return view

    def own_frame(self, query: Expr) -> Any:
        if not self.gives_frames:
            return None
        # Connect reads a query only when it runs, by which time our views and settings are gone.
        return self.checkpoint(self.frame(query)) if self.is_remote else self.frame(query)

    def transaction(self) -> nullcontext[None]:
        return nullcontext()  # the journal in SparkDatabase.apply takes its place

    def close(self) -> None:
        """Leave the session as it was found."""
        with suppress(OnerowError), self.translated():
            for name, value in self._previous.items():
                self.spark.conf.unset(name) if value is None else self.spark.conf.set(name, value)
            while self._views:
                self.spark.catalog.dropTempView(self._views.popitem()[0])

    def translated(self) -> AbstractContextManager[None]:
        return _translated(self._address)


def connect(address: str, session: Session, *, write: bool = False) -> SparkDatabase:
    scheme, _, master = address.partition("://")
    if scheme.lower() not in ("spark", "sc") or not master:
        raise InputError(f"{redacted(address)}: name Spark as spark://local[2], spark://HOST:7077 or sc://HOST:15002.")
    if isinstance(known := session.databases.get(address), SparkDatabase):
        return known
    with _translated(address):
        spark = _remote(address, session) if scheme.lower() == "sc" else _classic(master)
    database = session.databases[address] = database_on(spark, session, address)
    return database


def borrow(connection: Any, session: Session) -> Database:
    if not hasattr(connection, "createDataFrame"):
        raise InputError(f"The connection is a {type(connection).__name__}. Pass a SparkSession.")
    return database_on(connection, session)


def database_on(spark: Any, session: Session, address: str = "") -> SparkDatabase:
    """One for each Spark session, however it is named, so that rows never leave the cluster to reach it."""
    key = f"Spark session {id(spark)}"
    if key not in session.databases:
        session.databases[key] = SparkDatabase(SparkEngine(spark, session, address))
    database = session.databases[key]
    assert isinstance(database, SparkDatabase)
    return database


def _file_bytes(frame: Any) -> int | None:
    """The size of a frame's input, if that is one set of files. Spark only guesses at other sizes."""
    leaves = frame._jdf.queryExecution().optimizedPlan().collectLeaves()
    size = int(str(leaves.head().stats().sizeInBytes()))
    return size if leaves.size() == 1 and size < _UNKNOWN_SIZE and frame.inputFiles() else None


def _classic(master: str) -> Any:
    master = f"spark://{master}" if re.fullmatch(r"[^/]*:\d+", master) else master
    if running := SparkSession.getActiveSession():
        if (other := running.conf.get("spark.master", None)) != master:
            raise InputError(
                f"This process already runs Spark on {other}, not {master}. Name that, or pass connection=."
            )
        return running
    if master.startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    # The JVM prints its progress bar among our reports.
    builder = SparkSession.builder.master(master).appName("onerow").config("spark.ui.showConsoleProgress", "false")
    return builder.config("spark.log.level", "OFF").getOrCreate()


def _remote(address: str, session: Session) -> Any:
    from pyspark.sql.connect.session import SparkSession as RemoteSession

    spark = RemoteSession.builder.remote(address).create()
    if "engine" not in session.options:  # under which the caller is given a frame that needs it
        session.cleanup.callback(spark.stop)
    return spark


@contextmanager
def _as_active(remote: Any) -> Iterator[None]:
    """Connect's client gives a checkpoint to the thread's active session, whichever session made it."""
    thread = type(remote)._active_session
    other, thread.session = getattr(thread, "session", None), remote
    try:
        yield
    finally:
        thread.session = other


@contextmanager
def _translated(address: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if type(error).__module__.partition(".")[0] not in ("pyspark", "py4j", "grpc"):
            raise
        raise _explained(error, address) from None  # the client's own text may hold the token


def _explained(error: Exception, address: str) -> OnerowError:
    text = str(error).strip()
    # Java gives the first cause last, and Spark adds the plan and the statement after the first line.
    causes = re.findall(r"^(?:Caused by)?: [\w.$]+: (.+)", text, re.MULTILINE)
    cause = causes[-1] if causes else text.partition("\n")[0] or type(error).__name__
    cause = re.sub(r"(;? line \d+ pos \d+;?|\s*SQLSTATE: \w+;?)", "", cause)
    for secret in secrets_in(address):
        cause = cause.replace(secret, "***")
    message = f"{redacted(address) or 'Spark'}: {cause.rstrip('.')}."
    if "JAVA_GATEWAY_EXITED" in cause:
        return InputError(f"{message} Spark needs Java 17 or later: install it, or set JAVA_HOME.")
    if isinstance(error, _INPUT_ERRORS) or re.search(_BAD_DATA, text):
        return InputError(message)
    return EngineError(f"{message} The target is as before or as after this run; run again to finish.")
