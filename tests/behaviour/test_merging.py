"""Merging customers: foreign keys, --repoint, --map, --fill, --collect and enforce."""

import pyarrow as pa
import pytest

import onerow
from tests.behaviour.test_in_place_tables import stored

CUSTOMERS = [(1, "a@x", 1, "111"), (2, "a@x", 2, "222"), (3, "a@x", 3, None), (4, "b@x", 1, None)]
COLUMNS = {"id": "integer PRIMARY KEY", "email": "text", "seen": "integer", "phone": "text"}
RULE = {"key": "email", "order_by": "seen"}


@pytest.fixture
def shop(db):
    target = db.create("c", COLUMNS, CUSTOMERS)
    cascade = " ON DELETE CASCADE" * (db.name == "postgres")
    refers = f"integer REFERENCES c (id){cascade}"
    db.create(
        "orders", {"id": "integer PRIMARY KEY", "payer": refers, "taker": refers}, [(1, 1, 2), (2, 4, 1), (3, 3, None)]
    )
    db.create("visits", {"who": refers}, [(1,), (1,), (2,), (3,), (None,)])
    return target


def everything(db):
    return [stored(db, table) for table in ("c", "orders", "visits")]


@pytest.mark.only_on("duckdb", "postgres", "mysql", "sqlite", reason="only these enforce keys")
def test_a_loser_with_children_is_refused(db, shop):
    before = everything(db)
    with pytest.raises(onerow.InputError, match=r"2 rows of orders \(payer, taker\).*--repoint"):
        onerow.dedupe(shop, in_place=True, **RULE)
    assert everything(db) == before


@pytest.mark.only_on("duckdb", "postgres", "mysql", "sqlite", reason="only these enforce keys")
@pytest.mark.fails_on(
    "mysql", raises=onerow.InputError, reason="without a key, undo could not tell the moved children apart"
)
def test_repoint_fill_map_and_enforce_are_one_run_that_undo_reverses(db, shop, tmp_path):
    before = everything(db)
    options = RULE | {"in_place": True, "repoint": True, "fill": "phone", "enforce": True}
    preview = onerow.dedupe(shop, dry_run=True, **options)
    result = onerow.dedupe(shop, map=tmp_path / "map.csv", id="id", **options)
    assert [(found.removed, found.repointed, found.filled) for found in (preview, result)] == [(2, 5, 1)] * 2
    assert everything(db) == [
        [(3, "a@x", 3, "222"), (4, "b@x", 1, None)],
        [(1, 3, 3), (2, 4, 3), (3, 3, None)],
        [(3,), (3,), (3,), (3,), (None,)],
    ]
    assert (tmp_path / "map.csv").read_text() == "loser_id,survivor_id\n1,3\n2,3\n"
    assert onerow.dedupe(shop, **options).run is None
    assert [run.status for run in onerow.runs(shop).runs] == ["undoable"]
    assert not onerow.undo(shop).warnings
    assert everything(db) == before


@pytest.mark.only_on("duckdb", "postgres", "mysql", "sqlite", reason="only these enforce keys")
@pytest.mark.fails_on(
    "mysql", raises=onerow.InputError, reason="without a key, undo could not tell the moved children apart"
)
def test_undo_is_refused_until_a_later_change_to_a_child_is_reversed(db, shop):
    before = stored(db, "orders")
    onerow.dedupe(shop, in_place=True, repoint=True, **RULE)
    ((payer,),) = db.sql("SELECT payer FROM orders WHERE id = 1")
    db.sql("UPDATE orders SET payer = 4 WHERE id = 1")
    with pytest.raises(onerow.InputError, match="changed again in 1 row"):
        onerow.undo(shop)
    db.sql(f"UPDATE orders SET payer = {payer} WHERE id = 1")
    onerow.undo(shop)
    assert stored(db, "orders") == before


@pytest.mark.only_on("duckdb", "postgres", "mysql", "sqlite", reason="only these enforce keys")
def test_a_unique_value_moves_to_the_survivor_and_back(db):
    target = db.create("c", COLUMNS | {"phone": "text UNIQUE"}, CUSTOMERS)
    onerow.dedupe(target, in_place=True, fill="phone", **RULE)
    assert stored(db, "c") == [(3, "a@x", 3, "222"), (4, "b@x", 1, None)]
    onerow.undo(target)
    assert stored(db, "c") == CUSTOMERS


@pytest.fixture(params=["duck", "postgres", "frame", "csv"])
def customers(request, tmp_path):
    if request.param in ("duck", "postgres"):
        return request.getfixturevalue(request.param).create("c", COLUMNS, CUSTOMERS)
    frame = pa.table(dict(zip(COLUMNS, zip(*CUSTOMERS, strict=True), strict=True)))
    return frame if request.param == "frame" else onerow.dedupe(frame, output=tmp_path / "c.csv").output


def phones(result):
    return {row["email"]: row["phone"] for row in result.data.to_pylist()}


def test_fill_collect_and_map_from_any_source(customers, tmp_path):
    assert phones(onerow.dedupe(customers, fill="phone", **RULE)) == {"a@x": "222", "b@x": None}
    collected = onerow.dedupe(customers, collect="phone", map=tmp_path / "m.csv", id="id", keep="first", **RULE)
    assert phones(collected) == {"a@x": ["111", "222"], "b@x": None}
    assert (tmp_path / "m.csv").read_text() == "loser_id,survivor_id\n2,1\n3,1\n"


def test_fill_takes_the_newest_value_when_the_oldest_row_is_kept():
    frame = pa.table({"email": ["a"] * 3, "seen": [1, 2, 3], "phone": [None, "2", "3"]})
    for order in ({"order_by": "seen", "keep": "first"}, {"order_by": "seen:desc", "keep": "last"}):
        assert phones(onerow.dedupe(frame, key="email", fill="phone", **order)) == {"a": "3"}


