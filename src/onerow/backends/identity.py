"""Recognises a table by its rows, on engines whose catalogs give it no id that outlasts a connection."""

from collections.abc import Sequence
from hashlib import sha256

from onerow.backends import samples
from onerow.backends.state import Document
from onerow.backends.table import Table
from onerow.sqlgen.changes import RowChange, Update
from onerow.sqlgen.trees import Expr, column, sql

_VERSIONS = 20  # how many runs back an exact copy of the table is recognised


def before_changes(table: Table, changes: Sequence[RowChange], identity: Document) -> Document:
    identity = _with_version(table, identity)
    if changes:
        identity["sample"] = samples.of_load(table, changes, identity["key"])
        # An UPDATE leaves rows where they are, which may be at neither end of the table.
        updates = [change for change in changes if isinstance(change, Update) and not _hides_row_ids(table)]
        queries = (samples.reached_rows(update, [column("rowid", "t")]) for update in updates)
        identity["updated_ids"] = [row_id for query in queries for (row_id,) in table.engine.fetch(query)]
    return identity


def identify(table: Table, previous: Document) -> Document:
    identity = _with_version(table, previous)
    rows, sample = identity["rows"], identity.get("sample")
    if sample is None:
        sample = samples.of_table(table, _ends(table, rows), identity.get("key"))
    elif not sample.get("written"):
        sample = samples.with_survivors(table, sample, _ends(table, rows))
    elif 0 < previous["rows"] <= rows - samples.ROWS:  # so the last rows are all new
        sample = samples.with_written(table, sample, _last_rows(table, rows))
    return identity | {"sample": sample, "updated": _updated_rows(table, identity)}


def recognises(table: Table, identity: Document, ids_used: Expr) -> bool:
    """Other programs may have edited the table, as long as they did not take it back to before the last run.

    `ids_used` is a query for how many row ids the table has taken, those of deleted rows too.
    """
    if identity["empty"] or ("key" not in identity and samples.has_other_key_types(table, identity["sample"])):
        return True  # there is nothing to compare
    rows = table.engine.count(table.name)
    version = _version(table, rows)
    if version == identity["versions"][-1] and _updated_rows(table, identity) == identity["updated"]:
        return True
    found = samples.look_up(table, identity["sample"])
    if found.is_reverted or not found.is_related:
        return False
    is_earlier_version = version in identity["versions"][:-1]
    if found.lost_keys or is_earlier_version or (found.has_only_older_rows and rows < identity["rows"]):
        return _deleted_rows(table, rows, identity["rows"], ids_used) >= max(
            1, found.lost_keys, identity["rows"] - rows
        )
    return True


def _deleted_rows(table: Table, rows: int, rows_after_run: int, ids_used: Expr) -> int:
    """DELETE leaves gaps among the row ids, until the table is compacted. A copy of the table has no such gaps."""
    if not table.database.has_row_ids(table.name):
        return 0
    lowest = sql("min(0)" if _hides_row_ids(table) else "min(rowid)")
    ids, first = table.engine.one(
        sql("SELECT ($ids), $lowest FROM $table", ids=ids_used, lowest=lowest, table=table.name)
    )
    # In a table that was emptied and refilled, all the gaps come before the first row.
    return int(ids - rows) if first < rows_after_run <= ids else 0


def _with_version(table: Table, identity: Document) -> Document:
    """The identity, with the table's present contents as its latest version."""
    rows = table.engine.count(table.name)
    version = _version(table, rows)
    versions = [*(other for other in identity.get("versions", ()) if other != version), version]
    return identity | {"versions": versions[-_VERSIONS:], "rows": rows, "empty": not rows}


def _version(table: Table, rows: int) -> str:
    """The row count, and a digest of the first and last rows."""
    return f"{rows}:{_digest(table, _ends(table, rows))}"


def _updated_rows(table: Table, identity: Document) -> str | None:
    """A digest of some rows that the last load updated."""
    ids = identity.get("updated_ids")
    return _digest(table, sql("SELECT * FROM $table WHERE rowid IN ($ids)", table=table.name, ids=ids)) if ids else None


def _digest(table: Table, rows: Expr) -> str:
    query = sql("SELECT $hash FROM $rows AS r", hash=samples.row_hash(table.schema.names), rows=rows)
    return sha256(ascii(sorted(table.engine.fetch(query))).encode()).hexdigest()[:12]


def _ends(table: Table, rows: int) -> Expr:
    ends = {"first": samples.first_rows(table.name), "last": _last_rows(table, rows)}
    return sql("SELECT * FROM $first UNION ALL SELECT * FROM $last", **ends)


def _last_rows(table: Table, rows: int) -> Expr:
    if not table.database.has_row_ids(table.name):
        return samples.first_rows(table.name, skip=max(rows - samples.ROWS, 0))
    # Deleted rows leave gaps, so the last rows' ids are at least this high. The bound spares a scan of the table.
    is_late = _hides_row_ids(table) or sql("rowid >= $first", first=rows - samples.ROWS)
    template = "SELECT * FROM $table WHERE $is_late ORDER BY rowid DESC LIMIT $most"
    return sql(template, table=table.name, is_late=is_late, most=samples.ROWS)


def _hides_row_ids(table: Table) -> bool:
    return "rowid" in map(str.lower, table.schema.names) or not table.database.has_row_ids(table.name)
