"""What is kept beside files that are changed in place: a lock, a journal of each run, and the old files."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeAlias

from filelock import FileLock, Timeout

from onerow.backends.state import Document, require_known_format
from onerow.core import atomic
from onerow.core.errors import EngineError, InputError
from onerow.core.locations import is_glob
from onerow.incremental.undo.runs import RESTORABLE, Run, run_to_undo

FORMAT = 1
_WAIT_SECONDS = 60
Stamp: TypeAlias = list[int] | None


def stamp(path: Path) -> Stamp:
    """Changes whenever the file does."""
    found = path.stat() if path.exists() else None
    return [found.st_size, found.st_mtime_ns, found.st_ino] if found else None


class Journal:
    """The runs of a file, a folder, or the folder that a pattern searches."""

    def __init__(self, place: str, *, write: bool) -> None:
        self.label, self._write = place, write
        self.statements: list[str] = []
        target = Path(place).expanduser()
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
        try:
            with FileLock(self._folder / "lock", timeout=_WAIT_SECONDS):
                yield
        except Timeout:
            raise EngineError(f"{self.label}: another run is changing it. Nothing was written; run again.") from None

    def runs(self) -> list[Run]:
        return [Run.of(run, [str(path) for path in self._set_aside(run)]) for run in self._documents()]

    def draft(self, index: int) -> Path:
        return self._folder / f"{index}.new"

    def commit(self, paths: list[Path], read: Mapping[Path, Stamp], counts: Mapping[str, int], *, backup: bool) -> int:
        """Replace each path with the `draft` of its index, unless a file that was `read` has changed."""
        run: Document = {
            "format": FORMAT,
            "run": max((run["run"] for run in self._documents()), default=0) + 1,
            "at": datetime.now(UTC).isoformat(timespec="seconds"),
            "command": "dedupe",
            "counts": dict(counts),
            "status": "unfinished",
            "backup": backup,
            "steps": [
                {"file": self._name(path), "sha256": _flushed_digest(self.draft(i))} for i, path in enumerate(paths)
            ],
            "read": {self._name(path): found for path, found in read.items()},
        }
        if stale := self._changed(run):
            self.discard_drafts()
            raise _disturbed(self._base / stale[0])
        self._save(run)
        self._finish(run)
        # A run on an enclosing folder, or on one file of this, has another lock, and may have taken our survivors.
        if backup and (changed := [path for path in read.keys() - paths if stamp(path) != read[path]]):
            self._put_back(run | {"status": "undoable"})
            raise _disturbed(changed[0])
        return int(run["run"])

    def recover(self) -> int | None:
        """Finish what a killed run began. Returns its number, if that was a dedupe."""
        finished = None
        for run in self._documents() if self._write else ():
            if run["status"] == "undoing":
                self._put_back(run)
            elif run["status"] == "unfinished":
                # Its survivors may be gone by now. The files that it did replace can still be put back.
                (self._close if self._changed(run) else self._finish)(run)
                finished = run["run"]
        self.discard_drafts()
        return finished

    def discard_drafts(self) -> None:
        for draft in self._folder.glob("*.new") if self._write else ():
            draft.unlink()

    def undo(self, number: int | None) -> Run:
        """Returns the run as it was before."""
        run_to_undo(self.runs(), number, self.label)  # so that a refusal leaves no folder behind
        with self.locked():
            run = run_to_undo(self.runs(), number, self.label)
            if run.status != "undone":
                self._put_back(next(found for found in self._documents() if found["run"] == run.run))
        return run

    def purge(self) -> list[int]:
        if not self._folder.exists():
            return []
        with self.locked():
            self.recover()
            holding = [run for run in self._documents() if self._set_aside(run)]
            for run in holding if self._write else ():
                self._save(run | {"status": "purged"})  # first, so that no undo restores a part
                for path in self._set_aside(run):
                    path.unlink()
        return [run["run"] for run in holding]

    def _finish(self, run: Document) -> None:
        for index, step in enumerate(run["steps"]):
            path, draft, old = self._base / step["file"], self.draft(index), self._old(run, index)
            if not draft.exists():
                continue
            if run["backup"] and not old.exists():
                _keep(path, old)
            if stamp(path) != run["read"][step["file"]]:
                self._close(run)
                raise EngineError(f"{path}: another program changed it just now, so it was left alone. Run again.")
            shutil.copymode(path, draft)
            _replace(draft, path)
        self._close(run)

    def _close(self, run: Document) -> None:
        for index in range(len(run["steps"])):
            if self.draft(index).exists():  # never replaced
                self._old(run, index).unlink(missing_ok=True)
        self._save(run | {"status": "undoable" if run["backup"] else "no backup", "read": {}})

    def _put_back(self, run: Document) -> None:
        if not run["backup"]:
            raise InputError(f"{self.label}: run {run['run']} ran with --no-backup. Run it again to finish it.")
        steps = [(self._old(run, index), self._base / step["file"], step) for index, step in enumerate(run["steps"])]
        if run["status"] == "unfinished":
            steps = [step for index, step in enumerate(steps) if not self.draft(index).exists()]
        for old, path, step in steps:
            if old.exists() and not (path.exists() and _digest(path) == step["sha256"]):
                raise InputError(
                    f"{path}: changed or gone since run {run['run']}, and undoing that would lose the change. "
                    f"The file as it was before the run is {old}."
                )
        if not self._write:
            return
        if run["status"] == "unfinished":
            self._close(run)
            self.discard_drafts()
        self._save(run | {"status": "undoing", "read": {}})
        for old, path, _ in steps:
            if old.exists():
                shutil.copymode(path, old)
                _replace(old, path)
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
        atomic.publish(draft, self._folder / f"{run['run']}.journal")

    def _old(self, run: Document, index: int) -> Path:
        return self._folder / f"{run['run']}-{index}.aside"

    def _set_aside(self, run: Document) -> list[Path]:
        indexes = range(len(run["steps"])) if run["status"] in (*RESTORABLE, "purged") else ()
        return [path for index in indexes if (path := self._old(run, index)).exists()]

    def _name(self, path: Path) -> str:
        return (path.relative_to(self._base) if path.is_relative_to(self._base) else path).as_posix()


def _disturbed(path: Path) -> EngineError:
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


def _flushed_digest(path: Path) -> str:
    with path.open("r+b") as file:
        os.fsync(file.fileno())
    return _digest(path)


def _keep(path: Path, old: Path) -> None:
    try:
        os.link(path, old)
        atomic.sync_folder(old.parent)
    except OSError:  # another disk, or one without links
        _copy_over(path, old)


def _replace(new: Path, path: Path) -> None:
    # Hadoop refuses a file that no longer matches its checksum, and reads one that has none.
    path.with_name(f".{path.name}.crc").unlink(missing_ok=True)
    if new.stat().st_dev == path.stat().st_dev:
        os.replace(new, path)
        atomic.sync_folder(path.parent)
    else:
        _copy_over(new, path)
        new.unlink()


def _copy_over(origin: Path, target: Path) -> None:
    with atomic.replacing(target, like=origin) as draft:
        shutil.copyfile(origin, draft)
