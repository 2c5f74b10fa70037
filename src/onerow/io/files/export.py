"""What the writers of CSV, JSON and Parquet share: DuckDB's COPY statement."""

from collections.abc import Callable, Sequence
from pathlib import Path

from sqlglot import exp

from onerow.core.errors import InputError, shown
from onerow.core.formats import Format
from onerow.core.options import FormatName
from onerow.io.files.file_set import FileSet
from onerow.io.rows import Rows
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, Part, alias, name, node, sql


def copyable_files(rows: Rows, format: FormatName) -> FileSet | None:
    """The source's files, if the rows are unchanged records of theirs and the format is the same."""
    files = rows.source.files
    is_unchanged = rows.mask is not None and not rows.source.retyped
    return files if is_unchanged and files and files.family == Format(format).family else None


class Export:
    """A query of some rows, brought to the embedded engine and written from there."""

    def __init__(self, rows: Rows, query: Expr) -> None:
        self._session = session = rows.source.session
        session.step("Writing")
        self._query = session.moved(query, rows.source.engine, session.local)
        self._names = rows.schema.names
        # With the types that they have here: a server's array, for one, may arrive as JSON.
        self.columns = session.local.describe(
            sql("SELECT $all FROM $rows AS r", all=rows.schema.refs, rows=self._query)
        )

    def write(
        self, format: FormatName, path: Path, by: Sequence[Column], storable: Callable[[Column], Expr], **settings: Part
    ) -> list[Path]:
        """Write one file, or with `by` a folder of partitions, and return the files. `storable` converts each value."""
        if by:
            self._refuse_merged_partitions(path, by)
            settings["PARTITION_BY"] = exp.Tuple(expressions=[name(col.name) for col in by])
            settings["FILE_EXTENSION"] = format
        else:
            settings["USE_TMP_FILE"] = False  # the path is already a draft, with the permissions that it must keep
        values = [alias(storable(col), title) for col, title in zip(self.columns, self._names, strict=True)]
        statement = exp.Copy(
            this=exp.Subquery(this=sql("SELECT $values FROM $rows AS r", values=values, rows=self._query)),
            kind=False,
            files=[node(str(path.absolute()))],
            params=[exp.CopyParameter(this=exp.var(key), expression=node(value)) for key, value in settings.items()],
        )
        self._session.local.execute(statement)
        return list(path.glob(f"{'*/' * len(by)}*")) if by else [path]

    def _refuse_merged_partitions(self, folder: Path, by: Sequence[Column]) -> None:
        """On most macOS and Windows disks, `city=Bath` and `city=BATH` are one folder."""
        template = """SELECT min($value), max($value) FROM $rows AS r
                      GROUP BY lower($value) HAVING min($value) <> max($value) LIMIT 1"""
        for col in by:
            if col.kind is Kind.TEXT and ignores_case(folder):
                for one, other in self._session.local.fetch(sql(template, value=col.ref, rows=self._query)):
                    raise InputError(
                        f"--partition-by {col.name}: this disk ignores case, so {shown(one)} and {shown(other)} would "
                        "share a folder and be read back as one value. Partition by another column."
                    )


def ignores_case(folder: Path) -> bool:
    twin = folder.with_name(folder.name.swapcase())
    return twin.exists() and twin.samefile(folder)
