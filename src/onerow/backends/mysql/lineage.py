"""Traces the type of each value in a statement back to a table's column or to a cast.

The server forgets that a value is a boolean, an instant or an enum, and cannot be asked about parts of a statement.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

from sqlglot import exp

from onerow.backends.mysql.types import BOOLEAN, Flavor, kind_of
from onerow.sqlgen.schema import Kind
from onerow.sqlgen.trees import Expr, sources_of

NULL = "null"  # the type of a bare NULL
_CAST_TYPES = {"BIGINT": "bigint", "INT": "int", "DOUBLE": "double", "DATE": "date", "TIMESTAMP": "datetime(6)"}
_SAME_TYPE = (exp.Alias, exp.Paren, exp.Window, exp.Min, exp.Max, exp.FirstValue, exp.Lag, exp.Lead, exp.Nullif)
_TEXT_FUNCTIONS = ("LOWER", "REGEXP_REPLACE", "REPLACE", "TRIM", "RTRIM")


class IndexPart(NamedTuple):
    name: str  # of the index
    place: int  # from 1
    ends_unique_key: bool


class Traced(NamedTuple):
    native: str | None = None
    indexes: tuple[IndexPart, ...] = ()  # if it is a stored column


Outputs: TypeAlias = list[tuple[str, Traced]]


class Lineage:
    """For one statement. `columns_of` gives the columns of a table, or of a query that a user wrote."""

    def __init__(self, flavor: Flavor, columns_of: Callable[[Expr], Outputs]) -> None:
        self.flavor, self._columns_of = flavor, columns_of
        self._known: dict[int, tuple[Expr, Outputs]] = {}

    def label(self, statement: Expr) -> None:
        """Note each column's type on its node, where it survives the rewriting of the statement."""
        for col in statement.find_all(exp.Column):
            self.trace(col)

    def outputs(self, relation: Expr) -> Outputs:
        if id(relation) not in self._known:
            self._known[id(relation)] = relation, []  # for a recursive CTE
            self._known[id(relation)] = relation, self._outputs(relation)
        return self._known[id(relation)][1]

    def trace(self, value: Expr) -> Traced:
        if isinstance(value, exp.Column) and "native" not in value.meta:
            value.meta.update(Traced()._asdict())  # for an alias of the column's own name
            value.meta.update(self._resolved(value)._asdict())
        if "native" in value.meta:
            return Traced(value.meta["native"], value.meta.get("indexes", ()))
        return self.trace(value.this) if isinstance(value, exp.Alias | exp.Paren) else Traced(self._computed(value))

    def native(self, value: Expr) -> str | None:
        return self.trace(value).native

    def _computed(self, value: Expr) -> str | None:
        match value:
            case exp.Cast():
                return self._cast_type(value.to)
            case exp.Collate() | exp.DPipe() | exp.Literal(is_string=True):
                return self.flavor.text
            case exp.Anonymous() if value.name.upper() in _TEXT_FUNCTIONS:
                return self.flavor.text
            case exp.Predicate() | exp.Connector() | exp.Not() | exp.Boolean():
                return BOOLEAN
            case exp.RowNumber() | exp.DenseRank() | exp.Count():
                return "bigint"
            case exp.Null():
                return NULL
            case exp.Case():
                branches = [*(branch.args["true"] for branch in value.args["ifs"]), value.args.get("default")]
                return self._united(map(self.native, filter(None, branches)))
            case exp.Coalesce():
                return self._united(map(self.native, [value.this, *value.expressions]))
            case exp.Anonymous() if value.name.upper() == "COALESCE":
                return self._united(map(self.native, value.expressions))
        return self.native(value.this) if isinstance(value, _SAME_TYPE) else None

    def _cast_type(self, to: exp.DataType) -> str | None:
        spelling = to.args.get("kind") or to.this.name
        if spelling in ("TEXT", "VARCHAR"):
            return self.flavor.text
        return spelling if spelling[0].islower() else _CAST_TYPES.get(spelling)

    def _united(self, natives: Iterable[str | None]) -> str | None:
        distinct = set(natives) - {NULL} or {NULL}
        if len(distinct) == 1:
            return distinct.pop()
        return self.flavor.text if any(kind_of(native) is Kind.TEXT for native in distinct) else None

    def _resolved(self, col: exp.Column) -> Traced:
        scope: Expr | None = col
        while scope and (scope := scope.find_ancestor(exp.Select, exp.Update, exp.Delete)):
            for source in sources_of(scope):
                if col.table in ("", source.alias_or_name) and (found := dict(self.outputs(source)).get(col.name)):
                    return found
            if not col.table:
                named = (value for value in scope.expressions if value.alias == col.name)
                return next(map(self.trace, named), Traced())
        return Traced()

    def _outputs(self, relation: Expr) -> Outputs:
        match relation:
            case exp.Subquery() if not isinstance(relation.this, exp.Var):
                outputs = self.outputs(relation.this)
                names = relation.alias_column_names or [name for name, _ in outputs]
                return [(name, traced) for name, (_, traced) in zip(names, outputs, strict=False)]
            case exp.SetOperation():
                pairs = zip(self.outputs(relation.left), self.outputs(relation.right), strict=False)
                return [(name, Traced(self._united([one.native, other.native]))) for (name, one), (_, other) in pairs]
            case exp.Select():
                outputs = [output for value in relation.expressions for output in self.selected(value, relation)]
                is_copied = any(relation.args.get(clause) for clause in ("group", "limit", "distinct", "joins"))
                is_copied = is_copied or any(value.find(exp.Window) for value in relation.expressions)
                return [(name, Traced(traced.native)) for name, traced in outputs] if is_copied else outputs
            case exp.Table() if not relation.db:
                for cte in relation.root().find_all(exp.CTE):
                    if cte.alias == relation.name:
                        return self.outputs(cte.this)
        return self._columns_of(relation) if isinstance(relation, exp.Table | exp.Subquery) else []

    def selected(self, value: Expr, select: Expr) -> Outputs:
        """What one item of a SELECT list gives: several columns, if it is a star."""
        if not (isinstance(value, exp.Star | exp.Column) and value.is_star):
            return [(value.alias_or_name, self.trace(value))]
        sources = (source for source in sources_of(select) if value.text("table") in ("", source.alias_or_name))
        return [output for source in sources for output in self.outputs(source)]
