"""`dedupe` on public files whose right answers come from elsewhere."""

import csv
import json

import pytest

import onerow
from tests.support.dedupe_cases import take_path


@pytest.fixture(params=["exact", "by hash"], autouse=True)
def either_path(request, monkeypatch):
    take_path(request.param, monkeypatch)


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_csv_spectrum(public_data, tmp_path):
    paths = sorted((public_data / "csv-spectrum" / "csvs").iterdir())
    assert paths
    for path in paths:
        twin = json.loads((path.parents[1] / "json" / f"{path.stem}.json").read_text(encoding="utf-8"))
        assert onerow.dedupe(path).data.to_pylist() == [{k: v or None for k, v in row.items()} for row in twin], path
        onerow.dedupe(path, output=tmp_path / "out.csv")
        assert read_csv(tmp_path / "out.csv") == twin, path


def test_each_companys_last_listing(public_data, tmp_path):
    last = {row["Symbol"]: row for path in sorted((public_data / "sp500").iterdir()) for row in read_csv(path)}
    onerow.dedupe(public_data / "sp500", key="Symbol", output=tmp_path / "out.csv")
    found = read_csv(tmp_path / "out.csv")
    assert sorted(found, key=lambda row: row["Symbol"]) == [dict.fromkeys(found[0], "") | last[s] for s in sorted(last)]


def test_a_ragged_row_is_refused_with_its_line(public_data):
    (path,) = (public_data / "sp500-ragged").iterdir()
    line = next(line for line, row in enumerate(read_csv(path), 2) if None in row or None in row.values())
    with pytest.raises(onerow.InputError, match=f"{path.name}, line {line}: "):
        onerow.dedupe(path.parent, key="Symbol")
