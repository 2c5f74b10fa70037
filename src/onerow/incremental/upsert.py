"""The upsert mode: one row per key, whatever order the rows arrive in."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from onerow.core.errors import InputError, counted, listed
from onerow.incremental.file_order import ByPosition
from onerow.incremental.job import Counts, Job
from onerow.incremental.matching import match
from onerow.incremental.settings import TOMBSTONES
from onerow.incremental.unstable_key import warn_of_unstable_key
from onerow.incremental.writes import ChangeWriter
from onerow.io.sources import Source
from onerow.ranking import evidence
from onerow.rules import repeats
from onerow.rules.classify import Rule
from onerow.rules.identity import Order, Term
from onerow.rules.timeline import Matcher
from onerow.rules.upsert import (
    HAS_TOMBSTONE,
    MATCHED,
    TIED,
    ChangeClassifier,
    ChangeOutcome,
    has_outcome,
    having,
    tally,
)
from onerow.sqlgen.changes import Delete, Insert
from onerow.sqlgen.schema import Kind, Schema
from onerow.sqlgen.trees import Expr, alias, all_of, any_of, cast, column, qualified, sql, union_all


def upsert_rows(job: Job) -> Counts:
    plan, batch, source = job.plan, job.batch, job.batch.source
    if plan.target.exists and not job.settings.facts.get("unique"):
        require_unique_keys(job)
    groups = job.duplicate_groups(job.partial)
    matcher, keys = groups.stats.matcher, groups.stats.rows - groups.dropped

    tombstones = None
    if TOMBSTONES in job.settings.side_tables:
        tombstones = batch.stored(plan.target.side(TOMBSTONES), batch.schema.columns, alias(True, MATCHED))
    by_position = ByPosition.of(job.settings.options)
    classifier = _classifier(job, matcher, by_position, tombstones)
    ids = [alias(value, name) for name, value in job.row_ids.items()]
    stored = batch.stored(plan.target, None, alias(True, MATCHED), *ids, near=matcher.exact)
    if in_range := _partition_range(job, matcher):
        stored = sql("SELECT * FROM $rows AS r WHERE $in_range", rows=stored, in_range=in_range)
    source.session.step("Matching rows")
    matched = match(job, classifier, groups.kept(), stored, tombstones)

    can_tie = bool(classifier.terms) and by_position is None
    is_tie = all_of([has_outcome(ChangeOutcome.UPDATED), column(TIED), sql("$can_tie", can_tie=can_tie)])
    is_outdated = sql("$has AND NOT $stale", has=column(HAS_TOMBSTONE), stale=has_outcome(ChangeOutcome.STALE))
    *by_outcome, stored_ties, outdated = plan.engine.one(tally(matched.keys, is_tie, is_outdated))
    counts = dict(zip(ChangeOutcome, by_outcome, strict=True))
    if sum(by_outcome) > keys:  # another writer has added duplicates since the last load
        require_unique_keys(job)
    if stored_ties:
        _check_stored_ties(job, matched.rows, is_tie, stored_ties)
    if plan.target.exists and counts[ChangeOutcome.INSERTED] == keys > 0:
        warn_of_unstable_key(job, matched.rows)

    _writer(job, matcher, matched.keys, in_range).write(matched.rows, counts, matched.keys)
    if outdated:
        rows = sql("SELECT * FROM $rows AS c WHERE $is_outdated", rows=matched.rows, is_outdated=is_outdated)
        plan.changes.rows.append(Delete(plan.target.side(TOMBSTONES).name, matcher.joins("b", "t"), rows, outdated))
        job.settings.facts["tombstones"] = max(job.settings.facts.get("tombstones", 0) - outdated, 0)
    if classifier.terms and (deletes := counts[ChangeOutcome.DELETED] + counts[ChangeOutcome.ALREADY_GONE]):
        _write_tombstones(job, classifier.terms, matched.rows, deletes)
    if TOMBSTONES in job.settings.side_tables:
        batch.define(plan.target.side(TOMBSTONES), batch.schema.columns)
    job.settings.facts["unique"] = True
    return Counts(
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
    job: Job, matcher: Matcher, by_position: ByPosition | None, tombstones: Expr | None
) -> ChangeClassifier:
    order = job.order
    terms = _stored_order(job, order.names[: by_position.place if by_position else None], matcher, tombstones)
    later_wins = by_position.later_wins if by_position else order.keep_last
    compared = {col.name for col in job.identity.compared} - _column_names(order.terms)
    return ChangeClassifier(
        matcher,
        job.batch.columns,
        [col for col in job.batch.columns if col.name in compared],
        job.partial,
        terms,
        stored_wins_ties=not (later_wins or job.rereads_files),
    )


def _column_names(terms: Sequence[Term]) -> set[str]:
    return {col.name for term in terms for col in term.value.find_all(exp.Column)}


def _stored_order(job: Job, names: Sequence[str], matcher: Matcher, tombstones: Expr | None) -> Sequence[Term]:
    """The terms of these order columns. Text is read in a format that fits both the batch and the stored rows."""
    source = job.batch.source
    columns = source.schema.pick([name.removesuffix(":desc") for name in names], "--order-by")
    if any(col.kind in (Kind.TEXT, Kind.JSON) for col in columns):
        refs, same = [col.ref for col in columns], matcher.joins("b", "t")
        template = "SELECT $refs FROM $rows AS t WHERE EXISTS (SELECT 1 FROM $batch AS b WHERE $same)"
        sides = [sql("SELECT $refs FROM $rows AS b", refs=refs, rows=source.rows())]
        for rows in filter(None, [job.batch.stored(job.plan.target), tombstones]):
            sides.append(sql(template, refs=refs, rows=rows, batch=source.rows(), same=same))
        both = job.plan.materialize(union_all(sides), "order")
        source = Source(source.session, source.engine, Schema(columns, job.plan.target.label), both)
    return (
        Order.of(source, {"order_by": names, "keep": "last" if job.order.keep_last else "first"}).terms if names else ()
    )


def _partition_range(job: Job, matcher: Matcher) -> Expr | None:
    """Where the partition column is part of the key, a row can match stored rows only within the batch's range."""
    target, source = job.plan.target, job.batch.source
    name = target.database.partition_column(target.name) if target.exists else None
    part = next((part for part in job.identity.key if part.name == name), None)
    if part is None or (matcher.blanks and job.identity.blank_keys == "merge"):
        return None
    ends = [source.engine.dialect.text(sql(end, part=part.ref)) for end in ("min($part)", "max($part)")]
    low, high = source.engine.one(sql("SELECT $ends FROM $rows AS r", ends=ends, rows=source.rows()))
    template = "$part BETWEEN $low AND $high"
    within = sql(template, part=part.ref, low=cast(low, part.native), high=cast(high, part.native))
    has_null = matcher.nullable is None or part.name in matcher.nullable
    return any_of([within, sql("$part IS NULL", part=part.ref) if has_null else None])


