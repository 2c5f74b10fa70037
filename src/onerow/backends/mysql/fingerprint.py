"""The encoding's primitives on MySQL, whose casts to text are made to print as other engines' do."""

from onerow.rules.fingerprint.primitives import Primitives
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, call, cast, sql


class MySQLPrimitives(Primitives):
    def md5(self, text: Expr) -> Expr:
        return self.dialect.text(call("MD5", self.dialect.exact_text(text)))

    def hex(self, binary: Expr) -> Expr:
        return self.dialect.text(call("LOWER", call("HEX", binary)))

    def boolean(self, value: Expr) -> Expr:
        return self.dialect.text(cast(value, "tinyint(1)"))  # which may also hold 2

    def is_nan(self, number: Expr) -> Expr:
        return sql("FALSE")

    def decimal(self, value: Expr, of: Column) -> Expr:
        return super().decimal(cast(value, of.native.removesuffix(" zerofill")), of)

    def time(self, value: Expr) -> Expr:
        return self.dialect.text(cast(value, "time(6)"))

    def timestamp(self, value: Expr) -> Expr:
        return self.dialect.text(cast(value, "datetime(6)"))
