"""`dedupe --in-place`, `undo` and `runs` on files and folders."""

import gzip
import json
from itertools import count

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import onerow
from tests.model import dedupe as model
from tests.support import faults
from tests.support.compare import listed
from tests.support.dedupe_cases import PATHS, counts, expected_counts, take_path, typed_case

RULE = {"key": "id", "order_by": "n", "in_place": True}
FLAGS = ("--key", "id", "--order-by", "n", "--in-place")
BEFORE = {"1.csv": b"id,n\n1,1\n2,1\n", "2.csv": b"id,n\n3,1\n", "3.csv": b"id,n\n1,2\n2,0\n"}
AFTER = BEFORE | {"1.csv": b"id,n\n2,1\n", "3.csv": b"id,n\n1,2\n"}


def folder_of(path, files=BEFORE):
    path.mkdir()
    for name, data in files.items():
        (path / name).write_bytes(data)
    return path


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_agrees_with_the_model(tmp_path, monkeypatch, seed):
    take_path(PATHS[seed % len(PATHS)], monkeypatch)
    table, options = typed_case(seed)
    options["order_by"] = [*options.get("order_by", ()), *[":row"] * ("batch_col" not in options)] or None
    options = {name: value for name, value in options.items() if value}
    folder, paths = folder_of(tmp_path / "d", {}), []
    for start in range(0, len(table), 9):
        pq.write_table(table[start : start + 9], path := folder / f"{start}.parquet")
        paths.append(path)
    before, expected = contents(folder), model.dedupe(table.to_pylist(), **options)
    assert counts(onerow.dedupe(folder, in_place=True, **options)) == expected_counts(expected)
    assert listed(row for path in paths for row in pq.read_table(path).to_pylist()) == listed(expected.kept)
    assert onerow.dedupe(folder, in_place=True, **options).removed == 0
    if expected.removed:
        onerow.undo(folder)
    assert contents(folder) == before


@pytest.mark.parametrize("path", ["exact", "by hash"])
@pytest.mark.parametrize(
    ("name", "text", "dropped", "encoding"),
    [
        ("a.csv", '\ufeffid;n;v\r\n1;1;"x"\r\n"2";1;""\r\n1;2;1,50', '1;1;"x"\r\n', None),
        ("a.csv", 'Report\n\nid,n,v\n2,1,"a\nb"\n\n1,1,"c\r\nd\n"\n,,\n1,2,e\n', '1,1,"c\r\nd\n"\n', None),
        ("a.tsv", "id\tn\n\xe9\t1\n\xe9\t2\n", "\xe9\t1\n", "cp1252"),
        ("a.csv", "id,n\n\u4e00,1\n\u4e00,2\n", "\u4e00,1\n", "utf-16"),
        ("a.csv.gz", "id,n\n1,2\n1,1\n", "1,1\n", None),
        ("a.jsonl", '{"id":1,"n":1}\n{"n":2,  "id":1,"x":1.50}\n', '{"id":1,"n":1}\n', None),
        ("a.json", '[\n {"id":1,\n"n":2},\n {"id":2,"n":"3"},\n {"id":1,"n":1}\n]\n', ',\n {"id":1,"n":1}', None),
    ],
)
def test_only_the_dropped_rows_text_goes(tmp_path, monkeypatch, path, name, text, dropped, encoding):
    take_path(path, monkeypatch)
    pack, unpack = (gzip.compress, gzip.decompress) if name.endswith(".gz") else (bytes, bytes)
    (file := tmp_path / name).write_bytes(before := pack(text.encode(encoding or "utf-8")))
    onerow.dedupe(file, encoding=encoding, **RULE)
    assert unpack(file.read_bytes()) == text.replace(dropped, "").encode(encoding or "utf-8")
    assert [onerow.undo(file).restored for _ in range(2)] == [1, 0]
    assert file.read_bytes() == before


