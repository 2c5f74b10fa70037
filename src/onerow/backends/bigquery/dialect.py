"""BigQuery's GoogleSQL. https://cloud.google.com/bigquery/docs/reference/standard-sql/query-syntax"""

import re
from collections.abc import Iterable, Sequence

from sqlglot import exp

from onerow.backends.bigquery import rewrites, types
from onerow.core.errors import InputError
from onerow.sqlgen.dialect import Dialect, Layout
from onerow.sqlgen.json_numbers import LONG
from onerow.sqlgen.schema import MOMENTS, Column, Kind
from onerow.sqlgen.statements import qualify_view
from onerow.sqlgen.trees import Expr, call, cast, native_type, sql

# https://cloud.google.com/bigquery/docs/schemas#flexible-column-names
_NOT_IN_NAMES = r'[!"$()*,./;?@\[\\\]^`{}~\x00-\x08\x0a-\x1f]'
_CLUSTERS = {Kind.TEXT, Kind.INTEGER, Kind.DECIMAL, Kind.BOOLEAN, *MOMENTS}
_MOST_CLUSTERED = 4
# https://cloud.google.com/bigquery/docs/managing-table-schemas#change_a_columns_data_type
_WIDER = {
    "INT64": ("NUMERIC", "BIGNUMERIC", "FLOAT64"),
    "NUMERIC": ("NUMERIC", "BIGNUMERIC", "FLOAT64"),  # its own name, for a column that has a precision
    "BIGNUMERIC": ("BIGNUMERIC",),
}


class BigQuery(Dialect):
    name = "bigquery"
    longest_name = 300
    transactional_ddl = False
    retypes_columns = False
    has_lasting_hash = True
    sorts_inserts = False
    row_id_columns = ()
    nfc_function = "NORMALIZE"
    primitives = "onerow.backends.bigquery.fingerprint:BigQueryPrimitives"

    def __init__(self) -> None:
        # The tables that require a partition filter, by project, dataset and name, with their partition columns.
        self.partition_filters: dict[tuple[str, ...], Column] = {}

    def render(self, tree: Expr, *, pretty: bool = False) -> str:
        root = exp.Paren(this=tree.copy())
        rewrites.bracket_users_query(root)
        rewrites.delete_by_exists(root)
        rewrites.unnest_in_from(root)
        rewrites.order_aggregates_plainly(root)
        qualify_view(root)
        rewrites.filter_partitions(root, self.partition_filters)
        rewrites.unshadow_columns(root)
        rewrites.spell_types(root)
        return super().render(root.this.pop(), pretty=pretty)

    def native(self, duckdb_type: str) -> str:
        return types.from_duckdb(duckdb_type)

    def common(self, column: Column) -> str | None:
        return types.to_duckdb(column)

    def require_short_names(self, names: Iterable[str]) -> None:
        for name in names:
            if forbidden := re.search(_NOT_IN_NAMES, name):
                raise InputError(f"{name!r}: BigQuery allows no {forbidden[0]!r} in a name. Rename it.")
            super().require_short_names([name])

    def retyped(self, table: exp.Table, old: Column, native: str) -> list[Expr]:
        if native not in _WIDER.get(types.bare(old.native), ()):
            raise InputError(
                f"{table.db}.{table.name}: {old.name} must change from {old.native} to {native}, which BigQuery "
                "cannot do in place. Correct the values, or load a new table and give that type with --types."
            )
        change = exp.AlterColumn(this=old.ref.this, dtype=native_type(native))
        return [exp.Alter(this=table.copy(), kind="TABLE", actions=[change])]

    def laid_out(self, create: Expr, layout: Layout) -> list[Expr]:
        """One time column partitions a table by day. The other columns, and then the key, cluster it."""
        by = next((part for part in layout.partition_by if part.kind in MOMENTS), None)
        others = [part for part in layout.partition_by + layout.key if part != by and part.kind in _CLUSTERS]
        # Text that inherits its dataset's collation cannot cluster a table.
        # https://cloud.google.com/bigquery/docs/reference/standard-sql/collation-concepts#limitations
        properties = [no_collation()] if any(part.kind is Kind.TEXT for part in others) else []
        if by:
            properties.append(exp.PartitionedByProperty(this=by.ref if by.kind is Kind.DATE else call("DATE", by.ref)))
        if others:
            properties.append(exp.Cluster(expressions=[part.ref for part in dict.fromkeys(others)][:_MOST_CLUSTERED]))
        create = create.copy()
        create.set("properties", exp.Properties(expressions=properties))
        return [create]

    def text(self, value: Expr) -> Expr:
        if not isinstance(value, exp.Column):
            return super().text(value)
        # A column may hold arrays, structs, JSON or bytes, which no cast prints.
        return _unless_null(value, call("FORMAT", "%t", value))

    def scalar_text(self, value: Expr, of: Column) -> Expr:
        if of.kind is not Kind.JSON:
            return self.comparable(value, of)
        template = "CASE WHEN $kind IN ('object', 'array') THEN $whole ELSE $scalar END"
        return sql(template, kind=call("JSON_TYPE", value), whole=_json(value), scalar=call("JSON_VALUE", value))

    def exact_text(self, value: Expr) -> Expr:
        # A column inherits a case-blind collation from its table or its dataset, and the empty one removes it.
        # https://cloud.google.com/bigquery/docs/reference/standard-sql/collation-concepts
        is_exact = isinstance(value, exp.Anonymous) and value.name == "COLLATE"
        return value if is_exact else call("COLLATE", value, "")

    def comparable(self, value: Expr, of: Column) -> Expr:
        match types.kind_of(of.native):
            case Kind.TEXT:
                return self.exact_text(value)
            case Kind.FLOAT:
                return _float_rank(value)
            case Kind.JSON | Kind.NESTED:
                return json_text(value)
        if of.native == "GEOGRAPHY":
            return call("TO_HEX", call("ST_ASBINARY", value))
        return cast(value, "STRING") if of.native == "INTERVAL" else value  # or 1 month would equal 30 days

    def has_own_order(self, of: Column) -> bool:
        return of.native == "INTERVAL"

    def joins(self, left: Expr, right: Expr, *, nulls: bool) -> Expr:
        # An outer join or a correlated EXISTS needs a plain equality, and as JSON a NULL is a value.
        return super().joins(*((_json(left), _json(right)) if nulls else (left, right)), nulls=False)

    def hashed(self, values: Sequence[Expr]) -> Expr:
        return call("FARM_FINGERPRINT", _json(call("STRUCT", *values)))

    def matches(self, text: Expr, pattern: str) -> Expr:
        return call("REGEXP_CONTAINS", self.exact_text(text), f"^(?:{pattern})$")

    def replaced(self, text: Expr, pattern: str, replacement: str) -> Expr:
        return call("REGEXP_REPLACE", self.exact_text(text), pattern, replacement)

    def parsed(self, text: Expr, native: str) -> Expr:
        kind, own = types.kind_of(self.native(native)), self.native(native)
        if kind is Kind.JSON:
            template = "CASE WHEN $is_long THEN $exact ELSE $rounded END"
            is_long, rounded = (
                call("REGEXP_CONTAINS", self.exact_text(text), LONG),
                parsed_json("SAFE.PARSE_JSON", text),
            )
            return sql(template, is_long=is_long, exact=call("SAFE.PARSE_JSON", text), rounded=rounded)
        if kind in (Kind.TIMESTAMP, Kind.INSTANT):
            # A cast needs the seconds, and takes no Z or UTC after a time with no zone.
            whole = self.replaced(call("TRIM", self.text(text)), r"([T ]\d+:\d+)($|[^:\d])", r"\1:00\2")
            instant = cast(self.replaced(whole, r" ?(Z|UTC)$", "+00"), "TIMESTAMP", or_null=True)
            return instant if kind is Kind.INSTANT else self.in_utc(instant)
        if sized := re.fullmatch(r"DECIMAL(\(.*\))", native):
            own += sized[1]
        return cast(text, own, or_null=True)

    def parsed_time(self, text: Expr, strptime_format: str) -> Expr:
        own = strptime_format.replace("%S.%f", "%E*S").replace("%z", "%Ez")
        return self.in_utc(call("SAFE.PARSE_TIMESTAMP", own, self.exact_text(text), "UTC"))

    def as_instant(self, moment: Expr) -> Expr:
        return call("TIMESTAMP", moment, "UTC")

    def in_utc(self, instant: Expr) -> Expr:
        return call("DATETIME", instant, "UTC")


