"""What ranking gives back, whichever strategy did the work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onerow.io.rows import Rows
from onerow.io.sources import Source
from onerow.rules.classify import Rule
from onerow.sqlgen.trees import Expr


class Counts(NamedTuple):
    kept: int
    dropped: int
    ties: int  # keys whose best rows differ
    blank_keys: int  # rows


@dataclass(frozen=True)
class Ranking:
    """Which rows of a source are kept, and which are dropped."""

    rule: Rule
    kept: Rows
    dropped: Rows
    candidates: Expr  # at least the rows that have a duplicate; those of a table also have the column KEPT
    counts: Counts
    # A condition on a stored row's id, where a bit mask can answer without a join.
    is_dropped: Callable[[Sequence[Expr]], Expr | None] = lambda row_id: None
    partitions: Expr | None = None  # a condition in constants that all the candidates meet

    @property
    def source(self) -> Source:
        return self.kept.source

    @property
    def blanks(self) -> bool:
        return self.counts.blank_keys > 0
