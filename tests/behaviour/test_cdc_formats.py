import gzip
import json
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path

import pytest

import onerow
from onerow.core.errors import InputError


@pytest.fixture
def run(duck, tmp_path):
    """Applies lines of text, or records, and gives the table's rows in order."""

    def apply(format, *records, name="log.jsonl", **options):
        lines = [record if isinstance(record, str) else json.dumps(record) for record in records]
        (tmp_path / name).write_text("\n".join(lines) + "\n")
        onerow.cdc(tmp_path / name, duck.at("t"), key="id", format=format, **options)
        return duck.sql("SELECT * FROM t ORDER BY ALL")

    return apply


def event(value, op="u", key=1, **source):
    return {"op": op, "before": None, "after": {"id": key, "v": value}, "source": source, "ts_ms": 5}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ({"lsn": 9}, {"lsn": 10}),
        ({"sequence": '["9","50"]', "lsn": 50}, {"sequence": '["100","40"]', "lsn": 40}),
        ({"file": "bin.999999", "pos": 90, "row": 0}, {"file": "bin.1000000", "pos": 4, "row": 0}),
        ({"file": "b.1", "pos": 4, "row": 0, "snapshot": "true"}, {"file": "b.1", "pos": 4, "row": 0}),
        ({"commit_scn": "99", "scn": "98"}, {"commit_scn": "100", "scn": "7"}),
        (
            {"commit_lsn": "00000027:00000758:0005", "change_lsn": "00000027:00000758:0003", "event_serial_no": 2},
            {"commit_lsn": "00000027:00000a00:0001", "change_lsn": "00000027:00000100:0003", "event_serial_no": 1},
        ),
    ],
)
def test_debezium_positions_compare_as_numbers(run, older, newer):
    assert run("debezium", event("new", **newer), "null", event("old", **older)) == [(1, "new")]


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [("text", "2026-01-01T00:00:00.1234567Z"), ("timestamp", datetime(2026, 1, 1, microsecond=123456))],
)
def test_a_declared_time_is_cut_only_if_asked(run, wanted, expected):
    def wrapped(value, key):
        fields = [{"field": "id", "type": "int32"}, {"field": "v", "type": "string", "name": "x.ZonedTimestamp"}]
        return {"schema": {"fields": [{"field": "after", "fields": fields}]}, "payload": event(value, key=key, lsn=1)}

    events = wrapped("2026-01-01T00:00:00.1234560Z", 2), wrapped("2026-01-01T00:00:00.1234567Z", 1)
    with pytest.raises(InputError, match=r"line 2: v .*1234567Z.* is finer than TIMESTAMPTZ; --types"):
        run("debezium", *events)
    assert run("debezium", *events, types={"v": wanted})[0] == (1, expected)


def test_debezium_decodes_by_each_events_schema(run):
    def wrapped(key, scale):
        fields = [
            {"field": "id", "type": "int32"},
            {"field": "p", "type": "bytes", "name": "x.Decimal", "parameters": {"scale": str(scale)}},
            {"field": "d", "type": "int32", "name": "io.debezium.time.Date"},
            {"field": "at", "type": "int64", "name": "io.debezium.time.MicroTimestamp"},
            {"field": "t", "type": "int32", "name": "io.debezium.time.Time"},
            {"field": "v", "type": "struct", "name": "io.debezium.data.VariableScaleDecimal"},
            {"field": "b", "type": "bytes"},
        ]
        row = {"id": key, "p": "/4U=", "d": -1, "at": 1, "t": 1000, "v": {"scale": 3, "value": "BQ=="}, "b": "AP8="}
        schema = {"fields": [{"field": "before", "fields": fields}, {"field": "after", "fields": fields}]}
        return {"schema": schema, "payload": {"op": "c", "after": row, "source": {"lsn": key}}}

    rest = (date(1969, 12, 31), datetime(1970, 1, 1, microsecond=1), time(0, 0, 1), Decimal("0.005"), b"\0\xff")
    rows = run("debezium", wrapped(1, 2), {"schema": None, "payload": None}, wrapped(2, 1))
    assert rows == [(1, Decimal("-1.23"), *rest), (2, Decimal("-12.3"), *rest)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "wanted", "expected"),
    [
        ("MDk=", "decimal(9,2)", Decimal("123.45")),
        ("123.45", "decimal(9,2)", Decimal("123.45")),
        (20454, "date", date(2026, 1, 1)),
        (1767225600000, "timestamp", datetime(2026, 1, 1)),
        (1767225600000000, "timestamp", datetime(2026, 1, 1)),
        (5, "timestamp_us", datetime(1970, 1, 1, microsecond=5)),
    ],
)
def test_types_decode_a_schemaless_log_and_are_remembered(run, value, wanted, expected):
    run("debezium", event(value, lsn=1), types=f"v={wanted}")
    assert run("debezium", event(value, key=2, lsn=2)) == [(1, expected), (2, expected)]


