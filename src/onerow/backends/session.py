"""What one run of a command holds open: scratch space, the embedded engine, progress and warnings."""

import copy
import logging
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from types import TracebackType
from typing import Any

from onerow.backends.base import Database, Engine
from onerow.backends.duckdb.client import DuckDBEngine, UnreadableFileError
from onerow.core.errors import EngineError, InputError, OnerowError
from onerow.core.inputs import InputFiles
from onerow.core.logs import LOGGER
from onerow.core.options import SourceOptions, byte_size
from onerow.core.progress import Progress
from onerow.sqlgen.trees import Expr

LEAST_MEMORY = 100_000_000


class Session:
    def __init__(self, options: SourceOptions) -> None:
        self.options = options
        limit = options.get("memory_limit")
        self.memory_limit = None if limit is None else byte_size(limit, "--memory-limit")
        if self.memory_limit is not None and self.memory_limit < LEAST_MEMORY:
            raise InputError(f"--memory-limit {limit} is too small. Give at least 100MB.")
        self.warnings: list[str] = []
        self.diagnoses: list[Callable[[], object]] = []  # each raises an error that names a file's fault
        self.databases: dict[str, Database] = {}  # by address
        self.caches: dict[object, Any] = {}  # what a command looks up once for all its tables
        self._hiders: list[Callable[[str], str]] = []
        self.inputs = InputFiles()
        self.cleanup = ExitStack()
        self.progress = Progress()
        self.cleanup.callback(self.progress.close)

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        with self.cleanup:
            self.inputs.finish(error)
            if isinstance(error, UnreadableFileError):
                for diagnose in self.diagnoses:
                    diagnose()
        if isinstance(error, OnerowError):
            self.hidden(error)
        if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
            raise disk_error(error, error.filename or tempfile.gettempdir()) from error

    def part(self) -> "Session":
        """For one of many tables: the same connections, with options and warnings of its own."""
        part = copy.copy(self)
        part.options, part.warnings = self.options.copy(), []
        return part

    def hide(self, hide: Callable[[str], str]) -> None:
        """Take a connection's secrets out of this run's errors and log."""

        def masked(record: logging.LogRecord) -> bool:
            record.msg, record.args = hide(record.getMessage()), ()
            return True

        self._hiders.append(hide)
        LOGGER.addFilter(masked)
        self.cleanup.callback(LOGGER.removeFilter, masked)

    def hidden(self, error: OnerowError) -> OnerowError:
        for hide in self._hiders:
            error.args = (hide(str(error)),)
        return error

    @cached_property
    def scratch(self) -> Path:
        return Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="onerow-")))

    def scratch_file(self) -> Path:
        with tempfile.NamedTemporaryFile(dir=self.scratch, delete=False) as file:
            return Path(file.name)

    @cached_property
    def local(self) -> DuckDBEngine:
        # The rest is for Python, Arrow and NumPy, which DuckDB does not count.
        share = None if self.memory_limit is None else max(self.memory_limit // 2, LEAST_MEMORY)
        engine = DuckDBEngine.embedded(self.scratch, share, watched=self.progress.visible)
        self.cleanup.callback(engine.close)
        return engine

    def embeds(self, engine: Engine) -> bool:
        """Whether an engine's queries run on the embedded one, which asking does not start."""
        return engine.host is vars(self).get("local")

    def step(self, label: str) -> None:
        """Name the work that an engine is about to do. Only the embedded one tells how far it is."""
        self.progress.step(label, lambda: self.local.fraction_done() if "local" in vars(self) else None)

    def announce(self, message: str) -> None:
        """Tell the user now, rather than in the report."""
        print(message, file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def moved(self, query: Expr, origin: Engine, to: Engine) -> Expr:
        """A query's rows as a relation on another engine. They cross as Arrow batches, if at all."""
        if origin is to:
            return query
        if origin.host is to.host:
            return origin.for_host(query)
        with origin.batches(query) as rows:
            return to.stage(rows)


def disk_error(error: OSError, place: object) -> InputError | EngineError:
    cause = error.strerror or str(error)
    if isinstance(error, PermissionError | FileNotFoundError | NotADirectoryError | IsADirectoryError):
        return InputError(f"{place}: {cause}. Check the path and its permissions.")
    return EngineError(f"{place}: {cause}. Nothing was changed. Free disk space or fix the disk error, then retry.")
