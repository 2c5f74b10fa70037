"""--records: the list of rows inside a JSON document, cut out as text so that no number loses a digit."""

import json
import re
from collections.abc import Iterator

from onerow.core.errors import InputError, suggestion

_DECODER = json.JSONDecoder(parse_int=str)  # Python refuses very long integers
_SPACE, _PUNCTUATION = re.compile(r"\s*"), re.compile(r"[\s,:]*")


def unwrapped(text: str, path: str, label: str) -> str:
    """One list with the records of every document in the text, since a file may hold several pages."""
    lists, start = [], _past(_SPACE, text, 0)
    while start < len(text):
        _, end = _DECODER.raw_decode(text, start)
        lists.append(_found(text[start:end], path, label)[1:-1].strip())
        start = _past(_SPACE, text, end)
    return f"[{','.join(filter(None, lists))}]"


def _found(document: str, path: str, label: str) -> str:
    members = [*_members(document)]
    # A name may itself hold a dot, so the longest one that starts the path wins.
    name = max((name for name, _ in members if f"{path}.".startswith(f"{name}.")), key=len, default=None)
    if name is None:
        hint = suggestion(path.partition(".")[0], dict(members), "fields") if members else "Leave the option out."
        raise InputError(f"{label}: no field {path!r} for --records. {hint}")
    value, *others = (value for other, value in members if other == name)
    if others or (name == path and not value.startswith("[")):
        cause = "is there twice" if others else "is not a list"
        raise InputError(f"{label}: {name!r} {cause}. Give --records the path of one list, as in data.items.")
    return value if name == path else _found(value, path[len(name) + 1 :], label)


def _members(document: str) -> Iterator[tuple[str, str]]:
    """The names and the values as written, of valid JSON that is an object."""
    at = _past(_SPACE, document, 1)
    while document.startswith("{") and document[at] != "}":
        name, at = _DECODER.raw_decode(document, at)
        _, end = _DECODER.raw_decode(document, start := _past(_PUNCTUATION, document, at))
        yield name, document[start:end]
        at = _past(_PUNCTUATION, document, end)


def _past(gap: re.Pattern[str], text: str, start: int) -> int:
    return match.end() if (match := gap.match(text, start)) else start
