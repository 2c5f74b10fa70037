"""`scan` and `check` on many tables."""

import re
import tomllib
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest

import onerow

COLUMNS = {"order_id": "bigint", "status": "text", "amount": "bigint"}
LOCAL = pytest.mark.only_on("duckdb", "postgres", "mysql", "sqlite", reason="it makes schemas, views and constraints")


def orders(replayed=0, scale=1):
    rows = [(n, ["new", "paid", "sent"][n % 3], scale * (10 + n * 37 % 23)) for n in range(40)]
    return rows + rows[:replayed]


def by_name(result):
    return {table.name.rpartition(".")[2]: table for table in result.tables}


@pytest.mark.smoke
def test_tables_are_ranked_by_what_they_overstate_and_get_jobs(db, cli, tmp_path):
    stored = {"sound_t": orders(), "many_rows_t": orders(30), "much_money_t": orders(10, scale=100)}
    for name, rows in stored.items():
        db.create(name, COLUMNS, rows)
    (tmp_path / "new.csv").write_text("id,v\n1,a\n2,a\n")
    onerow.load(tmp_path / "new.csv", db.at("loaded_t"), mode="upsert", key="id")

    pattern = db.at("zzz").replace("zzz", "*_t")
    result = onerow.scan(pattern, jobs=tmp_path / "onerow.toml")
    tables = by_name(result)
    assert list(tables) == ["much_money_t", "many_rows_t", "loaded_t", "sound_t"]
    assert not any("onerow_l" in table.name.lower() for table in onerow.check(pattern[:-2]).tables)
    for name, rows in stored.items():
        table = tables[name]
        assert (table.rows, table.duplicates) == (len(rows), len(rows) - len(set(rows)))
        assert table.inflation["amount"].deduplicated == sum(row[2] for row in set(rows))
        assert table.origin == (table.name if table.duplicates else None)
    assert (result.verdict, result.duplicates) == ("duplicates", 40)

    checked = onerow.check(pattern)
    assert checked
    assert {name: table.status for name, table in by_name(checked).items()} == dict.fromkeys(stored, "skipped") | {
        "loaded_t": "passed"
    }
    jobs = tomllib.loads((tmp_path / "onerow.toml").read_text())["jobs"]
    assert [job["key"] for job in jobs.values()] == [["id"]] + [["order_id"]] * 3


@LOCAL
@pytest.mark.not_on("sqlite", reason="a file has one schema")
@pytest.mark.not_on("mysql", reason="a database has no schemas")
def test_a_database_a_schema_and_a_pattern(db):
    db.sql("CREATE SCHEMA sales; CREATE TABLE sales.orders (id int); CREATE TABLE sales.items (id int)")
    db.sql('CREATE TABLE orders (id int); CREATE TABLE "odd.one*" (id int)')

    def names(place, **options):
        return sorted(table.name for table in onerow.scan(place, **options).tables)

    assert names(db.address) == ['"odd.one*"', "orders", "sales.items", "sales.orders"]
    assert names(db.at("sales")) == names(db.at("SALES.*")) == ["sales.items", "sales.orders"]
    assert names(db.at("ord*")) == ["orders", "sales.orders"]
    assert names(db.at('"odd.one*"')) == names(db.at("orders")) == []  # one table each
    with db.connect() as connection:
        assert names("sales.*", connection=connection) == ["sales.items", "sales.orders"]
    with pytest.raises(onerow.InputError, match="no table or view matches"):
        onerow.check(db.at("nothing*"))
    with pytest.raises(onerow.InputError, match="no such table"):
        onerow.scan(db.at("nothing"))


@LOCAL
@pytest.mark.smoke
@pytest.mark.not_on("sqlite", reason="its casts never fail")
@pytest.mark.not_on("mysql", reason="its casts give 0 in place of an error")
def test_a_table_that_fails_stops_nothing_and_is_not_clean(db, cli):
    db.create("z_orders", COLUMNS, orders())
    db.sql("CREATE VIEW broken AS SELECT CAST(status AS int) AS order_id FROM z_orders")
    ran = cli("scan", db.address, "--json", "--html", "report.html")
    assert [(table["name"], table["verdict"]) for table in ran.json["tables"]] == [
        ("broken", "failed"),
        ("z_orders", "clean"),
    ]
    assert (ran.code, ran.json["verdict"]) == (0, "unsure")
    assert cli("check", db.address, "--key", "order_id").code == 2
    if db.name == "postgres":  # where an error would spoil the caller's transaction
        with db.connect() as connection, connection.transaction():
            assert [table.verdict for table in onerow.scan("*", connection=connection).tables] == ["failed", "clean"]


