"""An object store, reached through delta-rs alone, so that the log and the data share one set of credentials."""

import shutil
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow.fs
from deltalake.fs import DeltaStorageHandler

from onerow.backends.lakehouse.ranges import Ranges
from onerow.backends.lakehouse.store import Store
from onerow.backends.session import Session

_PART_BYTES = 8 << 20


class Bucket(Store):
    def __init__(self, uri: str, session: Session) -> None:
        self.uri, self._session = uri, session

    @cached_property
    def _handler(self) -> Any:
        return DeltaStorageHandler(self.uri)

    @cached_property
    def _ranges(self) -> Ranges:
        return Ranges(DeltaStorageHandler(self.uri).open_input_file, self._session)

    def readable(self, path: str, size: int) -> str:
        return self._ranges.readable(path, size)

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
