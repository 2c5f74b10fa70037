"""The runs of a table or of files, and which of them can be undone."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from onerow.core.errors import InputError, listed

Status = Literal["undoable", "unfinished", "undoing", "undone", "purged", "expired", "no backup"]
RESTORABLE = ("undoable", "unfinished", "undoing")
_LOADS = ("load", "snapshot", "cdc", "overwrite")
_NO_BACKUP = {"purged": "its backup was purged", "expired": "its backup has expired (see --keep-runs)"}


@dataclass(frozen=True)
class Run:
    run: int
    at: str
    command: str
    counts: dict[str, int]
    status: Status | None = None  # None for a run that is never undone
    set_aside: list[str] = field(default_factory=list)  # its backups: the tables or files that hold what it removed
    source: str | None = None
    files: list[str] = field(default_factory=list)  # those that it read; only the first, if there were very many
    file_count: int = 0
    of: int | None = None  # the run that an undo reversed

    @classmethod
    def from_document(cls, document: dict[str, Any], set_aside: list[str]) -> "Run":
        known = {item.name: document[item.name] for item in fields(cls) if item.name in document}
        if document["command"] in _LOADS:
            known.setdefault("status", "no backup")
        if document["command"] == "erase":  # which is never undone, and stands in no other run's way
            known["status"] = None
        return cls(**known, set_aside=set_aside)


def run_to_undo(runs: list[Run], number: int | None, label: str) -> Run:
    """The run of that number, or the latest. It is returned too if it is already undone."""
    candidates = {run.run: run for run in runs if run.status}
    if not candidates:
        raise InputError(f"{label}: no run to undo. Name the target as that run did; see `onerow runs`.")
    chosen = candidates.get(max(candidates) if number is None else number)
    if chosen is None:
        raise InputError(f"{label}: {number} is not a run that can be undone. Those are {listed(candidates, 20)}.")
    if chosen.status == "undone":
        return chosen
    refusal = f"{label}: run {chosen.run} cannot be undone"
    if chosen.status not in RESTORABLE:
        cause = _NO_BACKUP.get(str(chosen.status), "it ran with --no-backup, or kept no backup")
        raise InputError(f"{refusal}: {cause}. Restore the rows from a backup of your own.")
    later = [run for run in reversed(runs) if run.run > chosen.run and run.status != "undone"]
    for run in later:
        if run.command in _LOADS and run.status not in RESTORABLE:
            raise InputError(
                f"{refusal}: run {run.run} ({run.command}) has changed the rows since, and has no backup. Take the "
                "rows that you need from the backup tables that `onerow runs` lists."
            )
    if first := [run.run for run in later if run.status in RESTORABLE]:
        names = f"{'runs' if first[1:] else 'run'} {listed(first, 20)}"
        raise InputError(f"{refusal} before {names}, which came later. Undo {'those' if first[1:] else 'that'} first.")
    return chosen
