"""Events are put in the log's order for every connector, in one run or in several."""

import json
import re
from datetime import datetime

import pytest

import onerow
from onerow.core.errors import InputError
from tests.support.compare import bag

DAY = 86_400_000
NEW_YEAR = 1_767_225_600_000


def whole(op, value, day=0, key=1, **source):
    row = {"id": key, "v": value}
    images = {"before": row, "after": None} if op == "d" else {"before": None, "after": row}
    return {"op": op, **images, "source": {"ts_ms": NEW_YEAR + int(day * DAY), **source}}


def flat(op, value, day=0, key=1, **source):
    added = {f"__{name}": value for name, value in source.items()}
    return {"id": key, "v": value, "__op": op, "__source_ts_ms": NEW_YEAR + int(day * DAY), **added}


@pytest.fixture
def apply(tmp_path):
    """Applies each batch in a run of its own, and gives the last result."""
    paths = (tmp_path / f"log_{number}" for number in range(100))

    def run(target, *batches, format="debezium", **options):
        for batch in batches:
            is_csv = isinstance(batch, str)
            path = next(paths).with_suffix(".csv" if is_csv else ".jsonl")
            path.write_text("\n".join(batch.split() if is_csv else map(json.dumps, batch)) + "\n")
            result = onerow.cdc(path, target, key="id", format=format, **options)
        return result

    return run


def values(db, table="t"):
    return {row["id"]: row["v"] for row in db.rows(table)}


