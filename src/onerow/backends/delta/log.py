"""One version of a Delta table as its log describes it, and the delta-rs write that makes the next."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Schema, Transaction, write_deltalake
from deltalake.exceptions import DeltaError, TableNotFoundError

from onerow.backends.delta.dialect import IS_NEW, match_name
from onerow.backends.delta.history import descends_from
from onerow.backends.lakehouse.dialect import Field
from onerow.backends.lakehouse.files import conformed
from onerow.backends.lakehouse.log import TableLog
from onerow.backends.lakehouse.store import Disk, Store
from onerow.core.errors import EngineError, InputError
from onerow.core.locations import DELTA_LOG

RUN_KEY = "onerow"  # a run's id is the version of this application's transaction, and this key of the commit info
_BROKEN_RULE = "failed validation check|non-nullable"
_UNMATCHED = "_onerow_unmatched"
_EXACT_STATISTICS = ("string", "long", "integer", "short", "byte", "date", "timestamp", "timestamp_ntz")


@dataclass(frozen=True)
class Write:
    """With `match_on`, each of `rows` is either new, or holds the values of the stored rows to delete."""

    run: int
    fields: list[Field]
    partition_by: list[str]
    rows: pa.RecordBatchReader
    overwrite: bool
    predicate: str | None  # limits an overwrite to some partitions
    match_on: list[Field]


class Log(TableLog):
    version: int

    def __init__(self, store: Store, label: str) -> None:
        self.store, self.label, self.version, self.table_id = store, label, -1, ""
        self.may_still_commit = not isinstance(store, Disk)
        self.fields: list[Field] = []
        self.partition_by: list[str] = []
        self.settings: dict[str, str] = {}
        self.reader_features: set[str] = set()
        self.writer_features: set[str] = set()
        with self.translated():
            self._table = self._latest()
            self.exists = self._table is not None
            if self._table is not None:
                metadata, protocol = self._table.metadata(), self._table.protocol()
                self.version, self.table_id = self._table.version(), metadata.id
                self.fields = json.loads(self._table.schema().to_json())["fields"]
                self.partition_by, self.settings = metadata.partition_columns, metadata.configuration
                self.reader_features = set(protocol.reader_features or ())
                self.writer_features = set(protocol.writer_features or ())

    def files(self) -> pa.Table:
        with self.translated():
            return _arrow(self._table.get_add_actions())

    def deletion_vectors(self) -> pa.Table:
        with self.translated():
            return _arrow(self._table.deletion_vectors())

    def run(self) -> int | None:
        """The latest run's id. Checkpoints keep it, unless the table lets transaction ids expire."""
        with self.translated():
            return self._table.transaction_version(RUN_KEY) if self.exists else None

    def commit_info(self, version: int) -> dict[str, Any] | None:
        """None if log clean-up has removed that commit."""
        with self.translated(), suppress(FileNotFoundError):
            lines = self.store.read(f"{DELTA_LOG}/{version:020}.json").splitlines()
            return next((json.loads(line).get("commitInfo", {}) for line in lines if b'"commitInfo"' in line), {})
        return None

    def has_committed(self, run: int) -> bool:
        return (self.commit_info(self.version + 1) or {}).get(RUN_KEY) == str(run)

    def descends_from(self, version: int) -> bool:
        return descends_from(version, self.version, self.commit_info)

    def is_outdated(self) -> bool:
        with self.translated():
            names = self.store.names(DELTA_LOG)
        # A writer that was killed may have left a half-made commit, under a longer name.
        return any(re.fullmatch(r"\d{20}\.json", name) and int(name[:20]) > self.version for name in names)

    def add_columns(self, fields: list[Field]) -> None:
        """In a commit of its own, which changes no row."""
        with self.translated():
            self._table.alter.add_columns(_schema(fields).fields, commit_properties=CommitProperties(None, 0))
        self.version, self.fields = self.version + 1, self.fields + fields

    def commit(self, write: Write) -> int | None:
        """Returns how many rows a merge deleted. No retry is allowed, so it fails if anyone has committed first."""
        properties = CommitProperties({RUN_KEY: str(write.run)}, 0, [Transaction(RUN_KEY, write.run)])
        evolves = self.exists and write.fields != self.fields
        with self.translated():
            rows = _with_table_types(write, replaces_schema=evolves and write.overwrite)
            if write.match_on:
                return self._merge(rows, write, evolves, properties)
            write_deltalake(
                self._table or self.store.uri,
                rows,
                partition_by=write.partition_by or None,
                mode=("overwrite" if write.overwrite else "append") if self.exists else "error",
                schema_mode=("overwrite" if write.overwrite else "merge") if evolves else None,
                predicate=write.predicate,
                commit_properties=properties,
            )
        return None

    def _merge(self, rows: pa.RecordBatchReader, write: Write, evolves: bool, properties: CommitProperties) -> int:
        values = {quoted(field["name"]): f"b.{quoted(field['name'])}" for field in write.fields}
        # A merge gives its counts only after it commits, so a row to delete that matches nothing must fail before.
        first = quoted(write.match_on[0]["name"])
        failure = f"CASE WHEN CAST(concat('{_UNMATCHED}', b.{IS_NEW}) AS INT) = 0 THEN b.{first} END"
        metrics = (
            self._table.merge(rows, _matches(write), "b", "t", merge_schema=evolves, commit_properties=properties)
            .when_matched_delete()
            .when_not_matched_insert(values, f"b.{IS_NEW}")
            .when_not_matched_insert(values | {first: failure})
            .execute()
        )
        return int(metrics["num_target_rows_deleted"])

    def _latest(self) -> Any:
        # delta-rs would make the folder, or fail, where it is missing.
        if isinstance(self.store, Disk) and not self.store.names(DELTA_LOG):
            return None
        try:
            return DeltaTable(self.store.uri)
        except TableNotFoundError:
            return None

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if type(error) is not Exception and not isinstance(error, DeltaError | OSError | ValueError):
                raise  # delta-rs raises a bare Exception for Arrow's errors
            # It colours its messages, and may add a backtrace or a preview of the rows.
            noise = r"(?s)\x1b\[\d+m|\n\s+0: .*|Preview of .*|Generic DeltaTable error: |External error: "
            cause = " ".join(re.sub(noise, "", str(error)).split())
            if _UNMATCHED in cause:
                raise InputError(
                    f"{self.label}: delta-rs and DuckDB read a stored value differently, as they do a timestamp with "
                    "nanoseconds. Nothing was written. Have Spark or delta-rs rewrite the table, and run again."
                ) from error
            if re.search(_BROKEN_RULE, cause):
                raise InputError(f"{self.label}: {cause}. Nothing was written; correct the data.") from error
            raise EngineError(f"{self.label}: {cause}. Check the table, and your access to it.") from error


