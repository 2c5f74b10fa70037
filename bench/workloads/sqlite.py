"""In place and upsert on SQLite, beside hand-written SQL. Unlike its peers, onerow keeps what it changes, for undo."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from bench.commands import FLOOR, onerow, ours, python
from bench.generate import scattered, write
from bench.measure import Workload, remove, run
from bench.workloads.in_place import _DELETE, _OPTIONS
from bench.workloads.loading import COLUMNS, KEY, SAME_KEY, _upsert_input

# The peers get the cache and the sorting threads that onerow gives its own connection.
_CONNECT = """import sqlite3
c = sqlite3.connect('out.sqlite', isolation_level=None)
c.executescript('PRAGMA cache_size = -131072; PRAGMA threads = 2')
"""
_STAGE = """import pyarrow.parquet as pq
rows = pq.read_table('second.parquet')
values = [(v.cast('string') if n in ('day', 'updated_at') else v).to_pylist() for n, v in zip(rows.column_names, rows)]
values[-1] = [text.removesuffix('.000000') for text in values[-1]]
c.executescript('CREATE TEMP TABLE second AS SELECT * FROM ads LIMIT 0; BEGIN')
c.executemany(f"INSERT INTO second VALUES ({', '.join('?' * len(values))})", zip(*values))
"""
_UPSERT = f"""
CREATE TEMP TABLE b AS SELECT {", ".join(COLUMNS)} FROM (
    SELECT *, row_number() OVER (PARTITION BY {KEY} ORDER BY updated_at DESC) AS n FROM second) WHERE n = 1;
UPDATE ads AS t SET {", ".join(f"{name} = b.{name}" for name in COLUMNS[2:])}
    FROM b WHERE {SAME_KEY} AND t.updated_at <= b.updated_at;
INSERT INTO ads SELECT * FROM b WHERE NOT EXISTS (SELECT 1 FROM ads AS t WHERE {SAME_KEY})"""


def _statements(text: str, first: str = "") -> list[str]:
    return python(f"{_CONNECT}{first}c.executescript({f'BEGIN; {text}; COMMIT'!r})")


def _make_duplicates(folder: Path, scale: float) -> None:
    write(scattered(count := int(2_000_000 * scale), round(count * 0.99)), folder / "in.parquet")
    run(onerow("read", "in.parquet", output="in.sqlite::ads"), folder)


def _make_target(folder: Path, scale: float) -> None:
    _upsert_input(folder, scale / 5)
    run(onerow("load", "first.parquet", "in.sqlite::ads", mode="upsert", key=KEY, order_by="updated_at"), folder)


def _reset(folder: Path, name: str) -> None:
    remove(*folder.glob("out.*"))
    shutil.copyfile(folder / "in.sqlite", folder / "out.sqlite")


def _left(folder: Path, name: str) -> object:
    with closing(sqlite3.connect(folder / "out.sqlite")) as connection:
        return sum(map(hash, connection.execute(f"SELECT {', '.join(COLUMNS)} FROM ads")))


WORKLOADS = [
    Workload(
        "in-place-sqlite",
        "SQLite: in place, 2M-row table, 1% duplicates",
        _make_duplicates,
        {
            **ours("dedupe", "out.sqlite::ads", **_OPTIONS),
            "SQL DELETE": _statements(_DELETE.format("rowid")),
            FLOOR: _statements("DELETE FROM ads WHERE impressions % 100 = 0"),
        },
        _left,
        _reset,
    ),
    Workload(
        "upsert-sqlite",
        "SQLite: upsert 100k scattered rows into 2M",
        _make_target,
        {
            **ours("load", "second.parquet", "out.sqlite::ads"),
            "SQL": _statements(_UPSERT, _STAGE),
            FLOOR: _statements("UPDATE ads SET clicks = 0 WHERE impressions % 20 = 0"),
        },
        _left,
        _reset,
    ),
]
