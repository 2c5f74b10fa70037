"""Grouping customers who share an email or a phone, beside the recursive query that does it by hand."""

from pathlib import Path

from bench.commands import duckdb_sql, moving_bytes, ours
from bench.generate import write
from bench.measure import Workload, digest

# Each row passes its highest id to its neighbours, until none changes: one round for each link of a chain.
_BY_HAND = """
CREATE TABLE c AS FROM 'in.parquet';
CREATE TABLE links AS SELECT a.id AS one, b.id AS other FROM c a JOIN c b ON a.email = b.email AND a.id <> b.id
    UNION SELECT a.id, b.id FROM c a JOIN c b ON a.phone = b.phone AND a.id <> b.id;
COPY (
    WITH RECURSIVE best(id, highest) USING KEY (id) AS (
        SELECT id, id FROM c UNION ALL
        SELECT other, max(best.highest) FROM best JOIN links ON one = best.id JOIN recurring.best r ON r.id = other
        WHERE best.highest > r.highest GROUP BY other)
    FROM c WHERE id IN (SELECT highest FROM best)) TO 'out.parquet'"""


def _make(folder: Path, scale: float) -> None:
    """Shuffled chains of 98 rows, in which each shares its email with one neighbour and its phone with the other."""
    write(
        f"""SELECT n AS id, 'user' || n // 2 || '@example.com' AS email,
                   printf('555-%05d-%02d', n // 98, (n % 98 + 1) // 2) AS phone, 'Customer ' || n AS name
            FROM range({int(1_000_000 * scale)}) AS t(n) ORDER BY hash(n)""",
        folder / "in.parquet",
    )


WORKLOADS = [
    Workload(
        "or-key",
        "`--or-key`, 1M rows in chains of 98",
        _make,
        {
            **ours("dedupe", "in.parquet", key="email", or_key="phone", order_by="id", output="out.parquet"),
            "DuckDB": duckdb_sql(_BY_HAND),
            **moving_bytes("in.parquet", "out.parquet"),
        },
        lambda folder, name: digest(f"FROM '{folder}/out.parquet'"),
    )
]
