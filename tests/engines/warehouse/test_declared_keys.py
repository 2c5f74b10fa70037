"""Keys that a warehouse declares without enforcing."""

import onerow
from tests.scan.test_everyday import INVOICES, SUBMITTED_TWICE


def test_a_declared_key_is_read_in_its_own_order_and_checked(db):
    db.sql("CREATE TABLE stock (qty bigint, sku bigint, shop bigint, PRIMARY KEY (shop, sku))")
    db.sql("INSERT INTO stock VALUES (1, 1, 1), (2, 2, 1), (3, 1, 2)")
    (checked,) = onerow.check(db.at("stock*")).tables
    scanned = onerow.scan(db.at("stock"))
    assert (checked.status, checked.key, scanned.key) == ("passed", ["shop", "sku"], ["shop", "sku"])
    assert checked.basis == scanned.basis == "The table declares this key, but does not enforce it"


def test_a_serial_key_does_not_hide_a_replayed_load(db):
    names = SUBMITTED_TWICE[0].split(",")
    columns = ", ".join(f'"{name}" text' for name in names[1:])
    db.sql(f'CREATE TABLE paid ("{names[0]}" bigint, {columns}, PRIMARY KEY ("{names[0]}"))')
    rows = [(n, *map(str, row)) for n, row in enumerate(INVOICES[:400] + INVOICES[300:400], 1)]
    db.sql(f"INSERT INTO paid VALUES {', '.join(map(str, rows))}")
    result = onerow.scan(db.at("paid"))
    assert (result.verdict, result.duplicates) == ("unsure", 100)
