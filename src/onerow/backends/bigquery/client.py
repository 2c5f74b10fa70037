"""BigQuery, through Google's client."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

import google.auth
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery
from google.oauth2 import service_account
from sqlglot import exp

from onerow.backends.base import Database, Engine
from onerow.backends.bigquery import types
from onerow.backends.bigquery.catalog import BigQueryDatabase, Catalog, column_of, path_of
from onerow.backends.bigquery.dialect import BigQuery, no_collation
from onerow.backends.bigquery.jobs import Jobs, translated
from onerow.backends.session import Session
from onerow.core.errors import InputError
from onerow.core.locations import redacted
from onerow.core.options import byte_size
from onerow.sqlgen.schema import Column
from onerow.sqlgen.statements import create_table
from onerow.sqlgen.trees import HELPER_PREFIX, Expr, sql

if TYPE_CHECKING:
    import pyarrow as pa


class BigQueryEngine(Engine):
    dialect: BigQuery
    bills_reads = True

    def __init__(self, client: bigquery.Client, session: Session, label: str) -> None:
        self.session, self.label, self.dialect = session, label, BigQuery()
        self.jobs = Jobs(client, label, byte_size(session.options.get("max_bytes", "100GB"), "--max-bytes"))
        self.catalog = Catalog(self.jobs, self.dialect, session.warn)
        self.fast_reader: Callable[[], Any] | None = None  # opens a client of the Storage Read API
        self._afforded: set[tuple[str, ...]] = set()  # the tables whose every read is in the run's estimate
        self._looked_up: dict[Expr, list[tuple[Any, ...]]] = {}
        session.cleanup.callback(self.jobs.close)

    def run(self, statement: Expr, *, alone: bool = True) -> bigquery.QueryJob:
        return self.jobs.run(self._estimated(statement), alone=alone or self.catalog.has_masks)

    def _estimated(self, statement: Expr) -> str:
        """Its text, once its bytes are found to be within the limit. onerow's own tables are not worth a dry run."""
        # A dry run of DDL gives no bytes, so it is the query inside that is estimated.
        # https://cloud.google.com/bigquery/docs/multi-statement-queries#dryrun_multi_statement_queries
        is_inside = isinstance(statement, exp.Insert) or (
            isinstance(statement, exp.Create) and statement.kind == "TABLE"
        )
        costly = statement.expression if is_inside else statement
        if isinstance(costly, exp.Query | exp.DML):
            users = {path for path in _tables(costly) - self._afforded if not path[-1].startswith(HELPER_PREFIX)}
            if users or any(isinstance(text.parent, exp.Subquery) for text in costly.find_all(exp.Var)):
                self.jobs.reserve([self._for_dry_run(costly)])
        return self.dialect.render(statement)

    def _for_dry_run(self, statement: Expr) -> str:
        self.jobs.wait_for({path[-1] for path in _tables(statement)})
        return self.dialect.render(statement)

    def require_affordable(self, queries: Iterable[Expr]) -> None:
        queries = [query for query in queries if not (tables := _tables(query)) or tables - self._afforded]
        self.jobs.reserve(map(self._for_dry_run, queries))
        self._afforded.update(*map(_tables, queries))

    def hold_snapshot(self) -> None:
        self.jobs.hold_snapshot()

    def fetch(self, query: Expr) -> list[tuple[Any, ...]]:
        job = self.run(query, alone=False)
        with self.jobs.translated():
            return [row.values() for row in job.result()]

    def look_up(self, query: Expr) -> list[tuple[Any, ...]]:
        if query not in self._looked_up:
            self._looked_up[query] = self.fetch(query)
        return self._looked_up[query]

    def some_rows(self, query: Expr, most: int) -> list[tuple[Any, ...]]:
        """LIMIT bills the whole table: https://cloud.google.com/bigquery/docs/table-sampling"""
        sampled = query.copy()
        table, *others = sampled.find_all(exp.Table)
        if not others and (percent := self.catalog.sample_percent(table)):
            table.set("sample", exp.TableSample(method=exp.var("SYSTEM"), percent=exp.convert(percent)))
            with suppress(InputError):  # a table with row access policies cannot be sampled, which only a dry run shows
                self.jobs.dry_run(self.dialect.render(sampled))
                if len(rows := super().some_rows(sampled, most)) == most:
                    return rows
        return super().some_rows(query, most)

    def fill(self, temporary: exp.Table, query: Expr) -> None:
        self.catalog.temporaries[temporary.name] = self.catalog.known_columns(query)
        create = create_table(temporary, query, temporary=True)
        create.set("replace", True)
        if self.catalog.has_masks:
            self.run(create)
        else:
            self.jobs.defer(self._estimated(create), temporary.name)

    def execute(self, statement: Expr) -> None:
        self._looked_up.clear()
        if isinstance(statement, exp.DML):
            self.jobs.defer(self._estimated(statement))
            return
        self.jobs.release_snapshot()
        if isinstance(statement, exp.Alter):
            self.catalog.require_as_read(statement.this)
        table = statement.find(exp.Table)
        if isinstance(statement, exp.Create) and table and table.db and table.name.startswith(HELPER_PREFIX):
            self.jobs.defer(self._estimated(_repeatable(statement)), table.name)
        else:
            self.jobs.run(self._estimated(statement))
        if isinstance(statement, exp.Alter):  # the transaction that follows must notice other writers too
            self.catalog.forget(statement.this)
            self.catalog.look_up(statement.this)

    def describe(self, query: Expr) -> list[Column]:
        known = self.catalog.known_columns(query)
        if known and all(known.values()):
            return [*filter(None, known.values())]
        # A dry run leaves out the scale of NUMERIC(9,2), which decides what a column can hold.
        inner = _unwrapped(query)
        values = inner.expressions if isinstance(inner, exp.Select) else []
        casts = {value.alias: value.this.to.args.get("kind") for value in values if isinstance(value.this, exp.Cast)}
        sized = {name: native for name, native in casts.items() if native and types.scale_of(native) is not None}
        columns = map(column_of, self.jobs.dry_run(self._for_dry_run(sql("SELECT * FROM $q", q=query))).schema)
        return [types.column_of(col.name, sized.get(col.name, col.native)) for col in columns]

    def batches(self, query: Expr) -> AbstractContextManager["pa.RecordBatchReader"]:
        from onerow.backends.bigquery.transfer import read

        return read(self, query)

    def stage(self, rows: "pa.RecordBatchReader") -> exp.Table:
        from onerow.backends.bigquery.transfer import load

        return load(self, rows)

    def transaction(self) -> AbstractContextManager[None]:
        self._looked_up.clear()
        return self.jobs.transaction()


