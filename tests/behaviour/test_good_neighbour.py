"""onerow leaves connections as it found them, gives up on locks, and shows no one more than a table does."""

import os
import stat
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pytest

import onerow
from onerow.backends.duckdb.catalog import DuckDBDatabase

BATCH = pa.table({"id": [1, 1], "v": [1, 2]})


def test_a_connection_is_never_idle_with_our_settings_or_tables(postgres, tmp_path):
    """A transaction pooler hands a server connection to its next client whenever the server reports it idle."""
    state = """SELECT array_agg(setting ORDER BY name), (SELECT count(*) FROM pg_class WHERE relpersistence = 't')
               FROM pg_settings"""
    with postgres.connect() as connection, (tmp_path / "trace").open("w+") as trace:
        before = connection.execute(state).fetchall()
        connection.pgconn.trace(trace.fileno())
        onerow.load(BATCH, "t", connection=connection, mode="upsert", key="id", order_by="v")
        with pytest.raises(onerow.InputError):
            onerow.dedupe("t", connection=connection, where="1 / (id - 1) > 0")
        connection.pgconn.untrace()
        trace.seek(0)
        idle = [line for line in trace if line.split()[-2:] == ["ReadyForQuery", "I"]]
        assert (len(idle), connection.execute(state).fetchall()) == (2, before)


@pytest.mark.slow
def test_a_wait_for_a_lock_is_announced_and_ends(postgres, capsys):
    postgres.create("t", {"id": "bigint"}, [(1,), (1,)])
    with postgres.connect() as other, other.transaction():
        other.execute("INSERT INTO t VALUES (2)")
        with pytest.raises(onerow.EngineError, match="holds a lock"):
            onerow.dedupe(f"{postgres.address}?options=-c%20lock_timeout%3D2s::t", in_place=True)
    assert "waiting for another session" in capsys.readouterr().err


def test_an_old_current_view_gets_its_readers_rights_with_the_next_snapshot(postgres):
    for day in (1, 2):
        onerow.snapshot(pa.table({"id": [day]}), postgres.at("t"), key="id", as_of=f"2026-01-0{day}")
        assert postgres.sql("SELECT reloptions FROM pg_class WHERE relname = 't_current'") == [
            (["security_invoker=true"],)
        ]
        postgres.sql("ALTER VIEW t_current RESET (security_invoker)")


def test_a_table_of_removed_rows_is_private(postgres):
    source = postgres.create("t", {"id": "bigint"}, [(1,), (1,)])
    postgres.sql("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC")
    onerow.dedupe(source, output=postgres.at("kept"), removed=postgres.at("gone"))
    rights = "SELECT has_table_privilege('public', 'kept', 'SELECT'), has_table_privilege('public', 'gone', 'SELECT')"
    assert postgres.sql(rights) == [(True, False)]


def test_a_table_with_row_level_security_is_not_replaced(postgres):
    postgres.sql("CREATE TABLE t (other text); ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    with pytest.raises(onerow.InputError, match="row-level security"):
        onerow.dedupe(BATCH, output=postgres.at("t"), overwrite=True)


@pytest.mark.skipif(os.name != "posix", reason="it reads file modes")
def test_the_write_ahead_log_has_its_databases_mode(duck):
    duck.create("t", {"id": "bigint"}, [(1,), (1,)])
    Path(duck.address).chmod(0o600)
    with duck.connect() as connection:
        onerow.dedupe("t", connection=connection, in_place=True)
        log = Path(f"{duck.address}.wal").stat()
    assert (stat.S_IMODE(log.st_mode), log.st_size > 0) == (0o600, True)


def test_a_backend_that_says_nothing_of_private_tables_keeps_no_backup(duck, monkeypatch):
    monkeypatch.setattr(DuckDBDatabase, "capabilities", replace(DuckDBDatabase.capabilities, table_grants=None))
    target = duck.create("t", {"id": "bigint"}, [(1,), (1,)])
    with pytest.raises(onerow.InputError, match="table grants"):
        onerow.dedupe(target, in_place=True)
    assert onerow.dedupe(target, in_place=True, no_backup=True).removed == 1
