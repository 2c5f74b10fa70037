"""The ways that people write joins and unions, on one small shop."""

import json

import duckdb
import pytest

import onerow
from bench.joins import cases
from bench.joins.score import marks
from onerow.backends.duckdb.client import DuckDBEngine

SHOP = """
CREATE TABLE orders AS SELECT i AS order_id, i % 10 AS customer_id, DATE '2026-01-01' + (i % 7)::INT AS order_date,
    (10 + i % 5 * 2.5)::DECIMAL(9, 2) AS amount, ['a', 'b'] AS tags FROM range(40) t(i);
CREATE TABLE customers AS SELECT i AS customer_id, 'n' || i AS "Name" FROM range(10) t(i);
CREATE TABLE dim_customer AS FROM customers UNION ALL FROM customers WHERE customer_id < 2;
CREATE TABLE addresses AS SELECT i AS address_id, i % 10 AS customer_id, 'c' || i AS city FROM range(12) t(i);
CREATE TABLE items AS SELECT i AS item_id, i % 40 AS order_id, i % 6 AS product_id, 2 AS qty FROM range(90) t(i);
CREATE TABLE products AS SELECT i AS product_id, 1.5 * i + 1 AS price FROM range(6) t(i);
CREATE TABLE payments AS SELECT i % 40 AS order_id, 3 AS paid FROM range(55) t(i);
CREATE TABLE rates AS SELECT DISTINCT order_date AS day, 'EUR' AS currency, 2 AS rate FROM orders WHERE order_id < 6;
CREATE TABLE archive AS SELECT * EXCLUDE (tags), DATE '2026-02-01' AS updated_at FROM orders WHERE order_id < 25;
CREATE TABLE live AS SELECT * REPLACE (amount + 1 AS amount, DATE '2026-03-01' AS updated_at) FROM archive
    WHERE order_id >= 20;
CREATE TABLE kurse AS SELECT DISTINCT order_date AS tag, 2 AS faktor FROM orders UNION SELECT DATE '2026-01-01', 3;
CREATE TABLE taxes AS SELECT customer_id, unnest([0.1, 0.2]) AS tax_rate FROM customers;
CREATE VIEW stg_addresses AS SELECT customer_id AS cid, city FROM addresses;
"""
FANNED = "FROM orders o JOIN addresses a USING (customer_id)"
HALVES = "FROM orders WHERE order_id <= 20 {} FROM orders WHERE order_id >= 20"
REVENUE = sum(10 + i % 5 * 2.5 for i in range(40))
PAID = 3 * 55


@pytest.fixture(scope="module")
def shop():
    with duckdb.connect() as connection:
        yield connection.execute(SHOP)


def scan(shop, query, **options):
    return onerow.scan("", query=query, connection=shop, **options)


