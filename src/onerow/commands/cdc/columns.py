"""Decodes a column of a JSON log whose type is given by --types, or is declared in the log."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import cast as assume

from onerow.backends.base import Engine
from onerow.commands.cdc.changes import first_of
from onerow.commands.cdc.formats.encodings import MEASURED, Encoding, Wire, as_text, decoded, exactly
from onerow.core.errors import InputError
from onerow.io.files.json.inference import decimal_type_for, infer_types
from onerow.io.types.conversion import parse_types
from onerow.sqlgen.trees import Expr, sql

_UNIT = re.compile(r"(timestamptz|timestamp|time)_(ms|us|ns)")
# Year 9999 in each unit. A count below 10^13 would, in microseconds, be within the first months of 1970.
_LARGEST: dict[Wire | None, int] = {"ms": 10**13, None: 26 * 10**13, "us": 26 * 10**16, "ns": 2**63}


def stated_encoding(name: str, wanted: str) -> Encoding:
    """One entry of --types, where a time may also have the unit that it is counted in: timestamp_us."""
    unit = _UNIT.fullmatch(wanted)
    native = parse_types({name: unit[1] if unit else wanted})[name]
    if wanted == "timestamp_ns":
        return Encoding("TIMESTAMP_NS", "ns")
    return Encoding(native, assume(Wire, unit[2]) if unit else "plain")


@dataclass(frozen=True)
class Cells:
    """One column of the parsed events, as JSON text."""

    engine: Engine
    rows: Expr
    cell: Expr
    name: str
    label: str

    def read(self, declared: Mapping[Encoding, Expr], stated: Encoding | None, *, connect: bool) -> tuple[str, Expr]:
        """The column's type and value. `declared` gives each encoding in the log, and which events use it."""
        natives = {encoding.native for encoding in declared}
        if stated and natives <= {"BIGINT", "VARCHAR"}:  # the log's type says nothing of the meaning
            return stated.native, decoded(self.cell, self._completed(stated, connect))
        if len(natives | ({stated.native} if stated else set())) == 1 and MEASURED not in natives:
            return natives.pop(), self._per_event(decoded, declared)
        text = self._per_event(as_text, declared)
        native = stated.native if stated else self._common(natives, text)
        return native, exactly(text, native)

    def _per_event(self, read: Callable[[Expr, Encoding], Expr], declared: Mapping[Encoding, Expr]) -> Expr:
        *others, last = declared
        return first_of([(declared[other], read(self.cell, other)) for other in others], read(self.cell, last))

    def _common(self, natives: set[str], text: Expr) -> str:
        """A type for values that were declared with several, or with no precision."""
        if not all(native.startswith(("BIGINT", "DECIMAL", "DOUBLE")) for native in natives):
            return "TIMESTAMP" if natives == {"DATE", "TIMESTAMP"} else "VARCHAR"
        if "DOUBLE" in natives and infer_types(self.engine, self.rows, [text]) == ["DOUBLE"]:
            return "DOUBLE"
        return decimal_type_for(self.engine, self.rows, text) or "VARCHAR"

    def _completed(self, stated: Encoding, connect: bool) -> Encoding:
        """A stated type, with the form that this log's values take."""
        native = stated.native
        if native == "JSON":
            return replace(stated, wire="plain" if self._any("""NOT starts_with($cell, '"')""") else "quoted")
        if stated.wire != "plain" or not connect:
            return stated
        if native.startswith("DECIMAL"):
            if self._any("starts_with($cell, '{')"):
                return replace(stated, wire="scaled")
            is_base64 = """NOT regexp_full_match($cell, '"?-?[0-9]+([.][0-9]+([eE][-+]?[0-9]+)?)?"?')
                           AND regexp_full_match($cell, '"([A-Za-z0-9+/=]{4})+"')"""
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
        (largest,) = self.engine.one(sql(template, cell=self.cell, rows=self.rows))
        if unit := next((unit for unit, most in _LARGEST.items() if (largest or 0) < most), None):
            return unit
        raise InputError(
            f"{self.label}: {self.name} {largest} could count milliseconds or microseconds. "
            f"Pass --types '{self.name}=timestamp_ms' or '{self.name}=timestamp_us'."
        )

    def _any(self, test: str) -> bool:
        template = f"SELECT 1 FROM $rows AS r WHERE $cell IS NOT NULL AND {test} LIMIT 1"
        return bool(self.engine.fetch(sql(template, rows=self.rows, cell=self.cell)))
