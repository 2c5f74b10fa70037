"""Which rows of a source stand and which fall, and the report of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from onerow.commands.dedupe.request import DedupeOptions, DedupeResult
from onerow.commands.dedupe.warnings import warn_of_suspicions
from onerow.core.errors import InputError
from onerow.io.rows import Rows
from onerow.io.sources import Source
from onerow.ranking import evidence
from onerow.ranking.strategy import decide
from onerow.rules import repeats
from onerow.rules.classify import Rule, with_outcome
from onerow.sqlgen.schema import Schema
from onerow.sqlgen.trees import POSITION, Expr, column, sql

if TYPE_CHECKING:
    from onerow.ranking.groups import KeyStats, Materialize
    from onerow.rules.survivorship import Merge


@dataclass(frozen=True)
class Outcome:
    rule: Rule
    kept: Rows
    lost: Rows
    rows: Expr  # the input
    rivals: Expr  # at least those rows of it that have a duplicate; from a table, with KEPT
    counts: tuple[int, int, int, int]  # kept, lost, ties, blank keys
    has_lost: Callable[[Sequence[Expr]], Expr | None] = lambda row_id: None  # as `Rivalry` has it

    @property
    def source(self) -> Source:
        return self.kept.source

    @property
    def blanks(self) -> bool:
        return self.counts[3] > 0


def by_position(source: Source, options: DedupeOptions) -> Outcome:
    """For files and frames."""
    if options.keys() & {"fill", "collect", "map"}:  # which query the rows again
        source.materialize()
    rule, decision = decide(source, lambda: Rule.of(source, options, options.get("window")))
    kept = Rows.masked(source, decision.kept, _kept_columns(source, options), rule.identity.key)
    lost = Rows.masked(source, decision.lost, source.schema, rule.identity.key)
    counts = (decision.rows_out, decision.removed, decision.ties, decision.blank_keys)
    return Outcome(rule, kept, lost, source.rows(), source.rows(), counts)


def by_value(
    source: Source,
    options: DedupeOptions,
    rows: Expr,
    materialize: "Materialize",
    marks: Sequence[Expr] = (),
    known: "tuple[Expr, KeyStats] | None" = None,
) -> Outcome:
    """For rows in no order. They are read more than once, and may carry `marks`, their row ids."""
    from onerow.ranking.groups import DuplicateGroups

    rule, schema = Rule.of(source, options, options.get("window")), _kept_columns(source, options)
    source.session.progress.step("Finding duplicates")
    marked, ids = (rows, marks) if marks else _with_row_ids(source, rows)
    duplicates = DuplicateGroups(source, rule, marked, materialize, ids, known=known)
    lost = with_outcome(duplicates.ranked, [*source.schema.refs, *marks], kept=False)
    return Outcome(
        rule,
        Rows(source, schema, duplicates.kept(schema.names), key=rule.identity.key),
        Rows(source, source.schema, lost, key=rule.identity.key),
        rows,
        duplicates.ranked,
        (duplicates.stats.rows - duplicates.lost, duplicates.lost, duplicates.ties, duplicates.stats.blank_keys),
        duplicates.has_lost,
    )


def _with_row_ids(source: Source, rows: Expr) -> tuple[Expr, Sequence[Expr]]:
    """Row ids let the embedded engine leave whole rows unread until it has decided."""
    from onerow.rules.edits import Editor

    table = source.table
    if table is None or table.may_change or source.retyped or not source.session.embeds(source.engine):
        return rows, ()
    editor = Editor(source.engine.dialect, table.name, source.schema, frozenset())
    return editor.marked(source.selection), editor.marks()


def undecided(source: Source, options: DedupeOptions) -> Outcome:
    """The rule alone, for a table that cannot be read from here."""
    rows = Rows(source, _kept_columns(source, options), source.rows())
    return Outcome(Rule.of(source, options), rows, rows, rows.relation, rows.relation, (0, 0, 0, 0))


def merge_of(outcome: Outcome, options: DedupeOptions) -> "Merge":
    from onerow.rules.survivorship import Merge

    return Merge.of(outcome.source.schema, outcome.rule, options.get("fill"), options.get("collect"))


def kept_query(outcome: Outcome, options: DedupeOptions, rows: Expr, *, blanks: bool) -> Expr:
    """One query that gives the kept rows, filled and collected, and that needs nothing held."""
    source, merge = outcome.source, merge_of(outcome, options)
    position: list[Expr] = [column(POSITION)] * source.ordered
    return sql(
        "SELECT $values FROM $rows AS s ORDER BY $position",
        values=merge.values(outcome.kept.schema),
        rows=merge.survivors(rows, [*outcome.kept.schema.refs, *position], blanks=blanks),
        position=position,
    )


def merged(outcome: Outcome, options: DedupeOptions) -> Rows:
    """The kept rows after --fill and --collect."""
    if not options.keys() & {"fill", "collect"}:
        return outcome.kept
    query = kept_query(outcome, options, outcome.rows, blanks=outcome.blanks)
    return replace(
        outcome.kept, schema=merge_of(outcome, options).schema(outcome.kept.schema), relation=query, mask=None
    )


def reported(outcome: Outcome, options: DedupeOptions) -> DedupeResult:
    """The report, unless ties stop the run."""
    source, rule, (rows_out, lost, ties, blank_keys) = outcome.source, outcome.rule, outcome.counts
    in_place = bool(options.get("in_place"))
    if ties and rule.order.forbids_ties(by_position=source.ordered and not in_place):
        raise evidence.tie_error(source, rule, ties)
    result = DedupeResult(
        rows_in=rows_out + lost,
        rows_out=rows_out,
        removed=lost,
        ties=ties,
        blank_keys=blank_keys,
        key=[part.name for part in rule.identity.key],
        order_by=list(rule.order.names),
        keep=options.get("keep", "last"),
        batch_col=rule.deliveries.name if rule.deliveries else None,
        window=[part.name for part in rule.window],
        source=source.label,
        in_place=in_place,
        dry_run=bool(options.get("dry_run") or options.get("sql")),
        warnings=source.session.warnings,
    )
    warn_of_suspicions(source, rule, result)
    if lost and options.get("dry_run"):
        rows = source.rows(numbered=False) if source.ordered else outcome.rivals
        sizes = repeats.group_sizes(rows, rule, blanks=outcome.blanks)
        result.largest_groups = evidence.largest_groups(source, rule, sizes)
    return result


def _kept_columns(source: Source, options: DedupeOptions) -> Schema:
    schema = source.schema.without(source.schema.matching(options.get("drop"), "--drop"))
    if not schema.columns:
        raise InputError(f"{source.label}: --drop leaves no column. Drop fewer.")
    return schema
