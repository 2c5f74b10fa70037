"""One run of `load` or `snapshot`. It opens the source before it locks the target, to keep the lock short."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from onerow.backends.plan import Plan, planning
from onerow.backends.session import Session
from onerow.backends.state import State
from onerow.backends.table import open_target
from onerow.core.errors import InputError
from onerow.core.options import writes
from onerow.core.results import Result
from onerow.incremental.loaded_files import LoadedFiles
from onerow.incremental.settings import Settings
from onerow.incremental.staging import Batch
from onerow.incremental.undo.backup import record_load
from onerow.io.conditions import condition
from onerow.io.files.file_set import DataFile, EmptyFilesError
from onerow.io.sources import Fitting, Source, open_source
from onerow.sqlgen.trees import FILE, Expr, column, sql

# Takes the target's state (None for a new target). Returns the files to read, or None to read the whole source.
Pending: TypeAlias = Callable[[State | None], list[DataFile] | None]
_SMALL_BYTES = 1 << 16  # a larger file is taken to hold rows
_VOLATILE = re.compile(r"(?i)\b(current_\w+|local(time|timestamp)|(now|today|random|get_current_\w+)\s*\()")


@dataclass(kw_only=True)
class LoadRunResult(Result):
    key: list[str]
    source: str
    target: str
    created: bool
    added_columns: list[str]
    widened_columns: dict[str, str]
    money_columns: dict[str, str]  # the new columns that are stored without their currency sign, with that sign
    files_skipped: int
    dry_run: bool


class LoadRun:
    def __init__(self, source: object, target: object, session: Session, command: str) -> None:
        self._place, self._session, self._command = source, session, command
        self._given = dict(session.options)
        self._write = writes(session.options)  # type: ignore[arg-type]
        self.loaded_files = LoadedFiles(source, session)
        self.loaded_files.listing.warn_of_skipped(session)
        self._target = open_target(target, session, write=self._write)
        self._state = State(self._target)
        self.settings = Settings(self._target, self._state, command, self._given)  # before any lock is held
        session.options = self.settings.options  # how to read dates and numbers is remembered too
        self.label = str(source) if self.loaded_files.files else ""
        self.files_skipped = 0
        self._files_read: list[DataFile] = []

    @contextmanager
    def planning(
        self, pending: Pending, *, may_be_empty: bool = False, fitting: Fitting | None = None
    ) -> Iterator[tuple[Plan, Settings, Source | None]]:
        """The source is None if every file has been loaded before, or is empty and `may_be_empty`."""
        files = pending(self._state if self._target.exists else None)
        self.loaded_files.hash(files or [])
        try:
            source = None if files == [] else open_source(self._place, self._session, only=files, fitting=fitting)
        except EmptyFilesError as error:
            if not (may_be_empty and self._target.exists):
                raise
            self._session.warn(str(error))
            source = None
        if source is not None:
            self.label = source.label
            if self._target.is_same(source.table):
                raise InputError(
                    f"{self._target.label}: this is the source too. To clean a table, use dedupe --in-place."
                )
        appends = self.settings.options.get("mode") == "append"
        empty = _without_rows(source, files) if appends and files and source else ()
        with planning(self._target, write=self._write) as plan:
            if files and source and plan.state.revision != self._state.revision:  # another writer came first
                files = [file for file in pending(plan.state) or () if file in files]
                source = source.filtered(_is_among(source, files)) if files else None
            if appends and files and source:
                source = self._less_appended_rows(source, files)
            self.files_skipped = 0 if files is None else len(self.loaded_files.files) - len(files)
            self._files_read = self.loaded_files.files if files is None else files
            self.loaded_files.remember(plan.state, files if files and source else [], empty)
            yield plan, Settings(plan.target, plan.state, self._command, self._given), source

    def record(self, plan: Plan, settings: Settings, counts: Mapping[str, int], **details: object) -> None:
        settings.save()
        record_load(plan, settings, counts, self._files_read, source=self.label, **details)

    def _less_appended_rows(self, source: Source, files: list[DataFile]) -> Source:
        """Leave out the rows that were appended from these files before, under another --where."""
        by_filter = defaultdict(list)
        for file in files:
            for where in self.loaded_files.earlier_filters(file):
                by_filter[where].append(file)
        for where, filtered in by_filter.items():
            if not source.files or _VOLATILE.search(where):
                raise InputError(
                    f"{filtered[0].label}: it was loaded with --where {where!r}, and onerow cannot tell which rows "
                    "that chose. Use the same filter, or load with --mode distinct or upsert."
                )
            chosen = condition(source, where, "the earlier --where")
            template = "CASE WHEN $in_files AND $chosen THEN FALSE ELSE TRUE END"
            source = source.filtered(sql(template, in_files=_is_among(source, filtered), chosen=chosen))
        return source

    def report(self, plan: Plan, settings: Settings, batch: Batch | None) -> dict[str, Any]:
        """The fields of a LoadRunResult."""
        return {
            "key": settings.key,
            "source": self.label,
            "target": plan.target.label,
            "created": not plan.target.exists,
            "added_columns": batch.added_columns if batch else [],
            "widened_columns": batch.retyped if batch else {},
            "money_columns": batch.money if batch else {},
            "files_skipped": self.files_skipped,
            "dry_run": not self._write,
            "warnings": self._session.warnings,
            "statements": plan.text() if settings.options.get("sql") else [],
        }


def _is_among(source: Source, files: list[DataFile]) -> Expr:
    """Whether a row comes from one of these files."""
    assert source.files is not None
    labels = {file.label for file in files}
    indexes = [index for index, file in enumerate(source.files.files) if file.label in labels]
    return sql("$file IN ($indexes)", file=column(FILE), indexes=indexes) if indexes else sql("FALSE")


def _without_rows(source: Source, files: list[DataFile]) -> tuple[DataFile, ...]:
    """Files that are empty or hold only a header. They may still be filled, and can then be appended safely."""
    small = [
        file for file in files if (file.stored.size if file.stored else os.path.getsize(file.label)) < _SMALL_BYTES
    ]
    if not (small and source.files):
        return ()
    query = sql("SELECT DISTINCT $file FROM $rows AS r", file=column(FILE), rows=source.relation)
    filled = {source.files.files[index].label for (index,) in source.engine.fetch(query)}
    return tuple(file for file in small if file.label not in filled)
