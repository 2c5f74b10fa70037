"""A history (SCD2) table: versions of each key, with a view of the current ones beside it."""

from collections.abc import Sequence
from datetime import UTC, date, datetime

from sqlglot import exp

from onerow.backends.state import SETTINGS
from onerow.backends.table import Table
from onerow.core.errors import InputError
from onerow.incremental.staging import Batch
from onerow.rules.timeline import HISTORY_COLUMNS, is_current
from onerow.sqlgen.changes import CreateIndex, CreateView, DropView
from onerow.sqlgen.schema import Column, Schema
from onerow.sqlgen.trees import Expr, column, sql


def source_columns(schema: Schema) -> Schema:
    return schema.without(col for col in schema if col.name in HISTORY_COLUMNS)


def define_history(batch: Batch) -> None:
    """Create or evolve the table and its view. The batch's staging must add HISTORY_COLUMNS."""
    plan, target = batch.plan, batch.plan.target
    if target.exists and not plan.state.get(SETTINGS):
        raise InputError(f"{target.label}: onerow did not make this table as a history. Name a new table.")
    if target.exists and (gone := [name for name in HISTORY_COLUMNS if name not in target.schema.names]):
        raise InputError(
            f"{target.label}: its column {gone[0]} was renamed or dropped. Restore it, or name a new table."
        )
    if not target.database.capabilities.views:
        batch.define(target)
        return
    view = view_of(target)
    plan.engine.dialect.require_short_names([view.name.name])
    if view.stored.kind == "table" or (view.exists and not (target.exists or plan.state.revision)):
        raise InputError(f"{view.label} exists, and a history needs that name for its view. Name another target.")
    if batch.retyped:  # PostgreSQL cannot change a column under a view
        plan.changes.before.append(DropView(view.name))
    elif batch.added_columns and view.exists and not plan.engine.dialect.extends_views:
        plan.changes.before.append(DropView(view.name))
        target.session.warn(f"{view.label} is made anew for its new columns. Grant access to it again.")
    batch.define(target)
    if not target.exists:
        plan.changes.after.append(CreateIndex(target.name, target.side_name("current"), batch.key, is_current()))
    has_new_shape = batch.retyped or batch.added_columns or not (target.exists and view.exists)
    if has_new_shape or target.database.view_bypasses_policies(view.name):
        plan.changes.after.append(current_view(view.name, target.name, batch.schema))


def view_of(history: Table) -> Table:
    return history.sibling(f"{history.name.name}_current")


def current_view(view: exp.Table, history: exp.Table, schema: Schema) -> CreateView:
    template = "SELECT $columns FROM $table WHERE $current"
    return CreateView(view, sql(template, columns=source_columns(schema).refs, table=history, current=is_current()))


def insert_versions(batch: Batch, columns: Sequence[Column], versions: Expr, count: int) -> None:
    names = [*(col.name for col in columns), *HISTORY_COLUMNS]
    batch.insert({name: column(name) for name in names}, versions, count)


def utc(time: str | date, option: str) -> datetime:
    """A time as a naive UTC datetime. One with no zone is taken to be in UTC, and a day begins at its midnight."""
    try:
        moment = datetime.fromisoformat(str(time).strip())
        return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        raise InputError(f"{option} cannot be {time!r}. Write it as 2026-01-31 or 2026-01-31T09:30:00+01:00.") from None
