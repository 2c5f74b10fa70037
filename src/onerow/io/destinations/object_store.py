"""Files and folders in object storage. They are drafted on the local disk, and published by uploading."""

from pathlib import PurePosixPath

from onerow.core.options import OutputOptions
from onerow.io.destinations.base import File, Folder, is_replaceable
from onerow.io.files.listing import is_hidden
from onerow.io.files.object_store.buckets import Bucket
from onerow.io.sources import Source


class BucketFile(File):
    def __init__(self, label: str, source: Source, options: OutputOptions) -> None:
        self._bucket = Bucket(label)
        super().__init__(label, source, options)
        if self._format.family == "parquet":
            self._bucket.require_outside_delta(self._bucket.key)

    def publish(self) -> None:
        self.session.progress.step("Uploading")
        self._bucket.upload(self._draft, self._bucket.key)


class BucketFolder(Folder):
    def __init__(self, label: str, source: Source, options: OutputOptions) -> None:
        self._bucket = Bucket(label)
        self._prefix = (self._bucket.key.rstrip("/") + "/").lstrip("/")
        super().__init__(label, source, options)

    def publish(self) -> None:
        self.session.progress.step("Uploading")
        drafts = {name.as_posix(): draft for name, draft in self._drafts().items()}
        # New objects arrive before old ones go, so that a reader never misses a row.
        for name, draft in drafts.items():
            self._bucket.upload(draft, self._prefix + name)
        for stale in set(self._data_files()) - drafts.keys():
            self._bucket.remove(self._prefix + stale)

    def _data_files(self) -> list[str]:
        found = self._bucket.objects(self._prefix)
        self._bucket.require_outside_delta(self._prefix, found)
        names = (item.key.removeprefix(self._prefix) for item in found)
        return [name for name in names if is_replaceable(name) and not any(map(is_hidden, PurePosixPath(name).parts))]
