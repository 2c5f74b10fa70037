"""Values are compared, ordered and stored as what they are, or else refused by name."""

import json
from decimal import Decimal

import pytest

import onerow

NATIVE = pytest.mark.only_on("duckdb", "postgres", reason="other engines lack these types")
SIZES = "CREATE TYPE size AS ENUM ('small', 'medium', 'large'); "


@pytest.fixture
def file(tmp_path):
    def write(name, *lines):
        (tmp_path / name).write_text(
            "".join((line if isinstance(line, str) else json.dumps(line)) + "\n" for line in lines)
        )
        return tmp_path / name

    return write


@NATIVE
def test_an_enum_sorts_and_filters_in_its_declared_order(db):
    db.sql(SIZES + "CREATE TABLE t (k int, v size); INSERT INTO t VALUES (1, 'large'), (1, 'small'), (1, 'medium')")

    def kept(**options):
        return onerow.dedupe(db.at("t"), key="k", order_by="v", **options).data.to_pylist()

    assert kept() == [{"k": 1, "v": "large"}]
    assert kept(keep="first", where="v > 'small'") == [{"k": 1, "v": "medium"}]
    assert kept(types="v=text") == [{"k": 1, "v": "small"}]


@NATIVE
def test_an_upsert_orders_text_by_the_stored_enum(db, file):
    db.sql(SIZES + "CREATE TABLE t (k int, v size); INSERT INTO t VALUES (1, 'medium'), (2, 'medium')")
    onerow.load(file("a.csv", "k,v", "1,large", "1,small", "2,small"), db.at("t"), mode="upsert", key="k", order_by="v")
    assert db.sql("SELECT k, CAST(v AS text) FROM t ORDER BY k") == [(1, "large"), (2, "medium")]
    with pytest.raises(onerow.InputError, match=r"v .*does not fit"):
        onerow.load(file("b.csv", "k,v", "1,huge"), db.at("t"))


def test_an_enum_that_would_lose_its_order_cannot_order_a_load(postgres, duck):
    postgres.sql(SIZES + "CREATE TABLE t (k int, v size); INSERT INTO t VALUES (1, 'large'), (1, 'small')")
    with pytest.raises(onerow.InputError, match="v would be plain text"):
        onerow.load(postgres.at("t"), duck.at("t"), mode="upsert", key="k", order_by="v")


@NATIVE
def test_intervals_are_equal_only_part_by_part_and_sort_by_length(db):
    terms = ["1 month", "30 days", "720 hours", "9 days", "1 month"]
    db.sql("CREATE TABLE t (k int, v interval); INSERT INTO t VALUES " + ", ".join(f"(1, '{term}')" for term in terms))
    assert onerow.dedupe(db.at("t")).removed == 1
    assert onerow.dedupe(db.at("t"), key="v", order_by="k").removed == 1
    shortest = onerow.dedupe(db.at("t"), key="k", order_by="v", keep="first").data
    assert shortest["v"].to_pylist() == [(0, 9, 0)]


def test_a_collation_inside_a_list_does_not_make_duplicates(duck):
    duck.sql("CREATE TABLE t AS SELECT [x COLLATE nocase] AS v FROM (VALUES ('a'), ('A'), ('a')) AS r(x)")
    assert sorted(onerow.dedupe(duck.at("t")).data["v"].to_pylist()) == [["A"], ["a"]]


@pytest.mark.parametrize(
    ("kind", "cell", "stored"),
    [
        ("char(4)", "ab  ", "ab"),
        ("text[]", '"{a,""b c""}"', '{a,"b c"}'),
        ("int[]", '"[0:1]={1,2}"', "[0:1]={1,2}"),
    ],
)
def test_postgres_takes_its_own_exports(postgres, file, kind, cell, stored):
    onerow.load(file("a.csv", "v", cell), postgres.create("t", {"v": kind}), mode="append")
    assert postgres.sql("SELECT CAST(v AS text) FROM t") == [(stored,)]


@pytest.mark.parametrize(
    ("kind", "cell"),
    [
        *(("bigint", cell) for cell in ("12%", "$12", "+12", "0x1F", "1_000")),
        ("decimal(18,2)", "12.50 €"),
        ("double precision", "1e-400"),
        ("double precision", "1e400"),
    ],
)
def test_a_stored_number_column_refuses_text_that_says_more(db, file, kind, cell):
    with pytest.raises(onerow.InputError, match=r"line 2: v .* does not fit"):
        onerow.load(file("a.csv", "v", cell), db.create("t", {"v": kind}), mode="append")


