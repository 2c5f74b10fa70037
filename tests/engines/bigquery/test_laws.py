"""The five laws in brief, so that the smoke run has them all. The shared suite tries far more cases."""

import random
from itertools import count

import pyarrow as pa
import pytest

import onerow
from tests.engines.bigquery.test_rules import stored
from tests.engines.bigquery.warehouse import RefusalError

pytestmark = pytest.mark.smoke

COLUMNS, RULE = {"id": "bigint", "n": "bigint", "v": "text"}, {"key": "id", "order_by": "n"}
ROWS = [(1, 1, "old"), (1, 2, "new"), (1, 2, "new"), (2, 1, "a"), (2, 1, "b"), (3, 1, "only")]
KEPT = [(1, 2, "new"), (2, 1, "b"), (3, 1, "only")]


def batch(rows):
    return pa.Table.from_pylist([dict(zip(COLUMNS, row, strict=True)) for row in rows])


@pytest.mark.parametrize("seed", range(2))
def test_no_row_is_lost_ties_break_alike_and_a_second_run_does_nothing(db, seed):
    target = db.create("t", COLUMNS, random.Random(seed).sample(ROWS, len(ROWS)))
    result = onerow.dedupe(target, in_place=True, **RULE)
    assert (result.rows_in, result.rows_out, result.ties, stored(db)) == (6, 3, 1, KEPT)
    assert sorted(KEPT + stored(db, "_onerow_t__aside_1_1")) == ROWS
    assert (onerow.dedupe(target, in_place=True, **RULE).removed, stored(db)) == (0, KEPT)


def test_a_late_and_a_replayed_batch_change_nothing(db):
    for rows in (KEPT, ROWS[:1], KEPT):
        onerow.load(batch(rows), db.at("t"), mode="upsert", **RULE)
        assert stored(db) == KEPT


def test_a_kill_after_any_job_leaves_the_rows_as_before_or_as_after(db, warehouse):
    """To BigQuery, a killed client is one that sends nothing more: no ROLLBACK, and no end of its session."""
    target, usual = db.create("t", COLUMNS, ROWS), warehouse.before
    for jobs in count(3):  # the first ones only read
        last = len(warehouse.requests) + jobs

        def silenced(request, last=last):
            if request.startswith("POST") and len(warehouse.requests) >= last:
                raise RefusalError("The client is gone")

        warehouse.before = silenced
        try:
            onerow.dedupe(target, in_place=True, **RULE)
            break
        except onerow.OnerowError:
            warehouse.before = usual
            assert stored(db) == ROWS
    warehouse.before = usual
    assert (jobs > 5, stored(db), onerow.undo(target).restored, stored(db)) == (True, KEPT, 3, ROWS)
