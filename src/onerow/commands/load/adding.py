"""The modes that only add rows: append, distinct and unseen."""

from onerow.incremental.job import Counts, Job
from onerow.incremental.unstable_key import warn_of_unstable_key
from onerow.ranking.groups import key_stats
from onerow.rules.batches import Batches
from onerow.rules.classify import Rule, classify, with_outcome
from onerow.rules.identity import ALL_FILES
from onerow.sqlgen.trees import Expr, alias, column, sql


def append(job: Job) -> Counts:
    rows = job.batch.source.rows()
    count = job.plan.engine.count(rows)
    job.insert(rows, count)
    return Counts(inserted=count)


def distinct(job: Job) -> Counts:
    groups = job.duplicate_groups()
    matcher = groups.stats.matcher
    template = "SELECT * FROM $rows AS b WHERE NOT EXISTS (SELECT 1 FROM $stored AS t WHERE $same)"
    new = sql(
        template,
        rows=groups.kept(),
        stored=job.batch.stored(job.plan.target, near=matcher.exact),
        same=matcher.joins("b", "t"),
    )
    counts = _add(job, new, groups.stats.rows, groups.dropped)
    counts.ties, counts.blank_keys = groups.ties, groups.stats.blank_keys
    return counts


def unseen(job: Job) -> Counts:
    """The n-th copy of a row is new if the target has fewer than n."""
    source, engine = job.batch.source, job.plan.engine
    rule = Rule(job.identity, job.order, Batches.of(source, job.batch_col or ALL_FILES))
    stats = key_stats(source, job.identity, source.rows())
    matcher = stats.matcher
    carried: list[Expr] = [
        column(col.name) for col in engine.describe(sql("SELECT * FROM $rows AS r", rows=source.rows()))
    ]
    fullest = with_outcome(classify(source.rows(), rule, carried, blanks=matcher.blanks), carried, kept=True)
    # The best rows get the highest numbers, so they are the ones added to a key that is partly stored.
    number = sql(
        "count(*) OVER (PARTITION BY $parts) + 1 - row_number() OVER (PARTITION BY $parts ORDER BY $best)",
        parts=matcher.parts(),
        best=job.order.ranking(),
    )
    copies = job.plan.materialize(
        sql("SELECT *, $number FROM $rows AS f", number=alias(number, "_onerow_copy"), rows=fullest), "copies"
    )
    template = """
        SELECT * FROM $copies AS b WHERE NOT EXISTS (
          SELECT 1 FROM (SELECT *, row_number() OVER (PARTITION BY $parts ORDER BY $parts) AS _onerow_copy
                         FROM $stored AS t WHERE EXISTS (SELECT 1 FROM $copies AS b WHERE $same)) AS t
          WHERE $same AND t._onerow_copy = b._onerow_copy)"""
    new = sql(
        template,
        copies=copies,
        parts=matcher.parts(),
        stored=job.batch.stored(job.plan.target, near=matcher.exact),
        same=matcher.joins("b", "t"),
    )
    counts = _add(job, new, stats.rows, stats.rows - engine.count(copies))
    counts.blank_keys = stats.blank_keys
    return counts


def _add(job: Job, new: Expr, rows: int, repeated: int) -> Counts:
    new = job.plan.materialize(new, "new")
    inserted = job.plan.engine.count(new)
    if inserted:
        job.insert(new, inserted)
    if inserted == rows - repeated:
        warn_of_unstable_key(job, new)
    return Counts(inserted=inserted, unchanged=rows - repeated - inserted, repeated=repeated)
