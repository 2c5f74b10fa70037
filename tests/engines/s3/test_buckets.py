import gzip
import io
import json
import os
import random
import subprocess
import sys
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import onerow
from onerow.io.files.object_store.buckets import ObjectReader
from onerow.io.files.parquet import copy
from tests.model.dedupe import dedupe
from tests.support.dedupe_cases import take_path


def rows(source, **options):
    return onerow.dedupe(source, **options).data.to_pylist()


def parquet(table, **settings):
    pq.write_table(table, buffer := io.BytesIO(), **settings)
    return buffer.getvalue()


@pytest.fixture
def fetched(monkeypatch):
    """The size of each request for an object's bytes."""
    sizes, read = [], ObjectReader.read

    def counting(self, size=-1):
        sizes.append(len(data := read(self, size)))
        return data

    monkeypatch.setattr(ObjectReader, "read", counting)
    return sizes


@pytest.mark.parametrize("name", ["a.csv", "a b#1%20.tsv.gz", "a[1].parquet", "a.jsonl", "a.xlsx"])
def test_every_format_goes_out_and_comes_back(s3, name):
    given = [{"id": "a", "zip": "00501"}, {"id": "b", "zip": None}]
    onerow.dedupe(pa.Table.from_pylist(given * 2), output=s3 / name)
    assert s3.names() == [name]
    assert rows(s3 / name) == given
    assert not os.listdir()


@pytest.mark.parametrize("path", ["exact", "by hash"])
def test_a_parquet_folder_gives_the_models_rows(bucket, path, monkeypatch):
    take_path(path, monkeypatch)
    chance = random.Random(1)
    given = [{"id": chance.randrange(40), "at": chance.randrange(5), "n": n} for n in range(150)]
    for part, name in enumerate(["2", "10", "11"]):
        bucket.put(f"in/{name}.parquet", parquet(pa.Table.from_pylist(given[part * 50 :][:50]), row_group_size=25))
    onerow.dedupe(bucket / "in/", key="id", order_by="at", output=bucket / "out.parquet", removed=bucket / "lost/")
    expected = dedupe(given, key=["id"], order_by=["at"])
    assert pq.read_table(io.BytesIO(bucket.get("out.parquet"))).to_pylist() == expected.kept
    assert rows(bucket / "lost") == expected.removed


def test_folders_and_patterns_list_as_on_disk(bucket):
    for key in ["in/day=1/a.csv", "in/day=2/b.csv", "in/_tmp/c.csv", "in/.d.csv", "inner/e.csv"]:
        bucket.put(key, f"name\n{key[-5]}\n")
    both = [{"name": "a", "day": 1}, {"name": "b", "day": 2}]
    assert rows(bucket / "in") == rows(bucket / "in/**/*.csv") == rows(bucket / "in/day=*") == both
    assert rows(bucket / "in/*/b.csv") == both[1:]
    assert rows(bucket / "inn*/*.csv") == [{"name": "e"}]


def test_only_the_needed_columns_and_row_groups_are_fetched(s3, fetched, monkeypatch):
    take_path("by hash", monkeypatch)
    chance = random.Random(1)
    table = pa.table(
        {"id": [*range(500)] * 8, "at": range(4000), "blob": [chance.randbytes(1000) for _ in range(4000)]}
    )
    place = s3.put("a.parquet", stored := parquet(table, row_group_size=500))
    onerow.check(place, key="id")
    assert sum(fetched) < len(stored) / 8
    fetched.clear()
    onerow.dedupe(place, key="id", order_by="at", output="out.parquet")
    assert sum(fetched) < len(stored) / 3
    assert pq.read_table("out.parquet") == table.slice(3500)


def test_whole_row_groups_are_copied(s3, monkeypatch):
    take_path("by hash", monkeypatch)
    monkeypatch.setattr(copy, "LEAST_COPIED_ROWS", 1)
    table = pa.table({"id": range(100)})
    onerow.dedupe(s3.put("a.parquet", parquet(table, row_group_size=50)), key="id", output="out.parquet")
    assert pq.read_table("out.parquet") == table


@pytest.mark.parametrize("requests", [1, 2, 3])
def test_an_object_replaced_during_a_run_stops_it(s3, monkeypatch, requests):
    place, read, seen = s3.put("a.parquet", parquet(pa.table({"id": [1, 1, 2]}))), ObjectReader.read, []

    def replacing(self, size=-1):
        seen.append(size)
        if len(seen) == requests:
            s3.put("a.parquet", parquet(pa.table({"id": [2, 1, 1]})))
        return read(self, size)

    monkeypatch.setattr(ObjectReader, "read", replacing)
    with pytest.raises(onerow.OnerowError, match=r"^s3://\w+/a.parquet: it was replaced while[^\n]*$"):
        onerow.dedupe(place, output=s3 / "out.csv")
    assert s3.names() == ["a.parquet"]


