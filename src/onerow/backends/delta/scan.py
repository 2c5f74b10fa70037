"""Data files as a relation on DuckDB, and which of them could hold a batch's keys."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa
from sqlglot import exp

from onerow.backends.delta.dialect import ADDRESS, DELTA, PLACE_BITS, Field, native_of
from onerow.backends.delta.log import Log
from onerow.backends.delta.store import Store
from onerow.backends.duckdb.client import DuckDBEngine
from onerow.core.errors import InputError
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, alias, all_of, array, call, column, sql, struct

_UNESCAPED = "!$&'()+,/:;=@"  # what delta-rs leaves as it is in a path, besides letters, digits and _.-~
_BOXES = 1024  # a batch's keys are summed up as this many ranges, which are compared with each file's statistics
# Statistics leave NaN out, and some writers round decimals.
_BOUNDED = (Kind.INTEGER, Kind.DATE, Kind.TEXT, Kind.TIMESTAMP, Kind.INSTANT)


@dataclass(frozen=True)
class File:
    path: str
    size: int
    rows: int | None = None
    has_deletions: bool = False
    is_removable: bool = True  # whether delta-rs would spell its path as the log does


class Files:
    """Parquet files, numbered by their place in `all`."""

    def __init__(self, engine: DuckDBEngine, store: Store, fields: Sequence[Field], files: Sequence[File]) -> None:
        self.all, self.fields, self._engine, self._store = files, fields, engine, store
        self._views: dict[tuple[int, ...], exp.Table] = {}

    def view(self, numbers: Sequence[int]) -> Expr:
        """The rows of some files, with ADDRESS. A column that a file lacks is NULL."""
        if (chosen := tuple(numbers)) not in self._views:
            self._views[chosen] = self._engine.temporary("files")
            self._engine.execute(
                temporary_view(self._views[chosen], self._scan(numbers, self._variable(chosen, "BIGINT")))
            )
        return self._views[chosen]

    def _scan(self, numbers: Sequence[int], numbered: Expr) -> Expr:
        files = [self.all[number] for number in numbers]
        paths = self._variable([self._store.readable(file.path, file.size) for file in files], "VARCHAR")
        # Numbering the columns keeps a user's `file_index` from hiding DuckDB's.
        labels = {field["name"]: f"c{index}" for index, field in enumerate(self.fields)}
        types = [struct({"name": labels[f["name"]], "type": native_of(f), "default_value": None}) for f in self.fields]
        schema = call("map", array(map(_physical, self.fields)), array(types))
        template = "(list_extract($numbered, CAST(file_index AS BIGINT) + 1) << $bits) + file_row_number"
        values = [alias(column(label), name) for name, label in labels.items()]
        values += [alias(sql(template, numbered=numbered, bits=PLACE_BITS), ADDRESS)]
        data = exp.Table(this=call("read_parquet", paths, schema=schema, hive_partitioning=False))
        return sql("SELECT $values, file_index AS _onerow_place FROM $data", values=values, data=data)

    def _variable(self, items: Sequence[object], native: str) -> Expr:
        """A list that may be too long to repeat in statements."""
        variable = self._engine.temporary("files").name
        value = call("from_json", json.dumps(items), json.dumps([native]))
        with self._engine.translated():
            self._engine.connection.execute(f"SET VARIABLE {variable} = {DELTA.render(value)}").fetchall()
        return call("getvariable", variable)


class TableFiles(Files):
    """The files of a table's version, with their partition values, statistics and deletion vectors."""

    def __init__(self, engine: DuckDBEngine, log: Log) -> None:
        self._log, self._actions = log, log.files()
        paths, sizes, rows = (self._actions[name].to_pylist() for name in ("path", "size_bytes", "num_records"))
        if any(re.match(r"/|[\w+.-]+:/", path) for path in paths):
            raise InputError(f"{log.label}: its files lie outside its folder, as a shallow clone's do. Use Spark.")
        has_vectors = "deletion_vector" in self._actions.column_names
        vectors = self._actions["deletion_vector"].to_pylist() if has_vectors else [None] * len(paths)
        removable = [quote(unquote(path), _UNESCAPED) == path for path in paths]
        files = list(map(File, map(unquote, paths), sizes, rows, map(bool, vectors), removable))
        super().__init__(engine, log.store, [f for f in log.fields if f["name"] not in log.partition_by], files)

    def _scan(self, numbers: Sequence[int], numbered: Expr) -> Expr:
        rows = super()._scan(numbers, numbered)
        if any(self.all[number].has_deletions for number in numbers):
            rows = without(rows, self._deleted)
        if not self._log.partition_by:
            return rows
        # A filter on partitions crosses this join, so that DuckDB opens only their files.
        template = """SELECT d.*, $values FROM $rows AS d JOIN (
                        SELECT *, CAST(row_number() OVER (ORDER BY number) - 1 AS UBIGINT) AS place
                        FROM $facts WHERE number IN (SELECT unnest($numbered))) AS f ON f.place = d._onerow_place"""
        values = [alias(_fact("partition", name), name) for name in self._log.partition_by]
        return sql(template, values=values, rows=rows, facts=self._facts, numbered=numbered)

    def partition_values(self, name: str) -> list[Any]:
        """Each file's value in a partition column."""
        return [partition[name] for partition in self._actions["partition"].to_pylist()]

    def near(self, rows: Expr, columns: Sequence[Column]) -> list[int]:
        """The files in which a row might equal one of `rows` in those columns."""
        exact = [col for col in columns if col.name in self._log.partition_by]
        physical = {field["name"]: _physical(field) for field in self.fields}
        ranged = [col for col in columns if col.kind in _BOUNDED and self._has_bounds(physical.get(col.name))]
        if len(self.all) < 2 or not (exact or ranged):
            return list(range(len(self.all)))
        if exact and ranged:
            numbers = self._overlapping(rows, exact, [])
            # Sorting the batch into ranges seldom rules out a partition's only file.
            if len({self.all[number].path.rpartition("/")[0] for number in numbers}) == len(numbers):
                return numbers
        return self._overlapping(rows, exact, ranged)

    def _overlapping(self, rows: Expr, exact: Sequence[Column], ranged: Sequence[Column]) -> list[int]:
        physical = {field["name"]: _physical(field) for field in self.fields}
        groups = [col.ref for col in exact]
        tests = [DELTA.same(column(col.name, "b"), _fact("partition", col.name)) for col in exact]
        values: list[Expr] = [*groups]
        for col in ranged:
            template = "{'low': min($value), 'high': max($value), 'nulls': count($value) < count(*)}"
            values.append(alias(sql(template, value=DELTA.comparable(col.ref, col)), col.name))
            tests.append(_overlaps(col, physical[col.name]))
        template = "SELECT $keys, ntile($boxes) OVER (ORDER BY $keys) AS _onerow_box FROM $rows AS r"
        boxed = sql(template, keys=[col.ref for col in (*exact, *ranged)], boxes=_BOXES, rows=rows)
        if ranged:
            groups.append(column("_onerow_box"))
        boxes = sql("SELECT $values FROM $rows GROUP BY $groups", values=values, rows=boxed, groups=groups)
        template = "SELECT f.number FROM $facts AS f SEMI JOIN $boxes AS b ON $tests ORDER BY 1"
        query = sql(template, facts=self._facts, boxes=boxes, tests=all_of(tests))
        return [number for (number,) in self._engine.fetch(query)]

    def _has_bounds(self, physical: str | None) -> bool:
        schema = self._actions.schema
        parts = ("min", "max", "null_count")
        return all(part in schema.names and physical in schema.field(part).type.names for part in parts)

    @cached_property
    def _facts(self) -> Expr:
        wanted = [name for name in ("partition", "min", "max", "null_count") if name in self._actions.column_names]
        filled = [name for name in wanted if self._actions.schema.field(name).type.num_fields]
        return self._engine.view_of(self._actions.select(filled).append_column("number", pa.arange(0, len(self.all))))

    @cached_property
    def _deleted(self) -> Expr:
        vectors = self._log.deletion_vectors()
        numbers = {file.path: number for number, file in enumerate(self.all)}
        starts = []
        for uri in vectors["filepath"].to_pylist():
            # The table's own URI may be spelt in several ways, so the longest known tail is the file's path.
            parts = unquote(uri).split("/")
            tails = ("/".join(parts[first:]) for first in range(len(parts)))
            starts.append(next(numbers[tail] for tail in tails if tail in numbers) << PLACE_BITS)
        template = """SELECT start + place - 1 AS _onerow_address FROM (
                        SELECT start, unnest(selection_vector) AS kept,
                               generate_subscripts(selection_vector, 1) AS place
                        FROM $vectors) WHERE NOT kept"""
        view = self._engine.view_of(vectors.append_column("start", pa.array(starts, pa.int64())))
        return self._engine.materialize(sql(template, vectors=view), "deleted")


