"""An Iceberg catalog behind the tests' database interface. Only PyIceberg reads and writes its tables here."""

import json
import re
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io.pyarrow import _dataframe_to_data_files

import onerow
from tests.support.databases import Database, quoted

_DUCKDB = duckdb.connect(config={"arrow_lossless_conversion": True, "threads": 1})
_DUCKDB.execute("SET GLOBAL TimeZone = 'UTC'")


def as_dicts(rows):
    """With the Python values that the other engines give."""
    return [dict(zip(rows.column_names, row, strict=True)) for row in _DUCKDB.from_arrow(rows).fetchall()]


class Lake(Database):
    name, slot, address = "iceberg", "?", "iceberg://lake"

    def __init__(self, settings):
        self.catalog = SqlCatalog("lake", **settings)
        self.catalog.create_namespace("default")

    def table(self, name):
        return self.catalog.load_table(("default", name))

    def escaped(self, text):
        return text

    def rows(self, table):
        if table.endswith("_current"):  # there are no views, and `read` takes this one's place
            return onerow.read(self.at(table.removesuffix("_current"))).data.to_pylist()
        side = re.fullmatch("_onerow_(.*)__(.*)", table)
        return as_dicts(pq.read_table(self.sides(side[1])[side[2]]) if side else self.table(table).scan().to_arrow())

    def tables(self):
        stored = self._stored()
        return sorted(stored + [f"_onerow_{name}__{role}" for name in stored for role in self.sides(name)])

    def sides(self, name):
        """Each side table's file by its role, found as docs/iceberg.md says."""
        table = self.table(name)
        if "onerow.run" not in table.properties:
            return {}
        folder = Path(table.location().removeprefix("file://"))
        tables = json.loads((folder / f"{table.properties['onerow.run']}.manifest").read_text())["tables"]
        return {name.partition("__")[2]: str(folder / entry["file"]) for name, entry in tables.items()}

    def create(self, table, columns, rows=()):
        with self.connect(tables=[]) as connection:
            definitions = ", ".join(f"{quoted(name)} {kind}" for name, kind in columns.items())
            connection.execute(f"CREATE TABLE {quoted(table)} ({definitions})")
            values = [value for row in rows for value in (map(row.get, columns) if isinstance(row, dict) else row)]
            if values:
                slots = ", ".join([f"({', '.join('?' * len(columns))})"] * len(rows))
                connection.execute(f"INSERT INTO {quoted(table)} VALUES {slots}", values)
        return self.at(quoted(table))

    def sql(self, statement, parameters=None):
        named = [name for name in self._stored() if name.replace('"', '""') in statement]
        with self.connect(named) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else []

    @contextmanager
    def connect(self, tables=None):
        """SQL runs on copies in DuckDB, and a table that it changed is written back whole."""
        with _DUCKDB.cursor() as connection:
            connection.execute(f"ATTACH ':memory:' AS {(copies := self.fresh('copies'))}; USE {copies}")
            for name in self._stored() if tables is None else tables:
                connection.register("copied", self.table(name).scan().to_arrow())
                connection.execute(f"CREATE TABLE {quoted(name)} AS FROM copied")
                for role, file in self.sides(name).items():
                    connection.read_parquet(file).create_view(f"_onerow_{name}__{role}")
            before = _contents(connection)
            yield connection
            after = _contents(connection)
            connection.execute(f"USE memory; DETACH {copies}")
        for name in before.keys() - after.keys():
            self.catalog.drop_table(("default", name))
        for name, rows in after.items():
            if name not in before:
                place = f"{self.catalog.properties['warehouse']}/default/{quote(name, safe='')}"
                with self.catalog.create_table_transaction(("default", name), rows.schema, place) as transaction:
                    transaction.append(rows)
            elif str(rows.to_pydict()) != str(before[name].to_pydict()):
                self._write_back(self.table(name), rows)

    def _write_back(self, table, rows):
        """In one snapshot, as an engine's UPDATE would."""
        with table.transaction() as transaction:
            with transaction.update_schema() as schema:
                for name in set(table.schema().column_names) - set(rows.column_names):
                    if "." not in name:
                        schema.delete_column(name)
                schema.union_by_name(rows.schema)
            with transaction.update_snapshot().overwrite() as snapshot:
                for task in table.scan().plan_files():
                    snapshot.delete_data_file(task.file)
                for file in _dataframe_to_data_files(transaction.table_metadata, rows, table.io) if len(rows) else ():
                    snapshot.append_data_file(file)

    def _stored(self):
        return sorted(name for _, name in self.catalog.list_tables("default"))


def _contents(connection):
    names = connection.execute("SELECT table_name FROM duckdb_tables() WHERE database_name = current_database()")
    return {name: _plain(connection.sql(f"FROM {quoted(name)}").to_arrow_table()) for (name,) in names.fetchall()}


def _plain(rows):
    """Without DuckDB's extension types, other than UUID."""
    plain = {pa.bool8(): pa.bool_(), pa.json_(): pa.string()}
    types = [next((to for of, to in plain.items() if of == field.type), field.type) for field in rows.schema]
    return rows.cast(pa.schema(zip(rows.column_names, types, strict=True)))
