"""`scan` follows SQL on every engine. The totals are compared with ones worked out in Python."""

from itertools import count

import pytest
from sqlglot import exp

import onerow
from bench.joins import cases
from bench.joins.score import marks
from onerow.backends.session import Session
from onerow.backends.table import open_target

pytestmark = pytest.mark.not_on("delta", "iceberg", reason="they have no views")
SMOKE = ("several_addresses", "forgotten_column", "overlapping_ranges", "two_children", "overlapping_union", "spine")
KINDS = [
    pytest.param(kind, id=kind.__name__, marks=[pytest.mark.smoke] * (kind.__name__ in SMOKE))
    for kind in (*cases.FAULTS, cases.spine, cases.undone_later, cases.separate_union)
]


@pytest.mark.parametrize("kind", KINDS)
def test_a_fault_is_named_and_repaired_and_a_sound_view_has_no_finding(db, kind):
    # BigQuery's fixture cannot create a view that has a WITH.
    case = next(case for seed in count() if "WITH" not in str((case := cases.generate(kind, seed)).views))
    for name, rows in case.tables.items():
        db.create(name, case.types(name), rows)
    for name, query in case.views.items():
        db.sql(f"CREATE VIEW {name} AS {query}")
    result = onerow.scan(db.at("report"))
    assert (result.not_followed, result.verdict) == (None, "duplicates" if case.culprits else "clean")
    with Session({}) as session:
        view = open_target(db.at("report"), session, write=False)
        view.database.make_default()
        render = view.engine.dialect.render
        scored = marks(case, result, lambda text: view.engine.fetch(exp.var(text)), render, view.name)
    assert all(scored.values()), (scored, result.inflation, result.fix)


def test_a_view_over_tables_that_the_user_may_not_read_is_not_called_clean(postgres):
    reader = postgres.fresh("joins_reader")
    postgres.sql(
        f"""CREATE TABLE a AS SELECT 1 AS id, 5 AS amount; CREATE TABLE b AS SELECT 1 AS id;
            CREATE VIEW v AS SELECT * FROM a JOIN b USING (id); CREATE VIEW w AS SELECT * FROM a;
            CREATE ROLE {reader}; GRANT SELECT ON v, w TO {reader}"""
    )
    with postgres.connect() as connection:
        connection.execute(f"SET ROLE {reader}")
        tables = {table.name.rpartition(".")[2]: table for table in onerow.scan("*", connection=connection).tables}
    assert (tables["v"].verdict, tables["w"].verdict) == ("unsure", "clean")
    assert "permission denied for table a" in tables["v"].not_followed


@pytest.mark.only_on("duckdb", "postgres", reason="it needs two schemas")
def test_a_bare_name_in_a_view_means_the_table_that_the_engine_reads(db):
    db.sql(
        """CREATE SCHEMA mart; CREATE TABLE sales AS SELECT 1 AS shop_id, 5 AS amount;
           CREATE TABLE shops AS SELECT 1 AS shop_id UNION ALL SELECT 1;
           CREATE TABLE mart.sales AS SELECT 1 AS shop_id, 7 AS amount;
           CREATE VIEW mart.v (revenue) AS SELECT sum(amount) FROM sales JOIN shops USING (shop_id)"""
    )
    ((stored,),) = db.sql("SELECT revenue FROM mart.v")
    result = onerow.scan(db.at("mart.v"))
    assert result.to_dict()["inflation"] == {"revenue": {"stored": stored, "deduplicated": stored / 2}}
    assert db.sql(result.fix) == [(stored / 2,)]
