"""Parses a JSON log into events. Their metadata is typed here, and their values stay JSON text (cells)."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot import exp

from onerow.commands.cdc.changes import DELETE, OPERATION, PUT, SKIP, operation_is, operation_of, position_names
from onerow.commands.cdc.formats.envelope import FAULT, Envelope
from onerow.commands.cdc.request import Request
from onerow.io.files.json import numbers
from onerow.io.files.json.records import JsonRecords
from onerow.io.files.json.shape import pointer
from onerow.io.sources import LARGE_BYTES
from onerow.rules.relations import first_of, select, with_columns
from onerow.rules.timeline import TIME
from onerow.sqlgen import statements
from onerow.sqlgen.schema import Column, Kind, Schema, require_usable_names
from onerow.sqlgen.trees import Expr, all_of, any_of, array, call, cast, column, sql, struct, total

_SAMPLE = 500
FLAGS = ("is_snapshot", "is_incremental", "is_new", "is_partial")


@dataclass(frozen=True)
class Field:
    """One of the log's columns. The parsed events have it under numbered names, which cannot clash with their own."""

    name: str
    index: int
    is_key: bool

    @property
    def cell(self) -> Expr:
        return column(f"cell_{self.index}")

    @property
    def old_cell(self) -> Expr:
        """Of a part of the key: its value before the event."""
        return column(f"old_{self.index}")

    @property
    def is_given(self) -> Expr:
        return column(f"gives_{self.index}")


