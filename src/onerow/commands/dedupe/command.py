"""Keep one row of each key, or one copy of each row."""

from dataclasses import replace
from typing import Unpack

from onerow.backends.session import Session
from onerow.commands.dedupe.merging import merge_of
from onerow.commands.dedupe.outputs import Outputs
from onerow.commands.dedupe.request import MERGING, require_coherent
from onerow.commands.dedupe.request import DedupeOptions as DedupeOptions
from onerow.commands.dedupe.request import DedupeResult as DedupeResult
from onerow.commands.dedupe.summary import reported
from onerow.core.options import validated, writes
from onerow.io.rows import Rows
from onerow.io.sources import Source, open_source
from onerow.ranking.result import Ranking
from onerow.ranking.strategy import rank
from onerow.rules.combining import Sum
from onerow.rules.survivorship import Merge, kept_columns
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
        opened = open_source(source, session, stream=True, lazy=True, keeps_index=True)
        return opened.streamed(lambda: _copy(opened, options))


def _in_place(place: object, session: Session, options: DedupeOptions) -> DedupeResult:
    from onerow.incremental.undo.targets import stored_table

    if table := stored_table(place, session, write=writes(options)):
        from onerow.commands.dedupe.in_place.table import dedupe_table

        return dedupe_table(place, table, options)
    from onerow.commands.dedupe.in_place.folder import dedupe_files

    return dedupe_files(place, session, options)


def _copy(source: Source, options: DedupeOptions) -> DedupeResult:
    outputs, columns = Outputs(source, options), kept_columns(source.schema, options.get("drop"))
    if "engine" in options:
        from onerow.commands.dedupe.cluster import write_in_one_pass

        if written := write_in_one_pass(source, options, outputs, columns):
            return written
    merges = bool(options.keys() & MERGING)
    if merges or "map" in options:  # these query the rows again
        source.materialize()
    ranking = rank(source, options, rows_needed=writes(options))
    result, merge = reported(ranking, options), merge_of(ranking, options)
    outputs.name_in(result)
    if options.get("sql"):
        query = merge.query(source.standalone_rows(), columns, blanks=ranking.blanks, ordered=source.ordered)
        result.statements = [source.dialect.render(query, pretty=True)]
    elif not result.dry_run:
        kept = replace(ranking.kept, schema=columns)
        kept = _merged(kept, merge, ranking) if merges else kept
        outputs.write(ranking, kept)
        if not result.output:
            result.data = kept.data()
    return result


def _merged(kept: Rows, merge: Merge, ranking: Ranking) -> Rows:
    """The kept rows after --fill, --combine and --collect."""
    source = kept.source

    def query(how: Merge) -> Expr:
        return how.query(source.rows(), kept.schema, blanks=ranking.blanks, ordered=source.ordered)

    rows = Rows(source, merge.schema(kept.schema), query(merge), key=kept.key)
    if any(isinstance(combined, Sum) and combined.column.untyped for combined in merge.combine):
        # A typed destination infers its types from the source's rows, and a sum may need a wider one.
        summed = source.filtered(sql("TRUE"))
        totals = replace(merge, collect=()).query(source.rows(), source.schema, blanks=ranking.blanks, ordered=False)
        summed.read_from(totals)
        rows = replace(rows, source=summed)
    if not (source.frame and kept.mask):
        return rows
    # Another row's value is copied within the caller's frame, so that it keeps its type.
    donated = tuple(col.name for col in merge.taken if col.name not in source.retyped)
    changed, donors = [col.name for col in merge.columns], query(replace(merge, as_positions=donated))
    return replace(rows, mask=kept.mask, changed=changed, donated=donated, donors=donors)
