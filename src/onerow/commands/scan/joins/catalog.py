"""What a SQL text reads. Each table and view is looked up once in a session."""

from functools import cache

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
from sqlglot.optimizer.scope import traverse_scope

from onerow.backends.base import Database, Stored
from onerow.backends.session import Session
from onerow.backends.table import Table
from onerow.core.errors import InputError
from onerow.io.sources import Source
from onerow.sqlgen.trees import Expr, sql


class NotFollowedError(InputError):
    """Its message says what in the SQL cannot be followed."""


class Catalog:
    def __init__(self, database: Database) -> None:
        self.database, self.engine = database, database.engine
        self.view_query = cache(database.view_query)
        self.columns = cache(lambda table: self.engine.describe(sql("SELECT * FROM $table", table=table)))
        self._find = cache(database.find)

    def parse(self, text: str) -> Expr:
        """The query of a SELECT or a CREATE VIEW, with names folded as the engine folds them."""
        dialect = self.engine.dialect.name
        tree = sqlglot.parse_one(text.strip().rstrip(";"), read=dialect)
        query = tree.expression if isinstance(tree, exp.Create) else tree
        if not isinstance(query, exp.Query) or query.find(exp.DML, exp.Into):
            raise NotFollowedError("it is not one SELECT that SQLGlot can read")
        return normalize_identifiers(query.unnest().copy(), dialect=dialect)

    def reads(self, tree: Expr, view: exp.Table | None) -> list[tuple[exp.Table, Stored | None]]:
        """Each table reference that is not to a CTE. A table function or a file is not stored."""
        scopes = traverse_scope(tree)
        tables = [
            table for scope in scopes for table in scope.tables if table.db or table.name not in scope.cte_sources
        ]
        return [(table, self._stored(table, view)) for table in tables]

    def combines_rows(self, text: str, view: exp.Table | None) -> bool:
        """Whether there is a join, a UNION or an UNNEST, here or in a view below."""
        tree = self.parse(text)
        if tree.find(exp.Join, exp.Union, exp.Explode):
            return True
        views = [stored.table for _, stored in self.reads(tree, view) if stored and stored.kind == "view"]
        return any((inner := self.view_query(below)) and self.combines_rows(inner, below) for below in views)

    def _stored(self, table: exp.Table, view: exp.Table | None) -> Stored | None:
        if isinstance(table.this, exp.Anonymous) and not table.this.name.lower().startswith("read_"):
            raise NotFollowedError(f"it reads from the function {table.this.name}, whose SQL is unknown")
        if not isinstance(table.this, exp.Identifier):
            return None
        path = tuple(part.name for part in table.parts)
        home = tuple(part.name for part in view.parts) if view and self.database.views_use_own_schema else ()
        places = (self._find(place) for place in (home[: -len(path)] + path, path))
        stored = next((stored for stored in places if stored.kind), None)
        if not stored and table.db:  # it could be a view
            raise NotFollowedError(f"{'.'.join(path)} is not in the catalog under that name")
        return stored


def catalog_of(database: Database, session: Session) -> Catalog:
    catalog: Catalog = session.caches.setdefault((Catalog, database), Catalog(database))
    return catalog


def sql_behind(source: Source, model_sql: str | None) -> tuple[Catalog, str | None, exp.Table | None] | None:
    """The text of a model or a --query, or else the view whose text it is. None for any other source."""
    session, table = source.session, source.table
    text = model_sql or session.options.get("query")
    view = table.name if table and table.stored.kind == "view" and not text else None
    if not (text or view):
        return None
    database = table.database if table else next(db for db in session.databases.values() if db.engine is source.engine)
    return catalog_of(database, session), text, view


def relations_read(table: Table, text: str | None = None) -> list[exp.Table]:
    """The stored tables and views that a view reads directly, or that a model's SQL does. Empty if unknown."""
    catalog = catalog_of(table.database, table.session)
    view = table.name if text is None and table.stored.kind == "view" else None
    try:
        text = catalog.view_query(view) if view else text
        reads = catalog.reads(catalog.parse(text), view) if text else []
    except (InputError, sqlglot.errors.SqlglotError):
        return []
    return list(dict.fromkeys(stored.table for _, stored in reads if stored))
