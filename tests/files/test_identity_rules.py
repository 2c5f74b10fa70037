"""Keys, blanks, order, ties and batches, from the command line."""

import pytest

pytestmark = pytest.mark.usefixtures("either_path")

BY_AT = "-k id --order-by at"
# Rows are separated by slashes.
RULES = {
    "a winner holding NULL survives": ("id,at,v/1,1,x/1,2,", BY_AT, "1,2,"),
    "NULL loses": ("id,at,v/1,1,b/1,,a", BY_AT, "1,1,b"),
    "NULL loses under keep first": ("id,at,v/1,,a/1,1,b", f"{BY_AT} --keep first", "1,1,b"),
    "NULL loses column by column": ("id,at,v/1,1,1/1,1,/1,,9", f"{BY_AT},v", "1,1,1"),
    "a key whose times are all NULL stays": ("id,at,v/1,,a/2,1,b", BY_AT, "1,,a/2,1,b"),
    "100 is after 90": ("id,at,v/1,100,b/1,90,a", BY_AT, "1,100,b"),
    "descending": ("id,at,v/1,1,a/1,2,b", f"{BY_AT}:desc --keep first", "1,2,b"),
    "the later row wins a tie": ("id,at,v/1,1,b/1,1,a", BY_AT, "1,1,a"),
    "or the earlier": ("id,at,v/1,1,b/1,1,a", f"{BY_AT} --keep first", "1,1,b"),
    "copies do not tie": ("id,at/1,1/1,1", f"{BY_AT} --on-tie error", "1,1"),
    "position breaks a tie on request": ("id,at,v/1,1,b/1,1,a", f"{BY_AT},:row --on-tie error", "1,1,a"),
    "one character is a difference": ("a,b/1,x/1,X/1,x /1,x", "", "1,X/1,x /1,x"),
    "key parts do not run together": ("a,b/a-,b/a,-b/ab,/,ab", "-k a,b", "a-,b/a,-b/ab,/,ab"),
    "NULL equals NULL in a key": ("a,b,v/x,,1/x,,2", "-k a,b", "x,,2"),
    "keys compare as typed": ("id,v/1,a/01,b/1.0,c", "-k id", "1,a/01,b/1.0,c"),
    "values stay as typed": ("z,p,c,i/00501,1.10,NA,12345678901234567890", "", "00501,1.10,NA,12345678901234567890"),
    "ignore takes wildcards": ("v,_ab_x,_ab_y/a,1,2/a,3,4", "--ignore _ab_*", "a,3,4"),
    "normalize never edits": ("id,v/a b,1/ A  B,2", "-k id --normalize case,space", " A  B,2"),
    "blank keys identify nothing": ("id,v/,a/ ,b/,c/,a", "-k id", " ,b/,c/,a"),
    "blank keys merged": ("id,v/,a/ ,b", "-k id --blank-keys merge", " ,b"),
    "more blanks": ("id,v/none,a/none,b", "-k id --blank-values na,none", "none,a/none,b"),
    "the fullest batch": ("v,load/a,1/a,1/a,2/b,1/b,2", "--batch-col load", "a,1/a,1/b,2"),
    "one batch": ("v,w/a,1/a,1", "--batch-col :all", "a,1/a,1"),
    "a withdrawn row": (
        "day,ad,sync/2026-01-01,a,1/2026-01-02,a,1/2026-01-02,b,1/2026-01-02 09:00,a,2",
        "--window day --batch-col sync",
        "2026-01-01,a,1/2026-01-02 09:00,a,2",
    ),
    "names ignore case and spaces": (" ID ,v/1,a/1,b", "-k id", "1,b"),
    "where reads numbers": ("id,n/1,100/1,9/2,90", "-k id --where n>20", "1,100/2,90"),
    "drop": ("id,at,v/1,2,a/1,1,b", f"{BY_AT} --drop at", "1,a"),
    "names stay text": ("x');--,rowid,file_index/1,b,1/1,a,1", "-k x');--", "1,a,1"),
}
REFUSALS = {
    "descending without keep": ("id,at/1,1", f"{BY_AT}:desc", "explicit --keep"),
    "ties": ("id,at,v/7,1,a/7,1,b", f"{BY_AT} --on-tie error", "1 key has differing rows and the same at (id 7)"),
    "blank keys": ("id,v/1,a/,b", "-k id --blank-keys error", "in.csv, line 3: the key (id) is blank"),
    "a missing column": ("order_id,v/1,a", "-k orderid", "no column 'orderid' for --key. Did you mean 'order_id'?"),
    "an empty key": ("id,v/1,a", "-k ,", "no column ''"),
    "text among numbers": ("id,at/1,1/2,soon", BY_AT, "in.csv, line 3: at 'soon' is not a number"),
    "an impossible date": ("id,at/1,2026-01-01/2,2026-02-30", BY_AT, "in.csv, line 3: at '2026-02-30'"),
    "a bad value past the sample": ("id,at/" + "1,1/" * 600 + "2,x", BY_AT, "in.csv, line 602: at 'x'"),
    "a comma of either meaning": ('id,at/1,"1,234"/1,5', BY_AT, "--decimal"),
    "a window without batches": ("id,at/1,1", "--window at", "--window needs --batch-col"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "options", "kept"), RULES.values(), ids=RULES)
