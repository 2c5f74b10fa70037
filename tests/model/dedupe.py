"""The rules of identity and order."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from email.utils import parseaddr
from itertools import combinations


@dataclass
class Deduped:
    kept: list
    removed: list
    ties: int
    blank_keys: int
    survivors: list  # for each input row, the kept row of its group, merged


def comparable(value):
    """Hashable and sortable; NaN equals NaN and is above every number."""
    if isinstance(value, float) and value != value:
        return (1, 0)
    if isinstance(value, dict):
        return (0, tuple((name, comparable(item)) for name, item in sorted(value.items())))
    if isinstance(value, list | tuple):
        return (0, tuple(map(comparable, value)))
    return (2, 0) if value is None else (0, value)


def normalized(value, how, name):
    if not isinstance(value, str):
        return value
    how = [word.removeprefix(f"{name}=") for word in how]
    if "email" in how:
        value = parseaddr(value)[1].lower() if "@" in value else ""
    if "digits" in how:
        value = re.sub("[^0-9]", "", value)
    value = unicodedata.normalize("NFC", value) if "unicode" in how else value
    value = value.lower() if "case" in how else value
    return " ".join(value.split()) if "space" in how else value


def contents(row, ignore=()):
    return tuple(comparable(value) for name, value in row.items() if name not in ignore)


def is_blank(row, key, normalize=(), blank_values=(), parts=all):
    """With `parts=any`, one blank part is enough."""

    def has_no_value(name):
        text = normalized("" if row[name] is None else str(row[name]), normalize, name)
        return not text.strip() or text in [normalized(value, normalize, name) for value in blank_values]

    return bool(key) and parts(map(has_no_value, key))


def key_of(row, names, normalize):
    return tuple(comparable(normalized(row[name], normalize, name)) for name in names)


def identity(row, key=(), ignore=(), normalize=(), blank_keys="keep", blank_values=(), parts=all):
    if is_blank(row, key, normalize, blank_values, parts):
        return ("blank", () if blank_keys == "merge" else contents(row, ignore))
    return ("key", key_of(row, key or [name for name in row if name not in ignore], normalize))


def entities(rows, or_key, **sameness):
    """Each row's identity, where rows that share any key take that of the first among them."""
    links = [{"parts": any}, *({"key": names.split(","), "parts": any} for names in or_key)]
    values = [
        {
            (number, value)
            for number, link in enumerate(links)
            if (value := identity(row, **sameness | link))[0] == "key"
        }
        for row in rows
    ]
    found = [("key", index) if own else identity(rows[index], **sameness) for index, own in enumerate(values)]
    for one, other in combinations(range(len(rows)), 2):
        if values[one] & values[other]:
            found = [found[one] if label == found[other] else label for label in found]
    return found


def merged(survivor, newest_first, fill, combine, has_value):
    row = dict(survivor)
    for name in fill:
        row[name] = next((other[name] for other in [survivor, *newest_first] if has_value(other, name)), row[name])
    for name, function in (word.split("=") for word in combine):
        if values := [other[name] for other in newest_first if has_value(other, name)]:
            row[name] = {"sum": sum, "min": min, "max": max}[function](values)
    return row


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


def dedupe(
    rows, *, order_by=(), keep="last", batch_col=None, window=(), within=None, ordered=True,
    or_key=(), fill=(), combine=(), **sameness,
):  # fmt: skip
    """`ordered` is False for tables, where ties break by the rows' values rather than by position."""
    last = keep == "last"
    time = None if within is None else order_by[0].removesuffix(":desc")
    sameness["ignore"] = [*sameness.get("ignore", ()), batch_col, None if sameness.get("key") else time]
    sameness["parts"] = any if time and sameness.get("blank_keys") != "merge" else all
    identities = entities(rows, or_key, **sameness) if or_key else [identity(row, **sameness) for row in rows]
    groups = defaultdict(list)
    for index, row in enumerate(rows):
        groups[contents({name: row[name] for name in window}) if window else identities[index]].append(index)
    groups = list(groups.values())
    if time:
        groups = [run for group in groups for run in runs(group, lambda index: rows[index][time], within)]

    def by_column(indexes, name, highest):
        return best_by(indexes, lambda index: index if name == ":row" else rows[index][name], highest)

    def newest_first(group):
        group = list(group)
        while group:
            best = group
            for name in [*order_by, *([":row"] if ordered else rows[0])]:
                best = by_column(best, name, True)
            group.remove(best[0])
            yield rows[best[0]]

    def has_value(row, name):
        return not is_blank(row, [name], sameness.get("normalize", ()), sameness.get("blank_values", ()))

    kept, ties, survivors = set(), 0, list(rows)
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
        if fill or combine:
            survivors[best[0]] = merged(rows[best[0]], [*newest_first(group)], fill, combine, has_value)
        for index in group:
            survivors[index] = survivors[best[0]]
    return Deduped(
        [row for index, row in enumerate(survivors) if index in kept],
        [row for index, row in enumerate(rows) if index not in kept],
        ties,
        sum(kind == "blank" for kind, _ in identities),
        survivors,
    )
