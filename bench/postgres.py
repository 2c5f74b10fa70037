"""One throwaway PostgreSQL for a whole benchmark run, started on first use."""

import os
from atexit import register
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import duckdb

from bench.commands import python
from tests.support import postgres_server

URL_VARIABLE = "ONEROW_BENCH_POSTGRES"
URL = f"${URL_VARIABLE}"  # in a command
# onerow raises work_mem to this for its own connection, so its peers get as much.
_SETTINGS = ("work_mem = '128MB'", "shared_buffers = '1GB'", "max_wal_size = '8GB'", "autovacuum = off")


@cache
def url() -> str:
    """The database's URL. Commands started after this call find it in URL_VARIABLE."""
    stack = ExitStack()
    register(stack.close)
    os.environ[URL_VARIABLE] = stack.enter_context(postgres_server.running(*_SETTINGS)) + "/postgres"
    return os.environ[URL_VARIABLE]


def connect() -> Any:
    import psycopg

    return psycopg.connect(url(), autocommit=True)


def statements(text: str) -> list[str]:
    """A peer's command: hand-written SQL, in one transaction."""
    code = f"import os, psycopg\nwith psycopg.connect(os.environ[{URL_VARIABLE!r}]) as c: c.execute({text!r})"
    return python(code)


def restore(table: str, parquet: Path) -> None:
    """Make a table hold just a file's rows, vacuumed and analysed, and drop what onerow keeps beside it."""
    from onerow.backends.postgres.dialect import Postgres

    rows, text = duckdb.read_parquet(str(parquet)), parquet.with_suffix(".copy")
    if not text.exists():
        rows.write_csv(str(text), header=False)
    columns = ", ".join(f"{n} {Postgres().native(str(t))}" for n, t in zip(rows.columns, rows.types, strict=True))
    with connect() as connection, text.open("rb") as file:
        sides = connection.execute("SELECT tablename FROM pg_tables WHERE tablename ~ %s", [f"^_onerow_{table}__"])
        connection.execute(f"DROP TABLE IF EXISTS {', '.join([table, *(name for (name,) in sides)])} CASCADE")
        connection.execute(f"CREATE TABLE {table} ({columns})")
        with connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv)") as copy:
            while chunk := file.read(1 << 20):
                copy.write(chunk)
        connection.execute(f"VACUUM ANALYZE {table}")
        connection.execute("CHECKPOINT")


def digest(rows: str) -> tuple[object, ...]:
    """A count and a checksum of a query's whole rows, whatever their order."""
    with connect() as connection:
        return tuple(
            connection.execute(f"SELECT count(*), sum(hashtextextended(r::text, 0)) FROM ({rows}) r").fetchone()
        )
