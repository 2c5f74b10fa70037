"""Each table feature is honoured, or refused with the table unchanged."""

import base64
import json
import shutil
import struct
from collections import Counter
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, Field, Schema, write_deltalake

import onerow
from tests.engines.delta.test_tables import UPSERT, frame, stored

ROWS = [(1, "a", 1), (2, "a", 1), (3, "b", 1)]


def refused(folder, rows, message, **options):
    version = DeltaTable(folder).version()
    with pytest.raises(onerow.InputError, match=message):
        onerow.load(rows, folder, **(options or UPSERT))
    assert DeltaTable(folder).version() == version


def ours(folder):
    return sorted(tuple(row.values()) for row in onerow.dedupe(folder).data.to_pylist())


def commit(folder, *actions):
    path = folder / f"_delta_log/{DeltaTable(folder).version() + 1:020}.json"
    path.write_text("\n".join(map(json.dumps, actions)))


def delete_by_vector(folder, place):
    """delta-rs writes no deletion vectors, so this is an inline one as the protocol lays it out."""
    lines = map(json.loads, (folder / f"_delta_log/{0:020}.json").read_text().splitlines())
    add = next(line["add"] for line in lines if "add" in line)
    bitmap = struct.pack("<IQIIIHHIH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, place)
    z85 = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    b85 = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"
    text = base64.b85encode(bitmap, pad=True).translate(bytes.maketrans(b85, z85)).decode()
    vector = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(bitmap), "cardinality": 1}
    commit(folder, {"remove": {"path": add["path"], "dataChange": True}}, {"add": add | {"deletionVector": vector}})


@pytest.mark.parametrize("partition_by", [None, ["at"]])
def test_deletion_vectors(folder, partition_by):
    vectors = {"delta.enableDeletionVectors": "true"}
    write_deltalake(folder, frame(*ROWS), partition_by=partition_by, configuration=vectors)
    delete_by_vector(folder, 1)
    assert ours(folder) == stored(folder) == [ROWS[0], ROWS[2]]
    assert onerow.load(frame((2, "back", 0)), folder, **UPSERT).inserted == 1
    assert onerow.load(frame((1, "b", 2)), folder, **UPSERT).updated == 1
    assert ours(folder) == stored(folder) == [(1, "b", 2), (2, "back", 0), ROWS[2]]
    onerow.load(frame((9, "z", 1)), folder, mode="replace")
    assert stored(folder) == [(9, "z", 1)]


def test_column_mapping(folder):
    write_deltalake(folder, frame(*ROWS), partition_by=["v"], configuration={"delta.columnMapping.mode": "name"})
    assert ours(folder) == ROWS
    onerow.load(frame((1, "b", 2), (9, "c", 2)).append_column("new one", [[7, 8]]), folder, **UPSERT)
    expected = [(1, "b", 2, 7), (2, "a", 1, None), (3, "b", 1, None), (9, "c", 2, 8)]
    assert ours(folder) == stored(folder) == expected
    with pytest.raises(onerow.InputError, match="column mapping"):
        onerow.dedupe(pa.table({"v": ["a"], "x": [1]}), output=folder, overwrite=True)


def test_an_append_only_table_takes_only_new_rows(folder):
    write_deltalake(folder, frame(*ROWS), configuration={"delta.appendOnly": "true"})
    onerow.load(frame(ROWS[0], (4, "c", 1)), folder, **UPSERT)
    refused(folder, frame((1, "b", 2)), "append-only")
    assert stored(folder) == [*ROWS, (4, "c", 1)]


@pytest.mark.parametrize("partition_by", [None, ["v"]])
def test_the_change_data_feed_replays_every_command(folder, partition_by):
    feed = {"delta.enableChangeDataFeed": "true"}
    write_deltalake(folder, frame(*ROWS, ROWS[0]), partition_by=partition_by, configuration=feed)

    def changes_of(run):
        before, version = Counter(stored(folder)), DeltaTable(folder).version()
        run()
        rows = pa.table(DeltaTable(folder).load_cdf(version + 1)).to_pylist()
        changes = sorted((row["_change_type"], (row["id"], row["v"], row["at"])) for row in rows)
        for kind, row in changes:
            before[row] += 1 if kind == "insert" else -1
        assert before == Counter(stored(folder))
        return changes

    changes_of(lambda: onerow.dedupe(folder, in_place=True))
    assert changes_of(lambda: onerow.undo(folder)) == [("insert", ROWS[0])]
    changes_of(lambda: onerow.dedupe(folder, in_place=True))
    upserted = changes_of(lambda: onerow.load(frame((1, "b", 2), (3, "gone", 2)), folder, **UPSERT))
    assert upserted == [("delete", ROWS[0]), ("delete", ROWS[2]), ("insert", (1, "b", 2))]
    replaced = changes_of(lambda: onerow.load(frame((7, "a", 1)), folder, mode="replace-window", window="v"))
    assert replaced == [("delete", ROWS[1]), ("insert", (7, "a", 1))]
    changes_of(lambda: onerow.load(frame((8, "z", 1)), folder, mode="replace"))
    assert stored(folder) == [(8, "z", 1)]


