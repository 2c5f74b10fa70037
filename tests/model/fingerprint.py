"""The fingerprint's encoding, version 1, written from docs/fingerprint.md. It shares no method with the SQL."""

import math
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from hashlib import md5
from uuid import UUID

from tests.model.dedupe import identity, is_blank, normalized


@dataclass
class Json:
    value: object


def escaped(text, separators=";"):
    return "".join("\\" + letter if letter in "\\" + separators else letter for letter in text)


def decimal_text(number):
    text = format(number, "f")
    return "0" if number == 0 else text.rstrip("0").rstrip(".") if "." in text else text


def float_text(number):
    if not math.isfinite(number):
        return str(Decimal(number))
    if number == int(number) and abs(number) < 2**53:
        return str(int(number))
    shortest = decimal_text(Decimal(repr(number)))
    if len(shortest.lstrip("-").removeprefix("0").replace(".", "")) <= 15:
        return shortest
    fraction, exponent = math.frexp(number)
    return f"{int(fraction * 2**53)}p{exponent - 53}"


def json_entries(value, path=""):
    if isinstance(value, dict):
        text, children = "{}", [("." + escaped(key, ";=.["), item) for key, item in value.items()]
    elif isinstance(value, list):
        text, children = "[]", [(f"[{index}", item) for index, item in enumerate(value)]
    elif isinstance(value, float) and abs(value) >= 2**53:
        text, children = decimal_text(Decimal(repr(value))), []
    else:
        text = "null" if value is None else '"' + escaped(value) if isinstance(value, str) else canonical(value)
        children = []
    return [f"{path}={text};", *(entry for step, item in children for entry in json_entries(item, path + step))]


def canonical(value):
    match value:
        case bool():
            return str(value).lower()
        case str() | int() | UUID():
            return str(value)
        case Decimal():
            return decimal_text(value)
        case float():
            return float_text(value)
        case bytes():
            return value.hex()
        case datetime():
            moment = value.astimezone(UTC) if value.tzinfo else value
            return f"{canonical(moment.date())} {canonical(moment.time())}"
        case date():
            return value.isoformat()
        case time():
            return value.isoformat().rstrip("0") if value.microsecond else value.isoformat()
        case timedelta():
            return f"0mo{value // timedelta(microseconds=1)}us"
        case list():
            return "[" + "".join((r"\N" if item is None else escaped(canonical(item))) + ";" for item in value) + "]"
        case dict():
            return "{" + entries(value) + "}"
        case Json():
            return "".join(sorted(json_entries(value.value)))
    raise TypeError(value)


def entries(row):
    named = sorted((name.strip().casefold(), canonical(value)) for name, value in row.items() if value is not None)
    return "".join(f"{escaped(name, ';=')}={escaped(text)};" for name, text in named)


def message(row, occurrence=1):
    return "v1;" + entries(row) + (f"#{occurrence}" if occurrence > 1 else "")


def digest(row, occurrence=1):
    return md5(message(row, occurrence).encode()).hexdigest()


def fingerprints(rows, *, style="hex", occurrence=False, batch_col=None, **sameness):
    """One for each row, with repeats numbered in the order given."""
    ignore = sameness["ignore"] = [*sameness.get("ignore", ()), batch_col]
    key, normalize = sameness.get("key", ()), sameness.get("normalize", ())
    seen, found = Counter(), []
    for row in rows:
        group = (identity(row, **sameness), row.get(batch_col))
        seen[group] += 1
        number = seen[group] if occurrence else 1
        contents = {name: value for name, value in row.items() if name not in ignore}
        fields = {name: normalized(row[name], normalize, name) for name in key or contents}
        blank = is_blank(row, key, normalize, sameness.get("blank_values", ()))
        if blank:
            fields = {} if sameness.get("blank_keys") == "merge" else contents | fields
        if style == "text":
            parts = [r"\N" if value is None else escaped(canonical(value), "-") for value in fields.values()]
            found.append("-".join(([digest(fields)] if blank else parts) + [str(number)] * occurrence))
        else:
            found.append(digest(fields, number) if style == "hex" else str(UUID(digest(fields, number))))
    return found
