"""A folder of Delta tables behind the tests' database interface. Only delta-rs reads and writes them here."""

import json
import re
import shutil
from contextlib import contextmanager
from urllib.parse import quote

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import CommitProperties, DeltaTable, write_deltalake

import onerow
from tests.support.databases import Database, quoted

# The SQL edits rows, so the history must not show that the table was replaced.
AS_EDIT = CommitProperties({"operationParameters": {"predicate": "edited"}})


def read(uri):
    return pa.table(DeltaTable(uri).scan())


class Lake(Database):
    name, slot = "delta", "?"

    def __init__(self, root):
        self.address, self._names = str(root), set()

    def uri(self, table):
        name = table[1:-1].replace('""', '"') if table.startswith('"') else table
        self._names.add(name)
        return f"{self.address}/{quote(name, safe='').replace('%', '-')}"

    def at(self, table):
        return f"delta://{self.uri(table)}"

    def escaped(self, text):
        return text

    def rows(self, table):
        side = re.fullmatch("_onerow_(.*)__(.*)", table)
        if table.endswith("_current"):  # Delta has no views, and `read` takes this one's place
            return onerow.read(self.at(table.removesuffix("_current"))).data.to_pylist()
        rows = pq.read_table(self.sides(side[1])[side[2]]) if side else read(self.uri(quoted(table)))
        with duckdb.connect() as connection:  # for the Python values that the other engines give
            connection.execute("SET TimeZone = 'UTC'")
            found = connection.from_arrow(rows).fetchall()
        return [dict(zip(rows.column_names, row, strict=True)) for row in found]

    def tables(self):
        return sorted(
            self._stored() + [f"_onerow_{name}__{role}" for name in self._stored() for role in self.sides(name)]
        )

    def sides(self, table):
        """Each side table's file by its role, found as docs/delta.md says."""
        run = DeltaTable(self.uri(quoted(table))).transaction_version("onerow")
        if run is None:
            return {}
        with open(f"{self.uri(quoted(table))}/_onerow/{run}.manifest") as file:
            tables = json.load(file)["tables"]
        return {name.partition("__")[2]: f"{self.uri(quoted(table))}/{entry['file']}" for name, entry in tables.items()}

    def create(self, table, columns, rows=()):
        self.uri(quoted(table))
        return super().create(table, columns, rows)

    @contextmanager
    def connect(self):
        """SQL runs on copies in DuckDB, and a table that it changed is written back whole."""
        with duckdb.connect() as connection:
            connection.execute("SET TimeZone = 'UTC'")
            for name in self._stored():
                connection.register("copied", read(self.uri(quoted(name))))
                connection.execute(f"CREATE TABLE {quoted(name)} AS FROM copied")
                for role, file in self.sides(name).items():
                    connection.read_parquet(file).create_view(f"_onerow_{name}__{role}")
            before = _contents(connection)
            yield connection
            after = _contents(connection)
        for name in before.keys() - after.keys():
            shutil.rmtree(self.uri(quoted(name)))
        for name, rows in after.items():
            if str(rows.to_pydict()) != str(before[name].to_pydict() if name in before else None):
                write_deltalake(
                    self.uri(quoted(name)), rows, mode="overwrite", schema_mode="overwrite", commit_properties=AS_EDIT
                )

    def _stored(self):
        return [name for name in sorted(self._names) if DeltaTable.is_deltatable(self.uri(quoted(name)))]


def _contents(connection):
    names = connection.execute("SELECT table_name FROM duckdb_tables()").fetchall()
    return {name: connection.sql(f"FROM {quoted(name)}").to_arrow_table() for (name,) in names}
