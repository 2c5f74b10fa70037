"""Destinations, reports and `check`."""

import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ORDERS = "id,at,v\n1,2,new\n1,1,old\n2,1,only\n,1,blank\n"
KEPT = "id,at,v\n1,2,new\n2,1,only\n,1,blank\n"
LATEST = ("-k", "id", "--order-by", "at")
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals, links and modes")


def test_json_report_and_removed_rows(cli, write, tmp_path):
    report = cli("dedupe", write("in.csv", ORDERS), *LATEST, "-o", "out.csv", "--removed", "lost.jsonl", "--json").json
    assert [report[name] for name in ("rows_in", "rows_out", "removed", "ties", "blank_keys")] == [4, 3, 1, 0, 1]
    assert (tmp_path / "out.csv").read_text() == KEPT
    assert json.loads((tmp_path / "lost.jsonl").read_text()) == {"id": "1", "at": "1", "v": "old"}


def test_a_dry_run_counts_and_writes_nothing(cli, write, tmp_path):
    report = cli("dedupe", write("in.csv", ORDERS), *LATEST, "-o", "new/out.csv", "--dry-run", "--json").json
    assert (report["removed"], report["largest_groups"]) == (1, [{"key": {"id": "1"}, "rows": 2}])
    assert os.listdir(tmp_path) == ["in.csv"]


@pytest.mark.slow
@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("name", ["in.csv", "in.parquet", "in.jsonl", "in.csv.gz", "in.json.gz"])
@pytest.mark.parametrize("options", [(), ("--where", "v <> 'x'", "--types", "at=int")])
def test_the_printed_query_gives_the_same_rows(cli, write, name, options):
    cli("dedupe", write("orders.csv", ORDERS), "-o", name)
    found = duckdb.connect().sql(cli("dedupe", name, *LATEST, *options, "--sql").out).fetchall()
    assert [",".join(str(cell or "") for cell in row) for row in found] == KEPT.splitlines()[1:]


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("in/a.csv", "in/a.csv"),
        ("in/a.csv", "in/../in/a.csv"),
        ("in/a.csv", "in/"),
        ("in", "in/new/b.csv"),
        ("in/*.csv", "in/b.csv"),
        ("in/*.csv", "./"),
        ("i*", "in/b.csv"),
        ("**/*.csv", "b.csv"),
        ("**/*.csv", "x/y/b.csv"),
        ("**/*.csv", "x/"),
    ],
)
def test_the_source_is_never_the_destination(cli, write, source, output):
    write("in/a.csv", ORDERS)
    ran = cli("dedupe", source, "-o", output, "--overwrite")
    assert ran.code == 2
    assert "the source" in ran.err


@pytest.mark.parametrize("output", ["in/b.parquet", "in/clean/b.csv", "in/clean/", "b.csv"])
def test_a_destination_beside_a_pattern(cli, write, output):
    write("in/a.csv", ORDERS)
    assert cli("dedupe", "in/*.csv", *LATEST, "-o", output).code == 0
    assert cli("dedupe", output).out == KEPT


@posix
def test_replacement_keeps_permissions_and_links(cli, write, tmp_path):
    (real := tmp_path / write("real.csv", "old")).chmod(0o640)
    (tmp_path / "link.csv").symlink_to(real)
    cli("dedupe", write("in.csv", ORDERS), *LATEST, "-o", "link.csv")
    assert (real.read_text(), real.stat().st_mode & 0o777) == (KEPT, 0o640)


def test_a_full_disk_changes_nothing(cli, write, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    ran = cli("dedupe", write("in.csv", ORDERS), "-o", write("out.csv", "old"))
    assert (ran.code, (tmp_path / "out.csv").read_text()) == (3, "old")
    assert "out.csv: No space left" in ran.err
    assert sorted(os.listdir(tmp_path)) == ["in.csv", "out.csv"]


def run_after(setup, *arguments):
    script = f"import os, resource, signal; {setup}; from onerow.cli.main import run; run()"
    return subprocess.run([sys.executable, "-B", "-c", script, *arguments], capture_output=True, text=True, timeout=30)


@posix
@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_a_write_that_fails_midway_changes_nothing(write, tmp_path, output):
    pq.write_table(pa.table({"id": range(20_000)}), "in.parquet")
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))"
    ran = run_after(limit, "dedupe", "in.parquet", "-o", write(output, "old"))
    assert (ran.returncode, (tmp_path / output).read_text()) == (3, "old"), ran.stderr
    assert sorted(os.listdir(tmp_path)) == ["in.parquet", output]