@LOCAL
def test_check_uses_each_tables_own_key_and_writes_junit(db, cli, tmp_path):
    hostile = "a<b>&\x1b"
    db.create(hostile, COLUMNS, orders(5))
    db.sql("CREATE TABLE declared (id int PRIMARY KEY); INSERT INTO declared VALUES (1), (2)")
    (tmp_path / "new.csv").write_text("email,v\na@x.com,1\nn/a,2\nn/a,3\n")
    onerow.load(tmp_path / "new.csv", db.at("loaded"), mode="upsert", key="email", normalize="case", blank_values="n/a")
    assert onerow.check(db.address)

    db.sql("INSERT INTO loaded VALUES ('A@x.com', 4)")
    result = onerow.check(db.address, junit=tmp_path / "out.xml")
    assert (bool(result), result.exit_code, result.duplicates) == (False, 1, 1)
    assert "Skipped, no declared or remembered key: a<b>&" in str(result)
    suite = ElementTree.parse(tmp_path / "out.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["3", "1", "0", "1"]
    assert {case.get("name"): [child.tag for child in case] for case in suite} == {
        "loaded": ["failure"],
        r"a<b>&\x1b": ["skipped"],
        "declared": [],
    }
    assert cli("check", db.at("a*")).code == 2  # nothing was checked
    assert cli("check", db.at("declared"), "--junit", "one.xml").code == 0
    assert len(ElementTree.parse(tmp_path / "one.xml").findall("*/testcase")) == 1


@LOCAL
@pytest.mark.smoke
@pytest.mark.not_on("sqlite", reason="it names DuckDB's file")
@pytest.mark.not_on("mysql", reason="it names DuckDB's file")
def test_jobs_run_from_anywhere_and_hold_no_password(db, cli, tmp_path, monkeypatch):
    odd = 'say "${HOME}"'
    db.create(odd, {odd: "bigint", "note": "text"}, [(n, f"note {n % 7}") for n in range(40)])
    db.create("empty", COLUMNS)
    address = db.address if db.name == "postgres" else "wh.duckdb"
    ran = cli("scan", address, "--jobs", "ops/onerow.toml")
    assert "No check for 1 table with no sure key: empty" in ran.err
    written = (tmp_path / "ops/onerow.toml").read_text()
    if db.name == "postgres":
        password = db.address.partition("@")[0].rpartition(":")[2]
        assert password not in written
        monkeypatch.setenv("PGPASSWORD", unquote(password))
    assert cli("run", "--config", "ops/onerow.toml").code == 0
    db.sql('INSERT INTO "say ""${HOME}""" VALUES (1, \'again\')')
    assert cli("run", "--config", "ops/onerow.toml").code == 1

    assert "pass --overwrite" in cli("scan", address, "--jobs", "ops/onerow.toml").err
    assert (tmp_path / "ops/onerow.toml").read_text() == written


def test_jobs_keep_a_named_connection_as_it_is_written(postgres, cli, tmp_path, monkeypatch):
    postgres.create("orders", COLUMNS, orders())
    monkeypatch.setenv("SHOP_URL", postgres.address)
    (tmp_path / "onerow.toml").write_text('[connections]\nprod = "${SHOP_URL}"\n')
    assert cli("scan", "prod", "--jobs", "checks.toml").code == 0
    assert tomllib.loads((tmp_path / "checks.toml").read_text())["connections"] == {"prod": "${SHOP_URL}"}
    assert cli("run", "--config", "checks.toml").code == 0


def test_a_partition_is_scanned_with_its_table(postgres):
    postgres.sql("CREATE TABLE t (id int) PARTITION BY RANGE (id); CREATE TABLE t_1 PARTITION OF t DEFAULT")
    assert [table.name for table in onerow.scan(postgres.address).tables] == ["t"]


@LOCAL
def test_duplicates_are_traced_through_views_to_where_they_enter(db, tmp_path):
    hostile = "<script>x</script>"
    db.create(hostile, COLUMNS, orders(10))
    db.create("sound", COLUMNS, orders())
    db.sql("CREATE TABLE labels (status text, lang text, PRIMARY KEY (status, lang))")
    db.sql("INSERT INTO labels VALUES ('new', 'de'), ('new', 'fr'), ('paid', 'de'), ('sent', 'de')")
    views = {
        "staged": f'SELECT * FROM "{hostile}"',
        "mart": "SELECT order_id, amount FROM staged",
        "total": "SELECT status, sum(amount) AS amount FROM staged GROUP BY status",
        "joined": "SELECT s.* FROM sound AS s JOIN labels AS l ON l.status = s.status",
        "summed": "SELECT status, sum(amount) AS amount FROM joined GROUP BY status",
        "looked_up": "SELECT s.order_id, s.amount FROM sound AS s JOIN staged AS t ON t.order_id = s.order_id",
    }
    for name, query in views.items():
        db.sql(f"CREATE VIEW {name} AS {query}")
    result = onerow.scan(db.address, html=tmp_path / "report.html", no_samples=True)
    assert {table.name: table.origin for table in result.tables if table.origin} == dict.fromkeys(
        [hostile, "staged", "mart", "looked_up"], hostile
    ) | dict.fromkeys(["joined", "summed"], "joined")
    assert "If it sums them" in by_name(result)["total"].warnings[0]

    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    ids = re.findall(r' id="([^"]+)"', page)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'href="([^"]*)"', page)) <= {f"#{id}" for id in ids}
    assert (page.count("<article"), "<script" in page, "Examples" in page) == (9, False, False)


def test_files_beside_delta_tables_are_not_passed_over(tmp_path):
    (tmp_path / "orders" / "_delta_log").mkdir(parents=True)
    (tmp_path / "loose.csv").write_text("id\n1\n1\n")
    with pytest.raises(onerow.InputError, match=r"other data \(.*loose.csv\)"):
        onerow.check(tmp_path)
