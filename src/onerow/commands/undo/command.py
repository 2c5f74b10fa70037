"""Reverse an in-place run."""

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
    restored: int  # rows put back
    reverted: int  # repointed or filled rows given their old values
    already_undone: bool
    dry_run: bool

    def lines(self) -> Iterator[str]:
        if self.already_undone:
            yield f"{self.target}: run {self.run} is already undone. To undo an earlier run, give its number."
            return
        rows = {"put back": self.restored, "changed back": self.reverted}
        changes = [f"{counted(count, 'row')} {what}" for what, count in rows.items() if count]
        action = "would undo" if self.dry_run else "undid"
        yield f"{self.target}: {action} run {self.run}: {', '.join(changes) or 'its index dropped'}."
        if self.dry_run:
            yield "Nothing was written."


def undo(
    target: Annotated[object, "the table, file, folder or pattern that was changed"],
    run: Annotated[int | str | None, "the run's number, from `onerow runs` (default: the latest in place)"] = None,
    /,
    **options: Unpack[TargetOptions],
) -> UndoResult:
    """Put back what an in-place run removed or changed.

    Example:
        onerow undo wh.duckdb::orders
    """
    options = validated(options, TargetOptions)
    if run is not None and not str(run).isdecimal():
        raise InputError(f"{run!r} is not a run's number. `onerow runs` lists them.")
    with session_for(options) as session:
        history = history_of(target, session, write=writes(options))
        undone = history.undo(None if run is None else int(run))
        counts = {} if undone.status == "undone" else undone.counts
        return UndoResult(
            target=history.label,
            run=undone.run,
            restored=counts.get("removed", 0),
            reverted=counts.get("repointed", 0) + counts.get("filled", 0),
            already_undone=undone.status == "undone",
            dry_run=not writes(options),
            warnings=session.warnings,
            statements=history.statements if options.get("sql") else [],
        )
