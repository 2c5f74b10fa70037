"""Snowflake's credentials, privileges and transaction rules. fakesnow has no roles, so some answers are made up."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow as pa
import pytest
from snowflake.connector.cursor import ResultMetadata

import onerow
from onerow.backends.plan import Plan
from onerow.backends.snowflake.client import SnowflakeEngine, _column
from onerow.backends.snowflake.dialect import Snowflake
from onerow.sqlgen.schema import Column, Kind
from tests.engines.warehouse.test_warehouse import COLUMNS, ROWS

CLEAN = {"key": "id", "order_by": "at", "in_place": True}


@pytest.fixture
def answering():
    """Gives the URL of a server that lets a user in or not, and fails every statement."""
    answers = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = json.dumps(next((answers[part] for part in answers if part in self.path), {"success": True}))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *arguments):
            pass

    def url(failing, code, message):
        answers["login-request"] = {"success": True, "data": {"token": "t", "masterToken": "m", "sessionId": 1}}
        answers[failing] = {"success": False, "code": code, "message": message, "data": {"sqlState": "42501"}}
        return f"snowflake://me:hunter22@stand-in:{server.server_port}?host=127.0.0.1&protocol=http::db.s.t"

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield url
        server.shutdown()


@pytest.mark.parametrize(
    ("failing", "code", "message", "way_out"),
    [
        ("login-request", "390100", "Incorrect username or password: hunter22", "Check the address, the user"),
        ("query-request", "003001", "SQL access control error:\nInsufficient privileges", "ask its owner"),
        ("query-request", "000606", "No active warehouse selected", "?warehouse=NAME"),
    ],
)
def test_a_refusal_is_one_line_with_a_way_out_and_no_password(answering, cli, failing, code, message, way_out):
    ran = cli("check", answering(failing, code, message))
    assert (ran.code, ran.err.count("\n")) == (2, 1)
    assert way_out in ran.err
    assert "hunter22" not in ran.err


def test_no_ddl_falls_within_a_transaction_and_grants_go_before_rows_come(db, monkeypatch):
    table, sent, run = db.create("t", COLUMNS, ROWS), [], SnowflakeEngine.executed
    monkeypatch.setattr(SnowflakeEngine, "executed", lambda engine, text: (sent.append(text), run(engine, text))[1])
    onerow.dedupe(table, **CLEAN)
    onerow.dedupe(table, key="id", order_by="at", view="latest")
    onerow.load(pa.table({"id": [9], "at": [1], "more": ["x"]}), table, mode="upsert", key="id", order_by="at")
    verbs = " ".join(part.split()[0] for text in sent for part in text.split("->>"))
    transactions = [part.partition("COMMIT")[0].split() for part in verbs.split("BEGIN")[1:]]
    assert len(transactions) == 3
    assert {verb for part in transactions for verb in part} == {"SELECT", "INSERT", "UPDATE", "DELETE"}
    assert verbs.index("GRANT") < verbs.index("BEGIN")


def test_the_later_of_two_writers_writes_nothing(db, monkeypatch):
    commit = Plan.commit

    def overtaken(plan):
        monkeypatch.undo()
        onerow.load(pa.table({"id": [2], "v": ["first"]}), db.at("t"))
        commit(plan)

    onerow.load(pa.table({"id": [1], "v": ["old"]}), db.at("t"), mode="upsert", key="id")
    monkeypatch.setattr(Plan, "commit", overtaken)
    with pytest.raises(onerow.EngineError, match="another run changed it first"):
        onerow.load(pa.table({"id": [2], "v": ["second"]}), db.at("t"))
    assert sorted(row["v"] for row in db.rows("t")) == ["first", "old"]


@pytest.mark.parametrize(
    ("answer", "named"),
    [
        (("create or replace TABLE T (V VARCHAR WITH MASKING POLICY #unknown_policy);", None), "a masking policy"),
        pytest.param(("... WITH ROW ACCESS POLICY #unknown_policy;", None), "a row access", marks=pytest.mark.slow),
        pytest.param(("", "PII"), "the tag PII", marks=pytest.mark.slow),
    ],
)
def test_a_table_that_has_a_policy_is_written_only_with_leave_and_never_replaced(db, monkeypatch, answer, named):
    table, run = db.create("t", COLUMNS, ROWS), SnowflakeEngine.run
    allowed, other = f"{db.with_settings('allow_masked=true')}::t", pa.table({"id": [9], "more": [1]})
    monkeypatch.setattr(SnowflakeEngine, "run", lambda on, text: [answer] if "GET_DDL" in text else run(on, text))
    with pytest.raises(onerow.InputError, match=f"t has {named}"):
        onerow.dedupe(table, **CLEAN)
    with pytest.raises(onerow.InputError, match=f"t has {named}"):
        onerow.load(other, table, mode="distinct", key="id")
    with pytest.raises(onerow.InputError, match="which a new table would lack"):
        onerow.dedupe(other, output=allowed, overwrite=True)
    assert (db.tables(), list(db.rows("t")[0])) == (["t"], list(COLUMNS))
    assert onerow.dedupe(allowed, **CLEAN).removed == 3


@pytest.mark.slow
def test_a_type_that_cannot_change_is_refused_with_statements_that_change_it(db):
    onerow.load(pa.table({"n": [1]}), db.at("t"), mode="append")
    with pytest.raises(onerow.InputError, match=r"the new values of n need FLOAT") as refusal:
        onerow.load(pa.table({"n": [1.5]}), db.at("t"))
    assert db.rows("t") == [{"n": 1}]
    db.sql(str(refusal.value).partition("and run: ")[2])
    onerow.load(pa.table({"n": [1.5]}), db.at("t"))
    assert sorted(row["n"] for row in db.rows("t")) == [1, 1.5]


def test_a_decimal_float_is_not_taken_for_a_whole_number():
    described = ResultMetadata("x", 0, None, None, precision=38, scale=None, is_nullable=True)
    assert _column(described) == Column("x", Kind.OTHER, "DECFLOAT")


@pytest.mark.parametrize(
    ("native", "text"),
    [
        ("GEOGRAPHY", 'ST_ASEWKT("x")'),
        ("VECTOR(FLOAT, 3)", 'TO_JSON(CAST("x" AS ARRAY))'),
        ("MAP(VARCHAR, DATE)", 'TO_JSON(CAST("x" AS VARIANT))'),
    ],
)
def test_a_type_with_no_cast_to_text_is_printed_by_a_function(native, text):
    dialect = Snowflake()
    assert dialect.render(dialect.text(Column("x", Kind.OTHER, native).ref)) == text


@pytest.mark.only_on("fakesnow", reason="which takes a database for a share by its name")
def test_a_shared_database_is_read_with_temporary_tables_elsewhere(db):
    with db.driver() as connection:
        for statement in (
            "CREATE SCHEMA IF NOT EXISTS DB.PUBLIC",
            "CREATE DATABASE SHARED",
            "CREATE SCHEMA SHARED.S",
            "CREATE TABLE SHARED.S.T AS SELECT 1 AS N UNION ALL SELECT 1",
        ):
            connection.cursor().execute(statement)
    within = db.address.replace("/DB?", "/SHARED?").replace(db.url.settings["schema"], "S")
    assert onerow.dedupe(f"{within}::t").data.to_pylist() == [{"N": 1}]


@pytest.mark.fails_on("fakesnow", raises=onerow.InputError, reason="it needs a current database")
def test_a_session_needs_no_current_schema(db):
    database, schema = db.url.path[0], db.url.settings["schema"]
    bare = db.address.replace(f"schema={schema}&", "").replace(f"/{database}?", "?")
    onerow.load(pa.table({"n": [1]}), f"{bare}::{database}.{schema.lower()}.t", mode="append")
    assert db.rows("t") == [{"n": 1}]


def test_a_callers_connection_is_used_and_left_open(db):
    db.create("t", COLUMNS, ROWS)
    with db.driver() as connection:
        assert onerow.dedupe("t", **CLEAN, connection=connection).removed == 3
        assert connection.cursor().execute('SELECT count(*) FROM "t"').fetchall() == [(3,)]
