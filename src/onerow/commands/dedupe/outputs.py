"""The places that one `dedupe` writes: --removed, --map and -o."""

from dataclasses import replace
from itertools import combinations

from onerow.commands.dedupe.request import DedupeOptions, DedupeResult
from onerow.core.errors import InputError
from onerow.core.options import flag
from onerow.io.destinations.base import Destination, open_destination, write_all
from onerow.io.rows import Rows
from onerow.io.sources import Source
from onerow.ranking.result import Ranking
from onerow.rules.survivorship import successions
from onerow.sqlgen.schema import Schema
from onerow.sqlgen.trees import column, sorted_by, sql


class Outputs:
    """The destinations are checked when this is built, before any work is done."""

    def __init__(self, source: Source, options: DedupeOptions) -> None:
        self._id = source.schema.find(options["id"], "--id") if "map" in options else None
        self._written = False
        unpartitioned = options.copy()
        unpartitioned.pop("partition_by", None)
        # In this order, the dropped rows are safe before the output replaces anything.
        places = {"removed": options.get("removed"), "map": options.get("map"), "output": options.get("output")}
        self._destinations = {
            option: open_destination(place, source, options if option == "output" else unpartitioned)
            for option, place in places.items()
            if place is not None
        }
        for (option, one), (other_option, other) in combinations(self._destinations.items(), 2):
            if one.is_same(other):
                raise InputError(
                    f"{one.label}: {flag(option)} and {flag(other_option)} would both go here. Name two places."
                )

    @property
    def output(self) -> Destination | None:
        return self._destinations.get("output")

    def name_in(self, result: DedupeResult) -> None:
        labels = {option: destination.label for option, destination in self._destinations.items()}
        result.output, result.removed_to, result.map_to = map(labels.get, ("output", "removed", "map"))

    def write(self, ranking: Ranking, kept: Rows | None = None) -> None:
        rows = {"removed": ranking.dropped, "map": self._id_map(ranking), "output": kept or ranking.kept}
        write_all([(destination, rows[option]) for option, destination in self._destinations.items()])
        self._written = True

    def write_dropped(self, ranking: Ranking, result: DedupeResult) -> None:
        """For a run in place. A second run drops nothing, and must not overwrite what the first one wrote."""
        if result.removed:
            self.name_in(result)
            if not (result.dry_run or self._written):
                self.write(ranking)

    def _id_map(self, ranking: Ranking) -> Rows:
        if self._id is None:
            return ranking.dropped
        exact = ranking.rule.identity.dialect.comparable
        pairs = sql(
            "SELECT old_0 AS loser_id, new_0 AS survivor_id FROM $rows AS s ORDER BY $order",
            rows=successions(ranking.candidates, ranking.rule, [self._id], blanks=ranking.blanks),
            order=[sorted_by(exact(column(name), self._id), descending=False) for name in ("new_0", "old_0")],
        )
        columns = (replace(self._id, name=name, untyped=False) for name in ("loser_id", "survivor_id"))
        return Rows(ranking.source, Schema(columns, ranking.source.label), pairs)
