"""Standard SQL in the forms that MySQL and MariaDB take."""

from sqlglot import exp, transforms

from onerow.backends.mysql.lineage import Lineage
from onerow.backends.mysql.plans import ALL_ROWS
from onerow.backends.mysql.types import Flavor, kind_of, labels_of
from onerow.core.errors import InputError
from onerow.sqlgen.schema import MOMENTS
from onerow.sqlgen.trees import HELPER_PREFIX, Expr, alias, call, column, name, sources_of, sql, union_all


def reshaped(tree: Expr, lineage: Lineage) -> Expr:
    """A relation without the clauses that the server lacks. It may be changed in place."""
    match tree:
        case exp.Subquery() if tree.alias_column_names:
            return _renamed(tree, lineage)
        case exp.Select() if tree.args.get("group") and tree.args["group"].find(exp.GroupingSets):
            return _each_grouping_set(tree)
        case exp.Select() if any(join.side == "FULL" for join in tree.args.get("joins") or ()):
            return _without_full_join(tree)
        case exp.Select() if isinstance(tree.parent, exp.Subquery) and tree.args.get("order"):
            return tree if tree.args.get("limit") else tree.limit(ALL_ROWS, copy=False)
        case exp.Delete() if isinstance(found := tree.args["where"].this, exp.Exists) and not tree.args.get("using"):
            tree.set("using", sources_of(found.this))  # as a join, it can use the table's indexes
            tree.set("where", found.this.args.get("where"))
        case exp.Table() if _rereads_target(tree):  # error 1093
            copy = sql("SELECT * FROM $table AS r LIMIT $all", table=tree, all=ALL_ROWS)
            return exp.Subquery(this=copy, alias=exp.TableAlias(this=name(tree.alias_or_name)))
    return tree


def respelt(tree: Expr, lineage: Lineage, flavor: Flavor) -> Expr:
    """A node whose parts are already respelt. It may be changed in place."""
    match tree:
        case exp.Cast() if tree.this == exp.Literal.string("Infinity"):
            return exp.null()
        case exp.Cast() if native := lineage.native(tree):
            return flavor.cast(tree.this, lineage.native(tree.this), native)
        case exp.Collate() if tree.expression.name == "C":
            return flavor.exact(tree.this)
        case exp.Array():
            return call("JSON_ARRAY", *tree.expressions)
        case exp.ArrayAgg():
            raise InputError("MySQL has no lists to gather values into. Drop --collect, or work on a copy.")
        case exp.Is(expression=exp.Null()) if kind_of(lineage.native(tree.this)) in MOMENTS:
            return exp.paren(exp.NullSafeEQ(**tree.args))  # a zero date IS NULL, where its column is NOT NULL
        case exp.GT() | exp.LT() if _is_enum(tree.left, lineage) and _is_enum(tree.right, lineage):
            return type(tree)(this=_rank(tree.left, lineage), expression=_rank(tree.right, lineage))
        case exp.Star() if isinstance(tree.parent, exp.Select) and tree.index:  # only the first may be bare
            return exp.Column(this=exp.Star(), table=sources_of(tree.parent)[0].args["alias"].this.copy())
        case exp.Select() if tree.find_ancestor(exp.Subquery):  # where no two columns may have one name
            values = enumerate(tree.expressions)
            named = [
                alias(one.unalias(), f"_{place}") if one in tree.expressions[:place] else one for place, one in values
            ]
            tree.set("expressions", named)
        case exp.Subquery() if _is_plain_union(tree.this) and _is_plain_union(tree.parent) and not tree.this.ctes:
            return tree.unnest()  # in brackets, a column of NULLs would turn the whole union's into bytes
        case exp.Order():
            tree.set("expressions", [part for term in tree.expressions for part in _sort_terms(term, lineage)])
        case exp.Update():
            for assignment in tree.expressions:
                assignment.this.set("table", exp.to_identifier(tree.this.alias))
            if source := tree.args.pop("from_", None):
                tree.this.set("joins", [exp.Join(this=source.this)])
        case exp.Delete():
            tree.this.set("joins", [exp.Join(this=source) for source in tree.args.pop("using", None) or ()])
            tree.set("tables", [exp.to_table(tree.this.alias)])
        case exp.Create() if not tree.find(exp.TemporaryProperty):
            _define(tree, lineage)
    return tree


