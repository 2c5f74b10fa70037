"""`dedupe --view`: the kept rows as a view beside their table."""

from contextlib import nullcontext
from dataclasses import replace

from onerow.backends.plan import Plan, writes
from onerow.backends.session import Session
from onerow.backends.table import Table
from onerow.commands.dedupe.outcome import Outcome, by_value, kept_query, reported
from onerow.commands.dedupe.outputs import Outputs
from onerow.commands.dedupe.request import DedupeOptions, DedupeResult
from onerow.core.errors import InputError
from onerow.incremental.undo.targets import stored_table
from onerow.io.sources import open_source
from onerow.rules.classify import Rule
from onerow.sqlgen.changes import CreateView, DropView
from onerow.sqlgen.schema import Kind
from onerow.sqlgen.trees import Expr

_VIEW = "view"  # the kind of state document that says which views are onerow's own


def create_view(place: object, session: Session, options: DedupeOptions) -> DedupeResult:
    table = stored_table(place, session, write=writes(options))
    if table is None:
        raise InputError("--view needs a table as its source, such as wh.duckdb::orders. For files, use -o.")
    if not table.database.capabilities.views:
        raise InputError(f"{table.label}: there is no catalog to hold a view. Use -o or --in-place.")
    source, view = open_source(place, session), _view_beside(table, options["view"])
    outputs = Outputs(source, options)
    outcome = by_value(source, options, source.rows(), source.engine.materialize)
    result = reported(outcome, options)
    result.view = view.label
    outputs.name_in(result)
    query = view_query(outcome, options)
    if result.dry_run:
        plan = _planned(table, view, query, options)
        result.statements = plan.text() if options.get("sql") else []
        return result
    with table.engine.transaction() if table.engine.dialect.transactional_ddl else nullcontext():
        table.database.lock(view.stored)
        _planned(table.again(), view.again(), query, options).commit()
    outputs.write(outcome)
    return result


def view_query(outcome: Outcome, options: DedupeOptions) -> Expr:
    # Rows yet to come may have blank keys.
    return kept_query(replace(outcome, rule=_prunable(outcome)), options, outcome.source.rows(), blanks=True)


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
    if view.exists and list(view.schema) != table.engine.describe(query)[: len(view.schema)]:
        plan.changes.after.append(DropView(view.name))
    plan.changes.after.append(CreateView(view.name, query))
    plan.state.put(_VIEW, {"run": plan.run}, view.name.name)
    plan.record("view", {}, view=view.name.name)
    return plan


def _prunable(outcome: Outcome) -> Rule:
    """An engine moves a filter below a window only for columns that stand bare in its PARTITION BY."""
    rule, identity = outcome.rule, outcome.rule.identity
    if rule.window or identity.blank_keys == "merge" or identity.normalize:
        return rule
    bare = [part.ref for part in identity.columns if part.kind is Kind.TEXT]
    return replace(rule, within=(*bare,))