def test_files_keep_their_own_columns_and_readers_see_only_data(tmp_path):
    folder = tmp_path / "d"
    for day, columns in ((1, {"id": [1, 2], "n": [1, 1]}), (2, {"id": [1], "n": [2], "more": ["x"]})):
        (folder / f"day={day}").mkdir(parents=True)
        pq.write_table(pa.table(columns), folder / f"day={day}" / "p.parquet", compression="zstd")
    dirty, clean = sorted(folder.rglob("*.parquet"))
    dirty.chmod(0o640)
    untouched = clean.stat().st_ino
    assert onerow.dedupe(folder, **RULE).files_rewritten == 1
    assert pq.ParquetFile(dirty).read().to_pylist() == [{"id": 2, "n": 1}]
    assert pq.read_metadata(dirty).row_group(0).column(0).compression == "ZSTD"
    assert (clean.stat().st_ino, dirty.stat().st_mode & 0o777) == (untouched, 0o640)
    assert duckdb.sql(f"SELECT count(*) FROM '{tmp_path}/**/*.parquet'").fetchall() == [(2,)]
    assert pl.scan_parquet(folder, extra_columns="ignore").collect().height == 2
    assert (tmp_path / ".d.onerow").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("key", ["id", "code", "id,code"])
@pytest.mark.parametrize("last", [(8, 2, "new"), (8, 1, "v"), (8, 1, "tied"), (None, 1, "v")])
def test_of_a_clean_file_only_key_and_order_are_read(tmp_path, monkeypatch, key, last):
    take_path("by hash", monkeypatch)
    folder = folder_of(tmp_path / "d", {})
    # The warnings look at a source's first rows.
    files = [[(n, 1, "v") for n in range(10, 9000)], [(1, 1, "v"), (2, 1, "v")], [(last[0], 1, "v"), last]]
    for number, rows in enumerate(files):
        records = [{"v": v, "id": id, "code": id and f"c{id}", "n": n} for id, n, v in rows]
        schema = pa.schema({"v": pa.string(), "id": pa.int64(), "code": pa.string(), "n": pa.int64()})
        pq.write_table(pa.Table.from_pylist(records, schema), folder / f"{number}.parquet")
    clean, dirty = folder / "1.parquet", folder / "2.parquet"
    chunk = pq.read_metadata(clean).row_group(0).column(0)
    with clean.open("r+b") as file:  # so that reading its other column fails
        file.seek(chunk.dictionary_page_offset)
        file.write(b"\xff" * chunk.total_compressed_size)
    old = dirty.stat().st_ino
    assert onerow.dedupe(folder, **RULE | {"key": key}).files_rewritten == 1
    assert pq.read_table(dirty, columns=["id", "n", "v"]).to_pylist() == [
        dict(zip(("id", "n", "v"), last, strict=True))
    ]
    assert [path.stat().st_ino for path in tmp_path.rglob("*.aside")] == [old]


def test_where_removed_dry_run_and_purge(tmp_path, cli):
    folder = folder_of(tmp_path / "d")
    assert cli("dedupe", "d", *FLAGS, "--dry-run", "--json").json["files_rewritten"] == 2
    assert [path.name for path in tmp_path.iterdir()] == ["d"]
    cli("dedupe", "d/*.csv", *FLAGS, "--where", "id = 1", "--removed", "gone.csv")
    assert contents(folder) == BEFORE | {"1.csv": AFTER["1.csv"]}
    assert (tmp_path / "gone.csv").read_text() == "id,n\n1,1\n"
    assert cli("runs", "d", "--purge", "--json").json["purged"] == [1]
    cli("dedupe", "d", *FLAGS, "--no-backup")
    assert (contents(folder), list(tmp_path.rglob("*.aside"))) == (AFTER, [])
    assert [cli("undo", "d", run).code for run in "12x"] == [2, 2, 2]


