"""What is Delta's own: locations, files, types, stored state, and how other readers see a table."""

import json
import shutil
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import onerow
from tests.engines.delta.lake import read
from tests.support.compare import bag

UPSERT = {"mode": "upsert", "key": "id", "order_by": "at", "delete_when": "v = 'gone'"}


def frame(*rows):
    return pa.Table.from_pylist([dict(zip(("id", "v", "at"), row, strict=True)) for row in rows])


def stored(folder):
    return sorted(tuple(row.values()) for row in read(folder).to_pylist())


def files(folder):
    return set(DeltaTable(folder).file_uris())


def test_a_folder_with_a_log_is_a_table_and_never_plain_files(folder, tmp_path, cli):
    write_deltalake(folder, frame((1, "old", 1)), partition_by=["at"])
    write_deltalake(folder, frame((1, "new", 2), (1, "new", 2)), mode="overwrite")
    assert cli("dedupe", "orders/").out == "id,v,at\n1,new,2\n"
    assert cli("read", "orders", "--query", "SELECT count(*) AS n FROM delta").out == "n\n2\n"
    before, one = set(folder.rglob("*")), next(folder.rglob("*.parquet"))
    for place in ("orders/*/*.parquet", "orders/at=2", one, tmp_path):
        assert "files of the Delta table" in cli("dedupe", place, "--in-place").err
    for place in ("orders/at=2/", one):
        assert "files of the Delta table" in cli("dedupe", "orders", "-o", place, "--overwrite").err
    assert "this is the source" in cli("dedupe", "orders", "-o", f"delta://{folder}", "--overwrite").err
    assert "no catalog" in cli("dedupe", "orders", "--view", "v").err
    assert (
        "does not enforce"
        in cli("enforce", "orders", "--key", "v,at").err
        + cli("dedupe", "orders", "--key", "id", "--in-place", "--enforce").err
    )
    assert set(folder.rglob("*")) == before
    assert (cli("check", "orders").code, cli("scan", "orders", "--json").json["duplicates"]) == (1, 1)
    assert cli("keys", "orders", "--json").code == 0
    assert (cli("dedupe", "orders", "--in-place").code, stored(folder)) == (0, [(1, "new", 2)])


def test_no_table_is_made_among_other_files_or_by_a_run_that_writes_nothing(folder):
    onerow.load(frame((1, "a", 1)), f"delta://{folder}", mode="append", dry_run=True)
    with pytest.raises(onerow.InputError, match="not all"):
        onerow.load(frame((1, "a", 1)), f"delta://{folder}", mode="append", partition_by="id,v,at")
    with pytest.raises(onerow.InputError, match="no such table"):
        onerow.check(f"delta://{folder}")
    with pytest.raises(onerow.InputError, match="Rename the folder"):
        onerow.load(frame((1, "a", 1)), f"delta://{folder}/[1]", mode="append")
    assert not folder.exists()
    folder.mkdir()
    pq.write_table(frame((1, "a", 1)), folder / "mine.parquet")
    with pytest.raises(onerow.InputError, match=r"holds mine\.parquet"):
        onerow.load(frame((1, "a", 1)), f"delta://{folder}", mode="append")


@pytest.mark.parametrize(
    ("keys", "partition_by"),
    [
        ([1, 2, None, 4], None),
        (["a" * 80 + "1", "b" * 80 + "2", "c" * 80, "é"], None),
        ([datetime(2026, 1, day, 0, 0, 0, 999) for day in (1, 2, 3, 4)], None),
        ([date(2026, 1, 1), date(2026, 1, 2), None, date(2026, 1, 4)], ["id"]),
    ],
)
def test_an_upsert_opens_and_rewrites_only_the_files_of_its_keys(folder, keys, partition_by):
    def rows(chosen, *values):
        return frame(*((key, *values) for key in chosen)).cast(frame((keys[0], "", 0)).schema)

    rule, made = {"mode": "upsert", "key": "id,n", "order_by": "at"}, []
    for key in keys:
        write_deltalake(folder, rows([key], "a", 1).append_column("n", [[0]]), mode="append", partition_by=partition_by)
        made += files(folder) - set(made)
    onerow.load(rows(keys[:1], "a", 1).append_column("n", [[0]]), folder, **rule)  # sees that the key is unique
    assert files(folder) == set(made)
    unread = {path: path.read_bytes() for path in map(Path, (made[0], made[3]))}
    for path in unread:
        path.write_text("not Parquet")
    result = onerow.load(rows(keys[1:3], "b", 2).append_column("n", [[0, 0]]), folder, **rule)
    for path, contents in unread.items():
        path.write_bytes(contents)
    assert (result.updated, files(folder) & set(made)) == (2, {made[0], made[3]})
    assert {row["id"]: row["v"] for row in read(folder).to_pylist()} == dict(zip(keys, "abba", strict=True))
    assert read(folder).num_rows == 4


