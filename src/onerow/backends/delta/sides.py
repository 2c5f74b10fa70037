"""Finds a Delta table's side tables even after the log has let their run's transaction id expire."""

from onerow.backends.delta.log import RUN_KEY, Log
from onerow.backends.lakehouse.sides import SideTables
from onerow.backends.lakehouse.store import OWN_FOLDER
from onerow.backends.state import Document
from onerow.core.errors import InputError


class DeltaSideTables(SideTables):
    _log: Log

    def _confirm(self, manifest: Document, like: str | None) -> None:
        log = self._log
        self._write_manifest(manifest | {"table": log.table_id or Log(log.store, log.label).table_id}, like)

    def _expired_run(self) -> int:
        """The latest run that committed, when the log has no transaction id for it; or 0."""
        log = self._log
        runs = [run for run, path in self._files() if path == self._manifest_path(run)] if log.exists else []
        for run in sorted(runs, reverse=True):
            manifest = self._manifest(run)
            if "table" in manifest:  # which is added after the commit
                if manifest["table"] == log.table_id:
                    return run
            elif manifest.get("version", -1) <= log.version:
                if "version" not in manifest or (info := log.commit_info(manifest["version"])) is None:
                    raise InputError(
                        f"{log.label}: its log no longer says whether the run in {self._manifest_path(run)} was "
                        "committed, so onerow cannot tell what has been loaded. To forget earlier runs, delete "
                        f"{OWN_FOLDER}."
                    )
                if info.get(RUN_KEY) == str(run):
                    return run
        return 0
