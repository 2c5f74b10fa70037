"""One SELECT with all the joins that feed it, and where each of its columns comes from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from sqlglot import exp
from sqlglot.optimizer.scope import find_all_in_scope, walk_in_scope

from onerow.commands.scan.joins.query import Query
from onerow.commands.scan.joins.selects import is_grouped, operands, projection, unused
from onerow.sqlgen.trees import Expr, alias, name, sql

Path = tuple[str, ...]  # aliases, from a block's SELECT down through subqueries, CTEs and views
Columns = dict[Path, list[str]]  # of each leaf


@dataclass(frozen=True)
class Predicate:
    """A conjunct of ON or WHERE, in the SELECT at `path`."""

    node: Expr
    path: Path
    columns: Columns


class Block:
    """A leaf is a relation that is joined as a whole: a table, or a query that groups, unites or has no join.

    The subqueries, CTEs and views between the SELECT and its leaves pass rows on one for one, so a number given to a
    leaf's rows can be carried to the top. There, every filter on the way has had its effect.
    """

    def __init__(self, query: Query, select: exp.Select) -> None:
        self.query, self.select = query, select
        self.selects: dict[Path, exp.Select] = {}
        self.leaves = list(self._leaves(select, ()))

    def copy(self) -> "Block":
        return Block(*self.query.copy_with(self.select))

    def _leaves(self, select: exp.Select, path: Path) -> Iterator[Path]:
        self.selects[path] = select
        for label, operand in operands(select).items():
            inner = self.query.inner(operand)
            if isinstance(inner, exp.Select) and self._passes_on_a_join(inner):
                yield from self._leaves(inner, (*path, label))
            else:
                yield (*path, label)

    def _passes_on_a_join(self, query: Expr | None) -> bool:
        if not isinstance(query, exp.Select) or is_grouped(query) or query.args.get("distinct"):
            return False
        read = list(operands(query).values())
        return len(read) > 1 or any(self._passes_on_a_join(self.query.inner(operand)) for operand in read)

    def operand(self, leaf: Path) -> Expr:
        return operands(self.selects[leaf[:-1]])[leaf[-1]]

    @cached_property
    def numbered(self) -> list[Path]:
        """The leaves whose rows can be told apart. Those of UNNEST and LATERAL depend on another leaf's."""
        return [leaf for leaf in self.leaves if not isinstance(self.operand(leaf), exp.Unnest | exp.Lateral)]

    def resolve(self, value: Expr, path: Path = (), *, values_only: bool = False) -> Columns:
        """The leaves' columns behind an expression. `values_only` leaves out those that only pick or number rows."""
        found: Columns = {}
        for reference in value_columns(value) if values_only else find_all_in_scope(value, exp.Column):
            below = (*path, reference.table)
            if below in self.selects:
                columns = self.resolve(projection(self.selects[below], reference.name), below, values_only=values_only)
            else:
                columns = {below: [reference.name]} if below in self.leaves else {}
            for leaf, labels in columns.items():
                found[leaf] = list(dict.fromkeys([*found.get(leaf, ()), *labels]))
        return found

    def definitions(self, value: Expr, path: Path = ()) -> Iterator[tuple[Expr, Path]]:
        """An expression, and those of the columns that it takes from the SELECTs below."""
        yield value, path
        for reference in value_columns(value):
            if (below := (*path, reference.table)) in self.selects:
                yield from self.definitions(projection(self.selects[below], reference.name), below)

    @cached_property
    def predicates(self) -> list[Predicate]:
        return [
            Predicate(part, path, self.resolve(part, path))
            for path, select in self.selects.items()
            for clause in (
                *(join.args.get("on") for join in find_all_in_scope(select, exp.Join)),
                select.args.get("where"),
            )
            for part in _conjuncts(clause)
        ]

    def used_columns(self, leaf: Path) -> list[str]:
        select, columns = self.selects[leaf[:-1]], self.query.columns(self.operand(leaf))
        used = {reference.name for reference in select.find_all(exp.Column) if reference.table == leaf[-1]}
        return [label for label in columns if label in used]

    def is_shared(self, leaf: Path) -> bool:
        """Whether another part of the query reads the leaf's SELECT too, and may need rows that this one does not."""
        ctes = (self.selects[leaf[:depth]].find_ancestor(exp.CTE) for depth in range(1, len(leaf)))
        return any(cte and self.query.uses(cte.alias) > 1 for cte in ctes)

    # The rest edit the query, and so are for copies.

    def wrap(self, leaf: Path, template: str, **parts: Expr | list[Expr]) -> None:
        """Put a query over a leaf in its place. `$rows` is the leaf, and `$used` its columns that are read."""
        operand = self.operand(leaf)
        used = [alias(ref(leaf[-1], label), label) for label in self.used_columns(leaf)]
        query = sql(template, rows=bare(operand, leaf[-1]), used=used, **parts)
        wrapper = exp.Subquery(this=query, alias=exp.TableAlias(this=name(leaf[-1])), joins=operand.args.get("joins"))
        operand.replace(wrapper)

    def lift(self, value: Expr, path: Path, label: str) -> Expr:
        """An expression of the SELECT at `path`, as the block's own SELECT sees it."""
        while path:
            select = self.selects[path]
            label = unused(label, select.named_selects)
            select.append("expressions", alias(value, label))
            value, path = ref(path[-1], label), path[:-1]
        return value

    def row_number(self, leaf: Path) -> Expr:
        label = unused(f"{leaf[-1]}_row", self.query.columns(self.operand(leaf)))
        self.wrap(leaf, "SELECT $used, $number FROM $rows", number=alias(sql("row_number() OVER ()"), label))
        return self.lift(ref(leaf[-1], label), leaf[:-1], label)

    def joined_rows(self, values: Iterable[Expr]) -> exp.Select:
        """These values for each row that the SELECT goes on to group or return."""
        clauses = ("from_", "joins", "laterals", "where", *(() if is_grouped(self.select) else ("qualify", "windows")))
        copy = self.select.copy()
        return exp.Select(expressions=list(values), **{clause: copy.args.get(clause) for clause in clauses})


def ref(table: str, label: str) -> exp.Column:
    return exp.Column(this=name(label), table=name(table))


def bare(operand: Expr, label: str) -> Expr:
    """A copy under an alias, without the joins that hang on it inside brackets."""
    copy = operand.copy()
    copy.set("joins", None)
    if isinstance(copy, exp.Values):
        return exp.select("*").from_(copy).subquery(name(label))
    copy.args["alias"].set("this", name(label))
    return copy


def value_columns(value: Expr) -> Iterator[exp.Column]:
    def is_condition(node: Expr) -> bool:
        is_test = isinstance(node.parent, exp.If | exp.Case) and node.arg_key == "this"
        return is_test or isinstance(node, exp.Window | exp.Where | exp.Predicate)

    nodes = walk_in_scope(value, prune=is_condition)
    return (node for node in nodes if isinstance(node, exp.Column) and not is_condition(node))


def _conjuncts(condition: Expr | None) -> Iterator[Expr]:
    if isinstance(condition, exp.Where | exp.Paren | exp.And):
        for part in condition.iter_expressions():
            yield from _conjuncts(part)
    elif condition is not None:
        yield condition
