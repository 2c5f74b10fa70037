"""--or-key, per-column --normalize, --fill and --combine, against the model."""

import csv
import random
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import settings

import onerow
from onerow.ranking.links import components
from tests.model import dedupe as model
from tests.support.compare import bag, listed
from tests.support.dedupe_cases import counts, expected_counts

SEEDS = range(max(1, settings().max_examples // 6))
VALUES = {
    "email": ["a@x.com", "Ann <A@X.com>", " b@x.com", "b@x.com (Bo)", "c@x.com", "d@x.com", "e@x.com", "n/a", "", None],
    "phone": ["555-0101", "(555) 0101", "5550102", "5550103", "5550104", "000", "none", " ", None, None, None],
    "name": ["Ann", "ann", "Bo", "", None],
    "zip": [1, 2, 3, None],
    "seen": [datetime(2026, 1, 1, second=second) for second in (0, 3, 6, 20, 40)] + [None],
    "note": ["x", "y", " ", None],
    "credit": [Decimal("0.10"), Decimal("0.20"), Decimal("-7.35"), None],
    "opted_out": [True, False, None],
}
TYPES = ["bigint", "text", "text", "text", "bigint", "timestamp", "text", "decimal(9,2)", "boolean"]
COLUMNS = dict(zip(["id", *VALUES], TYPES, strict=True))
_ARROW = {
    "bigint": pa.int64(),
    "timestamp": pa.timestamp("us"),
    "decimal(9,2)": pa.decimal128(9, 2),
    "boolean": pa.bool_(),
}
ARROW = pa.schema({name: _ARROW.get(kind, pa.string()) for name, kind in COLUMNS.items()})
BY_CONTACT = {"key": "email", "or_key": "phone", "order_by": "id"}


def case(seed):
    chance = random.Random(seed)
    rows = [{"id": id} | {name: chance.choice(values) for name, values in VALUES.items()} for id in range(14)]
    options = {"key": ["email"], "order_by": ["seen"], "keep": chance.choice(["first", "last"])}
    extras = {
        "or_key": chance.choice([["phone"], ["name,zip"], ["phone", "name,zip"]]),
        "normalize": chance.choice([["phone=digits", "email=email"], ["email=email", "name=case"]]),
        "blank_values": ["000"],
        "combine": ["credit=sum", chance.choice(["opted_out=max", "opted_out=min"])],
        "fill": ["note", "phone"],
    }
    options |= {name: value for name, value in extras.items() if seed == 0 or chance.random() < 0.75}
    if "or_key" in options and "fill" in options:
        options["fill"] = ["note", "phone", "email"]
    return rows, options | ({"within": timedelta(seconds=5)} if seed % 4 == 3 else {})


def id_map(rows, expected):
    pairs = ((row["id"], survivor["id"]) for row, survivor in zip(rows, expected.survivors, strict=True))
    return [{"loser_id": loser, "survivor_id": survivor} for loser, survivor in pairs if loser != survivor]


@pytest.mark.smoke
def test_tables_agree_with_the_model(db, tmp_path):
    for seed in SEEDS:
        (rows, options), name, ids = case(seed), db.fresh(), tmp_path / f"{seed}.parquet"
        source, expected = db.create(name, COLUMNS, rows), model.dedupe(rows, ordered=False, **options)
        result = onerow.dedupe(source, map=ids, id="id", **options)
        assert bag(result.data.to_pylist()) == bag(expected.kept), (seed, options)
        assert counts(result) == expected_counts(expected), (seed, options)
        assert bag(pq.read_table(ids).to_pylist()) == bag(id_map(rows, expected)), (seed, options)
        if onerow.dedupe(source, in_place=True, **options).removed:
            assert onerow.dedupe(source, in_place=True, **options).run is None, (seed, options)
            assert bag(db.rows(name)) == bag(expected.kept), (seed, options)
            onerow.undo(source)
        assert bag(db.rows(name)) == bag(rows), (seed, options)


def test_files_and_frames_agree_with_the_model(tmp_path):
    def cells(rows):
        return [["" if value is None else str(value) for value in row.values()] for row in rows]

    for seed in SEEDS:
        rows, options = case(seed + 100)
        expected = model.dedupe(rows, **options)
        result = onerow.dedupe(pa.Table.from_pylist(rows, ARROW), **options)
        assert listed(result.data.to_pylist()) == listed(expected.kept), (seed, options)
        assert counts(result) == expected_counts(expected), (seed, options)

        source, kept, lost = (tmp_path / f"{name}{seed}.csv" for name in ("in", "kept", "lost"))
        with source.open("w", newline="") as file:
            csv.writer(file).writerows([COLUMNS, *cells(rows)])
        onerow.dedupe(source, output=kept, removed=lost, **options)
        for path, wanted in ((kept, expected.kept), (lost, expected.removed)):
            assert list(csv.reader(path.read_text().splitlines()))[1:] == cells(wanted), (seed, options)


def test_a_file_is_linked_in_place(tmp_path):
    (path := tmp_path / "c.csv").write_text("id,email,phone\n1,a,7\n2,b,7\n3,b,\n4,,\n5,c,\n")
    preview = onerow.dedupe(path, in_place=True, dry_run=True, **BY_CONTACT)
    assert [(group.key, group.rows) for group in preview.largest_groups] == [({"email": "b", "phone": "7"}, 3)]
    onerow.dedupe(path, in_place=True, **BY_CONTACT)
    assert path.read_text() == "id,email,phone\n3,b,\n4,,\n5,c,\n"


def test_a_long_shuffled_chain_is_one_component():
    order = np.random.default_rng(0).permutation(100_000)
    neighbours = np.full((1, len(order) + 1), -1)
    neighbours[0, order[1:]] = order[:-1]
    assert components(neighbours).tolist() == [0] * len(order) + [len(order)]


def test_a_value_that_links_too_many_is_named(db):
    rows = [(id, f"{id}@x", "555") for id in range(51)] + [(51, "0@x", "777")]
    source = db.create("t", {"id": "bigint", "email": "text", "phone": "text"}, rows)
    with pytest.raises(onerow.InputError, match=r"51 different values of email.*phone 555 links 51"):
        onerow.dedupe(source, **BY_CONTACT)
    assert onerow.dedupe(source, where="id <> 7", **BY_CONTACT).rows_out == 1
    assert onerow.dedupe(source, blank_values="555", **BY_CONTACT).rows_out == 51


def test_addresses_are_extracted_alike_on_every_engine(db):
    same = [
        "bob@x.com",
        '"Lee, Bob" <BOB@x.com>',
        "\tBob@X.com\n",
        "mailto:bob@x.com",
        "bob@x.com (Bob)",
        "< bob@x.com >",
    ]
    others = ["A <a@x.com>, B <bob@x.com>", "bob+1@x.com", "none", "none", "<>", "<>"]
    source = db.create("t", {"id": "bigint", "email": "text"}, list(enumerate(same + others)))
    result = onerow.dedupe(source, key="email", normalize="Email=email", order_by="id")
    assert (sorted(result.data["id"].to_pylist()), result.blank_keys) == (list(range(5, 12)), 4)


def test_a_load_remembers_how_each_column_is_compared(db, tmp_path):
    (first := tmp_path / "1.csv").write_text("phone,name\n555-0101,Ann\nnone,Bo\n")
    (second := tmp_path / "2.csv").write_text("phone,name\n(555) 0101,Anne\nunknown,Cy\n")
    onerow.load(first, db.at("t"), mode="upsert", key="phone", normalize="phone=digits")
    onerow.load(second, db.at("t"))
    assert sorted(row["name"] for row in db.rows("t")) == ["Anne", "Bo", "Cy"]
    assert not onerow.check(tmp_path / "*.csv", key="phone", normalize="phone=digits")


@pytest.mark.parametrize(
    ("function", "values", "result"),
    [
        ("sum", ["0.1", "0.20", ""], "0.30"),
        ("sum", ["12345678901234567890.01", "-0.02"], "12345678901234567889.99"),
        ("sum", ["1.5", "-1.5"], "0.0"),
        ("sum", ["007", ""], "007"),
        ("sum", ["", ""], ""),
        ("sum", ["$1,200.50", "-$3"], "$1197.50"),
        ("sum", ["1.200,5 \u20ac", "3,25 \u20ac"], "1203,75 \u20ac"),
        ("max", ["90", "100.0", ""], "100.0"),
        ("max", ["TRUE", "false"], "TRUE"),
        ("min", ["1/13/2026", "12/1/2025", ""], "12/1/2025"),
    ],
)
@pytest.mark.fails_on(
    "sqlite",
    raises=onerow.InputError,
    reason="its fractions have at most 17 digits",
    when={"result": ["12345678901234567889.99"]},
)
def test_text_is_combined_as_what_it_holds(db, function, values, result):
    source = db.create("t", {"k": "bigint", "n": "bigint", "v": "text"}, [(1, *pair) for pair in enumerate(values)])
    assert onerow.dedupe(source, key="k", order_by="n", combine=f"v={function}").data["v"].to_pylist() == [result]


def test_a_typed_output_is_wide_enough_for_the_sums(tmp_path):
    (source := tmp_path / "t.csv").write_text("k,v\n" + "1,9999999999999999.99\n" * 2)
    onerow.dedupe(source, key="k", combine="v=sum", output=tmp_path / "t.parquet")
    assert pq.read_table(tmp_path / "t.parquet").to_pylist() == [{"k": 1, "v": Decimal("19999999999999999.98")}]


@pytest.mark.only_on("duckdb", "postgres", "mysql", "sqlite", reason="only these enforce keys")
@pytest.mark.fails_on("sqlite", raises=onerow.InputError, reason="its own functions cannot pick out digits")
def test_an_index_compares_each_column_in_its_own_way(db):
    target = db.create("t", {"email": "text", "phone": "text"}, [("a@x.com", "555-0101"), ("none", ""), ("n/a", "-")])
    rule = {"key": "email,phone", "normalize": "email=email,phone=digits"}
    assert [onerow.enforce(target, **rule).created for _ in range(2)] == [True, False]
    with pytest.raises(Exception, match=r"(?i)duplicate (key|entry)"):
        db.sql("INSERT INTO t VALUES ('Ann <A@x.com>', '(555) 0101')")


def test_a_frame_keeps_its_types():
    frame = pd.DataFrame({"k": [1, 1], "n": np.int16([2, 3]), "tier": pd.Categorical(["b", "a"], ["a", "b"], True)})
    merged = onerow.dedupe(frame, key="k", combine="n=sum,tier=max").data
    pd.testing.assert_frame_equal(merged, frame.iloc[[1]].assign(n=np.int16(5), tier=frame.tier[:1].array))


def test_guests_who_buy_the_same_thing_are_not_one_customer():
    times = [datetime(2026, 1, 1, second=second) for second in range(6)]
    frame = pa.table({"who": [None, None, "", " ", "ann", "ann"], "item": ["pen"] * 6, "at": times})
    rule = {"key": "who,item", "order_by": "at", "within": "5s"}
    assert [onerow.dedupe(frame, **rule, blank_keys=how).removed for how in ("keep", "merge")] == [1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"view": "v"}, "--or-key and --view"),
        ({"sql": True}, "--or-key and --sql"),
        ({"key": None}, "--or-key needs --key"),
        ({"or_key": "phone,n", "fill": "n"}, "part of a compound key"),
        ({"normalize": "digits"}, "COL=digits"),
        ({"normalize": "fone=digits"}, "Did you mean 'phone'"),
        ({"combine": "n=avg"}, "COL=sum"),
        ({"combine": "phone=max"}, "Name it once"),
        ({"combine": "word=sum"}, "cannot add up word"),
        ({"combine": "n=sum", "dry_run": True}, "sum of 60000, which SMALLINT cannot hold"),
    ],
)
def test_refusals(duck, options, message):
    columns = {"id": "integer", "email": "text", "phone": "text", "n": "smallint", "word": "text"}
    source = duck.create("t", columns, [(1, "a", "1", 30_000, "x"), (2, "a", "2", 30_000, "y")])
    with pytest.raises(onerow.InputError, match=message):
        onerow.dedupe(source, **BY_CONTACT | options)


def test_a_tenant_alone_links_no_customers():
    rows = pa.table({"tenant": ["a"] * 3, "email": [None, None, "x@y"], "phone": ["1", "2", "2"]})
    result = onerow.dedupe(rows, key="tenant,email", or_key="tenant,phone")
    assert result.data["phone"].to_pylist() == ["1", "2"]