def _renamed(relation: exp.Subquery, lineage: Lineage) -> Expr:
    """MariaDB takes no list of names after an alias."""
    names, first = relation.alias_column_names, relation.this
    while isinstance(first, exp.SetOperation | exp.Subquery):
        first = first.this
    values = []
    for value in first.expressions:
        values += [column(text) for text, _ in lineage.selected(value, first)] if value.is_star else [value]
    first.set("expressions", [alias(value.unalias(), new) for value, new in zip(values, names, strict=True)])
    relation.args["alias"].set("columns", None)
    return relation


def _each_grouping_set(select: exp.Select) -> Expr:
    sets = [
        [col.name for col in one.find_all(exp.Column)] for one in next(select.find_all(exp.GroupingSets)).expressions
    ]
    shared, queries = select.args.pop("with_", None), []
    for names in sets:
        query = select.copy()
        query.set("group", exp.Group(expressions=[*map(column, names)]))
        for value in list(query.expressions):
            for grouping in list(value.find_all(exp.Grouping)):
                grouping.replace(exp.convert(int(grouping.expressions[0].name not in names)))
            for col in list(value.find_all(exp.Column)):
                if col.name not in names and any(col.name in others for others in sets):
                    col.replace(exp.null())
        queries.append(query)
    united = union_all(queries)
    united.set("with_", shared)
    return united


def _without_full_join(select: exp.Select) -> Expr:
    united = transforms.eliminate_full_outer_join(select.copy())
    right = united.expression
    if right and len(joins := right.args["joins"]) == 1 and not right.is_star:  # so that its inner side gets an index
        outer, inner = joins[0].this, right.args["from_"].this
        right.args["from_"].set("this", outer)
        joins[0].set("this", inner)
        joins[0].set("side", "LEFT")
    return united


def _is_plain_union(query: Expr | None) -> bool:
    return isinstance(query, exp.Union) and not any(map(query.args.get, ("distinct", "order", "limit")))


def _rereads_target(table: exp.Table) -> bool:
    change = table.find_ancestor(exp.Update, exp.Delete)
    return change is not None and table is not change.this and table.parts == change.this.parts


def _is_enum(value: Expr, lineage: Lineage) -> bool:
    return (lineage.native(value) or "").startswith("enum")


def _rank(value: Expr, lineage: Lineage) -> Expr:
    """An enum's place in its type. The server compares enums as text."""
    return call("NULLIF", call("FIELD", value, *labels_of(lineage.native(value) or "")), 0)


def _sort_terms(term: Expr, lineage: Lineage) -> list[Expr]:
    """There is no NULLS LAST: NULL is lowest."""
    if not isinstance(term, exp.Ordered):
        return [term]
    value, descending = term.this, bool(term.args.get("desc"))
    value = _rank(value, lineage) if _is_enum(value, lineage) else value
    terms = [value]
    if bool(term.args.get("nulls_first")) == descending and not value.is_int:
        terms.insert(0, call("ISNULL", value))
    return [exp.Ordered(this=part, desc=descending or None, nulls_first=not descending) for part in terms]


def _define(create: exp.Create, lineage: Lineage) -> None:
    if create.kind == "VIEW":
        create.set("properties", exp.Properties(expressions=[exp.SqlSecurityProperty(this="INVOKER")]))
    elif create.kind == "TABLE":
        create.set("properties", exp.Properties(expressions=[exp.EngineProperty(this=exp.var("InnoDB"))]))
        if create.expression:  # the server would make each column only as wide as these values need
            columns = [
                exp.ColumnDef(this=name(text), kind=exp.DataType(this=exp.DType.USERDEFINED, kind=traced.native))
                for text, traced in lineage.outputs(create.expression)
                if traced.native
            ]
            create.set("this", exp.Schema(this=create.this, expressions=columns))
        elif create.this.this.name.startswith(HELPER_PREFIX):
            create.set("exists", True)  # a run that was killed before its commit leaves its side tables, empty
