"""Seeded rows and options for `dedupe`, and the ways of running it that large input chooses."""

import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa

from onerow.backends.duckdb import client
from onerow.io import sources
from onerow.ranking.by_hash import dedupe, narrow
from onerow.sqlgen.trees import call, sql
from tests.support.floats import INF, NAN

WORDS = ["a", "A", " a", "b", "\xe9", "e\u0301", "n/a", " ", "x,y", 'q"', "a  b", "a b"]
POOLS = {
    "small": (pa.int32(), [-3, 0, 1, 2, 7]),
    "extreme": (pa.int64(), [-(2**63), -(2**63) + 1, -1, 0, 2**63 - 2, 2**63 - 1]),
    "unsigned": (pa.uint64(), [0, 1, 2**63, 2**64 - 1]),
    "float": (pa.float64(), [0.0, -0.0, NAN, INF, -INF, 1.0001, 1.0002, -1e300]),
    "finite": (pa.float64(), [0.0, -0.0, 1.0001, 1.0002, -2.5]),
    "decimal": (pa.decimal128(20, 5), [Decimal(text) for text in ("1.00001", "1.00002", "-4.5", "1e14")]),
    "flag": (pa.bool_(), [False, True]),
    "day": (pa.date32(), [date(1, 1, 1), date(1969, 12, 31), date(2026, 1, 2), date(9999, 12, 31)]),
    "time": (pa.timestamp("us"), [datetime(2026, 1, 1, microsecond=n) for n in range(3)] + [datetime(1900, 1, 1)]),
    "instant": (pa.timestamp("us", "UTC"), [datetime(2026, 1, 1, hour, tzinfo=UTC) for hour in range(3)]),
    "text": (pa.string(), [*WORDS, ""]),
    "binary": (pa.binary(), [b"\0", b"\0\0", b"\xff", b"a"]),
    "list": (pa.list_(pa.int64()), [[], [1], [1, None], [1, 2], [None]]),
    "struct": (pa.struct({"x": pa.float64()}), [{"x": None}, {"x": NAN}, {"x": 0.0}, {"x": -0.0}]),
}
PATHS = ("exact", "by hash", "small batches", "spilled", "colliding")


def take_path(path, monkeypatch):
    """Make small input run as large input would."""
    if path != "exact":
        monkeypatch.setattr(sources, "LARGE_ROWS", 0)
        monkeypatch.setattr(sources, "LARGE_BYTES", 0)
    if path in ("small batches", "spilled"):
        monkeypatch.setattr(client, "BATCH_ROWS", 7)
    if path == "spilled":
        monkeypatch.setattr(dedupe, "DEFAULT_BUDGET", 300)
    if path == "colliding":

        def weak(function, *values):
            return sql("$hash % 2", hash=call(function, *values)) if function == "hash" else call(function, *values)

        monkeypatch.setattr(narrow, "call", weak)


def typed_case(seed, kinds=tuple(POOLS)):
    """An Arrow table of any of these kinds, and options for it."""
    chance = random.Random(seed)
    chosen = {name: POOLS[chance.choice(kinds)] for name in ("k1", "k2", "o1", "o2", "v")}
    if chance.random() < 0.5:
        chosen["k1"] = POOLS[chance.choice(["small", "text"])]
    chosen["batch"] = chosen["w"] = POOLS["small"]
    rows = random_rows(chance, {name: values for name, (_, values) in chosen.items()})
    options = random_options(chance)
    if not all(chosen[name] is POOLS["text"] for name in options.get("key", ())):
        options.pop("blank_values", None)
    return pa.Table.from_pylist(rows, pa.schema({name: kind for name, (kind, _) in chosen.items()})), options


def random_rows(chance, pools):
    pools = {name: [*chance.sample(pool, chance.randint(1, len(pool))), None] for name, pool in pools.items()}
    rows = [{name: chance.choice(pool) for name, pool in pools.items()} for _ in range(chance.randint(1, 40))]
    rows += chance.choices(rows, k=chance.randint(0, 10))
    chance.shuffle(rows)
    return rows


def random_options(chance):
    """For the columns k1, k2, o1, o2, v, w and batch."""
    options = {
        "key": chance.choice([[], ["k1"], ["k1"], ["k1", "k2"]]),
        "order_by": chance.choice([[], ["o1"], ["o1"], ["o1:desc"], ["o1", "o2"], ["o1:desc", "o2"]]),
        "keep": chance.choice(["first", "last"]),
    }
    extras = {
        "ignore": chance.choice([["v"], ["v", "o1", "o2"]]),
        "normalize": chance.sample(["case", "space", "unicode"], chance.randint(1, 3)),
        "blank_keys": "merge",
        "blank_values": ["n/a"],
        "batch_col": "batch",
    }
    options |= {name: value for name, value in extras.items() if chance.random() < 0.2}
    if "batch_col" in options and chance.random() < 0.4:
        options |= {"key": [], "window": ["w"]}
    return {name: value for name, value in options.items() if value}


def counts(result):
    return result.rows_in, result.rows_out, result.removed, result.ties, result.blank_keys


def expected_counts(expected):
    kept, removed = len(expected.kept), len(expected.removed)
    return kept + removed, kept, removed, expected.ties, expected.blank_keys
