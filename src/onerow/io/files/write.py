"""Rows into one file, or one partitioned folder, by way of each format's own writer."""

import shutil
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from onerow.core.formats import Format
from onerow.io.files.parquet.reader import require_portable
from onerow.io.rows import Rows
from onerow.sqlgen.schema import Column


def write_file(rows: Rows, format: Format, path: Path, by: Sequence[Column] = ()) -> None:
    """With `by`, the path is a folder, which gets a subfolder for each value of those columns."""
    session = rows.source.session
    if format.family not in ("parquet", "arrow"):
        require_portable(rows.source.files, rows.schema)
    plain = session.scratch_file() if format.compression else path
    # Imported only now, since some writers need libraries that are slow to load.
    import_module(f"onerow.io.files.{format.package}.writer").write(rows, format.name, plain, by)
    if format.compression:
        session.progress.step("Compressing")
        with plain.open("rb") as origin, format.open(path, "wb") as target:
            shutil.copyfileobj(origin, target, 1 << 20)
        plain.unlink()
