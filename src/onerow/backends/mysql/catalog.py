"""What MySQL's catalog says of its tables, and how they are locked, written and recognised."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from itertools import groupby
from typing import TYPE_CHECKING, Any

from sqlglot import exp

from onerow.backends.apply import SqlDatabase
from onerow.backends.base import ForeignKey, Stored, UniqueKey
from onerow.backends.capabilities import Capabilities
from onerow.backends.mysql import recognition
from onerow.backends.mysql.dialect import unambiguous
from onerow.backends.mysql.types import kind_of
from onerow.backends.mysql.writer import MySQLWriter
from onerow.backends.state import Document, State
from onerow.backends.table import Table
from onerow.core.errors import EngineError, InputError, OnerowError, listed
from onerow.sqlgen import statements
from onerow.sqlgen.changes import ChangeSet, CreateUniqueIndex, Insert, RetypeColumn, RowChange
from onerow.sqlgen.dialect import Layout
from onerow.sqlgen.schema import Kind
from onerow.sqlgen.trees import HELPER_PREFIX, Expr, all_of, call, cast, column, name, sql, table

if TYPE_CHECKING:
    from onerow.backends.mysql.client import MySQLEngine

_TABLES = """SELECT table_name, table_type FROM information_schema.tables
             WHERE table_schema = %s AND table_type NOT IN ('SEQUENCE', 'TEMPORARY')"""
_OF_TABLE = "WHERE table_schema = %s AND table_name = %s"
_FOREIGN_KEYS = """
SELECT k.table_schema, k.table_name, k.constraint_name, k.column_name, k.referenced_column_name
FROM information_schema.key_column_usage AS k WHERE k.referenced_table_schema = %s AND k.referenced_table_name = %s
  AND k.table_schema NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')
