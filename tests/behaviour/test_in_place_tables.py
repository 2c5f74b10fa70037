"""What `dedupe --in-place`, `undo` and `runs` keep, refuse and record on tables."""

import pytest

import onerow
from tests.support.compare import bag
from tests.support.databases import quoted
from tests.support.postgres_server import PASSWORD

COLUMNS = {"id": "integer", "n": "integer", "v": "text"}
ROWS = [(1, 1, "old"), (1, 2, "new"), (1, 2, "new"), (2, 1, "only")]
KEPT = [(1, 2, "new"), (2, 1, "only")]
RULE = {"key": "id", "order_by": "n", "in_place": True}


def stored(db, table="t"):
    return sorted(db.sql(f"SELECT * FROM {table}"), key=repr)


def as_role(postgres, grants):
    """The location of t for a new role, which stands for `{role}` in the grants."""
    role = postgres.fresh("role")
    postgres.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'; " + grants.format(role=role))
    return postgres.at("t").replace("//postgres:", f"//{role}:")


@pytest.mark.only_on("duckdb", "postgres", reason="only these have indexes")
def test_survivors_indexes_constraints_and_views_stay(db):
    db.sql("CREATE TABLE t (id integer NOT NULL, n integer CHECK (n > 0), v text DEFAULT 'd')")
    db.sql(f"INSERT INTO t VALUES {str(ROWS)[1:-1]}; CREATE INDEX by_n ON t (n); CREATE VIEW w AS SELECT * FROM t")
    onerow.dedupe(db.at("t"), **RULE)
    assert stored(db, "w") == KEPT
    assert db.sql("SELECT indexname FROM pg_indexes WHERE tablename = 't'") == [("by_n",)]
    with pytest.raises(Exception, match=r"(?i)check constraint"):
        db.sql("INSERT INTO t VALUES (3, 0, 'x')")


@pytest.mark.smoke
def test_rows_outside_where_are_untouched(db):
    target = db.create("t", COLUMNS, [*ROWS, (2, 1, "only"), (None, 1, "x"), (None, 1, "x")])
    assert onerow.dedupe(target, where="id = 1", **RULE).rows_in == 3
    assert stored(db) == [*KEPT, (2, 1, "only"), (None, 1, "x"), (None, 1, "x")]


@pytest.mark.slow
@pytest.mark.fails_on("bigquery", raises=onerow.InputError, reason="BigQuery allows no dot in a name")
@pytest.mark.parametrize("name", ["rowid", "RowId", 'a"; DROP TABLE t; --', "100% $x :y ?", "t"])
def test_any_names(db, name):
    table = f"Odd.{name}"
    target = db.create(table, {name: "integer", "n": "integer", "b": "text"}, [*ROWS, (2, 0, None), (2, 3, None)])
    before = stored(db, quoted(table))
    onerow.dedupe(target, key=[name], order_by="n", fill="b", enforce=db.enforces_keys, in_place=True)
    assert stored(db, quoted(table)) == [(1, 2, "new"), (2, 3, "only")]
    onerow.undo(target)
    assert stored(db, quoted(table)) == before


@pytest.mark.not_on("delta", "iceberg", reason="no engine runs their printed SQL")
def test_dry_run_and_sql_write_nothing_and_the_sql_does_the_job(db):
    target = db.create("t", COLUMNS, ROWS)
    result = onerow.dedupe(target, dry_run=True, **RULE)
    assert (result.removed, [(group.key, group.rows) for group in result.largest_groups]) == (2, [({"id": "1"}, 3)])
    script = ";\n".join(onerow.dedupe(target, sql=True, **RULE).statements)
    assert (db.tables(), stored(db)) == (["t"], ROWS)
    db.sql(script)
    assert stored(db) == KEPT
    assert onerow.undo(target, dry_run=True).restored == 2
    db.sql(";\n".join(onerow.undo(target, sql=True).statements))
    assert stored(db) == ROWS


@pytest.mark.parametrize("place", ["beside", "other.duckdb::gone", "gone.parquet"])
def test_removed_rows_are_written(db, tmp_path, place):
    removed = db.at("gone") if place == "beside" else f"{tmp_path}/{place}"
    target = db.create("t", COLUMNS, ROWS)
    for _ in range(2):
        onerow.dedupe(target, removed=removed, overwrite=True, **RULE)
    assert stored(db) == KEPT
    assert sorted(tuple(row.values()) for row in onerow.dedupe(removed).data.to_pylist()) == ROWS[:2]


