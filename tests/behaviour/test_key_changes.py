"""Key changes in a change log: late events of the old key, and rows that refer to it."""

import json
import random
from datetime import datetime

import pytest

import onerow
from tests.model import cdc as model
from tests.support.compare import bag


def put(position, key, old_key=None, **values):
    return model.Event(position, datetime(2026, 1, 1), "put", key, values, old_key)


def delete(position, key):
    return model.Event(position, datetime(2026, 1, 1), "delete", key)


@pytest.fixture
def apply(tmp_path):
    """Applies events as wal2json writes them, which leaves out the columns that an event omits."""

    def cells(**values):
        return [{"name": name, "type": "integer", "value": value} for name, value in values.items()]

    def run(target, *events):
        records = [
            {"action": "U" if event.op == "put" else "D", "lsn": f"0/{event.position:X}", "schema": "s", "table": "t"}
            | {"identity": cells(id=event.old_key or event.key)}
            | ({"columns": cells(id=event.key, **event.values)} if event.op == "put" else {})
            for event in events
        ]
        (log := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
        return onerow.cdc(log, target, key="id", format="wal2json")

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    "batches",
    [
        [[put(5, 2, 1, n=1)], [put(1, 1, n=0, big=7)]],
        [[put(1, 1, n=0, big=7)], [put(5, 2, 1, n=1)], [put(3, 1, n=0, big=8)], [put(2, 1, n=0, big=9)]],
        [[put(1, 1, n=0, big=7), put(5, 2, 1, n=1)], [put(6, 3, 2, n=2), put(7, 1, n=3, big=1)], [put(3, 1, big=8)]],
        [[put(5, 2, 1, n=1), put(6, 2, n=2, big=3)], [put(1, 1, n=0, big=7)]],
    ],
)
def test_a_late_event_of_the_old_key_reaches_the_new_one(db, apply, batches):
    for batch in batches:
        apply(db.at("t"), *batch)
    assert bag(db.rows("t")) == bag(model.current([event for batch in batches for event in batch], ["n", "big"]))


def test_a_key_change_whose_old_values_are_gone_is_refused_until_they_are_sent(db, apply):
    apply(db.at("t"), put(1, 1, n=0, big=7), put(9, 1, n=5, big=5))
    with pytest.raises(onerow.InputError, match="key change to id 2 omits values"):
        apply(db.at("t"), put(5, 2, 1, n=1))
    apply(db.at("t"), put(5, 2, 1, n=1), put(10, 2, n=1, big=7))
    assert bag(db.rows("t")) == bag([{"id": 1, "n": 5, "big": 5}, {"id": 2, "n": 1, "big": 7}])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_key_changes_give_one_table_however_late_the_other_events_come(db, apply, seed):
    chance, live, batches = random.Random(seed), set(), [[], [], []]
    for position in range(1, 13):
        key, run = chance.randint(1, 5), (position - 1) // 4
        old_key = chance.choice(sorted(live)) if live and key not in live and chance.random() < 0.7 else None
        omits = (key in live or old_key) and chance.random() < 0.6
        event = put(position, key, old_key, n=position, **({} if omits else {"big": position}))
        batches[run if old_key or position == 1 else chance.randint(run, 2)].append(event)
        live = live - {old_key} | {key}
    events = [event for batch in batches for event in batch]
    for batch in [*filter(None, batches), chance.sample(events, 6)]:
        apply(db.at("t"), *chance.sample(batch, len(batch)))
    assert bag(db.rows("t")) == bag(model.current(events, ["n", "big"]))


@pytest.fixture
def parent(postgres):
    postgres.sql("CREATE TABLE t (id int PRIMARY KEY, n int)")
    postgres.sql("CREATE TABLE child (t int REFERENCES t ON UPDATE CASCADE ON DELETE CASCADE)")
    postgres.sql("INSERT INTO t VALUES (1, 0), (2, 0), (3, 0); INSERT INTO child VALUES (1), (2)")
    return postgres.at("t")


def test_child_rows_follow_a_key_change(postgres, apply, parent):
    for _ in range(2):
        apply(parent, put(1, 8, 1, n=1), put(2, 9, 2, n=2), put(3, 9, n=3), delete(4, 3), put(5, 4, n=4))
        assert sorted(postgres.sql("SELECT * FROM t")) == [(4, 4), (8, 1), (9, 3)]
        assert sorted(postgres.sql("SELECT * FROM child")) == [(8,), (9,)]


@pytest.mark.slow
@pytest.mark.parametrize("second", [put(2, 9, 8, n=2), put(2, 1, n=2), put(2, 1, 2, n=2)])
def test_key_changes_that_children_cannot_follow_in_one_step_need_a_run_each(postgres, apply, parent, second):
    with pytest.raises(onerow.InputError, match="Split the log"):
        apply(parent, put(1, 8, 1, n=1), second)
    apply(parent, put(1, 8, 1, n=1))
    apply(parent, second)
    assert len(postgres.rows("child")) == 2


@pytest.mark.only_on("duckdb", "postgres", "mysql", "sqlite", reason="drops a side table by SQL")
def test_a_target_that_has_lost_its_stored_events_is_refused(db, apply):
    apply(db.at("t"), put(5, 1, n=5))
    db.sql("DROP TABLE _onerow_t__changes")
    with pytest.raises(onerow.InputError, match="changes is gone"):
        apply(db.at("t"), put(1, 1, n=1))
    assert db.rows("t") == [{"id": 1, "n": 5}]


def test_child_rows_follow_a_key_change_that_debezium_writes_as_two_events(postgres, parent, tmp_path):
    source = {"connector": "postgresql", "table": "t", "lsn": 5, "ts_ms": 1767225600000}
    events = [{"op": "d", "before": {"id": 1}, "after": None}, {"op": "c", "before": None, "after": {"id": 8, "n": 1}}]
    (log := tmp_path / "log.jsonl").write_text("\n".join(json.dumps(event | {"source": source}) for event in events))
    onerow.cdc(log, parent, key="id", format="debezium")
    assert sorted(postgres.sql("SELECT * FROM child")) == [(2,), (8,)]


def test_a_duckdb_key_changes_unless_a_row_refers_to_it(duck, apply):
    duck.sql("CREATE TABLE t (id int PRIMARY KEY, n int); CREATE TABLE child (t int REFERENCES t)")
    duck.sql("INSERT INTO t VALUES (1, 0), (2, 0); INSERT INTO child VALUES (2)")
    apply(duck.at("t"), put(1, 8, 1, n=1))
    with pytest.raises(onerow.OnerowError, match="foreign key"):
        apply(duck.at("t"), put(2, 9, 2, n=2))
    assert sorted(duck.sql("SELECT * FROM t")) == [(2, 0), (8, 1)]
