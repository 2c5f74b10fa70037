"""Choosing how a cluster dedupes large Parquet files, from one scan of their key and order columns."""

from dataclasses import dataclass, replace

from onerow.backends.spark.client import MOST_BROADCAST
from onerow.commands.dedupe.outcome import Outcome, by_value, undecided
from onerow.commands.dedupe.request import DedupeOptions
from onerow.io.cluster.files import ClusterParquet
from onerow.io.cluster.listing import Listing
from onerow.io.sources import Source
from onerow.ranking import evidence
from onerow.ranking.cluster.mask import by_mask
from onerow.ranking.groups import KeyStats
from onerow.rules import candidates as rivals
from onerow.rules.classify import Rule
from onerow.rules.identity import Identity
from onerow.rules.timeline import Matcher
from onerow.sqlgen.trees import Expr, count_if, sql

FEWEST_BYTES = 250 << 20  # for each core; with fewer, the extra jobs cost more than the shuffle that they save
_MOST_BYTES = 100 << 30  # more would seldom leave little enough to broadcast
FEW_RIVALS = 0.1  # of all rows
FEW_TIES = 0.15
SAMPLED = 256  # one key in so many


@dataclass(frozen=True)
class Survey:
    rows: int
    blank_keys: int
    rivals: int  # an estimate of the rows that share their key with another
    tied: int  # and of those that share their first order value too

    @property
    def has_few_rivals(self) -> bool:
        return self.rivals <= min(FEW_RIVALS * self.rows, 2 * MOST_BROADCAST)

    @property
    def has_few_ties(self) -> bool:
        return self.tied + self.blank_keys <= FEW_TIES * self.rows

    def stats(self, identity: Identity) -> KeyStats:
        nullable = frozenset(part.name for part in identity.key)
        return KeyStats(self.rows, self.blank_keys, Matcher(identity, self.blank_keys > 0, nullable))


def without_shuffle(source: Source, options: DedupeOptions) -> Outcome | None:
    """None where it is quicker to shuffle every row. All ways give the same rows: a poor estimate costs only time."""
    if not isinstance(source, ClusterParquet) or source.where or source.retyped or "batch_col" in options:
        return None
    engine, size = source.engine, source.engine.size_of(source.relation)
    if size is None or not FEWEST_BYTES * engine.cores <= size <= _MOST_BYTES:
        return None
    outcome = undecided(source, options)
    if not (rule := outcome.rule).identity.key:
        return None
    source.session.step("Finding duplicates")
    engine.size_shuffles_for(size)
    files, found = Listing(engine, source.path), _survey(source, rule)
    if found.blank_keys and rule.identity.blank_keys == "error":
        evidence.count_blank_keys(source, rule.identity)
    if found.has_few_rivals:
        known = engine.materialize(_repeated_hashes(source, rule), "repeated"), found.stats(rule.identity)
        outcome = by_value(source, options, source.rows(), engine.materialize, known=known)
    elif rule.order.terms and found.has_few_ties and (rows := files.positioned(source.scan, found.rows)):
        outcome = by_mask(outcome, engine, rows, found.rows, found.blank_keys)
    else:
        return None
    return replace(outcome, kept=files.guarding(outcome.kept), lost=files.guarding(outcome.lost))


def _survey(source: Source, rule: Rule) -> Survey:
    """Counts the sampled values that stand alone, so that a key of very many rows tells even if it is not sampled."""
    identity = rule.identity
    # The low bits of `drawn` are 0 for a key, 1 for a key with its order value, and 2 for the rows passed over.
    groups = sql(
        """SELECT drawn, count(*) AS n, $blanks AS blanks FROM (
               SELECT CASE WHEN (k & $last) = 0 THEN k WHEN ($pair & $last) = 1 THEN $pair ELSE 2 END AS drawn, blank
               FROM (SELECT $hashed AS k, $merit AS merit, $blank AS blank FROM $rows AS r) AS r
           ) AS r GROUP BY drawn""",
        blanks=count_if(sql("blank")),
        last=SAMPLED - 1,
        pair=identity.dialect.hashed([sql("k"), sql("merit")]),
        hashed=rivals.hashed(rule),
        merit=rule.order.terms[0].value if rule.order.terms else 0,
        blank=identity.is_blank(),
        rows=source.rows(),
    )
    alone = [count_if(sql("n = 1 AND (drawn & $last) = $kind", last=SAMPLED - 1, kind=kind)) for kind in (0, 1)]
    template = "SELECT coalesce(sum(n), 0), coalesce(sum(blanks), 0), $alone FROM $groups AS g"
    rows, blank_keys, keys, pairs = source.engine.one(sql(template, alone=alone, groups=groups))
    return Survey(rows, blank_keys, rows - keys * SAMPLED, rows - pairs * SAMPLED)


def _repeated_hashes(source: Source, rule: Rule) -> Expr:
    """Where few repeat, Spark's radix sort finds them sooner than its two hash tables."""
    template = """SELECT DISTINCT _onerow_hash FROM (
                      SELECT _onerow_hash, count(*) OVER (PARTITION BY _onerow_hash) AS n
                      FROM (SELECT $hashed AS _onerow_hash FROM $rows AS r) AS r
                  ) AS h WHERE n > 1"""
    return sql(template, hashed=rivals.hashed(rule), rows=source.rows())
