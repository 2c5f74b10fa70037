"""Spark SQL, which Databricks speaks too."""

import re
from collections.abc import Callable, Sequence

from sqlglot import ErrorLevel, exp
from sqlglot.dialects.dialect import Dialect as Printer

from onerow.backends.spark import types
from onerow.sqlgen.dialect import Dialect, Layout
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.statements import qualify_view
from onerow.sqlgen.trees import HELPER_PREFIX, Expr, call, cast, name, node, sql, struct

# https://spark.apache.org/docs/3.5.1/sql-ref-datetime-pattern.html
_TIME_FIELDS = {
    "%Y": "yyyy", "%y": "yy", "%m": "M", "%d": "d", "%H": "H", "%I": "h", "%M": "mm", "%S": "ss",
    "%f": "SSSSSS", "%p": "a", "%b": "MMM", "%B": "MMMM", "%z": "[XXX][X]", "'": "''",
}  # fmt: skip
_LAST_SHORT_YEAR = 2068  # strptime reads 69 as 1969, and Spark as 2069


class Spark(Dialect):
    name = "spark"
    transactional_ddl = False
    has_at_time_zone = False
    retypes_columns = False
    sorts_inserts = False
    row_id_columns = ()
    nfc_function = None
    first_row_idiom = "struct"
    primitives = "onerow.backends.spark.fingerprint:SparkPrimitives"

    def render(self, tree: Expr, *, pretty: bool = False) -> str:
        tree = _statement(tree.copy())
        qualify_view(tree)
        for window in tree.find_all(exp.Window):
            if isinstance(window.this, exp.RowNumber) and not window.args.get("order"):  # which Spark insists on
                window.set("order", exp.Order(expressions=[node(0)]))
        for gathered in list(tree.find_all(exp.ArrayAgg)):
            if isinstance(gathered.this, exp.Order):  # or it is printed without its order
                gathered.replace(_sorted_list(gathered.this.this, gathered.this.expressions[0].this))
        if tree.find(exp.Exists):
            _rename_sides(tree)
        for attempt in tree.find_all(exp.TryCast):  # or it is printed as CAST
            attempt.set("safe", True)
        printer = Printer.get_or_raise(self.name)
        return printer.generate(tree, copy=False, unsupported_level=ErrorLevel.RAISE, pretty=pretty, comments=False)

    def native(self, duckdb_type: str) -> str:
        return types.from_duckdb(duckdb_type)

    def common(self, column: Column) -> str | None:
        return types.to_duckdb(column.native)

    def laid_out(self, create: Expr, layout: Layout) -> list[Expr]:
        if layout.partition_by:
            by = exp.Schema(expressions=[name(part.name) for part in layout.partition_by])
            create = create.copy()
            create.set("properties", exp.Properties(expressions=[exp.PartitionedByProperty(this=by)]))
        return [create]

    def exact_text(self, value: Expr) -> Expr:
        return value  # `comparable` takes off any collation

    def comparable(self, value: Expr, of: Column) -> Expr:
        if of.kind is Kind.OTHER and not of.native.startswith("interval"):
            return call("to_json", value) if of.native == "variant" else self.text(value)
        return _without_maps(_uncollated(value, of.native), of.native)

    def item_of(self, listed: Column) -> Column:
        native = types.item_of(listed.native) or listed.native
        return Column(listed.name, types.kind_of(native), native)

    def sortable(self, value: Expr, of: Column) -> Expr:
        if of.kind is not Kind.NESTED:
            return self.comparable(value, of)
        return _with_nulls_highest(_uncollated(value, of.native), of.native)

    def hashed(self, values: Sequence[Expr]) -> Expr:
        # xxhash64 skips NULL, so that (1, NULL) would otherwise hash as (NULL, 1).
        marks = [call("isnull", value) for value in values[:-1]]
        return call("xxhash64", *values, *marks)

    def matches(self, text: Expr, pattern: str) -> Expr:
        return call("regexp_like", text, rf"\A(?:{pattern})\z")

    def replaced(self, text: Expr, pattern: str, replacement: str) -> Expr:
        return call("regexp_replace", text, pattern, re.sub(r"\\(\d)", r"$\1", replacement.replace("$", r"\$")))

    def parsed(self, text: Expr, native: str) -> Expr:
        return cast(text, self.native(native), or_null=True)

    def parsed_time(self, text: Expr, strptime_format: str) -> Expr:
        moment = self.in_utc(call("try_to_timestamp", text, _time_pattern(strptime_format)))
        if "%y" not in strptime_format:
            return moment
        earlier = sql("$moment - $century", moment=moment, century=call("make_ym_interval", 100))
        template = "CASE WHEN $year > $last THEN $earlier ELSE $moment END"
        return sql(template, year=call("year", moment), last=_LAST_SHORT_YEAR, earlier=earlier, moment=moment)

    def in_utc(self, instant: Expr) -> Expr:
        epoch, microsecond = cast("1970-01-01", "timestamp_ntz"), cast("0.000001", "decimal(6,6)")
        template = "$epoch + $unit * $microseconds"
        unit = call("make_dt_interval", 0, 0, 0, microsecond)
        return sql(template, epoch=epoch, unit=unit, microseconds=call("unix_micros", instant))


