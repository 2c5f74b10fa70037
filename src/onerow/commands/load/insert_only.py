"""The modes that only add rows: append, distinct and unseen."""

from dataclasses import replace

from onerow.incremental.batch_load import BatchLoad, Counts
from onerow.incremental.unstable_key import warn_of_unstable_key
from onerow.ranking.groups import KeyStats, key_stats
from onerow.rules.batches import Batches
from onerow.rules.classify import Rule, classify, with_outcome
from onerow.rules.identity import ALL_FILES
from onerow.rules.relations import anti_join, over, semi_join, where, with_columns
from onerow.sqlgen.trees import Expr, all_of, sql


def append(load: BatchLoad) -> Counts:
    count = load.engine.count(load.batch.rows)
    load.batch.insert(load.values, load.batch.rows, count)
    return Counts(rows_in=count, inserted=count)


def distinct(load: BatchLoad) -> Counts:
    groups = load.duplicate_groups()
    matcher = groups.stats.matcher
    new = anti_join(groups.kept(), load.batch.stored(load.target, near=matcher.exact), matcher.joins("t", "b"))
    return replace(_add(load, new, groups.stats, groups.dropped), ties=groups.ties)


def unseen(load: BatchLoad) -> Counts:
    """The n-th copy of a row is new if the target has fewer than n."""
    source, engine = load.source, load.engine
    rule = Rule(load.identity, load.order, Batches.of(source, load.batch_col or ALL_FILES))
    stats = key_stats(source, load.identity, source.rows())
    matcher = stats.matcher
    carried: list[Expr] = [col.ref for col in engine.describe(where(source.rows()))]
    fullest = with_outcome(classify(source.rows(), rule, carried, blanks=matcher.blanks), carried, kept=True)
    # The best rows get the highest numbers, so they are the ones added to a key that is partly stored.
    size, place = over("count(*)", matcher.parts()), over("row_number()", matcher.parts(), load.order.ranking())
    number = sql("$size + 1 - $place", size=size, place=place)
    copies = load.plan.materialize(with_columns(fullest, {"_onerow_copy": number}), "copies")
    parts, same = matcher.parts(), matcher.joins("t", "b")
    stored = semi_join(load.batch.stored(load.target, near=matcher.exact), copies, same)
    stored = with_columns(stored, {"_onerow_copy": over("row_number()", parts, parts)})
    new = anti_join(copies, stored, all_of([same, sql('t."_onerow_copy" = b."_onerow_copy"')]))
    return _add(load, new, stats, stats.rows - engine.count(copies))


def _add(load: BatchLoad, new: Expr, stats: KeyStats, repeated: int) -> Counts:
    new = load.plan.materialize(new, "new")
    if inserted := load.engine.count(new):
        load.batch.insert(load.values, new, inserted)
    if not (unchanged := stats.rows - repeated - inserted):
        warn_of_unstable_key(load, new)
    return Counts(
        rows_in=stats.rows, inserted=inserted, unchanged=unchanged, repeated=repeated, blank_keys=stats.blank_keys
    )
