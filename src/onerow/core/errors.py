"""Errors for users. Each message gives the place, the evidence and the way out."""

from collections.abc import Iterable

from onerow.core.passwords import is_url_with_password, without_passwords


class OnerowError(Exception):
    """The base of every error that onerow raises."""

    exit_code = 2

    def __str__(self) -> str:
        # A URL that was typed in the wrong place is quoted as a column's or a command's name.
        return without_passwords(super().__str__())


class InputError(OnerowError):
    """The request or the data cannot be used as given. Nothing was written."""


class EngineError(OnerowError):
    """The engine, the connection or the disk failed. The target is unchanged."""

    exit_code = 3


def require_no_password(value: object, option: str) -> None:
    """Refuse a URL where it would become the name of a file, a column or a table, or a stored setting."""
    for text in value if isinstance(value, list) else [value]:
        if is_url_with_password(str(text)):
            raise InputError(f"{option} cannot be {str(text)!r}, a URL with a password. Check the arguments' order.")


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(items: Iterable[object], most: int = 8) -> str:
    texts = [str(item) for item in items]
    return ", ".join([*texts[:most], "..."] if len(texts) > most else texts)


def shown(value: object, width: int = 60) -> str:
    """A cell as a message quotes it."""
    text = "NULL" if value is None else repr(value) if isinstance(value, str) else str(value)
    text = without_passwords(text[:2000])  # once cut short, a URL could no longer be recognised
    return text if len(text) <= width else text[: width - 3] + "..."


def suggestion(wrong: str, known: Iterable[str], noun: str) -> str:
    from difflib import get_close_matches

    by_folded = {name.casefold(): name for name in known}
    if close := get_close_matches(wrong.casefold(), by_folded):
        return f"Did you mean {' or '.join(repr(by_folded[name]) for name in close)}?"
    return f"The {noun} are {listed(by_folded.values(), 30)}."
