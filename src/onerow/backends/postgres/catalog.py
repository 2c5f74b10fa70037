"""What PostgreSQL's catalog says of its tables, and how they are locked and hidden."""

from collections.abc import Sequence
from threading import Timer
from typing import TYPE_CHECKING, Any

from sqlglot import exp

from onerow.backends import samples
from onerow.backends.apply import SqlDatabase
from onerow.backends.base import ForeignKey, Stored, UniqueKey
from onerow.backends.capabilities import Capabilities
from onerow.backends.postgres.writer import FAMILY, PostgresWriter, command
from onerow.backends.state import IDENTITY, Document
from onerow.backends.table import Table
from onerow.core.errors import InputError
from onerow.sqlgen.changes import AddColumn, DropTable, Insert, RetypeColumn, RowChange, SchemaChange
from onerow.sqlgen.dialect import Layout
from onerow.sqlgen.statements import insert
from onerow.sqlgen.trees import Expr, name, node, sql, table

if TYPE_CHECKING:
    from onerow.backends.postgres.client import PostgresEngine

_QUIET_SECONDS = 1  # a wait for a lock is announced after this long
_FIRST_WITH_INVOKER_VIEWS = 15_00_00
_FIND = """
SELECT n.nspname, c.relname, c.relkind FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE lower(c.relname) = lower(%s) AND c.relkind IN ('r', 'p', 'f', 'v', 'm')
  AND CASE WHEN %s::text IS NULL THEN pg_table_is_visible(c.oid) ELSE n.nspname = %s END
ORDER BY c.relname = %s DESC, c.relname = lower(c.relname) DESC"""
_SCHEMA = """
SELECT coalesce((SELECT nspname FROM pg_namespace WHERE lower(nspname) = lower(%s) ORDER BY nspname = %s DESC LIMIT 1),
                %s, current_schema(), 'public'), current_database()"""
_IN_SCHEMA = """SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                WHERE nspname = %s AND relkind IN ('r', 'p', 'f', 'v', 'm')"""
_NAMES = """ARRAY(SELECT attname::text FROM unnest({}) WITH ORDINALITY AS u(number, n)
                  JOIN pg_attribute ON attrelid = {} AND attnum = number ORDER BY n)"""
_FOREIGN_KEYS = f"""{FAMILY}
SELECT nspname, relname, {_NAMES.format("conkey", "conrelid")}, {_NAMES.format("confkey", "confrelid")},
       confupdtype = 'c'
FROM pg_constraint JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace s ON s.oid = relnamespace
WHERE contype = 'f' AND conparentid = 0 AND confrelid IN (TABLE family) ORDER BY 1, 2, 3"""
_UNIQUE_KEYS = f"""{FAMILY}
SELECT relname, ARRAY(SELECT pg_get_indexdef(indexrelid, n, false) FROM generate_series(1, indnkeyatts) AS n),
       pg_get_expr(indpred, indrelid), pg_get_indexdef(indexrelid) LIKE '%%NULLS NOT DISTINCT%%'
FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid IN (TABLE t) AND indisunique"""
_DECLARED_KEYS = f"""
SELECT {_NAMES.format("indkey[:indnkeyatts - 1]", "indrelid")} FROM pg_index
WHERE indrelid = %s::regclass AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
ORDER BY NOT indisprimary, indexrelid"""
_CONSTRAINED_COLUMNS = """
SELECT attname FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
WHERE conrelid = %s::regclass AND contype = '{}' ORDER BY attnum"""
# Default privileges are granted at creation, so they can be read only afterwards.
_REVOKE_ALL = """
DECLARE grantee text; BEGIN
  FOR grantee IN SELECT DISTINCT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
      FROM pg_class c, aclexplode(c.relacl) a WHERE c.oid = {0}::regclass AND a.grantee <> c.relowner
  LOOP EXECUTE format('REVOKE ALL ON %s FROM %s', {0}::regclass, grantee); END LOOP;
END"""


