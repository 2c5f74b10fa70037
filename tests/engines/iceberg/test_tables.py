"""Tables as other programs write them, and what a run reads and rewrites."""

import math
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import types
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record

import onerow
from tests.support.compare import bag

UPSERT = {"mode": "upsert", "key": "id", "order_by": "at"}
IN_PLACE = {"key": "id", "order_by": "at", "in_place": True}


def frame(*rows):
    schema = pa.schema({"id": pa.int64(), "v": pa.string(), "at": pa.int64()})
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)


def created(db, *appends, partition_by=(), **properties):
    table = db.catalog.create_table("default.t", appends[0].schema, properties=properties)
    with table.update_spec() as spec:
        for name, transform in partition_by:
            spec.add_field(name, transform)
    for rows in appends:
        table.append(rows)
    return table


def stored(db, name="t"):
    return sorted(tuple(row.values()) for row in db.rows(name))


def files(db):
    return {task.file.file_path for task in db.table("t").scan().plan_files()}


def read(db):
    return onerow.read(db.at("t")).data.to_pylist()


@pytest.mark.parametrize("version", ["1", "2"])
def test_an_upsert_is_one_snapshot_that_opens_and_rewrites_only_the_files_it_must(db, version):
    table = created(db, frame((1, "a", 1), (2, "a", 1)), **{"format-version": version})
    changed = files(db)
    table.append(frame((11, "a", 1), (12, "a", 1)))
    onerow.load(frame((21, "a", 1)), db.at("t"), **UPSERT)
    kept = {(path := Path(url.removeprefix("file://"))): path.read_bytes() for url in files(db) - changed}
    for path in kept:
        path.write_bytes(b"unreadable")
    onerow.load(frame((2, "b", 2), (3, "b", 2)), db.at("t"))
    for path, contents in kept.items():
        path.write_bytes(contents)
    assert (len(db.table("t").snapshots()), len(files(db)), changed & files(db)) == (4, 3, set())
    assert stored(db) == [(1, "a", 1), (2, "b", 2), (3, "b", 2), (11, "a", 1), (12, "a", 1), (21, "a", 1)]


def test_columns_are_read_by_id(db):
    rows = pa.table(
        {"id": pa.array([1, 1], pa.int32()), "at": [1, 2], "a": ["a", "a"], "b": ["b", "b"], "c": ["c"] * 2}
    )
    table = created(db, rows, rows.slice(0, 1))
    with table.update_schema() as schema:
        schema.rename_column("a", "file_index").update_column("id", types.LongType()).delete_column("c")
    with table.update_schema() as schema:
        schema.rename_column("b", "a").add_column("c", types.StringType())
    onerow.dedupe(db.at("t"), **IN_PLACE)
    onerow.load(pa.table({"id": [2**40], "at": [1]}), db.at("t"), **UPSERT)
    onerow.load(pa.table({"id": [1], "at": [3]}), db.at("t"))
    assert stored(db) == [(1, 3, "a", "b", None), (2**40, 1, None, None, None)]


def test_a_new_or_promoted_column_rewrites_nothing_and_undo_takes_it_back(db):
    before = created(db, pa.table({"id": pa.array([1], pa.int32()), "v": [7]})).schema()
    old = files(db)
    onerow.load(pa.table({"id": [2**40], "v": [8], "new": ["x"]}), db.at("t"), mode="append")
    assert (old < files(db), stored(db)) == (True, [(1, 7, None), (2**40, 8, "x")])
    assert [field.field_id for field in db.table("t").schema().fields] == [1, 2, 3]
    onerow.undo(db.at("t"))
    assert (stored(db), db.table("t").schema().as_arrow().types) == ([(1, 7)], before.as_arrow().types)


