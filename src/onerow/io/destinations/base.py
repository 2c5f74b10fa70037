"""Where rows are written. A destination is prepared in full, and only then made visible."""

import os
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from onerow.backends.registry import cluster
from onerow.backends.session import disk_error
from onerow.core import atomic
from onerow.core.errors import EngineError, InputError
from onerow.core.formats import EXTENSIONS, Format
from onerow.core.locations import bucket_parts, in_bucket, require_outside_delta, table_location
from onerow.core.options import FormatName, OutputOptions, Place
from onerow.io.files.listing import PIPE, walk, would_list
from onerow.io.files.write import write_file, write_partitions
from onerow.io.rows import Rows
from onerow.io.sources import Source


class Destination(ABC):
    def __init__(self, label: str, source: Source, options: OutputOptions) -> None:
        self.label, self.options = label, options
        self.session = source.session

    @abstractmethod
    def prepare(self, rows: Rows) -> None:
        """Do all that can fail, leaving what readers see as it is."""

    @abstractmethod
    def publish(self) -> None: ...

    def is_same(self, other: "Destination") -> bool:
        return self.label == other.label


def deliver(parcels: Sequence[tuple[Destination, Rows]]) -> None:
    """Write to several destinations, in order; none changes until all are prepared."""
    for destination, rows in parcels:
        with _named(destination):
            destination.prepare(rows)
    for destination, _ in parcels:
        with _named(destination):
            destination.publish()


def open_destination(place: Place, source: Source, options: OutputOptions) -> Destination:
    """Check a destination before any work is done. Nothing is created yet."""
    location = table_location(place, connected="connection" in source.session.options)
    if "engine" in source.session.options and os.fspath(place).endswith("/") and not (location and location.path):
        folder: Destination = cluster().ClusterFolder(os.fspath(place), source, options)
        return folder
    if location:
        from onerow.io.destinations.table import TableOutput

        return TableOutput(location, source, options)
    label = os.fspath(place)
    if not label:
        raise InputError("The destination's name is empty. Name a file, a folder or a table.")
    if in_bucket(label):
        bucket_parts(label)  # before any message quotes the address
    path = Path(label).expanduser()
    require_outside_delta(label, [path] * (not in_bucket(label)))
    is_folder = label.endswith(("/", os.sep)) or path.is_dir()
    if "partition_by" in options and not is_folder:
        if label == PIPE or Format.of(path):
            raise InputError(f"{label}: --partition-by needs a folder or a table. End the name with a slash.")
        is_folder = True
    if in_bucket(label):
        from onerow.io.destinations.object_store import BucketFile, BucketFolder

        return (BucketFolder if is_folder else BucketFile)(label, source, options)
    if label == PIPE or (path.exists() and not (path.is_file() or path.is_dir())):
        return Stream(label, source, options)
    return (Folder if is_folder else File)(label, source, options)


class Stream(Destination):
    """Standard output, or a named pipe or device."""

    def prepare(self, rows: Rows) -> None:
        self._draft = self.session.scratch_file()
        write_file(rows, Format.of(Path(self.label), self.options.get("output_format")) or Format("csv"), self._draft)

    def publish(self) -> None:
        self.session.progress.close()
        with self._draft.open("rb") as draft:
            if self.label != PIPE:
                with open(self.label, "wb") as target:
                    shutil.copyfileobj(draft, target)
            elif hasattr(sys.stdout, "buffer"):
                sys.stdout.flush()
                shutil.copyfileobj(draft, sys.stdout.buffer)
                sys.stdout.buffer.flush()
            else:  # a notebook's
                sys.stdout.write(draft.read().decode())


