"""Parquet files as a relation."""

from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate, groupby
from typing import TYPE_CHECKING

from sqlglot import exp

from onerow.backends.session import Session
from onerow.core.errors import InputError, OnerowError
from onerow.io.files.file_set import DataFile, FileSet, per_file
from onerow.sqlgen.schema import folded, require_usable_names
from onerow.sqlgen.trees import POSITION, Expr, alias, call, cast, column, name, sql, union_all

if TYPE_CHECKING:
    from onerow.io.files.parquet.arrow import ArrowFiles
    from onerow.io.mask import Mask


class ParquetFiles(FileSet):
    is_text = False

    def __init__(self, label: str, files: list[DataFile], session: Session) -> None:
        super().__init__(label, files, session)
        if remote := [file.stored for file in files if file.stored and file.is_read_remotely]:
            from onerow.io.files.object_store.mount import mount

            mount(remote, session)
        self._opened_as = self._stamps()
        if plain := self._one_plain_file():
            self._layouts, self._names, sizes = [0], {0: plain[0]}, [plain[1]]
        else:
            self._layouts, sizes = self.arrow.layouts, [footer.num_rows for footer in self.arrow.footers]
            self._names = {first: schema.names for first, schema in self.arrow.schemas.items()}
        self.starts = [0, *accumulate(sizes)]
        self.row_count = self.starts[-1]
        self._columns = {}
        for first, names in self._names.items():
            require_usable_names(names, files[first].label)
            rows = sql("SELECT * FROM $file", file=self.reader("read_parquet", [first]))
            self._columns[first] = session.local.describe(rows)
        self.unite(self._columns.values())
        if len(self._columns) > 1:
            _ = self.arrow.schema

    @cached_property
    def arrow(self) -> "ArrowFiles":
        from onerow.io.files.parquet.arrow import ArrowFiles

        return ArrowFiles(self)

    def _one_plain_file(self) -> tuple[list[str], int] | None:
        """Its columns and its size, if it needs none of Arrow's checks. Loading Arrow is a fifth of a small run."""
        if len(self.files) > 1 or self.files[0].is_read_remotely:
            return None
        template = """SELECT list(name ORDER BY column_id)[2:], (SELECT num_rows FROM $footer) FROM $schema
                      HAVING count(*) FILTER (num_children > 0) = 1 AND coalesce(max(precision), 0) <= 38"""
        footer, schema = (
            exp.Table(this=call(of, self.addresses([0]))) for of in ("parquet_file_metadata", "parquet_schema")
        )
        try:
            return next(iter(self.session.local.fetch(sql(template, footer=footer, schema=schema))), None)
        except OnerowError:  # Arrow names the fault
            return None

    def require_unchanged(self) -> None:
        if self._stamps() != self._opened_as:
            raise InputError(f"{self.label}: it changed while it was read. Nothing was written; run again.")

    def _stamps(self) -> list[tuple[int, int, int]]:
        local = (path.stat() for file, path in zip(self.files, self.paths, strict=True) if not file.is_read_remotely)
        return [(status.st_ino, status.st_size, status.st_mtime_ns) for status in local]

    def repair(self) -> None:
        self.arrow.verify()

    def scan(self, *, numbered: bool) -> Expr:
        return self._scan(range(len(self.files)))

    def _stored_names(self, file: int) -> list[str]:
        return self._names[self._layouts[file]]

    def _is_as_given(self, file: int) -> bool:
        return self.files[file].format.compression is None

    def scan_within(self, mask: "Mask") -> Expr:
        flags = mask.flags()
        files = [index for index in range(len(self.files)) if flags[self.starts[index] : self.starts[index + 1]].any()]
        return self._scan(files or [0])

    def _scan(self, files: Iterable[int]) -> Expr:
        return union_all([self._scan_alike(list(run)) for _, run in groupby(files, self._layouts.__getitem__)])

    def _scan_alike(self, files: list[int]) -> Expr:
        stored = self._columns[self._layouts[files[0]]]
        natives = {folded(wanted.name): wanted.native for wanted in self.schema}
        # Numbered names, so that no column of the user's hides file_index or file_row_number.
        reader = self.reader("read_parquet", files)
        reader.set("alias", exp.TableAlias(this=name("r"), columns=[name(f"c{i}") for i in range(len(stored))]))
        values: dict[str, Expr] = {}
        for index, col in enumerate(stored):
            native, value = natives[folded(col.name)], column(f"c{index}")
            values[folded(col.name)] = value if col.native == native else cast(value, native)
        position = sql("file_row_number + $start", start=per_file([self.starts[file] for file in files]))
        return self.select(files, values, reader, alias(position, POSITION))
