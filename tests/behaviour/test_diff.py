import csv
from collections import Counter

import duckdb
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onerow
from tests.model import diff as model
from tests.support.compare import bag

TYPES = {"a": "text", "b": "bigint", "v": "text", "w": "double precision"}
SCHEMA = pa.schema({"a": pa.string(), "b": pa.int64(), "v": pa.string(), "w": pa.float64()})
CELLS = ([None, " ", "a", "A ", "b", "c"], [None, 1, 2], [None, "", "x"], [None, 0.5])
ROWS = st.lists(st.tuples(*map(st.sampled_from, CELLS)).map(lambda row: dict(zip(TYPES, row, strict=True))), max_size=6)
SIDES = st.tuples(ROWS, ROWS, ROWS).map(lambda parts: (parts[0] + parts[1], parts[2] + parts[0]))
OPTIONS = st.fixed_dictionaries(
    {"key": st.sampled_from([["a"], ["a", "b"], ["b"]]), "order_by": st.sampled_from([[], ["w"], ["v", "w"]])},
    optional={"ignore": st.just(["v"]), "normalize": st.just(["case", "space"]), "blank_keys": st.just("merge")},
)


def assert_as_model(places, sides, options, *, ordered):
    try:
        rows, unchanged = model.diff(*sides, ordered=ordered, **options)
    except model.UndecidedError:
        with pytest.raises(onerow.InputError, match="differing rows"):
            onerow.diff(*places, **options)
        return
    result = onerow.diff(*places, **options)
    assert bag(result.data.to_pylist()) == bag(rows)
    changes = Counter(row["_change"] for row in rows)
    assert (result.added, result.removed, result.changed) == (changes["added"], changes["removed"], changes["changed"])
    assert result.changed_columns == Counter(n for row in rows for n in (row["_changed_columns"] or "").split(",") if n)
    assert (result.unchanged, result.exit_code) == (unchanged, int(bool(rows)))
    assert len(sides[0]) == result.removed + result.changed + result.unchanged + result.repeated_old


@given(SIDES, OPTIONS)
def test_frames_match_the_model(sides, options):
    assert_as_model([pa.Table.from_pylist(rows, SCHEMA) for rows in sides], sides, options, ordered=True)


@given(sides=SIDES, options=OPTIONS)
def test_tables_match_the_model(db, sides, options):
    assert_as_model([db.create(db.fresh(), TYPES, rows) for rows in sides], sides, options, ordered=False)


@given(sides=SIDES, options=OPTIONS)
def test_tables_on_two_engines_match_the_model(duck, postgres, sides, options):
    places = [db.create(db.fresh(), TYPES, rows) for db, rows in zip((postgres, duck), sides, strict=True)]
    assert_as_model(places, sides, options, ordered=False)


@pytest.fixture
def files(tmp_path):
    (tmp_path / "old.csv").write_text("ID,name,price,fax\n1,Ann,1.10,a\n2,Bo,2,b\n3,Cy,3,c\n3,Cy,3,c\n")
    (tmp_path / "new.csv").write_text("id,price,name,email\n4,4,Di,d\n3,3,Cy,c\n1,1.1,,a\n")


def test_the_command_writes_and_reports_what_differs(cli, files):
    ran = cli("diff", "old.csv", "new.csv", "--key", "id", "-o", "-")
    assert ran.code == 1
    assert ran.out.splitlines() == [
        "_change,_changed_columns,id,price_old,price_new,name_old,name_new,email_new,fax_old",
        'changed,"price,name",1,1.10,1.1,Ann,,a,a',
        "removed,,2,2,,Bo,,,b",
        "added,,4,,4,,Di,d,",
    ]
    assert "1 added, 1 removed, 1 changed, 1 unchanged" in ran.err
    assert "changed  id='1': price '1.10' -> '1.1', name 'Ann' -> NULL" in ran.err
    report = cli("diff", "old.csv", "new.csv", "--key", "id", "--json").json
    assert (report["added_columns"], report["removed_columns"], report["repeated_old"]) == (["email"], ["fax"], 1)


def test_a_column_on_one_side_is_a_difference_unless_ignored(cli, files):
    same_rows = ("diff", "old.csv", "new.csv", "--key", "id", "--where", "id = '3'")
    assert cli(*same_rows).code == 1
    assert cli(*same_rows, "--ignore", "fax,email").code == 0


def test_the_printed_statement_runs_by_itself(cli, files):
    statement = cli("diff", "old.csv", "new.csv", "--key", "id", "--sql").out
    found = [row[:3] for row in duckdb.sql(statement).fetchall()]
    assert found == [("changed", "price,name", "1"), ("removed", None, "2"), ("added", None, "4")]


