"""`dedupe` from files to a folder on a cluster, where moving rows costs most: one job ranks, counts and writes."""

from onerow.commands.dedupe.outputs import Outputs
from onerow.commands.dedupe.request import MERGING, DedupeOptions, DedupeResult
from onerow.commands.dedupe.summary import summarize
from onerow.io.cluster.files import ClusterFolder
from onerow.io.rows import Rows
from onerow.io.sources import Source
from onerow.ranking.result import Counts
from onerow.rules.classify import KEPT, Rule, classify, tally
from onerow.sqlgen.schema import Schema
from onerow.sqlgen.trees import column

_NEED_MORE_PASSES = (*MERGING, "removed", "map", "or_key", "batch_col", "window", "dry_run", "sql")


def write_in_one_pass(source: Source, options: DedupeOptions, outputs: Outputs, columns: Schema) -> DedupeResult | None:
    """None, with nothing done, if the rows are needed more than once."""
    folder = outputs.output
    if not (isinstance(folder, ClusterFolder) and folder.engine is source.engine):
        return None
    if source.is_frame or any(map(options.get, _NEED_MORE_PASSES)):
        return None
    rule = Rule.of(source, options)
    if rule.identity.blank_keys == "error" or (rule.can_tie and rule.order.forbids_ties(by_position=False)):
        return None  # the counts come only after the write, too late to refuse it
    source.session.step("Writing")
    ranked = classify(source.rows(), rule, [*columns.refs])
    rows = Rows(source, columns, ranked, key=rule.identity.key)
    total, kept, ties, blank_keys = folder.write_counting(rows, column(KEPT), tally(ranked))
    result = summarize(source, rule, Counts(kept, total - kept, ties, blank_keys), options)
    outputs.name_in(result)
    return result
