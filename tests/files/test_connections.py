"""SQLAlchemy and psycopg2 connections as `connection`."""

from contextlib import closing
from uuid import uuid4

import psycopg2
import pytest
import sqlalchemy

import onerow

CLEAN = {"key": "id", "order_by": "v", "in_place": True}


@pytest.fixture
def engine(request, tmp_path):
    """With one connection in its pool, and a table `t` that repeats a key."""
    url, settings, schema = f"sqlite:///{tmp_path}/a.sqlite", {}, f"s{uuid4().hex}"
    if request.param != "sqlite":
        url = request.getfixturevalue("postgres_url").replace("postgresql:", f"postgresql+{request.param}:")
        settings = {"options": f"-c search_path={schema}"}
    engine = sqlalchemy.create_engine(url, connect_args=settings, pool_size=1, max_overflow=0, pool_timeout=1)
    with engine.begin() as connection:
        if settings:
            connection.exec_driver_sql(f"CREATE SCHEMA {schema}")
        connection.exec_driver_sql("CREATE TABLE t (id int, v int)")
        connection.exec_driver_sql("INSERT INTO t VALUES (1, 1), (1, 2)")
    yield engine
    engine.dispose()


def fetch(engine, query="SELECT * FROM t ORDER BY v"):
    with engine.connect() as connection:
        return connection.exec_driver_sql(query).fetchall()


@pytest.mark.parametrize("engine", ["psycopg", "psycopg2"], indirect=True)
def test_a_pooled_connection_is_given_back_as_found(engine):
    state = "SELECT pg_backend_pid(), current_setting('jit'), current_setting('lock_timeout')"
    before = fetch(engine, state)
    with pytest.raises(onerow.InputError, match="missing"):
        onerow.check("t", key="missing", connection=engine)
    onerow.dedupe("t", connection=engine, **CLEAN)
    assert (fetch(engine), fetch(engine, state)) == ([(1, 2)], before)


@pytest.mark.parametrize("engine", ["psycopg", "sqlite"], indirect=True)
def test_a_transaction_with_no_statement_yet_is_joined(engine):
    with engine.connect() as connection:
        transaction = connection.begin()
        onerow.dedupe("t", connection=connection, **CLEAN)
        assert connection.exec_driver_sql("SELECT * FROM t").fetchall() == [(1, 2)]
        transaction.rollback()
    assert fetch(engine) == [(1, 1), (1, 2)]


@pytest.mark.parametrize("engine", ["psycopg", "sqlite"], indirect=True)
def test_with_no_transaction_the_work_is_committed(engine):
    with engine.connect() as connection:
        onerow.dedupe("t", connection=connection, **CLEAN)
    assert fetch(engine) == [(1, 2)]
    onerow.undo("t", connection=engine)
    assert fetch(engine) == [(1, 1), (1, 2)]


@pytest.mark.parametrize("engine", ["psycopg2"], indirect=True)
def test_a_transaction_that_cannot_be_joined_is_refused(engine):
    with engine.begin() as connection, pytest.raises(onerow.InputError, match="open transaction"):
        onerow.dedupe("t", connection=connection, **CLEAN)
    assert fetch(engine) == [(1, 1), (1, 2)]


def test_psycopg2s_session_state_is_followed_or_refused(postgres_url):
    name = f"s{uuid4().hex}"
    with closing(psycopg2.connect(postgres_url)) as connection, connection.cursor() as cursor:
        cursor.execute(f"CREATE ROLE {name}; CREATE SCHEMA AUTHORIZATION {name}; SET search_path = {name}")
        cursor.execute(f"SET ROLE {name}; CREATE TABLE t AS SELECT 1 AS id FROM generate_series(1, 2)")
        with pytest.raises(onerow.InputError, match="open transaction"):
            onerow.check("t", connection=connection)
        connection.commit()
        onerow.dedupe("t", output="clean", connection=connection)
        assert connection.info.transaction_status == psycopg2.extensions.TRANSACTION_STATUS_IDLE
        cursor.execute("SELECT id, relowner::regrole::text FROM clean, pg_class WHERE oid = 'clean'::regclass")
        assert cursor.fetchall() == [(1, name)]
        cursor.execute("CREATE TEMP TABLE t (id int)")
        connection.commit()
        with pytest.raises(onerow.InputError, match="temporary tables"):
            onerow.check("t", connection=connection)


def test_a_policy_sees_the_custom_setting_of_a_psycopg2_connection(postgres):
    role = f"r{uuid4().hex}"
    postgres.create("t", {"tenant": "text"}, [("a",), ("a",), ("b",)])
    postgres.sql(f"""CREATE ROLE {role}; GRANT SELECT ON t TO {role}; ALTER TABLE t ENABLE ROW LEVEL SECURITY;
                     CREATE POLICY own ON t USING (tenant = current_setting('app.tenant', true))""")
    with closing(psycopg2.connect(postgres.address)) as connection:
        connection.cursor().execute(f"SET ROLE {role}; SET app.tenant = 'a'")
        connection.commit()
        result = onerow.check("t", connection=connection)
    assert (result.rows, result.duplicates) == (2, 1)