def test_flattened_debezium(run):
    rows = [
        {"id": 1, "v": "a", "__deleted": "true", "__lsn": 10},
        {"id": 1, "v": "a", "__deleted": "false", "__lsn": 9},
    ]
    assert run("debezium", *rows, {"id": 2, "v": "b", "__deleted": "false", "__lsn": 3}) == [(2, "b")]


def test_no_digit_is_lost_and_text_is_untouched(run):
    number = "12345678901234567890.123456789"
    line = f'{{"type":"insert","data":{{"id":{2**64},"n":{number},"s":"{number}, é\\n"}}}}'
    assert run("maxwell", line) == [(2**64, Decimal(number), f"{number}, é\n")]


def test_a_column_that_appears_late_is_found(run):
    rows = [event("a", lsn=lsn) for lsn in range(600)]
    rows[-1]["after"]["w"] = True
    assert run("debezium", *rows) == [(1, "a", True)]


def test_maxwell(run):
    rows = run(
        "maxwell",
        {"type": "update", "position": "m.01:10", "commit": True, "data": {"id": 2, "v": "c"}, "old": {"id": 1}},
        {"type": "update", "position": "m.01:10", "xoffset": 0, "data": {"id": 1, "v": "b"}, "old": {"v": "a"}},
        {"type": "bootstrap-start", "data": {}},
        *({"type": "bootstrap-insert", "data": {"id": key, "v": "a"}} for key in (1, 7)),
    )
    assert rows == [(2, "c"), (7, "a")]


def test_canal(run):
    def message(kind, data, old=None):
        types = {"id": "int(11)", "v": "decimal(5,2)"}
        return {"table": "t", "type": kind, "isDdl": data is None, "data": data, "old": old, "mysqlType": types}

    rows = run(
        "canal",
        message("INSERT", [{"id": "9", "v": "1"}]),
        message("TRUNCATE", None),
        message("INSERT", [{"id": "1", "v": "1.10"}, {"id": "2", "v": None}]),
        message("ALTER", None),
        message("UPDATE", [{"id": "3", "v": "1.10"}], [{"id": "1"}]),
    )
    assert rows == [(2, None), (3, Decimal("1.10"))]


@pytest.mark.parametrize(
    ("format", "text", "options"),
    [
        ("rows", "op,id,v,n U,1,b,10 I,1,a,9 D,2,,8 I,2,x,4", {"op_col": "op", "order_by": "n", "ignore": "n"}),
        ("rows", "op,id,v,n U,1,b,1/0 I,1,a,0/FF", {"op_col": "op", "order_by": "n", "ignore": "n"}),
        ("dms", f"Op,id,v,AR_H_CHANGE_SEQ U,1,b,{10**34 + 2} U,1,a,{10**34 + 1} ,1,z,", {}),
        (
            "delta-cdf",
            "id,v,_change_type,_commit_version 1,b,update_postimage,2 2,a,update_preimage,2 2,a,insert,1",
            {},
        ),
        ("delta-cdf", "id,v,_change_type,_commit_version 1,b,update_postimage,2 1,a,update_preimage,2", {}),
        (
            "airbyte",
            "id,v,_ab_cdc_lsn,_ab_cdc_deleted_at,_airbyte_raw_id 1,b,10,,x 1,a,9,,y 2,,8,2026-01-01,z 2,a,7,,w",
            {},
        ),
        (
            "fivetran",
            "id,v,_fivetran_synced,_fivetran_deleted 2,a,2026-01-01,true 2,a,2026-01-01,false 1,b,2026-01-01,false",
            {},
        ),
    ],
)
def test_logs_of_plain_rows(run, format, text, options):
    assert run(format, *text.split(), name="log.csv", **options) == [(1, "b")]


