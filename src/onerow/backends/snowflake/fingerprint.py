"""The encoding's primitives on Snowflake. None depends on a format or the time zone of the session."""

from onerow.backends.snowflake.dialect import CLOCK, DAY
from onerow.rules.fingerprint.floats import without_zeros
from onerow.rules.fingerprint.primitives import Primitives
from onerow.sqlgen.trees import Expr, call


class SnowflakePrimitives(Primitives):
    def md5(self, text: Expr) -> Expr:
        return call("MD5", text)

    def hex(self, binary: Expr) -> Expr:
        return call("LOWER", call("HEX_ENCODE", binary))

    def date(self, value: Expr) -> Expr:
        return call("TO_CHAR", value, DAY)

    def time(self, value: Expr) -> Expr:
        return without_zeros(call("TO_CHAR", value, CLOCK))

    def timestamp(self, value: Expr) -> Expr:
        return without_zeros(call("TO_CHAR", value, f"{DAY} {CLOCK}"))
