"""The keys that something vouches for: a dbt test, the table's loads, or its catalog."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from onerow.backends.state import SETTINGS, State
from onerow.backends.table import Table
from onerow.io.conditions import condition
from onerow.io.sources import Source
from onerow.rules.timeline import VALID_FROM
from onerow.sqlgen.trees import all_of, sql


@dataclass(frozen=True)
class DeclaredKey:
    columns: tuple[str, ...]
    basis: str  # who vouches for it, as a sentence
    options: dict[str, Any] = field(default_factory=dict)  # under which it holds, such as `where` or `normalize`
    is_enforced: bool = False
    is_remembered: bool = False  # from the table's loads


def keys_of(table: Table, from_dbt: Sequence[DeclaredKey] = ()) -> list[DeclaredKey]:
    """One that names a column which the table lacks, such as an expression, is left out."""
    schema, database, keys = table.schema, table.database, list(from_dbt)
    loaded = State(table).get(SETTINGS).get("options", {})
    if (columns := schema.split(loaded.get("key"))) and loaded.get("mode") != "unseen":  # which keeps some repeats
        columns += [VALID_FROM] if schema.get(VALID_FROM) else []
        options = {name: loaded[name] for name in ("normalize", "blank_keys", "blank_values") if loaded.get(name)}
        keys.append(DeclaredKey(tuple(columns), "The table was loaded with this key", options, is_remembered=True))
    is_enforced = database.capabilities.unique_indexes is True
    basis = "The table declares this key" + ("" if is_enforced else ", but does not enforce it")
    if table.stored.kind == "table" or is_enforced:  # a materialized view may have a unique index
        keys += [DeclaredKey(tuple(key), basis, {}, is_enforced) for key in database.declared_keys(table.name)]
    return [key for key in keys if all(map(schema.get, key.columns))]


def broken_first(source: Source, keys: Sequence[DeclaredKey]) -> list[DeclaredKey]:
    """A unique surrogate id must not hide a natural key that repeats."""
    doubtful = [key for key in keys if not key.is_enforced]
    broken = next((key for key in doubtful if len(doubtful) > 1 and repeats(source, key)), None)
    return sorted(keys, key=lambda key: key is not broken)


def repeats(source: Source, key: DeclaredKey) -> bool:
    parts = [source.dialect.comparable(part.ref, part) for part in source.schema.pick(key.columns, "its key")]
    conditions = [sql("$part IS NOT NULL", part=parts[0])] if len(parts) == 1 else [sql("TRUE")]
    conditions += [condition(source, key.options["where"], "the test's where")] if "where" in key.options else []
    template = "SELECT 1 FROM $rows AS r WHERE $where GROUP BY $parts HAVING count(*) > 1 LIMIT 1"
    return bool(source.engine.fetch(sql(template, rows=source.rows(), where=all_of(conditions), parts=parts)))