def no_collation() -> Expr:
    return exp.CollateProperty(this=exp.Literal.string(""), default=True)


def parsed_json(function: str, text: Expr) -> Expr:
    """For text whose numbers are known to fit. The default, exact mode fails on some that do, such as 103.793844.

    https://cloud.google.com/bigquery/docs/reference/standard-sql/json_functions#parse_json
    """
    return call(function, text, exp.Kwarg(this=exp.var("wide_number_mode"), expression=exp.Literal.string("round")))


def json_text(value: Expr) -> Expr:
    return _unless_null(value, _json(value))


def _json(value: Expr) -> Expr:
    return call("TO_JSON_STRING", value)


def _unless_null(value: Expr, text: Expr) -> Expr:
    return sql("CASE WHEN $value IS NOT NULL THEN $text END", value=value, text=text)


def _float_rank(value: Expr) -> Expr:
    """A decimal that is equal and ordered as the float is, with NaN on top.

    Floats cannot stand in PARTITION BY, and NaN sorts lowest and equals nothing. Seventeen digits tell any two apart.
    https://cloud.google.com/bigquery/docs/reference/standard-sql/data-types#floating_point_semantics
    """
    text = call("FORMAT", "%.16e", call("ABS", value))
    return sql(
        """CASE WHEN $is_nan THEN 9999 WHEN $value = 0 THEN 0 ELSE CAST(sign($value) AS BIGINT)
           * CASE WHEN $is_infinite THEN 9000 ELSE 10 * (400 + CAST($power AS BIGINT)) + $digits END END""",
        value=value,
        is_nan=call("IS_NAN", value),
        is_infinite=call("IS_INF", value),
        power=call("SUBSTR", text, 20),
        digits=cast(call("SUBSTR", text, 1, 18), "BIGNUMERIC"),
    )
