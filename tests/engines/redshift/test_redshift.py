"""Redshift's credentials, privileges and staging."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import pyarrow as pa
import pytest
import redshift_connector

import onerow
from tests.engines.redshift.fixtures import Redshift
from tests.engines.warehouse.test_warehouse import COLUMNS, ROWS

PASSWORD = "Other-pw-1"


def signed_in(db, user, password):
    return Redshift(f"redshift://{user}:{password}@{db.address.rpartition('@')[2]}")


@pytest.fixture
def reader(db):
    user = f"reader_{uuid4().hex[:8]}"
    db.run(f"CREATE USER {user} PASSWORD '{PASSWORD}'")
    return user


@pytest.fixture
def bucket(monkeypatch):
    """The objects of a stand-in for S3, by path."""
    objects = {}

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_PUT(self):
            objects[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
            self.answer()

        def do_DELETE(self):
            del objects[self.path]
            self.answer()

        def answer(self):
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(variable, "dummy")
        yield objects
        server.shutdown()


def test_a_wrong_password_is_one_line_without_it(db, reader, cli):
    ran = cli("check", signed_in(db, reader, "Wrong-pw-2").at("t"))
    assert (ran.code, ran.err.count("\n")) == (2, 1)
    assert "password authentication failed" in ran.err
    assert "Wrong-pw-2" not in ran.err


def test_an_unknown_setting_is_named(db):
    with pytest.raises(onerow.InputError, match=r"no setting 'regoin'\. Did you mean 'region'"):
        onerow.check(f"{db.with_settings('regoin=x')}::t")


def test_grants_stay_and_set_aside_rows_are_private(db, reader, cli):
    db.run(f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {reader}")
    onerow.dedupe(db.create("t", COLUMNS, ROWS), key="id", order_by="at", in_place=True)
    (aside,) = (name for name in db.tables() if "aside" in name)
    other = signed_in(db, reader, PASSWORD)
    assert len(other.rows("t")) == 3
    ran = cli("check", other.at(aside))
    assert (ran.code, ran.err.count("\n")) == (2, 1)
    assert "permission denied" in ran.err
    assert "ask its owner" in ran.err
    assert PASSWORD not in ran.err


def test_a_loser_that_a_foreign_key_refers_to_is_refused(db):
    db.run("CREATE TABLE customers (id bigint PRIMARY KEY, email varchar(20))")
    db.run('CREATE TABLE orders ("the customer" bigint REFERENCES customers (id))')
    db.run("INSERT INTO customers VALUES (1, 'a'), (2, 'a')")
    db.run("INSERT INTO orders VALUES (1)")
    with pytest.raises(onerow.InputError, match=r"1 row of orders \(the customer\)"):
        onerow.dedupe(db.at("customers"), key="email", order_by="id", in_place=True)


def test_text_is_never_cut_to_fit(db):
    db.run("CREATE TABLE t (v varchar(3))")
    with pytest.raises(onerow.InputError, match=r"'abcd' does not fit VARCHAR\(3\)"):
        onerow.load(pa.table({"v": ["abcd"]}), db.at("t"), mode="append")


def test_an_impossible_date_is_not_moved_to_the_next_month(db):
    table = db.create("t", {"id": "bigint", "day": "text"}, [(1, "31/02/2026"), (1, "28/02/2026")])
    with pytest.raises(onerow.InputError, match="31/02/2026"):
        onerow.dedupe(table, key="id", order_by="day")


def test_the_callers_transaction_decides(db):
    db.create("t", COLUMNS, ROWS)
    with db.driver() as connection:
        connection.autocommit = False
        connection.cursor().execute("SET timezone TO 'Asia/Tokyo'")
        assert onerow.dedupe("t", key="id", order_by="at", in_place=True, connection=connection).removed == 3
        assert connection.cursor().execute("SHOW timezone").fetchone() == ["Asia/Tokyo"]
        assert connection.autocommit is False
        connection.rollback()
    assert (len(db.rows("t")), db.tables()) == (len(ROWS), ["t"])


def test_a_second_read_on_a_callers_connection_has_its_own_types(db):
    db.create("numbers", {"v": "bigint"}, [(1,)])
    db.create("words", {"v": "text"}, [("abcdefgh",)])
    with db.driver() as connection:
        assert onerow.read("numbers", connection=connection).data.to_pylist() == [{"v": 1}]
        assert onerow.read("words", connection=connection).data.to_pylist() == [{"v": "abcdefgh"}]
        db.run("ALTER TABLE numbers ADD COLUMN w date")
        assert onerow.read("numbers", connection=connection).data.to_pylist() == [{"v": 1, "w": None}]


def test_a_cluster_of_one_node_is_read_in_smaller_pages(db):
    db.run(f"CREATE USER one_node SUPERUSER PASSWORD '{PASSWORD}'")
    db.run("CREATE TABLE t AS SELECT generate_series(1, 2500) AS n")
    assert sorted(onerow.read(signed_in(db, "one_node", PASSWORD).at("t")).data["n"].to_pylist()) == [*range(1, 2501)]


def test_an_external_table_is_read_and_not_written(db):
    db.run("CREATE SCHEMA lake")
    db.run("CREATE TABLE lake.t AS SELECT 1 AS n UNION ALL SELECT 1")
    db.run("CREATE VIEW shims.pg_class AS SELECT * FROM pg_catalog.pg_class WHERE relname <> 't'")
    db.run("INSERT INTO svv_external_tables VALUES ('lake', 't')")
    assert onerow.scan(db.at("lake.t")).rows == 2
    with pytest.raises(onerow.InputError, match="this is a view"):
        onerow.dedupe(db.at("lake.t"), in_place=True)


@pytest.mark.slow
def test_an_interrupted_statement_is_not_waited_for_and_nothing_is_written(db, monkeypatch):
    table, execute = db.create("t", COLUMNS, ROWS), redshift_connector.Cursor.execute

    def interrupted(cursor, statement):
        if statement.startswith('DELETE FROM "public"."t"'):
            raise KeyboardInterrupt
        if statement == "ROLLBACK":
            rollbacks.append(cursor._c._sock)
        return execute(cursor, statement)

    rollbacks = []
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(redshift_connector.Cursor, "execute", interrupted)
        onerow.dedupe(table, in_place=True)
    assert (any(rollbacks), len(db.rows("t")), db.tables()) == (False, len(ROWS), ["t"])


@pytest.fixture
def owner(db):
    """An ordinary user, who owns the table t."""
    user = f"owner_{uuid4().hex[:8]}"
    db.create("t", COLUMNS, ROWS)
    db.run(f"CREATE USER {user} PASSWORD '{PASSWORD}'")
    db.run(f"GRANT CREATE ON SCHEMA public TO {user}")
    db.run(f"ALTER TABLE t OWNER TO {user}")
    return signed_in(db, user, PASSWORD)


def protect(db):
    """A policy that no system view shows."""
    db.run("CREATE POLICY p ON t USING (shims.protected())")
    db.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")


def grant_unseen(db, user):
    """As a default privilege of a role does, or a grant on all tables of a schema."""
    db.run(f"""CREATE FUNCTION granting() RETURNS event_trigger LANGUAGE plpgsql AS $$ DECLARE made text; BEGIN
        FOR made IN SELECT object_identity FROM pg_event_trigger_ddl_commands() WHERE object_type = 'table' LOOP
            EXECUTE 'GRANT SELECT ON ' || made || ' TO {user}';
        END LOOP; END $$""")
    db.run("CREATE EVENT TRIGGER granting ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION granting()")


@pytest.mark.parametrize("default", ["false", pytest.param("true", marks=pytest.mark.slow)])
def test_a_policy_is_found_by_a_user_who_cannot_see_it(db, owner, default):
    protect(db)
    db.run(f"ALTER DATABASE {db.url.path[0]} SET enable_case_sensitive_identifier = '{default}'")
    db.run(f"ALTER DATABASE {db.url.path[0]} SET rs.defaults = '{default}false'")
    allowed, row = f"{owner.with_settings('allow_masked=true')}::t", pa.table({"id": [9]})
    assert onerow.check(owner.at("t")).duplicates == 2
    with pytest.raises(onerow.InputError, match="t has a masking or row-level security policy"):
        onerow.dedupe(owner.at("t"), in_place=True)
    with pytest.raises(onerow.InputError, match="t has a masking or row-level security policy"):
        onerow.load(row, owner.at("t"), mode="distinct", key="id")
    with pytest.raises(onerow.InputError, match="which a new table would lack"):
        onerow.dedupe(row, output=allowed, overwrite=True)
    assert (len(db.rows("t")), db.tables()) == (len(ROWS), ["t"])
    assert onerow.load(row, allowed, mode="append").inserted == 1


@pytest.mark.slow
def test_a_name_that_would_fold_beside_a_policy_is_refused(db, owner):
    protect(db)
    db.run('ALTER TABLE t RENAME v TO "V"')
    with pytest.raises(onerow.InputError, match="'V' cannot be named"):
        onerow.check(owner.at("t"))


def test_no_row_is_set_aside_where_a_hidden_grant_would_show_it(db, owner, reader):
    grant_unseen(db, reader)
    with owner.driver() as connection:  # whose transaction outlasts the refusal
        connection.cursor().execute("BEGIN")
        with pytest.raises(onerow.InputError, match=f"{reader} could read more in a copy of its rows"):
            onerow.dedupe("t", in_place=True, connection=connection)
        connection.cursor().execute("COMMIT")
    (aside,) = (name for name in db.tables() if "aside" in name)
    assert (len(db.rows("t")), db.rows(aside)) == (len(ROWS), [])
    db.run(f"DROP TABLE {aside}")
    db.run(f"GRANT SELECT ON t TO {reader}")
    with pytest.raises(onerow.InputError, match=f"{reader} could read more"):
        onerow.dedupe(f"{owner.with_settings('allow_masked=true')}::t", in_place=True)
    assert onerow.dedupe(owner.at("t"), in_place=True).removed == 2


def test_a_load_goes_on_without_a_backup_that_a_hidden_grant_would_show(db, owner, reader):
    grant_unseen(db, reader)
    result = onerow.load(pa.table({"id": [9]}), owner.at("t"), mode="append")
    assert "none was made" in result.warnings[0]
    assert (len(db.rows("t")), db.tables()) == (len(ROWS) + 1, ["_onerow_t__state", "t"])
    assert [run.status for run in onerow.runs(owner.at("t")).runs] == ["no backup"]


@pytest.mark.slow
def test_no_row_is_set_aside_where_the_other_users_are_hidden(db, owner):
    db.run("CREATE VIEW shims.pg_user AS SELECT * FROM pg_catalog.pg_user WHERE usename = current_user")
    db.run("GRANT SELECT ON shims.pg_user TO PUBLIC")
    with pytest.raises(onerow.InputError, match=r"other users are hidden.*--no-backup"):
        onerow.dedupe(owner.at("t"), in_place=True)
    assert db.tables() == ["t"]
    assert onerow.dedupe(owner.at("t"), in_place=True, no_backup=True).removed == 2
    assert onerow.load(pa.table({"id": [9]}), owner.at("t"), mode="append").inserted == 1


@pytest.mark.slow
def test_a_masked_table_is_cleaned_only_with_leave(db):
    table = db.create("t", COLUMNS, ROWS)
    db.run("INSERT INTO svv_attached_masking_policy VALUES ('public', 't')")
    with pytest.raises(onerow.InputError, match="masking policy"):
        onerow.dedupe(table, in_place=True)
    with db.driver() as connection:
        assert onerow.dedupe("t", in_place=True, allow_masked=True, connection=connection).removed == 2
        onerow.undo("t", allow_masked=True, connection=connection)
    assert onerow.dedupe(f"{db.with_settings('allow_masked=true')}::t", in_place=True).removed == 2


def test_staged_rows_are_removed_after_a_failed_copy(db, bucket, capsys):
    with pytest.raises(onerow.InputError, match="IAM_ROLE"):  # which PostgreSQL does not know
        onerow.load(pa.table({"id": [1]}), f"{db.with_settings('staging=s3://bucket')}::t", mode="append")
    assert "PUT /bucket/onerow-" in capsys.readouterr().err
    assert (db.tables(), bucket) == ([], {})
