"""Opens a source and its target, and holds the target's lock for no longer than the work on it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from onerow.backends.plan import Plan, planning, writes
from onerow.backends.session import Session
from onerow.backends.state import State
from onerow.backends.table import open_target
from onerow.core.errors import InputError
from onerow.core.results import Result
from onerow.incremental.loaded_files import LoadedFiles
from onerow.incremental.settings import Settings
from onerow.incremental.staging import Batch
from onerow.io.files.file_set import DataFile, EmptyFilesError
from onerow.io.sources import Source, open_source
from onerow.sqlgen.trees import FILE, all_of, column, sql

# Given the target's state, or None for a new target: the files to read, or None to read whatever there is.
Pending: TypeAlias = Callable[[State | None], list[DataFile] | None]


@dataclass(kw_only=True)
class LoadRunResult(Result):
    key: list[str]
    source: str
    target: str
    created: bool
    added_columns: list[str]
    widened_columns: dict[str, str]
    files_skipped: int
    dry_run: bool


class LoadRun:
    def __init__(self, source: object, target: object, session: Session, verb: str) -> None:
        self._place, self._session, self._verb = source, session, verb
        self._given = dict(session.options)
        self._write = writes(session.options)  # type: ignore[arg-type]
        self.loaded_files = LoadedFiles(source, session)
        self._target = open_target(target, session, write=self._write)
        self._state = State(self._target)
        self.settings = Settings(self._target, self._state, verb, self._given)  # before any lock is held
        session.options = self.settings.options  # how to read dates and numbers is remembered too
        self.label = str(source) if self.loaded_files.files else ""
        self.files_skipped = 0

    @contextmanager
    def planning(
        self, pending: Pending, *, may_be_empty: bool = False
    ) -> Iterator[tuple[Plan, Settings, Source | None]]:
        """The source is None if every file has been loaded before, or is empty and `may_be_empty`."""
        files = pending(self._state if self._target.exists else None)
        try:
            source = None if files == [] else open_source(self._place, self._session, only=files)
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
        with planning(self._target, write=self._write) as plan:
            if not plan.target.exists:
                plan.start_afresh()
            if files and source and plan.state.revision != self._state.revision:  # another writer came first
                files = [file for file in pending(plan.state) or () if file in files]
                source = _narrowed(source, files)
            self.files_skipped = 0 if files is None else len(self.loaded_files.files) - len(files)
            self.loaded_files.remember(plan.state, files if files and source else [])
            yield plan, Settings(plan.target, plan.state, self._verb, self._given), source

    def report(self, plan: Plan, settings: Settings, batch: Batch | None) -> dict[str, Any]:
        """The fields of an ArrivalResult."""
        return {
            "key": list(settings.options.get("key", ())),
            "source": self.label,
            "target": plan.target.label,
            "created": not plan.target.exists,
            "added_columns": batch.added_columns if batch else [],
            "widened_columns": batch.retyped if batch else {},
            "files_skipped": self.files_skipped,
            "dry_run": not self._write,
            "warnings": self._session.warnings,
            "statements": plan.text() if settings.options.get("sql") else [],
        }


def _narrowed(source: Source, files: list[DataFile]) -> Source | None:
    assert source.files is not None
    indexes = [index for index, file in enumerate(source.files.files) if file in files]
    source.where = all_of([source.where, sql("$file IN ($indexes)", file=column(FILE), indexes=indexes)])
    return source if indexes else None
