"""The upsert mode: one row per key, whatever order the rows arrive in."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from onerow.core.errors import InputError, counted, listed
from onerow.incremental.job import Counts, Job
from onerow.incremental.matching import matched
from onerow.incremental.unstable_key import warn_of_unstable_key
from onerow.io.sources import Source
from onerow.ranking import evidence
from onerow.rules import repeats, upsert
from onerow.rules.classify import Rule
from onerow.rules.identity import Order, Term
from onerow.rules.timeline import Matcher, omitted
from onerow.rules.upsert import FOUND, Outcome, Upsert, Writes
from onerow.sqlgen.schema import Kind, Schema
from onerow.sqlgen.trees import Expr, alias, all_of, any_of, cast, column, qualified, sql, union_all

TOMBSTONES = "tombstones"


def upsert_rows(job: Job) -> Counts:
    plan, batch, source = job.plan, job.batch, job.batch.source
    if plan.target.exists and not job.settings.facts.get("unique"):
        require_unique_keys(job)
    helpers = {col.name for col in plan.engine.describe(source.relation)}
    partial = [col.name for col in batch.columns if omitted(col.name) in helpers]
    best = job.duplicate_groups(partial)
    matcher, changes, keys = best.stats.matcher, best.kept(), best.stats.rows - best.lost

    buried = _tombstones(job)
    terms = _stored_order(job, matcher, buried)
    ordering = {found.name for term in terms for found in term.value.find_all(exp.Column)}
    compared = [col for col in job.identity.compared if col in batch.columns and col.name not in ordering]
    step = Upsert(matcher, terms, batch.columns, compared, partial, stored_wins_ties=not job.order.keep_last)
    row_ids = job.row_ids
    stored = batch.stored(
        plan.target,
        None,
        alias(True, FOUND),
        *(alias(value, name) for name, value in row_ids.items()),
        near=matcher.exact,
    )
    is_row = job.is_row or matcher.joins("b", "t")
    if reach := _partitions_reached(job, matcher):
        stored = sql("SELECT * FROM $rows AS r WHERE $reach", rows=stored, reach=reach)
        is_row = all_of([qualified(reach, "t"), is_row])
    source.session.step("Matching rows")
    found = matched(job, step, changes, stored, buried)
    classified = found.rows
    *by_outcome, stored_ties, were_buried = plan.engine.one(upsert.tally(found.outcomes))
    counts = dict(zip(Outcome, by_outcome, strict=True))
    if sum(by_outcome) > keys:  # another writer has added duplicates since the last load
        require_unique_keys(job)
    if stored_ties and terms and job.order.refuse_ties:
        raise _stored_tie_error(job, classified, stored_ties)
    if plan.target.exists and counts[Outcome.INSERTED] == keys > 0:
        warn_of_unstable_key(job, classified)

    writes = Writes(plan.target.name, job.values, job.narrowed(is_row, found.outcomes), _updated_columns(job))
    plan.changes.rows += writes.statements(classified, found.outcomes, counts)
    if were_buried or (terms and counts[Outcome.DELETED] + counts[Outcome.ALREADY_GONE]):
        job.settings.side_tables.add(TOMBSTONES)
        plan.changes.rows += step.write_tombstones(plan.target.side(TOMBSTONES).name, classified, batch.columns)
    if TOMBSTONES in job.settings.side_tables:
        batch.define(plan.target.side(TOMBSTONES), batch.schema.columns)
    job.settings.facts["unique"] = True
    return Counts(
        inserted=counts[Outcome.INSERTED],
        updated=counts[Outcome.UPDATED],
        unchanged=counts[Outcome.UNCHANGED] + counts[Outcome.ADVANCED] + counts[Outcome.ALREADY_GONE],
        stale=counts[Outcome.STALE],
        repeated=best.lost,
        deleted=counts[Outcome.DELETED],
        ties=best.ties + (stored_ties if terms else 0),
        blank_keys=best.stats.blank_keys,
    )


def _partitions_reached(job: Job, matcher: Matcher) -> Expr | None:
    """Where the partition column is part of the key, a row can meet stored rows only within the batch's range."""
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


def _tombstones(job: Job) -> Expr | None:
    if TOMBSTONES not in job.settings.side_tables:
        return None
    return job.batch.stored(job.plan.target.side(TOMBSTONES), job.batch.schema.columns, alias(True, FOUND))


def _stored_order(job: Job, matcher: Matcher, buried: Expr | None) -> Sequence[Term]:
    """The order's terms that a stored row has too. Text is read in a notation that fits both sides."""
    source = job.batch.source
    names = [name for name in job.order.names if not name.startswith(":") or source.schema.get(name)]
    columns = source.schema.pick([name.removesuffix(":desc") for name in names], "--order-by")
    if any(col.kind in (Kind.TEXT, Kind.JSON) for col in columns):
        refs = [col.ref for col in columns]
        template = "SELECT $refs FROM $rows AS t WHERE EXISTS (SELECT 1 FROM $batch AS b WHERE $same)"
        sides = [rows for rows in (job.batch.stored(job.plan.target), buried) if rows is not None]
        met = [sql(template, refs=refs, rows=rows, batch=source.rows(), same=matcher.joins("b", "t")) for rows in sides]
        both = job.plan.materialize(
            union_all([sql("SELECT $refs FROM $rows AS b", refs=refs, rows=source.rows()), *met]), "order"
        )
        source = Source(source.session, source.engine, Schema(columns, job.plan.target.label), both)
    return (
        Order.of(source, {"order_by": names, "keep": "last" if job.order.keep_last else "first"}).terms if names else ()
    )


def _updated_columns(job: Job) -> list[str] | None:
    """None where deleting and inserting is quicker and comes to the same."""
    target, identity = job.plan.target, job.identity
    whole = set(job.values) >= set(job.batch.schema.names)
    if whole and not (
        job.plan.engine.dialect.prefers_update or (target.exists and target.database.is_referenced(target.name))
    ):
        return None
    respelt = identity.normalize or identity.blank_keys == "merge"
    return [name for name in job.values if respelt or name not in (part.name for part in identity.key)]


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
        f"so an upsert cannot tell which row to update. Clean it first:\n  {_cleaning(job, blanks=blanks)}"
    )


def _cleaning(job: Job, *, blanks: bool) -> str:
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


def _stored_tie_error(job: Job, classified: Expr, ties: int) -> InputError:
    template = "SELECT $key FROM $rows AS c WHERE $tied ORDER BY $key LIMIT $most"
    key = [part.ref for part in job.identity.key]
    query = sql(
        template,
        key=key,
        rows=upsert.having(classified, Outcome.UPDATED),
        tied=column(upsert.TIED),
        most=evidence.SAMPLES + 1,
    )
    samples = listed(map(evidence.key_text, job.plan.engine.fetch(query)), evidence.SAMPLES)
    return InputError(
        f"{job.batch.source.label}: {counted(ties, 'row differs', 'rows differ')} from the stored row with the same "
        f"{', '.join(job.order.names)} ({listed(part.name for part in job.identity.key)} {samples}).\n"
        "Add another --order-by column, or drop --on-tie error to let the later load win."
    )
