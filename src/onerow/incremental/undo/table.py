"""Listing, undoing and purging the runs of a table."""

from collections import Counter

from onerow.backends.plan import Plan, planning
from onerow.backends.state import BACKUP, RUN, Document, State
from onerow.backends.table import Table
from onerow.incremental.undo.backup import backup_names, drop_backup
from onerow.incremental.undo.in_place import reverse_in_place
from onerow.incremental.undo.log import backup_tables
from onerow.incremental.undo.reversal import reverse_load
from onerow.incremental.undo.runs import Run, run_to_undo
from onerow.sqlgen.changes import DropTable


class TableHistory:
    def __init__(self, table: Table, *, write: bool) -> None:
        self._table, self._write = table, write
        self.label = table.label
        self.statements: list[str] = []  # of what was planned and not written

    def runs(self) -> list[Run]:
        return _runs(State(self._table))

    def undo(self, number: int | None) -> tuple[Run, Counter[str]]:
        """Returns the run as it was before, and what undoing it did."""
        if self._write and self._table.database.capabilities.constraints_lag:
            self._drop_index_first(number)
        with planning(self._table, write=self._write) as plan:
            run = run_to_undo(_runs(plan.state), number, self.label)
            if run.status == "undone":
                return run, Counter()
            document = plan.state.get(RUN, str(run.run))
            counts = reverse_in_place(plan, document) if "steps" in document else reverse_load(plan, run.run)
            counts["suppressed"] = document.get("erased", 0)
            close(plan, document, "undone")
            plan.record("undo", +counts, of=run.run)
            self.statements = [] if self._write else plan.text()
        return run, counts

    def _drop_index_first(self, number: int | None) -> None:
        """Until its drop is committed, the index would keep the old rows out."""
        with planning(self._table, write=True) as plan:
            run = run_to_undo(_runs(plan.state), number, self.label)
            document = plan.state.get(RUN, str(run.run))
            if run.status != "undone" and any(step["step"] == "index" for step in document.get("steps", ())):
                reverse_in_place(plan, document)  # all of it, so that any refusal comes before the index is dropped
                plan.changes.rows.clear()

    def purge(self) -> list[int]:
        with planning(self._table, write=self._write) as plan:
            with_backups = [run for run in plan.state.runs() if _backups(plan.state, run)]
            for run in with_backups:
                close(plan, run, "purged")
            if with_backups:
                plan.record("purge", {"runs": len(with_backups)})
                self.statements = [] if self._write else plan.text()
        return [run["run"] for run in with_backups]


def close(plan: Plan, run: Document, status: str) -> None:
    """Drop a run's backups, and give it its final status."""
    plan.changes.after += [DropTable(plan.target.beside(name)) for name in backup_tables(run)]
    if "steps" not in run:
        drop_backup(plan, run["run"])
    plan.state.put(RUN, run | {"status": status}, str(run["run"]))


def _backups(state: State, run: Document) -> list[str]:
    return backup_tables(run) + backup_names(state.get(BACKUP, str(run["run"])))


def _runs(state: State) -> list[Run]:
    def with_status(run: Document) -> Document:
        has_expired = run.get("status") == "undoable" and not ("steps" in run or state.get(BACKUP, str(run["run"])))
        return run | {"status": "expired"} if has_expired else run

    return [Run.from_document(with_status(run), _backups(state, run)) for run in state.runs()]
