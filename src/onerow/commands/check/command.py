"""The pipeline gate: does any key or row repeat?"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from onerow.backends.session import Session
from onerow.core.errors import InputError, counted, listed
from onerow.core.options import BatchOptions, KeyOptions, Names, Place, SourceOptions, share, validated
from onerow.core.report_files import report_path
from onerow.core.results import Group, Result
from onerow.core.terminal import blank_key_lines, group_lines, percent
from onerow.io.many.find import ManyOptions, OneOrMany, find_tables
from onerow.io.sources import Source, open_source
from onerow.ranking import evidence
from onerow.ranking.groups import DuplicateGroups
from onerow.ranking.strategy import linked
from onerow.rules import repeats
from onerow.rules.classify import Rule
from onerow.rules.relations import select
from onerow.sqlgen.trees import Expr, sql

if TYPE_CHECKING:
    from onerow.commands.check.many import TableCheck


class CheckOptions(KeyOptions, BatchOptions, SourceOptions, ManyOptions, total=False):
    """Checking"""

    or_key: Annotated[Names, "COLS", "another key: rows that share any key are one, transitively; may be repeated"]
    within: Annotated[str | timedelta, "DURATION", "count only rows this soon after the one before, as in 5s"]
    order_by: Annotated[Names, "COL", "the time for --within"]
    max_rate: Annotated[str | float, "RATE", "pass if at most this share of the rows are duplicates, as in 0.1%"]
    junit: Annotated[Place, "FILE", "also write JUnit XML, with one test case for each table"]


@dataclass(kw_only=True)
class CheckResult(Result):
    passed: bool
    rows: int = 0
    duplicates: int = 0  # rows beyond the first of each identity
    repeated_keys: int = 0
    rate: float = 0.0
    max_rate: float = 0.0
    blank_keys: int = 0
    key: list[str] = field(default_factory=list)
    or_keys: list[list[str]] = field(default_factory=list)
    basis: str | None = None  # who vouches for the key, unless it was given
    samples: list[Group] = field(default_factory=list)
    source: str
    tables: "list[TableCheck]" = field(default_factory=list)  # if the source names many

    @property
    def exit_code(self) -> int:
        return 0 if self.passed else 1

    def lines(self) -> Iterator[str]:
        by = f" by {' or '.join(map(listed, [self.key, *self.or_keys]))}" if self.key else ""
        if not self.duplicates:
            yield f"{self.source}: passed. No duplicates{by} in {counted(self.rows, 'row')}."
        else:
            allowed = f"; {self.max_rate * 100:g}% is allowed" if self.max_rate else ""
            yield (
                f"{self.source}: {'passed' if self.passed else 'failed'}. {counted(self.duplicates, 'duplicate')}"
                f"{by} in {counted(self.rows, 'row')} ({percent(self.duplicates, self.rows)}{allowed})."
            )
            noun = "key" if self.key else "row"
            yield f"{counted(self.repeated_keys, f'{noun} repeats', f'{noun}s repeat')}, most of all:"
            yield from group_lines(self.samples)
        yield from blank_key_lines(self.blank_keys)


def check(source: OneOrMany, /, **options: Unpack[CheckOptions]) -> CheckResult:
    """Fail, with counts and sample keys, if any key or row repeats.

    Given a database, a pattern or a dbt project, check each table by its declared or remembered key.

    Example:
        onerow check orders.csv --key order_id --max-rate 0.1%
        onerow check 'wh.duckdb::sales.*' --junit duplicates.xml
    """
    options = validated(options, CheckOptions)
    share(options.get("max_rate", 0), "--max-rate")
    if "batch_col" in options and options.keys() & {"or_key", "within"}:
        raise InputError("--batch-col cannot go with --or-key or --within. Drop one of them.")
    junit = report_path(options, "junit", ".xml")
    with Session(options) as session:
        tables = find_tables(source, session, options)
        if tables and not tables.is_one:
            from onerow.commands.check.many import check_tables

            result: CheckResult = check_tables(tables, session, options.get("key"))
        elif tables:
            result = check_source(tables.members[0].open(session))
        else:
            result = check_source(open_source(source, session, stream=True, keeps_index=True))
        if junit:
            from onerow.commands.check.junit import write_junit

            write_junit(junit, result, session.inputs.paths)
        return result


def check_source(source: Source) -> CheckResult:
    """By the given key, or else by the declared one of a table among many, or else by whole rows."""
    session, declared = source.session, next(iter(source.keys or ()), None)
    remembered = {"key": list(declared.columns)} | declared.options if declared else {}
    options: Any = remembered | dict(session.options)
    if "or_key" in options and not options.get("key"):
        raise InputError("--or-key needs --key. Add that, or drop --or-key.")
    if options.keys() & {"batch_col", "or_key", "within"} or not options.get("key"):
        source.materialize()
    if source.engine.bills_reads and source.may_change:  # once to count, and once more for the samples
        parts = source.schema.pick(options.get("key"), "--key") or source.schema.columns
        source.engine.require_affordable(2 * [select([part.ref for part in parts], source.rows())])
    rule = Rule.of(source, options)
    linked(source, rule, source.rows())
    session.step("Counting")
    # A server may grant no temporary table, and may charge for each scan.
    is_stable = session.embeds(source.engine) and not source.may_change
    count = _count_candidates if is_stable and not (rule.within or rule.identity.links) else _count_in_one_query
    sizes, (rows, duplicates, repeated_keys, blank_keys) = count(source, rule)
    rate, max_rate = duplicates / rows if rows else 0.0, share(options.get("max_rate", 0), "--max-rate")
    key, *or_keys = ([part.name for part in link.key] for link in rule.identity.links or [rule.identity])
    return CheckResult(
        passed=round(rate, 12) <= round(max_rate, 12),
        rows=rows,
        duplicates=duplicates,
        repeated_keys=repeated_keys,
        rate=rate,
        max_rate=max_rate,
        blank_keys=blank_keys,
        key=key,
        or_keys=or_keys,
        basis=declared.basis if declared else None,
        samples=evidence.largest_groups(source, rule, sizes) if duplicates else [],
        source=source.label,
        warnings=session.warnings,
    )


def _count_in_one_query(source: Source, rule: Rule) -> tuple[Expr, list[int]]:
    """The groups' sizes, and the totals. These come from one query, so they agree even if the table is changing."""
    for blanks in (False, True):  # only rows with a blank key need their other columns read
        rows = rule.prepared(source.rows(numbered=bool(rule.within)), blanks=blanks)
        sizes = repeats.group_sizes(rows, rule, blanks=blanks)
        totals = [*map(int, source.engine.one(repeats.totals(sizes, sql("coalesce(sum(blanks), 0)"))))]
        if not totals[-1]:
            break
        if rule.identity.blank_keys == "error":
            evidence.count_blank_keys(source, rule.identity)
    return sizes, totals


