"""Jobs that fail, are throttled, or lose their answer, as Google's client meets them."""

import pyarrow as pa
import pytest

import onerow
from tests.engines.bigquery.server import Api
from tests.engines.bigquery.test_rules import COLUMNS, stored
from tests.engines.bigquery.warehouse import RefusalError

BATCH = pa.table({"id": [1], "n": [2]})


def test_a_throttled_new_column_is_tried_again(db, warehouse):
    target = db.create("t", {"id": "bigint"})
    warehouse.refuse(
        "ALTER", RefusalError("Exceeded rate limits: too many table update operations", "rateLimitExceeded")
    )
    onerow.load(BATCH, target, mode="append")
    assert stored(db) == [(1, 2)]


def test_changes_go_in_one_job_with_their_commit_and_run_once_if_its_answer_is_lost(db, warehouse, monkeypatch):
    target, answer, scripts = db.create("t", COLUMNS), Api.answer, []

    def losing(api, project, rest, parameters, body):
        found = answer(api, project, rest, parameters, body)
        if b"COMMIT" in body:
            scripts.append(found["configuration"]["query"]["query"])
            raise RefusalError("Try again", "backendError", 503)
        return found

    monkeypatch.setattr(Api, "answer", losing)
    onerow.load(BATCH, target, mode="append")
    (script,) = scripts
    changes = [text for text in warehouse.log if text.startswith(("UPDATE", "INSERT", "SELECT IF", "COMMIT"))]
    assert script.split(";\n") == changes
    assert stored(db) == [(1, 2)]


@pytest.mark.parametrize(
    ("step", "message", "reason", "way_out"),
    [
        ("LOAD", "Quota exceeded", "quotaExceeded", "Wait until that quota"),
        ("SELECT", "Response too large to return", "responseTooLarge", "with -o"),
        ("SELECT", "Query exceeded limit for bytes billed", "bytesBilledLimitExceeded", "Raise --max-bytes"),
        ("INSERT", "It would affect rows in the streaming buffer", "invalidQuery", "Leave the newest rows out"),
        ("COMMIT", "Transaction is aborted due to concurrent update", "invalidQuery", "no row was changed"),
    ],
)
def test_a_failed_job_gives_the_way_out_and_leaves_nothing_staged(db, warehouse, step, message, reason, way_out):
    target = db.create("t", COLUMNS)
    warehouse.refuse(step, RefusalError(message, reason))
    with pytest.raises(onerow.OnerowError, match=f"{message}.*{way_out}"):
        onerow.load(BATCH, target, mode="append")
    assert (stored(db), warehouse.sessions) == ([], {})
    assert {*db.tables()} <= {"t", "_onerow_t__state", "_onerow_t__undo_1_1"}
    onerow.load(BATCH, target, mode="append")  # which takes over the empty backup table
    assert (onerow.undo(target).removed, stored(db)) == (len(BATCH), [])


def test_an_interrupted_run_ends_its_session(db, warehouse, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    target = db.create("t", COLUMNS)
    monkeypatch.setattr("onerow.backends.bigquery.jobs.Jobs.require", interrupt)
    with pytest.raises(KeyboardInterrupt):
        onerow.load(BATCH, target, mode="append")
    assert (stored(db), warehouse.sessions) == ([], {})
