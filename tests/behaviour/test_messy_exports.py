"""Money, --null-values, --rename and --rejects, on every engine."""

import csv
import json
import os
from decimal import Decimal

import pytest

import onerow


@pytest.fixture
def file(tmp_path):
    def write(name, *lines):
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return tmp_path / name

    return write


def amounts(db, column="spend"):
    return {row["id"]: row[column] for row in db.rows("t")}


def rejected(path):
    with path.open(encoding="utf-8", newline="") as file:
        return [(int(row["line"]), row["reason"].split()[0], json.loads(row["row"])) for row in csv.DictReader(file)]


def test_money_loads_as_decimals_and_keeps_its_currency(db, file):
    first = file("a.csv", "id,spend", '1,"$1,200.50"', "2,-$5", "3,($5.00)", "4,")
    result = onerow.load(first, db.at("t"), mode="upsert", key="id")
    assert result.money_columns == {"spend": "$"}
    assert "without the currency sign: spend ($)" in str(result)
    onerow.load(file("b.csv", "id,spend", '4,"$2,000"', "5,0"), db.at("t"))
    expected = {1: Decimal("1200.5"), 2: -5, 3: -5, 4: 2000, 5: 0}
    assert amounts(db) == expected
    for options in ({}, {"types": "spend=decimal(18,2)"}):
        with pytest.raises(onerow.InputError, match=r"spend .*in \$"):
            onerow.load(file("c.csv", "id,spend", "6,€7.00"), db.at("t"), **options)
    assert amounts(db) == expected


def test_a_later_load_reads_money_with_the_remembered_decimal_mark(duck, file):
    onerow.load(file("a.csv", "id;spend", "1;1.200,50 €"), duck.at("t"), mode="append")
    onerow.load(file("b.csv", "id;spend", "2;1.300 €"), duck.at("t"))
    onerow.load(file("c.csv", "id;spend", "3;-0,125 €"), duck.at("t"))
    assert amounts(duck) == {1: Decimal("1200.5"), 2: 1300, 3: Decimal("-0.125")}


def test_a_decimal_mark_that_no_load_has_shown_is_not_guessed(duck, file):
    onerow.load(file("a.csv", "id,spend", "1,5 €"), duck.at("t"), mode="append")
    later = file("b.csv", "id,spend", "2,1.300 €")
    with pytest.raises(onerow.InputError, match=r"line 2: .* --decimal"):
        onerow.load(later, duck.at("t"))
    onerow.load(later, duck.at("t"), decimal=",")
    assert amounts(duck) == {1: 5, 2: 1300}


def test_money_that_is_stored_as_text_stays_text(db, file):
    target = db.create("t", {"id": "bigint", "spend": "text"})
    assert onerow.load(file("a.csv", "id,spend", "1,$5.00"), target, mode="append").money_columns == {}
    assert amounts(db) == {1: "$5.00"}


@pytest.mark.slow
def test_null_values_and_renames_are_remembered_added_to_and_undone(db, file):
    first = file("a.csv", "id,Amount spent", "1,2.50", "2, --")
    onerow.load(first, db.at("t"), mode="upsert", key="id", null_values="--", rename="Amount spent=spend")
    later = file("b.csv", "id,Cost", "3,n/a", "4,--")
    onerow.load(later, db.at("t"), null_values="n/a", rename={"Cost": "spend"})
    onerow.load(file("c.csv", "id,Amount spent", "5,n/a"), db.at("t"))
    assert db.rows("t")[0].keys() == {"id", "spend"}
    assert amounts(db) == {1: Decimal("2.5"), 2: None, 3: None, 4: None, 5: None}
    for run in (3, 2):
        onerow.undo(db.at("t"), run)
    with pytest.raises(onerow.InputError, match="--null-values 'n/a'"):
        onerow.load(later, db.at("t"), rename="Cost=spend")
    with pytest.raises(onerow.InputError, match="--rename Cost=spend"):
        onerow.load(later, db.at("t"), mode="replace")


