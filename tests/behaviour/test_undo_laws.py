"""Random loads, snapshots, change logs, undos and erasures, against models in which an undone run never happened."""

import json
import random
from datetime import datetime, timedelta

import pyarrow as pa
import pytest
from hypothesis import settings

import onerow
from tests.model import cdc, load, snapshot
from tests.support.compare import bag

START = datetime(2026, 1, 1)
KEYS = range(1, 6)


def rows_of(chance, keys):
    return [{"id": key, "at": chance.randint(1, 4), "v": f"{key}:{chance.choice('abx')}"} for key in keys]


class Loads:
    def __init__(self, chance, target, folder):
        self.chance, self.target = chance, target
        self.modes = chance.choice(
            [["upsert"], ["upsert", "upsert", "distinct"], ["append", "unseen", "replace", "replace-window"]]
        )

    def run(self, earlier, erased):
        mode = self.chance.choice(self.modes)
        rows = rows_of(self.chance, self.chance.choices(KEYS, k=self.chance.randint(1, 5)))
        options = {"key": "id", "order_by": "at"} if "upsert" in self.modes else {}
        options |= {"upsert": {"delete_when": "v LIKE '%x'"}, "replace-window": {"window": "at"}}.get(mode, {})
        result = onerow.load(pa.Table.from_pylist(rows), self.target, mode=mode, **options)
        assert (result.rows_in, result.suppressed) == (len(rows), sum(row["id"] in erased for row in rows))
        return mode, rows

    def expected(self, runs):
        model = load.Target()
        for mode, rows in runs:
            if mode == "upsert":
                model.upsert(rows, ["id"], ["at"], lambda row: row["v"].endswith("x"))
            elif mode == "distinct":
                model.distinct(rows, ["at"], key=["id"])
            elif mode == "replace-window":
                model.replace_window(rows, "at")
            else:
                getattr(model, mode)(rows)
        return model.rows


class Snapshots:
    def __init__(self, chance, target, folder):
        self.chance, self.target = chance, target

    def run(self, earlier, erased):
        time = START + timedelta(days=self.chance.randint(0, 5))
        rows = dict(earlier).get(time) or rows_of(self.chance, self.chance.sample(KEYS, self.chance.randint(1, 4)))
        result = onerow.snapshot(pa.Table.from_pylist(rows), self.target, key="id", as_of=time)
        assert (result.rows_in, result.suppressed) == (len(rows), sum(row["id"] in erased for row in rows))
        return time, rows

    def expected(self, runs):
        return snapshot.history(dict(runs), ["id"])


class ChangeLogs:
    def __init__(self, chance, target, folder):
        self.chance, self.target, self.log = chance, target, folder / "log.jsonl"
        self.history = chance.random() < 0.5
        rows = rows_of(chance, chance.choices(KEYS, k=12))
        self.events = [
            cdc.Event(
                place, START + timedelta(seconds=place), "delete" if place % 4 == 0 else "put", row.pop("id"), row
            )
            for place, row in enumerate(rows, 1)
        ]

    def run(self, earlier, erased):
        events = [self.events[0], *self.chance.sample(self.events, 3)]
        self.log.write_text("".join(json.dumps(self.debezium(event)) + "\n" for event in events))
        result = onerow.cdc(self.log, self.target, key="id", format="debezium", history=self.history)
        assert (result.key_changes, result.suppressed) == (0, sum(event.key in erased for event in events))
        return events

    def debezium(self, event):
        source = {"lsn": event.position, "ts_ms": (event.time - datetime(1970, 1, 1)) // timedelta(milliseconds=1)}
        if event.op == "delete":
            return {"op": "d", "before": {"id": event.key}, "after": None, "source": source}
        return {"op": "u", "before": None, "after": {"id": event.key} | event.values, "source": source}

    def expected(self, runs):
        return (cdc.history if self.history else cdc.current)([event for run in runs for event in run], ["at", "v"])


def walk(db, feed, table, chance):
    target, done, erased = db.at(table), {}, set()
    for _ in range(9):
        action = chance.choice(["run", "run", "run", "undo", "undo", "erase"]) if done else "run"
        if action == "run":
            run = feed.run(list(done.values()), erased)
            done[onerow.runs(target).runs[-1].run] = run
        elif action == "undo" and (number := max(done)) and onerow.runs(target).runs[number - 1].status == "undoable":
            assert not onerow.undo(target, number).already_undone
            assert onerow.undo(target, number).already_undone
            del done[number]
        elif action == "erase":
            erased.add(key := chance.choice(KEYS))
            onerow.erase(target, keys=pa.table({"id": [key]}), yes=True)
            for name in (name for name in db.tables() if name == table or name.startswith(f"_onerow_{table}__")):
                assert not [row for row in db.rows(name) if row.get("id") == key or f"'{key}:" in str(row)], name
        expected = [row for row in feed.expected(list(done.values())) if row["id"] not in erased]
        assert bag(db.rows(table) if table in db.tables() else []) == bag(expected)
    numbers = [run.run for run in onerow.runs(target).runs]
    assert numbers == list(range(1, len(numbers) + 1))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Loads, Snapshots, ChangeLogs])
def test_an_undone_run_never_happened_and_an_erased_key_never_returns(db, kind, tmp_path):
    for seed in range(max(2, settings().max_examples // 12)):
        chance, table = random.Random(seed), db.fresh()
        walk(db, kind(chance, db.at(table), tmp_path), table, chance)
