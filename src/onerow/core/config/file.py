"""Finding and reading onerow.toml, and pointing at its lines."""

import glob
import os
import re
import tomllib
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from onerow.core.errors import InputError, suggestion
from onerow.core.locations import is_glob
from onerow.core.options import Place

FILE_NAME = "onerow.toml"
NAME = r"\w[\w-]*"  # of a connection
_SECTIONS = ("connections", "jobs")

_running: ContextVar["Config | None"] = ContextVar("config", default=None)


class Config:
    def __init__(self, path: Place) -> None:
        self.path = Path(os.path.expanduser(path))
        try:
            self._text = self.path.read_text(encoding="utf-8-sig")
            document = tomllib.loads(self._text)
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}. Check the path and its permissions.") from None
        except UnicodeDecodeError:
            raise InputError(f"{self.path}: this is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{self.path}: this is not valid TOML: {error}. Use plain spaces, straight quotes around text, "
                "and single quotes around a path with backslashes."
            ) from None
        for name, section in document.items():
            with self.at(name):
                if name not in _SECTIONS:
                    raise InputError(f"There is no section {name!r}. {suggestion(name, _SECTIONS, 'sections')}")
                if not isinstance(section, dict):
                    raise InputError("Write connections under [connections], and each job under [jobs.NAME].")
        self.connections: dict[str, Any] = document.get("connections", {})
        self.jobs: dict[str, Any] = document.get("jobs", {})
        for name, address in self.connections.items():
            with self.at("connections", name):
                if not re.fullmatch(NAME, name) or not isinstance(address, str):
                    raise InputError('Write a connection as one word and its address: prod = "postgresql://host/db".')

    @classmethod
    def find(cls) -> "Config | None":
        """That of the running job, else $ONEROW_CONFIG, else the nearest in this folder or above it."""
        if running := _running.get():
            return running
        if stated := os.environ.get("ONEROW_CONFIG"):
            return cls(stated)
        here = Path.cwd()
        paths = (folder / FILE_NAME for folder in (here, *here.parents))
        return next((cls(os.path.relpath(path)) for path in paths if _is_trusted(path, here)), None)

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = _running.set(self)
        try:
            yield
        finally:
            _running.reset(token)

    @contextmanager
    def at(self, *keys: str) -> Iterator[None]:
        """Errors within are about this entry, and get its line."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.path}, line {self._line_of(keys)}: {error}") from None

    def beside(self, place: str) -> str:
        """A place in which a relative path starts from this file's folder."""
        scheme, path = re.findall(r"(?is)\A(delta://)?(.*)", place)[0]
        if path == "-" or path.startswith("~") or "://" in path or re.match(f"{NAME}::", path):
            return place
        if place in self.connections and not (self.path.parent / place).exists():
            return place
        folder = os.path.dirname(self.path)
        return f"{scheme}{os.path.join(glob.escape(folder) if is_glob(path) else folder, path)}"

    def _line_of(self, keys: tuple[str, ...]) -> int:
        """tomllib keeps no positions, so find the shortest start of the file that holds the entry."""
        lines = self._text.split("\n")

        def holds(last: int) -> bool:
            for end in range(last, len(lines)):  # on to the end of a value of several lines
                with suppress(tomllib.TOMLDecodeError):
                    value: Any = tomllib.loads("\n".join(lines[: end + 1]))
                    break
            for key in keys:
                value = value.get(key) if isinstance(value, dict) else None
            return value is not None

        return bisect_left(range(len(lines)), True, key=holds) + 1


def _is_trusted(path: Path, here: Path) -> bool:
    """Someone else's file in a folder above, such as /tmp, must not choose where rows and secrets are sent."""
    if not os.path.isfile(path):
        return False
    return (
        path.parent == here or not hasattr(os, "getuid") or path.stat().st_uid in (0, os.getuid(), here.stat().st_uid)
    )
