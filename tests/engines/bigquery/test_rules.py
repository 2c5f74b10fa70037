"""What is particular to BigQuery: its types, partitions, policies, transactions, costs and errors."""

import json
import math
import os
import re
import sys
from dataclasses import replace
from datetime import date
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

import onerow
from onerow.backends.bigquery.dialect import BigQuery
from onerow.backends.bigquery.types import column_of
from onerow.backends.plan import Plan
from onerow.sqlgen import trees
from tests.behaviour.test_table_transfer import EVERY_KIND
from tests.engines.bigquery.warehouse import RefusalError
from tests.support.compare import bag

COLUMNS, ROWS = {"id": "bigint", "n": "bigint"}, [(1, 1), (1, 2), (1, 2), (2, 1)]
CLEAN = {"key": "id", "order_by": "n", "in_place": True}
DAYS = {"day": "date", "id": "bigint", "n": "bigint"}
GUARDED = "PARTITION BY `day` CLUSTER BY `id` OPTIONS (require_partition_filter = true)"


def stored(db, table="t"):
    return sorted(tuple(row.values()) for row in db.rows(table))


def change(warehouse, db, **parts):
    path = (db.client.project, db.dataset, "t")
    warehouse.store(path, replace(warehouse.tables[path], **parts))


def unfiltered_reads(warehouse, db, day):
    reads = [text for text in warehouse.log if re.search(f"(FROM|JOIN) {db.path('t')}", text)]
    assert reads
    return [text for text in reads if day not in text]


def test_every_kind_of_value_is_loaded_and_read_back(db):
    plain = {name: values for name, values in EVERY_KIND.items() if name not in ("uuid", "tags")}
    table = pa.table(
        plain
        | {
            "fine": [Decimal("1.000000000000000001"), Decimal(-2), None],
            "tags": [["a", ""], [], ["b"]],
            "place": [{"x": 1, "names": ["a"]}, {"x": None, "names": []}, None],
            "document": pa.array(['{"a":9007199254740993}', "null", None], pa.json_()),
        }
    )
    onerow.load(table, db.at("t"), mode="append")
    assert bag(onerow.read(db.at("t")).data.to_pylist()) == bag(table.to_pylist())
    with pytest.raises(onerow.InputError, match="tags has a list with a NULL in it"):
        onerow.load(pa.table({"tags": [["a", None]]}), db.at("u"), mode="append")


def test_floats_arrays_structs_and_json_tell_rows_apart_in_place(db):
    columns = {"r": "double precision", "t": "integer[]", "b": "struct<x int64>", "c": "json"}  # also our aliases
    first = (math.nan, [1], "STRUCT(1)", '{"a":1,"b":2}')
    others = [(0.1, [2], "STRUCT(1)", "null"), (0.1, [2], "STRUCT(1)", None), (0.10000000000000002, [2], None, None)]
    target = db.create("t", columns, [first, (*first[:3], '{"b":2, "a":1}'), *others, others[-1]])
    assert onerow.dedupe(target, in_place=True).removed == 2
    assert sorted(repr(row["r"]) for row in db.rows("t")) == ["0.1", "0.1", "0.10000000000000002", "nan"]


def test_collect_and_fill(db):
    columns = COLUMNS | {"x": "double precision", "tags": "text[]", "v": "text"}
    source = db.create("t", columns, [(1, 1, 2.5, ["b", "a"], "kept"), (1, 2, -1.0, ["a"], None)])
    result = onerow.dedupe(source, key="id", order_by="n", collect="x,tags", fill="v")
    assert result.data.to_pylist() == [{"id": 1, "n": 2, "x": [-1.0, 2.5], "tags": ["a", "b"], "v": "kept"}]


def test_a_case_blind_collation_joins_nothing(db):
    """The stand-in has no such collation, and so fails any comparison that would use it."""
    target = db.create("t", {"k": "string COLLATE 'und:ci'"}, [("a",), ("A",), ("a",)])
    assert onerow.dedupe(target, key="k", blank_values="n/a", normalize="space", in_place=True).removed == 1
    assert stored(db) == [("A",), ("a",)]


def test_the_oddest_names_that_bigquery_allows_stay_names(db):
    table, name = "Ünits - 1", "it's 100% :x # <é|=&>"
    target = db.create(table, {name: "bigint", "select": "text"}, [(1, "\\';\n`"), (1, "\\';\n`")])
    assert onerow.dedupe(target, key=[name], in_place=True).removed == 1
    onerow.undo(target)
    onerow.dedupe(pa.Table.from_pylist(db.rows(table)), output=target, overwrite=True)
    assert db.rows(table) == [{name: 1, "select": "\\';\n`"}]


