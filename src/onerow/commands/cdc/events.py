"""Reads a JSON log as a batch of changes."""

import json
from contextlib import suppress
from itertools import groupby
from typing import Any

from onerow.backends.session import Session
from onerow.commands.cdc.changes import (
    ARRIVAL,
    BY_ARRIVAL,
    DELETE,
    FAULT,
    MOVED,
    OPERATION,
    PUT,
    SNAPSHOT,
    Changes,
    Rejected,
    Request,
    first_of,
    has,
    is_change,
    position_names,
    unreadable,
)
from onerow.commands.cdc.formats import binlog, debezium, wal2json
from onerow.commands.cdc.parsing import Parsed, Parser
from onerow.commands.cdc.typed import Typing
from onerow.core.errors import InputError
from onerow.io.files.file_set import DataFile
from onerow.io.files.json.records import JsonRecords
from onerow.rules.timeline import TIME
from onerow.sqlgen import statements
from onerow.sqlgen.schema import Column, Kind, Schema
from onerow.sqlgen.trees import Expr, Part, alias, all_of, cast, column, count_if, sql, union_all

ENVELOPES = {
    "debezium": debezium.envelope,
    "wal2json": wal2json.envelope,
    "maxwell": binlog.maxwell,
    "canal": binlog.canal,
}
_HEAD = 4096  # records
_USUAL_RECORD = 1 << 20  # bytes


