import os
from pathlib import Path
from urllib.parse import urlsplit

import duckdb
import pytest

import onerow
from onerow.core.config.variables import Variables
from onerow.core.locations import table_location

ORDERS = "id,version,day\n1,1,2026-01-01\n1,2,2026-01-01\n2,1,2026-01-02\n"
PIPELINE = """
[connections]
wh = "data/wh.duckdb"

[jobs.orders]
command = "load"
source = "in/*.csv"
target = "wh::orders"
mode = "upsert"
key = ["id"]
order-by = "version"

[jobs.gate]
command = "check"
source = "wh::orders"
key = "id"

[jobs.export]
command = "read"
target = "data/wh.duckdb::orders"
output = "out.csv"
"""


@pytest.fixture
def project(tmp_path):
    def write(text, folder="."):
        root = tmp_path / folder
        (root / "in").mkdir(parents=True)
        (root / "data").mkdir()
        (root / "in" / "orders.csv").write_text(ORDERS)
        (root / "onerow.toml").write_text(text, encoding="utf-8")
        return root

    return write


def job(name, command, *lines):
    return "\n".join([f"[jobs.{name}]", f'command = "{command}"', *lines, ""])


def statuses(ran):
    return {found["name"]: found["status"] for found in ran.json["jobs"]}


@pytest.mark.parametrize("start", ["its folder", "below", "--config", "ONEROW_CONFIG"])
def test_jobs_run_in_order_with_paths_from_the_file(cli, project, monkeypatch, start):
    root = project(PIPELINE, "my [etl]")
    if start == "ONEROW_CONFIG":
        monkeypatch.setenv(start, str(root / "onerow.toml"))
    elif start != "--config":
        monkeypatch.chdir(root / "in" if start == "below" else root)
    ran = cli("run", "--json", *(["--config", root / "onerow.toml"] if start == "--config" else []))
    assert (ran.code, statuses(ran)) == (0, {"orders": "done", "gate": "done", "export": "done"}), ran.err
    assert ran.json["jobs"][0]["result"]["target"] == "wh::orders"
    assert sorted((root / "out.csv").read_text().split()) == ["1,2,2026-01-01", "2,1,2026-01-02", "id,version,day"]


def test_a_dry_run_writes_nothing(cli, project):
    root = project(PIPELINE + job("look", "scan", 'source = "in"', 'html = "report.html"'))
    before = set(root.rglob("*"))
    ran = cli("run", "orders", "look", "--dry-run", "--json")
    assert (ran.code, ran.json["jobs"][0]["result"]["inserted"]) == (0, 2)
    assert "CREATE TABLE" in cli("run", "orders", "--sql").out
    assert set(root.rglob("*")) == before


def test_a_failed_check_stops_the_run(cli, project):
    root = project(job("first", "check", 'source = "in"', 'key = "id"') + PIPELINE)
    ran = cli("run", "first", "orders", "--json")
    assert (ran.code, statuses(ran)) == (1, {"first": "found", "orders": "skipped"})
    assert not (root / "data" / "wh.duckdb").exists()
    ran = cli("run", "first", "orders", "--json", "--keep-going")
    assert (ran.code, statuses(ran)) == (1, {"first": "found", "orders": "done"})


def test_an_error_keeps_the_reports_of_the_jobs_before_it(cli, project):
    project(PIPELINE.replace('key = "id"', 'key = "nope"'))
    ran = cli("run", "--json")
    assert (ran.code, statuses(ran)) == (2, {"orders": "done", "gate": "failed", "export": "skipped"})
    assert "3 jobs: 1 done, 1 failed, 1 skipped.\nonerow: The job 'gate' failed." in cli("run").err
    with pytest.raises(onerow.OnerowError) as caught:
        onerow.run()
    assert caught.value.result.jobs[0].result.files_skipped == 1


@pytest.mark.parametrize(
    ("right", "wrong", "line", "message"),
    [
        ("order-by", "order_bye", 11, "load has no option 'order_bye'. Did you mean 'order_by'?"),
        ('key = "id"', 'keys = [\n  "id",\n]', 16, "check has no option 'keys'. Did you mean 'key'"),
        ('key = "id"', "key = true", 16, "key cannot be True. Give text or a list of names."),
        ('key = "id"', 'skip_lines = "2"', 16, "skip_lines cannot be '2'. Give a whole number."),
        ('key = "id"', 'connection = "wh"', 16, "check has no option 'connection'."),
        ('key = "id"', 'where = "${UNSET_HERE}"', 16, "The environment variable UNSET_HERE is empty or not set."),
        ('key = "id"', 'where = "${1"', 16, "Write a variable as ${NAME}"),
        ("mode =", 'order_by = "id"\nmode =', 12, "order-by is given twice"),
        ('"upsert"', '"merge"', 9, "mode cannot be 'merge'. Use one of: append,"),
        ('"check"', '"chek"', 14, "There is no command 'chek'. Did you mean 'check'?"),
        ('"check"', '"run"', 14, "A job cannot run other jobs."),
        ('command = "check"', "", 13, "The job 'gate' needs a command"),
        ('source = "wh::orders"', "", 13, "The job 'gate' needs source"),
        ('source = "wh::orders"', 'source = "whh::orders"', 15, "onerow.toml has no connection 'whh'. Did you mean"),
        ('output = "out.csv"', "", 18, "The job 'export' has nowhere to put its rows."),
        ("[jobs.gate]", "[job.gate]", 13, "There is no section 'job'. Did you mean 'jobs'?"),
        ('wh = "data/wh.duckdb"', "wh = 1", 3, "Write a connection as"),
    ],
)
def test_a_mistake_is_pointed_at_before_any_job_runs(cli, project, right, wrong, line, message):
    root = project(PIPELINE.replace(right, wrong))
    ran = cli("run")
    assert ran.code == 2
    assert ran.err.startswith(f"onerow: onerow.toml, line {line}: {message}")
    assert not os.listdir(root / "data")


