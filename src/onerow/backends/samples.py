"""Short hashes of a few rows, by which a later run can tell whether a table still has what the last run wrote.

A sample is part of the state's `table` document. In it, a row is a list of hashes: one over `columns`, and then one
over each of `keys`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from onerow.backends.apply import inserted_rows, joined_rows
from onerow.backends.state import Document
from onerow.backends.table import Table
from onerow.sqlgen.changes import Delete, Insert, RowChange, Update
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, alias, any_of, array, cast, column, sql

ROWS = 16
_KEY_CANDIDATES, _GUESSED_KEYS = 20, 2


@dataclass(frozen=True)
class Findings:
    """What a table still has of a sample."""

    is_related: bool  # it has the key of some sampled row
    lost_keys: int  # how many of the keys that the run wrote are gone
    is_reverted: bool  # it has none of the rows that the run wrote, but some that the run deleted or overwrote
    has_only_older_rows: bool  # it has none of the rows that the run wrote, but some from before the run


def of_table(table: Table, rows: Expr, key: list[str] | None) -> Document:
    """A sample of some stored rows. `key` is None if only undo relies on the table, which needs whole rows."""
    names = table.schema.names
    return _sample(table, names, names if key is None else key, {"older": [rows]})


def of_load(table: Table, changes: Sequence[RowChange], key: list[str]) -> Document:
    """A sample of the rows that a load is about to write and to remove, and of the rows that are there already."""
    # Defaults and triggers may fill the columns that a load does not write.
    given = [change.columns for change in changes if isinstance(change, Insert)]
    given = given or [[*key, *change.values] for change in changes if isinstance(change, Update)]
    columns = [col for col in table.schema if all(col.name in names for names in given)]
    stored = [column(col.name, "t") for col in columns]
    queries: dict[str, list[Expr]] = {"older": [first_rows(table.name)], "written": [], "removed": []}
    for change in changes:
        if isinstance(change, Insert):
            queries["written"].append(first_rows(new_rows(change, columns)))
            continue
        queries["removed"].append(reached_rows(change, stored))
        if isinstance(change, Update):
            new = (change.values.get(col.name, column(col.name, "t")) for col in columns)
            values = [alias(cast(value, col.native), col.name) for value, col in zip(new, columns, strict=True)]
            queries["written"].append(reached_rows(change, values))
    return _sample(table, [col.name for col in columns], key, queries)


def of_whole_load(table: Table, changes: Sequence[RowChange], key: list[str]) -> Document:
    """`of_load`, with the last rows of each insert too."""
    sample = of_load(table, changes, key)
    for change in changes if sample["older"] else ():
        if isinstance(change, Insert) and (skip := (change.expected or 0) - ROWS) > 0:
            rows = new_rows(change, table.schema.pick(sample["columns"], "its sample"))
            sample = with_written(table, sample, first_rows(rows, skip))
    return sample


def with_written(table: Table, sample: Document, rows: Expr) -> Document:
    """For a load's last rows. Where exports overlap, its first rows are in any earlier copy of the table too."""
    return sample | {"written": sample["written"] + _hashes(table, [sample["columns"], *sample["keys"]], rows)}


def with_survivors(table: Table, sample: Document, rows: Expr) -> Document:
    """For a load that only deleted, perhaps all the older rows that were sampled."""
    if not set(sample["columns"]) <= set(table.schema.names):  # an earlier run's sample, and a column is gone since
        return sample
    return sample | {"older": _hashes(table, [sample["columns"], *sample["keys"]], rows)}


def new_rows(change: Insert, columns: Iterable[Column]) -> Expr:
    """As the table will hold them, in no particular order."""
    unsorted = change.rows.copy()
    unsorted.set("order", None)
    values = [alias(cast(column(col.name, "b"), col.native), col.name) for col in columns]
    return inserted_rows(replace(change, rows=unsorted), values)


def reached_rows(change: Update | Delete, values: Sequence[Expr]) -> Expr:
    """`joined_rows` for only a few rows, without the cost of the whole join."""
    few = change if change.using is None else replace(change, using=first_rows(change.using))
    return first_rows(joined_rows(few, values))


def first_rows(rows: Expr, skip: int = 0) -> Expr:
    return sql("SELECT * FROM $rows AS r LIMIT $most OFFSET $skip", rows=rows, most=ROWS, skip=skip)


def row_hash(columns: Sequence[str]) -> Expr:
    # Unlike an engine's own hash, md5() is the same in every release.
    texts = [cast(column(name), "VARCHAR") for name in columns]
    return sql("left(md5(CAST($texts AS TEXT)), 12)", texts=array(texts))


def has_other_key_types(table: Table, sample: Document) -> bool:
    """If so, equal values may have other hashes now."""
    return bool(sample["types"] != _types(table, sample["keys"]))


def look_up(table: Table, sample: Document) -> Findings:
    """Reads the whole table once."""
    older, written, removed = (sample.get(role, []) for role in ("older", "written", "removed"))
    hashed = [sample["columns"], *sample["keys"]]
    is_sampled = {
        place: sql("$hash IN ($known)", hash=row_hash(names), known=[row[place] for row in older + written + removed])
        for place, names in enumerate(hashed)
        if set(names) <= set(table.schema.names) and (older or written)
    }
    found: set[tuple[int, str]] = set()  # the place of a hash in a sampled row, and the hash
    if has_key := [condition for place, condition in is_sampled.items() if place]:
        template = "CASE WHEN $is_sampled THEN $hash END"
        hashes = [sql(template, is_sampled=test, hash=row_hash(hashed[place])) for place, test in is_sampled.items()]
        template = "SELECT DISTINCT $hashes FROM $table AS r WHERE $has_key"
        rows = table.engine.fetch(sql(template, hashes=hashes, table=table.name, has_key=any_of(has_key)))
        found = {(place, value) for row in rows for place, value in zip(is_sampled, row, strict=True) if value}

    def has_any(rows: list[list[str]]) -> bool:
        return any((0, row[0]) in found for row in rows)

    return Findings(
        is_related=bool(found),
        lost_keys=min(len({(place, row[place]) for row in written} - found) for place in range(1, len(hashed))),
        is_reverted=has_any(removed) and not has_any(written),
        has_only_older_rows=bool(written) and has_any(older) and not has_any(written),
    )


def _sample(table: Table, columns: list[str], key: list[str], queries: dict[str, list[Expr]]) -> Document:
    keys = [key] if key and set(key) <= set(columns) else [[name] for name in columns[:_KEY_CANDIDATES]]
    sampled = {
        role: [row for rows in parts for row in _hashes(table, [columns, *keys], rows)]
        for role, parts in queries.items()
    }
    # The most distinct columns look most like a key, which edits are least likely to change.
    distinct = [len({row[place + 1] for rows in sampled.values() for row in rows}) for place in range(len(keys))]
    best = [place for place, count in enumerate(distinct) if count == max(distinct)][:_GUESSED_KEYS]
    keys = [keys[place] for place in best]
    return {"columns": columns, "keys": keys, "types": _types(table, keys)} | {
        role: sorted([row[0], *(row[place + 1] for place in best)] for row in rows) for role, rows in sampled.items()
    }


def _hashes(table: Table, hashed: list[list[str]], rows: Expr) -> list[tuple[str, ...]]:
    return table.engine.fetch(sql("SELECT $hashes FROM $rows AS r", hashes=[*map(row_hash, hashed)], rows=rows))


def _types(table: Table, keys: list[list[str]]) -> list[str]:
    return [col.native for col in table.schema if any(col.name in key for key in keys)]
