"""Which files a path, a folder or a glob names, and in what order."""

import glob
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from importlib import import_module
from itertools import takewhile
from pathlib import Path, PurePath, PurePosixPath
from urllib.parse import unquote

from onerow.backends.session import Session
from onerow.core.errors import InputError, counted, listed
from onerow.core.formats import EXTENSIONS, Format
from onerow.core.locations import in_bucket, is_glob, on_web, redacted, without_file_scheme
from onerow.core.options import FormatName
from onerow.core.table_formats import require_plain_files, require_plain_objects
from onerow.io.files.file_set import DataFile, FileSet, Stored

PIPE = "-"
UNFINISHED = ".onerow-unfinished"  # marks a folder while its files are being replaced
_READERS = {
    "csv": "CsvFiles",
    "json": "JsonFiles",
    "parquet": "ParquetFiles",
    "xlsx": "Workbooks",
    "arrow": "ConvertedFiles",
}
_IN_ARCHIVE = re.compile(r"(?is)(.*?\.zip)(?:[/\\](.*))?")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_MARKER_FILE = re.compile(r"(?i)_(success|(common_)?metadata|manifest|schema|(committed|started)_\w+)(\.|$)")


@dataclass(frozen=True)
class Listing:
    files: list[DataFile]
    root: Path | None = None  # the folder that a folder or a glob searches
    others: tuple[Path, ...] = ()  # files there that are not read, and that the user should hear of

    def warn_of_skipped(self, session: Session) -> None:
        if self.root and (names := [path.relative_to(self.root) for path in self.others]):
            session.warn(
                f"Skipped {counted(len(names), 'file')} of another format, or named as metadata or as work in "
                f"progress: {listed(names, 3)}. To read one, name it as the source."
            )


def open_files(place: str, session: Session, only: list[DataFile] | None = None) -> FileSet:
    """The files at a place, or `only` those of its listing, ready to be read as one relation."""
    if only is None:
        listing = list_files(place, session.options.get("input_format"), session)
        listing.warn_of_skipped(session)
        only = listing.files
    package = only[0].format.package
    reader: type[FileSet] = getattr(import_module(f"onerow.io.files.{package}.reader"), _READERS[package])
    return reader(label_of(place), only, session)


def label_of(place: str) -> str:
    """A place as messages and records name it."""
    return "standard input" if place == PIPE else redacted(place) if on_web(place) else without_file_scheme(place)


def list_files(place: str, stated: FormatName | None = None, session: Session | None = None) -> Listing:
    """`stated` is the format that --input-format names. A caller that means to write gives no `session`."""
    place = without_file_scheme(place)
    if on_web(place):
        return _web_listing(place, stated, session)
    if (parts := _IN_ARCHIVE.fullmatch(place)) and not Path(parts[1]).expanduser().is_dir():
        archives = _plain_listing(parts[1], "csv")  # any format will do, to list them
        if archives.root is None or is_glob(parts[1]):  # otherwise it is a bucket's folder with such a name
            return _archive_listing(place, archives, parts[2] or "", stated)
    return _plain_listing(place, stated)


def _web_listing(place: str, stated: FormatName | None, session: Session | None) -> Listing:
    from onerow.io.files.web import download

    if session is None:
        raise read_only(place)
    fetched = download(place, session)
    path, format = Path(fetched.url), Format.of(Path(fetched.name), stated)
    if fetched.name.lower().endswith(".zip"):
        return _archive_listing(fetched.url, Listing([DataFile(path, Format("csv"), stored=fetched)]), "", stated)
    if format is None:
        raise _unknown_format(fetched.url)
    return Listing([DataFile(path, format, stored=fetched)])


def read_only(url: str) -> InputError:
    return InputError(f"{redacted(url)}: a URL can only be read. Write to a file, a bucket or a table with -o.")


def _archive_listing(place: str, archives: Listing, pattern: str, stated: FormatName | None) -> Listing:
    """Each archive is a folder, in which `pattern` picks files."""
    from onerow.io.files.archive import members

    every = [(name, member) for archive in archives.files for name, member in members(archive).items()]
    wanted = PurePath(pattern).parts
    files = {Path(member.url): member for name, member in every if name.parts == wanted or _matches(name.parts, wanted)}
    if pattern and not files:
        raise InputError(f"{place}: nothing in the archive matches. It has {listed((name for name, _ in every), 3)}.")
    if any(_is_columnar(path, stated) for path in files):
        require_plain_objects(place, (member.url for _, member in every))
    return _listing(place, archives.root or Path(archives.files[0].label), files, stated, files)


def _is_columnar(path: Path, stated: FormatName | None) -> bool:
    """Whether a table format may own a file. Text in a table's folder, such as its log, is harmless to read."""
    return (format := Format.of(path, stated)) is not None and format.package in ("parquet", "arrow")


def _plain_listing(place: str, stated: FormatName | None) -> Listing:
    path = Path(place).expanduser()
    if place == PIPE:
        return Listing([DataFile(None, Format(stated or "csv"))])
    if in_bucket(place):
        return _bucket_listing(place, stated)
    if path.is_dir() and place:
        root, paths = path, walk(path)
    elif path.exists() and place:
        # A named pipe, such as the shell's <(...), has no extension.
        format = Format.of(path, stated) or (None if path.is_file() else Format("csv"))
        if format is None:
            raise _unknown_format(place)
        if _is_columnar(path, stated):
            require_plain_files(place, [path])
        return Listing([DataFile(path, format)])
    elif is_glob(place):
        root, matches = _root(path), map(Path, glob.glob(str(path), recursive=True))
        paths = list({file for match in matches for file in (walk(match) if match.is_dir() else [match])})
        if not paths:
            raise InputError(f"{place}: no file matches this pattern. Check the folder and the extension.")
    else:
        raise InputError(f"{place}: no such file or folder. Check the path.")
    require_plain_files(place, (file for file in paths if _is_columnar(file, stated)))
    folders = {folder for parent in {file.parent for file in paths} for folder in (parent, *parent.parents)}
    _require_finished(place, [folder for folder in folders if os.path.exists(folder / UNFINISHED)])
    return _listing(place, root, paths, stated)


