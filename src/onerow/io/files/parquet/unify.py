"""One type for a column that Parquet files store in several."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from onerow.core.arrays import without_views
from onerow.core.errors import InputError

_UNKNOWN_TO_ARROW = r"\b(INTERVAL|VARIANT|GEOMETRY|TIME WITH TIME ZONE)\b"


class StoredColumn(NamedTuple):
    label: str  # of a file that has it
    field: pa.Field
    native: str  # DuckDB's type, which tells apart some that are one type to Arrow

    def __str__(self) -> str:
        details = [str(self.field.type), *(part.decode(errors="replace") for part in extension(self.field) if part)]
        return f"{self.native} ({', '.join(details)})"


def extension(field: pa.Field) -> tuple[bytes, ...]:
    """The name and the settings of an extension type that this process has not registered with Arrow."""
    return tuple(value for key, value in sorted((field.metadata or {}).items()) if key.startswith(b"ARROW:extension:"))


def is_arrow_only(field: pa.Field) -> bool:
    """Whether DuckDB sees bare numbers where Arrow knows a length of time, or a period or an interval of pandas'."""
    names = (getattr(field.type, "extension_name", "").encode(), *extension(field))
    if pa.types.is_duration(field.type) or any(name.startswith(b"pandas.") for name in names):
        return True
    return any(is_arrow_only(field.type.field(index)) for index in range(field.type.num_fields))


def united_field(columns: Sequence[StoredColumn]) -> pa.Field:
    """The narrowest type in which each of these keeps its meaning. Whether it holds every value is not checked."""
    nullable = any(column.field.nullable for column in columns)
    first, *others = [column for column in columns if column.field.type != pa.null()] or columns
    united = first.field
    for other in others:
        if extension(other.field) != extension(first.field):
            kind = None
        elif other.field.type == first.field.type:
            kind = united.type if other.native == first.native else None
        elif re.search(_UNKNOWN_TO_ARROW, f"{first.native} {other.native}"):
            kind = None
        else:
            kind = _widened(united.type, other.field.type)
        if kind is None:
            raise InputError(
                f"{other.label}: {other.field.name} is {other} here and {first} in {first.label}, "
                "and no type holds both exactly. Export the column with one type."
            )
        united = united.with_type(kind)
    return united.with_nullable(nullable)


def _widened(*kinds: pa.DataType) -> pa.DataType | None:
    try:
        schemas = [pa.schema({"value": _plain(kind)}) for kind in kinds]
        widened = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None
    return widened if all(_keeps_meaning(kind, widened) for kind in kinds) else None


def _keeps_meaning(kind: pa.DataType, widened: pa.DataType) -> bool:
    """Arrow also allows changes that round a value, or that DuckDB would make in another way."""
    kind, widened = _plain(kind), _plain(widened)
    if pa.types.is_struct(kind):
        names = [field.name.lower() for field in widened]  # DuckDB matches fields whatever their case
        return len(set(names)) == len(names) and all(_keeps_meaning(at.type, widened[at.name].type) for at in kind)
    if kind.num_fields:
        return _keeps_meaning(kind.field(0).type, widened.field(0).type)
    if pa.types.is_decimal(kind):
        return bool(pa.types.is_decimal(widened) and widened.precision <= 38)
    if kind in (pa.string(), pa.large_string()):
        return widened in (pa.string(), pa.large_string())
    return bool(kind == widened or not pa.types.is_duration(kind))


def _plain(kind: pa.DataType) -> pa.DataType:
    """The type without what is only a choice of representation."""
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_timestamp(kind) and kind.tz:
        return pa.timestamp(kind.unit, "UTC")
    return without_views(kind)
