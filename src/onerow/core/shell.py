"""Commands as text that a shell reads back as the same arguments."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from onerow.core.options import flag
from onerow.core.terminal import inert

WINDOWS = os.name == "nt"


def command(name: str, places: Sequence[str], options: Mapping[str, object]) -> str:
    paths = [os.path.join(".", place) if place.startswith("-") and place != "-" else place for place in places]
    return _quoted(["onerow", name, *paths, *(word for pair in options.items() for word in _words(*pair))])


def option(name: str, value: object) -> str:
    return _quoted([*_words(name, value)])


def _quoted(words: Sequence[str]) -> str:
    return " ".join(map(_for_windows if WINDOWS else _for_posix, words))


def _words(option: str, value: object) -> Iterator[str]:
    name = "-o" if option == "output" else flag(option)
    if value is True:
        yield name
        return
    if isinstance(value, Mapping):
        value = ",".join(f"{column}={kind}" for column, kind in value.items())
    values = [str(item) for item in value] if isinstance(value, list) else [str(value)]
    # A name that holds a comma or an outer space is found only if it has a flag to itself.
    if not any("," in item or item != item.strip() for item in values):
        values = [",".join(values)]
    for item in values:
        yield from [f"{flag(option)}={item}"] if item.startswith("-") else [name, item]


def _for_posix(word: str) -> str:
    if word == inert(word) and "\n" not in word:
        return word if re.fullmatch(r"\w[\w,./:-]*", word) else shlex.quote(word)
    # Control characters must not reach the terminal as they are. Bash, zsh and POSIX.1-2024 read this form.
    escaped = (c if c.isalnum() else "".join(f"\\{byte:03o}" for byte in c.encode()) for c in word)
    return f"$'{''.join(escaped)}'"


def _for_windows(word: str) -> str:
    """Quoted for both cmd and PowerShell where one form suits both, and otherwise for PowerShell."""
    if re.fullmatch(r"[\w./:\\-]+", word):
        return word
    if re.fullmatch(r'[^"$`%!\u201c-\u201e\n]*(?<!\\)', word) and word == inert(word):
        return f'"{word}"'
    # Each doubtful character is given by number, so that cmd, should it get the text, finds no operator in it.
    escaped = (c if c.isalnum() or c in " _.,-" or ord(c) > 0xFFFF else f"$([char]{ord(c)})" for c in word)
    return f'"{"".join(escaped)}"'
