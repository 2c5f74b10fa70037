"""The rows that differ between two sides, as one join for any engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from onerow.rules.fingerprint.primitives import chained
from onerow.rules.identity import Identity
from onerow.rules.relations import count_each, first_of
from onerow.sqlgen.dialect import Dialect
from onerow.sqlgen.schema import Column, Kind, folded
from onerow.sqlgen.trees import Expr, alias, all_of, any_of, column, sorted_by, sql

CHANGE, CHANGED_COLUMNS = "_change", "_changed_columns"
CHANGES = ("added", "removed", "changed")
_MARKS = "_onerow_marks"  # of a changed row: 1 or 0 for each compared column
_PRESENT = "_onerow_present"

Role: TypeAlias = Literal["key", "value", "ignored", "one_sided"]


@dataclass(frozen=True)
class Pair:
    """A column as each side has it. Where no key is given, every compared column has the key's role."""

    old: Column | None
    new: Column | None
    role: Role
    outputs: tuple[str, ...] = ()  # its names in the output: one for a key, else one for each side that has it

    @property
    def name(self) -> str:
        either = self.new or self.old
        assert either is not None
        return either.name


@dataclass(frozen=True)
class Side:
    """One row for each identity, with the identity's columns and with each pair's value as it was."""

    rows: Expr
    identity: Identity
    has_nulls: bool  # in what identifies a row
    originals: Mapping[int, str]  # the column that holds that value, by the pair's place


def with_outputs(pairs: Sequence[Pair]) -> list[Pair]:
    """Name the output's columns. A name that is taken gets an underscore."""
    taken = {CHANGE, CHANGED_COLUMNS}

    def claim(name: str) -> str:
        while folded(name) in taken:
            name += "_"
        taken.add(folded(name))
        return name

    def endings(pair: Pair) -> list[str]:
        sides = {"_old": pair.old, "_new": pair.new}
        return [""] if pair.role == "key" else [ending for ending, side in sides.items() if side]

    return [replace(pair, outputs=tuple(claim(pair.name + ending) for ending in endings(pair))) for pair in pairs]


def output_names(pairs: Sequence[Pair]) -> list[str]:
    return [CHANGE, CHANGED_COLUMNS, *(name for pair in pairs for name in pair.outputs)]


def differences(old: Side, new: Side, pairs: Sequence[Pair], *, blanks: bool) -> Expr:
    """The added, removed and changed rows, for `totals` and `listing`."""
    dialect = new.identity.dialect
    # Lists and structs can hold a NULL anywhere.
    nulls = (old.has_nulls and new.has_nulls) or any(part.kind is Kind.NESTED for part in new.identity.columns)
    parts = zip(old.identity.parts("o", blanks=blanks), new.identity.parts("n", blanks=blanks), strict=True)
    contents = zip(old.identity.contents("o"), new.identity.contents("n"), strict=True) if new.identity.key else ()
    differs = [sql("NOT $same", same=dialect.same(before, after)) for before, after in contents]
    presence = {"was": column(_PRESENT, "o"), "now": column(_PRESENT, "n")}
    change = sql("CASE WHEN $was IS NULL THEN 'added' WHEN $now IS NULL THEN 'removed' ELSE 'changed' END", **presence)
    marks = chained("", *(sql("CASE WHEN $differs THEN '1' ELSE '0' END", differs=one) for one in differs))
    values = [
        alias(change, CHANGE),
        alias(sql("CASE WHEN $was AND $now THEN $marks END", marks=marks, **presence), _MARKS),
    ]
    for index, pair in enumerate(pairs):
        originals = old.originals.get(index), new.originals.get(index)
        values += map(alias, _output_values(pair, originals, dialect), pair.outputs)
    return sql(
        """SELECT $values FROM (SELECT *, $present FROM $old AS r) AS o
           FULL JOIN (SELECT *, $present FROM $new AS r) AS n ON $matches
           WHERE $was IS NULL OR $now IS NULL OR $differs""",
        values=values,
        present=alias(True, _PRESENT),
        old=old.rows,
        new=new.rows,
        matches=all_of(dialect.joins(before, after, nulls=nulls) for before, after in parts),
        differs=any_of(differs),
        **presence,
    )


def totals(differing: Expr, pairs: Sequence[Pair]) -> Expr:
    """The rows of each of CHANGES, and then the changed rows of each compared column."""
    conditions = [sql("$column = $change", column=column(CHANGE), change=change) for change in CHANGES]
    return count_each(differing, [*conditions, *marked(pairs).values()])


def listing(differing: Expr, pairs: Sequence[Pair], columns: Sequence[Column], dialect: Dialect) -> Expr:
    """The output, in the order of its key. `columns` are those of `differing`."""
    names = [first_of([(met, "," + name)], "") for name, met in marked(pairs).items()]
    changed = alias(sql("nullif(substr($names, 2), '')", names=chained("", *names)), CHANGED_COLUMNS)
    return sql(
        "SELECT $values FROM $rows AS d ORDER BY $order",
        values=[changed if name == CHANGED_COLUMNS else column(name) for name in output_names(pairs)],
        rows=differing,
        order=key_order(pairs, columns, dialect),
    )


def key_order(pairs: Sequence[Pair], columns: Sequence[Column], dialect: Dialect) -> list[Expr]:
    """ORDER BY terms for the rows of `differences`, known as `d`. Blank keys repeat, so other columns follow."""
    keys = {pair.outputs[0] for pair in pairs if pair.role == "key"}
    ordered = sorted(columns, key=lambda col: col.name not in keys)
    return [sorted_by(dialect.sortable(column(col.name, "d"), col), descending=False) for col in ordered]


def marked(pairs: Sequence[Pair]) -> dict[str, Expr]:
    """For each compared column, whether it changed in a row of `differences`."""
    compared = enumerate((pair.name for pair in pairs if pair.role == "value"), start=1)
    return {name: sql("substr($marks, $place, 1) = '1'", marks=column(_MARKS), place=place) for place, name in compared}


def _output_values(pair: Pair, names: tuple[str | None, str | None], dialect: Dialect) -> list[Expr]:
    each = zip("on", (pair.old, pair.new), names, strict=True)
    sides = [(col.typed(column(name, side)), col) for side, col, name in each if col and name]
    if pair.role != "key":
        return [value for value, _ in sides]
    (before, was), (after, now) = sides
    if was.native != now.native and not was.kind is now.kind is Kind.INTEGER:
        return [sql("coalesce($after, $before)", after=dialect.text(after), before=dialect.text(before))]
    return [sql("coalesce($after, $before)", after=after, before=before)]
