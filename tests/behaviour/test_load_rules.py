"""The rules of `load`, one small case each."""

import json
import os
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import onerow
from tests.support.compare import bag
from tests.support.postgres_server import PASSWORD

UPSERT = {"mode": "upsert", "key": "id", "order_by": "at"}


@pytest.fixture
def load(db, tmp_path):
    def run(text, **options):
        (tmp_path / "in.csv").write_text(text.replace(" / ", "\n") + "\n")
        return onerow.load(tmp_path / "in.csv", db.at("t"), **options)

    return run


@pytest.fixture
def stored(db):
    return lambda: sorted((tuple(row.values()) for row in db.rows("t")), key=str)


def test_a_key_with_a_null_part_matches_itself(load, stored):
    for value in (1, 2):
        load(f"a,b,v / x,,{value}", mode="upsert", key="a,b")
    assert stored() == [("x", None, 2)]


def test_the_first_batch_is_deduplicated_too(load, stored):
    result = load("id,v / 1,a / 1,b", mode="upsert", key="id")
    assert (stored(), result.inserted, result.repeated) == ([(1, "b")], 1, 1)


def test_an_older_row_is_stale(load, stored):
    load("id,v,at / 1,new,9", **UPSERT)
    assert (load("id,v,at / 1,old,3").stale, stored()) == (1, [(1, "new", 9)])


def test_an_unchanged_row_still_advances_the_order(load, stored):
    load("id,v,at / 1,A,1", **UPSERT)
    assert load("id,v,at / 1,A,3").unchanged == 1
    assert (load("id,v,at / 1,B,2").stale, stored()) == (1, [(1, "A", 3)])


def test_keep_first_holds_on_to_the_oldest_row(load, stored):
    load("id,v,at / 1,b,5", **UPSERT, keep="first")
    assert (load("id,v,at / 1,c,9 / 1,tie,5").stale, stored()) == (1, [(1, "b", 5)])
    assert (load("id,v,at / 1,a,2").updated, stored()) == (1, [(1, "a", 2)])


@pytest.mark.smoke
def test_a_delete_of_a_key_never_seen_still_stops_an_older_row(load, stored):
    load("id,op,at / 1,D,8", **UPSERT, delete_when="op = 'D'")
    assert (load("id,op,at / 1,I,4").stale, stored()) == (1, [])
    assert (load("id,op,at / 1,I,9").inserted, stored()) == (1, [(1, "I", 9)])


def test_a_tombstone_keeps_none_of_the_deleted_values(load, db):
    load("id,email,op,at / 1,a@example.com,D,8", **UPSERT, delete_when="op = 'D'")
    assert db.rows("_onerow_t__tombstones") == [{"id": 1, "email": None, "op": None, "at": 8}]


def test_a_tie_with_a_stored_row_can_be_refused(load, stored):
    load("id,v,at / 1,a,1", **UPSERT)
    with pytest.raises(onerow.InputError, match=r"same at \(id 1\)"):
        load("id,v,at / 1,b,1", on_tie="error")
    assert (load("id,v,at / 1,b,1").ties, stored()) == (1, [(1, "b", 1)])


def test_mode_has_no_default_and_replace_is_never_remembered(load):
    with pytest.raises(onerow.InputError, match="needs --mode"):
        load("id / 1")
    load("id / 1", mode="replace")
    with pytest.raises(onerow.InputError, match="needs --mode"):
        load("id / 2")


def test_another_key_needs_rekey(load, stored):
    load("id,v,at / 1,a,1", **UPSERT)
    with pytest.raises(onerow.InputError, match="--rekey"):
        load("id,v,at / 2,a,2", key="v")
    load("id,v,at / 2,a,2", key="v", rekey=True)
    load("id,v,at / 3,a,3")
    assert stored() == [(3, "a", 3)]


def test_rekey_forgets_the_old_keys_tombstones(load, stored):
    load("id,op,at / 1,D,8", **UPSERT, delete_when="op = 'D'")
    load("id,op,at,part / 1,I,4,a / 2,D,5,a", key="id,part", rekey=True)
    load("id,op,at,part / 2,I,4,a")
    assert stored() == [(1, "I", 4, "a")]


