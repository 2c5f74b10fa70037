"""What PostgreSQL's catalog says of its tables, and how they are locked and hidden."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sqlglot import exp

from onerow.backends.base import Database, ForeignKey, Stored
from onerow.backends.postgres.capabilities import CAPABILITIES
from onerow.core.errors import InputError
from onerow.sqlgen.dialect import Layout
from onerow.sqlgen.statements import insert
from onerow.sqlgen.trees import Expr, name, node, table

if TYPE_CHECKING:
    from onerow.backends.postgres.client import PostgresEngine

_FIND = """
SELECT n.nspname, c.relname, c.relkind FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE lower(c.relname) = lower(%s) AND c.relkind IN ('r', 'p', 'f', 'v', 'm')
  AND CASE WHEN %s::text IS NULL THEN pg_table_is_visible(c.oid) ELSE n.nspname = %s END
ORDER BY c.relname = %s DESC, c.relname = lower(c.relname) DESC"""
_SCHEMA = """
SELECT coalesce((SELECT nspname FROM pg_namespace WHERE lower(nspname) = lower(%s) ORDER BY nspname = %s DESC LIMIT 1),
                %s, current_schema(), 'public'), current_database()"""
# A table, its partitions, and the tables that it is a partition of.
_FAMILY = """
WITH t(id) AS (SELECT %s::regclass), family(id) AS (
  SELECT id FROM t UNION SELECT relid FROM t, pg_partition_tree(id)
  UNION SELECT relid FROM t, pg_partition_ancestors(id))"""
_NAMES = """ARRAY(SELECT attname::text FROM unnest({}) WITH ORDINALITY AS u(number, n)
                  JOIN pg_attribute ON attrelid = {} AND attnum = number ORDER BY n)"""
_FOREIGN_KEYS = f"""{_FAMILY}
SELECT nspname, relname, {_NAMES.format("conkey", "conrelid")}, {_NAMES.format("confkey", "confrelid")}
FROM pg_constraint JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace s ON s.oid = relnamespace
WHERE contype = 'f' AND conparentid = 0 AND confrelid IN (TABLE family) ORDER BY 1, 2, 3"""
# Default privileges are granted at creation, so they can be read only afterwards.
_REVOKE_ALL = """
DECLARE grantee text; BEGIN
  FOR grantee IN SELECT DISTINCT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
      FROM pg_class c, aclexplode(c.relacl) a WHERE c.oid = {0}::regclass AND a.grantee <> c.relowner
  LOOP EXECUTE format('REVOKE ALL ON %s FROM %s', {0}::regclass, grantee); END LOOP;
