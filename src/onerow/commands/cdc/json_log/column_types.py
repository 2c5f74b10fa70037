"""The type of each column of a JSON log: from --types, else as the log declares it, else from its values."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast as assume

from onerow.backends.base import Engine
from onerow.backends.duckdb.dialect import kind_of
from onerow.commands.cdc.changes import DELETE, PUT, operation_is
from onerow.commands.cdc.formats.encodings import MEASURED, Encoding, Wire, as_text, decoded, exactly
from onerow.commands.cdc.formats.envelope import Envelope
from onerow.commands.cdc.json_log.parser import Field
from onerow.core.errors import InputError
from onerow.io.files.json.inference import decimal_type_for, infer_types, typed_value
from onerow.io.types.conversion import parse_types
from onerow.rules.relations import any_row, first_of
from onerow.rules.rounding import too_fine
from onerow.sqlgen.schema import Column, folded
from onerow.sqlgen.trees import Expr, any_of, call, column, sql

_UNIT = re.compile(r"(timestamptz|timestamp|time)_(ms|us|ns)")
# Year 9999 in each unit. A count below 10^13 would, in microseconds, be within the first months of 1970.
_LARGEST: dict[Wire | None, int] = {"ms": 10**13, None: 26 * 10**13, "us": 26 * 10**16, "ns": 2**63}


def typed(cell: Expr) -> Expr:
    """The column that holds a cell's value in its type."""
    return column(f"typed_{cell.name}")


