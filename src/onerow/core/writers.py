"""Which files another program holds open for writing. After a rename over one, its writes would go to the old file."""

import glob
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO


def open_for_writing(paths: Sequence[Path]) -> list[Path]:
    """Windows needs no answer, since it refuses to replace a file that is open."""
    answers = {}
    for path in paths if os.name == "posix" else ():
        with path.open("rb") as file:
            answers[path] = has_writer(file)
    unknown = [path for path, answer in answers.items() if answer is None]
    listed = (_listed_in_proc() if sys.platform == "linux" else _listed_by_lsof(unknown)) if unknown else set()
    return [path for path, answer in answers.items() if answer or (answer is None and _identity(path) in listed)]


def has_writer(file: IO[bytes]) -> bool | None:
    """Linux grants a read lease only on a file that nobody can write to. None where leases cannot be had."""
    if sys.platform != "linux":
        return None
    import fcntl

    try:
        # Opening the file during the lease would send us SIGIO, which kills. This signal is ignored.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return True if _grants_leases(file) else None
    except OSError:  # the file is another user's, or its disk has no leases
        return None
    return False


def _grants_leases(file: IO[bytes]) -> bool:
    """A network disk refuses a lease in the same way whenever its server has not delegated the file."""
    device = os.fstat(file.fileno()).st_dev
    with suppress(OSError), open("/proc/self/mountinfo", errors="replace") as mounts:
        kinds = [line.partition(" - ")[2] for line in mounts if f" {os.major(device)}:{os.minor(device)} " in line]
        return not any(kind.startswith(("nfs", "cifs", "smb")) for kind in kinds)
    return True


def _listed_in_proc() -> set[tuple[int, int]]:
    files = set()
    for descriptor in glob.glob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            if os.lstat(descriptor).st_mode & 0o200:  # the link's mode shows how the file was opened
                files.add(_identity(descriptor))
    return files


def _listed_by_lsof(paths: Sequence[Path]) -> set[tuple[int, int]]:
    files, is_writing = set(), False
    for start in range(0, len(paths) if shutil.which("lsof") else 0, 500):
        fields = subprocess.run(["lsof", "-Fan", "--", *paths[start : start + 500]], capture_output=True).stdout
        for field in fields.splitlines():
            if field.startswith(b"a"):
                is_writing = field in (b"aw", b"au")
            elif field.startswith(b"n") and is_writing:
                with suppress(OSError):
                    files.add(_identity(os.fsdecode(field[1:])))
    return files


def _identity(path: str | Path) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino
