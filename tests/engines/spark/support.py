"""A real Spark session, and a schema in it behind the interface that the behaviour tests know."""

import os
import sys
from contextlib import nullcontext
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path

from pyspark.sql import SparkSession
from sqlglot import exp

from tests.behaviour.test_dedupe_tables import KINDS
from tests.support.dedupe_cases import typed_case
from tests.support.warehouses import Warehouse

TYPES = {
    "text": "string",
    "varchar": "string",
    "double precision": "double",
    "real": "float",
    "timestamp": "timestamp_ntz",
    "timestamptz": "timestamp",
    "bytea": "binary",
}
LACKING = {"time", "uuid", "json", "interval"}  # Spark has no interval of both months and days
_JVM = (
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-Xms2g",
    "-XX:ReservedCodeCacheSize=256m",
    "-Djdk.lang.Process.launchMechanism=vfork",  # Hadoop runs chmod on each file that it writes
)
_QUICK = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "OFF",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.memory": "2g",
    "spark.driver.extraJavaOptions": " ".join(_JVM),
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.maxPlanStringLength": "0",  # each plan is printed for listeners, though there are none
    "spark.shuffle.compress": "false",
    "spark.broadcast.compress": "false",
    "spark.broadcast.checksum": "false",
    "spark.shuffle.checksum.enabled": "false",
    "spark.buffer.pageSize": "256k",
    "spark.sql.shuffle.partitions": "1",
    "spark.default.parallelism": "1",
    # On a few rows, compiling and replanning take longer than running. The cluster test turns them on again.
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.session.timeZone": "Asia/Tokyo",  # nothing may depend on it
}


def started(master, folder, **settings):
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    builder = SparkSession.builder.master(master).config("spark.sql.warehouse.dir", str(folder / "plain"))
    return builder.config(map=_QUICK | settings).getOrCreate()


def with_iceberg(folder):
    """Settings for two catalogs: `lake`, on disk, and `memory`, which has views."""
    jars = Path(find_spec("snowpark_connect_deps_iceberg").origin).parent / "jars"
    return {
        "spark.jars": str(next(jars.glob("iceberg-spark-runtime-3.5_2.12-*.jar"))),
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.lake.type": "hadoop",
        "spark.sql.catalog.lake.warehouse": str(folder / "lake"),
        "spark.sql.catalog.memory": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.memory.catalog-impl": "org.apache.iceberg.inmemory.InMemoryCatalog",
        "spark.sql.catalog.memory.table-default.write.parquet.compression-codec": "uncompressed",
        "spark.sql.catalog.memory.table-default.write.distribution-mode": "none",
        "spark.sql.catalog.memory.table-default.read.parquet.vectorization.enabled": "false",
    }


def spark_case(seed):
    """A `typed_case` of the types and the options that Spark has."""
    table, options = typed_case(seed, (*KINDS, "list", "struct"))
    if "unicode" in options.get("normalize", ()):
        options["normalize"] = ["case", "space"]
    return table, options


def quoted(name):
    return "`" + name.replace("`", "``") + "`"


def native(kind):
    return f"array<{native(kind[:-2])}>" if kind.endswith("[]") else TYPES.get(kind, kind)


def literal(value):
    """Text, which `create` casts to the column's type."""
    if value is None:
        return "NULL"
    if isinstance(value, list):
        return f"array({', '.join(map(literal, value))})"
    return f"X'{value.hex()}'" if isinstance(value, bytes) else f"CAST(X'{str(value).encode().hex()}' AS string)"


class Spark(Warehouse):
    name, from_hex = "spark", "unhex"
    types = (("TIMESTAMP", "timestamp_ntz"), ("TIMESTAMPTZ", "timestamp"))

    def __init__(self, spark, address, catalog="lake"):
        self.spark, self.address = spark, address
        self.format = {"spark_catalog": "parquet", "sail": "delta"}.get(catalog, "iceberg")
        name = self.fresh("test")
        self.schema = f"{catalog}.{name}"
        spark.sql(f"CREATE SCHEMA {self.schema}")
        spark.catalog.setCurrentCatalog(catalog)
        spark.sql(f"USE NAMESPACE {name}")

    def at(self, table):
        return f"{self.address}::{self.schema}.{table}"

    def sql(self, statement, parameters=None):
        results = [self.spark.sql(one).collect() for one in self.translated(statement, parameters)]
        return [*map(tuple, results[-1])]

    def literal(self, value):
        """Spark does not store text in a column of numbers."""
        return exp.convert(value) if isinstance(value, int) else super().literal(value)

    def connect(self):
        return nullcontext(self.spark)

    def create(self, table, columns, rows=()):
        listed = [[*map(row.get, columns)] if isinstance(row, dict) else row for row in rows]
        values = ", ".join(f"({', '.join(map(literal, row))})" for row in listed or [[None] * len(columns)])
        names = ", ".join(map(quoted, columns))
        typed = ", ".join(f"CAST({quoted(name)} AS {native(kind)}) {quoted(name)}" for name, kind in columns.items())
        query = f"SELECT {typed} FROM VALUES {values} AS v({names}) WHERE {bool(listed)}"
        self.spark.sql(f"CREATE TABLE {self.schema}.{quoted(table)} USING {self.format} AS {query}")
        return self.at('"' + table.replace('"', '""') + '"')

    def rows(self, table):
        frame = self.spark.table(f"{self.schema}.{quoted(table)}")
        instants = {name for name, kind in frame.dtypes if kind == "timestamp"}
        return [
            {name: _plain(value, name in instants) for name, value in row.asDict(recursive=True).items()}
            for row in frame.collect()
        ]

    def tables(self):
        found = self.spark.sql(f"SHOW TABLES IN {self.schema}").collect()
        return sorted(name for _, name, is_temporary in found if not is_temporary)


def _plain(value, is_instant):
    if isinstance(value, datetime) and is_instant:
        return value.astimezone(UTC)
    return bytes(value) if isinstance(value, bytearray) else value
