"""The client's side of COPY, against moto. PostgreSQL cannot read S3, so what COPY names is fetched and inserted."""

import io
import os
import re
import shutil
import subprocess
from uuid import uuid4

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import onerow
from onerow.backends.redshift.client import RedshiftEngine
from onerow.backends.redshift.transfer import insert_rows
from onerow.sqlgen.trees import table
from tests.conftest import unavailable
from tests.engines.redshift.fixtures import REAL, Redshift
from tests.engines.warehouse import test_warehouse
from tests.support.servers import serving

pytestmark = [pytest.mark.slow, pytest.mark.skipif(bool(REAL), reason="needs the stand-ins")]
COPY = r"""COPY "(\w+)" FROM 's3://([\w-]+)/(tmp/onerow-\w+/)' IAM_ROLE (default|'.*') FORMAT AS PARQUET"""
ONE_ROW = pa.table({"id": [1]})


@pytest.fixture(scope="module")
def s3():
    program = shutil.which("moto_server", path=os.environ.get("ONEROW_TEST_SERVERS"))
    if program is None:
        unavailable("moto is not installed; run python3 tasks.py test --engine redshift")
    quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    with serving(program, "-H", "127.0.0.1", "--port", **quiet) as port, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        settings = {
            "ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "EC2_METADATA_DISABLED": "true",
            **dict.fromkeys(("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"), "dummy"),
            **dict.fromkeys(("CONFIG_FILE", "SHARED_CREDENTIALS_FILE"), os.devnull),
        }
        for name, value in settings.items():
            patch.setenv(f"AWS_{name}", value)
        yield boto3.Session().client("s3")


class Staged(Redshift):
    """Notes the role and the number of files of each COPY, which raises `failure` if that is set."""

    def __init__(self, db, s3):
        self.s3, self.bucket, self.copies, self.failure = s3, f"b-{uuid4().hex}", [], None
        s3.create_bucket(Bucket=self.bucket)
        super().__init__(db.with_settings(f"staging=s3://{self.bucket}/tmp"))

    def copy(self, engine, statement):
        into, bucket, prefix, role = re.fullmatch(COPY, statement).groups()
        files = self.s3.list_objects_v2(Bucket=bucket, Prefix=prefix)["Contents"]
        self.copies.append((role, len(files)))
        if self.failure:
            raise self.failure
        for file in files:
            body = self.s3.get_object(Bucket=bucket, Key=file["Key"])["Body"].read()
            insert_rows(engine, pq.read_table(io.BytesIO(body)).to_reader(), table(into))

    def left(self):
        listing = self.s3.list_object_versions(Bucket=self.bucket)
        return listing.get("Versions", []) + listing.get("DeleteMarkers", [])


@pytest.fixture(params=["plain", "versioned"])
def staged(request, db, s3, monkeypatch):
    found, run = Staged(db, s3), RedshiftEngine.run
    if request.param == "versioned":
        s3.put_bucket_versioning(Bucket=found.bucket, VersioningConfiguration={"Status": "Enabled"})
    monkeypatch.setattr(
        RedshiftEngine, "run", lambda engine, text: (found.copy if text.startswith("COPY") else run)(engine, text)
    )
    yield found
    assert found.left() == []


def test_values_cross_unchanged(staged):
    test_warehouse.test_values_go_in_and_come_back(staged)
    assert staged.copies == [("default", 1)]


def test_many_files_go_in_one_copy(staged, monkeypatch):
    test_warehouse.test_many_rows_cross_in_pages_and_files(staged, monkeypatch)
    ((_, files),) = staged.copies
    assert files > 1


def test_the_role_is_passed_on_and_no_rows_need_no_copy(staged):
    target = f"{staged.with_settings('iam_role=arn:aws:iam::1:role/r')}::t"
    for rows in (ONE_ROW, ONE_ROW.slice(0, 0)):
        onerow.load(rows, target, mode="append")
    assert (staged.copies, staged.rows("t")) == ([("'arn:aws:iam::1:role/r'", 1)], [{"id": 1}])


@pytest.mark.parametrize("failure", [onerow.EngineError("lost"), KeyboardInterrupt()], ids=["error", "interrupt"])
def test_a_failed_copy_leaves_nothing(staged, failure):
    staged.failure = failure
    with pytest.raises(type(failure)):
        onerow.load(ONE_ROW, staged.at("t"), mode="append")
    assert (staged.copies, staged.tables()) == ([("default", 1)], [])


def test_a_bad_value_in_a_later_file_leaves_nothing(staged, monkeypatch):
    monkeypatch.setattr("onerow.backends.warehouse.transfer._FILE_BYTES", 1)
    monkeypatch.setattr("onerow.backends.duckdb.client.BATCH_ROWS", 1000)
    with pytest.raises(onerow.InputError, match="NUL character"):
        onerow.load(pa.table({"v": ["a"] * 4000 + ["\0"]}), staged.at("t"), mode="append")
    assert (staged.copies, staged.tables()) == ([], [])


def test_a_missing_bucket_is_one_line(db, s3, cli, tmp_path):
    (tmp_path / "in.csv").write_text("id\n1\n")
    ran = cli("load", "in.csv", f"{db.with_settings('staging=s3://absent')}::t", "--mode", "append")
    assert (ran.code, ran.err.count("\n"), db.tables()) == (2, 1, [])
    assert "NoSuchBucket" in ran.err
