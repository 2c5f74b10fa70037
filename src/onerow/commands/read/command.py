"""Read a table out, or a history as it was at some time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Unpack

from onerow.backends.session import Session
from onerow.backends.state import SETTINGS, State
from onerow.core.errors import InputError, counted
from onerow.core.options import OutputOptions, PlanOptions, SourceOptions, flag, validated, writes
from onerow.core.results import Result
from onerow.core.terminal import output_lines
from onerow.incremental.scd2.table import source_columns, utc
from onerow.io.destinations.base import open_destination, write_all
from onerow.io.mask import Mask
from onerow.io.rows import Rows
from onerow.io.sources import Source, open_source
from onerow.rules import timeline
from onerow.rules.identity import Identity
from onerow.sqlgen.schema import NUMBERS, Column, Kind, Schema
from onerow.sqlgen.trees import Expr, alias, all_of, cast, column, node, sql

RANK = "_rank"
_VIEWS = ("as_of", "last_known", "all_versions")


class ReadOptions(OutputOptions, PlanOptions, SourceOptions, total=False):
    """Histories"""

    as_of: Annotated[str | date | int, "TIME", "the rows as they were at this time; UTC unless it has an offset"]
    last_known: Annotated[bool, "", "each key's newest version, even if the key has left"]
    all_versions: Annotated[bool, "", "every version, with _rank 1 on each key's newest"]


@dataclass(kw_only=True)
class ReadResult(Result):
    rows: int
    source: str
    output: str | None
    dry_run: bool

    def lines(self) -> Iterator[str]:
        yield f"{self.source}: {counted(self.rows, 'row')}."
        yield from output_lines(self.output, dry_run=self.dry_run)


def read(target: object, /, **options: Unpack[ReadOptions]) -> ReadResult:
    """Read a table, or a history as it is now or as it was.

    Example:
        onerow read wh.duckdb::customers --as-of 2026-01-31 -o january.csv
    """
    options = validated(options, ReadOptions)
    views = [flag(name) for name in _VIEWS if options.get(name, False) is not False]
    if len(views) > 1:
        raise InputError(f"{' and '.join(views)} ask for different rows. Give one of them.")
    with Session(options) as session:
        source = open_source(target, session)
        output = open_destination(options["output"], source, options) if "output" in options else None
        if timeline.is_history(source.schema) and (source.table or views):
            rows = _versions(source, options)
        elif views:
            raise InputError(f"{source.label}: {views[0]} needs a history, which `snapshot` or `cdc --history` makes.")
        else:
            if writes(options):
                source.freeze_view()
            rows = Rows(source, source.schema, source.rows(), Mask.of_frame(source))
        result = ReadResult(
            rows=source.engine.count(rows.relation),
            source=source.label,
            output=output.label if output else None,
            dry_run=not writes(options),
            warnings=session.warnings,
        )
        if options.get("sql"):
            result.statements = [source.engine.dialect.render(rows.query(), pretty=True)]
        elif writes(options) and output:
            write_all([(output, rows)])
        elif writes(options):
            result.data = rows.data()
        return result


def _versions(source: Source, options: ReadOptions) -> Rows:
    schema = source_columns(source.schema)
    rows, wanted = source.relation, timeline.is_current()
    if "as_of" in options:
        wanted = timeline.valid_at(_moment(source, options["as_of"]))
    elif options.get("last_known") or options.get("all_versions"):
        rank = sql(
            "row_number() OVER (PARTITION BY $parts ORDER BY $newest)",
            parts=_identity(source, schema).parts(),
            newest=timeline.newest_version_first(),
        )
        rows = sql("SELECT *, $rank FROM $rows AS h", rank=alias(rank, RANK), rows=rows)
        wanted = sql("$rank = 1", rank=column(RANK))
    if options.get("all_versions"):
        schema, wanted = Schema([*source.schema, Column(RANK, Kind.INTEGER, "BIGINT")], source.label), sql("TRUE")
    return Rows(
        source,
        schema,
        sql("SELECT * FROM $rows AS v WHERE $wanted", rows=rows, wanted=all_of([wanted, source.selection])),
    )


def _moment(source: Source, as_of: str | date | int) -> Expr:
    start = source.schema.find(timeline.VALID_FROM, "--as-of")
    if start.kind not in NUMBERS:
        return cast(utc(str(as_of), "--as-of").isoformat(" "), start.native)
    if not re.fullmatch("-?[0-9]{1,38}", str(as_of)):
        raise InputError(f"{source.label}: its versions are bounded by whole numbers, so --as-of must be one too.")
    return node(int(str(as_of)))


def _identity(source: Source, schema: Schema) -> Identity:
    remembered: Any = State(source.table).get(SETTINGS).get("options", {}) if source.table else {}
    if not remembered.get("key"):
        raise InputError(
            f"{source.label}: onerow does not know this history's key. Read the table that it made, or use --as-of."
        )
    if source.schema.get(RANK):
        raise InputError(f"{source.label}: it has a column {RANK} of its own. Use --as-of, or query the table.")
    versions = Source(source.session, source.engine, schema, source.relation)
    remembered.pop("ignore", None)  # those columns were never stored
    return Identity.of(versions, remembered)
