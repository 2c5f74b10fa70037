"""What onerow remembers about a target, in one small table beside it. docs/storage.md describes the format."""

import json
from collections.abc import Iterable
from typing import Any, TypeAlias

from onerow.backends.table import Table
from onerow.core.errors import InputError
from onerow.sqlgen import statements
from onerow.sqlgen.changes import CreateTable, Delete, Insert, RowChange, SchemaChange, Update
from onerow.sqlgen.trees import alias, cast, sql

FORMAT = 1
Document: TypeAlias = dict[str, Any]

SETTINGS, RUN, LOADED_FILE, SNAPSHOT = "settings", "run", "file", "snapshot"
_HEAD = "head"
_COLUMNS = {"format": "INTEGER", "kind": "VARCHAR", "name": "VARCHAR", "document": "VARCHAR"}
_ROWS_PER_STATEMENT = 500


class State:
    """JSON documents, by kind and name. Changes are held until `changes` is asked for."""

    def __init__(self, target: Table) -> None:
        self._target = target
        self.table = target.side("state")
        self._read: dict[str, dict[str, Document]] = {}
        self._written: dict[str, dict[str, Document | None]] = {}
        self.revision = int(self.get(_HEAD).get("revision", 0))  # how many runs have committed

    def all(self, kind: str) -> dict[str, Document]:
        if kind not in self._read:
            self._read[kind] = self._fetch(kind)
        documents = self._read[kind] | self._written.get(kind, {})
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

    def definitions(self) -> list[SchemaChange]:
        natives = {name: self.table.engine.dialect.native(native) for name, native in _COLUMNS.items()}
        if self.table.exists:
            return []
        if self.table.engine.dialect.transactional_ddl:
            return [CreateTable(self.table.name, natives)]
        # Born with its head row, so that even the first two writers have a row to collide on.
        head = [alias(cast(value, natives[name]), name) for name, value in zip(natives, _head(0), strict=True)]
        return [CreateTable(self.table.name, natives, rows=sql("SELECT $head", head=head))]

    def changes(self) -> list[RowChange]:
        """They begin by updating the head row, on which two writers that took no lock collide."""
        table, head = self.table.name, _head(self.revision + 1)
        has_head = bool(self.revision) or not self.table.engine.dialect.transactional_ddl
        rows = [] if has_head else [head]
        changes: list[RowChange] = []
        if has_head:
            changes.append(Update(table, {"document": head[-1]}, sql('t."kind" = $head', head=_HEAD)))
        for kind, documents in self._written.items():
            # A run's number is new unless the runs were read, and reading them all grows with their number.
            known = self._read.get(kind, {}) if kind == RUN else documents if self.table.exists else {}
            if replaced := [name for name in documents if name in known]:
                changes.append(
                    Delete(table, sql('t."kind" = $kind AND t."name" IN ($names)', kind=kind, names=replaced))
                )
            rows += [(FORMAT, kind, name, json.dumps(body)) for name, body in documents.items() if body is not None]
        for start in range(0, len(rows), _ROWS_PER_STATEMENT):
            changes.append(Insert(table, list(_COLUMNS), statements.values(rows[start : start + _ROWS_PER_STATEMENT])))
        return changes

    def _fetch(self, kind: str) -> dict[str, Document]:
        if not self.table.exists:
            return {}
        template = (
            'SELECT s."format", s."name", s."document" FROM $table AS s WHERE s."kind" = $kind OR s."format" > $known'
        )
        rows = self.table.engine.fetch(sql(template, table=self.table.name, kind=kind, known=FORMAT))
        require_known_format(f"{self._target.label}: its state", (version for version, _, _ in rows), FORMAT)
        return {name: json.loads(document) for _, name, document in rows}


def require_known_format(subject: str, found: Iterable[int], known: int) -> None:
    if (newest := max(found, default=known)) > known:
        raise InputError(
            f"{subject} is in format {newest}, and this onerow knows formats up to {known}. Upgrade onerow."
        )


def _head(revision: int) -> tuple[int | str, ...]:
    return FORMAT, _HEAD, "", json.dumps({"revision": revision})
