"""A job of onerow.toml, as a call to a command."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from onerow.core.config.file import Config
from onerow.core.config.variables import Variables
from onerow.core.errors import InputError, suggestion
from onerow.core.locations import table_location
from onerow.core.options import DESTINATIONS, ROW_COMMANDS, Place, arguments_of, declared, kind_of, options_of, suited
from onerow.core.results import Result
from onerow.jobs.lookup import command_named


@dataclass(frozen=True)
class Job:
    name: str
    command: str
    settings: dict[str, Any]  # the command's arguments and options, by their names in Python

    def run(self, preview: Mapping[str, object]) -> Result:
        """`preview` holds dry_run or sql, if either was asked for."""
        function, options = command_named(self.command), dict(self.settings)
        arguments = [options.pop(item.name, item.default) for item in arguments_of(function)]
        known = declared(options_of(function))
        if "dry_run" in known:
            options |= preview
        elif preview:  # a command with no dry run writes only the files that its options name
            options = {name: value for name, value in options.items() if kind_of(known[name]) != Place}
        if self.command == "diff" and "output" not in options:
            options["dry_run"] = True
        result: Result = function(*arguments, **options)
        return replace(result, data=None)


def read_job(config: Config, name: str, variables: Variables | None) -> Job:
    """Without `variables` only the spelling is checked, so that a job that will not run needs no secrets."""
    entries = config.jobs[name]
    with config.at("jobs", name):
        if not isinstance(entries, dict) or "command" not in entries:
            raise InputError(
                f'The job {name!r} needs a command: under [jobs.{name}], write one as in command = "load".'
            )
    with config.at("jobs", name, "command"):
        command = suited(entries["command"], str, "command")
        if command == "run":
            raise InputError("A job cannot run other jobs. Name them in turn: onerow run first second.")
        hints = _hints(command)
    settings: dict[str, Any] = {}
    for written, value in entries.items():
        if written == "command":
            continue
        with config.at("jobs", name, written):
            option = _option(written, command, hints)
            if option in settings:
                raise InputError(f"{written} is given twice, in two spellings. Remove one.")
            settings[option] = value
            if variables:
                settings[option] = suited(variables.expanded(value), hints[option], written)
                if kind_of(hints[option]) == Place:
                    settings[option] = _place(config, settings[option])
    with config.at("jobs", name):
        _require_complete(name, command, settings)
    return Job(name, command, settings)


def _hints(command: str) -> dict[str, Any]:
    function = command_named(command)
    kinds = {item.name: kind_of(item.annotation) for item in arguments_of(function)}
    options = {name: hint for name, hint in declared(options_of(function)).items() if hint is not Any}
    return {name: Place if kind is object else kind for name, kind in kinds.items()} | options


def _option(written: str, command: str, hints: Mapping[str, Any]) -> str:
    """order_by may be written order-by, as on the command line, and from_ as from."""
    known = {name.rstrip("_"): name for name in hints}
    if option := known.get(written.replace("-", "_").rstrip("_")):
        return option
    raise InputError(f"{command} has no option {written!r}. {suggestion(written, known, 'options')}")


def _place(config: Config, written: str) -> str:
    if written in ("", "-"):
        raise InputError("A job reads and writes files and tables, and no pipes. Name one.")
    place = config.beside(written)
    table_location(place)  # so that a misspelt connection or a missing secret stops the run before any job starts
    return place


def _require_complete(name: str, command: str, settings: Mapping[str, Any]) -> None:
    needed = [item.name for item in arguments_of(command_named(command)) if item.default is item.empty]
    if missing := [argument for argument in needed if argument not in settings]:
        raise InputError(f"The job {name!r} needs {' and '.join(missing)}, for {command}.")
    if command in ROW_COMMANDS and not any(settings.get(option) for option in DESTINATIONS):
        raise InputError(f'The job {name!r} has nowhere to put its rows. Add a line such as output = "clean.csv".')
