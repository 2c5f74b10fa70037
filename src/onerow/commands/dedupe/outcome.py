"""Old names, until the in-place modules have moved to the new ones."""

from onerow.commands.dedupe.request import merge_of
from onerow.commands.dedupe.summary import reported
from onerow.ranking.result import Ranking as Outcome
from onerow.ranking.strategy import by_candidates as by_value
from onerow.ranking.strategy import rank as by_position

__all__ = ["Outcome", "by_position", "by_value", "merge_of", "reported"]
