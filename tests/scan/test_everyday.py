import shlex
from urllib.parse import urlsplit

import pytest

import onerow
from bench.accuracy.everyday import AMBIGUOUS, CLEAN, DIRTY, INVOICES, SUBMITTED_TWICE, at, day, write


@pytest.mark.parametrize("name", CLEAN)
def test_a_clean_table_gets_no_finding(tmp_path, name):
    result = onerow.scan(write(tmp_path / "a.csv", CLEAN[name]))
    assert (result.verdict, result.findings, result.duplicates, result.fix) == ("clean", [], 0, None)


# A thing, a time and one value: these could as well be histories.
TOO_NARROW = {"versions", "all updated", "new email", "numbered versions", "last login"}


@pytest.mark.parametrize("key_is_given", [False, True])
@pytest.mark.parametrize("name", DIRTY)
def test_each_cause_in_its_plainest_form(tmp_path, name, key_is_given):
    table, key, cause, true_rows = DIRTY[name]
    result = onerow.scan(write(tmp_path / "a.csv", table), key=key if key_is_given else None)
    is_unsure = cause == "possible_line_items" or (name in TOO_NARROW and not key_is_given)
    verdict = "clean" if cause == "blank_keys" else "unsure" if is_unsure else "duplicates"
    assert (result.verdict, result.key, result.findings[0].cause) == (verdict, key.split(","), cause)
    assert result.rows - result.duplicates == true_rows
    assert bool(result.fix) == (verdict == "duplicates")


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_a_possible_series_or_log_gets_a_question_and_each_answer_a_command(tmp_path, cli, name):
    table, thing, time = AMBIGUOUS[name]
    path = write(tmp_path / "a.csv", table)
    result = onerow.scan(path)
    assert (result.verdict, result.key, result.fix, result.prevention) == ("unsure", thing.split(","), None, None)
    assert all(finding.weak and not (finding.fix or finding.prevention) for finding in result.findings)
    assert " + ".join(result.key) in result.question
    assert onerow.keys(path).keys[0] == result.key
    yes, no = result.answers
    assert cli(*shlex.split(yes.command)[1:], "--json").json["rows_out"] == yes.rows < no.rows == result.rows
    assert cli(*shlex.split(no.command)[1:]).code == 0
    if time != "rate":
        assert f"--key {thing} --order-by " in onerow.scan(path, key=thing).fix


def test_a_key_that_needs_an_update_time_is_not_called_clean(tmp_path):
    rows = [(f"c{n}", day(d), n * d) for n in range(40) for d in (1, 2)]
    result = onerow.scan(write(tmp_path / "a.csv", ("customer_id,updated_at,amount", rows)))
    assert (result.verdict, result.key, result.duplicates) == ("unsure", ["customer_id"], 40)


def test_position_can_be_given_as_the_order(tmp_path):
    path = write(tmp_path / "a.csv", AMBIGUOUS["restated rates"][0])
    assert onerow.scan(path, key="date,currency").fix is None
    assert "--key date,currency --order-by :row" in onerow.scan(path, key="date,currency", order_by=":row").fix


def test_each_answer_has_its_totals(tmp_path):
    result = onerow.scan(write(tmp_path / "a.csv", AMBIGUOUS["one ad, exported twice"][0]))
    assert [answer.totals for answer in result.answers] == [{"spend": 70}, {"spend": 120}]


def test_a_login_time_is_unstable_in_a_given_key(tmp_path):
    table = "id,mail,login_at 1,a@x,2026-01-01T10:00 1,a@x,2026-01-02T11:00 2,b@x,2026-01-01T12:00"
    result = onerow.scan(write(tmp_path / "a.csv", table), key="id,login_at")
    assert (result.findings[0].cause, result.key) == ("unstable_key", ["id"])
    assert "--key id --order-by login_at" in result.answers[0].command


def test_a_replay_says_when_it_arrived(tmp_path):
    result = onerow.scan(write(tmp_path / "a.csv", DIRTY["payments with a replay"][0]))
    assert result.to_dict()["arrived"] == {"by": "loaded_at", "first": str(at(5)), "last": str(at(5))}


def test_double_submissions_go_and_the_same_purchase_next_week_stays(tmp_path, cli):
    header, rows = SUBMITTED_TWICE
    again = (5000, *rows[0][1:3], at(50))
    result = onerow.scan(write(tmp_path / "a.csv", (header, [*rows, again])))
    assert [(finding.cause, finding.rows) for finding in result.findings] == [("double_submitted", 300)]
    assert (result.verdict, result.fix) == ("unsure", None)
    assert cli(*shlex.split(result.answers[0].command)[1:]).code == 0
    firsts = {row[1:3]: row for row in reversed(rows)}.values()
    expected = write(tmp_path / "expected.csv", (header, [*sorted(firsts), again]))
    assert (tmp_path / "a_clean.csv").read_text() == expected.read_text()