def test_a_dropped_target_starts_afresh(load, stored, db):
    load("id,op,at / 1,D,8", **UPSERT, delete_when="op = 'D'")
    db.sql("DROP TABLE t")
    load("id,op,at / 1,D,4", **UPSERT)
    assert stored() == [(1, "D", 4)]


def test_an_adopted_table_with_duplicates_is_refused_with_a_command_that_works(db, load, stored, cli):
    db.create("t", {"id": "integer", "at": "integer"}, [(1, 1), (1, 2)])
    with pytest.raises(onerow.InputError, match="1 key repeats") as refusal:
        load("id,at / 2,1", **UPSERT)
    assert str(refusal.value).replace("'", "").endswith("t --key id --order-by at --in-place")
    assert PASSWORD not in str(refusal.value)
    assert stored() == [(1, 1), (1, 2)]


def test_the_cleaning_command_follows_the_loads_idea_of_a_blank_key(db, load, stored, cli):
    rows = [("n/a", "x", 1, 1), ("n/a", "x", 1, 2), ("n/a", "y", 1, 3)]
    db.create("t", {"id": "text", "v": "text", "at": "integer", "sync": "integer"}, rows)
    options = UPSERT | {"blank_values": "n/a", "ignore": "sync"}
    with pytest.raises(onerow.InputError, match="1 key repeats") as refusal:
        load("id,v,at,sync / a,z,1,4", **options)
    flags = str(refusal.value).partition(" --key ")[2].split()
    assert cli("dedupe", db.at("t"), "--key", *flags).code == 0
    load("id,v,at,sync / a,z,1,4", **options)
    assert stored() == [("a", "z", 1, 4), *rows[1:]]


@pytest.mark.only_on("duckdb", "postgres", "mysql", "sqlite", reason="only these enforce keys")
def test_an_adopted_table_keeps_its_defaults_and_its_children(db, load, stored):
    db.sql("CREATE TABLE t (id integer PRIMARY KEY, v text, note text DEFAULT 'fresh')")
    db.sql("CREATE TABLE child (id integer REFERENCES t)")
    db.sql("INSERT INTO t VALUES (1, 'a', 'old')")
    db.sql("INSERT INTO child VALUES (1)")
    load("ID,v / 1,b / 2,c", mode="upsert", key="id")
    assert (stored(), db.rows("child")) == ([(1, "b", "old"), (2, "c", "fresh")], [{"id": 1}])
    with pytest.raises(onerow.InputError, match="foreign key"):
        load("id,v / 3,c", mode="replace")


@pytest.mark.smoke
def test_new_columns_are_added_and_absent_ones_keep_their_values(load, stored):
    load("id,a,at / 1,x,1 / 2,y,1", **UPSERT)
    assert load("id,b,at / 1,p,2").added_columns == ["b"]
    assert stored() == [(1, "x", 2, "p"), (2, "y", 1, None)]


def test_a_column_absent_from_one_file_of_a_folder_keeps_its_value(db, tmp_path, stored):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/1.csv").write_text("id,a,at\n1,x,1\n2,y,1\n")
    onerow.load(tmp_path / "in", db.at("t"), **UPSERT)
    (tmp_path / "in/2.csv").write_text("id,a,at\n1,z,2\n3,,2\n")
    (tmp_path / "in/3.csv").write_text("id,at\n1,3\n2,3\n")
    assert onerow.load(tmp_path / "in", db.at("t")).files_skipped == 1
    assert stored() == [(1, "z", 3), (2, "y", 3), (3, None, 2)]


def test_csv_becomes_numbers_and_times_only_without_loss(load, stored):
    load("id,zip,price,long,day / 1,00501,1.10,12345678901234567890,2026-01-31", mode="append")
    assert stored() == [(1, "00501", Decimal("1.10"), "12345678901234567890", date(2026, 1, 31))]


