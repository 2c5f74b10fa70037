"""Exports as ad platforms, shops and banks write them, and the options that read them."""

import json
import shlex
from decimal import Decimal

import pandas as pd
import pytest

import onerow
from onerow.cli.main import main


@pytest.fixture
def file(tmp_path):
    def write(name, *lines):
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return tmp_path / name

    return write


def quoted(rows):
    return [",".join(f'"{cell}"' for cell in row) for row in rows]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["$1,200.50", "-$5", "($5.00)", "$ (1.00)", "+ $2.00"], ["1200.5", "-5", "-5", "-1", "2"]),
        (["1.200,50 €", "-3 €"], ["1200.5", "-3"]),
        (["R$ 1.200,50", "R$ 3,00"], ["1200.5", "3"]),
        (["1\xa0234,56", "7,00"], ["1234.56", "7"]),
        (["$1,234", "$5"], ["1234", "5"]),
        (["1,234.50", "(2.25)", "3.00-", "\u22121.5"], ["1234.5", "-2.25", "-3", "-1.5"]),
        (["1,234", "5"], None),
        (["1.234 €", "5 €"], None),
        (["$5.00", "€5.00"], None),
        (["$5.00", "CA$5.00"], None),
    ],
)
def test_scan_and_load_read_a_column_alike(duck, file, cells, numbers):
    rows = [*enumerate(cells, 1)]
    source = file("a.csv", "id,amount", *quoted(rows + rows))
    loaded, scanned = onerow.load(source, duck.at("t"), mode="upsert", key="id"), onerow.scan(source, key="id")
    expected = [*map(Decimal, numbers)] if numbers else cells
    assert [row["amount"] for row in sorted(duck.rows("t"), key=lambda row: row["id"])] == expected
    assert bool(loaded.warnings) == (numbers is None)
    sums = {name: Decimal(str(total.deduplicated)) for name, total in scanned.inflation.items()}
    assert sums == ({"amount": sum(expected)} if numbers else {})


def test_separators_far_down_a_column_are_read(duck, file):
    rows = [(n, "1.25", "$5") for n in range(300)] + [(300, "1,200.50", "$1,300")]
    onerow.load(file("a.csv", "id,a,b", *quoted(rows)), duck.at("t"), mode="append")
    assert max(duck.rows("t"), key=lambda row: row["id"]) == {"id": 300, "a": Decimal("1200.5"), "b": 1300}


def test_a_printed_command_reads_the_file_as_scan_did(file, tmp_path):
    source = file("a.csv", "id,CPM (k),Amount spent", *["1,2,--", "2,3,4.50"] * 2)
    assert "--null-values '--'" in " ".join(onerow.scan(source, key="id").warnings)
    fix = onerow.scan(source, null_values="--,n/a", rename={"Amount spent": "spend", "CPM (k)": "cpm"}).fix
    assert main(shlex.split(fix)[1:]) == 0
    assert (tmp_path / "a_clean.csv").read_text() == "id,cpm,spend\n1,2,\n2,3,4.50\n"


def test_a_bank_statement_with_a_summary_or_closing_separators(duck, file):
    summary = ["Description,,Summary Amt.", 'Total credits,,"3,000.00"', ""]
    rows = ['01/02/2026,PAYROLL,"3,000.00","4,000.00"', '01/15/2026,SHOP,-120.50,"3,879.50"']
    header = "Date,Description,Amount,Running Bal."
    for name, lines in {"a": [*summary, header, *rows], "b": [header, *(f"{row}," for row in rows)]}.items():
        onerow.load(file(f"{name}.csv", *lines), duck.at(name), mode="append")
        assert sorted(tuple(row.values()) for row in duck.rows(name)) == [
            ("01/02/2026", "PAYROLL", 3000, 4000),
            ("01/15/2026", "SHOP", Decimal("-120.5"), Decimal("3879.5")),
        ]


def test_a_google_ads_report(duck, file):
    source = file(
        "a.csv",
        "Campaign report",
        '"March 1, 2026 - March 31, 2026"',
        "Campaign,Currency code,Impr.,Cost,CTR",
        'Brand,EUR,"21,400","1,310.25",2.10%',
        "Shoes,EUR,90, --, --",
        'Total: Account,EUR,"21,490","1,310.25",2.09%',
    )
    with pytest.raises(onerow.InputError, match="row of totals"):
        onerow.load(source, duck.at("t"), mode="append")
    onerow.load(source, duck.at("t"), mode="append", extra_rows="skip", null_values="--")
    assert sorted(tuple(row.values()) for row in duck.rows("t")) == [
        ("Brand", "EUR", 21400, Decimal("1310.25"), "2.10%"),
        ("Shoes", "EUR", 90, None, None),
    ]


