"""One snapshot of an Iceberg table, as its catalog describes it."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from pyiceberg.catalog import Catalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation, Snapshot, ancestors_of

from onerow.backends.iceberg.dialect import RUN_PROPERTY
from onerow.backends.iceberg.store import open_store
from onerow.backends.lakehouse.dialect import Field
from onerow.backends.lakehouse.log import TableLog
from onerow.backends.lakehouse.store import OWN_FOLDER
from onerow.backends.session import Session
from onerow.core.errors import EngineError, InputError, OnerowError

USE_SPARK = "Reach this table through Spark, with spark:// or sc://."


class Log(TableLog):
    """Its `version` is the snapshot's id, time and count of rows."""

    table: Table

    def __init__(self, catalog: Catalog, identifier: tuple[str, ...], label: str, session: Session) -> None:
        self.catalog, self.identifier, self.label, self._session = catalog, identifier, label, session
        self.fields, self.partition_by, self.version, self.may_still_commit = [], [], None, False
        self.next_snapshot: int | None = None
        table = self._latest()
        self.exists, self._mark = table is not None, _mark(table)
        if table is not None:
            self.use(table)
            self.fields, self.version = fields_of(table.schema()), version_of(table.current_snapshot())
            self.partition_by = [part.name for part in table.spec().fields]

    def use(self, table: Table) -> None:
        """A table that is being created has a location only once the catalog has staged it."""
        self.table, self.store = table, open_store(table, self._session)
        # A new table gets the location of a renamed or dropped one of its name.
        self.own_folder = f"{OWN_FOLDER}/{table.metadata.table_uuid}"

    def run(self) -> int | None:
        """It is in a property, which outlasts the snapshot. A copy of another table's properties does not count."""
        folder, _, run = self.table.properties.get(RUN_PROPERTY, "").rpartition("/") if self.exists else ("", "", "")
        return int(run) if folder == self.own_folder else None

    def is_outdated(self) -> bool:
        return _mark(self._latest()) != self._mark

    def has_committed(self, run: int) -> bool:
        table = self._latest()
        return table is not None and table.snapshot_by_id(self.next_snapshot) is not None

    def descends_from(self, version: list[int]) -> bool:
        if self.version is None:
            return False
        snapshot_id, time, rows = version
        later = []
        for snapshot in ancestors_of(self.table.current_snapshot(), self.table.metadata):
            if snapshot.snapshot_id == snapshot_id:
                break
            later.append(snapshot)
        else:  # that snapshot has expired, or was rolled back
            if later[-1].timestamp_ms <= time:
                return False
        return not (rows and any(map(_starts_afresh, later)))

    def translated(self) -> AbstractContextManager[None]:
        return translated(self.label)

    def _latest(self) -> Table | None:
        with self.translated(), suppress(NoSuchTableError, NoSuchNamespaceError):
            return self.catalog.load_table(self.identifier)
        return None


@contextmanager
def translated(label: str) -> Iterator[None]:
    try:
        yield
    except OnerowError:
        raise
    except Exception as error:  # each kind of catalog and of storage lets its own driver's errors through
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        if "equality deletes" in cause:
            raise InputError(
                f"{label}: it has equality delete files, which PyIceberg cannot apply. {USE_SPARK} Or compact it there "
                "with rewrite_data_files."
            ) from error
        raise EngineError(f"{label}: {cause}. Check the catalog, the table, and your access to them.") from error


def fields_of(schema: Schema) -> list[Field]:
    return list(json.loads(schema.model_dump_json())["fields"])


def version_of(snapshot: Snapshot | None) -> list[int] | None:
    return snapshot and [snapshot.snapshot_id, snapshot.timestamp_ms, _count(snapshot, "total-records")]


def _mark(table: Table | None) -> object:
    """What must not change between a run's reading and its commit."""
    metadata = table and table.metadata
    return metadata and (metadata.table_uuid, metadata.current_snapshot_id, metadata.current_schema_id)


def _starts_afresh(snapshot: Snapshot) -> bool:
    """Whether no earlier row is left. An overwrite of every file need not say so, since an UPDATE makes one too."""
    summary, total = snapshot.summary, _count(snapshot, "total-records")
    only_adds = summary is not None and (summary.operation is Operation.APPEND or summary["replace-partitions"])
    return total == 0 or (bool(only_adds) and total > 0 and total == _count(snapshot, "added-records"))


def _count(snapshot: Snapshot, name: str) -> int:
    """-1 if the writer left it out."""
    return int((snapshot.summary and snapshot.summary[name]) or -1)
