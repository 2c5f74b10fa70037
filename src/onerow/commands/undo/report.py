"""The report of `undo`."""

from collections.abc import Iterator

from onerow.commands.undo.command import UndoResult
from onerow.core.errors import counted


def lines(result: UndoResult) -> Iterator[str]:
    if result.already_undone:
        yield f"{result.target}: run {result.run} is already undone. To undo an earlier run, give its number."
        return
    changes = [f"{counted(result.restored, 'row')} put back"] * bool(result.restored)
    changes += [f"{counted(result.reverted, 'row')} changed back"] * bool(result.reverted)
    verb = "would undo" if result.dry_run else "undid"
    yield f"{result.target}: {verb} run {result.run}: {', '.join(changes) or 'its index dropped'}."
    if result.dry_run:
        yield "Nothing was written."
