"""Which files a path, a folder or a glob names, and in what order."""

import glob
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from importlib import import_module
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING
from urllib.parse import unquote

from onerow.backends.session import Session
from onerow.core.errors import InputError, counted, listed
from onerow.core.formats import EXTENSIONS, Format
from onerow.core.locations import in_bucket, is_glob, require_outside_delta
from onerow.core.options import FormatName
from onerow.io.files.file_set import DataFile, FileSet

if TYPE_CHECKING:
    from onerow.io.files.object_store.buckets import StoredObject

PIPE = "-"
_READERS = {"csv": "CsvFiles", "json": "JsonFiles", "parquet": "ParquetFiles", "xlsx": "Workbooks"}
_HIVE_NULLS = ("__HIVE_DEFAULT_PARTITION__", "")


@dataclass(frozen=True)
class Listing:
    files: list[DataFile]
    root: Path | None = None  # the folder that a folder or a glob searches
    others: tuple[Path, ...] = ()  # files there that are not data


def open_files(place: str, session: Session, only: list[DataFile] | None = None) -> FileSet:
    """The files at a place, or `only` those of its listing, ready to be read as one relation."""
    if only is None:
        listing = list_files(place, session.options.get("input_format"))
        if others := [path.name for path in listing.others]:
            session.warn(f"Passed over {counted(len(others), 'file')} of no known format: {listed(others, 3)}.")
        only = listing.files
    family = only[0].format.family
    reader: type[FileSet] = getattr(import_module(f"onerow.io.files.{family}.scan"), _READERS[family])
    return reader("standard input" if place == PIPE else place, only, session)


def list_files(place: str, stated: FormatName | None = None) -> Listing:
    path = Path(place).expanduser()
    if place == PIPE:
        return Listing([DataFile(None, Format(stated or "csv"))])
    if in_bucket(place):
        return _bucket_listing(place, stated)
    if path.is_dir() and place:
        return _listing(place, path, walk(path), stated)
    if path.exists() and place:
        # A named pipe, such as the shell's <(...), has no extension.
        if format := Format.of(path, stated) or (None if path.is_file() else Format("csv")):
            require_outside_delta(place, [path] * (format.family == "parquet"))
            return Listing([DataFile(path, format)])
        raise _unknown_kind(place)
    if not is_glob(place):
        raise InputError(f"{place}: no such file or folder. Check the path.")
    root = _root(path)
    matches = [Path(match) for match in glob.glob(str(path), recursive=True)]
    found = {file for match in matches for file in (walk(match) if match.is_dir() else [match])}
    visible = [file for file in found if not any(map(is_hidden, file.relative_to(root).parts))]
    if not visible:
        raise InputError(f"{place}: no file matches this pattern. Check the folder and the extension.")
    return _listing(place, root, visible, stated)


def _bucket_listing(place: str, stated: FormatName | None) -> Listing:
    from onerow.io.files.object_store.buckets import Bucket

    bucket = Bucket(place)
    if stored := bucket.object(bucket.key):
        if (format := Format.of(Path(place), stated)) is None:
            raise _unknown_kind(place)
        listing, start, found = Listing([DataFile(Path(place), format, stored=stored)]), bucket.key, []
    else:
        start = re.split(r"[*?[]", bucket.key)[0] if is_glob(place) else (bucket.key.rstrip("/") + "/").lstrip("/")
        folder, found = start[: start.rfind("/") + 1], bucket.objects(start)
        pattern, root = PurePosixPath(bucket.key[len(folder) :]).parts, Path(bucket.url(folder))
        named = ((PurePosixPath(item.key[len(folder) :].lstrip("/")).parts, item) for item in found)
        objects = {
            Path(item.url): item for parts, item in named if _matches(parts, pattern) and not any(map(is_hidden, parts))
        }
        if not objects:
            raise InputError(f"{place}: no object has this name or matches it. Check the bucket and the path.")
        listing = _listing(place, root, list(objects), stated, objects)
    if listing.files[0].format.family == "parquet":
        bucket.require_outside_delta(start, found)
    return listing


def _unknown_kind(place: str) -> InputError:
    return InputError(f"{place}: unknown kind of file. Name it {EXTENSIONS}, or pass --input-format.")


def would_list(place: str, file: Path) -> bool:
    """Whether a path, a folder or a glob would name a file at this resolved path, if there were one."""
    pattern = Path(place).expanduser()
    root = pattern if pattern.exists() else _root(pattern)
    if not file.is_relative_to(root.resolve()):
        return False
    return _matches(file.relative_to(root.resolve()).parts, pattern.relative_to(root).parts)


def _root(pattern: Path) -> Path:
    return Path(*takewhile(lambda part: not is_glob(part), pattern.parts))


def _matches(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    if not pattern:  # a folder that matches is read whole
        return True
    if pattern[0] == "**":
        return any(_matches(parts[skipped:], pattern[1:]) for skipped in range(len(parts)))
    return bool(parts) and fnmatch(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def is_hidden(name: str) -> bool:
    """Markers, checksums and work in progress, which Hive, Spark and Arrow pass over too."""
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


def walk(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise error

    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not is_hidden(name)]
        found += [Path(parent, name) for name in names if not is_hidden(name)]
    return found


def _listing(
    place: str, root: Path, paths: list[Path], stated: FormatName | None, objects: Mapping[Path, "StoredObject"] = {}
) -> Listing:
    files, others = [], []
    for path in sorted(paths, key=natural_order):
        format = Format.of(path)
        if stated and (format is None or format.family == Format(stated).family or is_glob(place)):
            format = Format.of(path, stated)
        elif stated or (path.suffix.lower() == ".txt" and not place.lower().endswith(".txt")):
            format = None
        if format:
            files.append(DataFile(path, format, _partitions(path.relative_to(root)), objects.get(path)))
        else:
            others.append(path)
    if not files:
        raise InputError(f"{place}: no data files here. Name them {EXTENSIONS}, or pass --input-format.")
    if stray := next((file for file in files if file.format.family != files[0].format.family), None):
        every = f"{place.rstrip('/')}/*" if objects and not is_glob(place) else place if objects else root / "*"
        raise InputError(
            f"{place}: holds both {files[0].label} and {stray.label}, which are different formats. "
            f"Pick one with a pattern such as '{every}{Path(files[0].label).suffix}'."
        )
    require_outside_delta(place, (file.path for file in files if file.path and file.format.family == "parquet"))
    return Listing(files, root, tuple(others))


def natural_order(path: Path) -> tuple[object, ...]:
    """2 before 10, and the same on every system."""
    parts = [re.split("([0-9]+)", part) for part in path.parts]
    return [[int(piece) if odd % 2 else piece for odd, piece in enumerate(part)] for part in parts], path.parts


def _partitions(path: Path) -> dict[str, str | None]:
    pairs = (part.partition("=") for part in path.parts[:-1])
    return {
        unquote(name): None if value in _HIVE_NULLS else unquote(value)
        for name, equals, value in pairs
        if name and equals
    }
