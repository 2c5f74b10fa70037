"""The commands that remove a source's duplicates, and that load it without them."""

import re
from fnmatch import fnmatch
from itertools import chain, count
from pathlib import Path

from onerow.backends.table import Table
from onerow.commands.scan.case import Case, Options
from onerow.core import shell
from onerow.core.locations import redacted
from onerow.core.options import SourceOptions, declared
from onerow.io.sources import Source
from onerow.profiling.explanation import Explanation, names
from onerow.profiling.fields import Field
from onerow.profiling.names import Hint
from onerow.rules.identity import ROW

WAREHOUSE = "warehouse.duckdb"


class Fixes:
    def __init__(self, case: Case) -> None:
        self.case, self.explanation, self.source = case, case.explanation, case.explanation.sample.source
        self._rows_differ = bool(case.tally.rows(lambda entry: not entry.kept and (entry.respelt or not entry.same)))
        self.identity = dict(case.options)
        if self._rows_differ and "order_by" not in self.identity:
            # In a table, rows that tie on their key are told apart by their values.
            self.identity["order_by"] = [ROW] if self.source.ordered else names(self.explanation.key[:1])

    def fix(self) -> str | None:
        if not self.case.duplicates:
            return None
        explanation, table, frame = self.explanation, self.source.table, self.source.frame
        options = self.identity | ({"collect": names(explanation.multivalued)} if explanation.multivalued else {})
        if frame and frame.index_names and not explanation.key:  # which dedupe compares only if the key names them
            return self._command("dedupe", options | {"key": names(explanation.contents)})
        if table is None or table.stored.kind != "table" or self.source.retyped:
            return self._command("dedupe", options | self._output())
        if self._rows_differ or explanation.row_ids:  # they may be a history that is kept on purpose
            return self._command("dedupe", options | self._beside(table))
        repoint = {"repoint": True} if table.database.foreign_keys(table.name) else {}
        return self._command("dedupe", options | {"in_place": True} | repoint)

    def _beside(self, table: Table) -> Options:
        """A view of the table, under a name that is not in use; or else a file."""
        if self.explanation.multivalued or not table.database.capabilities.views:
            return self._output()
        taken, stem = {name.lower() for name in table.database.table_names(table.name)}, f"{_stem(self.source)}_latest"
        choices = chain([stem], (f"{stem}_{number}" for number in count(2)))
        return {"view": next(name for name in choices if name.lower() not in taken)}

    def confirmation(self, real: Explanation) -> str:
        """What to run if every row is real."""
        if not real.is_unique:
            return self.numbering()
        return self._command("check", {"key": names(real.key)} if real.key else {})

    def numbering(self) -> str:
        """Gives each of several identical rows an id of its own."""
        return self._command("fingerprint", {"occurrence": True} | self._output("numbered"))

    def prevention(self, cause: str) -> str | None:
        explanation, identity = self.explanation, self.identity
        if explanation.multivalued or cause == "blank_keys":
            return None
        stamp = explanation.batch.name if explanation.batch and explanation.batch.day_codes is None else None
        if cause == "overlapping_window" and stamp and explanation.date:
            window = {"mode": "replace-window", "window": [explanation.date.name], "batch_col": stamp}
            if not self.case.copies.count or explanation.real_repeats:  # the mode keeps a batch's copies
                return self._command("load", window, "clean")
        if "batch_col" in identity:
            lines = {"batch_col": identity["batch_col"]} | self._ignored(identity["batch_col"])
            return self._command("load", {"mode": "unseen"} | lines, "clean")
        if cause == "full_snapshots" and (history := self._history()):
            return self._command("snapshot", history, "history")
        changes = self.case.tally.rows(lambda entry: entry.follows and not entry.same)
        order = [name for name in identity.get("order_by", []) if name not in (":row", ":file")]
        options = {name: identity[name] for name in ("key", "ignore", "normalize") if name in identity}
        if explanation.key:
            options["key"] = [*options["key"], *names(_constant_parts(explanation))]
        if explanation.key and (changes or order):
            return self._command("load", {"mode": "upsert"} | options | ({"order_by": order} if order else {}), "clean")
        if all(field.is_moment for field in (*explanation.key, *_constant_parts(explanation))):
            options.pop("key", None)  # the next load may hold another row of the same day
        return self._command("load", {"mode": "distinct"} | options, "clean")

    def _history(self) -> Options | None:
        """The options of `snapshot`, if each batch has one time."""
        explanation = self.explanation
        if not (explanation.key and explanation.order and explanation.batch and explanation.batch.day_codes is None):
            return None
        *clocks, stamp = explanation.order
        options: Options = {"key": names(explanation.key)}
        if stamp.column is None and self.source.files:
            dated = all(re.search(r"\d{4}-\d\d-\d\d", file.label) for file in self.source.files.files)
            return options | {"as_of_path": True} | self._ignored(None) if dated else None
        if not stamp.is_iso:
            return None
        options |= {"snapshot_col": stamp.name} | ({"order_by": names(clocks)} if clocks else {})
        return (
            options
            | self._ignored(stamp.name)
            | ({"normalize": self.identity["normalize"]} if explanation.loose else {})
        )

    def _ignored(self, but: str | None) -> Options:
        ignored = [name for name in names(self.explanation.load_metadata) if name != but]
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
        reading |= {"engine": without_secrets(redacted(str(reading["engine"])))} if "engine" in reading else {}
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


def _constant_parts(explanation: Explanation) -> list[Field]:
    """The day or the id that all rows share so far. Without it in the key, the next one would replace this one."""
    ids = [
        field
        for field in explanation.contents
        if field.hint is Hint.ID and all(part.is_moment for part in explanation.key)
    ]
    parts = [field for field in (explanation.date, *ids) if field and field not in explanation.key]
    return [field for field in parts if field.distinct == 1 and field.values]


def _place(source: Source) -> str:
    """The source as it can be typed again. A password must come from the environment."""
    if source.files and source.files.files[0].path is None:
        return "-"
    return source.label if source.files else without_secrets(source.label)


def without_secrets(label: str) -> str:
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
