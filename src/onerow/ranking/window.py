"""Ranks the rows of a file or a frame in SQL, and gives the result as bit masks over their positions."""

from typing import NamedTuple

from onerow.core.errors import InputError
from onerow.io.mask import MOST_ROWS, Mask
from onerow.io.sources import Source
from onerow.rules.classify import BLANK, KEPT, TIE, Rule, classify
from onerow.sqlgen.trees import POSITION, Expr, call, column, sql


class Masks(NamedTuple):
    """A row in neither mask is not input: it fails --where, or is a blank line."""

    kept: Mask
    dropped: Mask
    ties: int
    blank_keys: int


def rank_in_sql(source: Source, rule: Rule, rows: Expr, length: int, *, blanks: bool) -> Masks:
    """Rank `rows`, which must hold every row of each of their keys. The whole source has `length` rows."""
    if length >= MOST_ROWS:
        raise InputError(
            f"{source.label}: over {MOST_ROWS:,} rows. Take the files in parts, or load them into a table."
        )
    if not (rule.can_tie or rule.batches or rule.order.terms or blanks) and source.ordered:
        return _one_of_equal_rows(source, rule, rows, length)
    query = sql(
        "SELECT $kept, $dropped, count(*) FILTER ($tie), count(*) FILTER ($blank) FROM $classified AS c",
        kept=Mask.aggregate(column(KEPT), length),
        dropped=Mask.aggregate(sql("NOT $kept", kept=column(KEPT)), length),
        tie=column(TIE),
        blank=column(BLANK),
        classified=classify(rows, rule, [column(POSITION)], blanks=blanks),
    )
    kept, dropped, ties, blank_keys = source.engine.one(query)
    return Masks(Mask(kept or b"", length), Mask(dropped or b"", length), ties, blank_keys)


def _one_of_equal_rows(source: Source, rule: Rule, rows: Expr, length: int) -> Masks:
    """Where position alone decides, grouping whole rows is far quicker than sorting them."""
    best = call("max" if rule.order.keep_last else "min", column(POSITION))
    template = "SELECT $all FROM (SELECT $best AS _onerow_position FROM $rows AS r GROUP BY $groups) AS g"
    every = Mask.aggregate(sql("TRUE"), length)
    (kept,) = source.engine.one(sql(template, all=every, best=best, rows=rows, groups=rule.groups(blanks=False)))
    (present,) = source.engine.one(sql("SELECT $all FROM $rows AS r", all=every, rows=rows))
    dropped = (int.from_bytes(present) ^ int.from_bytes(kept)).to_bytes(len(kept)) if kept else b""
    return Masks(Mask(kept or b"", length), Mask(dropped, length), 0, 0)
