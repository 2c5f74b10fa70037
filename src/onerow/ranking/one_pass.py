"""Ranking on a cluster, where moving rows costs most: one scan and one shuffle classify every row."""

from onerow.io.destinations.base import Destination
from onerow.io.rows import Rows
from onerow.io.sources import Source
from onerow.rules.classify import KEPT, Rule, classify, tally
from onerow.sqlgen.schema import Schema
from onerow.sqlgen.trees import Expr, column


def ranked_copy(source: Source, rule: Rule) -> Expr:
    """The source's rows with KEPT, TIE and BLANK, kept on the cluster."""
    return source.engine.materialize(classify(source.rows(), rule, [*source.schema.refs]))


def can_write_directly(source: Source, rule: Rule, destination: Destination) -> bool:
    """A direct write gives its counts only afterwards, so it is not for a run that a count could refuse."""
    from onerow.io.cluster.files import ClusterFolder

    may_refuse = rule.identity.blank_keys == "error" or (rule.can_tie and rule.order.forbids_ties(by_position=False))
    is_on_cluster = isinstance(destination, ClusterFolder) and destination.engine is source.engine
    return is_on_cluster and not (may_refuse or source.is_frame)


def write_directly(source: Source, rule: Rule, kept_schema: Schema, destination: Destination) -> tuple[int, ...]:
    """Write the kept rows with no copy in between. Returns the counts of `tally`."""
    from onerow.io.cluster.files import ClusterFolder

    assert isinstance(destination, ClusterFolder)
    source.session.step("Writing")
    ranked = classify(source.rows(), rule, [*kept_schema.refs])
    rows = Rows(source, kept_schema, ranked, key=rule.identity.key)
    return destination.write_counting(rows, column(KEPT), tally(ranked))
