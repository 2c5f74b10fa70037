"""The upsert mode: one row per key, whatever order the rows arrive in."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from onerow.core import shell
from onerow.core.errors import InputError, counted, listed
from onerow.incremental.batch_load import BatchLoad, Counts
from onerow.incremental.file_order import ByPosition
from onerow.incremental.matching import match
from onerow.incremental.settings import TOMBSTONES
from onerow.incremental.staging import Batch
from onerow.incremental.unstable_key import warn_of_unstable_key
from onerow.incremental.writes import ChangeWriter
from onerow.io.sources import Source
from onerow.ranking import evidence
from onerow.rules import partitions, repeats
from onerow.rules.classify import Rule
from onerow.rules.identity import Order, Term
from onerow.rules.relations import count_each, named, negated, select, semi_join, where
from onerow.rules.timeline import Matcher
from onerow.rules.upsert import HAS_TOMBSTONE, MATCHED, TIED, ChangeClassifier, ChangeOutcome, has_outcome, having
from onerow.sqlgen.changes import Delete, Insert
from onerow.sqlgen.schema import Kind, Schema
from onerow.sqlgen.trees import Expr, alias, all_of, column, qualified, sql, union_all


def upsert_rows(load: BatchLoad) -> Counts:
    plan, batch, source = load.plan, load.batch, load.source
    groups = load.duplicate_groups(load.partial)
    matcher, keys = groups.stats.matcher, groups.stats.rows - groups.dropped
    is_billed = plan.engine.bills_reads and plan.target.exists
    in_range = _partitions_of_keys(load, matcher) if is_billed else None
    if plan.target.exists and not load.settings.facts.get("unique"):
        require_unique_keys(batch, Rule(load.identity, load.order))

    tombstones = None
    if TOMBSTONES in load.settings.side_tables:
        tombstones = batch.stored(plan.target.side(TOMBSTONES), batch.schema.columns, alias(True, MATCHED))
    by_position = ByPosition.of(load.settings.options)
    classifier = _classifier(load, matcher, by_position, tombstones)
    stored = batch.stored(plan.target, None, alias(True, MATCHED), *named(load.row_ids), near=matcher.exact)
    copy = None
    if is_billed:  # the table is read once, for both the comparison and the backup
        near = semi_join(where(stored, in_range), source.rows(), matcher.joins("b", "t"))
        stored = copy = plan.materialize(near, "stored")
    source.session.step("Matching rows")
    matched = match(load, classifier, groups.kept(), stored, tombstones)

    can_tie = bool(classifier.terms) and by_position is None
    is_tie = all_of([has_outcome(ChangeOutcome.UPDATED), column(TIED), sql("$can_tie", can_tie=can_tie)])
    is_outdated = all_of([column(HAS_TOMBSTONE), negated(has_outcome(ChangeOutcome.STALE))])
    tests = [*map(has_outcome, ChangeOutcome), is_tie, is_outdated]
    *by_outcome, stored_ties, outdated = plan.engine.one(count_each(matched.keys, tests))
    counts = dict(zip(ChangeOutcome, by_outcome, strict=True))
    if sum(by_outcome) > keys:  # another writer has added duplicates since the last load
        require_unique_keys(batch, Rule(load.identity, load.order))
    if stored_ties:
        _check_stored_ties(load, matched.rows, is_tie, stored_ties)
    if plan.target.exists and counts[ChangeOutcome.INSERTED] == keys > 0:
        warn_of_unstable_key(load, matched.rows)

    replace(_writer(load, matcher, matched.keys, in_range), copy=copy).write(matched.rows, counts, matched.keys)
    if outdated:
        rows = where(matched.rows, is_outdated)
        plan.changes.rows.append(Delete(plan.target.side(TOMBSTONES).name, matcher.joins("b", "t"), rows, outdated))
        load.settings.facts["tombstones"] = max(load.settings.facts.get("tombstones", 0) - outdated, 0)
    if classifier.terms and (deletes := counts[ChangeOutcome.DELETED] + counts[ChangeOutcome.ALREADY_GONE]):
        _write_tombstones(load, classifier.terms, matched.rows, deletes)
    if TOMBSTONES in load.settings.side_tables:
        batch.define(plan.target.side(TOMBSTONES), batch.schema.columns)
    load.settings.facts["unique"] = True
    return Counts(
        rows_in=groups.stats.rows,
        inserted=counts[ChangeOutcome.INSERTED],
        updated=counts[ChangeOutcome.UPDATED],
        unchanged=counts[ChangeOutcome.UNCHANGED] + counts[ChangeOutcome.ADVANCED] + counts[ChangeOutcome.ALREADY_GONE],
        stale=counts[ChangeOutcome.STALE],
        repeated=groups.dropped,
        deleted=counts[ChangeOutcome.DELETED],
        ties=groups.ties + stored_ties,
        blank_keys=groups.stats.blank_keys,
    )


def _classifier(
    load: BatchLoad, matcher: Matcher, by_position: ByPosition | None, tombstones: Expr | None
) -> ChangeClassifier:
    order = load.order
    terms = _stored_order(load, order.names[: by_position.place if by_position else None], matcher, tombstones)
    later_wins = by_position.later_wins if by_position else order.keep_last
    compared = {col.name for col in load.identity.compared} - _column_names(order.terms)
    return ChangeClassifier(
        matcher,
        load.batch.columns,
        [col for col in load.batch.columns if col.name in compared],
        load.partial,
        terms,
        stored_wins_ties=not (later_wins or load.rereads_files),
    )


def _column_names(terms: Sequence[Term]) -> set[str]:
    return {col.name for term in terms for col in term.value.find_all(exp.Column)}


def _stored_order(load: BatchLoad, names: Sequence[str], matcher: Matcher, tombstones: Expr | None) -> Sequence[Term]:
    """The terms of these order columns. Text is read in a format that fits both the batch and the stored rows."""
    source = load.source
    columns = source.schema.pick([name.removesuffix(":desc") for name in names], "--order-by")
    if any(col.kind in (Kind.TEXT, Kind.JSON) for col in columns):
        stored = filter(None, [load.batch.stored(load.target), tombstones])
        matched = [semi_join(rows, source.rows(), matcher.joins("b", "t")) for rows in stored]
        sides = [select([col.ref for col in columns], rows) for rows in (source.rows(), *matched)]
        both = load.plan.materialize(union_all(sides), "order")
        source = Source(source.session, source.engine, Schema(columns, load.target.label), both)
    return Order.of(source, {"order_by": names, "keep": "last" if load.order.keep_last else "first"}).terms


def _partitions_of_keys(load: BatchLoad, matcher: Matcher) -> Expr | None:
    """Where the batch's keys are stored. First refuses an upsert that could cost too much."""
    target, engine, rows = load.target, load.engine, load.source.rows()
    by, stored = load.batch.schema.get(target.database.partition_column(target.name) or ""), load.batch.stored(target)
    key, in_range = load.identity.key, None
    # If the partition column is part of the key, the batch tells without a look at the table.
    if by and by.name in (part.name for part in key) and not (matcher.blanks and load.identity.blank_keys == "merge"):
        in_range = partitions.within(by, engine.fetch(partitions.ranges(engine.dialect, by, rows)))
    keys = select([col.ref for col in (*key, by) if col], stored)
    key_reads = (0 if in_range else 2) + (0 if load.settings.facts.get("unique") else 2)
    # DML bills the columns that it compares, and then the whole of each partition that it changes.
    whole_reads = 3 if in_range or matcher.blanks else 2
    engine.require_affordable(key_reads * [keys] + whole_reads * [where(stored, in_range)])
    if by and not in_range:
        matching = semi_join(stored, rows, matcher.joins("b", "t"))
        in_range = partitions.within(by, engine.fetch(partitions.ranges(engine.dialect, by, matching)))
    return in_range


