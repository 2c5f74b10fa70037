import shlex
from urllib.parse import urlsplit

import pytest

import onerow
from tests.scan.everyday import AMBIGUOUS, CLEAN, DIRTY, write


@pytest.mark.parametrize("name", CLEAN)
def test_a_clean_table_gets_no_finding(tmp_path, name):
    result = onerow.scan(write(tmp_path / "a.csv", CLEAN[name]))
    assert (result.findings, result.duplicates, result.fix) == ([], 0, None)


@pytest.mark.parametrize("key_is_given", [False, True])
@pytest.mark.parametrize("name", DIRTY)
def test_each_cause_in_its_plainest_form(tmp_path, name, key_is_given):
    table, key, cause, true_rows = DIRTY[name]
    result = onerow.scan(write(tmp_path / "a.csv", table), key=key if key_is_given else None)
    weak = name == "numbered versions" and not key_is_given  # no load stamp or time vouches for its key
    assert (result.key, result.findings[0].cause, result.findings[0].weak) == (key.split(","), cause, weak)
    assert result.rows - result.duplicates == true_rows


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_a_possible_series_or_log_gets_no_command_until_the_user_settles_it(tmp_path, name):
    table, thing, time = AMBIGUOUS[name]
    path = write(tmp_path / "a.csv", table)
    unaided = onerow.scan(path)
    assert f"whose key is {thing} + {time}." in unaided.findings[0].evidence
    assert f"whose key is {thing} + {time}" in onerow.keys(path).notes[0]
    for result in (unaided, onerow.scan(path, key=[thing, time])):
        assert (result.fix, result.prevention) == (None, None)
        assert all(finding.weak and not (finding.fix or finding.prevention) for finding in result.findings)
    assert f"--key {thing} --order-by " in onerow.scan(path, key=thing).fix
    ordered = onerow.scan(path, order_by=time).fix  # the prices change within a day, so only --key can vouch for them
    assert ordered is None if name.startswith("prices") else f"--key {thing} --order-by " in ordered


def test_a_login_time_is_unstable_in_a_given_key_and_otherwise_may_be_a_log(tmp_path):
    table = "id,mail,login_at 1,a@x,2026-01-01T10:00 1,a@x,2026-01-02T11:00 2,b@x,2026-01-01T12:00"
    path = write(tmp_path / "a.csv", table)
    assert "--key id --order-by login_at" in onerow.scan(path, key="id,login_at").fix
    assert onerow.scan(path).fix is None


@pytest.mark.parametrize(
    ("first", "key"),
    [("1,Anna,n/a", "order_id"), ("1,<b>Anna</b>,12.5", "order_id,customer"), ("1,,12.5", "order_id,customer")],
)
def test_one_odd_cell_makes_neither_a_name_nor_an_amount_the_key(tmp_path, first, key):
    rows = "2,Boris,9.25,2026-01-14 1,Anna,13.75,2026-02-03 3,Cyril,40.5,2026-01-20 2,Boris,9.25,2026-01-14"
    table = f"order_id,customer,amount,updated_at {first},2026-01-13 {rows} 4,Dana,7.75,2026-03-25"
    result = onerow.scan(write(tmp_path / "a.csv", table))
    assert (result.key, list(result.inflation)) == (key.split(","), ["amount"])


def test_a_load_keys_on_an_id_that_has_had_only_one_value(tmp_path):
    table = "date,ad_id,spend 2026-01-01,a,5 2026-01-02,a,7 2026-01-01,a,5"
    assert "--key date,ad_id " in onerow.scan(write(tmp_path / "a.csv", table)).prevention + " "


def test_a_workbook_is_fixed_into_a_workbook(tmp_path, cli):
    onerow.read(write(tmp_path / "a.csv", "id,name 1,Ann 2,Bo 1,Ann 3,Cy"), output="a.xlsx")
    assert cli(*shlex.split(onerow.scan("a.xlsx").fix)[1:]).code == 0
    assert sorted(onerow.read("a_clean.xlsx").data["name"].to_pylist()) == ["Ann", "Bo", "Cy"]


def test_a_plain_date_in_a_given_key_is_believed(tmp_path):
    path = write(tmp_path / "a.csv", AMBIGUOUS["plans"][0])
    assert onerow.scan(path, key="id,date").findings == []


def test_a_given_key_and_order_settle_a_weak_finding(tmp_path):
    path = write(tmp_path / "a.csv", CLEAN["monthly rents"])
    assert onerow.scan(path, key="flat").fix is None
    assert "--key flat --order-by due" in onerow.scan(path, key="flat", order_by="due").fix


def test_a_date_that_is_unique_by_luck_is_no_key_to_load_by(tmp_path):
    table = "day,spend 2026-01-01,5.5 2026-01-02,7.5 2026-01-01,5.5"
    assert "--key" not in onerow.scan(write(tmp_path / "a.csv", table)).prevention


def test_the_example_nightly_files_are_snapshots(pytestconfig):
    result = onerow.scan(pytestconfig.rootpath / "examples" / "nightly")
    assert [(finding.cause, finding.rows) for finding in result.findings] == [("full_snapshots", 5)]
    assert result.prevention.endswith("--key customer_id --as-of-path")


def test_the_example_contacts_are_ordered_by_their_date(pytestconfig):
    result = onerow.scan(pytestconfig.rootpath / "examples" / "contacts.xlsx", sheet="Contacts", key="Email")
    assert result.order_by == ["Last contact"]


def test_the_fix_for_the_example_shop_moves_its_orders(db, cli, pytestconfig, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", urlsplit(db.address).password or "")
    db.sql((pytestconfig.rootpath / "examples" / "shop.sql").read_text().replace(" ON DELETE CASCADE", ""))
    unaided = onerow.scan(db.at("customers"))
    assert (unaided.fix, unaided.warnings) == (
        None,
        ["email repeats. If it should not, scan again with that as --key."],
    )
    result = onerow.scan(db.at("customers"), key="email")
    assert result.order_by == ["last_seen"]
    ran = cli(*shlex.split(result.fix)[1:])
    assert ran.code == 0, ran.err
    assert sorted(row["id"] for row in db.rows("customers")) == [2, 3, 4, 5]
    assert sorted(row["customer_id"] for row in db.rows("orders")) == [2, 3, 3, 4]
