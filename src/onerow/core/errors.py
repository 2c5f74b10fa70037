"""Errors for users. Each message gives the place, the evidence and the way out."""

import re
from collections.abc import Iterable


class OnerowError(Exception):
    """The base of every error that onerow raises."""

    exit_code = 2

    def __str__(self) -> str:
        # A URL that was typed in the wrong place is quoted as a column's or a command's name.
        return re.sub(r"(://[^\s:/@]*):(?!//)\S*@", r"\1@", super().__str__())


class InputError(OnerowError):
    """The request or the data cannot be used as given. Nothing was written."""


class EngineError(OnerowError):
    """The engine, the connection or the disk failed. The target is unchanged."""

    exit_code = 3


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(items: Iterable[object], most: int = 8) -> str:
    texts = [str(item) for item in items]
    return ", ".join(texts[:most] + ["..."] * (len(texts) > most))


def shown(value: object, width: int = 60) -> str:
    """A cell as a message quotes it."""
    text = "NULL" if value is None else repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= width else text[: width - 3] + "..."


def suggestion(wrong: str, known: Iterable[str], noun: str) -> str:
    from difflib import get_close_matches

    by_folded = {name.casefold(): name for name in known}
    if close := get_close_matches(wrong.casefold(), by_folded):
        return f"Did you mean {' or '.join(repr(by_folded[name]) for name in close)}?"
    return f"The {noun} are {listed(by_folded.values(), 30)}."
