"""Objects in S3, Google Cloud Storage and Azure Blob Storage, through fsspec."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar

from onerow.core.errors import EngineError, InputError, OnerowError
from onerow.core.locations import bucket_parts, redacted
from onerow.core.optional import library
from onerow.core.table_formats import MARKERS, require_plain_objects

_DRIVERS = {"s3": ("s3fs", "S3FileSystem", "s3"), "gs": ("gcsfs", "GCSFileSystem", "gcs")}
_AZURE = ("adlfs", "AzureBlobFileSystem", "azure")
_SECRET_VARIABLES = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    *(f"AZURE_STORAGE_{name}" for name in ("CONNECTION_STRING", "ACCOUNT_KEY", "SAS_TOKEN", "CLIENT_SECRET")),
)


class Bucket:
    """The bucket of an address. `key` is the rest of the address."""

    def __init__(self, address: str) -> None:
        self.label = address
        self.scheme, self.name, self.key = bucket_parts(address)
        self.prefix = (self.key.rstrip("/") + "/").lstrip("/")  # the key, taken as a folder
        self.is_azure = self.scheme not in _DRIVERS
        self._container, _, host = self.name.partition("@")
        account = {"account_name": host.partition(".")[0]} if host else {}
        azure = {"skip_instance_cache": True, **account} if self.is_azure else {}
        module, driver, extra = _DRIVERS.get(self.scheme, _AZURE)
        os.environ.setdefault("GCSFS_NO_TELEMETRY", "true")  # or gcsfs probes a host that the user did not name
        with self.translated(address):
            # A cached listing would hide what has landed since.
            self.store = getattr(library(module, extra, address), driver)(use_listings_cache=False, **azure)
        if account and self.store.service_client.account_name != account["account_name"]:
            raise InputError(f"{address}: AZURE_STORAGE_CONNECTION_STRING is for another account. Change or unset it.")

    def url(self, key: str) -> str:
        return f"{self.scheme}://{self.name}/{key}"

    def path(self, key: str) -> str:
        """An object as the driver names it."""
        if self.is_azure and "#" in key:  # it would silently take the name to end there
            raise InputError(f"{self.url(key)}: the Azure driver cannot reach a name that holds #. Use another name.")
        return f"az://{self._container}/{key}" if self.is_azure else self.url(key)

    def object(self, key: str) -> "StoredObject | None":
        if not key or key.endswith("/"):
            return None
        with self.translated(self.label):
            try:
                details = self.store.info(self.path(key))
            except FileNotFoundError:
                return None
        return self._described(details) if details["type"] == "file" else None

    def objects(self, prefix: str) -> list["StoredObject"]:
        """Those whose keys start with `prefix`, less the empty markers that stand for folders."""
        folder, _, start = prefix.rpartition("/")
        with self.translated(self.label):
            listing = self.store.find(self.path(folder), prefix=start, detail=True)
        objects = (self._described(details) for details in listing.values() if details["type"] == "file")
        return [item for item in objects if item.key.startswith(prefix) and not item.key.endswith("/")]

    def upload(self, draft: Path, key: str) -> None:
        """The store shows an object only once all of it has arrived."""
        with self.translated(self.url(key)):
            self.store.put_file(str(draft), self.path(key))

    def remove(self, key: str) -> None:
        with self.translated(self.url(key)):
            self.store.rm_file(self.path(key))

    def require_plain_objects(self, start: str, below: Iterable["StoredObject"] = ()) -> None:
        """Refuse a Delta, Iceberg or Hudi table above the key `start`, or among the objects listed `below` it."""
        require_plain_objects(self.label, (item.url for item in below))
        for folder in PurePosixPath(start + "_").parents:
            for subfolder, _ in MARKERS.values():
                require_plain_objects(self.label, self._urls_in(str(folder / subfolder)))

    def _urls_in(self, folder: str) -> list[str]:
        # Access is often granted to one prefix alone.
        with suppress(InputError), self.translated(self.label):
            return [self.url(name.partition("/")[2]) for name in self.store.ls(self.path(folder), detail=False)]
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
    has_ranges: ClassVar[bool] = True

    @property
    def url(self) -> str:
        return self.bucket.url(self.key)

    def open(self) -> Any:
        return ObjectReader(self)


class ObjectReader(io.RawIOBase):
    """Fetches just the bytes asked for, and only from the version that was listed: a run reads an object in passes."""

    def __init__(self, stored: StoredObject) -> None:
        self._stored, bucket = stored, stored.bucket
        with bucket.translated(stored.url):
            # s3fs pins an open file to its ETag by itself.
            pinned = {"generation": bucket.store.info(stored.url)["generation"]} if bucket.scheme == "gs" else {}
            self._file = bucket.store.open(bucket.path(stored.key), "rb", cache_type="none", **pinned)
            if _version(self._file.details) != stored.version:
                raise _replaced(stored.url)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return int(self._file.seek(offset, whence))

    def read(self, size: int = -1) -> bytes:
        stored, bucket = self._stored, self._stored.bucket
        with bucket.translated(stored.url):
            try:
                return bytes(self._file.read(size))
            finally:  # adlfs cannot pin a version, so it is checked after each request
                if bucket.is_azure and bucket.object(stored.key) != stored:
                    raise _replaced(stored.url)


def _version(details: Mapping[str, Any]) -> str:
    if checksum := details.get("content_settings", {}).get("content_md5"):  # Azure's ETag changes with every copy
        return str(checksum.hex())
    return str(details.get("ETag") or details.get("etag") or details.get("md5Hash") or details["generation"]).strip('"')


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
    is_denied = isinstance(error, PermissionError) or getattr(error, "status_code", None) in (401, 403)
    # adlfs raises ValueError for settings that are missing or malformed.
    if is_denied or re.search("Credential|Profile|Authentication|^ValueError", kind):
        return InputError(f"{place}: {cause}. Check the credentials in the environment, and what they may do.")
    return EngineError(f"{place}: {cause}. Check the endpoint and the network, and run again.")
