"""What onerow remembers of a Delta table, after other programs have cleaned, restored or replaced it."""

import json
import shutil

import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import onerow
from tests.engines.delta.test_tables import frame, stored

LOADED = [(1, "a", 1), (2, "b", 1)]


@pytest.fixture
def landing(tmp_path, folder):
    """Two files, appended by one run each."""
    (landing := tmp_path / "in").mkdir()
    for row in LOADED:
        pq.write_table(frame(row), landing / f"{row[0]}.parquet")
        onerow.load(landing, f"delta://{folder}", mode="append")
    return landing


def expire_transaction_ids(folder):
    for commit in folder.glob("_delta_log/*.json"):
        commit.write_text("\n".join(line for line in commit.read_text().splitlines() if "txn" not in json.loads(line)))


def clean_log(folder):
    write_deltalake(folder, frame((9, "theirs", 1)), mode="append")
    DeltaTable(folder).create_checkpoint()
    for commit in sorted(folder.glob("_delta_log/*.json"))[:-1]:
        commit.unlink()


def unconfirm(folder):
    """As a run leaves its manifest when it is killed straight after its commit."""
    path = max(folder.glob("_onerow/*.manifest"), key=lambda path: int(path.stem))
    path.write_text(json.dumps({key: value for key, value in json.loads(path.read_text()).items() if key != "table"}))


@pytest.mark.parametrize("also", [clean_log, unconfirm])
def test_state_outlives_its_transaction_id(folder, landing, also):
    expire_transaction_ids(folder)
    also(folder)
    before = stored(folder)
    assert (onerow.load(landing, folder).files_skipped, stored(folder)) == (2, before)


def test_a_run_whose_commit_nothing_confirms_stops_loads(folder, landing):
    for step in (expire_transaction_ids, clean_log, unconfirm):
        step(folder)
    with pytest.raises(onerow.InputError, match="cannot tell what has been loaded"):
        onerow.load(landing, folder, mode="append")


@pytest.mark.parametrize(
    "replace",
    [
        lambda folder: DeltaTable(folder).restore(0),
        lambda folder: write_deltalake(folder, frame((9, "theirs", 1)), mode="overwrite"),
        lambda folder: (DeltaTable(folder).delete(), write_deltalake(folder, frame((9, "theirs", 1)), mode="append")),
    ],
    ids=["restore", "overwrite", "delete and append"],
)
def test_loads_are_refused_while_the_table_has_other_rows(folder, landing, replace):
    replace(folder)
    with pytest.raises(onerow.InputError, match="restored"):
        onerow.load(landing, folder)
    DeltaTable(folder).restore(1)
    assert (onerow.load(landing, folder).files_skipped, stored(folder)) == (2, LOADED)


def test_maintenance_and_edits_leave_the_state_valid(folder, landing):
    DeltaTable(folder).optimize.compact()
    DeltaTable(folder).delete("id = 1")
    write_deltalake(folder, frame((2, "edited", 1)), mode="overwrite", predicate="id = 2")
    assert (onerow.load(landing, folder).files_skipped, stored(folder)) == (2, [(2, "edited", 1)])


def test_an_emptied_table_is_loaded_afresh(folder, landing):
    DeltaTable(folder).delete()
    assert (onerow.load(landing, folder).files_skipped, stored(folder)) == (0, LOADED)


def test_a_new_table_in_the_same_folder_does_not_inherit_the_state(folder, landing):
    shutil.rmtree(folder / "_delta_log")
    write_deltalake(folder, frame((9, "theirs", 1)))
    onerow.load(landing, folder, mode="append")
    assert stored(folder) == [*LOADED, (9, "theirs", 1)]
