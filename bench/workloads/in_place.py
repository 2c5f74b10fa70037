"""Removing 1% duplicates where they are, beside hand-written SQL. Unlike its peers, onerow keeps what it removes."""

import shutil
from functools import partial
from pathlib import Path

import duckdb

from bench import postgres
from bench.commands import FLOOR, OURS, duckdb_sql, moving_bytes, onerow, ours, python
from bench.generate import scattered, write
from bench.measure import Workload, digest, remove, run

_OPTIONS = {"key": "row_key", "order_by": "updated_at", "in_place": True}
_RANK = "row_number() OVER (PARTITION BY row_key ORDER BY updated_at DESC NULLS LAST)"
_DELETE = "DELETE FROM ads WHERE {0} IN (SELECT id FROM (SELECT {0} AS id, " + _RANK + " AS n FROM ads) r WHERE n > 1)"


def _rows(scale: float, distinct: float = 0.99) -> str:
    count = int(10_000_000 * scale)
    return scattered(count, round(count * distinct))


def _make_duckdb(folder: Path, scale: float, distinct: float) -> None:
    with duckdb.connect(folder / "in.duckdb") as connection:
        connection.execute(f"SET enable_progress_bar = false; CREATE TABLE ads AS {_rows(scale, distinct)}")


def _reset_duckdb(folder: Path, name: str) -> None:
    remove(*folder.glob("out.*"))
    shutil.copyfile(folder / "in.duckdb", folder / "out.duckdb")


def _left_in_duckdb(folder: Path, name: str) -> object:
    with duckdb.connect(folder / "out.duckdb") as connection:
        return digest("FROM ads", connection)


def _make_folder(folder: Path, scale: float) -> None:
    rows = int(10_000_000 * scale) // 40
    (folder / "in").mkdir()
    for file in range(40):
        write(scattered(rows, rows - rows // 10 * (file == 31), seed=file), folder / "in" / f"part_{file:02}.parquet")


def _reset_folder(folder: Path, name: str) -> None:
    remove(*folder.glob("out.*"), *folder.glob(".out.*"))
    shutil.copytree(folder / "in", folder / "out.rows")


def _on_duckdb(statement: str) -> list[str]:
    return duckdb_sql(statement, "out.duckdb")


# Its best user finds the files that hold a loser, and rewrites only those.
_REWRITE = f"""import duckdb, os
duckdb.sql("CREATE TABLE losers AS SELECT filename AS f, file_row_number AS n FROM 'out.rows/*.parquet' "
           "QUALIFY {_RANK} > 1")
for (path,) in duckdb.sql("SELECT DISTINCT f FROM losers").fetchall():
    kept = f"FROM '{{path}}' WHERE file_row_number NOT IN (SELECT n FROM losers WHERE f = '{{path}}')"
    duckdb.sql(f"COPY ({{kept}}) TO 'out.parquet'")
    os.replace('out.parquet', path)"""


def _duckdb_table(name: str, percent: int) -> Workload:
    commands = {
        **ours("dedupe", "out.duckdb::ads", **_OPTIONS),
        "SQL DELETE": _on_duckdb(_DELETE.format("rowid")),
        "CREATE OR REPLACE": _on_duckdb(f"CREATE OR REPLACE TABLE ads AS FROM ads QUALIFY {_RANK} = 1"),
        FLOOR: _on_duckdb(f"DELETE FROM ads WHERE hash(row_key) % 100 < {percent}"),
    }
    title, make = (
        f"In place, 10M-row DuckDB table, {percent}% duplicates",
        partial(_make_duckdb, distinct=1 - percent / 100),
    )
    return Workload(name, title, make, commands, _left_in_duckdb, _reset_duckdb)


def _reset_cleaned(folder: Path, name: str) -> None:
    """The peers get the removed rows in a table of their own."""
    _reset_duckdb(folder, name)
    by_hand = _on_duckdb(f"CREATE TABLE removed AS FROM ads QUALIFY {_RANK} > 1; {_DELETE.format('rowid')}")
    run(onerow("dedupe", "out.duckdb::ads", **_OPTIONS) if name.startswith(OURS) else by_hand, folder)


WORKLOADS = [
    _duckdb_table("in-place-duckdb", 1),
    _duckdb_table("in-place-inflated", 85),
    Workload(
        "undo",
        "`undo`, 100k rows back into 10M",
        partial(_make_duckdb, distinct=0.99),
        {
            **ours("undo", "out.duckdb::ads"),
            "SQL": _on_duckdb("BEGIN; INSERT INTO ads FROM removed; DROP TABLE removed; COMMIT"),
            FLOOR: _on_duckdb("INSERT INTO ads FROM removed"),
        },
        _left_in_duckdb,
        _reset_cleaned,
    ),
    Workload(
        "enforce",
        "`enforce`, 10M rows, two-integer key",
        partial(_make_duckdb, distinct=1),
        {
            **ours("enforce", "out.duckdb::ads", key="account_id,ad_id"),
            "SQL": _on_duckdb("CREATE UNIQUE INDEX one ON ads (account_id, ad_id)"),
            FLOOR: _on_duckdb("CREATE TABLE entries AS SELECT account_id, ad_id, rowid AS place FROM ads"),
        },
        _left_in_duckdb,
        _reset_duckdb,
    ),
    Workload(
        "in-place-folder",
        "In place, 40 files of 10M rows, one of them dirty",
        _make_folder,
        {
            **ours("dedupe", "out.rows/", **_OPTIONS),
            "DuckDB": python(_REWRITE),
            **moving_bytes("out.rows/*", "out.rows/part_31.parquet"),
        },
        lambda folder, name: digest(f"FROM '{folder}/out.rows/*.parquet'"),
        _reset_folder,
    ),
    Workload(
        "in-place-postgres",
        "PostgreSQL: in place, 2M-row table, 1% duplicates",
        lambda folder, scale: write(_rows(scale / 5), folder / "in.parquet"),
        {
            **ours("dedupe", f"{postgres.URL}::ads", **_OPTIONS),
            "SQL DELETE": postgres.statements(_DELETE.format("ctid")),
            FLOOR: postgres.statements("DELETE FROM ads WHERE hashtext(row_key) % 100 = 0"),
        },
        lambda folder, name: postgres.digest("TABLE ads"),
        lambda folder, name: postgres.restore("ads", folder / "in.parquet"),
    ),
]
