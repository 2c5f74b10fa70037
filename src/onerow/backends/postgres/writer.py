"""Row changes on PostgreSQL, where cascades, unique constraints, sequences and foreign tables need care."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from sqlglot import exp

from onerow.backends.apply import RowWriter, is_affected, joined_rows
from onerow.core.errors import InputError, counted
from onerow.sqlgen import statements
from onerow.sqlgen.changes import Delete, Insert, RowChange, Update
from onerow.sqlgen.schema import NUMBERS, Column, Kind
from onerow.sqlgen.trees import Expr, alias, call, cast, column, node, sql

if TYPE_CHECKING:
    from onerow.backends.postgres.catalog import PostgresDatabase
    from onerow.backends.postgres.client import PostgresEngine

# A table, its partitions, and the tables that it is a partition of.
FAMILY = """
WITH t(id) AS (SELECT %s::regclass), family(id) AS (
  SELECT id FROM t UNION SELECT relid FROM t, pg_partition_tree(id)
  UNION SELECT relid FROM t, pg_partition_ancestors(id))"""
# For each table that a foreign key's action can change, how many of its rows this transaction has so changed.
# The statistics need no privilege on that table, and see through its policies.
_CASCADED = (
    FAMILY
    + """
SELECT child::regclass::text, child IN (TABLE family) AND deletes = {is_delete},
       (SELECT sum(CASE WHEN deletes THEN pg_stat_get_xact_tuples_deleted(id)
                        ELSE pg_stat_get_xact_tuples_updated(id) END)
        FROM (SELECT child UNION SELECT relid::oid FROM pg_partition_tree(child)) AS parts(id))::bigint
FROM (SELECT DISTINCT conrelid, {action} = 'c' FROM pg_constraint
      WHERE confrelid IN (TABLE family) AND conparentid = 0 AND {action} IN ({actions})) AS keys(child, deletes)
ORDER BY 1, deletes"""
)
_CASCADED_BY = {
    Delete: _CASCADED.format(is_delete="TRUE", action="confdeltype", actions="'c', 'n', 'd'"),
    Update: _CASCADED.format(is_delete="FALSE", action="confupdtype", actions="'n', 'd'"),  # CASCADE loses nothing
}
_SEQUENCES = f"""{FAMILY}
SELECT attname, seqrelid::regclass::text, seqincrement > 0, seqmin, seqmax FROM t, pg_attribute, pg_sequence
WHERE attrelid = id AND atttypid::regtype::text IN ('smallint', 'integer', 'bigint', 'numeric') AND seqrelid IN (
  SELECT objid FROM pg_depend WHERE refobjid = id AND refobjsubid = attnum AND deptype = 'i'
  UNION ALL SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
  WHERE adrelid = id AND adnum = attnum AND pg_get_expr(adbin, adrelid) LIKE 'nextval(%%')"""
# The columns that a unique index reads: whether each may be NULL for a moment, and whether it may hold a made-up value.
_UNIQUE_COLUMNS = f"""{FAMILY}
SELECT attname, bool_and(NOT attnotnull AND NOT EXISTS (
                  SELECT FROM pg_constraint WHERE confrelid = attrelid AND attnum = ANY (confkey))),
       bool_and(NOT EXISTS (
                  SELECT FROM pg_constraint WHERE contype = 'f' AND conrelid = attrelid AND attnum = ANY (conkey)))
FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND (attnum = ANY (indkey) OR attnum IN (
  SELECT refobjsubid FROM pg_depend WHERE objid = indexrelid AND refobjid = indrelid))
WHERE indrelid IN (TABLE family) AND indisunique GROUP BY attname"""
# Updates each row as soon as its new value is free. Passes in both directions follow a chain such as 1 to 2 to 3.
_ROW_BY_ROW = """
DECLARE _onerow_move record; BEGIN
  FOR _onerow_pass IN 1..6 LOOP
    FOR _onerow_move IN SELECT ctid AS id FROM {moves} ORDER BY number * (-1) ^ _onerow_pass LOOP BEGIN
      {update};
      IF FOUND THEN DELETE FROM {moves} WHERE ctid = _onerow_move.id; END IF;
    EXCEPTION WHEN unique_violation THEN NULL; END; END LOOP;
  END LOOP;
