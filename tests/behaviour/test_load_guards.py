"""Loads that would silently lose or misplace rows: late files, missing columns, shrinking days and lost state."""

import pyarrow as pa
import pytest

import onerow

UPSERT = {"mode": "upsert", "key": "id", "order_by": "at"}
WINDOW = {"mode": "replace-window", "window": "day"}


@pytest.fixture
def land(tmp_path):
    """Writes a file into the landing folder, and returns its path."""

    def write(name, text):
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace(" / ", "\n") + "\n")
        return path

    return write


@pytest.fixture
def load(db, land):
    return lambda text, **options: onerow.load(land("batch.csv", text), db.at("t"), **options)


@pytest.fixture
def stored(db):
    return lambda table="t": sorted((tuple(row.values()) for row in db.rows(table)), key=str)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"order_by": ":file"}, [(1, "c", 1), (2, "b", 1)]),
        ({"order_by": ":row"}, [(1, "c", 1), (2, "b", 1)]),
        ({"order_by": ":file,n"}, [(1, "c", 1), (2, "b", 1)]),
        ({"order_by": "n,:file"}, [(1, "b", 2), (2, "b", 1)]),
        ({"order_by": ":file", "keep": "first"}, [(1, "a", 2), (2, "a", 1)]),
        ({"order_by": ":file:desc", "keep": "last"}, [(1, "a", 2), (2, "a", 1)]),
    ],
)
def test_files_that_arrive_out_of_order_rank_by_their_names(db, land, stored, options, expected):
    files = {"9.csv": "id,v,n / 1,a,2 / 2,a,1", "10.csv": "id,v,n / 1,b,2 / 2,b,1", "11.csv": "id,v,n / 1,c,1"}
    for name in ("10.csv", "11.csv", "9.csv"):
        onerow.load(land(name, files[name]).parent, db.at("t"), mode="upsert", key="id", **options)
    assert stored() == expected


def test_a_late_file_does_not_bring_back_a_key_that_a_later_file_deleted(db, land, stored):
    options = {"mode": "upsert", "key": "id", "order_by": ":file", "delete_when": "op = 'D'"}
    for name, text in (("2.csv", "id,op / 1,D / 2,U"), ("1.csv", "id,op / 1,I / 3,I")):
        onerow.load(land(name, text).parent, db.at("t"), **options)
    assert stored() == [(2, "U"), (3, "I")]


@pytest.mark.parametrize("named", [False, True])
def test_a_late_file_is_refused_without_the_files_that_outrank_it(db, land, stored, named):
    newer = land("dt=2026-01-02/a.csv", "id,v / 1,new")
    onerow.load(newer if named else newer.parents[1], db.at("t"), mode="upsert", key="id", order_by=":file")
    before, older = stored(), land("dt=2026-01-01/a.csv", "id,v / 1,old")
    newer.unlink()
    with pytest.raises(onerow.InputError, match=r"out of order.*2026-01-02"):
        onerow.load(older if named else older.parents[1], db.at("t"))
    assert stored() == before


@pytest.mark.parametrize("options", [{"mode": "replace"}, WINDOW])
def test_a_renamed_header_is_refused_until_allowed(load, stored, options):
    load("day,cost,unused / 1,5,", **options)
    with pytest.raises(onerow.InputError, match=r"lacks cost, .*--rename .?spend=cost.*--allow-missing-columns"):
        load("day,spend / 1,6", **options)
    assert stored() == [(1, 5, None)]
    load("day,spend / 1,6", **options, allow_missing_columns=True)
    load("day,spend / 1,7", **options)
    assert stored() == [(1, None, None, 7)]


def test_a_column_that_was_allowed_to_go_still_guards_the_days_that_have_it(load, stored):
    load("day,cost / 1,5", **WINDOW)
    with pytest.raises(onerow.InputError, match="lacks cost"):
        load("day / 2")
    load("day / 2", allow_missing_columns=True)
    load("day / 3")
    with pytest.raises(onerow.InputError, match="lacks cost"):
        load("day / 1")
    assert stored() == [(1, 5), (2, None), (3, None)]


def test_a_folder_may_gain_a_column_but_not_lose_one(db, land, stored):
    land("1.csv", "day,cost / 1,5")
    folder = land("2.csv", "day,cost,clicks / 2,6,1").parent
    for _ in range(2):
        onerow.load(folder, db.at("t"), **WINDOW, batch_col=":file")
    land("3.csv", "day,spend,clicks / 2,7,1")
    with pytest.raises(onerow.InputError, match="lacks cost"):
        onerow.load(folder, db.at("t"), batch_col=":file")
    assert stored() == [(1, 5, None), (2, 6, 1)]


