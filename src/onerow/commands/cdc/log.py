"""Opens a log of any format, and skips the files that were applied before."""

import os
from pathlib import Path

from onerow.backends.session import Session
from onerow.backends.state import State
from onerow.commands.cdc.captures import unwrapped
from onerow.commands.cdc.changes import DELETE, PUT, Changes, operation_is
from onerow.commands.cdc.formats.presets import is_full_load
from onerow.commands.cdc.json_log.reader import ENVELOPES, JsonLog
from onerow.commands.cdc.request import Request
from onerow.commands.cdc.row_log import read_rows
from onerow.core.errors import InputError, counted, listed
from onerow.core.options import flag
from onerow.incremental.loaded_files import LoadedFiles
from onerow.incremental.settings import Settings
from onerow.io.files.file_set import DataFile
from onerow.io.files.listing import label_of
from onerow.io.sources import open_source
from onerow.rules.identity import TEXTUAL, Identity
from onerow.rules.relations import where

_FOR_PLAIN_ROWS = ("where", "query", "op_col", "order_by", "rename", "null_values")


class Log:
    def __init__(self, place: object, request: Request, session: Session, settings: Settings) -> None:
        self._place, self._request, self._session = place, request, session
        self._is_json = request.format in ENVELOPES
        for option in _FOR_PLAIN_ROWS if self._is_json else ("table",):
            if option in session.options:
                raise InputError(f"{flag(option)} does not apply to --format {request.format}. Leave it out.")
        session.options.update(settings.options)  # how to read dates and numbers is remembered too
        if self._is_json:
            session.options["input_format"] = "jsonl"
        elif request.types:
            session.options["types"] = request.types
        self.loaded_files = LoadedFiles(place, session)
        if request.rejects:
            self._require_rejects_apart(settings.options["rejects"])

    def pending(self, state: State | None) -> list[DataFile] | None:
        """The files to read, or None for whatever there is. With no positions, only its file shows a replay."""
        files = self.loaded_files.files
        skips = self.loaded_files.is_folder or not self._request.positioned
        if not (skips and files and all(file.is_rereadable for file in files)):
            return None
        pending = self.loaded_files.pending(state)
        if state and self._request.format == "dms" and self._request.positioned:
            self._refuse_reload(pending, state)
        return pending

    def _refuse_reload(self, pending: list[DataFile], state: State) -> None:
        """DMS rewrites its LOAD files when it reloads a table. Their rows would lose to every older change."""
        loaded = set(self.loaded_files.loaded_paths(state))
        reloaded = [file for file in pending if is_full_load(file) and self.loaded_files.path_of(file) in loaded]
        if reloaded and "restarted_at" not in self._session.options:
            raise InputError(
                f"{reloaded[0].label}: it has changed since it was applied, so DMS has reloaded the table. Apply the "
                "folder to a new table, or if its rows have times, pass --restarted-at with the time of the reload."
            )

    def to_remember(self, files: list[DataFile], changes: Changes) -> list[DataFile]:
        """A file with rejects is read again where that is harmless, in case other options make them readable."""
        if changes.positioned and not self.loaded_files.is_folder:
            return []  # a replay is harmless, and hashing the file is not free
        faulty = {event.file for event in changes.rejected} if changes.positioned else set()
        return [file for file in files if file.label not in faulty]

    def read(self, only: list[DataFile] | None) -> Changes:
        changes, engine = self._read(only), self._session.local
        if all(part.kind in TEXTUAL for part in changes.key):
            is_blank = Identity(engine.dialect, changes.key, ()).is_blank()
            if count := engine.count(where(changes.relation, operation_is(PUT, DELETE), is_blank)):
                self._session.warn(
                    f"{counted(count, 'event')} with a blank key changed one and the same row. "
                    "Check that --key is the source table's primary key."
                )
        return changes

    def _read(self, only: list[DataFile] | None) -> Changes:
        session, request = self._session, self._request
        files = only or self.loaded_files.files
        if not self._is_json:
            if request.format == "airbyte" and files and files[0].format.family == "json":
                self.loaded_files.listing.warn_of_skipped(session)
                only = unwrapped(files, request, session)
            return read_rows(open_source(self._place, session, only=only), request)
        if not (self.loaded_files.files and isinstance(self._place, str | os.PathLike)):
            raise InputError(f"A {request.format} log is read from files of JSON, or from - for standard input.")
        self.loaded_files.listing.warn_of_skipped(session)
        session.step("Reading")
        label = label_of(os.fspath(self._place))
        changes = JsonLog(label, unwrapped(files, request, session), request, session).read()
        if unknown := [name for name in request.types if not changes.schema.get(name)]:
            session.warn(f"--types names {listed(unknown)}, which no event here has.")
        return changes

    def _require_rejects_apart(self, rejects: str | Path) -> None:
        path = Path(label_of(os.fspath(rejects))).expanduser().resolve()
        inputs = [file.path.resolve() for file in self.loaded_files.files if file.path]
        if inputs and (path in inputs or path.is_relative_to(Path(label_of(str(self._place))).expanduser().resolve())):
            raise InputError(f"{rejects}: this is the log or a part of it. Write the rejects somewhere else.")
