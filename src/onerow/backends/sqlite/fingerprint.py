"""The encoding's primitives on SQLite, where times are stored as their canonical text."""

from onerow.rules.fingerprint.primitives import JsonEntry, JsonStep, Primitives
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, call, cast


class SQLitePrimitives(Primitives):
    def md5(self, text: Expr) -> Expr:
        return call("onerow_md5", text)

    def hex(self, binary: Expr) -> Expr:
        return call("onerow_fingerprint_text", binary)

    def float(self, value: Expr, of: Column) -> Expr:
        """Not every build of SQLite has logarithms."""
        return call("onerow_fingerprint_text", value)

    def timestamp(self, value: Expr) -> Expr:
        return cast(value, "TIMESTAMP")

    def each_node(self, document: Expr, step: JsonStep, encode: JsonEntry) -> Expr:
        """Of a mixed column. A row's fingerprint must not depend on the types in other rows."""
        return call("onerow_fingerprint_text", document)
