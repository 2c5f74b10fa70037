import shlex
from datetime import date, datetime, timedelta
from itertools import product

import pyarrow as pa
import pytest

import onerow
from bench.accuracy.plant import CLEAN_FORMS, make_case
from bench.accuracy.score import score
from bench.accuracy.tables import generated_table
from onerow.profiling import sample
from tests.support.postgres_server import PASSWORD

DAY, NOON = date(2026, 1, 1), datetime(2026, 1, 1, 12, 3, 7)
ADS = {"day": "date", "ad": "bigint", "clicks": "bigint", "spend": "numeric(9,2)", "sync": "timestamp"}


def ad_syncs(ads=4, syncs=10):
    return [
        (DAY + timedelta(day), 5000 + ad, ad * day * 37 % 900, day + ad * 1.25 + (day == sync), NOON + timedelta(sync))
        for sync in range(6, 6 + syncs)
        for day, ad in product(range(sync - 6, sync + 1), range(ads))
    ]


def newest(rows):
    return sorted({row[:2]: row for row in rows}.values())


def causes(result):
    return [(finding.cause, finding.rows) for finding in result.findings]


def run(cli, command):
    ran = cli(*shlex.split(command)[1:])
    assert ran.code == 0, f"{command}\n{ran.err}"
    return ran


def frame(names, rows):
    return pa.table(dict(zip(names.split(), map(list, zip(*rows, strict=True)), strict=True)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        *product(["customers", "ads", "order_lines"], ["replayed_batch", "full_snapshots"]),
        *product(["orders", "ads_by_country", "ventas"], ["overlapping_window"]),
        *product(["products", "tickets", "会員"], ["updated_rows", "exact_copies"]),
        ("subscribers", "key_spelling"),
        ("employees", "fan_out"),
    ],
)
def test_planted_causes_are_found_and_fixed(schema, cause):
    found = score(make_case(generated_table(schema, "test"), cause, seed="test"))
    assert (found.verdict, found.key_is_right, found.restores) == ("duplicates", True, True)
    assert cause in found.causes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ("customers", "full_snapshots"),
        ("ads", "overlapping_window"),
        ("orders", "updated_rows"),
        ("kunden", "replayed_batch"),
    ],
)
def test_the_printed_load_gives_the_true_number_of_rows(schema, cause, cli, tmp_path):
    case = make_case(generated_table(schema, "test"), cause, seed="test")
    command = onerow.scan(case.write(tmp_path)).prevention
    for _ in range(2):
        run(cli, command)
        assert onerow.read(shlex.split(command)[3]).data.num_rows == len(case.table.rows), command


@pytest.mark.only_on(
    "duckdb",
    "postgres",
    "mysql",
    "sqlite",
    "spark",
    reason="the stand-ins are too slow for so many rows, or print other locations",
)
@pytest.mark.parametrize("sampled", [False, True])
def test_a_table_is_scanned_and_fixed_where_it_lives(db, cli, monkeypatch, sampled):
    monkeypatch.setattr(sample, "MOST_ROWS", 900 if sampled else 9000)
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    rows = ad_syncs(ads=40)
    result = onerow.scan(db.create("ads", ADS, rows), html="report.html")
    true = newest(rows)
    assert (result.key, result.order_by) == (["day", "ad"], ["sync"])
    assert causes(result) == [("overlapping_window", len(rows) - len(true))]
    assert "last 7 days" in result.findings[0].evidence
    assert result.to_dict()["inflation"] == {
        name: {"stored": sum(row[at] for row in rows), "deduplicated": sum(row[at] for row in true)}
        for at, name in ((2, "clicks"), (3, "spend"))
    }
    run(cli, result.prevention)
    run(cli, result.fix)
    for table in ("ads_latest", "ads_clean"):
        assert sorted(tuple(row.values()) for row in db.rows(table)) == true
    assert len(db.rows("ads")) == len(rows)  # the older rows may be a history that is kept on purpose
    assert onerow.scan(db.at("ads_clean")).verdict == "clean"


@pytest.mark.only_on(
    "duckdb",
    "postgres",
    "mysql",
    "sqlite",
    "spark",
    reason="the stand-ins are too slow for so many rows, or print other locations",
)
def test_rare_faults_outside_the_sample_are_counted(db, monkeypatch):
    monkeypatch.setattr(sample, "MOST_ROWS", 200)
    rows = [(f"C-{n}", f"Person {n}", n * 0.5) for n in range(4000)]
    rows += [rows[1234], (None, "Ann Lee", 1.0), (None, "Bo Chen", 2.0)]
    result = onerow.scan(db.create("t", {"code": "text", "name": "text", "owed": "double precision"}, rows))
    assert (result.key, result.duplicates) == (["code"], 1)
    assert causes(result) == [("blank_keys", 2), ("exact_copies", 1)]


def test_many_blank_keys_do_not_crowd_the_sample(monkeypatch):
    monkeypatch.setattr(sample, "MOST_ROWS", 700)
    rows = [(n if n % 4 else None, f"{n}@x.org", n * 0.5) for n in range(1400)]
    result = onerow.scan(frame("id email owed", rows))
    assert (result.key, causes(result)) == (["id"], [("blank_keys", 350)])


