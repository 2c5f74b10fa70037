"""Rows that refer to a dropped row through a foreign key."""

from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import groupby

from sqlglot import exp

from onerow.backends.base import ForeignKey
from onerow.backends.table import Table
from onerow.commands.dedupe.in_place.constraints import NUMBER, Edited
from onerow.commands.dedupe.request import DedupeOptions
from onerow.core.errors import InputError, counted, listed
from onerow.core.options import writes
from onerow.incremental.undo.log import UndoLog, editor_of
from onerow.incremental.undo.targets import table_beside
from onerow.ranking.evidence import key_text
from onerow.ranking.groups import Materialize
from onerow.ranking.result import Ranking
from onerow.rules.relations import all_equal, anti_join, any_row, over, select, semi_join, where
from onerow.rules.survivorship import Merge, new_name, successions
from onerow.sqlgen.changes import Delete
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, alias, all_of, any_of, cast, column, sql


@dataclass(frozen=True)
class Children:
    """The rows of one table that refer to dropped rows. Each is moved, or deleted if it would become a copy."""

    keys: list[ForeignKey]
    moved: Edited
    copies: Expr | None = None
    copy_count: int = 0

    def write(self, undo_log: UndoLog) -> None:
        moved, table = self.moved, self.moved.table
        if self.copies is not None:
            undo_log.back_up(self.copies, self.copy_count, None, table, self.keys)
            undo_log.plan.changes.rows.append(
                Delete(table.name, editor_of(table).is_row(), self.copies, self.copy_count)
            )
            undo_log.counts["merged_children"] += self.copy_count
        if moved.count:
            undo_log.edit(table, moved.rows, moved.count, moved.columns, self.keys)
            undo_log.counts["repointed"] += moved.count


def children_of(
    parent: Table, keys: list[ForeignKey], ranking: Ranking, materialize: Materialize, options: DedupeOptions
) -> list[Children]:
    """Refuses rows that may not be moved, or cannot be."""
    child_tables, declared = [], parent.database.foreign_keys(parent.name)
    for path, group in groupby(keys, lambda key: key.child):
        child, own_keys = table_beside(parent, path), list(group)
        if writes(options):  # or a child that arrives meanwhile could be deleted by a cascade
            parent.database.lock(child.stored)
        if parent.database.hides_rows(child.name):
            raise InputError(
                f"{parent.label}: {child.name.name} refers to it, and row-level security hides some of its rows. "
                "Connect as a role that sees them all."
            )
        for key in (key for key in own_keys if key not in declared):
            _require_unambiguous(parent, child, key, ranking)
        columns, query = _referring(child, own_keys, ranking)
        if not (referring := Edited(child, columns, materialize(query, "children"))).count:
            continue
        if not options.get("repoint"):
            raise InputError(
                f"{parent.label}: {counted(referring.count, 'row')} of {child.name.name} "
                f"({listed(col.name for col in columns)}) would refer to a removed row. "
                "Add --repoint to move them to the survivor."
            )
        if child.is_same(parent) and not parent.engine.dialect.transactional_ddl:
            raise InputError(
                f"{parent.label}: it refers to itself, and this engine cannot repoint and then clean one table in one "
                "transaction. Write a copy with -o and --map."
            )
        if not options.get("no_backup"):
            parent.database.require_private_copies(child.name)
        _require_movable(referring)
        children = Children(own_keys, referring)
        if not child.is_same(parent):
            children = _without_copies(children, materialize)
        children.moved.require_valid("--repoint", deleted=children.copies)
        children.moved.require_unreferenced("--repoint", deleted=children.copies)
        child_tables.append(children)
    return child_tables


def self_references(parent: Table, keys: list[ForeignKey], ranking: Ranking, merge: Merge) -> int:
    """How many kept rows come to refer to themselves, by --repoint or by a value that they take from a duplicate."""
    total, schema = 0, parent.schema
    for key in (key for key in keys if key.child == (parent.name.db, parent.name.name)):
        pairs = list(zip(key.columns, key.referred, strict=True))
        survivors = merge.survivors(ranking.candidates, [*schema.refs], blanks=ranking.blanks)
        already = sql("coalesce($same, FALSE)", same=all_equal((column(one), column(other)) for one, other in pairs))
        rows = select(merge.values(schema), survivors, sql("NOT $already", already=already))
        was_duplicate = all_equal(
            (column(name, "t"), column(f"{age}_{index}", "b"))
            for index, pair in enumerate(pairs)
            for name, age in zip(pair, ("old", "new"), strict=True)
        )
        total += parent.engine.count(semi_join(rows, _moves(key, ranking), was_duplicate))
        total += parent.engine.count(where(rows, already))
        if parent.database.capabilities.constraints_lag and key in parent.database.foreign_keys(parent.name):
            _refuse_cycles(parent, key, ranking, merge)
    return total


def _refuse_cycles(parent: Table, key: ForeignKey, ranking: Ranking, merge: Merge) -> None:
    """Such an engine stores a row only after the row that it refers to."""
    engine, width = parent.engine, len(key.columns)
    rows = merge.query(ranking.source.rows(), parent.schema, blanks=ranking.blanks, ordered=False)
    links = engine.fetch(select(map(column, key.referred + key.columns), rows))
    moved = {move[:width]: move[width:] for move in engine.fetch(_moves(key, ranking))}
    try:
        TopologicalSorter({link[:width]: [moved.get(link[width:], link[width:])] for link in links}).prepare()
    except CycleError as cycle:
        raise InputError(
            f"{parent.label}: the row with {listed(key.referred)} {key_text(cycle.args[1][0])} would come to refer "
            f"to itself through {listed(key.columns)}, directly or by way of other rows, and this engine's foreign "
            "keys do not allow that. Nothing was written. Remove that reference first."
        ) from None


