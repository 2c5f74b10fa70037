"""Changes to a finished tree, for what GoogleSQL says in another way. Each works in place."""

from collections.abc import Mapping

from sqlglot import exp

from onerow.backends.bigquery import types
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import HELPER_PREFIX, Expr, all_of, call, cast, native_type, sql

_LEAST = {"INT64": str(-(2**63)), "DATE": "0001-01-01", "DATETIME": "0001-01-01", "TIMESTAMP": "0001-01-01 00:00:00+00"}


def bracket_users_query(root: Expr) -> None:
    """SQLGlot looks inside subqueries when it prints GoogleSQL, and the text of --query is no tree."""
    for subquery in list(root.find_all(exp.Subquery)):
        if isinstance(subquery.this, exp.Var):
            subquery.replace(exp.Table(this=exp.var(f"({subquery.this.name})"), alias=subquery.args.get("alias")))


def delete_by_exists(root: Expr) -> None:
    """There is no DELETE ... USING. Conditions on the target alone stay outside, where they prune partitions.

    https://cloud.google.com/bigquery/docs/reference/standard-sql/dml-syntax#delete_statement
    """
    delete = root.find(exp.Delete)
    if delete is None or not delete.args.get("using"):
        return
    (rows,), condition = delete.args.pop("using"), delete.args["where"].this
    parts = list(condition.flatten()) if isinstance(condition, exp.And) else [condition]
    joining = [part for part in parts if any(col.table == rows.alias for col in part.find_all(exp.Column))]
    exists = exp.Exists(this=exp.select("1").from_(rows).where(all_of(joining)))
    delete.set("where", exp.Where(this=all_of([*(part for part in parts if part not in joining), exists])))


def unnest_in_from(root: Expr) -> None:
    """UNNEST cannot stand among the selected values."""
    for unnest in list(root.find_all(exp.Explode)):
        select, item = unnest.parent_select, exp.to_identifier(f"{HELPER_PREFIX}item")
        assert select is not None
        items = exp.Unnest(expressions=[unnest.this], alias=exp.TableAlias(columns=[item]))
        select.append("joins", exp.Join(this=items, kind="CROSS"))
        unnest.replace(exp.Column(this=item.copy()))


def order_aggregates_plainly(root: Expr) -> None:
    """ARRAY_AGG takes no NULLS LAST, and an array can hold no NULL.

    https://cloud.google.com/bigquery/docs/reference/standard-sql/aggregate_functions#array_agg
    """
    for aggregate in root.find_all(exp.ArrayAgg):
        for term in aggregate.find_all(exp.Ordered):
            term.set("nulls_first", not term.args.get("desc"))


def filter_partitions(root: Expr, required: Mapping[tuple[str, ...], Column]) -> None:
    """Give each table that requires a partition filter one that every row meets. Other filters still prune.

    https://cloud.google.com/bigquery/docs/querying-partitioned-tables#require_a_partition_filter_in_queries
    """
    for table in list(root.find_all(exp.Table)) if required else ():
        by = required.get(tuple(part.name for part in table.parts))
        if by is None:
            continue
        everywhere = sql("($by >= $least OR $by IS NULL)", by=by.ref, least=cast(_LEAST[by.native], by.native))
        if isinstance(table.parent, exp.Delete | exp.Update) and table.arg_key == "this":
            for col in everywhere.find_all(exp.Column):
                col.set("table", exp.to_identifier(table.alias))
            table.parent.where(everywhere, copy=False)
        elif isinstance(table.parent, exp.From | exp.Join):
            alias = table.args.pop("alias", None)
            rows = sql("SELECT * FROM $table WHERE $everywhere", table=table, everywhere=everywhere)
            table.replace(exp.Subquery(this=rows, alias=alias))


def unshadow_columns(root: Expr) -> None:
    """A table's alias hides a column of the same name, so that `SELECT v FROM t AS v` gives whole rows.

    https://cloud.google.com/bigquery/docs/reference/standard-sql/query-syntax#range_variables
    """
    columns = list(root.find_all(exp.Column))
    used = {col.name.casefold() for col in columns if not col.table and col.this.args.get("quoted")}
    for table in root.find_all(exp.Table):
        if isinstance(table.parent, exp.From | exp.Join) and not table.alias and table.name.casefold() in used:
            table.set("alias", exp.TableAlias(this=table.this.copy()))
    aliases = [alias for alias in root.find_all(exp.TableAlias) if not isinstance(alias.parent, exp.CTE)]
    hiding = used & {alias.name.casefold() for alias in aliases}
    for name in [alias.this for alias in aliases] + [col.args.get("table") for col in columns]:
        if name is not None and name.name.casefold() in hiding:
            name.set("this", HELPER_PREFIX + name.name)


def spell_types(root: Expr) -> None:
    """A cast takes no length or scale, so a cast to NUMERIC(9,2) rounds as that column would.

    https://cloud.google.com/bigquery/docs/reference/standard-sql/data-types#parameterized_data_types
    """
    for kind in list(root.find_all(exp.DataType)):
        if kind.this is not exp.DataType.Type.USERDEFINED:
            continue
        native, use = str(kind.args["kind"]), kind.parent
        kind.replace(native_type(types.printed(types.bare(native) if isinstance(use, exp.Cast) else native)))
        if isinstance(use, exp.Cast) and (scale := types.scale_of(native)) is not None:
            rounded = use.replace(call("ROUND", None, scale))
            rounded.expressions[0].replace(use)
