"""The folder of a table, on disk or in an object store. Paths are relative to it, with forward slashes."""

import glob
import os
import shutil
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from threading import Lock

from onerow.backends.session import Session
from onerow.core import atomic, permissions

OWN_FOLDER = "_onerow"  # clean-ups, and readers of folders, skip a name that starts with an underscore
_UMASK_LOCK = Lock()  # or one of two writers could restore the umask while the other still needs it


class Store(ABC):
    uri: str

    @abstractmethod
    def readable(self, path: str, size: int) -> str:
        """The name by which DuckDB reads a file."""

    @abstractmethod
    def read(self, path: str) -> bytes: ...

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """What a folder holds; nothing if it is missing."""

    @abstractmethod
    def write(self, path: str, contents: Path, like: str | None) -> None:
        """Copy a local file in, all at once, readable by no more people than the file `like`."""

    @abstractmethod
    def remove(self, path: str) -> None: ...

    def create(self) -> None:
        """Make the folder if it is missing, readable by no more people than the run's sources."""
        return

    def writing_like(self, like: str | None) -> AbstractContextManager[None]:
        """Within this, a library makes files that no more people can read than can read the file `like`."""
        return nullcontext()


class Disk(Store):
    def __init__(self, root: Path, session: Session) -> None:
        self._root, self._session, self.uri = root, session, root.as_uri()

    def readable(self, path: str, size: int) -> str:
        self._session.inputs.paths.add(self._root / path)
        return glob.escape(str(self._root / path))

    def read(self, path: str) -> bytes:
        return (self._root / path).read_bytes()

    def names(self, folder: str) -> list[str]:
        return os.listdir(self._root / folder) if (self._root / folder).exists() else []

    def create(self) -> None:
        if not self._root.exists():
            self._root.mkdir(parents=True, exist_ok=True)
            permissions.restrict(self._root, self._session.inputs.paths)

    def write(self, path: str, contents: Path, like: str | None) -> None:
        self.create()
        with atomic.replacing(self._root / path, like=self._root / like if like else None) as draft:
            shutil.copyfile(contents, draft)

    def remove(self, path: str) -> None:
        (shutil.rmtree if (self._root / path).is_dir() else os.unlink)(self._root / path)

    @contextmanager
    def writing_like(self, like: str | None) -> Iterator[None]:
        """The libraries take no file mode, and a chmod would come after the rows are readable, so this needs the umask.

        All threads share that, so it is narrowed only for private files in a folder that does not hide them.
        """
        mode = (self._root / like).stat().st_mode if like else 0o777
        hidden = (0 if mode & stat.S_IRGRP else stat.S_IRWXG) | (0 if mode & stat.S_IROTH else stat.S_IRWXO)
        if not (hidden and hidden & self._root.stat().st_mode):
            yield
            return
        with _UMASK_LOCK:
            previous = os.umask(0o077)
            os.umask(previous | hidden)
            try:
                yield
            finally:
                os.umask(previous)
