import re
import sys
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
import xlsxwriter

import onerow
from onerow.io.files.xlsx import writer as xlsx_write

openpyxl = pytest.importorskip("openpyxl")  # a second reader and writer, to check ours against
pytestmark = pytest.mark.usefixtures("write")


def save(name, rows=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, cells in (sheets or {"Orders": rows}).items():
        sheet = book.create_sheet(title)
        for row in cells:
            sheet.append(row)
    book.save(name)
    return name


def cells(name):
    """With their types, since True equals 1."""
    return [[(type(value), value) for value in row] for row in openpyxl.load_workbook(name).active.values]


def rows(source, **options):
    return onerow.dedupe(source, **options).data.to_pylist()


def test_columns_keep_their_kinds():
    row = {
        "zip": "00501",
        "count": 3,
        "price": 1e-12,
        "day": date(2026, 1, 2),
        "at": datetime(2026, 1, 2, 3, 4, 5, 678000),
        "opens": time(9, 30),
        "paid": True,
        "digits": "12",
        "note": "NULL",
        "none": None,
    }
    found = rows(save("a.xlsx", [[*row], [*row.values()], [], [*row.values()]]))
    assert found == [row]
    assert [*map(type, found[0].values())] == [*map(type, row.values())]


def test_a_mixed_column_comes_back_cell_for_cell():
    values = [1, "1", True, "true", 1.5, "00501", datetime(2026, 1, 2), "2026-01-03", datetime(2026, 1, 2, 3), time(4)]
    onerow.dedupe(save("a.xlsx", [["v"], *([value] for value in values * 2)]), output="b.xlsx")
    assert cells("b.xlsx") == [[(type(value), value)] for value in ["v", *values]]
    assert openpyxl.load_workbook("b.xlsx").sheetnames == ["Orders"]


def test_a_mixed_column_prints_as_it_shows(cli):
    save("a.xlsx", [["v"], [7], ["n/a"], [date(2026, 1, 2)], ["#DIV/0!"], ["#N/A"], [timedelta(hours=30)]])
    assert cli("dedupe", "a.xlsx").out.replace('"', "").split() == [
        "v",
        "7",
        "n/a",
        "2026-01-02",
        "#DIV/0!",
        "#N/A",
        "30:00:00",
    ]


def test_several_filled_sheets_need_a_choice():
    save("a.xlsx", Empty=[], Jan=[["id"], [1]], Feb=[["id"], [2]])
    with pytest.raises(onerow.OnerowError, match=r"'Jan', 'Feb'.*--sheet"):
        rows("a.xlsx")
    with pytest.raises(onerow.OnerowError, match="Did you mean 'Feb'"):
        rows("a.xlsx", sheet="Febr")
    assert rows("a.xlsx", sheet="feb") == [{"id": 2}]
    assert rows(save("b.xlsx", Empty=[], Jan=[["id"], [1]])) == [{"id": 1}]


@pytest.mark.parametrize("above", [[["Sales"]], [["Sales"], []], [[], ["Sales"], ["Made", date(2026, 1, 1)], []]])
@pytest.mark.parametrize("margin", [[], [None]])
def test_a_title_is_skipped(above, margin):
    assert rows(save("a.xlsx", [*above, [*margin, "a", "b", "c"], [*margin, 1, 2, 3]])) == [{"a": 1, "b": 2, "c": 3}]


def test_a_doubtful_title_is_asked_about():
    save("a.xlsx", [["Sales"], ["shop", 2025, 2026], ["x", 1, 2]])
    with pytest.raises(onerow.OnerowError, match="--skip-lines"):
        rows("a.xlsx")
    assert rows("a.xlsx", skip_lines=1) == [{"shop": "x", "2025": 1, "2026": 2}]


def test_workbooks_of_a_folder_are_united(tmp_path):
    (tmp_path / "in").mkdir()
    save("in/1.xlsx", [["id", "v"], [1, 2]])
    save("in/2.xlsx", [["V", "id", "new"], [2.5, 1, "x"], [None, 2]])
    assert rows("in", key="id") == [{"id": 1, "v": 2.5, "new": "x"}, {"id": 2, "v": None, "new": None}]


def test_a_bad_value_is_placed_by_its_row_in_the_sheet():
    with pytest.raises(onerow.OnerowError, match=r"a\.xlsx, row 4"):
        rows(save("a.xlsx", [["n"], [1], [], ["x"]]), types="n=integer")


def test_text_stays_text():
    texts = ["=1+1", "{=A1}", "http://example.com", "00501", "<r><t>x</t></r>", " a\nb "]
    onerow.dedupe(pa.table({"=head": texts}), output="a.xlsx")
    written = [cell for (cell,) in openpyxl.load_workbook("a.xlsx").active]
    assert [(cell.value, cell.data_type) for cell in written] == [(text, "s") for text in ["=head", *texts]]


def test_what_excel_would_change_is_written_as_text():
    pairs = [
        (123456789012345, 123456789012345),
        (1234567890123456, "1234567890123456"),
        (Decimal("1.10"), 1.1),
        (Decimal("0.12345678901234567"), "0.12345678901234567"),
        (0.1 + 0.2, 0.1 + 0.2),
        (float("inf"), "inf"),
        (date(1899, 1, 1), "1899-01-01"),
        (datetime(2026, 1, 2, 3, 4, 5, 6), "2026-01-02 03:04:05.000006"),
        ([1, 2], "[1,2]"),
    ]
    onerow.dedupe(pa.table({f"c{index}": [given] for index, (given, _) in enumerate(pairs)}), output="a.xlsx")
    assert cells("a.xlsx")[1] == [(type(written), written) for _, written in pairs]


def test_csv_gets_types_and_keeps_zeros(write):
    onerow.dedupe(write("a.csv", "zip,n,day\n00501,2,2026-01-02\n"), output="a.xlsx")
    assert cells("a.xlsx")[1] == [(str, "00501"), (int, 2), (datetime, datetime(2026, 1, 2))]


def test_too_much_for_a_sheet_is_refused(tmp_path):
    with pytest.raises(onerow.OnerowError, match="32,767"):
        onerow.dedupe(pa.table({"v": ["x" * 32_768]}), output="a.xlsx")
    with pytest.raises(onerow.OnerowError, match="1,048,575"):
        onerow.dedupe(pa.table({"v": range(xlsx_write.MOST_ROWS + 1)}), output="a.xlsx")
    assert not list(tmp_path.iterdir())


def test_a_workbook_is_never_edited_in_place(tmp_path):
    before = (tmp_path / save("a.xlsx", [["v"], [1], [1]])).read_bytes()
    for options in ({"in_place": True}, {"output": "a.xlsx"}):
        with pytest.raises(onerow.OnerowError, match=r"in.place"):
            onerow.dedupe("a.xlsx", **options)
    assert (tmp_path / "a.xlsx").read_bytes() == before


def test_a_workbook_loads_into_a_table():
    save("a.xlsx", [["id", "day", "v"], [1, date(2026, 1, 2), "a"], [1, date(2026, 1, 1), "b"]])
    onerow.load("a.xlsx", "wh.duckdb::t", mode="upsert", key="id", order_by="day")
    assert rows("wh.duckdb::t") == [{"id": 1, "day": date(2026, 1, 2), "v": "a"}]


def test_other_files_named_as_workbooks_are_refused(write):
    with pytest.raises(onerow.OnerowError, match="not a workbook"):
        rows(write("a.xlsx", "a,b\n1,2\n"))
    with pytest.raises(onerow.OnerowError, match="empty"):
        rows(save("b.xlsx", []))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastexcel", None)
    with pytest.raises(onerow.OnerowError, match=r"pip install '\.\[excel\]'"):
        rows(save("a.xlsx", [["v"]]))


def with_formulas(*results):
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["id", "twice"])
        for row, result in enumerate(results, 1):
            sheet.write(row, 0, row)
            sheet.write_formula(row, 1, f"=A{row + 1}*2-2", None, result)
    return "a.xlsx"


def test_formulas_need_saved_results():
    assert rows(with_formulas(0, 2)) == [{"id": 1, "twice": 0}, {"id": 2, "twice": 2}]
    with pytest.raises(onerow.InputError, match="formula in B2 has no saved result"):
        rows(with_formulas(0, 0))
    save("b.xlsx", Data=[["id", "v"], [1, 2]], Sums=[["id", "v"], [1, 2], [2, "=A3"]])
    with pytest.raises(onerow.InputError, match="formula in B3 has no saved result"):
        rows("b.xlsx", sheet="Sums")
    assert rows("b.xlsx", sheet="Data") == [{"id": 1, "v": 2}]


@pytest.mark.parametrize("addresses", [True, False])
def test_a_nearly_empty_span_is_refused_unread(addresses):
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, list("abcdefgh"))
        sheet.write(899_999, 0, 1)
    with zipfile.ZipFile("a.xlsx") as old, zipfile.ZipFile("b.xlsx", "w") as new:
        for part in old.namelist():
            new.writestr(part, old.read(part) if addresses else re.sub(rb'<c r="\w+"', b"<c", old.read(part)))
    with pytest.raises(onerow.InputError, match="900,000 rows by 8 columns"):
        rows("b.xlsx")
