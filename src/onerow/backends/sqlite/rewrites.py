"""Turns the SQL that onerow builds into what SQLite takes, and runs quickly."""

from sqlglot import exp

from onerow.backends.sqlite import functions, types
from onerow.backends.sqlite.joins import MATERIALIZED
from onerow.backends.sqlite.tracing import Tracer
from onerow.core.errors import InputError
from onerow.rules.fingerprint.primitives import chained
from onerow.sqlgen import statements
from onerow.sqlgen.schema import Kind
from onerow.sqlgen.trees import HELPER_PREFIX, Expr, call, name, native_type, node, sql, union_all

EITHER = "onerow_either"
_GIVEN = "onerow_given"  # in the `meta` of a cast or a sum, the type of its operand
_SECONDS = {"DAY": 86_400, "SECOND": 1}


def either(exact: Expr, plain: Expr) -> Expr:
    """`plain` stands in where other programs run the SQL, and so lack onerow's functions."""
    return call(EITHER, exact, plain)


def note_types(tree: Expr, tracer: Tracer) -> None:
    """Without this, `rewritten` takes every operand for a value of any type."""
    for part in tree.find_all(exp.Cast, exp.Sum):
        part.meta[_GIVEN] = tracer.type_of(part.this) or types.ANY


def rewritten(tree: Expr) -> list[Expr]:
    is_stored = isinstance(tree, exp.Create) and tree.kind in ("VIEW", "INDEX")
    root = exp.Paren(this=tree)
    for part in reversed(list(tree.walk())):  # children first
        if (new := _rewritten(part, is_stored)) is not part:
            part.replace(new)
    tree = root.this.pop()
    if is_stored:
        return _for_other_programs(tree)
    query = tree.expression if isinstance(tree, exp.Create | exp.Insert) else tree
    # A subquery cannot leave the scope of a CTE that it may refer to.
    if isinstance(query, exp.Query | exp.DML) and all(ctes.parent is query for ctes in query.find_all(exp.With)):
        _name_subqueries(query)
    return [tree]


def _rewritten(part: Expr, is_stored: bool) -> Expr:
    match part:
        case exp.Anonymous() if part.name == EITHER:
            return exp.Paren(this=part.expressions[is_stored])
        case exp.Anonymous() if part.name == "rpad":
            text, length, filler = part.expressions
            return sql("substr($text || $end, 1, $n)", text=text, end=filler.name * int(length.name), n=length)
        case exp.Cast() if isinstance(part.parent, exp.Array):  # a sampled row, whose hash must not depend on types
            return exp.Paren(this=part.this)
        case exp.Select() if part.args.get("group") and part.args["group"].find(exp.GroupingSets):
            return _without_grouping_sets(part)
        case exp.Cast() if part.to.this is exp.DType.USERDEFINED:
            return _cast(part, part.meta.get(_GIVEN, types.ANY), part.to.args["kind"], is_stored)
        case exp.Sum() if types.kind_of(part.meta.get(_GIVEN, types.ANY)) is Kind.DECIMAL and not is_stored:
            return call("onerow_sum", part.this)
        case exp.Add() if isinstance(part.expression, exp.Interval):
            return _later(part.this, int(part.expression.name), part.expression.text("unit"))
        case exp.ColumnDef():
            declared = types.declared(part.args["kind"].args["kind"])
            part.set("kind", None if declared == types.ANY else native_type(declared))
        case exp.Delete() if part.args.get("using"):
            return _without_using(part)
        case exp.Concat():
            return chained(*(call("coalesce", text, "") for text in part.expressions))
        case exp.MD5():
            return call("onerow_md5", part.this)
        case exp.Left():
            return call("substr", part.this, 1, part.expression)
        case exp.Array():
            return chained(*(call("quote", item) for item in part.expressions))
        case exp.ArrayAgg():
            raise InputError("SQLite has no lists. Drop --collect, or first copy the table to a file with onerow read.")
    return part