def _writer(load: BatchLoad, matcher: Matcher, keys: Expr, in_range: Expr | None) -> ChangeWriter:
    target, identity, by_key = load.target, load.identity, matcher.joins("b", "t")
    is_referenced = target.exists and target.database.is_referenced(target.name)
    updated = None  # deleting and inserting is quicker, where it has the same effect
    if is_referenced or load.engine.dialect.prefers_update or set(load.batch.schema.names) - set(load.values):
        may_be_respelt = identity.normalize or identity.blank_keys == "merge"
        updated = [name for name in load.values if may_be_respelt or name not in (part.name for part in identity.key)]
    # A foreign key's own action can give a row a new id between two statements.
    is_row = by_key if is_referenced else load.is_row_of(keys, by_key)
    is_row = all_of([in_range and qualified(in_range, "t"), is_row])
    return ChangeWriter(load.batch, matcher, load.values, updated, is_row)


def _write_tombstones(load: BatchLoad, terms: Sequence[Term], classified: Expr, count: int) -> None:
    """A tombstone keeps only the key and the order, unless the key is blank and so the whole row is its identity."""
    load.settings.side_tables.add(TOMBSTONES)
    load.settings.facts["tombstones"] = load.settings.facts.get("tombstones", 0) + count
    columns, kept = load.batch.columns, {part.name for part in load.identity.key} | _column_names(terms)
    template, blank = "CASE WHEN $blank THEN $value END", load.identity.is_blank()
    values = [col.ref if col.name in kept else sql(template, blank=blank, value=col.ref) for col in columns]
    deletes = having(classified, ChangeOutcome.DELETED, ChangeOutcome.ALREADY_GONE)
    table = load.target.side(TOMBSTONES)
    load.plan.changes.rows.append(Insert(table.name, [col.name for col in columns], select(values, deletes), count))


