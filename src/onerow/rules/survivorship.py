"""Survivorship: what a kept row takes from its duplicates, and which kept row replaces each dropped one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from onerow.core.errors import InputError
from onerow.core.options import Names
from onerow.rules.classify import Rule, classify, with_outcome
from onerow.rules.combining import Extreme, Sum, parse_combine
from onerow.rules.identity import TEXTUAL
from onerow.rules.relations import is_null, running, with_columns
from onerow.rules.source import SourceFacts
from onerow.sqlgen.schema import Column, Kind, Schema
from onerow.sqlgen.trees import POSITION, Expr, alias, column, sorted_by, sql

_GROUP = "_onerow_group"


def new_name(index: int) -> str:
    """The helper column that holds the new value of the nth changed column."""
    return f"_onerow_new_{index}"


def kept_columns(schema: Schema, drop: Names | None) -> Schema:
    kept = schema.without(schema.matching(drop, "--drop"))
    if not kept.columns:
        raise InputError(f"{schema.label}: --drop leaves no column. Drop fewer.")
    return kept


def is_list(col: Column) -> bool:
    return col.native.endswith("[]") or col.native.startswith("array<")


@dataclass(frozen=True)
class Merge:
    """A rule with its --fill, --combine and --collect columns."""

    rule: Rule
    fill: tuple[Column, ...] = ()
    collect: tuple[Column, ...] = ()
    combine: tuple[Extreme | Sum, ...] = ()
    as_positions: tuple[str, ...] = ()  # `taken` columns that give the position of the value's row, not the value

    @classmethod
    def of(
        cls, source: SourceFacts, rule: Rule, fill: Names | None, collect: Names | None, combine: Names | None
    ) -> "Merge":
        schema, identity = source.schema, rule.identity
        filled, collected = schema.matching(fill, "--fill"), schema.matching(collect, "--collect")
        if both := [col.name for col in collected if col in filled or col in identity.key]:
            raise InputError(f"--collect {both[0]}: that column is also in --key or --fill. Name it once.")
        merge = cls(rule, (), collected, parse_combine(source, combine))
        named = [*identity.key, *collected, *(combined.column for combined in merge.combine)]
        if both := [col.name for col in merge.columns if named.count(col) > 1]:
            raise InputError(
                f"--combine {both[0]}: that column is also in a key, --collect or --combine. Name it once."
            )
        # Parts from two rows would make a key that neither had, and that may be someone else's.
        if mixed := [col.name for link in identity.links for col in link.key if len(link.key) > 1 and col in filled]:
            raise InputError(f"--fill {mixed[0]}: with --or-key, a part of a compound key cannot be filled. Drop it.")
        # One key's parts are already equal, and filling a blank one would change which thing the row is.
        settled = merge.columns + (() if identity.links else identity.key)
        return replace(merge, fill=tuple(col for col in filled if col not in settled))

    @property
    def columns(self) -> tuple[Column, ...]:
        return (*self.fill, *(combined.column for combined in self.combine), *self.collect)

    @property
    def taken(self) -> tuple[Column, ...]:
        """The columns whose new value is one row's value, as it stands."""
        return (*self.fill, *(combined.column for combined in self.combine if isinstance(combined, Extreme)))

    def schema(self, schema: Schema) -> Schema:
        lists = {col: Column(col.name, Kind.NESTED, col.native + "[]") for col in self.collect if not is_list(col)}
        return Schema((lists.get(col, col) for col in schema), schema.label)

    def values(self, schema: Schema) -> list[Expr]:
        """The schema's columns from `survivors`, with the new values in place of the old."""
        new = {col.name: alias(column(new_name(index)), col.name) for index, col in enumerate(self.columns)}
        return [new.get(col.name, col.ref) for col in schema]

    def survivors(self, rows: Expr, carried: list[Expr], *, blanks: bool) -> Expr:
        """The `carried` columns of the kept rows, and a new value for each of `columns`."""
        rows, groups = self.rule.prepared(rows, blanks=blanks), self.rule.groups(blanks=blanks)
        if self.fill or self.combine:  # worked out once, and not again in each column's window
            parts = {f"{_GROUP}_{index}": part for index, part in enumerate(groups)}
            rows, groups = with_columns(rows, parts), [*map(column, parts)]
        values = [self._filled(col, groups) for col in self.fill]
        values += [self._combined(combined, groups) for combined in self.combine]
        if self.collect:
            rows = self._with_lists(rows, groups)
            values += [column(f"_onerow_list_{index}") for index in range(len(self.collect))]
        new = [alias(value, new_name(index)) for index, value in enumerate(values)]
        classified = classify(rows, self.rule, carried + new, blanks=blanks, ties=False, prepared=True)
        return with_outcome(classified, carried + [column(value.alias) for value in new], kept=True)

    def query(self, rows: Expr, schema: Schema, *, blanks: bool, ordered: bool) -> Expr:
        """The kept rows, merged, as one query that needs no temporary table."""
        position: list[Expr] = [column(POSITION)] if ordered else []
        rows = self.survivors(rows, [*schema.refs, *position], blanks=blanks)
        template = "SELECT $values FROM $rows AS s ORDER BY $order"
        return sql(template, values=self.values(schema), rows=rows, order=position)

    def view_query(self, rows: Expr, schema: Schema) -> Expr:
        """`query` for a view, whose future rows may have blank keys, and whose filters should prune partitions."""
        rule, identity = self.rule, self.rule.identity
        if not (rule.window or identity.blank_keys == "merge" or identity.normalize):
            # An engine moves a filter below a window only for columns that appear bare in its PARTITION BY.
            rule = replace(rule, scope=tuple(part.ref for part in identity.columns if part.kind is Kind.TEXT))
        return replace(self, rule=rule).query(rows, schema, blanks=True, ordered=False)

    def _filled(self, col: Column, groups: list[Expr]) -> Expr:
        terms = self.rule.order.terms + self.rule.order.tiebreak
        # Where the oldest row is kept, the newest is at the other end.
        newest = [sorted_by(term.value, descending=term.highest_wins == terms[0].highest_wins) for term in terms]
        best, own = self._first_value(col, groups, newest), self._taken(col)
        return sql(
            "CASE WHEN $blank THEN coalesce($best, $own) ELSE $own END", blank=self._is_blank(col), best=best, own=own
        )

    def _combined(self, combined: Extreme | Sum, groups: list[Expr]) -> Expr:
        col, order = combined.column, combined.order if isinstance(combined, Extreme) else ()
        best = self._first_value(col, groups, [*order, *self.rule.order.ranking()])
        value = sql("coalesce($best, $own)", best=best, own=self._taken(col))
        return combined.value(groups, value) if isinstance(combined, Sum) else value

    def _first_value(self, col: Column, groups: list[Expr], order: list[Expr]) -> Expr:
        """The group's first value that is not blank, or else NULL."""
        blank = self._is_blank(col)
        blanks_last = sorted_by(sql("CASE WHEN $blank THEN 1 ELSE 0 END", blank=blank), descending=False)
        value = sql("CASE WHEN NOT $blank THEN $value END", blank=blank, value=self._taken(col))
        return running("first_value($value)", groups, [blanks_last, *order], value=value)

    def _taken(self, col: Column) -> Expr:
        return column(POSITION) if col.name in self.as_positions else col.ref

    def _is_blank(self, col: Column) -> Expr:
        identity = self.rule.identity
        return identity.has_no_value(col) if col.kind in TEXTUAL or col in identity.key else is_null(col.ref)

    def _with_lists(self, rows: Expr, groups: list[Expr]) -> Expr:
        # PostgreSQL has no DISTINCT in a window, so the lists are grouped apart and joined on a number.
        order = [sorted_by(part, descending=False) for part in groups]
        rows = numbered = with_columns(rows, {_GROUP: sql("dense_rank() OVER (ORDER BY $order)", order=order)})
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
    for index, col in enumerate(columns):
        values.append(alias(running("first_value($value)", groups, best, value=col.ref), f"new_{index}"))
    classified = classify(rows, rule, values, blanks=blanks, ties=False)
    return with_outcome(classified, [column(value.alias) for value in values], kept=False)