def test_a_block_that_came_again_under_new_ids_is_a_replay(tmp_path):
    rows = [(n, *row) for n, row in enumerate(INVOICES[:400] + INVOICES[300:400], 1)]
    result = onerow.scan(write(tmp_path / "a.csv", (SUBMITTED_TWICE[0], rows)))
    assert [(finding.cause, finding.rows) for finding in result.findings] == [("replayed_batch", 100)]
    assert (result.verdict, result.answers[0].rows) == ("unsure", 400)


@pytest.mark.parametrize("names", ["valid_from,valid_to", "ab,bis"])
@pytest.mark.parametrize("end", ["", day(400)])
def test_versions_that_overlap_are_named_and_none_is_removed(tmp_path, names, end):
    header, rows = CLEAN["type 2 history"]
    rows = [(*row[:-1], end) if row[0] in (2, 5) and row[3] == "a" else row for row in rows]
    result = onerow.scan(write(tmp_path / "a.csv", (header.replace("valid_from,valid_to", names), rows)))
    assert [(finding.cause, finding.rows) for finding in result.findings] == [("overlapping_versions", 2)]
    assert (result.verdict, result.duplicates, result.fix) == ("unsure", 0, None)


@pytest.mark.parametrize("form", ["(${})", "{}-", "-{}"])
def test_a_ledger_that_balances_sums_to_zero(tmp_path, form):
    amounts = [f"{n * 1.37 + 0.1:.2f}" for n in range(90)]
    cells = [*(form.strip("()-").format(amount) for amount in amounts), *map(form.format, amounts)]
    result = onerow.scan(write(tmp_path / "a.csv", ("id,amount", list(enumerate(cells, 1)) * 2)))
    assert result.to_dict()["inflation"] == {"amount": {"stored": 0, "deduplicated": 0}}


def test_only_measures_are_summed(tmp_path):
    header = "id,day_of_week,longitude,county,store,year,zip,share,clicks,paid,einnahmen"
    rows = [
        (
            n,
            n % 7,
            4.5 + n / 7,
            1001 + 2 * n,
            n * 37 % 900,
            1990 + n % 9,
            94105 + n,
            f"{n}.5%",
            n,
            f'"$1,{n:03}.50"',
            n + 0.25,
        )
        for n in range(40)
    ]
    inflation = onerow.scan(write(tmp_path / "a.csv", (header, rows + rows))).inflation
    assert {name: total.deduplicated for name, total in inflation.items()} == {
        "clicks": 780,
        "paid": 40800,
        "einnahmen": 790,
    }


@pytest.mark.parametrize("first", ["1,Anna,n/a", "1,<b>Anna</b>,12.5", "1,,12.5"])
def test_one_odd_cell_makes_neither_a_name_nor_an_amount_the_key(tmp_path, first):
    rows = "2,Boris,9.25,2026-01-14 1,Anna,13.75,2026-02-03 3,Cyril,40.5,2026-01-20 2,Boris,9.25,2026-01-14"
    table = f"order_id,customer,amount,updated_at {first},2026-01-13 {rows} 4,Dana,7.75,2026-03-25"
    result = onerow.scan(write(tmp_path / "a.csv", table))
    assert (result.key, list(result.inflation)) == (["order_id"], ["amount"])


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


def test_differing_rows_of_a_table_are_fixed_by_a_view(db, cli, pytestconfig, monkeypatch):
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
    assert sorted(row["id"] for row in db.rows("customers_latest")) == [2, 3, 4, 5]
    assert len(db.rows("customers")) == 6
    assert "--view customers_latest_2" in onerow.scan(db.at("customers"), key="email").fix


@pytest.mark.only_on("duckdb", "postgres", reason="only these enforce keys")
def test_declared_keys_come_first(db):
    db.sql("CREATE TABLE shops (id int PRIMARY KEY)")
    db.sql("INSERT INTO shops VALUES (100), (250)")
    db.sql("CREATE TABLE t (id int, sales int REFERENCES shops (id), slot text, PRIMARY KEY (sales, slot))")
    db.sql("INSERT INTO t VALUES (1, 100, 'a'), (2, 100, 'b'), (3, 250, 'a')")
    result = onerow.scan(db.at("t"))
    assert (result.verdict, result.key, result.inflation) == ("clean", ["sales", "slot"], {})
    assert result.basis == "The table declares this key"
    assert onerow.keys(db.at("t")).keys[0] == result.key


@pytest.mark.only_on("duckdb", "postgres", reason="only these enforce keys")
def test_a_unique_column_that_is_mostly_null_is_no_key(db):
    db.sql("CREATE TABLE t (order_id int, ext text UNIQUE)")
    db.sql("INSERT INTO t VALUES (1, 'a'), (2, NULL), (3, NULL), (4, NULL)")
    assert onerow.scan(db.at("t")).key == ["order_id"]


def test_a_history_that_onerow_keeps_is_clean(db, pytestconfig):
    onerow.snapshot(pytestconfig.rootpath / "examples" / "nightly", db.at("h"), key="customer_id", as_of_path=True)
    result = onerow.scan(db.at("h"))
    assert (result.verdict, result.key, result.findings) == ("clean", ["customer_id", "_valid_from"], [])
