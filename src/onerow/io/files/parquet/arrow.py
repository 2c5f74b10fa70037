"""Parquet files as Arrow sees them: footers, stored types, and rows in one united schema."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from onerow.core.arrays import rows_where, without_views
from onerow.core.errors import InputError
from onerow.sqlgen.schema import Schema, folded
from onerow.sqlgen.trees import sql

if TYPE_CHECKING:
    from onerow.io.files.parquet.scan import ParquetFiles
    from onerow.io.mask import Mask

_PARTITION_TYPES = {"BIGINT": pa.int64(), "DATE": pa.date32(), "VARCHAR": pa.string()}


class ArrowFiles:
    def __init__(self, of: "ParquetFiles") -> None:
        self._of, self.files = of, of.files
        self.footers: list[pq.FileMetaData] = []
        self.schemas: dict[int, pa.Schema] = {}  # of each layout
        self.layouts: list[int] = []  # files with equal schemas share one, named by the first of them
        for index in range(len(self.files)):
            with self.opened(index) as file:
                self.footers.append(file.metadata)
                schema = file.schema_arrow
            self.layouts.append(next((first for first, known in self.schemas.items() if known.equals(schema)), index))
            if self.layouts[-1] == index:
                self.schemas[index] = schema
                self._refuse_wide_decimals(index)

    def raw(self, index: int) -> pa.NativeFile:
        file = self.files[index]
        if file.stored and file.is_read_remotely:
            return pa.PythonFile(file.stored.open(), "r")
        return pa.OSFile(str(self._of.paths[index]))

    @contextmanager
    def opened(self, index: int, **settings: Any) -> Iterator[pq.ParquetFile]:
        footer = self.footers[index] if index < len(self.footers) else None
        if self.files[index].is_read_remotely:
            settings = {"pre_buffer": True}  # few large requests
        try:
            # Spark's INT96 times reach the year 9999, which nanoseconds do not.
            with (
                self.raw(index) as raw,
                pq.ParquetFile(raw, metadata=footer, coerce_int96_timestamp_unit="us", **settings) as file,
            ):
                yield file
        except (OSError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            cause = str(error).splitlines()[0].rstrip(". ")
            if "too deeply nested" in cause:
                raise InputError(
                    f"{self.files[index].label}: columns are nested too deeply; the limit is 100 levels. Flatten them."
                ) from None
            raise InputError(
                f"{self.files[index].label}: cut short, damaged or not Parquet ({cause}). Fetch the file again."
            ) from error

    def verify(self) -> None:
        for index in range(len(self.files)):
            with self.opened(index) as file:
                for batch in file.iter_batches():
                    batch.validate(full=True)

    def filtered(self, mask: "Mask", names: Sequence[str]) -> pa.Table:
        """Some rows and columns in their stored types, of which DuckDB keeps only some."""
        schema, flags, batches = pa.schema(map(self.schema.field, names)), mask.flags(), []
        for index, start in enumerate(self._of.starts[:-1]):
            with self.opened(index) as file:
                for batch in file.iter_batches():
                    kept = flags[start : (start := start + len(batch))]
                    batches.append(self.aligned(index, rows_where(batch, kept), schema))
        return pa.Table.from_batches(batches, schema)

    def aligned(self, index: int, batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
        """Rows of one file, in all or part of the united schema."""
        if batch.schema.equals(schema):
            return batch
        stored = dict(zip(map(folded, batch.schema.names), batch.columns, strict=True))
        arrays = []
        for field in schema:
            values = stored.get(folded(field.name))
            if values is None:
                value = self._of.partition_value(index, self._of.schema.find(field.name, "a partition"))
                values = pa.nulls(len(batch), field.type) if value is None else pa.repeat(value, len(batch))
            arrays.append(values if values.type == field.type else values.cast(field.type))
        return pa.RecordBatch.from_arrays(arrays, schema=schema)

    def _refuse_wide_decimals(self, index: int) -> None:
        label, stored = self.files[index].label, self.footers[index].schema
        for leaf in map(stored.column, range(len(stored))):
            if leaf.precision > 38:
                raise InputError(
                    f"{label}: {leaf.path} is a decimal of {leaf.precision} digits, and onerow compares at most 38 "
                    "exactly. Export that column as text."
                )

    @cached_property
    def schema(self) -> pa.Schema:
        """Where the files differ in a type, this also widens their relation's."""
        first = self.schemas[0]
        fields = [self._united_field(col.name, col.native) for col in self._of.schema]
        return pa.schema(fields, first.metadata if [field.name for field in fields] == first.names else None)

    def _united_field(self, wanted: str, native: str) -> pa.Field:
        """One column's type across the files, widened only where no value changes."""
        found = {
            first: field
            for first in self.schemas
            for field in self.schemas[first]
            if folded(field.name) == folded(wanted)
        }
        if not found:
            return pa.field(wanted, _PARTITION_TYPES[native])
        united = next(iter(found.values())).with_name(wanted)
        for first, field in found.items():
            if field.type != united.type or field.nullable:
                united = self._widened(united, field.with_name(wanted), first)
        if len({field.type for field in found.values()}) > 1:
            self._retype(united, found)
        return united if len(found) == len(self.schemas) else united.with_nullable(True)

    def _widened(self, united: pa.Field, field: pa.Field, first: int) -> pa.Field:
        plain = [item.with_type(_plain(item.type)) if united.type != field.type else item for item in (united, field)]
        try:
            widened = pa.unify_schemas([pa.schema([item]) for item in plain], promote_options="permissive").field(0)
            if not (pa.types.is_floating(widened.type) and any(pa.types.is_decimal(item.type) for item in plain)):
                return widened
        except pa.ArrowException:
            pass
        raise InputError(
            f"{self.files[first].label}: {field.name} is {field.type} here and {united.type} in earlier files, "
            "and no type holds both exactly. Export the column with one type."
        )

    def _retype(self, united: pa.Field, found: dict[int, pa.Field]) -> None:
        for index, first in enumerate(self.layouts):
            if first not in found or found[first].type == united.type:
                continue
            with self.opened(index) as file:
                for batch in file.iter_batches(columns=[found[first].name]):
                    try:
                        batch.column(0).cast(united.type)
                    except pa.ArrowException as error:
                        raise InputError(
                            f"{self.files[index].label}: {united.name} is {found[first].type} here and {united.type} "
                            f"in other files, which cannot hold every value ({error}). Export it with one type."
                        ) from None
        view = self._of.session.local.view_of(pa.Table.from_batches([], pa.schema([united])))
        (widened,) = self._of.session.local.describe(sql("SELECT * FROM $view", view=view))
        columns = (widened if old.name == united.name else old for old in self._of.schema)
        self._of.schema = Schema(columns, self._of.label)


def _plain(kind: pa.DataType) -> pa.DataType:
    """The type without what is only a choice of representation."""
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_timestamp(kind) and kind.tz:
        return pa.timestamp(kind.unit, "UTC")
    return without_views(kind)
