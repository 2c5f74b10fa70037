"""The guards on files that every command shares."""

import gzip
import os
import signal
import struct
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import onerow
from onerow.core import atomic, writers
from onerow.incremental.undo import file_journal
from onerow.io.files import spool
from onerow.io.files.file_set import FileSet
from tests.support import faults

ROWS = "id,n\n1,1\n1,2\n"
LATEST = {"key": "id", "order_by": "n"}
SECRET = "open-sesame"
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs leases, signals and access control lists")


def visible_files():
    return sorted(str(path) for path in Path().rglob("*") if path.is_file() and not str(path).startswith("."))


@pytest.mark.parametrize(
    "arguments",
    [
        "dedupe a.csv -o out.csv",
        "dedupe a.csv -o out/",
        "dedupe a.csv -o w.duckdb::t",
        "dedupe a.csv",
        "dedupe a.csv --in-place",
        "check a.csv",
        "keys a.csv",
        "scan a.csv",
        "fingerprint a.csv -o out.csv",
        "diff a.csv a.csv --key n",
        "load a.csv w.duckdb::t --mode append",
        "snapshot a.csv w.duckdb::t --key n --as-of 2026-01-01",
    ],
)
def test_a_source_that_is_replaced_stops_every_command(cli, write, monkeypatch, arguments):
    unite = FileSet.unite

    def replacing(files, columns):
        os.replace(write("next.csv", "id,n\n7,2\n7,2\n7,1\n"), "a.csv")
        unite(files, columns)

    write("a.csv", ROWS)
    monkeypatch.setattr(FileSet, "unite", replacing)
    ran = cli(*arguments.split())
    assert (ran.code, ran.out, "changed while it was read" in ran.err) == (2, "", True), ran.err
    assert visible_files() == ["a.csv"]


@pytest.mark.parametrize("marker", ["metadata/v1.metadata.json", ".hoodie/hoodie.properties", "_delta_log/0.json"])
@pytest.mark.parametrize(
    "arguments",
    [
        "keys lake",
        "check lake/**/*.parquet",
        "check lake/t/data/a.parquet",
        "dedupe lake/t/data --in-place",
        "load lake/t/data w.duckdb::t --mode append",
        "dedupe a.csv -o lake/t/data/b.parquet",
        "dedupe a.csv -o lake/t/new/",
        "dedupe a.csv -o lake/ --overwrite",
    ],
)
def test_a_tables_folder_is_not_plain_files(cli, write, marker, arguments):
    write("a.csv", ROWS)
    write(f"lake/t/{marker}", "{}")
    pq.write_table(pa.table({"id": [1, 1]}), write("lake/t/data/a.parquet", ""))
    before, ran = visible_files(), cli(*arguments.split())
    assert (ran.code, "reaches into the files of" in ran.err, visible_files()) == (2, True, before), ran.err


def test_a_folder_named_metadata_is_no_table(cli, write):
    write("in/metadata/notes.md", "")
    pq.write_table(pa.table({"id": [1]}), "in/a.parquet")
    assert cli("dedupe", "in").out == "id\n1\n"


def test_data_named_with_an_underscore_is_read_or_pointed_out(cli, write):
    for name in ("_raw.csv", "b.csv", "_SUCCESS", "_stats.json", "_temporary/c.csv"):
        write(f"in/{name}", f"name\n{name}\n")
    ran = cli("dedupe", "in")
    assert ran.out == "name\n_raw.csv\nb.csv\n"
    assert ("Skipped 2 files" in ran.err, "_stats.json" in ran.err, "c.csv" in ran.err) == (True, True, True)


def test_a_name_sorts_before_its_numbered_copies(cli, write):
    names = ["a.csv", "a (2).csv", "a (10).csv", "a-1.csv"]
    for name in names:
        write(f"in/{name}", f"name\n{name}\n")
    assert cli("dedupe", "in").out.splitlines()[1:] == names


