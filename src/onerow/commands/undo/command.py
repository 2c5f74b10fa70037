"""Reverse a load, a snapshot, a change log or an in-place run."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Unpack

from onerow.core.errors import InputError, counted
from onerow.core.options import validated, writes
from onerow.core.results import Result
from onerow.incremental.undo.targets import TargetOptions, history_of, session_for


@dataclass(kw_only=True)
class UndoResult(Result):
    target: str
    run: int
    command: str  # of that run
    restored: int = 0  # rows put back
    reverted: int = 0  # rows given their old values
    removed: int = 0  # rows that the run had added
    suppressed: int = 0  # rows not put back, because their keys have been erased
    already_undone: bool
    dry_run: bool

    def lines(self) -> Iterator[str]:
        if self.already_undone:
            yield f"{self.target}: run {self.run} is already undone. To undo an earlier run, give its number."
            return
        rows = {"put back": self.restored, "changed back": self.reverted, "removed": self.removed}
        changes = [f"{counted(count, 'row')} {what}" for what, count in rows.items() if count]
        action = "would undo" if self.dry_run else "undid"
        nothing = "its index dropped" if self.command in ("dedupe", "enforce") else "it had changed no row"
        if self.suppressed:
            nothing = "no row changed"
        yield f"{self.target}: {action} run {self.run} ({self.command}): {', '.join(changes) or nothing}."
        if self.suppressed:
            yield f"Left out {counted(self.suppressed, 'row')} of erased keys."
        if self.dry_run:
            yield "Nothing was written."


def undo(
    target: Annotated[object, "the table, file, folder or pattern that was changed"],
    run: Annotated[int | str | None, "the run's number, from `onerow runs` (default: the latest)"] = None,
    /,
    **options: Unpack[TargetOptions],
) -> UndoResult:
    """Reverse a load, a snapshot, a change log or an in-place run.

    Example:
        onerow undo wh.duckdb::orders
    """
    options = validated(options, TargetOptions)
    if run is not None and not str(run).isdecimal():
        raise InputError(f"{run!r} is not a run's number. `onerow runs` lists them.")
    with session_for(options) as session:
        history = history_of(target, session, write=writes(options))
        undone, counts = history.undo(None if run is None else int(run))
        return UndoResult(
            target=history.label,
            run=undone.run,
            command=undone.command,
            **counts,
            already_undone=undone.status == "undone",
            dry_run=not writes(options),
            warnings=session.warnings,
            statements=history.statements if options.get("sql") else [],
        )
