"""Keep one row of each identity."""

from typing import Unpack

from onerow.backends.session import Session
from onerow.commands.dedupe.outcome import Outcome, by_position, by_value, kept_query, merged, reported
from onerow.commands.dedupe.outputs import Outputs
from onerow.commands.dedupe.request import DedupeOptions as DedupeOptions
from onerow.commands.dedupe.request import DedupeResult as DedupeResult
from onerow.commands.dedupe.request import require_coherent
from onerow.core.options import validated
from onerow.io.sources import Source, open_source
from onerow.sqlgen.trees import Expr, sql


def dedupe(source: object, /, **options: Unpack[DedupeOptions]) -> DedupeResult:
    """Keep one row of each key, or one copy of each row.

    Example:
        onerow dedupe orders.csv --key order_id --order-by updated_at -o clean.csv
        onerow dedupe wh.duckdb::orders --key order_id --order-by updated_at --in-place
    """
    options = validated(options, DedupeOptions)
    require_coherent(options)
    with Session(options) as session:
        if options.get("in_place"):
            return _in_place(source, session, options)
        if "view" in options:
            from onerow.commands.dedupe.view import create_view

            return create_view(source, session, options)
        opened = open_source(source, session, stream=True, lazy=True)
        return opened.streamed(lambda: _copy(opened, options))


def _in_place(place: object, session: Session, options: DedupeOptions) -> DedupeResult:
    from onerow.backends.plan import writes
    from onerow.incremental.undo.targets import stored_table

    if table := stored_table(place, session, write=writes(options)):
        from onerow.commands.dedupe.in_place.table import dedupe_table

        return dedupe_table(place, table, options)
    from onerow.commands.dedupe.in_place.folder import dedupe_files

    return dedupe_files(place, session, options)


def _copy(source: Source, options: DedupeOptions) -> DedupeResult:
    outputs = Outputs(source, options)
    outcome = None
    if source.engine.is_cluster:
        from onerow.ranking.cluster.one_pass import by_ranked_copy, in_one_pass
        from onerow.ranking.cluster.survey import without_shuffle

        if not (outcome := without_shuffle(source, options)) and (written := in_one_pass(source, options)):
            return written
        if source.is_frame or _is_live(source, options):
            outcome = by_ranked_copy(source, options)
    if source.ordered:
        outcome = by_position(source, options)
    elif not outcome:
        outcome = by_value(source, options, _steady_rows(source, options), source.engine.materialize)
    result, kept = reported(outcome, options), merged(outcome, options)
    outputs.name_in(result)
    if options.get("sql"):
        result.statements = [_statement(outcome, options)]
    elif not result.dry_run:
        outputs.write(outcome, kept)
        result.data = None if result.output else kept.data()
    return result


def _is_live(source: Source, options: DedupeOptions) -> bool:
    """Whether it is a table that others could change under a run that gives rows."""
    return bool(source.table and source.table.may_change and not options.get("dry_run"))


def _steady_rows(source: Source, options: DedupeOptions) -> Expr:
    """The input, copied first if it could change between two readings of it."""
    source.materialize()
    if _is_live(source, options):
        return source.engine.materialize(sql("SELECT * FROM $rows AS r", rows=source.rows()))
    return source.rows()


def _statement(outcome: Outcome, options: DedupeOptions) -> str:
    source = outcome.source
    query = kept_query(outcome, options, source.standalone_rows(), blanks=outcome.blanks)
    return source.engine.dialect.render(query, pretty=True)
