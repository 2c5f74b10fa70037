"""Objects in S3 and Google Cloud Storage, through fsspec."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from onerow.core.errors import EngineError, InputError, OnerowError
from onerow.core.locations import bucket_parts, redacted
from onerow.core.optional import library
from onerow.core.table_formats import MARKERS, require_plain_objects

_DRIVERS = {"s3": ("s3fs", "S3FileSystem", "s3"), "gs": ("gcsfs", "GCSFileSystem", "gcs")}
_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


class Bucket:
    """The bucket of an address. `key` is the rest of the address."""

    def __init__(self, address: str) -> None:
        self.label = address
        self.scheme, self.name, self.key = bucket_parts(address)
        self.prefix = (self.key.rstrip("/") + "/").lstrip("/")  # the key, taken as a folder
        module, driver, extra = _DRIVERS[self.scheme]
        os.environ.setdefault("GCSFS_NO_TELEMETRY", "true")  # or gcsfs probes a host that the user did not name
        with self.translated(address):
            # A cached listing would hide what has landed since.
            self.store = getattr(library(module, extra, address), driver)(use_listings_cache=False)

    def url(self, key: str) -> str:
        return f"{self.scheme}://{self.name}/{key}"

    def object(self, key: str) -> "StoredObject | None":
        if not key or key.endswith("/"):
            return None
        with self.translated(self.label):
            try:
                details = self.store.info(self.url(key))
            except FileNotFoundError:
                return None
        return self._described(details) if details["type"] == "file" else None

    def objects(self, prefix: str) -> list["StoredObject"]:
        """Those whose keys start with `prefix`, less the empty markers that stand for folders."""
        folder, _, start = prefix.rpartition("/")
        with self.translated(self.label):
            listing = self.store.find(self.url(folder), prefix=start, detail=True)
        objects = (self._described(details) for details in listing.values() if details["type"] == "file")
        return [item for item in objects if item.key.startswith(prefix) and not item.key.endswith("/")]

    def upload(self, draft: Path, key: str) -> None:
        """The store shows an object only once all of it has arrived."""
        with self.translated(self.url(key)):
            self.store.put_file(str(draft), self.url(key))

    def remove(self, key: str) -> None:
        with self.translated(self.url(key)):
            self.store.rm_file(self.url(key))

    def require_plain_objects(self, start: str, below: Iterable["StoredObject"] = ()) -> None:
        """Refuse a Delta, Iceberg or Hudi table above the key `start`, or among the objects listed `below` it."""
        require_plain_objects(self.label, (item.url for item in below))
        for folder in PurePosixPath(start + "_").parents:
            for subfolder, _ in MARKERS.values():
                require_plain_objects(self.label, self._urls_in(str(folder / subfolder)))

    def _urls_in(self, folder: str) -> list[str]:
        # Access is often granted to one prefix alone.
        with self.translated(self.label), suppress(FileNotFoundError, PermissionError):
            return [f"{self.scheme}://{name}" for name in self.store.ls(self.url(folder), detail=False)]
        return []

    def _described(self, details: Mapping[str, Any]) -> "StoredObject":
        return StoredObject(self, details["name"].partition("/")[2], int(details["size"]), _version(details))

    @contextmanager
    def translated(self, place: str) -> Iterator[None]:
        try:
            yield
        except OnerowError:
            raise
        except Exception as error:  # each driver, and each library under it, has errors of its own
            raise _explained(error, place) from None


@dataclass(frozen=True)
class StoredObject:
    bucket: Bucket = field(compare=False)
    key: str
    size: int
    version: str  # changes with the contents

    @property
    def url(self) -> str:
        return self.bucket.url(self.key)

    def open(self) -> "ObjectReader":
        return ObjectReader(self)


class ObjectReader(io.RawIOBase):
    """Fetches just the bytes asked for, and only from the version that was listed: a run reads an object in passes."""

    def __init__(self, stored: StoredObject) -> None:
        self._stored, bucket = stored, stored.bucket
        with bucket.translated(stored.url):
            # s3fs pins an open file to its ETag by itself.
            pinned = {"generation": bucket.store.info(stored.url)["generation"]} if bucket.scheme == "gs" else {}
            self._file = bucket.store.open(stored.url, "rb", cache_type="none", **pinned)
            if _version(self._file.details) != stored.version:
                raise _replaced(stored.url)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return int(self._file.seek(offset, whence))

    def read(self, size: int = -1) -> bytes:
        with self._stored.bucket.translated(self._stored.url):
            return bytes(self._file.read(size))


def _version(details: Mapping[str, Any]) -> str:
    return str(details.get("ETag") or details.get("md5Hash") or details["generation"]).strip('"')


def _replaced(place: str) -> EngineError:
    return EngineError(f"{place}: it was replaced while it was being read. Nothing was written; run again.")


def _explained(error: Exception, place: str) -> OnerowError:
    kind, cause = type(error).__name__, str(error)
    for secret in filter(None, (os.environ.get(name, "").strip() for name in _SECRET_VARIABLES)):
        cause = cause.replace(secret, "***")
    cause = redacted(cause.strip().partition("\n")[0]).rstrip(".") or kind
    if kind == "FileExpired":
        return _replaced(place)
    if isinstance(error, FileNotFoundError):
        return InputError(f"{place}: no such bucket or object. Check the address.")
    if isinstance(error, PermissionError) or re.search("Credential|Profile", kind):
        return InputError(f"{place}: {cause}. Check the credentials in the environment, and what they may do.")
    return EngineError(f"{place}: {cause}. Check the endpoint and the network, and run again.")