def test_the_unpack_limit_is_for_the_whole_run(cli, write, monkeypatch):
    monkeypatch.setattr(spool, "ALWAYS_UNPACKED", 500_000)
    for name in "ab":
        write(f"in/{name}.csv.gz", gzip.compress(b"v\n" + b"x" * 300_000))
    assert cli("check", "in/a.csv.gz").code == 0
    assert "unpack it first" in cli("check", "in").err


@pytest.mark.parametrize(
    "url",
    [
        f"postgresql:/me:{SECRET}@127.0.0.1:1/db::t",
        f"postgresql//me:{SECRET}@127.0.0.1:1/db.csv",
        f"jdbc:postgresql://127.0.0.1:1/db?user=me&password={SECRET}",
        f"://me:{SECRET}@127.0.0.1:1/db::t",
        f"me:{SECRET}@127.0.0.1:1/db::t",
        f"postgres1://me@team:{SECRET}@127.0.0.1:1/db::t",
        f"host=127.0.0.1 password={SECRET}::t",
    ],
)
def test_a_password_in_a_mistyped_url_goes_nowhere(cli, write, url):
    write("a.csv", ROWS)
    for arguments in ("check URL", "dedupe a.csv -o URL", "load a.csv URL --mode append", "undo URL", "undo a.csv URL"):
        ran = cli(*(url if word == "URL" else word for word in arguments.split()), "--json")
        assert (ran.code, SECRET in ran.out + ran.err) == (2, False), ran.err
    with pytest.raises(onerow.InputError) as refusal:
        onerow.check(url)
    assert (SECRET in str(refusal.value), os.listdir()) == (False, ["a.csv"])


@pytest.mark.parametrize("words", [["--blank-values=--"], ["--blank-values", "--"], ["--blank-values", "--,n/a"]])
def test_a_value_may_start_with_dashes(cli, write, words):
    assert cli("dedupe", write("a.csv", "id,n\n--,1\n--,2\n"), *words, "-k", "id").out == "id,n\n--,1\n--,2\n"


@pytest.mark.parametrize("more", [(), ("--sql",)])
def test_control_codes_are_escaped_only_for_a_terminal(cli, write, monkeypatch, more):
    write("a.csv", "id\x1b[2J\n\x1b[2J\n")
    assert "\x1b" in cli("dedupe", "a.csv", *more).out
    for stream in (sys.stdout, sys.stdout.buffer):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    shown = cli("dedupe", "a.csv", *more).out
    assert ("\x1b" in shown, r"id\x1b[2J" in shown) == (False, True)


