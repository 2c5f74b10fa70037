"""The replace mode, in which the table becomes the batch, and the checks that replace-window shares with it."""

from onerow.commands.load.rejects import refuse_lost_rows
from onerow.core import shell
from onerow.core.errors import InputError, listed
from onerow.incremental.batch_load import BatchLoad, Counts
from onerow.rules.relations import select
from onerow.sqlgen.changes import Delete
from onerow.sqlgen.trees import Expr, call, column


def replace_all(load: BatchLoad) -> Counts:
    plan, rows, stored = load.plan, load.batch.rows, load.batch.stored(load.target)
    inserted, replaced = plan.engine.count(rows), plan.engine.count(stored)
    load.guard_shrinking(replaced, inserted)
    if replaced:
        refuse_lost_rows(load, stored, rows)
        refuse_if_referenced(load)
        plan.changes.rows.append(Delete(plan.target.name, expected=replaced))
    if inserted:
        refuse_missing_columns(load, stored, rows)
    load.batch.insert(load.values, rows, inserted)
    plan.changes.rows += [Delete(plan.target.side(role).name) for role in sorted(load.settings.side_tables)]
    return Counts(rows_in=inserted, inserted=inserted, replaced=replaced)


def refuse_if_referenced(load: BatchLoad) -> None:
    target = load.target
    if target.database.is_referenced(target.name):
        raise InputError(
            f"{target.label}: a foreign key refers to it, so replacing rows could delete or orphan rows of another "
            "table. Use --mode upsert, which updates rows where they are."
        )


def refuse_missing_columns(load: BatchLoad, replaced: Expr, inserted: Expr) -> None:
    """Refuse a batch that lacks a column with stored values, which is how a renamed header looks."""
    target, batch, facts = load.target, load.batch, load.settings.facts
    if not target.exists:
        return

    def filled(rows: Expr, names: list[str]) -> dict[str, int]:
        query = select([call("count", column(name)) for name in names], rows)
        return dict(zip(names, target.engine.one(query), strict=True)) if names else {}

    absent = [name for name in target.schema.names if name not in load.values]
    generated = target.database.generated_columns(target.name) if absent else ()
    absent = [name for name in absent if name not in generated]
    allowed_before, facts["missing"] = facts.get("missing", []), absent
    if load.settings.options.get("allow_missing_columns"):
        return
    # A column that was allowed to go, or that only some files lack, matters only where its values would be lost.
    newly_absent = [name for name in absent if name not in allowed_before]
    lost = [name for name, count in filled(batch.stored(target), newly_absent).items() if count]
    before = filled(replaced, [*(name for name in absent if name in allowed_before), *load.partial])
    after = filled(inserted, load.partial)
    if lost := lost + [name for name, count in before.items() if count > after.get(name, 0)]:
        added = f" New in it: {listed(batch.added_columns)}." if batch.added_columns else ""
        raise InputError(
            f"{batch.source.label}: the batch, or one of its files, lacks {listed(lost)}, which {target.label} has "
            f"values for.{added} If a header changed, pass {_renaming(batch.added_columns, lost)}. Or pass "
            "--allow-missing-columns to store NULL there, or the column's default."
        )


def _renaming(added: list[str], lost: list[str]) -> str:
    is_clear = len(added) == len(lost) == 1
    return shell.option("rename", f"{added[0]}={lost[0]}" if is_clear else "NEW HEADER=stored column")
