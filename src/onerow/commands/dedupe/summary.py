"""The result of a `dedupe`, with its warnings."""

from dataclasses import replace

from onerow.commands.dedupe.request import DedupeOptions, DedupeResult
from onerow.core.errors import counted
from onerow.core.options import duration
from onerow.io.sources import Source
from onerow.ranking import evidence
from onerow.ranking.result import Counts, Ranking
from onerow.rules import repeats
from onerow.rules.classify import Rule
from onerow.rules.identity import ROW
from onerow.rules.normalization import NORMALIZATIONS
from onerow.sqlgen.schema import Kind


def reported(ranking: Ranking, options: DedupeOptions) -> DedupeResult:
    """The result, unless ties stop the run."""
    source, rule = ranking.source, ranking.rule
    evidence.refuse_ties(source, rule, ranking.counts.ties, by_position=source.ordered and not options.get("in_place"))
    result = summarize(source, rule, ranking.counts, options)
    if result.removed and options.get("dry_run"):
        rows = source.rows(numbered=bool(rule.within)) if source.ordered else ranking.candidates
        rows = rule.prepared(rows, blanks=ranking.blanks)
        result.largest_groups = evidence.largest_groups(
            source, rule, repeats.group_sizes(rows, rule, blanks=ranking.blanks)
        )
    return result


def summarize(source: Source, rule: Rule, counts: Counts, options: DedupeOptions) -> DedupeResult:
    key, *or_keys = ([part.name for part in link.key] for link in rule.identity.links or [rule.identity])
    result = DedupeResult(
        rows_in=counts.kept + counts.dropped,
        rows_out=counts.kept,
        removed=counts.dropped,
        ties=counts.ties,
        blank_keys=counts.blank_keys,
        key=key,
        or_keys=or_keys,
        order_by=list(rule.order.names),
        keep=options.get("keep", "last"),
        batch_col=rule.batches.name if rule.batches else None,
        window=[part.name for part in rule.window],
        within=duration(options["within"], "--within").total_seconds() if rule.within else None,
        source=source.label,
        in_place=bool(options.get("in_place")),
        dry_run=bool(options.get("dry_run") or options.get("sql")),
        warnings=source.session.warnings,
    )
    _add_warnings(source, rule, result)
    return result


def _add_warnings(source: Source, rule: Rule, result: DedupeResult) -> None:
    warn = source.session.warn
    if result.ties:
        warn(evidence.tie_warning(source, rule, result.ties))
    if result.blank_keys:
        blank = f"{counted(result.blank_keys, 'row has', 'rows have')} a blank key"
        merged = rule.identity.blank_keys == "merge"
        warn(f"{blank}, and {'counted as one key' if merged else 'only exact copies among them were removed'}.")
    for name in sorted({word.rpartition("=")[0] for word in rule.identity.normalize}):
        if name and name not in (part.name for part in rule.identity.columns) and "fill" not in source.session.options:
            warn(f"--normalize does nothing to {name}, which is in no key.")
    is_plain = not (rule.batches or rule.within or rule.identity.links)
    if result.removed and is_plain and not source.session.options.keys() & {"collect", "combine"}:
        from onerow.commands.dedupe.real_repeats import real_repeats_warning

        if warning := real_repeats_warning(
            source, rule.identity, unordered=bool(result.ties) or rule.order.names == (ROW,)
        ):
            warn(warning)
    if not result.rows_in:
        warn(f"{source.label} has no rows{' that meet --where' if source.where else ''}.")
    # A second pass over large input would cost more than the hint is worth; `scan` gives it there.
    if source.ordered and not source.is_large and (variants := _spelling_variants(source, rule, result)):
        warn(
            f"{counted(variants, 'kept key differs', 'kept keys differ')} from another only in case, spaces or "
            "Unicode form. --normalize case,space,unicode would join them."
        )


def _spelling_variants(source: Source, rule: Rule, result: DedupeResult) -> int:
    identity = rule.identity
    has_text = any(part.kind is Kind.TEXT for part in identity.key)
    if identity.normalize or identity.links or rule.batches or not has_text:
        return 0
    loose = replace(rule, identity=replace(identity, normalize=frozenset(NORMALIZATIONS)))
    blanks = result.blank_keys > 0
    sizes = repeats.group_sizes(loose.prepared(source.rows(), blanks=blanks), loose, blanks=blanks)
    _, extra, _ = source.engine.one(repeats.totals(sizes))
    return max(int(extra) - result.removed, 0)
