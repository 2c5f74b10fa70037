"""DuckDB pads bit-packed runs to 256 values, and Spark 3.5.10 refuses a run that is longer than its page."""

import glob
import shutil
from collections.abc import Iterable
from pathlib import Path

from sqlglot import exp

from onerow.backends.session import Session
from onerow.sqlgen.trees import array, call, sql

_PADDED_TO = 256


def repair_short_pages(paths: Iterable[Path], session: Session) -> None:
    """Rewrite with Arrow each of DuckDB's files that has a row group of under 256 rows."""
    if not (paths := list(paths)):
        return
    template = "SELECT DISTINCT file_name FROM $groups WHERE row_group_num_rows < $least"
    groups = _read("parquet_metadata", paths)
    keeps_types = None
    for (name,) in session.local.fetch(sql(template, groups=groups, least=_PADDED_TO)):
        path, copy = Path(name), session.scratch / "repaired"
        _rewrite(path, copy)
        if keeps_types is None:  # Arrow lacks some, such as INTERVAL, which Spark cannot read either
            before, after = (
                sql("SELECT * FROM $file", file=_read("read_parquet", [file], hive_partitioning=False))
                for file in (path, copy)
            )
            keeps_types = session.local.describe(before) == session.local.describe(after)
        if not keeps_types:
            return
        shutil.copyfile(copy, path)


def _read(function: str, paths: list[Path], **settings: bool) -> exp.Table:
    return exp.Table(this=call(function, array(glob.escape(str(path.absolute())) for path in paths), **settings))


def _rewrite(path: Path, copy: Path) -> None:
    import pyarrow.parquet as pq

    with (
        path.open("rb") as origin,
        pq.ParquetFile(origin, arrow_extensions_enabled=True) as file,
        copy.open("wb") as target,
        pq.ParquetWriter(target, file.schema_arrow, store_schema=False, store_decimal_as_integer=True) as writer,
    ):
        for group in range(file.num_row_groups):
            writer.write_table(file.read_row_group(group))
