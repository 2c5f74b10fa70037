"""Cleaning a table that other programs are still writing to."""

from dataclasses import replace

import pytest

import onerow
from tests.engines.bigquery.test_rules import CLEAN, COLUMNS, ROWS, change, stored

KEPT = [(1, 2), (2, 1)]


def meanwhile(warehouse, db, step, edit):
    """Another writer edits the table's rows, just before the first statement that starts with `step`."""
    step, path = step.format(t=db.path("t")), (db.client.project, db.dataset, "t")

    def before(statement):
        if statement.startswith(step):
            warehouse.before = lambda statement: None
            change(warehouse, db, rows=edit(warehouse.tables[path].rows))

    warehouse.before = before


@pytest.mark.parametrize("step", ["CREATE OR REPLACE TEMP", "CREATE TABLE", "DELETE FROM {t}"])
def test_rows_that_are_appended_at_any_step_stay(db, warehouse, step):
    target, new = db.create("t", COLUMNS, ROWS), [(1, 0), (1, 3), (3, 1), (None, 1), (None, 2)]
    meanwhile(warehouse, db, step, lambda rows: rows + new)
    assert onerow.dedupe(target, **CLEAN).removed == 2
    assert sorted((tuple(row.values()) for row in db.rows("t")), key=str) == sorted(KEPT + new, key=str)


@pytest.mark.parametrize(
    "rows", [[(1, 1), (2, 1)], [(1, 1), (1, 1), (1, 2), (2, 1)], [*ROWS, (1, 1)]], ids=["deleted", "updated", "copied"]
)
def test_a_change_to_the_duplicates_themselves_stops_the_run(db, warehouse, rows):
    target = db.create("t", COLUMNS, ROWS)
    meanwhile(warehouse, db, "CREATE TABLE", lambda _: rows)
    with pytest.raises(onerow.EngineError, match="no row was changed; run again"):
        onerow.dedupe(target, **CLEAN)
    assert stored(db) == sorted(rows)


def test_recently_streamed_rows_can_be_kept_but_not_removed(db, warehouse):
    target, path = db.create("t", COLUMNS, [*ROWS, (2, 2)]), (db.client.project, db.dataset, "t")
    warehouse.tables[path] = replace(warehouse.tables[path], streamed=((2, 1), (2, 2)))
    with pytest.raises(onerow.InputError, match=r"streaming buffer.*--where"):
        onerow.dedupe(target, **CLEAN)
    assert stored(db) == [*ROWS, (2, 2)]
    warehouse.tables[path] = replace(warehouse.tables[path], streamed=((2, 2),))
    assert (onerow.dedupe(target, **CLEAN).removed, stored(db)) == (3, [(1, 2), (2, 2)])