def test_a_filter_or_a_window_on_partitions_opens_only_their_files(folder):
    write_deltalake(folder, frame(*((at, "a", at) for at in range(4))), partition_by=["at"])
    unread = {path: path.read_bytes() for path in folder.glob("at=[013]/*")}
    for path in unread:
        path.write_text("not Parquet")
    assert onerow.read(folder, where='"at" = 2').data.to_pylist() == [{"id": 2, "v": "a", "at": 2}]
    assert onerow.load(frame((9, "b", 2)), folder, mode="replace-window", window="at").replaced == 1
    for path, contents in unread.items():
        path.write_bytes(contents)
    assert stored(folder) == [(0, "a", 0), (1, "a", 1), (3, "a", 3), (9, "b", 2)]


@pytest.mark.parametrize(
    ("values", "operation"),
    [
        ([-1, 2, 3], "WRITE"),
        (["007", "a-b", "7"], "WRITE"),
        ([date(2026, 1, day) for day in (1, 2, 3)], "WRITE"),
        (["it's", "b", "c"], "MERGE"),
        ([None, "b", "c"], "MERGE"),
    ],
)
def test_partitions_whose_files_all_change_are_overwritten(folder, values, operation):
    def rows(ids, parts, at, **others):
        return pa.table({"id": ids, "The Part": parts, "at": [at] * len(ids), **others})

    changed, new, untouched = values
    write_deltalake(folder, rows([1, 2, 3], [changed, changed, untouched], 1), partition_by=["The Part"])
    before = files(folder)
    onerow.load(rows([1, 4], [changed, new], 2, note=["x", "y"]), folder, mode="upsert", key="id", order_by="at")
    assert stored(folder) == [(1, changed, 2, "x"), (2, changed, 1, None), (3, untouched, 1, None), (4, new, 2, "y")]
    assert (next(DeltaTable(folder).history(1))["operation"], len(files(folder) & before)) == (operation, 1)


def test_a_file_that_cannot_be_read_stops_the_overwrite_of_its_partition(folder):
    write_deltalake(folder, frame((1, "a", 1), (1, "b", 1), (2, "c", 1)), partition_by=["at"])
    (path,) = map(Path, files(folder))
    contents, place = path.read_bytes(), pq.read_metadata(path).row_group(0).column(1).data_page_offset
    path.write_bytes(contents[:place] + b"\xff" * 8 + contents[place + 8 :])
    with pytest.raises(onerow.OnerowError):
        onerow.load(frame((2, "z", 1)), folder, mode="replace-window", window="id")
    assert DeltaTable(folder).version() == 0


def test_a_row_moves_between_partitions_and_cleaning_rewrites_only_files_with_a_dropped_row(folder):
    onerow.load(frame((1, "x", 1), (2, "y", 1), (3, "z", 1)), f"delta://{folder}", partition_by="v", **UPSERT)
    onerow.load(frame((1, "y", 2)), folder)
    assert stored(folder) == [(1, "y", 2), (2, "y", 1), (3, "z", 1)]
    before = files(folder)
    write_deltalake(folder, frame((3, "z", 0)), mode="append")
    onerow.dedupe(folder, key="id", order_by="at", in_place=True)
    assert files(folder) == before


