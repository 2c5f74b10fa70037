"""One Spark session for a whole run. A process can have only one, so each kind has an --engine name of its own.

ONEROW_TEST_SPARK=sc://... names a cluster of your own, which must have an Iceberg catalog `lake`.
"""

import os

import pytest
from pyspark.sql import SparkSession

from tests.engines.spark import support

ADDRESS = os.environ.get("ONEROW_TEST_SPARK", "spark://local[2]")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    if ADDRESS.startswith("sc://"):
        session = SparkSession.builder.remote(ADDRESS).getOrCreate()
    else:
        session = support.started(ADDRESS.removeprefix("spark://"), folder, **support.with_iceberg(folder))
    yield session
    session.stop()


@pytest.fixture
def db(spark, request):
    """The shared tests use the catalog that has views, and that is the quicker since it writes to no disk."""
    if ADDRESS.startswith("sc://") or request.path.parent.name == "spark":
        yield support.Spark(spark, ADDRESS)
        return
    database = support.Spark(spark, ADDRESS, "memory")
    # The catalog is open by now, and only onerow reads this: it then drops a table without the jobs that purge it.
    spark.conf.set("spark.sql.catalog.memory.type", "hadoop")
    yield database
    spark.conf.unset("spark.sql.catalog.memory.type")


@pytest.fixture
def plain(spark):
    """A schema of plain Parquet tables."""
    return support.Spark(spark, ADDRESS, "spark_catalog")
