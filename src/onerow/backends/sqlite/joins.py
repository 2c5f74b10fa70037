"""Keeps joins from comparing every row with every other.

SQLite has no hash join. It indexes a side for one query, but only on plain columns, and within EXISTS only if that
side is a materialized query: https://www.sqlite.org/optoverview.html#automatic_query_time_indexes
"""

from collections.abc import Iterator

from sqlglot import exp

from onerow.backends.sqlite.tracing import Tracer
from onerow.backends.sqlite.types import kind_of
from onerow.sqlgen import statements
from onerow.sqlgen.trees import HELPER_PREFIX, Expr, alias, call, column, name, sources_of, sql, union_all

MATERIALIZED = "onerow_materialized"  # in a subquery's `meta`


def index_joins(tree: Expr, tracer: Tracer) -> None:
    for query in reversed(list(tree.find_all(exp.Select, exp.Update, exp.Delete))):
        sources, is_exists = sources_of(query), isinstance(query, exp.Delete) or isinstance(query.parent, exp.Exists)
        has_star = any(isinstance(value, exp.Star) for value in query.expressions)
        for rows in sources[1:] or (sources if isinstance(query.parent, exp.Exists) else []):
            if rows.alias and not has_star:
                _index(query, rows, tracer, always=is_exists and len(sources) == 1 + isinstance(query, exp.Delete))


def _index(query: Expr, rows: Expr, tracer: Tracer, *, always: bool) -> None:
    """Put a copy of `rows` in their place, with a column for each value that they are joined on."""
    conditions = [query.args.get("where"), rows.parent.args.get("on") if rows.parent else None]
    pairs = [pair for condition in conditions if condition for pair in _equalities(condition, rows, tracer)]
    is_outer = isinstance(rows.parent, exp.Join) and bool(rows.parent.side)
    sides = [side for ours, theirs in pairs for side in ([ours] if is_outer else [ours, theirs])]
    is_by_id = any(side.name == "_rowid_" for side in sides[:: 1 if isinstance(query, exp.Delete) else 2])
    if not pairs or is_by_id or (not always and any(_is_stored(side, tracer) for side in sides)):
        return
    known_as, keys = rows.alias, list[Expr]()
    for ours, theirs in pairs:
        if kind_of(tracer.type_of(ours) or "") is kind_of(tracer.type_of(theirs) or ""):
            theirs.replace(call("coalesce", theirs, None))  # drops its affinity, which an index might not suit
        keys.append(alias(ours, f"{HELPER_PREFIX}joined_{len(keys)}"))
        ours.replace(exp.Column(this=name(keys[-1].alias), table=name(known_as)))
    names, all_names = set(), [col.name for col in tracer.columns(rows).values()]
    for col in [col for col in query.find_all(exp.Column) if tracer.source_of(col) is rows]:
        if col.is_star:
            names.update(all_names)
            col.replace([exp.Column(this=name(one), table=name(known_as)) for one in all_names])
        else:
            names.add(col.name)
    copied = exp.Select(expressions=[*map(column, sorted(names - {key.alias for key in keys})), *keys])
    rows.replace(indexed := statements.aliased(copied, known_as))
    indexed.this.set("from_", exp.From(this=rows))
    indexed.meta[MATERIALIZED] = True


def _equalities(condition: Expr, rows: Expr, tracer: Tracer) -> Iterator[tuple[Expr, Expr]]:
    """Each pair of a value of `rows` alone and a value of others, that must be equal."""
    if isinstance(condition, exp.Where | exp.Paren | exp.And):
        for part in condition.iter_expressions():
            yield from _equalities(part, rows, tracer)
    elif isinstance(condition, exp.EQ | exp.NullSafeEQ):
        for sides in ((condition.left, condition.right), (condition.right, condition.left)):
            if [{tracer.source_of(col) is rows for col in side.find_all(exp.Column)} for side in sides] == [
                {True},
                {False},
            ]:
                yield sides


def _is_stored(value: Expr, tracer: Tracer) -> bool:
    """Whether it is a table's column, which SQLite can index by itself."""
    if isinstance(value, exp.Paren | exp.Collate | exp.Alias):
        return _is_stored(value.this, tracer)
    rows = tracer.source_of(value) if isinstance(value, exp.Column) else None
    while isinstance(rows, exp.Subquery) and isinstance(query := rows.unnest(), exp.Select):
        if given := next((one for one in query.expressions if one.output_name == value.name), None):
            return _is_stored(given, tracer)
        rows = next(iter(sources_of(query)), None)  # by way of *
    return isinstance(rows, exp.Table)


def split_full_joins(tree: Expr) -> Expr:
    """SQLite makes no index for a FULL JOIN. This gives the left join, and then the right side's unmatched rows."""
    root = exp.Paren(this=tree)
    for join in [join for join in tree.find_all(exp.Join) if join.side == "FULL" and join.args.get("on")]:
        query = join.parent
        assert query is not None
        clauses = {clause for clause, value in query.args.items() if value} - {"expressions", "from_", "joins", "where"}
        is_by_row = not any(value.is_star or value.find(exp.AggFunc, exp.Window) for value in query.expressions)
        if is_by_row and not clauses and len(query.args["joins"]) == 1:
            join.set("side", "LEFT")
            left, unmatched = query.args["from_"].this, query.copy()
            no_rows = statements.aliased(sql("SELECT * FROM $left LIMIT 0", left=left), left.alias_or_name)
            unmatched.set("from_", exp.From(this=join.this.copy()))
            unmatched.set("joins", [exp.Join(this=no_rows, side="LEFT", on=exp.false())])
            is_alone = sql("NOT EXISTS (SELECT 1 FROM $left WHERE $on)", left=left, on=join.args["on"])
            query.replace(union_all([query.copy(), unmatched.where(is_alone)]))  # type: ignore[attr-defined]
    return root.this.pop()  # type: ignore[no-any-return]