def _matches(write: Write) -> str:
    """The merge condition. delta-rs joins on the first test of each column, and skips files by the second."""
    tests = [f"NOT b.{IS_NEW}"]
    for place, field in enumerate(write.match_on):
        stored, given = f"t.{quoted(field['name'])}", f"b.{match_name(place)}"
        is_partition, value, is_null = field["name"] in write.partition_by, stored, f"{stored} IS NULL"
        if is_partition and field["type"] == "string":  # empty text means NULL there, but a merge reads it as text
            value, is_null = f"nullif({stored}, '')", f"{is_null} OR {stored} = ''"
        tests.append(f"({value} IS NOT DISTINCT FROM {given})")
        if is_partition or field["type"] in _EXACT_STATISTICS:
            tests.append(f"({stored} = {given} OR {is_null})")
    return " AND ".join(tests)


def _with_table_types(write: Write, *, replaces_schema: bool) -> pa.RecordBatchReader:
    table = pa.schema(_schema(write.fields).to_arrow())
    types = {field.name: field.type for field in table}
    if write.match_on:
        types |= {match_name(place): types[field["name"]] for place, field in enumerate(write.match_on)}
        types[IS_NEW] = pa.bool_()
    schema = table if replaces_schema else pa.schema(types)
    return pa.RecordBatchReader.from_batches(schema, (conformed(batch, schema) for batch in write.rows))


def _schema(fields: list[Field]) -> Any:
    return Schema.from_json(json.dumps({"type": "struct", "fields": fields}))


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _arrow(rows: object) -> pa.Table:
    return pa.RecordBatchReader.from_stream(rows).read_all()  # pa.table would import pandas
