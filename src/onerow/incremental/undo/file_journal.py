"""The lock, the journals and the backups of files that are changed in place. docs/in-place-files.md has the format."""

import hashlib
import json
import os
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, TypeAlias

from filelock import FileLock, Timeout

from onerow.backends.state import Document, require_known_format
from onerow.core import atomic
from onerow.core.errors import EngineError, InputError
from onerow.core.interrupts import uninterrupted
from onerow.core.locations import is_glob, without_file_scheme
from onerow.core.permissions import copy_permissions
from onerow.core.terminal import inert
from onerow.core.writers import has_writer, open_for_writing
from onerow.incremental.undo.runs import RESTORABLE, Run, run_to_undo

FORMAT = 1
_WAIT_SECONDS = 10
_LATE_WRITER_SECONDS = 2
Stamp: TypeAlias = list[int] | None


def stamp(path: Path) -> Stamp:
    """Changes whenever the file does."""
    status = path.stat() if path.exists() else None
    return [status.st_size, status.st_mtime_ns, status.st_ino] if status else None


class FileJournal:
    """The runs of a file, a folder, or the folder that a pattern searches."""

    def __init__(self, place: str, *, write: bool) -> None:
        self.label, self._write = place, write
        self.statements: list[str] = []
        target = Path(without_file_scheme(place)).expanduser()
        while not target.exists() and is_glob(str(target)):
            target = target.parent
        if not target.exists():
            raise InputError(f"{place}: no such file or folder. Check the path.")
        target = target.resolve()
        self._base = target if target.is_dir() else target.parent
        self._folder = _store_for(target)

    @contextmanager
    def locked(self) -> Iterator[None]:
        if not self._write:
            yield
            return
        self._folder.mkdir(0o700, exist_ok=True)
        lock = FileLock(self._folder / "lock")
        try:
            try:
                lock.acquire(timeout=1)
            except Timeout:
                print(f"onerow: waiting for another run on {inert(self.label)}.", file=sys.stderr)
                lock.acquire(timeout=_WAIT_SECONDS)
        except Timeout:
            raise EngineError(f"{self.label}: another run is changing it. Nothing was written; run again.") from None
        try:
            yield
        finally:
            lock.release()

    def runs(self) -> list[Run]:
        return [Run.from_document(run, [str(path) for path in self._backups(run)]) for run in self._documents()]

    def backups(self) -> dict[int, dict[str, Path]]:
        """For each run, the backup of each file, by that file's name."""
        backups = {}
        for run in self._documents():
            paths = {step["file"]: self._backup(run, index) for index, step in enumerate(run["steps"])}
            backups[run["run"]] = {name: path for name, path in paths.items() if path in self._backups(run)}
        return backups

    def merged_by(self) -> list[Document]:
        """The keys by which the runs that have a backup merged rows, the latest run's first."""
        return [key for run in reversed(self._documents()) if self._backups(run) for key in run.get("keys", ())]

    def draft(self, index: int) -> Path:
        return self._folder / f"{index}.new"

    def commit(
        self,
        paths: list[Path],
        read: Mapping[Path, Stamp],
        counts: Mapping[str, int],
        *,
        backup: bool,
        command: str = "dedupe",
        keys: Sequence[Document] = (),
    ) -> int:
        """Replace each path with the `draft` of its index, unless a file that was `read` has changed."""
        for index in range(len(paths)):
            atomic.sync_file(self.draft(index))
        run: Document = {
            "format": FORMAT,
            "run": max((run["run"] for run in self._documents()), default=0) + 1,
            "at": datetime.now(UTC).isoformat(timespec="seconds"),
            "command": command,
            "counts": dict(counts),
            "status": "unfinished",
            "backup": backup,
            "keys": [*keys],
            "steps": [
                {"file": self._name(path), "sha256": _digest(self.draft(index)), "old_size": (read[path] or [0])[0]}
                for index, path in enumerate(paths)
            ],
            "read": {self._name(path): as_read for path, as_read in read.items()},
        }
        if command == "erase":  # so that undo knows an erased file for the one that an earlier run wrote
            run["erased"] = {_digest(path): step["sha256"] for path, step in zip(paths, run["steps"], strict=True)}
        if stale := self._changed(run):
            self.discard_drafts()
            raise _changed_error(self._base / stale[0])
        with uninterrupted():
            self._save(run)
            self._finish(run)
        # A run on an enclosing folder, or on one file of this, has another lock, and may have removed the rows we kept.
        if backup and (changed := [path for path in read.keys() - paths if stamp(path) != read[path]]):
            self._put_back(run | {"status": "undoable"})
            raise _changed_error(changed[0])
        return int(run["run"])

    def recover(self) -> int | None:
        """Finish what a killed run began. Returns its number, if that was a dedupe."""
        finished = None
        for run in self._documents() if self._write else ():
            if run["status"] == "undoing":
                self._put_back(run)
            elif run["status"] == "unfinished":
                if self._changed(run):  # the rows that it kept may be gone. What it did replace can still be undone
                    self._close(run)
                else:
                    require_no_writer([self._base / step["file"] for step in run["steps"]])
                    self._finish(run)
                finished = run["run"]
        self.discard_drafts()
        return finished

    def discard_drafts(self) -> None:
        for draft in self._folder.glob("*.new") if self._write else ():
            draft.unlink()

    def undo(self, number: int | None) -> tuple[Run, Counter[str]]:
        """Returns the run as it was before, and what undoing it did."""
        run_to_undo(self.runs(), number, self.label)  # so that a refusal leaves no folder behind
        with self.locked():
            if any(run["command"] == "erase" and run["status"] == "unfinished" for run in self._documents()):
                self.recover()
            run = run_to_undo(self.runs(), number, self.label)
            if run.status != "undone":
                self._put_back(next(document for document in self._documents() if document["run"] == run.run))
        return run, Counter(restored=0 if run.status == "undone" else run.counts["removed"])

    def purge(self) -> list[int]:
        if not self._folder.exists():
            return []
        with self.locked():
            self.recover()
            with_backups = [run for run in self._documents() if self._backups(run)]
            for run in with_backups:
                self._require_no_late_rows(run)
            for run in with_backups if self._write else ():
                self._save(run | {"status": "purged"})  # first, so that no undo restores a part
                for path in self._backups(run):
                    path.unlink()
        return [run["run"] for run in with_backups]

    def _require_no_late_rows(self, run: Document) -> None:
        """A writer on another machine cannot be seen, and goes on appending to what is now the backup."""
        for index, step in enumerate(run["steps"]):
            backup = self._backup(run, index)
            if backup.exists() and backup.stat().st_size > step.get("old_size", sys.maxsize):
                raise InputError(
                    f"{backup}: another program added rows to this backup of {step['file']} after run {run['run']}. "
                    "Save those rows, delete the backup, and purge again."
                )

    def _finish(self, run: Document) -> None:
        for index, step in enumerate(run["steps"]):
            path, draft, backup = self._base / step["file"], self.draft(index), self._backup(run, index)
            if not draft.exists():
                continue
            if run["backup"] and not backup.exists():
                _back_up(path, backup)
            if not self._replace(draft, path, run["read"][step["file"]]):
                self._close(run)
                raise EngineError(f"{path}: another program changed it just now, so it was left alone. Run again.")
        self._close(run)

    def _replace(self, new: Path, path: Path, expected: Stamp) -> bool:
        """Put `new` in the place of `path`, unless that no longer has the `expected` stamp."""
        # Kept open, to see what is appended between the check and the rename. Windows could not rename it then.
        with path.open("rb") if os.name == "posix" else nullcontext() as old:
            copy_permissions(path, new)
            if expected is None or stamp(path) != expected or (old and has_writer(old)):
                return False
            atomic.remove_side_files(path, self._base)
            if new.stat().st_dev == path.stat().st_dev:
                os.replace(new, path)
                atomic.sync_folder(path.parent)
            else:
                _copy_over(new, path)
                new.unlink()
            if old:
                _move_late_rows(old, expected[0], path)
        return True

    def _close(self, run: Document) -> None:
        for index in range(len(run["steps"])):
            if self.draft(index).exists():  # never replaced
                self._backup(run, index).unlink(missing_ok=True)
        self._save(run | {"status": "undoable" if run["backup"] else "no backup", "read": {}})

    def _put_back(self, run: Document) -> None:
        if not run["backup"]:
            raise InputError(f"{self.label}: run {run['run']} ran with --no-backup. Run it again to finish it.")
        steps = [(self._backup(run, index), self._base / step["file"], step) for index, step in enumerate(run["steps"])]
        if run["status"] == "unfinished":
            steps = [step for index, step in enumerate(steps) if not self.draft(index).exists()]
        steps = [(backup, path, step) for backup, path, step in steps if backup.exists()]
        stamps = {path: stamp(path) for _, path, _ in steps}
        for backup, path, step in steps:
            written = step["sha256"]
            for later in self._documents():
                written = later.get("erased", {}).get(written, written) if later["run"] > run["run"] else written
            if not (path.exists() and _digest(path) == written):
                raise InputError(
                    f"{path}: changed or gone since run {run['run']}, and undoing that would lose the change. "
                    f"The file as it was before the run is {backup}."
                )
            # Version 0.1 linked its backup even to a file that had other hard links.
            if (status := backup.stat()).st_nlink > 1 and status.st_mtime > self._journal(run).stat().st_mtime:
                raise InputError(
                    f"{path}: its backup, {backup}, has been changed through a hard link since run {run['run']}. "
                    "Restore the file from a backup of your own."
                )
        if not self._write:
            return
        require_no_writer(list(stamps))
        if run["status"] == "unfinished":
            self._close(run)
            self.discard_drafts()
        with uninterrupted():
            self._save(run | {"status": "undoing", "read": {}})
            for backup, path, _ in steps:
                if not self._replace(backup, path, stamps[path]):
                    raise EngineError(
                        f"{path}: another program changed it just now, so it was left alone. Its backup is {backup}."
                    )
            self._save(run | {"status": "undone", "read": {}})

    def _changed(self, run: Document) -> list[str]:
        """Files that are neither as the run read them nor as it wrote them."""
        done = {step["file"]: step["sha256"] for i, step in enumerate(run["steps"]) if not self.draft(i).exists()}
        return [
            name
            for name, read in run["read"].items()
            if (now := stamp(self._base / name)) != read
            and not (now and name in done and _digest(self._base / name) == done[name])
        ]

    def _documents(self) -> list[Document]:
        runs = []
        for path in self._folder.iterdir() if self._folder.exists() else ():
            if path.suffix == ".journal":
                try:
                    runs.append(json.loads(path.read_bytes()))
                except ValueError:
                    raise InputError(f"{path}: this journal is damaged. Move it away to go on without it.") from None
        require_known_format(f"{self.label}: its journal", (run["format"] for run in runs), FORMAT)
        return sorted(runs, key=lambda run: run["run"])

    def _save(self, run: Document) -> None:
        draft = self._folder / "journal.new"
        draft.write_text(json.dumps(run, indent=1))
        atomic.publish(draft, self._journal(run))

    def _journal(self, run: Document) -> Path:
        return self._folder / f"{run['run']}.journal"

    def _backup(self, run: Document, index: int) -> Path:
        return self._folder / f"{run['run']}-{index}.aside"

    def _backups(self, run: Document) -> list[Path]:
        indexes = range(len(run["steps"])) if run["status"] in (*RESTORABLE, "purged") else ()
        return [path for index in indexes if (path := self._backup(run, index)).exists()]

    def _name(self, path: Path) -> str:
        return (path.relative_to(self._base) if path.is_relative_to(self._base) else path).as_posix()