def test_without_a_key_whole_rows_are_added_or_removed(cli, files):
    ran = cli("diff", "old.csv", "new.csv", "--ignore", "price,fax,email,name", "--json")
    assert [ran.json[count] for count in ("added", "removed", "changed", "unchanged")] == [1, 1, 0, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--key", "fax"], "new.csv: no column 'fax'"),
        (["--key", "id", "--ignore", "nme"], "Did you mean 'name'"),
        (["--key", "id", "-o", "old.csv"], "this is the source"),
        (["--key", "id", "-o", "new.csv"], "this is the source"),
        (["--ignore", "*"], "share no column"),
    ],
)
def test_bad_requests(cli, files, arguments, message):
    ran = cli("diff", "old.csv", "new.csv", *arguments)
    assert ran.code == 2 and message in ran.err


@pytest.mark.smoke
def test_output_to_a_table_and_a_dry_run(db):
    old, new = (db.create(name, {"id": "integer", "n": "integer"}, [[1, n]]) for name, n in (("o", 1), ("n", 2)))
    assert onerow.diff(old, new, key="id", output=db.at("out"), dry_run=True).changed == 1
    assert db.tables() == ["n", "o"]
    onerow.diff(old, new, key="id", output=db.at("out"))
    assert db.rows("out") == [{"_change": "changed", "_changed_columns": "n", "id": 1, "n_old": 1, "n_new": 2}]


@pytest.mark.fails_on(
    "redshift on postgres",
    raises=onerow.InputError,
    reason="PostgreSQL cuts names at 63 bytes, and Redshift at 127",
    when={"value": ["x" * 63]},
)
@pytest.mark.parametrize(
    ("key", "value", "outputs"),
    [
        ("a_old", "a", ["a_old", "a_old_", "a_new"]),
        ("_change", "a", ["_change_", "a_old", "a_new"]),
        ("id", "x" * 63, ["id", "x" * 63 + "_old", "x" * 63 + "_new"]),
    ],
)
def test_awkward_names(db, key, value, outputs):
    places = [db.create(db.fresh(), {key: "integer", value: "integer"}, [[7, n]]) for n in (1, 2)]
    expected = {"_change": "changed", "_changed_columns": value} | dict(zip(outputs, (7, 1, 2), strict=True))
    assert onerow.diff(*places, key=key).data.to_pylist() == [expected]


def test_frames_give_a_frame():
    data = onerow.diff(pd.DataFrame({"id": [1, 2]}), pd.DataFrame({"id": [1.0]}), key="id").data
    assert data[["_change", "id"]].to_dict("records") == [{"_change": "removed", "id": "2"}]


# A type, a stored value, texts that mean it, and texts that do not.
TEXT_AGAINST_TYPES = [
    ("bigint", "501", ["501", "501.0", "5.01e2"], ["00501", "501.4", "n/a", None]),
    ("bigint", "9007199254740993", ["9007199254740993"], ["9007199254740992"]),
    ("decimal(9,2)", "4.50", ["4.5", "4.500"], ["4.501", "4.5000000000000000000001"]),
    ("decimal(9,2)", "0", ["-0.00", "0"], ["0.001"]),
    ("double precision", "0.30000000000000004", ["0.30000000000000004"], ["0.3"]),
    ("double precision", "9007199254740992", ["9007199254740992"], ["9007199254740993"]),
    ("double precision", "NaN", ["nan", "NaN"], ["0"]),
    ("real", "0.1", ["0.1", "0.10"], ["0.11"]),
    ("date", "2026-01-13", ["2026-01-13", "2026-01-13T00:00:00"], ["2026-01-13 00:00:01", "soon"]),
    ("date", "2026-01-13", ["13/01/2026"], ["14/01/2026"]),
    ("timestamp", "2026-01-02 03:04:10", ["2026-01-02T03:04:10.000"], ["2026-01-02 03:04:10.000000001"]),
    ("timestamptz", "2026-01-02 03:00:00+00", ["2026-01-02T05:00:00+02:00"], ["2026-01-02 03:00:00+01"]),
    ("time", "10:00:00", ["10:00", "10:00:00.0"], ["10:00:00.0000001", "10:00:00+02"]),
    ("boolean", "true", ["true", "TRUE", "t"], ["false", "maybe"]),
    ("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", ["A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"], ["a0"]),
    ("json", '{"a": 1, "b": [2]}', ['{"b":[2.0],"a":1}'], ['{"a":1}', "{"]),
    ("integer[]", [1, 2], ["[1, 2]"], ["[2,1]"]),
]


