"""Targets with constraints, triggers and policies of their own: a write is exact, or it is rolled back."""

import json

import pyarrow as pa
import pytest

import onerow
from onerow.backends.session import Session
from onerow.backends.table import open_target

KEYED = pytest.mark.only_on("duckdb", "postgres", "mysql", "sqlite", reason="other engines enforce no keys")


def stored(db, table="t"):
    return db.sql(f"SELECT * FROM {table} ORDER BY 1, 2")


def upsert(db, columns, **options):
    return onerow.load(pa.table(columns), db.at("t"), mode="upsert", key="id", **options)


def trigger(when, body):
    return f"""CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; END $$;
               CREATE TRIGGER f {when} ON t FOR EACH ROW EXECUTE FUNCTION f()"""


@pytest.mark.parametrize(
    "interference",
    [
        trigger("BEFORE UPDATE", "RETURN NULL"),
        trigger("BEFORE DELETE", "RETURN NULL"),
        trigger("BEFORE UPDATE", "NEW.v := upper(NEW.v); RETURN NEW"),
        trigger("AFTER INSERT", "UPDATE t SET v = 'x' WHERE id = NEW.id; RETURN NULL"),
        trigger("AFTER DELETE", "DELETE FROM t WHERE id = 3; RETURN NULL"),
        "CREATE TABLE other (LIKE t); CREATE RULE r AS ON INSERT TO t DO INSTEAD INSERT INTO other VALUES (NEW.*)",
    ],
    ids=["skips-update", "skips-delete", "changes-update", "changes-insert", "deletes-more", "diverts"],
)
def test_a_trigger_or_rule_that_interferes_rolls_a_load_back(postgres, interference):
    postgres.create("t", {"id": "bigint", "v": "text"}, rows := [(1, "a"), (2, "b"), (3, "c")])
    postgres.sql(interference)
    with pytest.raises(onerow.InputError, match="interfered"):
        upsert(postgres, {"id": [1, 2, 4], "v": ["new", "gone", "d"]}, delete_when="v = 'gone'")
    assert stored(postgres) == rows


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_trigger_may_set_other_columns_and_write_other_tables(postgres, key):
    touch = trigger("BEFORE INSERT OR UPDATE", "INSERT INTO audit VALUES (NEW.id); NEW.touched := true; RETURN NEW")
    postgres.sql(
        f"""CREATE TABLE t (id bigint {key}, v text, touched boolean); CREATE TABLE audit (id bigint, v text);
            INSERT INTO t VALUES (1, 'a'), (2, 'new'); {touch}"""
    )
    upsert(postgres, {"id": [1, 3], "v": ["new", None]})
    assert stored(postgres) == [(1, "new", True), (2, "new", None), (3, None, True)]
    assert stored(postgres, "audit") == [(1, None), (3, None)]


def test_a_trigger_that_overwrites_a_loaded_column_is_named_with_a_way_out(postgres):
    postgres.create("t", {"id": "bigint", "updated_at": "bigint"}, [(1, 1)])
    postgres.sql(trigger("BEFORE UPDATE", "NEW.updated_at := 99; RETURN NEW"))
    with pytest.raises(onerow.InputError, match=r"the trigger f interfered: .* in updated_at than") as refusal:
        upsert(postgres, {"id": [1], "updated_at": [2]})
    condition = str(refusal.value).rpartition("create it with ")[2].rstrip(".")
    postgres.sql(f"CREATE OR REPLACE TRIGGER f BEFORE UPDATE ON t FOR EACH ROW {condition} EXECUTE FUNCTION f()")
    upsert(postgres, {"id": [1], "updated_at": [2]})
    assert stored(postgres) == [(1, 2)]


def test_overwriting_is_rolled_back_if_old_rows_stay(postgres):
    postgres.create("t", {"id": "bigint", "v": "text"}, [(1, "old")])
    postgres.sql(trigger("BEFORE DELETE", "RETURN NULL"))
    with pytest.raises(onerow.InputError, match="interfered"):
        onerow.dedupe(pa.table({"id": [2], "v": ["new"]}), output=postgres.at("t"), overwrite=True)
    assert stored(postgres) == [(1, "old")]


@pytest.mark.parametrize("action", ["CASCADE", "SET NULL"])
@pytest.mark.parametrize("child", ["t", "child"])
def test_a_delete_may_not_cascade(postgres, action, child):
    postgres.sql(
        f"""CREATE TABLE t (id bigint PRIMARY KEY, up bigint); CREATE TABLE child (LIKE t);
            INSERT INTO t VALUES (1, NULL), (2, NULL); INSERT INTO {child} VALUES (3, 1);
            ALTER TABLE {child} ADD FOREIGN KEY (up) REFERENCES t ON DELETE {action}"""
    )
    with pytest.raises(onerow.InputError, match=f"1 row of {child}"):
        upsert(postgres, {"id": [1]}, delete_when="id = 1")
    assert upsert(postgres, {"id": [2]}, delete_when="id = 2").deleted == 1
    assert stored(postgres) + stored(postgres, "child") == [(1, None), (3, 1)]