def test_decimal_commas_become_numbers_only_where_they_are_beyond_doubt(load, stored):
    result = load("id;price;count / 1;1,5;1,500 / 2;20;2", mode="append")
    assert stored() == [(1, Decimal("1.5"), "1,500"), (2, Decimal("20"), "2")]
    assert "count stays text" in result.warnings[0]


@pytest.mark.slow
@pytest.mark.fails_on(
    "spark",
    "snowflake",
    raises=onerow.InputError,
    reason="the engine cannot change a column's type in one step",
    when={"second": ["2.5", "2.125"]},
)
@pytest.mark.fails_on(
    "spark",
    "bigquery",
    "snowflake",
    raises=onerow.InputError,
    reason="the engine cannot change a column's type in one step",
    when={"first": ["2026-01-01"]},
)
@pytest.mark.fails_on(
    "spark",
    "bigquery",
    "snowflake",
    raises=AssertionError,
    reason="a column that began empty stays text there",
    when={"first": [""]},
)
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("1", "2.5", [Decimal("1.0"), Decimal("2.5")]),
        ("1.5", "2.125", [Decimal("1.5"), Decimal("2.125")]),
        ("2026-01-01", "2026-01-02 10:00:00", [datetime(2026, 1, 1), datetime(2026, 1, 2, 10)]),
        ("", "7", [None, 7]),
        ("x", "7", ["x", "7"]),
    ],
)
def test_types_widen(load, db, first, second, expected):
    load(f"id,v / 1,{first}", mode="upsert", key="id")
    assert load(f"id,v / 2,{second}", dry_run=True).inserted == 1
    load(f"id,v / 2,{second}")
    assert bag(db.rows("t")) == [{"id": 1, "v": expected[0]}, {"id": 2, "v": expected[1]}]


@pytest.mark.fails_on(
    "spark",
    "bigquery",
    "snowflake",
    raises=onerow.InputError,
    reason="the engine cannot change a column's type in one step",
)
@pytest.mark.parametrize("value", ["n/a", "007", "2026-01-01"])
def test_a_value_that_fits_no_wider_type_is_refused_with_its_place(load, stored, value):
    load("id,v / 1,5", mode="upsert", key="id")
    with pytest.raises(onerow.InputError, match=f"line 3: v '{value}' does not fit"):
        load(f"id,v / 2,6 / 3,{value}")
    assert stored() == [(1, 5)]
    load(f"id,v / 3,{value}", types="v=text")
    assert stored() == [(1, "5"), (3, value)]


@pytest.mark.fails_on(
    "spark",
    "bigquery",
    "snowflake",
    raises=onerow.InputError,
    reason="the engine cannot change a column's type in one step",
)
def test_a_key_inferred_from_csv_widens_to_text_with_its_tombstones(load, db):
    load("id,op,at / 7,I,1 / 8,D,5", **UPSERT, delete_when="op = 'D'")
    load("id,op,at / 007,I,2 / 7,U,2 / 8,I,2")
    assert bag(db.rows("t")) == bag([{"id": "007", "op": "I", "at": 2}, {"id": "7", "op": "U", "at": 2}])


def test_integers_widen_between_tables(db, stored):
    db.create("t", {"id": "integer"}, [(1,)])
    onerow.load(db.create("s", {"id": "bigint"}, [(2**40,)]), db.at("t"), mode="append")
    assert stored() == [(1,), (2**40,)]


def test_a_float_that_would_round_a_stored_integer_is_refused(db, stored):
    db.create("t", {"v": "bigint"}, [(2**60 + 1,)])
    with pytest.raises(onerow.InputError, match=r"v 0\.5 does not fit"):
        onerow.load(pa.table({"v": [0.5]}), db.at("t"), mode="append")
    assert stored() == [(2**60 + 1,)]


@pytest.mark.parametrize("value", [2**53 + 1, Decimal("0.1234567890123456789"), "9007199254740993"])
def test_a_number_that_a_stored_float_would_round_is_refused(db, stored, value):
    target = db.create("t", {"v": "double precision"}, [(0.5,)])
    with pytest.raises(onerow.InputError, match="does not fit"):
        onerow.load(pa.table({"v": [value]}), target, mode="append")
    assert stored() == [(0.5,)]
    onerow.load(pa.table({"v": [value]}), target, mode="append", types="v=float")
    assert sorted(stored()) == sorted([(0.5,), (float(value),)])


