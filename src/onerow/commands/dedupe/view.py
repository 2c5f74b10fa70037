"""`dedupe --view`: the kept rows as a view beside their table."""

from contextlib import nullcontext

from onerow.backends.plan import Plan
from onerow.backends.session import Session
from onerow.backends.table import Table
from onerow.commands.dedupe.merging import merge_of
from onerow.commands.dedupe.outputs import Outputs
from onerow.commands.dedupe.request import DedupeOptions, DedupeResult
from onerow.commands.dedupe.summary import reported
from onerow.core.errors import InputError
from onerow.core.options import writes
from onerow.incremental.undo.targets import stored_table
from onerow.io.sources import open_source
from onerow.ranking.strategy import rank
from onerow.rules.survivorship import kept_columns
from onerow.sqlgen.changes import CreateView, DropView
from onerow.sqlgen.trees import Expr

_VIEW = "view"  # the kind of state document that says which views are onerow's own


def create_view(place: object, session: Session, options: DedupeOptions) -> DedupeResult:
    table = stored_table(place, session, write=writes(options))
    if table is None:
        raise InputError("--view needs a table as its source, such as wh.duckdb::orders. For files, use -o.")
    if not table.database.capabilities.views:
        raise InputError(f"{table.label}: there is no catalog to hold a view. Use -o or --in-place.")
    source, view = open_source(place, session), _view_beside(table, options["view"])
    outputs, columns = Outputs(source, options), kept_columns(source.schema, options.get("drop"))
    ranking = rank(source, options, rows_needed=False)
    result = reported(ranking, options)
    result.view = view.label
    outputs.name_in(result)
    query = merge_of(ranking, options).view_query(source.standalone_rows(), columns)
    if result.dry_run:
        plan = _planned(table, view, query, options)
        result.statements = plan.text() if options.get("sql") else []
        return result
    with table.engine.transaction() if table.engine.dialect.transactional_ddl else nullcontext():
        table.database.lock(view.stored)
        _planned(table.again(), view.again(), query, options).commit()
    outputs.write(ranking)
    return result


def _view_beside(table: Table, name: str) -> Table:
    view = table.sibling(name.removeprefix(f"{table.name.db}."))
    if not view.name.name or view.is_same(table) or view.stored.kind == "table":
        raise InputError(f"--view {name!r}: that name is empty, or is the source's or a table's. Give another.")
    table.engine.dialect.require_short_names([view.name.name])
    return view


def _planned(table: Table, view: Table, query: Expr, options: DedupeOptions) -> Plan:
    plan = Plan(table)
    if view.exists and not (options.get("overwrite") or plan.state.get(_VIEW, view.name.name)):
        raise InputError(f"{view.label}: the view exists. Pass --overwrite to replace it.")
    # Replacing a view keeps its grants, but PostgreSQL allows that only while its columns stay.
    columns = table.engine.describe(query) if view.exists else []
    if list(view.schema) != (columns[: len(view.schema)] if table.engine.dialect.extends_views else columns):
        plan.changes.after.append(DropView(view.name))
    plan.changes.after.append(CreateView(view.name, query))
    plan.state.put(_VIEW, {"run": plan.run}, view.name.name)
    plan.record("view", {}, view=view.name.name)
    return plan