def test_a_folder_is_replaced_only_when_asked(bucket):
    bucket.put("out/data_0.parquet", "id\n9\n")
    bucket.put("out/notes.txt", "mine")
    frame, options = pa.table({"id": [1, 2], "day": [1, 2]}), {"output": bucket / "out/", "partition_by": "day"}
    with pytest.raises(onerow.OnerowError, match="--overwrite"):
        onerow.dedupe(frame, **options)
    onerow.dedupe(frame, overwrite=True, **options)
    assert bucket.names() == ["out/day=1/data_0.parquet", "out/day=2/data_0.parquet", "out/notes.txt"]
    assert rows(bucket / "out/") == frame.to_pylist()


def test_an_upload_cut_short_leaves_the_old_object(s3, monkeypatch):
    place, driver = s3.put("a.csv", "old"), type(s3.store)
    call = driver._call_s3

    async def failing(self, method, *arguments, **settings):
        if method == "upload_part" and settings["PartNumber"] == 2:
            raise ConnectionResetError("reset")
        return await call(self, method, *arguments, **settings)

    monkeypatch.setattr(driver, "_call_s3", failing)
    monkeypatch.setattr(s3.store, "put_file", partial(s3.store.put_file, chunksize=5 << 20))  # the driver is shared
    with pytest.raises(onerow.OnerowError, match="reset"):
        onerow.dedupe(pa.table({"v": [f"{n:01000}" for n in range(12_000)]}), output=place)
    assert s3.get("a.csv") == b"old"


def test_the_source_is_never_written(s3):
    s3.put("in/a.csv", "id\n1\n1\n")
    for source, output in [("in/a.csv", "in/a.csv"), ("in/", "in/b.csv"), ("in/*.csv", "in/b.csv"), ("in/a.csv", "")]:
        with pytest.raises(onerow.OnerowError, match="this is the source"):
            onerow.dedupe(s3 / source, output=s3 / output, overwrite=True)
    with pytest.raises(onerow.OnerowError, match=r"cannot be edited in place.*-o"):
        onerow.dedupe(s3 / "in/", in_place=True)
    assert (s3.names(), s3.get("in/a.csv"), os.listdir()) == (["in/a.csv"], b"id\n1\n1\n", [])


@pytest.mark.parametrize(
    ("format", "marker"),
    [("Delta", "_delta_log/0.json"), ("Iceberg", "metadata/v1.metadata.json"), ("Hudi", ".hoodie/hoodie.properties")],
)
def test_a_table_is_not_taken_for_its_files(bucket, format, marker):
    bucket.put(f"t/{marker}", "{}")
    bucket.put("t/day=1/a.parquet", parquet(pa.table({"id": [1]})))
    for place in ("t/day=1/", "t/**/*.parquet", "t/day=1/a.parquet", ""):
        with pytest.raises(onerow.OnerowError, match=format):
            rows(bucket / place)
    for place in ("t/day=1/", "t/b.csv", ""):
        with pytest.raises(onerow.OnerowError, match=format):
            onerow.dedupe(pa.table({"id": [1]}), output=bucket / place, overwrite=True)


def test_a_landing_folder_is_loaded_once(bucket, fetched):
    def load():
        return onerow.load(bucket / "in/", "wh.duckdb::t", mode="append").inserted

    bucket.put("in/1.csv.gz", gzip.compress(b"id\n1\n"))
    assert load() == 1
    fetched.clear()
    assert (load(), fetched) == (0, [])
    bucket.put("in/2.csv", "id\n2\n")
    assert load() == 1
    bucket.put("in/2.csv", "id\n2\n")
    assert load() == 0
    bucket.put("in/done/2.csv", "id\n2\n")
    bucket.put("in/2.csv", "id\n3\n")
    assert load() == 1
    bucket.put("in/2.csv", "id\n4\n")
    with pytest.raises(onerow.OnerowError, match="has changed"):
        load()
    assert sorted(row["id"] for row in rows("wh.duckdb::t")) == [1, 2, 3]