def test_a_long_integer_is_not_rounded_between_tables(db, stored):
    target = db.create("t", {"v": "double precision"}, [(0.5,)])
    with pytest.raises(onerow.InputError, match="9007199254740993 does not fit"):
        onerow.load(db.create("s", {"v": "bigint"}, [(10**18,), (2**53 + 1,)]), target, mode="append")
    assert stored() == [(0.5,)]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        *[("varchar(3)", "abcd"), ("timestamp(0)", "2026-01-01 10:00:00.5"), ("bit(2)", "101")],
        *[("interval day", "1 day 1 second"), ("numeric(50,2)", "1.005"), ("money", "1.005")],
    ],
)
def test_postgres_never_truncates_or_rounds(postgres, tmp_path, kind, value):
    (tmp_path / "in.csv").write_text(f"v\n{value}\n")
    with pytest.raises(onerow.InputError, match=r"line 2: v .* does not fit"):
        onerow.load(tmp_path / "in.csv", postgres.create("t", {"v": kind}), mode="append")
    assert postgres.rows("t") == []


def test_how_dates_are_written_is_remembered(load, stored):
    load("id,at / 1,31/01/2026", **UPSERT)
    load("id,at / 1,01/02/2026")
    assert stored() == [(1, date(2026, 2, 1))]


def test_a_stored_text_order_is_compared_as_what_it_is(db, load, stored):
    db.create("t", {"id": "bigint", "at": "text"}, [(1, "100"), (2, "9.5")])
    assert load("id,at / 1,90 / 2,10", **UPSERT).stale == 1
    assert stored() == [(1, "100"), (2, "10")]


def test_stamps_and_fingerprints_are_stored_but_not_compared(load, db):
    load("id,v / 1,a", mode="distinct", stamp="loaded", fingerprint="mark")
    (first,) = db.rows("t")
    assert load("id,v / 1,a").inserted == 0
    assert db.rows("t") == [first]
    assert first["loaded"].tzinfo is not None
    assert first["mark"] == onerow.fingerprint(pa.table({"id": [1], "v": ["a"]})).data["_fingerprint"][0].as_py()


def test_unseen_keeps_repeats_within_a_batch(db, tmp_path, stored):
    (tmp_path / "in").mkdir()
    for name, copies in (("1.csv", 5), ("2.csv", 3)):
        (tmp_path / "in" / name).write_text("sku\n" + "pen\n" * copies)
    with pytest.raises(onerow.InputError, match="--batch-col"):
        onerow.load(tmp_path / "in", db.at("t"), mode="unseen")
    onerow.load(tmp_path / "in", db.at("t"), mode="unseen", batch_col=":file")
    assert len(stored()) == 5
    assert onerow.load(tmp_path / "in", db.at("t"), batch_col=":all").inserted == 3


def test_replace_refuses_an_empty_or_much_smaller_batch(load, stored):
    load("id / " + " / ".join(map(str, range(100))), mode="replace")
    for text in ("id", "id / " + " / ".join(map(str, range(74)))):
        with pytest.raises(onerow.InputError, match="--max-shrink"):
            load(text, mode="replace")
    assert len(stored()) == 100
    assert (load("id", mode="replace", max_shrink="100%").replaced, stored()) == (100, [])


@pytest.mark.smoke
def test_a_stray_day_replaces_only_that_day(load, stored):
    load("at,v / 2026-01-01 09:00:00,a / 2026-01-02 09:00:00,b", mode="replace-window", window="at")
    load("at,v / 1970-01-01 00:00:00,stray / 2026-01-02 23:00:00,c")
    assert [value for _, value in stored()] == ["stray", "a", "c"]


