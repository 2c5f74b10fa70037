"""The encoding's primitives on BigQuery."""

from collections.abc import Callable, Sequence

from sqlglot import exp

from onerow.backends.bigquery import types
from onerow.rules.fingerprint.primitives import Primitives
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, Part, array, call, column, name, sql


class BigQueryPrimitives(Primitives):
    def md5(self, text: Expr) -> Expr:
        return self.hex(call("MD5", text))

    def hex(self, binary: Expr) -> Expr:
        return call("TO_HEX", binary)

    def joined(self, texts: Sequence[Part]) -> Expr:
        return call("ARRAY_TO_STRING", array(texts), "")

    def item_of(self, nested: Column) -> Column | None:
        return types.item_of(nested)

    def fields_of(self, nested: Column, value: Expr) -> list[tuple[Column, Expr]]:
        return [(field, exp.Dot(this=value.copy(), expression=name(field.name))) for field in types.fields_of(nested)]

    def each(self, items: Expr, of: Column, encode: Callable[[Expr], Expr]) -> Expr:
        # Each depth has its own names, since an inner list is reached through the outer one's item.
        item, place = (f"_onerow_{role}_{of.native.count('<')}" for role in ("item", "place"))
        rows = exp.Unnest(expressions=[items.copy()], alias=exp.TableAlias(columns=[name(item)]), offset=name(place))
        texts = exp.select(encode(column(item))).from_(rows).order_by(column(place))
        joined = call("ARRAY_TO_STRING", exp.Array(expressions=[texts]), "")
        return sql("CASE WHEN $items IS NOT NULL THEN $joined END", items=items, joined=joined)

    def is_nan(self, number: Expr) -> Expr:
        return call("IS_NAN", number)

    # %E*S prints as many fraction digits as the value needs, where a cast prints 0, 3 or 6.
    # https://cloud.google.com/bigquery/docs/reference/standard-sql/format-elements
    def time(self, value: Expr) -> Expr:
        return call("FORMAT_TIME", "%H:%M:%E*S", value)

    def timestamp(self, value: Expr) -> Expr:
        return call("FORMAT_DATETIME", "%E4Y-%m-%d %H:%M:%E*S", value)

    def instant(self, value: Expr, of: Column) -> Expr:
        return self.timestamp(call("DATETIME", value, "UTC"))
