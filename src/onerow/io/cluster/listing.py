"""Parquet files that a cluster reads more than once: a position for each row, and proof that no file has changed."""

from dataclasses import replace
from typing import Any

from pyspark.errors import AnalysisException

from onerow.backends.spark.client import CHANGED, SparkEngine
from onerow.io.rows import Rows
from onerow.sqlgen.trees import POSITION, Expr, call, column, sql, union_all

_ROW_BITS = 27  # which is also about as many bits as a driver with Spark's default memory can broadcast
_FILE_START = f"(xxhash64(_metadata.file_path) & -{1 << _ROW_BITS})"


class Listing:
    """The files at a path, as they are now."""

    def __init__(self, engine: SparkEngine, path: str) -> None:
        self._engine = engine
        with engine.translated():  # no content is read unless it is selected
            self._files = engine.reader().format("binaryFile").option("recursiveFileLookup", True).load(path)

    def positioned(self, scan: Any, count: int) -> Expr | None:
        """A scan of these files' `count` rows, with POSITION. None if two rows might have the same one."""
        if count > 1 << _ROW_BITS or "_metadata" in map(str.lower, scan.columns):
            return None
        with self._engine.translated():
            try:
                rows = scan.selectExpr("*", f"{_FILE_START} + _metadata.row_index AS {POSITION}")
            except AnalysisException:  # the session reads Parquet as a V2 source
                return None
            starts = self._files.selectExpr(_FILE_START).collect()
        return self._engine.view_of(rows) if len(set(starts)) == len(starts) else None

    def guarding(self, rows: Rows) -> Rows:
        """The same rows, whose last tasks fail if a file has changed."""
        # The metadata is from the listing, and the plain columns are from when a task runs.
        differs = "modificationTime <> _metadata.file_modification_time OR length <> _metadata.file_size"
        with self._engine.translated():
            changed = self._engine.view_of(self._files.where(differs).select("path"))
        failure = sql(
            "SELECT $nothing FROM $changed AS f WHERE $fail IS NULL",
            nothing=[None] * len(rows.schema.columns),
            changed=changed,
            fail=call("raise_error", call("concat", column("path"), f" {CHANGED}. Run again when it is at rest")),
        )
        return replace(rows, relation=union_all([rows.query(), failure]))