def _writer(job: Job, matcher: Matcher, keys: Expr, in_range: Expr | None) -> ChangeWriter:
    target, identity, by_key = job.plan.target, job.identity, matcher.joins("b", "t")
    is_referenced = target.exists and target.database.is_referenced(target.name)
    updated = None  # deleting and inserting is quicker, where it has the same effect
    if is_referenced or job.plan.engine.dialect.prefers_update or set(job.batch.schema.names) - set(job.values):
        may_be_respelt = identity.normalize or identity.blank_keys == "merge"
        updated = [name for name in job.values if may_be_respelt or name not in (part.name for part in identity.key)]
    # A foreign key's own action can give a row a new id between two statements.
    is_row = by_key if is_referenced else job.is_row_of(keys, by_key)
    is_row = all_of([in_range and qualified(in_range, "t"), is_row])
    return ChangeWriter(job.plan, job.batch, matcher, job.values, updated, is_row)


def _write_tombstones(job: Job, terms: Sequence[Term], classified: Expr, count: int) -> None:
    """A tombstone keeps only the key and the order, unless the key is blank and so the whole row is its identity."""
    job.settings.side_tables.add(TOMBSTONES)
    job.settings.facts["tombstones"] = job.settings.facts.get("tombstones", 0) + count
    columns, kept = job.batch.columns, {part.name for part in job.identity.key} | _column_names(terms)
    template, blank = "CASE WHEN $blank THEN $value END", job.identity.is_blank()
    values = [col.ref if col.name in kept else sql(template, blank=blank, value=col.ref) for col in columns]
    deletes = having(classified, ChangeOutcome.DELETED, ChangeOutcome.ALREADY_GONE)
    rows = sql("SELECT $values FROM $rows AS c", values=values, rows=deletes)
    job.plan.changes.rows.append(Insert(job.plan.target.side(TOMBSTONES).name, [c.name for c in columns], rows, count))


def require_unique_keys(job: Job) -> None:
    target, identity = job.plan.target, job.identity
    stored = Source(target.session, target.engine, job.batch.schema, job.batch.stored(target))
    rule = Rule(replace(identity, blank_keys="keep") if identity.blank_keys == "error" else identity, job.order)
    blanks = evidence.count_blank_keys(stored, rule.identity) > 0
    sizes = repeats.group_sizes(stored.relation, rule, blanks=blanks)
    _, _, repeating = target.engine.one(repeats.totals(sizes))
    if not repeating:
        return
    key = [part.name for part in identity.key]
    samples = listed(
        evidence.key_text(list(group.key.values())) for group in evidence.largest_groups(stored, rule, sizes)
    )
    raise InputError(
        f"{target.label}: {counted(int(repeating), 'key repeats', 'keys repeat')} there "
        f"already ({', '.join(key)} {samples}), "
        f"so an upsert cannot tell which row to update. Clean it first:\n  {_dedupe_command(job, blanks=blanks)}"
    )


def _dedupe_command(job: Job, *, blanks: bool) -> str:
    """The command that leaves the target with no two rows that this load would take for one."""
    from onerow.core.shell import command

    identity, target = job.identity, job.plan.target
    compared = {col.name for col in identity.compared}
    options = {
        "key": [part.name for part in identity.key],
        "order_by": [name for name in job.order.names if not name.startswith(":")],
        "keep": job.settings.options.get("keep"),
        "normalize": sorted(identity.normalize),
        "blank_keys": identity.blank_keys == "merge" and "merge",
        "blank_values": list(identity.blank_values),
        "ignore": [name for name in target.schema.names if blanks and name not in compared],
        "in_place": True,
    }
    return command("dedupe", [target.label], {name: value for name, value in options.items() if value})


def _check_stored_ties(job: Job, classified: Expr, is_tie: Expr, ties: int) -> None:
    source, names = job.batch.source, listed(job.order.names)
    problem = f"{counted(ties, 'row differs', 'rows differ')} from the stored row with the same {names}"
    if job.order.refuse_ties:
        raise InputError(
            f"{source.label}: {problem} ({evidence.sample_keys(source, job.identity, classified, is_tie)}).\n"
            "Add another --order-by column, or drop --on-tie error to let the later load win."
        )
    source.session.warn(f"{problem}; the later load won.")
