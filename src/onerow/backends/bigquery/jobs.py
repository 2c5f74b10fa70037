"""BigQuery's jobs: all in one session, each estimated before it runs, and their failures in users' words.

A session owns its temporary tables, which only its user can read, and lets a transaction span several jobs.
https://cloud.google.com/bigquery/docs/sessions-intro
"""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud import bigquery
from google.cloud.bigquery.retry import DEFAULT_JOB_RETRY

from onerow.core.errors import EngineError, InputError, OnerowError
from onerow.core.logs import logged

_SIGN_IN = "Run `gcloud auth application-default login`, or point GOOGLE_APPLICATION_CREDENTIALS at a valid key."
_RERUN = "The target is as before or as after this run; run again to finish."
_GOODBYE_SECONDS = 30
BRIEFLY = bigquery.DEFAULT_RETRY.with_timeout(60)  # or an unreachable host is tried for ten minutes
# A table takes five changes of its metadata in ten seconds, and each new column is one.
_AGAIN = DEFAULT_JOB_RETRY.with_timeout(120)
# https://cloud.google.com/bigquery/docs/error-messages
_WAYS_OUT = {
    "bytesBilledLimitExceeded": "Raise --max-bytes.",
    "responseTooLarge": "Write the rows to a BigQuery table with -o, or read fewer with --where.",
    "resourcesExceeded": "Work on fewer rows at a time, with --where on the partition column.",
    "quotaExceeded": "Wait until that quota is refilled, or have it raised.",
    "billingNotEnabled": "Enable billing for the project.",
}


class Jobs:
    def __init__(self, client: bigquery.Client, label: str, max_bytes: int) -> None:
        self.client, self.label = client, label
        self.location: str | None = client.location  # a session stays where it starts
        self.saw_masked_values = False
        self._session_id: str | None = None
        self._in_transaction = False
        self._changes: list[str] = []
        self._max_bytes, self._estimated, self._announced = max_bytes, 0, -1

    def dry_run(self, statement: str) -> bigquery.QueryJob:
        """It is free, and knows the statement's columns and bytes."""
        with self.translated():
            job = self._submit(statement, {"retry": BRIEFLY}, dry_run=True, use_query_cache=False)
        self.location = self.location or job.location
        return job

    def estimate(self, statement: str, *, announce: bool) -> None:
        """Add a statement's bytes to the run's, and say the total whenever it has doubled."""
        self._estimated += self.dry_run(statement).total_bytes_processed or 0  # row policies hide the number
        total, limit = size_text(self._estimated), size_text(self._max_bytes)
        if self._estimated > self._max_bytes:
            raise InputError(
                f"{self.label}: the next step would bring this run to an estimated {total} read, over the limit of "
                f"{limit}. Narrow it with --where on the partition column, or raise --max-bytes."
            )
        if announce and self._estimated > 2 * self._announced:
            print(f"{self.label}: an estimated {total} read with the next step (limit {limit}).", file=sys.stderr)
            self._announced = self._estimated

    def require_affordable(self, statements: Iterable[str]) -> None:
        """Estimate a whole run. Its statements are still counted as they run, since a scan may need more of them."""
        size = self._estimated
        for statement, times in Counter(statements).items():
            with suppress(InputError):  # it will fail again when it is run, at no cost
                size += times * (self.dry_run(statement).total_bytes_processed or 0)
        total, limit = size_text(size), size_text(self._max_bytes)
        if size > self._max_bytes:
            raise InputError(
                f"{self.label}: these tables come to an estimated {total} read, over the limit of {limit}. None was "
                "read. Name fewer, as in ::sales.*, or raise --max-bytes."
            )
        print(f"{self.label}: an estimated {total} read for all the tables (limit {limit}).", file=sys.stderr)
        self._announced = size

    def run(self, statement: str) -> bigquery.QueryJob:
        """Returns the finished job."""
        script, self._changes = ";\n".join([*self._changes, statement]), []
        # A failed job can end its transaction, and would then commit by itself if the client sent it again.
        request = {} if self._in_transaction else {"job_retry": _AGAIN}
        with logged(self.label, script), self.translated():
            self._open_session()
            job = self._submit(script, request, maximum_bytes_billed=self._max_bytes)
            self._finished(job)
        self.saw_masked_values |= applied(job, "dataMasking")
        return job

    def change(self, statement: str) -> None:
        """In a transaction, DML waits to go in one job with the COMMIT.

        It locks its table until the session ends, which would be a day after a run that was killed between the two.
        """
        if self._in_transaction:
            self._changes.append(statement)
        else:
            self.run(statement)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """It may hold no DDL on stored tables: https://cloud.google.com/bigquery/docs/transactions"""
        self._in_transaction = True
        try:
            self.run("BEGIN TRANSACTION")
            yield
            self.run("COMMIT TRANSACTION")
        except BaseException:
            self._changes = []
            with suppress(OnerowError):
                self.run("ROLLBACK TRANSACTION")
            raise
        finally:
            self._in_transaction = False

    def load(self, parquet: Path, name: str, schema: list[bigquery.SchemaField]) -> None:
        """Into a new temporary table."""
        options = bigquery.ParquetOptions()
        options.enable_list_inference = True
        with self.translated(), parquet.open("rb") as file:
            self._open_session()
            config = bigquery.LoadJobConfig(
                source_format="PARQUET",
                schema=schema,
                parquet_options=options,
                column_name_character_map="STRICT",  # a project's default may be to rename columns
                connection_properties=self._in_session,
            )
            table = bigquery.DatasetReference(self.client.project, "_SESSION").table(name)
            self._finished(self.client.load_table_from_file(file, table, job_config=config, location=self.location))

    def close(self) -> None:
        """Ending the session rolls back what is open and drops its tables. An idle one ends by itself in a day."""
        # From outside, since a session takes no second job while one still runs.
        ending, self._session_id = self._session_id, None
        if ending is not None:
            with suppress(OnerowError), self.translated():
                once = {"retry": None, "timeout": _GOODBYE_SECONDS}
                self._submit(f"CALL BQ.ABORT_SESSION('{ending}')", once).result(**once)

    @property
    def _in_session(self) -> list[bigquery.ConnectionProperty]:
        return [bigquery.ConnectionProperty("session_id", self._session_id)] if self._session_id else []

    def _open_session(self) -> None:
        if self._session_id is None:
            # A project can set another default zone, in which text would be read as a different instant.
            job = self._submit("SET @@time_zone = 'UTC'", create_session=True)
            self._finished(job)
            self._session_id, self.location = job.session_info.session_id, job.location

    def _submit(self, statement: str, request: dict[str, Any] | None = None, **settings: Any) -> bigquery.QueryJob:
        config = bigquery.QueryJobConfig(connection_properties=self._in_session, labels={"tool": "onerow"}, **settings)
        return self.client.query(statement, config, location=self.location, **{"job_retry": None} | (request or {}))

    def _finished(self, job: Any) -> None:
        try:
            job.result()
        except KeyboardInterrupt:
            with suppress(OnerowError), self.translated():
                job.cancel(retry=None, timeout=_GOODBYE_SECONDS)
            raise

    def translated(self) -> AbstractContextManager[None]:
        return translated(self.label)


