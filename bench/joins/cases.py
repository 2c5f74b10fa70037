"""Seeded schemas and queries, each sound or with one planted fault. The true totals are worked out in Python."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

# The fact table, its id, its measure and its date; a dimension and its id; a child table; a second child.
VOCABULARIES = [
    ("orders", "order_id", "amount", "order_date", "customers", "customer_id", "order_items", "payments"),
    ("fct_invoices", "invoice_no", "net_total", "issued_on", "dim_account", "account_key", "invoice_lines", "credits"),
    ("bookings", "id", "revenue", "booked_date", "hotels", "hotel_code", "nights", "charges"),
    ("ad_stats", "stat_id", "spend", "day", "campaigns", "campaign_id", "placements", "rebates"),
    ("trips", "trip_ref", "fare_cents", "trip_date", "people", "driver_id", "legs", "tips"),
]
TYPES = {int: "bigint", str: "text", Decimal: "decimal(12,2)", date: "date", bool: "boolean"}
START = date(2026, 1, 1)
Row = dict[str, Any]


@dataclass
class Case:
    kind: str
    tables: dict[str, list[Row]]
    views: dict[str, str] = field(default_factory=dict)  # the last is the one to scan
    culprits: set[str] = field(default_factory=set)  # empty if the query is sound
    totals: dict[str, Decimal] = field(default_factory=dict)  # of the result's columns, without the fault

    def types(self, table: str) -> dict[str, str]:
        return {label: TYPES[type(value)] for label, value in self.tables[table][0].items()}

    def statements(self) -> list[str]:
        created = []
        for name, rows in self.tables.items():
            values = ", ".join(f"({', '.join(map(_literal, row.values()))})" for row in rows)
            created.append(f"CREATE TABLE {name} ({', '.join(f'{n} {kind}' for n, kind in self.types(name).items())})")
            created.append(f"INSERT INTO {name} VALUES {values}")
        return created + [f"CREATE VIEW {name} AS {query}" for name, query in self.views.items()]


def _literal(value: object) -> str:
    if isinstance(value, date):
        return f"DATE '{value}'"
    return f"'{value}'" if isinstance(value, str) else str(value)


class Shop:
    """Builds one case. In its SQL, `f` is the fact table and `d` the table that is joined to it."""

    def __init__(self, kind: str, seed: int) -> None:
        self.random = rng = random.Random(f"{kind} {seed}")
        self.fact, self.id, self.money, self.day, self.dim, self.key, self.lines, self.other = rng.choice(VOCABULARIES)
        keys = range(1, rng.randint(8, 30))
        self.dims = [{self.key: key, "name": f"n{key}", "segment": rng.choice("ABC")} for key in keys]
        self.facts = [
            {
                self.id: 100 + number,
                self.key: rng.choice(keys),
                self.day: START + timedelta(rng.randrange(20)),
                "channel": rng.choice(["web", "shop"]),
                "quantity": rng.randint(1, 5),
                self.money: self.cash(),
            }
            for number in range(rng.randint(40, 120))
        ]
        self.case = Case(kind, {self.fact: self.facts, self.dim: self.dims})

    def cash(self) -> Decimal:
        """Often a round amount, so that SUM(DISTINCT) would be wrong."""
        return Decimal(self.random.choice([1000, 2500, self.random.randint(100, 50_000)])) / 100

    def some(self, rows: list[Row]) -> list[Row]:
        """Among them one that a fact refers to."""
        share = self.random.choice([0.05, 0.2, 0.5, 1])
        return [row for row in rows if row[self.key] == self.facts[0][self.key] or self.random.random() < share]

    def children(self, name: str, measure: str) -> list[Row]:
        parents = [(fact[self.id], n) for fact in self.facts for n in range(self.random.randint(1, 3))]
        self.case.tables[name] = [
            {"parent_id": id, "line_no": n, "sku": self.random.choice("pqrs"), measure: self.cash()}
            for id, n in parents
        ]
        return self.case.tables[name]

    def joined(self, table: str, on: str | None = None) -> tuple[str, str]:
        """FROM and WHERE, in one of the ways that people write them."""
        forms = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "comma", "reversed", *([] if on else ["USING", "FULL JOIN"])]
        form, on = self.random.choice(forms), on or f"f.{self.key} = d.{self.key}"
        return {
            "comma": (f"{self.fact} f, {table} d", on),
            "reversed": (f"{table} d JOIN {self.fact} f ON {on}", ""),
            "RIGHT JOIN": (f"{table} d RIGHT JOIN {self.fact} f ON {on}", ""),
            "USING": (f"{self.fact} f JOIN {table} d USING ({self.key})", ""),
        }.get(form, (f"{self.fact} f {form} {table} d ON {on}", ""))

    def query(self, clauses: tuple[str, str], label: str, values: dict[str, str], *, summed: bool = False) -> None:
        """The joined rows or their sums, directly or through a CTE, a subquery or other views."""
        source = f"FROM {clauses[0]}" + (f" WHERE {clauses[1]}" if clauses[1] else "")
        rows = f"SELECT f.{self.id}, {label} AS label, {', '.join(f'{v} AS {n}' for n, v in values.items())} {source}"
        sums = f"SELECT label, {', '.join(f'SUM({name}) AS {name}' for name in values)} FROM"
        direct = (
            f"SELECT {label} AS label, {', '.join(f'SUM({v}) AS {n}' for n, v in values.items())} {source} GROUP BY 1"
        )
        forms = [
            {"report": direct},
            {"report": direct},
            {"report": f"WITH a AS ({rows}), b AS (SELECT * FROM a) {sums} b GROUP BY label"},
            {"report": f"{sums} ({rows}) s GROUP BY 1"},
            {"wide": rows, "report": f"{sums} wide GROUP BY 1"},
            {"summary": direct, "report": "SELECT * FROM summary"},
            *([] if summed else [{"report": rows}, {"wide": rows, "report": "SELECT * FROM wide"}]),
        ]
        self.case.views = self.random.choice(forms)

    def revenue(self, table: str, label: str, on: str | None = None) -> None:
        self.query(self.joined(table, on), label, {"total": f"f.{self.money}"})
        self.case.totals = {"total": sum(fact[self.money] for fact in self.facts)}

    def priced(self, table: str, price: Callable[[Row], Decimal], on: str | None = None) -> None:
        self.query(self.joined(table, on), "f.channel", {"total": "f.quantity * d.price"})
        self.case.totals = {"total": sum(fact["quantity"] * price(fact) for fact in self.facts)}

    def ranges(self, overlap: int) -> None:
        cut = START + timedelta(10)
        spans = [(START, cut), (cut, date(2030, 1, 1))]
        rows = [
            {self.key: d[self.key], "price": self.cash(), "valid_from": a, "valid_to": b}
            for d in self.dims
            for a, b in spans
        ]
        self.facts[0][self.day] = cut
        for row in self.some(rows[::2]):
            row["valid_to"] += timedelta(overlap)
        self.case.tables["terms"] = rows
        prices = {(row[self.key], row["valid_from"] == cut): row["price"] for row in rows}
        on = f"f.{self.key} = d.{self.key} AND f.{self.day} >= d.valid_from AND f.{self.day} < d.valid_to"
        if self.case.kind == "forgotten_range":
            on = f"f.{self.key} = d.{self.key}"
        if self.case.kind != "forgotten_range" and self.random.random() < 0.5:
            self.revenue("terms", "f.channel", on)
        else:
            self.priced("terms", lambda fact: prices[fact[self.key], fact[self.day] >= cut], on)

    def daily(self, *, forgotten: bool) -> None:
        column, own, values = self.random.choice(
            [
                (self.day, "rate_date", [START + timedelta(n) for n in range(20)]),
                ("channel", "channel", ["web", "shop"]),
            ]
        )
        rows = [{self.key: d[self.key], own: value, "price": self.cash()} for d in self.dims for value in values]
        self.case.tables["tariffs"], prices = rows, {(row[self.key], row[own]): row["price"] for row in rows}
        on = None if forgotten else f"f.{self.key} = d.{self.key} AND f.{column} = d.{own}"
        if self.random.random() < 0.5:
            self.revenue("tariffs", "f.channel", on)
        else:
            self.priced("tariffs", lambda fact: prices[fact[self.key], fact[column]], on)

    def united(self, archive: list[Row], live: list[Row]) -> None:
        self.case.tables |= {self.fact: live, "archive": archive}
        columns = self.random.choice(["*", f"{self.id}, channel, {self.money}", f"channel, {self.money}"])
        tags = self.random.choice([("", ""), (", 'old' AS origin", ", 'new' AS origin")])
        union = f"SELECT {columns}{tags[0]} FROM archive UNION ALL SELECT {columns}{tags[1]} FROM {self.fact}"
        sums = f"SELECT channel, SUM({self.money}) AS {self.money} FROM"
        forms = [
            {"report": f"{sums} ({union}) u GROUP BY 1"},
            {"report": f"WITH u AS ({union}) {sums} u GROUP BY 1"},
            {"everything": union, "report": f"{sums} everything GROUP BY 1"},
            *([{"report": union}] if self.id in columns or columns == "*" else []),
        ]
        self.case.views = self.random.choice(forms)
        self.case.totals = {self.money: sum(fact[self.money] for fact in self.facts)}

    def addresses(self) -> None:
        homes = [d | {"kind": "billing"} for d in self.dims] + [d | {"kind": "shipping"} for d in self.some(self.dims)]
        self.case.tables["addresses"] = [
            {"address_id": n, self.key: home[self.key], "kind": home["kind"], "city": f"c{n % 7}"}
            for n, home in enumerate(homes)
        ]

    def plain(self, text: str) -> None:
        self.case.views = {"report": text.format(**vars(self))}


def copied_dimension(shop: Shop) -> set[str]:
    for row in shop.dims:
        row["price"] = shop.cash()
    prices = {row[shop.key]: row["price"] for row in shop.dims}
    shop.dims += shop.some(shop.dims)
    if shop.random.random() < 0.5:
        shop.revenue(shop.dim, "d.segment")
    else:
        shop.priced(shop.dim, lambda fact: prices[fact[shop.key]])
    return {shop.dim}


def versioned_dimension(shop: Shop) -> set[str]:
    for row in shop.dims:
        row["updated_at"] = START
    shop.dims += [row | {"segment": "Z", "updated_at": START + timedelta(3)} for row in shop.some(shop.dims)]
    shop.revenue(shop.dim, "d.segment")
    return {shop.dim}


def several_addresses(shop: Shop) -> set[str]:
    shop.addresses()
    shop.revenue("addresses", shop.random.choice(["d.city", "f.channel"]))
    return {"addresses"}


def second_hop(shop: Shop) -> set[str]:
    segments = [{"segment": segment, "manager": f"m{segment}"} for segment in "ABC"]
    shop.case.tables["segments"] = [
        *segments,
        {"segment": shop.dims[shop.facts[0][shop.key] - 1]["segment"], "manager": "new"},
    ]
    table = f"(SELECT x.{shop.key}, s.manager FROM {shop.dim} x LEFT JOIN segments s ON s.segment = x.segment)"
    shop.revenue(table, "d.manager")
    return {"segments"}


def forgotten_column(shop: Shop) -> set[str]:
    shop.daily(forgotten=True)
    return {"tariffs"}


def forgotten_range(shop: Shop) -> set[str]:
    shop.ranges(0)
    return {"terms"}


def overlapping_ranges(shop: Shop) -> set[str]:
    shop.ranges(shop.random.choice([1, 5, 1000]))
    return {"terms"}


def parent_total(shop: Shop) -> set[str]:
    lines = shop.children(shop.lines, "cost")
    values = {"total": f"f.{shop.money}", "line_cost": "d.cost"}
    shop.query(
        shop.joined(shop.lines, f"d.parent_id = f.{shop.id}"),
        shop.random.choice(["f.channel", "d.sku"]),
        values,
        summed=True,
    )
    shop.case.totals = {"total": sum(f[shop.money] for f in shop.facts), "line_cost": sum(row["cost"] for row in lines)}
    return {shop.lines}


def two_children(shop: Shop) -> set[str]:
    lines, others = shop.children(shop.lines, "subtotal"), shop.children(shop.other, "paid")
    join = shop.random.choice(["JOIN", "LEFT JOIN"])
    source = f"{shop.fact} f {join} {shop.lines} a ON a.parent_id = f.{shop.id}"
    source += f" {join} {shop.other} b ON b.parent_id = f.{shop.id}"
    shop.query((source, ""), "f.channel", {"sales": "a.subtotal", "paid": "b.paid"})
    shop.case.totals = {"sales": sum(row["subtotal"] for row in lines), "paid": sum(row["paid"] for row in others)}
    return {shop.lines, shop.other}


def overlapping_union(shop: Shop) -> set[str]:
    shop.united(shop.facts[: 20 + shop.random.choice([1, 5, 15])], shop.facts[20:])
    return {shop.fact, "archive"}


def lookup(shop: Shop) -> None:
    shop.revenue(shop.dim, "d.segment")


def unit_prices(shop: Shop) -> None:
    for row in shop.dims:
        row["price"] = shop.cash()
    shop.query(shop.joined(shop.dim), "d.segment", {"total": shop.random.choice(["f.quantity * d.price", "d.price"])})


def child_total(shop: Shop) -> None:
    shop.children(shop.lines, "subtotal")
    shop.query(shop.joined(shop.lines, f"d.parent_id = f.{shop.id}"), "f.channel", {"sales": "d.subtotal"}, summed=True)


def allocation(shop: Shop) -> None:
    column, splits = shop.random.choice(["weight", "share", "w"]), [["1"], ["0.5", "0.5"], ["0.2", "0.3", "0.5"]]
    rows = [
        {shop.key: d[shop.key], "rep": f"r{n}", column: Decimal(part)}
        for d in shop.dims
        for n, part in enumerate(shop.random.choice(splits))
    ]
    shop.case.tables["owners"] = rows
    shop.query(shop.joined("owners"), "d.rep", {"total": f"f.{shop.money} * d.{column}"}, summed=True)


def filtered(shop: Shop) -> None:
    shop.addresses()
    source, where = shop.joined("addresses")
    shop.query(
        (source, " AND ".join(filter(None, [where, "d.kind = 'billing'"]))), "d.city", {"total": f"f.{shop.money}"}
    )


def undone_later(shop: Shop) -> None:
    shop.addresses()
    source = "FROM {fact} f JOIN addresses d ON d.{key} = f.{key}"
    rank = "ROW_NUMBER() OVER (PARTITION BY f.{id} ORDER BY d.address_id) AS n"
    forms = [
        f"SELECT SUM({{money}}) AS total FROM (SELECT f.*, d.kind {source}) s WHERE kind = 'billing'",
        f"SELECT city, SUM({{money}}) AS total FROM (SELECT f.*, d.city, {rank} {source}) s WHERE n = 1 GROUP BY 1",
        f"SELECT SUM({{money}}) AS total FROM (SELECT DISTINCT f.* {source}) s",
        f"SELECT f.{{id}}, MAX(f.{{money}}) AS total, COUNT(*) AS addresses {source} GROUP BY 1",
        f"SELECT f.{{id}}, f.{{money}}, COUNT(d.city) AS cities {source} GROUP BY 1, 2",
        f"SELECT d.city, COUNT(DISTINCT f.{{id}}) AS sales_count {source} GROUP BY 1",
        f"SELECT f.channel, SUM(CASE WHEN d.kind = 'billing' THEN f.{{money}} ELSE 0 END) AS total {source} GROUP BY 1",
        "SELECT SUM({money}) AS total FROM {fact} f "
        "WHERE EXISTS (SELECT 1 FROM addresses d, {dim} x WHERE d.{key} = f.{key})",
    ]
    shop.plain(shop.random.choice(forms))


def spine(shop: Shop) -> None:
    shop.case.tables["calendar"] = [{"as_at": START + timedelta(n)} for n in range(20)]
    forms = [
        "SELECT c.as_at, SUM(f.{money}) AS total FROM calendar c LEFT JOIN {fact} f ON f.{day} <= c.as_at GROUP BY 1",
        "SELECT c.as_at, SUM(f.{money}) AS total FROM calendar c LEFT JOIN {fact} f ON f.{day} = c.as_at GROUP BY 1",
        "SELECT c.as_at, d.name, SUM(f.{money}) AS total FROM calendar c CROSS JOIN {dim} d "
        "LEFT JOIN {fact} f ON f.{day} = c.as_at AND f.{key} = d.{key} GROUP BY 1, 2",
        "SELECT a.{id}, SUM(b.{money}) AS total FROM {fact} a "
        "JOIN {fact} b ON b.{key} = a.{key} AND b.{id} <= a.{id} GROUP BY 1",
    ]
    shop.plain(shop.random.choice(forms))


def totals_beside(shop: Shop) -> None:
    shop.children(shop.lines, "subtotal")
    forms = [
        "SELECT f.{id}, f.{money}, t.total FROM {fact} f CROSS JOIN (SELECT SUM({money}) AS total FROM {fact}) t",
        "SELECT channel, SUM(f.{money} / t.total) AS part "
        "FROM (SELECT SUM({money}) AS total FROM {fact}) t, {fact} f GROUP BY 1",
        "SELECT f.*, l.sales FROM {fact} f "
        "JOIN (SELECT parent_id, SUM(subtotal) AS sales FROM {lines} GROUP BY 1) l ON l.parent_id = f.{id}",
        "SELECT sku, SUM(part) AS total FROM (SELECT l.sku, f.{money} / COUNT(*) OVER (PARTITION BY f.{id}) AS part "
        "FROM {fact} f JOIN {lines} l ON l.parent_id = f.{id}) s GROUP BY 1",
        "SELECT * FROM {fact} JOIN {dim} USING ({key})",
    ]
    shop.plain(shop.random.choice(forms))


def whole_key(shop: Shop) -> None:
    shop.daily(forgotten=False)


def adjoining_ranges(shop: Shop) -> None:
    shop.ranges(0)


def separate_union(shop: Shop) -> None:
    """Half of these number their rows alike, as two shops would."""
    shift = shop.random.choice([0, 20])
    shop.united(shop.facts[:20], [fact | {shop.id: fact[shop.id] - shift} for fact in shop.facts[20:]])


FAULTS = (copied_dimension, versioned_dimension, several_addresses, second_hop, forgotten_column, forgotten_range,
          overlapping_ranges, parent_total, two_children, overlapping_union)  # fmt: skip
SOUND = (lookup, unit_prices, child_total, allocation, filtered, undone_later, spine, totals_beside, whole_key,
         adjoining_ranges, separate_union)  # fmt: skip


def generate(kind: Callable[[Shop], set[str] | None], seed: int) -> Case:
    shop = Shop(kind.__name__, seed)
    shop.case.culprits = kind(shop) or set()
    return shop.case
