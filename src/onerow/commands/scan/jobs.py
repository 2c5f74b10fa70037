"""--jobs: an onerow.toml that checks each table whose key is sure."""

import json
import os
import re
from collections.abc import Mapping
from itertools import chain, count
from typing import TYPE_CHECKING, Any

from onerow.backends.session import Session
from onerow.commands.scan.examine import Examination
from onerow.commands.scan.fixes import without_secrets
from onerow.core import atomic
from onerow.core.config.file import NAME, Config
from onerow.core.errors import InputError, counted, listed
from onerow.core.locations import DELTA, TableLocation, redacted, secrets_in
from onerow.core.report_files import report_path
from onerow.core.terminal import inert
from onerow.rules.identity import ALL_FILES

if TYPE_CHECKING:
    from onerow.commands.scan.command import ScanResult

_HEADER = "# Written by `onerow scan`. Run every check with: onerow run --keep-going"
_OPTIONS = ("key", "normalize", "blank_keys", "blank_values", "batch_col", "where", "max_bytes")
_READING = ("rename", "null_values", "types", "date_format", "decimal")


class JobsFile:
    def __init__(self, options: Mapping[str, Any]) -> None:
        """Refuses before the scan, which may be long."""
        path = report_path(options, "jobs", ".toml")
        assert path is not None
        if path.exists() and not options.get("overwrite"):
            raise InputError(f"{path} exists. Name another file for --jobs, or pass --overwrite to replace it.")
        if options.keys() & {"connection", "query"}:
            raise InputError("--jobs checks tables at an address. Name the database, with no query or connection.")
        self.path = path
        self._connections: dict[str, str] = {}
        self._jobs: dict[str, list[str]] = {}
        self._unsure: list[str] = []

    def add(self, result: "ScanResult", examined: Examination, location: TableLocation, name: str) -> None:
        source, reading = examined.source, examined.reading
        is_shown = examined.verdict != "unsure" and result.rows > 1 and not result.joined
        may_repeat = examined.case.explanation.within or examined.case.options.get("batch_col") == ALL_FILES
        if may_repeat or not (reading.key and (reading.basis or is_shown)):
            self._unsure.append(name)
            return
        known = examined.case.options | (source.keys[0].options if source.keys else {}) | dict(source.session.options)
        settings = {option: known[option] for option in _OPTIONS + _READING if option in known}
        lines = [f"{option} = {_toml(value)}" for option, value in settings.items()]
        place = self._relative(location.address) if location.scheme == DELTA else self._table(location)
        basis = " ".join(reading.basis.split()) or "The key was found from the rows"
        stem = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_-") or "table"
        job = next(job for job in chain([stem], (f"{stem}_{n}" for n in count(2))) if job not in self._jobs)
        self._jobs[job] = [f"# {inert(basis)}.", 'command = "check"', f"source = {_toml(place)}", *lines]

    def write(self, session: Session) -> str | None:
        if self._unsure:
            session.warn(
                f"No check for {counted(len(self._unsure), 'table')} with no sure key: {listed(self._unsure)}."
            )
        if not self._jobs:
            session.warn(f"{self.path} was not written.")
            return None
        sections = {"connections": [f"{_toml(name)} = {address}" for name, address in self._connections.items()]}
        sections |= {f"jobs.{job}": lines for job, lines in self._jobs.items()}
        blocks = ["\n".join([f"[{title}]", *lines]) for title, lines in sections.items() if lines]
        with atomic.replacing(self.path) as draft:
            draft.write_text("\n\n".join([_HEADER, *blocks]) + "\n", encoding="utf-8")
        return str(self.path)

    def _table(self, location: TableLocation) -> str:
        """The file stands alone, so it has a connection of its own. A password must come from the environment."""
        config = Config.find() if location.connection else None
        name, address = "db", location.database.replace("${", "$${")
        if config and location.connection in config.connections:  # as it is written there, with its variables
            name, address = location.connection, config.beside(config.connections[location.connection])
        if not all(re.fullmatch(r"\$\{\w+\}", secret) for secret in secrets_in(address)):
            address = without_secrets(redacted(address))
        self._connections[name] = _toml(self._relative(address), variables=True)
        return f"{name}::{location.table_name}"

    def _relative(self, path: str) -> str:
        """Paths in the file start from its own folder."""
        if os.path.isabs(path) or "://" in path or path.startswith("~") or "${" in path:
            return path
        relative = os.path.relpath(path, self.path.parent)
        return os.path.join(".", relative) if re.fullmatch(NAME, relative) else relative  # or it would be a connection


def _toml(value: object, *, variables: bool = False) -> str:
    """JSON's strings and arrays are also TOML's."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_toml(name)} = {_toml(item)}" for name, item in value.items()) + " }"
    text = json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
    return text if variables else text.replace("${", "$${")
