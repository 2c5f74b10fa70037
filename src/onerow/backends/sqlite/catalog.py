"""What SQLite's catalog says of its tables, and how they are written."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import TYPE_CHECKING, Any

from sqlglot import exp

from onerow.backends import identity
from onerow.backends.apply import RowWriter, SqlDatabase, joined_rows, statements_for
from onerow.backends.base import ForeignKey, Stored, UniqueKey
from onerow.backends.capabilities import Capabilities
from onerow.backends.sqlite import definitions, types
from onerow.backends.sqlite.dialect import index
from onerow.backends.sqlite.rewrites import EITHER
from onerow.backends.state import RUN, Document, State
from onerow.backends.table import Table
from onerow.core.errors import InputError, counted, shown
from onerow.sqlgen import statements
from onerow.sqlgen.changes import (
    ChangeSet,
    CreateUniqueIndex,
    CreateView,
    Delete,
    Insert,
    RetypeColumn,
    RowChange,
    Update,
)
from onerow.sqlgen.schema import NUMBERS, Column
from onerow.sqlgen.trees import Expr, alias, call, cast, column, name, sql, table

if TYPE_CHECKING:
    from onerow.backends.sqlite.client import SQLiteEngine


class _Writer(RowWriter):
    database: "SQLiteDatabase"
    engine: "SQLiteEngine"

    def execute(self, change: RowChange) -> int | None:
        """A table's ON CONFLICT REPLACE or IGNORE would delete or skip rows without a word."""
        (statement,) = statements_for(self.database, change)
        definition = "" if self.is_side_table else self.database.definition(change.table)
        if not isinstance(change, Delete) and re.search(r"(?i)\bCONFLICT\b", definition):
            statement.set("alternative", "ABORT")
        before = self.engine.connection.total_changes
        try:
            changed = self.engine.execute(statement) or 0
        except InputError as error:
            is_repeat = "UNIQUE" in getattr(error.__cause__, "sqlite_errorname", "")
            if (
                is_repeat
                and isinstance(change, Update)
                and not (self._triggers or self.database.may_cascade(change.table))
            ):
                return self._delete_and_insert(change)
            raise
        has_effects = self.engine.connection.total_changes - before > changed
        if has_effects and not isinstance(change, Insert) and self.database.may_cascade(change.table):
            raise InputError(
                f"{self.table.label}: a foreign key or a trigger would change other rows too, so the run was rolled "
                "back. Commit your transaction first, so that onerow can check foreign keys itself."
            )
        return changed

    def _delete_and_insert(self, change: Update) -> int | None:
        """SQLite checks a unique index after each row, so an UPDATE cannot pass a value from one row to another."""
        names = self.database.stored_columns(change.table)
        values = [alias(change.values.get(one, column(one, "t")), one) for one in names]
        rows = self.engine.materialize(joined_rows(change, values), "moved")
        self.execute(Delete(change.table, change.where, change.using))
        return self.execute(Insert(change.table, names, sql("SELECT * FROM $rows", rows=rows)))