@KEYED
@pytest.mark.parametrize(
    ("column", "old", "new"),
    [
        ("text NOT NULL CHECK (v LIKE '%@%')", ["a@", "b@", "c@"], ["b@", "a@", "d@"]),
        ("bigint NOT NULL", [1, 2, 3], [2, 3, 1]),
        ("bigint NOT NULL CHECK (v < 5)", [1, 2, 3], [2, 3, 4]),
        ("boolean", [True, False, None], [False, True, None]),
    ],
    ids=["swap", "rotation", "chain", "no-spare-value"],
)
@pytest.mark.not_on("mysql", reason="it checks each row in turn, and refuses the load")
def test_unique_values_move_between_rows(db, column, old, new):
    db.create("t", {"id": "bigint PRIMARY KEY", "v": f"{column} UNIQUE"}, [*enumerate(old)])
    upsert(db, {"id": [0, 1, 2], "v": new})
    assert stored(db) == [*enumerate(new)]


def test_a_unique_value_that_would_repeat_is_refused(postgres):
    postgres.create("t", {"id": "bigint", "v": "text UNIQUE"}, rows := [(1, "a"), (2, "b")])
    with pytest.raises(onerow.InputError, match=r"\(v\)=\(b\)"):
        upsert(postgres, {"id": [1], "v": ["b"]})
    assert stored(postgres) == rows


@KEYED
def test_rows_with_children_are_updated_around_their_unique_columns(db):
    db.create("t", {"id": "bigint PRIMARY KEY", "v": "text UNIQUE", "n": "bigint"}, [(1, "a", 0), (2, "b", 0)])
    db.create("child", {"id": "bigint REFERENCES t (id)"}, [(1,)])
    upsert(db, {"id": [1, 2], "v": ["a", "c"], "n": [1, 2]})
    assert stored(db) == [(1, "a", 1), (2, "c", 2)]


@KEYED
@pytest.mark.not_on("mysql", reason="MariaDB has no index on an expression")
def test_the_catalog_gives_the_keys_over_plain_columns(db):
    db.sql(
        """CREATE TABLE up (id bigint PRIMARY KEY);
           CREATE TABLE t (a text UNIQUE, id bigint PRIMARY KEY, "B c" text, up bigint REFERENCES up (id));
           CREATE UNIQUE INDEX plain ON t (UP, "B c"); CREATE UNIQUE INDEX computed ON t (lower(a))"""
    )
    with Session({}) as session:
        table = open_target(db.at("t"), session, write=False)
        assert table.database.declared_keys(table.name) == [["id"], ["a"], ["up", "B c"]]
        assert table.database.referring_columns(table.name) == {"up"}


@KEYED
def test_a_batch_may_hold_children_before_their_parents(db):
    db.create("t", {"id": "bigint PRIMARY KEY", "up": "bigint REFERENCES t (id)"})
    upsert(db, {"id": [3, 2, 1], "up": [2, 1, None]})
    assert stored(db) == [(1, None), (2, 1), (3, 2)]


@KEYED
@pytest.mark.not_on("sqlite", reason="there are no sequences")
@pytest.mark.not_on("mysql", reason="its own tests cover AUTO_INCREMENT")
def test_a_sequence_stays_ahead_of_loaded_ids_and_never_goes_back(db):
    db.sql("CREATE SEQUENCE ids; CREATE TABLE t (id bigint DEFAULT nextval('ids'), v text)")
    for loaded in (7, 3):
        upsert(db, {"id": [loaded], "v": ["loaded"]})
        db.sql("INSERT INTO t (v) VALUES ('own')")
    assert stored(db) == [(3, "loaded"), (7, "loaded"), (8, "own"), (9, "own")]


def test_an_identity_column_follows_a_key_change(postgres, tmp_path):
    postgres.sql(
        "CREATE TABLE t (id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY, v text); INSERT INTO t DEFAULT VALUES"
    )
    postgres.create("child", {"id": "integer REFERENCES t ON UPDATE CASCADE", "v": "text"}, [(1, "a")])
    old, new = ([{"name": "id", "type": "integer", "value": value}] for value in (1, 5))
    event = {"action": "U", "lsn": "0/1", "schema": "s", "table": "t", "identity": old, "columns": new}
    (log := tmp_path / "log.jsonl").write_text(json.dumps(event))
    onerow.cdc(log, postgres.at("t"), key="id", format="wal2json")
    postgres.sql("INSERT INTO t DEFAULT VALUES")
    assert (stored(postgres), stored(postgres, "child")) == ([(5, None), (6, None)], [(5, "a")])
    assert postgres.sql("SELECT attidentity FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum = 1") == [
        ("a",)
    ]


