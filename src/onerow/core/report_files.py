"""The files that --html, --junit and --jobs write."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onerow.core.errors import InputError


def report_path(options: Mapping[str, Any], option: str, *suffixes: str) -> Path | None:
    """Its ending is required, so that a slip cannot replace a data file."""
    path = Path(os.path.expanduser(options[option])) if option in options else None
    if path and (path.suffix.lower() not in suffixes or path.is_dir()):
        raise InputError(f"{path}: this is no name for what --{option} writes. Name a file that ends in {suffixes[0]}.")
    return path
