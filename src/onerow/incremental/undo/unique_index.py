"""The unique index that keeps duplicates out of a table."""

from hashlib import sha256

from onerow.backends.table import Table
from onerow.core.errors import InputError
from onerow.incremental.undo.log import UndoLog
from onerow.rules.identity import Identity
from onerow.sqlgen.changes import CreateUniqueIndex
from onerow.sqlgen.schema import Kind
from onerow.sqlgen.trees import sql


class UniqueIndex:
    def __init__(self, table: Table, identity: Identity) -> None:
        self._table = table
        if identity.blank_keys == "merge":
            parts, covered = identity.parts(), None
        else:
            # The text of an enum may change, so it cannot be indexed, and the value itself serves.
            pairs = zip(identity.key, identity.key_parts(), strict=True)
            parts = [col.ref if col.kind is Kind.OTHER else part for col, part in pairs]
            covered = sql("NOT $blank", blank=identity.is_blank())
        rule = [sorted(col.name for col in identity.key), sorted(identity.normalize), sorted(identity.blank_values)]
        self.name = table.side_name("one_" + sha256(ascii([*rule, covered is None]).encode()).hexdigest()[:8])
        self._change = CreateUniqueIndex(table.name, self.name, parts, covered)
        if not table.database.capabilities.unique_indexes:
            raise InputError(f"{table.label}: this engine does not enforce keys. Run `onerow check` after each load.")
        if identity.blank_keys == "error":
            table.session.warn("The index lets blank keys in. NOT NULL or CHECK on the key would keep them out.")

    @property
    def exists(self) -> bool:
        return any(key.name == self.name for key in self._table.database.unique_keys(self._table.name))

    def create(self, undo_log: UndoLog) -> None:
        undo_log.plan.changes.after.append(self._change)
        undo_log.note_index(self.name)