class JsonLog:
    def __init__(self, label: str, files: list[DataFile], request: Request, session: Session) -> None:
        self._label, self._request, self._engine = label, request, session.local
        self._files = JsonRecords(label, files, session, lenient=True)
        self._files.require_closed_lists()
        session.diagnoses.append(self._files.repair)
        self._head = self._first_records()
        examples = self._examples(self._head)
        self._envelope = ENVELOPES[request.format](examples, request)
        # A log can open with any number of heartbeats, which show neither its shape nor its positions.
        is_in_doubt = not examples or (request.format == "debezium" and self._envelope.scheme == BY_ARRIVAL)
        if is_in_doubt and self._engine.count(self._head) == _HEAD:
            self._envelope = ENVELOPES[request.format](self._examples(self._files.records()), request)
        self._positions = [*map(column, position_names(len(self._envelope.position)))]
        self._has_position = all_of(sql("$part IS NOT NULL", part=part) for part in self._positions)

    def _first_records(self) -> Expr:
        """DuckDB reads twice the largest record that it is to allow before it gives one, so try a small limit."""
        template = "SELECT * FROM $records AS r LIMIT $few"
        with suppress(InputError):
            usual = self._files.records(largest=_USUAL_RECORD)
            return self._engine.materialize(sql(template, records=usual, few=_HEAD))
        return self._engine.materialize(sql(template, records=self._files.records(), few=_HEAD))

    def _examples(self, records: Expr) -> list[dict[str, Any]]:
        """One record of each shape."""
        template = """SELECT min(json) FROM $records AS r WHERE json_type(json) = 'OBJECT'
                      GROUP BY json_keys(json, ['', '/source', '/payload', '/payload/source'])
                      ORDER BY count(*) DESC, 1 LIMIT $most"""
        examples = []
        for (text,) in self._engine.fetch(sql(template, records=records, most=_HEAD)):
            with suppress(ValueError, RecursionError):  # DuckDB's parser accepts more than Python's
                examples.append(json.loads(text))
        return examples

    def changes(self) -> Changes:
        engine, envelope = self._engine, self._envelope
        parsed = Parser(engine, envelope, self._request, self._label).parse(self._files.records(), self._head)
        typing = Typing(engine, parsed, envelope, self._request, self._label)
        typed, schema = engine.materialize(typing.typed(), "typed"), typing.schema
        engine.execute(statements.drop(parsed.rows))
        rejected = self._rejected(typed)
        key = schema.pick(self._request.key, "--key")
        is_usable = sql("$fault IS NULL AND $is_change", fault=column(FAULT), is_change=is_change())
        flags = {name: parsed.part("gives", name) for name in parsed.names if name not in parsed.key}
        if envelope.whole_rows:
            gone = [Column(name, Kind.TEXT, "VARCHAR") for name in self._request.columns if not schema.get(name)]
            schema, flags = Schema([*schema, *gone], schema.label), {}
        tests = [sql("TRUE"), is_usable, sql("$usable AND moved", usable=is_usable)]
        tests += [all_of([is_usable, has(OPERATION, PUT), sql("NOT $gives", gives=gives)]) for gives in flags.values()]
        counts = sql("SELECT $counts FROM $typed", counts=[*map(count_if, tests)], typed=typed)
        events, usable, moves, *omissions = engine.one(counts)
        given = {name: gives for (name, gives), count in zip(flags.items(), omissions, strict=True) if count}
        rows = sql("SELECT *, rowid AS event FROM $typed WHERE $usable", typed=typed, usable=is_usable)
        halves = [self._relation(rows, parsed, schema, given, old=False)]
        if moves:
            halves.append(self._relation(rows, parsed, schema, given, old=True))
        return Changes(
            relation=union_all(halves),
            schema=schema,
            key=key,
            width=len(self._positions),
            scheme=envelope.scheme,
            positioned=self._positioned(rows),
            events=events,
            skipped=events - usable - len(rejected),
            rejected=rejected,
            given={name: column(f"_onerow_{gives.name}") for name, gives in given.items()},
            table=typing.table,
            other_tables=typing.other_tables,
            source_clock=envelope.source_clock,
        )

    def _rejected(self, typed: Expr) -> list[Rejected]:
        is_faulty = sql("$fault IS NOT NULL", fault=column(FAULT))
        if not (count := self._engine.count(sql("SELECT 1 FROM $typed WHERE $faulty", typed=typed, faulty=is_faulty))):
            return []
        template = """SELECT file, record, $fault FROM (
                        SELECT file, $fault, rowid AS event,
                               count(*) FILTER (opens) OVER (PARTITION BY file ORDER BY rowid) - 1 AS record FROM $typed
                      ) AS r WHERE $faulty ORDER BY event LIMIT $most"""
        most = count if self._request.rejects else 1
        faults = self._engine.fetch(sql(template, fault=column(FAULT), typed=typed, faulty=is_faulty, most=most))
        if not self._request.rejects:
            file, record, reason = faults[0]
            raise unreadable(self._files.place(file, record), reason, count)
        rejected = []
        for file, group in groupby(faults, lambda fault: fault[0]):
            reasons, label = [fault[1:] for fault in group], self._files.files[file].label
            records = self._files.find(file, {record for record, _ in reasons})
            rejected += [Rejected(label, records[at][0], reason, records[at][1]) for at, reason in reasons]
        return rejected

    def _positioned(self, rows: Expr) -> bool | None:
        query = sql(
            "SELECT DISTINCT $positioned FROM $rows AS r WHERE NOT is_snapshot",
            positioned=self._has_position,
            rows=rows,
        )
        kinds: list[bool] = [positioned for (positioned,) in self._engine.fetch(query)]
        if len(kinds) > 1:
            raise InputError(
                f"{self._label}: some events have a log position ({self._envelope.scheme}) and some have none, "
                "so they cannot be put in order. Configure the connector to write a position on every event."
            )
        return next(iter(kinds), None)

    def _is_key_change(self, rows: Expr, parsed: Parsed, omits: Expr) -> Expr:
        """Whether an insert is half of a key change, which Debezium writes as a delete and an insert at one position.

        No other insert omits a value. Only some connectors' positions are fine enough to pair the two.
        """
        if self._request.format != "debezium" or self._envelope.scheme not in (debezium.POSTGRES_LSN, debezium.BINLOG):
            return omits
        template = """SELECT n.event FROM (SELECT * FROM $rows AS r WHERE is_new) AS n
                      JOIN (SELECT * FROM $rows AS r WHERE $is_delete) AS d ON $same
                      GROUP BY 1 HAVING NOT bool_or($same_key)"""
        same, same_key = (
            all_of(sql("$a = $b", a=column(col.name, "n"), b=column(col.name, "d")) for col in columns)
            for columns in (self._positions, [parsed.part("typed_cell", name) for name in parsed.key])
        )
        query = sql(template, rows=rows, is_delete=has(OPERATION, DELETE), same=same, same_key=same_key)
        if not self._engine.count(paired := self._engine.materialize(query)):
            return omits
        return sql("$omits OR event IN (SELECT event FROM $paired)", omits=omits, paired=paired)

    def _relation(self, rows: Expr, parsed: Parsed, schema: Schema, given: dict[str, Expr], *, old: bool) -> Expr:
        """The events, or with `old` the deletes of the keys that they moved from."""
        values: dict[str, Part] = {col.name: cast(None, col.native) for col in schema}
        for name in parsed.key if old else parsed.names:
            values[name] = parsed.part("typed_old" if old else "typed_cell", name)
        for part in self._positions:
            lowest = None if part is self._positions[-1] else 0
            values[part.name] = cast(first_of([(self._has_position, part)], lowest), "BIGINT")
        omits = sql("NOT $whole", whole=all_of(given.values()))
        values |= {
            OPERATION: cast(DELETE, "TINYINT") if old else column(OPERATION),
            TIME: column(TIME),
            ARRIVAL: column("event"),
            MOVED: False
            if old
            else sql("moved OR (is_new AND $moves)", moves=self._is_key_change(rows, parsed, omits)),
            SNAPSHOT: sql("is_snapshot AND NOT is_incremental"),
            **{f"_onerow_{gives.name}": gives for gives in given.values()},
        }
        template = "SELECT $values FROM $rows AS r WHERE $wanted"
        return sql(
            template, values=[*map(alias, values.values(), values)], rows=rows, wanted=sql("moved") if old else True
        )
