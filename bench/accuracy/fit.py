"""Fits the weights by which `scan` scores explanations, on the tables that are not held out.

python -m bench.accuracy.fit FOLDER, where FOLDER holds the public tables and their manifest.json

The model is a conditional logit: an explanation's probability follows the exponential of its weighted features.
"""

import json
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import onerow.profiling
from bench.accuracy import everyday
from bench.accuracy.plant import Case, cases_of, make_case
from bench.accuracy.schemas import SCHEMAS
from bench.accuracy.shapes import SHAPES, shaped_table
from bench.accuracy.tables import Row, Table, generated_table, public_tables
from onerow.profiling.candidates import candidates
from onerow.profiling.explanation import Explanation, names
from onerow.profiling.features.evidence import Evidence
from onerow.profiling.sample import Sample
from onerow.sqlgen.schema import Column, Kind

WEIGHTS = Path(onerow.profiling.__file__).with_name("weights.json")
# On the squares of the weights. Each table shows its one key many times over, so features of keys need more restraint.
PENALTY, KEY_PENALTY = 0.5, 25
KEY_FEATURES = ("part:", "single key:", "compound key:", "no key:")
UNRESTRAINED = ("always", "search cost", "named id", "named as an id", "is the first column", "named after the table")
STEPS = 400
SHAPED_TABLES = 60  # of each shape


@dataclass
class Example:
    features: list[dict[str, float]]  # of each explanation
    targets: list[list[bool]]  # which explanations are right; several lists if the table has several readings
    weight: float


def sample_of(name: str, header: Row, files: list[list[Row]]) -> Sample:
    """As `scan` would read these CSV files, in a fraction of the time."""
    schema = [Column(column, Kind.TEXT, "VARCHAR") for column in header]
    source = SimpleNamespace(schema=schema, ordered=True, files=SimpleNamespace(files=files), table=None, label=name)
    rows = [(*(cell or None for cell in row), str(number)) for number, rows in enumerate(files) for row in rows]
    return Sample(source, [(*row, place) for place, row in enumerate(rows)], {}, whole=True)


def example(sample: Sample, tests: list[Callable[[Explanation], bool]], weight: float) -> Example:
    explanations, evidence = candidates(sample), Evidence(sample)
    return Example([*map(evidence.of, explanations)], [[*map(test, explanations)] for test in tests], weight)


def is_right(case: Case, explanation: Explanation) -> bool:
    rows, key = case.table.rows, names(explanation.key)
    if explanation.sample.size - explanation.duplicates != len(rows):
        return False
    if (
        explanation.stamp
        and case.is_stamped
        and case.added
        and explanation.stamp.name not in case.names[len(case.table.header) :]
    ):
        return False
    if case.cause == "fan_out" and not explanation.multivalued:
        return False
    return case.cause == "double_submitted" or not case.table.keys or case.is_right_key(key)


def planted_examples(public: Path) -> Iterator[tuple[Case, Example]]:
    for case, weight in _cases(public):
        sample = sample_of(case.name, *case.stored())
        # Most tables that people scan are clean, and a wrong fix costs more than a question.
        yield case, example(sample, [partial(is_right, case)], weight * (2 if case.is_clean else 1))


def _cases(public: Path) -> Iterator[tuple[Case, float]]:
    for table in public_tables(public, held_out=False):
        yield from ((case, 1) for case in (*cases_of(table), *_excerpts(table)))
    for name in SCHEMAS:
        yield from ((case, 1) for case in cases_of(generated_table(name))[len(name) % 2 :: 2])
    for shape, seed in product(SHAPES, range(SHAPED_TABLES)):
        cases = cases_of(shaped_table(shape, seed))
        yield from ((case, 1) for case in random.Random(seed).sample(cases, 6))


