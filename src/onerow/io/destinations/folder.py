"""A folder of data files as a destination."""

import os
import re
from contextlib import suppress
from pathlib import Path, PurePath

from onerow.core import atomic
from onerow.core.errors import InputError, listed
from onerow.core.formats import Format
from onerow.core.interrupts import uninterrupted
from onerow.core.options import FormatName, OutputOptions
from onerow.core.permissions import Readers
from onerow.core.table_formats import require_plain_files
from onerow.io.destinations.base import PathDestination
from onerow.io.files.listing import UNFINISHED, is_hidden, is_reserved, walk
from onerow.io.files.write import write_file
from onerow.io.rows import Rows
from onerow.io.sources import Source

_OUTPUT_NAME = r"data_[0-9]+\.|part-[0-9]+[-.]"  # as onerow and DuckDB name their files, and as Spark does


class Folder(PathDestination):
    """A new folder appears whole. One that exists changes file by file, and is marked as unfinished meanwhile."""

    def __init__(self, label: str, source: Source, options: OutputOptions) -> None:
        super().__init__(label, source, options)
        self._partitions = source.schema.pick(options.get("partition_by"), "--partition-by")
        self._format: FormatName = options.get("output_format") or (
            source.files.files[0].format.name if source.files else "parquet"
        )
        if self._format == "xlsx":
            if "output_format" in options:
                raise InputError(f"{label}: a workbook is one file. Name it, as in clean.xlsx.")
            self._format = "parquet"
        self._first_file = f"data_0.{self._format}"
        folders = [f"{col.name}=" for col in self._partitions]
        self.refuse_overlap(source, self.path.joinpath(*folders, self._first_file))
        self._files_to_replace()

    def prepare(self, rows: Rows) -> None:
        if not {col.name for col in self._partitions} < set(rows.schema.names):
            raise InputError(f"{self.label}: --partition-by must name some of the columns written, but not all.")
        self._draft = self.new_draft()
        self._draft.mkdir()
        if self._partitions:
            write_file(rows, Format(self._format), self._draft, self._partitions)
        if not any(self._draft.iterdir()):
            write_file(rows, Format(self._format), self._draft / self._first_file)
        self._new_files = [draft.relative_to(self._draft) for draft in self._draft.rglob("*") if draft.is_file()]

    def publish(self) -> None:
        readers = Readers.of(self.session.inputs.paths, self.path / self._first_file)
        for draft in [*self._draft.rglob("*"), self._draft]:
            if draft.is_file():
                atomic.sync_file(draft)
            atomic.set_permissions(draft, self.path / draft.relative_to(self._draft), readers)
        if not self.path.exists():
            self._draft.rename(self.path)
            atomic.sync_folder(self.path.parent)
            return
        with atomic.locked_folder(self.path):
            old_files = self._files_to_replace()  # again, since another run may have written here
            self._require_changeable([*old_files, *self._new_files])
            with uninterrupted():
                (self.path / UNFINISHED).touch()
                atomic.sync_folder(self.path)
                for name in old_files:
                    atomic.remove_side_files(self.path / name, self.path)
                # New files arrive before old ones go, so that other readers never miss a row.
                self._move_into(self.path, self._draft)
                for name in set(old_files) - set(self._new_files):
                    (self.path / name).unlink()
                    with suppress(OSError):  # it holds something else
                        os.removedirs((self.path / name).parent)
                (self.path / UNFINISHED).unlink()

    def _move_into(self, folder: Path, drafts: Path) -> None:
        for draft in list(drafts.iterdir()):
            if draft.is_dir() and (folder / draft.name).is_dir():
                self._move_into(folder / draft.name, draft)
            else:
                os.replace(draft, folder / draft.name)
        atomic.sync_folder(folder)

    def _require_changeable(self, names: list[PurePath]) -> None:
        for folder in {self.path / parent for name in names for parent in name.parents}:
            if folder.is_symlink():
                raise InputError(
                    f"{self.label}: {folder} is a link to another folder, whose files would be replaced too. "
                    "Remove the link, or write somewhere else."
                )
            if folder.exists() and not os.access(folder, os.W_OK):
                raise InputError(f"{self.label}: {folder} is read-only. Make it writable, or write somewhere else.")

    def _files_to_replace(self) -> list[PurePath]:
        """The files of an earlier output, by their paths within the folder. Any other data there is refused."""
        names = self._names()
        data = [name for name in names if self._is_data(name)]
        if others := sorted(name.as_posix() for name in data if not self._is_earlier_output(name)):
            raise InputError(
                f"{self.label}: the folder holds data that is not an earlier {self._format} output "
                f"({listed(others, 3)}), which even --overwrite does not delete. Move that, or name another folder."
            )
        is_own_unfinished = PurePath(UNFINISHED) in names and all(name.name.startswith("data_") for name in data)
        if data and not (self.options.get("overwrite") or is_own_unfinished):
            raise InputError(f"{self.label}: the folder already holds data files. Pass --overwrite to replace them.")
        return data

    def _names(self) -> list[PurePath]:
        paths = walk(self.path) if self.path.is_dir() else []
        require_plain_files(self.label, paths)
        return [path.relative_to(self.path) for path in (*paths, *self.path.glob(UNFINISHED))]

    def _is_earlier_output(self, name: PurePath) -> bool:
        is_in_partitions = all("=" in folder for folder in name.parts[:-1])
        return is_in_partitions and Format.of(name) == Format(self._format) and bool(re.match(_OUTPUT_NAME, name.name))

    def _is_data(self, name: PurePath) -> bool:
        format = Format.of(name)
        if format is None or is_hidden(name) or is_reserved(name) or name.suffix.lower() in (".txt", ".xlsx"):
            return False
        return not name.name.startswith("_") or format.family == Format(self._format).family
