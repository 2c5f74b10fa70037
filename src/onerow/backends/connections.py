"""Finds the driver's own connection inside whatever a caller passes as `connection`."""

from typing import TYPE_CHECKING, Any

from onerow.core.errors import EngineError, InputError

if TYPE_CHECKING:
    from onerow.backends.session import Session

# A SQLAlchemy dialect's wrapper -> the attribute that holds what the backend takes.
_WRAPPED = {"duckdb_engine": "_ConnectionWrapper__c", "google": "_client"}


def libraries_of(connection: object) -> list[str]:
    """The packages that define its class and that class's bases."""
    return [kind.__module__.partition(".")[0].lstrip("_") for kind in type(connection).__mro__]


def driver_connection(given: Any, session: "Session") -> Any:
    """An engine lends a connection from its pool until the run ends."""
    if "sqlalchemy" not in libraries_of(given):
        return given
    import sqlalchemy

    if isinstance(given, sqlalchemy.engine.Engine):
        try:
            given = given.connect()
        except sqlalchemy.exc.SQLAlchemyError as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise EngineError(f"The SQLAlchemy engine cannot connect: {cause}. Check its URL.") from None
        session.cleanup.callback(given.close)
    if not isinstance(given, sqlalchemy.engine.Connection):
        raise InputError(f"onerow cannot use SQLAlchemy's {type(given).__name__}. Pass an Engine or a Connection.")
    if given.closed or given.invalidated:
        raise InputError("The connection is closed. Pass an open one.")
    driver: Any = given.connection.driver_connection
    if given.in_transaction():
        _begin_on_server(given, driver)
    return getattr(driver, _WRAPPED.get(libraries_of(driver)[0], ""), driver)


def _begin_on_server(connection: Any, driver: Any) -> None:
    """SQLAlchemy's begin() sends nothing, so a backend would see no transaction to join, and would commit."""
    libraries = libraries_of(driver)
    if "sqlite3" in libraries:
        if driver.isolation_level is not None and not driver.in_transaction:
            connection.exec_driver_sql("BEGIN")
    elif "psycopg" in libraries:
        if not driver.info.transaction_status:
            connection.exec_driver_sql("SELECT 1")
    else:
        raise InputError(
            f"The SQLAlchemy connection has an open transaction, which onerow cannot join on {libraries[0]}. "
            "Commit or roll back first, or pass the engine."
        )
