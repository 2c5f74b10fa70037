"""Which files of a landing folder are loaded, skipped or refused."""

import gzip
import os
from pathlib import Path

import pytest
import xlsxwriter

import onerow


@pytest.fixture
def land(tmp_path, monkeypatch):
    """Writes a file into the landing folder `in`. Spaces separate its lines."""
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        (path := Path("in", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace(" ", "\n"))
        return path

    return write


def append(db, **options):
    return onerow.load("in", db.at("t"), mode="append", **options)


def stored(db):
    return sorted(tuple(row.values()) for row in db.rows("t"))


@pytest.mark.parametrize("at_first", ["", "n "])
def test_a_file_that_had_no_rows_is_appended_once_it_has(db, land, at_first):
    land("1.csv", "n 1 ")
    land("2.csv", at_first)
    append(db)
    land("2.csv", "n 2 ")
    assert [append(db).inserted for _ in range(2)] == [1, 0]
    assert stored(db) == [(1,), (2,)]


@pytest.mark.parametrize("mode", ["append", "distinct", "upsert"])
def test_a_file_that_was_cut_short_is_refused_until_repaired(duck, land, mode):
    options = {"mode": mode, "key": "id"}
    land("1.csv", "n,id 1,10 2,2")
    onerow.load("in", duck.at("t"), **options)
    path = land("1.csv", "n,id 1,10 2,20 ")
    with pytest.raises(onerow.InputError, match=r"cut short, as '2,2'.*delete that row"):
        onerow.load("in", duck.at("t"))
    duck.sql("DELETE FROM t WHERE id = 2")
    path.rename("in/1-whole.csv")
    onerow.load("in", duck.at("t"), mode="distinct")
    assert stored(duck) == [(1, 10), (2, 20)]


def test_a_file_that_grew_by_whole_lines_is_loaded_again(duck, land):
    land("1.csv", "n 1")
    onerow.load("in", duck.at("t"), mode="distinct")
    land("1.csv", "n 1 2")
    onerow.load("in", duck.at("t"))
    assert stored(duck) == [(1,), (2,)]


def test_a_change_that_keeps_size_and_time_is_seen(duck, land):
    before = land("1.csv", "n 1 ").stat()
    append(duck)
    os.utime(land("1.csv", "n 2 "), ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(onerow.InputError, match="has changed"):
        append(duck)


def renamed(path):
    path.rename("in/old.csv")


def archived(path):
    os.renames(path, "in/done/2026/a.csv")


def copied_then_deleted(path):
    Path("in/done").mkdir()
    Path("in/done/a.csv").write_bytes(path.read_bytes())
    path.unlink()


def compressed(path):
    Path("in/a.csv.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


@pytest.mark.parametrize("move", [renamed, archived, copied_then_deleted, compressed])
def test_a_moved_file_is_skipped_and_frees_its_name(duck, land, move):
    path = land("a.csv", "n 1 ")
    append(duck)
    move(path)
    assert append(duck).files_skipped == 1
    land("a.csv", "n 2 ")
    assert append(duck).inserted == 1
    assert (append(duck).files_skipped, append(duck).warnings) == (2, [])
    assert stored(duck) == [(1,), (2,)]


def test_a_moved_landing_folder_is_not_appended_again(db, land):
    land("a.csv", "n 1 ")
    append(db)
    os.rename("in", "elsewhere")
    onerow.load("elsewhere", db.at("t"))
    assert stored(db) == [(1,)]


@pytest.mark.parametrize("names", [("1.csv", "2.csv"), ("2026-01-01/a.csv", "2026-01-02/a.csv")])
def test_a_later_export_with_the_same_bytes_is_appended_with_a_warning(duck, land, names):
    first = land(names[0], "n 1 ")
    append(duck)
    land(names[1], "n 1 ")
    first.unlink()
    assert "same bytes" in append(duck).warnings[0]
    assert stored(duck) == [(1,), (1,)]


def test_a_file_moved_to_another_partition_gives_other_rows(duck, land):
    path = land("shop=a/1.csv", "n 1 ")
    append(duck)
    os.renames(path, "in/shop=b/1.csv")
    append(duck)
    assert stored(duck) == [(1, "a"), (1, "b")]


@pytest.mark.parametrize(
    ("filters", "rows"),
    [
        (["n=1", "(N = 1)", "1 = n"], [1]),
        (["n <= 2", "n >= 2"], [1, 2, 3]),
        (["n = 1", None], [1, 2, 3]),
        ([None, "n = 1"], [1, 2, 3]),
    ],
)
def test_no_row_is_appended_twice_under_another_filter(db, land, filters, rows):
    land("1.csv", "n 1 2 3 ")
    for where in filters * 2:
        append(db, where=where)
    assert stored(db) == [(n,) for n in rows]


def test_an_earlier_filter_that_depends_on_the_day_is_not_run_again(duck, land):
    land("1.csv", "day 2020-01-01 ")
    append(duck, where="day < current_date")
    with pytest.raises(onerow.InputError, match="cannot tell which rows"):
        append(duck)


def test_each_sheet_is_appended_once(duck, land):
    with xlsxwriter.Workbook(land("a.xlsx", "")) as book:
        for name in ("Jan", "Feb"):
            book.add_worksheet(name).write_column(0, 0, ["month", name])
    assert [append(duck, sheet=name).inserted for name in ("Jan", "Feb", "JAN", "Feb")] == [1, 1, 0, 0]


def test_an_option_for_a_new_file_leaves_the_loaded_ones_alone(duck, land):
    land("1.csv", "n 1 ")
    append(duck)
    land("2.csv", "Report n 2 ")
    assert [append(duck, skip_lines=1).inserted for _ in range(2)] == [1, 0]


def test_an_option_that_can_only_be_for_loaded_files_reads_them_again(duck, land):
    land("1.csv", "id,n 1,1 id,n 2,2 ")
    append(duck, skip_lines=2, extra_rows="skip")
    with pytest.raises(onerow.InputError, match="another --skip-lines"):
        append(duck, skip_lines=0, extra_rows="skip")
    onerow.load("in", duck.at("t"), mode="distinct", skip_lines=0, extra_rows="skip")
    assert stored(duck) == [(1, 1), (2, 2)]


def test_records_of_version_0_1_are_recognised(duck, land):
    land("a where b.csv", "n 1 2 ")
    append(duck, where="n=1")
    newer = '{"path": null, "where": null, "reading": null, "empty": null, "changed": null}'
    duck.sql(f"UPDATE _onerow_t__state SET document = json_merge_patch(document, '{newer}') WHERE kind = 'file'")
    assert [append(duck, where=where).inserted for where in ("n=1", "n = 1", None, None)] == [0, 0, 1, 0]