END"""
_IS_MOVED_ROW = sql("t.tableoid = b.part AND t.ctid = b.place")


class UniqueViolationError(InputError):
    """A statement would repeat a value in a unique index."""


class PostgresWriter(RowWriter):
    database: "PostgresDatabase"
    engine: "PostgresEngine"
    exempting = (
        "run ALTER TABLE ... DISABLE TRIGGER for this run, or let the trigger pass over onerow's writes for good: "
        "create it with WHEN (current_setting('application_name') <> 'onerow')."
    )

    @property
    def fixed_columns(self) -> set[str]:
        return self.database.identity_columns(self.table.name)

    def size(self) -> int:
        """From the transaction's statistics, which spares a scan."""
        query = f"""{FAMILY} SELECT sum(pg_stat_get_xact_tuples_inserted(id) - pg_stat_get_xact_tuples_deleted(id))
                    FROM family HAVING current_setting('track_counts')::boolean"""
        sizes = [] if self._foreign_parts() else self.database.about(self.table.name, query)
        return int(sizes[0][0]) if sizes else super().size()

    def run(self, change: RowChange) -> int | None:
        if self.is_side_table:
            return super().run(change)
        if isinstance(change, Insert):
            changed = super().run(change)
        else:
            self._refuse_foreign_rows(change)
            before = self._cascaded(change)
            changed = super().run(change) or 0
            for (child, is_own, was), (_, _, now) in zip(before, self._cascaded(change), strict=True):
                if (others := now - was - (changed if is_own else 0)) > 0:
                    raise InputError(
                        f"{self.table.label}: a foreign key would also delete or detach {counted(others, 'row')} of "
                        f"{child}, so the run was rolled back. Delete or move those rows first."
                    )
        if changed and not isinstance(change, Delete):
            self._advance_sequences(change)
        return changed

    def execute(self, change: RowChange) -> int | None:
        # The savepoint also gives the state's rows a later transaction id than the table's, as `is_same_table` needs.
        try:
            with self.engine.savepoint(), self._identity_unlocked(change):
                return super().execute(change)
        except UniqueViolationError:
            if isinstance(change, Update):
                with suppress(InputError):  # the first error says it best
                    return self._pass_unique_values(change)
            raise

    @contextmanager
    def _identity_unlocked(self, change: RowChange) -> Iterator[None]:
        """For a change of key. UPDATE has no OVERRIDING SYSTEM VALUE, so this needs the table's owner."""
        names = (
            self.fixed_columns & change.values.keys() if isinstance(change, Update) and not self.is_side_table else ()
        )
        render = self.engine.dialect.render
        alters = [f"ALTER TABLE {render(change.table)} ALTER {render(column(name))} SET GENERATED" for name in names]
        for alter in alters:
            self.engine.run(f"{alter} BY DEFAULT")
        yield
        for alter in alters:
            self.engine.run(f"{alter} ALWAYS")

    def _cascaded(self, change: Update | Delete) -> list[tuple[str, bool, int]]:
        children = self.database.about(self.table.name, _CASCADED_BY[type(change)])
        if children and self.engine.run("SHOW track_counts") != [("on",)]:
            raise InputError(
                f"{self.table.label}: a foreign key of {children[0][0]} cascades, and onerow cannot tell which rows "
                "it would change while track_counts is off. Turn that setting on."
            )
        return children

    def _foreign_parts(self) -> list[tuple[int, str]]:
        query = f"{FAMILY} SELECT id::oid, id::text FROM family JOIN pg_foreign_table ON ftrelid = id"
        return self.database.about(self.table.name, query)

    def _refuse_foreign_rows(self, change: Update | Delete) -> None:
        """postgres_fdw finds a remote row by its ctid, which repeats if the remote table is partitioned."""
        template = "SELECT 1 FROM $table AS t WHERE t.tableoid = $part AND $is_affected LIMIT 1"
        for oid, part in self._foreign_parts() if change.where else ():
            if self.engine.fetch(sql(template, table=change.table, part=oid, is_affected=is_affected(change))):
                raise InputError(
                    f"{self.table.label}: the run would change rows of the foreign table {part}, whose row ids may "
                    "point to other rows too. Nothing was written. Run it on the server that stores those rows."
                )

    def _advance_sequences(self, change: Insert | Update) -> None:
        """Keep each sequence that numbers a column ahead of the values written to that column."""
        if isinstance(change, Insert) and change.restores:
            return
        written = change.columns if isinstance(change, Insert) else change.values
        for name, sequence, ascends, lowest, highest in self.database.about(change.table, _SEQUENCES):
            if name not in written:
                continue
            end = call("max" if ascends else "min", column(name))
            (furthest,) = self.engine.one(sql("SELECT $end FROM $table AS r", end=end, table=change.table))
            if furthest is None:
                continue
            # A sequence that has no last value may have been restarted anywhere, which only nextval() tells.
            further = "greatest" if ascends else "least"
            self.engine.run(
                f"""SELECT setval(sequence, {further}(id, coalesce(last, nextval(sequence))))
                    FROM (VALUES (%s::regclass, %s::bigint)) AS v(sequence, id),
                         pg_sequence_last_value(sequence) AS last
                    WHERE last IS NULL OR last <> {further}(id, last)""",
                [sequence, max(lowest, min(int(furthest), highest))],
            )

    def _pass_unique_values(self, change: Update) -> int:
        """PostgreSQL checks a unique index after each row, so a value must be freed before another row takes it."""
        engine, render = self.engine, self.engine.dialect.render
        columns = [col for col in self.table.schema if col.name in change.values]
        new = {col.name: column(f"new_{index}", "b") for index, col in enumerate(columns)}
        carried = [alias(cast(change.values[col.name], col.native), new[col.name].name) for col in columns]
        ids = sql("SELECT t.tableoid AS part, t.ctid AS place, row_number() OVER () AS number").expressions
        moves = engine.materialize(joined_rows(change, [*ids, *carried]), "moves")
        planned = engine.count(moves)
        one_row = sql("$is_moved AND b.ctid = _onerow_move.id", is_moved=_IS_MOVED_ROW)
        loop = _ROW_BY_ROW.format(
            moves=render(moves), update=render(statements.update(change.table, new, one_row, moves))
        )
        engine.execute(command("DO", render(node(loop))))
        if not (left := engine.count(moves)):
            return planned
        # What is left forms cycles, such as a swap. Those rows first take placeholders, which gives them new ids.
        parking = statements.update(change.table, dict(self._placeholders(columns, new, moves)), _IS_MOVED_ROW, moves)
        returned = sql("SELECT t.tableoid AS part, t.ctid AS place, $new", new=[*new.values()])
        parking.set("returning", exp.Returning(expressions=returned.expressions))
        parked = engine.materialize(exp.select("*").from_("parked").with_("parked", parking), "parked")
        return planned - left + engine.execute(statements.update(change.table, new, _IS_MOVED_ROW, parked))

    def _placeholders(
        self, columns: list[Column], new: dict[str, exp.Column], moves: Expr
    ) -> Iterator[tuple[str, Expr]]:
        """For each column, a value that no other row has or will have."""
        unique = {name: facts for name, *facts in self.database.about(self.table.name, _UNIQUE_COLUMNS)}
        for col in columns:
            may_be_null, may_be_made_up = unique.get(col.name, (False, False))
            old = column(col.name, "t")
            value: Expr = exp.null() if may_be_null else old
            if may_be_made_up and col.kind is Kind.TEXT:
                value = sql("left(md5(CAST(random() AS TEXT)), 12) || $old", old=old)
            elif may_be_made_up and col.kind is Kind.UUID:
                value = call("gen_random_uuid")
            elif may_be_made_up and col.kind in (*NUMBERS, Kind.DATE, Kind.TIMESTAMP, Kind.INSTANT):
                template = "greatest((SELECT max($col) FROM $table), (SELECT max($new) FROM $moves AS b)) + b.number"
                template += "" if col.kind in NUMBERS else " * INTERVAL 1 DAY"
                value = sql(template, col=col.ref, table=self.table.name, new=new[col.name], moves=moves)
            same = self.engine.dialect.same(*(self.engine.dialect.comparable(v, col) for v in (old, new[col.name])))
            yield (
                col.name,
                sql("CASE WHEN $same THEN $old ELSE $value END", same=same, old=old, value=cast(value, col.native)),
            )


def command(verb: str, rest: str) -> Expr:
    """For syntax that SQLGlot has no tree for. Every name and value in `rest` is already rendered."""
    return exp.Command(this=verb, expression=rest)
