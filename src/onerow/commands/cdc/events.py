"""A JSON log as the change relation."""

from contextlib import suppress
from itertools import groupby

from onerow.backends.session import Session
from onerow.commands.cdc.changes import (
    ARRIVAL,
    DELETE,
    FAULT,
    MOVED,
    OPERATION,
    PUT,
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
from onerow.commands.cdc.records import Records
from onerow.commands.cdc.typed import Typing
from onerow.core.errors import InputError
from onerow.io.files.file_set import DataFile
from onerow.rules.timeline import TIME
from onerow.sqlgen import statements
from onerow.sqlgen.schema import Schema
from onerow.sqlgen.trees import Expr, Part, alias, all_of, cast, column, count_if, sql, union_all

ENVELOPES = {
    "debezium": debezium.envelope,
    "wal2json": wal2json.envelope,
    "maxwell": binlog.maxwell,
    "canal": binlog.canal,
}
SAMPLED_FROM = 8_000_000  # bytes
SAMPLE = 4096  # events


class JsonLog:
    def __init__(self, label: str, files: list[DataFile], request: Request, session: Session) -> None:
        self._label, self._request, self._engine = label, request, session.local
        self._records = Records(files, session)
        self._envelope = ENVELOPES[request.format](self._records.sample())
        self._positions = [*map(column, position_names(len(self._envelope.position)))]
        self._is_placed = all_of(sql("$part IS NOT NULL", part=part) for part in self._positions)
        self._parser = Parser(self._engine, self._records, self._envelope, request, label)

    def changes(self) -> Changes:
        engine = self._engine
        typing, typed = self._typed_as_sampled() or self._typed_as_measured()
        parsed, schema = typing.parsed, typing.schema
        rejected = self._rejected(typed)
        key = schema.pick(self._request.key, "--key")
        is_usable = sql("$fault IS NULL AND $is_change", fault=column(FAULT), is_change=is_change())
        flags = {name: parsed.part("gives", name) for name in parsed.names if name not in parsed.key}
        tests = [sql("TRUE"), is_usable, sql("$usable AND moved", usable=is_usable)]
        tests += [all_of([is_usable, has(OPERATION, PUT), sql("NOT $gives", gives=gives)]) for gives in flags.values()]
        counts = sql("SELECT $counts FROM $typed", counts=[*map(count_if, tests)], typed=typed)
        events, usable, moves, *omissions = engine.one(counts)
        given = {name: gives for (name, gives), count in zip(flags.items(), omissions, strict=True) if count}
        rows = sql("SELECT *, rowid AS event FROM $typed WHERE $usable", typed=typed, usable=is_usable)
        return Changes(
            relation=union_all(
                [self._relation(rows, parsed, schema, given, old=old) for old in [False, True][: 1 + bool(moves)]]
            ),
            schema=schema,
            key=key,
            width=len(self._positions),
            scheme=self._envelope.scheme,
            positioned=self._positioned(rows),
            events=events,
            skipped=events - usable - len(rejected),
            rejected=rejected,
            given={name: column(f"_onerow_{gives.name}") for name, gives in given.items()},
            table=typing.table,
            other_tables=typing.other_tables,
        )

    def _typing(self, parsed: Parsed) -> Typing:
        return Typing(self._engine, parsed, self._envelope, self._request, self._label)

    def _typed_as_measured(self) -> tuple[Typing, Expr]:
        """The cells are held as text, until all of them have had their say in the types."""
        parsed = self._parser.parse()
        typing = self._typing(parsed)
        typed = self._engine.materialize(typing.typed(parsed.rows), "typed")
        self._engine.execute(statements.drop(parsed.rows))
        return typing, typed

    def _typed_as_sampled(self) -> tuple[Typing, Expr] | None:
        """The same in one pass, if the first events call for the types that all do, and none is faulty."""
        engine, records = self._engine, self._records
        if (size := records.size) < SAMPLED_FROM:
            return None
        with suppress(InputError):  # only the whole log shows whether it is an error, and where
            typing = self._typing(sample := self._parser.parse(first=SAMPLE))
            if not (surprise := typing.surprise) or self._count_faulty(typing.typed(sample.rows)):
                return None
            raw = self._envelope.needs_only_structure and not records.need_marks()
            typed = engine.materialize(typing.typed(self._parser.stream(sample, raw=raw), surprise), "typed")
            if records.size == size and not self._count_faulty(typed):  # what was added since may need marks
                return typing, typed
            engine.execute(statements.drop(typed))
        return None

    def _count_faulty(self, typed: Expr) -> int:
        return self._engine.count(
            sql("SELECT 1 FROM $typed AS t WHERE $fault IS NOT NULL", typed=typed, fault=column(FAULT))
        )

    def _rejected(self, typed: Expr) -> list[Rejected]:
        is_faulty = sql("$fault IS NOT NULL", fault=column(FAULT))
        if not (count := self._count_faulty(typed)):
            return []
        template = """SELECT file, record, $fault FROM (
                        SELECT file, $fault, rowid AS event,
                               count(*) FILTER (opens) OVER (PARTITION BY file ORDER BY rowid) - 1 AS record FROM $typed
                      ) AS r WHERE $faulty ORDER BY event LIMIT $most"""
        most = count if self._request.rejects else 1
        faults = self._engine.fetch(sql(template, fault=column(FAULT), typed=typed, faulty=is_faulty, most=most))
        rejected = []
        for file, group in groupby(faults, lambda fault: fault[0]):
            reasons, label = [fault[1:] for fault in group], self._records.files[file].label
            found = self._records.find(file, {record for record, _ in reasons})
            rejected += [Rejected(label, found[at][0], reason, found[at][1]) for at, reason in reasons]
            if not self._request.rejects:
                raise unreadable(f"{label}, {self._records.unit(file)} {rejected[0].line}", rejected[0].reason, count)
        return rejected

    def _positioned(self, rows: Expr) -> bool | None:
        query = sql("SELECT DISTINCT $placed FROM $rows AS r WHERE NOT is_snapshot", placed=self._is_placed, rows=rows)
        found: list[bool] = [placed for (placed,) in self._engine.fetch(query)]
        if len(found) > 1:
            raise InputError(
                f"{self._label}: some events have a log position ({self._envelope.scheme}) and some have none, "
                "so they cannot be put in order. Have the connector write it on all."
            )
        return next(iter(found), None)

    def _relation(self, rows: Expr, parsed: Parsed, schema: Schema, given: dict[str, Expr], *, old: bool) -> Expr:
        """The events, or with `old` the deletes of the keys that they moved from."""
        values: dict[str, Part] = {col.name: cast(None, col.native) for col in schema}
        for name in parsed.key if old else parsed.names:
            values[name] = parsed.part("typed_old" if old else "typed_cell", name)
        for part in self._positions:
            lowest = None if part is self._positions[-1] else 0
            values[part.name] = cast(first_of([(self._is_placed, part)], lowest), "BIGINT")
        omits = sql("NOT $whole", whole=all_of(given.values()))
        values |= {
            OPERATION: cast(DELETE, "TINYINT") if old else column(OPERATION),
            TIME: column(TIME),
            ARRIVAL: column("event"),
            # Debezium writes a key change as a delete and an insert, and only then does an insert omit a value.
            MOVED: False if old else sql("moved OR (is_new AND $omits)", omits=omits),
            **{f"_onerow_{gives.name}": gives for gives in given.values()},
        }
        template = "SELECT $values FROM $rows AS r WHERE $wanted"
        return sql(
            template, values=[*map(alias, values.values(), values)], rows=rows, wanted=sql("moved") if old else True
        )
