"""The reading tests through Spark Connect, which needs Spark 4. No Iceberg runtime is at hand for that."""

import socket

import pytest
from pyspark.sql.connect.session import SparkSession

from tests.engines.spark import support
from tests.engines.spark.test_frames import *  # noqa: F403
from tests.engines.spark.test_reading import *  # noqa: F403


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(port),
    }
    server = support.started("local[2]", tmp_path_factory.mktemp("connect"), **settings)
    yield f"sc://127.0.0.1:{port}"
    server.stop()


@pytest.fixture(scope="module")
def spark(address):
    session = SparkSession.builder.remote(address).create()
    yield session
    session.stop()


@pytest.fixture
def plain(spark, address):
    return support.Spark(spark, address, "spark_catalog")
