"""`scan` and `check` on projects that dbt itself has built."""

import shutil
import subprocess
from urllib.parse import unquote, urlsplit

import pytest

import onerow
from tests.conftest import unavailable

PROFILE = """
shop:
  target: duckdb
  outputs:
    duckdb: {type: duckdb, path: wh.duckdb}
    postgres:
      type: postgres
      host: "{{ env_var('SHOP_HOST', '127.0.0.1') }}"
      port: "{{ env_var('SHOP_PORT') | as_number }}"
      user: "{{ env_var('SHOP_USER') }}"
      pass: "{{ env_var('DBT_ENV_SECRET_SHOP') }}"
      dbname: "{{ env_var('SHOP_DATABASE') }}"
      schema: analytics
"""
PROPERTIES = """
sources:
  - name: app
    schema: raw
    tables:
      - {name: orders, identifier: app_orders}
      - name: prices
        columns: [{name: sku, data_tests: [{unique: {config: {where: "is_current"}}}]}]
models:
  - name: stg_orders
    columns: [{name: order_id, data_tests: [unique, not_null]}]
  - name: lines
    columns: [{name: line_id, data_tests: [unique, not_null]}]
    data_tests: [{unique_combination_of_columns: {arguments: {combination_of_columns: [order_id, sku]}}}]
  - name: contracted
    config: {materialized: table, contract: {enforced: true}}
    columns: [{name: id, data_type: int, constraints: [{type: primary_key}]}]
"""
FILES = {
    "dbt_project.yml": "name: shop\nprofile: shop\nconfig-version: 2\n",
    "profiles.yml": PROFILE,
    "models/properties.yml": PROPERTIES,
    "macros/tests.sql": "{% test unique_combination_of_columns(model, combination_of_columns) %}select 1{% endtest %}",
    "seeds/tiers.csv": "customer_id,tier\n" + "".join(f"{n},gold\n" for n in range(10)) + "0,silver\n1,silver\n",
    "models/base.sql": "{{ config(materialized='ephemeral') }} select * from {{ source('app', 'orders') }}",
    "models/stg_orders.sql": "select * from {{ ref('base') }}",
    "models/orders.sql": "{{ config(materialized='incremental', unique_key='order_id') }}"
    "select distinct * from {{ ref('stg_orders') }}",
    "models/revenue.sql": "{{ config(materialized='table') }} select t.tier, sum(o.amount) as revenue "
    "from {{ ref('orders') }} as o join {{ ref('tiers') }} as t on t.customer_id = o.customer_id group by 1",
    "models/lines.sql": "{{ config(materialized='incremental', unique_key='order_id') }}"
    "select 1 as line_id, 7 as order_id, 'a' as sku union all select 2, 7, 'a'",
    "models/contracted.sql": "select 1 as id",
    "models/unbuilt.sql": "select 1 as id",
    "snapshots/history.sql": "{% snapshot history %}{{ config(unique_key='order_id', strategy='check', "
    "check_cols='all') }} select * from {{ ref('orders') }}{% endsnapshot %}",
}
RAW = """
CREATE SCHEMA raw;
CREATE TABLE raw.app_orders AS SELECT n AS order_id, n % 10 AS customer_id, 5 + n * 37 % 23 AS amount
  FROM generate_series(1, 100) AS t(n);
INSERT INTO raw.app_orders SELECT * FROM raw.app_orders WHERE order_id > 80;
CREATE TABLE raw.prices AS SELECT * FROM (VALUES ('a', false), ('a', true), ('b', true)) AS t(sku, is_current)"""


def dbt(folder, *arguments):
    if shutil.which("dbt") is None:
        unavailable("dbt is not installed")
    return subprocess.run(["dbt", *arguments, "--no-use-colors"], cwd=folder, capture_output=True, text=True).stdout


def by_name(result):
    return {table.name: table for table in result.tables}