def acl(user):
    """Read access for the owner and for one more user."""
    entries = [(1, 6, -1), (2, 4, user), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def set_acl(path, value, kind="access"):
    try:
        os.setxattr(path, f"system.posix_acl_{kind}", value)
    except OSError:
        pytest.skip("this disk has no access control lists")


@linux
@pytest.mark.parametrize(
    ("private", "mode", "expected"), [("in/a.csv", 0o600, 0), ("in/a.csv", 0o640, 4), ("in", 0o700, 0)]
)
def test_outputs_are_no_more_readable_than_the_source(write, private, mode, expected):
    write("in/a.csv", ROWS)
    os.chmod(write("replaced.csv", "old"), 0o644)
    os.chmod(private, mode)
    before = os.umask(0o022)
    try:
        onerow.dedupe(
            "in/a.csv", **LATEST, output="out/", partition_by="n", removed="replaced.csv", map="m.csv", id="n"
        )
        onerow.load("in/a.csv", "w.duckdb::t", mode="append")
        onerow.read("w.duckdb::t", output="read.parquet")
    finally:
        os.umask(before)
    written = ["out/n=2/data_0.csv", "replaced.csv", "m.csv", "w.duckdb", "read.parquet"]
    assert [os.stat(name).st_mode & 0o077 for name in written] == [expected << 3] * 5


@linux
def test_a_folders_default_access_list_adds_no_reader(write):
    os.chmod(write("a.csv", ROWS), 0o640)
    os.mkdir("out")
    set_acl("out", acl(4321), "default")
    onerow.dedupe("a.csv", output="out/a.csv")
    assert os.listxattr("out/a.csv") == []


@linux
def test_an_access_list_survives_in_place_and_undo_and_passes_to_outputs(write):
    set_acl(write("a.csv", ROWS), acl(4321))
    onerow.dedupe("a.csv", **LATEST, in_place=True, removed="removed.csv")
    lists = [os.getxattr(name, "system.posix_acl_access") for name in ("a.csv", "removed.csv")]
    onerow.undo("a.csv")
    assert [*lists, os.getxattr("a.csv", "system.posix_acl_access")] == [acl(4321)] * 3


@linux
@pytest.mark.parametrize("link", ["out/archive", "out/n=1"])
def test_overwriting_a_folder_does_not_follow_a_link(cli, write, link):
    write("kept/data_0.csv", "id\n9\n")
    os.mkdir("out")
    os.symlink("../kept", link)
    ran = cli("dedupe", write("a.csv", ROWS), "-o", "out/", "--partition-by", "n", "--overwrite")
    assert (ran.code, Path("kept/data_0.csv").read_text(), len(os.listdir("out"))) == (2, "id\n9\n", 1)


@linux
def test_ctrl_c_waits_for_an_overwritten_folder(write, monkeypatch):
    write("out/data_0.csv", "id,n\n9,9\n")
    monkeypatch.setattr(atomic, "remove_side_files", lambda *_: signal.raise_signal(signal.SIGINT))
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        onerow.dedupe(write("a.csv", ROWS), output="out/", partition_by="n", overwrite=True)
    signal.signal(signal.SIGINT, usual)
    assert visible_files() == ["a.csv", "out/n=1/data_0.csv", "out/n=2/data_0.csv"]


@linux
@pytest.mark.slow
def test_a_killed_overwrite_is_not_read_until_a_rerun_finishes_it(cli, write):
    write("out/data_0.csv", "id,n\n9,9\n")
    arguments = ("dedupe", write("a.csv", ROWS), "-o", "out/", "--partition-by", "n", "--overwrite")
    assert faults.killed_at(3, *arguments)
    assert "has not finished" in cli("check", "out").err
    cli(*arguments)
    assert visible_files() == ["a.csv", "out/n=1/data_0.csv", "out/n=2/data_0.csv"]


@linux
@pytest.mark.parametrize("has_leases", [True, False])
def test_a_file_that_is_open_for_appending_is_not_replaced(write, monkeypatch, has_leases):
    if not has_leases:
        monkeypatch.setattr(writers, "has_writer", lambda _: None)
    with open(write("a.csv", ROWS), "a") as writer:
        with pytest.raises(onerow.InputError, match="open for writing"):
            onerow.dedupe("a.csv", **LATEST, in_place=True, removed="removed.csv")
        writer.write("2,1\n")
    with open("a.csv"):
        onerow.dedupe("a.csv", **LATEST, in_place=True)
    with open("a.csv", "a"), pytest.raises(onerow.InputError, match="open for writing"):
        onerow.undo("a.csv")
    assert (Path("a.csv").read_text(), visible_files()) == ("id,n\n1,2\n2,1\n", ["a.csv"])


@linux
def test_a_row_appended_just_before_the_rename_is_kept(write, monkeypatch):
    def append(path, _):
        with path.open("a") as file:
            file.write("2,1\n")

    monkeypatch.setattr(file_journal.atomic, "remove_side_files", append)
    onerow.dedupe(write("a.csv", ROWS), **LATEST, in_place=True, no_backup=True)
    assert Path("a.csv").read_text() == "id,n\n1,2\n2,1\n"


def test_a_backup_does_not_change_with_a_hard_link(write):
    os.link(write("a.csv", ROWS), "link.csv")
    onerow.dedupe("a.csv", **LATEST, in_place=True)
    write("link.csv", "other\n")
    onerow.undo("a.csv")
    assert Path("a.csv").read_text() == ROWS


def test_a_backup_that_has_gained_rows_is_not_purged(write):
    onerow.dedupe(write("a.csv", ROWS), **LATEST, in_place=True)
    write(".a.csv.onerow/1-0.aside", ROWS + "2,1\n")
    with pytest.raises(onerow.InputError, match="added rows to this backup"):
        onerow.runs("a.csv", purge=True)
