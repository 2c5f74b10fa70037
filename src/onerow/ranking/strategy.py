"""Chooses how to rank the rows of a source. Every strategy applies `rules.classify`, and keeps the same rows."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from onerow.io.rows import Rows
from onerow.io.sources import Source
from onerow.ranking.evidence import count_blank_keys
from onerow.ranking.result import Counts, Ranking
from onerow.ranking.window import Masks, rank_in_sql
from onerow.rules.classify import Rule, RuleOptions, classify, tally, with_outcome
from onerow.rules.identity import TEXTUAL, directions
from onerow.rules.relations import select, where
from onerow.sqlgen.trees import Expr, sql

if TYPE_CHECKING:
    from onerow.ranking.groups import Materialize

Strategy: TypeAlias = Callable[[Source, RuleOptions], Ranking]


def choose_strategy(source: Source, *, rows_needed: bool) -> Strategy:
    """Without `rows_needed` the caller wants only counts, so a live table is not worth copying."""
    if source.ordered:
        return _by_hash if source.is_large else _by_window
    needs_copy = rows_needed and source.may_change
    if (source.engine.is_cluster or source.engine.bills_reads) and (source.is_frame or needs_copy):
        return _by_ranked_copy
    return _by_frozen_candidates if needs_copy else _by_live_candidates


def rank(source: Source, options: RuleOptions, *, rows_needed: bool = True) -> Ranking:
    return choose_strategy(source, rows_needed=rows_needed)(source, options)


def _by_window(source: Source, options: RuleOptions) -> Ranking:
    """One SQL window over all the rows of a file or a frame."""
    source.materialize()
    rule = _rule(source, options)
    linked(source, rule, source.rows())
    source.session.step("Ranking rows")
    length = source.engine.count(source.every_row(numbered=False))
    blanks = count_blank_keys(source, rule.identity) > 0
    return _masked(source, rule, rank_in_sql(source, rule, source.rows(), length, blanks=blanks))


def _by_hash(source: Source, options: RuleOptions) -> Ranking:
    """The fast path for large files and frames. It falls back on the window where it cannot decide."""
    if options.keys() & {"within", "or_key"}:
        return _by_window(source, options)
    from onerow.ranking.by_hash.dedupe import dedupe_by_hash

    # The format of a text order column is guessed from a sample, and the pass that parses every row proves it.
    with source.formats.guessing() as guessed:
        rule = _rule(source, options)
    masks = dedupe_by_hash(source, rule, guessed)
    if masks is None and guessed:
        rule = _rule(source, options)
        masks = dedupe_by_hash(source, rule)
    return _masked(source, rule, masks) if masks else _by_window(source, options)


def _by_ranked_copy(source: Source, options: RuleOptions) -> Ranking:
    """On a cluster or where reads are billed, rows that must be copied anyway are ranked on their way into the copy."""
    ordering = (source.schema.get(name) for name, _ in directions(source.schema, options.get("order_by")))
    learns_formats = "batch_col" in options or any(col and col.kind in TEXTUAL for col in ordering)
    reads = 2 + learns_formats + len(options.keys() & {"removed", "map", "or_key"})
    _require_affordable(source, options, whole_reads=reads)
    if "or_key" in options:
        source.read_from(source.engine.materialize(sql("SELECT * FROM $rows AS r", rows=source.rows())))
        return _by_frozen_candidates(source, options)
    if learns_formats:
        source.freeze()  # building the rule reads these columns, to learn their format
    rule = _rule(source, options)
    source.session.step("Finding duplicates")
    copy = source.engine.materialize(classify(source.rows(), rule, [*source.schema.refs]))
    source.read_from(sql("SELECT $columns FROM $copy AS c", columns=source.schema.refs, copy=copy))
    total, kept, ties, blank_keys = source.engine.one(tally(copy))
    if blank_keys and rule.identity.blank_keys == "error":
        count_blank_keys(source, rule.identity)
    kept_rows, dropped_rows = (
        Rows(source, source.schema, with_outcome(copy, [*source.schema.refs], kept=is_kept), key=rule.identity.key)
        for is_kept in (True, False)
    )
    return Ranking(rule, kept_rows, dropped_rows, copy, Counts(kept, total - kept, ties, blank_keys))


def _by_frozen_candidates(source: Source, options: RuleOptions) -> Ranking:
    source.freeze()
    return by_candidates(source, options, source.rows(), source.engine.materialize)


def _by_live_candidates(source: Source, options: RuleOptions) -> Ranking:
    table, materialize = source.table, source.engine.materialize
    if table is None or source.may_change or source.retyped or not source.session.embeds(source.engine):
        return by_candidates(source, options, source.rows(), materialize)
    from onerow.rules.edits import Editor

    # With row ids, the embedded engine leaves whole rows unread until it has decided.
    editor = Editor(source.dialect, table.name, source.schema, frozenset())
    return by_candidates(source, options, editor.marked(source.selection), materialize, editor.marks())


def by_candidates(
    source: Source, options: RuleOptions, rows: Expr, materialize: "Materialize", marks: Sequence[Expr] = ()
) -> Ranking:
    """For a table: rank only the rows whose key's hash repeats.

    `rows` are read more than once, so they must be locked or frozen. `marks` are the columns that hold their row ids.
    """
    from onerow.ranking.groups import DuplicateGroups

    # A DELETE bills the columns that it compares, and then the whole of each partition that it changes.
    in_place = options.get("in_place")
    _require_affordable(source, options, whole_reads=3 if in_place and not options.get("dry_run") else 1)
    if in_place:
        source.engine.hold_snapshot()
    rule, schema = _rule(source, options), source.schema
    source.session.progress.step("Finding duplicates")
    groups = DuplicateGroups(source, rule, linked(source, rule, rows), materialize, marks)
    dropped = with_outcome(groups.ranked, [*schema.refs, *marks], kept=False)
    return Ranking(
        rule,
        Rows(source, schema, groups.kept(schema.names), key=rule.identity.key),
        Rows(source, schema, dropped, key=rule.identity.key),
        groups.ranked,
        Counts(groups.stats.rows - groups.dropped, groups.dropped, groups.ties, groups.stats.blank_keys),
        groups.is_dropped,
        groups.partitions,
    )


def _require_affordable(source: Source, options: RuleOptions, *, whole_reads: int) -> None:
    """At worst, every partition has a duplicate. One more read of the keys is for finding or counting those."""
    if source.engine.bills_reads and source.may_change:
        key = [col.ref for col in map(source.schema.get, source.schema.split(options.get("key", []))) if col]
        keys = [select(key or [*source.schema.refs], source.rows())]
        source.engine.require_affordable(keys + whole_reads * [where(source.rows())])


def _rule(source: Source, options: RuleOptions) -> Rule:
    return Rule.of(source, options, options.get("window"))


def linked(source: Source, rule: Rule, rows: Expr) -> Expr:
    """With --or-key, the rule needs each row's entity, so from here on the source's rows carry it."""
    if rule.identity.links:
        from onerow.ranking.links import with_entities

        source.session.step("Linking rows")
        source.read_from(rows := with_entities(source, rule.identity, rows))
    return rows


def _masked(source: Source, rule: Rule, masks: Masks) -> Ranking:
    kept, dropped = (
        Rows(source, source.schema, mask.applied_to(source), mask, rule.identity.key) for mask in masks[:2]
    )
    counts = Counts(masks.kept.count, masks.dropped.count, masks.ties, masks.blank_keys)
    return Ranking(rule, kept, dropped, source.rows(), counts)
