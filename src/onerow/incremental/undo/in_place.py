"""Undoing an in-place run of a table, from the steps in its `UndoLog`."""

from collections import Counter
from typing import Any

from sqlglot import exp

from onerow.backends.plan import Plan
from onerow.backends.state import Document
from onerow.backends.table import Table
from onerow.core.errors import InputError, counted, listed, shown
from onerow.incremental.undo.log import editor_of
from onerow.incremental.undo.targets import table_beside
from onerow.io.tables import table_source
from onerow.ranking.evidence import key_text
from onerow.rules.identity import Identity
from onerow.rules.relations import select
from onerow.sqlgen.changes import DropIndex, Insert
from onerow.sqlgen.trees import Expr, alias, all_of, cast, column, sql

SAMPLES = 3


def reverse_in_place(plan: Plan, run: Document) -> Counter[str]:
    """Plan the reverse of each step, last first. The result is exact, or the undo is refused."""
    counts = Counter[str]()
    touched: list[exp.Table] = []
    for step in reversed(run["steps"]):
        if step["step"] == "index":
            plan.changes.before.append(DropIndex(plan.target.name, step["name"]))
        if step["step"] in ("index", "merge"):
            continue
        table = table_beside(plan.target, step["table"]) if "table" in step else plan.target
        saved = backup_table(plan, run["run"], step.get("aside"), table)
        require_fitting(table, saved, step.get("known_by", saved.schema.names))
        if step["step"] == "delete":
            counts["restored"] += _restore(plan, table, saved, step)
        else:
            counts["reverted"] += _revert(plan, table, saved, step, is_current=table.name not in touched)
        touched.append(table.name)
    return counts


def backup_table(plan: Plan, run: int, name: str | None, changed: Table) -> Table:
    """A run's backup of the `changed` table, once it is seen that both are still what that run left."""
    saved = plan.target.sibling(name) if name else None
    if saved is None or not saved.exists or not changed.exists:
        raise InputError(
            f"{plan.target.label}: run {run} cannot be undone: its backup, or a table that it changed, "
            "is gone. Restore that from a backup of your own."
        )
    if not plan.state.describes(run):
        raise refusal(plan.target, saved, "the table was emptied, replaced or rewritten after that run")
    return saved


def recorded_identity(table: Table, record: Document) -> Identity:
    """By the key in a step, or in a target's remembered options."""
    options: Any = {name: record[name] for name in ("key", "normalize", "blank_values") if name in record}
    return Identity.of(table_source(table), options)


def refusal(table: Table, saved: Table, evidence: str) -> InputError:
    return InputError(
        f"{table.label}: {evidence}, so nothing was undone. Reverse that change and retry, or take the rows that "
        f"you need from the backup table {saved.name.name}."
    )


def require_fitting(table: Table, saved: Table, names: list[str]) -> None:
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
                raise refusal(table, saved, f"its column {old.name!r} is now {now}, which cannot hold {shown(value)}")


def _restore(plan: Plan, target: Table, saved: Table, step: Document) -> int:
    values = {
        col.name: col.ref if col in saved.schema.columns else cast(col.ref, col.native)
        for col in target.schema
        if col.name in saved.schema.names
    }
    rows = select(values, saved.name)
    count = plan.engine.count(saved.name)
    if "key" in step and (keys := _keys_without_a_row(target, rows, count, step)):
        raise refusal(target, saved, f"the rows that it kept for {keys} were deleted or changed after that run")
    names = [col.name for col in editor_of(target).settable if col.name in values]
    plan.changes.rows.append(Insert(target.name, names, select(map(column, names), rows), count, restores=True))
    return count


def _keys_without_a_row(target: Table, removed: Expr, count: int, step: Document) -> str:
    """Samples of the removed rows' keys that are no longer in the table. Undo must not bring those back."""
    dialect, identity = target.engine.dialect, recorded_identity(target, step)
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
        key=[dialect.text(part.typed(column(part.name, "b"))) for part in identity.key[:SAMPLES]],
        removed=removed,
        blank=identity.is_blank("b"),
        present=sql(template, table=target.name, keys=keys, same=is_listed("t")),
        same=is_listed("b"),
        most=SAMPLES + 1,
    )
    with target.engine.uncached(count):
        return listed(sorted({key_text(key) for key in target.engine.fetch(query)}), SAMPLES)


def _revert(plan: Plan, table: Table, saved: Table, step: Document, *, is_current: bool) -> int:
    """`is_current` says that no earlier statement of the plan changes the table, so its rows can be counted now."""
    editor, count = editor_of(table), plan.engine.count(saved.name)
    known_by, changed = (table.schema.pick(step[part], "undo") for part in ("known_by", "changed"))
    rows = editor.edited(saved.name, known_by, changed)
    if is_current and (missing := count - plan.engine.count(rows)):
        evidence = f"{listed(step['changed'])} changed again in {counted(missing, 'row')} after that run"
        raise refusal(table, saved, evidence)
    plan.changes.rows.append(editor.update(rows, count, changed))
    return count
