"""What each command costs: its round trips, and its scans of the user's table. The manual repeats the figures."""

import re
from contextlib import nullcontext
from datetime import date, datetime

import pyarrow as pa
import pytest

import onerow

pytestmark = pytest.mark.only_on("fakesnow", "redshift on postgres", reason="a schema off the path costs a look-up")
RULE = {"key": "id", "order_by": "at"}
# The most round trips on Snowflake and on Redshift, and the most scans.
LIMITS = {
    "scan": (9, 8, 4),
    "keys": (7, 6, 1),
    "check": (6, 6, 2),
    "dedupe -o": (14, 19, 1),
    "dedupe --view": (16, 22, 4),
    "dedupe --in-place": (19, 33, 4),
    "undo of a dedupe": (18, 27, 1),
    "first load": (20, 23, 0),
    "upsert": (24, 40, 3),
    "undo of a load": (21, 34, 4),
    "replace-window": (25, 40, 3),
    "snapshot": (28, 43, 8),
    "erase": (24, 39, 5),
}


def rows(count, day):
    facts = {"day": date(2026, 1, day), "at": datetime(2026, 1, day)}
    return pa.Table.from_pylist([{"id": n, "v": f"v{n}.{day}", "ok": n % 2 == 0, **facts} for n in range(count)])


@pytest.fixture
def within_limit(db, monkeypatch):
    sent = []
    monkeypatch.setattr(f"onerow.backends.{db.name}.client.logged", lambda _, text: nullcontext(sent.append(text)))

    def check(name, command, *arguments, **options):
        sent.clear()
        command(*arguments, **options)
        statements = [statement for request in sent for statement in request.split("->>")]
        reading = " ".join(text for text in statements if not re.search(r"LIMIT [01]\b", text))
        scans = len(re.findall(r'(FROM|JOIN|UPDATE) ("\w+"\.)+"t"', reading))
        on_snowflake, on_redshift, most_scans = LIMITS[name]
        assert 0 < len(sent) <= (on_snowflake if db.name == "snowflake" else on_redshift), (name, sent)
        assert scans <= most_scans, (name, sent)

    return check


def test_cost_of_reading_and_cleaning(db, within_limit):
    table = db.at("t")
    onerow.dedupe(pa.concat_tables([rows(30, 1), rows(30, 2)]), output=table)
    within_limit("scan", onerow.scan, table)
    within_limit("keys", onerow.keys, table)
    within_limit("check", onerow.check, table, key="id")
    within_limit("dedupe -o", onerow.dedupe, table, output=db.at("clean"), **RULE)
    within_limit("dedupe --in-place", onerow.dedupe, table, in_place=True, **RULE)
    within_limit("undo of a dedupe", onerow.undo, table)
    within_limit("dedupe --view", onerow.dedupe, table, view="latest", **RULE)


def test_cost_of_loading(db, within_limit):
    table = db.at("t")
    within_limit("first load", onerow.load, rows(10, 1), table, mode="upsert", **RULE)
    within_limit("upsert", onerow.load, rows(15, 2), table)
    within_limit("undo of a load", onerow.undo, table)
    within_limit("erase", onerow.erase, table, where='"id" = 1', yes=True)


@pytest.mark.slow
def test_cost_of_a_window(db, within_limit):
    onerow.load(rows(10, 1), db.at("t"), mode="replace-window", window="day")
    within_limit("replace-window", onerow.load, rows(12, 1), db.at("t"))


@pytest.mark.slow
def test_cost_of_a_snapshot(db, within_limit):
    onerow.snapshot(rows(10, 1), db.at("t"), key="id", as_of="2026-01-01")
    within_limit("snapshot", onerow.snapshot, rows(12, 2), db.at("t"), as_of="2026-01-02")