@pytest.mark.parametrize(
    ("values", "transform"),
    [
        ([datetime(1969, 12, 31, 23, tzinfo=UTC), datetime(2026, 1, 1, tzinfo=UTC)], "day"),
        ([date(1969, 12, 31), date(2026, 1, 1)], "month"),
        ([datetime(1969, 12, 31, 23), datetime(2026, 1, 1)], "identity"),
        ([Decimal("1.50"), Decimal("-2.25")], "identity"),
        ([uuid.UUID(int=1), uuid.UUID(int=2**127)], "bucket[4]"),
        (["", "Zürich/a b%20?*"], "identity"),
        (["", "Zürich"], "truncate[2]"),
        ([True, False], "identity"),
    ],
)
def test_hidden_and_evolved_partitioning(db, values, transform):
    rows = pa.table({"id": [1, 2, 3] * 2, "at": [1, 1, 1, 2, 2, 2], "p": [*values, None] * 2})
    table = created(db, rows)
    with table.update_spec() as spec:
        spec.add_field("p", transform)
    onerow.dedupe(db.at("t"), **IN_PLACE)
    onerow.load(rows.slice(3).set_column(1, "at", [[3] * 3]), db.at("t"), **UPSERT)
    assert stored(db) == [(number, 3, value) for number, value in enumerate([*values, None], 1)]
    parts = {task.file.partition[0] for task in table.refresh().scan().plan_files()}
    apply = table.spec().fields[0].transform.transform(table.schema().find_type("p"))
    assert len(parts) == 3 if transform == "identity" else parts == {None, *map(apply, values)}


def test_a_nan_partition_keeps_its_rows(db):
    created(db, pa.table({"id": [1], "p": [1.5]}), partition_by=[("p", "identity")])
    onerow.load(pa.table({"id": [2], "p": [math.nan]}), db.at("t"), mode="append")
    assert bag(read(db)) == [{"id": 1, "p": 1.5}, {"id": 2, "p": "NaN"}]
    onerow.load(pa.table({"id": [2], "p": [2.5]}), db.at("t"), mode="upsert", key="id")
    assert stored(db) == [(1, 1.5), (2, 2.5)]


def test_added_files_are_read_through_the_name_mapping(db, tmp_path):
    pq.write_table(frame((1, "a", 1), (1, "b", 2)), path := tmp_path / "[added].parquet")
    table = db.catalog.create_table("default.t", frame().schema)
    table.add_files([str(path)])
    with table.update_schema() as schema:
        schema.rename_column("v", "w")
    onerow.dedupe(db.at("t"), **IN_PLACE)
    assert (db.rows("t"), path.exists()) == ([{"id": 1, "w": "b", "at": 2}], True)


def test_a_migrated_hive_file_gets_its_partitions_value(db, tmp_path):
    table = created(db, pa.table({"id": [1], "day": [date(2026, 1, 1)]}), partition_by=[("day", "identity")])
    table.transaction().set_properties(
        {"schema.name-mapping.default": table.schema().name_mapping.model_dump_json()}
    ).commit_transaction()
    pq.write_table(pa.table({"id": [2]}), path := tmp_path / "hive.parquet")
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as snapshot:
        snapshot.append_data_file(data_file(path, partition=Record(3)))
    assert bag(read(db)) == [{"day": date(1970, 1, 4), "id": 2}, {"day": date(2026, 1, 1), "id": 1}]
    again = pa.table({"id": [2], "day": [date(1970, 1, 4)]})
    assert onerow.load(again, db.at("t"), mode="distinct", key="day").inserted == 0


def data_file(path, **facts):
    plain = {"content": DataFileContent.DATA, "file_format": FileFormat.PARQUET, "partition": Record()}
    return DataFile.from_args(file_path=str(path), record_count=1, file_size_in_bytes=1, **plain | facts)


@pytest.mark.parametrize(
    ("facts", "refusal"),
    [
        ({"content": DataFileContent.EQUALITY_DELETES, "equality_ids": [1]}, "equality delete files"),
        ({"file_format": FileFormat.AVRO}, "AVRO files"),
    ],
)
def test_files_that_cannot_be_read_are_refused(db, tmp_path, facts, refusal):
    table = created(db, frame((1, "a", 1)))
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as snapshot:
        snapshot.append_data_file(data_file(tmp_path / "other", **facts))
    with pytest.raises(onerow.InputError, match=refusal):
        read(db)


