"""Reads a JSON log as a batch of changes."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from onerow.backends.session import Session
from onerow.commands.cdc import changes
from onerow.commands.cdc.changes import DELETE, OPERATION, PUT, SKIP, TRUNCATE, Changes, operation_is
from onerow.commands.cdc.formats import binlog, debezium, wal2json
from onerow.commands.cdc.json_log.column_types import ColumnTypes, typed
from onerow.commands.cdc.json_log.parser import FLAGS, Field, Parser
from onerow.commands.cdc.request import Request
from onerow.core.errors import InputError, listed
from onerow.incremental.rejects import Rejected
from onerow.io.files.file_set import DataFile
from onerow.io.files.json.records import JsonRecords
from onerow.rules.relations import all_equal, count_each, first_of, is_null, negated, select, where, with_columns
from onerow.rules.timeline import TIME, omitted
from onerow.sqlgen import statements
from onerow.sqlgen.schema import Column, Kind, Schema
from onerow.sqlgen.trees import Expr, Part, all_of, any_of, cast, column, sql, union_all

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
        is_in_doubt = not examples or (request.format == "debezium" and self._envelope.scheme == changes.BY_ARRIVAL)
        if is_in_doubt and self._engine.count(self._head) == _HEAD:
            self._envelope = ENVELOPES[request.format](self._examples(self._files.records()), request)
        self._positions = changes.position_names(len(self._envelope.position))
        self._has_position = negated(any_of(is_null(column(name)) for name in self._positions))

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

    def read(self) -> Changes:
        engine, envelope, request = self._engine, self._envelope, self._request
        parsed, fields = Parser(self._files, envelope, request).parse(self._head)
        table = self._table(parsed)
        types = ColumnTypes(engine, parsed, envelope, self._label)
        types.add(fields, request.types)
        events = engine.materialize(self._typed(parsed, fields, types), "typed")
        engine.execute(statements.drop(parsed))
        rejected = self._rejected(events)

        # If no event has a row, as when there is only a truncate, nothing shows the key's type.
        schema = Schema(types.columns or _as_text(Schema([], "").split(request.key)), self._label)
        omits = {field.name: negated(field.is_given) for field in fields if not field.is_key}
        if envelope.whole_rows:  # a column that every row here omits has become NULL
            gone = _as_text([name for name in request.columns if not schema.get(name)])
            schema, is_partial = Schema([*schema, *gone], self._label), column("is_partial")
            omits = {name: all_of([is_partial, omits.get(name)]) for name in (*omits, *(col.name for col in gone))}
        rows = where(with_columns(events, {"event": sql("rowid")}), sql("fault IS NULL"), negated(operation_is(SKIP)))
        is_streamed = sql("NOT is_snapshot")
        tests = [sql("TRUE"), column("moved"), is_streamed, all_of([is_streamed, self._has_position])]
        tests += [all_of([operation_is(PUT), is_omitted]) for is_omitted in omits.values()]
        usable, moves, streamed, positioned, *omissions = engine.one(count_each(rows, tests))
        partial = {name: omits[name] for name, count in zip(omits, omissions, strict=True) if count}
        if 0 < positioned < streamed:
            raise InputError(
                f"{self._label}: some events have a log position ({envelope.scheme}) and some have none, "
                "so they cannot be put in order. Configure the connector to write a position on every event."
            )
        return Changes(
            relation=self._relation(rows, schema, fields, partial, with_old_keys=moves > 0),
            schema=schema,
            key=schema.pick(request.key, "--key"),
            positions=self._positions,
            scheme=envelope.scheme,
            positioned=positioned > 0 if streamed else None,
            events=engine.count(events),
            usable=usable,
            rejected=rejected,
            rejected_keys=self._rejected_keys(events, fields) if rejected else [],
            partial=list(partial),
            source_clock=envelope.source_clock,
            whole_rows=envelope.whole_rows,
            table=table,
        )

    def _table(self, parsed: Expr) -> str | None:
        """The one table that the events change, if they name it."""
        template = "SELECT origin, bool_or($is_change) FROM $rows WHERE origin <> '' GROUP BY 1 ORDER BY 1"
        tables = dict(self._engine.fetch(sql(template, is_change=operation_is(PUT, DELETE, TRUNCATE), rows=parsed)))
        changed, wanted = [name for name, has_changes in tables.items() if has_changes], self._request.table
        if wanted and self._request.has_partitions:
            pattern = self._request.table_pattern
            changed = sorted({re.sub(pattern, lambda end: end[1] + wanted.lower(), name.lower()) for name in changed})
        if len(changed) > 1:
            raise InputError(
                f"{self._label}: holds changes of several tables: {listed(changed)}. Pick one with --table."
            )
        # A batch may hold nothing for a table that earlier ones had. Otherwise its name is likely mistyped.
        if wanted and tables and not (changed or self._request.names_origin):
            raise InputError(f"{self._label}: no changes of --table {wanted}. It has {listed(tables)}.")
        return changed[0] if changed else None

    def _typed(self, parsed: Expr, fields: Sequence[Field], types: ColumnTypes) -> Expr:
        """The events with their typed values, whether each has `moved` to a new key, and the `fault` of each."""
        key = [field for field in fields if field.is_key]
        template = "$old IS DISTINCT FROM $new"
        differs = any_of(sql(template, old=typed(part.old_cell), new=typed(part.cell)) for part in key)
        had_key = any_of(negated(is_null(part.old_cell)) for part in key)
        kept = ["file", "opens", *FLAGS, OPERATION, TIME, *self._positions, *types.values, *types.old_values]
        values: dict[str, Expr] = {name: column(name) for name in kept}
        values |= {field.is_given.name: field.is_given for field in fields}
        values["moved"] = all_of([operation_is(PUT), differs, had_key])
        values["fault"] = cast(first_of([*self._faults(fields, types), *types.misfits]), "VARCHAR")
        return select(values, with_columns(with_columns(parsed, types.values), types.old_values))

    def _faults(self, fields: Sequence[Field], types: ColumnTypes) -> Iterator[tuple[Expr, Part]]:
        """When an event cannot be applied, and the reason to give. The first that holds counts."""
        format, has_row, is_unknown = self._request.format, operation_is(PUT, DELETE), is_null(column(OPERATION))
        yield sql("NOT is_json"), "not valid JSON in UTF-8"
        yield sql("refusal IS NOT NULL"), column("refusal")
        yield all_of([is_unknown, sql("code IS NULL")]), f"not an event of the format {format}"
        yield is_unknown, sql("$format || ' has no operation ''' || left(code, 60) || ''''", format=format)
        yield operation_is(SKIP), None
        if self._request.has_partitions:
            yield operation_is(TRUNCATE), "it truncates one partition, and the target does not know that one's rows"
        yield all_of([has_row, sql("NOT has_cells")]), "the event holds no row"
        yield sql("names_twice"), "the event names a column twice"
        if types.broken:
            is_broken = sql("types IN ($broken)", broken=types.broken)
            yield all_of([has_row, is_broken]), "the types that the event declares cannot be read"
        if self._request.history:
            yield is_null(column(TIME)), f"the event has no time, which --history needs. {self._envelope.time_hint}"
        key = [field for field in fields if field.is_key]
        for part in key:
            yield all_of([has_row, negated(part.is_given)]), f"the event lacks {part.name}, which is in the key"
        if key or not fields:
            yield all_of([has_row, *(is_null(part.cell) for part in key)]), "the event's key is NULL"

    def _rejected(self, events: Expr) -> list[Rejected]:
        if not (count := self._engine.count(where(events, sql("fault IS NOT NULL")))):
            return []
        template = """SELECT file, record, fault FROM (
                        SELECT file, fault, rowid AS event,
                               count(*) FILTER (opens) OVER (PARTITION BY file ORDER BY rowid) - 1 AS record
                        FROM $events) AS r WHERE fault IS NOT NULL ORDER BY event LIMIT $most"""
        faults = self._engine.fetch(sql(template, events=events, most=count if self._request.rejects else 1))
        if not self._request.rejects:
            file, record, reason = faults[0]
            raise changes.unreadable(self._files.place(file, record), reason, count)
        rejected = []
        for file, group in groupby(faults, lambda fault: fault[0]):
            reasons, label = [fault[1:] for fault in group], self._files.files[file].label
            records = self._files.find(file, {record for record, _ in reasons})
            rejected += [Rejected(label, records[at][0], reason, records[at][1]) for at, reason in reasons]
        return rejected

    def _rejected_keys(self, events: Expr, fields: Sequence[Field]) -> list[dict[str, str | None]]:
        key = {field.name: self._engine.dialect.text(typed(field.cell)) for field in fields if field.is_key}
        template = "SELECT $texts FROM $events WHERE fault IS NOT NULL ORDER BY rowid"
        rows = self._engine.fetch(sql(template, texts=[*key.values()], events=events)) if key else []
        return [dict(zip(key, row, strict=True)) for row in rows]

    def _relation(
        self, rows: Expr, schema: Schema, fields: Sequence[Field], partial: Mapping[str, Expr], *, with_old_keys: bool
    ) -> Expr:
        """The events, and the deletes of the keys that they moved from."""
        shared: dict[str, Part] = {col.name: cast(None, col.native) for col in schema}
        for name in self._positions:
            lowest = None if name == self._positions[-1] else 0
            shared[name] = cast(first_of([(self._has_position, column(name))], lowest), "BIGINT")
        shared |= {TIME: column(TIME), changes.ARRIVAL: column("event")}
        shared[changes.SNAPSHOT] = sql("is_snapshot AND NOT is_incremental")
        shared |= {changes.WHOLE: sql("NOT is_partial")} if self._envelope.whole_rows else {}
        shared |= {omitted(name): is_omitted for name, is_omitted in partial.items()}

        key = [field for field in fields if field.is_key]
        # No other insert omits a value than the second half of a key change.
        omits = any_of(partial.values())
        moved = sql("moved OR (is_new AND $is_half)", is_half=any_of([omits, self._follows_delete(rows, key)]))
        new = {field.name: typed(field.cell) for field in fields} | {OPERATION: column(OPERATION), changes.MOVED: moved}
        old = {part.name: typed(part.old_cell) for part in key}
        old |= {OPERATION: cast(DELETE, "TINYINT"), changes.MOVED: sql("FALSE")}
        events = select(shared | new, rows)
        return union_all([events, select(shared | old, rows, column("moved"))]) if with_old_keys else events

    def _follows_delete(self, rows: Expr, key: Sequence[Field]) -> Expr | None:
        """Whether an insert is at the position of another key's delete, which is how Debezium writes a key change.

        Only some connectors' positions are fine enough to pair the two.
        """
        if self._request.format != "debezium" or self._envelope.scheme not in (debezium.POSTGRES_LSN, debezium.BINLOG):
            return None
        same, same_key = (
            all_equal((column(name, "n"), column(name, "d")) for name in names)
            for names in (self._positions, [typed(part.cell).name for part in key])
        )
        template = "SELECT n.event FROM $new AS n JOIN $deletes AS d ON $same GROUP BY 1 HAVING NOT bool_or($same_key)"
        new, deletes = where(rows, column("is_new")), where(rows, operation_is(DELETE))
        paired = self._engine.materialize(sql(template, new=new, deletes=deletes, same=same, same_key=same_key))
        return sql("event IN (SELECT event FROM $paired)", paired=paired) if self._engine.count(paired) else None


def _as_text(names: Sequence[str]) -> list[Column]:
    return [Column(name, Kind.TEXT, "VARCHAR") for name in names]
