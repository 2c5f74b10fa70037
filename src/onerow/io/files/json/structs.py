"""The objects and arrays of JSON files as structs and lists, for targets that have those."""

import json

from onerow.io.sources import Source
from onerow.io.types.conversion import parse_types
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, call, sql

# json_group_structure's names for the types it saw. Any other means that the values are mixed.
_LEAVES = dict.fromkeys(("BIGINT", "UBIGINT", "HUGEINT"), "BIGINT") | {
    "NULL": "VARCHAR",
    "VARCHAR": "VARCHAR",
    "DOUBLE": "DOUBLE",
    "BOOLEAN": "BOOLEAN",
}
_MOST_FIELDS = 1000  # an object with more is a map
_DEEPEST = 40  # a list is two of the 100 levels that Arrow reads from Parquet


def structured(source: Source) -> dict[str, Expr]:
    """By name, the JSON columns whose every value would print back the same from a nested type."""
    declared = source.schema.pick(list(parse_types(source.session.options.get("types", {}))), "--types")
    columns = (column for column in source.schema.without(declared) if column.kind is Kind.JSON)
    return {column.name: value for column in columns if (value := _nested(source, column)) is not None}


def _nested(source: Source, column: Column) -> Expr | None:
    engine, rows = source.engine, source.rows(numbered=False)
    query = sql("SELECT $shape FROM $rows AS r", shape=call("json_group_structure", column.ref), rows=rows)
    shape = _shape(json.loads(engine.one(query)[0] or "null"))
    if not isinstance(shape, dict | list):
        return None
    value = call("json_transform", column.ref, json.dumps(shape))
    before, after = (engine.dialect.comparable(form, column) for form in (column.ref, call("to_json", value)))
    changed = "SELECT 1 FROM $rows AS r WHERE $before IS DISTINCT FROM $after LIMIT 1"
    return None if engine.fetch(sql(changed, rows=rows, before=before, after=after)) else value


def _shape(structure: object, depth: int = 0) -> object:
    """A structure for json_transform, or None if no type can hold it."""
    if depth > _DEEPEST:
        return None
    if isinstance(structure, list):
        item = _shape(structure[0], depth + 1)
        return [item] if item else None
    if isinstance(structure, dict):
        fields = {name: _shape(field, depth + 1) for name, field in structure.items()}
        distinct = {name.lower() for name in fields if name}  # DuckDB's field names ignore case
        return fields if all(fields.values()) and 0 < len(fields) == len(distinct) <= _MOST_FIELDS else None
    return _LEAVES.get(str(structure))
