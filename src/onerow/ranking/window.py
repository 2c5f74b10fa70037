"""The outcome of every row of a file or a frame. SQL decides; on large input a sieve first settles the easy rows."""

from dataclasses import dataclass

from onerow.core.errors import InputError
from onerow.io.mask import MOST_ROWS, Mask
from onerow.io.sources import Source
from onerow.ranking.evidence import count_blank_keys
from onerow.rules.classify import BLANK, KEPT, TIE, Rule, classify
from onerow.sqlgen.trees import POSITION, Expr, call, column, sql


@dataclass(frozen=True)
class Decision:
    """Rows in neither mask are not input: they fail --where, or are blank lines."""

    kept: Mask
    lost: Mask
    ties: int
    blank_keys: int

    @property
    def rows_out(self) -> int:
        return int.from_bytes(self.kept.bits).bit_count()

    @property
    def removed(self) -> int:
        return int.from_bytes(self.lost.bits).bit_count()


def decide_exactly(source: Source, rule: Rule) -> Decision:
    source.session.step("Ranking rows")
    length = source.engine.count(source.every_row(numbered=False))
    return rank(source, rule, source.rows(), length, blanks=count_blank_keys(source, rule.identity) > 0)


def rank(source: Source, rule: Rule, rows: Expr, length: int, *, blanks: bool) -> Decision:
    """Decide on `rows`, which hold every rival of each of them, out of a source of that length."""
    if length >= MOST_ROWS:
        raise InputError(
            f"{source.label}: over {MOST_ROWS:,} rows. Take the files in parts, or load them into a table."
        )
    if not (rule.can_tie or rule.deliveries or rule.order.terms or blanks) and source.ordered:
        return _last_of_equals(source, rule, rows, length)
    query = sql(
        "SELECT $kept, $lost, count(*) FILTER ($tie), count(*) FILTER ($blank) FROM $classified AS c",
        kept=Mask.aggregate(column(KEPT), length),
        lost=Mask.aggregate(sql("NOT $kept", kept=column(KEPT)), length),
        tie=column(TIE),
        blank=column(BLANK),
        classified=classify(rows, rule, [column(POSITION)], blanks=blanks),
    )
    kept, lost, ties, blank_keys = source.engine.one(query)
    return Decision(Mask(kept or b"", length), Mask(lost or b"", length), ties, blank_keys)


def _last_of_equals(source: Source, rule: Rule, rows: Expr, length: int) -> Decision:
    """Or the first. Grouping whole rows is far quicker than sorting them."""
    best = call("max" if rule.order.keep_last else "min", column(POSITION))
    template = "SELECT $all FROM (SELECT $best AS _onerow_position FROM $rows AS r GROUP BY $groups) AS g"
    every = Mask.aggregate(sql("TRUE"), length)
    (kept,) = source.engine.one(sql(template, all=every, best=best, rows=rows, groups=rule.groups(blanks=False)))
    (present,) = source.engine.one(sql("SELECT $all FROM $rows AS r", all=every, rows=rows))
    lost = (int.from_bytes(present) ^ int.from_bytes(kept)).to_bytes(len(kept)) if kept else b""
    return Decision(Mask(kept or b"", length), Mask(lost, length), 0, 0)
