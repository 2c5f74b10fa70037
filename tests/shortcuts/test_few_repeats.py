"""Where few keys repeat, the fast path reads those keys twice and compares their tied rows in one pass."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import onerow
from onerow.io import sources
from onerow.ranking.by_hash import dedupe

UNIQUE = [(f"k{n}", 1, "a") for n in range(300)]
REPEATS = [("k1", 0, "older"), ("k2", 2, "newer"), ("k3", 1, "a"), ("k4", 1, "tied"), ("k4", 1, "a")]
BLANKS = [(None, 1, "a"), (None, 1, "a"), ("", 1, "b")]


@pytest.mark.parametrize("keep", ["first", "last"])
@pytest.mark.parametrize("where", [None, "v <> 'newer'"])
@pytest.mark.parametrize("as_file", [False, True])
def test_the_same_rows_are_kept_as_by_the_window(keep, where, as_file, tmp_path, monkeypatch):
    source = pa.table(dict(zip(("id", "at", "v"), zip(*UNIQUE, *REPEATS, *BLANKS, strict=True), strict=True)))
    if as_file:
        pq.write_table(source, source := tmp_path / "in.parquet")
    options = {"key": "id", "order_by": "at", "keep": keep, "where": where}
    expected = onerow.dedupe(source, **options)
    monkeypatch.setattr(sources, "LARGE_ROWS", 0)
    monkeypatch.setattr(dedupe, "SAMPLED_FROM", 0)
    result = onerow.dedupe(source, **options)
    assert (result.ties, result.blank_keys, result.removed) == (1, 3, 5 if where else 6)
    assert result.data == expected.data
