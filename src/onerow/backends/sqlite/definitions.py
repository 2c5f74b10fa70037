"""Reads and edits CREATE statements as text, which is all that SQLite keeps of checks, expressions and collations."""

import re
from collections.abc import Iterator

_TOKEN = r"""(?s)--[^\n]*|/\*.*?(?:\*/|$)|'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`|\[[^\]]*\]|[\w$]+|\S"""
_ENDS_A_TYPE = "CONSTRAINT|PRIMARY|NOT|NULL|UNIQUE|CHECK|DEFAULT|COLLATE|REFERENCES|GENERATED|AS"


def checks(create: str) -> list[str]:
    starts = (token.end() for token in _tokens(create) if token[0].upper() == "CHECK")
    return [_text(_items(create, start)[0]) for start in starts]


def index_parts(create: str) -> tuple[list[str], str | None]:
    """An index's expressions, and its condition."""
    items = _items(create)
    rest = [*_tokens(create, items[-1][-1].end())][2:]  # after the bracket and WHERE
    return [re.sub(r"(?i)\s(ASC|DESC)$", "", _text(item)) for item in items], _text(rest) if rest else None


def retyped(create: str, column: str, native: str) -> str:
    """A CREATE TABLE with another type for one column."""
    for name, *rest in _items(create):
        if column in (name[0], name[0][1:-1].replace(name[0][-1] * 2, name[0][-1])):
            end = next((token.start() for token in rest if re.fullmatch(_ENDS_A_TYPE, token[0].upper())), None)
            return f"{create[: name.end()]} {native} {create[end or [name, *rest][-1].end() :]}"
    raise AssertionError(column)


def in_schema(create: str, schema: str) -> str:
    """SQLite stores each statement with its keywords in this one form, and without the schema."""
    return re.sub(r"^CREATE (UNIQUE )?\w+ ", lambda start: f"{start[0]}{schema}.", create)


def _tokens(text: str, start: int = 0) -> Iterator[re.Match[str]]:
    return (token for token in re.compile(_TOKEN).finditer(text, start) if not token[0].startswith(("--", "/*")))


def _items(text: str, start: int = 0) -> list[list[re.Match[str]]]:
    """The tokens of each item in the first list in brackets."""
    items: list[list[re.Match[str]]] = []
    depth = 0
    for token in _tokens(text, start):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if items and not depth:
            break
        if depth == 1 and token[0] in "(,":
            items.append([])
        elif depth:
            items[-1].append(token)
    return items


def _text(tokens: list[re.Match[str]]) -> str:
    return tokens[0].string[tokens[0].start() : tokens[-1].end()]
