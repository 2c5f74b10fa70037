"""Spark's types, as its DDL spells them, and DuckDB's for the same values."""

import re
from functools import cache
from typing import Any

from onerow.sqlgen.dialect import DUCKDB_TYPES, kind_from, type_from
from onerow.sqlgen.schema import Kind

_KINDS = {
    "(array|map|struct)<.*": Kind.NESTED,
    r"string.*|(var)?char\(.*|void": Kind.TEXT,
    "tinyint|smallint|int|bigint": Kind.INTEGER,
    r"decimal\(.*": Kind.DECIMAL,
    "float|double": Kind.FLOAT,
    "boolean": Kind.BOOLEAN,
    "date": Kind.DATE,
    "timestamp_ntz": Kind.TIMESTAMP,
    "timestamp": Kind.INSTANT,
    "binary": Kind.BINARY,
}
_TO_DUCKDB = {"tinyint": "TINYINT", "smallint": "SMALLINT", "int": "INTEGER", "bigint": "BIGINT", "float": "FLOAT"}
# Iceberg has no integer narrower than int. What is not listed is kept as text.
_FROM_DUCKDB = {
    "U?TINYINT|U?SMALLINT|INTEGER": "int",
    "UINTEGER|BIGINT": "bigint",
    "UBIGINT": "decimal(20,0)",
    "U?HUGEINT": "decimal(38,0)",
    r"DECIMAL\((\d+), ?(\d+)\)": r"decimal(\1,\2)",
    "FLOAT": "float",
    "DOUBLE( PRECISION)?": "double",
    "BOOLEAN": "boolean",
    "DATE": "date",
    "TIMESTAMP(_S|_MS|_NS)?": "timestamp_ntz",
    "TIMESTAMP WITH TIME ZONE|TIMESTAMPTZ(_NS)?": "timestamp",
    "BLOB": "binary",
}
_QUOTED = r'"(?:[^"]|"")*"|`(?:[^`]|``)*`|' + r"'(?:[^']|'')*'"


def kind_of(native: str) -> Kind:
    return kind_from(_KINDS, native)


def spelt(data_type: Any) -> str:
    """One of PySpark's types. Its own `simpleString` does not quote the names of fields."""
    match data_type.typeName():
        case "array":
            return f"array<{spelt(data_type.elementType)}>"
        case "map":
            return f"map<{spelt(data_type.keyType)},{spelt(data_type.valueType)}>"
        case "struct":
            return struct_of({field.name: spelt(field.dataType) for field in data_type.fields})
    return str(data_type.simpleString())


def struct_of(fields: dict[str, str]) -> str:
    return f"struct<{','.join(f'{_quoted(name, chr(96))}:{native}' for name, native in fields.items())}>"


def item_of(native: str) -> str | None:
    """What an array holds. A map holds its entries."""
    if native.startswith("map<"):
        return struct_of(dict(zip(("key", "value"), _inside(native), strict=True)))
    return _inside(native)[0] if native.startswith("array<") else None


def fields_of(struct: str) -> dict[str, str]:
    return dict(_named(field, ":") for field in _inside(struct))


def holds(native: str, word: str) -> bool:
    """Whether a type, or any within it, has this word in its name."""
    return word in re.findall(r"\w+", re.sub(_QUOTED, "", native))


@cache
def from_duckdb(native: str) -> str:
    if listed := re.fullmatch(r"(.*)\[\d*\]", native, re.DOTALL):
        return f"array<{from_duckdb(listed[1])}>"
    if native.startswith("MAP("):
        return f"map<{','.join(map(from_duckdb, _inside(native)))}>"
    if native.startswith("STRUCT("):
        fields = (_named(field, " ") for field in _inside(native))
        return struct_of({name: from_duckdb(of) for name, of in fields})
    return type_from(_FROM_DUCKDB, native, "string")


@cache
def to_duckdb(native: str) -> str | None:
    match kind_of(native):
        case Kind.DECIMAL:
            return native.upper()
        case Kind.NESTED if native.startswith("struct<"):
            fields = {name: to_duckdb(of) for name, of in fields_of(native).items()}
            listed = ", ".join(f"{_quoted(name, chr(34))} {of}" for name, of in fields.items())
            return f"STRUCT({listed})" if all(fields.values()) else None
        case Kind.NESTED:
            parts = [*map(to_duckdb, _inside(native))]
            return ("{}[]" if len(parts) == 1 else "MAP({}, {})").format(*parts) if all(parts) else None
    return _TO_DUCKDB.get(native) or DUCKDB_TYPES.get(kind_of(native))


def _inside(nested: str) -> list[str]:
    """The comma-separated parts within a nested type's outer brackets."""
    parts, depth = [""], 0
    for token in re.findall(f"{_QUOTED}|.", nested, re.DOTALL):
        depth -= token in (")", ">")
        if depth == 1 and token == ",":
            parts.append("")
        elif depth:
            parts[-1] += token
        depth += token in ("(", "<")
    return [part.strip() for part in parts if part]


def _named(field: str, gap: str) -> tuple[str, str]:
    match = re.fullmatch(f"({_QUOTED}|[^{gap}]+){gap}(.*)", field, re.DOTALL)
    assert match is not None
    name, mark = match[1], match[1][0]
    return name[1:-1].replace(mark * 2, mark) if mark in '"`' else name, match[2]


def _quoted(name: str, mark: str) -> str:
    return mark + name.replace(mark, mark * 2) + mark
