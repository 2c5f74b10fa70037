"""A table, a view or a --query as a source."""

import sqlglot
from sqlglot import exp

from onerow.backends.base import Engine
from onerow.backends.registry import open_database
from onerow.backends.session import Session
from onerow.backends.table import Table, open_table
from onerow.core.errors import InputError
from onerow.core.locations import DELTA, TableLocation
from onerow.io.sources import Source
from onerow.sqlgen.schema import Schema, require_usable_names
from onerow.sqlgen.trees import Expr, sql


def table_source(table: Table) -> Source:
    table.require()
    if table.stored.kind == "view":  # DuckDB looks for the tables that a view names in the default database too
        table.database.make_default()
    return Source(table.session, table.engine, table.schema, table.name, table=table)


def require_database(location: TableLocation) -> None:
    if location.is_missing_file:
        way_out = "Run `dbt build` with a profile whose path is a file" if location.dbt else "Check the path"
        raise InputError(f"{location.database}: no such database. {way_out}.")


def open_table_source(location: TableLocation, session: Session) -> Source:
    require_database(location)
    if "query" not in session.options:
        source = table_source(open_table(location, session, write=False))
        require_usable_names(source.schema.names, source.label)
        return source
    if location.path and location.address and location.scheme != DELTA:
        raise InputError(f"{location.label}: --query takes the place of a table. Name only {location.database}.")
    database = open_database(location, session, write=False)
    database.make_default()
    # Materialized, so that it runs once and every later step sees the same rows.
    rows = database.engine.materialize(_query(session.options["query"], database.engine), "query")
    schema = Schema(database.engine.describe(sql("SELECT * FROM $rows", rows=rows)), location.label)
    require_usable_names(schema.names, f"{location.label} --query")
    return Source(session, database.engine, schema, rows)


def _query(text: str, engine: Engine) -> Expr:
    """The user's own text, once it is seen to be one query that changes nothing."""
    if text.strip().endswith(".sql") and len(text.split()) == 1:
        raise InputError('--query takes the SQL itself, not a file\'s name. In a shell, write --query "$(cat FILE)".')
    try:
        trees = [tree for tree in sqlglot.parse(text, read=engine.dialect.name) if tree]
    except sqlglot.errors.SqlglotError as error:
        if "{{" in text or "{%" in text:
            raise InputError("--query holds Jinja. Give the compiled SQL, or name the model: PROJECT::MODEL.") from None
        raise InputError(f"--query is not valid SQL: {str(error).splitlines()[0]}") from None
    writes = (exp.Insert, exp.Update, exp.Delete, exp.Merge, exp.Into)
    if len(trees) != 1 or not isinstance(trees[0], exp.Query) or trees[0].find(*writes):
        raise InputError("--query must be one SELECT that changes nothing.")
    # Printing the tree again could change what an engine's own functions mean.
    return sql("SELECT * FROM $rows AS q", rows=exp.var(text.strip().rstrip(";") + "\n"))
