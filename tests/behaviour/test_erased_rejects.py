"""--rejects must not bring back what `erase` removed."""

import csv
import json

import pytest

import onerow


def texts(path, noun):
    with path.open(encoding="utf-8", newline="") as file:
        return [json.loads(row[noun]) for row in csv.DictReader(file)]


@pytest.mark.parametrize(
    ("stored", "again", "other", "options"),
    [
        ("1", "1", "2", {}),
        ("ann", "ANN", "bob", {"normalize": "case"}),
        ("2026-01-01 10:00:00", "2026-01-01T10:00:00.000", "2026-01-02 10:00:00", {}),
    ],
)
def test_the_row_of_an_erased_key_is_not_set_aside(db, tmp_path, stored, again, other, options):
    source, rejects = tmp_path / "a.csv", tmp_path / "r.csv"
    source.write_text(f"id,spend\n{stored},1\n{other},2\n")
    onerow.load(source, db.at("t"), mode="upsert", key="id", **options)
    onerow.erase(db.at("t"), where="spend = 1", yes=True)
    source.write_text(f"ID,spend\n{again},secret\n{other},oops\nzed,oops\n{other},3\n")
    result = onerow.load(source, db.at("t"), rejects=rejects)
    assert (result.rows_in, result.suppressed, result.rejected) == (4, 1, 2)
    assert sorted(row["ID"] for row in texts(rejects, "row")) == [other, "zed"]


def debezium(op, key, lsn):
    return {"op": op, "after": {"id": key, "n": 1 if op == "c" else "bad"}, "source": {"lsn": lsn}}


def plain(op, key, lsn):
    return {"op": "I" if op == "c" else "?", "id": key, "lsn": lsn}


@pytest.mark.parametrize(
    ("event", "options"),
    [
        (debezium, {"format": "debezium", "types": "n=integer"}),
        (plain, {"format": "rows", "op_col": "op", "order_by": "lsn"}),
    ],
)
def test_nor_is_its_unreadable_event(db, tmp_path, event, options):
    for name, events in {"a": [("c", 1, 1), ("c", 2, 2)], "b": [("u", 1, 3), ("u", 2, 4)]}.items():
        (tmp_path / f"{name}.jsonl").write_text("".join(f"{json.dumps(event(*each))}\n" for each in events))
    onerow.cdc(tmp_path / "a.jsonl", db.at("t"), key="id", **options)
    onerow.erase(db.at("t"), where="id = 1", yes=True)
    result = onerow.cdc(tmp_path / "b.jsonl", db.at("t"), rejects=tmp_path / "r.csv", **options)
    assert (result.rows_in, result.suppressed, result.rejected, result.skipped) == (2, 1, 1, 0)
    assert texts(tmp_path / "r.csv", "event") == [event("u", 2, 4)]
