"""The commands that remove a source's duplicates, and that load it without them."""

import re
from fnmatch import fnmatch
from itertools import chain, count
from pathlib import Path
from typing import Any, cast

from onerow.commands.scan.case import Case
from onerow.commands.scan.copies import Copies
from onerow.commands.scan.safety import fix_is_safe
from onerow.core import shell
from onerow.core.locations import redacted
from onerow.core.options import SourceOptions, declared
from onerow.io.sources import Source
from onerow.profiling.fields import Field
from onerow.profiling.model import Model, blank_rows, names
from onerow.profiling.names import Hint
from onerow.rules.identity import ALL_FILES, NORMALIZATIONS, Identity, IdentityOptions

Options = dict[str, Any]
WAREHOUSE = "warehouse.duckdb"


def identity_options(model: Model) -> Options:
    """How `dedupe` should tell the model's rows apart."""
    options: Options = {"key": names(model.key), "order_by": names(model.order)}
    if Copies(model).may_be_real:
        stamp = model.batch or next(iter(model.order), None)
        options["batch_col"] = stamp.name if stamp and stamp.day_codes is None else ALL_FILES
    if not (model.key and model.order) or blank_rows(model.key).any():
        options["ignore"] = [name for name in names(model.load_metadata) if name != options.get("batch_col")]
    if model.loose:
        composes = model.sample.source.engine.dialect.composes
        options["normalize"] = sorted(how for how in NORMALIZATIONS if composes or how != "unicode")
    return {option: value for option, value in options.items() if value}


