"""Turns the draft of a table into one snapshot, in which each file that loses a row is replaced."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from pyiceberg.catalog import MetastoreCatalog
from pyiceberg.exceptions import CommitFailedException, NamespaceAlreadyExistsError, TableAlreadyExistsError
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Transaction
from pyiceberg.table.update import AddSchemaUpdate, AssertCurrentSchemaId, SetCurrentSchemaUpdate
from pyiceberg.transforms import IdentityTransform

from onerow.backends.iceberg.dialect import ICEBERG, NO_ID, RUN_PROPERTY
from onerow.backends.iceberg.log import Log, version_of
from onerow.backends.iceberg.scan import TableFiles
from onerow.backends.iceberg.write import data_files
from onerow.backends.lakehouse.dialect import Field
from onerow.backends.lakehouse.draft import Draft
from onerow.backends.lakehouse.engine import LakehouseEngine
from onerow.backends.lakehouse.sides import SideTables, conflict
from onerow.core.errors import InputError, listed


class _Transaction(Transaction):  # type: ignore[misc]
    _staged: tuple[object, Any] = (None, None)

    def _register_snapshot_producer(self, producer: object) -> None:
        """With one, PyIceberg would repeat a failed commit on top of the other writer's snapshot."""

    def _build_partition_predicate(self, **partitions: object) -> AlwaysTrue:
        """Look for the removed files in every manifest, since a predicate cannot name a partition that is NaN."""
        return AlwaysTrue()

    @property
    def table_metadata(self) -> Any:
        """PyIceberg would copy the table's whole history at each of a commit's many uses of this."""
        if self._staged[0] is not self._updates:
            self._staged = self._updates, super().table_metadata
        return self._staged[1]


def commit(
    engine: LakehouseEngine, log: Log, draft: Draft, sides: SideTables, checks: Sequence[Callable[[], None]]
) -> None:
    """Even a run that changes only the state makes a snapshot, since that is what two writers collide on."""
    files = draft.files.data_files if isinstance(draft.files, TableFiles) else []
    rewritten = draft.numbers if draft.overwrites else list(draft.deleted_by_file())
    removed = files if draft.overwrites else [files[number] for number in rewritten]
    like = draft.files.all[0].path if draft.files and files else None
    with log.translated():
        transaction = _altering(log, draft) if log.exists else _creating(log, draft)
        log.store.create()
        update = transaction.update_snapshot()
        with log.store.writing_like(like), update.overwrite() if removed else update.fast_append() as snapshot:
            for file in removed:
                snapshot.delete_data_file(file)
            with engine.batches(draft.rows(rewritten)) as rows:
                for file in data_files(log.label, log.table.io, transaction.table_metadata, rows):
                    snapshot.append_data_file(file)
        if sides.drafts or sides.drops_table or log.run():
            transaction.set_properties({RUN_PROPERTY: f"{log.own_folder}/{sides.next_run}"})
    for check in checks:
        check()
    log.next_snapshot = snapshot.snapshot_id
    version = version_of(transaction.table_metadata.current_snapshot())
    with sides.committing(version, like), log.translated(), log.store.writing_like(like):
        log.may_still_commit = True
        try:
            transaction.commit_transaction()
        except (CommitFailedException, TableAlreadyExistsError) as error:
            log.may_still_commit = False
            raise conflict(log.label) from error


def _creating(log: Log, draft: Draft) -> Transaction:
    if any(re.search(r"[/\\?#]|^\.*$", part) for part in log.identifier):
        raise InputError(f"{log.label}: its name becomes a folder's, so it cannot have /, \\, ? or #. Choose another.")
    schema = Schema.model_validate({"fields": _numbered(draft.fields, count(1))})
    columns = {field.name: field for field in schema.fields}
    for name in draft.partition_by:
        if not (of := columns[name].field_type).is_primitive or str(of) in ("float", "double"):
            raise InputError(f"{log.label}: --partition-by cannot take {name}, which holds floats or nested values.")
    parts = enumerate(draft.partition_by, 1000)  # where the ids of partition fields start
    spec = PartitionSpec(*(PartitionField(columns[name].field_id, at, IdentityTransform(), name) for at, name in parts))
    if not log.catalog.namespace_exists(log.identifier[:-1]):
        with suppress(NamespaceAlreadyExistsError):
            log.catalog.create_namespace(log.identifier[:-1])
    # A SQL catalog stages a table in a nested namespace only under that namespace's dotted name.
    dotted = (".".join(log.identifier[:-1]), log.identifier[-1])
    identifier = dotted if isinstance(log.catalog, MetastoreCatalog) else log.identifier
    transaction = log.catalog.create_table_transaction(identifier, schema, partition_spec=spec)
    log.use(transaction._table)
    return transaction


def _altering(log: Log, draft: Draft) -> Transaction:
    metadata, transaction = log.table.metadata, _Transaction(log.table)
    if draft.partition_by != log.partition_by:
        raise InputError(
            f"{log.label}: it is partitioned by {listed(log.partition_by) or 'nothing'}, which onerow does not change. "
            "Name a new table, or change its partition spec first."
        )
    updates: tuple[Any, ...] = ()
    if draft.fields != log.fields:
        updates = (AddSchemaUpdate(schema=_evolved(log, draft.fields)), SetCurrentSchemaUpdate(schema_id=-1))
    return transaction._stage(updates, (AssertCurrentSchemaId(current_schema_id=metadata.current_schema_id),))


def _evolved(log: Log, fields: list[Field]) -> Schema:
    """A column keeps its id if the old files can be read as its new type. Otherwise the draft has rewritten them."""
    metadata, stored = log.table.metadata, {field["name"]: field for field in log.fields}

    def with_id(field: Field) -> Field:
        old = stored.get(field["name"])
        return field | {"id": old["id"] if old and ICEBERG.evolves(old["type"], field["type"]) else NO_ID}

    fields = _numbered([*map(with_id, fields)], count(metadata.last_column_id + 1))
    old, new = metadata.schema(), Schema.model_validate({"fields": fields})
    sources = {
        part.source_id for layout in [*metadata.partition_specs, *metadata.sort_orders] for part in layout.fields
    }
    if lost := sorted(map(old.find_column_name, (sources & old.field_ids) - new.field_ids)):
        raise InputError(
            f"{log.label}: it is partitioned or sorted by {listed(lost)}, which Iceberg cannot drop or give that type. "
            "Pass --types to read the column as it is stored, or name a new table."
        )
    required = {new.find_column_name(at): at for at in new.field_ids if new.find_field(at).required}
    identifiers = [required.get(name) for name in old.identifier_field_names()]
    schema_id = max(schema.schema_id for schema in metadata.schemas) + 1
    return Schema(*new.fields, schema_id=schema_id, identifier_field_ids=identifiers if all(identifiers) else [])


def _numbered(part: Any, ids: Iterator[int]) -> Any:
    """A part of a JSON schema, with an id for whatever lacks one."""
    if isinstance(part, list):
        return [_numbered(item, ids) for item in part]
    if isinstance(part, dict):
        return {key: next(ids) if value == NO_ID else _numbered(value, ids) for key, value in part.items()}
    return part
