"""The runs of a table or of files, and which of them can be undone."""

from dataclasses import dataclass, field
from typing import Any, Literal

from onerow.core.errors import InputError, listed

Status = Literal["undoable", "unfinished", "undoing", "undone", "purged", "no backup"]
RESTORABLE = ("undoable", "unfinished", "undoing")
_LOADS = ("load", "snapshot", "cdc", "overwrite")


@dataclass(frozen=True)
class Run:
    run: int
    at: str
    command: str
    counts: dict[str, int]
    status: Status | None = None  # only of in-place runs
    set_aside: list[str] = field(default_factory=list)  # its backups: the tables or files that hold what it removed

    @classmethod
    def of(cls, document: dict[str, Any], set_aside: list[str]) -> "Run":
        status = document["status"] if "steps" in document else None
        return cls(document["run"], document["at"], document["command"], document["counts"], status, set_aside)


def run_to_undo(runs: list[Run], number: int | None, label: str) -> Run:
    """The run of that number, or the latest in place. It is returned too if it is already undone."""
    in_place = {run.run: run for run in runs if run.status}
    if not in_place:
        raise InputError(f"{label}: no in-place run to undo. Name the target as that run did; see `onerow runs`.")
    chosen = in_place.get(max(in_place) if number is None else number)
    if chosen is None:
        raise InputError(f"{label}: {number} is not one of its in-place runs. Those are {listed(in_place, 20)}.")
    if chosen.status == "undone":
        return chosen
    refusal = f"{label}: run {chosen.run} cannot be undone"
    if chosen.status not in RESTORABLE:
        cause = "its backup was purged" if chosen.status == "purged" else "it ran with --no-backup"
        raise InputError(f"{refusal}: {cause}. Restore the rows from a backup of your own.")
    for later in (run for run in reversed(runs) if run.run > chosen.run):
        if later.command in _LOADS:
            raise InputError(
                f"{refusal}: run {later.run} ({later.command}) has changed the rows since, and the old ones may be "
                "out of date. They are still in the backup tables that `onerow runs` lists."
            )
        if later.status in RESTORABLE:
            raise InputError(f"{refusal} before run {later.run}, which came later. Undo that first.")
    return chosen
