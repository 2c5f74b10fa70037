import json
import random
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

import onerow
from tests.model import cdc as model
from tests.support import faults
from tests.support.compare import bag
from tests.support.selection import unavailable

COLUMNS = ["n", "big"]
UNCHANGED = "__debezium_unavailable_value"
OUTCOMES = "inserted updated deleted unchanged stale repeated truncates skipped rejected"


def random_log(chance, *, omissions, moves=True):
    live, events = set(), []
    for position in range(1, 31):
        time = datetime(2026, 1, 1) + timedelta(seconds=position + chance.randint(-2, 1))  # clocks do run backwards
        key, draw = chance.randint(1, 5), chance.random()
        values = {"n": chance.choice([None, 1, 2]), "big": chance.choice([None, "a", "b'\"", "c"])}
        old_key = chance.choice(sorted(live)) if moves and live and key not in live and draw > 0.5 else None
        if omissions and (key in live or old_key) and chance.random() < 0.6:
            del values["big"]
        if draw < 0.05:
            events.append(model.Event(position, time, "truncate"))
            live = set()
        elif draw < 0.25:
            events.append(model.Event(position, time, "delete", key))
            live -= {key}
        else:
            events.append(model.Event(position, time, "put", key, values, old_key))
            live = live - {old_key} | {key}
    return events


def debezium(event):
    source = {"table": "t", "lsn": event.position * 7, "ts_ms": int(event.time.replace(tzinfo=UTC).timestamp() * 1000)}
    old = event.key if event.op == "delete" else event.old_key
    after = {"id": event.key, "big": UNCHANGED} | event.values if event.op == "put" else None
    op = {"put": "u", "delete": "d", "truncate": "t"}[event.op]
    return {"op": op, "before": old and {"id": old}, "after": after, "source": source}


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def apply(batches, db, folder, **options):
    table = db.fresh()
    for index, batch in enumerate(batches):
        log = write(folder / f"{table}_{index}.jsonl", map(debezium, batch))
        result = onerow.cdc(log, db.at(table), key="id", format="debezium", **options)
        assert sum(getattr(result, name) for name in OUTCOMES.split()) == len(batch) + result.key_changes
    return db.rows(table)


def split(events, chance):
    return [events[start:end] for start, end in pairwise([0, *sorted(chance.sample(range(1, len(events)), 2)), None])]


@pytest.mark.smoke(when={"seed": [0], "omissions": [True]})
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("omissions", "moves"), [(False, True), (True, False)])
def test_any_order_batching_or_replay_gives_one_table(db, tmp_path, seed, omissions, moves):
    chance = random.Random(seed)
    events = random_log(chance, omissions=omissions, moves=moves)
    arrived = chance.sample(events + chance.sample(events, 8), 38)
    assert bag(apply(split(arrived, chance), db, tmp_path)) == bag(model.current(events, COLUMNS))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_key_changes_inherit_omitted_values_and_can_be_replayed(db, tmp_path, seed):
    chance = random.Random(seed + 10)
    events = random_log(chance, omissions=True)
    batches = [chance.sample(batch, len(batch)) for batch in split(events, chance)]
    assert bag(apply([*batches, chance.sample(events, 20)], db, tmp_path)) == bag(model.current(events, COLUMNS))


@pytest.mark.smoke(when={"seed": [0]})
@pytest.mark.parametrize("seed", range(3))
def test_any_order_batching_or_replay_gives_one_history(db, tmp_path, seed):
    chance = random.Random(seed + 20)
    events = random_log(chance, omissions=seed > 0)
    arrived = chance.sample(events + chance.sample(events, 8), 38)
    rows = apply(split(arrived, chance), db, tmp_path, history=True)
    assert bag(rows) == bag(model.history(events, COLUMNS))
    rows.sort(key=lambda row: (row["id"], row["_valid_from"], row["_valid_to"] or datetime.max))
    assert all(one["_valid_to"] <= other["_valid_from"] for one, other in pairwise(rows) if one["id"] == other["id"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("omissions", "moves"), [(False, True), (True, False)])
def test_no_order_of_a_log_without_times_is_taken_for_a_restart(duck, tmp_path, seed, omissions, moves):
    chance = random.Random(seed + 30)
    events = random_log(chance, omissions=omissions, moves=moves)
    for batch in split(chance.sample(events * 2, 60), chance):
        undated = [debezium(event) | {"source": {"lsn": event.position}} for event in batch]
        onerow.cdc(write(tmp_path / "log.jsonl", undated), duck.at("t"), key="id", format="debezium")
    assert bag(duck.rows("t")) == bag(model.current(events, COLUMNS))


def put(position, key, old_key=None, **values):
    return model.Event(position, datetime(2026, 1, 1), "put", key, values, old_key)


def delete(position, key):
    return model.Event(position, datetime(2026, 1, 1), "delete", key)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("batches", "expected"),
    [
        ([[put(10, 1, big="a"), delete(11, 1)]], {}),
        ([[delete(8, 1)], [put(4, 1, big="a")]], {}),
        ([[put(1, 1, big="a")], [put(2, 2, 1), put(3, 3, 2)]], {3: "a"}),
        ([[put(1, 1, big="a"), put(2, 2, big="b")], [put(3, 1), put(4, 2, big="c")]], {1: "a", 2: "c"}),
    ],
)
def test_known_cases(db, tmp_path, batches, expected):
    assert {row["id"]: row["big"] for row in apply(batches, db, tmp_path)} == expected


