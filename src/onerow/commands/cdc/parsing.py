"""Parses a JSON log into events. Their metadata is typed here, and their values stay JSON text (cells)."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlglot import exp

from onerow.backends.base import Engine
from onerow.commands.cdc.changes import (
    DELETE,
    OPERATION,
    PUT,
    SKIP,
    Request,
    first_of,
    left_out,
    operation_of,
    position_names,
)
from onerow.commands.cdc.formats.envelope import Envelope
from onerow.io.files.json import numbers
from onerow.io.files.json.shape import pointer
from onerow.rules.timeline import TIME
from onerow.sqlgen import statements
from onerow.sqlgen.schema import Column, Kind, Schema, require_usable_names
from onerow.sqlgen.trees import Expr, alias, all_of, any_of, array, call, cast, column, sql, struct, total

_SAMPLE = 500
FLAGS = ("is_snapshot", "is_incremental", "is_new")
_ENVELOPE = ("file", "opens", "is_json", OPERATION, TIME, "code", "origin", "types", *FLAGS)


@dataclass(frozen=True)
class Parsed:
    """`rows` has, for the nth of `names`: `cell_n`, `gives_n`, and for a part of the key, `old_n`."""

    rows: exp.Table
    names: list[str]
    key: list[str]

    def part(self, prefix: str, name: str) -> Expr:
        return column(f"{prefix}_{self.names.index(name)}")


class Parser:
    def __init__(self, engine: Engine, envelope: Envelope, request: Request, label: str) -> None:
        self._engine, self._envelope, self._request, self._label = engine, envelope, request, label

    def parse(self, records: Expr, head: Expr) -> Parsed:
        """The first records name the columns. If later ones name more, the log is parsed again."""
        template = "SELECT json_keys(cells) FROM $events AS e WHERE $has_row LIMIT $few"
        shapes = self._engine.fetch(sql(template, events=self._events(head), has_row=_has_row(), few=_SAMPLE))
        events, fields = self._events(records), dict[str, None]()
        while True:
            fields |= dict.fromkeys(name for (names,) in shapes for name in names or ())
            columns = self._columns(list(fields))
            key = [col.name for name in columns.split(self._request.key) if (col := columns.get(name))]
            rows = self._engine.materialize(self._cells(events, list(fields), columns.names, key), "events")
            more = "SELECT unknown FROM $rows WHERE unknown IS NOT NULL GROUP BY 1 ORDER BY min(rowid)"
            if not (shapes := self._engine.fetch(sql(more, rows=rows))):
                return Parsed(rows, columns.names, key)
            self._engine.execute(statements.drop(rows))

    def _columns(self, fields: list[str]) -> Schema:
        names = [name for name in fields if not self._envelope.metadata(name)]
        require_usable_names(names, self._label)
        schema = Schema((Column(name, Kind.JSON, "JSON") for name in names), self._label)
        return schema.without(left_out(schema, self._request))

    def _events(self, records: Expr) -> Expr:
        envelope = self._envelope
        rows = sql(
            "SELECT *, $parsed AS m, 1 AS i FROM (SELECT $marked AS json, file_index AS file FROM $records AS r) AS r",
            parsed=call("json_transform", column("json"), json.dumps(envelope.structure)),
            marked=numbers.marked(column("json")),
            records=records,
        )
        if envelope.items is not None:
            # A record with no rows still gets one, so that records can be counted.
            template = """SELECT json, file, head AS m, n, unnest(list_resize(items, greatest(n, 1))) AS x,
                                 unnest(generate_series(1, greatest(n, 1))) AS i
                          FROM (SELECT left(json, 5) AS json, file, $head AS head, $items AS items, len($items) AS n
                                FROM $rows AS r) AS r"""
            head = struct({name: call("struct_extract", column("m"), name) for name in envelope.head})
            rows = sql(template, head=head, items=envelope.items, rows=rows)
        operation = sql(
            "CASE WHEN json = 'null' THEN $skip WHEN json IS NOT NULL THEN $operation END",
            skip=SKIP,
            operation=operation_of(envelope.code, envelope.codes),
        )
        if wanted := self._request.table:
            template = """CASE WHEN $table = '' OR ends_with('.' || lower($table), $name) THEN $operation
                               ELSE $skip END"""
            operation = sql(template, table=envelope.table, name=f".{wanted.lower()}", operation=operation, skip=SKIP)
        values = {
            OPERATION: cast(operation, "TINYINT"),
            TIME: envelope.time,
            **dict(zip(position_names(len(envelope.position)), envelope.position, strict=True)),
            "code": sql("CASE WHEN $operation IS NULL THEN $code END", operation=operation, code=envelope.code),
            "origin": envelope.table,
            "types": cast(envelope.types, "VARCHAR"),
            **{flag: call("coalesce", getattr(envelope, flag), False) for flag in FLAGS},
            "cells": cast(envelope.row, "VARCHAR"),
            "old": cast(envelope.old, "VARCHAR"),
        }
        template = "SELECT file, i = 1 AS opens, json IS NOT NULL AS is_json, $values FROM $rows AS r"
        return sql(template, values=[*map(alias, values.values(), values)], rows=rows)

    def _cells(self, events: Expr, fields: Sequence[str], names: Sequence[str], key: Sequence[str]) -> Expr:
        is_put = sql("$operation = $put", operation=column(OPERATION), put=PUT)
        has_row, places = _has_row(), {name: index for index, name in enumerate(fields)}
        items = {f"field_{at}": _item("new", at) for at in places.values()}
        items |= {f"before_{at}": _item("old", at) for at in range(len(key))}
        present = {f"has_{name}": self._gives(column(name)) for name in items}
        values = {}
        for index, name in enumerate(names):
            field = f"field_{places[name]}"
            cell, gives = _value(column(field)), column(f"has_{field}")
            if name in key:
                field = f"before_{key.index(name)}"
                old, had = _value(column(field)), column(f"has_{field}")
                values[f"old_{index}"] = first_of([(had, old)], cell)
                # A long key that did not change is only among the old values.
                values[f"cell_{index}"] = first_of([(all_of([has_row, gives]), cell), (has_row, old)])
            else:  # beyond its key, a delete may hold made-up defaults
                values[f"cell_{index}"] = first_of([(all_of([is_put, gives]), cell)])
            values[f"gives_{index}"] = any_of([gives, had]) if name in key else gives
        # Each value is made in a step of its own, since DuckDB shares no work between the branches of a CASE.
        template = """
            SELECT $kept, coalesce(starts_with(cells, '{'), FALSE) AS has_cells, $values,
                   coalesce(list_unique(names) < len(names), FALSE) AS names_twice,
                   CASE WHEN NOT list_has_all($fields, names) THEN names END AS unknown
            FROM (SELECT *, $present, CASE WHEN $has_row AND strlen(cells) <> $length THEN json_keys(cells) END AS names
                  FROM (SELECT *, $items FROM (
                    SELECT $kept, cells, $cells AS new, $old AS old FROM $events AS e) AS e) AS e) AS e"""
        return sql(
            template,
            kept=[*map(column, (*_ENVELOPE, *position_names(len(self._envelope.position))))],
            values=[*map(alias, values.values(), values)],
            items=[*map(alias, items.values(), items)],
            present=[*map(alias, present.values(), present)],
            cells=_extracted(column("cells"), fields),
            old=_extracted(column("old"), key),
            length=_length({name: column(f"field_{at}") for name, at in places.items()}),
            has_row=has_row,
            fields=cast(array(fields), "VARCHAR[]"),
            events=events,
        )

    def _gives(self, field: Expr) -> Expr:
        if not (unchanged := self._envelope.unchanged):
            return sql("$field IS NOT NULL", field=field)
        template = "CASE WHEN strlen($field) >= $shortest THEN $field NOT IN ($unchanged) ELSE $field IS NOT NULL END"
        return sql(template, field=field, shortest=min(map(len, unchanged)), unchanged=unchanged)


def _has_row() -> Expr:
    return sql("$operation <= $last", operation=column(OPERATION), last=DELETE)


def _value(field: Expr) -> Expr:
    return numbers.unmarked(sql("nullif($field, 'null')", field=field))


def _item(of_list: str, index: int) -> Expr:
    return cast(call("list_extract", column(of_list), index + 1), "VARCHAR")


def _extracted(row: Expr, names: Sequence[str]) -> Expr:
    """A list of JSON values, with NULL for each that the row omits."""
    return call("json_extract", row, array(map(pointer, names))) if names else cast(None, "JSON[]")


def _length(fields: Mapping[str, Expr]) -> Expr:
    """The length of an object that has only these fields. Only a row of another length can name a new column."""
    template = "coalesce(strlen($value) + $around, 0)"
    members = [sql(template, value=value, around=len(f'"{name}":,'.encode())) for name, value in fields.items()]
    return total([*members, sql("1")])
