"""A table as the destination of `-o` or `--removed`."""

from onerow.backends.plan import planning
from onerow.backends.table import Table, open_table
from onerow.core.errors import InputError
from onerow.core.locations import TableLocation, table_location
from onerow.core.options import OutputOptions
from onerow.io.destinations.base import Destination
from onerow.io.files.parquet.reader import require_portable
from onerow.io.rows import Rows
from onerow.io.sources import Source
from onerow.sqlgen.changes import Delete, DropTable, Insert, ReplaceTable
from onerow.sqlgen.dialect import Layout
from onerow.sqlgen.schema import Schema
from onerow.sqlgen.trees import alias, column, sql


class TableOutput(Destination):
    def __init__(self, location: TableLocation, source: Source, options: OutputOptions) -> None:
        super().__init__(location.label, source, options)
        self._location = location
        removed = table_location(options.get("removed"), connected="connection" in self.session.options)
        self._is_private = bool(source.table) and location == removed  # like a backup, it holds a table's dropped rows
        self._is_private |= location == table_location(self.session.options.get("rejects"), connected=False)
        self._table = open_table(location, self.session, write=False)
        if self._table.is_same(source.table):
            raise InputError(f"{self.label}: this is the source. Write somewhere else, or use --in-place.")
        self._require_replaceable(self._table)

    def is_same(self, other: Destination) -> bool:
        return isinstance(other, TableOutput) and self._table.is_same(other._table)

    def prepare(self, rows: Rows) -> None:
        require_portable(rows.source.files, rows.schema)
        self._table = open_table(self._location, self.session, write=True)
        moved = self.session.moved(rows.typed(), rows.source.engine, self._table.engine)
        if self._table.exists and rows.source.table and rows.source.table.stored.kind == "view":
            # The view may read the very table that is about to be emptied.
            moved = self._table.engine.materialize(moved)
        stored_name = self._table.engine.dialect.stored_name
        names = {old: old if old in self._table.schema.names else stored_name(old) for old in rows.schema.names}
        values = [alias(column(old), new) for old, new in names.items()]
        self._rows = sql("SELECT $values FROM $rows AS r", values=values, rows=moved)
        self._key = [names[part.name] for part in rows.key if part.name in names]

    def publish(self) -> None:
        with planning(self._table, write=True) as plan:
            target, columns = plan.target, plan.engine.describe(self._rows)
            self._require_replaceable(target)
            schema = Schema(columns, self.label)
            key = tuple(col for col in columns if col.name in self._key)
            layout = Layout(key, schema.pick(self.options.get("partition_by"), "--partition-by"))
            natives = {col.name: col.native for col in columns}
            order = plan.engine.dialect.insertion_order(layout)
            rows = sql("SELECT * FROM $rows AS r ORDER BY $order", rows=self._rows, order=order)
            filling = Insert(target.name, list(natives), rows)
            if list(natives.items()) == [(col.name, col.native) for col in target.schema]:
                # Emptying the table keeps its grants, its indexes and the views on it.
                if target.database.is_referenced(target.name):
                    raise InputError(
                        f"{self.label}: a foreign key refers to it, so it is not overwritten. Use load --mode upsert."
                    )
                plan.changes.rows += [Delete(target.name), filling]
            elif target.exists and target.database.replacing(target.name, rows, layout):
                plan.changes.before.append(ReplaceTable(target.name, rows, layout))
            else:
                if target.exists:
                    plan.changes.before.append(DropTable(target.name))
                plan.create(target, natives, private=self._is_private, layout=layout)
                plan.changes.rows.append(filling)
            if plan.state.revision:  # what loads remembered was about the old rows
                plan.start_afresh()
                plan.record("overwrite", {})

    def _require_replaceable(self, table: Table) -> None:
        table.require_writable()
        if table.exists and not self.options.get("overwrite"):
            raise InputError(f"{self.label}: the table exists. Pass --overwrite to replace its rows.")
