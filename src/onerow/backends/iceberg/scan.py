"""The files of a snapshot, read by field id, with their statistics and position deletes.

https://iceberg.apache.org/spec/#column-projection
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.conversions import from_bytes
from pyiceberg.io.pyarrow import _read_all_delete_files, pyarrow_to_schema, schema_to_pyarrow
from pyiceberg.manifest import DataFile, FileFormat
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import NestedField
from pyiceberg.utils.concurrent import ExecutorFactory
from sqlglot import exp

from onerow.backends.iceberg.dialect import ICEBERG
from onerow.backends.iceberg.log import USE_SPARK, Log, fields_of
from onerow.backends.iceberg.store import plain_path
from onerow.backends.lakehouse.dialect import ADDRESS, PLACE_BITS, Field
from onerow.backends.lakehouse.engine import LakehouseEngine
from onerow.backends.lakehouse.files import File, Files, without
from onerow.backends.lakehouse.pruning import BOUNDED, overlapping
from onerow.core.errors import InputError
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, alias, call, cast, column, name, sql, struct, union_all


class TableFiles(Files):
    def __init__(self, engine: LakehouseEngine, log: Log) -> None:
        self._log, self._table = log, log.table
        self._columns = {field.name: field for field in log.table.schema().fields}
        self._schemas: dict[int, str] = {}  # each file's own, as JSON, once its footer has been read
        with log.translated():
            self._tasks = list(log.table.scan().plan_files())
        self.data_files = [task.file for task in self._tasks]
        if other := next((file for file in self.data_files if file.file_format != FileFormat.PARQUET), None):
            raise InputError(
                f"{log.label}: it has {other.file_format.name} files, and onerow reads Parquet. {USE_SPARK}"
            )
        files = [
            File(plain_path(file.file_path), file.file_size_in_bytes, file.record_count, bool(task.delete_files))
            for file, task in zip(self.data_files, self._tasks, strict=True)
        ]
        super().__init__(engine, log.store, log.fields, files)

    def near(self, rows: Expr, columns: Sequence[Column]) -> list[int]:
        ranged = {col.name: col for col in columns if col.kind in BOUNDED and col.name in self._columns}
        if len(self.all) < 2 or not ranged:
            return super().near(rows, columns)
        with self._log.translated():
            by_column = [self._statistics(self._columns[label]) for label in ranged]
        facts = [pa.StructArray.from_arrays(part, list(ranged)) for part in zip(*by_column, strict=True)]
        table = pa.Table.from_arrays([*facts, pa.arange(0, len(self.all))], ["min", "max", "null_count", "number"])
        return overlapping(self._engine, self._engine.view_of(table), rows, [], ranged)

    def _statistics(self, field: NestedField) -> tuple[pa.Array, pa.Array, pa.Array]:
        """Each file's least and greatest value, and its count of NULLs. Any of them may be unknown."""
        of = schema_to_pyarrow(field.field_type)

        def bound(file: DataFile, bounds: dict[int, bytes] | None) -> object:
            encoded = (bounds or {}).get(field.field_id)
            if encoded is None or (pa.types.is_timestamp(of) and len(encoded) < 8):  # it was once a date
                return self._partition_value(file, field)
            return from_bytes(field.field_type, encoded)

        return (
            pa.array([bound(file, file.lower_bounds) for file in self.data_files], of),
            pa.array([bound(file, file.upper_bounds) for file in self.data_files], of),
            pa.array([(file.null_value_counts or {}).get(field.field_id) for file in self.data_files], pa.int64()),
        )

    def _partition_value(self, file: DataFile, field: NestedField, default: object = None) -> object:
        for place, part in enumerate(self._table.specs()[file.spec_id].fields):
            if part.source_id == field.field_id and isinstance(part.transform, IdentityTransform):
                return file.partition[place]
        return default

    def _scan(self, numbers: Sequence[int]) -> Expr:
        unread, by_schema = [number for number in numbers if number not in self._schemas], defaultdict(list)
        with self._log.translated():
            self._schemas.update(zip(unread, ExecutorFactory.get_or_create().map(self._schema, unread), strict=True))
            for number in numbers:
                by_schema[self._schemas[number]].append(number)
            rows = union_all([self._alike(group, json.loads(schema)) for schema, group in by_schema.items()])
            return without(rows, self._deleted) if any(self.all[number].has_deletions for number in numbers) else rows

    def _schema(self, number: int) -> str:
        with self._table.io.new_input(self.data_files[number].file_path).open() as file:
            schema = pq.ParquetFile(file, coerce_int96_timestamp_unit="us").schema_arrow
        return json.dumps(fields_of(pyarrow_to_schema(schema, self._table.name_mapping(), format_version=3)))

    def _alike(self, numbers: list[int], found: list[Field]) -> Expr:
        """Files with one schema. A column that they lack has their partition's value, or its initial default."""
        wanted = {field["id"]: field for field in self.fields}
        kept = {field["name"]: field for field in found if field["id"] in wanted} or {found[0]["name"]: found[0]}
        rows = self._parquet(numbers, {label: field | {"name": str(field["id"])} for label, field in kept.items()})
        types, constants, values = {field["id"]: field["type"] for field in found}, {}, []
        for label, field in self._columns.items():
            key = str(field.field_id)
            if field.field_id in types:
                value = _projected(column(key, "d"), types[field.field_id], wanted[field.field_id]["type"], label)
            else:
                given = [self._partition_value(self.data_files[n], field, field.initial_default) for n in numbers]
                value = cast(None, ICEBERG.native_of(wanted[field.field_id]))
                if any(one is not None for one in given):
                    constants[key], value = pa.array(given, schema_to_pyarrow(field.field_type)), column(key, "f")
            values.append(alias(value, label))
        template = "SELECT $values, d._onerow_address FROM $rows AS d"
        if not constants:
            return sql(template, values=values, rows=rows)
        facts = self._engine.view_of(pa.table(constants | {"place": pa.arange(0, len(numbers))}))
        return sql(template + " JOIN $facts AS f ON f.place = d._onerow_place", values=values, rows=rows, facts=facts)

    @cached_property
    def _deleted(self) -> Expr:
        positions = _read_all_delete_files(self._table.io, self._tasks)
        addresses = [
            chunk.to_numpy() + (number << PLACE_BITS)
            for number, file in enumerate(self.data_files)
            for deleted in positions.get(file.file_path, [])
            for chunk in deleted.chunks
        ]
        return self._engine.view_of(pa.table({ADDRESS: pa.chunked_array(addresses, pa.int64())}))


