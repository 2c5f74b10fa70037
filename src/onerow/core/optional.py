"""Lazy imports of the libraries that only an extra installs."""

from importlib import import_module
from typing import Any

from onerow.core.errors import InputError


def library(module: str, extra: str, place: str) -> Any:
    """Import `module`, or name the extra that installs what it lacks. `place` is what the user asked for."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{place}: this needs {error.name or module}. In your clone of onerow, run: pip install '.[{extra}]'"
        ) from error
