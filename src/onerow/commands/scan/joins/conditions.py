"""Conditions that a join may have left out. Names and types only suggest them; the data decides."""

from collections.abc import Iterator, Sequence
from itertools import product

from sqlglot import exp

from onerow.commands.scan.joins.block import ref
from onerow.commands.scan.joins.measures import METADATA, UNCOMPARABLE, has_word
from onerow.commands.scan.joins.selects import operands
from onerow.profiling.names import ADDITIVE, Hint, hint_of
from onerow.sqlgen.schema import MOMENTS, Column, Kind
from onerow.sqlgen.trees import Expr, all_of, sql

Side = Sequence[tuple[str, Column]]  # columns, each with its relation's alias


def equalities(ours: Side, theirs: Side) -> Iterator[Expr]:
    """Columns of the same name come first, alone and then together."""
    pairs = [(left, right) for left, right in product(ours, theirs) if _may_join(left[1], right[1])]
    namesakes = [_equal(left, right) for left, right in pairs if left[1].name == right[1].name]
    yield from namesakes
    if len(namesakes) > 1:
        yield all_of(namesakes)
    yield from (_equal(left, right) for left, right in pairs if left[1].name != right[1].name)


def ranges(ours: Side, theirs: Side) -> Iterator[Expr]:
    def moments(side: Side, hints: Sequence[Hint | None]) -> list[Expr]:
        return [ref(table, col.name) for table, col in side if col.kind in MOMENTS and hint_of(col.name) in hints]

    days = moments(theirs, [None, *(hint for hint in Hint if hint not in METADATA)])
    for start, end, day in product(moments(ours, [Hint.START]), moments(ours, [Hint.END]), days):
        for before in (day < end, day <= end):
            yield sql("$day >= $start AND ($before OR $end IS NULL)", day=day, start=start, before=before, end=end)


def flags(ours: Side) -> Iterator[Expr]:
    for table, col in ours:
        flag = ref(table, col.name)
        if has_word(col.name, "current|latest|primary|default|active") and col.kind in (Kind.BOOLEAN, Kind.INTEGER):
            yield flag if col.kind is Kind.BOOLEAN else flag.eq(1)
        elif has_word(col.name, "deleted|archived"):
            if col.kind in MOMENTS:
                yield sql("$flag IS NULL", flag=flag)
            elif col.kind in (Kind.BOOLEAN, Kind.INTEGER):
                is_unset = "NOT coalesce($flag, FALSE)" if col.kind is Kind.BOOLEAN else "coalesce($flag, 0) = 0"
                yield sql(is_unset, flag=flag)


def add_condition(select: exp.Select, condition: Expr) -> None:
    """To the ON of the first join that sees all its tables, or else to WHERE."""
    last = [operand for label, operand in operands(select).items() if label in tables_in(condition)][-1]
    if isinstance(last.parent, exp.Join) and last.parent.args.get("on"):
        last.parent.on(condition.copy(), copy=False)
    else:
        select.where(condition.copy(), copy=False)


def tables_in(value: Expr) -> set[str]:
    return {reference.table for reference in value.find_all(exp.Column)}


def _may_join(ours: Column, theirs: Column) -> bool:
    if {hint_of(ours.name), hint_of(theirs.name)} & {*ADDITIVE, Hint.UPDATE, Hint.TOOL_FIELD}:
        return False
    if {ours.kind, theirs.kind} <= MOMENTS:
        return True
    short, long = sorted((ours.name.lower(), theirs.name.lower()), key=len)
    is_named_alike = short == long or (short != "id" and (long.endswith(f"_{short}") or long.startswith(f"{short}_")))
    return ours.kind is theirs.kind and ours.kind not in UNCOMPARABLE and is_named_alike


def _equal(*sides: tuple[str, Column]) -> Expr:
    left, right = (ref(table, col.name) for table, col in sides)
    if len({col.kind for _, col in sides}) == 1:
        return left.eq(right)
    return sql("CAST($left AS DATE) = CAST($right AS DATE)", left=left, right=right)
