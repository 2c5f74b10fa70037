"""The files in a zip archive. None is ever unpacked under its own name."""

import stat
import zipfile
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, ClassVar

from onerow.core.errors import InputError, shown
from onerow.io.files.file_set import DataFile

_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_ENCRYPTED = 0x1


@dataclass(frozen=True)
class Member:
    """A `Stored` file in an archive."""

    url: str
    size: int
    version: str
    archive: DataFile = field(compare=False)
    opened: zipfile.ZipFile = field(compare=False)
    entry: zipfile.ZipInfo = field(compare=False)
    has_ranges: ClassVar[bool] = False

    def open(self) -> IO[bytes]:
        if self.entry.flag_bits & _ENCRYPTED:
            raise InputError(f"{self.url}: it is encrypted, and onerow takes no password. Unpack the archive first.")
        if self.entry.compress_type not in _METHODS:
            method = zipfile.compressor_names.get(self.entry.compress_type, "an unknown method")  # type: ignore[attr-defined]
            raise InputError(f"{self.url}: packed with {method}, which onerow does not support. Unpack it first.")
        try:
            return self.opened.open(self.entry)
        except (zipfile.BadZipFile, NotImplementedError) as error:
            raise _damaged(self.url, error) from None


def members(archive: DataFile) -> dict[PurePosixPath, Member]:
    """By their paths within the archive."""
    try:
        opened = zipfile.ZipFile(archive.stored.open() if archive.stored else archive.label)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise _damaged(archive.label, error) from None
    size = archive.stored.size if archive.stored else Path(archive.label).stat().st_size
    if sum(entry.compress_size for entry in opened.infolist()) > size:  # the limit on unpacking trusts these sizes
        raise _damaged(archive.label, "its files overlap")
    files: dict[PurePosixPath, Member] = {}
    for entry in opened.infolist():
        written = entry.filename.replace("\\", "/")  # PowerShell writes backslashes
        if written.endswith("/") or stat.S_ISLNK(entry.external_attr >> 16):
            continue
        name = PurePosixPath(written.lstrip("/"))
        if ".." in name.parts or name in files:
            fault = "is in it twice" if name in files else "points outside it"
            raise InputError(f"{archive.label}: {shown(entry.filename)} {fault}. Pack the files again.")
        files[name] = Member(f"{archive.label}/{name}", entry.file_size, f"{entry.CRC:08x}", archive, opened, entry)
    return files


def _damaged(label: str, cause: object) -> InputError:
    return InputError(f"{label}: cut short, damaged or not a zip archive ({cause}). Fetch the file again.")
