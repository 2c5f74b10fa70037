"""The type of each column of a JSON log: what --types says, else what the log declares, else what its values show."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from typing import cast as assume

from onerow.backends.base import Engine
from onerow.commands.cdc.changes import first_of
from onerow.commands.cdc.formats.encodings import (
    MEASURED,
    MOST_DIGITS,
    Encoding,
    Wire,
    as_text,
    decoded,
    exactly,
    fraction_digits,
)
from onerow.core.errors import InputError
from onerow.io.types.conversion import parse_types
from onerow.sqlgen import json_numbers
from onerow.sqlgen.trees import Expr, cast, sql

_UNIT = re.compile(r"(timestamptz|timestamp|time)_(ms|us|ns)")
# Year 9999 in each unit. A count below 10^13 would, in microseconds, be within the first months of 1970.
_LARGEST: dict[Wire | None, int] = {"ms": 10**13, None: 26 * 10**13, "us": 26 * 10**16, "ns": 2**63}
# For an inferred type, the cells that could have led to another, besides those that do not convert.
_SURPRISES = {
    "VARCHAR": """NOT starts_with($cell, '"')""",
    "BOOLEAN": "$cell NOT IN ('true', 'false')",
    "BIGINT": "contains($cell, '.') OR contains($cell, 'e')",
    "DOUBLE": "$cell NOT BETWEEN '-' AND ':' OR NOT $is_float",
    "JSON": "FALSE",
}


def stated_encoding(name: str, wanted: str) -> Encoding:
    """One entry of --types, where a time may also have the unit that it is counted in: timestamp_us."""
    unit = _UNIT.fullmatch(wanted)
    native = parse_types({name: unit[1] if unit else wanted})[name]
    if wanted == "timestamp_ns":
        return Encoding("TIMESTAMP_NS", "ns")
    return Encoding(native, assume(Wire, unit[2]) if unit else "plain")


def _is_float(number: Expr) -> Expr:
    """Whether a float keeps it. A long whole number does not count, since it may be an id."""
    template = """CASE WHEN $n IS NULL OR strlen($n) <= 15 THEN TRUE
                       WHEN CAST(TRY_CAST($n AS DOUBLE) AS TEXT) = $n THEN TRUE
                       ELSE (contains($n, '.') OR contains(lower($n), 'e')) AND $fits END"""
    return sql(template, n=number, fits=json_numbers.fits_a_float(number))


@dataclass(frozen=True)
class Reading:
    native: str
    value: Expr
    surprise: Expr | None  # whether another cell could have led to another reading. None if no test of one cell tells
    quickly: Expr | None  # a cheaper value, which is right only for cells that are no surprise


@dataclass
class Cells:
    """One column of a held relation, as JSON text."""

    engine: Engine
    rows: Expr
    cell: Expr
    name: str
    label: str
    _all_had_a_say: bool = field(init=False, default=False)

    def read(self, declared: Mapping[Encoding, Expr], stated: Encoding | None, *, connect: bool) -> Reading:
        """`declared` gives each encoding in the log, and which events use it."""
        native, value = self._typed(declared, stated, connect)
        is_inferred = not (declared or stated)
        surprise = None if self._all_had_a_say else sql("FALSE")
        if is_inferred and (test := _SURPRISES.get(native)):
            surprise = sql(test, cell=self.cell, is_float=_is_float(self.cell))
        is_bare = is_inferred and native in ("BIGINT", "DOUBLE", "BOOLEAN")
        return Reading(native, value, surprise, cast(self.cell, native, or_null=True) if is_bare else None)

    def _typed(self, declared: Mapping[Encoding, Expr], stated: Encoding | None, connect: bool) -> tuple[str, Expr]:
        if not declared:
            encoding = self._completed(stated, connect) if stated else Encoding(self._inferred())
            return encoding.native, decoded(self.cell, encoding)
        natives = {encoding.native for encoding in declared}
        if stated and natives <= {"BIGINT", "VARCHAR"}:  # the log's type says nothing of the meaning
            return self._typed({}, stated, connect)
        if len(natives | ({stated.native} if stated else set())) == 1 and MEASURED not in natives:
            return natives.pop(), self._each({found: decoded(self.cell, found) for found in declared}, declared)
        text = self._each({found: as_text(self.cell, found) for found in declared}, declared)
        native = stated.native if stated else self._common(natives, text)
        return native, exactly(text, native)

    def _each(self, values: Mapping[Encoding, Expr], users: Mapping[Encoding, Expr]) -> Expr:
        *others, last = values
        return first_of([(users[found], values[found]) for found in others], values[last])

    def _common(self, natives: set[str], text: Expr) -> str:
        if all(native.startswith(("BIGINT", "DECIMAL", "DOUBLE")) for native in natives):
            return self._number_type(text, floats="DOUBLE" in natives)
        return "TIMESTAMP" if natives == {"DATE", "TIMESTAMP"} else "VARCHAR"

    @cached_property
    def _range(self) -> tuple[str, str]:
        """The least and the greatest first character, which tell JSON's kinds apart."""
        ends = self._measure(sql("SELECT min($cell), max($cell) FROM $rows AS r", cell=self.cell, rows=self.rows))
        return (ends[0] or "")[:1], (ends[1] or "")[:1]

    def _inferred(self) -> str:
        low, high = self._range
        if high in ("", '"') or (low == '"' and high <= "9"):
            return "VARCHAR"
        if low >= "f" and high <= "t":
            return "BOOLEAN"
        if high > "9":
            return "JSON"
        template = (
            """SELECT max(strlen($cell)), bool_or(contains($cell, '.') OR contains($cell, 'e')) FROM $rows AS r"""
        )
        longest, fractions = self._measure(sql(template, cell=self.cell, rows=self.rows))
        if longest <= (15 if fractions else 18):
            return "DOUBLE" if fractions else "BIGINT"
        if not fractions and not self._any(sql("TRY_CAST($cell AS BIGINT) IS NULL", cell=self.cell)):
            return "BIGINT"
        return self._number_type(self.cell, floats=fractions)

    def _number_type(self, text: Expr, *, floats: bool) -> str:
        """A type that holds every digit, which is text if no number's does."""
        template = """SELECT max(length(ltrim(split_part(n, '.', 1), '-0'))), max($fraction),
                             bool_and($is_float), bool_and(isfinite(TRY_CAST(n AS DOUBLE))),
                             max(abs(TRY_CAST(n AS DOUBLE)))
                      FROM (SELECT $text AS n FROM $rows AS r) AS numbers WHERE n IS NOT NULL"""
        query = sql(
            template, fraction=fraction_digits(sql("n")), is_float=_is_float(sql("n")), text=text, rows=self.rows
        )
        whole, scale, are_floats, finite, largest = self._measure(query)
        if floats and are_floats:
            return "DOUBLE"
        scale = max(scale or 0, 0)
        room = MOST_DIGITS - scale
        fits = finite is not False and (whole or 0) <= room and (largest or 0) <= 10.0**room
        return f"DECIMAL({MOST_DIGITS},{scale})" if fits else "VARCHAR"

    def _completed(self, stated: Encoding, connect: bool) -> Encoding:
        """A stated type, with the form that this log's values take."""
        native = stated.native
        if native == "JSON":
            return replace(stated, wire="quoted" if self._range[1] == '"' else "plain")
        if stated.wire != "plain" or not connect:
            return stated
        if native.startswith("DECIMAL"):
            if self._range[1] == "{":
                return replace(stated, wire="scaled")
            is_base64 = sql("""NOT regexp_full_match($cell, '"?-?[0-9]+([.][0-9]+([eE][-+]?[0-9]+)?)?"?')
                               AND regexp_full_match($cell, '"([A-Za-z0-9+/=]{4})+"')""", cell=self.cell)  # fmt: skip
            scale = int(native.rstrip(")").rpartition(",")[2])
            return Encoding(native, "unscaled", scale) if self._any(is_base64) else stated
        wires: dict[str, Wire] = {"DATE": "days", "TIME": "us"}
        if native.startswith("TIMESTAMP"):
            return replace(stated, wire=self._unit())
        return replace(stated, wire=wires.get(native, "plain"))

    def _unit(self) -> Wire:
        template = (
            "SELECT max(abs(TRY_CAST($cell AS INT128))) FILTER (strlen($cell) < 19 OR $cell < '9') FROM $rows AS r"
        )
        (largest,) = self._measure(sql(template, cell=self.cell, rows=self.rows))
        if unit := next((unit for unit, most in _LARGEST.items() if (largest or 0) < most), None):
            return unit
        raise InputError(
            f"{self.label}: {self.name} {largest} could count milliseconds or microseconds. "
            f"Pass --types '{self.name}=timestamp_ms' or '{self.name}=timestamp_us'."
        )

    def _any(self, condition: Expr) -> bool:
        template = "SELECT EXISTS (SELECT 1 FROM $rows AS r WHERE $cell IS NOT NULL AND $condition LIMIT 1)"
        return bool(self._measure(sql(template, rows=self.rows, cell=self.cell, condition=condition))[0])

    def _measure(self, query: Expr) -> tuple[Any, ...]:
        self._all_had_a_say = True
        return self.engine.one(query)
