"""The folder that a Delta table's address names."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from onerow.backends.lakehouse.store import OWN_FOLDER, Disk, Store
from onerow.backends.session import Session
from onerow.core.errors import InputError
from onerow.core.locations import DELTA, DELTA_LOG, redacted
from onerow.core.table_formats import require_plain_files, table_format


class _DeltaDisk(Disk):
    def remove(self, path: str) -> None:
        super().remove(path)
        if self.names(DELTA_LOG):  # until then, even an empty folder marks the files of a failed first load as ours
            with suppress(OSError):
                (self._root / OWN_FOLDER).rmdir()


def open_store(address: str, session: Session) -> Store:
    prefix = f"{DELTA}://"
    place = address[len(prefix) :] if address.lower().startswith(prefix) else address
    if not place or ("::" in place and "://" not in place and not Path(place).exists()):
        raise InputError(f"{address}: name only a folder, as in delta://lake/orders or delta://s3://bucket/orders.")
    if place.startswith("file://"):
        place = url2pathname(urlsplit(place).path)
    if "://" not in place:
        root = Path(place).expanduser().resolve()
        if table_format(root) != "Delta":
            require_plain_files(address, [root / DELTA_LOG])
        return _DeltaDisk(root, session)
    if redacted(place) != place:
        raise InputError(f"{redacted(address)}: give credentials in the environment, as AWS_ACCESS_KEY_ID and so on.")
    from onerow.backends.delta.bucket import Bucket

    return Bucket(place.rstrip("/"), session)