def test_rule(cli, write, rows, options, kept):
    ran = cli("dedupe", write("in.csv", rows.replace("/", "\n")), *options.split())
    assert (ran.code, ran.out.splitlines()[1:]) == (0, kept.split("/")), ran.err


@pytest.mark.parametrize(("rows", "options", "message"), REFUSALS.values(), ids=REFUSALS)
def test_refusal(cli, write, tmp_path, rows, options, message):
    ran = cli("dedupe", write("in.csv", rows.replace("/", "\n")), "-o", "out.csv", *options.split())
    assert ran.code == 2
    assert message in ran.err
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("newer", "older", "options"),
    [
        ("-1", "-2", []),
        ("12345678901234567891", "12345678901234567890", []),
        ("1.5", "1", []),
        ("1,200.50", "999", []),
        ("1,5", "1,234", ["--decimal", ","]),
        ("$1,200.50", "$999.00", []),
        ("1.200,50 \u20ac", "-999,00 \u20ac", []),
        ("10%", "9.5%", []),
        ("2/1/2026", "1/2/2026", ["--date-format", "%m/%d/%Y"]),
        ("1/10/2026 1:00 PM", "12/31/2025 11:00 AM", []),
        ("Feb 2, 2026", "Jan 30, 2026", []),
        ("2026-01-01T09:00:00-08:00", "2026-01-01T12:00:00Z", []),
        ("2026-01-01T09:00-08:00", "2026-01-01T12:00Z", []),
        ("2026-01-01 09:00:00.5", "2026-01-01 09:00:00.25", []),
        (
            "Mon, 02 Feb 2026 08:00:00 GMT",
            "Tue, 27 Jan 2026 09:00:00 GMT",
            ["--date-format", "%a, %d %b %Y %H:%M:%S GMT"],
        ),
        ("01/2026", "12/2025", []),
        ("05JAN2026", "06DEC2025", []),
        ("10:00", "9:30", []),
        ("v1.10", "v1.9.1", []),
        ("v10.1", "v9.10", []),
        ("1.10.0", "1.9.0", []),
        ("90", "100", ["--types", "at=text"]),
    ],
)
def test_text_is_ordered_as_what_it_is(cli, write, newer, older, options):
    source = write("in.csv", f'id,at,v\n1,"{newer}",new\n1,"{older}",old\n1,,none\n')
    ran = cli("dedupe", source, *BY_AT.split(), "--drop", "at", *options)
    assert ran.out == "id,v\n1,new\n", ran.err


@pytest.mark.parametrize("value", ["Jan", "January 5", "Dec-25", "Q1 2026", "12/31", "1.5GB", "2026-01-01 10:00 PST"])
def test_what_would_sort_wrongly_as_text_is_refused(cli, write, value):
    ran = cli("dedupe", write("in.csv", f"id,at\n1,{value}\n"), *BY_AT.split())
    assert ran.code == 2
    assert f"in.csv, line 2: at '{value}'" in ran.err


def test_a_later_value_overturns_the_sample(cli, write):
    source = write("in.csv", "id,at\n" + "1,2\n" * 600 + "1,2.5\n1,1\n")
    assert cli("dedupe", source, *BY_AT.split()).out == "id,at\n1,2.5\n"


def test_day_and_month_are_never_guessed(cli, write):
    ran = cli("dedupe", write("in.csv", "id,at\n1,1/2/2026\n1,2/1/2026\n"), *BY_AT.split())
    assert (ran.code, ran.out) == (2, "")
    assert "--date-format '%d/%m/%Y' or --date-format '%m/%d/%Y'" in ran.err


def test_the_report_says_when_position_decided(cli, write):
    ran = cli("dedupe", write("in.csv", "id,updated_at\n1,2026-01-02\n1,2026-01-01\n"), "-k", "id")
    assert "position alone decided" in ran.err
    assert "Likely --order-by columns: updated_at" in ran.err


def test_each_file_is_a_batch(cli, write):
    write("in/1.csv", "v,w\na,1\na,1\nb,1\n")
    write("in/2.csv", "v,w\na,1\nb,1\nc,1\n")
    assert cli("dedupe", "in", "--batch-col", ":file").out == "v,w\na,1\na,1\nb,1\nc,1\n"
