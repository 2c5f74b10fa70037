"""No silent loss, determinism and safe repetition, against the model, on every way of running."""

import csv
import json
import os
import random
import subprocess
import sys

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import settings

import onerow
from tests.model import dedupe as model
from tests.support.compare import listed
from tests.support.dedupe_cases import (
    PATHS,
    WORDS,
    counts,
    expected_counts,
    random_options,
    random_rows,
    take_path,
    typed_case,
)

EXAMPLES = settings().max_examples
NUMBERS = [-5, 0, 9, 90, 100]
TEXT_POOLS = {"k1": WORDS, "k2": ["1", "01", "1.0"], "o1": NUMBERS, "o2": NUMBERS, "w": [1, 2], "batch": [9, 10, 11]}


@pytest.fixture(params=PATHS)
def seeds(request, monkeypatch):
    take_path(request.param, monkeypatch)
    start = 1000 * PATHS.index(request.param)
    return range(start, start + EXAMPLES)


def test_arrow_tables(seeds):
    for seed in seeds:
        table, options = typed_case(seed)
        expected = model.dedupe(table.to_pylist(), **options)
        result = onerow.dedupe(table, **options)
        assert listed(result.data.to_pylist()) == listed(expected.kept), (seed, options)
        assert counts(result) == expected_counts(expected), (seed, options)


@pytest.mark.slow
def test_parquet_files(seeds, tmp_path):
    for seed in seeds[::2]:
        table, options = typed_case(seed + 500)
        folder = tmp_path / str(seed)
        (folder / "in").mkdir(parents=True)
        for part, rows in ((2, table[:9]), (10, table[9:])):
            pq.write_table(rows, folder / "in" / f"{part}.parquet", row_group_size=5)
        rows = table.to_pylist()
        if seed % 3 == 0:
            rows = [row for row in rows if row["w"] is not None and row["w"] >= 0]
        where = "w >= 0" if seed % 3 == 0 else None
        kept, lost, again = (folder / f"{name}.parquet" for name in ("kept", "lost", "again"))
        expected = model.dedupe(rows, **options)
        result = onerow.dedupe(folder / "in", output=kept, removed=lost, where=where, **options)
        assert listed(pq.read_table(kept).to_pylist()) == listed(expected.kept), (seed, options)
        assert listed(pq.read_table(lost).to_pylist()) == listed(expected.removed), (seed, options)
        assert counts(result) == expected_counts(expected), (seed, options)
        assert onerow.dedupe(kept, output=again, **options).removed == 0, (seed, options)
        assert listed(pq.read_table(again).to_pylist()) == listed(expected.kept), (seed, options)


def as_cells(rows):
    return [{name: "" if value is None else str(value) for name, value in row.items()} for row in rows]


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_csv_files(seeds, tmp_path):
    source, kept, lost = (tmp_path / f"{name}.csv" for name in ("in", "kept", "lost"))
    for seed in seeds[::2]:
        chance = random.Random(seed)
        values = chance.choice([["p", "q"], ["p", "two\nlines", "two\r\nlines", "cr\ronly"]])
        rows = [row for row in random_rows(chance, TEXT_POOLS | {"v": values}) if set(row.values()) != {None}]
        options, ending = random_options(chance), chance.choice(["\n", "\r\n"])
        with source.open("w", newline="", encoding="utf-8") as file:
            quoting = csv.QUOTE_ALL if len(values) > 2 else csv.QUOTE_MINIMAL
            writer = csv.DictWriter(file, [*TEXT_POOLS, "v"], lineterminator=ending, quoting=quoting)
            writer.writeheader()
            for row in rows:
                file.write(chance.choice([ending, "," * 6 + ending]) * (seed % 3 == 0 and chance.random() < 0.1))
                writer.writerow(row)
        expected = model.dedupe(rows, **options)
        result = onerow.dedupe(source, output=kept, removed=lost, **options)
        assert read_csv(kept) == as_cells(expected.kept), (seed, options)
        assert read_csv(lost) == as_cells(expected.removed), (seed, options)
        assert counts(result) == expected_counts(expected), (seed, options)


@pytest.mark.parametrize("name", ["in.json", "in.jsonl"])
@pytest.mark.parametrize("path", PATHS[:2])
def test_json_files(path, name, tmp_path, monkeypatch):
    take_path(path, monkeypatch)
    source, kept = tmp_path / name, tmp_path / "kept.json"
    for seed in range(EXAMPLES // 4):
        chance = random.Random(f"{path}{name}{seed}")
        rows = random_rows(chance, TEXT_POOLS | {"v": [{"a": 1, "b": [2]}, {"b": [2], "a": 1}, {"a": 2}]})
        options = random_options(chance)
        source.write_text(json.dumps(rows, indent=1) if name == "in.json" else "\n".join(map(json.dumps, rows)))
        expected = model.dedupe(rows, **options)
        result = onerow.dedupe(source, output=kept, **options)
        assert json.loads(kept.read_text()) == expected.kept, (seed, options)
        assert counts(result) == expected_counts(expected), (seed, options)


@pytest.mark.parametrize("path", PATHS[:2])
def test_polars_and_pandas_frames(path, monkeypatch):
    take_path(path, monkeypatch)
    for seed in range(EXAMPLES // 3):
        table, options = typed_case(f"{path}{seed}")
        expected = listed(model.dedupe(table.to_pylist(), **options).kept)
        assert listed(onerow.dedupe(pl.from_arrow(table), **options).data.to_dicts()) == expected, seed
        frame = onerow.dedupe(table.to_pandas(types_mapper=pd.ArrowDtype), **options).data
        assert listed(pa.Table.from_pandas(frame, preserve_index=False).to_pylist()) == expected, seed


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs a way to choose the cores")
def test_same_bytes_on_any_machine(tmp_path):
    chance, source = random.Random(1), tmp_path / "in.csv"
    times = ["2026-03-08T02:30:00", "2026-03-08T03:00:00-08:00", "2026-03-08T09:00:00Z", "2026-03-08"]
    letters = "iI\u0130\u0131"
    lines = [f"{chance.choice(letters)}{n % 900},{chance.choice(times)},{n}\n" for n in range(5000)]
    source.write_text("id,at,n\n" + "".join(lines), encoding="utf-8")
    command = [sys.executable, "-m", "onerow", "dedupe", source, "-k", "id", "--order-by", "at", "--normalize", "case"]
    usual = subprocess.run(command, capture_output=True, check=True)
    other = subprocess.run(
        command,
        capture_output=True,
        check=True,
        env=os.environ | {"TZ": "America/Los_Angeles", "LC_ALL": "tr_TR.ISO-8859-9"},
        preexec_fn=lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]),
    )
    assert other.stdout == usual.stdout
    assert 900 < usual.stdout.count(b"\n") < 5000