def test_a_stated_range_is_replaced_whole(load, stored):
    load("day,v / 2026-01-05,a / 2026-01-06,b / 2026-02-01,c", mode="replace-window", window="day")
    january = {"from_": "2026-01-01", "to": "2026-01-31"}
    with pytest.raises(onerow.InputError, match="line 2: day 2026-02-01 is outside"):
        load("day,v / 2026-02-01,x", **january)
    with pytest.raises(onerow.InputError, match=r"line 2: the window \(day\) is empty"):
        load("day,v / ,x")
    with pytest.raises(onerow.InputError, match="no rows"):
        load("day,v")
    load("day,v / 2026-01-05,d", **january)
    assert stored() == [(date(2026, 1, 5), "d"), (date(2026, 2, 1), "c")]
    load("day,v", **january)
    assert stored() == [(date(2026, 2, 1), "c")]


def test_a_replayed_batch_does_not_bring_back_a_withdrawn_day(load, stored):
    options = {"mode": "replace-window", "window": "day", "order_by": "sync", "from_": "2026-01-01", "to": "2026-01-07"}
    old, new = "day,sync / 2026-01-01,1 / 2026-01-02,1", "day,sync / 2026-01-02,2 / 2026-01-03,2"
    load(old, **options)
    load(new, **options)
    assert load(old, **options).stale == 2
    assert stored() == [(date(2026, 1, 2), 2), (date(2026, 1, 3), 2)]


def test_replace_window_takes_the_newest_of_several_batches(load, stored):
    result = load(
        "day,sync / 2026-01-01,9 / 2026-01-01,9 / 2026-01-01,10", mode="replace-window", window="day", batch_col="sync"
    )
    assert (result.repeated, stored()) == (2, [(date(2026, 1, 1), 10)])


def test_a_landing_folder_can_be_loaded_again_and_again(db, tmp_path, stored):
    folder = tmp_path / "in"
    folder.mkdir()
    (folder / "1.csv").write_text("id\n1\n")
    onerow.load(folder, db.at("t"), mode="append")
    os.utime(folder / "1.csv", (0, 0))
    assert onerow.load(folder, db.at("t")).rows_in == 0
    (folder / "2.csv").write_text("id\n1\n")
    onerow.load(folder, db.at("t"))
    (folder / "1.csv").write_text("id\n1\n2\n")
    with pytest.raises(onerow.InputError, match=r"1\.csv: it has changed"):
        onerow.load(folder, db.at("t"))
    assert stored() == [(1,), (1,)]
    assert onerow.load(folder, db.at("t"), mode="replace").rows_in == 3


def test_a_key_that_behaves_like_a_timestamp_draws_a_warning(load):
    load("who,seen / ada,2026-01-01 10:00:00", mode="upsert", key="who,seen")
    assert "apart from seen" in load("who,seen / ada,2026-01-02 11:00:00").warnings[0]


def test_differing_rows_from_a_table_need_an_order(db):
    source = db.create("s", {"id": "bigint", "v": "text"}, [(1, "a"), (1, "b")])
    with pytest.raises(onerow.InputError, match="--order-by"):
        onerow.load(source, db.at("t"), mode="upsert", key="id")
    assert db.tables() == ["s"]


def test_loose_keys_match_stored_rows_and_values_are_never_edited(load, stored):
    load("email,v / Ada@Example.com,1", mode="upsert", key="email", normalize="case")
    load("email,v / ADA@example.com,2")
    assert stored() == [("ADA@example.com", 2)]


@pytest.mark.fails_on("bigquery", raises=onerow.InputError, reason="BigQuery allows no quote in a name")
def test_hostile_names_stay_names(db):
    table, name = 'My "t"; DROP TABLE x; --%s', 'a"; $1 %s'
    location = db.at('"' + table.replace('"', '""') + '"')
    for value in ("'", "\\'"):
        onerow.load(pa.table({name: [1], "V": [value]}), location, mode="upsert", key=[name])
    assert db.rows(table) == [{name: 1, "V": "\\'"}]


def test_a_new_target_can_be_partitioned(load, stored, db):
    load("id,day,at / 1,2026-01-01,1 / 2,2026-01-02,1", **UPSERT, partition_by="day")
    load("id,day,at / 1,2026-01-03,2")
    assert stored() == [(1, date(2026, 1, 3), 2), (2, date(2026, 1, 2), 1)]


