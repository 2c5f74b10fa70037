"""Listing, undoing and purging the runs of a table."""

from sqlglot import exp

from onerow.backends.plan import Plan, planning
from onerow.backends.state import RUN, Document, State
from onerow.backends.table import Table
from onerow.core.errors import InputError, counted
from onerow.incremental.undo.log import backup_tables, close, editor_of
from onerow.incremental.undo.runs import Run, run_to_undo
from onerow.incremental.undo.targets import table_beside
from onerow.sqlgen.changes import DropIndex, Insert
from onerow.sqlgen.trees import column, sql


class TableHistory:
    def __init__(self, table: Table, *, write: bool) -> None:
        self._table, self._write = table, write
        self.label = table.label
        self.statements: list[str] = []  # of what was planned and not written

    def runs(self) -> list[Run]:
        return _runs(State(self._table))

    def undo(self, number: int | None) -> Run:
        """Returns the run as it was before."""
        if self._write and self._table.database.capabilities.constraints_lag:
            self._drop_index_first(number)
        with planning(self._table, write=self._write) as plan:
            run = run_to_undo(_runs(plan.state), number, self.label)
            if run.status != "undone":
                document = plan.state.get(RUN, str(run.run))
                _reverse(plan, document)
                close(plan, document, "undone")
                plan.record("undo", {"restored": run.counts.get("removed", 0)}, of=run.run)
                self.statements = [] if self._write else plan.text()
        return run

    def _drop_index_first(self, number: int | None) -> None:
        """Until its drop is committed, the index would keep the old rows out."""
        with planning(self._table, write=True) as plan:
            run = run_to_undo(_runs(plan.state), number, self.label)
            document = plan.state.get(RUN, str(run.run))
            if run.status != "undone" and any(step["step"] == "index" for step in document["steps"]):
                _reverse(plan, document)  # whole, so that it refuses now if it is going to
                plan.changes.rows.clear()

    def purge(self) -> list[int]:
        with planning(self._table, write=self._write) as plan:
            holding = [run for run in plan.state.runs() if backup_tables(run)]
            for run in holding:
                close(plan, run, "purged")
            if holding:
                plan.record("purge", {"runs": len(holding)})
                self.statements = [] if self._write else plan.text()
        return [run["run"] for run in holding]


def _runs(state: State) -> list[Run]:
    return [Run.of(run, backup_tables(run)) for run in state.runs()]


def _reverse(plan: Plan, run: Document) -> None:
    touched: list[exp.Table] = []
    for step in reversed(run["steps"]):
        if step["step"] == "index":
            plan.changes.before.append(DropIndex(plan.target.name, step["name"]))
            continue
        table = table_beside(plan.target, step["table"]) if "table" in step else plan.target
        saved = plan.target.sibling(step["aside"]) if "aside" in step else None
        if saved is None or not saved.exists or not table.exists:
            raise InputError(
                f"{plan.target.label}: run {run['run']} cannot be undone: a table that it changed or set aside "
                "is gone. Restore that from a backup of your own."
            )
        if lost := [found for found in step.get("known_by", saved.schema.names) if found not in table.schema.names]:
            raise InputError(
                f"{table.label}: its column {lost[0]!r} is gone since that run. Add it, or rename it back."
            )
        if step["step"] == "delete":
            _restore(plan, saved)
        else:
            _revert(plan, table, saved, step, is_current=table.name not in touched)
        touched.append(table.name)


def _restore(plan: Plan, saved: Table) -> None:
    target = plan.target
    names = [col.name for col in editor_of(target).settable if col.name in saved.schema.names]
    rows = sql("SELECT $columns FROM $saved AS s", columns=[*map(column, names)], saved=saved.name)
    plan.changes.rows.append(Insert(target.name, names, rows, restores=True))


def _revert(plan: Plan, table: Table, saved: Table, step: Document, *, is_current: bool) -> None:
    """`is_current` says that no earlier statement of the plan changes the table, so its rows can be counted now."""
    editor = editor_of(table)
    known_by, changed = (table.schema.pick(step[part], "undo") for part in ("known_by", "changed"))
    rows = editor.edited(saved.name, known_by, changed)
    plan.changes.rows.append(editor.update(rows, changed))
    if is_current and (missing := plan.engine.count(saved.name) - plan.engine.count(rows)):
        table.session.warn(f"{table.label}: {counted(missing, 'row')} changed again after that run, and stayed so.")
