"""Clean tables of random columns in the usual shapes. They teach the model what a few public tables cannot."""

import random
from itertools import product

from bench.accuracy.generated import value
from bench.accuracy.tables import Table

_THINGS = "account ad asset campaign case contact course device employee invoice item order patient plan post project \
store supplier task team ticket user vendor"
_DIMENSIONS = (
    "channel country currency device gender language platform product purpose region segment sector size source"
)
_ATTRIBUTES = {
    "name": ("name", "title", "owner", "label"),
    "city": ("city", "location", "branch"),
    "status": ("status", "state", "priority"),
    "category": ("type", "category", "kind", "department"),
    "flag": ("is_active", "archived", "approved"),
    "note": ("description", "comment", "subject"),
    "ref": ("owner_id", "parent_id", "created_by", "group_code"),
    "email": ("email",),
}
_MEASURES = {
    "money": ("amount", "spend", "revenue", "value", "net", "budget", "output"),
    "count": ("clicks", "count", "visitors", "population", "errors", "seats"),
    "rate": ("rate", "index", "level"),
}
_TIMES = {
    "created": ("created_at", "timestamp", "time", "opened", "event_time"),
    "day": ("date", "day", "period", "dt"),
}
SHAPES = ("entity", "junction", "lines", "report", "series", "history", "events", "ledger")


def shaped_table(shape: str, seed: int) -> Table:
    rng = random.Random(f"{shape}/{seed}")
    size = rng.choice([6, 10, 10, 15, 25, 60, 150, 400])
    thing, other = rng.sample(_THINGS.split(), 2)
    ids = {name: _ids(rng, 2 * size) for name in (thing, other)}
    time_kind = "day" if shape in ("report", "series") or rng.random() < 0.3 else "created"
    time_name = rng.choice(_TIMES[time_kind])

    def times(count):
        return sorted({str(value(time_kind, rng, day)) for day in rng.sample(range(max(2 * count, 60)), count)})

    owners = ids[thing][: max(size // rng.choice([2, 3, 6]), 2)]
    if shape in ("entity", "ledger"):
        key, cells = [rng.choice(["id", f"{thing}_id", f"{thing}_code", thing])], [(v,) for v in ids[thing][:size]]
    elif shape == "junction":
        partners = ids[other][: rng.choice([5, size])]
        key = [f"{thing}_id", f"{other}_id"]
        cells = [(owner, partner) for owner in owners for partner in rng.sample(partners, rng.randint(1, 4))]
    elif shape == "lines":
        key = [f"{thing}_id", rng.choice(["line", "index", "sequence", "position", "item_no"])]
        cells = [(owner, n + 1) for owner in owners for n in range(rng.randint(1, 5))]
    elif shape in ("history", "events"):
        key = [rng.choice(["id", f"{thing}_id"]) if shape == "history" else f"{thing}_id"]
        key.append(rng.choice(["valid_from", "effective_date", "start_date"]) if shape == "history" else time_name)
        cells = [(owner, time) for owner in owners for time in times(rng.randint(1, 5))]
    else:
        names = rng.sample(_DIMENSIONS.split(), rng.randint(1, 4) if shape == "report" else rng.randint(0, 1))
        levels = [[f"{name[:3].title()}{'abcdefgh'[n]}" for n in range(rng.randint(2, 8))] for name in names]
        grid = list(product(times(max(size // 3 ** len(names), 3)), *levels))
        key, cells = (
            [time_name, *names],
            [grid[at] for at in sorted(rng.sample(range(len(grid)), min(len(grid), size)))],
        )

    counts = {"entity": (2, 8, 2), "junction": (0, 1, 0), "report": (0, 0, 5), "series": (0, 1, 4)}.get(
        shape, (0, 4, 2)
    )
    attributes = _columns(rng, _ATTRIBUTES, rng.randint(*counts[:2]))
    attributes |= _columns(rng, _TIMES, shape in ("entity", "ledger", "junction") and rng.random() < 0.5)
    measures = _columns(rng, _MEASURES, rng.randint(shape in ("report", "series", "ledger", "lines"), counts[2]))
    columns = {name: kind for name, kind in (attributes | measures).items() if name not in key}
    # Some attributes describe the key's first part, and so are copied onto each of its rows.
    copied = {name for name in attributes if len(key) > 1 and shape != "report" and rng.random() < 0.4}
    rows = [
        (*cell, *(value(kind, random.Random(f"{name}{cell[0]}") if name in copied else rng, rng.randrange(90))
                  for name, kind in columns.items()))
        for cell in cells
    ]  # fmt: skip
    header = [*key, *columns]
    order = list(range(len(header)))
    if (layout := rng.random()) < 0.2:
        order.sort(key=header.__getitem__)  # as some loaders do
    elif layout < (0.6 if shape == "events" else 0.35):
        order.append(order.pop(len(key) - 1)) if len(key) > 1 else rng.shuffle(order)
    if rng.random() < 0.3:
        rng.shuffle(rows)
    header, *rows = (tuple(str(row[at]) for at in order) for row in (header, *rows))
    places = [header.index(name) for name in measures if name in columns]
    return Table(f"{thing}_{shape}", f"shape {seed}", header, rows, [[*map(header.index, key)]], places)


def _ids(rng: random.Random, count: int) -> list[object]:
    kind, first = rng.choice(["serial", "serial", "sparse", "code", "uuid"]), rng.choice([1, 1001])
    return [value(kind, rng, number=first + n) for n in range(count)]


def _columns(rng: random.Random, vocabulary: dict[str, tuple[str, ...]], count: int) -> dict[str, str]:
    return {rng.choice(vocabulary[kind]): kind for kind in rng.choices(list(vocabulary), k=count)}
