"""`sql`, which needs no connection."""

from pathlib import Path

import jinja2
import pytest

import onerow
from tests.support.compare import bag

ROOT = Path(__file__).parents[2]
ORDERS = ROOT / "examples" / "orders.csv"
RULE = {"key": "order_id", "order_by": "updated_at"}
GOLDEN = sorted((ROOT / "tests" / "golden" / "views").glob("*.sql"))


@pytest.mark.parametrize("golden", GOLDEN, ids=lambda path: path.stem)
def test_each_dialects_view(cli, golden):
    arguments = ["--table", "sales.orders", "--key", "order_id", "--order-by", "updated_at"]
    assert cli("sql", ORDERS, "--dialect", golden.stem, *arguments).out == golden.read_text(encoding="utf-8")


@pytest.mark.fails_on("delta", "iceberg", raises=onerow.InputError, reason="they have no views")
@pytest.mark.fails_on("bigquery", raises=onerow.InputError, reason="BigQuery allows no quote in a name")
@pytest.mark.fails_on("sqlite", raises=onerow.InputError, reason="its own functions read only ISO times")
def test_the_view_keeps_what_dedupe_keeps(db, tmp_path):
    sample = tmp_path / "in.csv"
    sample.write_text('id,"it\'s ""v""",at\na,x,31/12/2025\na,y,13/01/2026\n,z,14/01/2026\n,w,14/01/2026\n')
    onerow.dedupe(sample, output=db.at("t"))
    (view,) = onerow.sql(sample, dialect=db.name, table="t", key="id", order_by="at", drop="at").statements
    db.sql(view)
    assert bag(db.rows("t_latest")) == bag(onerow.dedupe(sample, key="id", order_by="at", drop="at").data.to_pylist())


@pytest.mark.not_on("delta", "iceberg", reason="they have no SQL of their own")
@pytest.mark.not_on("redshift", reason="its stand-in, PostgreSQL, lacks QUALIFY")
@pytest.mark.parametrize("more", [{}, {"drop": "note"}, {"ignore": "note"}], ids=str)
def test_the_plain_model_keeps_what_dedupe_keeps_and_its_tests_catch_the_rest(db, tmp_path, more):
    sound = "id,v,note,n\na,x,,1\na,y,,2\na,y,,2\nA,z,,1\nb,p,,1\nb,q,,1\nb,r,hi,3\nb,s,,\n"
    rule = {"key": "id", "order_by": "n", **more}
    for name, text in [("sound", sound), ("spoilt", sound + "a,tie,,2\n\xa0,blank,,1\n")]:
        (tmp_path / f"{name}.csv").write_text(text, encoding="utf-8")
        onerow.load(tmp_path / f"{name}.csv", db.at(name), mode="append")
    files = onerow.sql(tmp_path / "sound.csv", dialect=db.name, table="raw.t", dbt=True, **rule).files

    def built(name, path, source):
        full = db.path if db.name == "bigquery" else str
        _, text = files[path].split("\n", 1)  # BigQuery's stand-in reads no comments
        query = jinja2.Template(text).render(source=lambda *_: full(source), ref=lambda _: full("model"))
        send = db.spark.sql if db.name == "spark" else db.sql  # whose `sql` takes DuckDB's syntax
        send(f"CREATE TABLE {full(name)} AS {query}")
        return db.rows(name)

    kept = onerow.dedupe(db.at("sound"), **rule).data.to_pylist()
    assert bag(built("model", "models/t_latest.sql", "sound")) == bag(kept)
    failures = {
        (test, source): len(built(f"{test}_{source}", f"tests/t_latest_{test}.sql", source))
        for test in ("is_unique", "no_ties", "no_blank_keys")
        for source in ("sound", "spoilt")
    }
    assert {case for case, rows in failures.items() if rows} == {("no_ties", "spoilt"), ("no_blank_keys", "spoilt")}


@pytest.mark.parametrize("dialect", [path.stem for path in GOLDEN])
def test_a_wide_tables_model_is_short_and_visible(tmp_path, dialect):
    (tmp_path / "a.csv").write_text(",".join(f"c{n}" for n in range(40)) + "\n" + "x,1," * 19 + "x,1\n")
    files = onerow.sql(tmp_path / "a.csv", dialect=dialect, table="raw.t", key="c0", order_by="c1", dbt=True).files
    assert len(files["models/t_latest.sql"].splitlines()) < 15
    assert all(text.isascii() and text.replace("\n", "").isprintable() for text in files.values())


def test_the_model_reads_the_source_that_the_project_declares(tmp_path):
    (tmp_path / "dbt_project.yml").write_text("model-paths: [transform]")
    (tmp_path / "transform" / "staging").mkdir(parents=True)
    (tmp_path / "transform" / "staging" / "_sources.yaml").write_text(
        """sources:
        - {name: sales, schema: archive, tables: [{name: orders}]}
        - {name: shop, schema: Raw, tables: [{name: shop_orders, identifier: orders}]}"""
    )

    def files(table):
        return onerow.sql(
            ORDERS, dialect="duckdb", table=table, dbt=True, output=tmp_path, overwrite=True, **RULE
        ).files

    assert "source('shop', 'shop_orders')" in files("raw.orders")["transform/orders_latest.sql"]
    assert not list(tmp_path.rglob("orders_latest.yml"))
    assert "source('onerow_orders_latest', 'rows')" in files("sales.orders")["transform/orders_latest.sql"]
    with pytest.raises(onerow.InputError, match=r"sales\.orders and shop\.shop_orders"):
        files("orders")


def test_dbt_files_are_printed_or_written_and_never_replace_others(cli, tmp_path):
    options = {"dialect": "bigquery", "table": "sales.orders", "dbt": True, **RULE}
    files = onerow.sql(ORDERS, output=tmp_path, **options).files
    assert {path: (tmp_path / path).read_bytes().decode() for path in files} == files
    assert onerow.sql(ORDERS, **options).statements == [f"==> {path} <==\n{text}" for path, text in files.items()]
    (tmp_path / "models" / "orders_latest.sql").write_text("mine")
    with pytest.raises(onerow.InputError, match="--overwrite"):
        onerow.sql(ORDERS, output=tmp_path, **options)
    assert (tmp_path / "models" / "orders_latest.sql").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"table": None}, "sql needs --table"),
        ({"order_by": None}, "Add --order-by"),
        ({"view": "t"}, "that is the table's name"),
        ({"view": "../x", "dbt": True}, "cannot be called"),
        ({"drop": "order_id", "dbt": True}, "the test needs that column"),
        ({"on_tie": "error"}, "cannot stop on a tie"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(onerow.InputError, match=message):
        onerow.sql(ORDERS, **{"dialect": "postgres", "table": "t", **RULE, **options})
