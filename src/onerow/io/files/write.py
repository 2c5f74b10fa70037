"""Rows into one file, or one partitioned folder, by way of each format's own writer."""

import shutil
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from onerow.core.formats import Format
from onerow.core.options import FormatName
from onerow.io.files.parquet.reader import require_portable
from onerow.io.rows import Rows
from onerow.sqlgen.schema import Column


def write_file(rows: Rows, format: Format, path: Path) -> None:
    session = rows.source.session
    plain = session.scratch_file() if format.compression else path
    _writer(rows, format).write(rows, format.name, plain)
    if format.compression:
        session.progress.step("Compressing")
        with plain.open("rb") as origin, format.open(path, "wb") as target:
            shutil.copyfileobj(origin, target, 1 << 20)
        plain.unlink()


def write_partitions(rows: Rows, format: FormatName, folder: Path, by: Sequence[Column]) -> None:
    _writer(rows, Format(format)).write(rows, format, folder, by)


def _writer(rows: Rows, format: Format) -> Any:
    """Imported only now, since some need libraries that are slow to load."""
    if format.name != "parquet":
        require_portable(rows.source.files, rows.schema)
    return import_module(f"onerow.io.files.{format.family}.writer")