class ColumnTypes:
    """`values` and `old_values` define the `typed` column of each cell. An old value may refer to the new one."""

    def __init__(self, engine: Engine, rows: Expr, envelope: Envelope, label: str) -> None:
        self._engine, self._rows, self._envelope, self._label = engine, rows, envelope, label
        self.columns: list[Column] = []
        self.values: dict[str, Expr] = {}
        self.old_values: dict[str, Expr] = {}
        self.misfits: list[tuple[Expr, Expr]] = []  # when a cell does not fit its type, and the reason to give
        self.broken: list[str] = []  # the declarations of types that cannot be read

    def add(self, fields: Sequence[Field], types: Mapping[str, str]) -> None:
        declared = self._declared()
        stated = {folded(name): _stated_encoding(name, wanted) for name, wanted in types.items()}
        untyped = [field for field in fields if field.name not in declared and folded(field.name) not in stated]
        natives = infer_types(self._engine, self._rows, [field.cell for field in untyped], otherwise="VARCHAR")
        inferred = dict(zip(untyped, natives, strict=True))
        for field in fields:
            cell, old, wanted = field.cell, field.old_cell, stated.get(folded(field.name))
            if native := inferred.get(field):  # the old keys had no part in the inference, so they may not fit
                value, old_value = typed_value(cell, native), decoded(old, Encoding(native))
            else:
                native, decode = self._decoder(field, declared.get(field.name, {}), wanted)
                value, old_value = decode(cell), decode(old)
                self.misfits += _misfits(field.name, cell, native, may_round=bool(wanted))
            self.columns.append(
                Column(field.name, kind_of(native), native, literal=bool(wanted) and native == "VARCHAR")
            )
            self.values[typed(cell).name] = value
            if field.is_key:
                is_same = sql("$old IS NOT DISTINCT FROM $cell", old=old, cell=cell)
                self.old_values[typed(old).name] = first_of([(is_same, typed(cell))], old_value)
                self.misfits += _misfits(field.name, old, native, may_round=bool(wanted))

    def _declared(self) -> dict[str, dict[Encoding, Expr]]:
        """For each column, the encodings that the log declares, and which events use each."""
        template = "SELECT types FROM $rows WHERE types IS NOT NULL AND $has_row GROUP BY 1 ORDER BY 1"
        users: dict[str, dict[Encoding, list[Expr]]] = defaultdict(lambda: defaultdict(list))
        for (types,) in self._engine.fetch(sql(template, rows=self._rows, has_row=operation_is(PUT, DELETE))):
            try:
                encodings = self._envelope.encodings(json.loads(types))
            except (LookupError, TypeError, ValueError, AttributeError):
                self.broken.append(types)
                continue
            for name, encoding in encodings.items():
                users[name][encoding].append(sql("types = $types", types=types))
        return {name: {form: any_of(tests) for form, tests in each.items()} for name, each in users.items()}

    def _decoder(
        self, field: Field, declared: Mapping[Encoding, Expr], stated: Encoding | None
    ) -> tuple[str, Callable[[Expr], Expr]]:
        """A column's type, and how a cell becomes a value of that type."""

        def per_event(read: Callable[[Expr, Encoding], Expr], cell: Expr) -> Expr:
            *others, last = declared
            return first_of([(declared[other], read(cell, other)) for other in others], read(cell, last))

        natives = {encoding.native for encoding in declared}
        if stated and natives <= {"BIGINT", "VARCHAR"}:  # the log's type says nothing of the meaning
            encoding = self._with_wire_form(field, stated)
            return stated.native, lambda cell: decoded(cell, encoding)
        if len(natives | ({stated.native} if stated else set())) == 1 and MEASURED not in natives:
            return natives.pop(), lambda cell: per_event(decoded, cell)
        native = stated.native if stated else self._common_type(natives, per_event(as_text, field.cell))
        return native, lambda cell: exactly(per_event(as_text, cell), native)

    def _common_type(self, natives: set[str], text: Expr) -> str:
        """A type for values that were declared with several, or with no precision."""
        if not all(native.startswith(("BIGINT", "DECIMAL", "DOUBLE")) for native in natives):
            return "TIMESTAMP" if natives == {"DATE", "TIMESTAMP"} else "VARCHAR"
        if "DOUBLE" in natives and infer_types(self._engine, self._rows, [text]) == ["DOUBLE"]:
            return "DOUBLE"
        return decimal_type_for(self._engine, self._rows, text) or "VARCHAR"

    def _with_wire_form(self, field: Field, stated: Encoding) -> Encoding:
        """A type from --types, with the form that this log's values take."""

        def some_cell(test: str) -> bool:
            return bool(self._engine.fetch(any_row(self._rows, sql(test, cell=field.cell))))

        native = stated.native
        if native == "JSON":
            return replace(stated, wire="plain" if some_cell("""NOT starts_with($cell, '"')""") else "quoted")
        if stated.wire != "plain" or not self._envelope.connect_encoded:
            return stated
        if native.startswith("DECIMAL"):
            if some_cell("starts_with($cell, '{')"):
                return replace(stated, wire="scaled")
            is_base64 = """NOT regexp_full_match($cell, '"?-?[0-9]+([.][0-9]+([eE][-+]?[0-9]+)?)?"?')
                           AND regexp_full_match($cell, '"([A-Za-z0-9+/=]{4})+"')"""
            scale = int(native.rstrip(")").rpartition(",")[2])
            return Encoding(native, "unscaled", scale) if some_cell(is_base64) else stated
        if native.startswith("TIMESTAMP"):
            return replace(stated, wire=self._time_unit(field))
        wires: dict[str, Wire] = {"DATE": "days", "TIME": "us"}
        return replace(stated, wire=wires.get(native, "plain"))

    def _time_unit(self, field: Field) -> Wire:
        template = "SELECT max(abs(TRY_CAST($cell AS INT128))) FILTER (strlen($cell) < 19 OR $cell < '9') FROM $rows"
        (largest,) = self._engine.one(sql(template, cell=field.cell, rows=self._rows))
        if unit := next((unit for unit, most in _LARGEST.items() if (largest or 0) < most), None):
            return unit
        raise InputError(
            f"{self._label}: {field.name} {largest} could count milliseconds or microseconds. "
            f"Pass --types '{field.name}=timestamp_ms' or '{field.name}=timestamp_us'."
        )


def _stated_encoding(name: str, wanted: str) -> Encoding:
    """One entry of --types, where a time may also have the unit that it is counted in: timestamp_us."""
    if wanted == "timestamp_ns":
        return Encoding("TIMESTAMP_NS", "ns")
    unit = _UNIT.fullmatch(wanted)
    native = parse_types({name: unit[1] if unit else wanted})[name]
    return Encoding(native, assume(Wire, unit[2]) if unit else "plain")


def _misfits(name: str, cell: Expr, native: str, *, may_round: bool) -> Iterator[tuple[Expr, Expr]]:
    def reason(hint: str) -> Expr:
        return call("concat", f"{name} ", call("left", cell, 60), f" {hint}")

    is_lost = sql("$cell IS NOT NULL AND $value IS NULL", cell=cell, value=typed(cell))
    yield is_lost, reason(f"does not fit {native}; --types can give the column another type")
    if native.startswith("TIME") and not may_round:
        is_cut = call("regexp_full_match", cell, too_fine(native))
        yield is_cut, reason(f"is finer than {native}; --types can make the column text, or ask for the rounding")
