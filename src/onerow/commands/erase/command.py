"""Remove a person from a target and from all that onerow keeps beside it."""

from typing import Annotated, Unpack

from onerow.backends.plan import planning
from onerow.commands.erase.request import EraseOptions, EraseResult
from onerow.core.errors import InputError
from onerow.core.options import validated, writes
from onerow.incremental.undo.targets import session_for, stored_table

__all__ = ["EraseResult", "erase"]


def erase(target: Annotated[object, "a table, a file or a folder"], /, **options: Unpack[EraseOptions]) -> EraseResult:
    """Remove keys from a table, its history and its backups, and keep them from coming back.

    Example:
        onerow erase wh.duckdb::customers --where "email = 'ann@example.com'" --yes
    """
    options = validated(options, EraseOptions)
    if ("where" in options) == ("keys" in options):
        raise InputError("erase needs either --where EXPR or --keys SOURCE, to say whom to erase.")
    write = bool(options.get("yes")) and writes(options)
    with session_for(options) as session:
        if table := stored_table(target, session, write=write):
            from onerow.commands.erase.table import erase_table

            with planning(table, write=write) as plan:
                return erase_table(plan, options, write=write)
        from onerow.commands.erase.files import erase_files

        return erase_files(target, session, options, write=write)
