"""Bytes by Google's rules: a statement bills the columns that it names, in the partitions that constants leave.

https://cloud.google.com/bigquery/docs/querying-partitioned-tables
https://cloud.google.com/bigquery/docs/reference/standard-sql/dml-syntax#on-demand-query-size-calculation
"""

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.pushdown_projections import pushdown_projections
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import traverse_scope

from tests.engines.bigquery import zeta

CELL_BYTES = 10**6


def size_of(statement, tables):
    """LIMIT saves nothing. Of onerow's tables only whole copies count: the rest grow with the batch or the changes."""
    tables = {path[-1]: table for path, table in tables.items()}
    counted = {name for name in tables if name.startswith("_onerow_rows_") or not name.startswith("_onerow_")}
    if not counted:
        return 0
    tree = sqlglot.parse_one(statement, read="bigquery")
    for table in tree.find_all(exp.Table):
        table.set("db", None)
        table.set("catalog", None)
    changed = tree.this.name if isinstance(tree, exp.Delete) else None
    query = exp.select("1").from_(tree.this).where(tree.args["where"].this) if changed else tree.expression or tree
    schema = {name: {field["name"]: "INT64" for field in table.fields} for name, table in tables.items()}
    query = pushdown_projections(qualify(query.copy(), schema=schema, dialect="bigquery"))
    cells, rewritten = set(), 0
    for scope in traverse_scope(query):
        for alias, source in scope.selected_sources.items():
            if isinstance(node := source[1], exp.Table) and node.name in counted:
                table = tables[node.name]
                names = {col.name for col in scope.columns if col.table == alias}
                rows = _scanned(node, table)
                cells |= {(node.name, row, name) for row in rows for name in names}
                if changed and scope.is_root:
                    rewritten = len(rows) * len(table.fields)
    return CELL_BYTES * (len(cells) + rewritten)


def _scanned(node, table):
    """The numbers of the rows in each partition that a constant filter on the table's rows lets through."""
    by, filters, select = table.about.get("timePartitioning", {}).get("field"), ["TRUE"], node.parent_select
    if by is None:
        return range(len(table.rows))
    while select:
        condition = select.args["where"].this.unnest() if select.args.get("where") else exp.true()
        for part in condition.flatten() if isinstance(condition, exp.And) else [condition]:
            if {col.name for col in part.find_all(exp.Column)} == {by} and not part.find(exp.Select):
                filters.append(part.transform(_unqualified).sql("bigquery"))
        is_passed_on = isinstance(select.parent, exp.Subquery) and not select.args.get("group")
        select = select.parent_select if is_passed_on and not select.find(exp.Window) else None
    place = [field["name"] for field in table.fields].index(by)
    days = [str(row[place])[:10] for row in table.rows]
    passing = zeta.query(f"SELECT `{by}` FROM `t` WHERE ({') AND ('.join(filters)})", {("t",): table}).rows
    read = {str(value)[:10] for (value,) in passing}
    return [number for number, day in enumerate(days) if day in read]


def _unqualified(node):
    return exp.column(node.name, quoted=True) if isinstance(node, exp.Column) else node
