"""Find, explain, remove and prevent duplicate rows in files and data warehouses."""

import gc
import os
from importlib import import_module
from typing import TYPE_CHECKING

from onerow.core.errors import EngineError, InputError, OnerowError

if TYPE_CHECKING:
    from onerow.commands.cdc.command import CdcResult as CdcResult
    from onerow.commands.cdc.command import cdc as cdc
    from onerow.commands.check.command import CheckResult as CheckResult
    from onerow.commands.check.command import check as check
    from onerow.commands.dedupe.command import DedupeResult as DedupeResult
    from onerow.commands.dedupe.command import dedupe as dedupe
    from onerow.commands.diff.command import DiffResult as DiffResult
    from onerow.commands.diff.command import diff as diff
    from onerow.commands.enforce.command import EnforceResult as EnforceResult
    from onerow.commands.enforce.command import enforce as enforce
    from onerow.commands.erase.command import EraseResult as EraseResult
    from onerow.commands.erase.command import erase as erase
    from onerow.commands.fingerprint.command import FingerprintResult as FingerprintResult
    from onerow.commands.fingerprint.command import fingerprint as fingerprint
    from onerow.commands.keys.command import KeysResult as KeysResult
    from onerow.commands.keys.command import keys as keys
    from onerow.commands.load.command import LoadResult as LoadResult
    from onerow.commands.load.command import load as load
    from onerow.commands.read.command import ReadResult as ReadResult
    from onerow.commands.read.command import read as read
    from onerow.commands.runs.command import RunsResult as RunsResult
    from onerow.commands.runs.command import runs as runs
    from onerow.commands.scan.command import ScanResult as ScanResult
    from onerow.commands.scan.command import scan as scan
    from onerow.commands.snapshot.command import SnapshotResult as SnapshotResult
    from onerow.commands.snapshot.command import snapshot as snapshot
    from onerow.commands.sql.command import SqlResult as SqlResult
    from onerow.commands.sql.command import sql as sql
    from onerow.commands.undo.command import UndoResult as UndoResult
    from onerow.commands.undo.command import undo as undo
    from onerow.jobs.command import RunResult as RunResult
    from onerow.jobs.command import run as run

    __version__: str

# Each command has a package with its function and <Name>Result. It loads on first use, to keep start-up short.
_PACKAGES = {name: f"commands.{name}" for name in os.listdir(os.path.join(__path__[0], "commands")) if name[0] != "_"}
_PACKAGES["run"] = "jobs"
COMMANDS = tuple(sorted(_PACKAGES))

__all__ = ["EngineError", "InputError", "OnerowError"]

if not TYPE_CHECKING:
    __all__ += [*COMMANDS, *(f"{name.title()}Result" for name in COMMANDS)]

    def __getattr__(name: str) -> object:
        if name == "__version__":  # reading it is too slow for start-up
            return import_module("importlib.metadata").version("onerow")
        if name not in __all__:
            raise AttributeError(f"module 'onerow' has no attribute {name!r}")
        collecting = gc.isenabled()
        gc.disable()  # collecting while modules load is a fifth of start-up
        try:
            package = _PACKAGES[name.removesuffix("Result").lower()]
            return getattr(import_module(f"onerow.{package}.command"), name)
        finally:
            if collecting:
                gc.enable()

    def __dir__() -> list[str]:
        return __all__