def test_an_id_that_a_load_made_does_not_hide_repeats_in_a_large_table(monkeypatch):
    monkeypatch.setattr(sample, "MOST_ROWS", 2000)
    rows = [(n, *row) for n, row in enumerate(ad_syncs(ads=200))]
    result = onerow.scan(frame("n day ad clicks spend sync", rows))
    assert (result.key, causes(result)) == (["day", "ad"], [("overlapping_window", 200 * (70 - 16))])


@pytest.mark.parametrize("form", CLEAN_FORMS)
@pytest.mark.parametrize("schema", ["loyers", "beitraege"])
def test_rows_with_their_own_ids_that_match_by_chance_are_not_copies(schema, form):
    found = score(make_case(generated_table(schema, "test"), form, seed="test"))
    # Under a load stamp, equal rows with new ids may be worth a question, but never a fix.
    assert found.verdict in (("clean", "unsure") if form == "with a load stamp" else ("clean",))


def test_a_folder_of_daily_files_is_clean(tmp_path):
    for day in range(1, 6):
        lines = (f"2026-01-0{day},{ad},Campaign {ad % 3},{ad * day * 1.37:.2f}\n" for ad in range(100, 130))
        (tmp_path / f"{day}.csv").write_text("day,ad,campaign,spend\n" + "".join(lines))
    result = onerow.scan(tmp_path)
    assert (result.key, result.findings) == (["day", "ad"], [])


@pytest.mark.parametrize(
    ("text", "key", "cause"),
    [
        ("id,name,email 1,Ann,a@x.org 1,Ann,b@x.org 2,Bo,c@x.org", None, "fan_out"),
        ("id,mail,at 1,a@x,2026-01-01T10:00 1,a@x,2026-01-02T11:00 2,b@x,2026-01-01T12:00", "id,at", "unstable_key"),
        ("id,status,updated_at 1,new,2026-01-01 1,paid,2026-01-02 2,new,2026-01-01", None, "updated_rows"),
        ("id,name,status 1,Ann,new 1,Ann,paid 2,Bo,new 3,Cy,new", "id", "updated_rows"),
        ("id,name Ann@x.org,Ann ann@x.org,Ann bo@x.org,Bo", None, "key_spelling"),
        ("id,name caf\u00e9,Ann cafe\u0301,Ann tea,Bo", "id", "key_spelling"),
        ("id,name a,Ann ,Bo ,Cy d,Di", "id", "blank_keys"),
        ("id,name,amount 1,Ann,5 2,Bo,6 3,Cy,7 1,Ann,5 2,Bo,6 3,Cy,7", None, "replayed_batch"),
        ("id,v,load_id 1,5.5,a1 2,6.5,a1 3,1.5,a2 4,2.5,a2 3,1.5,a3 4,2.5,a3", None, "replayed_batch"),
    ],
)
def test_a_few_rows_are_enough(tmp_path, text, key, cause):
    (tmp_path / "a.csv").write_text(text.replace(" ", "\n"), encoding="utf-8")
    result = onerow.scan(tmp_path / "a.csv", key=key)
    assert (result.key, [finding.cause for finding in result.findings]) == (["id"], [cause])


def test_the_small_example(cli, pytestconfig):
    report = cli("scan", pytestconfig.rootpath / "examples" / "orders.csv", "--json").json
    assert report["inflation"] == {"amount": {"stored": 120, "deduplicated": 70}}
    assert {finding["cause"] for finding in report["findings"]} == {"updated_rows", "exact_copies"}


def test_the_report_fits_one_screen(cli, pytestconfig):
    report = cli("scan", pytestconfig.rootpath / "examples" / "ads.csv").err
    assert "600 of 735 rows" in report
    assert len(report.splitlines()) <= 24


def test_line_items_are_kept_and_can_be_numbered(cli, tmp_path):
    (tmp_path / "a.csv").write_text("order,sku,qty,price\n1,A,1,5\n1,A,1,5\n1,B,2,7\n2,A,1,5\n")
    result = onerow.scan("a.csv")
    assert (causes(result), result.duplicates, result.fix) == ([("possible_line_items", 1)], 0, None)
    run(cli, result.findings[0].fix)
    assert len(set((tmp_path / "a_numbered.csv").read_text().splitlines())) == 5


@pytest.mark.only_on(
    "duckdb",
    "postgres",
    "mysql",
    "sqlite",
    "spark",
    reason="the stand-ins are too slow for so many rows, or print other locations",
)
def test_differing_rows_of_a_table_with_no_order_get_no_fix(db):
    rows = [(n, f"Person {n}", f"Town {n}", n * 1.5) for n in range(30)] + [(3, "Person 3", "Town 3", 9.25)]
    result = onerow.scan(db.create("t", {"id": "int", "name": "text", "town": "text", "owed": "real"}, rows))
    assert causes(result) == [("updated_rows", 1)]
    assert (result.findings[0].weak, result.fix, result.prevention) == (True, None, None)


