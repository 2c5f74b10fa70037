"""Files that appear whole or not at all."""

import os
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from onerow.core.permissions import Readers, copy_permissions

_SUFFIX = ".onerow-draft"
_ABANDONED_SECONDS = 24 * 3600


@contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """An unused path for a file or a folder, inside a hidden folder that only its owner can enter."""
    folder.mkdir(parents=True, exist_ok=True)
    for old in folder.glob(f".*{_SUFFIX}"):
        with suppress(OSError):
            if _is_abandoned(old):
                _discard(old)
    private = folder / f".{uuid4().hex[:12]}{_SUFFIX}"
    try:
        private.mkdir(0o700)
        with (private / "lock").open("wb", buffering=0) as lock:
            if _lock(lock.fileno(), wait=True):
                lock.write(b"locked")
            yield private / "draft"
    finally:
        _discard(private)


def set_permissions(draft: Path, target: Path, readers: Readers | None) -> None:
    """Give a draft the permissions of the file that it replaces, less any reader who is not among `readers`."""
    if replaces := target.is_file():
        copy_permissions(target, draft)
    if readers:
        readers.restrict(draft, is_new=not replaces)


def publish(draft: Path, target: Path) -> None:
    """Put a finished file in its place, durably."""
    sync_file(draft)
    os.replace(draft, target)
    sync_folder(target.parent)


@contextmanager
def replacing(target: Path, sources: Iterable[Path] = (), like: Path | None = None) -> Iterator[Path]:
    """A draft to fill, which replaces the target unless the block fails. It is no more readable than `sources`."""
    with draft_in(target.parent) as draft:
        yield draft
        set_permissions(draft, like or target, Readers.of(sources, target))
        publish(draft, target)


def remove_side_files(path: Path, root: Path) -> None:
    """Remove the caches that describe a data file which is about to change. Readers do without them."""
    path.with_name(f".{path.name}.crc").unlink(missing_ok=True)  # Hadoop refuses a file that fails its checksum
    for folder in path.parents:
        # Parquet's summary gives the offset of each row group in every file under it.
        with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
            with (folder / "_metadata").open("rb") as summary:
                is_summary = summary.read(4) == b"PAR1"
            for name in ("_metadata", "._metadata.crc") if is_summary else ():
                (folder / name).unlink()
        if "=" not in folder.name and root.is_relative_to(folder):  # the data set's top, even if a partition was named
            return


@contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """Make other onerow processes wait for the block, where the system can lock a folder."""
    with ExitStack() as stack:
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            _lock(descriptor, wait=True)
        yield


def sync_file(path: Path) -> None:
    # Windows flushes only a file that is open for writing.
    with path.open("r+b" if os.name == "nt" else "rb") as file:
        os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    # Windows cannot open a folder, and some file systems cannot flush one.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _lock(descriptor: int, *, wait: bool) -> bool:
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
    return False


def _is_abandoned(draft: Path) -> bool:
    """A killed run cannot remove its draft, but it does release its lock. Without locks, only age tells."""
    with suppress(FileNotFoundError, NotADirectoryError), (draft / "lock").open("r+b") as lock:
        if lock.read():
            return _lock(lock.fileno(), wait=False)
    return time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS


def _discard(draft: Path) -> None:
    if draft.is_dir():
        shutil.rmtree(draft, ignore_errors=True)
    else:
        draft.unlink(missing_ok=True)
