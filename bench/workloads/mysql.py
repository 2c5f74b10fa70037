"""In place and upsert on a throwaway MariaDB, beside hand-written SQL that keeps no backup."""

import os
from atexit import register
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import duckdb

from bench.commands import FLOOR, onerow, ours, python
from bench.generate import scattered, write
from bench.measure import Workload, run
from bench.workloads.loading import _UPSERT, COLUMNS, KEY, LISTED, _upsert_input

_VARIABLE = "ONEROW_BENCH_MYSQL"
_ADS, _SECOND = (f"${_VARIABLE}/bench::{table}" for table in ("ads", "second"))
# onerow raises the last three for its own connection, so its peers get as much.
_SETTINGS = ("innodb-buffer-pool-size=2G", "innodb-log-file-size=1G", "tmp-table-size=128M")
_SETTINGS += ("max-heap-table-size=128M", "sort-buffer-size=16M")
_TYPES = ("bigint", "bigint", "varchar(32)", "date", "varchar(40)", "varchar(2)", "bigint", "int", "double", "double")
_DEFINITIONS = ", ".join(map(" ".join, zip(COLUMNS, (*_TYPES, "varchar(100)", "datetime(6)"), strict=True)))
_CONNECT = f"""import os, pymysql, urllib.parse
url = urllib.parse.urlsplit(os.environ[{_VARIABLE!r}])
c = pymysql.connect(host=url.hostname, port=url.port, user=url.username, password=url.password, database="bench")
"""


@cache
def _url() -> str:
    from tests.engines.mysql import server

    register((stack := ExitStack()).close)
    os.environ[_VARIABLE] = stack.enter_context(server.running(*(f"--{setting}" for setting in _SETTINGS)))
    return os.environ[_VARIABLE]


def _execute(*statements: str) -> object:
    import pymysql

    url = urlsplit(_url())
    login = {"host": url.hostname, "port": url.port, "user": url.username, "password": url.password}
    with pymysql.connect(**login, autocommit=True) as connection, connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)
        return cursor.fetchall()


def _by_hand(statement: str) -> list[str]:
    return python(f"{_CONNECT}c.cursor().execute({statement!r}); c.commit()")


def _restore(folder: Path, **tables: tuple[str, str]) -> None:
    """Each table by its file and its keys, in an empty database."""
    _execute("DROP DATABASE IF EXISTS bench", "CREATE DATABASE bench CHARACTER SET utf8mb4")
    for table, (file, keys) in tables.items():
        if not (text := folder / f"{file}.tsv").exists():
            rows = duckdb.read_parquet(str(folder / f"{file}.parquet"))
            rows.write_csv(str(text), header=False, sep="\t", na_rep=r"\N")
        _execute(
            "USE bench",
            f"CREATE TABLE {table} ({_DEFINITIONS}{keys})",
            f"LOAD DATA INFILE '{text}' INTO TABLE {table} ({LISTED})",
            f"ANALYZE TABLE {table}",
        )


def _before_upsert(folder: Path, name: str) -> None:
    """The target has been loaded before, and the second delivery waits in a table."""
    _restore(folder, ads=("first", f", PRIMARY KEY ({KEY})"), second=("second", ""))
    run(onerow("load", _SECOND, _ADS, where="ad_id % 100 = 0", **_UPSERT), folder)


def _digest(folder: Path, name: str) -> object:
    return _execute(f"SELECT count(*), sum(crc32(concat_ws(',', {LISTED}))) FROM bench.ads")


_IF_NEWER = ", ".join(f"{name} = IF(b.updated_at >= ads.updated_at, b.{name}, ads.{name})" for name in COLUMNS[2:])
_RANKED = "SELECT id, row_number() OVER (PARTITION BY row_key ORDER BY updated_at DESC) AS n FROM ads"
WORKLOADS = [
    Workload(
        "in-place-mariadb",
        "MariaDB: in place, 2M-row table, 1% duplicates",
        lambda folder, scale: write(scattered(int(2e6 * scale), int(1.98e6 * scale)), folder / "in.parquet"),
        {
            **ours("dedupe", _ADS, key="row_key", order_by="updated_at", in_place=True),
            "SQL DELETE": _by_hand(f"DELETE ads FROM ads JOIN ({_RANKED}) AS r USING (id) WHERE n > 1"),
            FLOOR: _by_hand("DELETE FROM ads WHERE crc32(row_key) % 100 = 0"),
        },
        _digest,
        lambda folder, name: _restore(folder, ads=("in", ", id bigint AUTO_INCREMENT PRIMARY KEY")),
    ),
    Workload(
        "upsert-mariadb",
        "MariaDB: upsert 100k scattered rows into 2M",
        lambda folder, scale: _upsert_input(folder, scale / 5),
        {
            **ours("load", _SECOND, _ADS),
            "SQL": _by_hand(f"INSERT INTO ads SELECT * FROM second AS b ON DUPLICATE KEY UPDATE {_IF_NEWER}"),
            FLOOR: _by_hand("UPDATE ads SET clicks = 0 WHERE ad_id % 20 = 0"),
        },
        _digest,
        _before_upsert,
    ),
]
