"""Files and folders in object storage. They are drafted on the local disk, and published by uploading."""

from pathlib import PurePath

from onerow.core.interrupts import uninterrupted
from onerow.core.options import OutputOptions
from onerow.io.destinations.base import File
from onerow.io.destinations.folder import Folder
from onerow.io.files.listing import UNFINISHED
from onerow.io.files.object_store.buckets import Bucket
from onerow.io.sources import Source


class BucketFile(File):
    def __init__(self, label: str, source: Source, options: OutputOptions) -> None:
        self._bucket = Bucket(label)
        super().__init__(label, source, options)
        self._bucket.require_plain_objects(self._bucket.key)

    def publish(self) -> None:
        self.session.progress.step("Uploading")
        self._bucket.upload(self._draft, self._bucket.key)


class BucketFolder(Folder):
    def __init__(self, label: str, source: Source, options: OutputOptions) -> None:
        self._bucket = Bucket(label)
        super().__init__(label, source, options)

    def publish(self) -> None:
        self.session.progress.step("Uploading")
        bucket, old_files = self._bucket, self._files_to_replace()
        with uninterrupted():
            # Only an overwrite is marked, since a first write may lack the right to delete the marker.
            if old_files:
                bucket.upload(self.session.scratch_file(), bucket.prefix + UNFINISHED)
            # New objects arrive before old ones go, so that other readers never miss a row.
            for name in self._new_files:
                bucket.upload(self._draft / name, bucket.prefix + name.as_posix())
            for stale in set(old_files) - set(self._new_files):
                bucket.remove(bucket.prefix + stale.as_posix())
            if old_files:
                bucket.remove(bucket.prefix + UNFINISHED)

    def _names(self) -> list[PurePath]:
        objects = self._bucket.objects(self._bucket.prefix)
        self._bucket.require_plain_objects(self._bucket.prefix, objects)
        return [PurePath(item.key.removeprefix(self._bucket.prefix)) for item in objects]
