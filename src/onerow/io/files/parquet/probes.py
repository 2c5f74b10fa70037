"""What only the values of a Parquet column can tell. Each probe reads just the columns of one uncommon type."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from onerow.core.errors import InputError

if TYPE_CHECKING:
    from onerow.io.files.parquet.arrow import ArrowFiles

_SPARK = b"org.apache.spark.sql.parquet.row.metadata"  # Spark's times stop at microseconds


def has_int96_nanoseconds(files: "ArrowFiles") -> bool:
    """INT96 holds the nanoseconds of any year, and neither Arrow nor DuckDB has a type that does both."""
    with_int96 = {index: files.footers[index] for index, types in enumerate(files.stored_types) if " int96 " in types}
    if all(_SPARK in (footer.metadata or {}) for footer in with_int96.values()):
        return False
    fine = distant = None
    for index, footer in with_int96.items():
        for number, leaf in _leaves(footer):
            if leaf.physical_type == "INT96":
                place = f"{leaf.path} in {files.files[index].label}"
                both = zip(*(_leaf_values(files, index, number, unit) for unit in ("us", "ns")), strict=True)
                for coarse, exact in both:
                    # Beyond the range of nanoseconds, both sides overflow alike.
                    if not coarse.cast(exact.schema, safe=False).equals(exact):
                        fine = place
                    if not _fits(coarse, exact.schema):
                        distant = place
    if fine and distant:
        raise InputError(
            f"{fine} has nanoseconds, and {distant} has times outside the years 1678 to 2261. "
            "No type holds both. Export the times in microseconds, or as text."
        )
    return bool(fine)


def refuse_inexact_columns(files: "ArrowFiles") -> None:
    """Refuse values that DuckDB would round, and so could take for duplicates."""
    for layout in files.schemas:
        for number, leaf in _leaves(files.footers[layout]):
            if leaf.precision > 38:
                raise InputError(
                    f"{files.files[layout].label}: {leaf.path} is a decimal of {leaf.precision} digits, and onerow "
                    "compares at most 38 exactly. Export that column as text."
                )
            if str(leaf.logical_type) == "Time(isAdjustedToUTC=true, timeUnit=nanoseconds)":
                for index in (index for index, its in enumerate(files.layouts) if its == layout):
                    if not all(
                        _fits(_innermost(at.column(0)), pa.time64("us")) for at in _leaf_values(files, index, number)
                    ):
                        raise InputError(
                            f"{files.files[index].label}: {leaf.path} has nanoseconds in a time of day in UTC, and "
                            "onerow compares those to the microsecond. Export that column as text."
                        )


def require_values_fit(files: "ArrowFiles", united: pa.Field) -> None:
    for index, values in files.values_of(united.name):
        if not _fits(values, united.type):
            raise InputError(
                f"{files.files[index].label}: {united.name} is {values.type} here and {united.type} in other files, "
                "which cannot hold every value. Export the column with one type."
            )


def has_whole_microseconds(files: "ArrowFiles", duration: pa.Field) -> bool:
    return duration.type.unit != "ns" or all(_fits(at, pa.duration("us")) for _, at in files.values_of(duration.name))


def categories(files: "ArrowFiles", field: pa.Field) -> pa.Array:
    """An order that agrees with the dictionary of every row group."""
    order: TopologicalSorter[object] = TopologicalSorter()
    batches = (values for _, values in files.values_of(field.name) if values.type != pa.null())
    for dictionary in dict.fromkeys(tuple(values.dictionary.to_pylist()) for values in batches):
        for value in dictionary:
            order.add(value)
        for lower, higher in pairwise(dictionary):
            order.add(higher, lower)
    try:
        return pa.array(order.static_order(), field.type.value_type)
    except CycleError:
        raise InputError(
            f"{files.relation.label}: {field.name} is an ordered categorical, but its categories are in different "
            "orders in different files or row groups. Export it with one order, or as text."
        ) from None


def _leaves(footer: pq.FileMetaData) -> Iterator[tuple[int, pq.ColumnSchema]]:
    return enumerate(map(footer.schema.column, range(footer.num_columns)))


def _leaf_values(files: "ArrowFiles", index: int, leaf: int, int96_unit: str | None = None) -> Iterator[pa.RecordBatch]:
    with files.opened(index, int96_unit) as file:
        yield from file.iter_batches(columns=[file.schema.column(leaf).path])


def _innermost(values: pa.Array) -> pa.Array:
    """The values inside lists and structs that were read for one leaf."""
    if pa.types.is_struct(values.type):
        return _innermost(values.field(values.type.num_fields - 1))
    return _innermost(values.values) if values.type.num_fields else values


def _fits(values: pa.Array | pa.RecordBatch, kind: pa.DataType | pa.Schema) -> bool:
    try:
        values.cast(kind)
    except pa.ArrowException:
        return False
    return True