@pytest.mark.parametrize("target", ["duck", "postgres"])
def test_a_project_is_scanned_and_checked(target, request, cli, tmp_path, monkeypatch):
    db, secret = request.getfixturevalue(target), "none"
    if db.name == "postgres":
        url = urlsplit(db.address)
        secret = unquote(url.password)
        variables = {"SHOP_PORT": str(url.port), "SHOP_USER": url.username, "SHOP_DATABASE": url.path[1:]}
        for name, value in (variables | {"DBT_ENV_SECRET_SHOP": secret}).items():
            monkeypatch.setenv(name, value)
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    db.sql(RAW)
    built = dbt(tmp_path, "build", "-t", db.name, "--exclude", "unbuilt", "resource_type:test")
    assert "ERROR=0" in built, built

    tables = by_name(onerow.scan(tmp_path, target=db.name))
    assert {name: table.origin for name, table in tables.items() if table.verdict == "duplicates"}.items() >= {
        "app.orders": "app.orders",
        "stg_orders": "app.orders",  # through an ephemeral model
        "revenue": "revenue",
    }.items()
    (join,) = tables["revenue"].findings
    assert (join.cause, join.relation, join.on) == ("join_fan_out", "tiers", ["customer_id"])
    assert (tables["unbuilt"].verdict, "base" in tables) == ("skipped", False)
    assert (tables["app.prices"].verdict, tables["app.prices"].rows) == ("clean", 2)

    checked = onerow.check(tmp_path, target=db.name)
    assert {name: (table.status, table.key) for name, table in by_name(checked).items() if table.key} == {
        "stg_orders": ("failed", ["order_id"]),
        "lines": ("failed", ["order_id", "sku"]),  # although its first key is unique
        "app.prices": ("passed", ["sku"]),
        "orders": ("passed", ["order_id"]),
        "contracted": ("passed", ["id"]),
        "history": ("passed", ["order_id", "dbt_valid_from"]),
    }

    scanned = cli("scan", ".", "--target", db.name, "--html", "report.html", "--jobs", "onerow.toml", "-v")
    ran = cli("run", "--keep-going", "--json")
    statuses = {job["name"]: job["status"] for job in ran.json["jobs"]}
    assert statuses.items() >= {"stg_orders": "found", "app_prices": "done", "orders": "done"}.items()
    files = [(tmp_path / name).read_text() for name in ("report.html", "onerow.toml")]
    assert db.name == "duckdb" or not any(secret in text for text in (scanned.err, ran.out, *files))
    assert f"onerow dedupe .@{db.name}::raw.app_orders" in tables["app.orders"].fix.replace(str(tmp_path), ".")

    if db.name == "duckdb":  # a manifest with no SQL in it
        dbt(tmp_path, "parse")
        assert onerow.scan(f"{tmp_path}::revenue").verdict == "duplicates"
        shutil.rmtree(tmp_path / "target" / "compiled")
        assert "dbt compile" in str(unread := onerow.scan(f"{tmp_path}::revenue"))
        assert unread.verdict == "unsure"


def test_a_fault_planted_in_the_jaffle_shop_is_traced_to_its_seed(public_data, tmp_path):
    if not (public_data / "jaffle_shop_duckdb").is_dir():
        pytest.skip("the jaffle shop is not among the public data")
    shop = shutil.copytree(public_data / "jaffle_shop_duckdb", tmp_path / "shop")
    seed = shop / "seeds" / "raw_orders.csv"
    lines = seed.read_text().splitlines()
    seed.write_text("\n".join(lines + lines[-15:]) + "\n")
    assert "ERROR=0" in dbt(shop, "build", "--exclude", "resource_type:test")
    origins = {name: table.origin for name, table in by_name(onerow.scan(shop)).items() if table.verdict != "clean"}
    assert origins == dict.fromkeys(["raw_orders", "stg_orders", "orders", "customers"], "raw_orders")
