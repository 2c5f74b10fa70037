"""The rules of identity and order."""

import unicodedata
from collections import defaultdict
from dataclasses import dataclass


@dataclass
class Deduped:
    kept: list
    removed: list
    ties: int
    blank_keys: int


def comparable(value):
    """Hashable and sortable; NaN equals NaN and is above every number."""
    if isinstance(value, float) and value != value:
        return (1, 0)
    if isinstance(value, dict):
        return (0, tuple((name, comparable(item)) for name, item in sorted(value.items())))
    if isinstance(value, list | tuple):
        return (0, tuple(map(comparable, value)))
    return (2, 0) if value is None else (0, value)


def normalized(value, how):
    if not isinstance(value, str):
        return value
    value = unicodedata.normalize("NFC", value) if "unicode" in how else value
    value = value.lower() if "case" in how else value
    return " ".join(value.split()) if "space" in how else value


def contents(row, ignore=()):
    return tuple(comparable(value) for name, value in row.items() if name not in ignore)


def is_blank(row, key, normalize=(), blank_values=()):
    blanks = [normalized(value, normalize) for value in blank_values]
    parts = [row[name] for name in key]
    return bool(key) and all(
        part is None or not str(part).strip() or normalized(str(part), normalize) in blanks for part in parts
    )


def identity(row, key=(), ignore=(), normalize=(), blank_keys="keep", blank_values=()):
    if is_blank(row, key, normalize, blank_values):
        return ("blank", () if blank_keys == "merge" else contents(row, ignore))
    names = key or [name for name in row if name not in ignore]
    return ("key", tuple(comparable(normalized(row[name], normalize)) for name in names))


def best_by(indexes, value_of, highest):
    """The indexes with the best value. NULL loses either way."""
    valued = [index for index in indexes if value_of(index) is not None]
    if not valued:
        return indexes
    best = (max if highest else min)(comparable(value_of(index)) for index in valued)
    return [index for index in valued if comparable(value_of(index)) == best]


def runs(indexes, time_of, within):
    """Each row joins the run of the one before it, if that is near enough. A row with no time is alone."""
    found = []
    for index in sorted((index for index in indexes if time_of(index) is not None), key=time_of):
        if found and time_of(index) - time_of(found[-1][-1]) <= within:
            found[-1].append(index)
        else:
            found.append([index])
    return found + [[index] for index in indexes if time_of(index) is None]


def dedupe(rows, *, order_by=(), keep="last", batch_col=None, window=(), within=None, ordered=True, **sameness):
    """`ordered` is False for tables, where ties break by the rows' values rather than by position."""
    last = keep == "last"
    time = None if within is None else order_by[0].removesuffix(":desc")
    sameness["ignore"] = [*sameness.get("ignore", ()), batch_col, None if sameness.get("key") else time]
    groups = defaultdict(list)
    for index, row in enumerate(rows):
        groups[contents({name: row[name] for name in window}) if window else identity(row, **sameness)].append(index)
    groups = list(groups.values())
    if time:
        groups = [run for group in groups for run in runs(group, lambda index: rows[index][time], within)]

    def by_column(indexes, name, highest):
        return best_by(indexes, lambda index: index if name == ":row" else rows[index][name], highest)

    kept, ties = set(), 0
    for group in groups:
        best = group
        for term in order_by:
            best = by_column(best, term.removesuffix(":desc"), last != term.endswith(":desc"))
        if batch_col:
            deliveries = [rows[index][batch_col] for index in group]
            if not window:
                best = best_by(best, lambda index, seen=deliveries: seen.count(rows[index][batch_col]), True)
            winner = rows[by_column(best, batch_col, last)[0]][batch_col]
            kept |= {index for index in group if rows[index][batch_col] == winner}
            continue
        ties += len({contents(rows[index], sameness["ignore"]) for index in best}) > 1
        for name in [":row"] if ordered else rows[0]:
            best = by_column(best, name, last)
        kept.add(best[0])
    blank = {name: sameness.get(name, ()) for name in ("key", "normalize", "blank_values")}
    return Deduped(
        [row for index, row in enumerate(rows) if index in kept],
        [row for index, row in enumerate(rows) if index not in kept],
        ties,
        sum(is_blank(row, **blank) for row in rows),
    )
