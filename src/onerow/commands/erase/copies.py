"""Every table in which onerow keeps values of a target's rows."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from sqlglot import exp

from onerow.backends.plan import Plan
from onerow.backends.state import BACKUP, RUN, SETTINGS, Document
from onerow.backends.table import Table
from onerow.commands.erase.request import columns_in
from onerow.incremental.undo.backup import STEP
from onerow.incremental.undo.log import backup_tables
from onerow.incremental.undo.targets import table_beside
from onerow.rules.relations import named, select
from onerow.sqlgen.schema import Column, Schema
from onerow.sqlgen.trees import HELPER_PREFIX, Expr, cast, column, sql


@dataclass(frozen=True)
class Copy:
    table: Table
    schema: Schema  # the target's
    is_whole: Expr  # whether a row is a whole row of the target; others have only some of its values
    run: Document = field(default_factory=dict)  # whose backup it is
    step: Document = field(default_factory=dict)  # of an in-place run
    saved: Document = field(default_factory=dict)  # what a load's backup of the target says of it
    is_child: bool = False  # it holds rows of a table that refers to the target
    references: Sequence[Sequence[list[str]]] = ()  # pairs of that table's columns and the target's

    def has(self, columns: Iterable[Column]) -> bool:
        return not self.is_child and all(col.name in self.table.schema.names for col in columns)

    def value(self, name: str, side: str | None = None) -> Expr:
        """One of the target's columns, in the type that it has there now."""
        col = self.schema.find(name, "erase")
        if name not in self.table.schema.names:
            return cast(None, col.native)
        return column(name, side) if col in self.table.schema.columns else cast(column(name, side), col.native)

    def adapted(self, condition: Expr) -> Expr:
        """A condition in which `t` is a row of the target, for `t` as a row of this table."""
        root = exp.Paren(this=condition.copy())
        for col in [col for col in columns_in(root) if col.table == "t" and col.name in self.schema.names]:
            col.replace(self.value(col.name, "t"))
        return root.this.pop()  # type: ignore[no-any-return]

    def aligned(self, rows: Expr, *conditions: Expr) -> Expr:
        """Some of this table's rows, in the target's columns."""
        return select(named({name: self.value(name) for name in self.schema.names}), rows, *conditions)


def copies_of(plan: Plan) -> list[Copy]:
    """Those that exist. The target itself comes first."""
    target, copies = plan.target, [copy for copy in _on_record(plan) if copy.table.exists]
    # Where a DROP comes after the commit, a killed run may have left a backup that is no longer on record.
    pattern = re.escape(target.side_name("")) + r"(undo|aside)_\d+_\d+"
    names = {name for name in target.database.table_names(target.name) if re.fullmatch(pattern, name)}
    left = sorted(names - {copy.table.name.name for copy in copies})
    return copies + [Copy(target.sibling(name), target.schema, exp.false()) for name in left]


def _on_record(plan: Plan) -> Iterator[Copy]:
    target, state, schema = plan.target, plan.state, plan.target.schema
    yield Copy(target, schema, exp.true())
    for role in state.get(SETTINGS).get("side_tables", ()):
        yield Copy(target.side(role), schema, exp.false())
    for run in state.runs():
        for saved in state.get(BACKUP, str(run["run"])).get("tables", ()):
            if "backup" in saved:
                is_target = saved["name"] == target.name.name
                old = [number for number, step in enumerate(saved["steps"]) if step["step"] != "insert" and is_target]
                is_whole = sql("$step IN ($old)", step=column(STEP), old=old) if old else exp.false()
                yield Copy(target.sibling(saved["backup"]), schema, is_whole, run, saved=saved if is_target else {})
        for step in _steps_with_backups(run):
            is_child = "table" in step and not table_beside(target, step["table"]).is_same(target)
            is_whole = exp.Boolean(this=step["step"] == "delete" and not is_child)
            table = target.sibling(step["aside"])
            references = _references(target, table, step) if is_child else []
            yield Copy(table, schema, is_whole, run, step, is_child=is_child, references=references)
    for step in _steps_of_parents(target):
        yield Copy(target.sibling(step["aside"]), schema, exp.Boolean(this=step["step"] == "delete"), step=step)


def _references(target: Table, backup: Table, step: Document) -> list[Sequence[list[str]]]:
    """A step of an earlier release has none, and followed only declared foreign keys."""
    keys = [key for key in target.database.foreign_keys(target.name) if list(key.child) == step["table"]]
    pairs = step.get("references", [(key.columns, key.referred) for key in keys])
    return [pair for pair in pairs if {*pair[0]} <= {*backup.schema.names} and {*pair[1]} <= {*target.schema.names}]


def _steps_with_backups(run: Document) -> list[Document]:
    return [step for step in run.get("steps", ()) if step.get("aside") in backup_tables(run)]


def _steps_of_parents(target: Table) -> Iterator[Document]:
    """When --repoint moves a table's rows, their backup is kept with the runs of the table that they refer to."""
    names = [name for name in target.database.table_names(target.name) if name.startswith(HELPER_PREFIX)]
    states = {name.rpartition("__aside_")[0] + "__state" for name in names if "__aside_" in name}
    for name in sorted(states & set(names) - {target.side_name("state")}):
        template = 'SELECT s."document" FROM $state AS s WHERE s."kind" = $run'
        for (text,) in target.engine.fetch(sql(template, state=target.beside(name), run=RUN)):
            steps = _steps_with_backups(json.loads(text))
            yield from (step for step in steps if step.get("table") == [target.name.db, target.name.name])
