"""`check` counts what `dedupe` would remove under --or-key and --within."""

import pytest

import onerow

ROWS = """id,email,phone,seen
1,a@x,1,2026-01-01 09:00:00
2,a@x,2,2026-01-01 09:00:03
3,b@x,2,2026-01-01 09:00:06
4,a@x,,2026-02-01 09:00:00
5,,,2026-02-01 09:00:00
6,,,2026-02-01 09:00:01
"""
SOON = {"within": "5s", "order_by": "seen"}


@pytest.mark.parametrize(("rule", "count"), [({"or_key": "phone"}, 3), (SOON, 1), (SOON | {"or_key": "phone"}, 2)])
def test_check_gates_on_the_rule_that_cleans(db, tmp_path, rule, count):
    (path := tmp_path / "c.csv").write_text(ROWS)
    onerow.load(path, db.at("t"), mode="append")
    for source in (path, db.at("t")):
        assert onerow.check(source, key="email", **rule).duplicates == count
    assert onerow.dedupe(db.at("t"), key="email", in_place=True, **{"order_by": "id"} | rule).removed == count
    assert onerow.check(db.at("t"), key="email", **rule).passed