def _projected(value: Expr, found: Any, wanted: Any, label: str) -> Expr:
    """A value of the type that a file has, as one of the type that the table has now."""
    if found == wanted:
        return value
    if isinstance(wanted, str):
        text = call("decode", value) if (found, wanted) == ("binary", "string") else value
        return cast(text, ICEBERG.native_of({"name": label, "type": wanted}))
    item = column("item")
    if wanted["type"] == "list":
        return _each(value, _projected(item, found["element"], wanted["element"], label))
    if wanted["type"] == "map":
        entry = {part: _projected(_part(item, part), found[part], wanted[part], label) for part in ("key", "value")}
        return call("map_from_entries", _each(call("map_entries", value), struct(entry)))
    by_id, parts = {field["id"]: field for field in found["fields"]}, {}
    for field in wanted["fields"]:
        if old := by_id.get(field["id"]):
            parts[field["name"]] = _projected(_part(value, old["name"]), old["type"], field["type"], label)
        elif "initial-default" in field:
            raise InputError(f"Column {label} has a nested default value, which onerow cannot read. {USE_SPARK}")
        else:
            parts[field["name"]] = cast(None, ICEBERG.native_of(field))
    return sql("CASE WHEN $value IS NOT NULL THEN $parts END", value=value, parts=struct(parts))


def _part(value: Expr, label: str) -> Expr:
    return call("struct_extract", value, label)


def _each(items: Expr, new_item: Expr) -> Expr:
    return call("list_transform", items, exp.Lambda(this=new_item, expressions=[name("item")], colon=True))
