"""A table's record of one in-place run: the steps that it took, and the backups that reverse them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy

from onerow.backends.base import ForeignKey
from onerow.backends.plan import Plan
from onerow.backends.state import Document
from onerow.backends.table import Table
from onerow.incremental.undo.runs import RESTORABLE
from onerow.rules.edits import Editor
from onerow.rules.identity import Identity
from onerow.rules.relations import all_equal, select
from onerow.rules.survivorship import new_name
from onerow.sqlgen.changes import Insert
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, call, column, sql


def editor_of(table: Table) -> Editor:
    dialect = copy(table.engine.dialect)
    if not table.database.has_row_ids(table.name):
        dialect.row_id_columns = ()
    return Editor(dialect, table.name, table.schema, frozenset(table.database.generated_columns(table.name)))


class UndoLog:
    """A run may take several plans. Each continues the record that the last one left unfinished."""

    def __init__(self, plan: Plan, *, backup: bool = True) -> None:
        self.plan, self._backup = plan, backup
        earlier = next((run for run in plan.state.runs()[-1:] if run.get("status") == "unfinished"), {})
        if earlier and not plan.state.describes(earlier["run"]):
            earlier = {}
        plan.state.run = earlier.get("run", plan.run)
        self._steps: list[Document] = list(earlier.get("steps", ()))
        self.counts: Counter[str] = Counter(earlier.get("counts", {}))

    def back_up(
        self,
        rows: Expr,
        count: int,
        identity: Identity | None,
        table: Table | None = None,
        references: Sequence[ForeignKey] = (),
    ) -> None:
        """Save rows that the plan goes on to delete. `identity` is what each of them shares with a kept row."""
        step: Document = {"step": "delete"} | ({"table": [table.name.db, table.name.name]} if table else {})
        if identity:
            step |= identity.as_options()
        self._save(
            step | _links(references), rows, count, {col.name: col.native for col in (table or self.plan.target).schema}
        )

    def edit(
        self, table: Table, rows: Expr, count: int, changed: Sequence[Column], references: Sequence[ForeignKey] = ()
    ) -> None:
        """Update the marked rows of a table, keeping their old values and enough to find them again."""
        editor = editor_of(table)
        primary = table.schema.pick(table.database.primary_key(table.name), "its primary key")
        known_by = dict.fromkeys([*(primary or editor.settable), *changed])
        natives = {col.name: col.native for col in known_by}
        step = {
            "step": "update",
            "table": [table.name.db, table.name.name],
            "known_by": list(natives),
            "changed": [col.name for col in changed],
            **_links(references),
        }
        self._save(step, rows, count, natives | {new_name(index): col.native for index, col in enumerate(changed)})
        self.plan.changes.rows.append(editor.update(rows, count, changed))

    def note_merges(self, moves: Expr, key: Sequence[Column]) -> None:
        """Save which key each dropped row's key was merged into, from `successions`, so that `erase` finds both."""
        if not self._backup:
            return
        olds = {col.name: column(f"old_{index}") for index, col in enumerate(key)}
        news = {new_name(index): column(f"new_{index}") for index in range(len(key))}
        values = olds | news
        stays = all_equal(zip(olds.values(), news.values(), strict=True))
        pairs = self.plan.materialize(select(values, moves, sql("$stays IS NOT TRUE", stays=stays)), "merges")
        counts = [sql("count(*)"), *(call("count", column(name)) for name in values)]
        count, *known = self.plan.engine.one(select(counts, pairs))
        if 0 < count == min(known):  # a NULL key cannot be followed
            natives = dict(zip(values, [col.native for col in key] * 2, strict=True))
            self._save({"step": "merge", "changed": [*olds]}, pairs, count, natives)

    def note_index(self, name: str) -> None:
        self._steps.append({"step": "index", "name": name})

    def record(self, command: str, *, finished: bool = True) -> int | None:
        """Record the run if it has changed anything. Returns its number if it can be undone."""
        if not self._steps:
            return None
        can_undo = all(step["step"] == "index" or "aside" in step for step in self._steps)
        status = "unfinished" if not finished else "undoable" if can_undo else "no backup"
        self.plan.record(command, self.counts, status=status, steps=self._steps)
        return self.plan.run if can_undo else None

    def _save(self, step: Document, rows: Expr, count: int, natives: Mapping[str, str]) -> None:
        if self._backup:
            side = self.plan.target.side(f"aside_{self.plan.run}_{len(self._steps) + 1}")
            self.plan.create(side, natives, private=True)
            self.plan.changes.rows.append(Insert(side.name, list(natives), select(map(column, natives), rows), count))
            step = step | {"aside": side.name.name}
        self._steps.append(step)


def _links(references: Sequence[ForeignKey]) -> Document:
    """How a child's rows refer to the target's, which lets `erase` find them."""
    return {"references": [[key.columns, key.referred] for key in references]} if references else {}


def backup_tables(run: Document) -> list[str]:
    steps = run.get("steps", ()) if run.get("status") in (*RESTORABLE, "no backup") else ()
    return [step["aside"] for step in steps if "aside" in step]
