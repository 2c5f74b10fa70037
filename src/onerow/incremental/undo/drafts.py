"""Which files can be changed in place, and the drafts that replace them."""

import os
from pathlib import Path

from onerow.core.arrays import Array
from onerow.core.errors import InputError
from onerow.core.options import FormatName
from onerow.core.table_formats import require_plain_files
from onerow.incremental.undo.file_journal import Stamp, stamp
from onerow.io.files.file_set import FileSet
from onerow.io.files.listing import list_files
from onerow.io.files.rewrite import rewrite

_REWRITTEN = ("csv", "json", "parquet")


def rewritable(label: str, input_format: FormatName | None) -> dict[Path, Stamp]:
    """The stamp of each file at a place. Refuses files that cannot be rewritten."""
    stamps: dict[Path, Stamp] = {}
    files = list_files(label, input_format).files
    for file in files:
        if file.path is None or not file.path.is_file() or file.format.family not in _REWRITTEN:
            raise InputError(f"{file.label}: this cannot be edited in place. Write a clean copy with -o.")
        if (path := file.path.resolve()) in stamps:
            raise InputError(
                f"{file.label}: through a link, {path} is here twice, and removing its second copy would empty it. "
                "Remove the link, or leave it out with a pattern."
            )
        stamps[path] = stamp(path)
    require_plain_files(label, stamps)
    return stamps


def write_draft(files: FileSet, index: int, kept: Array, draft: Path) -> None:
    path = Path(files.files[index].label).resolve()
    if not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)):
        raise InputError(f"{path}: it or its folder is read-only. Make it writable, or use -o.")
    files.session.progress.step(f"Rewriting {path.name}")
    draft.touch(0o600)
    rewrite(files, index, kept, draft)
