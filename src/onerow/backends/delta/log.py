"""One version of a Delta table as its log describes it, and the commit that makes the next."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Schema, TableFeatures, Transaction
from deltalake.exceptions import DeltaError, TableNotFoundError
from deltalake.transaction import create_table_with_add_actions

from onerow.backends.delta.dialect import Field
from onerow.backends.delta.store import Disk, Store
from onerow.core.errors import EngineError
from onerow.core.locations import DELTA_LOG

_APPLICATION = "onerow"


@dataclass(frozen=True)
class Change:
    fields: list[Field]
    partition_by: list[str]
    actions: Sequence[Any]  # delta-rs's AddAction and RemoveAction
    overwrite: bool  # every earlier file goes, with no action of ours
    run: int  # whose side tables count from now on


class Log:
    def __init__(self, store: Store, label: str) -> None:
        self.store, self.label = store, label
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
        """Carried as a transaction identifier, which checkpoints keep when old commits are cleaned away."""
        with self.translated():
            return self._table.transaction_version(_APPLICATION) if self.exists else None

    def is_outdated(self) -> bool:
        following = self._table.version() + 1 if self.exists else 0
        with self.translated():
            names = self.store.names(DELTA_LOG)
        # A writer that was killed may have left a half-made commit, under a longer name.
        return any(re.fullmatch(r"\d{20}\.json", name) and int(name[:20]) >= following for name in names)

    def commit(self, change: Change) -> None:
        """Fails if anyone has committed since this version, since no retry is allowed."""
        schema = Schema.from_json(json.dumps({"type": "struct", "fields": change.fields}))
        carried = [Transaction(_APPLICATION, change.run)]
        properties = CommitProperties(max_commit_retries=0, app_transactions=carried)
        with self.translated():
            if self.exists:
                self._make_room(schema, change)
                mode = "overwrite" if change.overwrite else "append"
                self._table.create_write_transaction(
                    list(change.actions), mode, schema, change.partition_by, commit_properties=properties
                )
            else:
                create_table_with_add_actions(
                    self.store.uri,
                    schema,
                    list(change.actions),
                    "error",
                    change.partition_by,
                    commit_properties=properties,
                )

    def _make_room(self, schema: Any, change: Change) -> None:
        """delta-rs cannot add a feature or a column in a commit of files. These commits change no row."""
        checked = CommitProperties(max_commit_retries=0)
        if (
            '"timestamp_ntz"' in json.dumps([field["type"] for field in change.fields])
            and "timestampNtz" not in self.writer_features
        ):
            self._table.alter.add_feature(TableFeatures.TimestampWithoutTimezone, True, commit_properties=checked)
        if not change.overwrite and (added := schema.fields[len(self.fields) :]):
            self._table.alter.add_columns(added, commit_properties=checked)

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
        except (DeltaError, OSError, ValueError) as error:
            # delta-rs colours its messages, and may add a backtrace.
            cause = " ".join(re.sub(r"(?s)\x1b\[\d+m|\n\s+0: .*", "", str(error)).split())
            raise EngineError(f"{self.label}: {cause}. Check the table, and your access to it.") from error


def _arrow(rows: object) -> pa.Table:
    return pa.RecordBatchReader.from_stream(rows).read_all()  # pa.table would import pandas