@pytest.mark.not_on("snowflake", "redshift", reason="there are no typed lists")
@pytest.mark.not_on("sqlite", reason="there are no lists")
@pytest.mark.not_on("mysql", reason="there are no lists")
def test_lists_are_united_in_place(db):
    rows = [("a", 1, ["b", "Z"]), ("a", 2, ["b", "a"]), ("c", 1, ["y", "x"])]
    target = db.create("t", {"email": "text", "seen": "integer", "tags": "text[]"}, rows)
    onerow.dedupe(target, in_place=True, collect="tags", **RULE)
    assert stored(db) == [("a", 2, ["Z", "a", "b"]), ("c", 1, ["y", "x"])]
    onerow.undo(target)
    assert stored(db) == rows


@pytest.mark.only_on("duckdb", "postgres", "mysql", "sqlite", reason="only these enforce keys")
@pytest.mark.parametrize(
    ("options", "first", "refused", "allowed"),
    [
        ({"key": "a,b"}, ("x", None), ("x", None), [("X", None), ("x", 0), (None, None), (None, None), (" ", None)]),
        ({"key": "a", "normalize": "case,space,unicode"}, ("\xc9 b", 1), (" e\u0301  B", 2), [("", 1), ("", 1)]),
        ({"key": "a", "blank_values": "n/a"}, ("x", 1), ("x", 2), [("n/a", 1), ("n/a", 2)]),
        ({"key": "a", "blank_keys": "merge"}, (None, 1), (" ", 2), [("x", 1)]),
    ],
)
@pytest.mark.fails_on(
    "sqlite",
    raises=onerow.InputError,
    reason="its own functions cannot normalize Unicode",
    when={"first": [("\xc9 b", 1)]},
)
@pytest.mark.fails_on(
    "mysql", raises=onerow.InputError, reason="it cannot normalize Unicode", when={"first": [("\xc9 b", 1)]}
)
def test_the_index_follows_the_rules_of_identity(db, options, first, refused, allowed):
    target = db.create("t", {"a": "varchar(20)", "b": "integer"}, [first])
    assert [onerow.enforce(target, **options).created for _ in range(2)] == [True, False]
    insert = f"INSERT INTO t VALUES ({db.slot}, {db.slot})"
    for row in allowed:
        db.sql(insert, row)
    with pytest.raises(Exception, match=r"(?i)duplicate (key|entry)|unique constraint"):
        db.sql(insert, refused)
    onerow.undo(target)
    db.sql(insert, refused)


@pytest.mark.only_on("duckdb", "postgres", "mysql", "sqlite", reason="only these enforce keys")
def test_enforce_names_the_keys_that_repeat(db, cli):
    ran = cli("enforce", db.create("c", COLUMNS, CUSTOMERS), "--key", "email")
    assert (ran.code, "a@x in 3 rows" in ran.err, db.tables()) == (2, True, ["c"])


@pytest.mark.only_on("duckdb", "postgres", "mysql", "sqlite", reason="only these enforce keys")
@pytest.mark.not_on("mysql", reason="it needs the driver's own connection")
def test_the_printed_statements_repoint_delete_and_index(db, shop):
    with db.connect() as connection:
        options = RULE | {"in_place": True, "repoint": True, "enforce": True, "connection": connection}
        for statement in onerow.dedupe("c", sql=True, **options).statements:
            connection.execute(statement)
    assert (stored(db, "c"), onerow.enforce(shop, key="email").created) == (CUSTOMERS[2:], False)


@pytest.mark.only_on("duckdb", "postgres", "mysql", "sqlite", reason="only these enforce keys")
@pytest.mark.fails_on(
    "mysql", raises=onerow.InputError, reason="without a key, undo could not tell the moved children apart"
)
def test_children_that_have_children(db, shop):
    db.create("items", {"of": "integer REFERENCES orders (id)"}, [(1,), (2,)])
    before = everything(db)
    onerow.dedupe(shop, in_place=True, repoint=True, **RULE)
    assert (stored(db, "orders"), stored(db, "items")) == ([(1, 3, 3), (2, 4, 3), (3, 3, None)], [(1,), (2,)])
    onerow.undo(shop)
    assert everything(db) == before


def test_partitions_deferred_keys_and_types_without_equality(postgres):
    postgres.sql(
        """CREATE TYPE tier AS ENUM ('free', 'paid');
           CREATE TABLE t (id int, site text, tier tier, seen int, doc json, at point, PRIMARY KEY (site, id))
               PARTITION BY LIST (site);
           CREATE TABLE t1 PARTITION OF t DEFAULT;
           CREATE SCHEMA other;
           CREATE TABLE other.k (id int, site text, doc json,
               FOREIGN KEY (site, id) REFERENCES t (site, id) DEFERRABLE INITIALLY DEFERRED);
           INSERT INTO t VALUES (1, 'a', 'paid', 1, '{"b": 1,  "a": 2}', '(1,2)'), (2, 'a', 'paid', 2, NULL, NULL);
           INSERT INTO other.k VALUES (1, 'a', '[]')"""
    )
    texts = "SELECT t::text FROM t UNION ALL SELECT k::text FROM other.k k ORDER BY 1"
    before = postgres.sql(texts)
    onerow.dedupe(
        postgres.at("t"), key="site,tier", order_by="seen", fill="doc,at", in_place=True, repoint=True, enforce=True
    )
    assert stored(postgres) + stored(postgres, "other.k") == [
        (2, "a", "paid", 2, {"a": 2, "b": 1}, "(1,2)"),
        (2, "a", []),
    ]
    onerow.undo(postgres.at("t"))
    assert postgres.sql(texts) == before