def _without_copies(children: Children, materialize: Materialize) -> Children:
    referring = children.moved
    if (query := referring.copies()) is None:
        return children
    numbers, is_copy = materialize(query, "copies"), column(NUMBER, "t").eq(column(NUMBER, "b"))
    if not (count := referring.table.engine.count(numbers)):
        return children
    moved = replace(referring, rows=anti_join(referring.rows, numbers, is_copy))
    return Children(children.keys, moved, semi_join(referring.rows, numbers, is_copy), count)


def _require_movable(referring: Edited) -> None:
    table, name = referring.table, referring.table.name.name
    emptied = any_of(
        sql("$new IS NULL AND $old IS NOT NULL", new=column(new_name(index)), old=col.ref)
        for index, col in enumerate(referring.columns)
    )
    if table.engine.fetch(any_row(referring.rows, emptied)):
        raise InputError(f"{table.label}: a survivor has NULL in the column that {name} refers to. Fill it in.")
    if not (editor_of(table).row_id() or table.database.primary_key(table.name)) and referring.has_lookalikes():
        raise InputError(
            f"{table.label}: some of its rows would be equal in every column, so undo could not tell them apart. "
            f"Remove its duplicates first, or give {name} a column with a different value in each row."
        )


def _require_unambiguous(parent: Table, child: Table, key: ForeignKey, ranking: Ranking) -> None:
    """Without a declared key, nothing keeps the ids unique, and a dropped row's id may be another customer's too."""
    template = """
        SELECT m.old_0 FROM (
            SELECT old_0, count(*) AS dropped, count(DISTINCT new_0) AS survivors FROM $moves AS s GROUP BY old_0) AS m
        JOIN (SELECT $id AS id, count(*) AS stored FROM $parent AS r GROUP BY $id) AS p ON p.id = m.old_0
        WHERE (survivors > 1 OR stored > dropped) AND EXISTS (SELECT 1 FROM $child AS c WHERE $refers = m.old_0)
          AND EXISTS (SELECT 1 FROM $moves AS s WHERE s.old_0 = m.old_0 AND s.new_0 <> s.old_0) LIMIT 1"""
    moves = successions(
        ranking.candidates, ranking.rule, parent.schema.pick(key.referred, "--id"), blanks=ranking.blanks
    )
    tables = {"moves": moves, "parent": parent.name, "child": child.name}
    query = sql(template, id=column(key.referred[0]), refers=column(key.columns[0], "c"), **tables)
    for value in parent.engine.fetch(query):
        raise InputError(
            f"{parent.label}: {key.referred[0]} {key_text(value)} belongs to rows that are not duplicates of each "
            f"other, so it is unclear which of them {child.name.name} refers to. Give those rows different ids first."
        )


def _moves(key: ForeignKey, ranking: Ranking) -> Expr:
    """Each value that a dropped row takes away, once, beside its survivor's."""
    referred, dialect = ranking.source.schema.pick(key.referred, "a foreign key"), ranking.source.dialect
    stays = all_of(dialect.same(column(f"old_{index}"), column(f"new_{index}")) for index in range(len(referred)))
    moves = successions(ranking.candidates, ranking.rule, referred, blanks=ranking.blanks)
    return sql("SELECT DISTINCT * FROM $moves AS m WHERE NOT $stays", moves=moves, stays=stays)


def _referring(child: Table, keys: list[ForeignKey], ranking: Ranking) -> tuple[tuple[Column, ...], Expr]:
    """The columns that refer, and the rows that must move: marked, numbered, and carrying their survivors' keys."""
    joins, hits = [], []
    values: dict[Column, Expr] = {}
    for number, key in enumerate(keys):
        name, moves = f"s{number}", _moves(key, ranking)
        hits.append(sql("$old IS NOT NULL", old=column("old_0", name)))
        same = []
        for index, col in enumerate(child.schema.pick(key.columns, "a foreign key")):
            stored = column(col.name, "c")
            same.append(sql("$stored = $old", stored=stored, old=column(f"old_{index}", name)))
            values[col] = sql(
                "CASE WHEN $hit THEN $new ELSE $otherwise END",
                hit=hits[-1],
                new=column(f"new_{index}", name),
                otherwise=values.get(col, stored),
            )
        joins.append(
            exp.Join(this=exp.Subquery(this=moves, alias=exp.to_identifier(name)), on=all_of(same), side="LEFT")
        )
    # The cast lets a dry run meet an id that is too large for the column.
    typed = [cast(value, col.native) if col.kind is Kind.INTEGER else value for col, value in values.items()]
    editor = editor_of(child)
    new = [alias(value, new_name(index)) for index, value in enumerate(typed)]
    new.append(alias(over("row_number()", [], editor.marks("c")), NUMBER))
    query = sql("SELECT c.*, $new FROM $rows AS c WHERE $hit", new=new, rows=editor.marked(), hit=any_of(hits))
    query.set("joins", joins)
    return tuple(values), query
