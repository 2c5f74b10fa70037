"""Which tables a place names, if it names more than one."""

import glob
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, TypeAlias, TypedDict

from onerow.backends.base import Database
from onerow.backends.registry import open_database
from onerow.backends.session import Session
from onerow.core.config import dbt
from onerow.core.errors import InputError, listed
from onerow.core.formats import Format
from onerow.core.locations import CALLERS, DELTA, DELTA_LOG, DELTA_ROWS, TableLocation, is_glob, table_location
from onerow.io.many.members import Member, TableSet
from onerow.io.tables import require_database
from onerow.sqlgen.trees import HELPER_PREFIX, table

_SYSTEM_SCHEMAS = ("information_schema", "pg_*")

OneOrMany: TypeAlias = Annotated[
    object, "a file, a folder or a table; or a whole database, a pattern such as 'prod::sales.*', or a dbt project"
]


class ManyOptions(TypedDict, total=False):
    target: Annotated[str, "NAME", "the target in a dbt project's profile (default: $DBT_TARGET, or the profile's own)"]


def find_tables(place: object, session: Session, options: ManyOptions) -> TableSet | None:
    """None for a file, a frame, a query, or one table that no dbt project describes."""
    text = os.fspath(place) if isinstance(place, str | os.PathLike) else ""
    if not text or "query" in session.options:
        return None
    if "target" in options:
        folder, separator, name = text.partition("::")
        if not dbt.is_project(folder := f"{folder}@{options['target']}"):
            raise InputError("--target chooses a dbt target. Give the folder that holds dbt_project.yml as the source.")
        text = folder + separator + name
    connected = "connection" in session.options
    if connected and "*" in text and not (set(text) & set("/\\:") or Format.of(Path(text))):
        return _in_database(TableLocation(CALLERS, "", tuple(text.split("."))), session)
    location = dbt.project_database(text) if dbt.is_project(text) else table_location(text, connected=connected)
    if location is None or location.scheme == DELTA:
        return _delta_tables(text)
    return _in_project(location, location.dbt, session) if location.dbt else _in_database(location, session)


def _in_database(location: TableLocation, session: Session) -> TableSet | None:
    require_database(location)
    database, path = open_database(location, session, write=False), location.path
    is_pattern = not path or _has_wildcard(path)
    with suppress(InputError):  # BigQuery takes no name without a dataset
        if not is_pattern and database.find(path).kind:
            return None
    if not is_pattern and len(path) > 2:
        return None
    *catalog, schemas, names = ("*", "*", *path)[-max(len(path), 2) :] if is_pattern else (*path, "*")
    try:
        paths = _listed(database, catalog, schemas, names)
    except InputError:
        if is_pattern:
            raise
        return None  # it is reported as a missing table
    if (not is_pattern and not paths) or any(found[-len(path) :] == path for found in paths if is_pattern):
        return None
    if not paths:
        raise InputError(f"{location.label}: no table or view {'matches' if path else 'is there'}. Check the name.")
    default = _default_schema(database)
    members = [replace(location, path=found[1:] if found[:-1] == (default,) else found) for found in paths]
    return TableSet(location.label, [Member(member.table_name, member) for member in members])


def _listed(database: Database, catalog: Sequence[str], schemas: str, names: str) -> list[tuple[str, ...]]:
    paths = []
    for schema in database.schemas(*catalog):
        if _matches(schema.name, schemas) and not any(_matches(schema.name, system) for system in _SYSTEM_SCHEMAS):
            stored = database.whole_tables(table(*(part.name for part in schema.parts), "any"))
            own = (name for name in stored if not name.lower().startswith(HELPER_PREFIX))
            paths += [(*catalog, schema.name, name) for name in own if _matches(name, names)]
    return sorted(paths)


def _default_schema(database: Database) -> str | None:
    with suppress(InputError):
        return database.find([HELPER_PREFIX]).table.db
    return None


def _in_project(location: TableLocation, project: dbt.DbtProject, session: Session) -> TableSet | None:
    from onerow.io.many.manifest import members_of

    require_database(location)
    path = location.path
    is_pattern = not path or _has_wildcard(path)
    if not (is_pattern or (project.artifacts / "manifest.json").exists()):
        return _in_database(location, session)
    members, wanted = members_of(location, project), ".".join(path) or "*"
    for pattern in (wanted, f"{wanted}.*"):  # by dbt's name or the warehouse's; or else a schema or a source
        if chosen := [m for m in members if _matches(m.name, pattern) or _matches(".".join(m.location.path), pattern)]:
            label = project.folder.resolve().name if location.label == "." else location.label
            return TableSet(label, chosen, is_one=len(chosen) == 1 and not _has_wildcard([pattern]))
    if is_pattern:
        raise InputError(f"{location.label}: no source, seed, snapshot or model matches. Check the name.")
    return _in_database(location, session)


def _delta_tables(text: str) -> TableSet | None:
    """The Delta tables directly in a local folder, or those that a pattern matches."""
    folder = text.removeprefix(f"{DELTA}://")
    if "://" in folder or os.path.isdir(os.path.join(folder, DELTA_LOG)):
        return None
    pattern = folder if is_glob(folder) and not os.path.isdir(folder) else os.path.join(glob.escape(folder), "*")
    matches = sorted(at for at in glob.glob(os.path.expanduser(pattern)) if HELPER_PREFIX not in os.path.basename(at))
    if not (folders := [at for at in matches if os.path.isdir(os.path.join(at, DELTA_LOG))]):
        return None
    if others := [at for at in matches if at not in folders and (os.path.isdir(at) or Format.of(Path(at)))]:
        raise InputError(
            f"{text}: beside its Delta tables it has other data ({listed(others, 3)}). Name the tables with a pattern "
            "that matches nothing else, and the files apart."
        )
    top = os.path.commonpath([*map(os.path.dirname, folders)]) or "."
    return TableSet(text, [Member(os.path.relpath(at, top), TableLocation(DELTA, at, (DELTA_ROWS,))) for at in folders])


def _has_wildcard(path: Sequence[str]) -> bool:
    return bool(set("".join(path)) & set("*?"))


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name.lower(), pattern.lower().replace("[", "[[]"))
