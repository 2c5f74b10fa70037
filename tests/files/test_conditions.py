"""--where on text that holds numbers and dates."""

import pytest

import onerow

ROWS = """id,day,amount,name,iso
1,1/10/2026,"1,200.50",Ann,2026-01-10
2,12/25/2025,90,9 Lives,2025-12-25
3,2/1/2026,,Zoe,
"""
CHOSEN = {
    "day >= '1/5/2026'": "13",
    "day BETWEEN '12/1/2025' AND '2026-01-31'": "12",
    "'1/5/2026' > day": "2",
    "month(day) = 1": "1",
    "date_trunc('year', day) = '2026-01-01'": "13",
    "iso >= '2026-01'": "1",
    "(amount) > '100'": "1",
    "amount > '1,000.00'": "1",
    "coalesce(amount, 0) < 100": "23",
    "greatest(amount, id) > '100'": "1",
    "floor(amount) = 1200": "1",
    "coalesce(amount, '') = ''": "3",
    "name > 'B'": "3",
    "name <= '9 Lives'": "2",
}


@pytest.mark.parametrize("where", CHOSEN)
def test_text_is_compared_as_what_it_holds(write, where):
    assert onerow.dedupe(write("a.csv", ROWS), where=where).data["id"].to_pylist() == list(CHOSEN[where])


def test_a_date_in_another_form_is_refused(write):
    with pytest.raises(onerow.InputError, match=r"'25/12/2025' is not a time in the format of day.*2026-01-31"):
        onerow.dedupe(write("a.csv", ROWS), where="day > '25/12/2025'")


@pytest.mark.parametrize(
    ("where", "chosen"),
    [("id = 'A7'", [2]), ("id LIKE 'A%'", [2]), ("id IN ('1', 'B')", [1]), ("n > 20", [2]), ("o->>'k' = '5'", [1])],
)
def test_a_column_of_mixed_kinds_is_compared_as_it_reads(write, where, chosen):
    write("a.jsonl", '{"row":1,"id":1,"n":9,"o":{"k":5}}\n{"row":2,"id":"A7","n":"100","o":{"k":6}}\n')
    assert onerow.dedupe("a.jsonl", where=where).data["row"].to_pylist() == chosen