def test_a_views_columns_are_those_of_today(db):
    db.create("t", COLUMNS, [(1, 1), (1, 1)])
    db.sql(f"CREATE VIEW {db.path('v')} AS SELECT * FROM {db.path('t')}")
    db.sql(f"ALTER TABLE {db.path('t')} ADD COLUMN `late` INT64")
    db.sql("INSERT INTO t VALUES (1, 1, 7)")
    assert bag(onerow.dedupe(db.at("v")).data.to_pylist()) == bag({"id": 1, "n": 1, "late": n} for n in (None, 7))


def test_a_table_that_requires_a_filter_is_cleaned_viewed_and_upserted_within_its_partitions(db, warehouse):
    old, new = date(2026, 1, 1), date(2026, 1, 2)
    target = db.create("t", DAYS, [(old, 1, 1), (old, 1, 2), (None, 1, 1), (new, 1, 1)], GUARDED)
    rule = {"key": "day,id", "order_by": "n"}
    onerow.dedupe(target, view="latest", **rule)
    assert "OVER (PARTITION BY `day`, `id`," in db.metadata("latest").view_query
    warehouse.log.clear()
    assert onerow.dedupe(target, in_place=True, where="day = '2026-01-01'", **rule).removed == 1
    assert unfiltered_reads(warehouse, db, "2026-01-01") == []
    for n in (4, 5):  # the first also checks that the table's keys are unique
        warehouse.log.clear()
        onerow.load(pa.table({"day": [new], "id": [1], "n": [n]}), target, mode="upsert", **rule)
    (deletion,) = [text for text in warehouse.log if text.startswith(f"DELETE FROM {db.path('t')}")]
    assert "t.`day` BETWEEN CAST('2026-01-02' AS DATE)" in deletion.partition("EXISTS")[0]
    assert unfiltered_reads(warehouse, db, "2026-01-02") == []
    assert {tuple(row.values()) for row in db.rows("latest")} == {(old, 1, 2), (None, 1, 1), (new, 1, 5)}
    assert db.metadata("t").require_partition_filter


def test_a_new_table_is_partitioned_and_clustered(db):
    rows = pa.table({"day": [date(2026, 1, 1)], "id": ["a"]})
    onerow.load(rows, db.at("t"), mode="upsert", key="id", partition_by="day")
    assert (db.metadata("t").time_partitioning.field, db.metadata("t").clustering_fields) == ("day", ["id"])


def test_numbers_widen_and_are_never_rounded(db):
    target = db.create("t", {"id": "bigint", "cost": "decimal(9,2)"}, [(1, "1.25")])
    onerow.load(pa.table({"id": [2], "cost": [Decimal("2.50")]}), target, mode="append")
    assert db.metadata("t").schema[1].scale == 2
    onerow.load(pa.table({"id": [3], "cost": [Decimal("0.125")]}), target, mode="append")
    assert stored(db) == [(1, Decimal("1.25")), (2, Decimal("2.5")), (3, Decimal("0.125"))]
    assert db.metadata("t").schema[1].scale is None
    with pytest.raises(onerow.InputError, match="from BIGNUMERIC to FLOAT64, which BigQuery cannot"):
        BigQuery().retyped(trees.table("d", "t"), column_of("v", "BIGNUMERIC"), "FLOAT64")


def test_scan_keys_and_check_run_there(db, cli):
    rows = [(key, version, f"v{key}.{version}", 1.5 * key) for key in range(12) for version in range(1 + key % 2)]
    source = db.create("t", {"order_id": "bigint", "version": "bigint", "v": "text", "amount": "real"}, rows)
    assert onerow.scan(source, key="order_id", order_by="version").duplicates == 6
    assert ["order_id", "version"] in onerow.keys(source, all=True).keys
    assert cli("check", db.address, "--query", f"SELECT order_id FROM {db.path('t')}").code == 1


def test_bytes_are_estimated_first_and_limited(db, warehouse, cli):
    target = db.create("t", COLUMNS, ROWS)
    assert "up to an estimated 8 kB (limit 100 GB)" in cli("check", target).err
    warehouse.log.clear()
    ran = cli("dedupe", target, "--in-place", "--max-bytes", "15kB")  # which is enough for any three of its four reads
    assert (ran.code, warehouse.log) == (2, [])
    assert "estimated 16 kB, over the limit of 15 kB. It has read 0 bytes" in ran.err