def test_a_clean_table_is_left_with_nothing_beside_it(db):
    assert onerow.dedupe(db.create("t", COLUMNS, KEPT), **RULE).run is None
    assert db.tables() == ["t"]


def test_no_backup_cannot_be_undone(db):
    target = db.create("t", COLUMNS, ROWS)
    onerow.dedupe(target, no_backup=True, **RULE)
    assert (db.tables(), stored(db)) == (["_onerow_t__state", "t"], KEPT)
    with pytest.raises(onerow.InputError, match="--no-backup"):
        onerow.undo(target)


@pytest.mark.smoke
def test_runs_and_purge(db, cli):
    target = db.create("t", COLUMNS, ROWS)
    ran = cli("dedupe", target, "--key", "id", "--order-by", "n", "--in-place")
    listing = cli("runs", target)
    assert "rows in 4, rows out 2, removed 2 (undoable)" in listing.err
    assert cli("runs", target, "--purge", "--json").json["purged"] == [1]
    assert db.tables() == ["_onerow_t__state", "t"]
    refused = cli("undo", target)
    assert (refused.code, "purged" in refused.err) == (2, True)
    assert PASSWORD not in f"{ran}{listing}{refused}{db.rows('_onerow_t__state')}"


def test_undo_is_refused_before_a_later_load_is_undone(db, tmp_path):
    target = db.create("t", COLUMNS, ROWS)
    onerow.dedupe(target, **RULE)
    (tmp_path / "new.csv").write_text("id,n,v\n1,3,newest\n")
    onerow.load(tmp_path / "new.csv", target, mode="upsert", key="id")
    with pytest.raises(onerow.InputError, match="before run 2"):
        onerow.undo(target, 1)


@pytest.mark.only_on("duckdb", "postgres", "sqlite", reason="its own SQL suits only these")
def test_undo_across_changed_columns(db):
    target = db.create("t", COLUMNS, ROWS)
    onerow.dedupe(target, **RULE)
    db.sql("ALTER TABLE t RENAME v TO w")
    with pytest.raises(onerow.InputError, match="'v' is gone"):
        onerow.undo(target)
    db.sql("ALTER TABLE t RENAME w TO v; ALTER TABLE t ADD extra integer DEFAULT 7")
    onerow.undo(target)
    assert stored(db) == [(*row, 7) for row in ROWS]


@pytest.mark.only_on("duckdb", "postgres", reason="its own SQL suits only these")
def test_generated_and_identity_columns_come_back(db):
    made = {"duckdb": "s integer, g integer AS (n * 2)"}.get(
        db.name, "s integer GENERATED ALWAYS AS IDENTITY, g integer GENERATED ALWAYS AS (n * 2) STORED"
    )
    db.sql(f"CREATE TABLE t (id integer, n integer, {made}); INSERT INTO t (id, n) VALUES (1, 1), (1, 2)")
    before = db.rows("t")
    onerow.dedupe(db.at("t"), **RULE)
    assert db.rows("t") == before[1:]
    onerow.undo(db.at("t"))
    assert bag(db.rows("t")) == bag(before)


@pytest.mark.only_on("duckdb", "postgres", "sqlite", reason="it needs the driver's own connection")
def test_the_callers_transaction_decides(db):
    db.create("t", COLUMNS, ROWS)
    with db.connect() as connection:
        connection.execute("BEGIN")
        onerow.dedupe("t", connection=connection, **RULE)
        assert sorted(connection.execute("SELECT * FROM t").fetchall()) == KEPT
        connection.execute("ROLLBACK")
    assert (db.tables(), stored(db)) == (["t"], ROWS)


