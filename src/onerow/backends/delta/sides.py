"""State and side tables: files that count once a commit carries their run's id. docs/delta.md has the format."""

import json
import secrets
from contextlib import suppress
from typing import Any

from onerow.backends.delta.log import Log
from onerow.backends.delta.store import OWN_FOLDER
from onerow.backends.state import require_known_format
from onerow.core.errors import EngineError, InputError

FORMAT = 1
_RANDOM_BITS = 32

Entry = dict[str, Any]  # a side table's file, size and fields


class Manifest:
    """The side tables of one version."""

    def __init__(self, log: Log) -> None:
        self._log, self.run = log, log.run()
        self.tables: dict[str, Entry] = {} if self.run is None else self._read(self.run)
        # Ids rise, and two writers that start from one version draw different ones.
        self.next_run = (_generation(self.run or 0) + 1) << _RANDOM_BITS | secrets.randbits(_RANDOM_BITS)

    def sweep(self, tables: dict[str, Entry]) -> None:
        """After the next run's commit, delete what earlier, killed and beaten runs left.

        The version before keeps its files, for readers that are under way, except those of dropped tables.
        """
        entries = [*tables.values(), *(entry for name, entry in self.tables.items() if name in tables)]
        kept = {entry["file"] for entry in entries} | {manifest_path(self.next_run), manifest_path(self.run or 0)}
        store = self._log.store
        for name in store.names(OWN_FOLDER):
            run, path = name.partition(".")[0], f"{OWN_FOLDER}/{name}"
            if run.isdecimal() and _generation(int(run)) <= _generation(self.next_run) and path not in kept:
                with suppress(FileNotFoundError):  # another run is sweeping too
                    store.remove(path)

    def _read(self, run: int) -> dict[str, Entry]:
        label = self._log.label
        with self._log.translated():
            try:
                document = json.loads(self._log.store.read(manifest_path(run)))
            except FileNotFoundError:
                if self._log.is_outdated():
                    raise beaten(label) from None
                raise InputError(
                    f"{label}: {manifest_path(run)} is gone, and with it what earlier loads remembered. "
                    f"Restore the folder {OWN_FOLDER}, or copy the rows to a new table with `onerow read -o`."
                ) from None
        require_known_format(f"{label}: what onerow keeps beside it", [document["format"]], FORMAT)
        return dict(document["tables"])


def manifest_path(run: int) -> str:
    return f"{OWN_FOLDER}/{run}.manifest"


def manifest_text(tables: dict[str, Entry]) -> str:
    return json.dumps({"format": FORMAT, "tables": tables})


def beaten(label: str) -> EngineError:
    return EngineError(f"{label}: another writer changed it first. Nothing was written; run again.")


def _generation(run: int) -> int:
    return run >> _RANDOM_BITS
