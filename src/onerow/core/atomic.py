"""Files that appear whole or not at all."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

_SUFFIX = ".onerow-draft"
_ABANDONED_SECONDS = 24 * 3600


def draft_beside(target: Path) -> Path:
    """An unused path on the target's own disk, under a name that no reader of the folder takes for data."""
    target.parent.mkdir(parents=True, exist_ok=True)
    # A run that was killed cannot remove its own draft.
    for old in target.parent.glob(f".*{_SUFFIX}"):
        with suppress(OSError):
            if time.time() - old.stat().st_mtime > _ABANDONED_SECONDS:
                discard(old)
    return target.with_name(f".{uuid4().hex[:12]}{_SUFFIX}")


def create_like(draft: Path, model: Path) -> None:
    """Create an empty file that no more people can read than can read `model`, if that exists."""
    if not model.is_file():
        draft.touch(exist_ok=False)
        return
    draft.touch(0o600, exist_ok=False)
    if hasattr(os, "chown"):
        for owner, group in ((-1, model.stat().st_gid), (model.stat().st_uid, -1)):
            with suppress(PermissionError):
                os.chown(draft, owner, group)


def publish(draft: Path, target: Path) -> None:
    """Put a finished file in its place, durably, with the permissions of the file it replaces."""
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    if target.is_file():
        shutil.copymode(target, draft)
    os.replace(draft, target)
    sync_folder(target.parent)


@contextmanager
def replacing(target: Path, like: Path) -> Iterator[Path]:
    """A draft to fill, which takes the target's place unless the block fails."""
    draft = draft_beside(target)
    try:
        create_like(draft, like)
        yield draft
        publish(draft, target)
    finally:
        discard(draft)


def sync_folder(folder: Path) -> None:
    # Windows cannot open a folder, and some file systems cannot flush one.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def discard(draft: Path) -> None:
    if draft.is_dir():
        shutil.rmtree(draft, ignore_errors=True)
    else:
        draft.unlink(missing_ok=True)
