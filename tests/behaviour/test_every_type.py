"""Every type of DuckDB, PostgreSQL and Arrow comes back equal from each route, or is refused by its column's name.

The types come from the engines' own lists, so a type that a new version adds fails here until it has samples.
Each run takes a seeded share of the columns; the slow variants take them all.
"""

import random
import re
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from uuid import UUID

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import onerow

COLUMNS_PER_TABLE = 12
SHARES = [pytest.param(0.08, id="some"), pytest.param(1, id="all", marks=pytest.mark.slow)]

# Beside the least and the greatest values, which test_all_types() gives.
DUCKDB_SAMPLES = {
    "BOOLEAN": ["true"],
    **{sign + size: ["7"] for sign in ("", "U") for size in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")},
    **{name: ["18446744073709551615"] for name in ("HUGEINT", "UHUGEINT", "BIGNUM")},
    "DECIMAL(38,20)": ["0.12345678901234567891", "-1"],
    "FLOAT": ["0.1", "nan", "-inf", "1e-45"],
    "DOUBLE": ["0.30000000000000004", "nan", "inf", "5e-324"],
    "DATE": ["2026-01-02", "0044-03-15 (BC)", "infinity"],
    "TIME": ["03:04:05.000006"],
    "TIME_NS": ["03:04:05.000000006"],
    "TIME WITH TIME ZONE": ["03:04:05+02", "01:04:05+00"],
    "TIMESTAMP": ["2026-01-02 03:04:05.000006", "0044-03-15 (BC) 12:00:00", "-infinity"],
    "TIMESTAMP_S": ["2026-01-02 03:04:05"],
    "TIMESTAMP_MS": ["2026-01-02 03:04:05.006"],
    "TIMESTAMP_NS": ["2026-01-02 03:04:05.000000006"],
    "TIMESTAMP WITH TIME ZONE": ["2026-01-02 03:04:05.000006+02", "infinity"],
    "TIMESTAMPTZ_NS": ["2026-01-02 03:04:05.000000006+00"],
    "INTERVAL": ["1 month", "30 days", "-1 day 00:00:00.000001"],
    "UUID": [str(UUID(int=2**127))],
    "VARCHAR": ['a,"b"\r\n\\N é', "NULL", " 007 "],
    "JSON": ['{"a":[0.12345678901234567891,"1"]}', '"1"', "1"],
    "BLOB": [r"\x00\xFF\x5Cx41"],
    "BIT": ["0010"],
    "ENUM('low', 'high')": ["high"],
    "GEOMETRY": ["POINT (0.1 2)"],
    "VARIANT": ["1"],
}
DUCKDB_CONTAINERS = {"LIST", "ARRAY", "STRUCT", "MAP", "UNION", "TUPLE"}  # in test_all_types()
DUCKDB_UNSTORABLE = {"NULL", "TYPE"}

POSTGRES_SAMPLES = {
    "bool": ["t", "f"],
    "int2": ["-32768"],
    "int4": ["2147483647"],
    "int8": ["-9223372036854775808"],
    "numeric": ["0.12345678901234567891", "-1.00000000000000000001"],
    "numeric(60,2)": ["1e50", "NaN"],
    "numeric(5,-2)": ["12300"],
    "float4": ["0.1", "NaN", "-Infinity", "1e-45"],
    "float8": ["0.30000000000000004", "Infinity", "5e-324"],
    "money": ["-1200.50"],
    "text": ['a,"b"\r\n\\N é', "NULL", " 007 ", "{}"],
    "varchar(5)": ["a  "],
    "bpchar(4)": ["a"],
    "name": ["A b"],
    '"char"': ["a"],
    "bytea": [r"\x00ff5c"],
    "date": ["2026-01-02", "0044-03-15 BC", "infinity", "5874897-12-31"],
    "time": ["03:04:05.000006", "24:00:00"],
    "timetz": ["03:04:05+02", "01:04:05+00"],
    "timestamp": ["2026-01-02 03:04:05.000006", "0044-03-15 12:00 BC", "-infinity"],
    "timestamp(0)": ["294276-12-31 23:59:59"],
    "timestamptz": ["2026-01-02 03:04:05.000006+02", "infinity"],
    "timestamptz(0)": ["0044-03-15 12:00+00 BC"],
    "interval": ["1 month", "30 days", "-1 day +23:00:00.000001", "-1 year -2 months +3 days"],
    "uuid": [str(UUID(int=2**127))],
    "json": ['{"a": [0.12345678901234567891, "1"]}', '"1"', "1"],
    "jsonb": ['{"a": [0.12345678901234567891, "1"]}', '"1"', "1"],
    "pg_catalog.jsonb": ["null"],
    "jsonpath": ["$.a[*]"],
    "xml": ["<a>1</a>"],
    "bit(4)": ["0010"],
    "varbit": ["001", "0010"],
    "inet": ["10.0.0.1", "10.0.0.1/8"],
    "cidr": ["10.0.0.0/8"],
    "macaddr": ["08:00:2b:01:02:03"],
    "macaddr8": ["08:00:2b:01:02:03:04:05"],
    "point": ["(0.1,2)"],
    "line": ["{1,2,3}"],
    "lseg": ["[(0,0),(1,1)]"],
    "box": ["(1,4),(0,0)", "(2,2),(0,0)"],
    "path": ["[(0,0),(1,1)]", "[(0,0),(2,2)]"],
    "polygon": ["((0,0),(1,1),(1,0))"],
    "circle": ["<(0,0),1>", "<(5,5),1>"],
    "tsvector": ["a:1 b:2"],
    "tsquery": ["a & b"],
    "pg_lsn": ["16/B374D848"],
    **{name: ["7"] for name in ("oid", "xid", "xid8", "cid")},
    "tid": ["(1,2)"],
    **{name: ["10:20:14"] for name in ("pg_snapshot", "txid_snapshot")},
    **{f"{name}range": ["[1,5)", "empty"] for name in ("int4", "int8", "num")},
    **{f"{name}range": ["[2026-01-02,)"] for name in ("date", "ts", "tstz")},
    **{f"{name}multirange": ["{[1,5),[7,9)}"] for name in ("int4", "int8", "num")},
    **{f"{name}multirange": ["{[2026-01-02,)}"] for name in ("date", "ts", "tstz")},
    "level": ["high"],
    "pair": ['(1,"a b")', "(,)"],
    "positive": ["7"],
    "citext": ["a", "A"],
    "int4[][]": ["{{1,2},{3,NULL}}", "{}"],
    "int8[]": ["[0:1]={1,2}", "{1,2}"],
}
POSTGRES_OWN_TYPES = """CREATE EXTENSION citext; CREATE TYPE level AS ENUM ('low', 'high');
    CREATE TYPE pair AS (n int, s text); CREATE DOMAIN positive AS int CHECK (VALUE > 0)"""
POSTGRES_INTERNAL = r"reg.*|pg_(?!lsn|snapshot).*|aclitem|refcursor|gtsvector|(int2|oid)vector"

ARROW_SAMPLES = [
    (pa.null(), [None]),
    (pa.bool_(), [True, False]),
    *((getattr(pa, f"int{bits}")(), [-(2 ** (bits - 1)), 2 ** (bits - 1) - 1]) for bits in (8, 16, 32, 64)),
    *((getattr(pa, f"uint{bits}")(), [2**bits - 1]) for bits in (8, 16, 32, 64)),
    *((kind, [0.5, float("inf")]) for kind in (pa.float16(), pa.float32(), pa.float64())),
    *((kind(9, 2), [Decimal("-1.50")]) for kind in (pa.decimal32, pa.decimal64, pa.decimal128, pa.decimal256)),
    (pa.decimal256(76, 2), [Decimal(10**70 + 1)]),
    *((kind, ["é", ""]) for kind in (pa.string(), pa.large_string(), pa.string_view())),
    *((kind, [b"\0\xff"]) for kind in (pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(2))),
    *((kind, [date(1, 1, 1), date(2026, 1, 2)]) for kind in (pa.date32(), pa.date64())),
    *((kind, [time(3, 4, 5), 1]) for kind in (pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns"))),
    *((pa.timestamp(unit, zone), [1, 2]) for unit in ("s", "ms", "us", "ns") for zone in (None, "Asia/Tokyo")),
    *((pa.duration(unit), [1, 2, timedelta(days=-40)]) for unit in ("s", "ms", "us", "ns")),
    (pa.month_day_nano_interval(), [(1, 0, 0), (0, 30, 0), (0, 0, 1), (0, 0, 2)]),
    (pa.uuid(), [UUID(int=2**127).bytes]),
    (pa.json_(), ['{"a":0.12345678901234567891}']),
    (pa.bool8(), [1, 0]),
    (pa.dictionary(pa.int8(), pa.string()), ["b", "a"]),
    *((kind(pa.int8()), [[1, None], []]) for kind in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)),
    (pa.list_(pa.int8(), 2), [[1, None]]),
    (pa.map_(pa.string(), pa.int8()), [[("b", 1), ("a", None)], []]),
    (pa.struct({"a": pa.int8()}), [{"a": 1}, {"a": None}]),
    (pa.run_end_encoded(pa.int16(), pa.string()), ["a", "b"]),
    (pa.fixed_shape_tensor(pa.int8(), [2]), [[1, 2]]),
    (pa.opaque(pa.binary(), "blob", "vendor"), [b"a"]),
]


@dataclass(frozen=True)
class Sample:
    """A column: its type, and its values as SQL or as an Arrow array. NULL follows the last."""

    name: str
    kind: object
    values: object


def literal(text):
    return "'" + text.replace("'", "''") + "'"


def named(samples):
    return [Sample(f"c{number:03}x", kind, values) for number, (kind, values) in enumerate(samples)]


def duckdb_samples():
    extremes = duckdb.sql("FROM test_all_types()")
    for name, kind in zip(extremes.columns, extremes.types, strict=True):
        yield str(kind), [f'(SELECT "{name}" FROM test_all_types() LIMIT 1 OFFSET {row})' for row in (0, 1)]
    for kind, texts in DUCKDB_SAMPLES.items():
        values = [f"CAST({literal(text)} AS {kind})" for text in texts]
        yield kind, values
        yield f"{kind}[]", [f"[{value}, NULL]" for value in values]
        yield f"STRUCT(a {kind})", [f"{{'a': {value}}}" for value in values]


def postgres_samples():
    for kind, texts in POSTGRES_SAMPLES.items():
        values = [f"CAST({literal(text)} AS {kind})" for text in texts]
        yield kind, values
        if not kind.endswith("]"):
            yield f"{kind}[]", [f"ARRAY[{value}, NULL]" for value in values]


def arrow_samples():
    for kind, values in ARROW_SAMPLES:
        array = pa.array(values + [None] * (5 - len(values)), kind)
        yield kind, array
        yield f"list of {kind}", pa.ListArray.from_arrays(range(6), array)
        yield f"struct of {kind}", pa.StructArray.from_arrays([array], ["a"])
    parts, tags = [pa.array([1] * 5), pa.array(["1"] * 5)], pa.array([0, 1, 0, 1, 0], pa.int8())
    yield "sparse union", pa.UnionArray.from_sparse(tags, parts)
    yield "dense union", pa.UnionArray.from_dense(tags, pa.array(range(5), pa.int32()), parts)


def changed_by(route, samples, share, seed):
    """What `route` does wrong. It takes some columns, and returns their values before and after."""
    samples = named(samples)
    random.Random(seed).shuffle(samples)
    samples, faults = samples[: int(len(samples) * share)], []
    pending = [samples[start : start + COLUMNS_PER_TABLE] for start in range(0, len(samples), COLUMNS_PER_TABLE)]
    while pending:
        columns = pending.pop()
        try:
            before, after = route(columns)
        except Exception as error:
            refused = [column for column in columns if column.name in str(error)]
            if isinstance(error, onerow.InputError) and len(refused) == 1:
                print("refused:", refused[0].kind, "--", str(error)[-230:])
                pending += filter(None, [[column for column in columns if column is not refused[0]]])
            elif len(columns) > 1:
                pending += [columns[::2], columns[1::2]]
            else:
                faults.append(f"{columns[0].kind}: {error!r}"[:400])
            continue
        faults += [
            f"{column.kind}: {before[column.name]} became {after[column.name]}"[:400]
            for column in columns
            if before[column.name] != after[column.name]
        ]
    return faults


def create(db, columns, rows=5):
    """A table of the samples, and an empty one like it."""
    table, back = db.fresh(), db.fresh()
    definitions = ", ".join(f"{column.name} {column.kind}" for column in columns)
    cells = [[str(row), *([*column.values, *["NULL"] * rows][row] for column in columns)] for row in range(rows)]
    inserts = "; ".join(f"INSERT INTO {table} VALUES ({', '.join(row)})" for row in cells)
    db.sql("; ".join([*(f"CREATE TABLE {name} (id int, {definitions})" for name in (table, back)), inserts]))
    return table, back


def texts(db, table, columns):
    """Each column's values as the engine prints them. JSON's spacing does not count."""
    values = ", ".join(f"CAST({column.name} AS text)" for column in columns)
    rows = db.sql(f"SELECT {values} FROM {table} ORDER BY id")
    return {
        column.name: [text and text.replace(" ", "") if "json" in column.kind.lower() else text for text in cells]
        for column, cells in zip(columns, zip(*rows, strict=True), strict=True)
    }


@pytest.fixture
def samples(db):
    if db.name == "duckdb":
        return list(duckdb_samples())
    db.sql(POSTGRES_OWN_TYPES)
    return list(postgres_samples())


def test_the_samples_cover_duckdbs_types():
    known = {name for (name,) in duckdb.sql("SELECT logical_type FROM duckdb_types()").fetchall()}
    assert known - DUCKDB_CONTAINERS - DUCKDB_UNSTORABLE <= {kind.partition("(")[0] for kind in DUCKDB_SAMPLES}


def test_the_samples_cover_postgresqls_types(postgres):
    query = """SELECT typname FROM pg_type WHERE typnamespace = 'pg_catalog'::regnamespace
               AND typtype IN ('b', 'r', 'm') AND typarray <> 0"""
    known = {name for (name,) in postgres.sql(query) if not re.fullmatch(POSTGRES_INTERNAL, name)}
    assert known <= {kind.partition("(")[0].strip('"') for kind in POSTGRES_SAMPLES}


def test_the_samples_cover_arrows_types():
    known = {getattr(pa.types.TypesEnum, name) for name in dir(pa.types.TypesEnum) if name.isupper()}
    without_factory = {pa.types.TypesEnum.INTERVAL_MONTHS, pa.types.TypesEnum.INTERVAL_DAY_TIME}
    assert known - without_factory <= {array.type.id for _, array in arrow_samples()}


@pytest.mark.slow
@pytest.mark.only_on("duckdb", "postgres", reason="the types are theirs")
@pytest.mark.parametrize("share", SHARES)
@pytest.mark.parametrize("stop", ["parquet", "csv", "jsonl", "frame", "same engine", "other engine"])
def test_a_table_comes_back_equal(db, duck, postgres, samples, tmp_path, stop, share):
    other = postgres if db is duck else duck

    def route(columns):
        table, back = create(db, columns)
        places = {"same engine": db.at(db.fresh()), "other engine": other.at(other.fresh())}
        if stop == "frame":
            place = onerow.dedupe(db.at(table)).data
        else:
            place = places.get(stop) or tmp_path / f"{table}.{stop}"
            onerow.dedupe(db.at(table), output=place)
        onerow.load(place, db.at(back), mode="append")
        return texts(db, table, columns), texts(db, back, columns)

    # Neither format tells JSON's null from NULL, and a CSV cell does not tell the number 1 from the string "1".
    inexpressible = {"jsonl": ["pg_catalog.jsonb"], "csv": ["pg_catalog.jsonb", "jsonb", "json", "JSON"]}
    samples = [(kind, values) for kind, values in samples if kind not in inexpressible.get(stop, [])]
    faults = changed_by(route, samples, share, stop)
    assert not faults, "\n".join(faults)


@pytest.mark.slow
@pytest.mark.only_on("duckdb", "postgres", reason="the types are theirs")
@pytest.mark.parametrize("share", SHARES)
def test_undo_restores_every_value(db, samples, share):
    def route(columns):
        table, _ = create(db, columns)
        db.sql(f"INSERT INTO {table} SELECT * FROM {table}")
        before = texts(db, table, columns)
        assert onerow.dedupe(db.at(table), in_place=True).removed == 5
        onerow.undo(db.at(table))
        return before, texts(db, table, columns)

    faults = changed_by(route, samples, share, "undo")
    assert not faults, "\n".join(faults)


@pytest.mark.slow
@pytest.mark.only_on("duckdb", "postgres", reason="the types are theirs")
@pytest.mark.parametrize("share", SHARES)
def test_different_values_are_never_duplicates(db, samples, share):
    def route(columns):
        # Each row has a value in one column only, so that nothing else tells the rows apart.
        _, table = create(db, columns)
        inserts = (f"INSERT INTO {table} ({col.name}) VALUES ({value})" for col in columns for value in col.values)
        db.sql("; ".join(inserts))
        onerow.dedupe(db.at(table), output=db.at(kept := db.fresh()))
        counts = ", ".join(f"count(DISTINCT CAST({column.name} AS text))" for column in columns)
        names = [column.name for column in columns]
        return (dict(zip(names, db.sql(f"SELECT {counts} FROM {name}")[0], strict=True)) for name in (table, kept))

    faults = changed_by(route, [sample for sample in samples if len(sample[1]) > 1], share, "duplicates")
    assert not faults, "\n".join(faults)


def comparable(array):
    """Arrow values in a form that does not depend on their layout or their unit."""
    array, types = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array, pa.types
    if isinstance(array, pa.ExtensionArray) and not isinstance(array.type, pa.UuidType | pa.Bool8Type):
        return comparable(array.storage)
    if (
        types.is_struct(array.type) and "nanoseconds" in array.type.names
    ):  # how a table holds what is finer than INTERVAL
        return [span and as_span(**span) for span in array.to_pylist()]
    if types.is_struct(array.type):
        fields = zip(*map(comparable, array.flatten()), strict=True)
        return [parts if value.is_valid else None for value, parts in zip(array, fields, strict=True)]
    if hasattr(array.type, "value_field") or types.is_map(array.type):
        return [comparable(value.values) if value.is_valid else None for value in array]
    if types.is_timestamp(array.type) or types.is_time(array.type) or types.is_duration(array.type):
        nanoseconds = 1000 ** ["ns", "us", "ms", "s"].index(array.type.unit)
        return [value.value * nanoseconds if value.is_valid else None for value in array]
    if types.is_interval(array.type):
        return [span and as_span(*span) for span in array.to_pylist()]
    is_long_decimal = types.is_decimal(array.type) and array.type.precision > 38  # which a table holds as text
    return (array.cast(pa.string()) if is_long_decimal else array).to_pylist()


def as_span(months=0, days=0, nanoseconds=0):
    return (months, days, nanoseconds) if months or days == 30 else days * 86400 * 10**9 + nanoseconds


@pytest.mark.slow
@pytest.mark.parametrize("share", SHARES)
@pytest.mark.parametrize("stop", ["frame", "parquet", "parquet to parquet", "parquet to table", "table", "undo"])
def test_arrow_rows_come_back_equal(duck, tmp_path, stop, share):
    def route(columns):
        rows = pa.table({"id": range(5)} | {column.name: column.values for column in columns})
        source, name = pa.concat_tables([rows, rows]), duck.fresh()
        if stop.startswith("parquet to") or stop == "undo":
            pq.write_table(source, source := tmp_path / f"{name}-in.parquet")
        if stop == "frame":
            back = onerow.dedupe(source).data
        elif stop == "undo":
            onerow.dedupe(source, in_place=True)
            onerow.undo(source)
            back = pq.read_table(source).slice(5)
        elif stop.endswith("table"):
            onerow.load(source, duck.at(name), mode="distinct")
            back = onerow.dedupe(duck.at(name)).data
        else:
            onerow.dedupe(source, output=tmp_path / f"{name}.parquet")
            back = pq.read_table(tmp_path / f"{name}.parquet")
        ids = back["id"].to_pylist()
        after = {column.name: comparable(back[column.name]) for column in columns}
        return (
            {column.name: comparable(column.values) for column in columns},
            {name: [values[ids.index(row)] for row in range(5)] for name, values in after.items()},
        )

    samples = arrow_samples()
    if stop.startswith("parquet to") or stop == "undo":
        samples = [(kind, array) for kind, array in samples if fits_parquet(array)]
    faults = changed_by(route, samples, share, stop)
    assert not faults, "\n".join(faults)


def fits_parquet(array):
    try:
        pq.write_table(pa.table([array], ["a"]), sink := pa.BufferOutputStream())
        pq.read_table(sink.getvalue())
    except pa.ArrowException:
        return False
    return True
