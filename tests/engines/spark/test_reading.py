"""Frames, files and plain tables. These need no Iceberg, and test_connect.py runs them through Spark Connect too."""

import json
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import onerow
from tests.behaviour.test_fingerprint_encoding import VECTORS
from tests.engines.spark.support import LACKING, literal, native, quoted
from tests.model import fingerprint as model
from tests.support.compare import bag
from tests.support.dedupe_cases import counts

ORDERS = {"id": "bigint", "at": "bigint", "v": "text"}
ROWS = [(1, 1, "old"), (1, 2, "${env:HOME}\\'"), (2, None, "only")]


def test_pinned_vectors(spark):
    frames = defaultdict(list)  # one for each set of columns
    for vector in map(json.loads, VECTORS.read_text(encoding="utf-8").splitlines()):
        columns = vector["columns"]
        if not any(found["type"] in LACKING or str(found["value"]).endswith("infinity") for found in columns):
            values = (f"CAST({literal(c['value'])} AS {native(c['type'])}) AS {quoted(c['name'])}" for c in columns)
            query = f"SELECT '{vector['fingerprint']}' AS pinned, {', '.join(values)}"
            frames[tuple((c["name"], c["type"]) for c in columns)].append(query)
    results = [onerow.fingerprint(spark.sql(" UNION ALL ".join(rows)), ignore="pinned") for rows in frames.values()]
    found = [row for result in results for row in result.data.collect()]
    assert [row for row in found if row["pinned"] != row["_fingerprint"]] == []
    assert len(found) >= 38


def test_fingerprints_of_sparks_own_types(spark):
    frame = spark.sql(
        """SELECT map('b', array(named_struct('x y', 1.5D)), 'a', NULL) AS m, INTERVAL '1 00:00:01.5' DAY TO SECOND i,
           TIMESTAMP_NTZ '-0043-03-15 12:00:00' AS early, DATE '+12026-01-02' AS late"""
    )
    entries = [{"key": "a", "value": None}, {"key": "b", "value": [{"x y": 1.5}]}]
    row = {"m": entries, "i": timedelta(1, 1.5), "early": "0044-03-15 (BC) 12:00:00", "late": "12026-01-02"}
    assert onerow.fingerprint(frame).data.select("_fingerprint").first()[0] == model.digest(row)


def test_a_frame_comes_back_as_a_frame_and_its_session_as_it_was(spark):
    frame = spark.sql("SELECT * FROM VALUES (1, map('a', 1, 'b', 2)), (1, map('b', 2, 'a', 1)), (1, NULL) t(id, m)")
    result = onerow.dedupe(frame)
    assert (type(result.data), result.data.dtypes, result.removed) == (type(frame), frame.dtypes, 1)
    assert sorted(result.data.collect(), key=lambda row: row.m is None) == [(1, {"a": 1, "b": 2}), (1, None)]
    assert spark.conf.get("spark.sql.session.timeZone") == "Asia/Tokyo"
    assert spark.sql("SHOW VIEWS IN spark_catalog.default").collect() == []


def test_collect_unites_lists_of_any_item(spark):
    rows = "(1, 1, array('b'), array(map('k', 2))), (1, 2, array('b', 'a'), array(map('k', NULL), map('k', 2)))"
    frame = spark.sql(f"SELECT * FROM VALUES {rows} t(id, at, tags, maps)")
    result = onerow.dedupe(frame, key="id", order_by="at", collect="tags,maps")
    assert result.data.collect() == [(1, 2, ["a", "b"], [{"k": 2}, {"k": None}])]


