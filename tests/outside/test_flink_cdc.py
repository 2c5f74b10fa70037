import csv

import pytest

import onerow


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "log", "answer"),
    [
        ("debezium", "debezium-data-schema-exclude.txt", "expected-debezium.csv"),
        ("canal", "canal-data.txt", "expected-canal-maxwell.csv"),
        ("maxwell", "maxwell-data.txt", "expected-canal-maxwell.csv"),
    ],
)
def test_flinks_logs_give_its_tables(db, public_data, format, log, answer):
    def rounded(rows):
        return sorted((int(row["id"]), row["name"], row["description"], round(float(row["weight"]), 3)) for row in rows)

    folder = public_data / "flink-cdc"
    onerow.cdc(folder / log, db.at("t"), key="id", format=format)
    onerow.cdc(folder / log, db.at("h"), key="id", format=format, history=True)
    expected = csv.DictReader((folder / answer).read_text().splitlines())
    assert rounded(db.rows("t")) == rounded(db.rows("h_current")) == rounded(expected)