@posix
def test_a_killed_run_changes_nothing_and_a_rerun_finishes(cli, write, tmp_path):
    arguments = ("dedupe", write("in.csv", ORDERS), *LATEST, "-o", write("out/a.csv", "id\nold\n"))
    assert run_after("os.fsync = lambda _: os.kill(os.getpid(), 9)", *arguments).returncode == -signal.SIGKILL
    assert cli("dedupe", "out").out == "id\nold\n"
    cli(*arguments)
    assert cli("dedupe", "out").out == KEPT


@posix
def test_a_terminated_run_leaves_no_draft(write, tmp_path):
    terminate = "os.fsync = lambda _: os.kill(os.getpid(), signal.SIGTERM)"
    ran = run_after(terminate, "dedupe", write("in.csv", ORDERS), "-o", "out.csv")
    assert (ran.returncode, ran.stderr, os.listdir(tmp_path)) == (143, "", ["in.csv"])


@pytest.mark.parametrize("format", ["csv", "tsv", "parquet", "jsonl", "json"])
def test_a_partitioned_folder_is_replaced_only_on_request(cli, write, format):
    options = ("-o", "out/", "--partition-by", "at", "--output-format", format)
    cli("dedupe", write("old.csv", "id,at,v\n9,9,stale\n"), *options)
    assert cli("dedupe", write("in.csv", ORDERS), *LATEST, *options).code == 2
    assert cli("dedupe", "in.csv", *LATEST, *options, "--overwrite").code == 0
    assert cli("dedupe", "out").out == "id,v,at\n2,only,1\n,blank,1\n1,new,2\n"
    assert sorted(os.listdir("out")) == ["at=1", "at=2"]


@pytest.mark.parametrize(
    "other", ["budget.csv", "data_1.parquet", "data_1.csv.gz", "settings.json", "archive/data_0.csv", "at=1/mine.csv"]
)
def test_overwriting_a_folder_deletes_only_an_earlier_output(cli, write, other):
    there = [write(f"out/{name}", "id\n9\n") for name in ("data_0.csv", other)]
    ran = cli("dedupe", write("in.csv", ORDERS), "-o", "out/", "--overwrite")
    assert (ran.code, other in ran.err) == (2, True)
    assert [Path(name).read_text() for name in there] == ["id\n9\n"] * 2


@pytest.mark.parametrize("options", [("id,at,v",), ("at", "--drop", "at")])
def test_partitions_need_other_columns(cli, write, options):
    ran = cli("dedupe", write("in.csv", ORDERS), "-o", "out/", "--partition-by", *options)
    assert (ran.code, os.listdir()) == (2, ["in.csv"])
    assert "some of the columns written, but not all" in ran.err


def test_values_cannot_steer_the_terminal(cli, write):
    assert "\x1b" not in cli("check", write("in.csv", "\x1b[2Jid,v\n\x1b[2J,1\n\x1b[2J,1\n")).err


def test_check(cli, write):
    ran = cli("check", write("in.csv", ORDERS), "-k", "id", "--json")
    assert (ran.code, ran.json["duplicates"], ran.json["samples"]) == (1, 1, [{"key": {"id": "1"}, "rows": 2}])
    assert [cli("check", "in.csv", "-k", "id", "--max-rate", rate).code for rate in ("25%", "24%", "x")] == [0, 1, 2]
    assert cli("check", "in.csv").err == "in.csv: passed. No duplicates in 4 rows.\n"


def test_a_small_csv_loads_no_heavy_library(write):
    heavy = "{'numpy', 'pyarrow', 'pandas', 'rich'}"
    script = f"import sys; from onerow.cli.main import main; main(sys.argv[1:]); print({heavy} & set(sys.modules))"
    command = [sys.executable, "-c", script, "dedupe", write("in.csv", ORDERS), *LATEST, "-o", "out.csv"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.slow
@posix
def test_a_signal_stops_a_long_query(write, tmp_path):
    endless = "(SELECT max(range % 7) FROM range(1000000000000)) > 0"
    alarm = "import duckdb, threading; threading.Timer(3, os.kill, [os.getpid(), signal.SIGTERM]).start()"
    ran = run_after(alarm, "dedupe", write("in.csv", ORDERS), "--where", endless, "-o", "out.csv")
    assert (ran.returncode, ran.stderr, os.listdir(tmp_path)) == (143, "", ["in.csv"])
