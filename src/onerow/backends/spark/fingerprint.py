"""The encoding's primitives on Spark. None depends on the session's time zone."""

from collections.abc import Callable, Sequence

from onerow.backends.spark import types
from onerow.backends.spark.dialect import field, transformed
from onerow.rules.fingerprint.primitives import Primitives, UnencodableError, chained
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, Part, call, cast, sql


class SparkPrimitives(Primitives):
    def md5(self, text: Expr) -> Expr:
        return call("md5", text)

    def hex(self, binary: Expr) -> Expr:
        return call("lower", call("hex", binary))

    def joined(self, texts: Sequence[Part]) -> Expr:
        return call("concat_ws", "", *texts)

    def date(self, value: Expr) -> Expr:
        return self._in_era(value)

    def timestamp(self, value: Expr) -> Expr:
        return self._in_era(value)

    def other(self, value: Expr, of: Column) -> Expr:
        if not of.native.startswith("interval "):
            raise UnencodableError
        if of.native.endswith(("year", "month")):
            return chained(self.dialect.text(cast(cast(value, "interval month"), "bigint")), "mo0us")
        microseconds = sql("$seconds * 1000000", seconds=cast(cast(value, "interval second"), "decimal(20,6)"))
        return chained("0mo", self.dialect.text(cast(microseconds, "bigint")), "us")

    def item_of(self, nested: Column) -> Column | None:
        native = types.item_of(nested.native)
        return Column(nested.name, types.kind_of(native), native) if native else None

    def fields_of(self, nested: Column, value: Expr) -> list[tuple[Column, Expr]]:
        fields = types.fields_of(nested.native).items()
        return [(Column(name, types.kind_of(native), native), field(value, name)) for name, native in fields]

    def each(self, items: Expr, of: Column, encode: Callable[[Expr], Expr]) -> Expr:
        return call("array_join", transformed(items, of.native, encode), "")

    def _in_era(self, moment: Expr) -> Expr:
        """Spark signs a year past 9999, and calls 1 BC the year 0."""
        template = """CASE WHEN $year > 0 THEN ltrim($text, '+')
            ELSE lpad(CAST(1 - $year AS TEXT), greatest(length(CAST(1 - $year AS TEXT)), 4), '0') || $rest END"""
        text = self.dialect.text(moment)
        rest = self.dialect.replaced(text, r"^-?\d+(-\d\d-\d\d)", r"\1 (BC)")
        return sql(template, year=call("year", moment), text=text, rest=rest)
