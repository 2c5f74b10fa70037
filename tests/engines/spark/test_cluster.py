"""Two executors in processes of their own, with Spark's usual planning, against the embedded engine."""

import duckdb
import pyarrow.parquet as pq
import pytest

import onerow
from tests.engines.spark import support

MASTER = "local-cluster[2,1,1024]"
ROWS = 200_000


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    settings = {
        "spark.sql.shuffle.partitions": "4",
        "spark.sql.codegen.wholeStage": "true",
        "spark.sql.codegen.factoryMode": "FALLBACK",
        "spark.sql.adaptive.enabled": "true",
        "spark.sql.autoBroadcastJoinThreshold": "10m",
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.scheduler.maxRegisteredResourcesWaitingTime": "300s",
        "spark.cores.max": "2",
        "spark.driver.maxResultSize": "1m",  # far less than the rows
    }
    spark = support.started(MASTER, tmp_path_factory.mktemp("cluster"), **settings)
    yield spark
    spark.stop()


@pytest.mark.parametrize("way", ["files", "frame"])
def test_one_key_holds_half_the_table(cluster, tmp_path, way):
    key = "CASE WHEN i % 2 = 0 THEN 0 ELSE i % 150001 END"
    rows = f"SELECT {key} AS id, i * 7919 % {ROWS} AS seen, md5(i::text) AS v, i % 4 AS part FROM range({ROWS}) t(i)"
    duckdb.execute(f"COPY ({rows}) TO '{tmp_path}/in' (FORMAT parquet, PARTITION_BY part, WRITE_PARTITION_COLUMNS)")
    options = {"key": "id", "order_by": "seen", "drop": "part"}
    expected = onerow.dedupe(tmp_path / "in", **options)
    source = cluster.read.parquet(f"{tmp_path}/in") if way == "frame" else tmp_path / "in"
    result = onerow.dedupe(source, engine=f"spark://{MASTER}", output=f"{tmp_path}/out/", **options)
    assert len(cluster.sparkContext._jsc.sc().statusTracker().getExecutorInfos()) == 3  # with the driver
    assert (result.rows_in, result.removed) == (ROWS, expected.removed)
    assert pq.read_table(tmp_path / "out").sort_by("id").to_pylist() == expected.data.sort_by("id").to_pylist()
