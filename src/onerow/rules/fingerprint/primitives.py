"""The few steps of the encoding that engines spell differently. The defaults are plain SQL."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeAlias

from sqlglot import exp

from onerow.rules.fingerprint import floats
from onerow.sqlgen.dialect import Dialect
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, Part, call, node, sql

JsonStep: TypeAlias = Callable[[Expr, Expr], Expr]  # from the parent's JSON type, and a key or an index as text
JsonEntry: TypeAlias = Callable[[Expr, Expr, Expr], Expr]  # from a node's path, JSON type and unquoted text


class UnencodableError(Exception):
    """The engine cannot give the canonical text of a type."""


class Primitives(ABC):
    """Each method gives NULL for NULL, unless it says otherwise."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect

    @abstractmethod
    def md5(self, text: Expr) -> Expr:
        """Of the text's UTF-8 bytes, in lowercase hex."""

    @abstractmethod
    def hex(self, binary: Expr) -> Expr:
        """In lowercase."""

    @abstractmethod
    def timestamp(self, value: Expr) -> Expr: ...

    def each(self, items: Expr, of: Column, encode: Callable[[Expr], Expr]) -> Expr:
        """The texts that `encode` gives for a list's items, joined in order."""
        raise UnencodableError

    def item_of(self, nested: Column) -> Column | None:
        """What a list holds; None for another nested type."""
        raise UnencodableError

    def fields_of(self, nested: Column, value: Expr) -> list[tuple[Column, Expr]]:
        raise UnencodableError

    def each_node(self, document: Expr, step: JsonStep, encode: JsonEntry) -> Expr:
        """The texts that `encode` gives for all nodes of a JSON value, sorted by code point and joined."""
        raise UnencodableError

    def other(self, value: Expr, of: Column) -> Expr:
        raise UnencodableError

    def joined(self, texts: Sequence[Part]) -> Expr:
        """The texts that are not NULL, end to end. Never NULL."""
        return chained(*(sql("coalesce($text, '')", text=text) for text in texts))

    def boolean(self, value: Expr) -> Expr:
        return sql("CASE WHEN $value THEN 'true' WHEN NOT $value THEN 'false' END", value=value)

    def decimal(self, value: Expr, of: Column) -> Expr:
        text = self.dialect.text(value)
        return sql(
            "CASE WHEN $text LIKE '%.%' THEN $trimmed ELSE $text END", text=text, trimmed=floats.without_zeros(text)
        )

    def float(self, value: Expr, of: Column) -> Expr:
        is_wide = of.native.lower().startswith("double")
        return floats.float_text(value if is_wide else sql("CAST($value AS DOUBLE)", value=value), self)

    def is_nan(self, number: Expr) -> Expr:
        return sql("$number = CAST('NaN' AS DOUBLE)", number=number)

    def short_decimal(self, size: Expr) -> Expr:
        """For a positive float with a fraction: the decimal of at most 15 digits that it is nearest to, else NULL."""
        return floats.short_decimal(size)

    def date(self, value: Expr) -> Expr:
        return self.dialect.text(value)

    def time(self, value: Expr) -> Expr:
        return self.dialect.text(value)

    def instant(self, value: Expr, of: Column) -> Expr:
        return self.timestamp(self.dialect.in_utc(value))


def chained(*texts: Part) -> Expr:
    """Texts end to end; NULL if any is. Balanced, so that wide rows stay within the engines' depth limits."""
    if len(texts) == 1:
        text = node(texts[0])
        return exp.Paren(this=text) if isinstance(text, exp.Binary) else text
    middle = len(texts) // 2
    return exp.Paren(this=exp.DPipe(this=chained(*texts[:middle]), expression=chained(*texts[middle:])))


def escaped(text: Expr, separators: str = ";") -> Expr:
    for letter in "\\" + separators:
        text = call("replace", text, letter, "\\" + letter)
    return text


def interval_text(value: Expr) -> Expr:
    """Months and microseconds. A day is 24 hours, as it is when engines compare intervals."""
    parts = {
        unit: sql("CAST($part AS BIGINT)", part=exp.Extract(this=exp.var(unit), expression=value.copy()))
        for unit in ("year", "month", "day", "hour", "minute", "microseconds")
    }
    template = """CAST($year * 12 + $month AS TEXT) || 'mo'
        || CAST((($day * 24 + $hour) * 60 + $minute) * 60000000 + $microseconds AS TEXT) || 'us'"""
    return sql(template, **parts)
