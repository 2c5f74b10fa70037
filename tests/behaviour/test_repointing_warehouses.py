"""--references on every engine whose transactions can change several tables."""

import pyarrow as pa
import pytest

import onerow
from tests.support.compare import bag

pytestmark = pytest.mark.only_on(
    "duckdb", "postgres", "bigquery", "snowflake", "redshift", reason="others commit one table at a time"
)
MERGE = {"key": "email", "order_by": "id", "in_place": True, "repoint": True, "references": "k.who"}


def create(db, **tickets):
    customers = pa.table({"id": [1, 2, 3], "email": ["a", "a", "b"]})
    for name, rows in {"c": customers, "k": pa.table(tickets)}.items():
        onerow.load(rows, db.at(name), mode="append")
    return contents(db)


def contents(db):
    return [bag(db.rows(name)) for name in "ck"]


def test_children_move_and_come_back(db):
    before = create(db, who=[1, 1, 2, 3, 3, None], note=["x", None, "y", "z", "z", "x"])
    assert onerow.dedupe(db.at("c"), dry_run=True, **MERGE).repointed == 2
    result = onerow.dedupe(db.at("c"), **MERGE)
    assert (result.removed, result.repointed) == (1, 2)
    moved = pa.table({"who": [2, 2, 2, 3, 3, None], "note": ["x", None, "y", "z", "z", "x"]})
    assert contents(db) == [bag([{"id": 2, "email": "a"}, {"id": 3, "email": "b"}]), bag(moved.to_pylist())]
    onerow.undo(db.at("c"))
    assert contents(db) == before


@pytest.mark.only_on("bigquery", "snowflake", "redshift", reason="others have row ids")
def test_children_that_undo_could_not_tell_apart_are_refused(db):
    before = create(db, who=[1, 2], note=["x", "x"])
    with pytest.raises(onerow.InputError, match="equal in every column"):
        onerow.dedupe(db.at("c"), **MERGE)
    assert contents(db) == before
