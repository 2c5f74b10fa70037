"""Data files as a relation on DuckDB."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
from sqlglot import exp

from onerow.backends.lakehouse.dialect import ADDRESS, PLACE_BITS, Field
from onerow.backends.lakehouse.engine import LakehouseEngine
from onerow.backends.lakehouse.store import Store
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, alias, array, call, column, sql, struct


@dataclass(frozen=True)
class File:
    path: str
    size: int
    rows: int | None = None
    has_deletions: bool = False
    is_removable: bool = True  # whether the library can take it out of the table


class Files:
    """Parquet files, numbered by their place in `all`."""

    def __init__(self, engine: LakehouseEngine, store: Store, fields: Sequence[Field], files: Sequence[File]) -> None:
        self.all, self.fields, self._engine, self._store = files, fields, engine, store
        self._views: dict[tuple[int, ...], exp.Table] = {}

    def view(self, numbers: Sequence[int]) -> Expr:
        """The rows of some files, with ADDRESS. A column that a file lacks is NULL."""
        if (chosen := tuple(numbers)) not in self._views:
            self._views[chosen] = self._engine.temporary("files")
            self._engine.execute(temporary_view(self._views[chosen], self._scan(numbers)))
        return self._views[chosen]

    def near(self, rows: Expr, columns: Sequence[Column]) -> list[int]:
        """The files in which a row might equal one of `rows` in those columns."""
        return list(range(len(self.all)))

    def _scan(self, numbers: Sequence[int]) -> Expr:
        return self._parquet(numbers, {field["name"]: field for field in self.fields})

    def _parquet(self, numbers: Sequence[int], fields: Mapping[str, Field]) -> Expr:
        """`fields` are by the names that the files have for them."""
        numbered, native_of = self._variable(numbers, "BIGINT"), self._engine.dialect.native_of
        files = [self.all[number] for number in numbers]
        paths = self._variable([self._store.readable(file.path, file.size) for file in files], "VARCHAR")
        # Numbering the columns keeps a user's `file_index` from hiding DuckDB's.
        labels = {field["name"]: f"c{index}" for index, field in enumerate(fields.values())}
        types = [
            struct({"name": labels[f["name"]], "type": native_of(f), "default_value": None}) for f in fields.values()
        ]
        schema = call("map", array(fields), array(types))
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
            self._engine.connection.execute(
                f"SET VARIABLE {variable} = {self._engine.dialect.render(value)}"
            ).fetchall()
        return call("getvariable", variable)


def temporary_view(view: exp.Table, query: Expr) -> Expr:
    properties = exp.Properties(expressions=[exp.TemporaryProperty()])
    return exp.Create(this=view.copy(), kind="VIEW", expression=query, replace=True, properties=properties)


def without(rows: Expr, gone: Expr) -> Expr:
    """Both have ADDRESS."""
    return sql("SELECT * FROM $rows AS r ANTI JOIN $gone AS g USING (_onerow_address)", rows=rows, gone=gone)


def conformed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """DuckDB's Arrow types know nothing of NOT NULL or of a column's metadata."""

    def converted(values: pa.Array, field: pa.Field) -> pa.Array:
        # A cast would refuse a NULL struct that has a NOT NULL field.
        is_strict = "not null" in str(field.type)
        return pa.array(values.to_pylist(), field.type) if is_strict else values.cast(field.type)

    return pa.record_batch([*map(converted, batch.columns, schema)], schema)
