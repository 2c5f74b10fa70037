"""Finds a command by its name, for the command line and for jobs."""

from collections.abc import Callable
from typing import Any

import onerow
from onerow.core.errors import InputError, suggestion


def command_named(name: str) -> Callable[..., Any]:
    if name not in onerow.COMMANDS:
        raise InputError(f"There is no command {name!r}. {suggestion(name, onerow.COMMANDS, 'commands')}")
    function: Callable[..., Any] = getattr(onerow, name)
    return function
