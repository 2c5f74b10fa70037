"""Which engine serves a location."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

from onerow.backends.connections import driver_connection, libraries_of
from onerow.core.errors import InputError
from onerow.core.locations import CALLERS, TableLocation
from onerow.core.optional import library

if TYPE_CHECKING:
    from onerow.backends.base import Database
    from onerow.backends.session import Session
    from onerow.sqlgen.dialect import Dialect

# A scheme, or the library of a caller's connection -> its backend, which is also the name of its extra.
_BY_SCHEME = {
    "duckdb": "duckdb",
    "sqlite": "sqlite",
    "postgresql": "postgres",
    "postgres": "postgres",
    "mysql": "mysql",
    "mariadb": "mysql",
    "redshift": "redshift",
    "bigquery": "bigquery",
    "snowflake": "snowflake",
    "spark": "spark",
    "sc": "spark",
    "delta": "delta",
    "iceberg": "iceberg",
}
_BY_LIBRARY = {
    "duckdb": "duckdb",
    "sqlite3": "sqlite",
    "psycopg": "postgres",
    "psycopg2": "postgres",
    "pymysql": "mysql",
    "redshift_connector": "redshift",
    "google": "bigquery",
    "snowflake": "snowflake",
    "pyspark": "spark",
    "pyiceberg": "iceberg",
}
# A backend -> the class of its SQL dialect.
DIALECTS = {
    name.lower(): name
    for name in ("DuckDB", "SQLite", "Postgres", "MySQL", "BigQuery", "Snowflake", "Redshift", "Spark")
}


def open_database(location: TableLocation, session: "Session", *, write: bool) -> "Database":
    known = session.databases.get(location.address)
    if known is None or (write and not known.writable):
        session.hide(location.hide)
        known = session.databases[location.address] = _open(location, session, write)
    return known


def require_known_scheme(location: TableLocation) -> None:
    if location.scheme not in (*_BY_SCHEME, CALLERS):
        raise InputError(
            f"{location.label}: onerow knows no {location.scheme}://. It knows: {', '.join(_BY_SCHEME)}. "
            "Files may be local, or at s3://, gs://, az:// or https://; pipe others in with -."
        )


def dialect_of(name: str) -> "Dialect":
    """One of DIALECTS, for writing SQL without a connection or a driver."""
    return cast("Dialect", getattr(import_module(f"onerow.backends.{name}.dialect"), DIALECTS[name])())


def _open(location: TableLocation, session: "Session", write: bool) -> "Database":
    """Each backend's client.py has `connect(address, session, write)` and `borrow(connection, session)`."""
    if location.scheme == CALLERS:
        connection = driver_connection(session.options["connection"], session)
        libraries = libraries_of(connection)
        driver = next((name for name in libraries if name in _BY_LIBRARY), libraries[0])
        if driver not in _BY_LIBRARY:
            raise InputError(
                f"onerow cannot use a {driver} connection. It takes SQLAlchemy and: {', '.join(_BY_LIBRARY)}."
            )
        database = _client(_BY_LIBRARY[driver], location.label).borrow(connection, session)
    else:
        require_known_scheme(location)
        database = _client(_BY_SCHEME[location.scheme], location.label).connect(location.address, session, write=write)
    return cast("Database", database)


def _client(backend: str, place: str) -> Any:
    return library(f"onerow.backends.{backend}.client", backend, place)


def cluster() -> Any:
    """The module that reads Spark frames, and that reads and writes files for --engine."""
    _client("spark", "--engine")
    return import_module("onerow.io.cluster.files")