@pytest.mark.parametrize(
    "values",
    [
        ["a b/c%20=*", "é'\"", "NULL", " ", "a+b@c:d", "%", "..", None],
        [True, False, None],
        [Decimal("1.50"), Decimal("-2.25")],
        [datetime(2026, 1, 1, 1, 2, 3, 4)],
        [datetime(2026, 1, 1, 1, 2, 3, 4, tzinfo=UTC)],
    ],
)
def test_partition_values_come_back_exactly(tmp_path, values):
    folder, rows = tmp_path / "a b%é", [{"part": value, "file_index": id, "at": 1} for id, value in enumerate(values)]
    for at in (1, 2):
        rows = [row | {"at": at} for row in rows]
        onerow.load(
            pa.Table.from_pylist(rows), f"delta://{folder}", mode="upsert", key="part,file_index", partition_by="part"
        )
    assert bag(read(folder).to_pylist()) == bag(rows)


@pytest.mark.parametrize("with_id", [True, False])
def test_rows_that_differ_only_in_floats_or_nested_values_are_told_apart(folder, with_id):
    point = pa.struct([pa.field("x", pa.int64(), nullable=False)])
    schema = pa.schema([("f", pa.float64()), ("point", point), ("tags", pa.map_(pa.string(), pa.int64()))])
    rows = [
        {"f": float("nan"), "point": {"x": 1}, "tags": [("a", 1)]},
        {"f": 0.5, "point": None, "tags": None},
        {"f": 0.5, "point": {"x": 2}, "tags": []},
    ]
    if with_id:
        schema, rows = schema.append(pa.field("id", pa.int64())), [row | {"id": None} for row in rows]
    write_deltalake(folder, pa.Table.from_pylist([*rows, rows[0], rows[0]], schema))
    assert onerow.dedupe(folder, in_place=True).removed == 2
    assert bag(read(folder).to_pylist()) == bag(rows)


def test_values_that_delta_would_change_are_refused(folder):
    with pytest.raises(onerow.InputError, match="never empty text"):
        onerow.load(frame((1, "", 1)), f"delta://{folder}", mode="append", partition_by="v")
    with pytest.raises(onerow.InputError, match="nanoseconds"):
        onerow.load(pa.table({"at": pa.array([1001], pa.timestamp("ns"))}), f"delta://{folder}", mode="append")


def test_types_that_delta_lacks_are_kept_without_loss(folder, duck):
    duck.sql(
        """CREATE TABLE t AS SELECT $1::UUID AS id, 18446744073709551615::UBIGINT AS big, TIME '01:02:03' AS clock,
           TIMESTAMP_NS '2026-01-01' AS ns, [{'a b': 1::UTINYINT}] AS nested, MAP {'k': 1.5} AS pairs""",
        [str(UUID(int=1))],
    )
    results = [onerow.load(duck.at("t"), f"delta://{folder}", mode="upsert", key="id") for _ in range(2)]
    assert (results[0].inserted, results[1].unchanged) == (1, 1)
    assert stored(folder) == [
        (str(UUID(int=1)), 2**64 - 1, str(time(1, 2, 3)), datetime(2026, 1, 1), [{"a b": 1}], [("k", Decimal("1.5"))])
    ]


@pytest.mark.parametrize("partition_by", [None, "p"])
def test_a_new_column_rewrites_nothing_and_a_wider_type_keeps_the_tables_settings(folder, partition_by):
    settings = {"delta.logRetentionDuration": "interval 9 days"}
    write_deltalake(
        folder,
        pa.table({"p": ["a"], "id": pa.array([1], pa.int32())}),
        partition_by=partition_by,
        configuration=settings,
    )
    before, moment = files(folder), datetime(2026, 1, 1)
    onerow.load(pa.table({"p": ["a"], "id": [2], "seen": [moment]}), folder, mode="append")
    assert before < files(folder)
    onerow.load(pa.table({"p": ["b"], "id": [2**40]}), folder)
    assert stored(folder) == [("a", 1, None), ("a", 2, moment), ("b", 2**40, None)]
    assert DeltaTable(folder).metadata().configuration == settings