def test_nightly_snapshots_become_a_history(bucket):
    for day, plan in [(1, "free"), (3, "free"), (2, "paid")]:
        bucket.put(f"nightly/day=2026-01-0{day}/users.csv", f"id,plan\n1,{plan}\n")
        assert onerow.snapshot(bucket / "nightly/", "wh.duckdb::users", key="id", as_of_path=True).rows_in == 1
    onerow.read("wh.duckdb::users", as_of="2026-01-02", output=bucket / "then.csv")
    assert bucket.get("then.csv") == b"id,plan\n1,paid\n"


def test_the_other_commands(s3, cli):
    old, new = s3.put("old.csv", "id,v\n1,a\n2,b\n"), s3.put("new.parquet", parquet(pa.table({"id": [1], "v": ["a"]})))
    assert cli("diff", old, new, "--key", "id", "-o", s3 / "diff.csv", "--json").json["removed"] == 1
    assert cli("diff", new, new, "--key", "id").code == 0
    assert ["id"] in cli("keys", old, "--all", "--json").json["keys"]
    twice = s3.put("twice.csv", "id,v\n1,a\n1,a\n2,b\n")
    assert twice in cli("scan", twice, "--json").json["findings"][0]["fix"]
    assert cli("fingerprint", new, "-o", s3 / "marked.parquet").code == 0
    assert list(rows(s3 / "marked.parquet")[0]) == ["id", "v", "_fingerprint"]
    assert onerow.load(new, "wh.duckdb::new", mode="upsert", key="id").inserted == 1
    s3.put("log/1.jsonl", json.dumps({"database": "d", "table": "t", "type": "insert", "ts": 1, "data": {"id": 1}}))
    onerow.cdc(s3 / "log/", "wh.duckdb::t", key="id", format="maxwell")
    assert rows("wh.duckdb::t") == [{"id": 1}]


def test_errors_are_one_line_with_no_secret(s3, cli, monkeypatch):
    place = s3.put("a.csv", "id\n1\n")
    cases = {
        (s3 / "missing.csv",): "no object",
        ("s3://no-such-bucket/a.csv",): "bucket",
        (place, "-o", "s3://no-such-bucket/a.csv"): "no such bucket",
        (s3.put("bad.parquet", "nonsense"),): "not Parquet",
        (f"s3://id:s3cret@{s3.name}/a.csv",): "no credentials",
        (place, "-o", f"s3://id:s3cret@{s3.name}/a.csv"): "no credentials",
        (place, "-o", f"s3://id:s3cret@{s3.name}/a.csv", "--partition-by", "id"): "no credentials",
        (f"{place}?X-Amz-Signature=s3cret",): "no credentials",
    }
    for arguments, cause in cases.items():
        ran = cli("dedupe", *arguments)
        assert (ran.code, ran.err.count("\n"), cause in ran.err, "s3cret" in ran.err) == (2, 1, True, False), ran.err


@pytest.mark.parametrize(("scheme", "driver", "extra"), [("s3", "s3fs", "s3"), ("gs", "gcsfs", "gcs")])
def test_a_missing_extra_is_named(scheme, driver, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(onerow.OnerowError, match=rf"pip install '\.\[{extra}\]'"):
        rows(f"{scheme}://bucket/a.csv")


@pytest.mark.parametrize(("failure", "code"), [(PermissionError, 2), (ConnectionError, 3)])
def test_a_drivers_failure_is_told_without_its_secrets(s3, cli, monkeypatch, failure, code):
    async def failing(*_, **__):
        raise failure("bad header dummy-s3cret for http://me:s3cret@127.0.0.1/\nand more")

    monkeypatch.setattr(type(s3.store), "_call_s3", failing)
    ran = cli("dedupe", s3 / "a.csv")
    assert (ran.code, ran.err.count("\n"), "s3cret" in ran.err) == (code, 1, False), ran.err


def test_a_process_reads_many_row_groups_in_few_requests_and_ends(s3, fetched):
    table = pa.table({"id": [n // 2 for n in range(240_000)], "at": range(240_000), "v": ["x", "y"] * 120_000})
    place = s3.put("a.parquet", parquet(table, row_group_size=60_000))
    onerow.dedupe(place, key="id", order_by="at", output="here.parquet")
    assert len(fetched) < 50
    command = [sys.executable, "-m", "onerow", "dedupe", place, "--key", "id", "--order-by", "at", "-o", "out.parquet"]
    subprocess.run(command, check=True, timeout=300)
    assert pq.read_table("out.parquet") == pq.read_table("here.parquet") == table.take([*range(1, 240_000, 2)])