def test_refusals_change_nothing(tmp_path):
    folder = folder_of(tmp_path / "d")
    with pytest.raises(onerow.InputError, match="--order-by :row"):
        onerow.dedupe(folder, key="id", in_place=True)
    (folder / "latest.csv").symlink_to("2.csv")
    with pytest.raises(onerow.InputError, match="here twice"):
        onerow.dedupe(folder, **RULE)
    (folder / "latest.csv").unlink()
    (folder / "_delta_log").mkdir()
    with pytest.raises(onerow.InputError, match=r"(?i)delta|no such table"):
        onerow.dedupe(folder, **RULE)
    assert contents(folder) == BEFORE


def test_undo_refuses_a_changed_file_and_a_newer_format(tmp_path):
    folder = folder_of(tmp_path / "d")
    onerow.dedupe(folder, **RULE)
    (folder / "3.csv").write_bytes(changed := AFTER["3.csv"] + b"9,9\n")
    with pytest.raises(onerow.InputError, match="changed or gone"):
        onerow.undo(folder)
    assert contents(folder) == AFTER | {"3.csv": changed}
    (tmp_path / ".d.onerow" / "2.journal").write_text(json.dumps({"format": 2}))
    with pytest.raises(onerow.InputError, match="Upgrade onerow"):
        onerow.runs(folder)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["dedupe", "undo"])
def test_kill_at_every_step(tmp_path, command):
    numbers = count()

    def prepare():
        folder = folder_of(tmp_path / f"d{next(numbers)}")
        if command == "dedupe":
            return command, folder, *FLAGS
        onerow.dedupe(folder, **RULE)
        return command, folder

    for _, folder, *_ in faults.every_kill(prepare):
        assert all(contents(folder)[name] in (BEFORE[name], AFTER[name]) for name in BEFORE)
        if command == "dedupe":
            onerow.dedupe(folder, **RULE)
            assert contents(folder) == AFTER
        onerow.undo(folder)
        assert contents(folder) == BEFORE


def test_a_killed_run_is_not_finished_once_a_survivor_has_gone(tmp_path):
    folder = folder_of(tmp_path / "d")
    assert faults.killed_at(2, "dedupe", folder, *FLAGS)
    (folder / "3.csv").unlink()
    onerow.dedupe(folder, **RULE)
    assert (folder / "1.csv").read_bytes() == BEFORE["1.csv"]


def test_full_disk(tmp_path):
    files = BEFORE | {"4.csv": b"id,n\n1,0\n" + b"".join(b"%d,1\n" % key for key in range(10, 9000))}
    folder = folder_of(tmp_path / "d", files)
    done = faults.on_full_disk(10_000, "dedupe", folder, *FLAGS)
    assert (done.returncode, "Traceback" in done.stderr, contents(folder)) == (3, False, files)
    assert not list(tmp_path.rglob("*.new"))


def test_a_row_appended_during_the_run_is_not_lost(tmp_path):
    folder = folder_of(tmp_path / "d")
    process = faults.paused_at(1, "dedupe", folder, *FLAGS)
    with (folder / "3.csv").open("ab") as file:
        file.write(b"9,9\n")
    assert "another program changed it" in process.communicate()[1]
    onerow.dedupe(folder, **RULE)
    assert contents(folder) == AFTER | {"3.csv": AFTER["3.csv"] + b"9,9\n"}


def test_a_run_whose_survivor_goes_meanwhile_puts_its_files_back(tmp_path):
    folder = folder_of(tmp_path / "d", {"1.csv": b"id,n\n1,1\n", "2.csv": b"id,n\n1,2\n"})
    process = faults.paused_at(2, "dedupe", folder, *FLAGS)
    (folder / "2.csv").unlink()
    assert "another program changed it" in process.communicate()[1]
    assert contents(folder) == {"1.csv": b"id,n\n1,1\n"}


def test_two_runs_at_once_end_as_one(tmp_path):
    folder = folder_of(tmp_path / "d")
    first = faults.paused_at(2, "dedupe", folder, *FLAGS)
    second = faults.started("dedupe", folder, *FLAGS, "--keep", "first")
    for process in (first, second):
        process.communicate()
    assert (first.returncode, second.returncode, contents(folder)) == (0, 0, AFTER)