def test_rows_of_a_foreign_partition_are_not_changed(postgres):
    with postgres.connect() as connection:
        password = connection.info.password
        server = f"host '127.0.0.1', port '{connection.info.port}', dbname '{connection.info.dbname}'"
    postgres.sql(
        f"""CREATE EXTENSION postgres_fdw; CREATE SERVER s FOREIGN DATA WRAPPER postgres_fdw OPTIONS ({server});
            CREATE USER MAPPING FOR CURRENT_USER SERVER s OPTIONS (password '{password}');
            CREATE TABLE archive (id bigint, v text);
            CREATE TABLE t (LIKE archive) PARTITION BY LIST (id); CREATE TABLE recent PARTITION OF t DEFAULT;
            CREATE FOREIGN TABLE far PARTITION OF t FOR VALUES IN (1) SERVER s OPTIONS (table_name 'archive')"""
    )
    upsert(postgres, {"id": [1, 2], "v": ["a", "a"]})
    with pytest.raises(onerow.InputError, match="foreign table far"):
        upsert(postgres, {"id": [1], "v": ["b"]})
    upsert(postgres, {"id": [2], "v": ["b"]})
    assert stored(postgres) == [(1, "a"), (2, "b")]


@KEYED
@pytest.mark.parametrize("dry_run", [True, False])
@pytest.mark.parametrize("columns", ["parent, tag", "parent, lower(tag)"])
@pytest.mark.not_on("mysql", reason="MariaDB has no index on an expression, and no row ids for children without a key")
def test_repointed_rows_may_not_collide(db, dry_run, columns):
    db.create("t", {"id": "bigint PRIMARY KEY", "v": "text"}, [(1, "a"), (2, "a")])
    tags = [(1, "x", 1), (2, "x", 2), (1, None, 1), (2, None, 1)]
    db.create("tags", {"parent": "bigint REFERENCES t (id)", "tag": "text", "weight": "bigint"}, tags)
    db.sql(f"CREATE UNIQUE INDEX one_tag ON tags ({columns})")
    options = {"key": "v", "order_by": "id", "in_place": True, "repoint": True, "dry_run": dry_run}
    with pytest.raises(onerow.InputError, match="one_tag keeps unique"):
        onerow.dedupe(db.at("t"), **options)
    db.sql("DELETE FROM tags WHERE parent = 1 AND tag = 'x'")
    assert onerow.dedupe(db.at("t"), **options).repointed == 1


def test_undo_of_exact_copies_notices_a_trigger_that_changes_them(postgres):
    postgres.create("t", {"id": "bigint", "v": "text"}, [(1, "a"), (1, "a")])
    onerow.dedupe(postgres.at("t"), in_place=True)
    postgres.sql(trigger("BEFORE INSERT", "NEW.v := 'b'; RETURN NEW"))
    with pytest.raises(onerow.InputError, match="other values"):
        onerow.undo(postgres.at("t"))
    postgres.sql("DROP TRIGGER f ON t")
    onerow.undo(postgres.at("t"))
    assert stored(postgres) == [(1, "a"), (1, "a")]


@pytest.mark.only_on("duckdb", "postgres", reason="it changes a column's type")
def test_undo_needs_a_column_that_holds_the_old_values(db):
    target = db.create("t", {"id": "integer", "v": "decimal(9, 2)"}, rows := [(1, 0.25), (1, 2)])
    onerow.dedupe(target, key="id", order_by="v", in_place=True)
    db.sql("ALTER TABLE t ALTER v TYPE decimal(9, 1)")
    with pytest.raises(onerow.InputError, match=r"cannot hold '0\.25'"):
        onerow.undo(target)
    db.sql("ALTER TABLE t ALTER v TYPE decimal(12, 4)")
    onerow.undo(target)
    assert stored(db) == rows


@pytest.mark.only_on("duckdb", "postgres", "mysql", "sqlite", reason="it deletes with SQL")
def test_undo_does_not_bring_back_a_key_that_was_deleted_since(db):
    target = db.create("t", {"id": "text", "v": "bigint"}, [("A", 1), ("a", 2), ("b", 1)])
    onerow.dedupe(target, key="id", normalize="case", order_by="v", in_place=True)
    db.sql("DELETE FROM t WHERE id = 'a'")
    with pytest.raises(onerow.InputError, match="kept for A were"):
        onerow.undo(target)
    assert stored(db) == [("b", 1)]
