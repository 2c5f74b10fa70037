"""The files of a Delta table's version, with their partition values, statistics and deletion vectors."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from onerow.backends.delta.log import Log
from onerow.backends.lakehouse.dialect import PLACE_BITS, Field
from onerow.backends.lakehouse.engine import LakehouseEngine
from onerow.backends.lakehouse.files import File, Files, without
from onerow.backends.lakehouse.pruning import BOUNDED, fact, overlapping
from onerow.core.errors import InputError
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, alias, sql

_UNESCAPED = "!$&'()+,/:;=@"  # what delta-rs leaves as it is in a path, besides letters, digits and _.-~


class TableFiles(Files):
    def __init__(self, engine: LakehouseEngine, log: Log) -> None:
        self._log, self._actions = log, log.files()
        paths, sizes, rows = (self._actions[name].to_pylist() for name in ("path", "size_bytes", "num_records"))
        if any(re.match(r"/|[\w+.-]+:/", path) for path in paths):
            raise InputError(f"{log.label}: its files lie outside its folder, as a shallow clone's do. Use Spark.")
        has_vectors = "deletion_vector" in self._actions.column_names
        vectors = self._actions["deletion_vector"].to_pylist() if has_vectors else [None] * len(paths)
        removable = [quote(unquote(path), _UNESCAPED) == path for path in paths]
        files = list(map(File, map(unquote, paths), sizes, rows, map(bool, vectors), removable))
        super().__init__(engine, log.store, [f for f in log.fields if f["name"] not in log.partition_by], files)

    def _scan(self, numbers: Sequence[int]) -> Expr:
        rows = self._parquet(numbers, {_physical(field): field for field in self.fields})
        if any(self.all[number].has_deletions for number in numbers):
            rows = without(rows, self._deleted)
        if not self._log.partition_by:
            return rows
        # A filter on partitions crosses this join, so that DuckDB opens only their files.
        template = """SELECT d.*, $values FROM $rows AS d JOIN (
                        SELECT *, CAST(row_number() OVER (ORDER BY number) - 1 AS UBIGINT) AS place
                        FROM $facts WHERE number IN (SELECT unnest($numbered))) AS f ON f.place = d._onerow_place"""
        values = [alias(fact("partition", name), name) for name in self._log.partition_by]
        return sql(template, values=values, rows=rows, facts=self._facts, numbered=self._variable(numbers, "BIGINT"))

    def partition_values(self, name: str) -> list[Any]:
        """Each file's value in a partition column."""
        return [partition[name] for partition in self._actions["partition"].to_pylist()]

    def near(self, rows: Expr, columns: Sequence[Column]) -> list[int]:
        exact = [col for col in columns if col.name in self._log.partition_by]
        physical = {field["name"]: _physical(field) for field in self.fields}
        ranged = {
            physical[col.name]: col
            for col in columns
            if col.kind in BOUNDED and self._has_bounds(physical.get(col.name))
        }
        if len(self.all) < 2 or not (exact or ranged):
            return super().near(rows, columns)
        if exact and ranged:
            numbers = overlapping(self._engine, self._facts, rows, exact, {})
            # Sorting the batch into ranges seldom rules out a partition's only file.
            if len({self.all[number].path.rpartition("/")[0] for number in numbers}) == len(numbers):
                return numbers
        return overlapping(self._engine, self._facts, rows, exact, ranged)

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


def _physical(field: Field) -> str:
    return str(field["metadata"].get("delta.columnMapping.physicalName", field["name"]))
