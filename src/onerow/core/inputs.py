"""The local files that one run reads, for the guards that every command shares."""

from pathlib import Path

from onerow.core.errors import InputError


class InputFiles:
    """Readers call `watch`. Destinations, commits and the end of the session call `require_unchanged`.

    Objects in buckets need no entry here, since each request names the version that was listed.
    """

    def __init__(self) -> None:
        self.paths: set[Path] = set()  # nothing that the run writes may be more readable than these
        self.packed_bytes = self.unpacked_bytes = 0  # of compressed files, for the limit on unpacking
        self._versions: dict[Path, tuple[int, ...] | None] = {}
        self._is_verified = False

    def watch(self, path: Path) -> None:
        """Call this before the file is first read."""
        self.paths.add(path)
        if path not in self._versions:
            self._versions[path] = _version(path)

    def require_unchanged(self) -> None:
        """Call this after the last read, and before anything that was written becomes visible."""
        for path, version in self._versions.items():
            if _version(path) != version:
                raise InputError(
                    f"{path}: it changed while it was read. Nothing was written. "
                    "Run again once the program that writes it has finished."
                ) from None
        self._is_verified = True

    def finish(self, error: BaseException | None) -> None:
        """Check a run that wrote nothing, whose result is a report, a frame, or an error that a change may explain."""
        if not self._is_verified and (error is None or isinstance(error, Exception)):
            self.require_unchanged()


def _version(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    # A copying tool can preserve the modification time, but not the change time.
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
