"""Keys that a warehouse declares without enforcing."""

import onerow


def test_a_declared_key_is_read_in_its_own_order_and_checked(db):
    db.sql("CREATE TABLE stock (qty bigint, sku bigint, shop bigint, PRIMARY KEY (shop, sku))")
    db.sql("INSERT INTO stock VALUES (1, 1, 1), (2, 2, 1), (3, 1, 2)")
    (checked,) = onerow.check(db.at("stock*")).tables
    scanned = onerow.scan(db.at("stock"))
    assert (checked.status, checked.key, scanned.key) == ("passed", ["shop", "sku"], ["shop", "sku"])
    assert checked.basis == scanned.basis == "The table declares this key, but does not enforce it"
