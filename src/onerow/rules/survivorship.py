"""What a survivor takes from the rows that it beat, and which survivor each of those gave way to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from onerow.core.errors import InputError
from onerow.core.options import Names
from onerow.rules.classify import Rule, classify, with_outcome
from onerow.sqlgen.schema import Column, Kind, Schema
from onerow.sqlgen.trees import Expr, alias, column, sorted_by, sql

_GROUP = "_onerow_group"


def new_name(index: int) -> str:
    """The helper column that holds the new value of the nth changed column."""
    return f"_onerow_new_{index}"


def is_list(col: Column) -> bool:
    return col.native.endswith("[]") or col.native.startswith("array<")


@dataclass(frozen=True)
class Merge:
    rule: Rule
    fill: tuple[Column, ...]
    collect: tuple[Column, ...]

    @classmethod
    def of(cls, schema: Schema, rule: Rule, fill: Names | None, collect: Names | None) -> "Merge":
        key = rule.identity.key
        merge = cls(rule, schema.matching(fill, "--fill"), schema.matching(collect, "--collect"))
        if both := [found.name for found in merge.collect if found in merge.fill or found in key]:
            raise InputError(f"--collect {both[0]}: that column is also in --key or --fill. Name it once.")
        # A key's parts are already equal, and filling a blank one would change which thing the row is.
        return replace(merge, fill=tuple(found for found in merge.fill if found not in key))

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.fill + self.collect

    def schema(self, schema: Schema) -> Schema:
        lists = {col: Column(col.name, Kind.NESTED, col.native + "[]") for col in self.collect if not is_list(col)}
        return Schema((lists.get(col, col) for col in schema), schema.label)

    def values(self, schema: Schema) -> list[Expr]:
        """The schema's columns from `survivors`, with the new values in place of the old."""
        new = {found.name: alias(column(new_name(index)), found.name) for index, found in enumerate(self.columns)}
        return [new.get(col.name, col.ref) for col in schema]

    def survivors(self, rows: Expr, carried: list[Expr], *, blanks: bool) -> Expr:
        """The `carried` columns of the kept rows, and a new value for each of `columns`."""
        groups = self.rule.groups(blanks=blanks)
        values = [self._filled(found, groups) for found in self.fill]
        if self.collect:
            rows = self._with_lists(rows, groups)
            values += [column(f"_onerow_list_{index}") for index in range(len(self.collect))]
        new = [alias(value, new_name(index)) for index, value in enumerate(values)]
        classified = classify(rows, self.rule, carried + new, blanks=blanks, ties=False)
        return with_outcome(classified, carried + [column(value.alias) for value in new], kept=True)

    def _filled(self, col: Column, groups: list[Expr]) -> Expr:
        terms = self.rule.order.terms + self.rule.order.tiebreak
        # Where the oldest row is kept, the newest is at the other end.
        newest = [sorted_by(term.value, descending=term.highest_wins == terms[0].highest_wins) for term in terms]
        has_value = sorted_by(sql("CASE WHEN $value IS NULL THEN 1 ELSE 0 END", value=col.ref), descending=False)
        return sql("coalesce($value, $best)", value=col.ref, best=_first(col, groups, [has_value, *newest]))

    def _with_lists(self, rows: Expr, groups: list[Expr]) -> Expr:
        # PostgreSQL has no DISTINCT in a window, so the lists are grouped apart and joined on a number.
        order = [sorted_by(part, descending=False) for part in groups]
        number = alias(sql("dense_rank() OVER (ORDER BY $order)", order=order), _GROUP)
        rows = numbered = sql("SELECT *, $number FROM $rows AS r", number=number, rows=rows)
        dialect = self.rule.identity.dialect
        for index, col in enumerate(self.collect):
            rows = sql(
                """SELECT r.*, $collected FROM $rows AS r LEFT JOIN (
                       SELECT g, array_agg(item ORDER BY $exact) AS items
                       FROM (SELECT g, item, row_number() OVER (PARTITION BY g, $exact ORDER BY g) AS nth
                             FROM (SELECT $group AS g, $item AS item FROM $numbered AS n) AS i
                             WHERE item IS NOT NULL) AS d
                       WHERE nth = 1 GROUP BY g) AS l ON l.g = $group""",
                collected=alias(sql("l.items"), f"_onerow_list_{index}"),
                item=sql("unnest($value)", value=col.ref) if is_list(col) else col.ref,
                exact=dialect.sortable(column("item"), dialect.item_of(col) if is_list(col) else col),
                group=column(_GROUP),
                rows=rows,
                numbered=numbered,
            )
        return rows


def successions(rows: Expr, rule: Rule, columns: Sequence[Column], *, blanks: bool) -> Expr:
    """For each dropped row: its `columns` as old_0, old_1, ..., and its survivor's as new_0, new_1, ..."""
    groups, best = rule.groups(blanks=blanks), rule.order.ranking()
    values = [alias(col.ref, f"old_{index}") for index, col in enumerate(columns)]
    values += [alias(_first(found, groups, best), f"new_{index}") for index, found in enumerate(columns)]
    classified = classify(rows, rule, values, blanks=blanks, ties=False)
    return with_outcome(classified, [column(value.alias) for value in values], kept=False)


def _first(col: Column, groups: list[Expr], order: list[Expr]) -> Expr:
    template = "first_value($value) OVER (PARTITION BY $groups ORDER BY $order ROWS UNBOUNDED PRECEDING)"
    return sql(template, value=col.ref, groups=groups, order=order)