@pytest.mark.parametrize(
    ("query", "relations", "total"),
    [
        (f'SELECT city, sum(amount) AS "Total" {FANNED} GROUP BY ALL ORDER BY 2', ["addresses"], REVENUE),
        (f"SELECT DISTINCT order_id, city, amount AS total {FANNED}", ["addresses"], REVENUE),
        (f"SELECT sum(amount) FILTER (WHERE city <> 'c0') AS total {FANNED}", ["addresses"], REVENUE),
        (f"SELECT (SELECT sum(amount) {FANNED}) AS total", ["addresses"], REVENUE),
        (f"SELECT sum(amount) AS total {FANNED} UNION ALL SELECT 1", ["addresses"], REVENUE + 1),
        (
            f"SELECT sum(amount) AS total {FANNED} JOIN dim_customer USING (customer_id)",
            ["addresses", "dim_customer"],
            REVENUE,
        ),
        (
            "WITH addresses AS (FROM orders) SELECT order_id, city, amount AS total "
            "FROM addresses LEFT JOIN stg_addresses ON cid = customer_id",
            ["addresses"],
            REVENUE,
        ),
        (
            "SELECT sum(amount) AS total FROM orders o "
            "LEFT JOIN (customers c JOIN addresses a ON a.customer_id = c.customer_id) "
            "ON c.customer_id = o.customer_id",
            ["addresses"],
            REVENUE,
        ),
        (
            "WITH due AS (SELECT amount - coalesce(paid, 0) AS n FROM orders LEFT JOIN payments USING (order_id)) "
            "SELECT sum(n) AS total FROM due",
            ["payments"],
            REVENUE - PAID,
        ),
        (
            "SELECT sum(paid) AS total FROM orders JOIN items USING (order_id) JOIN payments USING (order_id)",
            ["items"],
            PAID,
        ),
        ("SELECT count(*) AS total FROM orders JOIN dim_customer USING (customer_id)", ["dim_customer"], 40),
        ('SELECT "Name", sum(amount) AS total FROM orders, customers GROUP BY 1', ["customers"], REVENUE),
        ("SELECT sum(amount) AS total FROM orders, unnest(tags) AS t(tag)", ["t"], REVENUE),
        ("SELECT sum(a.amount) AS total FROM orders a JOIN orders b USING (customer_id)", ["orders"], REVENUE),
        ("SELECT sum(amount) AS total FROM orders JOIN (VALUES (0), (0)) v(n) ON order_id = n", ["v"], 10),
        (f"SELECT sum(amount) AS total FROM ({HALVES.format('UNION ALL')})", ["orders"], REVENUE),
        ("SELECT sum(amount) AS total FROM (FROM archive UNION ALL BY NAME FROM live)", ["live"], 25 * 15 + 5),
    ],
)
def test_a_fault_is_repaired(shop, query, relations, total):
    result = scan(shop, query)
    assert [finding.relation for finding in result.findings] == relations
    assert [each.deduplicated for each in result.inflation.values()] == [total]
    assert shop.sql(f"SELECT sum(total) FROM ({result.fix})").fetchall() == [(total,)]
    assert shop.sql(result.fix).columns == shop.sql(query).columns
    assert not [finding for finding in scan(shop, result.fix).findings if finding.cause == "join_fan_out"]


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT DISTINCT order_id, amount {FANNED}",
        f"SELECT DISTINCT ON (order_id) order_id, amount, city {FANNED}",
        f"SELECT order_id, amount {FANNED} QUALIFY row_number() OVER (PARTITION BY order_id ORDER BY city) = 1",
        "SELECT customer_id, count(*), avg(amount) FROM customers LEFT JOIN orders USING (customer_id) GROUP BY 1",
        "SELECT i.*, amount, price FROM items i JOIN orders USING (order_id) JOIN products USING (product_id)",
        "SELECT tag, sum(amount) FROM orders, unnest(tags) AS t(tag) GROUP BY 1",
        "SELECT a.order_id, sum(b.amount) FROM orders a "
        "JOIN orders b ON a.customer_id = b.customer_id AND b.order_date <= a.order_date GROUP BY 1",
        "SELECT sum(amount * tax_rate) FROM orders JOIN taxes USING (customer_id)",
        "SELECT rate, sum(amount * rate) FROM orders, (VALUES (0.9), (1.1)) AS scenarios(rate) GROUP BY 1",
        "SELECT sum(amount) FROM orders SEMI JOIN addresses USING (customer_id)",
        "SELECT sum(amount) FROM range(5) AS r(n) JOIN main.orders ON main.orders.order_id = n",
        "SELECT sum(amount), max(n) FROM orders o, LATERAL (SELECT count(*) n FROM items WHERE order_id = o.order_id)",
        f"SELECT sum(amount) FROM ({HALVES.format('UNION')})",
        f"SELECT sum(amount) FROM (SELECT DISTINCT * FROM ({HALVES.format('UNION ALL')}))",
        "SELECT sum(amount) FROM (SELECT 'debit' AS side, * FROM orders UNION ALL SELECT 'credit', * FROM orders)",
    ],
)
def test_a_sound_query_is_clean(shop, query):
    result = scan(shop, query)
    assert (result.verdict, result.findings, result.not_followed) == ("clean", [], None)
    assert result.joins


