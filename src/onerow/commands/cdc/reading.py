"""Opens a log of any format, skips the files applied before, and sets unreadable events aside."""

import os
from dataclasses import astuple, fields
from pathlib import Path

from onerow.backends.session import Session
from onerow.backends.state import State
from onerow.commands.cdc.changes import Changes, Rejected, Request
from onerow.commands.cdc.events import ENVELOPES, JsonLog
from onerow.commands.cdc.memory import require_known_table
from onerow.core.errors import InputError, counted, listed
from onerow.core.options import flag
from onerow.incremental.loaded_files import LoadedFiles
from onerow.incremental.settings import Settings
from onerow.io.destinations.base import deliver, open_destination
from onerow.io.files.file_set import DataFile
from onerow.io.files.listing import PIPE, list_files
from onerow.io.rows import Rows
from onerow.io.sources import Source, open_source
from onerow.sqlgen.schema import Schema
from onerow.sqlgen.trees import sql


class Log:
    def __init__(self, place: object, request: Request, session: Session, settings: Settings) -> None:
        self._place, self._request, self._session, self._settings = place, request, session, settings
        self._is_json = request.format in ENVELOPES
        for option in ("where", "query", "op_col", "order_by") if self._is_json else ("table",):
            if option in session.options:
                raise InputError(f"{flag(option)} does not apply to --format {request.format}. Leave it out.")
        session.options.update(settings.options)  # how to read dates and numbers is remembered too
        if self._is_json:
            session.options["input_format"] = "jsonl"
        elif request.types:
            session.options["types"] = request.types
        self.loaded_files = LoadedFiles(place, session)
        if request.rejects:
            self._require_rejects_apart()

    def pending(self, state: State | None) -> list[DataFile] | None:
        """The files to read, or None for whatever there is. With no positions, only its file shows a replay."""
        files = self.loaded_files.files
        skips = self.loaded_files.is_folder or not self._settings.facts.get("positioned")
        tracked = skips and files and all(file.is_lasting for file in files)
        return self.loaded_files.pending(state) if tracked else None

    def remember(self, state: State, files: list[DataFile], changes: Changes) -> None:
        """A file with rejects is read again where that is harmless, in case other options make them readable."""
        if changes.positioned and not self.loaded_files.is_folder:
            return  # a replay is harmless, and hashing the file is not free
        faulty = {event.file for event in changes.rejected} if changes.positioned else set()
        self.loaded_files.remember(state, [file for file in files if file.label not in faulty])

    def read(self, only: list[DataFile] | None) -> Changes:
        session, request = self._session, self._request
        if not self._is_json:
            from onerow.commands.cdc.formats.tabular import tabular_changes

            return tabular_changes(open_source(self._place, session, only=only), request)
        if not (self.loaded_files.files and isinstance(self._place, str | os.PathLike)):
            raise InputError(f"A {request.format} log is read from files of JSON, or from - for standard input.")
        place = os.fspath(self._place)
        if others := [path.name for path in list_files(place, "jsonl").others]:
            session.warn(f"Passed over {counted(len(others), 'file')} not named as JSON: {listed(others, 3)}.")
        session.step("Reading")
        label = "standard input" if place == PIPE else place
        changes = JsonLog(label, only or self.loaded_files.files, request, session).changes()
        require_known_table(changes, request, self._settings)
        if unknown := [name for name in request.types if not changes.schema.get(name)]:
            session.warn(f"--types names {listed(unknown)}, which no event here has.")
        return changes

    def write_rejects(self, changes: Changes) -> None:
        import pyarrow as pa

        engine, names = self._session.local, [field.name for field in fields(Rejected)]
        columns = zip(*map(astuple, changes.rejected), strict=True)
        rows = engine.stage(pa.table([*map(list, columns)], names=names).to_reader())
        schema = Schema(engine.describe(sql("SELECT * FROM $rows", rows=rows)), changes.schema.label)
        source = Source(self._session, engine, schema, rows)
        deliver([(open_destination(self._settings.options["rejects"], source, {}), Rows(source, schema, rows))])

    def _require_rejects_apart(self) -> None:
        rejects = self._settings.options["rejects"]
        path = Path(rejects).expanduser().resolve()
        inputs = [file.path.resolve() for file in self.loaded_files.files if file.path]
        if inputs and (path in inputs or path.is_relative_to(Path(str(self._place)).expanduser().resolve())):
            raise InputError(f"{rejects}: this is the log or a part of it. Write the rejects somewhere else.")
