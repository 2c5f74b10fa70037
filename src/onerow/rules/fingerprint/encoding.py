"""The fingerprint's encoding, as docs/fingerprint.md defines it. Users store its values: it never changes."""

import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from onerow.core.errors import InputError
from onerow.rules.fingerprint.documents import json_text
from onerow.rules.fingerprint.primitives import Primitives, UnencodableError, chained, escaped
from onerow.sqlgen.dialect import Dialect
from onerow.sqlgen.schema import Column, Kind, folded
from onerow.sqlgen.trees import Expr, Part, column, sql

VERSION = 1
NULL_MARK = r"\N"

Field: TypeAlias = tuple[Column, Expr]  # a value, and the column that gives its name and type

# The text of any other kind holds no backslash and no semicolon.
_NEEDS_ESCAPES = frozenset({Kind.TEXT, Kind.JSON, Kind.NESTED, Kind.OTHER})


def fingerprint_of(columns: Sequence[Column], dialect: Dialect, table: str | None = None) -> Expr:
    """32 hex digits over these columns, which the query knows under the alias `table` if one is given."""
    return Encoder(dialect).digest([(col, column(col.name, table)) for col in columns])


class Encoder:
    def __init__(self, dialect: Dialect) -> None:
        primitives = dialect.fingerprint_primitives()
        assert isinstance(primitives, Primitives)
        self._dialect, self._primitives = dialect, primitives

    def digest(self, fields: Iterable[Field], occurrence: Expr | None = None) -> Expr:
        parts: list[Part] = [f"v{VERSION};", *self._entries(fields)]
        if occurrence is not None:
            parts.append(chained("#", self._dialect.text(sql("nullif($number, 1)", number=occurrence))))
        return self._primitives.md5(self._primitives.joined(parts))

    def readable(self, fields: Iterable[Field]) -> Expr:
        """The values in the order given, between hyphens."""
        texts = (_or_null_mark(escaped(self.text(*field), "-")) for field in fields)
        return chained(*[part for text in texts for part in ("-", text)][1:])

    def text(self, of: Column, value: Expr) -> Expr:
        """A value's canonical text."""
        try:
            return self._text(of, value)
        except UnencodableError:
            raise InputError(
                f"{of.name}: its type, {of.native}, has no exact encoding on this engine, so it cannot be "
                f"fingerprinted. Leave it out with --ignore, or take its text with --types '{of.name}=text'."
            ) from None

    def _entries(self, fields: Iterable[Field], *, inner: bool = False) -> list[Expr]:
        """`name=text;` for each field, in the order of their names; NULL where the value is."""
        entries = []
        for of, value in sorted(fields, key=lambda field: (folded(field[0].name), field[0].name)):
            label = re.sub(r"[\\;=]", r"\\\g<0>", folded(of.name))
            entries.append(chained(label + "=", _framed(of, (self._text if inner else self.text)(of, value)), ";"))
        return entries

    def _text(self, of: Column, value: Expr) -> Expr:
        primitives = self._primitives
        match of.kind:
            case Kind.TEXT:
                return self._dialect.comparable(value, of)
            case Kind.INTEGER | Kind.UUID:
                return self._dialect.text(value)
            case Kind.BOOLEAN:
                return primitives.boolean(value)
            case Kind.DECIMAL:
                return primitives.decimal(value, of)
            case Kind.FLOAT:
                return primitives.float(value, of)
            case Kind.DATE:
                return primitives.date(value)
            case Kind.TIME:
                return primitives.time(value)
            case Kind.TIMESTAMP:
                return primitives.timestamp(value)
            case Kind.INSTANT:
                return primitives.instant(value, of)
            case Kind.BINARY:
                return primitives.hex(value)
            case Kind.NESTED:
                return self._nested(of, value)
            case Kind.JSON:
                return json_text(value, primitives)
            case Kind.OTHER:
                return primitives.other(value, of)

    def _nested(self, of: Column, value: Expr) -> Expr:
        if item := self._primitives.item_of(of):
            items = self._primitives.each(
                value, of, lambda one: chained(_or_null_mark(_framed(item, self._text(item, one))), ";")
            )
            return chained("[", items, "]")
        entries = self._entries(self._primitives.fields_of(of, value), inner=True)
        text = self._primitives.joined(["{", *entries, "}"])
        return sql("CASE WHEN $value IS NOT NULL THEN $text END", value=value, text=text)


def as_uuid(digest: Expr) -> Expr:
    template = """substr($hex, 1, 8) || '-' || substr($hex, 9, 4) || '-' || substr($hex, 13, 4)
        || '-' || substr($hex, 17, 4) || '-' || substr($hex, 21, 12)"""
    return sql(template, hex=digest)


def _framed(of: Column, text: Expr) -> Expr:
    return escaped(text) if of.kind in _NEEDS_ESCAPES else text


def _or_null_mark(text: Expr) -> Expr:
    return sql("coalesce($text, $mark)", text=text, mark=NULL_MARK)