def require_unique_keys(batch: Batch, rule: Rule) -> None:
    """Refuse a target that has two rows which the rule takes for one, and give the command that cleans it."""
    target, identity = batch.plan.target, rule.identity
    stored = Source(target.session, target.engine, batch.schema, batch.stored(target))
    if identity.blank_keys == "error":
        rule = replace(rule, identity=replace(identity, blank_keys="keep"))
    blanks = evidence.count_blank_keys(stored, rule.identity) > 0
    sizes = repeats.group_sizes(stored.relation, rule, blanks=blanks)
    _, _, repeating = target.engine.one(repeats.totals(sizes))
    if not repeating:
        return
    key, compared = [part.name for part in identity.key], {col.name for col in identity.compared}
    samples = listed(evidence.key_text([*group.key.values()]) for group in evidence.largest_groups(stored, rule, sizes))
    options = {
        "key": key,
        "order_by": [name for name in rule.order.names if not name.startswith(":")],
        "keep": batch.settings.options.get("keep"),
        "normalize": sorted(identity.normalize),
        "blank_keys": identity.blank_keys == "merge" and "merge",
        "blank_values": list(identity.blank_values),
        "ignore": [name for name in target.schema.names if blanks and name not in compared],
        "in_place": True,
    }
    fix = shell.command("dedupe", [target.label], {name: value for name, value in options.items() if value})
    raise InputError(
        f"{target.label}: {counted(int(repeating), 'key repeats', 'keys repeat')} there already "
        f"({', '.join(key)} {samples}), so an upsert cannot tell which row to update. Clean it first:\n  {fix}"
    )


def _check_stored_ties(load: BatchLoad, classified: Expr, is_tie: Expr, ties: int) -> None:
    source, names = load.source, listed(load.order.names)
    problem = f"{counted(ties, 'row differs', 'rows differ')} from the stored row with the same {names}"
    if load.order.refuse_ties:
        raise InputError(
            f"{source.label}: {problem} ({evidence.sample_keys(source, load.identity, classified, is_tie)}).\n"
            "Add another --order-by column, or drop --on-tie error to let the later load win."
        )
    source.session.warn(f"{problem}; the later load won.")
