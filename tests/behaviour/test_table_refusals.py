"""Places that cannot be used are refused with the way out."""

import pytest

import onerow


def test_a_url_that_is_no_database_is_not_asked_for_a_table():
    with pytest.raises(onerow.InputError, match=r"knows no ftp://.*pipe others in"):
        onerow.check("ftp://127.0.0.1/a.csv")


def test_a_table_under_a_view_is_not_replaced_by_other_columns(postgres, tmp_path):
    target = postgres.create("t", {"id": "bigint"}, [(1,)])
    postgres.sql("CREATE VIEW above AS SELECT id FROM t")
    (tmp_path / "a.csv").write_text("id,v\n2,a\n")
    with pytest.raises(onerow.InputError, match=r"view above depends on it\. Drop the view"):
        onerow.dedupe(tmp_path / "a.csv", output=target, overwrite=True)
    assert postgres.rows("t") == [{"id": 1}]
    postgres.sql("DROP VIEW above")
    onerow.dedupe(tmp_path / "a.csv", output=target, overwrite=True)
    assert postgres.rows("t") == [{"id": 2, "v": "a"}]
