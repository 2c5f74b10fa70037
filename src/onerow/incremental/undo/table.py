"""Listing, undoing and purging the runs of a table."""

from sqlglot import exp

from onerow.backends.plan import Plan, planning
from onerow.backends.state import RUN, Document, State
from onerow.backends.table import Table
from onerow.core.errors import InputError, counted, listed, shown
from onerow.incremental.undo.log import backup_tables, close, editor_of
from onerow.incremental.undo.runs import Run, run_to_undo
from onerow.incremental.undo.targets import table_beside
from onerow.io.tables import table_source
from onerow.ranking.evidence import key_text
from onerow.rules.identity import Identity, IdentityOptions
from onerow.rules.relations import select
from onerow.sqlgen.changes import DropIndex, Insert
from onerow.sqlgen.trees import Expr, alias, all_of, cast, column, sql

_SAMPLES = 3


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
                _reverse(plan, document)  # all of it, so that any refusal comes before the index is dropped
                plan.changes.rows.clear()

    def purge(self) -> list[int]:
        with planning(self._table, write=self._write) as plan:
            with_backups = [run for run in plan.state.runs() if backup_tables(run)]
            for run in with_backups:
                close(plan, run, "purged")
            if with_backups:
                plan.record("purge", {"runs": len(with_backups)})
                self.statements = [] if self._write else plan.text()
        return [run["run"] for run in with_backups]


def _runs(state: State) -> list[Run]:
    return [Run.of(run, backup_tables(run)) for run in state.runs()]


def _reverse(plan: Plan, run: Document) -> None:
    """Plan the reverse of each step, last first. The result is exact, or the undo is refused."""
    touched: list[exp.Table] = []
    for step in reversed(run["steps"]):
        if step["step"] == "index":
            plan.changes.before.append(DropIndex(plan.target.name, step["name"]))
            continue
        table = table_beside(plan.target, step["table"]) if "table" in step else plan.target
        saved = plan.target.sibling(step["aside"]) if "aside" in step else None
        if saved is None or not saved.exists or not table.exists:
            raise InputError(
                f"{plan.target.label}: run {run['run']} cannot be undone: its backup, or a table that it changed, "
                "is gone. Restore that from a backup of your own."
            )
        if not plan.state.describes(run["run"]):
            raise _refusal(plan.target, saved, "the table was emptied, replaced or rewritten after that run")
        _require_fitting(table, saved, step.get("known_by", saved.schema.names))
        if step["step"] == "delete":
            _restore(plan, table, saved, step)
        else:
            _revert(plan, table, saved, step, is_current=table.name not in touched)
        touched.append(table.name)


def _refusal(table: Table, saved: Table, evidence: str) -> InputError:
    return InputError(
        f"{table.label}: {evidence}, so nothing was undone. Reverse that change and retry, or take the rows that "
        f"you need from the backup table {saved.name.name}."
    )


def _require_fitting(table: Table, saved: Table, names: list[str]) -> None:
    """Each saved value must go back into its column unchanged."""
    dialect = table.engine.dialect
    for old in saved.schema.pick(names, "undo"):
        if old.name not in table.schema.names:
            raise InputError(
                f"{table.label}: its column {old.name!r} is gone since that run. Add it, or rename it back."
            )
        if (now := table.schema.find(old.name, "undo").native) != old.native:
            values = (dialect.comparable(value, old) for value in (old.ref, cast(cast(old.ref, now), old.native)))
            template = "SELECT $value FROM $saved AS s WHERE NOT $same LIMIT 1"
            query = sql(template, value=dialect.text(old.ref), saved=saved.name, same=dialect.same(*values))
            for (value,) in table.engine.fetch(query):
                raise _refusal(table, saved, f"its column {old.name!r} is now {now}, which cannot hold {shown(value)}")


def _restore(plan: Plan, target: Table, saved: Table, step: Document) -> None:
    values = {
        col.name: col.ref if col in saved.schema.columns else cast(col.ref, col.native)
        for col in target.schema
        if col.name in saved.schema.names
    }
    rows = select(values, saved.name)
    count = plan.engine.count(saved.name)
    if "key" in step and (keys := _keys_without_a_row(target, rows, count, step)):
        raise _refusal(target, saved, f"the rows that it kept for {keys} were deleted or changed after that run")
    names = [col.name for col in editor_of(target).settable if col.name in values]
    plan.changes.rows.append(Insert(target.name, names, select(map(column, names), rows), count, restores=True))


def _keys_without_a_row(target: Table, removed: Expr, count: int, step: Document) -> str:
    """Samples of the removed rows' keys that are no longer in the table. Undo must not bring those back."""
    options: IdentityOptions = {
        "key": step["key"],
        "normalize": step["normalize"],
        "blank_values": step["blank_values"],
    }
    dialect, identity = target.engine.dialect, Identity.of(table_source(target), options)
    parts = [f"part_{place}" for place in range(len(identity.columns))]

    def is_listed(side: str) -> Expr:
        pairs = zip(identity.key_parts(side), parts, strict=True)
        return all_of(dialect.joins(value, column(part, "k"), nulls=len(parts) > 1) for value, part in pairs)

    # The join comes first, so that the engine holds the removed keys in memory, and not all of the table's.
    template = "SELECT DISTINCT $parts FROM $removed AS b"
    keys = sql(template, parts=[*map(alias, identity.key_parts("b"), parts)], removed=removed)
    template = "SELECT k.* FROM $table AS t JOIN $keys AS k ON $same"
    query = sql(
        """SELECT $key FROM $removed AS b
           WHERE NOT $blank AND NOT EXISTS (SELECT 1 FROM $present AS k WHERE $same) LIMIT $most""",
        key=[dialect.text(column(name, "b")) for name in step["key"][:_SAMPLES]],
        removed=removed,
        blank=identity.is_blank("b"),
        present=sql(template, table=target.name, keys=keys, same=is_listed("t")),
        same=is_listed("b"),
        most=_SAMPLES + 1,
    )
    with target.engine.uncached(count):
        return listed(sorted({key_text(key) for key in target.engine.fetch(query)}), _SAMPLES)


def _revert(plan: Plan, table: Table, saved: Table, step: Document, *, is_current: bool) -> None:
    """`is_current` says that no earlier statement of the plan changes the table, so its rows can be counted now."""
    editor, count = editor_of(table), plan.engine.count(saved.name)
    known_by, changed = (table.schema.pick(step[part], "undo") for part in ("known_by", "changed"))
    rows = editor.edited(saved.name, known_by, changed)
    if is_current and (missing := count - plan.engine.count(rows)):
        evidence = f"{listed(step['changed'])} changed again in {counted(missing, 'row')} after that run"
        raise _refusal(table, saved, evidence)
    plan.changes.rows.append(editor.update(rows, count, changed))
