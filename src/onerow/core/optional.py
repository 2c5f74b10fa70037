"""Libraries that only some files need."""

from importlib import import_module
from typing import Any

from onerow.core.errors import InputError


def library(module: str, extra: str, place: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"{place}: this needs {module}. Install it with: pip install 'onerow[{extra}]'") from error