def test_each_window_is_guarded_against_shrinking(db):
    def batch(**sizes):
        return pa.table({"day": [day for day, size in sizes.items() for _ in range(size)]})

    onerow.load(batch(a=100, b=900, small=99), db.at("t"), **WINDOW)
    with pytest.raises(onerow.InputError, match="for day a: 74 rows would replace 100"):
        onerow.load(batch(a=74, b=2000), db.at("t"))
    assert onerow.load(batch(a=75, b=900, small=1), db.at("t")).replaced == 1099
    assert len(db.rows("t")) == 976


def test_an_empty_json_export_clears_only_what_was_asked(db, land, load):
    load("day,v / 2026-01-01,a / 2026-02-01,b", **WINDOW, stamp="loaded")
    empty = land("empty.json", "[]")
    assert onerow.load(empty, db.at("t"), from_="2026-01-01", to="2026-01-31").replaced == 1
    assert [row["v"] for row in db.rows("t")] == ["b"]
    assert onerow.load(empty, db.at("t"), mode="replace", max_shrink="100%").replaced == 1
    assert db.rows("t") == []


def test_the_tie_warning_says_what_broke_the_tie(db, load):
    assert "the later row was kept" in load("id,at,v / 1,1,z / 1,1,a", **UPSERT).warnings[0]
    source = db.create("s", {"id": "bigint", "at": "bigint", "v": "text"}, [(1, 1, "z"), (1, 1, "b")])
    within, against_stored = onerow.load(source, db.at("t")).warnings
    assert "their values" in within
    assert "the later load won" in against_stored


@pytest.mark.only_on("duckdb", "postgres", "mysql", "sqlite", reason="renames a column")
@pytest.mark.parametrize(
    ("options", "name"),
    [(UPSERT, "id"), (UPSERT, "at"), (UPSERT, "day"), (WINDOW, "day"), ({"mode": "distinct"}, "at")],
)
def test_a_column_renamed_in_the_target_is_refused(db, load, stored, options, name):
    load("id,at,day / 1,5,1", **options)
    db.sql(f'ALTER TABLE t RENAME "{name}" TO other')
    with pytest.raises(onerow.InputError, match=f"column {name}, .* renamed or dropped"):
        load("id,at,day / 1,4,1")
    assert stored() == [(1, 5, 1)]


@pytest.mark.only_on("duckdb", "postgres", "mysql", "sqlite", reason="changes a side table by SQL")
@pytest.mark.parametrize("loss", ["DROP TABLE", "DELETE FROM"])
def test_lost_tombstones_are_refused_until_rekey(db, load, stored, loss):
    load("id,op,at / 1,D,8 / 2,I,1", **UPSERT, delete_when="op = 'D'")
    db.sql(f"{loss} _onerow_t__tombstones")
    with pytest.raises(onerow.InputError, match=r"tombstones is gone.*--rekey"):
        load("id,op,at / 1,I,4")
    load("id,op,at / 3,D,4", rekey=True)
    load("id,op,at / 3,I,2")
    assert stored() == [(2, "I", 1)]


@pytest.mark.only_on("duckdb", "postgres", "mysql", "sqlite", reason="changes a side table by SQL")
def test_tombstones_without_their_state_are_refused(db, load, stored):
    load("id,op,at / 1,D,8", **UPSERT, delete_when="op = 'D'")
    db.sql("DROP TABLE _onerow_t__state")
    with pytest.raises(onerow.InputError, match="state is gone"):
        load("id,op,at / 1,I,4", **UPSERT)
    assert stored() == []


def test_tombstones_are_not_compared_under_another_order(load, stored):
    load("id,op,at,seq / 1,D,8,8", **UPSERT, delete_when="op = 'D'")
    with pytest.raises(onerow.InputError, match="recorded by --order-by at"):
        load("id,op,at,seq / 1,I,4,4", order_by="seq")
    assert load("id,op,at,seq / 1,I,4,4", order_by="at,seq").stale == 1
    assert stored() == []


def test_a_row_moves_to_a_new_parent_before_its_old_one_is_deleted(postgres):
    """The new parent also takes the unique name that another deleted row frees."""
    postgres.sql("CREATE TABLE t (id int PRIMARY KEY, up int REFERENCES t ON DELETE CASCADE, name text UNIQUE)")
    postgres.sql("INSERT INTO t VALUES (1, NULL, 'a'), (2, 1, 'b'), (3, 2, 'c'), (4, 1, 'd')")
    batch = pa.table({"id": [2, 3, 4, 5], "up": [1, 5, 1, 1], "name": [None, "c", None, "d"]})
    onerow.load(batch, postgres.at("t"), mode="upsert", key="id", delete_when="name IS NULL")
    assert postgres.sql("SELECT * FROM t ORDER BY id") == [(1, None, "a"), (3, 5, "c"), (5, 1, "d")]
