"""The encoding's primitives on Redshift. None depends on a setting of the session."""

from onerow.rules.fingerprint.floats import without_zeros
from onerow.rules.fingerprint.primitives import Primitives, chained
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, Part, call, sql


class RedshiftPrimitives(Primitives):
    def md5(self, text: Expr) -> Expr:
        return call("MD5", text)

    def hex(self, binary: Expr) -> Expr:
        return call("LOWER", call("TO_HEX", binary))

    def decimal(self, value: Expr, of: Column) -> Expr:
        # The reference does not promise a zero before the point.
        text = call("REPLACE", super().decimal(value, of), "-.", "-0.")
        return sql("CASE WHEN $value = 0 THEN '0' ELSE $text END", value=value, text=self._with_zero(text))

    def date(self, value: Expr) -> Expr:
        return self._moment(value, "")

    def time(self, value: Expr) -> Expr:
        return super().decimal(value, Column("", Kind.TIME, "TIME"))  # its seconds are a decimal

    def timestamp(self, value: Expr) -> Expr:
        return self._moment(value, without_zeros(call("TO_CHAR", value, " HH24:MI:SS.US")))

    def _with_zero(self, text: Expr) -> Expr:
        return self.dialect.replaced(text, "^[.]", "0.")

    def _moment(self, value: Expr, clock: Part) -> Expr:
        template = "CASE WHEN $text LIKE '%infinity' THEN $text ELSE $finite END"
        era = sql("CASE WHEN $value < '0001-01-01' THEN ' (BC)' ELSE '' END", value=value)
        finite = chained(call("TO_CHAR", value, "YYYY-MM-DD"), era, clock)
        return sql(template, text=self.dialect.text(value), finite=finite)
