"""Rows cross between files and engines unchanged."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import onerow
from tests.support.compare import bag
from tests.support.postgres_server import PASSWORD

EVERY_KIND = {
    "id": [1, 2, 3],
    "text": ['a,"b"\r\n\\N', "", None],
    "float": [0.1, float("-inf"), None],
    "decimal": [Decimal("1.50"), Decimal("-0.01"), None],
    "flag": [True, False, None],
    "day": [date(2026, 1, 2), date(1, 1, 1), None],
    "clock": [time(1, 2, 3, 4), time(0), None],
    "stamp": [datetime(2026, 1, 2, 3, 4, 5, 6), datetime(9999, 12, 31), None],
    "instant": [datetime(2026, 1, 2, 3, 4, 5, 6, UTC), datetime(1970, 1, 1, tzinfo=UTC), None],
    "uuid": [UUID(int=1), UUID(int=2**127), None],
    "bytes": [b"\0\xff", b"", None],
    "tags": [['a"', None, "NULL", "b\\,"], [], None],
}


@pytest.mark.only_on("duckdb", "postgres", reason="other engines store some of these types as text, or refuse them")
def test_every_kind_of_value_goes_into_a_table_and_back(db, tmp_path):
    table = pa.table(EVERY_KIND)
    pq.write_table(pa.concat_tables([table, table]), tmp_path / "in.parquet")
    onerow.dedupe(tmp_path / "in.parquet", output=db.at("t"))
    assert bag(db.rows("t")) == bag(table.to_pylist())
    assert bag(onerow.dedupe(db.at("t")).data.to_pylist()) == bag(table.to_pylist())


@pytest.mark.fails_on("bigquery", raises=onerow.InputError, reason="BigQuery allows no quote in a name")
def test_a_table_is_deduplicated_into_another_only_with_leave_to_overwrite(db):
    source = db.create('Or"ders; --', {"I d": "bigint", "n": "bigint"}, [(1, 1), (1, 2), (2, None)])
    onerow.dedupe(source, key="I d", order_by="n", output=db.at("clean"), removed=db.at("gone"))
    assert bag(db.rows("clean")) == [{"I d": 1, "n": 2}, {"I d": 2, "n": None}]
    assert db.rows("gone") == [{"I d": 1, "n": 1}]
    with pytest.raises(onerow.InputError, match="--overwrite"):
        onerow.dedupe(source, output=db.at("gone"))
    onerow.dedupe(source, where="n = 2", output=db.at("gone"), overwrite=True)
    assert db.rows("gone") == [{"I d": 1, "n": 2}]
    with pytest.raises(onerow.InputError, match="this is the source"):
        onerow.dedupe(source, output=source, overwrite=True)


@pytest.mark.not_on("delta", "bigquery", reason="a query names its tables in another way there")
def test_a_query_is_a_source(db):
    db.create("t", {"a": "bigint", "b": "text"}, [(1, "x%"), (1, "y")])
    assert onerow.dedupe(db.address, query="SELECT a FROM t WHERE b LIKE '%' -- all").data.to_pylist() == [{"a": 1}]
    with pytest.raises(onerow.InputError, match="one SELECT"):
        onerow.dedupe(db.address, query="DELETE FROM t")
    assert len(db.rows("t")) == 2


@pytest.mark.only_on("duckdb", "postgres", reason="it needs the driver's own connection")
def test_a_callers_connection_is_used_and_left_as_found(db):
    db.create("t", {"a": "bigint"}, [(1,), (1,)])
    with db.connect() as connection:
        connection.execute("SET TimeZone = 'Asia/Tokyo'")
        onerow.dedupe("t", output="u", connection=connection)
        assert connection.execute("SELECT a, current_setting('TimeZone') FROM u").fetchall() == [(1, "Asia/Tokyo")]
        leftovers = "SELECT * FROM information_schema.tables WHERE table_name LIKE '%onerow%'"
        assert connection.execute(leftovers).fetchall() == []


def test_a_database_file_that_the_program_has_open_is_shared(duck):
    source = duck.create("t", {"a": "bigint"}, [(1,), (1,)])
    with duckdb.connect(duck.address) as connection:
        onerow.dedupe(source, output=duck.at("u"))
        assert connection.execute("FROM u").fetchall() == [(1,)]


@pytest.mark.not_on("delta", reason="there is no catalog of tables")
def test_a_missing_table_lists_close_names_and_no_password(db, cli):
    db.create("orders", {"a": "bigint"})
    ran = cli("check", db.at("order"), "--json")
    assert ran.code == 2
    assert "Did you mean 'orders'" in ran.err
    assert PASSWORD not in ran.err + ran.out


def test_a_wrong_password_is_not_repeated(postgres, cli):
    ran = cli("check", postgres.at("t").replace(PASSWORD, "wrong-one"))
    assert (ran.code, "wrong-one" in ran.err) == (2, False)
    assert "password authentication failed" in ran.err


@pytest.mark.not_on("delta", "iceberg", reason="they have no views")
@pytest.mark.parametrize("verb", ["read", "load"])
def test_a_table_can_be_replaced_from_a_view_of_itself(db, verb):
    table = db.create("t", {"a": "bigint"}, [(1,), (2,)])
    db.sql("CREATE VIEW v AS SELECT * FROM t WHERE a = 2")
    if verb == "read":
        onerow.read(db.at("v"), output=table, overwrite=True)
    else:
        onerow.load(db.at("v"), table, mode="replace")
    assert db.rows("t") == [{"a": 2}]