def _count_candidates(source: Source, rule: Rule) -> tuple[Expr, list[int]]:
    """The same, grouping only the rows whose key's hash repeats."""
    engine = source.engine
    groups = DuplicateGroups(source, rule, source.streamed(lambda: _narrow_rows(source, rule)), engine.materialize)
    sizes = repeats.group_sizes(groups.candidates, rule, blanks=groups.stats.blank_keys > 0)
    sizes = engine.materialize(sql("SELECT * FROM $sizes AS s WHERE extra > 0", sizes=sizes))
    _, duplicates, repeated_keys = map(int, engine.one(repeats.totals(sizes)))
    return sizes, [groups.stats.rows, duplicates, repeated_keys, groups.stats.blank_keys]


def _narrow_rows(source: Source, rule: Rule) -> Expr:
    """Of large text files only the key is copied, unless some key is blank."""
    if source.unchecked_text:
        key = [part.ref for part in rule.identity.key]
        rows = source.engine.materialize(sql("SELECT $key FROM $rows AS r", key=key, rows=source.rows(numbered=False)))
        blank = sql("SELECT 1 FROM $rows AS r WHERE $blank", rows=rows, blank=rule.identity.is_blank())
        if not source.engine.count(blank):
            return rows
    source.materialize()
    return source.rows(numbered=False)