@pytest.mark.parametrize("failing", ["INSERT INTO {t}", "COMMIT", "DELETE FROM {t}"])
def test_a_failure_changes_nothing_and_a_rerun_finishes(db, warehouse, failing):
    target = db.create("t", COLUMNS, ROWS)
    warehouse.refuse(failing.format(t=db.path("t")), RefusalError("Backend error", "backendError"))
    with pytest.raises(onerow.EngineError, match="Backend error"):  # and is not sent again, outside its transaction
        onerow.dedupe(target, **CLEAN)
    assert (stored(db), warehouse.sessions) == (ROWS, {})
    assert onerow.dedupe(target, **CLEAN).removed == 2
    assert stored(db) == [(1, 2), (2, 1)]


def test_a_write_by_another_client_stops_a_load(db, warehouse):
    target = db.create("t", COLUMNS, [(1, 1), (2, 1)])
    warehouse.before = lambda statement: statement.startswith("BEGIN") and change(warehouse, db, rows=[(1, 5)])
    with pytest.raises(onerow.EngineError, match="another writer changed it"):
        onerow.load(pa.table({"id": [1], "n": [2]}), target, mode="upsert", key="id", order_by="n")
    assert stored(db) == [(1, 5)]


def test_a_statement_that_changes_other_rows_than_planned_is_rolled_back(db, warehouse):
    def unnoticed(statement):
        if statement.startswith("BEGIN"):  # as streamed rows, which do not move the modification time
            warehouse.tables[path] = replace(warehouse.tables[path], rows=[(1, 1), (1, 7)])

    target, path = db.create("t", COLUMNS, [(1, 1)]), (db.client.project, db.dataset, "t")
    warehouse.before = unnoticed
    with pytest.raises(onerow.EngineError, match=r"no longer as this run read them.*run again"):
        onerow.load(pa.table({"id": [1], "n": [2]}), target, mode="upsert", key="id", order_by="n")
    assert stored(db) == [(1, 1), (1, 7)]


def test_json_keeps_ordinary_decimals_and_is_never_rounded(db):
    document = '{"id":18446744073709551615,"lon":103.793844,"text":"123456789012345678901234567890"}'
    onerow.load(pa.table({"v": pa.array([document], pa.json_())}), db.at("t"), mode="append")
    assert [row["v"] for row in db.rows("t")] == [json.loads(document)]
    for number in ("18446744073709551616", "0.12345678901234567890123"):
        with pytest.raises(onerow.InputError, match="v has a number with more digits"):
            onerow.load(pa.table({"v": pa.array([f"[{number}]"], pa.json_())}), db.at("t"), mode="append")


def test_masked_values_are_noticed_although_a_script_would_not_tell_of_them(db, warehouse):
    target = db.create("t", COLUMNS, ROWS)
    tagged = [{"name": "id", "type": "INTEGER"}, {"name": "n", "type": "INTEGER", "policyTags": {"names": ["pii"]}}]
    change(warehouse, db, fields=tagged, about={"masked": True})
    with pytest.raises(onerow.InputError, match="sees masked values"):
        onerow.dedupe(target, no_backup=True, **CLEAN)
    assert stored(db) == ROWS


def test_rows_are_not_set_aside_where_more_people_could_read_them(db, warehouse):
    target = db.create("t", COLUMNS, ROWS)
    tagged = [{"name": "id", "type": "INTEGER"}, {"name": "n", "type": "INTEGER", "policyTags": {"names": ["pii"]}}]
    for guard in ({"about": {"rowAccessPolicies": [{}]}}, {"about": {}, "fields": tagged}):
        change(warehouse, db, **guard)
        with pytest.raises(onerow.InputError, match=r"it has (row access|column) policies.*--no-backup"):
            onerow.dedupe(target, **CLEAN)
    assert (db.tables(), stored(db)) == (["t"], ROWS)
    onerow.dedupe(target, no_backup=True, **CLEAN)
    assert (stored(db), db.metadata("t").schema[1].policy_tags.names) == ([(1, 2), (2, 1)], ("pii",))


def test_row_policies_are_noticed_by_an_account_that_may_not_list_them(db, warehouse):
    target = db.create("t", COLUMNS, ROWS)
    listing = f"GET /bigquery/v2{db.metadata('t').path}/rowAccessPolicies"
    warehouse.refuse(listing, *[RefusalError("Access Denied", "accessDenied", 403)] * 2)
    change(warehouse, db, about={"rowAccessPolicies": [{}]})
    with pytest.raises(onerow.InputError, match="it has row access policies"):
        onerow.dedupe(target, **CLEAN)
    change(warehouse, db, about={})
    assert onerow.dedupe(target, **CLEAN).removed == 2


