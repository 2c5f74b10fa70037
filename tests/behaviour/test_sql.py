"""`sql`, which needs no connection."""

from pathlib import Path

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


@pytest.mark.fails_on("delta", raises=onerow.InputError, reason="Delta has no views")
@pytest.mark.fails_on("bigquery", raises=onerow.InputError, reason="BigQuery allows no quote in a name")
def test_the_view_keeps_what_dedupe_keeps(db, tmp_path):
    sample = tmp_path / "in.csv"
    sample.write_text('id,"it\'s ""v""",at\na,x,31/12/2025\na,y,13/01/2026\n,z,14/01/2026\n,w,14/01/2026\n')
    onerow.dedupe(sample, output=db.at("t"))
    (view,) = onerow.sql(sample, dialect=db.name, table="t", key="id", order_by="at", drop="at").statements
    db.sql(view)
    assert bag(db.rows("t_latest")) == bag(onerow.dedupe(sample, key="id", order_by="at", drop="at").data.to_pylist())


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