def transformed(items: Expr, native: str, change: Callable[[Expr], Expr]) -> Expr:
    """An array with each item changed. A map is the array of its entries, sorted by key."""
    item = name(f"{HELPER_PREFIX}item_{len(native)}")  # an inner type is shorter, so no name hides another
    if native.startswith("map<"):
        entry = call("named_struct", "key", item, "value", call("element_at", items, item))
        items = call("transform", call("array_sort", call("map_keys", items)), _lambda(item, entry))
    return call("transform", items, _lambda(item, change(exp.Column(this=item.copy()))))


def field(of: Expr, field_name: str) -> Expr:
    return exp.Dot(this=of.copy(), expression=name(field_name))


def _lambda(parameter: Expr, body: Expr) -> Expr:
    return exp.Lambda(this=body, expressions=[parameter.copy()])


def _rename_sides(tree: Expr) -> None:
    """Within a subquery, Spark takes the outer `t.x` for a field of the inner rows' column `t`, if they have one."""
    for named in list(tree.find_all(exp.TableAlias, exp.Column)):
        part = "table" if isinstance(named, exp.Column) else "this"
        if (side := named.text(part)) in ("t", "b"):
            named.set(part, name(HELPER_PREFIX + side))


def _sorted_list(item: Expr, by: Expr) -> Expr:
    pair, other = name(f"{HELPER_PREFIX}pair"), name(f"{HELPER_PREFIX}other")
    left, right = (field(exp.Column(this=side.copy()), "by") for side in (pair, other))
    sign = sql("CASE WHEN $left < $right THEN -1 WHEN $left > $right THEN 1 ELSE 0 END", left=left, right=right)
    compared = exp.Lambda(this=sign, expressions=[pair.copy(), other])  # by `by` alone, since a map has no order
    pairs = call("array_sort", call("collect_list", call("named_struct", "by", by, "item", item)), compared)
    return call("transform", pairs, _lambda(pair, field(exp.Column(this=pair.copy()), "item")))


def _uncollated(value: Expr, native: str) -> Expr:
    return cast(value, re.sub(r" collate \w+", "", native)) if types.holds(native, "collate") else value


def _without_maps(value: Expr, native: str) -> Expr:
    """Spark cannot compare, sort or hash a map."""
    return _with_parts(value, native, _without_maps) if types.holds(native, "map") else value


def _with_nulls_highest(value: Expr, native: str) -> Expr:
    def marked(part: Expr, of: str) -> Expr:
        return call("struct", call("isnull", part), _with_nulls_highest(part, of))

    return _with_parts(value, native, marked) if types.kind_of(native) is Kind.NESTED else value


def _with_parts(value: Expr, native: str, change: Callable[[Expr, str], Expr]) -> Expr:
    """A nested value with each item or field changed, given its type."""
    if item := types.item_of(native):
        return transformed(value, native, lambda one: change(one, item))
    fields = {field_name: change(field(value, field_name), of) for field_name, of in types.fields_of(native).items()}
    return sql("CASE WHEN $value IS NOT NULL THEN $fields END", value=value, fields=struct(fields))


def _time_pattern(strptime_format: str) -> str:
    pieces = re.findall("%.|.", strptime_format)
    # Where numbers touch, as in %Y%m%d, only their widths tell them apart.
    width = 2 if re.search("(%[YymdHIMS]){2}", strptime_format) else 1
    letters = (_TIME_FIELDS.get(piece, piece if piece in " -/.:," else f"'{piece}'") for piece in pieces)
    return "".join(field * width if field in ("M", "d", "H", "h") else field for field in letters)


def _statement(tree: Expr) -> Expr:
    """Spark has no USING in DELETE or ALTER, and no UPDATE ... FROM."""
    if isinstance(tree, exp.Alter):
        for action in tree.actions:
            action.set("using", None)
    if isinstance(tree, exp.Delete) and (using := tree.args.get("using")):
        return merge(tree.this, using[0], tree.args["where"].this, exp.When(matched=True, then=exp.var("DELETE")))
    if isinstance(tree, exp.Update) and (rows := tree.args.get("from_")):
        action = exp.When(matched=True, then=exp.Update(expressions=tree.expressions))
        return merge(tree.this, rows.this, tree.args["where"].this, action)
    return tree


def merge(table: Expr, rows: Expr, condition: Expr, *actions: exp.When) -> Expr:
    return exp.Merge(this=table, using=rows, on=condition, whens=exp.Whens(expressions=list(actions)))


SPARK = Spark()
