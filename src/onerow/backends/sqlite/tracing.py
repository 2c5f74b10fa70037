"""Works out the types in a statement from those of its tables, since SQLite tells no expression's type."""

from collections.abc import Callable, Iterator

from sqlglot import exp

from onerow.backends.sqlite.types import ANY, kind_of, typed
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, sources_of

_PASSING_ON = (exp.Alias, exp.Paren, exp.Collate, exp.Window, exp.Filter, exp.Min, exp.Max, exp.FirstValue)
_PASSING_ON += (exp.LastValue, exp.Lag, exp.Lead, exp.Nullif, exp.IgnoreNulls)  # type: ignore[assignment]
_COUNTS = (exp.Count, exp.RowNumber, exp.Rank, exp.DenseRank, exp.Length)
_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Mod, exp.Neg)
_TEMPLATE_TYPES = {exp.DType.TEXT: "TEXT", exp.DType.BIGINT: "INTEGER", exp.DType.DATE: "DATE"}
_FUNCTIONS = {"onerow_hash": "INTEGER", "count": "INTEGER", "onerow_matches": "BOOLEAN", "onerow_md5": "TEXT"}
TYPE = "onerow_native"  # in a node's `meta`, its type where the dialect knows that


class Tracer:
    """For one tree. `stored` gives the columns of a table, or of a query that is only text."""

    def __init__(self, stored: Callable[[Expr], list[Column]]) -> None:
        self._stored = stored
        self._known: dict[int, dict[str, Column]] = {}

    def columns(self, rows: Expr) -> dict[str, Column]:
        """By their names in lower case. A column whose type cannot be told is ANY."""
        if id(rows) not in self._known:
            self._known[id(rows)] = {}  # a recursive CTE refers to itself
            columns = list(self._listed(rows))
            names = rows.alias_column_names or [col.name for col in columns]
            known = self._known[id(rows)]
            for name, col in zip(names, columns, strict=False):
                known[f"{len(known)}\0" if name.lower() in known else name.lower()] = typed(name, col.native)
        return self._known[id(rows)]

    def _listed(self, rows: Expr) -> Iterator[Column]:
        if isinstance(rows, exp.Subquery | exp.CTE):
            yield from self.columns(rows.this).values()
        elif isinstance(rows, exp.SetOperation):
            sides = (self.columns(side).values() for side in (rows.this, rows.expression))
            for left, right in zip(*sides, strict=False):
                yield typed(left.name, _common([left.native, right.native]) or ANY)
        elif isinstance(rows, exp.Select):
            for value in rows.expressions:
                if isinstance(value, exp.Star) or (isinstance(value, exp.Column) and value.is_star):
                    sources = (one for one in sources_of(rows) if value.text("table") in ("", one.alias_or_name))
                    yield from (col for source in sources for col in self.columns(source).values())
                else:
                    yield typed(value.output_name, self.type_of(value) or ANY)
        elif isinstance(rows, exp.Values):
            yield from (typed("", self.type_of(value) or ANY) for value in rows.expressions[0].expressions)
        else:
            ctes = (cte for query in _ancestors(rows) if isinstance(query, exp.Query) for cte in query.ctes)
            cte = next((cte for cte in ctes if cte.alias == rows.name and not rows.text("db")), None)
            yield from self.columns(cte).values() if cte else self._stored(rows)

    def type_of(self, value: Expr) -> str | None:
        """None for NULL."""
        if TYPE in value.meta:
            return str(value.meta[TYPE])
        if isinstance(value, _PASSING_ON):
            return self.type_of(value.this)
        match value:
            case exp.Null():
                return None
            case exp.Column():
                return self._column_type(value)
            case exp.Cast():
                return value.to.args.get("kind") or _TEMPLATE_TYPES.get(value.to.this, ANY)
            case exp.Literal():
                return "TEXT" if value.is_string else "INTEGER" if value.is_int else "REAL"
            case exp.Case():
                results = [*(branch.args["true"] for branch in value.args["ifs"]), value.args.get("default")]
                return _common([self.type_of(result) for result in results if result])
            case exp.Sum():
                return (
                    term
                    if kind_of(term := self.type_of(value.this) or ANY) in (Kind.INTEGER, Kind.FLOAT)
                    else _sum(term)
                )
            case exp.Predicate() | exp.Connector() | exp.Not() | exp.Boolean():
                return "BOOLEAN"
            case exp.DPipe():
                return "TEXT"
            case exp.Coalesce() | exp.Anonymous() if value.key == "coalesce" or value.name in (
                "coalesce",
                "min",
                "max",
            ):
                return _common([*map(self.type_of, value.iter_expressions())])
            case exp.Anonymous():
                return _FUNCTIONS.get(value.name, ANY)
        is_whole = isinstance(value, _ARITHMETIC) and all(
            self.type_of(v) == "INTEGER" for v in value.iter_expressions()
        )
        return "INTEGER" if is_whole or isinstance(value, _COUNTS) else ANY

    def source_of(self, col: exp.Column) -> Expr | None:
        """The table or the subquery that a column is taken from."""
        for source in (source for query in _ancestors(col) for source in sources_of(query)):
            if col.table == source.alias_or_name if col.table else col.name.lower() in self.columns(source):
                return source
        return None

    def _column_type(self, col: exp.Column) -> str:
        found = (source := self.source_of(col)) and self.columns(source).get(col.name.lower())
        return found.native if found else "INTEGER" if col.name == "_rowid_" else ANY


def _sum(term: str) -> str:
    return f"DECIMAL(38,{term.partition(',')[2]}" if kind_of(term) is Kind.DECIMAL else ANY


def _common(natives: list[str | None]) -> str | None:
    known = [native for native in natives if native]
    kinds = set(map(kind_of, known))
    if kinds == {Kind.DECIMAL, Kind.INTEGER}:
        return next(native for native in known if kind_of(native) is Kind.DECIMAL)
    return ANY if len(kinds) > 1 else next(iter(known), None)


def _ancestors(node: Expr) -> Iterator[Expr]:
    while node.parent:
        yield (node := node.parent)