def test_a_plain_table_is_read_and_copied_but_never_changed(plain, spark):
    source = plain.create("t", ORDERS, ROWS)
    options = {"key": "id", "order_by": "at"}
    onerow.dedupe("T", output="clean", connection=spark, blank_values="${env:HOME}\\'", **options)
    assert sorted(plain.sql("SELECT * FROM clean")) == ROWS[1:]
    with pytest.raises(onerow.InputError, match="it is a plain parquet table"):
        onerow.dedupe(source, in_place=True, **options)
    with pytest.raises(onerow.InputError, match="it is a plain parquet table"):
        onerow.load(source, plain.at("clean"), mode="append")
    with pytest.raises(onerow.InputError, match="would make it a plain parquet table"):
        onerow.load(source, plain.at("new"), mode="append")
    assert (plain.tables(), len(plain.rows("t")), len(plain.rows("clean"))) == (["clean", "t"], 3, 2)


def test_users_text_stays_text(plain):
    source = plain.create("t", ORDERS, ROWS)
    assert onerow.check(source, key="v", blank_values=ROWS[1][2]).blank_keys == 1


def test_every_kind_of_value_goes_there_and_back(plain):
    rows = {
        "id": [1, 2],
        "a.b`": ['a,"b"\r\n\\N', None],
        "float": [float("-inf"), None],
        "decimal": [Decimal("1.50"), None],
        "day": [date(2026, 1, 2), None],
        "stamp": [datetime(2026, 1, 2, 3, 4, 5, 6), None],
        "instant": [datetime(2026, 1, 2, 3, 4, 5, 6, UTC), None],
        "bytes": [b"\0\xff", None],
        "nested": [[{"x, y": 1, "z": ["a", None]}], None],
    }
    onerow.dedupe(pa.table(rows), output=plain.at("t"))
    assert onerow.read(plain.at("t")).data.sort_by("id").to_pydict() == rows
    with pytest.raises(onerow.InputError, match="nanoseconds"):
        onerow.dedupe(pa.table({"at": pa.array([1001], pa.timestamp("ns"))}), output=plain.at("u"))


def test_bytes_that_are_not_text_are_quoted_and_never_changed(spark, tmp_path):
    frame = spark.sql("SELECT * FROM VALUES (X'FF', 1), (X'FF', 2), (X'FE', 1) t(id, at)")
    assert [group.key for group in onerow.check(frame, key="id").samples] == [{"id": "\\xff"}]
    with pytest.raises(onerow.InputError, match="nothing says which to keep"):
        onerow.dedupe(frame, key="id")
    with pytest.raises(onerow.InputError, match="id holds bytes that are not UTF-8"):
        onerow.dedupe(frame.selectExpr("CAST(id AS string) AS id"), output=tmp_path / "out.parquet")
    assert not (tmp_path / "out.parquet").exists()


def test_the_cluster_reads_and_writes_files(plain, tmp_path, cli):
    for zone, version in (("00501", 1), ("00502", 2)):
        (tmp_path / f"in/zip={zone}").mkdir(parents=True)
        pq.write_table(pa.table({"id": [1, version + 1], "at": [version] * 2}), tmp_path / f"in/zip={zone}/a.parquet")
    command = ("dedupe", "in/", "--engine", plain.address, "--key", "id", "--order-by", "at", "-o", "out/")
    assert cli(*command, "--json").json["removed"] == 1
    expected = [(1, 2, "00502"), (2, 1, "00501"), (3, 2, "00502")]
    assert sorted(tuple(row.values()) for row in pq.read_table(tmp_path / "out").to_pylist()) == expected
    again = cli(*command, "--removed", "lost/")
    assert (again.code, "Name a new folder" in again.err, (tmp_path / "lost").exists()) == (2, True, False)


