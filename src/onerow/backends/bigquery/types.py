"""BigQuery's types, and their counterparts in DuckDB. A column that is an array of T is spelt `T[]` until printed.

https://cloud.google.com/bigquery/docs/reference/standard-sql/data-types
"""

import re

from sqlglot import exp

from onerow.backends.duckdb import dialect
from onerow.sqlgen.schema import Column, Kind

# Each scalar type's kind, and DuckDB's type for the same values.
_SCALARS = {
    "STRING": (Kind.TEXT, "VARCHAR"),
    "INT64": (Kind.INTEGER, "BIGINT"),
    "NUMERIC": (Kind.DECIMAL, "DECIMAL(38,9)"),
    "BIGNUMERIC": (Kind.DECIMAL, None),
    "FLOAT64": (Kind.FLOAT, "DOUBLE"),
    "BOOL": (Kind.BOOLEAN, "BOOLEAN"),
    "DATE": (Kind.DATE, "DATE"),
    "TIME": (Kind.TIME, "TIME"),
    "DATETIME": (Kind.TIMESTAMP, "TIMESTAMP"),
    "TIMESTAMP": (Kind.INSTANT, "TIMESTAMP WITH TIME ZONE"),
    "BYTES": (Kind.BINARY, "BLOB"),
    "JSON": (Kind.JSON, "JSON"),
}
_BY_KIND = {kind: native for native, (kind, common) in _SCALARS.items() if common}
_NOT_NESTED = r"HUGEINT|UBIGINT|_NS\b|UUID|INTERVAL"  # types that Parquet would not carry inside another
_FIELD = re.compile(r"`[^`]*`|[<>(),]")


def kind_of(native: str) -> Kind:
    if native.endswith("[]") or native.startswith("STRUCT<"):
        return Kind.NESTED
    return _SCALARS.get(bare(native), (Kind.OTHER,))[0]


def column_of(name: str, native: str) -> Column:
    return Column(name, kind_of(native), native)


def bare(native: str) -> str:
    """NUMERIC(9,2) as NUMERIC."""
    return re.sub(r"\([\d,]+\)$", "", native)


def scale_of(native: str) -> int | None:
    sized = re.fullmatch(r"(?:BIG)?NUMERIC\(\d+,(\d+)\)", native)
    return int(sized[1]) if sized else None


def printed(native: str) -> str:
    return f"ARRAY<{native[:-2]}>" if native.endswith("[]") else native


def struct_of(fields: list[Column]) -> str:
    return "STRUCT<" + ", ".join(f"`{field.name}` {printed(field.native)}" for field in fields) + ">"


def item_of(nested: Column) -> Column | None:
    return column_of(nested.name, nested.native[:-2]) if nested.native.endswith("[]") else None


def fields_of(struct: Column) -> list[Column]:
    """The reverse of `struct_of`."""
    body, depth, start, fields = struct.native[len("STRUCT<") : -1] + ",", 0, 0, []
    for mark in _FIELD.finditer(body):
        depth += (mark[0] in ("<", "(")) - (mark[0] in (">", ")"))
        if mark[0] == "," and not depth:
            _, name, native = body[start : mark.start()].split("`", 2)
            fields.append(column_of(name, re.sub(r"^ARRAY<(.*)>$", r"\1[]", native.strip())))
            start = mark.end()
    return fields


def to_duckdb(column: Column) -> str | None:
    if item := item_of(column):
        return f"{inner}[]" if (inner := to_duckdb(item)) else None
    if sized := re.fullmatch(r"(?:BIG)?NUMERIC\((\d+),(\d+)\)", column.native):
        return f"DECIMAL({sized[1]},{sized[2]})" if int(sized[1]) <= 38 else None
    return _SCALARS.get(bare(column.native), (None, None))[1]


def from_duckdb(native: str) -> str:
    """Maps, unions and lists of lists become JSON. A type that only BigQuery has stays as it is."""
    if re.match("BIGNUMERIC|GEOGRAPHY|RANGE<|STRUCT<", native):
        return native
    if dialect.kind_of(native) is Kind.NESTED and re.search(_NOT_NESTED, native):
        return "JSON"
    if listed := re.fullmatch(r"(.*)\[\d*\]", native, re.DOTALL):
        item = from_duckdb(listed[1])
        return "JSON" if item == "JSON" or item.endswith("[]") else item + "[]"
    if native.startswith("STRUCT("):
        return _struct_from_duckdb(native)
    if sized := re.fullmatch(r"DECIMAL\((\d+), ?(\d+)\)", native):
        return "NUMERIC" if int(sized[2]) <= 9 and int(sized[1]) - int(sized[2]) <= 29 else "BIGNUMERIC"
    if wide := {"UBIGINT": "NUMERIC", "HUGEINT": "BIGNUMERIC", "UHUGEINT": "BIGNUMERIC"}.get(native):
        return wide
    kind = dialect.kind_of(native.removesuffix(" PRECISION"))
    return "JSON" if kind is Kind.NESTED else _BY_KIND.get(kind, "STRING")


def _struct_from_duckdb(native: str) -> str:
    parsed = exp.DataType.build(native, dialect="duckdb", udt=True).expressions
    fields = [column_of(field.name, from_duckdb(_spelt_as_duckdb(field.kind))) for field in parsed]
    is_plain = all(re.fullmatch(r"[A-Za-z_]\w*", field.name) and field.kind is not Kind.JSON for field in fields)
    return struct_of(fields) if is_plain else "JSON"


def _spelt_as_duckdb(kind: exp.DataType) -> str:
    import duckdb

    return str(duckdb.dtype(kind.sql("duckdb")))
