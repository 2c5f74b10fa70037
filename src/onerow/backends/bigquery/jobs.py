"""BigQuery's jobs: all in one session and within one limit of bytes, and their failures in users' words.

A session owns its temporary tables, which only its user can read, and lets a transaction span several jobs.
https://cloud.google.com/bigquery/docs/sessions-intro

A job takes a second or so, so a statement that gives no rows waits, and goes in one script with the next that does.
https://cloud.google.com/bigquery/docs/multi-statement-queries
"""

import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud import bigquery
from google.cloud.bigquery.retry import DEFAULT_JOB_RETRY

from onerow.core.errors import EngineError, InputError, OnerowError
from onerow.core.logs import logged

_SIGN_IN = "Run `gcloud auth application-default login`, or point GOOGLE_APPLICATION_CREDENTIALS at a valid key."
_RERUN = "The target is as before or as after this run; run again to finish."
_GOODBYE_SECONDS = 30
# A project can set another default zone, in which text would be read as a different instant.
_IN_UTC = "SET @@time_zone = 'UTC'"
BEGIN, _COMMIT = "BEGIN TRANSACTION", "COMMIT TRANSACTION"
_NOT_AS_READ = "The rows are no longer as this run read them"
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


class _Waiting(NamedTuple):
    text: str
    makes: str | None  # the name of a table, or BEGIN; None for what must go with the COMMIT


class Jobs:
    def __init__(self, client: bigquery.Client, label: str, max_bytes: int) -> None:
        self.client, self.label = client, label
        self.location: str | None = client.location  # a session stays where it starts
        self.saw_masked_values = False
        self._session_id: str | None = None
        self._is_in_utc = self._in_transaction = self._holds_snapshot = False
        self._waiting: list[_Waiting] = []
        self._max_bytes, self._estimated, self._read, self._announced = max_bytes, 0, 0, -1

    def dry_run(self, statement: str) -> bigquery.QueryJob:
        """It is free, and knows the statement's columns and bytes."""
        with self.translated():
            job = self._submit(statement, {"retry": BRIEFLY}, dry_run=True, use_query_cache=False)
        self.location = self.location or job.location
        return job

    def reserve(self, statements: Iterable[str]) -> None:
        """Add their bytes to the run's, and say the total whenever it has doubled."""
        size = max(self._estimated, self._read)
        for statement, times in Counter(statements).items():
            with suppress(InputError):  # it will fail again when it is run, at no cost
                size += times * (self.dry_run(statement).total_bytes_processed or 0)  # row policies hide the number
        estimate = f"{self.label}: this run reads up to an estimated {size_text(size)}"
        if size > self._max_bytes:
            raise InputError(
                f"{estimate}, over the limit of {size_text(self._max_bytes)}. It has read {size_text(self._read)}. "
                "Narrow it with --where on the partition column, name fewer tables, or raise --max-bytes."
            )
        if size > 2 * self._announced:
            print(f"{estimate} (limit {size_text(self._max_bytes)}).", file=sys.stderr)
            self._announced = size
        self._estimated = size

    def run(self, statement: str, *, alone: bool = False) -> bigquery.QueryJob:
        """Returns the finished job. Only one that runs `alone` tells which policies applied, and where its rows are."""
        if alone and (self._waiting or not self._is_in_utc):
            self._send(len(self._waiting))
        self.defer(statement)
        return self._send(len(self._waiting))

    def defer(self, statement: str, makes: str | None = None) -> None:
        """Outside a transaction it may be run twice, with a script that is tried again."""
        self._waiting.append(_Waiting(statement, makes))

    def wait_for(self, names: Collection[str]) -> None:
        """Run what makes any of them. DML still waits if it can, since it locks its table until the session ends."""
        made = [waiting.makes for waiting in self._waiting]
        if needed := [place + 1 for place, name in enumerate(made) if name in names]:
            self._send(max(needed[-1], [*made, None].index(None)))

    def require(self, condition: str) -> None:
        """Fail the transaction unless it holds here. ASSERT is not among the statements listed for transactions."""
        self.defer(f"SELECT IF({condition}, NULL, ERROR('{_NOT_AS_READ}'))")

    def hold_snapshot(self) -> None:
        """Until `release_snapshot`, reads see the tables as they are now. Reading locks nothing."""
        if not (self._holds_snapshot or self._in_transaction):
            self.defer(BEGIN, BEGIN)
            self._holds_snapshot = True

    def release_snapshot(self) -> None:
        if self._holds_snapshot:
            self.defer(_COMMIT, BEGIN)
            self._holds_snapshot = False

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """It may hold no DDL on stored tables: https://cloud.google.com/bigquery/docs/transactions"""
        self.release_snapshot()
        self.defer(BEGIN, BEGIN)
        self._in_transaction = True
        try:
            yield
            self.run(_COMMIT)
        except BaseException:
            self._waiting = []
            with suppress(OnerowError):
                self.run("ROLLBACK TRANSACTION")
            raise
        finally:
            self._in_transaction = False

    def _send(self, count: int) -> bigquery.QueryJob:
        sent, self._waiting = self._waiting[:count], self._waiting[count:]
        script = ";\n".join(([] if self._is_in_utc else [_IN_UTC]) + [waiting.text for waiting in sent])
        # A failed job can end its transaction, and would then commit by itself if the client sent it again.
        once = self._in_transaction or self._holds_snapshot or any(waiting.makes == BEGIN for waiting in sent)
        # What no estimate foresaw stops here, unbilled. Zero would mean no limit.
        # https://cloud.google.com/bigquery/docs/best-practices-costs
        settings = {
            "maximum_bytes_billed": max(self._max_bytes - self._read, 1),
            "create_session": not self._session_id,
        }
        with logged(self.label, script), self.translated():
            job = self._submit(script, {} if once else {"job_retry": _AGAIN}, **settings)
            try:
                self._finished(job)
            finally:
                if job.session_info:
                    self._session_id, self.location = job.session_info.session_id, job.location
        self._is_in_utc = True
        self._read += job.total_bytes_processed or 0
        self.saw_masked_values |= applied(job, "dataMasking")
        return job

    def load(self, parquet: Path, name: str, schema: list[bigquery.SchemaField]) -> None:
        """Into a new temporary table."""
        options = bigquery.ParquetOptions()
        options.enable_list_inference = True
        self.release_snapshot()
        self.wait_for([BEGIN])
        if self._session_id is None:
            self._send(len(self._waiting))
        with self.translated(), parquet.open("rb") as file:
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
    if "concurrent update" in cause or _NOT_AS_READ in cause or reason == "duplicate":
        return EngineError(f"{message} Another writer came first, and no row was changed; run again.")
    if "streaming buffer" in cause or "recently streamed" in cause:
        return InputError(
            f"{message} Leave the newest rows out with --where, or wait 30 minutes until they are stored."
        )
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
