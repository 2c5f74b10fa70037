"""`dedupe` and `check` with a table as the source."""

import pytest
from hypothesis import settings

import onerow
from tests.model import dedupe as model
from tests.support.compare import bag
from tests.support.dedupe_cases import counts, expected_counts, typed_case

TYPES = {
    "int32": "integer",
    "int64": "bigint",
    "double": "double precision",
    "decimal128(20, 5)": "decimal(20,5)",
    "bool": "boolean",
    "date32[day]": "date",
    "timestamp[us]": "timestamp",
    "timestamp[us, tz=UTC]": "timestamptz",
    "string": "text",
    "binary": "bytea",
}
KINDS = ("small", "extreme", "float", "decimal", "flag", "day", "time", "instant", "text", "binary")


@pytest.mark.smoke
def test_agrees_with_the_model(db):
    for seed in range(settings().max_examples):
        table, options = typed_case(seed, KINDS)
        rows = table.to_pylist()
        source = db.create(db.fresh(), {field.name: TYPES[str(field.type)] for field in table.schema}, rows)
        expected = model.dedupe(rows, ordered=False, **options)
        if expected.ties and "order_by" not in options:
            with pytest.raises(onerow.InputError, match="nothing says which to keep"):
                onerow.dedupe(source, **options)
            continue
        result = onerow.dedupe(source, **options)
        assert bag(result.data.to_pylist()) == bag(expected.kept), (seed, options)
        assert counts(result) == expected_counts(expected), (seed, options)
        if "batch_col" not in options:
            sameness = {name: value for name, value in options.items() if name not in ("order_by", "keep")}
            assert onerow.check(source, **sameness).duplicates == len(expected.removed), (seed, options)


@pytest.mark.parametrize(
    ("newer", "older"),
    [
        ("100", "90"),
        ("10.25", "9.5"),
        ("1e3", "999"),
        ("1.200,50", "999,75"),
        ("1/10/2026", "12/31/2025"),
        ("13.01.2026 08:00", "31.12.2025 09:00"),
        ("2 Feb 2026", "30 Jan 2026"),
        ("2026-01-01T09:00:00-08:00", "2026-01-01T12:00:00Z"),
        ("2026-01-01 00:00:00.000000002", "2026-01-01 00:00:00.000000001"),
        ("$1,200.50", "-$999.00"),
        ("10 %", "9.5%"),
        ("v10", "v9"),
        ("a", "B"),
    ],
)
def test_text_is_ordered_as_what_it_is(db, newer, older):
    source = db.create("t", {"id": "bigint", "at": "text"}, [(1, newer), (1, older), (1, None), (1, "")])
    assert onerow.dedupe(source, key="id", order_by="at").data.to_pylist() == [{"id": 1, "at": newer}]


@pytest.mark.parametrize("bad", ["soon", "2026-02-30"])
def test_an_order_value_that_does_not_parse_is_refused(db, bad):
    source = db.create("t", {"id": "bigint", "at": "text"}, [(1, "2026-01-01"), (1, bad)])
    with pytest.raises(onerow.InputError, match=bad):
        onerow.dedupe(source, key="id", order_by="at")


@pytest.mark.smoke
@pytest.mark.not_on("delta", "iceberg", reason="no engine runs their printed SQL")
def test_popular_recipes_that_are_wrong(db):
    """A tie gives one row, a key whose times are NULL stays, NULL never wins, and no rank column leaks."""
    rows = [(1, 5, "a"), (1, 5, "b"), (2, None, "c"), (3, None, "d"), (3, 1, "e")]
    source = db.create("t", {"id": "bigint", "at": "bigint", "v": "text"}, rows)
    onerow.dedupe(source, key="id", order_by="at", output=db.at("clean"))
    expected = [{"id": 1, "at": 5, "v": "b"}, {"id": 2, "at": None, "v": "c"}, {"id": 3, "at": 1, "v": "e"}]
    assert bag(db.rows("clean")) == bag(expected)
    (statement,) = onerow.dedupe(source, key="id", order_by="at", sql=True).statements
    assert sorted(db.sql(statement)) == [tuple(row.values()) for row in expected]


def test_empty_text_outranks_null_in_an_order_column_that_holds_nothing_else(db):
    source = db.create("t", {"id": "bigint", "v": "text", "w": "bigint"}, [(1, "", None), (1, None, 5)])
    assert onerow.dedupe(source, key="id", order_by="v,w").data.to_pylist() == [{"id": 1, "v": "", "w": None}]


def test_check_tells_rows_with_a_blank_key_apart(db):
    rows = [("a", 1), ("a", 2), (None, 1), (None, 2), (None, 2)]
    source = db.create("t", {"id": "text", "n": "bigint"}, rows)
    result = onerow.check(source, key="id")
    assert (result.rows, result.duplicates, result.repeated_keys, result.blank_keys) == (5, 2, 2, 3)
    assert onerow.check(source, key="id", batch_col="n").duplicates == 2  # one row of a, and the lone NULL of batch 1
    with pytest.raises(onerow.InputError, match="blank, as in 3 rows"):
        onerow.check(source, key="id", blank_keys="error")
