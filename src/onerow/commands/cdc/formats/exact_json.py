"""JSON in and out of Python with every digit kept, for events that must be rewritten before they are read."""

import json
from dataclasses import dataclass
from functools import partial
from typing import Any


class UnusableEventError(Exception):
    """Its text is the reason to give the user."""


@dataclass(frozen=True)
class Number:
    digits: str


loads = partial(json.loads, parse_float=Number)


def dumps(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(name)}:{dumps(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(dumps, value)) + "]"
    return value.digits if isinstance(value, Number) else json.dumps(value)