def require_no_writer(paths: list[Path]) -> None:
    for path in open_for_writing(paths):
        raise InputError(
            f"{path}: another program has it open for writing, and what it adds would be lost once the file is "
            "replaced. Stop that program first, or write a clean copy with -o."
        )


def _changed_error(path: Path) -> EngineError:
    return EngineError(f"{path}: another program changed it during the run. The files are as they were; run again.")


def _store_for(target: Path) -> Path:
    """Outside a folder where that is possible, since some readers of a folder stumble even on hidden files."""
    beside, inside = target.parent / f".{target.name}.onerow", target / ".onerow"
    if target.is_file() or beside.exists():
        return beside
    return inside if inside.exists() or os.path.ismount(target) or not os.access(target.parent, os.W_OK) else beside


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _back_up(path: Path, backup: Path) -> None:
    # A file with other hard links is copied, since a write to one of those would change a linked backup.
    if path.stat().st_nlink == 1:
        with suppress(OSError):  # another disk, or one without links
            os.link(path, backup)
            atomic.sync_folder(backup.parent)
            return
    _copy_over(path, backup)


def _move_late_rows(old: IO[bytes], size: int, path: Path) -> None:
    """Append to the new file whatever a program that opened the old one at the last moment has appended to that."""
    deadline = time.monotonic() + _LATE_WRITER_SECONDS
    while has_writer(old):
        if time.monotonic() > deadline:
            raise EngineError(
                f"{path}: another program opened it just as it was replaced, and is writing to the old file. "
                "Stop that program, and run `onerow undo` to get that file back."
            )
        time.sleep(0.01)
    old.seek(size)
    if late := old.read():
        with path.open("ab") as new:
            new.write(late)


def _copy_over(origin: Path, target: Path) -> None:
    with atomic.replacing(target, like=origin) as draft:
        shutil.copyfile(origin, draft)
