"""What Snowflake's and Redshift's SQL share: no row ids, no Unicode forms, and names that fold."""

import re
from collections.abc import Mapping

from sqlglot import exp

from onerow.sqlgen import statements
from onerow.sqlgen.dialect import DUCKDB_TYPES, Dialect, Layout, type_from
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import HELPER_PREFIX, Expr, cast, column, sql

NESTED_IN_DUCKDB = r"JSON|.*\]|(STRUCT|MAP|UNION|TUPLE)\(.*|VARIANT"


class Warehouse(Dialect):
    row_id_columns = ()
    nfc_function = None
    has_lasting_hash = True  # taken on trust, since asking would cost each load a round trip
    prefers_update = True  # a row that is inserted again would get new values in its identity columns

    types: Mapping[str, str]  # a pattern of DuckDB's types -> the type that holds all their values
    widest_text: str  # for every type that `types` does not list

    def __init__(self, *, keep_case: bool = False) -> None:
        self.keep_case = keep_case

    def render(self, tree: Expr, *, pretty: bool = False) -> str:
        root = exp.Paren(this=tree.copy())
        # Children first, so that a rewrite finds its parts already rewritten.
        for part in reversed(list(root.this.walk())):
            if (rewritten := self.rewritten(part)) is not part:
                part.replace(rewritten)
        return super().render(root.this.pop(), pretty=pretty)

    def rewritten(self, tree: Expr) -> Expr:
        """A node as the engine takes it. It may be changed in place."""
        return tree

    def native(self, duckdb_type: str) -> str:
        return type_from(self.types, duckdb_type, self.widest_text)

    def common(self, column: Column) -> str | None:
        if column.kind in (Kind.INTEGER, Kind.DECIMAL):
            sized = re.search(r"\(.*\)", column.native)
            return f"DECIMAL{sized[0]}" if sized else column.native
        return "FLOAT" if column.native == "REAL" else DUCKDB_TYPES.get(column.kind)


def retyped_by_copy(table: exp.Table, old: Column, native: str) -> list[Expr]:
    """A new column takes the old one's values, and then its name."""
    spare = f"{HELPER_PREFIX}retyped"
    drop = exp.Drop(tables=[old.ref], kind="COLUMN")
    rename = exp.RenameColumn(this=column(spare), to=old.ref)
    return [
        statements.add_column(table, spare, native),
        statements.update(table, {spare: cast(old.ref, native)}, sql("TRUE")),
        *(exp.Alter(this=table.copy(), kind="TABLE", actions=[action]) for action in (drop, rename)),
    ]


def sortable(layout: Layout) -> list[Column]:
    """The columns by which a new table's rows can be clustered, partitions first."""
    unsortable = (Kind.JSON, Kind.BINARY, Kind.OTHER)
    return [col for col in dict.fromkeys(layout.partition_by + layout.key) if col.kind not in unsortable]


def with_property(create: Expr, added: Expr) -> Expr:
    properties = create.args.get("properties") or exp.Properties(expressions=[])
    properties.append("expressions", added)
    create.set("properties", properties)
    return create
