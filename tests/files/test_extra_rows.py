"""Rows of totals and of units, and a header that comes again."""

from pathlib import Path

import pytest
import xlsxwriter

import onerow

pytestmark = pytest.mark.usefixtures("either_path")

HEADER, BODY, KEPT = "id,name,cost\n", "1,a,2.5\n1,a,2.5\n2,b,4\n", "1,a,2.5\n2,b,4\n"
REPORTS = {
    "totals": HEADER + BODY + "Total,,9\n",
    "totals at the end": (HEADER + BODY + '\n,Grand total:,"$1,009.00"\n,,\n').replace("\n", "\r\n"),
    "units": HEADER + ",,$\n" + BODY,
    "units under": "Costs\n\n" + HEADER + ",(text),EUR\n" + BODY + "TOTAL,--,9",
    "the header again": HEADER + BODY + HEADER + BODY,
    "a row of totals": HEADER + "1,a,2.5\nSubtotal,,2.5\n2,b,4\nSubtotal,,4\n",
    "again among": HEADER + BODY + '"ID", Name ,cost\r\n' + BODY,
    "of a group": HEADER + BODY * 30 + ",Total,9\n" + BODY,
    "with the sums": HEADER + ",,9.00\n" + BODY,
    "the sums of": (HEADER + BODY + ",--,$9.00\n,,\n").replace("\n", "\r\n"),
    "sums of the other": HEADER + BODY + "Total of 3 results,all,9\n",
    "of the other rows": HEADER + ",,9.00\n" + BODY + HEADER + ",,6.50\n" + KEPT,
    "header again": ('\ufeff"id",name,cost\n' + BODY) * 2,
}
DATA = {
    "a category": "sex,n\nTotal,3\nF,1\nTotal,4\n",
    "a company": "name,city,n\nShell,London,1\nTotal,Paris,2\n",
    "a repeated category": "sex,n\nF,1\nTotal,1\nM,2\nTotal,2\n",
    "a name of a column": "a,b\n1,2\nb,3\n",
    "a quoted line": 'a,b\n1,x\n2,"see\nTotal,3"\n',
    "a column of units": "unit,n\nkg,1\nm,2\n",
    "a missing number": "a,b\nNA,\n1,2\n3,4\n",
    "a sum by chance": "name,n\n,3\na,1\nb,2\n",
    "a gap that others have": "name,n\n,300\na,100\nb,150\n,50\n",
    "a near sum": "name,n\n,3001\na,1000\nb,2000\n",
    "a line that ends as the header does": "a,b\naa,b\n",
}


@pytest.mark.parametrize("case", REPORTS)
def test_they_are_refused_until_skipped(write, cli, case):
    refused = cli("dedupe", write("a.csv", REPORTS[case]))
    assert refused.code == 2
    assert case in refused.err
    assert "--extra-rows skip" in refused.err
    assert cli("dedupe", "a.csv", "--extra-rows", "skip").out == HEADER + KEPT


@pytest.mark.parametrize("days", [1, 90])
@pytest.mark.parametrize(("delimiter", "mark"), [",.", ";,"])
def test_a_meta_summary_has_dates_ratios_and_rounding(write, cli, days, delimiter, mark):
    header = "Reporting starts,Campaign name,Currency,Reach,Impressions,Amount spent,CPM\n"
    summary = f"2026-01-01,,USD,900,{1000 * days},{12.344 * days:.2f},12.34\n"
    body = "".join(f"2026-01-01,c{day},USD,800,1000,12.34,12.34\n" for day in range(days))
    write("a.csv", (header + summary + body).replace(",", delimiter).replace(".", mark))
    with pytest.raises(onerow.InputError, match="row of totals"):
        onerow.load("a.csv", "wh.duckdb::t", mode="append")
    names = onerow.dedupe("a.csv", extra_rows="skip").data["Campaign name"].to_pylist()
    assert names == [f"c{day}" for day in range(days)]
    assert onerow.dedupe("a.csv", extra_rows="keep").rows_out == days + 1