@pytest.mark.parametrize(
    ("query", "evidence"),
    [
        (
            "SELECT sum(qty * price) FROM items JOIN (FROM products UNION SELECT 1, 9) AS product USING (product_id)",
            "differ in price",
        ),
        ("SELECT sum(amount * faktor) FROM orders JOIN kurse ON tag = order_date", "differ in faktor"),
        ("SELECT order_id, amount * faktor AS total FROM orders JOIN kurse ON tag = order_date", "differ in faktor"),
        ("SELECT sum(amount * rate) FROM orders JOIN rates ON currency = 'EUR'", "5 rows would"),
        (f"SELECT sum(amount) FROM (SELECT order_id, amount, city, count(*) {FANNED} GROUP BY ALL)", "Reduce it"),
    ],
)
def test_no_total_is_claimed_where_the_data_does_not_decide(shop, query, evidence):
    result = scan(shop, query)
    assert (result.verdict, result.fix, result.inflation) == ("unsure", None, {})
    assert [(finding.weak, evidence in finding.evidence) for finding in result.findings] == [(True, True)]


def test_a_repair_keeps_rows_that_differ(shop):
    query = f"SELECT order_id, city, amount {FANNED}"
    repaired = shop.sql(scan(shop, query).fix).fetchall()
    assert sorted(row[:2] for row in repaired) == sorted(row[:2] for row in shop.sql(query).fetchall())


@pytest.mark.parametrize("joined", ["dim_customer", "addresses"])
def test_distinct_does_not_undo_what_a_window_has_summed(shop, joined):
    query = "SELECT DISTINCT customer_id, sum(amount) OVER (PARTITION BY customer_id) AS total FROM orders"
    result = scan(shop, f"{query} JOIN {joined} USING (customer_id)")
    assert sorted(shop.sql(result.fix).fetchall()) == sorted(shop.sql(query).fetchall())


@pytest.mark.parametrize(
    "flag",
    [
        "address_id > 9 AS is_deleted",
        "(address_id > 9)::INT AS deleted",
        "if(address_id > 9, now(), NULL) AS deleted_at",
    ],
)
def test_deleted_rows_are_left_out_of_a_join(shop, flag):
    query = "SELECT city, sum(amount) FROM orders JOIN ({}) AS a USING (customer_id) GROUP BY 1"
    result = scan(shop, query.format(f"SELECT *, {flag} FROM addresses"))
    true = shop.sql(query.format("FROM addresses WHERE address_id <= 9"))
    assert sorted(shop.sql(result.fix).fetchall()) == sorted(true.fetchall())


@pytest.mark.parametrize(
    "rest",
    ["GROUP BY ALL ORDER BY ALL DESC", ", LATERAL (SELECT count(*) FROM items i WHERE i.order_id = o.order_id) AS n"],
)
def test_a_view_is_followed_as_duckdb_prints_it(shop, rest):
    shop.execute(f"CREATE OR REPLACE VIEW printed AS SELECT sum(amount) AS total {FANNED} {rest}")
    assert shop.sql(onerow.scan("printed", connection=shop).fix).fetchall() == [(REVENUE,)]


@pytest.mark.parametrize(("query", "message"), [("q.sql", "the SQL itself"), ("FROM {{ ref('orders') }}", "Jinja")])
def test_a_query_that_is_not_sql_is_explained(shop, query, message):
    with pytest.raises(onerow.InputError, match=message):
        scan(shop, query)


def test_a_query_runs_in_a_dbt_project(duck, tmp_path):
    duck.sql(SHOP)
    database = duck.at("orders").partition("::")[0]
    (tmp_path / "dbt_project.yml").write_text("profile: shop")
    profile = {"shop": {"target": "dev", "outputs": {"dev": {"type": "duckdb", "path": database}}}}
    (tmp_path / "profiles.yml").write_text(json.dumps(profile))
    result = onerow.scan(tmp_path, query=f"SELECT sum(amount) AS total {FANNED}")
    assert result.inflation["total"].deduplicated == REVENUE


def test_a_join_is_named_for_repeated_rows_that_hold_no_amount(shop):
    query = 'SELECT order_id, order_date, "Name" FROM orders JOIN {} USING (customer_id)'
    result = scan(shop, query.format("dim_customer"))
    assert [finding.relation for finding in result.findings] == ["dim_customer"]
    assert sorted(shop.sql(result.fix).fetchall()) == sorted(shop.sql(query.format("customers")).fetchall())