class Parser:
    def __init__(self, files: JsonRecords, envelope: Envelope, request: Request) -> None:
        self._files, self._envelope, self._request = files, envelope, request
        self._positions = position_names(len(envelope.position))
        self._marks_numbers = True
        if files.size >= LARGE_BYTES:
            from onerow.commands.cdc.json_log.long_numbers import may_hold_long_numbers

            self._marks_numbers = may_hold_long_numbers(files.paths)

    def parse(self, head: Expr) -> tuple[exp.Table, list[Field]]:
        """The records in `head` name the columns. If later ones name more, the log is parsed again."""
        engine, events = self._files.session.local, self._events(self._files.records())
        template = "SELECT json_keys(cells) FROM $events AS e WHERE $has_row LIMIT $few"
        shapes = engine.fetch(sql(template, events=self._events(head), has_row=operation_is(PUT, DELETE), few=_SAMPLE))
        names: list[str] = []
        while True:
            names = list(dict.fromkeys([*names, *(name for (shape,) in shapes for name in shape or ())]))
            fields = self._fields(names)
            rows = engine.materialize(self._cells(events, names, fields), "events")
            more = "SELECT unknown FROM $rows WHERE unknown IS NOT NULL GROUP BY 1 ORDER BY min(rowid)"
            if not (shapes := engine.fetch(sql(more, rows=rows))):
                return rows, fields
            engine.execute(statements.drop(rows))

    def _fields(self, names: list[str]) -> list[Field]:
        """Those of a row's names that the target stores."""
        own = [name for name in names if not self._envelope.metadata(name)]
        require_usable_names(own, self._files.label)
        schema = self._request.stored_columns(Schema((Column(name, Kind.JSON, "JSON") for name in own), ""))
        key = [schema.get(name) for name in schema.split(self._request.key)]
        return [Field(col.name, names.index(col.name), col in key) for col in schema]

    def _events(self, records: Expr) -> Expr:
        """One row for each event, with its new values as `cells` and its old ones as `old`."""
        envelope, record = self._envelope, column("json")
        rows = sql(
            """SELECT *, $parsed AS m, 1 AS i
               FROM (SELECT $text AS json, file_index AS file, $fault AS refusal FROM $records AS r) AS r""",
            fault=sql("CASE WHEN starts_with(json, $mark) THEN json END", mark=f'{{"{FAULT}"'),
            parsed=call("json_transform", record, json.dumps(envelope.structure)),
            text=numbers.marked(record) if self._marks_numbers else cast(record, "TEXT"),
            records=records,
        )
        if envelope.items is not None:
            # A record with no rows still gets one, so that records can be counted.
            template = """SELECT json, file, refusal, head AS m, n, unnest(list_resize(items, greatest(n, 1))) AS x,
                                 unnest(generate_series(1, greatest(n, 1))) AS i
                          FROM (SELECT left(json, 5) AS json, file, refusal, $head AS head, $items AS items,
                                       len($items) AS n
                                FROM $rows AS r) AS r"""
            head = struct({name: call("struct_extract", column("m"), name) for name in envelope.head})
            rows = sql(template, head=head, items=envelope.items, rows=rows)
        template = "CASE WHEN json = 'null' THEN $skip WHEN json IS NOT NULL AND refusal IS NULL THEN $operation END"
        operation = sql(template, skip=SKIP, operation=operation_of(envelope.code, envelope.codes))
        if self._request.table:
            template = "$table = '' OR regexp_matches(lower($table), $pattern)"
            is_wanted = sql(template, table=envelope.table, pattern=self._request.table_pattern)
            operation = first_of([(is_wanted, operation)], SKIP)
        values = {
            "file": column("file"),
            "opens": sql("i = 1"),  # whether the event is the first of its record
            "is_json": sql("json IS NOT NULL"),
            OPERATION: cast(operation, "TINYINT"),
            TIME: envelope.time,
            **dict(zip(self._positions, envelope.position, strict=True)),
            "code": sql("CASE WHEN $operation IS NULL THEN $code END", operation=operation, code=envelope.code),
            "refusal": call("json_extract_string", column("refusal"), FAULT),
            "origin": envelope.table,
            "types": cast(envelope.types, "VARCHAR"),
            **{flag: call("coalesce", getattr(envelope, flag), False) for flag in FLAGS},
            "cells": cast(envelope.row, "VARCHAR"),
            "old": cast(envelope.old, "VARCHAR"),
        }
        return select(values, rows)

    def _cells(self, events: Expr, names: Sequence[str], fields: Sequence[Field]) -> Expr:
        """The events with their `fields`, and with a row's own names as `unknown` if it has others than `names`."""
        has_row, key = operation_is(PUT, DELETE), [field for field in fields if field.is_key]
        items = {f"new_{index}": _item("news", index) for index in range(len(names))}
        items |= {f"before_{field.index}": _item("olds", index) for index, field in enumerate(key)}
        # Only a row of another length than its known names and their values make up can name a new column.
        template = "coalesce(strlen($value) + $around, 0)"
        lengths = [
            sql(template, value=column(f"new_{n}"), around=len(f'"{name}":,'.encode())) for n, name in enumerate(names)
        ]
        template = "CASE WHEN $has_row AND strlen(cells) <> $length THEN json_keys(cells) END"
        own_names = sql(template, has_row=has_row, length=total([*lengths, sql("1")]))

        # Each value is made in a step of its own, since DuckDB shares no work between the branches of a CASE.
        lists = {"news": _extracted("cells", names), "olds": _extracted("old", [field.name for field in key])}
        rows = with_columns(with_columns(events, lists), items)
        rows = with_columns(rows, {f"has_{name}": self._gives(column(name)) for name in items} | {"names": own_names})

        kept = ("file", "opens", "is_json", "refusal", OPERATION, TIME, "code", "origin", "types", *FLAGS)
        values: dict[str, Expr] = {name: column(name) for name in (*kept, *self._positions)}
        for field in fields:
            cell, gives = self._cell(f"new_{field.index}"), column(f"has_new_{field.index}")
            if field.is_key:
                old, had = self._cell(f"before_{field.index}"), column(f"has_before_{field.index}")
                values[field.old_cell.name] = first_of([(had, old)], cell)
                # A long key that did not change is only among the old values.
                values[field.cell.name] = first_of([(all_of([has_row, gives]), cell), (has_row, old)])
            else:  # beyond its key, a delete may hold made-up defaults
                values[field.cell.name] = first_of([(all_of([operation_is(PUT), gives]), cell)])
            values[field.is_given.name] = any_of([gives, had]) if field.is_key else gives
        known = cast(array(names), "VARCHAR[]")
        values["has_cells"] = sql("coalesce(starts_with(cells, '{'), FALSE)")
        values["names_twice"] = sql("coalesce(list_unique(names) < len(names), FALSE)")
        values["unknown"] = sql("CASE WHEN NOT list_has_all($known, names) THEN names END", known=known)
        return select(values, rows)

    def _cell(self, item: str) -> Expr:
        value = sql("nullif($item, 'null')", item=column(item))
        return numbers.unmarked(value) if self._marks_numbers else value

    def _gives(self, item: Expr) -> Expr:
        if not (unchanged := self._envelope.unchanged):
            return sql("$item IS NOT NULL", item=item)
        template = "CASE WHEN strlen($item) >= $shortest THEN $item NOT IN ($unchanged) ELSE $item IS NOT NULL END"
        return sql(template, item=item, shortest=min(map(len, unchanged)), unchanged=unchanged)


def _item(of_list: str, index: int) -> Expr:
    return cast(call("list_extract", column(of_list), index + 1), "VARCHAR")


def _extracted(row: str, names: Sequence[str]) -> Expr:
    """A list of JSON values, with NULL for each that the row omits."""
    return call("json_extract", column(row), array(map(pointer, names))) if names else cast(None, "JSON[]")