def test_rejected_rows_are_set_aside_once_with_their_lines(db, file, tmp_path):
    onerow.load(file("a.csv", "id,day,spend", "1,2026-01-01,$1.00"), db.at("t"), mode="upsert", key="id")
    rows = ["2,2026-01-02,$2.00", "", "3,soon,$3.00", "4,2026-01-04,€4.00", "5,2026-01-05,lots"]
    source, rejects = file("b.csv", "id,day,spend", *rows), tmp_path / "rejects.csv"
    os.chmod(source, 0o600)
    assert onerow.load(source, db.at("t"), rejects=rejects, dry_run=True).rejected == 3
    assert not rejects.exists()
    for inserted in (1, 0):
        result = onerow.load(source, db.at("t"), rejects=rejects)
        assert (result.rows_in, result.inserted, result.unchanged, result.rejected) == (4, inserted, 1 - inserted, 3)
        assert rejected(rejects) == [
            (4, "day", {"id": "3", "day": "soon", "spend": "$3.00"}),
            (5, "spend", {"id": "4", "day": "2026-01-04", "spend": "€4.00"}),
            (6, "spend", {"id": "5", "day": "2026-01-05", "spend": "lots"}),
        ]
    assert amounts(db) == {1: 1, 2: 2}
    assert os.name == "nt" or rejects.stat().st_mode & 0o077 == 0


def test_rejects_take_only_what_no_wider_type_holds(duck, file, tmp_path):
    onerow.load(file("a.csv", "id,spend", "1,1.50"), duck.at("t"), mode="append")
    source = file("b.csv", "id,spend", "2,0.125", "3,007", "4,€5", "5,€6", "6,€7", "x,1")
    result = onerow.load(source, duck.at("t"), rejects=tmp_path / "r.csv", types="id=integer")
    assert (result.rows_in, result.rejected) == (6, 5)
    assert amounts(duck) == {1: Decimal("1.5"), 2: Decimal("0.125")}


@pytest.mark.only_on("duckdb", "postgres", reason="it names a type with a length")
@pytest.mark.slow
def test_rejects_from_a_table_go_to_a_table(db, file):
    onerow.load(file("a.csv", "id,spend", "1,5", "2,oops", "2,oops"), db.at("raw"), mode="append")
    target = db.create("t", {"id": "bigint", "spend": "bigint"})
    result = onerow.load(db.at("raw"), target, mode="append", rejects=db.at("bad"))
    assert (result.inserted, result.rejected, amounts(db)) == (1, 2, {1: 5})
    assert [json.loads(row["row"]) for row in db.rows("bad")] == [{"id": "2", "spend": "oops"}] * 2


@pytest.mark.parametrize("options", [{"mode": "replace"}, {"mode": "replace-window", "window": "day"}])
@pytest.mark.slow
def test_a_rejected_row_does_not_cost_its_stored_version(db, file, tmp_path, options):
    options = options | {"rejects": tmp_path / "r.csv"}
    onerow.load(file("a.csv", "id,day,spend", "1,2026-01-01,1", "2,2026-01-01,2"), db.at("t"), **options)
    source = file("b.csv", "id,day,spend", "1,2026-01-01,1", "2,2026-01-01,oops")
    with pytest.raises(onerow.InputError, match="would delete stored rows"):
        onerow.load(source, db.at("t"), **options)
    assert amounts(db) == {1: 1, 2: 2}
    assert not options["rejects"].exists()
    assert onerow.load(source, db.at("t"), max_shrink="100%", **options).rejected == 1
    assert onerow.load(source, db.at("t"), **options).rejected == 1  # a rerun loses nothing more
    assert amounts(db) == {1: 1}


def test_rejects_are_neither_the_source_nor_the_target(duck, file, tmp_path):
    source = file("a.csv", "id", "1")
    for place in (source, duck.at("t")):
        with pytest.raises(onerow.InputError, match="this is the"):
            onerow.load(source, duck.at("t"), mode="append", rejects=place)
