"""What a target remembers of the options it was loaded with, so that later loads may leave them out."""

from collections.abc import Mapping
from typing import Annotated, Any, TypedDict

from onerow.backends.state import SETTINGS, Document, State
from onerow.backends.table import Table
from onerow.core.errors import InputError, listed
from onerow.core.options import Names, words
from onerow.rules.identity import ALL_FILES, EACH_FILE
from onerow.sqlgen.schema import Schema, folded

_REMEMBERED = (
    "mode", "key", "order_by", "keep", "ignore", "normalize", "blank_keys", "blank_values", "window",
    "delete_when", "stamp", "fingerprint", "date_format", "decimal",
)  # fmt: skip
_PURPOSES = {"load": "a table that `load` keeps", "snapshot": "a history of snapshots", "cdc": "fed by `cdc`"}


class TargetOptions(TypedDict, total=False):
    """The target"""

    rekey: Annotated[bool, "", "accept a key other than the one the target was loaded with"]
    partition_by: Annotated[Names, "COLS", "partition a new target by these columns"]


class Settings:
    """`options` are those given, over those remembered. `facts` are whatever else a verb keeps of the target."""

    def __init__(self, target: Table, state: State, verb: str, given: Mapping[str, Any]) -> None:
        before = state.get(SETTINGS) if target.exists else {}
        if before.get("verb", verb) != verb:
            raise InputError(
                f"{target.label}: this is {_PURPOSES[before['verb']]}, so `{verb}` would spoil it. "
                f"Use `onerow {before['verb']}`, or name another table."
            )
        self._target, self._state, self._verb = target, state, verb
        self._before: Document = before.get("options", {})
        inherited = dict(self._before)
        inherited.pop("batch_col", None)  # see `recall_batch_column`
        if "order_by" in given:  # --keep is about one order
            inherited.pop("keep", None)
        self.options: Any = inherited | dict(given)
        self.facts: Document = dict(before.get("facts", {}))
        self.side_tables: set[str] = set(before.get("side_tables", ()))  # roles; dropped when the target is

    def is_rekeyed(self, key: list[str]) -> bool:
        """Whether `key`, in the target's own names, takes the place of another. That needs --rekey."""
        self.options["key"] = key
        old, new = (_sameness(options) for options in (self._before, self.options))
        if not self._before.get("key") or old == new:
            return False
        if not self.options.get("rekey"):
            raise InputError(
                f"{self._target.label}: it was loaded with --key {_described(self._before)}, not "
                f"{_described(self.options)}. Leave the key out to go on as before, or pass --rekey to change it."
            )
        return True

    def require_same_key(self, key: list[str]) -> None:
        """For a target whose stored order or versions belong to one key."""
        self.options["key"] = key
        if self._before.get("key") and _sameness(self._before) != _sameness(self.options):
            raise InputError(
                f"{self._target.label}: it was built on --key {_described(self._before)}, not "
                f"{_described(self.options)}. Leave the key out to go on as before, or name a new table."
            )

    def present_in(self, schema: Schema, option: str) -> list[str]:
        """An option's columns and patterns, less any remembered column that this source lacks."""
        names = schema.split(self.options.get(option))
        remembered = self.options.get(option) is self._before.get(option)
        return [name for name in names if not remembered or schema.get(name) or set(name) & set("*?")]

    def recall_batch_column(self, schema: Schema) -> None:
        """Compared like any other column, it would make each delivery's rows look new."""
        if (column := self._before.get("batch_col")) and schema.get(column):
            self.options.setdefault("batch_col", column)

    def save(self) -> None:
        options = {name: self.options[name] for name in _REMEMBERED if self.options.get(name)}
        if options.get("mode") == "replace":  # so that a later load cannot wipe the table by default
            options = {name: value for name, value in (options | {"mode": self._before.get("mode")}).items() if value}
        for column in (self._before.get("batch_col"), self.options.get("batch_col")):
            if column not in (None, EACH_FILE, ALL_FILES):  # those describe one load's files
                options["batch_col"] = column
        document = {
            "verb": self._verb,
            "options": options,
            "facts": self.facts,
            "side_tables": sorted(self.side_tables),
        }
        self._state.put(SETTINGS, document)


def _sameness(options: Mapping[str, Any]) -> tuple[set[str], set[str]]:
    return set(map(folded, options.get("key", ()))), set(words(options.get("normalize")))


def _described(options: Mapping[str, Any]) -> str:
    normalize = words(options.get("normalize"))
    return listed(options["key"]) + (f" and --normalize {','.join(normalize)}" if normalize else "")
