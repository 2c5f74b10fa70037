"""An Iceberg table's folder, reached with the credentials that PyIceberg has for it."""

import os
import shutil
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from pyarrow.fs import FileSelector, FSSpecHandler, PyFileSystem
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.table import Table

from onerow.backends.lakehouse.ranges import Ranges
from onerow.backends.lakehouse.store import Disk, Store
from onerow.backends.session import Session


def open_store(table: Table, session: Session) -> Store:
    place = plain_path(table.location())
    return _Remote(table, session) if "://" in place else Disk(Path(place), session)


def plain_path(location: str) -> str:
    """A local file's absolute path, or any other's URL. Iceberg escapes nothing in either."""
    scheme, _, path = PyArrowFileIO.parse_location(location)
    return os.path.abspath(path) if scheme == "file" else location


class _Remote(Store):
    def __init__(self, table: Table, session: Session) -> None:
        self.uri, self._io, self._session = table.location().rstrip("/"), table.io, session

    @cached_property
    def _ranges(self) -> Ranges:
        return Ranges(lambda url: self._io.new_input(url).open(), self._session)

    def readable(self, path: str, size: int) -> str:
        return self._ranges.readable(self._url(path), size)

    def read(self, path: str) -> bytes:
        with self._io.new_input(self._url(path)).open() as file:
            return bytes(file.read())

    def names(self, folder: str) -> list[str]:
        """A FileIO cannot list, but the file system under it can."""
        scheme, host, path = PyArrowFileIO.parse_location(url := self._url(folder), self._io.properties)
        if isinstance(self._io, PyArrowFileIO):
            files = self._io.fs_by_scheme(scheme, host)
        else:
            files, path = PyFileSystem(FSSpecHandler(self._io._get_fs_from_uri(urlsplit(url)))), url
        return [entry.base_name for entry in files.get_file_info(FileSelector(path, allow_not_found=True))]

    def write(self, path: str, contents: Path, like: str | None) -> None:
        with contents.open("rb") as source, self._io.new_output(self._url(path)).create(overwrite=True) as target:
            shutil.copyfileobj(source, target)

    def remove(self, path: str) -> None:
        self._io.delete(self._url(path))

    def _url(self, path: str) -> str:
        return path if "://" in path else f"{self.uri}/{path}"