def test_a_dms_full_load_never_outranks_a_change(run):
    options = {"order_by": "at", "ignore": "at"}
    run("dms", "Op,id,v,at", "U,1,new,2026-01-01 10:00:00", name="20260101.csv", **options)
    assert run("dms", "id,v,at", "1,old,2026-01-01 11:00:00", name="LOAD00000001.csv") == [(1, "new")]


def test_a_history_of_rows_is_bounded_by_the_order_column(run):
    options = {"op_col": "op", "order_by": "n", "history": True}
    run(
        "rows",
        {"op": "I", "id": 1, "v": "a", "n": 1},
        {"op": "U", "id": 1, "n": 3},
        {"op": "D", "id": 1, "n": 5},
        **options,
    )
    rows = run("rows", {"op": "U", "id": 1, "v": "b", "n": 2})
    assert rows == [(1, "a", 1, 1, 2, "superseded"), (1, "b", 2, 2, 5, "inactive")]


def test_a_table_can_be_the_log(db, duck):
    log = db.create("log", {"op": "text", "id": "bigint", "n": "bigint"}, [("U", 1, 10), ("D", 1, 9), ("D", 2, 1)])
    onerow.cdc(log, duck.at("t"), key="id", format="rows", op_col="op", order_by="n")
    assert duck.rows("t") == [{"id": 1, "n": 10}]


def test_tables_are_never_mixed(run):
    both = [event("a", lsn=1, schema="s", table="one"), event("b", lsn=2, schema="s", table="two")]
    with pytest.raises(InputError, match=r"several tables: s\.one, s\.two"):
        run("debezium", *both)
    with pytest.raises(InputError, match="no changes of --table three"):
        run("debezium", *both, table="three")
    assert run("debezium", both[0]) == [(1, "a")]
    with pytest.raises(InputError, match=r"these are changes of s\.two"):
        run("debezium", both[1])
    assert run("debezium", *both, table="one") == [(1, "a")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        ('{"op":"c","after":{"id":', "not valid JSON"),
        (event(1, op="x", lsn=2), "debezium has no operation 'x'"),
        ({"hello": 1}, "not an event"),
        ({"op": "d", "before": None, "source": {"lsn": 2}}, "the event holds no row"),
        ({"op": "c", "after": {"v": 1}, "source": {"lsn": 2}}, "the event lacks id"),
        (event(1, key=None, lsn=2), "the event's key is NULL"),
        ('{"op":"c","after":{"id":2,"v":1,"v":2},"source":{"lsn":2}}', "the event names a column twice"),
        ({"op": "c", "after": "text", "source": {"lsn": 2}}, "the event holds no row"),
        (event(1.5, lsn=2), "v 1.5 does not fit BIGINT"),
    ],
)
def test_an_unreadable_event_stops_the_run_or_is_set_aside(run, duck, tmp_path, broken, cause):
    with pytest.raises(InputError, match=f"log.jsonl, line 3: {cause}"):
        run("debezium", event(1, lsn=1), "", broken, types="v=integer")
    assert not Path(duck.address).exists()
    rejects = tmp_path / "rejects.jsonl"
    assert run("debezium", event(1, lsn=1), "", broken, types="v=integer", rejects=rejects) == [(1, 1)]
    rejected = json.loads(rejects.read_text())
    assert (rejected["line"], rejected["event"]) == (3, broken if isinstance(broken, str) else json.dumps(broken))