class _OnDisk(Destination):
    def __init__(self, label: str, source: Source, options: OutputOptions) -> None:
        super().__init__(label, source, options)
        self.path = Path(label).expanduser().resolve()  # a link is written through, not replaced

    def new_draft(self) -> Path:
        if in_bucket(self.label):
            return self.session.scratch_file().with_suffix(".draft")
        # Inside a folder that exists, since it may be a disk of its own, or the only one that can be written.
        draft = atomic.draft_beside(self.path / "data" if self.path.is_dir() else self.path)
        self.session.cleanup.callback(atomic.discard, draft)
        return draft

    def is_same(self, other: Destination) -> bool:
        return isinstance(other, _OnDisk) and (
            self.path.is_relative_to(other.path) or other.path.is_relative_to(self.path)
        )

    def refuse_overlap(self, source: Source, written: Path) -> None:
        """Refuse to replace any of the source's files, or to write one that its next reading would include."""
        inputs = [file.path for file in source.files.files if file.path] if source.files else []
        replaces = (self.path.exists() or in_bucket(self.label)) and any(
            file.resolve().is_relative_to(self.path) or _is_same_file(file, self.path) for file in inputs
        )
        if replaces or (inputs and would_list(source.label, written)):
            raise InputError(
                f"{self.label}: this is the source or a part of it ({source.label}). "
                "Write somewhere else, or use --in-place to change the source."
            )


class File(_OnDisk):
    def __init__(self, label: str, source: Source, options: OutputOptions) -> None:
        super().__init__(label, source, options)
        format = Format.of(Path(label)) or Format.of(Path(label), options.get("output_format"))
        if format is None:
            raise InputError(f"{label}: unknown kind of file. Name it {EXTENSIONS}, or end a folder with a slash.")
        self._format = format
        self.refuse_overlap(source, self.path)

    def prepare(self, rows: Rows) -> None:
        self._draft = self.new_draft()
        atomic.create_like(self._draft, self.path)
        write_file(rows, self._format, self._draft)

    def publish(self) -> None:
        atomic.publish(self._draft, self.path)


class Folder(_OnDisk):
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
        folders = [f"{found.name}=" for found in self._partitions]
        self.refuse_overlap(source, self.path.joinpath(*folders, self._first_file))
        if self._data_files() and not options.get("overwrite"):
            raise InputError(f"{label}: the folder already holds data files. Pass --overwrite to replace them.")

    def prepare(self, rows: Rows) -> None:
        if not {found.name for found in self._partitions} < set(rows.schema.names):
            raise InputError(f"{self.label}: --partition-by must name some of the columns written, but not all.")
        self._draft = self.new_draft()
        self._draft.mkdir()
        if self._partitions:
            write_partitions(rows, self._format, self._draft, self._partitions)
        if not any(self._draft.iterdir()):
            write_file(rows, Format(self._format), self._draft / self._first_file)

    def publish(self) -> None:
        drafts = {self.path / name: draft for name, draft in self._drafts().items()}
        if not self.path.exists():
            for draft in drafts.values():
                atomic.publish(draft, draft)
            self._draft.rename(self.path)
            return
        # New files arrive before old ones go, so that a reader never misses a row.
        for target, draft in drafts.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            atomic.publish(draft, target)
        for stale in {self.path / name for name in self._data_files()} - drafts.keys():
            stale.unlink()
            with suppress(OSError):  # it holds something else
                os.removedirs(stale.parent)

    def _drafts(self) -> dict[Path, Path]:
        """By their paths within the folder."""
        return {draft.relative_to(self._draft): draft for draft in self._draft.rglob("*") if draft.is_file()}

    def _data_files(self) -> list[str]:
        found = walk(self.path) if self.path.is_dir() else []
        require_outside_delta(self.label, found)
        return [str(path.relative_to(self.path)) for path in found if is_replaceable(path.name)]


def is_replaceable(name: str) -> bool:
    """Whether --overwrite takes a file in a folder for data."""
    return Format.of(Path(name)) is not None and not name.lower().endswith((".txt", ".xlsx"))


def _is_same_file(one: Path, other: Path) -> bool:
    return one.exists() and other.exists() and one.samefile(other)


@contextmanager
def _named(destination: Destination) -> Iterator[None]:
    """Let a failure name the destination rather than its draft."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise disk_error(error, destination.label) from error
    except EngineError as error:
        if not isinstance(destination, _OnDisk):
            raise
        raise EngineError(f"{destination.label}: not written, and unchanged. {error}") from error
