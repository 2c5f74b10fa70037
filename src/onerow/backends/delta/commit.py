"""Turns the draft of a table into one delta-rs write: an append, a merge, or an overwrite of it or of partitions."""

import re
from collections.abc import Callable, Iterable
from datetime import date

from onerow.backends.delta import features
from onerow.backends.delta.dialect import DELTA, IS_NEW, match_name
from onerow.backends.delta.log import Log, Write, quoted
from onerow.backends.delta.scan import TableFiles
from onerow.backends.duckdb.client import DuckDBEngine
from onerow.backends.lakehouse.dialect import ADDRESS, PLACE_BITS, Field
from onerow.backends.lakehouse.draft import Draft
from onerow.backends.lakehouse.sides import SideTables
from onerow.backends.lakehouse.store import Disk
from onerow.core.errors import EngineError
from onerow.sqlgen.trees import Expr, alias, all_of, column, sql, union_all

_MAX_MATCHED_COLUMNS = 64  # a longer merge condition is slow to plan


def commit(
    engine: DuckDBEngine, log: Log, table: Draft, sides: SideTables, checks: Iterable[Callable[[], None]]
) -> None:
    """The checks run once all rows have been read, and before anything is written."""
    features.require_valid(engine, log, table)
    files = table.files.all if table.files else []
    deleted_by_file = {} if table.overwrites else table.deleted_by_file()
    predicate = _whole_partitions(engine, log, table, deleted_by_file) if deleted_by_file else None
    match_on = _matched_columns(log) if deleted_by_file and not predicate else []
    overwrite, deletions = table.overwrites or bool(deleted_by_file and not match_on), None
    if overwrite:
        features.require_removable(log, [files[number] for number in deleted_by_file] if predicate else files)
        rows = table.rows([*deleted_by_file] if predicate else None)
        if table.numbers and not isinstance(log.store, Disk):  # delta-rs cannot read from a bucket while it writes
            rows = sql("SELECT * FROM $copy", copy=engine.materialize(rows))
    elif deleted_by_file:
        rows, removed_by_file = _merge_source(engine, table, match_on, deleted_by_file)
        features.require_removable(log, [files[number] for number in removed_by_file])
        deletions = sum(removed_by_file.values())
    else:
        rows = table.rows([])
    for check in checks:
        check()
    if log.partition_by and (predicate or not overwrite) and (added := table.fields[len(log.fields) :]):
        log.add_columns(added)  # within a write, delta-rs would move the partition columns to the end
    like = files[0].path if files else None
    with sides.committing(log.version + 1, like), engine.batches(rows) as batches, log.store.writing_like(like):
        write = Write(sides.next_run, table.fields, table.partition_by, batches, overwrite, predicate, match_on)
        deleted = log.commit(write)
    if deleted != deletions:
        raise EngineError(
            f"{log.label}: delta-rs deleted {deleted:,} rows where {deletions:,} were planned. "
            f"RESTORE the table to version {log.version}, and report this as a bug."
        )


def _whole_partitions(engine: DuckDBEngine, log: Log, table: Draft, deleted_by_file: dict[int, int]) -> str | None:
    """A predicate for the partitions that change, if all their files lose a row. Overwriting those spares a merge."""
    if not (isinstance(table.files, TableFiles) and features.can_overwrite_partitions(log)):
        return None
    name = log.partition_by[0]
    of_file = table.files.partition_values(name)
    added = engine.fetch(sql("SELECT DISTINCT $value FROM $rows AS r", value=column(name), rows=table.rows([])))
    changed = {of_file[number] for number in deleted_by_file} | {value for (value,) in added}
    if sum(value in changed for value in of_file) > len(deleted_by_file):
        return None
    # delta-rs is sure to read only plain values as DuckDB does.
    if not all(type(value) in (str, int, date) and re.fullmatch(r"[\w-]+", str(value), re.ASCII) for value in changed):
        return None
    literals = (str(value) if isinstance(value, int) else f"'{value}'" for value in sorted(changed))
    return f"{quoted(name)} IN ({', '.join(literals)})"


def _matched_columns(log: Log) -> list[Field]:
    """Any columns would give the right rows. With fewer, more rows are deleted only to be inserted again."""
    # DuckDB and delta-rs must agree on which rows match, and they may not on floats or nested values.
    exact = [
        field for field in log.fields if isinstance(field["type"], str) and field["type"] not in ("float", "double")
    ]
    return sorted(exact, key=lambda field: field["name"] not in log.partition_by)[:_MAX_MATCHED_COLUMNS]


def _merge_source(
    engine: DuckDBEngine, table: Draft, match_on: list[Field], deleted_by_file: dict[int, int]
) -> tuple[Expr, dict[int, int]]:
    """The source of the merge, and how many rows it deletes from each file.

    A merge finds rows by their values, so it deletes every copy of a row. The copies to keep are inserted again.
    """
    assert isinstance(table.files, TableFiles)
    matched, columns = [field["name"] for field in match_on], [column(field["name"]) for field in table.fields]
    template = "SELECT DISTINCT $matched FROM $rows AS r"
    values = engine.materialize(
        sql(template, matched=[*map(column, matched)], rows=table.deleted([*deleted_by_file])), "values"
    )
    copies = sql(
        "SELECT t.* FROM $rows AS t SEMI JOIN $values AS b ON $same",
        rows=table.stored(table.files.near(values, engine.describe(sql("SELECT * FROM $values", values=values)))),
        values=values,
        same=all_of(DELTA.same(column(name, "t"), column(name, "b")) for name in matched),
    )
    copies, removed_by_file = engine.materialize(copies, "copies"), dict(deleted_by_file)
    template = "SELECT $address >> $bits, count(*) FROM $copies GROUP BY 1"
    for number, count in engine.fetch(sql(template, address=column(ADDRESS), bits=PLACE_BITS, copies=copies)):
        removed_by_file[number] = removed_by_file.get(number, 0) + count

    def part(rows: Expr, *, is_new: bool) -> Expr:
        old = [alias(None if is_new else column(name), match_name(place)) for place, name in enumerate(matched)]
        new = [col if is_new else alias(None, col.name) for col in columns]
        return sql("SELECT $values FROM $rows AS r", values=[*new, *old, alias(is_new, IS_NEW)], rows=rows)

    parts = [part(table.rows([]), is_new=True), part(copies, is_new=True), part(values, is_new=False)]
    return union_all(parts), removed_by_file
