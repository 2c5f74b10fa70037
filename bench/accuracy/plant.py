"""Stores a table as loads would, cleanly or with one cause of duplicates planted, and remembers the true rows."""

import csv
import hashlib
import random
import re
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import chain, count
from pathlib import Path

from bench.accuracy.generated import moment, random_id
from bench.accuracy.tables import Row, Table

NAMINGS = ("familiar", "unfamiliar", "meaningless")
CLEAN_FORMS = ("as it is", "cut short", "with a load stamp", "with an update time")
_MOST_ROWS = 600  # before a cause is planted
_TOOLS = ("fivetran", "airbyte", "stitch", "dlt", "kleene", "openbridge", "files")
_LOAD_NAMES = {
    "familiar": {
        "time": ("loaded_at", "_loaded_at", "synced_at", "exported_at", "ingested_at", "etl_timestamp", "inserted_at"),
        "day": ("load_date", "extract_date", "snapshot_date", "exported_on"),
        "number": ("batch_id", "load_id", "run_id"),
    },
    "unfamiliar": {
        "time": ("abgerufen", "dw_ts", "recibido", "t0", "captured", "horodatage", "timestamp"),
        "day": ("stand", "dt_ref", "fecha_carga", "stichtag", "date", "dt"),
        "number": ("lote", "lauf", "envoi"),
    },
}
_UPDATE_NAMES = {
    "familiar": ("updated_at", "updated_at", "last_modified", "modified_on", "_updated", "LastUpdate"),
    "unfamiliar": ("geaendert", "mtime", "maj", "ts", "touched"),
}


