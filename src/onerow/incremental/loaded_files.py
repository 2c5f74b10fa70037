"""Which files of a landing folder a target has already loaded. docs/landing.md gives the rules."""

import hashlib
import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

import sqlglot

from onerow.backends.session import Session
from onerow.backends.state import LOADED_FILE, Document, State
from onerow.core.errors import InputError, counted, listed, shown
from onerow.core.formats import Format
from onerow.core.locations import table_location
from onerow.core.options import flag
from onerow.io.files.file_set import DataFile
from onerow.io.files.listing import Listing, list_files

# These decide which lines of a file are rows. The other reading options only decide how a row's cells are read.
_LINE_OPTIONS = ("skip_lines", "extra_rows")
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Record:
    """One load of one file. There may be several for a file, each of another sheet or under another --where."""

    name: str
    path: str
    where: str | None
    document: Document

    @property
    def reading(self) -> Document:
        return dict(self.document.get("reading", {}))


class LoadedFiles:
    """A file is known by its full path and its contents: a hash of its bytes, or the store's checksum of an object."""

    def __init__(self, place: object, session: Session) -> None:
        self._session, options = session, session.options
        self.listing = Listing([])
        is_for_cluster = "engine" in options and "://" in str(place)  # only the cluster may have the credentials
        is_table = table_location(place, connected="connection" in options)
        if isinstance(place, str | os.PathLike) and not (is_table or is_for_cluster):
            self.listing = list_files(os.fspath(place), options.get("input_format"), session)
        self.files, self.is_folder = self.listing.files, self.listing.root is not None
        self._paths = {
            file.label: file.label if "://" in file.label else self.path_of(file).as_posix() for file in self.files
        }
        session.inputs.paths.update(file.path for file in self.files if file.path and not file.stored)
        self._where, self._sheet = options.get("where"), options.get("sheet", "").casefold()
        self._reading = {name: value for name, value in options.items() if name in (*_LINE_OPTIONS, "sheet")}
        self._stats: dict[str, Document] = {}
        self._matched: dict[str, list[Record]] = {}  # by label, the records of the bytes that a file holds now
        self._is_from_scratch = False

    def path_of(self, file: DataFile) -> Path:
        return Path(file.label) if "://" in file.label else Path(file.label).resolve()

    def loaded_paths(self, state: State) -> list[Path]:
        """Every file that the target has loaded, where it was last seen."""
        moves = {record.path: self._paths[label] for label, records in self._matched.items() for record in records}
        return [Path(moves.get(path, path)) for path in self._records(state)]

    def pending(self, state: State | None, *, refuse_changed: bool = False) -> list[DataFile]:
        """The files that have rows to load. With no `state`, for a table that is new or replaced, that is all."""
        records = self._records(state) if state else {}
        self._is_from_scratch = state is None
        self._match(records)
        pending = {file.label for file in self.files if not self._is_loaded(file)}
        pending |= self._read_otherwise(records, has_new_files=bool(pending))
        files = [file for file in self.files if file.label in pending]
        for file in files:
            if file.label not in self._matched or self._is_loaded(file):
                earlier = self._matched.get(file.label) or records.get(self._paths[file.label], [])
                self._require_reloadable(file, earlier, refuse_changed=refuse_changed)
        if self.is_folder:
            self.hash(files)
        if refuse_changed:
            self._warn_of_copies(files, records)
        return files

    def earlier_filters(self, file: DataFile) -> list[str]:
        """Each --where under which some rows of this file have been loaded."""
        records = self._matched.get(file.label, ())
        return [record.where for record in records if record.where and self._is_this_sheet(record)]

    def hash(self, files: list[DataFile]) -> None:
        """Do the slow part of `remember` ahead, while no lock is held."""
        for file in files:
            self._contents(file)

    def remember(self, state: State, files: list[DataFile], empty: tuple[DataFile, ...] = ()) -> None:
        """Record `files` as loaded, of which the `empty` ones held no rows, and note which others have moved."""
        self.hash(files)
        records, labels = self._records(state) if files else {}, {file.label for file in empty}
        for file in files:
            still_true = [] if self._is_from_scratch else self._matched.get(file.label, [])
            for record in records.get(self._paths[file.label], ()):
                if record not in still_true:
                    state.forget(LOADED_FILE, record.name)
        for label, matched in self._matched.items():
            for record in matched:
                renamed = self._paths[label] + record.name.removeprefix(record.path)
                document = record.document | self._stats[label]
                if renamed != record.name and state.get(LOADED_FILE, record.name) == record.document:
                    state.forget(LOADED_FILE, record.name)
                # A record that only lacks newer fields is left alone, or every old one would be rewritten.
                if renamed != record.name or any(document[key] != old for key, old in record.document.items()):
                    state.put(LOADED_FILE, document | {"path": self._paths[label], "where": record.where}, renamed)
        for file in files:
            path = self._paths[file.label]
            scope = {"where": self._where, "sheet": self._sheet}
            name = path + "".join(f" {option} {value}" for option, value in scope.items() if value)
            details = {"path": path, "where": self._where, "reading": self._reading, "empty": file.label in labels}
            state.put(LOADED_FILE, self._stats[file.label] | details, name)

    def _records(self, state: State) -> dict[str, list[Record]]:
        """By path."""
        records, paths = defaultdict(list), set(self._paths.values())
        for name, document in state.all(LOADED_FILE).items():
            path, where = document.get("path"), document.get("where")
            if path is None:  # version 0.1 has both only in the name, and a path may itself hold " where "
                ends = [*(match.start() for match in re.finditer(" where ", name)), len(name)]
                end = max(ends, key=lambda end: (name[:end] in paths, bool(Format.of(Path(name[:end])))))
                path, where = name[:end], name[end:].removeprefix(" where ") or None
            records[path].append(Record(name, path, where, document))
        return dict(records)

    def _match(self, records: dict[str, list[Record]]) -> None:
        """Pair each file with the records of its bytes. Those of a file that has moved are taken out of `records`."""
        self._matched = {}
        for file in self.files:
            if same := [record for record in records.get(self._paths[file.label], ()) if self._holds(file, record)]:
                self._matched[file.label] = same
        unmatched = [file for file in self.files if file.label not in self._matched]
        if not unmatched or self._session.options.get("as_of_path"):  # there, another path is another snapshot
            return
        in_place, listed_paths = {self._paths[label] for label in self._matched}, set(self._paths.values())
        left: dict[object, list[str]] = defaultdict(list)  # an index, so that not every pair is compared
        for path in records.keys() - in_place:
            name, document = PurePosixPath(path).name, records[path][0].document
            for clue in (name, (name, document["size"]), (document.get("modified"), document["size"])):
                left[clue].append(path)
        moves = []
        for file in unmatched:
            stat, packed = self._stat(file), Path(file.label).stem if file.format.compression else None
            clues = (packed, (Path(file.label).name, stat["size"]), (stat.get("modified", 0), stat["size"]))
            for path in sorted({path for clue in clues for path in left.get(clue, ()) if path in records}):
                # The file itself, or the archive that it is in.
                is_gone = path in listed_paths or not any(map(os.path.isfile, [Path(path), *Path(path).parents]))
                if is_gone and all(self._has_moved(file, record) for record in records[path]):
                    self._matched[file.label] = records.pop(path)
                    self._contents(file)
                    moves.append(f"{file.label} (was {path})")
                    break
        if moves:
            self._session.warn(f"Recognised {counted(len(moves), 'loaded file')} under a new path: {listed(moves, 3)}.")

    def _holds(self, file: DataFile, record: Record) -> bool:
        """Whether a file has the bytes that a record describes. Its size and times usually tell."""
        stat, document = self._stat(file), record.document
        if stat["size"] != document["size"] or (file.stored is None) != ("sha256" in document):
            return False
        if record.path == self._paths[file.label] and all(document.get(key, now) == now for key, now in stat.items()):
            stat |= {"sha256": document["sha256"]} if document.get("sha256") else {}
            return True
        return self._contents(file) == document.get("sha256", document.get("version"))

    def _has_moved(self, file: DataFile, record: Record) -> bool:
        """Equal bytes alone do not show it: two days' exports may be equal, and both must be loaded."""
        old, new = PurePosixPath(record.path), PurePosixPath(self._paths[file.label])
        if [part for part in old.parent.parts if "=" in part] != [part for part in new.parent.parts if "=" in part]:
            return False  # another partition gives other rows
        keeps_time = not file.stored and record.document.get("modified") == self._stat(file)["modified"]
        keeps_dates = {part for part in old.parent.parts if re.search("[0-9]", part)} <= set(new.parts)
        if not (keeps_time or (keeps_dates and old.name in (new.name, _unpacked_name(file)))):
            return False
        if file.format.compression and not file.stored and old.name == _unpacked_name(file):
            with suppress(Exception):  # each decompressor has errors of its own, which the reader will report
                return _digest(file, file.format, record.document["size"] + 1) == record.document.get("sha256")
        return self._holds(file, record)

    def _is_loaded(self, file: DataFile) -> bool:
        return any(
            self._is_this_sheet(record) and (not record.where or _normal(record.where) == _normal(self._where))
            for record in self._matched.get(file.label, ())
        )

    def _is_this_sheet(self, record: Record) -> bool:
        """A workbook that was read without --sheet has only one filled sheet."""
        sheet = record.reading.get("sheet", "").casefold()
        return not (sheet and self._sheet) or sheet == self._sheet

    def _read_otherwise(self, records: dict[str, list[Record]], *, has_new_files: bool) -> set[str]:
        """Loaded files to read again, because new options cannot be meant for any other file."""
        known = (record for group in (*records.values(), *self._matched.values()) for record in group)
        readings = [record.reading for record in known if "reading" in record.document]
        sheets = {reading.get("sheet", self._sheet).casefold() for reading in readings}
        is_unknown = any("reading" not in record.document for group in self._matched.values() for record in group)
        if self._sheet and is_unknown and self._sheet not in sheets:
            self._session.warn(
                "Skipped workbooks that were loaded by a version of onerow that did not record --sheet. "
                "If this sheet is not the one that was loaded, name each workbook as the source."
            )
        if has_new_files or not readings:
            return set()
        if any(all(reading.get(name) == self._reading.get(name) for name in _LINE_OPTIONS) for reading in readings):
            return set()
        return set(self._matched) if self._reading.keys() & _LINE_OPTIONS else set()

    def _require_reloadable(self, file: DataFile, earlier: list[Record], *, refuse_changed: bool) -> None:
        for record in earlier:
            if record.document["size"] == 0 or record.document.get("empty") or not self._is_this_sheet(record):
                continue
            if file.label not in self._matched and not self._session.options.get("as_of_path"):
                _require_whole_rows(file, record)
            if refuse_changed:
                options = " or ".join(map(flag, _LINE_OPTIONS))
                cause = (
                    f"was loaded with another {options}"
                    if file.label in self._matched
                    else "has changed since it was loaded"
                )
                raise InputError(
                    f"{file.label}: it {cause}, so appending it again would repeat rows. "
                    "Load with --mode distinct, unseen or upsert, or put the new rows in a file of their own."
                )

    def _warn_of_copies(self, files: list[DataFile], records: dict[str, list[Record]]) -> None:
        documents = {path: group[0].document for path, group in records.items() if not group[0].document.get("empty")}
        loaded = {document.get("sha256", document.get("version")): path for path, document in documents.items()}
        new_files = (file for file in files if file.label not in self._matched and not file.partitions)
        if copies := [f"{file.label} (as {path})" for file in new_files if (path := loaded.get(self._contents(file)))]:
            self._session.warn(
                f"Appended {counted(len(copies), 'file')} with the same bytes as an earlier one: {listed(copies, 3)}. "
                "If files can be sent twice, load with --mode distinct."
            )

    def _stat(self, file: DataFile) -> Document:
        """A file's size and its times or version, and its hash once `_contents` has read it."""
        if file.label not in self._stats:
            if file.stored:
                self._stats[file.label] = {"size": file.stored.size, "version": file.stored.version}
            else:
                status = os.stat(file.label)
                times = {"modified": status.st_mtime_ns, "changed": status.st_ctime_ns}
                self._stats[file.label] = {"size": status.st_size, **times}
        return self._stats[file.label]

    def _contents(self, file: DataFile) -> str:
        if not file.stored and "sha256" not in self._stat(file):
            # From here on a change stops the run, so the record describes the bytes that are loaded.
            self._session.inputs.watch(Path(file.label))
            del self._stats[file.label]
            self._stat(file)["sha256"] = _digest(file, Format(file.format.name))
        return str(self._stat(file)["version" if file.stored else "sha256"])