@pytest.mark.parametrize("folder_name", ["v=Zürich", "v=a*b", "v=a%2Cb"])
def test_a_file_that_delta_rs_cannot_remove_is_never_rewritten(folder, folder_name):
    """Spark escapes fewer characters in the log than delta-rs does, whose remove action then matches no file."""
    write_deltalake(folder, frame((3, "b", 1)), partition_by=["v"])
    path, value = folder / unquote(folder_name) / "part.parquet", unquote(folder_name)[2:]
    path.parent.mkdir()
    pq.write_table(frame((1, value, 1), (2, value, 1)).drop_columns("v"), path)
    add = {"path": f"{folder_name}/part.parquet", "partitionValues": {"v": value}, "size": path.stat().st_size}
    commit(folder, {"add": add | {"modificationTime": 1, "dataChange": True}})
    onerow.load(frame((3, "b", 2), (4, value, 1)), folder, **UPSERT)
    refused(folder, frame((1, value, 2)), "cannot remove")
    refused(folder, frame((1, value, 2)), "cannot remove", mode="replace")
    assert stored(folder) == [(1, value, 1), (2, value, 1), (3, "b", 2), (4, value, 1)]


def test_an_empty_partition_value_is_null(folder):
    write_deltalake(folder, frame((1, "", 1), (1, None, 1), (2, "a", 1), (2, "a", 1)), partition_by=["v"])
    assert onerow.dedupe(folder, in_place=True).removed == 2
    assert stored(folder) == [(1, None, 1), (2, "a", 1)]


def test_a_value_that_delta_rs_reads_differently_stops_the_run_before_its_commit(folder):
    rows = frame(*[(1, "a", 1999)] * 2).set_column(2, "at", pa.array([1999] * 2, pa.timestamp("ns", "UTC")))
    write_deltalake(folder, rows.slice(0, 0))
    pq.write_table(rows, path := folder / "nanoseconds.parquet")
    add = {"path": path.name, "partitionValues": {}, "size": path.stat().st_size}
    commit(folder, {"add": add | {"modificationTime": 1, "dataChange": True}})
    with pytest.raises(onerow.InputError, match="read a stored value differently"):
        onerow.dedupe(folder, in_place=True)
    assert DeltaTable(folder).version() == 1


def test_a_deletion_vector_is_not_applied_to_another_file_of_the_same_name(folder):
    write_deltalake(folder, frame(*ROWS[:2]), partition_by=["v"], configuration={"delta.enableDeletionVectors": "true"})
    delete_by_vector(folder, 0)
    twin = shutil.copytree(folder / "v=a", folder / "v=b")
    (path,) = twin.iterdir()
    add = {"path": f"v=b/{path.name}", "partitionValues": {"v": "b"}, "size": path.stat().st_size}
    commit(folder, {"add": add | {"modificationTime": 1, "dataChange": True}})
    assert ours(folder) == stored(folder) == [(1, "b", 1), (2, "a", 1), (2, "b", 1)]


def test_constraints_hold_and_outlast_a_change_of_columns(folder):
    schema = pa.schema([pa.field("id", pa.int64()), pa.field("v", pa.string(), False), pa.field("at", pa.int64())])
    write_deltalake(folder, frame(*ROWS).cast(schema))
    DeltaTable(folder).alter.add_constraint({"positive": "id > 0"})
    refused(folder, frame((0, "a", 1)), "check constraint `positive`")
    refused(folder, frame((0, "a", 1), (1, "b", 2)), "check constraint `positive`")
    refused(folder, frame((1, None, 2), (2, "b", 2)), "non-nullable")
    onerow.load(frame((1, "b", 2)).append_column("seen", pa.array([0], pa.timestamp("us"))), folder, **UPSERT)
    assert [row[:3] for row in stored(folder)] == [(1, "b", 2), *ROWS[1:]]
    assert "checkConstraints" in DeltaTable(folder).protocol().writer_features


def test_generated_columns_must_be_given(folder):
    twice = Field("twice", "long", metadata={"delta.generationExpression": "id * 2"})
    DeltaTable.create(folder, Schema([Field("id", "long"), twice]))
    write_deltalake(folder, pa.table({"id": [1, 1], "twice": [2, 2]}), mode="append")
    refused(folder, pa.table({"id": [2]}), "generated column `twice`", mode="append")
    onerow.dedupe(folder, in_place=True)
    assert stored(folder) == [(1, 2)]
    onerow.undo(folder)
    assert stored(folder) == [(1, 2), (1, 2)]


def test_a_feature_that_onerow_does_not_know(folder):
    write_deltalake(folder, frame(*ROWS))
    commit(
        folder,
        {
            "protocol": {
                "minReaderVersion": 1,
                "minWriterVersion": 7,
                "writerFeatures": ["domainMetadata", "rowTracking"],
            }
        },
    )
    assert ours(folder) == ROWS
    refused(folder, frame((9, "b", 2)), "rowTracking")
