"""Recognises a DuckDB table by a sample of its rows, since its catalog gives it no id that outlasts a connection.

The sample is the table's first and last rows, and only hashes of them are stored.
"""

from hashlib import sha256

from onerow.backends.state import Document
from onerow.backends.table import Table
from onerow.sqlgen.trees import Expr, array, cast, column, sql

_ROWS_AT_EACH_END = 16
_VERSIONS = 20  # how many runs back a restored copy of the table is recognised


def identify(table: Table, previous: Document) -> Document:
    names, key = table.schema.names, previous.get("key")
    identity: Document
    if key is None:  # only undo relies on this table, and it needs whole rows to be as they were left
        identity = {"columns": names, "types": _types(table)}
    elif key and set(key) <= set(names):
        identity = {"columns": key}
    else:
        identity = {"columns": [_most_distinct(table)]}
    version, sample = _sampled(table, identity["columns"])
    earlier = [other for other in previous.get("versions", ()) if other != version]
    return identity | {"sample": sample, "versions": [*earlier, version][-_VERSIONS:], "empty": not sample}


def recognises(table: Table, identity: Document) -> bool:
    """Other programs may have edited the table, as long as one sampled row is left."""
    if identity["empty"] or ("types" in identity and identity["types"] != _types(table)):
        return True  # there is nothing to compare
    version, _ = _sampled(table, table.schema.names[:1])
    if version in identity["versions"]:
        return bool(version == identity["versions"][-1])
    if not set(identity["columns"]) <= set(table.schema.names):
        return False
    template = "SELECT 1 FROM $table AS r WHERE $hash IN ($sample) LIMIT 1"
    query = sql(template, table=table.name, hash=_hash(identity["columns"]), sample=identity["sample"])
    return bool(table.engine.fetch(query))


def _sampled(table: Table, columns: list[str]) -> tuple[str, list[str]]:
    """A digest of the row count and the sampled rows, and each sampled row's hash over `columns`."""
    hashes = [_hash(table.schema.names), _hash(columns)]
    rows = sorted(table.engine.fetch(sql("SELECT $hashes FROM $ends AS r", hashes=hashes, ends=_ends(table))))
    version = _digest([table.engine.count(table.name), *(whole for whole, _ in rows)])
    return version, sorted({part for _, part in rows})


def _ends(table: Table) -> Expr:
    template = "(SELECT * FROM $table LIMIT $rows) UNION ALL (SELECT * FROM $table ORDER BY rowid DESC LIMIT $rows)"
    return sql(template, table=table.name, rows=_ROWS_AT_EACH_END)


def _most_distinct(table: Table) -> str:
    """The column that looks most like a key, which edits are least likely to change."""
    candidates = table.schema.names[:20]
    counts = [sql("count(DISTINCT $hash)", hash=_hash([name])) for name in candidates]
    distinct = table.engine.one(sql("SELECT $counts FROM $ends AS r", counts=counts, ends=_ends(table)))
    return candidates[distinct.index(max(distinct))]


def _hash(columns: list[str]) -> Expr:
    # Unlike hash(), md5() is the same in every release of DuckDB.
    texts = [cast(column(name), "VARCHAR") for name in columns]
    return sql("left(md5(CAST($texts AS TEXT)), 12)", texts=array(texts))


def _types(table: Table) -> str:
    return _digest([(col.name, col.native) for col in table.schema])


def _digest(values: list[object]) -> str:
    return sha256(ascii(values).encode()).hexdigest()[:12]
