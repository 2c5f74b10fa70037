"""Any input as a plain local file, in UTF-8 if it is text, which can then be read twice and in parallel."""

import codecs
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING

from onerow.backends.session import Session
from onerow.core.errors import InputError, OnerowError

if TYPE_CHECKING:
    from onerow.io.files.file_set import DataFile, Stored

ALWAYS_UNPACKED = 1_000_000_000  # bytes
MOST_EXPANSION = 250  # beyond that size; exports pack 5 to 50 times
_CHUNK = 1 << 20
_REQUEST_BYTES = 32 << 20


def plain_file(file: "DataFile", session: Session) -> Path:
    """Every reader gets its files here, so this is where they start being watched. A Parquet object is not copied."""
    if file.copy:
        return file.copy
    if file.path and file.is_read_remotely:
        return file.path
    encoding = session.options.get("encoding") if file.format.family in ("csv", "json") else None
    path, is_counted = _copied(file, file.stored, session) if file.stored else (file.path, False)
    if file.path and not file.stored and file.path.is_file():
        session.inputs.watch(file.path)
    if path and path.is_file() and not (file.format.compression or encoding):
        path.open("rb").close()  # so that a lack of permission is named as such
        return path
    copy = session.scratch_file()
    opened = file.format.open(path, "rb") if path else nullcontext(sys.stdin.buffer)
    with opened as origin, copy.open("wb") as target:
        is_limited = bool(path and file.format.compression and path.is_file())
        if path and is_limited and not is_counted:
            session.inputs.packed_bytes += path.stat().st_size
        for chunk in _decoded(origin, file.label, encoding):
            target.write(chunk)
            if is_limited:
                _count_unpacked(len(chunk), file, session)
    return copy


def _count_unpacked(size: int, file: "DataFile", session: Session) -> None:
    """The limit is on the whole run, or many small files could fill the disk."""
    inputs = session.inputs
    inputs.unpacked_bytes += size
    if inputs.unpacked_bytes > max(ALWAYS_UNPACKED, MOST_EXPANSION * inputs.packed_bytes):
        raise InputError(
            f"{file.label}: with this file, the input unpacks to over {MOST_EXPANSION} times its size and over "
            f"{ALWAYS_UNPACKED / 1e9:g} GB, which is the limit. If you trust it, unpack it first."
        )


def _copied(file: "DataFile", stored: "Stored", session: Session) -> tuple[Path, bool]:
    """A local copy, and whether it came from an archive, in which case its packed size has been counted."""
    from onerow.io.files.archive import Member

    member = stored if isinstance(stored, Member) else None
    session.progress.step("Unpacking" if member else "Downloading")
    if member:
        session.inputs.packed_bytes += member.entry.compress_size
        _count_unpacked(member.size, file, session)  # zipfile gives no more than this stated size
        if member.archive.path and not member.archive.stored:
            session.inputs.watch(member.archive.path)
    copy = session.scratch_file()
    with stored.open() as origin, copy.open("wb") as target:
        target.writelines(_decoded(origin, file.label, None, _REQUEST_BYTES))
    return copy, member is not None


def undecodable(place: str, encoding: str | None = None) -> InputError:
    return InputError(
        f"{place}: not {encoding or 'UTF-8'} text. Name its encoding with --encoding: Excel on Windows "
        "saves cp1252, and its Unicode Text is utf-16."
    )


def _decoded(origin: IO[bytes], label: str, encoding: str | None, size: int = _CHUNK) -> Iterator[bytes]:
    """The input as UTF-8. Its errors blame the input, and so stay distinct from those of the disk written to."""
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, UnicodeError):
        raise InputError(f"--encoding {encoding} is unknown. Try utf-8, cp1252, latin-1 or utf-16.") from None
    chunks = iter(partial(origin.read, size), b"")
    try:
        yield from map(str.encode, codecs.iterdecode(chunks, encoding)) if encoding else chunks
    except UnicodeError:
        raise undecodable(label, encoding) from None
    except OnerowError:
        raise
    except Exception as error:  # each decompressor has errors of its own
        raise InputError(f"{label}: cut short or damaged ({error}). Fetch the file again.") from error
