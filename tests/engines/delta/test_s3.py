"""Tables on S3, which moto stands in for."""

import os
import subprocess
import sys

import boto3
import pytest

import onerow
from tests.engines.delta.lake import Lake
from tests.engines.delta.test_faults import test_another_programs_commit_at_the_last_moment_is_detected  # noqa: F401
from tests.engines.delta.test_tables import UPSERT, frame, stored
from tests.support.servers import serving


@pytest.fixture(scope="module")
def s3():
    """In a process of its own, since delta-rs may wait for an answer while it holds Python's lock."""
    settings = {
        "AWS_ALLOW_HTTP": "true",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in settings.items():
            patch.setenv(name, value)
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p"]
        with serving(*command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as port:
            patch.setenv("AWS_ENDPOINT_URL", endpoint := f"http://127.0.0.1:{port}")
            client = boto3.client("s3", "us-east-1", endpoint_url=endpoint)
            client.create_bucket(Bucket="lake")
            yield client


@pytest.fixture
def db(s3):
    return Lake(f"s3://lake/{Lake('').fresh('test')}")


def test_loads_cleaning_undo_and_purge(db, s3, tmp_path):
    target, uri = db.at("t"), db.uri("t")
    onerow.load(frame((1, "a b/%", 1), (2, "é", 1), (3, "é", 1)), target, partition_by="v", **UPSERT)
    onerow.load(frame((1, "a b/%", 2), (2, "gone", 5)), target)
    assert onerow.load(frame((2, "late", 4)), target).stale == 1
    assert stored(uri) == [(1, "a b/%", 2), (3, "é", 1)]
    onerow.load(frame((3, "é", 0)), target, mode="append")
    assert onerow.dedupe(target, key="id", order_by="at", in_place=True).removed == 1
    onerow.undo(target)
    assert stored(uri) == [(1, "a b/%", 2), (3, "é", 0), (3, "é", 1)]
    own = s3.list_objects_v2(Bucket="lake", Prefix=uri.removeprefix("s3://lake/") + "/_onerow/")["Contents"]
    assert (
        sorted(found["Key"].rpartition(".")[2] for found in own) == ["manifest"] * 2 + ["rows"] * 5
    )  # two are loads' backups
    onerow.read(target, where="v = 'é' AND \"at\" = 1", output=tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "id,v,at\n3,é,1\n"


def test_a_history(db):
    for day, value in ((3, "c"), (1, "a"), (2, "a")):
        onerow.snapshot(frame((1, value, 0)), db.at("t"), key="id", as_of=f"2026-01-0{day}")
    assert [(row[1], row[3].day, row[5]) for row in stored(db.uri("t"))] == [
        (("a"), 1, "superseded"),
        ("c", 3, "current"),
    ]


def test_what_is_missing_is_named_and_no_secret_is(db, cli):
    assert "no such table" in cli("check", db.at("t")).err
    missing = cli("check", "delta://s3://no-such-bucket/t")
    assert (missing.code, "delta://s3://no-such-bucket/t" in missing.err) == (3, True)
    refusal = cli("check", "delta://s3://me:hunter2@lake/t").err
    assert ("in the environment" in refusal, "hunter2" in refusal) == (True, False)
