"""What Snowflake's catalog says of its tables, and how they are locked and hidden."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any

from sqlglot import exp

from onerow.backends.apply import label_of, require_expected, statements_of
from onerow.backends.base import ForeignKey, Stored
from onerow.backends.capabilities import Capabilities
from onerow.backends.table import Table
from onerow.backends.warehouse.client import WarehouseDatabase, stem_of
from onerow.backends.warehouse.dialect import with_property
from onerow.core.errors import InputError
from onerow.sqlgen import statements
from onerow.sqlgen.changes import RowChange
from onerow.sqlgen.dialect import Layout
from onerow.sqlgen.trees import HELPER_PREFIX, Expr, name, node, sql, table

if TYPE_CHECKING:
    from onerow.backends.snowflake.client import SnowflakeEngine

_MOST_SHOWN = 10_000  # rows of one SHOW


class SnowflakeDatabase(WarehouseDatabase):
    """SHOW needs no running warehouse, and is quicker than the information schema."""

    capabilities = Capabilities(
        views=True,
        multi_table_transactions=True,
        unique_indexes=False,
        triggers=False,
        inheritance=False,
        owner_rights_views=False,  # policies apply to whoever queries a view
    )
    engine: "SnowflakeEngine"

    def __init__(self, engine: "SnowflakeEngine", *, allow_masked: bool = False) -> None:
        super().__init__(engine, allow_masked=allow_masked)
        self._schemas: dict[tuple[str, str], str] = {}  # those found so far, by database and name as typed

    @cached_property
    def _databases(self) -> list[dict[str, Any]]:
        return self.engine.records("SHOW DATABASES")

    def find(self, path: Sequence[str]) -> Stored:
        connection, (*stated, wanted) = self.engine.connection, path
        database, schema = [connection.database, connection.schema or "PUBLIC"][: 2 - len(stated)] + stated
        if not (found := _named(self._databases, database or "")):
            raise InputError(
                f"{self.engine.label}: no such database, or this role may not use it. Write ::DATABASE.SCHEMA.TABLE."
            )
        database, stored_name = found["name"], self.engine.dialect.stored_name
        known_schema = self._schema_named(database, schema)
        self.engine.home = self.engine.home or self._home(database, known_schema or "PUBLIC")
        if known_schema and (row := self._show("OBJECTS", wanted, database, known_schema)):
            return Stored(table(database, known_schema, row["name"]), "view" if "VIEW" in row["kind"] else "table")
        return Stored(table(database, known_schema or stored_name(schema), stored_name(wanted)), None)

    def _home(self, database: str, schema: str) -> tuple[str, str] | None:
        """A schema for temporary tables, unless the session's will do. Shares and replicas take none.

        https://docs.snowflake.com/en/user-guide/data-share-consumers#general-limitations-for-imported-databases
        """
        connection = self.engine.connection
        writable = [row["name"] for row in self._databases if not row["origin"] and row["kind"] == "STANDARD"]
        current = _named(self._databases, connection.database or "")
        if connection.schema and current and not current["origin"]:
            return None
        if not (_named(self._databases, database) or {})["origin"]:
            return database, schema
        return next(((own, "PUBLIC") for own in writable if self._schema_named(own, "PUBLIC")), (database, schema))

    def write_rows(self, target: Table, rows: Sequence[RowChange]) -> None:
        for change, count in zip(rows, self.engine.changed(statements_of(self, rows)), strict=True):
            require_expected(label_of(change.table, target), change, count)

    def schemas(self, catalog: str | None = None) -> list[exp.Table]:
        database = self.find([*filter(None, [catalog]), "PUBLIC", HELPER_PREFIX]).table.catalog
        rows = self.engine.records(f"SHOW TERSE SCHEMAS IN DATABASE {self._render(table(database))}")
        return [table(database, row["name"]) for row in rows]

    def declared_keys(self, table: exp.Table) -> list[list[str]]:
        keys: dict[str, list[str]] = {}
        for kind in ("PRIMARY", "UNIQUE"):
            rows = self.engine.records(f"SHOW {kind} KEYS IN TABLE {self._render(table)}")
            for row in sorted(rows, key=lambda row: int(row["key_sequence"])):
                keys.setdefault(row["constraint_name"], []).append(row["column_name"])
        return list(keys.values())

    def table_names(self, beside: exp.Table) -> list[str]:
        if not self.has_schema(beside):
            return []
        within = self._render(table(beside.catalog, beside.db))
        rows = self.engine.records(f"SHOW TERSE OBJECTS IN SCHEMA {within} LIMIT {_MOST_SHOWN}")
        return [row["name"] for row in rows if not row["name"].startswith(HELPER_PREFIX.upper())]

    def foreign_keys(self, table: exp.Table) -> list[ForeignKey]:
        """Snowflake does not enforce them, but they still say which rows would be left dangling."""
        rows = self._ask(f"SHOW EXPORTED KEYS IN TABLE {self._render(table)}")
        rows = sorted(rows, key=lambda row: (_constraint(row), int(row["key_sequence"])))
        keys = [(key, list(parts)) for key, parts in groupby(rows, _constraint)]
        return [
            ForeignKey(key[:2], [part["fk_column_name"] for part in parts], [part["pk_column_name"] for part in parts])
            for key, parts in keys
        ]

    def view_query(self, view: exp.Table) -> str | None:
        if text := (self._show("VIEWS", view.name, view.catalog, view.db, terse=False) or {}).get("text"):
            return str(text)
        raise InputError(f"{self.engine.label}: {view.name} is a secure view, whose SQL only its owner may read.")

    def generated_columns(self, table: exp.Table) -> set[str]:
        columns = self._ask(f"DESCRIBE TABLE {self._render(table)}")
        return {row["name"] for row in columns if row["kind"] != "COLUMN"}

    def policy_on(self, table: exp.Table) -> str | None:
        """POLICY_REFERENCES tells only a policy's administrators. GET_DDL tells anyone, with the name left out."""
        named = self._render(node(self._render(table)))
        # Also those inherited from the schema. Snowflake's own tags can carry no policy.
        tags = f"{self._render(name(table.catalog))}.INFORMATION_SCHEMA.TAG_REFERENCES_ALL_COLUMNS({named}, 'table')"
        any_tag = f"SELECT MIN(TAG_NAME) FROM TABLE({tags}) WHERE TAG_DATABASE <> 'SNOWFLAKE'"
        ((definition, tag),) = self.engine.run(f"SELECT GET_DDL('TABLE', {named}), ({any_tag})")
        if policy := re.search("WITH (MASKING|ROW ACCESS) POLICY", definition, re.IGNORECASE):
            return f"a {policy[1].lower()} policy"
        return f"the tag {tag} and any policy that it carries" if tag else None

    def lock(self, stored: Stored) -> None:
        """There is no LOCK, but an UPDATE holds its table until the commit: here, the state table."""
        super().lock(stored)
        state = Table(self.engine.session, self, stored, self.engine.label).side("state")
        if state.exists:
            self.engine.later(statements.update(state.name, {"format": sql('t."format"')}, sql("TRUE")))

    def catalog_id(self, table: exp.Table) -> str:
        return str((self._show("OBJECTS", table.name, table.catalog, table.db) or {}).get("created_on"))

    def made_private(self, table: exp.Table) -> list[Expr]:
        """Future grants apply at creation. Handing the table to its own role takes them all back."""
        ((role,),) = self.engine.run("SELECT CURRENT_ROLE()")
        rest = f"OWNERSHIP ON TABLE {self._render(table)} TO ROLE {self._render(name(role))} REVOKE CURRENT GRANTS"
        return [exp.Command(this="GRANT", expression=rest)]

    def replacing(self, table: exp.Table, rows: Expr, layout: Layout) -> list[Expr]:
        super().replacing(table, rows, layout)
        create = with_property(statements.create_table(table, rows), exp.CopyGrantsProperty())
        create.set("replace", True)
        return self.engine.dialect.laid_out(create, layout)

    def has_schema(self, table: exp.Table) -> bool:
        return self._schema_named(table.catalog, table.db) is not None

    def _schema_named(self, database: str, wanted: str) -> str | None:
        if (database, wanted) not in self._schemas and (row := self._show("SCHEMAS", wanted, database)):
            self._schemas[database, wanted] = self._schemas[database, row["name"]] = row["name"]
        return self._schemas.get((database, wanted))

    def _show(self, what: str, wanted: str, *within: str, terse: bool = True) -> dict[str, Any] | None:
        scope = f"IN {'SCHEMA' if within[1:] else 'DATABASE'} {self._render(table(*within))}"
        for like in (f"%{stem_of(wanted)}%", wanted):
            pattern = self._render(node(re.sub("[^A-Za-z0-9]", "%", like)))  # LIKE ignores case here
            rows = self._ask(f"SHOW {'TERSE ' if terse else ''}{what} LIKE {pattern} {scope} LIMIT {_MOST_SHOWN}")
            if len(rows) < _MOST_SHOWN:
                break
        return _named(rows, wanted)

    def _ask(self, statement: str) -> list[dict[str, Any]]:
        return self.engine.recalled(statement, self.engine.records)


def _named(rows: list[dict[str, Any]], wanted: str) -> dict[str, Any] | None:
    """The object of that exact name, else the one that the name means unquoted, else any in another case."""
    matches = [row for row in rows if row["name"].upper() == wanted.upper()]
    return max(matches, key=lambda row: (row["name"] == wanted, row["name"].isupper()), default=None)


def _constraint(row: dict[str, Any]) -> tuple[str, str, str]:
    return row["fk_schema_name"], row["fk_table_name"], row["fk_name"]