def test_a_job_that_is_not_run_needs_no_variables(cli, project):
    project(PIPELINE.replace("out.csv", "${UNSET_HERE}"))
    assert cli("run", "orders").code == 0
    assert "has no job 'order'. Did you mean 'orders'?" in cli("run", "order").err


def test_toml_values_keep_their_types(cli, project):
    lines = ['source = "in"', 'target = "wh.duckdb::t"', 'mode = "replace-window"', 'window = "day"']
    lines += ["from = 2026-01-01", "to = 2026-01-02", "max_shrink = 0.5", 'types = { id = "text" }', "rekey = false"]
    project("\ufeff" + job("days", "load", *lines))
    assert cli("run").code == 0
    assert sorted(onerow.read("wh.duckdb::t").data["id"].to_pylist()) == ["1", "1", "2"]


def test_a_named_connection_works_in_every_verb(cli, db, project, monkeypatch):
    address, _, table = db.at("orders").rpartition("::")
    project('[connections]\nprod = "${ADDRESS}"')
    monkeypatch.setenv("ADDRESS", address)
    orders = f"prod::{table}"
    for arguments in [
        ("load", "in", orders, "--mode", "append"),
        ("scan", orders),
        ("check", "prod", "--query", "SELECT 1 AS n"),
        ("dedupe", orders, "--key", "id", "--order-by", "version", "--in-place"),
        ("snapshot", orders, f"{orders}_history", "--key", "id", "--as-of", "2026-01-01"),
        ("runs", f"{orders}_history", "--json"),
        ("undo", orders),
    ]:
        ran = cli(*arguments)
        assert ran.code == 0, ran.err
        assert address not in ran.out + ran.err
    assert sorted(cli("read", orders).out.split()) == sorted(ORDERS.split())


def test_a_secret_is_in_no_message_report_or_record(cli, project, monkeypatch):
    monkeypatch.setenv("VAULT", "hunter2")
    copy = job("copy", "load", 'source = "wh::orders"', 'target = "copy.duckdb::orders"', 'mode = "append"')
    bad = job("bad", "check", 'source = "in"', 'where = "${VAULT} = 1"')
    project(PIPELINE.replace("data/wh.duckdb", "data/${VAULT}.duckdb") + copy + bad)
    runs = [cli("check", "wh::orders"), cli("run"), cli("run", "--json")]
    assert [ran.code for ran in runs] == [2, 2, 2]
    assert "${VAULT}" in runs[1].err
    with duckdb.connect("copy.duckdb") as copied:
        records = str(copied.sql("FROM _onerow_orders__state").fetchall())
    assert "wh::orders" in records
    assert "hunter2" not in records + "".join(ran.out + ran.err for ran in runs)


def test_a_password_is_escaped_for_its_url(cli, project, monkeypatch):
    monkeypatch.setenv("WORD", "p@ss/w::rd&")
    monkeypatch.setenv("HOST", "127.0.0.1:1")
    project('[connections]\nprod = "postgresql://me:${WORD}@${HOST}/db?sslpassword=${WORD}"')
    location = table_location("prod::sales.orders")
    url, escaped = urlsplit(location.address), "p%40ss%2Fw%3A%3Ard%26"
    assert (url.password, url.port, url.query) == (escaped, 1, f"sslpassword={escaped}")
    assert (location.label, location.path) == ("prod::sales.orders", ("sales", "orders"))
    assert Variables().expanded("$${WORD} $5") == "${WORD} $5"


@pytest.mark.parametrize("address", ["wh", "wh::t", "wh.duckdb::t", "orders.csv", "delta://lake", ""])
def test_a_connection_must_be_a_database(cli, address):
    Path("onerow.toml").write_text(f'[connections]\nwh = "{address}"')
    assert "line 2: The connection 'wh' must be a database" in cli("check", "wh::t").err


def test_hiding_a_value_spares_the_words_that_only_contain_it(monkeypatch):
    monkeypatch.setenv("FOLDER", "snapshots")
    monkeypatch.setenv("TEAM", "blue")
    variables = Variables()
    path = variables.expanded("${FOLDER}/${TEAM}_orders.csv")
    assert variables.hidden(f"{path}: full_snapshots") == "${FOLDER}/${TEAM}_orders.csv: full_snapshots"
