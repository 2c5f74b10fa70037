"""SQL as SQLGlot trees. Users' names and values enter a statement only as nodes, never as template text."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import TypeAlias

import sqlglot
from sqlglot import exp

Expr: TypeAlias = exp.Expr
Part: TypeAlias = Expr | str | int | float | None

HELPER_PREFIX = "_onerow_"
POSITION = "_onerow_position"  # a row's 0-based place in its files or frame
FILE = "_onerow_file"  # the 0-based place of a row's file among the source's files

_OPERATORS = (exp.Binary, exp.Unary, exp.Predicate, exp.Bracket, exp.AtTimeZone)


def sql(template: str, /, **parts: Part | Sequence[Part]) -> Expr:
    """Fill the `$name` slots of a constant template, written in DuckDB's syntax.

    A Python scalar becomes a literal, a sequence fills a comma-separated list, and a query becomes
    a subquery where it needs to. A clause whose list ends up empty is left out.
    """
    root = exp.Paren(this=_parsed(template).copy())
    for slot in list(root.find_all(exp.Placeholder)):
        part = parts[slot.name]
        many = isinstance(part, Sequence) and not isinstance(part, str)
        _fill(slot, [node(item) for item in part] if many else node(part))  # type: ignore[arg-type, union-attr]
    filled: Expr = root.this.pop()
    return filled


@cache
def _parsed(template: str) -> Expr:
    return sqlglot.parse_one(template, read="duckdb")


def _fill(slot: Expr, value: Expr | list[Expr]) -> None:
    parent = slot.parent
    assert parent is not None
    if isinstance(value, list):
        if isinstance(parent, exp.Ordered):
            slot, parent = parent, parent.parent
            assert parent is not None
        slot.replace(value)
        if isinstance(parent, exp.Order | exp.Group) and not parent.expressions:
            parent.pop()
    elif isinstance(parent, exp.Table):
        relation = value if isinstance(value, exp.Table | exp.Subquery) else exp.Subquery(this=value)
        if alias := parent.args.get("alias"):
            relation.set("alias", alias)
        parent.replace(relation)
    else:
        needs_brackets = isinstance(parent, _OPERATORS) and isinstance(value, _OPERATORS)
        bracketed = isinstance(parent, exp.Paren) or isinstance(value, exp.Paren | exp.Bracket)
        slot.replace(exp.Paren(this=value) if needs_brackets and not bracketed else value)


def node(part: Part) -> Expr:
    return part.copy() if isinstance(part, exp.Expr) else exp.convert(part)


def name(text: str) -> exp.Identifier:
    return exp.Identifier(this=text, quoted=True)


def column(text: str, table: str | None = None) -> exp.Column:
    return exp.Column(this=name(text), table=exp.to_identifier(table) if table else None)


def table(*path: str) -> exp.Table:
    """A table by its name, with its schema and catalog before it where known."""
    return exp.Table(**dict(zip(("this", "db", "catalog"), map(name, reversed(path)), strict=False)))


def alias(value: Part, text: str) -> Expr:
    return exp.Alias(this=node(value), alias=name(text))


def cast(value: Part, native: str, *, or_null: bool = False) -> Expr:
    return (exp.TryCast if or_null else exp.Cast)(this=node(value), to=native_type(native))


def native_type(native: str) -> exp.DataType:
    """A type as the engine itself spells it; never text that a user typed."""
    return exp.DataType(this=exp.DataType.Type.USERDEFINED, kind=native)


def call(function: str, /, *arguments: Part, **named: Part) -> Expr:
    """A call to an engine's own function, rendered as written."""
    settings = [exp.EQ(this=exp.var(key), expression=node(value)) for key, value in named.items()]
    return exp.Anonymous(this=function, expressions=[*map(node, arguments), *settings])


def array(items: Iterable[Part]) -> Expr:
    return exp.Array(expressions=[node(item) for item in items])


def struct(fields: Mapping[str, Part]) -> Expr:
    pairs = [exp.PropertyEQ(this=name(key), expression=node(value)) for key, value in fields.items()]
    return exp.Struct(expressions=pairs)


def all_of(conditions: Iterable[Expr | None]) -> Expr:
    return _joined(exp.And, [item for item in conditions if item is not None]) or exp.true()


def any_of(conditions: Iterable[Expr | None]) -> Expr:
    return _joined(exp.Or, [item for item in conditions if item is not None]) or exp.false()


def _joined(connector: type[exp.And | exp.Or], conditions: list[Expr]) -> Expr | None:
    # Balanced, since a chain over a thousand columns would pass the engines' depth limits.
    if len(conditions) < 2:
        return conditions[0].copy() if conditions else None
    middle = len(conditions) // 2
    halves = [_joined(connector, half) for half in (conditions[:middle], conditions[middle:])]
    left, right = (exp.Paren(this=half) if isinstance(half, exp.Connector) else half for half in halves)
    return connector(this=left, expression=right)


def union_all(queries: Sequence[Expr]) -> Expr:
    if len(queries) == 1:
        return queries[0]
    middle = len(queries) // 2
    halves = [union_all(half) for half in (queries[:middle], queries[middle:])]
    left, right = (exp.Subquery(this=half) if isinstance(half, exp.Union) else half for half in halves)
    return exp.Union(this=left, expression=right, distinct=False)


def qualified(value: Expr, table: str) -> Expr:
    """An expression over plain columns, with each now taken from one side of a join."""
    copy = value.copy()
    for col in copy.find_all(exp.Column):
        col.set("table", exp.to_identifier(table))
    return copy


def count_if(condition: Expr) -> Expr:
    return sql("count(CASE WHEN $condition THEN 1 END)", condition=condition)


def total(terms: Sequence[Expr]) -> Expr:
    middle = len(terms) // 2
    return sql("$left + $right", left=total(terms[:middle]), right=total(terms[middle:])) if middle else terms[0]


def sorted_by(value: Expr, *, descending: bool) -> Expr:
    """An ORDER BY term with NULL last, whatever the engine's default."""
    return exp.Ordered(this=value.copy(), desc=descending, nulls_first=False)


def sources_of(query: Expr) -> list[Expr]:
    """The relations that a SELECT, an UPDATE or a DELETE reads."""
    if not isinstance(query, exp.Select | exp.Update | exp.Delete):
        return []
    first = query.args["from_"].this if query.args.get("from_") else None
    joined = [join.this for join in query.args.get("joins") or ()]
    return [*filter(None, [query.this, first]), *joined, *(query.args.get("using") or ())]
