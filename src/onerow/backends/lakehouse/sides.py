"""State and side tables: files that take effect once a commit carries their run's id. docs/delta.md has the format."""

import json
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sqlglot import exp

from onerow.backends.lakehouse.draft import Draft
from onerow.backends.lakehouse.engine import LakehouseEngine
from onerow.backends.lakehouse.files import File, Files
from onerow.backends.lakehouse.log import TableLog
from onerow.backends.session import Session
from onerow.backends.state import Document, require_known_format
from onerow.core.errors import EngineError, InputError, OnerowError
from onerow.sqlgen.trees import node

FORMAT = 1
_RANDOM_BITS = 32


class SideTables:
    """Those of one version of a table, each with a draft of its next contents."""

    def __init__(self, engine: LakehouseEngine, log: TableLog, session: Session) -> None:
        self._engine, self._log, self._session = engine, log, session
        self._run = log.run() or self._expired_run()
        manifest = self._manifest(self._run) if self._run else {}
        self._entries: dict[str, Document] = manifest.get("tables", {})
        self.version = manifest.get("version", log.version)  # that the latest run committed
        self.dropped = bool(manifest.get("dropped"))  # by the latest run
        self.drops_table = False  # in the next version
        self.keeps_previous = True  # whether this version's files outlast the next commit
        # Ids rise, and two writers that start from one version draw different ones.
        self.next_run = (_generation(self._run) + 1) << _RANDOM_BITS | secrets.randbits(_RANDOM_BITS)
        self.drafts: dict[str, Draft] = {}
        for name, entry in self._entries.items():
            files = Files(engine, log.store, entry["fields"], [File(entry["file"], entry["size"])])
            self.drafts[name] = Draft(engine, entry["fields"], files)

    @contextmanager
    def committing(self, version: object, like: str | None) -> Iterator[None]:
        """Write the next run's files, with the permissions of the file `like`. The block commits `version`."""
        log = self._log
        try:
            with log.translated():
                entries = {name: self._write_table(name, draft, like) for name, draft in self.drafts.items()}
                manifest = {
                    "format": FORMAT,
                    "tables": entries,
                    "version": version,
                    "dropped": self.drops_table,
                }
                self._write_manifest(manifest, like)
            if log.is_outdated():  # the commit checks too, but only after it has written its data files
                raise conflict(log.label)
            yield
        except OnerowError:
            # What failed may have come after the commit, such as a checkpoint.
            if not self.is_committed():
                if not log.may_still_commit:
                    self._remove(lambda run, _: run == self.next_run)
                raise
        try:
            with log.translated():
                self._confirm(manifest, like)
                self._sweep(entries)
        except OnerowError as error:
            self._session.warn(
                f"The rows were written, but old files stay in {self._log.own_folder} until the next run. {error}"
            )

    def is_committed(self) -> bool:
        return self._log.has_committed(self.next_run)

    def _write_table(self, name: str, draft: Draft, like: str | None) -> Document:
        if not draft.changed:
            return self._entries[name]
        path, local = f"{self._log.own_folder}/{self.next_run}.{name}.rows", self._session.scratch_file()
        rows, to = self._engine.dialect.render(draft.rows()), self._engine.dialect.render(node(str(local)))
        self._engine.fetch(exp.var(f"COPY ({rows}) TO {to} (FORMAT parquet, USE_TMP_FILE false)"))
        self._log.store.write(path, local, like)
        return {"file": path, "size": local.stat().st_size, "fields": draft.fields}

    def _write_manifest(self, manifest: Document, like: str | None) -> None:
        local = self._session.scratch_file()
        local.write_text(json.dumps(manifest))
        self._log.store.write(self._manifest_path(self.next_run), local, like)

    def _sweep(self, entries: dict[str, Document]) -> None:
        """Delete what earlier, killed and failed runs left.

        The version before keeps its files, for readers that are under way, except those of dropped tables.
        """
        previous = [entry for name, entry in self._entries.items() if name in entries and self.keeps_previous]
        needed = [*entries.values(), *previous]
        kept = {entry["file"] for entry in needed} | {
            self._manifest_path(self.next_run),
            self._manifest_path(self._run),
        }
        self._remove(lambda run, path: _generation(run) <= _generation(self.next_run) and path not in kept)

    def _remove(self, is_obsolete: Callable[[int, str], bool]) -> None:
        for run, path in self._files():
            if is_obsolete(run, path):
                with suppress(FileNotFoundError):  # another run is sweeping too
                    self._log.store.remove(path)

    def _files(self) -> list[tuple[int, str]]:
        with self._log.translated():
            names = {name: name.partition(".")[0] for name in self._log.store.names(self._log.own_folder)}
        return [(int(run), f"{self._log.own_folder}/{name}") for name, run in names.items() if run.isdecimal()]

    def _confirm(self, manifest: Document, like: str | None) -> None:
        """After the commit, leave what `_expired_run` needs."""

    def _expired_run(self) -> int:
        """The latest run that committed, when the log has no id for it; or 0."""
        return 0

    def _manifest_path(self, run: int) -> str:
        return f"{self._log.own_folder}/{run}.manifest"

    def _manifest(self, run: int) -> Document:
        label = self._log.label
        with self._log.translated():
            try:
                manifest: Document = json.loads(self._log.store.read(self._manifest_path(run)))
            except FileNotFoundError:
                if self._log.is_outdated():
                    raise conflict(label) from None
                raise InputError(
                    f"{label}: {self._manifest_path(run)} is gone, and with it the record of earlier runs. "
                    f"Restore the folder {self._log.own_folder}, or copy the rows to a new table with `onerow read -o`."
                ) from None
        require_known_format(f"{label}: the folder {self._log.own_folder}", [manifest["format"]], FORMAT)
        return manifest


def conflict(label: str) -> EngineError:
    return EngineError(f"{label}: another writer changed it first. Nothing was written; run again.")


def _generation(run: int) -> int:
    return run >> _RANDOM_BITS
