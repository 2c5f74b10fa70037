"""JSON and JSON Lines files as a relation, with one column for each top-level field."""

import json
import re
from collections.abc import Collection, Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

from sqlglot import exp

from onerow.backends.duckdb.client import UnreadableFileError
from onerow.backends.duckdb.dialect import kind_of
from onerow.backends.session import Session
from onerow.core import shell
from onerow.core.errors import InputError, shown
from onerow.core.options import words
from onerow.io.files.file_set import DataFile, with_positions
from onerow.io.files.json import numbers
from onerow.io.files.json.inference import infer_types, typed_value
from onerow.io.files.json.records import DEEPEST, JsonRecords, head, too_deep
from onerow.io.files.json.shape import pointer, representative_records
from onerow.sqlgen.schema import Column, Schema, folded, require_usable_names
from onerow.sqlgen.trees import POSITION, Expr, alias, array, call, cast, column, sql

RECORD = "_onerow_record"  # the object as it was written
_NEVER_ROUNDED = ("VARCHAR", "BOOLEAN", "BIGINT", "DOUBLE")  # types whose values parsing cannot change


class JsonFiles(JsonRecords):
    def __init__(self, label: str, files: list[DataFile], session: Session) -> None:
        super().__init__(label, files, session)
        self.leave_out([_is_empty(path) for path in self.paths], "records")
        try:
            self._records: Expr = session.local.materialize(self.records())
        except UnreadableFileError:
            self.repair()
            raise
        self.require_closed_lists()
        self._examples = representative_records(session.local, self._records)
        shapes = """SELECT file_index, CASE WHEN starts_with(json, '{') OR json_type(json) = 'OBJECT'
                                            THEN json_keys(json) END
                    FROM $records AS r GROUP BY 1, 2 ORDER BY min(place)"""
        self._shapes = session.local.fetch(sql(shapes, records=self._examples))
        if any(names is None or len(set(names)) < len(names) for _, names in self._shapes):
            self._refuse_odd_record()
        template = "SELECT 1 FROM $records AS r WHERE $rounded LIMIT 1"
        query = sql(template, records=self._examples, rounded=numbers.may_be_rounded(column("json")))
        self._has_long_numbers = bool(session.local.fetch(query))
        self.unite([self._fields()])

    def _stored_names(self, file: int) -> list[str]:
        return [name for index, names in self._shapes if index == file for name in names]

    def _fresh_scan(self) -> Expr:
        self._records = self.records()
        return super()._fresh_scan()

    def _parsed(self, names: list[str], records: Expr, *, exact: bool = True) -> Expr:
        """Each record with the named fields as cells: `cell_0` and so on. One call parses the record once for all."""
        record: Expr = column("json")
        cells = [cast(_field(index), "TEXT") for index in range(len(names))]
        if exact and self._has_long_numbers:
            record, cells = numbers.marked(record), [*map(numbers.unmarked, cells)]
        if nulls := [json.dumps(text, ensure_ascii=False) for text in words(self.session.options.get("null_values"))]:
            # Applied this early, it lets numbers with a few "n/a" among them be a column of numbers.
            cells = [sql("CASE WHEN $cell NOT IN ($nulls) THEN $cell END", cell=cell, nulls=nulls) for cell in cells]
        return sql(
            "SELECT *, $cells FROM (SELECT *, $fields AS fields FROM $records AS r) AS r",
            cells=[alias(cell, _cell(index).name) for index, cell in enumerate(cells)],
            fields=call("json_extract", record, array(map(pointer, names))),
            records=records,
        )

    def scan(self, *, numbered: bool) -> Expr:
        return self.scan_of(self.stored.names, numbered=numbered)

    def scan_of(self, names: Collection[str], *, numbered: bool) -> Expr:
        if isinstance(self._records, exp.Table):
            records = sql("SELECT *, rowid AS _onerow_position FROM $records", records=self._records)
        else:
            records = with_positions(self._records)
        wanted = Schema([field for field in self.stored if field.name in names] or self.stored, self.label)
        values = {folded(field.name): self._value(index, field.native) for index, field in enumerate(wanted)}
        helpers = [alias(column("json"), RECORD), *([column(POSITION)] if numbered else [])]
        parsed = self._parsed(wanted.names, records, exact=any(field.native not in _NEVER_ROUNDED for field in wanted))
        return self.select(range(len(self.files)), values, parsed, *helpers)

    def _value(self, index: int, native: str) -> Expr:
        is_ready = native == "JSON" and not self._has_long_numbers  # a cast would parse it again
        return _field(index) if is_ready else typed_value(_cell(index), native)

    def _refuse_odd_record(self) -> None:
        template = """SELECT file_index, row, json, json_type(json) = 'OBJECT' FROM (
                        SELECT *, rowid - min(rowid) OVER (PARTITION BY file_index) AS row FROM $records)
                      WHERE json_type(json) <> 'OBJECT' OR list_unique(json_keys(json)) < len(json_keys(json))
                      ORDER BY 1, 2 LIMIT 1"""
        file, row, record, is_object = self.session.local.one(sql(template, records=self._records))
        cause = "names a field twice" if is_object else "is not an object"
        raise InputError(
            f'{self.place(file, row)}: {shown(record)} {cause}. Each record must look like {{"id": 1, "name": "a"}}.'
        )

    def _fields(self) -> list[Column]:
        names = list(dict.fromkeys(name for _, keys in self._shapes for name in keys))
        if not names:
            raise InputError(f"{self.label}: empty, with no fields. Check the export that wrote it.")
        require_usable_names(names, self.label)
        natives = self._types(names, self._examples)
        # The examples show every kind of value, but not the longest fraction.
        natives |= self._types([name for name in names if natives[name].startswith("DECIMAL")], self._records)
        if "JSON" in natives.values():
            self._refuse_deep_records()
            self._refuse_wrapper()
        return [Column(name, kind_of(native), native) for name, native in natives.items()]

    def _types(self, names: list[str], records: Expr) -> dict[str, str]:
        cells = [*map(_cell, range(len(names)))]
        return dict(zip(names, infer_types(self.session.local, self._parsed(names, records), cells), strict=True))

    def _refuse_deep_records(self) -> None:
        template = """SELECT file_index, $brackets FROM $records
                      WHERE CASE WHEN strlen(json) > 2 * $most
                                 THEN strlen(json) - strlen(replace(replace(json, '[', ''), '{', '')) > $most END"""
        only_brackets = call("regexp_replace", column("json"), r'"(?:\\.|[^"\\])*"|[^][{}"]+', "", "g")
        query = sql(template, brackets=only_brackets, records=self._records, most=DEEPEST)
        for file, brackets in self.session.local.fetch(query):
            if any(depth > DEEPEST for depth in accumulate(1 if mark in "[{" else -1 for mark in brackets)):
                raise too_deep(self.files[file].label)

    def _refuse_wrapper(self) -> None:
        """An API's answer, such as {"data": [...]}, would otherwise pass as a single row."""
        engine, label = self.session.local, self.files[0].label
        if engine.count(self._records) > len(self.files) or any(file.format.name != "json" for file in self.files):
            return
        if not all(head(path).startswith(b"{") for path in self.paths):
            return
        query = sql("SELECT json FROM $records LIMIT 100", records=self._records)
        first, *others = (json.loads(record) for (record,) in engine.fetch(query))
        as_one_row = "pass --input-format jsonl to read the object as one row"
        if {type(value) for value in first.values()} in ({dict}, {list}) and len(first) > 1:
            raise InputError(
                f"{label}: one object of objects or of lists, where a list of records is needed. In "
                f"pandas, save with orient='records'; or {as_one_row}."
            )
        for name, records in _record_lists(first):
            # An empty list is an ordinary value if another file has ordinary values there.
            if records or all(name in dict(_record_lists(other)) for other in others):
                holds = "its records" if records else "an empty list of records"
                raise InputError(
                    f"{label}: one object, with {holds} inside {name!r}. Pass {shell.option('records', name)} "
                    f"to read that list, or {as_one_row}."
                )


def _record_lists(document: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """The lists that hold nothing but objects, with their paths."""
    for name, value in document.items():
        if isinstance(value, dict):
            yield from _record_lists(value, f"{prefix}{name}.")
        elif isinstance(value, list) and all(isinstance(item, dict) for item in value):
            yield prefix + name, value


def _field(index: int) -> Expr:
    return sql("nullif($item, 'null')", item=call("list_extract", column("fields"), index + 1))


def _cell(index: int) -> Expr:
    return column(f"cell_{index}")


def _is_empty(path: Path) -> bool:
    return path.stat().st_size < 4096 and re.fullmatch(rb"(\[\s*\])?\s*", head(path)) is not None
