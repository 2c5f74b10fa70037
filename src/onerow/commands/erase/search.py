"""Finding the rows of erased keys in each copy, whichever of their values it has."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from onerow.backends.plan import Plan
from onerow.commands.erase.copies import Copy
from onerow.commands.erase.keys import same_key
from onerow.incremental.undo.backup import HASH, STEP, columns_of, stored_hash
from onerow.rules.identity import Identity
from onerow.rules.relations import all_equal, anti_join, select, semi_join, where
from onerow.rules.survivorship import new_name
from onerow.rules.timeline import HISTORY_COLUMNS
from onerow.sqlgen.changes import Delete
from onerow.sqlgen.trees import Expr, all_of, column, union_all

# Erased rows, known as `b`, and a condition under which `t`, a row of a copy, goes with them.
Match: TypeAlias = tuple[Expr, Expr]


@dataclass(frozen=True)
class Hit:
    copy: Copy
    rows: Expr
    deletion: Delete


def refers(child_columns: Sequence[str], parent_columns: Sequence[str]) -> Expr:
    pairs = zip(child_columns, parent_columns, strict=True)
    return all_equal((column(child, "t"), column(parent, "b")) for child, parent in pairs)


class Search:
    def __init__(self, plan: Plan, identity: Identity, keys: Expr, blank_rows: Expr, copies: Sequence[Copy]) -> None:
        self._engine, self._identity, self._keys, self._blank_rows = plan.engine, identity, keys, blank_rows
        self.has_blanks = plan.engine.count(blank_rows) > 0
        versions = [
            copy.aligned(semi_join(copy.table.name, *match), copy.is_whole)
            for copy in copies
            for match in self._by_identity(copy)
        ]
        self._versions = plan.materialize(where(union_all(versions)), "erased")  # every whole row of the keys

    def hits(self, copy: Copy) -> Iterator[Hit]:
        """No row is in two of them."""
        left: Expr = copy.table.name
        for erased, same in [*self._by_identity(copy), *self._by_link(copy), *self._by_hash(copy)]:
            if count := self._engine.count(rows := semi_join(left, erased, same)):
                yield Hit(copy, rows, Delete(copy.table.name, same, erased, count))
                left = anti_join(left, erased, same)

    def _by_identity(self, copy: Copy) -> Iterator[Match]:
        if copy.has(self._identity.key):
            yield self._keys, copy.adapted(same_key(self._identity))
            if self.has_blanks:
                yield self._blank_rows, self._equal_in(copy, {*copy.schema.names} - {*HISTORY_COLUMNS})

    def _by_link(self, copy: Copy) -> Iterator[Match]:
        """A repointed child has the old and the new id of its parent, and an edited row has its primary key."""
        changed = copy.step.get("changed", [])
        for old, referred in copy.references:
            new = [new_name(changed.index(name)) if name in changed else name for name in old]
            yield self._versions, refers(old, referred)
            yield self._versions, refers(new, referred)
        if not copy.is_child and (known_by := {*copy.step.get("known_by", ())} - {*changed}):
            yield self._versions, self._equal_in(copy, known_by)

    def _by_hash(self, copy: Copy) -> Iterator[Match]:
        """Of a row that a load inserted, its backup may have another key than this one, and a hash."""
        key = {part.name for part in self._identity.key}
        for number, step in enumerate(copy.saved.get("steps", ())):
            if step["step"] == "insert" and (self.has_blanks or not key <= set(step["known_by"])):
                hashed = [col for col in columns_of(copy.saved) if col.name in step["hashed"]]
                hashes = select({HASH: stored_hash(self._engine.dialect, hashed)}, self._versions)
                yield hashes, all_of([column(STEP, "t").eq(number), refers([HASH], [HASH])])

    def _equal_in(self, copy: Copy, names: set[str]) -> Expr:
        columns = tuple(col for col in copy.schema if col.name in names)
        return copy.adapted(same_key(Identity(self._engine.dialect, columns, ())))
