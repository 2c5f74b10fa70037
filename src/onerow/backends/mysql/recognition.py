"""Recognises a table by sampled rows. ALTER changes its InnoDB id, and a restore by DELETE and INSERT does not."""

from collections.abc import Sequence

from sqlglot import exp

from onerow.backends import samples
from onerow.backends.state import Document
from onerow.backends.table import Table
from onerow.sqlgen.changes import Delete, Insert, RowChange, Update
from onerow.sqlgen.trees import Expr, alias, call, cast, column, sql


def of_load(target: Table, changes: Sequence[RowChange], key: list[str]) -> Document:
    """With `marks`: short hashes of the written rows' keys, by which a scan passes over other rows quickly."""
    sample = samples.of_whole_load(target, changes, key)
    parts, queries = target.schema.pick(sample["keys"][0], "its sample"), []
    for change in changes:
        if isinstance(change, Insert):
            last = max((change.expected or 0) - samples.ROWS, 0)
            queries += [samples.first_rows(samples.new_rows(change, parts), skip) for skip in {0, last}]
        elif isinstance(change, Update):
            queries.append(samples.reached_rows(change, [alias(column(part.name, "t"), part.name) for part in parts]))
    marked = (sql("SELECT $mark FROM $rows AS r", mark=_mark(sample), rows=rows) for rows in queries)
    return sample | {"marks": sorted({mark for query in marked for (mark,) in target.engine.fetch(query)})}


def of_removal(target: Table, changes: Sequence[RowChange], key: list[str] | None) -> Document:
    """What a run in place adds to the identity. `completed` counts the `copies` of removed rows that are kept."""
    if not (deletes := [change for change in changes if isinstance(change, Delete)]):
        return {}
    sample = samples.of_load(target, deletes, target.schema.names if key is None else key)
    return {"sample": sample | {"copies": None if len(deletes) < len(changes) else 0}}


def completed(target: Table, identity: Document) -> Document:
    """The sample, once the rows are written."""
    first = samples.first_rows(target.name)
    sample = identity.get("sample") or samples.of_table(target, first, identity.get("key"))
    if not sample.get("written"):
        sample = samples.with_survivors(target, sample, first)
    if sample.get("copies", 0) is None:
        sample = sample | {"copies": target.engine.count(_sampled(target, sample, "removed"))}
    return sample


def recognises(target: Table, sample: Document, *, has_same_id: bool) -> bool:
    if samples.has_other_key_types(target, sample) or (has_same_id and _is_as_left(target, sample)):
        return True
    found = samples.look_up(target, sample)
    is_reverted = found.is_reverted
    if is_reverted and sample.get("copies"):
        is_reverted = target.engine.count(_sampled(target, sample, "removed")) > sample["copies"]
    if is_reverted or found.has_only_older_rows:
        return False
    if has_same_id:  # other programs may delete some rows, but all of a load's first or last are a sign
        return found.lost_keys < min(samples.ROWS, len(sample.get("written", ())) or 1)
    return found.is_related and not found.lost_keys


def _is_as_left(target: Table, sample: Document) -> bool:
    """A shortcut, which may miss: the table has every sampled row that the last load wrote."""
    if not (written := len({row[0] for row in sample.get("written", ())})):
        return not sample.get("removed")
    is_marked = sql("$mark IN ($marks)", mark=_mark(sample), marks=sample["marks"])
    return target.engine.count(_sampled(target, sample, "written", is_marked).distinct().limit(written)) == written


def _mark(sample: Document) -> Expr:
    return call("CRC32", call("CONCAT_WS", ",", *(cast(column(name), "longblob") for name in sample["keys"][0])))


def _sampled(target: Table, sample: Document, role: str, *first: Expr) -> exp.Select:
    """The hashes of the stored rows that meet the conditions `first`, and equal a sampled row."""
    if not set(sample["columns"]) <= set(target.schema.names):
        return exp.select("1").from_(target.name).where("FALSE")
    hashed = samples.row_hash(sample["columns"])
    is_sampled = sql("$hashed IN ($known)", hashed=hashed, known=["", *(row[0] for row in sample[role])])
    return exp.select(hashed).from_(target.name).where(*first, is_sampled)