def test_required_and_identifier_fields(db):
    inner = types.StructType(types.NestedField(4, "x", types.LongType(), required=True))
    fields = [("id", types.LongType(), True), ("v", types.StringType(), True), ("s", inner, False)]
    schema = Schema(*(types.NestedField(at, *field) for at, field in enumerate(fields, 1)), identifier_field_ids=[1])
    db.catalog.create_table("default.t", schema)
    rows = [{"id": 1, "v": "a", "s": None}, {"id": 1, "v": "b", "s": {"x": 1}}]
    onerow.load(pa.Table.from_pylist([row | {"new": 1} for row in rows]), db.at("t"), mode="append")
    for broken in ({"v": None}, {"s": {"x": None}}):
        with pytest.raises(onerow.InputError, match="Nothing was written"):
            onerow.load(pa.Table.from_pylist([rows[1], rows[1] | broken]), db.at("t"), mode="append")
    assert (db.table("t").schema().identifier_field_names(), read(db)) == ({"id"}, [row | {"new": 1} for row in rows])
    assert [(table.key, bool(table)) for table in onerow.check(db.at("default.*")).tables] == [(["id"], False)]


def test_every_type_survives_a_rewrite(db):
    row = {"u": uuid.UUID(int=7), "t": time(1, 2, 3, 4), "d": Decimal("1.50"), "b": b"\0\xff", "l": [{"a": 1}, None]}
    rows = pa.Table.from_pylist([row, dict.fromkeys(row), row | {"l": []}, row])
    rows = rows.append_column(
        "m", pa.array([[("k", {"a": 1})], None, [], [("k", {"a": 1})]], pa.map_(pa.string(), rows["l"].type.value_type))
    )
    onerow.load(rows, db.at("t"), mode="append")
    assert [str(field.field_type) for field in db.table("t").schema().fields[:2]] == ["uuid", "time"]
    onerow.dedupe(db.at("t"), in_place=True)
    assert sorted(map(str, read(db))) == sorted(map(str, rows.slice(0, 3).to_pylist()))


def test_namespaces_queries_and_a_callers_catalog(db, cli):
    onerow.load(frame((1, "a", 1), (1, "a", 1)), "sales.eu.Orders", mode="append", connection=db.catalog)
    onerow.dedupe(db.at("SALES.eu.orders"), output=db.at("sales.clean"))
    assert cli("read", db.address, "--query", "SELECT count(*) AS n FROM sales.clean").out.split() == ["n", "1"]
    assert cli("read", db.address, "--query", 'SELECT count(*) AS n FROM "sales.eu".orders').out.split() == ["n", "2"]
    scanned = {table["name"]: table["duplicates"] for table in cli("scan", db.address, "--json").json["tables"]}
    assert scanned == {'"sales.eu".Orders': 1, "sales.clean": 0}


@pytest.mark.parametrize(
    ("arguments", "refusal"),
    [
        (["read", "iceberg://lak::t"], "Did you mean 'lake'"),
        (["read", "iceberg://lake::tt"], "no such table"),
        (["read", "lake/default/t/data"], "iceberg://"),
        (["dedupe", "iceberg://lake::t", "-o", 'iceberg://lake::"../a"'], "Choose another"),
        (["dedupe", "iceberg://lake::t", "--view", "w"], "view"),
        (["dedupe", "iceberg://lake::t", "--key", "id", "--in-place", "--repoint", "--references", "t.at"], "--map"),
        (["enforce", "iceberg://lake::t", "--key", "id"], "onerow check"),
    ],
)
def test_refusals(db, cli, arguments, refusal):
    created(db, frame((1, "a", 1), (1, "a", 1)))
    ran = cli(*arguments)
    assert (ran.code, refusal in ran.err, len(db.table("t").snapshots())) == (2, True, 1), ran.err
