"""Who may read the files that onerow writes: never more people than may read their source."""

import os
import stat
import struct
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_ACL = "system.posix_acl_access"


@dataclass(frozen=True)
class Readers:
    """Who may read a file that is not public, besides its owner."""

    group: int | None = None
    acl: bytes | None = None

    @classmethod
    def of(cls, sources: Iterable[Path], destination: Path) -> "Readers | None":
        """Those who may read all the sources, or None if everyone who can reach `destination` may."""
        if os.name != "posix":
            return None
        files = {source.resolve() if source.is_symlink() else source for source in sources}
        # A private folder hides its files. One that holds the destination hides that as well.
        folders = {folder for parent in {file.parent for file in files} for folder in (parent / "_").resolve().parents}
        folders -= set(destination.resolve().parents)
        limits = {_readers(path) for path in files | folders} - {None}
        return cls() if len(limits) > 1 else next(iter(limits), None)

    def restrict(self, path: Path, *, is_new: bool = True) -> None:
        """Shut out everyone else. Only a new file or folder is moved to the readers' group."""
        mode = stat.S_IMODE(path.stat().st_mode) & ~stat.S_IRWXO
        if is_new and self.group is not None:
            with suppress(OSError):
                os.chown(path, -1, self.group)
                _set_acl(path, self.acl)
        if Readers(path.stat().st_gid, _acl(path)) != self:
            mode &= ~stat.S_IRWXG  # under an access control list, these bits cap all its entries
        _set_mode(path, mode)


def restrict(path: Path, sources: Iterable[Path]) -> None:
    """Make a new file or folder, while it is still empty, no more readable than its sources."""
    if readers := Readers.of(sources, path):
        readers.restrict(path)


def copy_permissions(model: Path, path: Path) -> None:
    """Give `path` the owner, group, mode, access control list and extended attributes of `model`."""
    status = model.stat()
    if hasattr(os, "chown"):
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(path, owner, group)
    for name in _attributes(model):
        with suppress(OSError):  # some belong to the system
            os.setxattr(path, name, os.getxattr(model, name))
    _set_acl(path, _acl(model))
    mode = stat.S_IMODE(status.st_mode)
    if path.stat().st_gid != status.st_gid:  # another group gets only what everyone had
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    _set_mode(path, mode)


def _readers(path: Path) -> Readers | None:
    try:
        status, acl = path.stat(), _acl(path)
    except FileNotFoundError:
        return None
    needed = stat.S_IXOTH if stat.S_ISDIR(status.st_mode) else stat.S_IROTH
    group, others = status.st_mode >> 3 & needed, status.st_mode & needed
    entries = [rights & needed for _, rights, _ in struct.iter_unpack("<HHI", acl[4:])] if acl else []
    if group and others and all(entries):
        return None
    return Readers(status.st_gid, acl) if group else Readers()


def _set_mode(path: Path, mode: int) -> None:
    if stat.S_IMODE(path.stat().st_mode) != mode:  # a disk without modes, such as FAT, refuses any change
        path.chmod(mode)


def _attributes(path: Path) -> list[str]:
    with suppress(AttributeError, OSError):  # only Linux has the call, and not on every disk
        return os.listxattr(path)
    return []


def _acl(path: Path) -> bytes | None:
    return os.getxattr(path, _ACL) if _ACL in _attributes(path) else None


def _set_acl(path: Path, acl: bytes | None) -> None:
    if acl:
        os.setxattr(path, _ACL, acl)
    elif _acl(path):  # inherited from the folder
        os.removexattr(path, _ACL)