END"""


class PostgresDatabase(Database):
    capabilities = CAPABILITIES
    engine: "PostgresEngine"

    def __init__(self, engine: "PostgresEngine") -> None:
        self.engine = engine

    def find(self, path: Sequence[str]) -> Stored:
        wanted, stated = path[-1], path[-2] if len(path) > 1 else None
        ((schema, database),) = self.engine.run(_SCHEMA, [stated] * 3)
        if len(path) > 2 and path[0] != database:
            raise InputError(f"{self.engine.label}: {path[0]} is another database. Name it in the URL instead.")
        for *found, kind in self.engine.run(_FIND, [wanted, stated, schema, wanted]):
            return Stored(table(*found), "view" if kind in "vm" else "table")
        return Stored(table(schema, wanted), None)

    def table_names(self, beside: exp.Table) -> list[str]:
        query = """SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                   WHERE nspname = %s AND relkind IN ('r', 'p', 'f', 'v', 'm') ORDER BY 1"""
        return [found for (found,) in self.engine.run(query, [beside.db])]

    def foreign_keys(self, table: exp.Table) -> list[ForeignKey]:
        found = self.engine.run(_FOREIGN_KEYS, [self.engine.dialect.render(table)])
        return [ForeignKey((schema, child), columns, referred) for schema, child, columns, referred in found]

    def primary_key(self, table: exp.Table) -> list[str]:
        query = """SELECT attname FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
                   WHERE conrelid = %s::regclass AND contype = 'p' ORDER BY attnum"""
        return self._about(table, query)

    def has_index(self, table: exp.Table, index: str) -> bool:
        query = "SELECT relname FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = %s::regclass"
        return index in self._about(table, query)

    def unique_index(self, table: exp.Table, index: str, parts: Sequence[Expr], covered: Expr | None) -> list[Expr]:
        dialect = self.engine.dialect
        if dialect.collations_are_exact:  # a partitioned table's index must hold its partition key as it is
            parts = [part.this if isinstance(part, exp.Collate) else part for part in parts]
        entries = ", ".join(f"({dialect.render(part)})" for part in parts)
        definition = f"UNIQUE INDEX {dialect.render(name(index))} ON {dialect.render(table)} ({entries})"
        definition += " NULLS NOT DISTINCT" + ("" if covered is None else f" WHERE {dialect.render(covered)}")
        # No index can be built while deferred checks are pending on its table.
        return [_command("SET", "CONSTRAINTS ALL IMMEDIATE"), _command("CREATE", definition)]

    def has_heirs(self, table: exp.Table) -> bool:
        query = "SELECT 1 FROM pg_inherits JOIN pg_class ON oid = inhparent WHERE oid = %s::regclass AND relkind = 'r'"
        return bool(self._about(table, query))

    def hides_rows(self, table: exp.Table) -> bool:
        return bool(self._about(table, "SELECT 1 WHERE row_security_active(%s::regclass)"))

    def may_skip_rows(self, table: exp.Table) -> bool:
        query = f"""{_FAMILY} SELECT 1 FROM pg_trigger WHERE tgrelid IN (TABLE family) AND NOT tgisinternal
                    UNION ALL SELECT 1 FROM pg_rewrite WHERE ev_class IN (TABLE family)"""
        return self.hides_rows(table) or bool(self._about(table, query))

    def restoring(self, table: exp.Table, columns: Sequence[str], query: Expr) -> Expr:
        return insert(table, columns, _command("OVERRIDING SYSTEM VALUE", self.engine.dialect.render(query)))

    def replacing(self, table: exp.Table, rows: Expr, layout: Layout) -> list[Expr]:
        """DROP and CREATE serve, unless a view stands on the table."""
        query = """SELECT ev_class::regclass::text FROM pg_depend JOIN pg_rewrite r ON r.oid = objid
                   WHERE classid = 'pg_rewrite'::regclass AND refobjid = %s::regclass AND ev_class <> refobjid"""
        for view in self._about(table, query):
            raise InputError(
                f"{self.engine.label}::{table.name}: its columns differ from these, so it would be replaced, and the "
                f"view {view} depends on it. Drop the view, or name another table."
            )
        return []

    def with_readers_rights(self, view: exp.Table) -> list[Expr]:
        return [_command("ALTER", f"VIEW {self.engine.dialect.render(view)} SET (security_invoker = true)")]

    def generated_columns(self, table: exp.Table) -> set[str]:
        return set(
            self._about(table, "SELECT attname FROM pg_attribute WHERE attrelid = %s::regclass AND attgenerated <> ''")
        )

    def lock(self, stored: Stored) -> None:
        rendered = self.engine.dialect.render(stored.table)
        # The advisory lock also covers a table that does not exist yet.
        self.engine.run("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [f"onerow {rendered}"])
        if self.find([stored.table.db, stored.table.name]).kind == "table":
            self.engine.run(f"LOCK TABLE {rendered} IN SHARE ROW EXCLUSIVE MODE")

    def made_private(self, table: exp.Table) -> list[Expr]:
        render = self.engine.dialect.render
        return [_command("DO", render(node(_REVOKE_ALL.format(render(node(render(table)))))))]

    def schema_for(self, table: exp.Table) -> list[Expr]:
        # IF NOT EXISTS would still need the privilege to create one.
        exists = self.engine.run("SELECT 1 FROM pg_namespace WHERE nspname = %s", [table.db])
        return [] if exists else [exp.Create(this=exp.Table(db=name(table.db)), kind="SCHEMA", exists=True)]

    def _about(self, table: exp.Table, query: str) -> list[str]:
        return [found for (found,) in self.engine.run(query, [self.engine.dialect.render(table)])]


def _command(verb: str, rest: str) -> Expr:
    """For syntax that SQLGlot has no tree for. Every name and value in `rest` is already rendered."""
    return exp.Command(this=verb, expression=rest)