def test_what_bigquery_cannot_do_safely_is_refused(db, warehouse):
    target = db.create("t", COLUMNS, ROWS)
    with pytest.raises(onerow.InputError, match="would lose its policies"):
        onerow.dedupe(pa.table({"other": [1]}), output=target, overwrite=True)
    with pytest.raises(onerow.InputError, match="allows no '/' in a name"):
        onerow.load(pa.table({"km/h": [1]}), target, mode="append")
    change(warehouse, db, about={"timePartitioning": {"type": "DAY"}})
    with pytest.raises(onerow.InputError, match="partitioned by ingestion time"):
        onerow.dedupe(target, **CLEAN)
    assert stored(db) == ROWS


def test_a_callers_client_is_used_and_long_results_are_paged(db):
    db.sql(f"CREATE TABLE {db.path('t')} AS SELECT n FROM UNNEST(GENERATE_ARRAY(1, 450)) AS n")
    assert sorted(onerow.read(f"{db.dataset}.T", connection=db.client).data["n"].to_pylist()) == [*range(1, 451)]


@pytest.mark.parametrize(
    ("status", "reason", "way_out"), [(401, "authError", "gcloud auth"), (403, "accessDenied", "Ask for that")]
)
def test_a_refused_request_is_one_line_with_the_way_out(db, warehouse, cli, status, reason, way_out):
    warehouse.refuse("", *[RefusalError("Permission bigquery.tables.get denied\nand more", reason, status)] * 20)
    ran = cli("check", db.at("t"))
    assert (ran.code, ran.err.count("\n"), way_out in ran.err) == (2, 1, True)


@pytest.mark.parametrize("place", ["{dataset}.gone", "gone.t"])
def test_a_missing_table_or_dataset_is_one_line_with_the_way_out(db, cli, place):
    ran = cli("check", f"{db.address}::{place.format(dataset=db.dataset)}")
    assert (ran.code, ran.err.count("\n"), "no such table. Check the" in ran.err) == (2, 1, True)


def test_a_broken_key_is_not_repeated(stand_in, cli, tmp_path, monkeypatch):
    key = {"type": "service_account", "private_key": "SECRET", "client_email": "a@b", "token_uri": stand_in[0]}
    (tmp_path / "key.json").write_text(json.dumps(key))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    ran = cli("check", f"bigquery://p?endpoint={stand_in[0].replace('http:', 'https:')}::d.t")
    assert (ran.code, ran.err.count("\n"), "gcloud auth" in ran.err, "SECRET" in ran.err) == (2, 1, True, False)


def test_a_missing_extra_gives_the_install_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.auth", None)
    monkeypatch.delitem(sys.modules, "onerow.backends.bigquery.client", raising=False)
    ran = cli("check", "bigquery://p?endpoint=http://127.0.0.1:1::d.t")
    assert (ran.code, ran.err.count("\n"), "pip install '.[bigquery]'" in ran.err) == (2, 1, True)


def test_the_statements_that_change_a_table(db, warehouse):
    target = db.create("t", DAYS, [(date(2026, 1, 1), 1, 1), (date(2026, 1, 1), 1, 2)], GUARDED)
    rule = {"key": "day,id", "order_by": "n"}
    onerow.dedupe(target, in_place=True, **rule)
    onerow.load(pa.table({"day": [date(2026, 1, 1)], "id": [1], "n": [3]}), target, mode="upsert", **rule)
    changes = [text for text in warehouse.log[2:] if not text.startswith(("SELECT", "CREATE OR REPLACE TEMP"))]
    text = "".join(f"{change};\n" for change in changes if "__state`" not in change)
    golden, text = Path(__file__).with_name("golden.sql"), re.sub("_[0-9a-f]{8}(?=`)|[0-9a-f]{32}", "", text)
    if os.environ.get("ONEROW_TEST_RECORD"):
        golden.write_text(text)
    assert text == golden.read_text()


def test_of_two_first_writers_with_one_new_key_the_second_fails(db, monkeypatch):
    target, commit = db.create("t", COLUMNS), Plan.commit

    def upsert(n):
        onerow.load(pa.table({"id": [1], "n": [n]}), target, mode="upsert", key="id")

    def overtaken(plan):
        monkeypatch.setattr(Plan, "commit", commit)
        upsert(1)
        commit(plan)

    monkeypatch.setattr(Plan, "commit", overtaken)
    with pytest.raises(onerow.EngineError, match="another run changed it first"):
        upsert(2)
    assert stored(db) == [(1, 1)]
