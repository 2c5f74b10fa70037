"""The plain statements that change tables."""

from collections.abc import Mapping, Sequence

from sqlglot import exp

from onerow.sqlgen.trees import Expr, Part, name, native_type, node


def create_table(table: exp.Table, query: Expr, *, temporary: bool = False) -> Expr:
    return exp.Create(this=table.copy(), kind="TABLE", expression=query.copy(), properties=_properties(temporary))


def create_empty(table: exp.Table, natives: Mapping[str, str], *, temporary: bool = False) -> Expr:
    columns = [exp.ColumnDef(this=name(column), kind=native_type(native)) for column, native in natives.items()]
    schema = exp.Schema(this=table.copy(), expressions=columns)
    return exp.Create(this=schema, kind="TABLE", properties=_properties(temporary))


def create_view(view: exp.Table, query: Expr, *, replace: bool = False) -> Expr:
    """The view names its tables without a catalog, so that it survives the renaming of a database file."""
    query = query.copy()
    for table in query.find_all(exp.Table):
        if table.catalog == view.catalog:
            table.set("catalog", None)
    return exp.Create(this=view.copy(), kind="VIEW", expression=query, replace=replace)


def qualify_view(root: Expr) -> None:
    """Give a view's tables its catalog again, in place, for an engine that would seek them in the session's."""
    create = root.find(exp.Create)
    if create is not None and create.kind == "VIEW" and create.this.catalog:
        for table in create.expression.find_all(exp.Table):
            if table.db and not table.catalog:
                table.set("catalog", name(create.this.catalog))


def drop(table: exp.Table, kind: str = "TABLE") -> Expr:
    return exp.Drop(tables=[table.copy()], kind=kind, exists=True)


def add_column(table: exp.Table, column: str, native: str) -> Expr:
    return exp.Alter(
        this=table.copy(), kind="TABLE", actions=[exp.ColumnDef(this=name(column), kind=native_type(native))]
    )


def retype_column(table: exp.Table, column: str, native: str, using: Expr) -> Expr:
    action = exp.AlterColumn(this=name(column), dtype=native_type(native), using=using.copy())
    return exp.Alter(this=table.copy(), kind="TABLE", actions=[action])


def insert(table: exp.Table, columns: Sequence[str], query: Expr) -> Expr:
    return exp.Insert(this=exp.Schema(this=table.copy(), expressions=[*map(name, columns)]), expression=query.copy())


def values(rows: Sequence[Sequence[Part]]) -> Expr:
    return exp.Values(expressions=[exp.Tuple(expressions=[*map(node, row)]) for row in rows])


def delete(table: exp.Table, condition: Expr, rows: Expr | None = None) -> Expr:
    """`condition` knows the table as `t`, and `rows` as `b`."""
    using = None if rows is None else [aliased(rows, "b")]
    return exp.Delete(this=aliased(table, "t"), using=using, where=exp.Where(this=condition.copy()))


def update(table: exp.Table, values: Mapping[str, Part], condition: Expr, rows: Expr | None = None) -> Expr:
    """`values` and `condition` know the table as `t`, and `rows` as `b`."""
    return exp.Update(
        this=aliased(table, "t"),
        expressions=[
            exp.EQ(this=exp.Column(this=name(column)), expression=node(value)) for column, value in values.items()
        ],
        from_=None if rows is None else exp.From(this=aliased(rows, "b")),
        where=exp.Where(this=condition.copy()),
    )


def aliased(rows: Expr, alias: str) -> Expr:
    relation = rows.copy() if isinstance(rows, exp.Table) else exp.Subquery(this=rows.copy())
    relation.set("alias", exp.TableAlias(this=exp.to_identifier(alias)))
    return relation


def _properties(temporary: bool) -> Expr | None:
    return exp.Properties(expressions=[exp.TemporaryProperty()]) if temporary else None