@pytest.mark.parametrize("more", [{}, {"blank_keys": "merge", "ignore": "v"}, {"where": "FALSE"}])
def test_one_pass_counts_as_it_writes(plain, tmp_path, monkeypatch, more):
    rows = [(1, 1, "old"), (1, 2, "a"), (1, 2, "b"), (1, 2, "b"), (None, 1, "x"), (None, 1, "x"), (None, 2, "y")]
    rows += [(2, 1, "a"), (2, 1, "b"), (2, 2, "c"), (2, 2, "c"), (3, None, None), (3, None, "a"), (3, None, "b")]
    rows = [dict(zip(ORDERS, row, strict=True)) for row in rows]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "in.parquet")
    options = {"key": "id", "order_by": "at", **more}
    expected = onerow.dedupe(tmp_path / "in.parquet", **options)
    monkeypatch.delattr("onerow.backends.base.Engine.one")  # no count may cost a pass of its own
    result = onerow.dedupe(tmp_path / "in.parquet", engine=plain.address, output=f"{tmp_path}/out/", **options)
    assert counts(result) == counts(expected)
    assert bag(pq.read_table(tmp_path / "out").to_pylist()) == bag(expected.data.to_pylist())


def test_null_within_a_list_or_a_struct_breaks_a_tie_as_on_every_engine(plain, tmp_path):
    pairs = [({"a": 1}, {"a": None}), ({"a": 1, "b": None}, {"a": None, "b": 1})]
    rows = [{"id": key, "at": 1, "s": value, "l": None} for key, pair in enumerate(pairs) for value in pair]
    pairs = [([1, 2], [1, None]), ([1], [1, None]), (None, [])]
    rows += [{"id": key, "at": 1, "s": None, "l": value} for key, pair in enumerate(pairs, 2) for value in pair]
    pq.write_table(table := pa.Table.from_pylist(rows), tmp_path / "in.parquet")
    options = {"key": "id", "order_by": "at"}
    result = onerow.dedupe(tmp_path / "in.parquet", engine=plain.address, output=f"{tmp_path}/out/", **options)
    assert (result.ties, bag(pq.read_table(tmp_path / "out").to_pylist())) == (5, bag(table.to_pylist()[1::2]))


def test_one_pass_reads_text_as_the_embedded_engine_does(plain, tmp_path):
    (path := tmp_path / "in.csv").write_text("id,at,v\nA,90,1\na,100,2\nb,7,3\nb,7.0,4\n ,1,5\n ,1,5\n ,1,6\n")
    options = {"key": "id", "order_by": "at", "normalize": "case"}
    expected = onerow.dedupe(path, output=tmp_path / "embedded.parquet", **options)
    result = onerow.dedupe(path, engine=plain.address, output=f"{tmp_path}/out/", **options)
    assert (counts(result), result.ties, result.blank_keys) == (counts(expected), 1, 3)
    ours, theirs = (pq.read_table(tmp_path / name).to_pylist() for name in ("out", "embedded.parquet"))
    assert bag(ours) == bag(theirs)


TYPED_CSV = """id,zip,price,ratio,day,at,instant,flag,long,impossible
1,00501,1.10,0.30000000000000004,2026-01-31,2026-01-31T01:02:03.123456,2026-01-31T01:00:00+02:00,true,99999999999999999999,2026-02-30
2,10001,-3,1e-07,,2026-02-01 04:05,2026-01-31 01:00:00Z,false,1,2026-02-01
"""


def test_csv_earns_the_types_that_it_does_on_the_embedded_engine(plain, tmp_path):
    (path := tmp_path / "in.csv").write_text(TYPED_CSV)
    onerow.dedupe(path, output=tmp_path / "embedded.parquet", key="id", order_by="at")
    onerow.dedupe(path, engine=plain.address, output=f"{tmp_path}/out/", key="id", order_by="at")
    query = "SELECT CAST(COLUMNS(*) AS TEXT), typeof(COLUMNS(*)) FROM read_parquet(?) ORDER BY 1"
    ours, theirs = (duckdb.execute(query, [f"{tmp_path}/{at}.parquet"]).fetchall() for at in ("out/*", "embedded"))
    assert ours == theirs


def test_times_that_stand_for_never_pass_through_the_cluster(plain, tmp_path):
    ends = [datetime(1, 1, 1), datetime(9999, 12, 31, 23, 59, 59, 999999)]
    table = pa.table(
        {"day": [at.date() for at in ends], "at": ends, "instant": [at.replace(tzinfo=UTC) for at in ends]}
    )
    pq.write_table(table, tmp_path / "in.parquet")
    onerow.dedupe(tmp_path / "in.parquet", engine=plain.address, output=f"{tmp_path}/out/")
    assert pq.read_table(tmp_path / "out").sort_by("day") == table


