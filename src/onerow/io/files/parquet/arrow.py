"""Parquet files as Arrow sees them: footers, stored types, and rows in one united schema."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from onerow.core.arrays import rows_where, to_arrow
from onerow.core.errors import InputError, listed
from onerow.io.files.parquet import metadata, probes
from onerow.io.files.parquet.unify import StoredColumn, extension, united_field
from onerow.sqlgen.schema import Schema, folded
from onerow.sqlgen.trees import Expr

if TYPE_CHECKING:
    from onerow.io.files.parquet.reader import ParquetFiles
    from onerow.io.mask import Mask

_PARTITION_TYPES = {"BIGINT": pa.int64(), "DATE": pa.date32(), "VARCHAR": pa.string()}
_FOREIGN_TYPE = re.compile(r'(?<!")\b(INTERVAL|VARIANT)\b(?! [A-Z])')  # but not a struct's field of that name


class ArrowFiles:
    """Files with the same columns and types share a layout, which is known by the index of the first of them."""

    def __init__(self, relation: "ParquetFiles") -> None:
        self.relation, self.files = relation, relation.files
        self.int96_unit = "us"  # Spark's times reach the year 9999, which nanoseconds do not
        self.footers: list[pq.FileMetaData] = []
        schemas = [self._read_schema(index) for index in range(len(self.files))]
        self.stored_types = [str(footer.schema).partition("\n")[2] for footer in self.footers]  # as Parquet has them
        if probes.has_int96_nanoseconds(self):
            self.int96_unit = "ns"
            schemas = [self._read_schema(index) for index in range(len(self.files))]
        # Some writers leave the footer's own count at 0.
        self.sizes = [sum(at.row_group(n).num_rows for n in range(at.num_row_groups)) for at in self.footers]
        self.keys = [footer.metadata or {} for footer in self.footers]
        self.indexes: dict[int, metadata.RangeIndex] = {}  # by file
        self.schemas: dict[int, pa.Schema] = {}  # by layout
        self.layouts: list[int] = []
        known: dict[object, int] = {}
        for index, (schema, keys) in enumerate(zip(schemas, self.keys, strict=True)):
            labels = metadata.range_index(keys, self.sizes[index])
            if labels and folded(labels.name) not in map(folded, schema.names):
                self.indexes[index], schema = labels, schema.append(pa.field(labels.name, pa.int64()))
            declared = (self.stored_types[index], *keys.items(), index in self.indexes)
            if declared not in known:  # most files of a folder declare the very same
                meanings = json.dumps(metadata.geometries(keys)), *map(extension, schema)
                known[declared] = known.setdefault(
                    (schema.remove_metadata(), self.stored_types[index], meanings), index
                )
            layout = known[declared]
            self.layouts.append(layout)
            self.schemas.setdefault(layout, schema)
        probes.refuse_inexact_columns(self)

    def _read_schema(self, index: int) -> pa.Schema:
        with self.opened(index) as file:
            self.footers[index : index + 1] = [file.metadata]
            return file.schema_arrow

    def raw(self, index: int) -> pa.NativeFile:
        file = self.files[index]
        if file.stored and file.is_read_remotely:
            return pa.PythonFile(file.stored.open(), "r")
        return pa.OSFile(str(self.relation.paths[index]))

    @contextmanager
    def opened(self, index: int, int96_unit: str | None = None, **settings: Any) -> Iterator[pq.ParquetFile]:
        footer = self.footers[index] if index < len(self.footers) else None
        if self.files[index].is_read_remotely:
            settings = {"pre_buffer": True}  # few large requests
        settings["coerce_int96_timestamp_unit"] = int96_unit or self.int96_unit
        try:
            with self.raw(index) as raw, pq.ParquetFile(raw, metadata=footer, **settings) as file:
                yield file
        except (OSError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise _unreadable(self.files[index].label, error) from error

    def verify(self) -> None:
        for index in range(len(self.files)):
            with self.opened(index) as file:
                for batch in file.iter_batches():
                    batch.validate(full=True)

    def values_of(self, name: str) -> Iterator[tuple[int, pa.Array]]:
        """One column as it is stored, batch by batch, each with its file."""
        for index, layout in enumerate(self.layouts):
            if stored := self.columns[folded(name)].get(layout):
                with self.opened(index) as file:
                    for batch in file.iter_batches(columns=[stored.field.name]):
                        yield from ((index, values) for values in batch.columns)

    @cached_property
    def columns(self) -> dict[str, dict[int, StoredColumn]]:
        """Each column, by its folded name, as each layout stores it."""
        columns: dict[str, dict[int, StoredColumn]] = defaultdict(dict)
        for layout, schema in self.schemas.items():
            for field, col in zip(schema, self.relation.stored_columns[layout], strict=True):
                columns[folded(field.name)][layout] = StoredColumn(self.files[layout].label, field, col.native)
        return columns

    @cached_property
    def foreign_columns(self) -> set[str]:
        """The columns that Arrow sees only as raw bytes, and cannot take back from DuckDB."""
        return {
            col.name
            for col in self.relation.schema
            if any(_FOREIGN_TYPE.search(stored.native) for stored in self.columns[folded(col.name)].values())
        }

    @cached_property
    def schema(self) -> pa.Schema:
        """All the files' columns, and then their folders' partitions."""
        fields = []
        for col in self.relation.schema:
            stored = self.columns[folded(col.name)]
            field = united_field(list(stored.values())) if stored else pa.field(col.name, _PARTITION_TYPES[col.native])
            field = field.with_name(col.name).with_nullable(field.nullable or len(stored) < len(self.schemas))
            if any(column.field.type not in (field.type, pa.null()) for column in stored.values()):
                probes.require_values_fit(self, field)
            fields.append(field)
        return pa.schema(fields)

    @cached_property
    def categories(self) -> dict[str, pa.Array]:
        """The values of each ordered categorical column, from lowest to highest."""
        ordered = [field for field in self.schema if pa.types.is_dictionary(field.type) and field.type.ordered]
        return {field.name: probes.categories(self, field) for field in ordered}

    def schema_of(self, fields: Sequence[pa.Field]) -> pa.Schema:
        """The schema of an output, with the files' metadata as far as that holds for these columns."""
        stored = {field.name: {at.field.type for at in self.columns[folded(field.name)].values()} for field in fields}
        unchanged = {field.name for field in fields if stored[field.name] - {pa.null()} == {field.type} - {pa.null()}}
        same_columns = len(unchanged) == len(fields) and all(at.names == list(stored) for at in self.schemas.values())
        keys, disputed = metadata.merged(self.keys, unchanged, same_columns=same_columns)
        if disputed:
            self.relation.session.warn(f"Left out metadata on which the Parquet files disagree: {listed(disputed, 3)}.")
        return pa.schema(fields, keys or None)

    def filtered(self, mask: "Mask", names: Sequence[str]) -> pa.Table:
        """Some rows and columns, in their stored types."""
        if self.foreign_columns.intersection(names):
            columns = Schema((col for col in self.relation.schema if col.name in names), self.relation.label)
            return rows_where(self.as_stored(self.relation.scan(numbered=False), columns), mask.flags())
        schema, flags, batches = self.schema_of([*map(self.schema.field, names)]), mask.flags(), []
        for index, start in enumerate(self.relation.starts[:-1]):
            with self.opened(index) as file:
                row = 0
                for batch in file.iter_batches():
                    kept = flags[start + row : start + row + len(batch)]
                    batches.append(rows_where(self.aligned(index, row, batch, schema), kept))
                    row += len(batch)
        return pa.Table.from_batches(batches, schema)

    def as_stored(self, query: Expr, schema: Schema) -> pa.Table:
        """The rows of a query, with the files' own columns in their stored types."""
        from onerow.io.files.parquet.restore import StoredTypes

        types = StoredTypes(self, schema)
        return types.read(types.castable(query))

    def aligned(self, index: int, row: int, batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
        """A batch that starts at some row of a file, in all or part of the united schema."""
        if batch.schema.equals(schema) and not self.categories:
            return batch
        stored = dict(zip(map(folded, batch.schema.names), batch.columns, strict=True))
        if labels := self.indexes.get(index):
            stored[folded(labels.name)] = to_arrow(labels.start + labels.step * np.arange(row, row + len(batch)))
        arrays = []
        for field in schema:
            values = stored.get(folded(field.name))
            if values is None:
                value = self.relation.partition_value(index, self.relation.schema.find(field.name, "a partition"))
                values = pa.nulls(len(batch), field.type) if value is None else pa.repeat(value, len(batch))
            arrays.append(self.converted(values, field))
        return pa.RecordBatch.from_arrays(arrays, schema=schema)

    def converted(self, values: pa.Array, field: pa.Field) -> pa.Array:
        try:
            if pa.types.is_dictionary(field.type) and (ordered := self.categories.get(field.name)) is not None:
                import pyarrow.compute as pc

                codes = pc.index_in(values.cast(ordered.type), ordered).cast(field.type.index_type)
                return pa.DictionaryArray.from_arrays(codes, ordered, ordered=True)
            if values.type == field.type:
                return values
            return pa.nulls(len(values)) if field.type == pa.null() else values.cast(field.type)
        except pa.ArrowException as error:
            raise InputError(
                f"{self.relation.label}: {field.name} cannot be written back as {field.type} ({error}). "
                "Leave the column out, or give it another type with --types."
            ) from None


def _unreadable(label: str, error: Exception) -> InputError:
    cause = str(error).splitlines()[0].rstrip(". ")
    if "too deeply nested" in cause:
        return InputError(f"{label}: columns are nested too deeply; the limit is 100 levels. Flatten them.")
    if re.search("(?i)(en|de)crypt", cause):
        return InputError(f"{label}: this Parquet file is encrypted, and onerow takes no keys. Save a decrypted copy.")
    if "more than 64 bits" in cause:
        return InputError(
            f"{label}: it has 128-bit integers in a form that only Polars reads. Cast them to pl.Decimal(38, 0) "
            "before writing, or give onerow the Polars frame."
        )
    if isinstance(error, pa.ArrowNotImplementedError):
        return InputError(
            f"{label}: it uses a part of Parquet that onerow does not support ({cause}). "
            "Write it again with plainer types and the default settings."
        )
    return InputError(f"{label}: cut short, damaged or not Parquet ({cause}). Fetch the file again.")