class Fixes:
    """`identity` holds the options under which the case's rows were counted."""

    def __init__(self, case: Case, identity: Options) -> None:
        self.case, self.model, self.source = case, case.model, case.model.sample.source
        self.identity = identity
        tally = case.tally
        if "order_by" not in identity and tally.rows(lambda e: not e.kept and (e.respelt or not e.same)):
            self.identity = identity | self._last_resort()
        doubtful = self.model.weak or bool(self.model.event_time) or self.identity.get("order_by") == []
        self.weak = doubtful or not fix_is_safe(case, Identity.of(self.source, cast(IdentityOptions, identity)))

    def _last_resort(self) -> Options:
        """An order for rows that differ, where no column gives one."""
        if self.source.ordered:
            return {"order_by": [":row"]}
        if self.model.multivalued or not self.case.tally.rows(lambda entry: entry.follows and not entry.same):
            return {"order_by": names(self.model.key[:1])}  # any row serves as well as another
        return {"order_by": []}

    def fix(self) -> str | None:
        if self.weak or not self.case.tally.rows(lambda entry: not entry.kept):
            return None
        collect = {"collect": names(self.model.multivalued)} if self.model.multivalued else {}
        table, frame = self.source.table, self.source.frame
        if frame and frame.index_names and not self.model.key:  # which dedupe compares only if the key names them
            return self._command("dedupe", self.identity | {"key": names(self.model.contents)})
        if table is None or table.stored.kind != "table" or collect or self.source.retyped:
            return self._command("dedupe", self.identity | collect | self._output())
        repoint = {"repoint": True} if table.database.foreign_keys(table.name) else {}
        return self._command("dedupe", self.identity | {"in_place": True} | repoint)

    def numbering(self) -> str:
        """Gives each of several identical rows an id of its own."""
        return self._command("fingerprint", {"occurrence": True} | self._output("numbered"))

    def prevention(self, cause: str) -> str | None:
        model, identity = self.model, self.identity
        if self.weak or model.multivalued or cause == "blank_keys":
            return None
        stamp = model.batch.name if model.batch and model.batch.day_codes is None else None
        if cause == "overlapping_window" and stamp and model.date:
            window = {"mode": "replace-window", "window": [model.date.name], "batch_col": stamp}
            if not self.case.copies.count or self.case.copies.may_be_real:  # the mode keeps a batch's copies
                return self._command("load", window, "clean")
        if "batch_col" in identity:
            lines = {"batch_col": identity["batch_col"]} | self._ignored(identity["batch_col"])
            return self._command("load", {"mode": "unseen"} | lines, "clean")
        if cause == "full_snapshots" and (history := self._history()):
            return self._command("snapshot", history, "history")
        changes = self.case.tally.rows(lambda entry: entry.follows and not entry.same)
        order = [name for name in identity.get("order_by", []) if name not in (":row", ":file")]
        options = {name: identity[name] for name in ("key", "ignore", "normalize") if name in identity}
        if model.key:
            options["key"] = [*options["key"], *names(_constant_parts(model))]
        if model.key and (changes or order):
            return self._command("load", {"mode": "upsert"} | options | ({"order_by": order} if order else {}), "clean")
        if all(field.is_moment for field in (*model.key, *_constant_parts(model))):
            options.pop("key", None)  # the next load may hold another row of the same day
        return self._command("load", {"mode": "distinct"} | options, "clean")

    def _history(self) -> Options | None:
        """The options of `snapshot`, if each batch has one time."""
        model = self.model
        if not (model.key and model.order and model.batch and model.batch.day_codes is None):
            return None
        *clocks, stamp = model.order
        options: Options = {"key": names(model.key)}
        if stamp.column is None and self.source.files:
            dated = all(re.search(r"\d{4}-\d\d-\d\d", file.label) for file in self.source.files.files)
            return options | {"as_of_path": True} | self._ignored(None) if dated else None
        if not stamp.is_iso:
            return None
        options |= {"snapshot_col": stamp.name} | ({"order_by": names(clocks)} if clocks else {})
        return options | self._ignored(stamp.name) | ({"normalize": self.identity["normalize"]} if model.loose else {})

    def _ignored(self, but: str | None) -> Options:
        ignored = [name for name in names(self.model.load_metadata) if name != but]
        return {"ignore": ignored} if ignored else {}

    def _output(self, suffix: str = "clean") -> Options:
        source = self.source
        if source.is_frame:
            return {}
        if source.files is None or source.files.files[0].path is None:
            return {"output": str(_unused(Path(f"{_stem(source)}_{suffix}.parquet")))}
        extension = "".join(re.findall(r"\.(?:csv|tsv|parquet|jsonl|json|xlsx)\b", source.files.files[0].path.name)[:1])
        place = Path(source.label)
        beside = (
            place.parent if place.exists() and place.name not in ("", "..") else Path(".." if place.is_dir() else "")
        )
        choices = (beside / f"{_stem(source)}_{suffix}{ending}" for ending in (extension or ".csv", ".parquet", ".csv"))
        path = next((path for path in choices if not fnmatch(str(path), source.label)), beside / "clean.jsonl")
        return {"output": str(_unused(path))}

    def _command(self, command: str, options: Options, target: str | None = None) -> str:
        source = self.source
        reading = {name: value for name, value in source.session.options.items() if name in declared(SourceOptions)}
        reading |= {"engine": _without_secrets(redacted(str(reading["engine"])))} if "engine" in reading else {}
        connected = reading.pop("connection", None) is not None
        place = _place(source)
        places = [place, *([self._target(place, target)] if target else [])]
        if not (source.is_frame or connected):
            return shell.command(command, places, options | reading)
        arguments = ["frame" if source.is_frame else repr(place), *map(repr, places[1:])]
        arguments += [f"{name}={value!r}" for name, value in (options | reading).items()]
        if connected:
            arguments.append("connection=connection")
        return f"onerow.{command}({', '.join(arguments)})"

    def _target(self, place: str, suffix: str) -> str:
        table, name = self.source.table, f"{_stem(self.source)}_{suffix}"
        # A Delta table has no database in which to put another.
        if table is None or not ("::" in place or "connection" in self.source.session.options):
            return f"{WAREHOUSE}::{name}"
        return re.sub(r'("(?:[^"]|"")+"|[^.:"]+)$', name, place)


def _constant_parts(model: Model) -> list[Field]:
    """The day or the id that all rows share so far. Without it in the key, the next one would replace this one."""
    ids = [field for field in model.contents if field.hint is Hint.ID and all(part.is_moment for part in model.key)]
    parts = [field for field in (model.date, *ids) if field and field not in model.key]
    return [field for field in parts if field.distinct == 1 and field.values]


def _place(source: Source) -> str:
    """The source as it can be typed again. A password must come from the environment."""
    if source.files and source.files.files[0].path is None:
        return "-"
    return source.label if source.files else _without_secrets(source.label)


def _without_secrets(label: str) -> str:
    label = re.sub(r"[&;]\w+=\*\*\*", "", label)
    return re.sub(r"(?<=\?)\w+=\*\*\*&?", "", label).replace("?::", "::")


def _stem(source: Source) -> str:
    name = source.table.name.name if source.table else "rows"
    if source.files and Path(source.label).exists():
        name = Path(source.label).resolve().name.partition(".")[0]
    return re.sub(r"\W+", "_", name).strip("_")[:40] or "rows"


def _unused(path: Path) -> Path:
    """A fix must not replace a file that someone made."""
    numbered = (path.with_stem(f"{path.stem}_{number}") for number in count(2))
    return next(choice for choice in chain([path], numbered) if not choice.exists())