def test_a_broken_file_stops_the_run_on_a_cluster_that_would_skip_it(plain, tmp_path):
    (tmp_path / "in").mkdir()
    pq.write_table(pa.table({"id": [1, 1]}), tmp_path / "in/a.parquet")
    (tmp_path / "in/b.parquet").write_bytes((tmp_path / "in/a.parquet").read_bytes()[:-9])
    plain.spark.conf.set("spark.sql.files.ignoreCorruptFiles", "true")
    try:
        with pytest.raises(onerow.InputError, match=r"b\.parquet"):
            onerow.dedupe(tmp_path / "in", engine=plain.address, output=f"{tmp_path}/out/")
    finally:
        plain.spark.conf.unset("spark.sql.files.ignoreCorruptFiles")


def test_one_pass_sizes_its_shuffle_unless_the_user_has(plain, tmp_path, monkeypatch):
    if plain.address.startswith("sc:"):
        pytest.skip("Spark Connect does not tell the size of files")
    from onerow.backends.spark.files import Folder

    pq.write_table(pa.table({"id": [1, 1, 2], "at": [1, 2, 1]}), tmp_path / "in.parquet")
    conf, name, write, used = plain.spark.conf, "spark.sql.shuffle.partitions", Folder.write, []
    monkeypatch.setattr(Folder, "write", lambda *given: (used.append(conf.get(name)), write(*given)))
    options, users = {"engine": plain.address, "key": "id", "order_by": "at"}, conf.get(name)
    onerow.dedupe(tmp_path / "in.parquet", output=f"{tmp_path}/set/", **options)
    conf.unset(name)
    try:
        onerow.dedupe(tmp_path / "in.parquet", output=f"{tmp_path}/unset/", **options)
        assert conf.get(name, None) is None
    finally:
        conf.set(name, users)
    assert used == [users, str(plain.spark.sparkContext.defaultParallelism)]
    assert bag(pq.read_table(tmp_path / "unset").to_pylist()) == bag([{"id": 1, "at": 2}, {"id": 2, "at": 1}])


def test_csv_on_the_cluster_stays_as_typed_or_is_refused(plain, tmp_path):
    path = tmp_path / "in.csv"
    path.write_text('id,at,v\n007,90,a\n007,100,"b\n""c"" "\n7,1,\n')
    kept = onerow.dedupe(path, engine=plain.address, key="id", order_by="at").data.collect()
    expected = [{"id": "007", "at": "100", "v": 'b\n"c" '}, {"id": "7", "at": "1", "v": None}]
    assert bag(row.asDict() for row in kept) == bag(expected)
    for text, cause in ((b"a,b\n1,2\n3\n", "(?i)malformed"), (b"a\n\xe9\n", "--encoding")):
        path.write_bytes(text)
        with pytest.raises(onerow.InputError, match=cause):
            onerow.check(path, engine=plain.address)


def test_what_spark_cannot_do_is_said(plain):
    source = plain.create("t", ORDERS, ROWS)
    with pytest.raises(onerow.InputError, match="no Unicode normal forms"):
        onerow.check(source, key="v", normalize="unicode")
    with pytest.raises(onerow.InputError, match="Did you mean 't'"):
        onerow.check(plain.at("tt"))


def test_spark_reads_a_short_file_from_the_embedded_engine(spark, tmp_path):
    (tmp_path / "in.csv").write_text("id,v\n" + "".join(f"{n},{n % 3 or ''}\n" for n in range(100)))
    onerow.dedupe(tmp_path / "in.csv", output=tmp_path / "out.parquet")
    rows = spark.read.parquet(str(tmp_path / "out.parquet")).collect()
    assert list(map(tuple, rows)) == [(n, n % 3 or None) for n in range(100)]
