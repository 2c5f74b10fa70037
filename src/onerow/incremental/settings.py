"""What a target remembers between runs: the options that later runs may leave out, and facts about its rows."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Annotated, Any, TypedDict

from onerow.backends.state import ERASED, SETTINGS, State
from onerow.backends.table import Table
from onerow.core.errors import InputError, listed
from onerow.core.options import Names, words
from onerow.io.cleaning import EARLIER_RENAMES, parse_renames
from onerow.rules.identity import ALL_FILES, EACH_FILE, Identity, directions
from onerow.rules.relations import any_row
from onerow.rules.source import SourceFacts
from onerow.sqlgen.schema import Column, Schema, folded

_REMEMBERED = (
    "mode", "key", "order_by", "keep", "ignore", "normalize", "blank_keys", "blank_values", "window",
    "delete_when", "stamp", "fingerprint", "date_format", "decimal", "keep_runs", "null_values", "rename",
)  # fmt: skip
TOMBSTONES, RANGES, CHANGES = "tombstones", "ranges", "changes"  # roles of side tables
_PURPOSES = {"load": "a table that `load` keeps", "snapshot": "a history of snapshots", "cdc": "fed by `cdc`"}


class TargetOptions(TypedDict, total=False):
    """The target"""

    rekey: Annotated[bool, "", "accept a new key or order, or a column or side table that is gone; drops tombstones"]
    partition_by: Annotated[Names, "COLS", "partition a new target by these columns"]


class BackupOptions(TypedDict, total=False):
    """Undoing"""

    keep_runs: Annotated[int, "N", "keep what `undo` needs for this many runs (default: 5); it is remembered"]
    no_backup: Annotated[bool, "", "make no backup, so that neither this run nor an earlier one can be undone"]


class Facts(TypedDict, total=False):
    """What earlier runs learned about the target. The keys are part of the stored format."""

    columns: list[str]  # those that load or cdc has written; for cdc, in the order that they first appeared
    inferred: list[str]  # columns whose type was inferred from text
    empty: list[str]  # columns that have only held NULL, and so have no type to keep yet
    literal: list[str]  # columns that --types declared as text
    money: dict[str, list[str]]  # columns stored without their currency sign: that sign, and the decimal mark
    # load
    unique: bool  # no key repeats
    missing: list[str]  # columns that the last replacing batch lacked
    tombstones: int  # there are at least this many
    # snapshot
    blank_keys: bool  # some stored key is blank
    null_keys: bool  # some key of the last deduplicated batch has a NULL part
    versions: int
    # cdc: the log
    format: str
    table: str
    op_col: str
    history: bool
    types: dict[str, str]
    origin: str | None  # the table that the log names
    scheme: str  # what its positions are
    positioned: bool | None
    restarts: list[str]  # the times at which its positions started again
    snapshots: list[Any]  # the position and the time of each of the connector's snapshots
    latest: str | None  # the time of the newest event
    undated_until: str | None  # events stored without a time are no later than this
    # cdc: the stored events
    events: int  # how many have been read
    partial: list[str]  # columns that some event omits
    nullable: list[str]  # key columns that some event has NULL in
    moved: bool  # some event changed a key
    truncated: bool


class Settings:
    """`options` are the given options, with the remembered ones as defaults. `previous` are the remembered alone."""

    def __init__(self, target: Table, state: State, command: str, given: Mapping[str, Any]) -> None:
        saved = state.get(SETTINGS) if target.exists else {}
        if saved.get("verb", command) != command:
            raise InputError(
                f"{target.label}: this is {_PURPOSES[saved['verb']]}, so `{command}` would corrupt it. "
                f"Use `onerow {saved['verb']}`, or name another table."
            )
        self.target, self._state, self.command = target, state, command
        self.previous: Mapping[str, Any] = saved.get("options", {})
        defaults = dict(self.previous)
        defaults.pop("batch_col", None)  # see `batch_column`
        if "order_by" in given:  # --keep belongs to one order
            defaults.pop("keep", None)
        if "rename" in defaults:  # kept apart, since a file need not have those headers
            defaults[EARLIER_RENAMES] = defaults.pop("rename")
        options = defaults | dict(given)
        if nulls := [*words(defaults.get("null_values")), *words(given.get("null_values"))]:
            options["null_values"] = list(dict.fromkeys(nulls))
        self.options: Any = MappingProxyType(options)
        self._detected: dict[str, str] = {}
        self.key: list[str] = list(self.previous.get("key", ()))  # in the target's own names
        self.facts: Facts = saved.get("facts", {}).copy()
        self.side_tables: set[str] = set(saved.get("side_tables", ()))  # their roles; dropped when the target is

    def remember(self, option: str, value: str) -> None:
        """Save a value for later runs, unless the option has one."""
        self._detected.setdefault(option, value)

    def require_same_key(self, key: list[str]) -> None:
        """Set the key. Only `load --rekey` may replace the remembered one."""
        self.key = key
        if self.is_rekeyed and not self.options.get("rekey"):
            way_out = "pass --rekey to change it" if self.command == "load" else "name a new table"
            raise InputError(
                f"{self.target.label}: it was built on --key {_key_text(self.previous)}, not "
                f"{_key_text({**self.options, 'key': key})}. Leave the key out to go on as before, or {way_out}."
            )

    @property
    def is_rekeyed(self) -> bool:
        old, new = self.previous, {**self.options, "key": self.key}
        return bool(old.get("key")) and _key_identity(old) != _key_identity(new)

    def lost_side_tables(self) -> list[str]:
        """The roles of the side tables that another program has dropped or emptied."""
        had_rows = {TOMBSTONES: self.facts.get("tombstones"), CHANGES: self.facts.get("events")}
        if self._state.all(ERASED):  # an erasure may have emptied them
            had_rows = {}

        def is_lost(role: str) -> bool:
            table = self.target.side(role)
            return not table.exists or bool(had_rows.get(role) and not table.engine.fetch(any_row(table.name)))

        return [role for role in sorted(self.side_tables) if is_lost(role)]

    def require_intact(self, columns: Sequence[Column], loaded_before: Iterable[str]) -> None:
        """Refuse a target that has lost its state, a side table, or one of the batch's `columns` that it had before.

        Each would be created again, empty, and the stored rows would then be misread.
        """
        target, batch = self.target, Schema(columns, self.target.label)
        way_out = "pass --rekey to go on without it" if self.command == "load" else "name a new table"
        if lost := self.lost_side_tables():
            raise InputError(
                f"{target.label}: its side table {target.side_name(lost[0])} is gone or was emptied. Without it, old "
                f"or deleted rows could overwrite newer ones. Restore it, or {way_out}."
            )
        if target.exists and not self._state.table.exists:
            for table in map(target.side, (TOMBSTONES, RANGES, CHANGES)):
                if table.exists:
                    raise InputError(
                        f"{target.label}: its state table {self._state.table.name.name} is gone, so its side table "
                        f"{table.name.name} cannot be used. Restore the first, or drop the second to start afresh."
                    )
        known = [*loaded_before, *self.previous.get("key", ()), *batch.split(self.previous.get("window"))]
        known += [name for name, _ in directions(batch, self.previous.get("order_by"))]
        present = {folded(name) for name in target.schema.names}
        gone = {folded(name) for name in known} - present
        for col in columns:
            if folded(col.name) in gone:
                raise InputError(
                    f"{target.label}: its column {col.name}, which earlier runs wrote, was renamed or dropped. "
                    f"Rename it back or add it again, or {way_out}."
                )

    def ignored(self, schema: Schema) -> list[str]:
        """The names and patterns of --ignore, less any remembered column that this source lacks."""
        names = schema.split(self.options.get("ignore"))
        is_remembered = self.options.get("ignore") is self.previous.get("ignore")
        return [name for name in names if not is_remembered or schema.get(name) or set(name) & set("*?")]

    def batch_column(self, schema: Schema) -> str | None:
        """--batch-col. It is remembered because, compared like other columns, it would make every row look new."""
        if self.options.get("mode") not in ("unseen", "replace-window"):
            return None
        remembered = self.previous.get("batch_col")
        return self.options.get("batch_col") or (remembered if remembered and schema.get(remembered) else None)

    def identity(self, source: SourceFacts, key: Sequence[Column]) -> Identity:
        resolved = {"ignore": self.ignored(source.schema), "batch_col": self.batch_column(source.schema)}
        options: Any = {**self.options, **resolved, "key": [part.name for part in key]}
        return Identity.of(source, options)

    def save(self) -> None:
        options = {**self._detected, **self.options, "key": self.key}
        renames = parse_renames(options.get("rename", {}))
        earlier = options.get(EARLIER_RENAMES, {}).items()
        options["rename"] = {old: new for old, new in earlier if folded(old) not in map(folded, renames)} | renames
        if options.get("mode") == "replace":  # so that a later load cannot wipe the table by default
            options["mode"] = self.previous.get("mode")
        saved = {name: options[name] for name in _REMEMBERED if options.get(name) or options.get(name) == 0}
        for column in (self.previous.get("batch_col"), options.get("batch_col")):
            if column not in (None, EACH_FILE, ALL_FILES):  # those describe one load's files
                saved["batch_col"] = column
        document = {"verb": self.command, "options": saved, "facts": self.facts}
        self._state.put(SETTINGS, document | {"side_tables": sorted(self.side_tables)})


def _key_identity(options: Mapping[str, Any]) -> tuple[set[str], set[str]]:
    return set(map(folded, options.get("key", ()))), set(words(options.get("normalize")))


def _key_text(options: Mapping[str, Any]) -> str:
    normalize = words(options.get("normalize"))
    return listed(options["key"]) + (f" and --normalize {','.join(normalize)}" if normalize else "")
