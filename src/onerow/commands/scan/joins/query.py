"""A query with every column qualified, and with its views and CTEs in one flat list."""

import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import cache
from typing import TypeVar

from sqlglot import Dialect, exp
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import find_all_in_scope, traverse_scope
from sqlglot.schema import MappingSchema

from onerow.commands.scan.joins import tidy
from onerow.commands.scan.joins.catalog import Catalog
from onerow.commands.scan.joins.selects import arms, is_grouped, operands, projection, unused
from onerow.sqlgen.trees import Expr, alias, name, sql

Node = TypeVar("Node", bound=Expr)
_COLUMNS = "onerow_columns"  # in the meta of a reference to a stored table
_PATH = ("this", "db", "catalog")


class Query:
    """`names` are the result's columns as the engine reports them."""

    def __init__(
        self, catalog: Catalog, text: str, view: exp.Table | None, names: Sequence[str], *, local: bool
    ) -> None:
        self.catalog, self._local = catalog, local
        self._dialect = Dialect.get_or_raise(catalog.engine.dialect.name)
        self.ctes: dict[str, exp.CTE] = {}  # each reads only earlier ones, or itself
        self._views: dict[str, exp.Table] = {}  # the CTEs that stand for views
        self._root = exp.Paren(this=self._read(text, view, names))
        self._unedited = {label: cte.copy() for label, cte in self.ctes.items()}

    @property
    def body(self) -> Expr:
        body: Expr = self._root.this
        return body

    def nodes(self) -> Iterator[Expr]:
        return (node for tree in (*self.ctes.values(), self._root) for node in tree.walk())

    def copy_with(self, node: Node) -> tuple["Query", Node]:
        """A copy to edit, and that node's place in it."""
        twin = object.__new__(Query)
        vars(twin).update(vars(self), ctes=deepcopy(self.ctes), _root=self._root.copy())
        pairs = zip(self.nodes(), twin.nodes(), strict=True)
        return twin, next(new for old, new in pairs if old is node and isinstance(new, type(node)))

    def inner(self, operand: Expr) -> Expr | None:
        """The query behind a subquery, a CTE or a view."""
        if isinstance(operand, exp.Table):
            return None if _COLUMNS in operand.meta else self.ctes[operand.name].this.unnest()
        inner = operand.unnest()
        return inner if isinstance(inner, exp.Select | exp.SetOperation) else None

    def columns(self, operand: Expr) -> list[str]:
        if inner := self.inner(operand):
            return [value.alias_or_name for value in arms(inner)[0].selects]
        return list(operand.meta.get(_COLUMNS) or operand.alias_column_names)

    def origin(self, operand: Expr, column: str) -> tuple[Expr, str]:
        """The deepest relation from which a column comes with its rows ungrouped, and its name there."""
        inner = self.inner(operand)
        if isinstance(inner, exp.Select) and not is_grouped(inner):
            values = list(find_all_in_scope(projection(inner, column), exp.Column))
            if len(values) == 1 and (below := operands(inner).get(values[0].table)):
                return self.origin(below, values[0].name)
        return operand, column

    def first_table(self, operand: Expr) -> Expr:
        """The relation that a subquery, a CTE or a view starts from."""
        inner = self.inner(operand)
        below = [*operands(inner).values()] if isinstance(inner, exp.Select) else []
        return self.first_table(below[0]) if below else operand

    def restrict(self, condition: Expr) -> None:
        """Keep the rows of the result that meet a condition on its columns."""
        labels, condition = arms(self.body)[0].named_selects, condition.copy()
        for reference in find_all_in_scope(condition, exp.Column):
            reference.set("this", name(self._folded(reference.name)))
            reference.set("table", name("r"))
        for table in condition.find_all(exp.Table):
            table.meta[_COLUMNS] = []
        values = [alias(exp.Column(this=name(label), table=name("r")), label) for label in labels]
        template = 'SELECT $values FROM $rows AS "r" WHERE $condition'
        self._root.set("this", sql(template, values=values, rows=self.body, condition=condition))

    def uses(self, label: str) -> int:
        return sum(_is_cte(node) and node.name == label for node in self.nodes())

    def statement(self, query: Expr) -> Expr:
        """A query with the CTEs that it needs. A view that no repair has touched is read by its name."""
        edited: set[str] = set()
        for label, cte in self.ctes.items():
            if cte != self._unedited[label] or edited & {table.name for table in _cte_references(cte)}:
                edited.add(label)
        query, needed = query.copy(), dict[str, exp.CTE]()
        pending = _cte_references(query)
        while pending:
            table = pending.pop()
            if table.name in self._views and table.name not in edited:
                _point(table, self._views[table.name])
            elif table.name not in needed:
                needed[table.name] = self.ctes[table.name].copy()
                pending += _cte_references(needed[table.name])
        if ctes := [needed[label] for label in self.ctes if label in needed]:
            query.set("with_", exp.With(expressions=ctes, recursive=any(map(is_recursive, ctes))))
        for identifier in query.find_all(exp.Identifier):
            parts = identifier.parent.parts if isinstance(identifier.parent, exp.Table) else [identifier]
            identifier.set("quoted", not all(self._is_plain(part.name) for part in parts))
        return query

    def _is_plain(self, text: str) -> bool:
        is_word = re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", text) and text.lower() not in _keywords()
        return bool(is_word) and not self._dialect.case_sensitive(text)

    def _read(self, text: str, view: exp.Table | None, names: Sequence[str]) -> Expr:
        tree = self.catalog.parse(text)
        tidy.before_qualifying(tree)
        schema: dict[str, dict[str, str]] = {}
        targets: dict[str, exp.Table] = {}
        # SQLGlot's schema needs names of one depth, so each table has a stand-in name while columns are qualified.
        for table, stored in self.catalog.reads(tree, view):
            label = self._folded(f"onerow_{len(targets)}")
            if not table.alias:
                table.set("alias", exp.TableAlias(this=name(table.name or label)))
            target = exp.Table()
            _point(target, stored.table if stored else table)
            columns = [col.name for col in self.catalog.columns(target)]
            if stored and self._local:  # an attached file's name in this run may not be the one that users know
                target.set("catalog", None)
            if stored and stored.kind == "view" and (inner := self.catalog.view_query(stored.table)):
                target = self._view(target, stored.table, inner, columns)
            else:
                target.meta[_COLUMNS] = table.meta[_COLUMNS] = [*map(self._folded, table.alias_column_names or columns)]
            schema[label], targets[label] = dict.fromkeys(map(self._folded, columns), "unknown"), target
            _point(table, exp.Table(this=name(label)))
        tidy.respell(tree, [*map(self._folded, names), *(label for columns in schema.values() for label in columns)])
        known = MappingSchema({**schema}, dialect=self._dialect, normalize=False)
        tree = qualify(tree, dialect=self._dialect, schema=known, quote_identifiers=False)
        tidy.after_qualifying(tree)
        self._name_outputs(tree, names)
        self._hoist_ctes(tree)
        for part in (tree, *self.ctes.values()):
            for table in part.find_all(exp.Table):
                if table.name in targets and not table.db:
                    _point(table, targets[table.name])
        return tree

    def _view(self, shown: exp.Table, view: exp.Table, text: str, columns: Sequence[str]) -> exp.Table:
        label = next((label for label, known in self._views.items() if known == shown), None)
        if label is None:
            body = self._read(text, view, columns)
            label = unused(self._folded(view.name), self.ctes)
            self.ctes[label], self._views[label] = exp.CTE(this=body, alias=exp.TableAlias(this=name(label))), shown
        return exp.Table(this=name(label))

    def _name_outputs(self, tree: Expr, names: Sequence[str]) -> None:
        """A view may rename its columns, and engines name an expression in their own ways."""
        select, wanted = arms(tree)[0], [*map(self._folded, names)]
        own = [value.alias_or_name for value in select.selects]
        if sorted(own) == sorted(wanted):  # USING puts its columns first on some engines
            if select is tree:
                select.set("expressions", [select.selects[own.index(label)] for label in wanted])
        elif len(own) == len(wanted):
            for reference in list(find_all_in_scope(tree, exp.Column)):
                if not reference.table and reference.name in own:
                    reference.set("this", name(wanted[own.index(reference.name)]))
            select.set("expressions", [v.unalias().as_(name(n)) for v, n in zip(select.selects, wanted, strict=True)])

    def _hoist_ctes(self, tree: Expr) -> None:
        scopes = traverse_scope(tree)
        references = [
            (table, scope.cte_sources[table.name].expression.find_ancestor(exp.CTE))
            for scope in scopes
            for table in scope.tables
            if table.name in scope.cte_sources and not table.db
        ]
        for cte in [scope.expression.parent for scope in scopes if isinstance(scope.expression.parent, exp.CTE)]:
            label = unused(cte.alias, self.ctes)
            cte.args["alias"].set("this", name(label))
            self.ctes[label] = cte
        for table, target in references:
            table.set("this", name(target.alias if target else table.name))
        for clause in list(tree.find_all(exp.With)):
            for cte in list(clause.expressions):
                cte.pop()
            clause.pop()

    def _folded(self, text: str) -> str:
        return self._dialect.normalize_identifier(name(text)).name


def _point(table: exp.Table, at: exp.Table) -> None:
    for part in _PATH:
        table.set(part, deepcopy(at.args.get(part)))


def _is_cte(node: Expr) -> bool:
    return isinstance(node, exp.Table) and _COLUMNS not in node.meta and not node.db


def _cte_references(tree: Expr) -> list[exp.Table]:
    return [table for table in tree.find_all(exp.Table) if _is_cte(table)]


@cache
def _keywords() -> set[str]:
    """SQLGlot lists reserved words for some engines only."""
    dialects = [Dialect.get_or_raise(known) for known in ("duckdb", "redshift", "bigquery")]
    words = [(*dialect.generator_class.RESERVED_KEYWORDS, *dialect.tokenizer_class.KEYWORDS) for dialect in dialects]
    return {word.lower() for listed in words for word in listed}


def is_recursive(cte: exp.CTE) -> bool:
    return any(table.name == cte.alias for table in _cte_references(cte))
