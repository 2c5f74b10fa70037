"""A plain dedupe to a folder on a cluster: one scan, one shuffle and one sort, counted as the rows are written."""

from collections.abc import Sequence
from dataclasses import replace

from onerow.deduping.outcome import reported, undecided
from onerow.deduping.request import DedupeOptions, DedupeResult
from onerow.destinations import open_destination
from onerow.engines.spark_files import ClusterFolder
from onerow.ops.classify import BLANK, KEPT, TIE, Rule, tally
from onerow.schema import Column, Kind, Schema
from onerow.sources import Source
from onerow.trees import Expr, alias, all_of, call, column, sql

_NEED_MORE_PASSES = ("removed", "map", "fill", "collect", "batch_col", "window", "dry_run", "sql")
_FLAGS = (KEPT, TIE, BLANK)


def _groups(rule: Rule) -> list[Expr]:
    """What tells rows with a blank key apart is one value, since Spark shuffles even a NULL as eight bytes."""
    identity, parts = rule.identity, rule.groups()
    if len(parts) == len(identity.columns):
        return parts
    contents = call("struct", *identity.contents())
    rest = sql("CASE WHEN $blank THEN $contents END", blank=identity.is_blank(), contents=contents)
    return [*parts[: len(identity.columns)], rest]


def _classified(rows: Expr, rule: Rule, carried: Sequence[Expr]) -> Expr:
    """As `classify`, from one frame of one window: Spark pays for each again, and its ranks copy every value.

    A hash of the contents tells a tie, which is good enough for a count.
    """
    identity, order = rule.identity, rule.order

    def of_better_rows(function: str, value: Expr) -> Expr:
        frame = "ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"
        template = f"{function}($value) OVER (PARTITION BY $groups ORDER BY $best {frame})"
        return sql(template, value=value, groups=_groups(rule), best=order.ranking())

    own, low, high = (column(f"_onerow_{name}") for name in ("contents", "low", "high"))
    as_good = (identity.dialect.same(term.value, of_better_rows("first_value", term.value)) for term in order.terms)
    of_better = [alias(of_better_rows("min", own), low.name)]
    tie = sql("FALSE")
    if rule.can_tie:  # on the first row that differs from all before it
        of_better += [alias(of_better_rows("max", own), high.name), alias(all_of(as_good), "_onerow_as_good")]
        tie = sql("$low = $high AND $own <> $low AND _onerow_as_good", low=low, high=high, own=own)
    flags = {KEPT: sql("$low IS NULL", low=low), TIE: tie, BLANK: identity.is_blank()}
    return sql(
        "SELECT $values FROM (SELECT *, $of_better FROM (SELECT *, $hashed FROM $rows AS r) AS r) AS r",
        values=[*carried, *map(alias, flags.values(), flags)],
        of_better=of_better,
        hashed=alias(identity.dialect.hashed(identity.contents()) if rule.can_tie else 0, own.name),
        rows=rows,
    )


def in_one_pass(source: Source, options: DedupeOptions) -> DedupeResult | None:
    """None where the rows are needed twice, or where a count could refuse the run, which must then write nothing."""
    if "output" not in options or any(map(options.get, _NEED_MORE_PASSES)):
        return None
    folder = open_destination(options["output"], source, options)
    if not isinstance(folder, ClusterFolder) or folder.engine is not source.engine:
        return None
    outcome = undecided(source, options)
    identity, order = outcome.rule.identity, outcome.rule.order
    if identity.blank_keys == "error" or (outcome.rule.can_tie and (order.refuse_ties or not order.terms)):
        return None
    source.session.step("Writing")
    columns = outcome.kept.schema
    classified = _classified(source.rows(), outcome.rule, columns.refs)
    flagged = Schema([*columns, *(Column(flag, Kind.BOOLEAN, "boolean") for flag in _FLAGS)], source.label)
    folder.prepare(replace(outcome.kept, schema=flagged, relation=classified, key=identity.key))
    observed, counts = folder.engine.observed(folder.frame, tally(classified))
    folder.frame = observed.where(KEPT).drop(*_FLAGS)
    folder.publish()
    rows_in, kept, ties, blank_keys = counts()
    result = reported(replace(outcome, counts=(kept, rows_in - kept, ties, blank_keys)), options)
    result.output = folder.label
    return result