def _bucket_listing(place: str, stated: FormatName | None) -> Listing:
    from onerow.io.files.object_store.buckets import Bucket

    bucket = Bucket(place)
    if stored := bucket.object(bucket.key):
        if (format := Format.of(Path(place), stated)) is None:
            raise _unknown_format(place)
        if _is_columnar(Path(place), stated):
            bucket.require_plain_objects(bucket.key)
        return Listing([DataFile(Path(place), format, stored=stored)])
    start = re.split(r"[*?[]", bucket.key)[0] if is_glob(place) else bucket.prefix
    folder, under_start = start[: start.rfind("/") + 1], bucket.objects(start)
    pattern = PurePosixPath(bucket.key[len(folder) :]).parts
    objects = {
        Path(item.url): item
        for item in under_start
        if _matches(PurePosixPath(item.key[len(folder) :].lstrip("/")).parts, pattern)
    }
    if not objects:
        raise InputError(f"{place}: no object has this name or matches it. Check the bucket and the path.")
    if any(_is_columnar(path, stated) for path in objects):
        bucket.require_plain_objects(start, under_start)
    marked = [item.url.removesuffix(UNFINISHED) for item in under_start if item.key.endswith(UNFINISHED)]
    _require_finished(place, [url for url in marked if any(item.url.startswith(url) for item in objects.values())])
    return _listing(place, Path(bucket.url(folder)), objects, stated, objects)


def _unknown_format(place: str) -> InputError:
    return InputError(f"{place}: unknown kind of file. Name it {EXTENSIONS}, or pass --input-format.")


def _require_finished(place: str, unfinished: Iterable[object]) -> None:
    for folder in unfinished:
        raise InputError(
            f"{place}: a run that writes {folder} has not finished, so it may hold both old and new rows. "
            "If that run was killed, run it again."
        )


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


def is_hidden(name: PurePath) -> bool:
    """Whether a path within a folder is a dot file, a checksum or an editor's lock, or is in a dot folder."""
    return any(part.startswith((".", "~$")) for part in name.parts)


def is_reserved(name: PurePath) -> bool:
    """Whether a path within a folder is a marker such as _SUCCESS, or is in a working folder such as _temporary."""
    return bool(_MARKER_FILE.match(name.name)) or any(part[0] == "_" and "=" not in part for part in name.parts[:-1])


def walk(folder: Path) -> list[Path]:
    """Every file under a folder that is not hidden, through links too."""

    def refuse(error: OSError) -> None:
        if not is_reserved(Path(error.filename, "file").relative_to(folder)):
            raise error

    paths = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not is_hidden(PurePath(name))]
        paths += [Path(parent, name) for name in names if not is_hidden(PurePath(name))]
    return paths


def _listing(
    place: str,
    root: Path,
    paths: Iterable[Path],
    stated: FormatName | None,
    objects: Mapping[Path, Stored] = {},
) -> Listing:
    candidates, others = {}, []
    for path in sorted(paths, key=natural_order):
        if is_hidden(name := path.relative_to(root)):
            continue
        if not is_reserved(name) and (format := _format_in_folder(place, path, stated)):
            candidates[path] = DataFile(path, format, _partitions(name), objects.get(path))
        elif Format.of(path) or not (is_reserved(name) or path.name[0] == "_"):
            others.append(path)
    if not candidates:
        raise InputError(f"{place}: no data files here. Name them {EXTENSIONS}, or pass --input-format.")
    # Among files of another format, one whose name starts with _ describes them, as _stats.json does for Parquet.
    first = candidates[min(candidates, key=lambda path: path.name[0] == "_")]
    for path, file in candidates.items():
        if file.format.family == first.format.family:
            continue
        if path.name[0] != "_":
            every = f"{place.rstrip('/')}/*" if objects and not is_glob(place) else place if objects else root / "*"
            raise InputError(
                f"{place}: holds both {first.label} and {file.label}, which are different formats. "
                f"Pick one with a pattern such as '{every}{Path(first.label).suffix}'."
            )
        others.append(path)
    return Listing(
        [file for file in candidates.values() if file.format.family == first.format.family], root, (*others,)
    )


def _format_in_folder(place: str, path: Path, stated: FormatName | None) -> Format | None:
    """The format of a file in a folder or a glob, or None if it is not data."""
    format = Format.of(path)
    if stated is None:
        return None if path.suffix.lower() == ".txt" and not place.lower().endswith(".txt") else format
    if format is None:
        return None if path.name[0] == "_" else Format.of(path, stated)
    return Format.of(path, stated) if format.family == Format(stated).family or is_glob(place) else None


def natural_order(path: PurePath) -> tuple[object, ...]:
    """2 before 10, and report.csv before report (1).csv, on every system."""
    # Without its extensions, since a dot sorts after a space or a dash.
    format = Format.of(path)
    stem = PurePath(path.stem).stem if format and format.compression else path.stem if format else path.name
    parts = [re.split("([0-9]+)", part) for part in (*path.parts[:-1], stem)]
    return [[int(piece) if index % 2 else piece for index, piece in enumerate(part)] for part in parts], path.parts


def _partitions(path: Path) -> dict[str, str | None]:
    pairs = (part.partition("=") for part in path.parts[:-1])
    return {
        unquote(name): None if value == _HIVE_NULL else unquote(value)
        for name, equals, value in pairs
        if name and equals
    }
