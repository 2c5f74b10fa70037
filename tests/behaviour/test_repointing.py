"""--repoint on whole schemas: grandchildren, undeclared keys, collisions and self-references."""

import random

import pytest

import onerow
from tests.behaviour.test_in_place_tables import stored
from tests.behaviour.test_merge_laws import COLUMNS, SEEDS, case
from tests.model import dedupe as model
from tests.support.compare import bag

pytestmark = pytest.mark.only_on("duckdb", "postgres", "mysql", "sqlite", reason="only these enforce keys")
RULE = {"key": "email", "order_by": "id", "in_place": True, "repoint": True}
PEOPLE = "CREATE TABLE c (id int PRIMARY KEY, email text); INSERT INTO c VALUES (1, 'a'), (2, 'a'), (3, 'b');"


def contents(db):
    return {name: bag(db.rows(name)) for name in db.tables() if not name.startswith("_onerow")}


@pytest.mark.slow
def test_a_schema_agrees_with_the_model(db):
    for seed in SEEDS[::2]:
        (rows, options), chance = case(seed), random.Random(seed)
        c, orders, items, tags, tickets = names = [
            db.fresh(stem) for stem in ("c", "orders", "items", "tags", "tickets")
        ]
        target = db.create(c, COLUMNS | {"id": "bigint PRIMARY KEY"}, rows)
        refers = f"bigint REFERENCES {c} (id)"
        db.create(orders, {"id": "int PRIMARY KEY", "who": refers}, [(n, chance.randrange(14)) for n in range(20)])
        db.create(items, {"of": f"int REFERENCES {orders} (id)", "who": refers}, [(n, n % 14) for n in range(20)])
        unique = "PRIMARY KEY" if db.name == "mysql" else "UNIQUE"  # it has no row ids
        db.create(tags, {"who": refers, "tag": f"text, {unique} (who, tag)"}, [(n, "xy"[n % 2]) for n in range(14)])
        numbered = {"n": "int"} if db.name == "mysql" else {}
        db.create(tickets, {"who": "int"} | numbered, [{"who": chance.randrange(16), "n": n} for n in range(20)])
        before, expected = [bag(db.rows(name)) for name in names], model.dedupe(rows, ordered=False, **options)
        new = {row["id"]: survivor["id"] for row, survivor in zip(rows, expected.survivors, strict=True)}
        after = [[row | {"who": new.get(row["who"], row["who"])} for row in table] for table in before[1:]]
        after[2] = list({(row["who"], row["tag"]): row for row in after[2]}.values())

        options |= {"in_place": True, "repoint": True, "references": f"{tickets}.who"}
        preview, result = (onerow.dedupe(target, dry_run=dry_run, **options) for dry_run in (True, False))
        assert [bag(db.rows(name)) for name in names] == [*map(bag, [expected.kept, *after])], (seed, options)
        assert (preview.repointed, preview.filled) == (result.repointed, result.filled)
        assert preview.merged_children == result.merged_children == 14 - len(after[2])
        if result.removed:
            onerow.undo(target)
        assert [bag(db.rows(name)) for name in names] == before, (seed, options)


@pytest.mark.parametrize(
    ("schema", "options", "message"),
    [
        (
            "CREATE TABLE k (c int UNIQUE REFERENCES c (id), v text); INSERT INTO k VALUES (1, 'x'), (2, 'y')",
            {},
            "unique",
        ),
        (
            """CREATE TABLE k (a int REFERENCES c (id), b int REFERENCES c (id), CHECK (a <> b));
               INSERT INTO k VALUES (1, 2)""",
            {},
            "would break CHECK",
        ),
        (
            """CREATE TABLE k (c int PRIMARY KEY REFERENCES c (id)); INSERT INTO k VALUES (1);
               CREATE TABLE g (c int REFERENCES k (c)); INSERT INTO g VALUES (1)""",
            {},
            "to which rows of g refer",
        ),
        ("CREATE TABLE k (c int); INSERT INTO k VALUES (1)", {"references": "k.c", "repoint": False}, "Add --repoint"),
        ("CREATE TABLE k (c text)", {"references": "k.c"}, "cannot refer to id"),
        ("CREATE TABLE k (c int)", {"references": "c"}, "tickets.customer_id"),
        (
            """DROP TABLE c; CREATE TABLE c (id int, email text); INSERT INTO c VALUES (1, 'a'), (2, 'a'), (1, 'b');
               CREATE TABLE k (c int); INSERT INTO k VALUES (1)""",
            {"references": "k.c"},
            "id 1 belongs to rows that are not duplicates",
        ),
        (
            """DROP TABLE c; CREATE TABLE c (id int, email text, n int UNIQUE);
               INSERT INTO c VALUES (1, 'a', 1), (2, 'a', 2), (3, 'b', 3)""",
            {"combine": "n=sum"},
            "the same 3",
        ),
    ],
)
def test_a_dry_run_is_refused_as_the_real_run_is(db, schema, options, message):
    db.sql(PEOPLE + schema)
    before = contents(db)
    for dry_run in (True, False):
        with pytest.raises(onerow.InputError, match=message):
            onerow.dedupe(db.at("c"), dry_run=dry_run, **RULE | options)
    assert contents(db) == before


