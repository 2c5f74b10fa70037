"""Checks new values against a table's constraints before any is written, so that a dry run is refused too."""

from dataclasses import dataclass
from functools import cached_property

from sqlglot import exp

from onerow.backends.base import UniqueKey
from onerow.backends.table import Table
from onerow.core.errors import InputError, listed
from onerow.incremental.undo.log import editor_of
from onerow.incremental.undo.targets import table_beside
from onerow.ranking.evidence import key_text
from onerow.rules.relations import all_equal, any_row, negated, over, select, semi_join, with_columns
from onerow.rules.survivorship import new_name
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, alias, all_of, any_of, cast, column, sorted_by, sql, union_all

NUMBER = "_onerow_number"


@dataclass(frozen=True)
class Edited:
    """Stored rows, marked, that carry a new value for each of `columns`."""

    table: Table
    columns: tuple[Column, ...]
    rows: Expr

    @cached_property
    def count(self) -> int:
        return self.table.engine.count(self.rows)

    def copies(self) -> Expr | None:
        """The NUMBER of each row that would equal another in every column, where a unique key forbids that."""
        if not self._unique_keys:
            return None
        editor, dialect = editor_of(self.table), self.table.engine.dialect
        same = (dialect.joins(column(col.name, "t"), new, nulls=True) for col, new in self._new("b").items())
        unchanged = with_columns(semi_join(self._others(self.rows), self.rows, all_of(same)), {NUMBER: 0})
        rows = union_all([self._after(column(NUMBER)), unchanged])
        values = [dialect.comparable(col.ref, col) for col in editor.settable]
        place = over("row_number()", values, [sorted_by(column(NUMBER), descending=False)])
        ranked = select({NUMBER: column(NUMBER), "place": place}, rows, any_of(map(_covers, self._unique_keys)))
        return select([column(NUMBER)], ranked, sql("place > 1"))

    def has_lookalikes(self) -> bool:
        """Whether one of the rows would come to equal another row of the table."""
        editor = editor_of(self.table)
        rows = union_all([self._after(column(NUMBER)), with_columns(self._others(self.rows), {NUMBER: 0})])
        values = [editor.dialect.comparable(col.ref, col) for col in editor.settable]
        counted = select({NUMBER: column(NUMBER), "equals": over("count(*)", values)}, rows)
        query = any_row(counted, sql("$number > 0 AND $equals > 1", number=column(NUMBER), equals=column("equals")))
        return bool(self.table.engine.fetch(query))

    def require_valid(self, cause: str, *, deleted: Expr | None = None) -> None:
        """`deleted` are marked rows that will be gone by then."""
        table, engine = self.table, self.table.engine
        if not table.database.capabilities.unique_indexes:  # such an engine enforces no constraint
            return
        table.database.require_editable(table, [col.name for col in self.columns])
        self._require_fitting(cause)
        for key in self._unique_keys:
            rows = union_all([self._after(), self._others(self.rows, deleted)])
            template = "SELECT $parts FROM $rows AS r WHERE $covered GROUP BY $parts HAVING count(*) > 1 LIMIT 1"
            for values in engine.fetch(sql(template, parts=key.parts, rows=rows, covered=_covers(key))):
                raise InputError(
                    f"{table.label}: {cause} would give two different rows the same {key_text(values)}, which "
                    f"{key.name} keeps unique. Nothing was written. Delete or change one row of each such pair first."
                )
        for check in table.database.checks(table.name):
            if engine.fetch(any_row(self._after(), negated(exp.paren(exp.var(check))))):
                raise InputError(
                    f"{table.label}: {cause} would break CHECK {check}. Nothing was written. "
                    "Change or delete the rows that would break it first."
                )

    def require_unreferenced(self, cause: str, *, deleted: Expr | None = None) -> None:
        """Refuse to take away a value that other rows refer to, unless the engine gives them the new one."""
        table, new = self.table, self._new("t")
        for key in table.database.foreign_keys(table.name):
            changed = [col for col in new if col.name in key.referred]
            child = table_beside(table, key.child)
            pairs = zip(key.referred, key.columns, strict=True)
            refers = all_equal((column(one, "t"), column(other, "b")) for one, other in pairs)
            differs = any_of(sql("$old <> $new", old=column(col.name, "t"), new=new[col]) for col in changed)
            losing = (
                []
                if key.cascades_updates or not changed
                else [semi_join(self.rows, child.name, all_of([refers, differs]))]
            )
            if deleted is not None:
                losing.append(semi_join(deleted, child.name, refers))
            if any(table.engine.fetch(any_row(rows)) for rows in losing):
                raise InputError(
                    f"{table.label}: {cause} would change its {listed(key.referred)}, to which rows of {key.child[1]} "
                    "refer. Nothing was written. Move those rows first, or write a copy with -o and --map."
                )

    def _require_fitting(self, cause: str) -> None:
        table = self.table
        for col, new in self._new().items():
            if col.kind is Kind.TEXT and table.engine.dialect.without_limits(col.native) != col.native:
                is_cut = sql("$stored <> $new", stored=cast(new, col.native), new=new)
                for value in table.engine.fetch(select([new], self.rows, is_cut).limit(1)):  # type: ignore[attr-defined]
                    raise InputError(
                        f"{table.label}: {cause} would give {col.name} the value {key_text(value)}, which {col.native} "
                        "cannot hold. Nothing was written. Widen the column."
                    )

    @cached_property
    def _unique_keys(self) -> list[UniqueKey]:
        """Those that may involve the changed columns."""

        def is_involved(key: UniqueKey) -> bool:
            definition = " ".join(part.sql() for part in [*key.parts, all_of([key.where])])
            return any(col.name.lower() in definition.lower().replace('""', '"') for col in self.columns)

        return [*filter(is_involved, self.table.database.unique_keys(self.table.name))]

    def _new(self, side: str | None = None) -> dict[Column, Expr]:
        return {col: column(new_name(index), side) for index, col in enumerate(self.columns)}

    def _after(self, *carried: Expr) -> Expr:
        """The rows as they will be."""
        new = self._new()
        return select([*(alias(new.get(col, col.ref), col.name) for col in self.table.schema), *carried], self.rows)

    def _others(self, *changing: Expr | None) -> Expr:
        """The table's rows, less these marked ones."""
        is_row = editor_of(self.table).is_row()
        template = "NOT EXISTS (SELECT 1 FROM $rows AS b WHERE $is_row)"
        stays = all_of(sql(template, rows=rows, is_row=is_row) for rows in changing if rows is not None)
        template = "SELECT $columns FROM $table AS t WHERE $stays"
        return sql(template, columns=self.table.schema.refs, table=self.table.name, stays=stays)


def _covers(key: UniqueKey) -> Expr:
    not_null = [] if key.nulls_equal else [sql("$part IS NOT NULL", part=exp.paren(part)) for part in key.parts]
    return all_of([key.where, *not_null])
