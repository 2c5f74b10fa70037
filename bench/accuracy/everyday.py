"""Tables as people have them. Each is a header and rows, or a few lines of CSV with spaces between them."""

import hashlib
import random
from datetime import date, datetime, timedelta
from itertools import product

from bench.accuracy.generated import random_id

rng = random.Random(11)
GRID = list(product(range(12), range(30)))


def day(number):
    return date(2026, 1, 1) + timedelta(number)


def at(days, seconds=0):
    return datetime(2026, 1, 1, 4, 3, 7) + timedelta(days, seconds)


def money():
    return round(rng.uniform(1, 300), 2)


def times(count):
    return [at(0, second) for second in sorted(rng.sample(range(3_000_000), count))]


def lines_of(table):
    return table.split(" ") if isinstance(table, str) else [table[0], *(",".join(map(str, row)) for row in table[1])]


def write(path, table):
    path.write_text("\n".join(lines_of(table)) + "\n", encoding="utf-8")
    return path


CLEAN = {
    "monthly fees": ("member,month,fee", [(f"M{m}", day(30 * n), 10 + m % 7 * 2.5) for n, m in GRID]),
    "monthly rents": ("flat,tenant,due,rent", [(100 + m, f"Tenant {m}", day(30 * n), 500.5 + m) for n, m in GRID]),
    "daily stock": ("date,sku,on_hand", [(day(n), f"P{m}", 40 + m * 7 - (n + m) // 9) for n, m in GRID]),
    "daily balances": (
        "account_id,date,currency,balance",
        [(m + 1, day(n), ["EUR", "USD"][m % 2], m * 91.5 + (n + m) // 10) for n, m in GRID],
    ),
    "attendance": ("pupil,class,day,present", [(f"S{m}", f"C{m % 4}", day(n), rng.random() < 0.9) for n, m in GRID]),
    "timesheet": ("employee,team,day,hours", [(f"E{m}", f"T{m % 4}", day(n), [8, 6, 7.5][m % 3]) for n, m in GRID]),
    "pegged rates": ("day,currency,rate", [(day(n), f"C{m}", 1.5 + m) for n, m in GRID]),
    "polled sensors": ("sensor,ts,temp", [(f"s{m}", at(0, 60 * n), 18.5 + m + (n + m) // 8) for n, m in GRID]),
    "heartbeats": ("host,region,ts,status", [(f"h{m}", f"r{m % 4}", at(0, 60 * n + m), "up") for n, m in GRID]),
    "one sensor": ("ts,temp,humidity", [(at(0, 60 * n), 20.5 + n // 40, 50 + n // 70) for n in range(300)]),
    "logins": (
        "user_id,country,device,ts",
        [(u + 1, f"C{u % 9}", f"D{u % 4}", t) for t in times(300) for u in [rng.randrange(250)]],
    ),
    "web log": (
        "ts,ip,path,status,bytes",
        [
            (t, f"10.0.0.{rng.randrange(60)}", f"/p/{p}", 200, 900 + p * 173)
            for t in times(400)
            for p in [rng.randrange(40)]
        ],
    ),
    "purchases": (
        "ts,product,category,price",
        [(t, f"P{p}", f"K{p % 5}", 2.5 + p) for t in times(200) for p in [rng.randrange(150)]],
    ),
    "journal": (
        "entry_id,date,account,amount",
        [
            (n, day(n // 5), account, sign * sum_)
            for n in range(1, 99)
            for sum_ in [money()]
            for account, sign in zip(rng.sample(range(4000, 4020), 2), (1, -1), strict=True)
        ],
    ),
    "debits and credits": (
        "txn_id,date,memo,side,amount",
        [(n, day(n // 5), f"Memo {n}", side, sum_) for n in range(1, 99) for sum_ in [money()] for side in "DC"],
    ),
    "bank statement": (
        "date,payee,amount",
        [(day(n), f"Shop {p}", 3.5 + p) for n in range(90) for p in rng.sample(range(20), 2)],
    ),
    "price list": (
        "sku,name,currency,price",
        [(f"P{m}", f"Item {m}", code, money()) for m in range(40) for code in ("EUR", "USD", "GBP")],
    ),
    "price breaks": (
        "sku,name,brand,min_qty,price",
        [(f"P{m}", f"Item {m}", f"B{m % 7}", q, money()) for m in range(60) for q in (1, 10, 100)[: 1 + m % 3]],
    ),
    "price history": (
        "sku,name,brand,valid_from,price",
        [(f"P{m}", f"Item {m}", f"B{m % 7}", day(m + 90 * n), money()) for m in range(60) for n in range(1 + m % 3)],
    ),
    "type 2 history": (
        "id,name,city,tier,valid_from,valid_to",
        [
            (m + 1, f"Name {m}", f"City {m % 9}", "abc"[n], day(m + 90 * n), day(m + 90 * n + 90) if n < m % 3 else "")
            for m in range(60)
            for n in range(1 + m % 3)
        ],
    ),
    "sizes": (
        "style,name,size,price",
        [(f"P{m}", f"Item {m}", size, 9.5 + m) for m in range(40) for size in rng.sample(["S", "M", "L", "XL"], 2)],
    ),
    "junction": ("post_id,tag_id", [(p, t) for p in range(1, 80) for t in rng.sample(range(1, 30), 1 + p % 3)]),
    "stamped junction": (
        "user_id,role_id,created_at,created_by",
        [(p, t, at(p), f"admin{p % 5}") for p in range(1, 80) for t in rng.sample(range(1, 30), 1 + p % 3)],
    ),
    "enrolments": (
        "student_id,name,course_id",
        [(p, f"Name {p}", t) for p in range(1, 80) for t in rng.sample(range(100, 130), 1 + p % 3)],
    ),
    "lines at one price": (
        "order_id,customer,date,sku,qty",
        [
            (p, f"Name {p % 40}", day(p // 3), f"P{t}", 1)
            for p in range(1, 80)
            for t in rng.sample(range(30), 1 + p % 3)
        ],
    ),
    "instalments": (
        "loan_id,borrower,instalment,amount",
        [(p, f"Name {p}", n + 1, 50.5 + p) for p in range(1, 80) for n in range(1 + p % 4)],
    ),
    "scores": (
        "player_id,name,team,points",
        [(p, f"Name {p}", f"T{p % 9}", points) for p in range(1, 40) for points in rng.sample(range(25), 2)],
    ),
    "optional column": ("email,name,city", [(f"u{n}@x.org", f"Name {n}", f"City {n % 7}") for n in range(50)]),
    "daily syncs": (
        "member,month,fee,_fivetran_synced",
        [(f"M{m}", day(30 * n), 10 + m % 7 * 2.5, at(30 * n + 1)) for n, m in GRID],
    ),
    "dlt child": (
        "value,_dlt_parent_id,_dlt_list_idx,_dlt_id",
        [(rng.choice("abcdef"), f"p{m}x", n, f"k{m}x{n}") for m in range(60) for n in range(1 + m % 3)],
    ),
    "fees with the date last": ("member,fee,date", [(f"M{m}", 10.5 + m, day(30 * n)) for n, m in GRID]),
    "rents in German": (
        "Wohnung,Mieter,Miete,Monat",
        [(100 + m, f"Mieter {m}", 500.5 + m, day(30 * n)) for n, m in GRID],
    ),
    "payroll": (
        "employee_id,name,department,gross,pay_date",
        [(m + 1, f"Name {m}", f"D{m % 5}", 3000.5 + 70 * m, date(2026, n + 1, 25)) for n, m in GRID],
    ),
    "visits": (
        "patient_id,name,city,visit_date",
        [(m + 1, f"Name {m}", f"City {m % 9}", day(d)) for m in range(90) for d in rng.sample(range(300), 1 + m % 3)],
    ),
    "door log": (
        "badge,name,door,time",
        [(f"B{m}", f"Name {m}", rng.choice("NS"), t) for t in times(400) for m in [rng.randrange(30)]],
    ),
    "sales with the time last": (
        "product_id,name,price,sold_at",
        [(p + 1, f"Item {p}", 2.5 + p, t) for t in times(200) for p in [rng.randrange(150)]],
    ),
    "status log": (
        "order_id,status,created_at",
        [
            (m + 1, state, at(m, 999 * n))
            for m in range(60)
            for n, state in enumerate(["new", "paid", "sent"][: 1 + m % 3])
        ],
    ),
    "readings with the time last": (
        "sensor,value,ts",
        [(f"s{m}", 18.5 + m + n // 8, at(0, 3600 * n)) for n, m in GRID],
    ),
    "yearly": ("country,capital,area,year", [(f"C{m}", f"City {m}", 1000.5 * m, 2000 + n) for n, m in GRID]),
    "translations": (
        "key,locale,text,updated_at",
        [
            (f"k{m}", code, f"Text {m} {code}", at(m, rng.randrange(9999)))
            for m in range(60)
            for code in ("en", "de", "fr")[: 1 + m % 3]
        ],
    ),
    "settings": (
        "user_id,setting,value,updated_at",
        [
            (m + 1, name, rng.choice(["on", "off"]), at(m, rng.randrange(9999)))
            for m in range(90)
            for name in rng.sample(["theme", "mail", "sound", "beta"], 1 + m % 3)
        ],
    ),
    "stock by depot": (
        "sku,depot,qty,updated_at",
        [
            (f"P{m}", name, rng.randrange(500), at(m, rng.randrange(9999)))
            for m in range(90)
            for name in rng.sample(["Oslo", "Rome", "Bern", "Graz"], 1 + m % 3)
        ],
    ),
    "two rows": "name,city Ann,Oslo Bo,Oslo",
    "two days": "date,shop,sales 2026-01-01,A,10 2026-01-02,A,10",
    "small panel": "date,shop,sales 2026-01-01,A,10 2026-01-01,B,20 2026-01-02,A,10 2026-01-02,B,25",
    "small rents": "month,tenant,rent 2026-01-01,Ann,500 2026-01-01,Bo,650 2026-02-01,Ann,500 2026-02-01,Bo,650",
    "small expenses": "date,item,amount 2026-01-01,tea,3.5 2026-01-02,tea,3.5 2026-01-02,pie,12 2026-01-03,bus,2",
    "small junction": "user_id,group_id 1,1 1,2 2,1",
    "small lines": "order_id,sku,qty,price 1,A,1,5 1,B,1,5 2,A,2,5",
    "small orders": "id,customer,amount,date 1,Ann,10,2026-01-01 2,Ann,10,2026-01-02 3,Bo,20,2026-01-02",
    "small twins": "id,name,city 1,Ann,Oslo 2,Ann,Oslo 3,Bo,Rome",
    "small grades": "student,subject,grade Ann,math,A Ann,art,A Bo,math,B",
    "small log": "user,action,ts 1,login,2026-01-01T10:01 1,login,2026-01-02T11:07 2,logout,2026-01-01T12:09",
    "small payments": "customer_id,name,points 1,Ann,3 1,Ann,1 2,Bo,1 2,Bo,7 3,Cy,2 3,Cy,3",
    "small synced": "id,v,synced_at 1,5,2026-01-01 2,5,2026-01-02 3,5,2026-01-02",
    "small updated": "id,name,status,updated_at 1,Ann,new,2026-01-01 2,Ann,new,2026-01-02 3,Bo,paid,2026-01-02",
    "small uuids": ("id,item,amount", [(random_id(rng), *row) for row in [("tea", 3), ("tea", 3), ("bun", 2)]]),
}

BALANCES = [(m + 1, f"Name {m}", m * 9.5 + (n > m), n) for n, m in GRID]
PRICES = [(p + 1, f"Item {p}", 2.5 + p + (rng.random() < 0.2), t) for t in times(200) for p in [rng.randrange(150)]]

# Series and logs that snapshots and versions would give too: the table, its thing, and its time.
AMBIGUOUS = {
    "balances": (("id,name,balance,date", [(*row, day(n)) for *row, n in BALANCES]), "id", "date"),
    "balances at the day's end": (
        ("id,name,balance,ts", [(*row, f"{day(n)} 23:59:59") for *row, n in BALANCES]),
        "id",
        "ts",
    ),
    "balances synced daily": (
        ("id,name,balance,date,_fivetran_synced", [(*row, day(n), at(n + 1)) for *row, n in BALANCES]),
        "id",
        "date",
    ),
    "balances by year": (("id,name,balance,fy", [(*row, 2010 + n) for *row, n in BALANCES]), "id", "fy"),
    "balances by month": (("id,name,balance,ym", [(*row, 202601 + n) for *row, n in BALANCES]), "id", "ym"),
    "plans": (
        ("id,name,city,plan,date", [(m + 1, f"Name {m}", f"City {m % 7}", "ab"[n > m], day(n)) for n, m in GRID]),
        "id",
        "date",
    ),
    "prices": (("product_id,name,price,ts", PRICES), "product_id", "ts"),
    "prices in German": (("artikel,bezeichnung,preis,zeit", PRICES), "artikel", "zeit"),
    "prices loaded once": (("product_id,name,price,ts,loaded_at", [(*r, at(50)) for r in PRICES]), "product_id", "ts"),
}

# The table, its key, its first cause, and how many rows are true.
DIRTY = {
    "replay": (
        "id,amount,loaded_at 1,10,2026-01-01 2,20,2026-01-01 1,10,2026-01-02 2,20,2026-01-02",
        "id",
        "replayed_batch",
        2,
    ),
    "replay by number": ("id,amount,batch_id 1,10,1 2,20,1 3,30,2 4,5,2 3,30,3 4,5,3", "id", "replayed_batch", 4),
    "file twice": ("id,amount 1,10 2,20 1,10 2,20", "id", "replayed_batch", 2),
    "window": (
        "date,ad_id,spend,synced_at 2026-01-01,a,10,2026-01-02 2026-01-02,a,20,2026-01-02 "
        "2026-01-02,a,20,2026-01-03 2026-01-03,a,30,2026-01-03 2026-01-03,a,30,2026-01-04 2026-01-04,a,10,2026-01-04",
        "date",
        "overlapping_window",
        4,
    ),
    "two windows": (
        "date,campaign,spend,_kleene_extract_date 2026-01-01,a,10,2026-01-03 "
        "2026-01-02,a,20,2026-01-03 2026-01-03,a,30,2026-01-03 "
        "2026-01-02,a,20,2026-01-04 2026-01-03,a,30,2026-01-04 2026-01-04,a,10,2026-01-04",
        "date",
        "overlapping_window",
        4,
    ),
    "snapshots": (
        "id,name,plan,snapshot_date 1,Ann,free,2026-01-01 2,Bo,pro,2026-01-01 1,Ann,pro,2026-01-02 "
        "2,Bo,pro,2026-01-02 3,Cy,free,2026-01-02",
        "id",
        "full_snapshots",
        3,
    ),
    "snapshots with a balance": (
        ("id,name,balance,as_of", [(m + 1, f"Name {m}", m * 9.5 + (n > m), day(n)) for n, m in GRID]),
        "id",
        "full_snapshots",
        30,
    ),
    "versions": ("id,amount,updated_at 1,10,2026-01-01 1,15,2026-01-02 2,20,2026-01-01", "id", "updated_rows", 2),
    "all updated": (
        "id,status,updated_at 1,new,2026-01-01 2,new,2026-01-01 1,paid,2026-01-02 2,lost,2026-01-02",
        "id",
        "updated_rows",
        2,
    ),
    "moved": (
        "id,name,city,updated_at 1,Ann,Oslo,2026-01-01 1,Ann,Rome,2026-02-01 2,Bo,Bern,2026-01-05 3,Cy,Graz,2026-01-06",
        "id",
        "updated_rows",
        3,
    ),
    "new price": (
        "sku,name,price,updated_at A,Tea,5,2026-01-01 A,Tea,6,2026-02-01 B,Bun,2,2026-01-05",
        "sku",
        "updated_rows",
        2,
    ),
    "customer moved": (
        "customer_id,name,city,updated_at 1,Ann,Oslo,2026-01-01 1,Ann,Rome,2026-02-01 2,Bo,Bern,2026-01-05",
        "customer_id",
        "updated_rows",
        2,
    ),
    "new email": (
        "id,email,updated_at 1,a@x.org,2026-01-01 1,b@x.org,2026-02-01 2,c@x.org,2026-01-05",
        "id",
        "updated_rows",
        2,
    ),
    "numbered versions": ("id,status,version 1,new,1 1,paid,2 2,new,1", "id", "updated_rows", 2),
    "last login": (
        "user_id,email,last_login 1,a@x.org,2026-01-01 1,a@x.org,2026-01-05 2,b@x.org,2026-01-02",
        "user_id",
        "updated_rows",
        2,
    ),
    "two emails": ("id,name,email,spend 1,Ann,a@x.org,50 1,Ann,b@x.org,50 2,Bo,c@x.org,20", "id", "fan_out", 2),
    "two tags": ("order_id,amount,tag 1,50,gift 1,50,rush 2,20,gift", "order_id", "fan_out", 2),
    "line items": ("order_id,item,amount 1,tea,5 1,tea,5 1,bun,3 2,tea,5", "order_id,item", "possible_line_items", 4),
    "copy": ("id,name 1,Ann 2,Bo 1,Ann 3,Cy", "id", "exact_copies", 3),
    "copy with an amount": ("id,name,amount 1,Ann,50 2,Bo,20 1,Ann,50", "id", "exact_copies", 2),
    "copy with spend": ("date,ad_id,spend 2026-01-01,a,50 2026-01-01,b,20 2026-01-01,a,50", "ad_id", "exact_copies", 2),
    "spelling": ("email,name,spend ann@x.org,Ann,50 ANN@x.org,Ann,50 bo@x.org,Bo,20", "email", "key_spelling", 2),
    "blank": ("id,name,amount 1,Ann,5 ,Bo,6 ,Cy,7 2,Di,8", "id", "blank_keys", 4),
    "one blank": ("customer_id,email 1,a@x.org 2,b@x.org ,c@x.org 4,d@x.org", "customer_id", "blank_keys", 4),
}

STAMPS = {
    "_fivetran_synced,_fivetran_deleted": lambda n, row: (at(n, rng.random()), False),
    "_airbyte_raw_id,_airbyte_extracted_at,_airbyte_meta": lambda n, row: (random_id(rng), at(n), "{}"),
    "_sdc_batched_at,_sdc_sequence": lambda n, row: (at(n), 1_780_000_000_000 + n * 86_400_000 + rng.randrange(999)),
    "_dlt_load_id,_dlt_id": lambda n, row: (f"{1_780_000_000 + n * 86_400}.25", random_id(rng)[:13]),
    "_kleene_extract_date": lambda n, row: (at(n),),
    "ob_transaction_id,ob_modified_date": lambda n, row: (hashlib.md5(repr((n, row)).encode()).hexdigest(), at(n)),
}
for header, stamp in STAMPS.items():
    sent = [
        (n, (day(d), f"a{ad}", 10 * d + ad + (d == n))) for n in (2, 3, 4) for d in range(n - 2, n + 1) for ad in (1, 2)
    ]
    table = (f"date,ad_id,spend,{header}", [(*row, *stamp(n, row)) for n, row in sent])
    DIRTY[f"window {header}"] = (table, "date,ad_id", "overlapping_window", 10)
    sent = [(0, (day(0), "a", 50)), (0, (day(0), "b", 20)), (1, (day(0), "a", 50))]
    table = (f"date,ad_id,spend,{header}", [(*row, *stamp(n, row)) for n, row in sent])
    DIRTY[f"resent {header}"] = (table, "ad_id", "exact_copies", 2)
    sent = [(n, (day(n), f"a{ad}", money())) for n in range(3) for ad in (1, 2)]
    CLEAN[header] = (f"date,ad_id,spend,{header}", [(*row, *stamp(n, row)) for n, row in sent])


def exports(ads, hours):
    """Each export holds every ad's spend so far."""
    rows = [
        (at(0, 3600 * n), 70 + ad // 3, 9000 + ad, f"${50 + 7 * ad + 20 * n}")
        for n in range(hours)
        for ad in range(ads)
    ]
    return "exported_at,campaign_id,ad_id,spend", rows


def windows(header, width, stamp, amount="{}".format):
    """Five syncs of the last days, in which the newest day is provisional."""
    spend = {(d, ad): money() for d in range(width + 4) for ad in range(12)}
    sent = [(n, d, ad) for n in range(5) for d in range(n, n + width) for ad in range(12)]
    early = {(n, n + width - 1) for n in range(4)}
    return header, [
        (day(d), f"Ad {ad}", amount(round(spend[d, ad] / (1 + ((n, d) in early)), 2)), stamp(n + width))
        for n, d, ad in sent
    ]


def shuffled_times(count):
    return rng.sample(times(count), count)


PURPOSES = list(
    product(
        ("2025-Q1", "2025-Q2", "2025-Q3", "2025-Q4"), ("North", "South", "East"), ("Work", "Rest", "Visit", "Study")
    )
)
BREAKDOWN = list(product(range(8), range(5), ("mobile", "desktop"), ("en", "de"), ("exact", "broad")))
PAYMENTS = [(f"ch_{rng.getrandbits(40):x}", 5000 + n - (n % 50 == 9), money(), at(n // 100)) for n in range(400)]
INVOICE_LINES = [(n + 1, n // 4 + 1, rng.randrange(1, 900), rng.choice([0.99, 1.99]), 1) for n in range(200)]
RATES = [
    (day(n), code, round(rng.uniform(0.5, 9), 4))
    for n in range(38)
    for code in ["AUD", "BRL", "CAD", "CHF", "CNY", "DKK", "EUR", "GBP", "JPY", "NOK"]
]
INVOICES = [(700 + rng.randrange(200), money(), t) for t in times(900)]
SUBMISSIONS = [
    (*row, t + timedelta(seconds=2 * n)) for i, (*row, t) in enumerate(INVOICES) for n in range(1 + (i % 3 == 0))
]

CLEAN |= {
    "report with an update time": (
        "quarter,region,purpose,trips,updated_at",
        [(*cell, money(), t) for cell, t in zip(PURPOSES, shuffled_times(48), strict=True)],
    ),
    "ledger with an update time": (
        "account,category,amount,updated_at",
        [(f"A{rng.randrange(12)}", rng.choice(["rent", "food", "fuel"]), money(), t) for t in shuffled_times(300)],
    ),
    "log with a sync time": (
        "user_id,page,millis,_fivetran_synced",
        [(rng.randrange(1, 40), f"/p/{rng.randrange(9)}", rng.randrange(9000), t) for t in times(300)],
    ),
    "ad breakdown": (
        "date,campaign_id,clicks,spend,device,language,match_type",
        [(day(d), 900 + c, rng.randrange(9), money(), *rest) for d, c, *rest in BREAKDOWN if rng.random() < 0.3],
    ),
    "donations": (
        "donor,city,employer,amount,candidate",
        [
            (f"Donor {n}", f"City {n % 9}", f"Firm {n % 30}", "$2700" if n % 3 else f"${n + 25}", f"Candidate {c}")
            for n in range(90)
            for c in rng.sample(range(6), rng.choice([1, 1, 2, 3]))
        ],
    ),
    "stock by day": ("snapshot_date,product_id,on_hand", [(day(n), 100 + m, rng.randrange(400)) for n, m in GRID]),
    "nine orders": ("app_id,id,total", [(580111 + 37 * n, 4500 + n, money()) for n in range(9)]),
}
AMBIGUOUS |= {
    "one ad, exported twice": (exports(1, 2), "campaign_id,ad_id", "exported_at"),
    "members by date": (
        (
            "symbol,name,sector,date",
            [(f"S{m}", f"Firm {m}", f"Sector {m % 7}", day(n * n)) for n in range(20) for m in range(n, n + 90)],
        ),
        "symbol",
        "date",
    ),
    "slow stock": (
        ("snapshot_date,product_id,on_hand", [(day(n), 100 + m, 40 + m * 7 - (n + m) // 5) for n, m in GRID]),
        "product_id",
        "snapshot_date",
    ),
    "status history": (
        (
            "order_id,status,changed_at",
            [
                (m + 1, state, at(m + n, 99 * m))
                for m in range(60)
                for n, state in enumerate(["new", "paid", "sent"][: 1 + m % 3])
            ],
        ),
        "order_id",
        "changed_at",
    ),
    "restated rates": (
        ("date,currency,rate", RATES + [(*row, round(rate * 1.01, 4)) for *row, rate in rng.sample(RATES, 20)]),
        "date,currency",
        "rate",
    ),
}
DIRTY |= {
    "hourly exports": (exports(10, 3), "ad_id", "full_snapshots", 10),
    "many hourly exports": (exports(3, 10), "ad_id", "full_snapshots", 3),
    "windows in dollars": (
        windows("Date,Ad,Spend,Exported", 7, at, "${}".format),
        "Date,Ad",
        "overlapping_window",
        132,
    ),
    "windows in German": (windows("Tag,Anzeige,Ausgaben,Stand", 4, day), "Tag,Anzeige", "overlapping_window", 96),
    "payments with a replay": (
        ("charge_id,order_id,amount,loaded_at", PAYMENTS + [(*row, at(5)) for *row, _ in PAYMENTS[100:200]]),
        "charge_id",
        "replayed_batch",
        400,
    ),
    "invoice lines four times": (
        ("InvoiceLineId,InvoiceId,TrackId,UnitPrice,Quantity", INVOICE_LINES * 4),
        "InvoiceLineId",
        "replayed_batch",
        200,
    ),
}
SUBMITTED_TWICE = ("invoice_id,customer_id,amount,created_at", [(n + 1, *row) for n, row in enumerate(SUBMISSIONS)])


def lookalikes():
    """Tables that only resemble versions."""
    grid = list(product(range(12), range(40)))
    moments = [at(0, rng.randrange(9_000_000)) for _ in grid]
    yield "sensor site at value", [(f"s{a}", f"Site {a % 3}", at(b), rng.random()) for a, b in grid]
    yield "ticker name day close", [(f"T{a}", f"Firm {a}", day(b), rng.random()) for a, b in grid]
    yield "user_id role_id", grid
    yield "ad_id day spend synced_at", [(a, day(b), rng.random(), at(b)) for a, b in grid]
    yield "sku price region loaded_at", [(f"P{b}", b * 2.5, "NSEW"[a], at(a)) for a, b in grid[:160]]
    yield (
        "order_id sku price updated_at",
        [(n // 2, f"P{n * 7 % 50}", n * 7 % 50 * 1.5, time) for n, time in enumerate(moments)],
    )
    yield (
        "buyer sku price at",
        [(a, f"P{b % 9}", b % 9 * 2.5, time) for (a, b), time in zip(grid, moments, strict=True)],
    )
    yield "shop sku price", [(1000 + a, f"P{b}", b * 2.5) for a, b in grid]
    yield "country year people", [(f"C{a}", 1980 + b, rng.randrange(10**7)) for a, b in grid]
    yield (
        "user_id country device at action",
        [
            (a, f"C{a % 5}", f"D{a % 3}", time, rng.choice(["view", "click", "share"]))
            for (a, _), time in zip(grid, moments, strict=True)
        ],
    )
    yield (
        "invoice_id customer plan due fee",
        [(n, 700 + a, f"Plan {a % 4}", day(30 * b), a * 3.5) for n, (a, b) in enumerate(grid)],
    )
    yield (
        "order_id line sku qty price updated_at",
        [
            (n // 3 + 1, n % 3 + 1, f"P{rng.randrange(50)}", rng.randint(1, 4), rng.random(), time)
            for n, time in enumerate(moments)
        ],
    )
    yield (
        "ad_id day country spend updated_at",
        [(a, day(b // 4), f"C{b % 4}", rng.random(), time) for (a, b), time in zip(grid, moments, strict=True)],
    )
    yield (
        "cohort active_on users",
        [(day(a), day(a + b), rng.randrange(5000)) for a, b in grid],
    )
    yield "token hits", [("".join(letters), rng.randrange(9999)) for letters in product("aAbB1", repeat=4)]


CLEAN |= {names: (names.replace(" ", ","), rows) for names, rows in lookalikes()}