def applied(job: bigquery.QueryJob, policy: str) -> bool:
    """Whether a kind of policy governed what a job read. The client has no getter for it."""
    return bool(job._properties.get("statistics", {}).get(f"{policy}Statistics", {}).get(f"{policy}Applied"))


@contextmanager
def translated(label: str) -> Iterator[None]:
    try:
        yield
    except (TransportError, OSError, exceptions.RetryError):  # the errors of requests are OSErrors
        raise EngineError(f"{label}: BigQuery cannot be reached, or keeps failing. {_RERUN}") from None
    except (GoogleAuthError, exceptions.Unauthorized):  # whose text can quote the key's file
        raise InputError(f"{label}: Google credentials are missing, or were refused. {_SIGN_IN}") from None
    except exceptions.GoogleAPICallError as error:
        raise _explained(error, label) from None


def _explained(error: exceptions.GoogleAPICallError, label: str) -> OnerowError:
    detail = next((item for item in error.errors if isinstance(item, dict)), {})
    cause = (detail.get("message") or error.message).strip().partition("\n")[0].rstrip(".")
    message, reason = f"{label}: {cause}.", detail.get("reason")
    if reason in _WAYS_OUT:
        kind = InputError if reason == "bytesBilledLimitExceeded" else EngineError
        return kind(f"{message} {_WAYS_OUT[reason]}")
    if "concurrent update" in cause or reason == "duplicate":
        return EngineError(f"{message} Another writer came first, and no row was changed; run again.")
    if "streaming buffer" in cause:
        return InputError(f"{message} Leave the newest rows out with --where, or wait until they are stored.")
    if isinstance(error, exceptions.Forbidden) and reason in (None, "accessDenied"):
        return InputError(f"{message} Ask for that permission, or sign in as an account that has it.")
    if isinstance(error, exceptions.NotFound):
        return InputError(f"{message} Check the project, the dataset and its location.")
    if isinstance(error, exceptions.BadRequest):
        return InputError(message)
    return EngineError(f"{message} {_RERUN}")


def size_text(size: int) -> str:
    power = min((len(str(size)) - 1) // 3, 5)
    return f"{size / 1000**power:.3g} {['bytes', 'kB', 'MB', 'GB', 'TB', 'PB'][power]}".replace("1e+03", "1000")