@pytest.mark.parametrize(
    ("kind", "value"),
    [("struct(a int)", {"a": 1.5}), ("int[]", [1, "x"]), ("text[]", [["a"]]), ("struct(a text)", {"a": {"b": 1}})],
)
def test_json_that_a_nested_type_would_change_is_refused(duck, file, kind, value):
    with pytest.raises(onerow.InputError, match=r"line 1: v .* does not fit"):
        onerow.load(file("a.jsonl", {"v": value}), duck.create("t", {"v": kind}), mode="append")


@NATIVE
def test_json_strings_stay_strings_in_a_json_column(db, file):
    onerow.load(file("a.jsonl", {"k": 1, "v": True}, {"k": 2, "v": "x"}), db.at("t"), mode="append")
    onerow.load(file("b.jsonl", {"k": 3, "v": "true"}, {"k": 4, "v": "y"}), db.at("t"))
    assert db.sql("SELECT CAST(v AS text) FROM t ORDER BY k") == [("true",), ('"x"',), ('"true"',), ('"y"',)]


def test_a_string_is_never_equal_to_the_long_number_that_it_spells(file):
    number = "0.12345678901234567891"
    source = file("a.jsonl", f'{{"v": [{number}]}}', f'{{"v": ["_onerow_number:{number}"]}}')
    assert onerow.dedupe(source).removed == 0


@pytest.mark.parametrize(
    ("lines", "options", "values", "warning"),
    [
        (["v;w", "2.400;0,5", "75;1"], {}, ["2.400", "75"], "--decimal ','"),
        (["v;w", "2.400;0,5", "75;1"], {"decimal": ","}, [2400, 75], None),
        (["v;w", "2.400;0.5", "75;1"], {}, [Decimal("2.4"), 75], None),
        (["v,w", "2.400,0", "75,1"], {}, [Decimal("2.4"), 75], None),
        (["v;w", "2.400,5;0", "75;1"], {}, [Decimal("2400.5"), 75], None),
        (["v;w", "2.4;0", "75;1"], {"decimal": ","}, ["2.4", "75"], "does not match"),
        (["v,w", '"2,400",0', "75,1"], {}, ["2,400", "75"], "--decimal '.'"),
        (["v,w", '"2,400",0', "75,1"], {"decimal": "."}, [2400, 75], None),
        (["v,w", "£2.40,0", "-£75,1"], {}, [Decimal("2.4"), -75], None),
        (["v,w", "£2.40,0", "-£75,1"], {"types": "v=decimal(18,2)"}, [Decimal("2.4"), -75], None),
    ],
)
def test_separators_and_signs_are_read_only_where_they_are_certain(duck, file, lines, options, values, warning):
    result = onerow.load(file("a.csv", *lines), duck.at("t"), mode="append", **options)
    assert [row["v"] for row in duck.rows("t")] == values
    assert [warning in text for text in result.warnings] == ([True] if warning else [])


def test_a_doubtful_point_neither_orders_rows_nor_enters_a_number_column(duck, file):
    source = file("a.csv", "k;v;w", "1;2.400;0,5", "1;75;1")
    with pytest.raises(onerow.InputError, match=r"'2\.400' could have .* --decimal"):
        onerow.dedupe(source, key="k", order_by="v")
    with pytest.raises(onerow.InputError, match=r"'2\.400' could have .* --decimal"):
        onerow.load(source, duck.create("t", {"v": "bigint"}), mode="append")


def test_numbers_that_are_equal_only_as_floats_do_not_tie(file):
    source = file("a.csv", "k,v", "1,1e0", "1,9007199254740993", "1,9007199254740992")
    with pytest.raises(onerow.InputError, match="differ by too little"):
        onerow.dedupe(source, key="k", order_by="v")


@pytest.mark.parametrize("mode", ["distinct", "unseen"])
@pytest.mark.parametrize("pair", [["2.1", "2.10"], ["2026-01-02T09:00Z", "2026-01-02T10:00+01"]])
def test_an_inferred_type_makes_no_duplicates(duck, file, mode, pair):
    onerow.load(file("a.csv", "v,w", *(f"{cell},0.5" for cell in pair)), duck.at("t"), mode=mode)
    assert duck.sql("SELECT v, w FROM t ORDER BY v") == [(cell, Decimal("0.5")) for cell in pair]


def test_a_type_inferred_earlier_makes_no_duplicates(duck, file):
    onerow.load(file("a.csv", "v", "1.5"), duck.at("t"), mode="distinct")
    with pytest.raises(onerow.InputError, match=r"v '2\.1' and '2\.10'"):
        onerow.load(file("b.csv", "v", "2.1", "2.10"), duck.at("t"))
