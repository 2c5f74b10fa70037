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
_WINDOW = """
spark.conf.set("spark.sql.shuffle.partitions", 16)
rank = "row_number() OVER (PARTITION BY {key} ORDER BY updated_at DESC NULLS LAST) AS n"
spark.read.parquet("in.parquet").selectExpr("*", rank).where("n = 1").drop("n").write.parquet("out.rows")
"""


def _workload(name: str, percent: int, key: str, shape: str) -> Workload:
    def make(folder: Path, scale: float) -> None:
        count = int(10_000_000 * scale)
        write(scattered(count, count * (100 - percent) // 100), folder / "in.parquet")

    return Workload(
        name,
        f"Spark, keep latest of 10M rows, {percent}% duplicates, {shape} key",
        make,
        {
            "onerow": python(_SESSION + _OURS.format(key=key)),
            "window query": python(_SESSION + _WINDOW.format(key=key)),
        },
        lambda folder, name: digest(f"FROM '{folder}/out.rows/*.parquet'"),
    )


_SHAPES = [
    ("spark-1", 1, "row_key", "32-character"),
    ("spark-50", 50, "row_key", "32-character"),
    ("spark-pair", 50, "account_id,ad_id", "two-integer"),
]
WORKLOADS = [_workload(*shape) for shape in _SHAPES] if find_spec("pyspark") else []
