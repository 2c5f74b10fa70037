"""Rows that refer to a dropped row through a foreign key."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from sqlglot import exp

from onerow.backends.base import ForeignKey, UniqueKey
from onerow.backends.table import Table
from onerow.core.errors import InputError, counted, listed
from onerow.incremental.undo.log import editor_of
from onerow.incremental.undo.targets import table_beside
from onerow.ranking.evidence import key_text
from onerow.ranking.groups import Materialize
from onerow.ranking.result import Ranking
from onerow.rules.survivorship import new_name, successions
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, alias, all_of, any_of, column, sql, union_all


@dataclass(frozen=True)
class Children:
    """The rows of one table that refer to dropped rows: marked, and carrying their survivors' keys."""

    table: Table
    columns: tuple[Column, ...]
    rows: Expr
    count: int

    def refusal(self, parent: Table) -> InputError:
        return InputError(
            f"{parent.label}: {counted(self.count, 'row')} of {self.table.name.name} "
            f"({listed(col.name for col in self.columns)}) would refer to a removed row. "
            "Add --repoint to move them to the survivor."
        )

    def require_movable(self) -> None:
        table, name = self.table, self.table.name.name
        emptied = any_of(
            sql("$new IS NULL AND $old IS NOT NULL", new=column(new_name(index)), old=col.ref)
            for index, col in enumerate(self.columns)
        )
        if table.engine.count(sql("SELECT 1 FROM $rows AS r WHERE $emptied", rows=self.rows, emptied=emptied)):
            raise InputError(f"{table.label}: a survivor has NULL in the column that {name} refers to. Fill it in.")
        if not (editor_of(table).row_id() or table.database.primary_key(table.name)):
            raise InputError(f"{table.label}: undo could not tell its rows apart. Give {name} a primary key.")
        for key in table.database.foreign_keys(table.name) if table.database.capabilities.constraints_lag else ():
            if self._are_referred_to(key):
                raise InputError(
                    f"{table.label}: {key.child[1]} refers to rows that --repoint would move, and this engine cannot "
                    f"update those. Recreate {key.child[1]} without that foreign key, or use -o and --map."
                )
        for unique in table.database.unique_keys(table.name):
            if values := self._collision(unique):
                raise InputError(
                    f"{table.label}: --repoint would give two rows the same {values}, which {unique.name} keeps "
                    f"unique. Nothing was written. Delete or change one row of each such pair in {name} first."
                )

    def _collision(self, key: UniqueKey) -> str | None:
        """A value that would repeat in a unique key once the rows have moved."""
        engine, schema = self.table.engine, self.table.schema
        definition = " ".join(part.sql() for part in [*key.parts, all_of([key.where])])
        if not any(col.name in definition.replace('""', '"') for col in self.columns):
            return None
        new = {col: alias(column(new_name(index)), col.name) for index, col in enumerate(self.columns)}
        moved = sql("SELECT $values FROM $rows AS m", values=[new.get(col, col.ref) for col in schema], rows=self.rows)
        template = "SELECT $values FROM $table AS t WHERE NOT EXISTS (SELECT 1 FROM $rows AS b WHERE $same)"
        others = sql(
            template, values=schema.refs, table=self.table.name, rows=self.rows, same=editor_of(self.table).is_row()
        )
        not_null = [] if key.nulls_equal else [sql("$part IS NOT NULL", part=exp.paren(part)) for part in key.parts]
        query = sql(
            "SELECT $parts FROM $rows AS r WHERE $covered GROUP BY $parts HAVING count(*) > 1 LIMIT 1",
            parts=key.parts,
            rows=union_all([moved, others]),
            covered=all_of([key.where, *not_null]),
        )
        return next(map(key_text, engine.fetch(query)), None)

    def _are_referred_to(self, key: ForeignKey) -> bool:
        pairs = zip(key.columns, key.referred, strict=True)
        same = all_of(sql("$one = $other", one=column(one, "g"), other=column(other, "c")) for one, other in pairs)
        template = "SELECT 1 FROM $rows AS c JOIN $grandchildren AS g ON $same LIMIT 1"
        grandchildren = table_beside(self.table, key.child).name
        return bool(self.table.engine.fetch(sql(template, rows=self.rows, grandchildren=grandchildren, same=same)))


def children_of(parent: Table, ranking: Ranking, materialize: Materialize, *, lock: bool) -> Iterator[Children]:
    for path, keys in groupby(parent.database.foreign_keys(parent.name), lambda key: key.child):
        child = table_beside(parent, path)
        if lock:  # or a child that arrives meanwhile could be deleted by a cascade
            parent.database.lock(child.stored)
        if parent.database.hides_rows(child.name):
            raise InputError(
                f"{parent.label}: {child.name.name} refers to it, and row-level security hides some of its rows. "
                "Connect as a role that sees them all."
            )
        columns, query = _referring(child, list(keys), ranking)
        rows = materialize(query, "children")
        if count := parent.engine.count(rows):
            yield Children(child, columns, rows, count)


def _referring(child: Table, keys: list[ForeignKey], ranking: Ranking) -> tuple[tuple[Column, ...], Expr]:
    joins, hits = [], []
    values: dict[Column, Expr] = {}
    for number, key in enumerate(keys):
        name = f"s{number}"
        referred = ranking.source.schema.pick(key.referred, "a foreign key")
        moves = successions(ranking.candidates, ranking.rule, referred, blanks=ranking.blanks)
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
    new = [alias(value, new_name(index)) for index, value in enumerate(values.values())]
    query = sql(
        "SELECT c.*, $new FROM $rows AS c WHERE $hit", new=new, rows=editor_of(child).marked(), hit=any_of(hits)
    )
    query.set("joins", joins)
    return tuple(values), query