def test_a_given_key_that_is_too_coarse_gets_no_fix():
    result = onerow.scan(frame("day ad clicks spend sync", newest(ad_syncs())), key="ad")
    assert result.findings[0].weak
    assert result.fix is None


def test_a_frame_gets_its_fix_as_python():
    table = frame("day ad clicks spend sync", ad_syncs())
    fixed = eval(onerow.scan(table).fix, {"onerow": onerow, "frame": table}).data
    assert sorted(tuple(row.values()) for row in fixed.to_pylist()) == newest(ad_syncs())


def test_the_fix_reads_as_the_scan_did_and_replaces_no_file(cli, tmp_path):
    (tmp_path / "a.csv").write_bytes(
        "id;ort;kosten\n1;Köln;1,50\n1;Köln;1,50\n2;Ulm;2,25\n3;Bonn;9,00\n".encode("latin-1")
    )
    (tmp_path / "a_clean.csv").write_text("mine")
    result = onerow.scan("a.csv", encoding="latin-1", where="id <> '3'")
    assert result.to_dict()["inflation"] == {"kosten": {"stored": 5.25, "deduplicated": 3.75}}
    run(cli, result.fix)
    assert onerow.check("a_clean_2.csv").rows == 2
    assert (tmp_path / "a_clean.csv").read_text() == "mine"


@pytest.mark.parametrize("text", ["a,b\n", "a\n1\n", "a,b\n,1\n,2\n", "_dlt_id\nx\ny\n"])
def test_next_to_nothing(cli, tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    assert "no duplicates" in cli("scan", "a.csv", "--html", "a.html").err
    assert cli("keys", "a.csv").code == 0


@pytest.mark.parametrize(
    ("text", "key", "warning"),
    [
        ("order_id,sku,qty\n1,A,1\n1,A,1\n1,B,1\n", None, "may be real line items"),
        ("id,name,email\n1,Ann,a@x.org\n1,Ann,b@x.org\n2,Bo,c@x.org\n", "id", "differ only in email"),
        ("id,name,cost\n1,Ann,1.5\n1,Ann,2.5\n", "id", None),
        ("id,name\n1,Ann\n1,Ann\n", None, None),
    ],
)
def test_dedupe_warns_before_it_collapses_real_rows(tmp_path, text, key, warning):
    (tmp_path / "a.csv").write_text(text)
    warnings = [text for text in onerow.dedupe(tmp_path / "a.csv", key=key).warnings if "position alone" not in text]
    assert [warning in text for text in warnings] == [True] * bool(warning)


@pytest.mark.only_on("duckdb", "postgres", reason="its own SQL suits only these")
def test_awkward_types_and_names(db, cli):
    columns = "1 AS kept, CAST('{\"a\": 1}' AS json) AS same, ARRAY[n] AS size, CAST('ab' AS bytea) AS delivery, "
    columns += "CAST(CASE WHEN n = 3 THEN 'NaN' ELSE '2.5' END AS double precision) AS m0, n > 2 AS blank"
    db.sql(f"CREATE TABLE repeated AS SELECT n AS id, {columns} FROM (VALUES (1), (2), (2), (3), (4)) AS v(n)")
    report = cli("scan", db.at("repeated"), "--json", "--html", "a.html").json
    assert report["key"] == ["id"]
    assert [finding["rows"] for finding in report["findings"]] == [1]
    assert report["inflation"]["m0"]["stored"] == 10
    assert onerow.keys(db.at("repeated")).keys == [["id"]]


@pytest.mark.parametrize("odd", ["1e308", "1e999", "-1e999"])
def test_a_number_too_large_to_add_is_left_out_of_the_totals(tmp_path, odd):
    (tmp_path / "a.csv").write_text(f"id,name,cost\n1,a,{odd}\n2,b,2.5\n1,a,{odd}\n")
    assert onerow.scan(tmp_path / "a.csv").to_dict()["inflation"] == {"cost": {"stored": 2.5, "deduplicated": 2.5}}


def test_a_numeric_nan_is_left_out_of_the_totals(postgres):
    table = postgres.create("t", {"id": "int", "cost": "numeric"}, [(1, "2.5"), (2, "NaN"), (1, "2.5")])
    assert onerow.scan(table).to_dict()["inflation"] == {"cost": {"stored": 5, "deduplicated": 2.5}}


def test_a_retyped_table_is_fixed_into_a_new_file(duck, cli, tmp_path):
    (tmp_path / "t_clean.parquet").write_text("mine")
    table = duck.create("t", {"id": "int", "name": "text"}, [(1, "a"), (2, "b"), (1, "a")])
    run(cli, onerow.scan(table, types="id=text").fix)
    assert sorted(onerow.read("t_clean_2.parquet").data["id"].to_pylist()) == ["1", "2"]
    assert (tmp_path / "t_clean.parquet").read_text() == "mine"


def test_dedupe_does_not_warn_of_values_that_it_collects():
    table = frame("id name email", [(1, "Ann", "a@x.org"), (1, "Ann", "b@x.org")])
    assert "differ only in email" in onerow.dedupe(table, key="id", order_by=":row").warnings[0]
    assert onerow.dedupe(table, key="id", order_by=":row", collect="email").warnings == []