class SQLiteDatabase(SqlDatabase):
    capabilities = Capabilities(
        views=True,
        multi_table_transactions=True,
        unique_indexes=True,
        locks=False,  # a transaction locks the whole file
        row_policies=False,
        inheritance=False,
        table_grants=False,
        owner_rights_views=False,
    )
    row_writer = _Writer
    engine: "SQLiteEngine"

    def __init__(self, engine: "SQLiteEngine") -> None:
        self.engine = engine
        self._edited: dict[str, str] = {}  # tables' definitions as planned, since --sql runs none of its statements

    def find(self, path: Sequence[str]) -> Stored:
        *schema, wanted = path
        query = """SELECT schema, name, type FROM pragma_table_list
                   WHERE name = ?1 COLLATE NOCASE AND schema = coalesce(?2, schema) COLLATE NOCASE
                   ORDER BY schema <> 'temp', schema <> 'main'"""
        for *parts, kind in self.engine.run(query, wanted, ".".join(schema) or None):
            return Stored(table(*parts), "view" if kind == "view" else "table")
        return Stored(table(".".join(schema) or "main", wanted), None)

    def schemas(self, catalog: str | None = None) -> list[exp.Table]:
        return [table(schema) for (schema,) in self.engine.run("SELECT name FROM pragma_database_list")]

    def has_schema(self, table: exp.Table) -> bool:
        return True  # an attached database cannot be created, and SQLite's own error says that it is missing

    def table_names(self, beside: exp.Table) -> list[str]:
        """Without the tables in which SQLite and its virtual tables keep their own data."""
        query = r"""SELECT name FROM pragma_table_list
                    WHERE schema = ? AND type <> 'shadow' AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY 1"""
        return [table_name for (table_name,) in self.engine.run(query, beside.db)]

    def about(self, table: exp.Table, query: str) -> list[tuple[Any, ...]]:
        """In the query, ?1 is the table's name, ?2 its schema's, and {catalog} that schema's catalog."""
        catalog = f"{self.engine.dialect.render(name(table.db))}.sqlite_master"
        return self.engine.run(query.format(catalog=catalog), *[table.name, table.db][: 1 + ("?2" in query)])

    def definition(self, table: exp.Table) -> str:
        return "".join(
            text for (text,) in self.about(table, "SELECT sql FROM {catalog} WHERE name = ?1 AND type <> 'trigger'")
        )

    def view_query(self, view: exp.Table) -> str | None:
        return self.definition(view)

    def _columns(self, table: exp.Table, condition: str) -> list[str]:
        query = f"SELECT name FROM pragma_table_xinfo(?1, ?2) WHERE {condition} ORDER BY pk"
        return [column_name for (column_name,) in self.about(table, query)]

    def stored_columns(self, table: exp.Table) -> list[str]:
        """Those that make a row again as it was, with its row id unless a column is that id."""
        names = self._columns(table, "NOT hidden")
        is_named = len(self.primary_key(table)) == 1 and self._columns(table, "pk AND upper(type) = 'INTEGER'")
        return names if is_named or "_rowid_" in names or not self.has_row_ids(table) else [*names, "_rowid_"]

    def generated_columns(self, table: exp.Table) -> set[str]:
        return set(self._columns(table, "hidden > 1"))

    def columns_without_default(self, table: exp.Table) -> set[str]:
        return set(self._columns(table, "dflt_value IS NULL AND NOT hidden AND NOT pk"))

    def primary_key(self, table: exp.Table) -> list[str]:
        return self._columns(table, "pk")

    def has_row_ids(self, table: exp.Table) -> bool:
        return not self.about(table, "SELECT 1 FROM pragma_table_list(?1) WHERE schema = ?2 AND wr")

    def triggers(self, table: exp.Table) -> list[str]:
        where = "WHERE type = 'trigger' AND tbl_name = ?1 COLLATE NOCASE"
        query = f"SELECT name FROM {{catalog}} {where} UNION SELECT name FROM sqlite_temp_master {where}"
        return [f"the trigger {trigger}" for (trigger,) in self.about(table, query)]

    def foreign_keys(self, table: exp.Table) -> list[ForeignKey]:
        """Whether or not a connection enforces them. A key that names no columns refers to the primary key."""
        query = """SELECT t.name, k.id, k."from", c.name
                   FROM {catalog} AS t, pragma_foreign_key_list(t.name, ?2) AS k, pragma_table_xinfo(?1, ?2) AS c
                   WHERE t.type = 'table' AND k."table" = ?1 COLLATE NOCASE
                     AND coalesce(c.name = k."to" COLLATE NOCASE, c.pk = k.seq + 1) ORDER BY 1, 2 DESC, k.seq"""
        keys = ([*rows] for _, rows in groupby(self.about(table, query), lambda row: row[:2]))
        return [ForeignKey((table.db, key[0][0]), [row[2] for row in key], [row[3] for row in key]) for key in keys]

    def may_cascade(self, table: exp.Table) -> bool:
        """Within a caller's transaction, enforcement cannot be switched off."""
        return self.engine.run("PRAGMA foreign_keys") == [(1,)] and self.is_referenced(table)

    def referring_columns(self, table: exp.Table) -> set[str]:
        return {part for (part,) in self.about(table, 'SELECT "from" FROM pragma_foreign_key_list(?1, ?2)')}

    def unique_keys(self, table: exp.Table) -> list[UniqueKey]:
        query = """SELECT i.name, m.sql, c.name, c.coll
                   FROM pragma_index_list(?1, ?2) AS i LEFT JOIN {catalog} AS m USING (name),
                        pragma_index_xinfo(i.name, ?2) AS c
                   WHERE i."unique" AND c.key ORDER BY i.seq DESC, c.seqno"""
        primary = self.primary_key(table)  # an INTEGER PRIMARY KEY has no index
        keys = [UniqueKey("the primary key", [*map(column, primary)])] if primary else []
        for (called, text), rows in groupby(self.about(table, query), lambda row: row[:2]):
            parts = [(part, collation) for _, _, part, collation in rows]
            written, where = definitions.index_parts(text) if text else ([""] * len(parts), None)
            values = (column(part) if part else exp.var(spelt) for (part, _), spelt in zip(parts, written, strict=True))
            collated = [
                exp.Collate(this=value, expression=name(how)) for value, (_, how) in zip(values, parts, strict=True)
            ]
            keys.append(UniqueKey(called, [*collated], exp.paren(exp.var(where)) if where else None))
        return keys

    def declared_keys(self, table: exp.Table) -> list[list[str]]:
        whole = ([part.find(exp.Column) for part in key.parts] for key in self.unique_keys(table) if not key.where)
        return [*map(list, dict.fromkeys(tuple(part.name for part in key if part) for key in whole if all(key)))]

    def checks(self, table: exp.Table) -> list[str]:
        return definitions.checks(self.definition(table))

    def unique_index(
        self, table: exp.Table, index_name: str, parts: Sequence[Expr], covered: Expr | None
    ) -> list[Expr]:
        if len(parts) > 1 or covered is None:  # an index passes over any entry with a NULL part
            templates = ("coalesce($part, 0) COLLATE BINARY", "$part IS NULL")
            parts = [sql(template, part=part) for part in parts for template in templates]
        return [index(table, index_name, parts, covered, unique=True)]

    def before_changes(self, target: Table, changes: Sequence[RowChange], previous: Document) -> Document:
        return identity.before_changes(target.again(), changes, previous)

    def table_identity(self, target: Table, previous: Document) -> Document:
        return identity.identify(target.again(), previous)

    def is_same_table(self, target: Table, recorded: Document) -> bool:
        recorded = {"key": None} | recorded  # so that it is compared even if types differ, as in CREATE TABLE AS
        return identity.recognises(target, recorded, sql("SELECT max(_rowid_) FROM $table", table=target.name))

    def begin(self, target: Table) -> None:
        query = "SELECT type FROM pragma_table_list(?1) WHERE schema = ?2 AND type IN ('virtual', 'shadow')"
        for (kind,) in self.about(target.name, query):
            raise InputError(
                f"{target.label}: this is a {kind} table, whose changes onerow can neither verify nor undo. "
                "Name an ordinary table, or write a copy with -o."
            )

    def apply(self, target: Table, changes: ChangeSet, state: State) -> None:
        for change in changes.after:
            if isinstance(change, CreateView | CreateUniqueIndex):
                self._require_plain_sql_suffices(target, change)
        written = dict.fromkeys(change.table for change in changes.rows)
        related = {*written, *(table(*key.child) for parent in written for key in self.foreign_keys(parent))}
        before = self._orphans(related)
        with self._keeping_forms_of_times(target, state):
            super().apply(target, changes, state)
        restores = any(isinstance(change, Insert) and change.restores for change in changes.rows)
        for (child, parent), count in (self._orphans(related) - before).items():
            if not (restores and before[child, parent]):  # undo puts back rows that were orphans already
                raise InputError(
                    f"{target.label}: {counted(count, 'row')} of {child} would break its foreign key to {parent}, so "
                    "the run was rolled back. Load parents before their children, and delete or move children first."
                )

    @contextmanager
    def _keeping_forms_of_times(self, target: Table, state: State) -> Iterator[None]:
        """Where times are text in a form of their own, a load's other form would neither match nor sort with them."""
        texts = [col for col in target.schema if re.fullmatch("TEXT IN (DATE|TIME).*", col.native)]
        is_load = texts and state.get(RUN, str(state.run)).get("command") in ("load", "snapshot", "cdc")
        before = {col: self._forms(target, col) for col in texts if is_load}
        yield
        for col, (forms, respelt) in before.items():
            now, now_respelt = self._forms(target, col)
            if (new := now.keys() - forms.keys()) or now_respelt > respelt:
                evidence = f"{shown(now[min(new)])} is not" if new else "a time that is there already is not"
                raise InputError(
                    f"{target.label}: in {col.name}, {evidence} written like the stored times, such as "
                    f"{shown(max(forms.values()))}. The run was rolled back. Give the batch and the table one form."
                )

    def _forms(self, target: Table, col: Column) -> tuple[dict[str, str], int]:
        """An example of each form of a column's text, and how many values only respell another."""
        replaced, parts = self.engine.dialect.replaced, {"v": col.ref, "table": target.name}
        form = replaced(replaced(col.ref, "[.][0-9]+", ""), "[0-9+-]", "0")
        time = replaced(call("replace", col.ref, "T", " "), r"[.]0+\b|([.][0-9]*[1-9])0+\b", r"\1")
        forms = sql("SELECT $form, min($v) FROM $table WHERE $v IS NOT NULL GROUP BY 1", form=form, **parts)
        respelt = sql("SELECT count(DISTINCT $v) - count(DISTINCT $time) FROM $table", time=time, **parts)
        return dict(self.engine.fetch(forms)), self.engine.one(respelt)[0]

    def _orphans(self, tables: set[exp.Table]) -> Counter[tuple[str, str]]:
        """For each child table and parent, how many rows refer to nothing. This works while enforcement is off."""
        query = 'SELECT "table", parent, count(*) FROM pragma_foreign_key_check(?1, ?2) GROUP BY 1, 2'
        orphans = Counter[tuple[str, str]]()
        for one in filter(self.referring_columns, tables):
            with suppress(InputError):  # a key that refers to nothing unique, which SQLite could not enforce either
                orphans.update({(child, parent): count for child, parent, count in self.about(one, query)})
        return orphans

    def _require_plain_sql_suffices(self, target: Table, change: CreateView | CreateUniqueIndex) -> None:
        """What other programs will run must agree with onerow on the rows that are there."""
        trees = [change.query] if isinstance(change, CreateView) else change.parts
        choices = (one for tree in trees for one in tree.find_all(exp.Anonymous) if one.name == EITHER)
        for exact, plain in {tuple(one.expressions) for one in choices}:
            template = "SELECT $value FROM $table AS r WHERE $exact IS DISTINCT FROM $plain LIMIT 1"
            query = sql(template, value=exact.find(exp.Column), table=target.name, exact=exact, plain=plain)
            for (value,) in self.engine.fetch(query) if exact.find(exp.Column) else ():
                raise InputError(
                    f"{target.label}: SQLite's own functions would misread {shown(value)} in a view or an index. They "
                    "know the case of A to Z only, and only ISO times. Correct such values, or write a table with -o."
                )

    def retyping(self, change: RetypeColumn) -> Iterator[Expr]:
        """SQLite cannot alter a type, so the table is made again from its own definition, with all that hangs on it."""
        stored, old, declared = change.table, change.old, types.declared(change.native)
        holds_numbers = " IN " in old.native and types.kind_of(change.native) in NUMBERS
        if types.declared(old.native) in (declared, types.ANY) or holds_numbers:
            return
        if self.may_cascade(stored):
            raise InputError("Commit your transaction first, so that its foreign keys can be switched off meanwhile.")
        columns = self.stored_columns(stored)
        values = [cast(old.ref, change.native) if one == old.name else column(one) for one in columns]
        rows, copy = sql("SELECT $values FROM $table", values=values, table=stored), self.engine.temporary("retyped")
        was = self.definition(stored)
        self._edited[was] = created = definitions.retyped(self._edited.get(was, was), old.name, declared)
        yield statements.create_table(copy, rows, temporary=True)
        yield statements.drop(stored)
        yield self._in_schema(created, stored)
        yield statements.insert(stored, columns, sql("SELECT * FROM $copy", copy=copy))
        yield from self._restoring(stored)

    def _restoring(self, stored: exp.Table) -> Iterator[Expr]:
        """What DROP TABLE takes with it: indexes, triggers, and the highest id that AUTOINCREMENT has given."""
        query = "SELECT sql FROM {catalog} WHERE tbl_name = ?1 COLLATE NOCASE AND type <> 'table' AND sql NOT NULL"
        yield from (self._in_schema(text, stored) for (text,) in self.about(stored, query))
        sequences, is_own = self.find([stored.db, "sqlite_sequence"]), sql("t.name = $name", name=stored.name)
        rows = sql("SELECT name, seq FROM $table AS t WHERE $is_own", table=sequences.table, is_own=is_own)
        for row in self.engine.fetch(rows) if sequences.kind else ():
            yield statements.delete(sequences.table, is_own)
            yield statements.insert(sequences.table, ["name", "seq"], statements.values([row]))

    def _in_schema(self, create: str, stored: exp.Table) -> Expr:
        return exp.var(definitions.in_schema(create, self.engine.dialect.render(name(stored.db))))
