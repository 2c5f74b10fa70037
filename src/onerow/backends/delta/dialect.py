"""DuckDB's SQL over a Delta table's files, and Delta's types in DuckDB's terms.

https://github.com/delta-io/delta/blob/master/PROTOCOL.md#schema-serialization-format
"""

from typing import Any, TypeAlias

import duckdb
from duckdb.sqltypes import DuckDBPyType

from onerow.backends.duckdb.dialect import DuckDB
from onerow.core.errors import InputError
from onerow.sqlgen.trees import name

Field: TypeAlias = dict[str, Any]  # a column as the log has it: name, type, nullable and metadata
DeltaType: TypeAlias = str | dict[str, Any]

ADDRESS = "_onerow_address"  # a file's number, then a row's place in that file
PLACE_BITS = 40
IS_NEW = "_onerow_is_new"  # in the source of a merge

_NATIVES = {
    "string": "VARCHAR",
    "long": "BIGINT",
    "integer": "INTEGER",
    "short": "SMALLINT",
    "byte": "TINYINT",
    "float": "FLOAT",
    "double": "DOUBLE",
    "boolean": "BOOLEAN",
    "binary": "BLOB",
    "date": "DATE",
    "timestamp": "TIMESTAMP WITH TIME ZONE",
    "timestamp_ntz": "TIMESTAMP",
}
_STORED_AS = {native: stored for stored, native in _NATIVES.items()} | {
    "UTINYINT": "short",
    "USMALLINT": "integer",
    "UINTEGER": "long",
    "UBIGINT": "decimal(20,0)",
    **dict.fromkeys(["HUGEINT", "UHUGEINT"], "decimal(38,0)"),
    **dict.fromkeys(["TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"], "timestamp_ntz"),
    "TIMESTAMPTZ_NS": "timestamp",
}


class Delta(DuckDB):
    sorts_inserts = False
    row_id_columns = (ADDRESS,)


DELTA = Delta()


def match_name(place: int) -> str:
    """In the source of a merge, a column with values that stored rows are matched on."""
    return f"_onerow_match_{place}"


def new_field(label: str, native: str | DuckDBPyType) -> Field:
    return {"name": label, "type": stored_type(native), "nullable": True, "metadata": {}}


def stored_type(native: str | DuckDBPyType) -> DeltaType:
    """Whatever Delta has no type for, such as a UUID or a time of day, is stored as its text."""
    of = duckdb.sqltype(native) if isinstance(native, str) else native
    if of.id == "decimal":
        return str(of).lower()
    if of.id not in ("list", "array", "map", "struct"):
        return _STORED_AS.get(str(of), "string")
    parts = {label: part for label, part in of.children if isinstance(part, DuckDBPyType)}
    if of.id == "struct":
        return {"type": "struct", "fields": [new_field(label, part) for label, part in parts.items()]}
    if of.id == "map":
        key, value = map(stored_type, parts.values())
        return {"type": "map", "keyType": key, "valueType": value, "valueContainsNull": True}
    return {"type": "array", "elementType": stored_type(parts["child"]), "containsNull": True}


def native_of(field: Field) -> str:
    def native(of: DeltaType) -> str:
        if isinstance(of, str):
            if of not in _NATIVES and not of.startswith("decimal("):
                raise InputError(f"Column {field['name']} is a Delta {of}, which onerow cannot read. Use Spark.")
            return _NATIVES.get(of, of.upper())
        if of["type"] == "array":
            return native(of["elementType"]) + "[]"
        if of["type"] == "map":
            return f"MAP({native(of['keyType'])}, {native(of['valueType'])})"
        parts = (f"{DELTA.render(name(part['name']))} {native(part['type'])}" for part in of["fields"])
        return f"STRUCT({', '.join(parts)})"

    return native(field["type"])
