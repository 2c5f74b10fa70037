"""The one-pass strategy's results, in the dedupe command's terms."""

from dataclasses import replace

from onerow.commands.dedupe.outcome import Outcome, reported, undecided
from onerow.commands.dedupe.request import DedupeOptions, DedupeResult
from onerow.io.destinations.base import open_destination
from onerow.io.sources import Source
from onerow.ranking import evidence, one_pass
from onerow.rules.classify import tally, with_outcome
from onerow.rules.identity import TEXTUAL, directions
from onerow.sqlgen.trees import Expr, sql

_NEED_MORE_PASSES = ("removed", "map", "fill", "collect", "batch_col", "window", "dry_run", "sql")


def in_one_pass(source: Source, options: DedupeOptions) -> DedupeResult | None:
    if not options.keys() >= {"engine", "output"} or source.is_frame or any(map(options.get, _NEED_MORE_PASSES)):
        return None
    folder, outcome = open_destination(options["output"], source, options), undecided(source, options)
    if not one_pass.can_write_directly(source, outcome.rule, folder):
        return None
    rows_in, kept, ties, blank_keys = one_pass.write_directly(source, outcome.rule, outcome.kept.schema, folder)
    result = reported(replace(outcome, counts=(kept, rows_in - kept, ties, blank_keys)), options)
    result.output = folder.label
    return result


def by_ranked_copy(source: Source, options: DedupeOptions) -> Outcome | None:
    if options.keys() & {"batch_col", "sql"}:
        return None
    ordering = (source.schema.get(name) for name, _ in directions(source.schema, options.get("order_by")))
    if any(col and col.kind in TEXTUAL for col in ordering):  # whose format is first checked on every row
        source.materialize()
    outcome = undecided(source, options)
    source.session.step("Finding duplicates")
    rule, copy = outcome.rule, one_pass.ranked_copy(source, outcome.rule)
    columns: list[Expr] = [*source.schema.refs]
    rows = sql("SELECT $columns FROM $copy AS c", columns=columns, copy=copy)
    rows_in, rows_out, ties, blank_keys = source.engine.one(tally(copy))
    if blank_keys and rule.identity.blank_keys == "error":
        evidence.count_blank_keys(source.part(rows), rule.identity)
    kept = replace(outcome.kept, relation=with_outcome(copy, columns, kept=True), key=rule.identity.key)
    lost = replace(kept, relation=with_outcome(copy, columns, kept=False), schema=source.schema)
    return Outcome(rule, kept, lost, rows, copy, (rows_out, rows_in - rows_out, ties, blank_keys))
