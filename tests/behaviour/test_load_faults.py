"""Whatever goes wrong, rows and state stay in step, and a rerun finishes the job."""

import os
from datetime import datetime

import pytest

import onerow
from tests.support import faults
from tests.support.compare import bag

UPSERT = ("--mode", "upsert", "--key", "id", "--order-by", "at", "--delete-when", "v = 'gone'")


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text.replace(" / ", "\n") + "\n")
    return path


@pytest.mark.only_on("duckdb", "postgres", "mysql", "sqlite", reason="other engines have fault tests of their own")
@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "after"),
    [
        (UPSERT, [(1, "b", 2, "x"), (3, "c", 2, "x")]),
        (("--mode", "append"), [(1, "a", 1), (2, "a", 1), (1, "b", 2, "x"), (2, "gone", 2, "x"), (3, "c", 2, "x")]),
    ],
)
@pytest.mark.not_on("mysql", reason="a new column commits by itself; its own test allows for that")
def test_a_killed_load_is_as_before_or_as_after(db, tmp_path, cli, options, after):
    before = [{"id": 1, "v": "a", "at": 1}, {"id": 2, "v": "a", "at": 1}]
    after = [dict(zip(("id", "v", "at", "new"), (*row, None), strict=False)) for row in after]
    write(tmp_path / "in/1.csv", "id,v,at,new / 1,b,2,x / 2,gone,2,x / 3,c,2,x")

    def prepare():
        return (
            "load",
            tmp_path / "in",
            db.create(db.fresh(), {"id": "bigint", "v": "text", "at": "bigint"}, before),
            *options,
        )

    for arguments in faults.every_kill(prepare):
        name = arguments[2].rpartition("::")[2].strip('"')
        assert bag(db.rows(name)) in (bag(before), bag(after))
        assert cli(*arguments).code == 0
        assert bag(db.rows(name)) == bag(after)


@pytest.mark.only_on("duckdb", "postgres", "mysql", "sqlite", reason="other engines have fault tests of their own")
@pytest.mark.slow
def test_a_killed_snapshot_leaves_rows_and_state_in_step(db, tmp_path, cli):
    first, second = datetime(2026, 1, 1), datetime(2026, 1, 2)
    write(tmp_path / "old/2026-01-01.csv", "id,v / 1,a")
    write(tmp_path / "new/2026-01-02.csv", "id,v / 1,b")

    def prepare():
        target = db.at(db.fresh())
        onerow.snapshot(tmp_path / "old", target, key="id", as_of_path=True)
        return "snapshot", tmp_path / "new", target, "--as-of-path", "--json"

    for arguments in faults.every_kill(prepare):
        name = arguments[2].rpartition("::")[2]
        landed = len(db.rows(name)) == 2
        assert cli(*arguments).json["files_skipped"] == landed
        rows = sorted(tuple(row.values()) for row in db.rows(name))
        assert rows == [(1, "a", first, second, "superseded"), (1, "b", second, None, "current")]


@pytest.mark.slow
@pytest.mark.only_on(
    "duckdb", "postgres", "mysql", "sqlite", reason="other engines have concurrency tests of their own"
)
@pytest.mark.parametrize("exists", [True, False])
def test_two_writers_that_bring_one_new_key_leave_one_row(db, tmp_path, exists):
    if exists:
        db.create("t", {"id": "bigint", "v": "text", "at": "bigint"})
    loads = [("load", write(tmp_path / f"{at}.csv", f"id,v,at / 9,v{at},{at}"), db.at("t"), *UPSERT) for at in (1, 2)]
    first = faults.paused_at(3, *loads[0])
    second = faults.started(*loads[1])
    if db.name == "duckdb":  # whose file only one process can open
        assert "another program has it open" in second.communicate()[1]
    first.communicate()
    second.wait()
    newest = 2 if second.returncode == 0 else 1
    assert (first.returncode, second.returncode) == (0, 3 if db.name == "duckdb" else 0)
    assert db.rows("t") == [{"id": 9, "v": f"v{newest}", "at": newest}]


def test_two_writers_append_a_landed_file_once(postgres, tmp_path):
    arguments = ("load", write(tmp_path / "in/1.csv", "id / 1").parent, postgres.at("t"), "--mode", "append")
    first = faults.paused_at(3, *arguments)
    second = faults.started(*arguments)
    while second.poll() is None and not postgres.sql("SELECT 1 FROM pg_locks WHERE NOT granted"):
        pass
    first.communicate()
    second.communicate()
    assert (first.returncode, second.returncode, postgres.rows("t")) == (0, 0, [{"id": 1}])


def test_a_dropped_connection_changes_nothing(postgres, tmp_path):
    target = postgres.create("t", {"id": "bigint", "v": "text", "at": "bigint"}, [(1, "a", 1)])
    process = faults.paused_at(5, "load", write(tmp_path / "in.csv", "id,v,at / 1,b,2 / 2,b,2"), target, *UPSERT)
    faults.drop_connections(postgres)
    _, error = process.communicate()
    assert (process.returncode, "Traceback" in error) == (3, False)
    assert (postgres.rows("t"), postgres.tables()) == ([{"id": 1, "v": "a", "at": 1}], ["t"])


def test_a_full_disk_changes_nothing(duck, tmp_path, cli):
    target = duck.create("t", {"id": "bigint", "v": "text", "at": "bigint"}, [(0, "a", 1)])
    lines = " / ".join(f"{number},{os.urandom(50).hex()},2" for number in range(20_000))
    arguments = ("load", write(tmp_path / "in.csv", f"id,v,at / {lines}"), target, *UPSERT)
    failed = faults.on_full_disk(os.path.getsize(duck.address) + 1000, *arguments)
    assert (failed.returncode, "Traceback" in failed.stderr) == (3, False)
    assert duck.rows("t") == [{"id": 0, "v": "a", "at": 1}]
    assert (cli(*arguments).code, len(duck.rows("t"))) == (0, 20_000)
