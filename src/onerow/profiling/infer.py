"""Scores the explanations of a sample, which grows wherever the other rows prove the best one wrong."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files

import numpy as np

from onerow.io.sources import Source
from onerow.profiling import sample as sampling
from onerow.profiling.candidates import candidates
from onerow.profiling.declared import Declared
from onerow.profiling.explanation import Explanation, blank_rows, names
from onerow.profiling.features.evidence import Evidence
from onerow.profiling.sample import Row, Sample, columns_of, hash_of
from onerow.rules.relations import where
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import FILE, column, sql

CLEAN = (0, False)  # the outcome in which no row repeats
_ROUNDS = 4
PASSES = 3  # over a large table: its first rows, a sample of whole keys, and the count


@dataclass(frozen=True)
class Inference:
    """Explanations with their probabilities. Those that remove the same number of rows support each other."""

    sample: Sample
    probabilities: dict[Explanation, float]  # the likeliest first

    @cached_property
    def outcomes(self) -> dict[tuple[int, bool], float]:
        totals = defaultdict[tuple[int, bool], float](float)
        for explanation, probability in self.probabilities.items():
            totals[explanation.outcome] += probability
        return dict(totals)

    @cached_property
    def leaders(self) -> list[Explanation]:
        """The best explanation of each outcome, the likeliest outcome first."""
        bests = {explanation.outcome: explanation for explanation in reversed(self.probabilities)}
        return [bests[outcome] for outcome in sorted(self.outcomes, key=self.outcomes.__getitem__, reverse=True)]

    @property
    def best(self) -> Explanation:
        return self.leaders[0]


@cache
def weights() -> dict[str, float]:
    """Fitted by bench/accuracy/fit.py."""
    loaded: dict[str, float] = json.loads(files(__package__).joinpath("weights.json").read_text(encoding="utf-8"))
    return loaded


def scored(sample: Sample, explanations: Sequence[Explanation]) -> Inference:
    evidence, weight = Evidence(sample), weights().get
    scores = np.array([sum(weight(name, 0) * value for name, value in evidence.of(e).items()) for e in explanations])
    odds = np.exp(scores - scores.max())
    return Inference(sample, {explanations[at]: odds[at] / odds.sum() for at in np.argsort(-scores, kind="stable")})


def infer(sample: Sample) -> Inference:
    explanations = candidates(sample)
    # A sample holds all the rows of a key only if the key includes the columns that it was drawn by.
    unbiased = [e for e in explanations if e.is_unique or not e.key or set(sample.anchor) <= set(e.key)]
    return scored(sample, unbiased)


def first_inference(source: Source, declared: Declared) -> Inference:
    """From all the rows of a small source, or from samples of a large one, each drawn by a likely key."""
    source.session.step("Sampling")
    if source.engine.bills_reads and source.may_change:
        source.engine.require_affordable(PASSES * [where(source.rows())])
    pilot = infer(sampling.head(source, declared.hints))
    if pilot.sample.whole:
        return pilot
    keys = [pilot.sample.of(declared.key)] if declared.key else []
    keys.append(pilot.best.key)
    if len(pilot.best.key) == 1 and pilot.best.is_unique:  # in case a load made that id
        others = (e.key for e in pilot.probabilities if pilot.best.key[0] not in e.key and not e.conflicts.pairs)
        keys.append(next(others, ()))
    steady = [field for field in pilot.best.attributes if field.cost and field.cost < 2] or pilot.best.contents
    keys = list(dict.fromkeys(keys))
    drawn = sampling.groups(source, [key or steady for key in keys])
    samples = [pilot.sample.redrawn(rows, names(key)) for key, rows in zip(keys, drawn, strict=True) if rows]
    if declared.key or len(samples) < 2:
        return infer(samples[0]) if samples else pilot
    second = infer(samples[1])
    is_made_by_loads = pilot.best.key[0].name in names(second.best.row_ids)
    return second if is_made_by_loads else infer(samples[0])


def corrected(inference: Inference, counterexamples: Callable[[Inference], list[Row]]) -> tuple[Inference, bool]:
    """The inference once no row contradicts it, and whether that point was reached."""
    for rounds_left in reversed(range(_ROUNDS)):
        if not (rows := counterexamples(inference)):
            return inference, True
        sample = inference.sample.plus(rows)
        if sample.size == inference.sample.size or not rounds_left:
            break
        inference = infer(sample)
    return inference, False


def conflicts(explanation: Explanation, *, copies: bool = False) -> list[Row]:
    """Rows that the explanation cannot tell apart, and that differ; with `copies`, also those that do not differ."""
    source, key = explanation.sample.source, explanation.key
    if explanation.sample.whole or (explanation.conflicts.pairs and not copies):
        return []
    stamps = [] if explanation.is_unique else [explanation.stamp]
    place = hash_of(source, columns_of([*(key or explanation.contents), *stamps]))
    if any(stamp and stamp.column is None for stamp in stamps):
        place = source.engine.dialect.hashed([place, column(FILE)])
    contents = hash_of(source, columns_of(explanation.contents))
    clash = sql("count(*) > 1") if copies else sql("min($contents) <> max($contents)", contents=contents)
    blankable: Sequence[Column] = columns_of(key) if key and blank_rows(key).any() else ()
    return sampling.clashing(source, place, clash, blankable)
