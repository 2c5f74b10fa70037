"""BigQuery, through Google's client."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

import google.auth
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery
from google.oauth2 import service_account
from sqlglot import exp

from onerow.backends.base import Database, Engine
from onerow.backends.bigquery import types
from onerow.backends.bigquery.catalog import BigQueryDatabase, Catalog, column_of
from onerow.backends.bigquery.dialect import BigQuery
from onerow.backends.bigquery.jobs import Jobs, translated
from onerow.backends.session import Session
from onerow.core.errors import InputError
from onerow.core.locations import redacted
from onerow.core.options import byte_size
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import HELPER_PREFIX, Expr, sql

if TYPE_CHECKING:
    import pyarrow as pa


class BigQueryEngine(Engine):
    dialect: BigQuery

    def __init__(self, client: bigquery.Client, session: Session, label: str) -> None:
        self.session, self.label, self.dialect = session, label, BigQuery()
        self.jobs = Jobs(client, label, byte_size(session.options.get("max_bytes", "100GB"), "--max-bytes"))
        self.catalog = Catalog(self.jobs, self.dialect, session.warn)
        self.fast_reader: Callable[[], Any] | None = None  # opens a client of the Storage Read API
        session.cleanup.callback(self.jobs.close)

    def run(self, statement: Expr) -> bigquery.QueryJob:
        return self.jobs.run(self._estimated(statement))

    def _estimated(self, statement: Expr) -> str:
        """Its text, once its bytes are found to be within the limit."""
        text = self.dialect.render(statement)
        # A dry run of DDL gives no bytes, so it is the query inside that is estimated.
        costly = statement.expression if isinstance(statement, exp.Create) and statement.kind == "TABLE" else statement
        if isinstance(costly, exp.Query | exp.DML):
            own = all(table.db and table.name.startswith(HELPER_PREFIX) for table in costly.find_all(exp.Table))
            read = text if costly is statement else self.dialect.render(costly)
            self.jobs.estimate(read, announce=not own or bool(costly.find(exp.Var)))
        return text

    def require_affordable(self, queries: Iterable[Expr]) -> None:
        self.jobs.require_affordable(map(self.dialect.render, queries))

    def fetch(self, query: Expr) -> list[tuple[Any, ...]]:
        job = self.run(query)
        with self.jobs.translated():
            return [row.values() for row in job.result()]

    def execute(self, statement: Expr) -> None:
        if isinstance(statement, exp.Delete | exp.Update | exp.Alter):
            self.catalog.require_as_read(statement.this)
        send = self.jobs.change if isinstance(statement, exp.DML) else self.jobs.run
        send(self._estimated(_repeatable(statement)))
        if isinstance(statement, exp.DML | exp.Alter):
            self.catalog.forget(statement.this.find(exp.Table))
        if isinstance(statement, exp.Alter):  # the transaction that follows must notice other writers too
            self.catalog.look_up(statement.this)

    def describe(self, query: Expr) -> list[Column]:
        inner = _unwrapped(query)
        stored = self.catalog.look_up(inner) if isinstance(inner, exp.Table) and inner.db else None
        if stored and stored.table_type == "TABLE":  # a view's metadata keeps the columns that it was created with
            return [*map(column_of, stored.schema)]
        # A dry run leaves out the scale of NUMERIC(9,2), which decides what a column can hold.
        values = inner.expressions if isinstance(inner, exp.Select) else []
        casts = {value.alias: value.this.to.args.get("kind") for value in values if isinstance(value.this, exp.Cast)}
        sized = {name: native for name, native in casts.items() if native and types.scale_of(native) is not None}
        columns = map(column_of, self.jobs.dry_run(self.dialect.render(sql("SELECT * FROM $q", q=query))).schema)
        return [types.column_of(col.name, sized.get(col.name, col.native)) for col in columns]

    def batches(self, query: Expr) -> AbstractContextManager["pa.RecordBatchReader"]:
        from onerow.backends.bigquery.transfer import read

        return read(self, query)

    def stage(self, rows: "pa.RecordBatchReader") -> exp.Table:
        from onerow.backends.bigquery.transfer import load

        return load(self, rows)

    def transaction(self) -> AbstractContextManager[None]:
        return self.jobs.transaction()


def _unwrapped(query: Expr) -> Expr:
    """What a plain SELECT * reads."""
    while isinstance(query, exp.Subquery) or (
        isinstance(query, exp.Select) and query.expressions == [exp.Star()] and not query.args.get("joins")
    ):
        query = query.this if isinstance(query, exp.Subquery) else query.args["from_"].this
    return query


def _repeatable(statement: Expr) -> Expr:
    """A side table may be left, empty, by a run that failed. It must not inherit a case-blind collation."""
    table = statement.find(exp.Table)
    if not (isinstance(statement, exp.Create) and table and table.db and table.name.startswith(HELPER_PREFIX)):
        return statement
    statement, others = statement.copy(), statement.args.get("properties")
    exact = exp.CollateProperty(this=exp.Literal.string(""), default=True)
    statement.set("properties", exp.Properties(expressions=[exact, *(others.copy().expressions if others else ())]))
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
