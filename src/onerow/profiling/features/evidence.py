"""All the features of an explanation: its key's, and how the rows of one key repeat."""

from math import log, log1p, prod

import numpy as np

from onerow.profiling.copies import Copies
from onerow.profiling.explanation import Differences, Explanation
from onerow.profiling.features.keys import KeyEvidence
from onerow.profiling.features.values import Features, mean, median, under
from onerow.profiling.fields import Field
from onerow.profiling.names import ADDITIVE, Hint
from onerow.profiling.sample import Sample, distinct, neighbours
from onerow.profiling.traits import IDS, Trait

_FIGURES = (Trait.MEASURE, Trait.NUMBER)
_CATEGORIES = (Trait.LABEL, Trait.CODE, Trait.SMALL, Trait.PROSE)


class Evidence:
    """Works out the features of one sample's explanations, and remembers what they share."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self._keys = KeyEvidence(sample)
        self._copies: dict[tuple[Field | None, ...], Copies] = {}

    def of(self, explanation: Explanation) -> Features:
        if explanation.within:
            return under("resubmitted", self._resubmitted(explanation))
        features = self._keys.of(explanation)
        if explanation.is_unique:
            return features
        if stamp := explanation.stamp:
            kind = "loads" if stamp.may_be_batch else "versions"
            repeats = self._repeats(explanation, explanation.versions)
            described = self._stamp(explanation, stamp) | repeats
            features |= under("stamped", described) | under(kind, described)
            if stamp.is_named_stamp or kind == "versions":
                features |= under("named stamp" if stamp.is_named_stamp else "unnamed versions", repeats)
        if explanation.conflicts.pairs:
            kind = "fan-out" if explanation.multivalued else "stamped conflicts" if stamp else "conflicts"
            features |= under(kind, self._conflicts(explanation))
        if explanation.row_ids:
            features |= under("row id", self._row_ids(explanation))
        if explanation.loose:
            features |= under("spellings", self._spellings(explanation))
        if distinct(explanation.load_labels) + explanation.conflicts.pairs < self.sample.size:
            features |= under("real repeats" if explanation.real_repeats else "copies", self._identical(explanation))
        return features

    def _stamp(self, explanation: Explanation, stamp: Field) -> Features:
        sample, loads = self.sample, int(stamp.batch_codes.max()) + 1
        data = [field for field in explanation.contents if field is not stamp and field.name[:1] != "_"]
        times = [f.numbers[~f.blank] for f in data if f.is_moment and f.numbers is not None and f.hint is not Hint.END]
        seconds = stamp.numbers[~stamp.blank] if stamp.is_moment and stamp.numbers is not None else np.zeros(0)
        gaps = np.diff(np.unique(seconds))
        same_load = (np.bincount(stamp.batch_codes) ** 2).sum() / sample.size**2
        return {
            f"holds {stamp.trait.value}": stamp.column is not None,
            f"named as {stamp.hint.value if stamp.hint else 'nothing known'}": stamp.column is not None,
            "is the file": stamp.column is None,
            "is known to be a load's": stamp.is_load_metadata,
            "is off the hour": stamp.is_off_the_hour,
            "ends a day": stamp.trait is Trait.TIME and not ((seconds + 1) % 3600).any(),
            "is stored in runs": stamp.is_in_runs and loads < sample.size / 1.5,
            "is the last column": all(field.place < stamp.place for field in data),
            "is the first column": all(field.place > stamp.place for field in data),
            "precedes a measure": any(field.trait in _FIGURES and field.place > stamp.place for field in data),
            "has blanks": bool(stamp.blank.any()),
            "distinct values": log(loads) / 4,
            "is later than every date": bool(times and len(seconds)) and max(map(np.median, times)) < seconds.min(),
            "is the only time": not times and stamp.is_moment,
            "ticks within an hour": stamp.may_be_batch and stamp.day_codes is None and median(gaps, 1e9) <= 3600,
            "ticks monthly or slower": stamp.may_be_batch and median(gaps, 0) > 27 * 86400,
            "the key has a period": any(field.is_moment or field.trait is Trait.YEAR for field in explanation.key),
            "unlikely by chance": min(log1p(explanation.versions.pairs * same_load), 6) / 3,
            "a table of histories": self._keys.is_history,
            "another stamp changes too": self._another_changes(explanation, stamp),
        }

    def _another_changes(self, explanation: Explanation, stamp: Field) -> bool:
        """A loader that replaces old versions stamps each row. If it kept them, the table is meant as a history."""
        clocks = [f for f in self.sample.columns if f is not stamp and (f.is_named_update or f.hint is Hint.TOOL_STAMP)]
        rates = Differences(self.sample, neighbours(explanation.labels), clocks).rates
        return any(rate > 0.7 for rate in rates.values())

    def _repeats(self, explanation: Explanation, pairs: Differences) -> Features:
        """How alike the rows of one key are. Duplicates agree far beyond chance, even in their measures."""
        agreement, identical = pairs.agreement, mean(pairs.changed == 0)
        figures = [value for field, value in agreement.items() if field.trait in _FIGURES]
        changing = [field for field, value in agreement.items() if value < 0.15]
        surprise = sum(value * -log(max(field.chance, 1e-3)) for field, value in agreement.items())
        share = 1 - explanation.groups / self.sample.size
        return {
            "always": 1,
            "share of rows": share,
            "share of rows, squared": share**2,
            "pairs": min(log1p(pairs.pairs), 5) / 3,
            "identical": identical,
            "all identical": identical == 1,
            "none identical": identical == 0,
            "nothing to compare": not agreement,
            "mean agreement": mean(agreement.values()),
            "least agreement": min(agreement.values(), default=0),
            "surprise of the agreement": log1p(surprise),
            "surprise of the identical rows": log1p(surprise) * identical,
            "surprise of all the pairs": log1p(surprise * min(pairs.pairs, 100) * mean(agreement.values()) ** 2) / 2,
            "most columns agree": len(agreement) > 2 and mean(agreement.values()) > 0.65,
            "a personal column agrees": any(
                value > 0.6 and field.distinct > 0.7 * explanation.groups for field, value in agreement.items()
            ),
            "steady measures": log1p(sum(value > 0.5 for value in figures)),
            "edits are scattered": len(pairs.varying()) > 1 and not changing,
            "steady columns": log1p(sum(value > 0.6 for value in agreement.values())),
            "no steady column": all(value <= 0.6 for value in agreement.values()),
            "changing columns": log1p(len(changing)),
            "changed columns a pair": log1p(mean(pairs.changed)),
            "agreement of the measures": mean(figures),
            "no measure": not figures,
            "a measure changes": any(field.trait in _FIGURES for field in changing),
            "an id changes": any(field.is_id or field.trait in IDS for field in changing),
            "a date changes": any(field.is_moment or field.trait is Trait.YEAR for field in changing),
            "a status changes": any(field.hint is Hint.STATE for field in changing),
            "a category changes": any(f.trait in _CATEGORIES and f.hint is not Hint.STATE for f in changing),
            "a leading column changes": any(field.place < 3 and field.cost for field in changing),
            "the key is an id": len(explanation.key) == 1 and explanation.key[0].is_id,
            "there is no key": not explanation.key,
        }

    def _conflicts(self, explanation: Explanation) -> Features:
        features = self._repeats(explanation, explanation.conflicts)
        if not explanation.multivalued:
            return features
        field = explanation.multivalued[0]
        return features | {
            "its field is named as an id": field.hint in (Hint.ID, Hint.SEQUENCE),
            "its field holds addresses": field.is_address,
            "its field is last": field in self._keys.columns[-1:],
            "its field's distinct share": field.distinct / self.sample.size,
            "an amount is copied": any(other.is_additive for other in explanation.conflicts.agreement),
        }

    def _row_ids(self, explanation: Explanation) -> Features:
        ids, stamp = explanation.row_ids, explanation.stamp
        return {
            "always": 1,
            "is the first column": any(field in self._keys.columns[:1] for field in ids),
            "is among the last columns": all(field in self._keys.columns[-3:] for field in ids),
            "named as an id": any(field.hint is Hint.ID for field in ids),
            "is a counter": any(field.trait is Trait.SERIAL for field in ids),
            "stands beside the stamp": stamp and all(abs(field.place - stamp.place) == 1 for field in ids),
            "with loads": bool(stamp and stamp.may_be_batch),
            "with known loads": bool(stamp and stamp.may_be_batch and stamp.is_load_metadata),
            "share of rows": 1 - explanation.groups / self.sample.size,
        }

    def _spellings(self, explanation: Explanation) -> Features:
        first, second = neighbours(explanation.labels)
        exact = self.sample.labels(field.codes for field in explanation.key)
        respelt = exact[first] != exact[second]
        pairs = Differences(self.sample, (first[respelt], second[respelt]), explanation.attributes)
        return {
            "always": 1,
            "mean agreement": mean(pairs.agreement.values()),
            "nothing to compare": not pairs.agreement,
        }

    def _identical(self, explanation: Explanation) -> Features:
        signature = (*explanation.load_metadata, explanation.batch)
        if signature not in self._copies:
            self._copies[signature] = Copies(explanation)
        copies, key, hints = self._copies[signature], explanation.key, {field.hint for field in explanation.contents}
        by_chance = self.sample.size**2 / 2 * prod(field.chance for field in explanation.contents)
        return {
            "always": 1,
            "share of rows": copies.count / self.sample.size,
            "under one in a hundred": copies.count < self.sample.size / 100,
            "replayed": copies.replayed_share,
            "adjacent": copies.adjacent_share,
            "likely by chance": min(by_chance / max(copies.count, 1), 1),
            "across loads": bool(explanation.batch) and not copies.count,
            "there is no key": not key,
            "the key is one column": len(key) == 1,
            "the key is an id": len(key) == 1 and key[0].is_id,
            "the key has a period": any(field.is_moment or field.trait is Trait.YEAR for field in key),
            "has an amount": Hint.AMOUNT in hints,
            "has no measure": not any(f.trait in _FIGURES or f.hint in ADDITIVE for f in explanation.attributes),
            "has a time of its own": any(f.trait is Trait.TIME and not f.is_shared for f in explanation.contents),
        }

    def _resubmitted(self, explanation: Explanation) -> Features:
        sample, stamp = self.sample, explanation.stamp
        assert stamp
        assert stamp.numbers is not None
        first, second = neighbours(explanation.labels)
        gaps = np.abs(stamp.numbers[first] - stamp.numbers[second])
        usual_gap = median(np.diff(np.sort(stamp.numbers[~stamp.blank])), 0)
        return {
            "always": 1,
            "pairs": min(log1p(len(gaps)), 5) / 3,
            "share of rows": len(gaps) / sample.size,
            "share of the equal rows": len(gaps) / (sample.size - sample.groups(explanation.key)),
            "at the same instant": mean(gaps == 0),
            "seconds apart": log1p(mean(gaps)) / 3,
            "rows are seldom so close": usual_gap > 3 * mean(gaps),
            "surprise of the agreement": log1p(sum(-log(max(field.chance, 1e-3)) for field in explanation.key)),
            "has an amount": any(field.is_additive for field in explanation.key),
        }