@pytest.mark.not_on("delta", "iceberg", reason="side tables are changed only by commits")
def test_state_from_a_newer_release_is_refused(load, db, stored):
    load("id,at / 1,1", **UPSERT)
    db.sql("UPDATE _onerow_t__state SET format = 99 WHERE kind = 'head'")
    with pytest.raises(onerow.InputError, match=r"format 99.*Upgrade"):
        load("id,at / 2,1")
    assert stored() == [(1, 1)]


def test_no_password_is_stored(db):
    onerow.load(db.create("s", {"id": "bigint"}, [(1,)]), db.at("t"), mode="append")
    assert PASSWORD not in json.dumps(db.rows("_onerow_t__state"))


def test_sql_prints_the_statements_and_writes_nothing(db, cli, tmp_path):
    db.create("t", {"id": "bigint", "at": "bigint"}, [(1, 1)])
    (tmp_path / "in.csv").write_text("id,at\n1,2\n2,2\n")
    ran = cli("load", "in.csv", db.at("t"), "--mode", "upsert", "--key", "id", "--order-by", "at", "--sql")
    assert (ran.code, "INSERT INTO" in ran.out, db.tables()) == (0, True, ["t"])
    assert db.rows("t") == [{"id": 1, "at": 1}]


def test_a_refused_or_dry_run_creates_no_database(tmp_path):
    rows, target = pa.table({"id": [1]}), f"{tmp_path}/new.duckdb::t"
    assert onerow.load(rows, target, mode="append", dry_run=True).inserted == 1
    with pytest.raises(onerow.InputError):
        onerow.load(rows, target, mode="upsert", key="missing")
    assert list(tmp_path.iterdir()) == []


def test_the_column_that_tells_batches_apart_is_remembered(load, stored):
    load("v,sync / a,1 / a,1", mode="unseen", batch_col="sync")
    assert load("v,sync / a,2 / a,2").inserted == 0
    assert stored() == [("a", 1), ("a", 1)]


def test_files_that_a_replace_read_are_not_appended_again(db, stored, tmp_path):
    (folder := tmp_path / "landing").mkdir()
    (folder / "1.csv").write_text("v\na\n")
    onerow.load(folder, db.at("t"), mode="append")
    (folder / "1.csv").write_text("v\nmended\n")
    (folder / "2.csv").write_text("v\nb\n")
    onerow.load(folder, db.at("t"), mode="replace")
    assert onerow.load(folder, db.at("t")).files_skipped == 2
    assert stored() == [("b",), ("mended",)]


@pytest.mark.parametrize("order_by", ["day desc", "day:desc"])
def test_a_descending_order_column_is_stored_as_a_date(load, stored, order_by):
    load("id,day / 1,31/01/2026", mode="upsert", key="id", order_by=order_by, keep="first")
    load("id,day / 1,01/02/2026")
    assert stored() == [(1, date(2026, 2, 1))]


def test_an_export_with_no_records_adds_nothing_and_replaces_nothing(db, load, stored, tmp_path):
    load("id,at / 1,1", **UPSERT)
    (quiet := tmp_path / "quiet.json").write_text("[]")
    assert onerow.load(quiet, db.at("t")).rows_in == 0
    with pytest.raises(onerow.InputError, match="empty"):
        onerow.load(quiet, db.at("t"), mode="replace")
    assert stored() == [(1, 1)]


def test_a_stored_time_of_any_kind_can_be_declared_an_instant(db, tmp_path):
    moment, kinds = datetime(2026, 1, 2, 3), {"naive": "timestamp", "zoned": "timestamptz", "written": "text"}
    instant = moment.replace(tzinfo=UTC)
    source = db.create("s", kinds, [(moment, instant, "2026-01-02T05:00:00+02:00")])
    onerow.dedupe(source, output=tmp_path / "out.parquet", types=dict.fromkeys(kinds, "timestamptz"))
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == [dict.fromkeys(kinds, instant)]
