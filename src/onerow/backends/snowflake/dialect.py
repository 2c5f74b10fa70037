"""Snowflake."""

import re
from dataclasses import replace
from types import MappingProxyType

from sqlglot import exp

from onerow.backends.warehouse.dialect import NESTED_IN_DUCKDB, Warehouse, retyped_by_copy, sortable, with_property
from onerow.core.errors import InputError
from onerow.sqlgen.dialect import Layout
from onerow.sqlgen.schema import TYPE, Column, Kind
from onerow.sqlgen.trees import HELPER_PREFIX, Expr, call, cast, native_type, node, sql

# https://docs.snowflake.com/en/sql-reference/date-time-input-output
_TIME_FIELDS = {
    "%Y": "YYYY", "%y": "YY", "%m": "MM", "%d": "DD", "%H": "HH24", "%I": "HH12", "%M": "MI", "%S": "SS",
    "%f": "FF", "%p": "AM", "%b": "MON", "%B": "MMMM", "%z": "TZHTZM", "T": '"T"',
}  # fmt: skip
DAY, CLOCK = "YYYY-MM-DD", "HH24:MI:SS.FF9"

_SHAPES = ("GEOGRAPHY", "GEOMETRY")


class Snowflake(Warehouse):
    name = "snowflake"
    longest_name = 255
    transactional_ddl = False
    retypes_columns = False
    has_at_time_zone = False
    primitives = "onerow.backends.snowflake.fingerprint:SnowflakePrimitives"

    widest_text = "VARCHAR"
    types = MappingProxyType(
        {
            "U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)": "NUMBER(38,0)",
            r"DECIMAL(\(.*\))": r"NUMBER\1",
            "FLOAT|DOUBLE( PRECISION)?": "FLOAT",
            "(BOOLEAN|DATE)": r"\1",
            "TIME(_NS)?": "TIME(9)",
            "TIMESTAMP(_S|_MS|_NS)?": "TIMESTAMP_NTZ(9)",
            "TIMESTAMP WITH TIME ZONE|TIMESTAMPTZ(_NS)?": "TIMESTAMP_TZ(9)",
            "BLOB": "BINARY",
            NESTED_IN_DUCKDB: "VARIANT",
        }
    )

    def rewritten(self, tree: Expr) -> Expr:
        match tree:
            case exp.Identifier():  # or r.item in one part of a statement would miss "item" in another
                tree.set("quoted", True)
            case exp.Ordered() if bool(tree.args.get("desc")) == bool(tree.args.get("nulls_first")):
                # SQLGlot leaves these out as the default, but a session or a reader of a view may have set another.
                order = "DESC NULLS FIRST" if tree.args.get("desc") else "ASC NULLS LAST"
                return exp.var(f"{tree.this.sql(self.name)} {order}")
            case exp.Subquery() if isinstance(tree.this, exp.Var):  # a user's own text, which SQLGlot would look into
                return exp.Table(this=exp.var(f"({tree.this.name})"), alias=tree.args.get("alias"))
            case exp.Window() if isinstance(tree.this, exp.RowNumber) and not tree.args.get("order"):
                tree.set("order", exp.Order(expressions=[exp.Null()]))
            case exp.Create() if tree.kind == "VIEW" and tree.args.get("replace"):
                with_property(tree, exp.CopyGrantsProperty())
            case exp.Create() if isinstance(tree.this, exp.Schema) and tree.this.this.name.startswith(HELPER_PREFIX):
                tree.set("exists", True)  # a run that was killed before its commit leaves its side tables, empty
            case exp.Cast() if tree.to.text("kind") in _SHAPES and not isinstance(tree.this, exp.Null):
                # Only a VARIANT can be cast to these. Their own functions take text too.
                is_text = tree.this.meta.get(TYPE, (None,))[0] in (Kind.TEXT, Kind.JSON)
                return call(f"TO_{tree.to.text('kind')}", tree.this) if is_text else node(tree.this)
            case exp.AlterColumn():
                tree.set("using", None)
        return tree

    def stored_name(self, name: str) -> str:
        is_plain = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_$]*", name) and not name.startswith(HELPER_PREFIX)
        return name.upper() if is_plain and not self.keep_case else name

    def retyped(self, table: exp.Table, old: Column, native: str) -> list[Expr]:
        """Only a number's precision can change in place. Copying a column would lose other writers' rows."""
        if old.native.startswith("NUMBER") and old.native.partition(",")[2] == native.partition(",")[2]:
            return super().retyped(table, old, native)
        script = "; ".join(map(self.render, retyped_by_copy(table, old, native)))
        raise InputError(
            f"{table.name}: the new values of {old.name} need {native}, and Snowflake cannot turn a {old.native} "
            f"column into that in one step. Correct the values, or stop the table's other writers and run: {script}"
        )

    def laid_out(self, create: Expr, layout: Layout) -> list[Expr]:
        """A clustering key is billed for as long as the table changes, so only `--partition-by` sets one."""
        by = [part.ref for part in sortable(replace(layout, key=()))]
        return [with_property(create.copy(), exp.ClusterProperty(expressions=by)) if by else create]

    def text(self, value: Expr) -> Expr:
        """Not every type can be cast to text: https://docs.snowflake.com/en/sql-reference/data-type-conversion"""
        _, native = value.meta.get(TYPE, (None, ""))
        if native in _SHAPES:
            return call("ST_ASEWKT", value)
        if native.startswith(("VECTOR", "MAP", "ARRAY(", "OBJECT(")):
            return call("TO_JSON", cast(value, "ARRAY" if native.startswith("VECTOR") else "VARIANT"))
        return super().text(value)

    def scalar_text(self, value: Expr, of: Column) -> Expr:
        return self.exact_text(self.text(value) if of.kind is Kind.JSON else value)

    def exact_text(self, value: Expr) -> Expr:
        """An empty specification means no collation, which regular expressions also need."""
        return node(value) if isinstance(value, exp.Collate) else exp.Collate(this=node(value), expression=node(""))

    def comparable(self, value: Expr, of: Column) -> Expr:
        if of.native in _SHAPES:  # which have no equality
            return call("ST_ASEWKB", value)
        return self.exact_text(value) if of.kind is Kind.TEXT else of.typed(node(value))

    def trimmed(self, text: Expr) -> Expr:
        return super().trimmed(self.exact_text(text))

    def lowered(self, text: Expr) -> Expr:
        return super().lowered(self.exact_text(text))

    def matches(self, text: Expr, pattern: str) -> Expr:
        return call("REGEXP_LIKE", self.exact_text(text), pattern)

    def replaced(self, text: Expr, pattern: str, replacement: str) -> Expr:
        return call("REGEXP_REPLACE", self.exact_text(text), pattern, replacement)

    def parsed(self, text: Expr, native: str) -> Expr:
        text, wanted = self.text(text), self.native(native)  # TRY_CAST takes nothing but text
        if wanted == "VARIANT":
            return call("TRY_PARSE_JSON", text)
        return exp.TryCast(this=text, to=native_type(wanted), requires_string=True)

    def parsed_time(self, text: Expr, strptime_format: str) -> Expr:
        form = "".join(_TIME_FIELDS.get(piece, piece) for piece in re.findall("%.|.", strptime_format))
        if "%z" not in strptime_format:
            return call("TRY_TO_TIMESTAMP_NTZ", text, form)
        moments = [call("TRY_TO_TIMESTAMP_TZ", text, form.replace("TZHTZM", f"TZH{to}")) for to in (":TZM", "TZM", "")]
        return self.in_utc(sql("coalesce($moments)", moments=moments))

    def in_utc(self, instant: Expr) -> Expr:
        return cast(call("CONVERT_TIMEZONE", "UTC", instant), self.native("TIMESTAMP"))