@dataclass
class Case:
    table: Table  # its rows are the true ones
    cause: str  # or one of CLEAN_FORMS
    naming: str
    rng: random.Random
    loads: list[list[Row]] = field(default_factory=list)  # the table's columns, then the added ones
    added: list[str] = field(default_factory=list)
    in_files: bool = False
    is_stamped: bool = False  # by an added column, or by its files
    name: str = "table"  # of the file
    place: str = "last"  # of the added columns

    @property
    def is_clean(self) -> bool:
        return self.cause in CLEAN_FORMS or self.cause in ("possible_line_items", "blank_keys")

    @property
    def names(self) -> list[str]:
        """Of the table's columns, then of the added ones."""
        names = [*self.table.header, *self.added]
        return [f"c{at}" for at in range(len(names))] if self.naming == "meaningless" else names

    def is_right_key(self, key: list[str]) -> bool:
        """A labelled key, or as much of one as is unique in these rows."""
        places = {self.names.index(name) for name in key}
        if not any(places and places <= set(labelled) for labelled in self.table.keys):
            return not (places or self.table.keys)
        return self.cause == "blank_keys" or len({tuple(row[at] for at in places) for row in self.table.rows}) == len(
            set(self.table.rows)
        )

    def stored(self) -> tuple[Row, list[list[Row]]]:
        """The header and each file's rows, with the added columns in their place."""
        width, total = len(self.table.header), len(self.names)
        start = {"last": width, "first": 0, "middle": (width + 1) // 2}[self.place]
        order = [*range(start), *range(width, total), *range(start, width)]
        parts = [[self.names], *(self.loads if self.in_files else [chain(*self.loads)])]
        (header,), *files = ([tuple(row[at] for at in order) for row in rows] for rows in parts)
        return header, files

    def write(self, folder: Path) -> Path:
        header, files = self.stored()
        for number, rows in enumerate(files):
            path = folder / self.name / f"part_{number}.csv" if self.in_files else folder / f"{self.name}.csv"
            path.parent.mkdir(exist_ok=True)
            with path.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([header, *rows])
        return path.parent if self.in_files else path


def make_case(
    table: Table, cause: str, naming: str = "familiar", *, stamped: bool = True, seed: object = 0
) -> Case | None:
    """None if the cause cannot be planted in this table."""
    rng = random.Random(f"{table.source}/{table.name}/{cause}/{naming}/{stamped}/{seed}")
    rows = table.rows
    if cause == "cut short":
        rows = rows[: rng.randint(min(5, len(rows) - 1), max(5, min(len(rows) // 2, rng.choice([12, 40, 300]))))]
    elif cause not in CLEAN_FORMS or seed:
        rows = rows[: rng.randint(_MOST_ROWS // 4, _MOST_ROWS)]
    case = Case(replace(table, rows=rows), cause, naming, rng, [list(rows)])
    case.place = rng.choices(["last", "first", "middle"], [7, 2, 1])[0]
    if naming == "familiar" and rng.random() < 0.5:
        case.name = table.name
    planted = _PLANTERS[cause](case)
    if planted is False or (not case.is_clean and sum(map(len, case.loads)) == len(rows)):
        return None
    if stamped and len(case.loads) > 1:
        _stamp_loads(case)
    elif not stamped and case.added:
        case.loads, case.added = [[row[: len(table.header)] for row in load] for load in case.loads], []
    case.is_stamped = bool(case.added) or case.in_files
    if cause in ("replayed_batch", "overlapping_window") and rng.random() < 0.12:  # an identity column
        numbers = count(1)
        case.loads = [[(*row, str(next(numbers))) for row in load] for load in case.loads]
        case.added.append(_unused(case, ("row_id", "pk", "sk")))
    if case.is_stamped and not case.in_files and rng.random() < 0.2:  # as a warehouse returns them
        case.loads = [rng.sample(stored := [*chain(*case.loads)], len(stored))]
    return case


def _some(case: Case) -> list[int]:
    size = len(case.table.rows)
    return case.rng.sample(range(size), max(int(case.rng.choice([0.02, 0.05, 0.1, 0.2, 0.4]) * size), 1))


def _editable(case: Case) -> list[int]:
    table = case.table
    fixed = {*chain(*table.keys)}
    free = [at for at, name in enumerate(table.header) if at not in fixed and name[:1] != "_"]
    varied = [at for at in free if len({row[at] for row in table.rows[:50]}) > 1]
    measures = [at for at in table.measures if at in varied]
    columns = measures if measures and case.rng.random() < 0.7 else varied
    return case.rng.sample(columns, min(len(columns), case.rng.randint(1, 3))) if table.keys else []


def _edited(case: Case, row: Row, columns: list[int]) -> Row:
    """The row as it was before an edit of one or two of those columns."""
    cells = list(row)
    for at in case.rng.sample(columns, min(len(columns), case.rng.randint(1, 2))):
        if at in case.table.measures and re.fullmatch(r"-?\d+(\.\d+)?", row[at]):
            cells[at] = f"{float(row[at]) * case.rng.uniform(0.4, 0.99):.{len(row[at].partition('.')[2])}f}"
        else:
            cells[at] = case.rng.choice(case.table.rows)[at]
    return tuple(cells)


def _split(case: Case) -> None:
    rows = case.table.rows
    step = len(rows) // case.rng.randint(2, 8) + 1
    case.loads = [rows[start : start + step] for start in range(0, len(rows), step)]
    if (days := _days(case)) and len(days) < 40 and case.rng.random() < 0.4:
        case.loads = days


def _days(case: Case) -> list[list[Row]]:
    """The rows of each day, if a column holds dates."""
    table = case.table
    for at in [*chain(*table.keys[:1]), *range(len(table.header))]:
        if all(re.fullmatch(r"\d{4}-\d\d-\d\d", row[at]) for row in table.rows):
            days = {day: [] for day in sorted(row[at] for row in table.rows)}
            for row in table.rows:
                days[row[at]].append(row)
            return list(days.values()) if len(days) > 3 else []
    return []


def _replay(case: Case) -> None:
    _split(case)
    if case.rng.random() < 0.2:
        case.loads = [list(case.table.rows)]
    at = case.rng.randrange(len(case.loads))
    for _ in range(case.rng.choice([1, 1, 1, 3])):
        case.loads.insert(case.rng.choice([at + 1, len(case.loads)]), case.loads[at])


def _window(case: Case) -> bool:
    days, rng = _days(case), case.rng
    width, columns = min(rng.choice([2, 3, 4, 7]), len(days) - 1), _editable(case) if rng.random() < 0.6 else []
    step = max(1, min(len(days) // 15, width - 1))
    if len(days) > 60:  # a long backfill, and then the syncs
        days = [[*chain(*days[:-30])], *days[-30:]]
        step = 1
    case.loads = []
    for end in reversed(range(len(days), width - step, -step)):
        *settled, newest = days[max(end - width, 0) : end] or [[]]
        case.loads.append([*chain(*settled), *(_edited(case, row, columns * (end < len(days))) for row in newest)])
    return bool(days)


def _snapshots(case: Case) -> None:
    loads, columns, rows = case.rng.randint(2, 6), _editable(case), case.table.rows
    if len(rows) < 200 and case.rng.random() < 0.4:
        loads *= 5
    share, growth = case.rng.choice([0, 0.03, 0.1, 0.3]), case.rng.choice([0, 0.02, 0.05])
    for _ in range(loads - 1):
        rows = [_edited(case, row, columns) if case.rng.random() < share else row for row in rows]
        rows = rows[: len(rows) - int(growth * len(rows))]
        case.loads.insert(0, rows)


def _versions(case: Case) -> bool:
    """Either each row has an update time, or later loads bring the new versions."""
    rows, columns, chosen, rng = case.table.rows, _editable(case), set(_some(case)), case.rng
    if rng.random() < 0.3:
        case.loads = [[_edited(case, row, columns) if at in chosen else row for at, row in enumerate(rows)], [], []]
        for at in sorted(chosen):
            rng.choice(case.loads[1:]).append(rows[at])
        case.loads = [load for load in case.loads if load]
        return bool(columns)
    history, spread = [], rng.choice([5, 30])
    for at, row in enumerate(rows):
        day = 90 + rng.uniform(0, 60)
        for _ in range(1 + (at in chosen) * rng.choice([1, 1, 2, 3])):
            history.append((*row, str(moment(0, int(day * 86400)))))
            day, row = day - rng.uniform(0.2, spread), _edited(case, row, columns)
    case.loads = [sorted(history, key=lambda row: row[-1]) if rng.random() < 0.6 else history[::-1]]
    _name_update_time(case)
    return bool(columns)


def _update_times(case: Case) -> None:
    times = [str(moment(0, case.rng.randrange(case.rng.choice([90, 90, 400]) * 86400))) for _ in case.table.rows]
    times = sorted(times) if case.rng.random() < 0.3 else times
    case.loads = [[(*row, time) for row, time in zip(case.table.rows, times, strict=True)]]
    _name_update_time(case)


def _name_update_time(case: Case) -> None:
    case.added = [_unused(case, _UPDATE_NAMES.get(case.naming, _UPDATE_NAMES["unfamiliar"]))]


def _copies(case: Case) -> None:
    (rows,), is_adjacent = case.loads, case.rng.random() < 0.3
    for at in sorted(_some(case), reverse=True):
        rows.insert(at if is_adjacent else case.rng.choice([len(rows), case.rng.randint(at, len(rows))]), rows[at])


def _resent(case: Case) -> None:
    """Each load brings some rows of the one before again."""
    _split(case)
    pairs = zip(case.loads, case.loads[1:], strict=False)
    case.loads[1:] = [[*case.rng.sample(earlier, len(earlier) // 8 + 1), *later] for earlier, later in pairs]


def _line_items(case: Case) -> bool:
    rows = list(case.table.rows)
    for at in sorted(_some(case), reverse=True):
        rows[at:at] = [rows[at]] * case.rng.randint(1, 3)
    case.table, case.loads = replace(case.table, rows=rows), [rows]
    return case.table.has_lines


def _blank_keys(case: Case) -> bool:
    rows, (column, *others) = list(case.table.rows), next(iter(case.table.keys), [0, 0])
    for at in _some(case)[: len(rows) // 8 + 1]:
        rows[at] = (*rows[at][:column], "", *rows[at][column + 1 :])
    case.table, case.loads = replace(case.table, rows=rows), [rows]
    return case.table.source == "generated" and not others


def _fan_out(case: Case) -> bool:
    column, (rows,) = case.table.multivalued, case.loads
    for at in sorted(_some(case), reverse=True) if column else ():
        others = {row[column] for row in case.rng.sample(rows, 2)} - {rows[at][column]}
        if "@" in rows[at][column]:
            others = {f"{at}.{value}" for value in others}
        rows[at:at] = [(*rows[at][:column], value, *rows[at][column + 1 :]) for value in sorted(others)]
    return bool(column)


def _spelling(case: Case) -> bool:
    (rows,), (column, *others) = case.loads, next(iter(case.table.keys), [0, 0])
    for at in _some(case):
        row = case.table.rows[at]
        spelling = case.rng.choice([str.swapcase, " {}".format, "{} ".format])(row[column])
        rows.insert(0, (*row[:column], spelling, *row[column + 1 :]))
    return not others and all(re.search("[a-zA-Z]", row[column]) for row in rows)


def _double_submitted(case: Case) -> bool:
    """Needs an id and a time of each row's own."""
    table, (rows,) = case.table, case.loads
    is_time = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d").match
    times = [at for at, name in enumerate(table.header) if name[:1] != "_" and all(is_time(row[at]) for row in rows)]
    if not (
        times and len(table.keys) == 1 == len(table.keys[0]) and len({row[times[0]] for row in rows}) > len(rows) / 2
    ):
        return False
    (column,), time = table.keys[0], times[0]
    if column == time:
        return False
    for number, at in enumerate(sorted(_some(case), reverse=True)):
        cells = list(rows[at])
        cells[column] = str(10**9 + number) if cells[column].isdigit() else random_id(case.rng)
        later = datetime.fromisoformat(cells[time][:19]) + timedelta(seconds=case.rng.randint(1, 4))
        cells[time] = later.isoformat(cells[time][10]) + cells[time][19:]
        rows.insert(at + 1, tuple(cells))
    return True


_PLANTERS = {
    "as it is": lambda case: None,
    "cut short": lambda case: None,
    "with a load stamp": _split,
    "with an update time": _update_times,
    "possible_line_items": _line_items,
    "blank_keys": _blank_keys,
    "replayed_batch": _replay,
    "overlapping_window": _window,
    "full_snapshots": _snapshots,
    "updated_rows": _versions,
    "exact_copies": lambda case: case.rng.choice([_copies, _resent])(case),
    "key_spelling": _spelling,
    "fan_out": _fan_out,
    "double_submitted": _double_submitted,
}
CAUSES = tuple(cause for cause in _PLANTERS if cause not in CLEAN_FORMS)


def _stamp_loads(case: Case) -> None:
    rng, names = case.rng, _LOAD_NAMES.get(case.naming, _LOAD_NAMES["unfamiliar"])
    kind = rng.choices(["time", "day", "number", "run"], [5, 2, 1, 0.5 * (case.naming != "familiar")])[0]
    name = _unused(case, names.get(kind, names["time"]))
    if case.naming == "familiar" and rng.random() < 0.4:
        kind = rng.choice(_TOOLS)
    jitter, days_apart = rng.choice([0, 1, 1, 1]), rng.choice([1, 1, 1, 7])
    case.in_files = kind == "files"
    for number, rows in enumerate(case.loads):
        time, run = moment(60 + number * days_apart, 4 * 3600 + jitter * rng.randint(1, 800)), random_id(rng)
        stamps = [_stamps(kind, name, number, time, run, row, rng) for row in rows]
        case.loads[number] = [(*row, *map(str, stamp.values())) for row, stamp in zip(rows, stamps, strict=True)]
        case.added = [*stamps[0]]
    for at in (at for at, name in enumerate(case.table.header) if name in case.added):
        case.table = replace(
            case.table, header=(*case.table.header[:at], f"_airbyte_{at}", *case.table.header[at + 1 :])
        )


def _stamps(kind, name, number, time, run, row, rng) -> dict[str, object]:
    makers = {
        "fivetran": lambda: {"_fivetran_synced": time + timedelta(seconds=round(rng.random() * 40, 3))},
        "airbyte": lambda: {"_airbyte_raw_id": random_id(rng), "_airbyte_extracted_at": time},
        "stitch": lambda: {"_sdc_batched_at": time, "_sdc_table_version": 0},
        "dlt": lambda: {"_dlt_load_id": f"{1_780_000_000 + number * 86_400}.25", "_dlt_id": random_id(rng)[:13]},
        "kleene": lambda: {"_kleene_extract_date": time},
        "openbridge": lambda: {
            "ob_transaction_id": hashlib.md5(repr(row).encode()).hexdigest(),
            "ob_modified_date": time,
        },
        "files": dict,
        "time": lambda: {name: time},
        "day": lambda: {name: time.date()},
        "number": lambda: {name: 700 + number},
        "run": lambda: {"job": run, name: time, "rid": random_id(rng)},
    }
    return makers[kind]()


def _unused(case: Case, names: tuple[str, ...]) -> str:
    return case.rng.choice([name for name in names if name.lower() not in map(str.lower, case.table.header)])


def cases_of(table: Table, seed: object = 0) -> list[Case]:
    """Every clean form, and every cause that suits the table under each naming. A quarter of those have no stamp."""
    cases = [make_case(table, form, seed=seed) for form in CLEAN_FORMS]
    cases += [make_case(table, form, "unfamiliar", seed=seed or 1) for form in CLEAN_FORMS[2:]]
    cases.append(make_case(table, "as it is", "meaningless", seed=seed or 1))
    rng = random.Random(f"{table.source}/{table.name}/{seed}")
    for cause in CAUSES:
        cases += [make_case(table, cause, naming, stamped=rng.random() < 0.75, seed=seed) for naming in NAMINGS]
    return [case for case in cases if case]
