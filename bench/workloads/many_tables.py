"""`scan` of a whole database, where the cost is in each table's set-up rather than in its rows."""

from pathlib import Path

import duckdb

from bench.commands import ours
from bench.measure import Workload, printed

TABLES, ROWS = 60, 2000
_ORDERS = """SELECT n AS order_id, n * 37 % 211 AS customer_id, ['new', 'paid', 'sent'][1 + n % 3] AS status,
                    'note ' || n * 13 % 97 AS note, (n * 7919 % 18500 / 100)::DECIMAL(10, 2) AS amount,
                    1 + n % 4 AS quantity, DATE '2026-01-01' + (n % 90)::INTEGER AS ordered_on,
                    TIMESTAMP '2026-04-01' + to_minutes(n * 7 % 1009) AS updated_at
             FROM range({rows}) AS t(n)"""


def make(folder: Path, scale: float) -> None:
    """One table in five has a batch that was loaded twice."""
    with duckdb.connect(folder / "wh.duckdb") as connection:
        for number in range(round(TABLES * scale)):
            connection.execute(f"CREATE TABLE t{number} AS {_ORDERS.format(rows=ROWS + number)}")
            if number % 5 == 0:
                connection.execute(f"INSERT INTO t{number} FROM t{number} WHERE order_id < {100 + number}")


WORKLOADS = [
    Workload(
        "scan-many",
        f"`scan`, a database of {TABLES} small tables",
        make,
        ours("scan", "wh.duckdb"),
        lambda folder, _: printed(folder, "duplicates")[0],
    )
]
