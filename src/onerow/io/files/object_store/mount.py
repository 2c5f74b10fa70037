"""Lets DuckDB read parts of Parquet objects where they are."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from fsspec import AbstractFileSystem

from onerow.backends.session import Session
from onerow.core.errors import OnerowError
from onerow.io.files.object_store.buckets import ObjectReader, StoredObject


def mount(objects: list[StoredObject], session: Session) -> None:
    if not (mounted := _MOUNTS.get(session)):
        mounted = _MOUNTS[session] = _Listed()
        session.local.connection.register_filesystem(mounted)
        # DuckDB would pass on a store's failure as a stack of its own, or as a damaged file.
        session.cleanup.callback(lambda: _MOUNTS.pop(session).raise_failure())
    mounted.objects |= {name: item for item in objects for name in (item.url, glob.escape(item.url))}


class _Listed(AbstractFileSystem):  # type: ignore[misc]
    """The objects that a run has listed, so that DuckDB asks the store for nothing but their bytes."""

    protocol = ("s3", "gs", "az", "abfs", "abfss")
    cachable = False

    def __init__(self, **_: object) -> None:  # fsspec passes the settings of the real S3 driver
        super().__init__()
        self.objects: dict[str, StoredObject] = {}
        self.failures: list[OnerowError] = []

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path

    def unstrip_protocol(self, name: str) -> str:
        return name

    def glob(self, path: str, **_: object) -> list[str]:
        return [self.objects[path].url]

    def info(self, path: str, **_: object) -> dict[str, Any]:
        return {"name": path, "size": self.objects[path].size, "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)

    def _open(self, path: str, *_: object, **__: object) -> ObjectReader:
        return _Watched(self.objects[path], self)

    @contextmanager
    def watching(self) -> Iterator[None]:
        try:
            yield
        except OnerowError as error:
            self.failures.append(error)
            raise

    def raise_failure(self) -> None:
        if self.failures:
            raise self.failures[0] from None


class _Watched(ObjectReader):
    def __init__(self, stored: StoredObject, mounted: _Listed) -> None:
        self._watching = mounted.watching
        with self._watching():
            super().__init__(stored)

    def read(self, size: int = -1) -> bytes:
        with self._watching():
            return super().read(size)


_MOUNTS: dict[Session, _Listed] = {}
