"""The table or the files that a command changes in place."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

from onerow.backends.session import Session
from onerow.backends.table import Table, open_table
from onerow.core.errors import InputError
from onerow.core.locations import in_bucket, on_web, table_location
from onerow.core.options import PlanOptions

if TYPE_CHECKING:
    from onerow.incremental.undo.file_journal import FileJournal
    from onerow.incremental.undo.table import TableHistory


def stored_table(place: object, session: Session, *, write: bool, or_its_runs: bool = False) -> Table | None:
    """The table at a place, which must exist or have left its runs; None if the place names no table."""
    location = table_location(place, connected="connection" in session.options)
    if location is None:
        return None
    table = open_table(location, session, write=write and not location.is_missing_file)
    if not (or_its_runs and not table.exists and table.side("state").exists):
        table.require()
    return table


def table_beside(table: Table, path: Sequence[str]) -> Table:
    """A table of the same database, by its schema and its name."""
    stored = table.database.find([*filter(None, [table.name.catalog]), *path])
    label = "::".join(filter(None, [table.label.rpartition("::")[0], ".".join(path)]))
    return Table(table.session, table.database, stored, label)


def history_of(place: object, session: Session, *, write: bool) -> "TableHistory | FileJournal":
    if table := stored_table(place, session, write=write, or_its_runs=True):
        from onerow.incremental.undo.table import TableHistory

        return TableHistory(table, write=write)
    if not isinstance(place, str | os.PathLike):
        raise InputError(f"A {type(place).__name__} has no runs. Name a table, a file or a folder.")
    if in_bucket(os.fspath(place)) or on_web(os.fspath(place)):
        raise InputError("Files at a URL and objects in a bucket are never changed in place, so they have no runs.")
    from onerow.incremental.undo.file_journal import FileJournal

    return FileJournal(os.fspath(place), write=write)


class TargetOptions(PlanOptions, total=False):
    allow_masked: Annotated[bool, "", "on Snowflake and Redshift, write despite a policy: you see every row, unmasked"]
    connection: Any  # an open database connection, on which plain names are tables


def session_for(options: TargetOptions) -> Session:
    passed = ("connection", "encoding", "allow_masked")
    reading: Any = {name: value for name, value in options.items() if name in passed}
    return Session(reading)
