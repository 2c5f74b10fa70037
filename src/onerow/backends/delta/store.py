"""The folder of a Delta table, on disk or in an object store. Paths are relative to it, with forward slashes."""

import glob
import os
import shutil
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from onerow.backends.session import Session
from onerow.core import atomic
from onerow.core.errors import InputError
from onerow.core.locations import DELTA, redacted

OWN_FOLDER = "_onerow"  # VACUUM, and readers of folders, pass over a name that starts with an underscore


class Store(ABC):
    uri: str  # as delta-rs takes it

    @abstractmethod
    def readable(self, path: str, size: int) -> str:
        """The name by which DuckDB reads a file."""

    @abstractmethod
    def read(self, path: str) -> bytes: ...

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """What a folder holds; nothing if it is missing."""

    @abstractmethod
    def drafts(self, run: str) -> Path:
        """A local folder in which a run writes its files."""

    @abstractmethod
    def publish(self, draft: Path, path: str, like: str | None) -> None:
        """Move a finished file into place, readable by no more people than the file `like`."""

    @abstractmethod
    def remove(self, path: str) -> None: ...


class Disk(Store):
    def __init__(self, root: Path, session: Session) -> None:
        self._root, self._session, self.uri = root, session, root.as_uri()

    def readable(self, path: str, size: int) -> str:
        return glob.escape(str(self._root / path))

    def read(self, path: str) -> bytes:
        return (self._root / path).read_bytes()

    def names(self, folder: str) -> list[str]:
        return os.listdir(self._root / folder) if (self._root / folder).exists() else []

    def drafts(self, run: str) -> Path:
        folder = self._root / OWN_FOLDER / f"{run}.drafts"
        self._session.cleanup.callback(self._tidy, folder, [up for up in folder.parents if not up.exists()])
        folder.parent.mkdir(parents=True, exist_ok=True)
        folder.mkdir(mode=0o700)
        return folder

    def publish(self, draft: Path, path: str, like: str | None) -> None:
        (self._root / path).parent.mkdir(parents=True, exist_ok=True)
        if like:
            shutil.copymode(self._root / like, draft)
        atomic.publish(draft, self._root / path)

    def remove(self, path: str) -> None:
        (shutil.rmtree if (self._root / path).is_dir() else os.unlink)(self._root / path)

    @staticmethod
    def _tidy(drafts: Path, made: list[Path]) -> None:
        """A refused run leaves no new folder behind."""
        shutil.rmtree(drafts, ignore_errors=True)
        with suppress(OSError):
            for folder in made:
                folder.rmdir()


def open_store(address: str, session: Session) -> Store:
    prefix = f"{DELTA}://"
    place = address[len(prefix) :] if address.lower().startswith(prefix) else address
    if not place or ("::" in place and "://" not in place and not Path(place).exists()):
        raise InputError(f"{address}: name only a folder, as in delta://lake/orders or delta://s3://bucket/orders.")
    if place.startswith("file://"):
        place = url2pathname(urlsplit(place).path)
    if "://" not in place:
        return Disk(Path(place).expanduser().resolve(), session)
    if redacted(place) != place:
        raise InputError(f"{redacted(address)}: give credentials in the environment, as AWS_ACCESS_KEY_ID and so on.")
    from onerow.backends.delta.bucket import Bucket

    return Bucket(place.rstrip("/"), session)