def test_a_sheet_may_have_an_unlabelled_summary(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        for index, row in enumerate([("ad", "cost"), (None, 30.75), ("a", 10.25), ("b", 20.5)]):
            sheet.write_row(index, 0, row)
    with pytest.raises(onerow.InputError, match="row of totals"):
        onerow.dedupe(path)
    assert onerow.dedupe(path, extra_rows="skip").data["cost"].to_pylist() == [10.25, 20.5]


def test_they_can_be_data(write, cli):
    assert cli("dedupe", write("a.csv", REPORTS["totals"]), "--extra-rows", "keep").out == HEADER + KEPT + "Total,,9\n"


@pytest.mark.parametrize("case", DATA)
def test_lookalikes_are_data(write, cli, case):
    assert cli("dedupe", write("a.csv", DATA[case])).out == DATA[case]


def test_in_place_they_stay_in_the_file(write):
    onerow.dedupe(write("a.csv", HEADER + ",,$\n" + BODY + "Total,,9\n"), in_place=True, extra_rows="skip")
    assert Path("a.csv").read_text() == HEADER + ",,$\n" + KEPT + "Total,,9\n"


def test_in_place_leaves_no_summary_that_would_pass_for_data(write):
    with pytest.raises(onerow.InputError, match="no longer add up"):
        onerow.dedupe(write("a.csv", REPORTS["with the sums"]), in_place=True, extra_rows="skip")
    assert Path("a.csv").read_text() == REPORTS["with the sums"]
    assert onerow.dedupe("a.csv", extra_rows="skip").removed == 1


def test_scan_neither_sums_them_nor_forgets_the_option(write):
    found = onerow.scan(write("a.csv", REPORTS["totals"]), extra_rows="skip").to_dict()
    assert found["inflation"] == {"cost": {"stored": 9, "deduplicated": 6.5}}
    assert "--extra-rows skip" in found["fix"]


def test_a_sheet_keeps_its_kinds_without_them(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        for index, row in enumerate([("id", "cost"), (None, "$"), (1, 2.5), (1, 2.5), ("Total", 5)]):
            sheet.write_row(index, 0, row)
    with pytest.raises(onerow.InputError, match="--extra-rows"):
        onerow.dedupe(path)
    assert onerow.dedupe(path, extra_rows="skip").data.to_pylist() == [{"id": 1, "cost": 2.5}]


@pytest.mark.parametrize("extra", [HEADER, "Total,,9\n", ",,Total\n--,Sum,9\n"])
def test_every_command_finds_them_anywhere(write, extra):
    write("in/1.csv", HEADER + BODY)
    write("in/2.csv", HEADER + BODY * 2000 + extra + BODY)
    for command in (
        lambda: onerow.check("in", key="cost"),
        lambda: onerow.dedupe("in", key="cost", order_by=":row", in_place=True),
        lambda: onerow.load("in", "wh.duckdb::t", mode="append"),
    ):
        with pytest.raises(onerow.InputError, match=r"^in.2\.csv: it seems to have"):
            command()


def test_joined_reports_lose_every_such_row(write, cli):
    report = HEADER + ",,$\n" + BODY + "Total,0,9\n"
    assert cli("dedupe", write("a.csv", report * 3), "--extra-rows", "skip").out == HEADER + KEPT


def test_a_header_in_another_order_cannot_be_skipped(write):
    with pytest.raises(onerow.InputError, match="another order"):
        onerow.dedupe(write("a.csv", HEADER + BODY + "cost,id,name\n4,2,b\n"), extra_rows="skip")


def test_a_sheet_has_them_anywhere(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        for index, row in enumerate(
            [("id", "cost"), *[(1, 2.5)] * 50, ("Total", "=SUM(B2:B51)"), ("id", "cost"), (2, 3)]
        ):
            sheet.write_row(index, 0, row)
    with pytest.raises(onerow.InputError, match="--extra-rows"):
        onerow.dedupe(path)
    assert onerow.dedupe(path, extra_rows="skip").data.to_pylist() == [{"id": 1, "cost": 2.5}, {"id": 2, "cost": 3}]


def test_two_versions_of_a_row_are_no_total_and_its_term(tmp_path):
    (path := tmp_path / "a.csv").write_text("id,position,deleted_at\n1,170000003,2026-01-01\n1,170000003,\n")
    assert onerow.check(path, key="id").duplicates == 1
