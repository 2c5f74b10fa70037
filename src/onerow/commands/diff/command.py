"""What was added, removed and changed between two sources."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Unpack

from onerow.backends.session import Session
from onerow.commands.diff.sides import (
    MatchOptions,
    count_blank_keys,
    on_one_engine,
    paired,
    require_same_units,
    side_of,
)
from onerow.core.errors import InputError
from onerow.core.options import OutputOptions, SourceOptions, validated, writes
from onerow.core.results import Result
from onerow.io.destinations.base import Destination, open_destination, write_all
from onerow.io.rows import Rows
from onerow.io.sources import Source, open_source
from onerow.ranking.evidence import SAMPLES
from onerow.rules import diff as ops
from onerow.sqlgen.schema import Column, Kind, Schema
from onerow.sqlgen.trees import Expr, sql


class DiffOptions(OutputOptions, MatchOptions, SourceOptions, total=False):
    pass


@dataclass(frozen=True)
class Sample:
    """A row that differs. Its values are given as text."""

    change: str
    key: dict[str, str | None]
    columns: dict[str, tuple[str | None, str | None]]  # those that changed: old, new


@dataclass(kw_only=True)
class DiffResult(Result):
    added: int
    removed: int
    changed: int
    unchanged: int
    changed_columns: dict[str, int]  # changed rows for each column that has any, the most first
    added_columns: list[str]
    removed_columns: list[str]
    rows_old: int
    rows_new: int
    repeated_old: int  # rows beyond the first of each key
    repeated_new: int
    ties: int
    blank_keys: int  # rows, on both sides
    key: list[str]
    samples: list[Sample]
    old: str
    new: str
    output: str | None = None
    dry_run: bool = False

    @property
    def exit_code(self) -> int:
        return int(any((self.added, self.removed, self.changed, self.added_columns, self.removed_columns)))


def diff(
    old: Annotated[object, "the earlier rows: a file, a folder, a quoted glob or a table"],
    new: Annotated[object, "the later rows, from any kind of source"],
    /,
    **options: Unpack[DiffOptions],
) -> DiffResult:
    """List the rows added, removed and changed, and fail if there are any.

    Example:
        onerow diff monday.csv wh.duckdb::customers --key id -o changes.csv
    """
    options = validated(options, DiffOptions)
    if all(isinstance(place, str) and place == "-" for place in (old, new)):
        raise InputError("Only one side can be standard input. Save the other to a file.")
    with Session(options) as session:
        sides = open_source(old, session), open_source(new, session)
        require_same_units(*sides)
        return _diff(*on_one_engine(*sides), options)


def _diff(old: Source, new: Source, options: DiffOptions) -> DiffResult:
    engine, pairs = new.engine, paired(old, new, options)
    output = _destination(old, new, pairs, options)
    new.session.step("Comparing")
    if not options.get("sql"):
        old.freeze()
        new.freeze()
    blank_keys = count_blank_keys(old, options) + count_blank_keys(new, options)
    before, old_counts = side_of(old, pairs, options, is_old=True, blanks=blank_keys > 0)
    after, new_counts = side_of(new, pairs, options, is_old=False, blanks=blank_keys > 0)
    query = ops.differences(before, after, pairs, blanks=blank_keys > 0)
    differing = engine.materialize(query, "differences")
    columns = engine.describe(sql("SELECT * FROM $rows", rows=differing))
    listing = ops.listing(differing, pairs, columns, engine.dialect)
    added, removed, changed, *by_column = engine.one(ops.totals(differing, pairs))
    most_first = sorted(zip(ops.marked(pairs), by_column, strict=True), key=lambda item: -item[1])
    result = DiffResult(
        added=added,
        removed=removed,
        changed=changed,
        unchanged=new_counts.rows - new_counts.repeated - added - changed,
        changed_columns={name: rows for name, rows in most_first if rows},
        added_columns=[pair.name for pair in pairs if pair.role == "one_sided" and pair.new],
        removed_columns=[pair.name for pair in pairs if pair.role == "one_sided" and pair.old],
        rows_old=old_counts.rows,
        rows_new=new_counts.rows,
        repeated_old=old_counts.repeated,
        repeated_new=new_counts.repeated,
        ties=old_counts.ties + new_counts.ties,
        blank_keys=blank_keys,
        key=[part.name for part in after.identity.key],
        samples=_samples(new, differing, pairs, columns),
        old=old.label,
        new=new.label,
        output=output.label if output else None,
        dry_run=not writes(options),
        warnings=new.session.warnings,
    )
    if options.get("sql"):
        result.statements = [engine.dialect.render(ops.listing(query, pairs, columns, engine.dialect), pretty=True)]
    if writes(options):
        schema = Schema(engine.describe(listing), new.label)
        rows = Rows(Source(new.session, engine, schema, listing, frame=new.frame or old.frame), schema, listing)
        if output:
            write_all([(output, rows)])
        else:
            result.data = rows.data()
    return result


def _destination(old: Source, new: Source, pairs: Sequence[ops.Pair], options: DiffOptions) -> Destination | None:
    if "output" not in options:
        return None
    # It may overwrite neither side, and --partition-by names columns of the output.
    for side in (old, new):
        schema = Schema((Column(name, Kind.TEXT, "VARCHAR") for name in ops.output_names(pairs)), side.label)
        origin = Source(side.session, side.engine, schema, side.relation, files=side.files, table=side.table)
        output = open_destination(options["output"], origin, options)
    return output


def _samples(source: Source, differing: Expr, pairs: Sequence[ops.Pair], columns: Sequence[Column]) -> list[Sample]:
    dialect, marks = source.engine.dialect, ops.marked(pairs)
    query = sql(
        "SELECT $values FROM $rows AS d ORDER BY $order LIMIT $most",
        values=[*(dialect.text(col.ref) for col in columns), *marks.values()],
        rows=differing,
        order=ops.key_order(pairs, columns, dialect),
        most=SAMPLES,
    )
    samples = []
    for row in source.engine.fetch(query):
        cells = {col.name: cell for col, cell in zip(columns, row, strict=False)}
        changed = {name for name, is_marked in zip(marks, row[len(columns) :], strict=True) if is_marked}
        key = {pair.name: cells[pair.outputs[0]] for pair in pairs if pair.role == "key"}
        values = {p.name: (cells[p.outputs[0]], cells[p.outputs[1]]) for p in pairs if p.name in changed}
        samples.append(Sample(cells[ops.CHANGE], key, values))
    return samples