def test_partitions_and_grants_stay_and_set_aside_rows_are_private(postgres):
    postgres.sql(
        f"""CREATE TABLE t (id integer, n integer, v text) PARTITION BY LIST (id);
            CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); CREATE TABLE t2 PARTITION OF t DEFAULT;
            INSERT INTO t VALUES {str(ROWS)[1:-1]};
            GRANT SELECT (id) ON t TO PUBLIC; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC"""
    )
    onerow.dedupe(postgres.at("t"), enforce=True, **RULE)
    assert stored(postgres, "t1") + stored(postgres, "t2") == KEPT
    (aside,) = onerow.runs(postgres.at("t")).runs[0].set_aside
    rights = f"""SELECT has_column_privilege('public', 't', 'id', 'SELECT'),
                        has_table_privilege('public', '{aside}', 'SELECT')"""
    assert postgres.sql(rights) == [(True, False)]


def test_a_reader_can_dry_run_and_copy(postgres):
    postgres.create("t", COLUMNS, ROWS)
    target = as_role(postgres, "GRANT SELECT ON t TO {role}")
    assert onerow.dedupe(target, dry_run=True, **RULE).removed == 2
    assert onerow.dedupe(target, key="id", order_by="n").data.num_rows == 2
    with pytest.raises(onerow.InputError, match="permission denied"):
        onerow.dedupe(target, **RULE)


def test_row_level_security_limits_the_run_or_stops_it(postgres):
    postgres.create("t", COLUMNS, [*ROWS, (2, 1, "only")])
    target = as_role(
        postgres,
        """GRANT ALL ON t TO {role}; GRANT CREATE ON SCHEMA public TO {role}; ALTER TABLE t ENABLE ROW LEVEL SECURITY;
           CREATE POLICY reads ON t FOR SELECT USING (id = 1)""",
    )
    with pytest.raises(onerow.InputError, match="a row-level policy interfered"):
        onerow.dedupe(target, **RULE)
    assert postgres.tables() == ["t"]
    postgres.sql("CREATE POLICY deletes ON t FOR DELETE USING (true)")
    onerow.dedupe(target, **RULE)
    assert stored(postgres) == [*KEPT, (2, 1, "only")]


def test_a_view_keeps_pruning_and_follows_the_table(postgres):
    postgres.sql(
        """CREATE TABLE t (site text, id integer, stamp integer) PARTITION BY LIST (site);
           CREATE TABLE here PARTITION OF t FOR VALUES IN ('a'); CREATE TABLE there PARTITION OF t DEFAULT"""
    )
    onerow.dedupe(postgres.at("t"), key="site,id", order_by="stamp", view="w")
    plan = str(postgres.sql("EXPLAIN SELECT * FROM w WHERE site = 'a'"))
    assert ("here" in plan, "there" in plan) == (True, False)


@pytest.mark.fails_on("delta", "iceberg", raises=onerow.InputError, reason="they have no views")
def test_a_view_shows_the_kept_rows_now_and_later(db):
    target = db.create("t", COLUMNS, ROWS)
    for drop in (None, None, "n"):
        onerow.dedupe(target, key="id", order_by="n", view="w", drop=drop)
    db.sql("INSERT INTO t VALUES (2, 5, 'later'), (NULL, 1, 'p'), (NULL, 1, 'q')")
    assert stored(db, "w") == [(1, "new"), (2, "later"), (None, "p"), (None, "q")]


@pytest.mark.not_on("delta", "iceberg", reason="they have no views")
def test_a_view_replaces_nothing_of_the_users(db):
    target = db.create("t", COLUMNS, ROWS)
    db.sql("CREATE VIEW w AS SELECT 1 AS one")
    for name, refusal in (("w", "--overwrite"), ("t", "Give another")):
        with pytest.raises(onerow.InputError, match=refusal):
            onerow.dedupe(target, view=name)
    assert stored(db, "w") == [(1,)]


@pytest.mark.parametrize(
    ("options", "refusal"),
    [
        ({"in_place": True, "output": "x.csv"}, "one destination"),
        ({"repoint": True}, "--repoint needs --in-place"),
        ({"map": "m.csv"}, "--map needs --id"),
        ({"in_place": True, "enforce": True}, "--enforce needs --key"),
        ({"in_place": True, "key": "id"}, "nothing says which to keep"),
        ({**RULE, "collect": "v"}, "cannot hold a list"),
    ],
)
def test_refusals_change_nothing(duck, options, refusal):
    with pytest.raises(onerow.InputError, match=refusal):
        onerow.dedupe(duck.create("t", COLUMNS, ROWS), **options)
    assert (duck.tables(), stored(duck)) == (["t"], ROWS)