def _excerpts(table: Table) -> Iterator[Case]:
    """A few scattered rows and most of the columns, as in a sample or a seed file."""
    rng = random.Random(table.name)
    for size in (10, 25, 80):
        needed = {at for key in table.keys for at in key}
        places = [at for at in range(len(table.header)) if at in needed or rng.random() < 0.8] or [0]
        chosen = sorted(rng.sample(range(len(table.rows)), min(size, len(table.rows))))
        header, *rows = (tuple(row[at] for at in places) for row in (table.header, *(table.rows[n] for n in chosen)))
        keys = [[*map(places.index, key)] for key in table.keys]
        excerpt = replace(table, header=header, rows=rows, keys=keys, measures=[])
        yield make_case(excerpt, rng.choice(["as it is", "with a load stamp", "with an update time"]), seed=size)


def everyday_examples() -> Iterator[tuple[str, Example]]:
    def is_clean(explanation):
        return explanation.is_unique

    def has_key(key):
        return lambda explanation: names(explanation.key) == key.split(",")

    cases = [(name, table, [is_clean]) for name, table in everyday.CLEAN.items()]
    cases += [(name, table, [is_clean, has_key(key)]) for name, (table, key, _) in everyday.AMBIGUOUS.items()]
    for name, (table, key, _, rows) in everyday.DIRTY.items():
        cases.append((name, table, [lambda e, key=key, rows=rows: _gives(e, key, rows)]))
    for name, table, tests in cases:
        header, *rows = (tuple(line.split(",")) for line in everyday.lines_of(table))
        yield name, example(sample_of("table", header, [rows]), tests, 20)


def _gives(explanation: Explanation, key: str, rows: int) -> bool:
    kept = explanation.sample.size - explanation.duplicates
    return set(names(explanation.key)) == set(key.split(",")) and kept == rows


def fit(examples: list[Example], penalty: float = PENALTY, key_penalty: float = KEY_PENALTY) -> dict[str, float]:
    """Maximises the probability of the right explanations, with Adam."""
    pairs = [(e, target) for e in examples for target in e.targets if any(target)]
    features = [described for e, _ in pairs for described in e.features]
    columns = {name: at for at, name in enumerate(sorted({name for described in features for name in described}))}
    matrix = np.zeros((len(features), len(columns)), np.float32)
    for row, described in enumerate(features):
        matrix[row, [columns[name] for name in described]] = list(described.values())
    sizes = np.array([len(target) for _, target in pairs])
    starts, right = np.cumsum(sizes) - sizes, np.concatenate([target for _, target in pairs])
    importance = np.repeat([e.weight for e, _ in pairs], sizes)

    is_restrained = [name.startswith(KEY_FEATURES) and not name.endswith(UNRESTRAINED) for name in columns]
    penalties = np.where(is_restrained, key_penalty, penalty)

    def shares(scores):
        odds = np.exp(scores - np.repeat(np.maximum.reduceat(scores, starts), sizes))
        return odds / np.repeat(np.add.reduceat(odds, starts), sizes)

    weights, mean, variance = (np.zeros(len(columns), np.float32) for _ in range(3))
    for step in range(1, STEPS + 1):
        scores = matrix @ weights
        error = importance * (shares(scores) - shares(np.where(right, scores, -1e9)))
        gradient = error.astype(np.float32) @ matrix + 2 * penalties * weights
        mean, variance = 0.9 * mean + 0.1 * gradient, 0.99 * variance + 0.01 * gradient**2
        rate = 0.15 * (1 - step / STEPS)
        weights -= rate * mean / (1 - 0.9**step) / (np.sqrt(variance / (1 - 0.99**step)) + 1e-6)
    return {name: round(float(weights[at]), 2) for name, at in columns.items() if abs(weights[at]) >= 0.02}


def main(public: str) -> None:
    labelled = [*planted_examples(Path(public)), *everyday_examples()]
    weights = fit([labelled_example for _, labelled_example in labelled])
    WEIGHTS.write_text(json.dumps(weights, indent=1) + "\n", encoding="utf-8")
    print(f"Fitted {len(weights)} weights on {len(labelled):,} tables.")


if __name__ == "__main__":
    main(*sys.argv[1:])
