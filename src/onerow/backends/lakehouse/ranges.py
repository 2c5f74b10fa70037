"""Lets DuckDB read files that only a table format's library can open."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, unquote
from uuid import uuid4

from fsspec import AbstractFileSystem

from onerow.backends.session import Session


class Ranges(AbstractFileSystem):  # type: ignore[misc]
    """DuckDB fetches just the bytes that it needs. A name holds its file's size, which saves asking the store."""

    cachable = False

    def __init__(self, open_file: Callable[[str], Any], session: Session) -> None:
        super().__init__()
        self.protocol, self._open_file = f"lake{uuid4().hex[:8]}", open_file
        session.local.connection.register_filesystem(self)

    def readable(self, path: str, size: int) -> str:
        return f"{self.protocol}://{size}/{quote(path, safe='')}"

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path.rpartition("://")[2]

    def info(self, path: str, **options: object) -> dict[str, object]:
        name = self._strip_protocol(path)
        return {"name": name, "size": int(name.partition("/")[0]), "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)  # a data file never changes

    def _open(self, path: str, *arguments: object, **options: object) -> Any:
        return self._open_file(unquote(self._strip_protocol(path).partition("/")[2]))
