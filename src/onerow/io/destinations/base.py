"""Where rows are written. A destination is prepared in full, and only then made visible."""

import os
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from onerow.backends.registry import cluster
from onerow.backends.session import disk_error
from onerow.core import atomic
from onerow.core.errors import EngineError, InputError
from onerow.core.formats import EXTENSIONS, Format
from onerow.core.locations import bucket_parts, in_bucket, on_web, table_location, without_file_scheme
from onerow.core.options import OutputOptions, Place
from onerow.core.permissions import Readers
from onerow.core.table_formats import require_plain_files
from onerow.core.terminal import inert_block
from onerow.io.files.listing import PIPE, read_only, would_list
from onerow.io.files.write import write_file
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


def write_all(outputs: Sequence[tuple[Destination, Rows]]) -> None:
    """Write to several destinations, in order. None changes until all are prepared and the source is seen unchanged."""
    for destination, rows in outputs:
        with _naming_errors(destination):
            destination.prepare(rows)
    for session in {destination.session for destination, _ in outputs}:
        session.inputs.require_unchanged()
    for destination, _ in outputs:
        with _naming_errors(destination):
            destination.publish()


def open_destination(place: Place, source: Source, options: OutputOptions) -> Destination:
    """Check a destination before any work is done. Nothing is created yet."""
    location = table_location(place, connected="connection" in source.session.options)
    label = without_file_scheme(os.fspath(place))
    if on_web(label):
        raise read_only(label)
    path = Path(label).expanduser()
    if not (location or label == PIPE or "://" in label):
        require_plain_files(label, [path / "_"])
    if "engine" in source.session.options and label.endswith("/") and not (location and location.path):
        folder: Destination = cluster().ClusterFolder(os.fspath(place), source, options)
        return folder
    if location:
        from onerow.io.destinations.table import TableOutput

        return TableOutput(location, source, options)
    if not label:
        raise InputError("The destination's name is empty. Name a file, a folder or a table.")
    if in_bucket(label):
        bucket_parts(label)  # before any message quotes the address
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
    if is_folder:
        from onerow.io.destinations.folder import Folder

        return Folder(label, source, options)
    return File(label, source, options)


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
                    _send(draft, target)
            elif hasattr(sys.stdout, "buffer"):
                sys.stdout.flush()
                _send(draft, sys.stdout.buffer)
                sys.stdout.buffer.flush()
            else:  # a notebook's
                sys.stdout.write(draft.read().decode())


def _send(draft: IO[bytes], stream: IO[bytes]) -> None:
    """A terminal would obey the control codes in the data, so it gets them escaped. A pipe gets the exact bytes."""
    if stream.isatty():
        stream.writelines(inert_block(line.decode(errors="backslashreplace")).encode() for line in draft)
    else:
        shutil.copyfileobj(draft, stream)


class PathDestination(Destination):
    """A file or a folder, on disk or in a bucket."""

    def __init__(self, label: str, source: Source, options: OutputOptions) -> None:
        super().__init__(label, source, options)
        self.path = Path(label).expanduser().resolve()  # a link is written through, not replaced

    def new_draft(self) -> Path:
        if in_bucket(self.label):
            return self.session.scratch_file().with_suffix(".draft")
        # Inside a folder that exists, since it may be a disk of its own, or the only one that can be written.
        return self.session.cleanup.enter_context(
            atomic.draft_in(self.path if self.path.is_dir() else self.path.parent)
        )

    def is_same(self, other: Destination) -> bool:
        return isinstance(other, PathDestination) and (
            self.path.is_relative_to(other.path) or other.path.is_relative_to(self.path)
        )

    def refuse_overlap(self, source: Source, written: Path) -> None:
        """Refuse to replace any of the source's files, or to write one that its next reading would include."""
        inputs = [file.path for file in source.files.files if file.path] if source.files else []
        exists = self.path.exists()
        replaces = (exists or in_bucket(self.label)) and any(
            file.resolve().is_relative_to(self.path) or (exists and file.exists() and file.samefile(self.path))
            for file in inputs
        )
        if replaces or (inputs and would_list(source.label, written)):
            raise InputError(
                f"{self.label}: this is the source or a part of it ({source.label}). "
                "Write somewhere else, or use --in-place to change the source."
            )


class File(PathDestination):
    def __init__(self, label: str, source: Source, options: OutputOptions) -> None:
        super().__init__(label, source, options)
        format = Format.of(Path(label)) or Format.of(Path(label), options.get("output_format"))
        if format is None:
            raise InputError(f"{label}: unknown kind of file. Name it {EXTENSIONS}, or end a folder with a slash.")
        self._format = format
        self.refuse_overlap(source, self.path)

    def prepare(self, rows: Rows) -> None:
        self._draft = self.new_draft()
        write_file(rows, self._format, self._draft)

    def publish(self) -> None:
        atomic.set_permissions(self._draft, self.path, Readers.of(self.session.inputs.paths, self.path))
        atomic.publish(self._draft, self.path)


@contextmanager
def _naming_errors(destination: Destination) -> Iterator[None]:
    """Let a failure name the destination rather than its draft."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise disk_error(error, destination.label) from error
    except EngineError as error:
        if not isinstance(destination, PathDestination):
            raise
        raise EngineError(f"{destination.label}: not written. {error}") from error