def _cast(cast: exp.Cast, given: str, native: str, is_stored: bool) -> Expr:
    """SQLite's own CAST cuts floats to 15 digits, and makes 0 of anything that is no number."""
    value, had, wanted = cast.this, types.kind_of(given), types.kind_of(native)
    is_strict = not isinstance(cast, exp.TryCast)
    is_respelt = types.declared(given) == types.declared(native) and is_strict and native != "TEXT"
    is_same = had is wanted and had not in (Kind.DECIMAL, types.MIXED) and " IN " not in native
    is_same = is_same and given not in (types.SQLALCHEMY, types.DJANGO)
    if isinstance(value, exp.Null) or is_respelt or is_same or given == native:
        return exp.Paren(this=value)
    if wanted is Kind.TEXT and " IN " not in native:
        return _text(value, given, is_stored)
    if isinstance(value, exp.Literal) and wanted is not Kind.DECIMAL:
        return node(functions.cast(value.to_py(), native, True))
    if (had, wanted) == (Kind.DATE, Kind.TIMESTAMP) and native != types.SQLALCHEMY:
        return chained(value, " 00:00:00")
    if is_stored and wanted is Kind.DECIMAL and is_strict:
        return call("round", value, types.decimal_digits(native)[1])
    return call("onerow_cast", value, native, not is_strict)


def _text(value: Expr, given: str, is_stored: bool) -> Expr:
    kind = types.kind_of(given)
    if kind is Kind.BOOLEAN:
        return sql("CASE $value WHEN 1 THEN 'true' WHEN 0 THEN 'false' END", value=value)
    if kind in (Kind.FLOAT, Kind.DECIMAL, Kind.BINARY, types.MIXED) and not is_stored:
        return call("onerow_text", value, given)
    return sql("CAST($value AS TEXT)", value=value)


def _later(moment: Expr, amount: int, unit: str) -> Expr:
    if unit not in _SECONDS:
        return call("onerow_later", moment, amount)
    seconds = call("datetime", call("substr", moment, 1, 19), f"+{amount * _SECONDS[unit]} seconds")
    return chained(seconds, call("substr", moment, 20))


def _without_using(delete: exp.Delete) -> Expr:
    (rows,), where = delete.args["using"], delete.args["where"].this
    template = "EXISTS (SELECT 1 FROM $rows WHERE $where)"
    if any(col.name == "_rowid_" for col in where.find_all(exp.Column)):  # spares a scan of the table
        template = "t._rowid_ IN (SELECT t._rowid_ FROM $rows CROSS JOIN $stored WHERE $where)"
    return exp.Delete(this=delete.this, where=exp.Where(this=sql(template, rows=rows, stored=delete.this, where=where)))


def _without_grouping_sets(query: exp.Select) -> Expr:
    """One query for each set, in which the other sets' columns are NULL."""
    ctes, sets = query.args.pop("with_", None), query.args.pop("group").find(exp.GroupingSets).expressions
    grouped, parts = {col.name for one in sets for col in one.expressions}, []
    for one in sets:
        parts.append(part := query.group_by(*one.expressions))
        absent = grouped - {col.name for col in one.expressions}
        for col in [col for value in part.expressions for col in value.find_all(exp.Column) if col.name in grouped]:
            if isinstance(col.parent, exp.Grouping):
                col.parent.replace(node(int(col.name in absent)))
            elif col.name in absent:
                col.replace(exp.null())
    (united := union_all(parts)).set("with_", ctes)
    return united


def _name_subqueries(query: Expr) -> None:
    """SQLite's parser overflows at about 15 nested queries, and only a CTE can rename columns."""
    ctes: list[Expr] = []
    for rows in reversed(list(query.find_all(exp.Subquery))):
        if isinstance(rows.parent, exp.From | exp.Join):
            label, columns = f"{HELPER_PREFIX}{len(ctes) + 1}", [*map(name, rows.alias_column_names)]
            ctes.append(exp.CTE(this=rows.this, alias=exp.TableAlias(this=name(label), columns=columns)))
            ctes[-1].set("materialized", rows.meta.get(MATERIALIZED))
            rows.replace(exp.Table(this=name(label), alias=rows.alias and exp.TableAlias(this=name(rows.alias))))
    if ctes:
        given = query.args.get("with_")  # in SQLite, a CTE may refer to a later one
        query.set("with_", exp.With(expressions=ctes + (given.expressions if given else [])))


def _for_other_programs(create: exp.Create) -> list[Expr]:
    if any(function.name.startswith("onerow_") for function in create.find_all(exp.Anonymous)):
        raise InputError(
            "SQLite has no functions for this rule, so it cannot be kept in a view or an index. "
            "--normalize works there only for case, and text orders only as plain numbers or ISO times. "
            "Store the key or the order in that form, or write a table with -o."
        )
    if create.kind == "INDEX":
        return [create]
    for rows in create.expression.find_all(exp.Table):
        rows.set("db", None)  # a view that names its schema breaks the file when it is attached under another name
    _name_subqueries(create.expression)
    replaces = create.args.pop("replace", False)
    return [statements.drop(create.this, "VIEW"), create] if replaces else [create]
