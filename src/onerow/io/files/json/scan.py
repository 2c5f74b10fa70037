"""JSON and JSON Lines files as a relation. A field gets a type only if every value fits it exactly."""

import json
import re
from collections.abc import Collection, Iterator
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

from sqlglot import exp

from onerow.backends.duckdb.client import UnreadableFileError
from onerow.backends.duckdb.dialect import kind_of
from onerow.backends.session import Session
from onerow.core.errors import InputError, shown
from onerow.core.parallel import CORES
from onerow.io.files.file_set import DataFile, FileSet, with_positions
from onerow.io.files.json.shape import pointer, telling_records
from onerow.io.files.spool import undecodable
from onerow.sqlgen import json_numbers
from onerow.sqlgen.schema import Column, Schema, folded, require_usable_names
from onerow.sqlgen.trees import POSITION, Expr, alias, array, call, cast, column, sql

RECORD = "_onerow_record"  # the object as it was written
LARGEST_RECORD = 64 << 20
DEEPEST = 500
_EXACT_IN_A_FLOAT = 15  # digits
_NUMBERS = {"BIGINT", "UBIGINT", "DOUBLE"}


class JsonFiles(FileSet):
    def __init__(self, label: str, files: list[DataFile], session: Session) -> None:
        super().__init__(label, files, session)
        self.leave_out([_is_empty(path) for path in self.paths], "records")
        try:
            self._records: Expr = session.local.materialize(self._read())
        except UnreadableFileError:
            self.repair()
            raise
        if any(map(_is_unclosed, self.paths)):  # DuckDB takes a list that is cut off after a comma
            self.repair()
        self._telling = telling_records(session.local, self._records)
        shapes = """SELECT file_index, CASE WHEN starts_with(json, '{') OR json_type(json) = 'OBJECT'
                                            THEN json_keys(json) END
                    FROM $records AS r GROUP BY 1, 2 ORDER BY min(place)"""
        self._shapes = session.local.fetch(sql(shapes, records=self._telling))
        if any(names is None or len(set(names)) < len(names) for _, names in self._shapes):
            self._refuse_odd_record()
        # Only these records can hold a number that its JSON type does not describe.
        long = sql(
            "SELECT * FROM $records AS r WHERE $long", records=self._telling, long=json_numbers.is_long(column("json"))
        )
        self._doubtful = session.local.materialize(long)
        rounded = json_numbers.is_guarded(json_numbers.guarded(column("json")))
        query = sql("SELECT 1 FROM $records WHERE $rounded LIMIT 1", records=self._doubtful, rounded=rounded)
        self._has_long_numbers = bool(session.local.fetch(query))
        self.unite([self._fields()])

    def _read(self) -> Expr:
        # Each of DuckDB's threads sets aside twice this.
        affordable = self.session.memory_limit // (16 * CORES) if self.session.memory_limit else LARGEST_RECORD
        largest = max(min(LARGEST_RECORD, affordable, self.size), 1 << 16)
        reader = self.reader("read_json_objects", range(len(self.files)), format="auto", maximum_object_size=largest)
        return sql("SELECT json, file_index FROM $reader", reader=reader)

    def _stored_names(self, file: int) -> list[str]:
        return [name for index, names in self._shapes if index == file for name in names]

    def _fresh_scan(self) -> Expr:
        self._records = self._read()
        return super()._fresh_scan()

    def _parsed(self, names: list[str], records: Expr) -> Expr:
        """Each record with its `fields`, a list of JSON values. One call parses the record once for all."""
        pointers = array(map(pointer, names))
        fields = call("json_extract", column("json"), pointers)
        if self._has_long_numbers:
            fields = sql(
                "list_transform($fields, lambda field: $restored)",
                fields=call("json_extract", json_numbers.guarded(column("json")), pointers),
                restored=json_numbers.restored(sql("field")),
            )
        return sql("SELECT *, $fields AS fields FROM $records", fields=fields, records=records)

    def scan(self, *, numbered: bool) -> Expr:
        return self.scan_of(self.stored.names, numbered=numbered)

    def scan_of(self, names: Collection[str], *, numbered: bool) -> Expr:
        template = "SELECT *, rowid AS _onerow_position FROM $records"
        is_held = isinstance(self._records, exp.Table)
        records = sql(template, records=self._records) if is_held else with_positions(self._records)
        wanted = Schema([field for field in self.stored if field.name in names] or self.stored, self.label)
        values = {folded(field.name): _value(index, field) for index, field in enumerate(wanted)}
        helpers = [alias(column("json"), RECORD), *[column(POSITION)] * numbered]
        return self.select(range(len(self.files)), values, self._parsed(wanted.names, records), *helpers)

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
        natives = [
            _native(*facts) or self._decimal(name) for name, facts in zip(names, self._facts(names), strict=True)
        ]
        if "JSON" in natives:
            self._refuse_deep_records()
            self._refuse_wrapper()
        return [Column(name, kind_of(native), native) for name, native in zip(names, natives, strict=True)]

    def _facts(self, names: list[str]) -> list[tuple[Any, ...]]:
        """For each field, the arguments of `_native`."""
        engine, pointers = self.session.local, array(map(pointer, names))
        template = "SELECT $lists FROM (SELECT DISTINCT json_type(json, $pointers) AS fields FROM $records AS r)"
        lists = [sql("list(DISTINCT $field)", field=_field(index)) for index in range(len(names))]
        types = engine.one(sql(template, lists=lists, pointers=pointers, records=self._telling))
        facts: dict[str, tuple[Any, ...]] = {
            name: (set(found) - {None, "NULL"}, 0, False, False) for name, found in zip(names, types, strict=True)
        }
        numeric = [name for name, (found, *_) in facts.items() if found and found <= _NUMBERS]
        if numeric and engine.count(self._doubtful):
            measures = [self._measures(_field(index)) for index in range(len(numeric))]
            query = sql(
                "SELECT $measures FROM $parsed", measures=measures, parsed=self._parsed(numeric, self._doubtful)
            )
            facts |= {
                name: (facts[name][0], *found.values()) for name, found in zip(numeric, engine.one(query), strict=True)
            }
        return list(facts.values())

    def _measures(self, field: Expr) -> Expr:
        template = """{'digits': max(CASE WHEN $whole THEN length(ltrim($field, '-')) END),
                       'large': bool_or($whole AND TRY_CAST(CAST($field AS TEXT) AS BIGINT) IS NULL),
                       'long': bool_or($long)}"""
        long = self._has_long_numbers and json_numbers.is_guarded(json_numbers.guarded(field))
        return sql(template, field=field, whole=call("regexp_full_match", field, "-?[0-9]+"), long=long)

    def _decimal(self, name: str) -> str:
        """The type of numbers that neither an integer nor a double holds."""
        template = """SELECT max(length(split_part($text, '.', 1))), max(length(split_part($text, '.', 2))),
                             bool_or($text ILIKE '%e%') FROM $parsed WHERE $text <> 'null'"""
        text = sql("ltrim(CAST($field AS TEXT), '-')", field=_field(0))
        parsed = self._parsed([name], self._records)
        whole, scale, exponents = self.session.local.one(sql(template, text=text, parsed=parsed))
        return "JSON" if exponents or whole + scale > 38 else f"DECIMAL(38,{scale})"

    def _refuse_deep_records(self) -> None:
        template = """SELECT file_index, $brackets FROM $records
                      WHERE CASE WHEN strlen(json) > 2 * $most
                                 THEN strlen(json) - strlen(replace(replace(json, '[', ''), '{', '')) > $most END"""
        brackets = call("regexp_replace", column("json"), r'"(?:\\.|[^"\\])*"|[^][{}"]+', "", "g")
        for file, found in self.session.local.fetch(
            sql(template, brackets=brackets, records=self._records, most=DEEPEST)
        ):
            if any(depth > DEEPEST for depth in accumulate(1 if mark in "[{" else -1 for mark in found)):
                raise _too_deep(self.files[file].label)

    def _refuse_wrapper(self) -> None:
        """An API's answer, {"data": [...]}, would otherwise pass as a single row with no duplicates."""
        if self.session.local.count(self._records) > len(self.files):
            return
        if all(file.format.name == "json" and _first_character(path) == "{" for file, path in self._each()):
            (record,) = self.session.local.one(sql("SELECT json FROM $records LIMIT 1", records=self._records))
            fields = json.loads(record)
            if {type(value) for value in fields.values()} in ({dict}, {list}) and len(fields) > 1:
                raise InputError(
                    f"{self.files[0].label}: one object of objects or of lists, where a list of records is needed. In "
                    "pandas, save with orient='records'; or pass --input-format jsonl to read the object as one row."
                )
            for name, value in fields.items():
                if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
                    raise InputError(
                        f"{self.files[0].label}: one object, with its records inside {name!r}. Save that list "
                        "as the whole file, or pass --input-format jsonl to read the object as one row."
                    )

    def _each(self) -> Iterator[tuple[DataFile, Path]]:
        return zip(self.files, self.paths, strict=True)

    def repair(self) -> None:
        for file, path in self._each():
            line = 0
            try:
                if file.format.name == "json":
                    json.loads(path.read_text(encoding="utf-8-sig"))
                    continue
                for line, text in _filled_lines(path):  # noqa: B007
                    json.loads(text.rstrip())
            except UnicodeDecodeError:
                raise undecodable(file.label) from None
            except RecursionError:
                raise _too_deep(file.label) from None
            except json.JSONDecodeError as error:
                if "\0" in error.doc[:4]:
                    raise undecodable(file.label) from None
                raise InputError(
                    f"{file.label}, line {line or error.lineno}: not valid JSON ({error.msg}: column {error.colno}). "
                    "Correct the line, or fetch the file again if it is cut short."
                ) from None

    def place(self, file: int, row: int) -> str:
        if self.files[file].format.name == "jsonl":
            for line, _ in islice(_filled_lines(self.paths[file]), row, row + 1):
                return f"{self.files[file].label}, line {line}"
        return f"{self.files[file].label}, record {row + 1:,}"