def test_a_dry_run_finds_a_value_that_is_too_long(postgres):
    target = postgres.create("c", {"id": "int", "email": "text", "n": "varchar(2)"}, [(1, "a", "99"), (2, "a", "1")])
    with pytest.raises(onerow.InputError, match="n the value 100"):
        onerow.dedupe(target, combine="n=sum", dry_run=True, **RULE)


def test_a_key_that_cascades_takes_the_grandchildren_along(postgres):
    postgres.sql(f"""{PEOPLE} CREATE TABLE k (c int PRIMARY KEY REFERENCES c); INSERT INTO k VALUES (1);
                     CREATE TABLE g (c int REFERENCES k ON UPDATE CASCADE); INSERT INTO g VALUES (1)""")
    onerow.dedupe(postgres.at("c"), **RULE)
    assert stored(postgres, "g") == [(2,)]
    onerow.undo(postgres.at("c"))
    assert stored(postgres, "g") == [(1,)]


@pytest.mark.fails_on(
    "mysql", raises=onerow.InputError, reason="without a key, undo could not tell the moved children apart"
)
def test_copies_of_one_id_move_their_children_once(db):
    db.sql("""CREATE TABLE c (code int, email text); INSERT INTO c VALUES (1, 'a'), (1, 'a'), (2, 'a'), (2, 'a');
              CREATE TABLE k (c int); INSERT INTO k VALUES (1), (2)""")
    assert onerow.dedupe(db.at("c"), references="k.c=code", **RULE | {"order_by": "code"}).repointed == 1
    assert stored(db, "k") == [(2,), (2,)]


def staff(db, rows, refers="REFERENCES t (id)"):
    db.sql(f"CREATE TABLE t (id int PRIMARY KEY, email text, boss int {refers})")
    for row in rows:
        db.sql(f"INSERT INTO t VALUES ({', '.join([db.slot] * 3)})", row)
    return rows


@pytest.mark.fails_on(
    "mysql", raises=onerow.InputError, reason="DDL commits between repointing a table and cleaning it"
)
def test_a_table_that_refers_to_itself(db):
    rows = staff(db, [(1, "a", None), (2, "a", None), (3, "b", 1), (4, "b", 1), (5, "c", 3)])
    db.create("k", {"t": "int REFERENCES t (id)"}, [(1,), (4,)])
    assert onerow.dedupe(db.at("t"), **RULE).self_references == 0
    assert stored(db) + stored(db, "k") == [(2, "a", None), (4, "b", 2), (5, "c", 4), (2,), (4,)]
    onerow.undo(db.at("t"))
    assert stored(db) + stored(db, "k") == [*rows, (1,), (4,)]


@pytest.mark.parametrize("rows", [[(1, "a", None), (2, "a", 1)], [(1, "a", None), (3, "b", 1), (2, "a", 3)]])
def test_duckdb_cannot_store_a_cycle(duck, rows):
    staff(duck, rows)
    with pytest.raises(onerow.InputError, match="would come to refer to itself through boss"):
        onerow.dedupe(duck.at("t"), dry_run=True, **RULE)


