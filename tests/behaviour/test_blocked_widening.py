"""A column that the engine will not widen."""

import pyarrow as pa
import pytest

import onerow


@pytest.mark.only_on("duckdb", "postgres", reason="its own SQL builds the table")
def test_the_refusal_names_the_column(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); CREATE VIEW v AS SELECT id FROM t")
    with pytest.raises(onerow.OnerowError, match=r"(?i)do not fit id, which is int.*widened to bigint"):
        onerow.load(pa.table({"id": [2**40]}), db.at("t"), mode="append")
    assert db.rows("t") == []
