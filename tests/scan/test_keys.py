import random
from itertools import combinations, product

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onerow
from onerow.profiling import sample


def brute_force(rows, width):
    keys = []
    for size in range(1, width + 1):
        for parts in combinations(range(width), size):
            unique = len({tuple(row[at] for at in parts) for row in rows}) == len(rows)
            if unique and not any(set(key) <= set(parts) for key in keys):
                keys.append(parts)
    return sorted([f"c{at}" for at in key] for key in keys)


def frame(rows):
    return pa.table({f"c{at}": pa.array(cells, pa.string()) for at, cells in enumerate(zip(*rows, strict=True))})


cells = st.sampled_from([None, "", "a", "A", "1", "01"])
tables = st.integers(1, 6).flatmap(lambda width: st.lists(st.tuples(*[cells] * width), min_size=1, max_size=14))


@given(tables)
def test_all_keys_agree_with_brute_force(rows):
    result = onerow.keys(frame(rows), all=True)
    assert sorted(result.keys) == brute_force(rows, len(rows[0]))
    assert result.complete


@pytest.mark.only_on(
    "duckdb",
    "postgres",
    "mysql",
    "sqlite",
    "spark",
    reason="the stand-ins are too slow for so many rows, or print other locations",
)
def test_keys_of_a_sample_are_proved_on_all_rows(db, monkeypatch):
    monkeypatch.setattr(sample, "MOST_ROWS", 200)
    rows = [(n, n // 30, n % 30, min(n, 1498), n * 7 % 50) for n in range(1500)]
    place = db.create("t", {f"c{at}": "bigint" for at in range(5)}, rows)
    assert sorted(onerow.keys(place, all=True).keys) == brute_force(rows, 5)


@pytest.mark.only_on(
    "duckdb",
    "postgres",
    "mysql",
    "sqlite",
    "spark",
    reason="the stand-ins are too slow for so many rows, or print other locations",
)
def test_one_clash_outside_the_sample_refutes_the_likeliest_key(db, monkeypatch):
    monkeypatch.setattr(sample, "MOST_ROWS", 200)
    rows = [(min(n, 2998), f"K-{n}", n * 1.37) for n in range(3000)]
    place = db.create("t", {"id": "bigint", "code": "text", "cost": "double precision"}, rows)
    assert onerow.keys(place).keys == [["code"]]


def test_what_is_unique_by_accident_is_not_offered():
    rows = list(product(range(101, 131), range(1, 21)))
    table = pa.table(
        {
            "remark": [f"the visit that was number {n} of them all" for n in range(600)],
            "spend": [n * 1.01 for n in range(600)],
            "_dlt_id": [f"x{n}" for n in range(600)],
            "checksum": [f"{n * 982451653:032x}" for n in range(600)],
            "shop": [shop for shop, _ in rows],
            "day": [f"2026-01-{day:02}" for _, day in rows],
        }
    )
    assert onerow.keys(table).keys == [["shop", "day"]]
    everything = onerow.keys(table, all=True)
    assert everything.keys[0] == ["shop", "day"]
    assert everything.notes[everything.keys.index(["spend"])] == "probably unique by accident: spend is a measure"


def test_the_key_of_a_table_full_of_duplicates(cli, pytestconfig):
    report = cli("keys", pytestconfig.rootpath / "examples" / "ads.csv", "--json").json
    assert (report["keys"], report["order_by"]) == ([["date", "ad_id"]], ["synced_at"])


def test_a_search_cut_short_by_size_says_so():
    result = onerow.keys(frame(list(product("ab", repeat=3))), all=True, max_size=2)
    assert (result.keys, result.complete) == ([], False)
    assert "more than 2 columns were not searched" in result.not_searched


def test_three_hundred_columns_stop_at_the_budget():
    rng = random.Random(1)
    wide = frame([[rng.choice("abc") for _ in range(300)] for _ in range(300)])
    result = onerow.keys(wide, all=True, budget=1)
    assert not result.complete
    assert "1 s budget ran out" in result.not_searched
    assert "of the 300 columns" in result.not_searched
    assert onerow.scan(wide).findings == []


@pytest.mark.parametrize("option", [{"max_size": 0}, {"budget": 0}])
def test_bounds_must_be_positive(option):
    with pytest.raises(onerow.InputError, match="above 0"):
        onerow.keys(frame([("a",)]), **option)