@pytest.mark.fails_on(
    "mysql", raises=onerow.InputError, reason="DDL commits between repointing a table and cleaning it"
)
def test_rows_that_come_to_refer_to_themselves_are_reported(db):
    rows = [(1, "a", None), (2, "a", 1), (3, "b", 1), (4, "b", 1), (5, "c", None), (6, "c", 5), (7, "c", None)]
    staff(db, rows, "REFERENCES t (id)" if db.name == "postgres" else "")
    for dry_run in (True, False):
        result = onerow.dedupe(db.at("t"), fill="boss", references="t.boss", dry_run=dry_run, **RULE)
        assert (result.self_references, "2 rows refer to themselves" in str(result.warnings)) == (2, True)
    assert stored(db) == [(2, "a", 2), (4, "b", 2), (7, "c", 7)]
    onerow.undo(db.at("t"))
    assert stored(db) == rows


@pytest.mark.fails_on(
    "mysql", raises=onerow.InputError, reason="without a key, undo could not tell the moved children apart"
)
def test_a_survivor_with_children_takes_a_unique_value(db):
    db.sql("""CREATE TABLE c (id int PRIMARY KEY, email text, phone text UNIQUE);
              INSERT INTO c VALUES (1, 'a', '555'), (2, 'a', NULL);
              CREATE TABLE k (c int REFERENCES c (id)); INSERT INTO k VALUES (1), (2)""")
    before = contents(db)
    onerow.dedupe(db.at("c"), fill="phone", **RULE)
    assert stored(db, "c") + stored(db, "k") == [(2, "a", "555"), (2,), (2,)]
    onerow.undo(db.at("c"))
    assert contents(db) == before


SHOP = """CREATE SCHEMA s; CREATE SEQUENCE s.ids; CREATE TYPE s.mood AS ENUM ('sad', 'ok');
    CREATE TABLE s.c (id int PRIMARY KEY, email text); INSERT INTO s.c VALUES (1, 'a'), (2, 'a');
    CREATE TABLE s."My orders" (id int PRIMARY KEY DEFAULT nextval('s.ids'), c int NOT NULL REFERENCES s.c (id),
        note text COLLATE nocase DEFAULT 'it''s', mood s.mood, twice int AS (id * 2), CHECK (id > 0));
    CREATE TABLE s.items (of int REFERENCES s."My orders" (id));
    CREATE INDEX by_note ON s."My orders" (note); CREATE VIEW s.v AS FROM s.items;
    COMMENT ON TABLE s.items IS 'lines'; COMMENT ON COLUMN s.items.of IS 'it''s'; COMMENT ON INDEX s.by_note IS 'i';
    INSERT INTO s."My orders" (c, mood) VALUES (1, 'ok'), (2, NULL); INSERT INTO s.items VALUES (1), (2)"""
CATALOG = """SELECT sql, comment FROM duckdb_tables() WHERE table_name NOT LIKE '%onerow%' UNION ALL
             SELECT sql, comment FROM duckdb_indexes() UNION ALL
             SELECT column_name, comment FROM duckdb_columns() WHERE comment IS NOT NULL ORDER BY ALL"""


def test_rebuilt_tables_keep_their_definitions(duck):
    duck.sql(SHOP)
    before = duck.sql(CATALOG)
    onerow.dedupe(duck.at("s.c"), **RULE)
    assert duck.sql(CATALOG) == before
    assert duck.sql('FROM s."My orders"') == [(1, 2, "it's", "ok", 2), (2, 2, "it's", None, 4)]
    assert duck.sql("FROM s.v") == [(1,), (2,)]
    for orphaning in ("DELETE FROM s.c", 'DELETE FROM s."My orders"', "INSERT INTO s.items VALUES (9)"):
        with pytest.raises(Exception, match="foreign key"):
            duck.sql(orphaning)


def test_a_callers_transaction_takes_the_whole_merge_back(duck):
    duck.sql(SHOP)
    with duck.connect() as connection:
        connection.begin()
        assert onerow.dedupe("s.c", connection=connection, **RULE).repointed == 1
        connection.rollback()
        assert connection.sql("SELECT current_schema()").fetchall() == [("main",)]
    assert duck.sql('SELECT c FROM s."My orders"') == duck.sql("SELECT id FROM s.c") == [(1,), (2,)]
    with pytest.raises(Exception, match="foreign key"):
        duck.sql("DELETE FROM s.c")
