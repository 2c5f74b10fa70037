"""Gives the parsed events of a JSON log their types, and finds the events that cannot be applied."""

import json
from collections import defaultdict
from collections.abc import Iterator

from onerow.backends.base import Engine
from onerow.backends.duckdb.dialect import kind_of
from onerow.commands.cdc.changes import (
    DELETE,
    FAULT,
    OPERATION,
    PUT,
    SKIP,
    Request,
    first_of,
    has,
    is_change,
    position_names,
)
from onerow.commands.cdc.columns import Cells, stated_encoding
from onerow.commands.cdc.formats.encodings import Encoding, decoded
from onerow.commands.cdc.formats.envelope import Envelope
from onerow.commands.cdc.parsing import FLAGS, Parsed
from onerow.core.errors import InputError, listed
from onerow.io.files.json.inference import infer_types, typed_value
from onerow.rules.rounding import too_fine
from onerow.rules.timeline import TIME
from onerow.sqlgen.schema import Column, Kind, Schema, folded
from onerow.sqlgen.trees import Expr, Part, alias, all_of, any_of, call, cast, column, sql

_BROKEN_TYPES = "the types that the event declares cannot be read"


class Typing:
    def __init__(self, engine: Engine, parsed: Parsed, envelope: Envelope, request: Request, label: str) -> None:
        self._engine, self._parsed, self._envelope = engine, parsed, envelope
        self._request, self._label = request, label
        self._broken_types: list[str] = []
        self._cells: dict[str, Expr] = {}
        self._olds: dict[str, Expr] = {}
        self._misfits: list[tuple[Expr, Part]] = []
        self.table, self.other_tables = self._tables()
        self.schema = self._schema()

    def typed(self) -> Expr:
        """The parsed rows with a `typed_` value for each cell, `moved` and FAULT."""
        parsed, cells, olds = self._parsed, self._cells, self._olds
        differs = any_of(
            sql("$old IS DISTINCT FROM $new", old=parsed.part("typed_old", name), new=parsed.part("typed_cell", name))
            for name in parsed.key
        )
        had_key = any_of(sql("$old IS NOT NULL", old=parsed.part("old", name)) for name in parsed.key)
        positions = position_names(len(self._envelope.position))
        kept = [*map(column, ["file", "opens", *FLAGS, OPERATION, TIME, *cells, *olds, *positions])]
        fault = cast(first_of([*self._faults(), *self._misfits]), "VARCHAR")
        return sql(
            "SELECT $kept, $moved AS moved, $fault FROM (SELECT *, $olds FROM (SELECT *, "
            "$cells FROM $rows AS r) AS r) AS r",
            kept=kept + [parsed.part("gives", name) for name in parsed.names],
            moved=all_of([has(OPERATION, PUT), differs, had_key]),
            fault=alias(fault, FAULT),
            cells=[*map(alias, cells.values(), cells)],
            olds=[*map(alias, olds.values(), olds)],
            rows=parsed.rows,
        )

    def _tables(self) -> tuple[str | None, list[str]]:
        template = "SELECT origin, bool_or($is_change) FROM $rows WHERE origin <> '' GROUP BY 1 ORDER BY 1"
        tables = self._engine.fetch(sql(template, is_change=is_change(), rows=self._parsed.rows))
        changed = [name for name, has_changes in tables if has_changes]
        if len(changed) > 1:
            raise InputError(
                f"{self._label}: holds changes of several tables: {listed(changed)}. Pick one with --table."
            )
        return next(iter(changed), None), [name for name, has_changes in tables if not has_changes]

    def _declared(self) -> dict[str, dict[Encoding, Expr]]:
        """For each column, the encodings that the log declares, and which events use each."""
        template = "SELECT types FROM $rows WHERE types IS NOT NULL AND $has_row GROUP BY 1 ORDER BY 1"
        has_row = has(OPERATION, PUT, DELETE)
        known = [types for (types,) in self._engine.fetch(sql(template, rows=self._parsed.rows, has_row=has_row))]
        users: dict[str, dict[Encoding, list[Expr]]] = defaultdict(lambda: defaultdict(list))
        for types in known:
            try:
                encodings = self._envelope.encodings(json.loads(types))
            except (LookupError, TypeError, ValueError, AttributeError):
                self._broken_types.append(types)
                continue
            for name, encoding in encodings.items():
                users[name][encoding].append(sql("types = $types", types=types))
        return {name: {form: any_of(tests) for form, tests in each.items()} for name, each in users.items()}

    def _schema(self) -> Schema:
        parsed, declared, columns = self._parsed, self._declared(), []
        stated = {folded(name): stated_encoding(name, wanted) for name, wanted in self._request.types.items()}
        untyped = [name for name in parsed.names if name not in declared and folded(name) not in stated]
        values = [parsed.part("cell", name) for name in untyped]
        natives = infer_types(self._engine, parsed.rows, values, otherwise="VARCHAR")
        inferred = dict(zip(untyped, natives, strict=True))
        for name in parsed.names:
            cell, wanted = parsed.part("cell", name), stated.get(folded(name))
            if name in inferred:
                native, value = inferred[name], typed_value(cell, inferred[name])
            else:
                cells = Cells(self._engine, parsed.rows, cell, name, self._label)
                native, value = cells.read(declared.get(name, {}), wanted, connect=self._envelope.connect_encoded)
            columns.append(Column(name, kind_of(native), native, literal=bool(wanted) and native == "VARCHAR"))
            self._cells[f"typed_{cell.name}"] = value
            if name in parsed.key:
                old = parsed.part("old", name)
                if name in inferred:  # the old keys had no part in the inference, so they may not fit
                    of_old = decoded(old, Encoding(native))
                else:
                    of_old = value.transform(lambda part: old.copy() if part == cell else part)  # noqa: B023
                is_same = sql("$old IS NOT DISTINCT FROM $cell", old=old, cell=cell)
                self._olds[f"typed_{old.name}"] = first_of([(is_same, parsed.part("typed_cell", name))], of_old)
            for text in [cell, old] if name in parsed.key else [cell]:
                lost = sql("$text IS NOT NULL AND $value IS NULL", text=text, value=column(f"typed_{text.name}"))
                hint = f" does not fit {native}; --types can give the column another type"
                self._misfits.append((lost, call("concat", f"{name} ", call("left", text, 60), hint)))
                if not wanted and native.startswith("TIME"):
                    is_cut = call("regexp_full_match", text, too_fine(native))
                    hint = f" is finer than {native}; --types can make the column text, or ask for the rounding"
                    self._misfits.append((is_cut, call("concat", f"{name} ", call("left", text, 60), hint)))
        if not parsed.names:  # no event has a row, as when there is only a truncate
            columns = [Column(name, Kind.TEXT, "VARCHAR") for name in Schema([], "").split(self._request.key)]
        return Schema(columns, self._label)

    def _faults(self) -> Iterator[tuple[Expr, Part]]:
        parsed, format, has_row = self._parsed, self._request.format, has(OPERATION, PUT, DELETE)
        yield sql("NOT is_json"), "not valid JSON in UTF-8"
        is_unknown = sql("$operation IS NULL", operation=column(OPERATION))
        yield all_of([is_unknown, sql("code IS NULL")]), f"not an event of the format {format}"
        yield is_unknown, sql("$format || ' has no operation ''' || left(code, 60) || ''''", format=format)
        yield has(OPERATION, SKIP), None
        yield sql("$has_row AND NOT has_cells", has_row=has_row), "the event holds no row"
        yield sql("names_twice"), "the event names a column twice"
        if self._broken_types:
            yield sql("$has_row AND types IN ($broken)", has_row=has_row, broken=self._broken_types), _BROKEN_TYPES
        if self._request.history:
            reason = f"the event has no time, which --history needs. {self._envelope.time_hint}"
            yield sql("$time IS NULL", time=column(TIME)), reason
        for name in parsed.key:
            lacks = sql("$has_row AND NOT $gives", has_row=has_row, gives=parsed.part("gives", name))
            yield lacks, f"the event lacks {name}, which is in the key"
        if parsed.key or not parsed.names:
            nulls = [sql("$cell IS NULL", cell=parsed.part("cell", name)) for name in parsed.key]
            yield all_of([has_row, *nulls]), "the event's key is NULL"
