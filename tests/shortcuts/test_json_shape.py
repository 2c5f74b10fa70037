"""JSON records, with those of the usual shape left unexamined as in a large file."""

import pytest

import onerow
from onerow.core.errors import InputError
from onerow.io.files.json import shape

VALUES = [
    *("7", "-7", "1.5", "1e3", "1e999", "1234567890123456", "9223372036854775808", "0.10000000000000000001"),
    *('"7"', '"a\\"b"', "true", "null", "[1]", '{"a":1}', '1,"w":2', '1,"v":2', '"a","w":"b"'),
]


@pytest.fixture
def both_ways(tmp_path, monkeypatch):
    def read(sample):
        monkeypatch.setattr(shape, "SAMPLE", sample)
        try:
            rows = onerow.dedupe(tmp_path, key="i.d").data
        except InputError as error:
            return str(error)
        return rows.schema, rows.to_pylist()

    def compare(*files):
        for number, lines in enumerate(files):
            (tmp_path / f"{number}.jsonl").write_text("\n".join(lines))
        return read(2), read(10**6)

    return compare


def usual(value, count=8):
    return [f'{{"i.d": {key}, "v": {value}}}' for key in range(count)]


@pytest.mark.slow
@pytest.mark.parametrize("first", ["7", "1.5", '"7"', "true", "null"])
def test_a_later_value_has_its_say_in_the_type(both_ways, first):
    for later in VALUES:
        by_shape, examined = both_ways([*usual(first), f'{{"i.d": 9, "v": {later}}}'])
        assert by_shape == examined, later


@pytest.mark.parametrize("later", ["7", "[]", "{}", '{"v": 1, "i.d": 9}', '{"i.d": 9}', '{"ixd": 9, "v": 1}'])
def test_a_later_record_is_judged_as_any(both_ways, later):
    by_shape, examined = both_ways(usual(1), [later, *usual(2, count=3)])
    assert by_shape == examined


def test_each_file_keeps_the_fields_of_its_usual_records(duck, tmp_path, monkeypatch):
    monkeypatch.setattr(shape, "SAMPLE", 2)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/1.jsonl").write_text("\n".join(usual(1)))
    (tmp_path / "in/2.jsonl").write_text("\n".join(['{"i.d": 9}', *usual(2, count=1)]))
    onerow.load(tmp_path / "in", duck.at("t"), mode="upsert", key="i.d")
    assert duck.sql("SELECT * FROM t ORDER BY 1") == [(0, 2), *((key, 1) for key in range(1, 8)), (9, None)]