def test_a_folder_without_positions_is_applied_once_in_name_order(duck, tmp_path):
    folder = tmp_path / "log"
    folder.mkdir()
    (folder / "2.json").write_text("\ufeff" + json.dumps(event("a")))
    (folder / "3.json").write_text(json.dumps([event("b")], indent=1))
    (folder / "4.json").write_text("")
    (folder / "10.jsonl.gz").write_bytes(gzip.compress(json.dumps(event("c")).encode()))
    assert onerow.cdc(folder, duck.at("t"), key="id", format="debezium").rows_in == 3
    assert onerow.cdc(folder, duck.at("t")).files_skipped == 4
    assert duck.rows("t") == [{"id": 1, "v": "c"}]


def test_a_target_that_repeats_the_key_is_refused(run, duck):
    duck.create("t", {"id": "bigint", "v": "text"}, [(1, "a"), (1, "b")])
    with pytest.raises(InputError, match="dedupe"):
        run("debezium", event("c", lsn=1))


def test_debeziums_key_change_carries_an_unchanged_value(run):
    deleted = {"op": "d", "before": {"id": 1}, "source": {"lsn": 2}}
    created = event("__debezium_unavailable_value", op="c", key=2, lsn=2)
    assert run("debezium", created, deleted, event("a", lsn=1)) == [(2, "a")]


def test_rows_are_ordered_to_the_nanosecond(run):
    lines = ["op,id,v,at", "U,1,b,2026-01-01T00:00:00.000000002Z", "I,1,a,2026-01-01T00:00:00.000000001Z"]
    assert run("rows", *lines, name="log.csv", op_col="op", order_by="at", ignore="at") == [(1, "b")]


def test_a_broken_schema_is_an_unreadable_event(run, tmp_path):
    def with_schema(key, fields):
        return {"schema": {"fields": [{"fields": fields}]}, "payload": event(1, key=key, lsn=key)}

    log = with_schema(1, [{"field": "id", "type": "int32"}]), with_schema(2, [{"field": "id"}])
    with pytest.raises(InputError, match="line 2: the types that the event declares cannot be read"):
        run("debezium", *log)
    assert run("debezium", *log, rejects=tmp_path / "rejects.jsonl") == [(1, 1)]


@pytest.mark.parametrize("flattened", [False, True])
def test_a_short_new_column_late_in_the_log_is_found(run, flattened):
    template = '{%s,"__lsn":%d}' if flattened else '{"op":"u","after":{%s},"source":{"lsn":%d}}'
    early = [template % ('"id":1,"v":1.5', lsn) for lsn in range(600)]
    # Written out, 1e6 grows by as many characters as the new column takes.
    assert run("debezium", *early, template % ('"id":1,"v":1e6,"w":2', 600)) == [(1, 1e6, 2)]


@pytest.mark.parametrize("number", ["0.10000000000000000001", "123456789012.1234567", "1.23456789012345678901E-7"])
def test_a_fraction_keeps_its_digits_on_either_side_of_the_point(run, number):
    line = '{"op":"u","source":{"lsn":1},"after":{"id":1,"v":NUMBER,"w":"e\u0301"}}'.replace("NUMBER", number)
    assert run("debezium", line) == [(1, Decimal(number), "e\u0301")]


def test_printed_floats_stay_floats(run):
    values = [1.2345678901234568e-05, 0.30000000000000004, 1.2345678901234567e19]
    assert run("debezium", *(event(value, key=key) for key, value in enumerate(values))) == list(enumerate(values))


def test_months_are_not_taken_for_log_positions(run):
    rows = run("rows", "id,v,op,at", "1,new,U,01/2026", "1,old,U,12/2025", name="log.csv", op_col="op", order_by="at")
    assert [row[:2] for row in rows] == [(1, "new")]