class PostgresDatabase(SqlDatabase):
    row_writer = PostgresWriter
    capabilities = Capabilities(views=True, multi_table_transactions=True, unique_indexes=True)
    views_use_own_schema = False  # their SQL is printed for this session's search path
    engine: "PostgresEngine"

    def __init__(self, engine: "PostgresEngine") -> None:
        self.engine = engine

    def find(self, path: Sequence[str]) -> Stored:
        wanted, stated = path[-1], path[-2] if len(path) > 1 else None
        ((schema, database),) = self.engine.run(_SCHEMA, [stated] * 3)
        if len(path) > 2 and path[0] != database:
            raise InputError(f"{self.engine.label}: {path[0]} is another database. Name it in the URL instead.")
        for *parts, kind in self.engine.run(_FIND, [wanted, stated, schema, wanted]):
            return Stored(table(*parts), "view" if kind in "vm" else "table")
        return Stored(table(schema, wanted), None)

    def schemas(self, catalog: str | None = None) -> list[exp.Table]:
        query = "SELECT nspname FROM pg_namespace WHERE current_database() = coalesce(%s, current_database())"
        return [table(schema) for (schema,) in self.engine.run(query, [catalog])]

    def whole_tables(self, beside: exp.Table) -> list[str]:
        """Nor those that an extension brought, such as pg_stat_statements."""
        query = f"""{_IN_SCHEMA} AND NOT relispartition AND NOT EXISTS (
                    SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')"""
        return [table_name for (table_name,) in self.engine.run(query, [beside.db])]

    def table_names(self, beside: exp.Table) -> list[str]:
        return [table_name for (table_name,) in self.engine.run(f"{_IN_SCHEMA} ORDER BY 1", [beside.db])]

    def foreign_keys(self, table: exp.Table) -> list[ForeignKey]:
        keys = self.about(table, _FOREIGN_KEYS)
        return [
            ForeignKey((schema, child), columns, referred, cascades_updates=cascades)
            for schema, child, columns, referred, cascades in keys
        ]

    def checks(self, table: exp.Table) -> list[str]:
        query = (
            "SELECT pg_get_expr(conbin, conrelid) FROM pg_constraint WHERE conrelid = %s::regclass AND contype = 'c'"
        )
        return self._names(table, query)

    def primary_key(self, table: exp.Table) -> list[str]:
        return self._names(table, _CONSTRAINED_COLUMNS.format("p"))

    def unique_keys(self, table: exp.Table) -> list[UniqueKey]:
        return [
            UniqueKey(index, [*map(exp.var, parts)], where and exp.var(where), nulls_equal)
            for index, parts, where, nulls_equal in self.about(table, _UNIQUE_KEYS)
        ]

    def declared_keys(self, table: exp.Table) -> list[list[str]]:
        # An index does not cover the rows of inheriting tables.
        return [] if self.has_child_tables(table) else [key for (key,) in self.about(table, _DECLARED_KEYS)]

    def referring_columns(self, table: exp.Table) -> set[str]:
        return set(self._names(table, _CONSTRAINED_COLUMNS.format("f")))

    def unique_index(self, table: exp.Table, index: str, parts: Sequence[Expr], covered: Expr | None) -> list[Expr]:
        dialect = self.engine.dialect
        if dialect.collations_are_exact:  # a partitioned table's index must hold its partition key as it is
            parts = [part.this if isinstance(part, exp.Collate) else part for part in parts]
        entries = ", ".join(f"({dialect.render(part)})" for part in parts)
        definition = f"UNIQUE INDEX {dialect.render(name(index))} ON {dialect.render(table)} ({entries})"
        definition += " NULLS NOT DISTINCT" + ("" if covered is None else f" WHERE {dialect.render(covered)}")
        # No index can be built while deferred checks are pending on its table.
        return [command("SET", "CONSTRAINTS ALL IMMEDIATE"), command("CREATE", definition)]

    def has_child_tables(self, table: exp.Table) -> bool:
        query = "SELECT 1 FROM pg_inherits JOIN pg_class ON oid = inhparent WHERE oid = %s::regclass AND relkind = 'r'"
        return bool(self.about(table, query))

    def hides_rows(self, table: exp.Table) -> bool:
        return bool(self.about(table, "SELECT 1 WHERE row_security_active(%s::regclass)"))

    def triggers(self, table: exp.Table) -> list[str]:
        query = f"""{FAMILY} SELECT format('the trigger %%I', tgname) FROM pg_trigger
                    WHERE tgrelid IN (TABLE family) AND NOT tgisinternal AND tgenabled <> 'D'
                    UNION SELECT format('the rule %%I', rulename) FROM pg_rewrite WHERE ev_class IN (TABLE family)
                    ORDER BY 1"""
        return self._names(table, query)

    def is_empty(self, table: exp.Table) -> bool:
        if not self.hides_rows(table):
            return super().is_empty(table)
        return not self._names(table, f"{FAMILY} SELECT sum(pg_relation_size(id)) FROM family")[0]

    def catalog_id(self, table: exp.Table) -> str:
        return self._names(table, "SELECT to_regclass(%s)::oid::text")[0]

    def before_changes(self, target: Table, changes: Sequence[RowChange], identity: Document) -> Document:
        if not changes:
            return identity
        target = target.again()  # with its new columns
        return identity | {"sample": samples.of_whole_load(target, changes, identity["key"])}

    def table_identity(self, target: Table, previous: Document) -> Document:
        identity: Document = previous | super().table_identity(target, previous) | {"empty": self.is_empty(target.name)}
        if "sample" not in identity:
            sample = samples.of_table(target.again(), samples.first_rows(target.name), identity.get("key"))
            identity["sample"] = sample | {"rows": self.engine.count(target.name)}
        elif not identity["sample"].get("written"):
            target = target.again()
            identity["sample"] = samples.with_survivors(target, identity["sample"], samples.first_rows(target.name))
        return identity

    def is_same_table(self, target: Table, identity: Document) -> bool:
        if not super().is_same_table(target, identity):
            return False
        is_copy = self.catalog_id(target.name) != identity["id"]  # restored from a dump, with its state
        if is_copy or identity["empty"] or self.hides_rows(target.name) or self._has_untouched_row(target):
            return True
        # Either the table was emptied and refilled, or an UPDATE or an ALTER rewrote each row. Only the values tell.
        sample = identity["sample"]
        if samples.has_other_key_types(target, sample):
            return True
        found = samples.look_up(target, sample)
        has_grown = "rows" in sample and self.engine.count(target.name) > sample["rows"]  # as when duplicates are back
        return found.is_related and not (found.lost_keys or found.is_reverted or found.has_only_older_rows or has_grown)

    def _has_untouched_row(self, target: Table) -> bool:
        """Whether a row is as old as the last run. Even VACUUM FULL keeps the transaction id of each row."""
        template = """SELECT 1 FROM $table AS r
                      WHERE age(r.xmin) >= (SELECT age(s.xmin) FROM $state AS s WHERE s."kind" = $kind) LIMIT 1"""
        return bool(self.engine.fetch(sql(template, table=target.name, state=target.side("state").name, kind=IDENTITY)))

    def inserting(self, change: Insert) -> Expr:
        if not self.identity_columns(change.table) & {*change.columns}:
            return super().inserting(change)
        rows = command("OVERRIDING SYSTEM VALUE", self.engine.dialect.render(change.rows))
        return insert(change.table, change.columns, rows)

    def identity_columns(self, table: exp.Table) -> set[str]:
        """Those that are GENERATED ALWAYS."""
        query = "SELECT attname FROM pg_attribute WHERE attrelid = to_regclass(%s) AND attidentity = 'a'"
        return set(self._names(table, query))

    def replacing(self, table: exp.Table, rows: Expr, layout: Layout) -> list[Expr]:
        """DROP and CREATE do it, unless that would lose something."""
        query = """WITH t(id) AS (SELECT %s::regclass)
                   SELECT format('the view %%s depends on it. Drop the view', ev_class::regclass)
                   FROM t, pg_depend JOIN pg_rewrite r ON r.oid = objid
                   WHERE classid = 'pg_rewrite'::regclass AND refobjid = id AND ev_class <> refobjid
                   UNION ALL SELECT 'the new table would lack its row-level security. Drop it yourself'
                   FROM t JOIN pg_class ON oid = id WHERE relrowsecurity"""
        for obstacle in self._names(table, query):
            raise InputError(
                f"{self.engine.label}::{table.name}: its columns differ from these, so it would be replaced, and "
                f"{obstacle}, or name another table."
            )
        return []

    def with_readers_rights(self, view: exp.Table) -> list[Expr]:
        if self.engine.connection.info.server_version < _FIRST_WITH_INVOKER_VIEWS:
            return self.made_private(view)
        return [command("ALTER", f"VIEW {self.engine.dialect.render(view)} SET (security_invoker = true)")]

    def view_bypasses_policies(self, view: exp.Table) -> bool:
        """False where the view's owner has set the option either way, or where this role could not set it."""
        query = """SELECT 1 FROM pg_class WHERE oid = %s::regclass AND pg_has_role(relowner, 'USAGE')
                   AND coalesce(reloptions::text, '') NOT LIKE '%%security_invoker%%'"""
        return self.engine.connection.info.server_version >= _FIRST_WITH_INVOKER_VIEWS and bool(self.about(view, query))

    def view_query(self, view: exp.Table) -> str | None:
        return self._names(view, "SELECT pg_get_viewdef(%s::regclass, true)")[0]

    def columns_without_default(self, table: exp.Table) -> set[str]:
        query = """SELECT attname FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
                   WHERE attrelid = %s::regclass AND NOT atthasdef AND attidentity = '' AND typdefault IS NULL"""
        return set(self._names(table, query))

    def generated_columns(self, table: exp.Table) -> set[str]:
        return set(
            self._names(table, "SELECT attname FROM pg_attribute WHERE attrelid = %s::regclass AND attgenerated <> ''")
        )

    def lock(self, stored: Stored) -> None:
        # The advisory lock also covers a table that does not exist yet.
        lock_name = f"onerow {self.engine.dialect.render(stored.table)}"
        self._wait(stored.table, "SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [lock_name])
        if self.find([stored.table.db, stored.table.name]).kind == "table":
            self._lock_table(stored.table, "SHARE ROW EXCLUSIVE")

    def prepare(self, target: Table, definitions: Sequence[SchemaChange]) -> None:
        altered = [change.table for change in definitions if isinstance(change, AddColumn | RetypeColumn | DropTable)]
        if target.exists and target.name in altered:  # which must wait for readers too
            self._lock_table(target.name, "ACCESS EXCLUSIVE")
        super().prepare(target, definitions)

    def _lock_table(self, table: exp.Table, mode: str) -> None:
        self._wait(table, f"LOCK TABLE {self.engine.dialect.render(table)} IN {mode} MODE")

    def _wait(self, table: exp.Table, statement: str, parameters: list[str] | None = None) -> None:
        message = f"{self.engine.label}::{table.name}: waiting for another session to release its lock."
        announcement = Timer(_QUIET_SECONDS, self.engine.session.announce, [message])
        announcement.start()
        try:
            self.engine.run(statement, parameters)
        finally:
            announcement.cancel()

    def made_private(self, table: exp.Table) -> list[Expr]:
        render = self.engine.dialect.render
        return [command("DO", render(node(_REVOKE_ALL.format(render(node(render(table)))))))]

    def has_schema(self, table: exp.Table) -> bool:
        return bool(self.engine.run("SELECT 1 FROM pg_namespace WHERE nspname = %s", [table.db]))

    def about(self, table: exp.Table, query: str) -> list[tuple[Any, ...]]:
        """The rows of a catalog query whose parameter is the table."""
        return self.engine.run(query, [self.engine.dialect.render(table)])

    def _names(self, table: exp.Table, query: str) -> list[str]:
        return [value for (value,) in self.about(table, query)]
