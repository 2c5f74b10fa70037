"""Adds a run's unreadable events to those that earlier runs wrote to --rejects."""

import copy
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple, fields

from onerow.backends.session import Session
from onerow.backends.table import open_table
from onerow.commands.cdc.changes import Rejected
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

_NAMES = [field.name for field in fields(Rejected)]


def write_rejects(rejected: Sequence[Rejected], place: Place, session: Session) -> None:
    """An event that is there already is not added again, so a rerun changes nothing."""
    import pyarrow as pa

    engine, reader = session.local, copy.copy(session)
    reader.options, reader.inputs = {}, InputFiles()  # the rejects are neither written like the log nor an input
    columns = zip(*map(astuple, dict.fromkeys([*_earlier(place, reader), *rejected])), strict=True)
    rows = engine.stage(pa.table([*map(list, columns)], names=_NAMES).to_reader())
    schema = Schema(engine.describe(where(rows)), "the rejected events")
    source = Source(session, engine, schema, rows)
    write_all([(open_destination(place, source, {"overwrite": True}), Rows(source, schema, rows))])


def _earlier(place: Place, session: Session) -> list[Rejected]:
    if not _exists(place, session):
        return []
    with suppress(EmptyFilesError):
        source = open_source(place, session)
        if [name.lower() for name in source.schema.names] != _NAMES:
            raise InputError(f"{source.label}: it holds something other than rejected events. Name another --rejects.")
        rows = source.engine.fetch(select(source.schema.refs, source.rows()))
        return [Rejected(file, int(line), reason, event) for file, line, reason, event in rows]
    return []


def _exists(place: Place, session: Session) -> bool:
    if location := table_location(place, connected=False):
        return open_table(location, session, write=False).exists
    try:
        return all(file.is_rereadable for file in list_files(os.fspath(place)).files)
    except InputError:
        return False
