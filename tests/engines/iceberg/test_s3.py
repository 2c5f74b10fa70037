"""A warehouse on S3, which moto stands in for."""

import subprocess
import sys

import boto3

import onerow
from tests.engines.iceberg.lake import Lake
from tests.engines.iceberg.test_tables import UPSERT, frame, stored
from tests.support.servers import serving


def test_loads_and_undo_use_the_catalogs_credentials(tmp_path):
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p"]
    with serving(*command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as port:
        endpoint, keys = (
            f"http://127.0.0.1:{port}",
            {"aws_access_key_id": "testing", "aws_secret_access_key": "testing"},
        )
        client = boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys)
        client.create_bucket(Bucket="lake")
        access = {"s3.access-key-id": "testing", "s3.secret-access-key": "testing", "s3.region": "us-east-1"}
        db = Lake(
            {"uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": "s3://lake", "s3.endpoint": endpoint} | access
        )
        for at in (1, 2, 3):
            onerow.load(frame((1, "a b", at), (at + 1, "é", at)), "t", connection=db.catalog, **UPSERT)
        onerow.undo("t", connection=db.catalog)
        assert stored(db) == [(1, "a b", 2), (2, "é", 1), (3, "é", 2)]
        objects = [entry["Key"] for entry in client.list_objects(Bucket="lake")["Contents"]]
        assert sum(key.endswith(".manifest") for key in objects) == 2  # those of earlier runs were swept