def _too_deep(label: str) -> InputError:
    return InputError(f"{label}: values are nested too deeply; the limit is {DEEPEST} levels. Flatten them.")


def _native(found: set[str], digits: int | None, large: bool, long: bool) -> str | None:
    """A field's type from its values' JSON types and its longest whole number; None if it needs a decimal."""
    if found <= {"VARCHAR"}:
        return "VARCHAR"
    if found == {"BOOLEAN"}:
        return "BOOLEAN"
    if not found <= _NUMBERS:
        return "JSON"
    if "DOUBLE" in found:  # which is also the type of a whole number beyond 64 bits
        return None if long or (digits or 0) > _EXACT_IN_A_FLOAT else "DOUBLE"
    return None if large else "BIGINT"


def _field(index: int) -> Expr:
    return call("list_extract", column("fields"), index + 1)


def _value(index: int, field: Column) -> Expr:
    value = sql("nullif($item, 'null')", item=_field(index))
    if field.native == "JSON":
        return value
    return (
        call("json_extract_string", value, "$")
        if field.native == "VARCHAR"
        else cast(cast(value, "TEXT"), field.native)
    )


def _filled_lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open(encoding="utf-8-sig") as file:
        yield from ((line, text) for line, text in enumerate(file, 1) if text.strip())


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096).removeprefix(b"\xef\xbb\xbf")


def _first_character(path: Path) -> str:
    return _head(path).lstrip()[:1].decode("latin-1")


def _is_unclosed(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 4096, 0))
        return _first_character(path) == "[" and not file.read().rstrip().endswith(b"]")


def _is_empty(path: Path) -> bool:
    return path.stat().st_size < 4096 and re.fullmatch(rb"\s*(\[\s*\])?\s*", _head(path)) is not None
