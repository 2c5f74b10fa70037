"""DuckDB's SQL over a table's files, and a table format's types in DuckDB's terms."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeAlias

import duckdb
from duckdb.sqltypes import DuckDBPyType

from onerow.backends.duckdb.dialect import DuckDB
from onerow.core.errors import InputError
from onerow.sqlgen import trees

Field: TypeAlias = dict[str, Any]  # a column as the format's JSON schema has it, with at least `name` and `type`
StoredType: TypeAlias = str | dict[str, Any]

ADDRESS = "_onerow_address"  # a file's number, then a row's place in that file
PLACE_BITS = 40

NATIVES = {  # the types that the formats name alike
    "string": "VARCHAR",
    "long": "BIGINT",
    "float": "FLOAT",
    "double": "DOUBLE",
    "boolean": "BOOLEAN",
    "binary": "BLOB",
    "date": "DATE",
}
_NEXT_BEST = {
    **dict.fromkeys(["TINYINT", "UTINYINT"], "SMALLINT"),
    **dict.fromkeys(["SMALLINT", "USMALLINT"], "INTEGER"),
    "UINTEGER": "BIGINT",
    "UBIGINT": "DECIMAL(20,0)",
    **dict.fromkeys(["HUGEINT", "UHUGEINT"], "DECIMAL(38,0)"),
    "TIME_NS": "TIME",
}
_IN_MICROSECONDS = {
    **dict.fromkeys(["TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"], "TIMESTAMP"),
    "TIMESTAMPTZ_NS": "TIMESTAMP WITH TIME ZONE",
}


class LakehouseDialect(DuckDB):
    sorts_inserts = False
    row_id_columns = (ADDRESS,)

    format: str
    natives: ClassVar[Mapping[str, str]]
    # A new field, list and map, less their names and types; then the keys of an element's, a key's and a value's type.
    blank_field: ClassVar[Field]
    blank_list: ClassVar[Field]
    blank_map: ClassVar[Field]
    parts: tuple[str, str, str]

    def evolves(self, old: StoredType, new: StoredType | None) -> bool:
        """Whether a column can get a new type, or with None be dropped, while the files stay as they are."""
        return False

    def new_field(self, label: str, native: str | DuckDBPyType) -> Field:
        return {"name": label, "type": self.stored_type(native), **self.blank_field}

    def stored_type(self, native: str | DuckDBPyType) -> StoredType:
        """Whatever the format has no type for, such as an interval, is stored as its text."""
        of = duckdb.sqltype(native) if isinstance(native, str) else native
        if of.id == "decimal":
            return str(of).lower()
        if of.id not in ("list", "array", "map", "struct"):
            wanted = _IN_MICROSECONDS.get(str(of), str(of))
            stored = next((stored for stored, known in self.natives.items() if known == wanted), None)
            return stored or self.stored_type(_NEXT_BEST.get(wanted, "VARCHAR"))
        parts = {label: part for label, part in of.children if isinstance(part, DuckDBPyType)}
        if of.id == "struct":
            return {"type": "struct", "fields": [self.new_field(label, part) for label, part in parts.items()]}
        if of.id == "map":
            return self.blank_map | dict(zip(self.parts[1:], map(self.stored_type, parts.values()), strict=True))
        return self.blank_list | {self.parts[0]: self.stored_type(parts["child"])}

    def native_of(self, field: Field) -> str:
        element, key, value = self.parts

        def native(of: StoredType) -> str:
            if isinstance(of, str):
                if of.startswith("decimal("):
                    return of.upper().replace(" ", "")
                if (known := self.natives.get(of.partition("[")[0])) is None:
                    raise InputError(
                        f"Column {field['name']} has the {self.format} type {of}, which onerow cannot read. Use Spark."
                    )
                return known
            if element in of:
                return native(of[element]) + "[]"
            if key in of:
                return f"MAP({native(of[key])}, {native(of[value])})"
            parts = (f"{self.render(trees.name(part['name']))} {native(part['type'])}" for part in of["fields"])
            return f"STRUCT({', '.join(parts)})"

        return native(field["type"])