ORDER BY 1, 2, 3, k.ordinal_position"""
_ACTIONS = """SELECT delete_rule, update_rule FROM information_schema.referential_constraints
              WHERE constraint_schema = %s AND table_name = %s AND constraint_name = %s"""
_CHECKS = """
SELECT check_clause FROM information_schema.table_constraints NATURAL JOIN information_schema.check_constraints
WHERE table_schema = %s AND table_name = %s AND constraint_schema = table_schema AND constraint_type = 'CHECK'"""
_TYPE = r"\w+(\(('([^']|'')*'|[^)'])*\))?( unsigned| zerofill| CHARACTER SET \w+| COLLATE \w+)*"
_SYSTEM = ("information_schema", "mysql", "performance_schema", "sys")
_QUIET_SECONDS, _LOCK_SECONDS = 1, 10


class MySQLDatabase(SqlDatabase):
    row_writer = MySQLWriter
    capabilities = Capabilities(
        views=True,
        multi_table_transactions=True,
        unique_indexes=True,
        row_policies=False,
        inheritance=False,
        table_grants=False,  # a new table can be read only by those who can read its whole database
        owner_rights_views=False,  # onerow's are all SQL SECURITY INVOKER
    )
    engine: "MySQLEngine"

    def __init__(self, engine: "MySQLEngine") -> None:
        self.engine, self._render = engine, engine.dialect.render
        self._named = engine.database
        self._changes: list[RowChange] = []  # to the target, in the change set that is being applied
        self._recognised: list[Document] = []  # a run asks more than once, and each answer may take a scan
        self._locked: set[str] = set()
        self._references: dict[exp.Table, list[tuple[ForeignKey, str, str]]] = {}

    def find(self, path: Sequence[str]) -> Stored:
        engine, (*stated, wanted) = self.engine, path
        if len(stated) > 1 or not (stated or engine.database):
            raise InputError(f"{engine.label}: write a table as mysql://host/DATABASE::TABLE, or as ::DATABASE.TABLE.")
        schema = engine.database
        if stated and stated[0] != schema:
            schema = _match(stated[0], self._databases()) or stated[0]
        if engine.database is None and self.has_schema(table(schema, wanted)):  # for temporary tables
            engine.run(f"USE {self._render(name(schema))}")
            engine.database = schema
        engine.forget_columns()
        kinds = dict(engine.run(f"{_TABLES} AND LOWER(table_name) = LOWER(%s)", schema, wanted))
        if found := _match(wanted, list(kinds)):
            return Stored(table(schema, found), "view" if "VIEW" in kinds[found] else "table")
        return Stored(table(schema, wanted), None)

    def schemas(self, catalog: str | None = None) -> list[exp.Table]:
        """A URL that names a database means that one, as on engines whose databases hold the schemas."""
        return [
            table(schema) for schema in self._databases() if self._named in (schema, None) and schema not in _SYSTEM
        ]

    def _databases(self) -> list[str]:
        return [schema for (schema,) in self.engine.run("SHOW DATABASES")]

    def has_schema(self, table: exp.Table) -> bool:
        return table.db == self.engine.database or table.db in self._databases()

    def table_names(self, beside: exp.Table) -> list[str]:
        return sorted(table_name for table_name, _ in self.engine.run(_TABLES, beside.db))

    def view_query(self, view: exp.Table) -> str | None:
        ((text,),) = self._about(view, f"SELECT view_definition FROM information_schema.views {_OF_TABLE}")
        if not text:
            raise InputError(f"{self.engine.label}: reading the SQL of {view.name} needs the SHOW VIEW privilege.")
        # The server names each column with its table's database, which an alias in that table's place would not have.
        quoted = "`(?:[^`]|``)+`"
        return re.sub(rf"{quoted}\.({quoted}\.{quoted})", r"\1", text)

    def columns(self, table: exp.Table) -> list[dict[str, Any]]:
        """The rows of SHOW COLUMNS, with the invisible columns."""
        return self.engine.records(f"SHOW COLUMNS FROM {self._render(table)}")

    def generated_columns(self, table: exp.Table) -> set[str]:
        return {row["Field"] for row in self.columns(table) if " GENERATED" in row["Extra"]}

    def columns_without_default(self, table: exp.Table) -> set[str]:
        return {row["Field"] for row in self.columns(table) if row["Default"] is None and not row["Extra"]}

    def triggers(self, table: exp.Table) -> list[str]:
        query = """SELECT trigger_name FROM information_schema.triggers
                   WHERE event_object_schema = %s AND event_object_table = %s ORDER BY 1"""
        return [f"the trigger {trigger}" for (trigger,) in self._about(table, query)]

    def checks(self, table: exp.Table) -> list[str]:
        return [check for (check,) in self._about(table, _CHECKS)]

    def references(self, table: exp.Table) -> list[tuple[ForeignKey, str, str]]:
        """Each foreign key that refers to the table, with its ON DELETE and ON UPDATE actions."""
        if table not in self._references:  # the server opens every table to find them
            found = self._references[table.copy()] = []
            for constraint, rows in groupby(self._about(table, _FOREIGN_KEYS), lambda row: row[:3]):
                *_, columns, referred = map(list, zip(*rows, strict=True))
                on_delete, on_update = next(iter(self.engine.run(_ACTIONS, *constraint)), ("CASCADE", "SET NULL"))
                key = ForeignKey(constraint[:2], columns, referred, cascades_updates=on_update == "CASCADE")
                found.append((key, on_delete, on_update))
        return self._references[table]

    def foreign_keys(self, table: exp.Table) -> list[ForeignKey]:
        return [key for key, _, _ in self.references(table)]

    def referring_columns(self, table: exp.Table) -> set[str]:
        query = (
            f"SELECT column_name FROM information_schema.key_column_usage {_OF_TABLE} AND referenced_table_name > ''"
        )
        return {col for (col,) in self._about(table, query)}

    def _unique_indexes(self, table: exp.Table) -> dict[str, list[dict[str, Any]]]:
        """The primary key comes first."""
        rows = self.engine.records(f"SHOW INDEX FROM {self._render(table)} WHERE Non_unique = 0")
        return {index: list(parts) for index, parts in groupby(rows, lambda row: row["Key_name"])}

    def primary_key(self, table: exp.Table) -> list[str]:
        key = [part["Column_name"] for part in self._unique_indexes(table).get("PRIMARY", ())]
        return key if self._are_visible(table, key) else []

    def declared_keys(self, table: exp.Table) -> list[list[str]]:
        keys = ([part["Column_name"] for part in parts] for parts in self._unique_indexes(table).values())
        return [key for key in keys if self._are_visible(table, key)]

    def unique_keys(self, table: exp.Table) -> list[UniqueKey]:
        query = f"SELECT column_name, generation_expression FROM information_schema.columns {_OF_TABLE}"
        formulas = {col: formula for col, formula in self._about(table, query) if col.startswith(HELPER_PREFIX)}

        def value(part: dict[str, Any]) -> Expr:
            if formula := part.get("Expression") or formulas.get(part["Column_name"]):
                return exp.var(
                    formula if self.engine.dialect.flavor.server == "mariadb" else formula.replace("\\'", "'")
                )
            whole = column(part["Column_name"])
            return call("LEFT", whole, part["Sub_part"]) if part["Sub_part"] else whole

        return [UniqueKey(index, [*map(value, parts)]) for index, parts in self._unique_indexes(table).items()]

    def unique_index(self, table: exp.Table, index: str, parts: Sequence[Expr], covered: Expr | None) -> list[Expr]:
        """An index has no WHERE, lets NULL repeat and takes no long text. So it is on a digest, in a hidden column."""
        digest = call("UNHEX", call("SHA2", unambiguous(parts), 256))
        formula = sql("CASE WHEN $covered THEN $digest END", covered=all_of([covered]), digest=digest)
        for text in list(formula.find_all(exp.Literal)):
            if not text.name.isascii():  # MariaDB would store it in the table's character set
                text.replace(self.engine.dialect.exact_text(call("UNHEX", text.name.encode().hex())))
        value = self._render(formula)
        hidden = self._render(name(index))
        added = f"ADD {hidden} BINARY(32) AS ({value}) VIRTUAL INVISIBLE, ADD UNIQUE {hidden} ({hidden})"
        return [self._altered(table, added)]

    def without_index(self, table: exp.Table, index: str) -> list[Expr]:
        is_there = index in self._unique_indexes(table)
        return [self._altered(table, f"DROP {self._render(name(index))}")] if is_there else []

    def retyping(self, change: RetypeColumn) -> Iterator[Expr]:
        """MODIFY drops NOT NULL, the default and the comment, unless they are given again."""
        table, old, native = change.table, change.old, change.native
        names = "|".join(re.escape(quote + old.name.replace(quote, quote * 2) + quote) for quote in '`"')
        ((_, definition),) = self.engine.run(f"SHOW CREATE TABLE {self._render(table)}")
        found = re.search(rf"^  ({names}) {_TYPE}(?P<rest>.*?),?$", definition, re.MULTILINE)
        attributes = found["rest"].replace(" COMMENT 'UTC'", "") if found else ""
        stored, kinds = column(old.name, "t"), (old.kind, kind_of(native))
        # ALTER knows booleans only as 1 and 0, and prints times with all their zeros.
        if kinds == (Kind.TEXT, Kind.BOOLEAN):
            yield statements.update(table, {old.name: cast(stored, native)}, sql("TRUE"))
        yield self._altered(table, f"MODIFY {self._render(old.ref)} {native}{attributes}")
        if kinds[1] is Kind.TEXT and old.kind in (Kind.BOOLEAN, Kind.TIME, Kind.TIMESTAMP, Kind.INSTANT):
            yield statements.update(table, {old.name: cast(cast(stored, old.native), native)}, sql("TRUE"))

    def _altered(self, table: exp.Table, action: str) -> Expr:
        return exp.Command(this="ALTER", expression=f"TABLE {self._render(table)} {action}")

    def replacing(self, table: exp.Table, rows: Expr, layout: Layout) -> list[Expr]:
        """RENAME swaps two tables in one step, and grants go by name."""
        if obstacles := self.triggers(table) + [
            f"the foreign key of {key.child[1]}" for key in self.foreign_keys(table)
        ]:
            raise InputError(
                f"{self.engine.label}::{table.name}: its columns differ from these, so it would be replaced, and "
                f"{listed(obstacles)} would be lost. Drop it yourself, or name another table."
            )
        target = Table(self.engine.session, self, Stored(table, "table"), self.engine.label)
        new, old = (target.beside(target.side_name(role)) for role in ("new", "old"))
        natives = {col.name: col.native for col in self.engine.describe(rows)}
        swap = "TABLE {0} TO {1}, {2} TO {0}".format(*map(self._render, (table, old, new)))
        return [
            *map(statements.drop, (new, old)),
            *self.engine.dialect.laid_out(statements.create_empty(new, natives), layout),
            statements.insert(new, list(natives), rows),
            exp.Command(this="RENAME", expression=swap),
            statements.drop(old),
        ]

    def begin(self, target: Table) -> None:
        """DDL would end a transaction and its locks, so the whole run holds a named lock."""
        self.lock(target.stored)

    def lock(self, stored: Stored) -> None:
        self.engine.require_no_callers_transaction()
        if stored.kind == "table":
            self.require_transactions(stored.table)
        lock = "onerow " + sha256(self._render(stored.table).lower().encode()).hexdigest()[:40]
        if lock in self._locked:
            return
        place = f"{self.engine.label}::{stored.table.name}"
        if not self.engine.run("SELECT GET_LOCK(%s, %s)", lock, _QUIET_SECONDS)[0][0]:
            self.engine.session.announce(f"{place}: waiting for another session to release its lock.")
            if not self.engine.run("SELECT GET_LOCK(%s, %s)", lock, _LOCK_SECONDS - _QUIET_SECONDS)[0][0]:
                raise EngineError(f"{place}: another run holds its lock. Nothing was written; run again afterwards.")
        self._locked.add(lock)
        self.engine.session.cleanup.callback(self._unlock, lock)

    def _unlock(self, lock: str) -> None:
        with suppress(OnerowError):
            self.engine.run("DO RELEASE_LOCK(%s)", lock)

    def require_transactions(self, table: exp.Table) -> None:
        query = f"""SELECT engine FROM information_schema.tables JOIN information_schema.engines USING (engine)
                    {_OF_TABLE} AND transactions <> 'YES'"""
        for (storage,) in self._about(table, query):
            raise InputError(
                f"{self.engine.label}::{table.name}: a {storage} table has no transactions, so a run that failed would "
                f"leave it half written. Write elsewhere, or run: ALTER TABLE {self._render(table)} ENGINE=InnoDB"
            )

    def require_cleanable(self, table: exp.Table) -> None:
        """A backup would lack the invisible columns. A key that the server generates is made again."""
        for row in self.columns(table):
            if "INVISIBLE" in row["Extra"] and " GENERATED" not in row["Extra"] and row["Field"] != "my_row_id":
                raise InputError(
                    f"{self.engine.label}::{table.name}: its column {row['Field']} is invisible, so deleted rows would "
                    "be neither compared nor backed up whole. Make it visible with ALTER TABLE first."
                )

    def catalog_id(self, table: exp.Table) -> str:
        """InnoDB's, which TRUNCATE changes too. Empty without the PROCESS privilege, and for a partitioned table."""
        catalog = self.engine.dialect.flavor.either(mariadb="innodb_sys_tables", mysql="innodb_tables")
        with suppress(InputError):
            query = f"SELECT table_id FROM information_schema.{catalog} WHERE name = BINARY CONCAT(%s, '/', %s)"
            return "".join(str(number) for (number,) in self._about(table, query))
        return ""

    def apply(self, target: Table, changes: ChangeSet, state: State) -> None:
        self._changes = [one for one in changes.rows if one.table == target.name]
        if not changes.rows:  # a new index may fail, and gives the table a new id, so it comes before the record
            indexes = [one for one in changes.after if isinstance(one, CreateUniqueIndex)]
            others = [one for one in changes.after if one not in indexes]
            changes = replace(changes, before=[*changes.before, *indexes], after=others)
        super().apply(target, changes, state)

    def counted(self, deletion: list[RowChange], removed: int) -> list[RowChange]:
        """Otherwise a kept copy that another program has just changed would be inserted again as it was."""
        delete, insert = deletion
        assert isinstance(insert, Insert)
        copies = self.engine.count(insert.rows)
        return [replace(delete, expected=removed + copies), *([replace(insert, expected=copies)] if copies else [])]

    def before_changes(self, target: Table, changes: Sequence[RowChange], identity: Document) -> Document:
        target = target.again()  # with its new columns
        if changes:
            return identity | {"sample": recognition.of_load(target, changes, identity["key"])}
        return identity | recognition.of_removal(target, self._changes, identity.get("key"))

    def table_identity(self, target: Table, previous: Document) -> Document:
        sample = recognition.completed(target.again(), previous)
        return previous | {"id": self.catalog_id(target.name), "empty": self.is_empty(target.name), "sample": sample}

    def is_same_table(self, target: Table, identity: Document) -> bool:
        if identity["empty"] or identity in self._recognised:
            return True
        has_same_id = identity["id"] == self.catalog_id(target.name) != ""
        if is_same := recognition.recognises(target, identity["sample"], has_same_id=has_same_id):
            self._recognised.append(identity)
        return is_same

    def _are_visible(self, table: exp.Table, names: list[str]) -> bool:
        return set(names) <= dict(self.engine.columns_of(table)).keys()

    def _about(self, table: exp.Table, query: str) -> list[tuple[Any, ...]]:
        """The rows of a catalog query whose parameters are the table's database and name."""
        return self.engine.run(query, table.db, table.name)


def _match(wanted: str, names: list[str]) -> str | None:
    return wanted if wanted in names else next((one for one in names if one.lower() == wanted.lower()), None)
