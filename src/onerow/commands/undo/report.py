"""The report of `undo`."""

from collections.abc import Iterator

from onerow.commands.undo.command import UndoResult
from onerow.core.errors import counted


def lines(result: UndoResult) -> Iterator[str]:
    if result.already_undone:
        yield f"{result.target}: run {result.run} is already undone. To undo an earlier run, give its number."
        return
    rows = {"put back": result.restored, "changed back": result.reverted}
    changes = [f"{counted(count, 'row')} {what}" for what, count in rows.items() if count]
    action = "would undo" if result.dry_run else "undid"
    yield f"{result.target}: {action} run {result.run}: {', '.join(changes) or 'its index dropped'}."
    if result.dry_run:
        yield "Nothing was written."