@pytest.mark.slow
@pytest.mark.only_on("duckdb", "postgres", reason="only these have the type", when={"native": ["uuid"]})
@pytest.mark.not_on("iceberg", reason="JSON is stored as text", when={"native": ["json"]})
@pytest.mark.not_on("delta", "spark", reason="there is no such type", when={"native": ["time", "json"]})
@pytest.mark.not_on("redshift", reason="there are no typed lists", when={"native": ["integer[]"]})
@pytest.mark.parametrize(("native", "stored", "same", "different"), TEXT_AGAINST_TYPES)
@pytest.mark.not_on("sqlite", reason="there is no such type", when={"native": ["json", "integer[]"]})
@pytest.mark.not_on("mysql", reason="there is no such type", when={"native": ["json", "integer[]"]})
@pytest.mark.not_on("mysql", reason="there is no NaN", when={"stored": ["NaN"]})
def test_text_compares_with_a_type_by_value(db, tmp_path, native, stored, same, different):
    with (tmp_path / "new.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("id", "v"), *enumerate(same + different)])
    table = db.create("t", {"id": "integer", "v": native}, [(n, stored) for n in range(len(same + different))])
    result = onerow.diff(table, tmp_path / "new.csv", key="id")
    assert (result.data["v_new"].to_pylist(), result.unchanged) == (different, len(same))


@pytest.mark.not_on(
    "delta", "iceberg", "spark", "fakesnow", reason="JSON is stored or compared as text", when={"old": ["json"]}
)
@pytest.mark.parametrize(
    ("old", "new", "same", "different"),
    [
        ("integer", "bigint", ("1", "1"), ("1", "4294967297")),
        ("bigint", "double precision", ("7", "7"), ("9007199254740993", "9007199254740992")),
        ("decimal(9,2)", "decimal(12,4)", ("4.5", "4.5"), ("4.5", "4.5001")),
        ("date", "timestamp", ("2026-01-02", "2026-01-02"), ("2026-01-02", "2026-01-02 00:00:01")),
        ("text", "integer", ("1", "1"), ("one", "1")),
        ("json", "json", ('{"a":1,"b":2}', '{"b":2, "a":1}'), ("1", '"1"')),
    ],
)
@pytest.mark.not_on("sqlite", reason="JSON is text", when={"old": ["json"]})
@pytest.mark.not_on("mysql", reason="MariaDB's JSON is text", when={"old": ["json"]})
def test_typed_columns_compare_by_value_as_keys_too(db, old, new, same, different):
    places = [
        db.create(db.fresh(), {"id": native, "n": "integer", "v": native}, [(a, 1, a), (a, 2, b)])
        for native, a, b in zip((old, new), same, different, strict=True)
    ]
    result = onerow.diff(*places, key="id,n")
    assert (result.data["n"].to_pylist(), result.changed, result.unchanged) == ([2], 1, 1)


def test_text_in_doubt_is_refused_until_it_is_described(duck, tmp_path):
    table = duck.create("t", {"id": "integer", "day": "date", "n": "decimal(9,2)"}, [(1, "2026-02-01", "4.5")])
    (tmp_path / "new.csv").write_text("id;day;n\n1;01/02/2026;4,50\n")
    with pytest.raises(onerow.InputError, match="--date-format"):
        onerow.diff(table, tmp_path / "new.csv", key="id")
    assert onerow.diff(table, tmp_path / "new.csv", key="id", date_format="%d/%m/%Y").unchanged == 1


def test_two_spellings_of_one_typed_key_are_one_key(duck, tmp_path):
    (tmp_path / "new.csv").write_text("id,v\n1,a\n1.0,b\n")
    with pytest.raises(onerow.InputError, match=r"differing rows.*id 1"):
        onerow.diff(duck.create("t", {"id": "integer", "v": "text"}), tmp_path / "new.csv", key="id")


@pytest.mark.not_on("bigquery", "redshift", reason="a NULL list cannot be stored there")
@pytest.mark.not_on("sqlite", reason="there are no lists")
@pytest.mark.not_on("mysql", reason="there are no lists")
def test_an_empty_list_in_a_key_is_not_null(db):
    types = {"id": "integer", "tags": "integer[]"}
    result = onerow.diff(db.create("o", types, [(1, [])]), db.create("n", types, [(1, None)]), key="id,tags")
    assert (result.added, result.removed) == (1, 1)


def test_null_keys_join_without_a_nested_loop(postgres):
    rows = [{"a": None, "b": n, "v": "x"} for n in [None, *range(50)]]
    places = [postgres.create(name, TYPES, rows) for name in ("o", "n")]
    (statement,) = onerow.diff(*places, key="a,b", sql=True).statements
    plan = str(postgres.sql(f"EXPLAIN {statement}"))
    assert "Full Join" in plan and "Nested Loop" not in plan
