"""DuckDB's types, in whose terms every engine's are compared. The base dialect has most of its SQL."""

import re

from onerow.sqlgen.dialect import Dialect, exact_interval, kind_from
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, call, cast

_KINDS = {
    r".*\]|(STRUCT|MAP|UNION|TUPLE)\(.*|STRUCT|VARIANT": Kind.NESTED,
    r'VARCHAR|ENUM\(.*|"NULL"': Kind.TEXT,
    r"U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)": Kind.INTEGER,
    r"DECIMAL\(.*": Kind.DECIMAL,
    r"FLOAT|DOUBLE": Kind.FLOAT,
    r"BOOLEAN": Kind.BOOLEAN,
    r"DATE": Kind.DATE,
    r"TIME(_NS)?": Kind.TIME,
    r"TIMESTAMP(_S|_MS|_NS)?": Kind.TIMESTAMP,
    r"TIMESTAMP WITH TIME ZONE|TIMESTAMPTZ(_NS)?": Kind.INSTANT,
    r"UUID": Kind.UUID,
    r"BLOB": Kind.BINARY,
    r"JSON": Kind.JSON,
}
_INTEGER_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}
_QUOTED = r""""(?:[^"]|"")*"|'(?:[^']|'')*'|(?<=[(,]) ?\w+ (?=[A-Z])(?!WITH)"""  # and names of fields


def kind_of(native: str) -> Kind:
    return kind_from(_KINDS, native)


def holds(native: str, pattern: str) -> bool:
    """Whether a type, or any type nested in it, matches the pattern."""
    return with_replaced(native, pattern, "") != native


def with_replaced(native: str, pattern: str, replacement: str) -> str:
    """A type in which each type that matches the pattern, at any depth, is replaced."""
    return re.sub(rf"({_QUOTED})|(?:\b|(?=\[))(?:{pattern})(?!\w)", lambda match: match[1] or replacement, native)


def decimal_type(whole_digits: int, scale: int) -> str | None:
    """The decimal type for numbers with so many digits before and after the point. None if there are too many."""
    digits = whole_digits + scale
    return f"DECIMAL({18 if digits <= 18 else 38},{scale})" if digits <= 38 else None


def digits_of(native: str) -> tuple[int, int]:
    """The digits that an integer or decimal type has before and after the point."""
    if sized := re.fullmatch(r"DECIMAL\((\d+),(\d+)\)", native):
        return int(sized[1]) - int(sized[2]), int(sized[2])
    return len(str(bounds_of(native)[1])), 0


def bounds_of(native: str) -> tuple[int, int]:
    """The nearest whole numbers that are outside the range of an integer or decimal type."""
    if native.startswith("DECIMAL"):
        return -(10 ** digits_of(native)[0]), 10 ** digits_of(native)[0]
    bits = _INTEGER_BITS[native.removeprefix("U")]
    return (-1, 2**bits) if native.startswith("U") else (-(2 ** (bits - 1)) - 1, 2 ** (bits - 1))


class DuckDB(Dialect):
    name = "duckdb"
    primitives = "onerow.backends.duckdb.fingerprint:DuckDBPrimitives"

    def comparable(self, value: Expr, of: Column) -> Expr:
        if of.native == "INTERVAL":
            return exact_interval(value)
        if of.kind is Kind.NESTED and holds(of.native, "INTERVAL|VARIANT"):  # under which 1 month = 30 days, 1 = 1.0
            return self.exact_text(self.text(value))
        if of.kind is Kind.NESTED and holds(of.native, "VARCHAR"):  # CAST would keep a collation inside the type
            return call("cast_to_type", value, cast(None, of.native))
        return super().comparable(value, of)

    def has_own_order(self, of: Column) -> bool:
        return holds(of.native, "ENUM|INTERVAL|VARIANT")

    def parsed(self, text: Expr, native: str) -> Expr:
        # TRY_CAST would put NULL in place of just the item that fails.
        return call("try", cast(text, native)) if kind_of(native) is Kind.NESTED else super().parsed(text, native)


DUCKDB = DuckDB()
