"""Rewrites a parsed query, in place, so that there are fewer ways to say the same thing."""

from collections.abc import Sequence

from sqlglot import exp
from sqlglot.optimizer.scope import find_all_in_scope

from onerow.commands.scan.joins.catalog import NotFollowedError
from onerow.commands.scan.joins.selects import arms
from onerow.sqlgen.trees import Expr, alias

_NEED_NO_BRACKETS = (exp.Paren, exp.Where, exp.Having, exp.Join, exp.Alias, exp.Sum, exp.Ordered)


def before_qualifying(tree: Expr) -> None:
    """Catalogs print a view with brackets around every operation, and DuckDB with its own name for COUNT(*).

    DuckDB also prints ORDER BY ALL as a pattern, and leaves out the word LATERAL.
    """
    for node in list(tree.walk()):
        if isinstance(node, exp.Anonymous) and node.name.lower() == "count_star":
            node.replace(exp.Count(this=exp.Star()))
        elif isinstance(node, exp.Paren) and _is_redundant(node):
            node.replace(node.this)
        elif isinstance(node, exp.Columns) and isinstance(node.parent, exp.Ordered) and node.this == exp.Star():
            node.replace(exp.var("ALL"))
        elif isinstance(node, exp.Join) and _reads_outer_row(node.this):
            label = node.this.args["alias"].pop()
            node.set("this", exp.Lateral(this=node.this, alias=label))
        elif isinstance(node, exp.Select):
            _open_joins(node)
    stored = {(table.db, table.name) for table in tree.find_all(exp.Table) if table.db}
    for reference in tree.find_all(exp.Column):
        if (reference.db, reference.table) in stored:
            reference.set("db", None)
            reference.set("catalog", None)


def respell(tree: Expr, columns: Sequence[str]) -> None:
    """The engine has accepted the query, so a name that differs from a column's only in case means that column."""
    spellings = {label.lower(): label for label in columns}
    for identifier in tree.find_all(exp.Identifier):
        if identifier.name not in columns and (label := spellings.get(identifier.name.lower())):
            identifier.set("this", label)
            identifier.set("quoted", True)


def after_qualifying(tree: Expr) -> None:
    stars = (select for select in tree.find_all(exp.Select) if select.is_star and not select.find_ancestor(exp.Exists))
    if tree.find(exp.Pivot, exp.Columns) or any(stars):
        raise NotFollowedError("its columns come from a PIVOT, a pattern or a * that cannot be expanded")
    for union in reversed(list(tree.find_all(exp.Union))):
        if union.args.get("by_name"):
            _match_by_position(union)


def _is_redundant(brackets: exp.Paren) -> bool:
    outer, inner = brackets.parent, brackets.this
    if isinstance(outer, exp.Connector):
        return isinstance(inner, exp.Predicate | exp.Column) or type(inner) is type(outer)
    return isinstance(outer, _NEED_NO_BRACKETS)


def _reads_outer_row(operand: Expr) -> bool:
    if not (isinstance(operand, exp.Subquery) and operand.alias and (select := operand.parent_select)):
        return False
    own = {source.alias_or_name for source in operand.this.find_all(exp.Table, exp.Subquery, exp.Unnest, exp.Lateral)}
    beside = {other.alias_or_name for other in find_all_in_scope(select, exp.Table, exp.Subquery)} - own - {""}
    return any(reference.table in beside for reference in operand.find_all(exp.Column))


def _open_joins(select: exp.Select) -> None:
    while start := select.args.get("from_"):
        first = start.this
        if joins := first.args.get("joins"):
            first.set("joins", None)
            select.set("joins", [*joins, *(select.args.get("joins") or ())])
        if not isinstance(first, exp.Subquery) or first.alias or not isinstance(first.this, exp.Table | exp.Subquery):
            return
        start.set("this", first.this)


def _match_by_position(union: exp.Union) -> None:
    sides = [(arms(side), arms(side)[0].named_selects) for side in (union.this, union.expression)]
    labels = dict.fromkeys(label for _, own in sides for label in own)
    for selects, own in sides:
        for select in selects:
            values = {label: value.unalias() for label, value in zip(own, select.selects, strict=True)}
            select.set("expressions", [alias(values.get(label), label) for label in labels])
    union.set("by_name", None)
