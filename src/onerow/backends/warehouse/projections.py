"""Queries that only pick and rename the columns of another, which most of onerow's outer layers do."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, alias, column

_PLACE = "_onerow_sorted"


def source_of(query: Expr) -> Expr | None:
    """The table or the query under a projection. None if the query does anything else."""
    if not isinstance(query, exp.Select) or {key for key, part in query.args.items() if part} != {
        "expressions",
        "from_",
    }:
        return None
    source: Expr = query.args["from_"].this
    is_plain = all(part == exp.Star() or isinstance(part.unalias(), exp.Column) for part in query.selects)
    if not is_plain or source.alias_column_names:
        return None
    return source if isinstance(source, exp.Table) else source.this if isinstance(source.this, exp.Select) else None


def projected(query: Expr, columns: Sequence[Column]) -> list[Column] | None:
    """A projection's columns, from those of its source. None if only the engine can tell what a name means."""
    by_name, picked = {col.name: col for col in columns}, list[Column]()
    for part in query.expressions:
        if part.is_star:
            picked += columns
        elif col := by_name.get(part.unalias().name):
            picked.append(replace(col, name=part.output_name))
        else:
            return None
    return picked


def with_order_outside(query: Expr) -> tuple[Expr, list[Expr]]:
    """The query with its rows numbered, if it is sorted, and the terms that sort an outer query the same way.

    ORDER BY in a subquery orders nothing: https://docs.snowflake.com/en/sql-reference/constructs/order-by
    """
    layers = [query.copy()]
    while (inner := source_of(layers[-1])) is not None:
        layers.append(inner)
    *outer, rows = layers
    order = rows.args.get("order")
    if not (isinstance(rows, exp.Select) and order) or rows.args.get("distinct") or rows.args.get("limit"):
        return query, []
    aliases = {part.alias for part in rows.selects}
    names = {col.name for col in order.find_all(exp.Column) if not col.table}
    if names & aliases or not all(term.find(exp.Column) for term in order.expressions):  # no window takes these
        return query, []
    rows.append("expressions", alias(exp.Window(this=exp.RowNumber(), order=order.pop()), _PLACE))
    for layer in outer:
        if not layer.is_star:
            layer.append("expressions", column(_PLACE))
    return layers[0], [column(_PLACE)]
