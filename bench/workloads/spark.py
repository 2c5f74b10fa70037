"""Keeping the latest row on Spark, beside a hand-written window query. Both start a session of their own."""

from importlib.util import find_spec
from pathlib import Path

from bench.commands import python
from bench.generate import scattered, write
from bench.measure import Workload, digest

_SESSION = """
from pyspark.sql import SparkSession
settings = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.driver.memory": "4g"}
spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
"""
_OURS = """
import onerow
onerow.dedupe("in.parquet", engine="spark://local[*]", key={key!r}, order_by="updated_at", output="out.rows/")
"""
_OURS_ON_A_FRAME = """
import onerow
onerow.dedupe(spark.read.parquet("in.parquet"), key={key!r}, order_by="updated_at").data.write.parquet("out.rows")
"""
_WINDOW = """
import os
spark.conf.set("spark.sql.shuffle.partitions", max(2, 2 * round(os.path.getsize("in.parquet") / 1e8)))
rank = "row_number() OVER (PARTITION BY {key} ORDER BY updated_at DESC NULLS LAST) AS n"
spark.read.parquet("in.parquet").selectExpr("*", rank).where("n = 1").drop("n").write.parquet("out.rows")
"""


_MORE = ", ".join(
    f"(hash(impressions, {index}) % 1000)::BIGINT AS n_{index}, 'v' || hash(row_key, {index}) % 100000 AS tag_{index}"
    for index in range(24)
)
_WIDE = f"SELECT *, {_MORE} FROM ads"
_TWICE = "SELECT ads.* FROM ads, range(2) ORDER BY hash(row_key, range)"


def _workload(
    name: str, title: str, rows: int, distinct: float, key: str = "row_key", query: str = "FROM ads", ours: str = _OURS
) -> Workload:
    def make(folder: Path, scale: float) -> None:
        count = int(rows * scale)
        write(f"WITH ads AS ({scattered(count, round(count * distinct))}) {query}", folder / "in.parquet")

    return Workload(
        name,
        f"Spark: {title}",
        make,
        {
            "onerow": python(_SESSION + ours.format(key=key)),
            "window query": python(_SESSION + _WINDOW.format(key=key)),
        },
        lambda folder, name: digest(f"FROM '{folder}/out.rows/*.parquet'"),
    )


_ALL = [
    _workload("spark-1", "10M rows, 1% superseded, 32-character key", 10_000_000, 0.99),
    _workload("spark-50", "10M rows, 50% superseded, 32-character key", 10_000_000, 0.5),
    _workload("spark-pair", "10M rows, 50% superseded, two-integer key", 10_000_000, 0.5, key="account_id,ad_id"),
    _workload("spark-wide", "3M rows of 60 columns, 20% superseded", 3_000_000, 0.8, query=_WIDE),
    _workload("spark-copies", "10M rows, each stored twice", 5_000_000, 1, query=_TWICE),
    _workload("spark-frame-1", "a frame in and out, 10M rows, 1% superseded", 10_000_000, 0.99, ours=_OURS_ON_A_FRAME),
    _workload("spark-frame-50", "a frame in and out, 10M rows, 50% superseded", 10_000_000, 0.5, ours=_OURS_ON_A_FRAME),
]
WORKLOADS = _ALL if find_spec("pyspark") else []
