"""Many tables on BigQuery: the cost, and the keys that it declares."""

from dataclasses import replace

import pytest

import onerow

COLUMNS, ROWS = {"id": "bigint", "n": "bigint"}, [(1, 1), (1, 2), (2, 1)]


def test_the_whole_cost_is_refused_before_any_table_is_read(db, warehouse, capsys):
    for name in "abc":
        db.create(name, COLUMNS, ROWS)
    warehouse.log.clear()
    with pytest.raises(onerow.InputError, match="an estimated 27 kB, over the limit of 20 kB"):
        onerow.scan(db.at("*"), max_bytes="20kB")  # which is enough for any two
    with pytest.raises(onerow.InputError, match="It has read 0 bytes"):
        onerow.check(db.at("*"), key="id", max_bytes="10kB")
    assert warehouse.log == []
    assert [table.error for table in onerow.scan(db.at("*"), max_bytes="27kB").tables] == [None] * 3
    assert "reads up to an estimated 27 kB" in capsys.readouterr().err


def test_a_primary_key_is_not_taken_on_trust(db, warehouse):
    db.create("t", COLUMNS, ROWS)
    stored = warehouse.tables[path := (db.client.project, db.dataset, "t")]
    constraints = {"tableConstraints": {"primaryKey": {"columns": ["id"]}}}
    warehouse.store(path, replace(stored, about=stored.about | constraints))
    (checked,) = onerow.check(db.at("*")).tables
    scanned = onerow.scan(db.at("t"))
    assert (checked.status, checked.duplicates, scanned.key, scanned.duplicates) == ("failed", 1, ["id"], 1)


def test_a_keyfile_that_is_no_key_is_refused_unquoted(tmp_path):
    (tmp_path / "key.json").write_text('{"private_key": "s3cret"}')
    with pytest.raises(onerow.InputError, match="keyfile cannot be read") as raised:
        onerow.check(f"bigquery://p?endpoint=https://127.0.0.1:1&keyfile={tmp_path / 'key.json'}::d.*")
    assert "s3cret" not in str(raised.value)
