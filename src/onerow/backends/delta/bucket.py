"""An object store, reached through delta-rs alone, so that the log and the data share one set of credentials."""

import shutil
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote
from uuid import uuid4

import pyarrow.fs
from deltalake.fs import DeltaStorageHandler
from fsspec import AbstractFileSystem

from onerow.backends.delta.store import Store
from onerow.backends.session import Session

_PART_BYTES = 8 << 20


class Bucket(Store):
    def __init__(self, uri: str, session: Session) -> None:
        self.uri, self._session = uri, session

    @cached_property
    def _handler(self) -> Any:
        return DeltaStorageHandler(self.uri)

    @cached_property
    def _ranges(self) -> "_Ranges":
        ranges = _Ranges(self.uri)
        self._session.local.connection.register_filesystem(ranges)
        return ranges

    def readable(self, path: str, size: int) -> str:
        return f"{self._ranges.protocol}://{size}/{quote(path, safe='')}"

    def read(self, path: str) -> bytes:
        with self._handler.open_input_file(path) as file:
            return bytes(file.read())

    def names(self, folder: str) -> list[str]:
        entries = self._handler.get_file_info_selector(pyarrow.fs.FileSelector(folder, allow_not_found=True))
        return [entry.base_name for entry in entries]

    def write(self, path: str, contents: Path, like: str | None) -> None:
        # The public handler's stream is wrapped by Arrow, which passes it buffers that it does not take.
        target = self._handler._handler.open_output_stream(path)
        with contents.open("rb") as source:
            shutil.copyfileobj(source, target, _PART_BYTES)
        target.close()

    def remove(self, path: str) -> None:
        self._handler.delete_file(path)


class _Ranges(AbstractFileSystem):  # type: ignore[misc]
    """Lets DuckDB fetch just the bytes that it needs. A name holds its file's size, which saves asking the store."""

    cachable = False

    def __init__(self, uri: str) -> None:
        super().__init__()
        self.protocol, self._handler = f"delta{uuid4().hex[:8]}", DeltaStorageHandler(uri)

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path.rpartition("://")[2]

    def info(self, path: str, **options: object) -> dict[str, object]:
        name = self._strip_protocol(path)
        return {"name": name, "size": int(name.partition("/")[0]), "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)  # a data file never changes

    def _open(self, path: str, *arguments: object, **options: object) -> Any:
        return self._handler.open_input_file(unquote(self._strip_protocol(path).partition("/")[2]))