def temporary_view(view: exp.Table, query: Expr) -> Expr:
    properties = exp.Properties(expressions=[exp.TemporaryProperty()])
    return exp.Create(this=view.copy(), kind="VIEW", expression=query, replace=True, properties=properties)


def without(rows: Expr, gone: Expr) -> Expr:
    """Both have ADDRESS."""
    return sql("SELECT * FROM $rows AS r ANTI JOIN $gone AS g USING (_onerow_address)", rows=rows, gone=gone)


def _physical(field: Field) -> str:
    return str(field["metadata"].get("delta.columnMapping.physicalName", field["name"]))


def _fact(part: str, name: str) -> Expr:
    return call("struct_extract", column(part, "f"), name)


def _overlaps(of: Column, physical: str) -> Expr:
    """Whether `f`, a file, may hold a value of `b`, a box. Writers cut long text short, and times to milliseconds."""
    low, high, nulls = (call("struct_extract", column(of.name, "b"), part) for part in ("low", "high", "nulls"))
    least, most, missing = (_fact(part, physical) for part in ("min", "max", "null_count"))
    if of.kind is Kind.TEXT:
        low = sql("left($low, length($most))", low=low, most=most)
    elif of.kind in (Kind.TIMESTAMP, Kind.INSTANT):
        most = sql("$most + INTERVAL 1 MILLISECOND", most=most)
        least = sql("$least - INTERVAL 1 MILLISECOND", least=least)
    template = """($high IS NOT NULL AND coalesce($low <= $most AND $high >= $least, TRUE))
                  OR ($nulls AND coalesce($missing > 0, TRUE))"""
    return sql(template, low=low, high=high, nulls=nulls, least=least, most=most, missing=missing)
