"""Which engine serves a location."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, cast

from onerow.core.errors import InputError
from onerow.core.locations import CALLERS, TableLocation

if TYPE_CHECKING:
    from onerow.backends.base import Database
    from onerow.backends.session import Session

# A scheme, or the library of a caller's connection -> the engine's module, which is also its extra's name.
_BY_SCHEME = {
    "duckdb": "duckdb",
    "postgresql": "postgres",
    "postgres": "postgres",
    "redshift": "redshift",
    "bigquery": "bigquery",
    "snowflake": "snowflake",
    "spark": "spark",
    "sc": "spark",
    "delta": "delta",
}
_BY_LIBRARY = {
    "duckdb": "duckdb",
    "psycopg": "postgres",
    "redshift_connector": "redshift",
    "google": "bigquery",
    "snowflake": "snowflake",
    "pyspark": "spark",
}


def open_database(location: TableLocation, session: "Session", *, write: bool) -> "Database":
    known = session.databases.get(location.address)
    if known is None or (write and not known.writable):
        session.hiders.append(location.hide)
        known = session.databases[location.address] = _open(location, session, write)
    return known


def require_known_scheme(location: TableLocation) -> None:
    if location.scheme not in (*_BY_SCHEME, CALLERS):
        raise InputError(
            f"{location.label}: onerow knows no {location.scheme}://. It knows: {', '.join(_BY_SCHEME)}. "
            "Files may be local, or at s3:// or gs://; pipe others in with -."
        )


def cluster() -> ModuleType:
    """The module that reads Spark frames, and that reads and writes files for --engine."""
    _module("spark")
    return import_module("onerow.io.cluster.files")


def _open(location: TableLocation, session: "Session", write: bool) -> "Database":
    """Each engine's module has `connect(address, session, write)` and `borrow(connection, session)`."""
    if location.scheme == CALLERS:
        connection = session.options["connection"]
        library = type(connection).__module__.partition(".")[0].lstrip("_")
        if library not in _BY_LIBRARY:
            raise InputError(f"onerow cannot use a {library} connection. It takes: {', '.join(_BY_LIBRARY)}.")
        database = _module(_BY_LIBRARY[library]).borrow(connection, session)
    else:
        require_known_scheme(location)
        database = _module(_BY_SCHEME[location.scheme]).connect(location.address, session, write=write)
    return cast("Database", database)


def _module(name: str) -> ModuleType:
    try:
        return import_module(f"onerow.backends.{name}.{'catalog' if name == 'duckdb' else 'client'}")
    except ImportError as error:
        raise InputError(f"This needs {error.name or name}. Install it with: pip install 'onerow[{name}]'") from error
