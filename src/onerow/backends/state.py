"""What onerow remembers about a target, in one small table beside it. docs/storage.md describes the format."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, TypeAlias

from onerow.backends.table import Table
from onerow.core.errors import InputError
from onerow.sqlgen import statements
from onerow.sqlgen.changes import ChangeSet, CreateTable, Delete, DropTable, Insert, RowChange, SchemaChange, Update
from onerow.sqlgen.trees import alias, any_of, cast, sql, table

FORMAT = 2
Document: TypeAlias = dict[str, Any]

SETTINGS, RUN, LOADED_FILE, SNAPSHOT, IDENTITY = "settings", "run", "file", "snapshot", "table"
BACKUP, ERASED = "backup", "erased"
_HEAD = "head"
_ABOUT_ROWS = (SETTINGS, LOADED_FILE, SNAPSHOT)  # the kinds that hold only while the table keeps its rows
_FACTS_OF_AN_EMPTIED_TABLE = ("format", "table", "op_col", "history", "types", "inferred", "literal", "empty", "money")
_COLUMNS = {"format": "INTEGER", "kind": "VARCHAR", "name": "VARCHAR", "document": "VARCHAR"}
_ROWS_PER_STATEMENT = 500


class _Drift(Enum):
    """What other programs did to the table since the last recorded run."""

    NONE = auto()  # at most they edited some rows
    DROPPED = auto()
    EMPTIED = auto()
    REPLACED = auto()  # it was swapped, restored, or recreated with other rows


class State:
    """JSON documents, by kind and name. Changes are buffered until the commit.

    The documents belong to the rows that they describe. If the table was dropped or emptied, loads start afresh. If it
    has other rows now, a load that would rely on the documents is refused.
    """

    def __init__(self, target: Table) -> None:
        self._target = target
        self.table = target.side("state")
        self._read: dict[str, dict[str, Document]] = {}
        self._written: dict[str, dict[str, Document | None]] = {}
        self._dropped_kinds: list[str] = []
        self._discarded = self._rows_replaced = False
        self._new_identity: Document | None = None  # replaces the last run's, where that no longer applies
        head = self._stored(_HEAD).get("", {})
        self.revision = int(head.get("revision", 0))  # how many commits there have been; a run may take several
        self._since = int(head.get("since", 0))  # runs with a lower number changed an earlier table of this name
        self._last_run = int(head.get("run") or max(map(int, self._stored(RUN)), default=self.revision))
        self.run = self._last_run + 1
        self.recorded = False  # whether a run was recorded; if not, nothing is written
        self.drops_table = False  # whether the run leaves no table to recognise
        self.erases = False  # whether the run removes values of which a backend must keep no copy

    def all(self, kind: str) -> dict[str, Document]:
        if kind in (LOADED_FILE, SNAPSHOT):
            self._require_trusted()
        documents = self._valid(kind) | self._written.get(kind, {})
        return {name: document for name, document in documents.items() if document is not None}

    def get(self, kind: str, name: str = "") -> Document:
        """Empty if there is none."""
        return self.all(kind).get(name, {})

    def put(self, kind: str, document: Document, name: str = "") -> None:
        self._written.setdefault(kind, {})[name] = document

    def forget(self, kind: str, name: str | None = None) -> None:
        """One document, or all of a kind."""
        self._written.setdefault(kind, {}).update(dict.fromkeys(self.all(kind) if name is None else [name]))

    def runs(self) -> list[Document]:
        """Oldest first. Each has `run`, `at`, `command` and `counts`."""
        return sorted(self.all(RUN).values(), key=lambda run: run["run"])

    def record(self, run: Document, *, replaces_rows: bool) -> None:
        """A load that replaces every row needs nothing that was remembered of the old ones."""
        if SETTINGS in self._written and not replaces_rows:
            self._require_trusted()
            self._warn_of_fresh_start()
        self._rows_replaced = self._is_doubtful and SETTINGS in self._written
        self.put(RUN, run, str(self.run))
        self.recorded = True

    def back_up(self) -> None:
        """Save the documents that this run overwrites, each in a row of its own, for `restore`."""
        for kind in _ABOUT_ROWS:
            names = [*self._written.get(kind, ()), *(self._stored(kind) if self._rows_replaced else ())]
            for name in names:
                self.put(_saved_by(self.run), {"was": self._valid(kind).get(name)}, json.dumps([kind, name]))
        if self._rows_replaced:
            self.put(_saved_by(self.run), {"was": {"replaced": True}}, json.dumps([IDENTITY, ""]))

    def restore(self, run: int) -> None:
        """Put back the documents that a run overwrote, and forget those that it added."""
        self.forget_samples()
        for saved, document in self.all(_saved_by(run)).items():
            kind, name = json.loads(saved)
            if kind == IDENTITY:
                self._new_identity = document["was"]
            else:
                self._written.setdefault(kind, {})[name] = document["was"]

    def forget_backup(self, run: int) -> None:
        self.forget(BACKUP, str(run))
        self._dropped_kinds.append(_saved_by(run))

    def forget_samples(self) -> None:
        """Recognise the table from now on by new samples of its rows alone."""
        self._new_identity = {}

    def discard(self) -> None:
        """Forget all that earlier loads remembered, because the table's rows now come from elsewhere."""
        self._discarded = True

    def describes(self, run: int) -> bool:
        """Whether the table is still the one that a run changed."""
        return run >= self._since and self._drift is _Drift.NONE

    @property
    def discarded_side_tables(self) -> frozenset[str]:
        """Their roles."""
        return frozenset(self._side_tables if self._side_tables and self._starts_afresh else ())

    def added_to(self, changes: ChangeSet) -> ChangeSet:
        """For a backend that commits in one step: the changes, after those that record the run."""
        rows = self.changes() + changes.rows + self.identity_changes()
        return replace(changes, before=self.definitions() + changes.before, rows=rows)

    def definitions(self) -> list[SchemaChange]:
        natives = {name: self.table.engine.dialect.native(native) for name, native in _COLUMNS.items()}
        if not self.recorded:
            return []
        if self.table.exists:
            return [DropTable(self._target.side(role).name) for role in sorted(self.discarded_side_tables)]
        if self.table.engine.dialect.transactional_ddl:
            return [CreateTable(self.table.name, natives)]
        # Created with its head row, so that even the first two writers have a row to collide on.
        head = zip(natives, _row(_HEAD, "", {"revision": 0}), strict=True)
        values = [alias(cast(value, natives[name]), name) for name, value in head]
        return [CreateTable(self.table.name, natives, rows=sql("SELECT $values", values=values))]

    def changes(self) -> list[RowChange]:
        """They begin by updating the head row, on which two writers that took no lock collide."""
        if not self.recorded:
            return []
        is_other_table = self._discarded or self._drift is not _Drift.NONE
        since = self.run if is_other_table and self.revision else self._since
        counters = {"revision": self.revision + 1, "run": max(self.run, self._last_run)}
        head = _row(_HEAD, "", counters | ({"since": since} if since else {}))
        written = dict(self._written)
        has_head = bool(self.revision) or not self.table.engine.dialect.transactional_ddl
        changes: list[RowChange] = []
        if has_head:
            changes.append(Update(self.table.name, {"document": head[-1]}, sql('t."kind" = $head', head=_HEAD)))
        outdated = self._dropped_kinds + ([IDENTITY] if self._stored(IDENTITY) else [])
        if self.revision and (self._starts_afresh or self._rows_replaced):
            outdated += _ABOUT_ROWS
            written[SETTINGS] = dict(self.all(SETTINGS))
        deleted = [sql('t."kind" IN ($kinds)', kinds=outdated)] if outdated else []
        rows = [] if has_head else [head]
        for kind, documents in written.items():
            # A run's number is new unless the runs were read, and reading them all grows with their number.
            is_numbered = kind in (RUN, BACKUP, _saved_by(self.run))
            known = self._read.get(kind, {}) if is_numbered else documents if self.table.exists else {}
            if names := [name for name in documents if name in known]:
                deleted.append(sql('t."kind" = $kind AND t."name" IN ($names)', kind=kind, names=names))
            rows += [_row(kind, name, body) for name, body in documents.items() if body is not None]
        if deleted:
            changes.append(Delete(self.table.name, any_of(deleted)))
        for start in range(0, len(rows), _ROWS_PER_STATEMENT):
            changes.append(self._insert(rows[start : start + _ROWS_PER_STATEMENT]))
        return changes

    def sample_rows(self, changes: list[RowChange]) -> None:
        """Let the backend note how the target's rows are about to change."""
        if self._records_identity:
            if changes:
                self._next_identity.pop("sample", None)
            by_load = changes if SETTINGS in self._written and self._new_identity is None else []
            self._next_identity = self._target.database.before_changes(self._target, by_load, self._next_identity)

    def identity_changes(self) -> list[RowChange]:
        """They record how to recognise the table, so a backend asks for them as late as it can."""
        if not self._records_identity:
            return []
        identity = self._target.database.table_identity(self._target, self._next_identity)
        if (self._is_doubtful and not self._rows_replaced) or self._new_identity:  # later loads must still be refused
            identity = identity | {"replaced": True}
        return [self._insert([_row(IDENTITY, "", identity)])] if identity else []

    def _insert(self, rows: list[tuple[int | str, ...]]) -> Insert:
        return Insert(self.table.name, list(_COLUMNS), statements.values(rows), expected=len(rows))

    @property
    def _records_identity(self) -> bool:
        return self.recorded and self._target.stored.kind != "view" and not self.drops_table

    @cached_property
    def _next_identity(self) -> Document:
        """What still holds of the last run's identity, with `key` if the table is a load's target."""
        kept = {name: value for name, value in self._identity.items() if name not in ("key", "replaced")}
        settings = self.get(SETTINGS)
        key = {"key": settings["options"].get("key") or []} if settings else {}
        if self._new_identity is not None:
            return self._new_identity | key
        return (kept if self._drift is _Drift.NONE else {}) | key

    @property
    def _identity(self) -> Document:
        return self._stored(IDENTITY).get("", {})

    @property
    def _side_tables(self) -> list[str]:
        return list(self._stored(SETTINGS).get("", {}).get("side_tables", ()))

    @cached_property
    def _drift(self) -> _Drift:
        target = self._target
        if not target.exists:
            return _Drift.DROPPED
        if not self.revision or target.stored.kind == "view":
            return _Drift.NONE
        if target.database.is_empty(target.name):
            was_empty = self._identity["empty"] if "empty" in self._identity else not self._runs_left_rows()
            return _Drift.NONE if was_empty else _Drift.EMPTIED
        identity = {name: value for name, value in self._identity.items() if name != "replaced"}
        return _Drift.REPLACED if identity and not target.database.is_same_table(target, identity) else _Drift.NONE

    def _runs_left_rows(self) -> bool:
        """For a state that does not say whether the table was empty, the counts of its runs tell."""

        def total(counts: Mapping[str, int], *names: str) -> int:
            return sum(counts.get(name, 0) for name in names)

        rows = 0  # the fewest that the table can have had
        for _, run in sorted(self._stored(RUN).items(), key=lambda item: int(item[0])):
            if run["command"] == "erase":
                rows = 0
            elif run["run"] >= self._since and run.get("status") != "undone" and run["command"] != "undo":
                rows -= total(run["counts"], "deleted", "replaced", "truncated", "removed")
                rows = max(rows, total(run["counts"], "updated", "rows_out"))
                rows += total(run["counts"], "inserted", "new", "versions")
        return rows > 0

    @property
    def _is_doubtful(self) -> bool:
        """Whether the table has other rows than those that its loaded files, snapshots or side tables describe."""
        if self._discarded or self._drift in (_Drift.DROPPED, _Drift.EMPTIED):
            return False
        is_replaced = self._drift is _Drift.REPLACED or "replaced" in self._identity
        return is_replaced and self._remembers_rows

    @property
    def _remembers_rows(self) -> bool:
        return bool(self._side_tables or self._stored(LOADED_FILE) or self._stored(SNAPSHOT))

    @property
    def _starts_afresh(self) -> bool:
        return self._discarded or (self._drift is not _Drift.NONE and not self._is_doubtful)

    def _warn_of_fresh_start(self) -> None:
        if self._drift in (_Drift.DROPPED, _Drift.EMPTIED) and self._remembers_rows:
            self._target.session.warn(
                f"{self._target.label}: the table was {self._drift.name.lower()} since the last run, so onerow starts "
                "afresh: nothing is skipped as loaded before, and earlier deletes are forgotten."
            )

    def _require_trusted(self) -> None:
        if not self._is_doubtful:
            return
        message = (
            f"{self._target.label}: the table was recreated, swapped or restored since the last load, so onerow's "
            "record of what it holds may be wrong. To load everything again, empty the table first."
        )
        if self._target.database.capabilities.views:  # without a catalog, users cannot query the state table
            path = [part.name for part in self.table.name.parts[-2:]]
            message += (
                " If its rows are right, as when you deleted a bad load yourself, run: "
                f"DELETE FROM {self.table.engine.dialect.render(table(*path))} WHERE kind = 'table'"
            )
        raise InputError(message)

    def _valid(self, kind: str) -> dict[str, Document]:
        stored = self._stored(kind)
        if not (stored and kind in _ABOUT_ROWS and self._starts_afresh):
            return stored
        if kind != SETTINGS or self._discarded or self._drift is _Drift.DROPPED:
            return {}
        # The options still hold, so that a scheduled load may go on leaving them out.
        facts = {name: value for name, value in stored[""]["facts"].items() if name in _FACTS_OF_AN_EMPTIED_TABLE}
        return {"": stored[""] | {"facts": facts, "side_tables": []}}

    def _stored(self, kind: str) -> dict[str, Document]:
        if kind not in self._read and self.table.exists:
            # These few small documents are fetched together, to save round trips.
            kinds = [_HEAD, IDENTITY, SETTINGS, BACKUP, ERASED] if kind == _HEAD else [kind]
            template = """SELECT s."format", s."kind", s."name", s."document" FROM $table AS s
                          WHERE s."kind" IN ($kinds) OR s."format" > $known"""
            rows = self.table.engine.look_up(sql(template, table=self.table.name, kinds=kinds, known=FORMAT))
            require_known_format(f"{self._target.label}: its state", (row[0] for row in rows), FORMAT)
            for wanted in kinds:
                self._read[wanted] = {name: json.loads(text) for _, of, name, text in rows if of == wanted}
        return self._read.get(kind, {})


def require_known_format(subject: str, versions: Iterable[int], known: int) -> None:
    if (newest := max(versions, default=known)) > known:
        raise InputError(
            f"{subject} is in format {newest}, and this onerow knows formats up to {known}. Upgrade onerow."
        )


def _saved_by(run: int) -> str:
    return f"before {run}"


def _row(kind: str, name: str, document: Document) -> tuple[int | str, ...]:
    return FORMAT, kind, name, json.dumps(document)