@pytest.mark.parametrize("stray", ["NaN", "\uff11\uff12.50"])
def test_scan_says_what_a_sum_leaves_out(file, stray):
    source = file("a.csv", "id,spend", f"1,{stray}", "2,1.50", "3,2.50", "4,3.50", "4,3.50")
    assert stray in " ".join(onerow.scan(source, key="id").warnings)


def test_a_rename_unites_a_folder_whose_header_changed(duck, file, tmp_path):
    (tmp_path / "in").mkdir()
    file("in/1.csv", "id,spend", "1,5", ",")
    file("in/2.csv", 'id,"Cost (per 1,000)"', "2,6", "--,--")
    options = {"rename": "Cost (per 1,000)=spend,id=n", "null_values": "--"}
    assert onerow.dedupe(tmp_path / "in", **options).data.to_pydict() == {
        "n": ["1", "2", None],
        "spend": ["5", "6", None],
    }
    with pytest.raises(onerow.InputError, match="both 'id' and 'spend'"):
        onerow.dedupe(tmp_path / "in", rename="id=spend")
    with pytest.raises(onerow.InputError, match="no column 'spent' for --rename"):
        onerow.dedupe(tmp_path / "in", rename="spent=cost")


@pytest.mark.parametrize("kind", ["frame", "parquet", "jsonl", "xlsx", "table"])
def test_renames_and_null_values_work_on_every_source(duck, tmp_path, kind):
    frame = pd.DataFrame({"ID": [1, 1, 2], "note": ["n/a", None, "x"]})
    source = {"frame": frame, "table": duck.at("t")}.get(kind, tmp_path / f"a.{kind}")
    if kind != "frame":
        onerow.dedupe(frame, output=source)
    options = {"rename": "ID=id,note=text", "null_values": "n/a"}
    result = onerow.dedupe(source, **options)
    assert (result.rows_out, [*(result.data.columns if kind == "frame" else result.data.column_names)]) == (
        2,
        ["id", "text"],
    )
    output = tmp_path / f"b.{'csv' if kind in ('frame', 'table') else kind}"
    onerow.dedupe(source, output=output, **options)
    rows = onerow.dedupe(output).data.to_pylist()
    assert sorted((int(row["id"]), row["text"]) for row in rows) == [(1, None), (2, "x")]


@pytest.mark.parametrize("kind", ["jsonl", "xlsx"])
def test_null_values_leave_a_typed_file_its_numbers(file, tmp_path, kind):
    mixed = file("a.jsonl", '{"id": 1, "v": 2.5}', '{"id": 2, "v": "--"}')
    onerow.dedupe(mixed, output=tmp_path / f"b.{kind}")
    assert onerow.dedupe(tmp_path / f"b.{kind}", null_values="--").data["v"].to_pylist() == [2.5, None]


def test_records_names_the_list_in_a_document(file, tmp_path):
    rows = '{"id": 1, "n": 12345678901234567890.123456789}'
    source = file("a.json", f'{{"meta": {{"items": 1}}, "data": {{"a.b": [], "items": [{rows},\n {rows}]}}}}')
    onerow.dedupe(source, records="data.items", output=tmp_path / "b.jsonl")
    assert (tmp_path / "b.jsonl").read_text().splitlines() == [rows]
    pages = file("pages.jsonl", *(json.dumps({"a.b": [{"id": n} for n in ids]}) for ids in ([1], [], [1, 2])))
    assert onerow.dedupe(pages, records="a.b").data.to_pydict() == {"id": [1, 2]}
    for options, message in [
        ({"records": "data.item"}, "Did you mean 'items'"),
        ({"records": "meta.items"}, "is not a list"),
        ({"records": "data.items", "in_place": True}, "would be lost"),
    ]:
        with pytest.raises(onerow.InputError, match=message):
            onerow.dedupe(source, **options)


@pytest.mark.parametrize("delimiter", [";", "\t"])
@pytest.mark.parametrize("options", [{}, {"types": "cost=decimal(9,2)"}])
def test_a_csv_copy_keeps_its_separator_and_decimal_commas(file, tmp_path, delimiter, options):
    lines = [line.replace(";", delimiter) for line in ("id;cost", "1;9,50", "1;9,50")]
    onerow.dedupe(file("a.csv", *lines), output=tmp_path / "b.csv", **options)
    assert (tmp_path / "b.csv").read_text().splitlines() == lines[:2]
