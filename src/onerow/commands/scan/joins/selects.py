"""The parts of a qualified SELECT."""

from collections.abc import Collection, Iterator
from itertools import count

from sqlglot import exp
from sqlglot.optimizer.scope import find_all_in_scope

from onerow.commands.scan.joins.catalog import NotFollowedError
from onerow.sqlgen.trees import Expr


def arms(query: Expr) -> list[exp.Select]:
    """The SELECTs of a set operation, or the one SELECT."""
    query = query.unnest()
    if isinstance(query, exp.SetOperation):
        return arms(query.this) + arms(query.expression)
    if not isinstance(query, exp.Select):
        raise NotFollowedError(f"it combines rows with {query.key.upper()}")
    return [query]


def unused(wanted: str, taken: Collection[str]) -> str:
    labels = (f"{wanted}_{number}" if number > 1 else wanted for number in count(1))
    return next(label for label in labels if label.lower() not in map(str.lower, taken))


def operands(select: exp.Select) -> dict[str, Expr]:
    """What FROM and its joins read, by alias and in order. The far side of a semi-join adds no rows."""

    def listed(holder: Expr) -> Iterator[Expr]:
        for join in holder.args.get("joins") or ():
            yield from () if join.is_semi_or_anti_join else opened(join.this)

    def opened(operand: Expr) -> Iterator[Expr]:
        is_bracket = isinstance(operand, exp.Subquery) and not operand.alias
        yield from opened(operand.this) if is_bracket else [operand]
        yield from listed(operand)

    start = select.args.get("from_")
    found = [*opened(start.this), *listed(select), *(select.args.get("laterals") or ())] if start else []
    return {operand.alias or "".join(operand.alias_column_names): operand for operand in found}


def projection(select: exp.Select, column: str) -> Expr:
    for value in select.selects:
        if value.alias_or_name == column:
            return value.unalias()
    raise NotFollowedError(f"the origin of its column {column} is unclear")


def _is_windowed(call: Expr) -> bool:
    while isinstance(call.parent, exp.Filter | exp.IgnoreNulls | exp.RespectNulls | exp.WithinGroup):
        call = call.parent
    return isinstance(call.parent, exp.Window) and call.arg_key == "this"


def aggregates(value: Expr) -> bool:
    return not all(map(_is_windowed, find_all_in_scope(value, exp.AggFunc)))


def is_grouped(select: exp.Select) -> bool:
    return bool(select.args.get("group")) or any(map(aggregates, select.selects))


def group_keys(select: exp.Select) -> list[Expr]:
    """What tells the rows of the result apart: all that it shows or groups by, less its aggregates."""
    shown = [value.unalias() for value in select.selects if not aggregates(value)]
    group = select.args.get("group")
    return list(dict.fromkeys([*shown, *(group.find_all(exp.Column) if group else ())]))
