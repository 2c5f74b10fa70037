"""Folders that belong to a Delta, Iceberg or Hudi table, and so are not plain files.

Only such a table's metadata says which of its files hold its rows, and each file must stay as it was written.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from onerow.core.errors import InputError

# A table format -> the subfolder that marks its tables, and a pattern for a name that must be in that subfolder.
MARKERS = {"Delta": ("_delta_log", ""), "Hudi": (".hoodie", ""), "Iceberg": ("metadata", r"[^/]*\.metadata\.json")}


def table_format(folder: str | Path) -> str | None:
    """The format of the table whose top folder this is, if it is one."""
    for format, (subfolder, name) in MARKERS.items():
        marker = os.path.join(folder, subfolder)
        if os.path.isdir(marker) and (not name or any(re.match(name, entry) for entry in os.listdir(marker))):
            return format
    return None


def require_plain_files(place: str, files: Iterable[Path]) -> None:
    """Refuse local files, which need not exist, that lie anywhere under a table's folder."""
    folders = {folder for parent in {file.parent for file in files} for folder in (parent / "_").resolve().parents}
    for folder in sorted(folders):
        try:
            format = table_format(folder)
        except PermissionError:  # an unrelated folder, named metadata, that belongs to someone else
            continue
        if format:
            raise _refusal(place, format, str(folder))


def require_plain_objects(place: str, urls: Iterable[str]) -> None:
    """Refuse a listing of objects that includes a table's metadata."""
    listing = "\n".join(urls)
    for format, (subfolder, name) in MARKERS.items():
        if marker := re.search(rf"(?m)^(.*?)/{re.escape(subfolder)}/{name}", listing):
            raise _refusal(place, format, marker[1])


def _refusal(place: str, format: str, table: str) -> InputError:
    if format == "Delta":
        way_out = f"Name the table itself: delta://{table}"
    elif format == "Iceberg":
        way_out = "Name the table in its catalog, as in iceberg://lake::sales.orders, or use a folder outside it."
    else:
        way_out = "Reach it through a Spark catalog, as in spark://local[2]::db.orders, or use a folder outside it."
    return InputError(
        f"{place}: this reaches into the files of the {format} table at {table}. "
        f"Only the table's metadata says which of them hold its rows. {way_out}"
    )