def _require_whole_rows(file: DataFile, record: Record) -> None:
    """Refuse a file whose loaded bytes ended within a line. Only plain CSV can be read in that state."""
    size = record.document["size"]
    if file.stored or file.format.compression or file.format.family != "csv":
        return
    with open(file.label, "rb") as opened:
        opened.seek(max(size - 200, 0))
        before, after = opened.read(min(size, 200)), opened.read(2).strip(b"\0")
    last_line = re.split(b"[\r\n]", before)[-1].replace(b"\0", b"")
    if last_line and after[:1] not in b"\r\n" and _digest(file, file.format, size) == record.document.get("sha256"):
        raise InputError(
            f"{file.label}: it was still being written when it was loaded, so its last row was stored cut short, as "
            f"{shown(last_line.decode(errors='replace'))}. To repair the table, delete that row, give the file a new "
            "name, and load with --mode distinct or upsert. If the folder has every row, --mode replace does it all."
        )


def _digest(file: DataFile, format: Format, most_bytes: int | None = None) -> str:
    digest, left = hashlib.sha256(), most_bytes
    with format.open(Path(file.label), "rb") as opened:
        while chunk := opened.read(_CHUNK if left is None else min(left, _CHUNK)):
            digest.update(chunk)
            left = left and left - len(chunk)
    return digest.hexdigest()


def _unpacked_name(file: DataFile) -> str:
    return Path(file.label).stem if file.format.compression else Path(file.label).name


@cache
def _normal(where: str | None) -> str | None:
    """A filter with its spacing, and the case of its keywords and names, made uniform."""
    with suppress(sqlglot.errors.SqlglotError):
        return where and sqlglot.parse_one(where).unnest().sql(normalize=True, comments=False)
    return where
