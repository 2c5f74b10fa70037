"""An upsert that is ordered by `:file` or `:row`, across runs.

A stored row does not know its file, so the order of the loads stands in for the order of the files. A file that
arrives late is therefore loaded together with the files that outrank it.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onerow.backends.state import State
from onerow.core.errors import InputError
from onerow.incremental.loaded_files import LoadedFiles
from onerow.io.files.file_set import DataFile
from onerow.io.files.listing import natural_order
from onerow.rules.identity import EACH_FILE, ROW, directions
from onerow.sqlgen.schema import Schema


@dataclass(frozen=True)
class ByPosition:
    """The first `:file` or `:row` in --order-by."""

    name: str
    place: int  # among the order's names
    later_wins: bool

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "ByPosition | None":
        for place, (name, descending) in enumerate(directions(Schema((), ""), options.get("order_by"))):
            if name in (ROW, EACH_FILE):
                return cls(name, place, (options.get("keep", "last") == "last") != descending)
        return None


def with_outranking_files(
    files: LoadedFiles, pending: list[DataFile], state: State | None, *, later_wins: bool
) -> list[DataFile] | None:
    """The `pending` files and the loaded ones that outrank any of them; None if none is late."""
    if not (pending and state):
        return None
    listed = {files.path_of(file): file for file in files.files}
    folders = {*map(_folder_pattern, listed)}  # another landing folder has an order of its own
    loaded = [path for path in files.loaded_paths(state) if _folder_pattern(path) in folders]
    first, last = (natural_order(files.path_of(pending[index])) for index in (0, -1))
    if not any(natural_order(path) > first for path in loaded):
        return None
    outranking = {
        path for path in loaded if (natural_order(path) > first if later_wins else natural_order(path) < last)
    }
    if gone := outranking - listed.keys():
        raise InputError(
            f"{pending[0].label}: it arrives out of order, and could overwrite rows of {min(gone, key=natural_order)}, "
            "which was loaded before and is not in this source. Load both from one folder, or give --order-by a "
            "column that says which row is newer."
        )
    return [file for path, file in listed.items() if path in outranking or file in pending]


def _folder_pattern(path: Path) -> str:
    """The same for all the folders of one dated layout, such as dt=2026-01-31/."""
    return re.sub("[0-9]+", "0", str(path.parent))
