"""--rejects: the rows or events that a run sets aside, added to those of earlier runs."""

import copy
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from onerow.backends.session import Session
from onerow.backends.table import open_table
from onerow.core.errors import InputError
from onerow.core.inputs import InputFiles
from onerow.core.locations import table_location
from onerow.core.options import Place
from onerow.io.destinations.base import open_destination, write_all
from onerow.io.files.file_set import EmptyFilesError
from onerow.io.files.listing import list_files
from onerow.io.rows import Rows
from onerow.io.sources import Source, open_source
from onerow.rules.relations import select, where
from onerow.sqlgen.schema import Schema


class Rejected(NamedTuple):
    file: str
    line: int  # or the number of the record or the row, where there are no lines
    reason: str
    text: str


def write_rejects(rejected: Sequence[Rejected], place: Place, session: Session, noun: str) -> None:
    """`noun` names the column of texts. An entry that is there already is not added, so a rerun changes nothing."""
    import pyarrow as pa

    engine, names = session.local, [*Rejected._fields[:-1], noun]
    columns = zip(*dict.fromkeys([*earlier_rejects(place, session, noun), *rejected]), strict=True)
    rows = engine.stage(pa.table([*map(list, columns)], names=names).to_reader())
    schema = Schema(engine.describe(where(rows)), f"the rejected {noun}s")
    source = Source(session, engine, schema, rows)
    write_all([(open_destination(place, source, {"overwrite": True}), Rows(source, schema, rows))])


def earlier_rejects(place: Place, session: Session, noun: str) -> list[Rejected]:
    reader = copy.copy(session)
    reader.options, reader.inputs = {}, InputFiles()  # the rejects are neither written like the source nor an input
    if not _exists(place, reader):
        return []
    with suppress(EmptyFilesError):
        source = open_source(place, reader)
        if [name.lower() for name in source.schema.names] != [*Rejected._fields[:-1], noun]:
            raise InputError(f"{source.label}: it holds something other than rejected {noun}s. Name another --rejects.")
        rows = source.engine.fetch(select(source.schema.refs, source.rows()))
        return [Rejected(file, int(line), reason, text) for file, line, reason, text in rows]
    return []


def _exists(place: Place, session: Session) -> bool:
    if location := table_location(place, connected=False):
        return open_table(location, session, write=False).exists
    try:
        return all(file.is_rereadable for file in list_files(os.fspath(place)).files)
    except InputError:
        return False
