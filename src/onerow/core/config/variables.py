"""`${NAME}` in onerow.toml, and keeping its value out of what is shown."""

import os
import re
from collections.abc import Callable
from copy import copy
from dataclasses import fields, is_dataclass
from typing import Any
from urllib.parse import quote

from onerow.core.errors import InputError

_VARIABLE = r"\$\$\{|\$\{(?:([A-Za-z_][A-Za-z0-9_]*)\})?"
_SHORTEST_HIDDEN = 4  # below this a value is in too many other words; a password is left out at any length


class Variables:
    """Expands text, and remembers the values that it put in."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}  # by value
        self._patterns: set[str] = set()

    def expanded(self, value: Any) -> Any:
        return _each_text(value, lambda text: re.sub(_VARIABLE, self._value, text))

    def hidden(self, value: Any) -> Any:
        """With `${NAME}` back in the place of each value."""
        if not self._names:
            return value
        values = "|".join(sorted(self._patterns, key=len, reverse=True))
        return _each_text(value, lambda text: re.sub(values, lambda match: self._names[match[0]], text))

    def _value(self, match: re.Match[str]) -> str:
        if match[0] == "$${":
            return "${"
        if not match[1]:
            raise InputError("Write a variable as ${NAME}, or $${ for those two characters themselves.")
        # Schedulers hand over a missing secret as an empty one, and an empty folder name would mean the root.
        if not (value := os.environ.get(match[1])):
            raise InputError(f"The environment variable {match[1]} is empty or not set. Set it, and run again.")
        written = quote(value, safe="", errors="surrogateescape") if _is_part_of_url(match) else value
        if len(value) >= _SHORTEST_HIDDEN:
            self._names |= dict.fromkeys([value, written], match[0])
            # What was put in as a whole word is hidden as one, or a folder "snapshots" would spoil full_snapshots.
            edge = r"\b" if re.fullmatch(r"\w+", written) and not _has_neighbour(match) else ""
            self._patterns |= {edge + re.escape(text) + edge for text in (value, written)}
        return written


def _has_neighbour(match: re.Match[str]) -> bool:
    """Whether a word or another variable touches this one."""
    return bool(re.search(r"[\w}$]", match.string[: match.start()][-1:] + match.string[match.end() :][:1]))


def _is_part_of_url(match: re.Match[str]) -> bool:
    """Whether this is a password or a parameter's value, in which @, / and & must be escaped."""
    before, after = match.string[: match.start()], match.string[match.end() :]
    is_password = re.fullmatch(r"[\w+]+://[^:/@]*:[^/@]*", before) and re.match("[^/]*@", after)
    return bool(is_password or re.fullmatch(r"[\w+]+://.*[?&;]\w+=[^&;:]*", before))


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_each_text(item, change) for item in value]
    if isinstance(value, dict):
        return {name: _each_text(item, change) for name, item in value.items()}
    if is_dataclass(value):
        changed = copy(value)
        for field in fields(value):
            object.__setattr__(changed, field.name, _each_text(getattr(value, field.name), change))
        return changed
    return value