def _tables(statement: Expr) -> set[tuple[str, ...]]:
    return {path_of(table) for table in statement.find_all(exp.Table)}


def _unwrapped(query: Expr) -> Expr:
    """What a plain SELECT * reads."""
    while isinstance(query, exp.Subquery) or (
        isinstance(query, exp.Select) and query.expressions == [exp.Star()] and not query.args.get("joins")
    ):
        query = query.this if isinstance(query, exp.Subquery) else query.args["from_"].this
    return query


def _repeatable(statement: Expr) -> Expr:
    """A side table may be left, empty, by a run that failed. It must not inherit a case-blind collation."""
    statement, others = statement.copy(), statement.args.get("properties")
    properties = dict.fromkeys([no_collation(), *(others.copy().expressions if others else ())])
    statement.set("properties", exp.Properties(expressions=[*properties]))
    statement.set("exists", True)
    return statement


def connect(address: str, session: Session, *, write: bool) -> Database:
    url, label = urlsplit(address), redacted(address)
    settings = dict(parse_qsl(url.query))
    endpoint, location, keyfile = (settings.pop(name, None) for name in ("endpoint", "location", "keyfile"))
    if settings or not url.netloc or "@" in url.netloc or url.path.strip("/"):
        raise InputError(
            f"{label}: write bigquery://PROJECT::dataset.table. After the project, ?location=, ?endpoint= and "
            "?keyfile= are allowed; other credentials come from GOOGLE_APPLICATION_CREDENTIALS or gcloud."
        )
    with translated(label):
        # No token is sent in the clear.
        is_emulator = endpoint is not None and endpoint.startswith("http://")
        credentials = AnonymousCredentials() if is_emulator else _credentials(keyfile)
        client = bigquery.Client(url.netloc, credentials, location=location, client_options={"api_endpoint": endpoint})
    session.cleanup.callback(client.close)
    engine = BigQueryEngine(client, session, label)
    if endpoint is None:
        engine.fast_reader = lambda: _storage_client(credentials)
    return BigQueryDatabase(engine)


def borrow(connection: object, session: Session) -> Database:
    if not isinstance(connection, bigquery.Client):
        raise InputError(f"onerow cannot use a {type(connection).__name__}. Pass a google.cloud.bigquery.Client.")
    return BigQueryDatabase(BigQueryEngine(connection, session, f"bigquery://{connection.project}"))


def _credentials(keyfile: str | None) -> object:
    if keyfile is None:
        return google.auth.default(bigquery.Client.SCOPE)[0]
    try:
        return service_account.Credentials.from_service_account_file(keyfile, scopes=bigquery.Client.SCOPE)
    except (OSError, ValueError):  # whose text can quote the file
        raise InputError("BigQuery's keyfile cannot be read. Give the path of a service account's JSON key.") from None


def _storage_client(credentials: object) -> Any:
    from google.cloud import bigquery_storage

    return bigquery_storage.BigQueryReadClient(credentials=credentials)
