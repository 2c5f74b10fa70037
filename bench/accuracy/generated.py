"""Clean rows for a schema. The same seed gives the same rows."""

import random
import uuid
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import product

Row = dict[str, object]
START = date(2026, 3, 1)
_SYLLABLES = ("an", "bel", "cor", "da", "el", "fin", "gu", "har", "is", "jo", "ka", "lu", "mor", "ne", "os", "ri")
_CHOICES = {
    "city": ("Lyon", "Porto", "Graz", "New York", "Osaka", "Leeds", "Turin", "San Jose", "Malmö", "Quito"),
    "country": ("US", "DE", "FR", "GB", "JP", "BR"),
    "status": ("fresh", "active", "paused", "closed"),
    "category": ("garden", "tools", "music", "sport", "books", "travel", "cooking", "games"),
    "flag": ("true", "false"),
}


@dataclass(frozen=True)
class Schema:
    kinds: dict[str, str]
    key: list[str]
    multivalued: str | None

    @classmethod
    def of(cls, schema: str) -> "Schema":
        marked = [column.split(":") for column in schema.split()]
        names = [name.lstrip("*+") for name, _ in marked]
        marks = {name: text[0] for name, (text, _) in zip(names, marked, strict=True)}
        kinds = {name: kind for name, (_, kind) in zip(names, marked, strict=True)}
        return cls(kinds, [n for n in names if marks[n] == "*"], next((n for n in names if marks[n] == "+"), None))

    def having(self, *kinds: str) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind in kinds]

    @property
    def measures(self) -> list[str]:
        return self.having("money", "count", "quantity", "item_price", "payer_fee")

    @property
    def shape(self) -> str:
        return "lines" if self.having("basket") else "panel" if len(self.key) > 1 else "things"


def clean_rows(table: Schema, rng: random.Random) -> list[Row]:
    """In order of their days."""
    days, size = rng.randint(20, 40), rng.choice([30, 150, 400])
    if table.shape == "panel":
        segments = range(3 if table.having("segment") else 1)
        cells = product(range(days), range(max(size // days // len(segments), 4)), segments)
        present = rng.choice([1, 0.85])
        places = [cell for cell in cells if rng.random() < present]
    elif table.shape == "lines":
        baskets = range(size // 2)
        places = [(n * days // len(baskets), n, i) for n in baskets for i in rng.sample(range(60), rng.randint(1, 4))]
    else:
        places = [(n * days // size, n, 0) for n in range(size)]
    first = rng.choice([1, 1001, 500_000])
    return [
        {name: value(kind, rng, day, first + number, part) for name, kind in table.kinds.items()}
        for day, number, part in places
    ]


def value(kind: str, rng: random.Random, day: int = 0, number: int = 0, part: int = 0) -> object:
    if kind in _CHOICES:
        return rng.choice(_CHOICES[kind])
    payer = random.Random(number).randrange(90) if kind.startswith("payer") else 0
    makers = {
        "serial": lambda: number,
        "basket": lambda: number,
        "sparse": lambda: 10_000_000 + number * 7919 % 9_000_011,
        "member": lambda: 23_840_000 + number * 31,
        "member_code": lambda: f"m-{number:03}",
        "segment": lambda: _CHOICES["country"][part],
        "attribute": lambda: f"Group {number * 7 % 5}",
        "item": lambda: f"P{100 + part * 7}",
        "item_price": lambda: round(2.49 + part * 37 % 90, 2),
        "code": lambda: f"{'ABKX'[number % 4]}Z-{number:05}",
        "uuid": lambda: random_id(rng),
        "ref": lambda: rng.randint(2000, 2120),
        "payer": lambda: 3000 + payer,
        "payer_plan": lambda: f"Plan {payer % 6}",
        "payer_fee": lambda: round(9.99 + payer * 13 % 70, 2),
        "name": lambda: f"{_word(rng).title()} {_word(rng).title()}",
        "email": lambda: f"{_word(rng)}.{_word(rng)}{rng.randint(1, 999)}@example.com",
        "phone": lambda: f"+44-20-{rng.randint(1000, 9999)}-{rng.randint(1000, 9999)}",
        "note": lambda: " ".join(_word(rng) for _ in range(rng.randint(5, 10))),
        "money": lambda: round(rng.lognormvariate(4, 1), 2),
        "count": lambda: int(rng.lognormvariate(4, 1.5)),
        "quantity": lambda: rng.choice([1, 1, 1, 1, 2, 2, 3, 5]),
        "rate": lambda: round(rng.random(), 4),
        "day": lambda: START + timedelta(day),
        "created": lambda: moment(day - 400, rng.randrange(86_400)),
    }
    return makers[kind]()


def moment(day: int, seconds: float) -> datetime:
    return datetime.combine(START, datetime.min.time()) + timedelta(day, seconds)


def random_id(rng: random.Random) -> str:
    return str(uuid.UUID(int=rng.getrandbits(128), version=4))


def _word(rng: random.Random) -> str:
    return "".join(rng.choices(_SYLLABLES, k=rng.randint(2, 3)))