def test_an_adopted_table_keeps_what_the_log_omits(db, tmp_path):
    target = db.create("t", {"id": "bigint", "n": "bigint", "big": "text"}, [(1, 0, "a"), (2, 0, "b"), (9, 0, "z")])
    log = write(tmp_path / "a.jsonl", map(debezium, [put(1, 1, n=5), put(2, 3, 2, n=6)]))
    onerow.cdc(log, target, key="id", format="debezium")
    assert sorted(db.sql("SELECT * FROM t")) == [(1, 5, "a"), (3, 6, "b"), (9, 0, "z")]


def test_a_dry_run_counts_and_writes_nothing(db, tmp_path):
    log = write(tmp_path / "a.jsonl", map(debezium, [put(1, 1, big="a"), put(2, 1, big="b")]))
    result = onerow.cdc(log, db.at("t"), key="id", format="debezium", sql=True)
    assert (result.inserted, result.repeated, db.tables()) == (1, 1, [])
    assert any(statement.startswith("INSERT") for statement in result.statements)


@pytest.mark.not_on(
    "delta", "iceberg", "spark", "fakesnow", reason="the fault injector cannot stop these before their commit"
)
@pytest.mark.slow
def test_a_kill_leaves_rows_and_positions_in_step(db, tmp_path):
    first = write(tmp_path / "1.jsonl", map(debezium, [put(1, 1, big="a"), put(2, 2, big="b")]))
    second = write(tmp_path / "2.jsonl", map(debezium, [delete(5, 1), put(6, 2, big="c")]))
    onerow.cdc(first, db.at("t"), key="id", format="debezium")

    def stored():
        return sorted(db.sql("SELECT * FROM t")), sorted(db.sql("SELECT _onerow_position_1 FROM _onerow_t__changes"))

    before, after = ([(1, "a"), (2, "b")], [(7,), (14,)]), ([(2, "c")], [(35,), (42,)])
    for step in (4, 6):
        assert faults.killed_at(step, "cdc", second, db.at("t"))
        assert stored() == before
    onerow.cdc(second, db.at("t"))
    assert stored() == after


@pytest.mark.slow
@pytest.mark.parametrize("version", ["1", "2"])
def test_a_real_slot_rebuilds_its_table(postgres, duck, tmp_path, version):
    chance, slot = random.Random(version), postgres.fresh("slot")
    postgres.sql("CREATE TABLE src (id int PRIMARY KEY, big text, n numeric, at timestamp, raw bytea, ok bool)")
    postgres.sql("ALTER TABLE src ALTER big SET STORAGE EXTERNAL")
    try:
        postgres.sql("SELECT pg_create_logical_replication_slot(%s, 'wal2json')", [slot])
    except pytest.importorskip("psycopg").errors.UndefinedFile:
        unavailable("PostgreSQL's wal2json plugin is not installed")
    for batch in range(2):
        with postgres.connect() as connection:
            for step in range(60):
                key, other = chance.sample(range(12), 2)
                row = f"({key}, repeat('{step}', 4000), 1234567890123456789.{step}1, now(), '\\x00ff', true)"
                statements = [
                    *[f"INSERT INTO src VALUES {row} ON CONFLICT DO NOTHING"] * 3,
                    f"UPDATE src SET n = n + 1, ok = NULL WHERE id <= {key}",
                    f"UPDATE src SET id = {other} WHERE id = {key} AND {other} NOT IN (SELECT id FROM src)",
                    f"DELETE FROM src WHERE id = {key}",
                ]
                truncates = (version, batch, step) == ("2", 1, 10)  # format 1 does not report truncates
                connection.execute("TRUNCATE src" if truncates else chance.choice(statements))
        for lsn, target in (("1", postgres), ("0", duck)):
            read = "peek" if lsn == "1" else "get"
            query = f"SELECT data FROM pg_logical_slot_{read}_changes(%s, NULL, NULL, VARIADIC %s::text[])"
            settings = ["format-version", version, "include-lsn", lsn, "include-timestamp", "1"]
            lines = [line for (line,) in postgres.sql(query, [slot, settings])]
            log = tmp_path / f"{batch}_{lsn}.json"
            log.write_text("\n".join(chance.sample(lines, len(lines)) if lsn == "1" else lines))
            options = {"key": "id", "format": "wal2json", "table": "src"}
            onerow.cdc(log, target.at("copy"), **options)
            onerow.cdc(log, target.at("versions"), history=True, **options)
            assert bag(target.rows("copy")) == bag(target.rows("versions_current")) == bag(postgres.rows("src"))
    postgres.sql("SELECT pg_drop_replication_slot(%s)", [slot])
