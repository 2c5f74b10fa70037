"""Rows of text into Redshift: by COPY from a prefix in S3 that the user names, or else by INSERT."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from sqlglot import exp

from onerow.backends.warehouse.client import Fault, WarehouseEngine, explained
from onerow.core.errors import InputError, OnerowError
from onerow.sqlgen.trees import node

if TYPE_CHECKING:
    import pyarrow as pa

_STATEMENT_CHARACTERS = 1 << 20  # at four bytes each, with one more row, well within a statement's 16 MB
_SLOW_ROWS = 100_000
# The driver's name for a setting -> boto3's.
_AWS_SETTINGS = {
    "profile": "profile_name",
    "region": "region_name",
    "access_key_id": "aws_access_key_id",
    "secret_access_key": "aws_secret_access_key",
    "session_token": "aws_session_token",
}


def insert_rows(engine: WarehouseEngine, texts: "pa.RecordBatchReader", table: exp.Table) -> None:
    start, rows = f"INSERT INTO {engine.dialect.render(table)} VALUES ", 0
    for chunk in _chunks(row for batch in texts for row in _tuples(batch)):
        engine.run(start + ",".join(chunk))
        rows += len(chunk)
    if rows > _SLOW_ROWS:
        engine.session.warn("The rows went by INSERT. Add ?staging=s3://BUCKET/PREFIX to the URL to use COPY instead.")


def _tuples(batch: "pa.RecordBatch") -> Iterator[str]:
    """Written out by Arrow, since a tree for each value would take minutes."""
    import pyarrow.compute as pc

    literals = []
    for values in batch.columns:
        doubled = pc.replace_substring_regex(values, r"['\\]", r"\0\0")  # a backslash escapes there too
        literals.append(pc.binary_join_element_wise("'", doubled, "'", "").fill_null("NULL"))
    return (f"({row})" for row in pc.binary_join_element_wise(*literals, ",").to_pylist())


def _chunks(rows: Iterator[str]) -> Iterator[list[str]]:
    chunk, size = [], 0
    for row in rows:
        chunk.append(row)
        if (size := size + len(row)) > _STATEMENT_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


@dataclass(frozen=True)
class Staging:
    bucket: str
    prefix: str
    role: str | None  # under which Redshift reads the files; None for the cluster's default
    credentials: dict[str, str] = field(repr=False)  # under which they are written

    @classmethod
    def taken_from(cls, settings: dict[str, Any], label: str) -> "Staging | None":
        """Removes the settings that are not the driver's."""
        place, role = settings.pop("staging", None), settings.pop("iam_role", None)
        if place is None:
            return None
        scheme, _, path = str(place).partition("://")
        bucket, _, prefix = path.partition("/")
        if scheme != "s3" or not bucket:
            raise InputError(f"{label}: staging must be a place in S3, such as s3://bucket/prefix.")
        return cls(bucket, prefix, role, {to: settings[of] for of, to in _AWS_SETTINGS.items() if of in settings})

    def copy(self, engine: WarehouseEngine, texts: "pa.RecordBatchReader", table: exp.Table) -> None:
        import boto3

        from onerow.backends.warehouse.transfer import parquet_files

        folder = f"{self.prefix.strip('/')}/onerow-{uuid4().hex}/".lstrip("/")
        render, is_empty = engine.dialect.render, True
        with self._translated(engine), ExitStack() as cleanup:
            client = boto3.Session(**self.credentials).client("s3")
            for path in parquet_files(texts, engine.session.scratch):
                cleanup.enter_context(self._uploaded(engine, client, path, folder + path.name))
                is_empty = False
            if not is_empty:
                place, role = node(f"s3://{self.bucket}/{folder}"), node(self.role or exp.var("default"))
                engine.run(f"COPY {render(table)} FROM {render(place)} IAM_ROLE {render(role)} FORMAT AS PARQUET")

    @contextmanager
    def _uploaded(self, engine: WarehouseEngine, client: Any, path: Path, key: str) -> Iterator[None]:
        from botocore.exceptions import ClientError, NoCredentialsError, ParamValidationError

        place: dict[str, str] = {"Bucket": self.bucket, "Key": key}
        may_exist = True  # an upload can arrive and still report a failure
        try:
            with path.open("rb") as file:
                try:
                    version = client.put_object(**place, Body=file).get("VersionId")
                except (ClientError, NoCredentialsError, ParamValidationError) as error:
                    may_exist = getattr(error, "response", {}).get("ResponseMetadata", {}).get("RetryAttempts", 0) > 0
                    raise
            place |= {"VersionId": version} if version else {}  # or a versioned bucket would only hide the rows
            yield
        finally:
            if may_exist:
                self._remove(engine, client, place)

    def _remove(self, engine: WarehouseEngine, client: Any, place: dict[str, str]) -> None:
        try:
            with self._translated(engine):
                client.delete_object(**place)
        except OnerowError:
            engine.session.warn(f"s3://{self.bucket}/{place['Key']} may still hold staged rows. Delete it.")

    @contextmanager
    def _translated(self, engine: WarehouseEngine) -> Iterator[None]:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except (BotoCoreError, ClientError) as error:
            fault: Fault = "privilege" if isinstance(error, ClientError) else "login"
            raise explained(str(error), fault, engine.address, f"s3://{self.bucket}/{self.prefix}") from None
