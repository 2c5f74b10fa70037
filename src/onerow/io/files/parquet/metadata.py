"""The key-value metadata in a footer, kept true for output with other rows or columns than the source's files."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from onerow.core.errors import InputError

Keys: TypeAlias = Mapping[bytes, bytes]

_PANDAS, _GEO = b"pandas", b"geo"
# Readers trust these copies of the schema over the file's own, and would miss a new column.
_SCHEMA_COPIES = (
    b"org.apache.spark.sql.parquet.row.metadata",
    b"parquet.avro.schema",
    b"avro.schema",
    b"iceberg.schema",
)
_GEO_SUMMARIES = ("bbox", "geometry_types", "covering")


class RangeIndex(NamedTuple):
    """A named pandas index of evenly spaced integers, which is stored in the footer instead of in a column."""

    name: str
    start: int
    step: int


def range_index(keys: Keys, rows: int) -> RangeIndex | None:
    for index in _pandas_document(keys).get("index_columns", ()):
        match index:
            case {"name": str() | int() as name, "start": int(start), "stop": int(stop), "step": int(step)} if step:
                if len(range(start, stop, step)) == rows:  # pandas ignores it otherwise
                    return RangeIndex(str(name), start, step)
    return None


def geometries(keys: Keys) -> dict[str, dict[str, Any]]:
    """What gives each GeoParquet column's bytes their meaning, such as the encoding and the coordinate system."""
    return {
        name: {key: value for key, value in column.items() if key not in _GEO_SUMMARIES}
        for name, column in _geo_columns(keys).items()
    }


def merged(files: Sequence[Keys], unchanged: Collection[str], *, same_columns: bool) -> tuple[Keys, list[str]]:
    """The keys for rows of these files, and those left out because the files disagree on them.

    `unchanged` are the output's columns that have their stored types.
    """
    keys, disputed = {}, []
    for key in dict.fromkeys(key for file in files for key in file):
        values = {file.get(key) for file in files}
        if key == b"ARROW:schema" or (key in _SCHEMA_COPIES and not same_columns):
            continue
        if key == _PANDAS and (description := _pandas(files, unchanged)):
            keys[key] = json.dumps(description).encode()
        elif key == _GEO and any(map(_geo_columns, files)):
            if description := _geo(files, unchanged):
                keys[key] = json.dumps(description).encode()
        elif len(values) == 1:
            keys[key] = files[0][key]
        else:
            disputed.append(key.decode(errors="replace"))
    return keys, disputed


def _pandas(files: Sequence[Keys], unchanged: Collection[str]) -> dict[str, Any] | None:
    if not (document := next(filter(None, map(_pandas_document, files)), None)):
        return None
    columns = {column.get("field_name", column["name"]): column for column in document["columns"]}
    indexes = []
    for index in document["index_columns"]:
        if isinstance(index, dict) and index.get("name") is not None:  # a range index, which is now a column
            entry = {"name": index["name"], "field_name": str(index["name"]), "metadata": None}
            index = entry["field_name"]
            columns.setdefault(index, entry | {"pandas_type": "int64", "numpy_type": "int64"})
        if isinstance(index, str) and index in unchanged:
            indexes.append(index)
    return document | {"index_columns": indexes, "columns": [columns[name] for name in columns if name in unchanged]}


def _geo(files: Sequence[Keys], unchanged: Collection[str]) -> dict[str, Any] | None:
    described, meanings = [_geo_columns(file) for file in files], [geometries(file) for file in files]
    columns = {}
    for name in dict.fromkeys(name for file in described for name in file if name in unchanged):
        first, *others = [file[name] for file in described if name in file]
        if len({json.dumps(file[name], sort_keys=True) for file in meanings if name in file}) > 1:
            raise InputError(
                f"The files give {name} different encodings or coordinate systems. Convert them to one, or --drop it."
            )
        column = {key: value for key, value in first.items() if all(other.get(key) == value for other in others)}
        kinds = [entry.get("geometry_types", []) for entry in (first, *others)]
        column["geometry_types"] = sorted(set().union(*kinds)) if all(kinds) else []  # empty means unknown
        if any(path[0] not in unchanged for path in column.get("covering", {}).get("bbox", {}).values()):
            del column["covering"]
        columns[name] = column
    document = next(_document(file, _GEO) for file in files if _geo_columns(file))
    primary = document.get("primary_column")
    if not columns:
        return None
    return document | {"primary_column": primary if primary in columns else next(iter(columns)), "columns": columns}


def _pandas_document(keys: Keys) -> dict[str, Any]:
    match document := _document(keys, _PANDAS):
        case {"columns": [*columns], "index_columns": [*_]} if all(
            isinstance(at, dict) and "name" in at for at in columns
        ):
            return document
    return {}


def _geo_columns(keys: Keys) -> dict[str, dict[str, Any]]:
    columns = _document(keys, _GEO).get("columns")
    is_valid = isinstance(columns, dict) and all(isinstance(column, dict) for column in columns.values())
    return columns if is_valid else {}  # type: ignore[return-value]


def _document(keys: Keys, key: bytes) -> dict[str, Any]:
    try:
        document = json.loads(keys[key])
    except (KeyError, ValueError):
        return {}
    return document if isinstance(document, dict) else {}