def test_equal_payments_both_stay(shop):
    result = scan(shop, "SELECT order_id, amount, paid FROM orders JOIN payments USING (order_id)")
    assert shop.sql(f"SELECT sum(amount), sum(paid) FROM ({result.fix})").fetchall() == [(REVENUE, PAID)]


def test_where_limits_what_is_measured(shop):
    query = f"SELECT order_id, customer_id, city, amount {FANNED}"
    assert scan(shop, query, where="customer_id = 2").findings == []
    assert scan(shop, query, where="customer_id = 0").inflation["amount"].deduplicated == 4 * 10


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        (
            "WITH RECURSIVE r(n, amount) AS (SELECT 1, 5 UNION ALL SELECT n + 1, amount FROM r WHERE n < 3) "
            "SELECT sum(amount) FROM r",
            "recursive",
        ),
        (f"SELECT sum(COLUMNS('amount')) {FANNED}", "pattern"),
        (
            f"SELECT (SELECT sum(amount) {FANNED} WHERE order_id = p.product_id) AS n FROM products p",
            "outer",
        ),
        ("SELECT sum(amount) FROM (SELECT amount, unnest(tags) AS tag FROM orders)", "UNNEST beside amount"),
        ("FROM query('SELECT 1 AS id')", "function query"),
    ],
)
def test_sql_that_cannot_be_followed_is_never_clean(shop, query, reason):
    result = scan(shop, query)
    assert result.verdict == "unsure"
    assert reason in result.not_followed
    assert "could not be followed" in "\n".join(result.lines())


def test_a_sound_join_costs_one_query_over_its_tables(shop, monkeypatch):
    statements, run = [], DuckDBEngine.run
    monkeypatch.setattr(DuckDBEngine, "run", lambda engine, text: statements.append(text) or run(engine, text))
    scan(shop, "SELECT sum(qty * price) FROM items JOIN products USING (product_id) JOIN orders USING (order_id)")
    assert len([text for text in statements if "main.items" in text]) == 1


def test_names_stay_text_in_the_repair(duck, cli):
    duck.sql(
        """CREATE TABLE "order" AS SELECT 1 AS "it's; --", 5 AS "Net ""A"" amount";
           CREATE TABLE "x y" AS SELECT 1 AS "it's; --", unnest(['a', 'b']) AS "select";
           CREATE VIEW v AS SELECT * FROM "order" NATURAL JOIN "x y" """
    )
    report = json.loads(cli("scan", duck.at("v"), "--json").out)
    (finding,) = report["findings"]
    assert [finding[name] for name in ("cause", "relation", "on", "factor")] == ["join_fan_out", "x y", ["it's; --"], 2]
    assert finding["inflation"] == report["inflation"] == {'Net "A" amount': {"stored": 10, "deduplicated": 5}}
    assert set(duck.sql(finding["fix"])) == {(1, 5, "a"), (1, None, "b")}


@pytest.mark.parametrize("kind", [*cases.FAULTS, *cases.SOUND], ids=lambda kind: kind.__name__)
def test_generated_queries(kind):
    case = cases.generate(kind, 11)
    with duckdb.connect() as connection:
        connection.execute(";".join(case.statements()))
        result = onerow.scan("report", connection=connection)
        scored = marks(case, result, lambda query: connection.execute(query).fetchall())
    assert all(scored.values()), scored


def test_a_sum_of_a_table_with_duplicates_is_not_clean(shop):
    shop.execute("CREATE TABLE twice AS SELECT * EXCLUDE (tags) FROM (FROM orders UNION ALL FROM orders)")
    shop.execute("CREATE VIEW staged AS FROM twice")
    result = scan(shop, "SELECT order_date, sum(amount) FROM staged GROUP BY 1", key="order_date")
    assert result.verdict == "unsure"
    assert ["twice, which holds 40 duplicates" in warning for warning in result.warnings] == [True]
    assert scan(shop, "SELECT sum(amount) FROM (SELECT DISTINCT * FROM staged)").verdict == "clean"


@pytest.mark.parametrize("join", ["", "JOIN customers USING (customer_id)"])
def test_rows_that_only_lack_their_id_get_no_fix(shop, join):
    result = scan(shop, f"SELECT customer_id, amount FROM orders {join}")
    assert (result.verdict, result.fix) == ("unsure", None)
    assert "lack the column" in result.warnings[0]
