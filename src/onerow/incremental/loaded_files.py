"""Which files of a landing folder a target has already taken in."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from onerow.backends.session import Session
from onerow.backends.state import LOADED_FILE, Document, State
from onerow.core.errors import InputError
from onerow.core.locations import in_bucket, table_location
from onerow.io.files.file_set import DataFile
from onerow.io.files.listing import list_files


class LoadedFiles:
    """A file is known by its full path, and is unchanged if its size and time, or else its bytes, are.

    An object is unchanged if the store's own checksum of it is.
    """

    def __init__(self, place: object, session: Session) -> None:
        options = session.options
        self.files: list[DataFile] = []
        self.is_folder = False
        clusters_own = "engine" in options and in_bucket(str(place))  # only it may have the credentials
        is_table = table_location(place, connected="connection" in options)
        if isinstance(place, str | os.PathLike) and not (is_table or clusters_own):
            listing = list_files(os.fspath(place), options.get("input_format"))
            self.files, self.is_folder = listing.files, listing.root is not None
        self._where = options.get("where")
        self._marks: dict[str, Document] = {}

    def pending(self, state: State | None, *, refuse_changed: bool = False) -> list[DataFile]:
        """The files that are new or changed. `state` is None for a target that does not exist."""
        loaded = state.all(LOADED_FILE) if state else {}
        found = []
        for file in self.files:
            before = loaded.get(self._name(file))
            mark = self._mark(file)
            if before and mark.items() <= before.items():
                mark |= before
                continue
            if before and not file.stored and (self._hashed(file)["sha256"] or None) == before["sha256"]:
                continue
            if before and refuse_changed:
                raise InputError(
                    f"{file.label}: it has changed since it was loaded, so appending it again would repeat rows. "
                    "Load with --mode distinct, unseen or upsert, or put the new rows in a file of their own."
                )
            found.append(file)
        return found

    def remember(self, state: State, files: list[DataFile]) -> None:
        for file in files:
            state.put(LOADED_FILE, self._hashed(file), self._name(file))

    def _name(self, file: DataFile) -> str:
        # Another --where takes other rows from the same file.
        name = file.label if file.stored else Path(file.label).resolve().as_posix()
        return name + (f" where {self._where}" if self._where else "")

    def _mark(self, file: DataFile) -> Document:
        """Taken before the file is read, so that a file still being written shows as changed next time."""
        if file.label not in self._marks:
            self._marks[file.label] = _status(file)
        return self._marks[file.label]

    def _hashed(self, file: DataFile) -> Document:
        """The mark, with a hash of the bytes that it stands for; an empty one if they are gone."""
        mark = self._mark(file)
        if not (file.stored or "sha256" in mark):
            digest = ""
            with suppress(FileNotFoundError), Path(file.label).open("rb") as opened:
                found = hashlib.file_digest(opened, "sha256").hexdigest()
                digest = found if _status(file) == mark else ""
            mark["sha256"] = digest
        return mark


def _status(file: DataFile) -> Document:
    if file.stored:
        return {"size": file.stored.size, "version": file.stored.version}
    status = Path(file.label).stat()
    return {"size": status.st_size, "modified": status.st_mtime_ns}