ORACLE = {"connector": "oracle", "scn": "5", "commit_scn": "9"}
OLDER_AND_NEWER = {
    "in flight during a snapshot": (("r", 0, {"lsn": 70}), ("u", 1e-5, {"lsn": 60})),
    "before a snapshot": (("u", 0, {"lsn": 60}), ("r", 1, {"lsn": 70})),
    "oracle sequence": (("u", 0, ORACLE | {"txSeq": 9}), ("u", 0, ORACLE | {"txSeq": 10})),
    "oracle redo": (("u", 0, ORACLE | {"rs_id": " 0x01.0f.00ff "}), ("u", 0, ORACLE | {"rs_id": " 0x01.10.0001 "})),
    "spanner": (
        ("c", 0, {"connector": "spanner", "sequence": "7"}),
        ("u", 1, {"connector": "spanner", "sequence": "1"}),
    ),
    "mongodb": (("c", 0, {"connector": "mongodb", "ord": 9}), ("u", 0, {"connector": "mongodb", "ord": 10})),
    "informix": tuple(("u", 0, {"connector": "informix", "commit_lsn": n, "change_lsn": n}) for n in ("99", "100")),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", OLDER_AND_NEWER)
@pytest.mark.parametrize("shape", [whole, flat])
def test_the_newer_event_wins_though_it_arrives_first(duck, apply, shape, case):
    older, newer = (shape(op, v, day, **at) for v, (op, day, at) in zip("ab", OLDER_AND_NEWER[case], strict=True))
    apply(duck.at("t"), [newer, older])
    apply(duck.at("runs"), [newer], [older], history=shape is flat)
    assert values(duck) == values(duck, "runs_current" if shape is flat else "runs") == {1: "b"}


def test_changes_in_flight_during_a_snapshot_keep_their_own_order(db, apply):
    snapshot = whole("r", "a", lsn=70, sequence='[null,"70"]')
    in_flight = whole("u", "b", 1e-5, lsn=60, sequence='[null,"60"]')
    assert apply(db.at("t"), [snapshot], [in_flight]).updated == 1
    apply(db.at("t"), [whole("u", "c", 2e-5, lsn=80, sequence='["75","80"]')], [in_flight, snapshot])
    assert values(db) == {1: "c"}


def test_the_fields_of_an_unknown_connector_are_not_positions(duck, apply):
    result = apply(duck.at("t"), [whole("u", v, connector="other", lsn=lsn) for v, lsn in [("a", 2), ("b", 1)]])
    assert (values(duck), "no positions" in result.warnings[0]) == ({1: "b"}, True)


@pytest.mark.parametrize("shape", [whole, flat])
def test_positions_are_found_however_late_the_first_change_comes(duck, apply, shape):
    apply(duck.at("t"), [*[{"ts_ms": 1}] * 5000, shape("u", "b", lsn=2), shape("u", "a", lsn=1)])
    assert duck.rows("t") == [{"id": 1, "v": "b"}]


def with_suggested_restart(run):
    with pytest.raises(InputError, match="positions restart") as refusal:
        run()
    return run(restarted_at=re.search("--restarted-at '(.*?)'", str(refusal.value))[1])


@pytest.mark.slow
def test_a_restarted_log_is_refused_until_the_restart_is_named(db, apply):
    old = [whole("c", "a", lsn=900), whole("c", "a", key=2, lsn=901)]
    new = [whole("u", "b", 2, lsn=5), whole("d", None, 3, key=2, lsn=6)]
    apply(db.at("t"), old)
    with_suggested_restart(lambda **options: apply(db.at("t"), new, **options))
    assert values(db) == {1: "b"}
    assert apply(db.at("t"), old).stale == 2
    apply(db.at("t"), [whole("u", "c", 4, lsn=7)])
    assert values(db) == {1: "c"}


def test_a_history_goes_on_across_a_restart_within_one_batch(duck, apply):
    log = [flat("u", v, day, lsn=lsn) for day, (v, lsn) in enumerate([("a", 50), ("b", 1), ("c", 2), ("d", 99)])]
    with_suggested_restart(lambda **options: apply(duck.at("t"), log, history=True, **options))
    starts = duck.sql("SELECT v, _valid_from FROM t ORDER BY 2")
    assert starts == [(v, datetime(2026, 1, day)) for day, v in enumerate("abcd", 1)]


def maxwell(kind, value, day, **more):
    return {"type": kind, "ts": (NEW_YEAR + day * DAY) // 1000, "data": {"id": 1, "v": value}, **more}


DELTA = "id,v,_change_type,_commit_version,_commit_timestamp "


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "options"),
    [
        ([whole("t", None, lsn=900), whole("c", "a", key=2, lsn=1)], [whole("c", "b", 1, lsn=5)], {}),
        ([flat("c", "a", lsn=9)], [flat("r", "b", 1, lsn=None)], {}),
        (
            [maxwell("insert", "a", 0, position="b.9:4")],
            [maxwell("update", "b", 1, position="b.1:4")],
            {"format": "maxwell"},
        ),
        ([maxwell("insert", "a", 0, position="b.9:4")], [maxwell("bootstrap-insert", "b", 2)], {"format": "maxwell"}),
        ("Op,id,v,at U,1,a,2026-01-01", "id,v,at 1,b,2026-01-05", {"format": "dms", "order_by": "at"}),
        (DELTA + "1,a,insert,7,2026-01-01", DELTA + "1,b,insert,1,2026-01-02", {"format": "delta-cdf"}),
    ],
)
def test_other_restarts_and_reloads(duck, apply, old, new, options):
    apply(duck.at("t"), old, **options)
    with_suggested_restart(lambda **more: apply(duck.at("t"), new, **options, **more))
    assert values(duck) == {1: "b"}


ROWS = {"format": "rows", "op_col": "op", "order_by": "n"}
UNDATED = "op,id,n,v I,1,1,a I,2,2,b U,1,3,c"


def undated(op, value, key, lsn):
    return whole(op, value, key=key) | {"source": {"lsn": lsn}}


@pytest.mark.slow
@pytest.mark.parametrize("history", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "options"),
    [
        (UNDATED, "op,id,n,v U,1,1,x U,2,2,y", ROWS),
        (
            [undated("c", "b", 2, 2) | {"ts_ms": 1}, undated("c", "c", 1, 3) | {"ts_ms": 2}],
            [undated("u", "x", 1, 1) | {"ts_ms": 3}, undated("d", None, 2, 2) | {"ts_ms": 4}],
            {},
        ),
    ],
)
def test_a_restart_with_no_times_is_refused_where_the_events_show_it(db, apply, old, new, options, history):
    apply(db.at("t"), old, history=history, **options)
    before = db.rows("t")
    with pytest.raises(InputError, match=r"events of id 1 come before .* differs from what was applied"):
        apply(db.at("t"), new, **options)
    assert bag(db.rows("t")) == bag(before)


