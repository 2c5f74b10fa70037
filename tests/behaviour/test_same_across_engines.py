"""A value means the same on PostgreSQL, on DuckDB, and on its way between them."""

import json

import pytest

import onerow
from tests.model import fingerprint as model


@pytest.mark.only_on("duckdb", "postgres", reason="elsewhere JSON is text, or is refused in a fingerprint")
@pytest.mark.parametrize("text", ['{"x": 0.12345678901234567890123}', "[1.00000000000000000001, 1e2]"])
def test_a_long_fraction_in_json_is_fingerprinted_as_its_float(db, text):
    found = onerow.fingerprint(db.create("t", {"v": "json"}, [(text,)])).data["_fingerprint"].to_pylist()
    assert found == [model.digest({"v": model.Json(json.loads(text))})]


def test_the_padding_of_char_stays_behind(postgres, duck):
    source = postgres.create("t", {"c": "char(4)", "v": "varchar(4)"}, [("ab", "ab ")])
    onerow.dedupe(source, output=duck.at("t"))
    assert duck.rows("t") == [{"c": "ab", "v": "ab "}]
    onerow.load(duck.at("t"), postgres.at("copy"), mode="distinct")
    assert onerow.load(source, postgres.at("copy")).inserted == 0
