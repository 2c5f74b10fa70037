"""An in-place run on a table is all or nothing, whatever goes wrong."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import onerow
from tests.behaviour.test_in_place_tables import COLUMNS, KEPT, ROWS, RULE, stored
from tests.support import faults
from tests.support.postgres_server import PASSWORD

FLAGS = ("--key", "id", "--order-by", "n", "--in-place")


@pytest.mark.only_on(
    "duckdb", "postgres", "mysql", "sqlite", "delta", "iceberg", reason="other engines have fault tests of their own"
)
@pytest.mark.slow
def test_kill_at_every_step(db):
    names = []

    def prepare():
        names.append(db.fresh())
        return "dedupe", db.create(names[-1], COLUMNS, ROWS), *FLAGS

    for _, target, *_ in faults.every_kill(prepare):
        assert stored(db, names[-1]) in (ROWS, KEPT)
        onerow.dedupe(target, **RULE)
        assert stored(db, names[-1]) == KEPT
        onerow.undo(target)
        assert stored(db, names[-1]) == ROWS


@pytest.mark.slow
def test_repointing_on_duckdb_is_all_or_nothing(duck):
    names = []

    def prepare():
        names[:] = parent, child, grandchild = [duck.fresh() for _ in range(3)]
        target = duck.create(parent, {"pk": "int PRIMARY KEY", "id": "int", "n": "int"}, [(1, 7, 1), (2, 7, 2)])
        duck.create(child, {"pk": "int PRIMARY KEY", "parent": f"int REFERENCES {parent} (pk)"}, [(5, 1)])
        duck.create(grandchild, {"child": f"int REFERENCES {child} (pk)"}, [(5,)])
        return "dedupe", target, *FLAGS, "--repoint"

    before, after = [[(1, 7, 1), (2, 7, 2)], [(5, 1)], [(5,)]], [[(2, 7, 2)], [(5, 2)], [(5,)]]
    for _ in faults.every_kill(prepare):
        assert [stored(duck, name) for name in names] in (before, after)
        with pytest.raises(Exception, match="foreign key"):
            duck.sql(f"DELETE FROM {names[0]}")


def test_full_disk(duck):
    duck.sql("CREATE TABLE t AS SELECT range // 2 AS id, range AS n, md5(range::text) AS v FROM range(20000)")
    before = stored(duck)
    done = faults.on_full_disk(100_000, "dedupe", duck.at("t"), *FLAGS)
    assert (done.returncode, "Traceback" in done.stderr) == (3, False)
    assert (duck.tables(), stored(duck)) == (["t"], before)


def test_dropped_connection(postgres):
    process = faults.paused_at(7, "dedupe", postgres.create("t", COLUMNS, ROWS), *FLAGS)
    faults.drop_connections(postgres)
    _, said = process.communicate()
    assert (process.returncode, "Traceback" in said, PASSWORD in said) == (3, False, False)
    assert (postgres.tables(), stored(postgres)) == (["t"], ROWS)


@pytest.mark.only_on(
    "duckdb", "postgres", "mysql", "sqlite", reason="other engines have concurrency tests of their own"
)
def test_two_runs_at_once_end_as_one(db):
    target = db.create("t", COLUMNS, ROWS)
    first = faults.paused_at(2, "dedupe", target, *FLAGS)
    second = faults.started("dedupe", target, *FLAGS, "--keep", "first")
    if db.name == "duckdb":
        assert "another program has it open" in second.communicate()[1]
    first.communicate()
    second.wait()
    assert (first.returncode, stored(db), len(onerow.runs(target).runs)) == (0, KEPT, 1)


def test_another_clients_rows_are_not_lost(postgres):
    process = faults.paused_at(2, "dedupe", postgres.create("t", COLUMNS, ROWS), *FLAGS)
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(postgres.sql, "INSERT INTO t VALUES (1, 1, 'old'); UPDATE t SET v = 'x' WHERE id = 2")
        wait([writing], timeout=0.3)
        process.communicate()
        writing.result()
    assert stored(postgres) == [(1, 1, "old"), (1, 2, "new"), (2, 1, "x")]