@pytest.mark.slow
@pytest.mark.parametrize("history", [False, True])
def test_replays_ties_and_late_events_with_no_times_are_no_restart(duck, apply, history):
    log = UNDATED + " U,2,2,tied"
    assert apply(duck.at("t"), log, log, history=history, **ROWS).warnings == []
    assert apply(duck.at("t"), "op,id,n,v U,1,3,corrected", **ROWS).warnings == []
    (warning,) = apply(duck.at("t"), "op,id,n,v U,1,2,late I,3,1,new", **ROWS).warnings
    assert "events of id 1 come before those already applied" in warning
    assert values(duck, "t_current" if history else "t") == {1: "corrected", 2: "tied", 3: "new"}


@pytest.mark.parametrize("history", [False, True])
def test_a_value_that_no_event_gives_draws_a_warning(duck, apply, history):
    result = apply(duck.at("t"), [whole("u", "__debezium_unavailable_value", lsn=1)], history=history)
    assert result.warnings == ["Some new rows are NULL in v: no event so far gives a value."]


def test_a_clock_that_runs_backwards_is_no_restart(duck, apply):
    log = [whole("u", "a", 5, lsn=1), whole("u", "b", 1, lsn=2), whole("u", "c", 6, key=2, lsn=3)]
    apply(duck.at("t"), log, log[:1])
    assert values(duck) == {1: "b", 2: "c"}


def test_keys_that_a_new_snapshot_lacks_are_counted(db, apply):
    def snapshot(position, *keys):
        return [whole("r", "a", key=key, file="b.1", pos=position) for key in keys]

    assert apply(db.at("t"), snapshot(4, 1, 2), snapshot(4, 3)).warnings == []
    assert "lacks 2 keys" in apply(db.at("t"), snapshot(90, 2)).warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize("order", [("v9", "v10"), ("v10", "v9"), ("0000a1", "0000a0"), ("9z", "a0")])
def test_text_positions_compare_as_they_would_in_one_run(db, apply, order):
    batches = [f"op,id,at,v U,1,{at},{at}" for at in order]
    apply(db.at("t"), *batches, format="rows", op_col="op", order_by="at")
    assert values(db) == {1: "v10" if "v10" in order else max(order)}


@pytest.mark.slow
@pytest.mark.parametrize("load", ["Op,id,v,AR_H_CHANGE_SEQ I,1,a, I,2,a,", "id,v 1,a 2,a"])
def test_a_dms_full_load_needs_no_positions(duck, apply, tmp_path, load):
    (path := tmp_path / "LOAD00000001.csv").write_text("\n".join(load.split()))
    for target in ("first", "last"):
        if target == "first":
            onerow.cdc(path, duck.at(target), key="id", format="dms")
        apply(duck.at(target), f"Op,id,v,AR_H_CHANGE_SEQ U,1,b,{10**34}", format="dms")
        onerow.cdc(path, duck.at(target))
        assert values(duck, target) == {1: "b", 2: "a"}


def test_airbytes_cursor_orders_the_events_at_one_position(duck, apply):
    header = "id,v,_ab_cdc_log_file,_ab_cdc_log_pos,_ab_cdc_cursor,_ab_cdc_deleted_at "
    apply(duck.at("t"), header + "1,b,bin.01,4,8,", header + "1,a,bin.01,4,7,2026-01-01", format="airbyte")
    assert values(duck) == {1: "b"}


def test_a_dms_reload_with_no_times_is_refused(duck, tmp_path):
    (folder := tmp_path / "log").mkdir()
    (folder / "LOAD00000001.csv").write_text("id,v\n1,a\n")
    (folder / "20260101.csv").write_text("Op,id,v,AR_H_CHANGE_SEQ\nU,1,b,7\n")
    onerow.cdc(folder, duck.at("t"), key="id", format="dms")
    (folder / "LOAD00000001.csv").write_text("id,v\n1,reloaded\n")
    with pytest.raises(InputError, match="DMS has reloaded the table"):
        onerow.cdc(folder, duck.at("t"))
