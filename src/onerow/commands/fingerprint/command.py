"""Add a fingerprint of each row or key."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Unpack

from onerow.backends.session import Session
from onerow.core.errors import InputError, counted, listed
from onerow.core.options import BatchOptions, KeyOptions, OutputOptions, PlanOptions, SourceOptions, validated, writes
from onerow.core.results import Result
from onerow.core.terminal import blank_key_lines, output_lines
from onerow.io.destinations.base import open_destination, write_all
from onerow.io.mask import Mask
from onerow.io.rows import Rows
from onerow.io.sources import Source, open_source
from onerow.ranking import evidence
from onerow.rules.classify import Rule
from onerow.rules.fingerprint.encoding import VERSION
from onerow.rules.fingerprint.query import Fingerprinting, Style
from onerow.sqlgen.schema import Column, Kind, Schema, require_usable_names


class FingerprintOptions(OutputOptions, KeyOptions, BatchOptions, PlanOptions, SourceOptions, total=False):
    """Fingerprinting"""

    name: Annotated[str, "COL", "the new column (default: _fingerprint); --overwrite lets it replace one"]
    style: Annotated[Style, "", "32 hex digits (default), the same as a UUID, or the readable key, as in 123-45"]
    occurrence: Annotated[bool, "", "number identical rows within each batch, so that each gets its own value"]


@dataclass(kw_only=True)
class FingerprintResult(Result):
    rows: int
    blank_keys: int  # rows
    column: str
    style: str
    version: int  # of the encoding
    key: list[str]
    covered: list[str]  # the columns that the fingerprint is taken over
    occurrence: bool
    source: str
    output: str | None = None
    dry_run: bool = False

    def lines(self) -> Iterator[str]:
        verb = "would add" if self.dry_run else "added"
        numbered = ", with repeats numbered" if self.occurrence else ""
        yield (
            f"{self.source}: {verb} {self.column} to {counted(self.rows, 'row')}, "
            f"over {listed(self.covered)}{numbered}."
        )
        yield from blank_key_lines(self.blank_keys)
        yield from output_lines(self.output, dry_run=self.dry_run)


def fingerprint(source: object, /, **options: Unpack[FingerprintOptions]) -> FingerprintResult:
    """Add a 128-bit fingerprint of each row or key, the same on every engine.

    Example:
        onerow fingerprint lines.csv --key order_id,sku --occurrence -o keyed.csv
    """
    options = validated(options, FingerprintOptions)
    with Session(options) as session:
        opened = open_source(source, session, keeps_index=True)
        output = open_destination(options["output"], opened, options) if "output" in options else None
        added, schema = _with_column(opened, options)
        if writes(options):
            opened.freeze_view()
        rule = _rule(opened, added.name, options)
        blank_keys = evidence.count_blank_keys(opened, rule.identity)
        style, occurrence = options.get("style", "hex"), bool(options.get("occurrence"))
        # A row with a blank key may arrive after the count, or after the statement is printed.
        blanks = bool(rule.identity.key and (blank_keys or opened.may_change or options.get("sql")))
        how = Fingerprinting(rule, added.name, style, occurrence, blanks)
        origin = opened.standalone_rows() if options.get("sql") else opened.rows()
        extends = not (opened.schema.get(added.name) or opened.selection or opened.retyped)
        query = how.query(origin, schema, ordered=opened.ordered)
        rows = Rows(opened, schema, query, Mask.of_frame(opened), rule.identity.key, extends, [added.name])
        result = FingerprintResult(
            rows=opened.engine.count(opened.rows(numbered=False)),
            blank_keys=blank_keys,
            column=added.name,
            style=style,
            version=VERSION,
            key=[part.name for part in rule.identity.key],
            covered=[part.name for part in rule.identity.columns],
            occurrence=occurrence,
            source=opened.label,
            output=output.label if output else None,
            dry_run=not writes(options),
            warnings=session.warnings,
        )
        if options.get("sql"):
            result.statements = [opened.engine.dialect.render(rows.query(), pretty=True)]
        elif output and not result.dry_run:
            write_all([(output, rows)])
        elif not result.dry_run:
            result.data = rows.data()
        return result


def _with_column(source: Source, options: FingerprintOptions) -> tuple[Column, Schema]:
    """The fingerprint's column, and the output's schema."""
    name = options.get("name", "_fingerprint")
    require_usable_names([name], "--name")
    source.engine.dialect.require_short_names([name])
    existing = source.schema.get(name)
    if existing and not options.get("overwrite"):
        raise InputError(
            f"{source.label}: it already has a column {existing.name!r}. "
            "Pass --overwrite to replace it, or choose another --name."
        )
    added = Column(existing.name if existing else name, Kind.TEXT, source.engine.dialect.native("VARCHAR"))
    columns = {col.name: col for col in source.schema} | {added.name: added}
    return added, Schema(columns.values(), source.label)


def _rule(source: Source, name: str, options: FingerprintOptions) -> Rule:
    # A column that is about to be replaced is left out, so that a second run gives the same values.
    ignore = source.schema.split(options.get("ignore"))
    if name in source.schema.names:
        ignore.append(name)
    return Rule.of(source, {**options, "ignore": ignore})  # type: ignore[typeddict-item]
