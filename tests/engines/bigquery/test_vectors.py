"""The fingerprint's encoding and the order of floats, evaluated by ZetaSQL."""

import json
import math

import pytest

import onerow
from onerow.backends.bigquery.dialect import BigQuery
from onerow.backends.bigquery.types import column_of
from onerow.rules.fingerprint.encoding import fingerprint_of
from tests.behaviour.test_fingerprint_encoding import VECTORS, hard_floats, moments
from tests.engines.bigquery import zeta
from tests.engines.bigquery.fixtures import TYPES
from tests.model.fingerprint import digest

STORABLE = {kind: native.partition("(")[0] for kind, native in TYPES.items() if kind != "real" and "[" not in kind}
STORABLE |= {"decimal(9,2)": "NUMERIC", "date": "DATE", "time": "TIME"}


def evaluated(value, columns, rows):
    """An expression's value for each row of text, read as these columns."""
    texts = zeta.Table([{"name": f"c{n}", "type": "STRING"} for n in range(len(columns))], rows)
    typed = ", ".join(f"CAST(c{n} AS {column.native}) AS `{column.name}`" for n, column in enumerate(columns))
    query = f"SELECT {BigQuery().render(value)}, _text FROM (SELECT {typed}, c0 AS _text FROM texts)"
    by_text = {text: found for found, text in zeta.query(query, {("texts",): texts}).rows}
    return [by_text[row[0]] for row in rows]


def fingerprints(types, rows):
    columns = [column_of(name, STORABLE[kind]) for name, kind in types.items()]
    return evaluated(fingerprint_of(columns, BigQuery()), columns, rows)


def test_pinned_vectors():
    vectors = [*map(json.loads, VECTORS.read_text(encoding="utf-8").splitlines())]
    vectors = [v for v in vectors if all(c["type"] in STORABLE for c in v["columns"])]
    vectors = [v for v in vectors if "infinity" not in v["message"]]
    assert len(vectors) > 30
    for vector in vectors:
        types, row = {c["name"]: c["type"] for c in vector["columns"]}, [c["value"] for c in vector["columns"]]
        assert fingerprints(types, [row]) == [vector["fingerprint"]], vector


@pytest.mark.parametrize(("kind", "values"), [("double precision", hard_floats()), ("timestamp", moments())])
def test_floats_and_times(kind, values):
    found = fingerprints({"v": kind}, [[None if value is None else str(value)] for value in values])
    assert [value for value, one in zip(values, found, strict=True) if one != digest({"v": value})] == []


def test_stored_floats_arrays_and_structs(db):
    """Each is compared in another form than it is fingerprinted in."""
    columns = {"x": "double precision", "v": "struct<tags array<string>, deep array<struct<n array<int64>>>>"}
    source = db.create("t", columns, [(4.5, "STRUCT(['a;', ''] AS tags, [STRUCT([1, 2] AS n)] AS deep)")])
    expected = digest({"x": 4.5, "v": {"tags": ["a;", ""], "deep": [{"n": [1, 2]}]}})
    assert onerow.fingerprint(source).data["_fingerprint"].to_pylist() == [expected]


def test_floats_compare_as_on_other_engines():
    values = [*sorted({value for value in hard_floats() if value is not None and value == value}), math.nan]
    column = column_of("v", "FLOAT64")
    *ranks, zero = evaluated(BigQuery().comparable(column.ref, column), [column], [[str(v)] for v in [*values, -0.0]])
    assert (ranks, zero) == (sorted(set(ranks)), 0)
