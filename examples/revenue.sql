-- A small shop's warehouse, for docs/guides/revenue-too-high.md. Two things in it inflate a total.

CREATE TABLE customers AS
SELECT n AS customer_id, 'customer' || n || '@example.com' AS email, DATE '2025-01-01' + n::INTEGER AS signed_up_on
FROM range(1, 201) AS t(n);
ALTER TABLE customers ADD PRIMARY KEY (customer_id);

CREATE TABLE orders AS
SELECT 1000 + n AS order_id, 1 + n * 37 % 200 AS customer_id, DATE '2026-01-01' + (n * 90 // 1200)::INTEGER AS ordered_on,
       (15 + n * 7919 % 18500 / 100)::DECIMAL(10, 2) AS amount
FROM range(1200) AS t(n);
ALTER TABLE orders ADD PRIMARY KEY (order_id);

-- Everyone has a shipping address, and one customer in five has a billing address too.
CREATE TABLE addresses AS
SELECT customer_id, 'shipping' AS kind, ['DE', 'FR', 'NL'][1 + customer_id % 3] AS country, true AS is_primary
FROM customers
UNION ALL
SELECT customer_id, 'billing', ['DE', 'FR', 'NL'][1 + customer_id % 3], false
FROM customers WHERE customer_id % 5 = 0;
ALTER TABLE addresses ADD PRIMARY KEY (customer_id, kind);

-- The refunds of February were loaded twice.
CREATE TABLE refunds AS
SELECT order_id - 500 AS refund_id, order_id, ordered_on + 3 AS refunded_on, amount FROM orders WHERE order_id % 12 = 0;
INSERT INTO refunds SELECT * FROM refunds WHERE month(refunded_on) = 2;

CREATE VIEW sales AS
SELECT o.order_id, o.ordered_on, a.country, o.amount
FROM orders AS o JOIN addresses AS a ON a.customer_id = o.customer_id;

CREATE VIEW revenue AS
SELECT country, sum(amount) AS revenue FROM sales GROUP BY country;
