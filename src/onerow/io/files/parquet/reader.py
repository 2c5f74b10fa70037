"""Parquet files as a relation."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING

from sqlglot import exp

from onerow.backends.duckdb.dialect import DUCKDB, kind_of
from onerow.backends.session import Session
from onerow.core.errors import InputError, OnerowError
from onerow.io.files.file_set import DataFile, FileSet, per_file
from onerow.io.files.layouts import in_file_order
from onerow.sqlgen.schema import Column, Kind, Schema, folded, require_usable_names
from onerow.sqlgen.trees import POSITION, Expr, Part, alias, call, cast, column, name, node, sql

if TYPE_CHECKING:
    from onerow.io.files.parquet.arrow import ArrowFiles
    from onerow.io.mask import Mask

_FROM_DURATION = {"s": "$value * 1000000", "ms": "$value * 1000", "us": "$value", "ns": "$value // 1000"}


class ParquetFiles(FileSet):
    is_text = False

    def __init__(self, label: str, files: list[DataFile], session: Session) -> None:
        super().__init__(label, files, session)
        if remote := [file.stored for file in files if file.stored and file.is_read_remotely]:
            from onerow.io.files.object_store.buckets import StoredObject
            from onerow.io.files.object_store.mount import mount

            mount([item for item in remote if isinstance(item, StoredObject)], session)
        self._settings: dict[str, Part] = {"can_have_nan": True}  # most writers leave NaN out of their statistics
        self._indexes: dict[int, tuple[str, int, int]] = {}  # by file: the name, start and step of a pandas range index
        self._durations: dict[str, str] = {}  # the unit of each, by folded name
        self._has_old_statistics = False
        self.arrow_only: set[Column] = set()  # see `require_portable`
        if plain := self._one_plain_file():
            self._layouts, names, sizes = [0], {0: plain[0]}, [plain[1]]
        else:
            arrow = self.arrow
            self._layouts, sizes = arrow.layouts, arrow.sizes
            names = {layout: schema.names for layout, schema in arrow.schemas.items()}
            self._indexes.update(arrow.indexes)
            self._has_old_statistics = self._lacks_column_orders()
            if arrow.int96_unit == "ns":
                self._settings["int96_as"] = "timestamp_ns"
        self.starts = [0, *accumulate(sizes)]
        self.row_count = self.starts[-1]
        self.stored_columns = {layout: self._describe(layout, names[layout]) for layout in names}
        self.unite(self.stored_columns.values())
        if not plain:
            self.schema = Schema([self._as_arrow_declares(col) for col in self.schema], label)

    @cached_property
    def arrow(self) -> "ArrowFiles":
        from onerow.io.files.parquet.arrow import ArrowFiles

        return ArrowFiles(self)

    def _one_plain_file(self) -> tuple[list[str], int] | None:
        """Its columns and its size, if it needs none of Arrow's checks. Loading Arrow is a fifth of a small run."""
        if len(self.files) > 1 or self.files[0].is_read_remotely:
            return None
        query = sql(
            """SELECT list(name ORDER BY column_id)[2:], (SELECT count(*) FROM $rows) FROM $schema
               HAVING count(*) FILTER (num_children > 0) = 1 AND coalesce(max(precision), 0) <= 38
                  AND count(*) FILTER (type = 'INT96' OR duckdb_type = 'TIME WITH TIME ZONE') = 0
                  AND (SELECT count(column_orders) FROM $footer) = 1
                  AND (SELECT count(*) FROM $keys WHERE key IN ('ARROW:schema', 'pandas')) = 0""",
            rows=self.reader("read_parquet", [0]),
            schema=self._metadata("parquet_schema", [0]),
            footer=self._metadata("parquet_file_metadata", [0]),
            keys=self._metadata("parquet_kv_metadata", [0]),
        )
        try:
            return next(iter(self.session.local.fetch(query)), None)
        except OnerowError:  # Arrow names the fault
            return None

    def _metadata(self, function: str, files: Sequence[int]) -> Expr:
        return exp.Table(this=call(function, self.addresses(files)))

    def _lacks_column_orders(self) -> bool:
        """Writers from before column orders compared signed bytes, so their minimums and maximums can be wrong."""
        by_writer = {footer.created_by: index for index, footer in enumerate(self.arrow.footers)}
        footers = self._metadata("parquet_file_metadata", list(by_writer.values()))
        query = sql("SELECT 1 FROM $footers WHERE column_orders IS NULL", footers=footers)
        try:
            return bool(self.session.local.fetch(query))
        except InputError:  # as on the plain footer of an encrypted file
            self.arrow.verify()
            raise

    def _describe(self, layout: int, names: list[str]) -> list[Column]:
        require_usable_names(names, self.files[layout].label)
        rows = sql("SELECT * FROM $file", file=self.reader("read_parquet", [layout], **self._settings))
        columns = self.session.local.describe(rows)
        if layout in self._indexes:
            columns.append(Column(self._indexes[layout][0], Kind.INTEGER, "BIGINT"))
        return columns

    def _as_arrow_declares(self, col: Column) -> Column:
        """A column with the type that all the files share, and with what DuckDB does not read of Arrow's types."""
        import pyarrow as pa

        from onerow.io.files.parquet.probes import has_whole_microseconds
        from onerow.io.files.parquet.unify import is_arrow_only

        field = self.arrow.schema.field(col.name)
        natives = {at.native for at in self.arrow.columns[folded(col.name)].values() if at.field.type == field.type}
        if col.kind is Kind.TEXT and len(categories := self.arrow.categories.get(col.name, ())):
            native = f"ENUM({', '.join(DUCKDB.render(node(value.as_py())) for value in categories)})"
        elif pa.types.is_duration(field.type) and has_whole_microseconds(self.arrow, field):
            native, self._durations[folded(col.name)] = "INTERVAL", field.type.unit
        elif natives or not self.arrow.columns[folded(col.name)]:
            native = min(natives, default=col.native)
        else:
            view = self.session.local.view_of(pa.Table.from_batches([], pa.schema([field])))
            native = self.session.local.describe(sql("SELECT * FROM $view", view=view))[0].native
        declared = Column(col.name, kind_of(native), native)
        if is_arrow_only(field) and native != "INTERVAL":
            self.arrow_only.add(declared)
        return declared

    def repair(self) -> None:
        self.arrow.verify()

    def scan(self, *, numbered: bool) -> Expr:
        return self._scan(range(len(self.files)))

    def _stored_names(self, file: int) -> list[str]:
        return [col.name for col in self.stored_columns[self._layouts[file]]]

    def _is_as_given(self, file: int) -> bool:
        return self.files[file].format.compression is None

    def scan_within(self, mask: "Mask") -> Expr:
        flags = mask.flags()
        files = [index for index in range(len(self.files)) if flags[self.starts[index] : self.starts[index + 1]].any()]
        return self._scan(files or [0])

    def _scan(self, files: Iterable[int]) -> Expr:
        return in_file_order(files, self._layouts, self.size, self._scan_alike)

    def _scan_alike(self, files: list[int]) -> Expr:
        stored = self.stored_columns[self._layouts[files[0]]]
        natives = {folded(wanted.name): wanted.native for wanted in self.schema}
        # Numbered names, so that no column of the user's hides file_index or file_row_number.
        names = [f"c{index}" for index in range(len(stored) - (files[0] in self._indexes))]
        reader = self.reader("read_parquet", files, **self._settings)
        reader.set("alias", exp.TableAlias(this=name("r"), columns=[*map(name, names)]))
        # TRY hides a column's statistics from DuckDB, which would skip row groups by them.
        cells: list[Expr] = [call("try", column(at)) if self._has_old_statistics else column(at) for at in names]
        if files[0] in self._indexes:
            _, starts, steps = zip(*map(self._indexes.__getitem__, files), strict=True)
            cells.append(sql("$start + $step * file_row_number", start=per_file(starts), step=per_file(steps)))
        values: dict[str, Expr] = {}
        for col, value in zip(stored, cells, strict=True):
            key = folded(col.name)
            if key in self._durations:
                value = call("to_microseconds", sql(_FROM_DURATION[self._durations[key]], value=value))
            values[key] = value if col.native == natives[key] else cast(value, natives[key])
        position = sql("file_row_number + $start", start=per_file([self.starts[file] for file in files]))
        return self.select(files, values, reader, alias(position, POSITION))


def require_portable(files: FileSet | None, columns: Iterable[Column]) -> None:
    """Before rows leave Parquet for another format or a table, refuse any column that would lose its unit."""
    for col in columns:
        if isinstance(files, ParquetFiles) and col in files.arrow_only:
            raise InputError(
                f"{files.label}: {col.name} would lose its unit outside Parquet, since only Arrow and pandas know its "
                f"type. Export it in another type, or pass --types '{col.name}=text' to accept the bare numbers."
            )