def test_overwriting_takes_new_columns_but_no_new_partitions(folder):
    onerow.dedupe(frame((1, "a", 1)), output=f"delta://{folder}", partition_by="v")
    onerow.dedupe(pa.table({"v": ["b"], "x": [0.5]}), output=folder, overwrite=True)
    with pytest.raises(onerow.InputError, match="partitioned by v"):
        onerow.dedupe(frame((1, "a", 1)), output=folder, overwrite=True, partition_by="at")
    assert stored(folder) == [("b", 0.5)]


def test_other_readers_may_skip_files_by_our_statistics(folder):
    moment = datetime(2026, 1, 1, 0, 0, 0, 1500)
    row = {
        "i": -1,
        "s": "é",
        "long": "z" * 99,
        "f": 0.1,
        "d": moment.date(),
        "t": moment,
        "z": moment.replace(tzinfo=UTC),
    }
    onerow.load(pa.Table.from_pylist([row]), f"delta://{folder}", mode="append")
    table = DeltaTable(folder)
    for name, value in row.items():
        assert pl.scan_delta(str(folder)).filter(pl.col(name) == value).collect().to_dicts() == [row]
        assert table.to_pyarrow_dataset().to_table(filter=pa.compute.field(name) == value).to_pylist() == [row]
    assert (table.file_uris(file_pruning_predicate="i > 0"), table.file_uris(file_pruning_predicate="s < 'a'")) == (
        [],
        [],
    )


def test_state_takes_one_commit_and_outlives_log_cleaning_vacuum_and_a_move(folder, tmp_path):
    settings = {
        "delta.logRetentionDuration": "interval 0 seconds",
        "delta.setTransactionRetentionDuration": "interval 0 seconds",
    }
    write_deltalake(folder, frame((1, "a", 1), (2, "a", 1), (2, "a", 1)), configuration=settings)
    onerow.dedupe(folder, in_place=True)
    onerow.load(frame((1, "gone", 5)), folder, **UPSERT)
    assert DeltaTable(folder).version() == 2
    write_deltalake(folder, frame((3, "a", 1)), mode="append")
    table = DeltaTable(folder)
    table.optimize.compact()
    table.create_checkpoint()
    table.cleanup_metadata()
    table.vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    assert not list(folder.glob("_delta_log/*02.json"))
    assert {str(path) for path in folder.rglob("*.parquet") if "_delta_log" not in path.parts} == files(folder)
    moved = folder.rename(tmp_path / "moved")
    assert onerow.load(frame((1, "late", 4)), moved).stale == 1
    assert [run.command for run in onerow.runs(moved).runs] == ["dedupe", "load", "load"]
    assert len(list(moved.glob("_onerow/*aside*"))) == 1
    onerow.runs(moved, purge=True)
    assert (list(moved.glob("_onerow/*aside*")), len(list(moved.glob("_onerow/*.manifest")))) == ([], 2)


def test_state_that_is_newer_or_gone_stops_writes_and_not_reads(folder):
    onerow.load(frame((1, "a", 1)), f"delta://{folder}", **UPSERT)
    next(folder.glob("_onerow/*.manifest")).write_text(json.dumps({"format": 99}))
    with pytest.raises(onerow.InputError, match="format 99"):
        onerow.load(frame((1, "b", 2)), folder)
    shutil.rmtree(folder / "_onerow")
    with pytest.raises(onerow.InputError, match="Restore the folder"):
        onerow.load(frame((1, "b", 2)), folder)
    onerow.read(folder, output=f"delta://{folder}2")
    assert stored(f"{folder}2") == [(1, "a", 1)]


def test_backups_are_as_private_as_the_data(folder):
    write_deltalake(folder, frame((1, "a", 1), (1, "a", 1)))
    next(folder.glob("*.parquet")).chmod(0o600)
    onerow.dedupe(folder, in_place=True)
    assert {path.stat().st_mode & 0o777 for path in [*folder.glob("*.parquet"), *folder.glob("_onerow/*")]} == {0o600}
