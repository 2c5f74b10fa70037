"""A table in a database, as a source or as a target."""

from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from sqlglot import exp

from onerow.backends.base import Database, Engine, Stored
from onerow.backends.registry import open_database, require_known_scheme
from onerow.backends.session import Session
from onerow.core.errors import InputError, suggestion
from onerow.core.locations import TableLocation, redacted, table_location
from onerow.sqlgen.schema import Schema
from onerow.sqlgen.trees import HELPER_PREFIX, sql

NAME_BYTES = 30  # of a table's name within the names of its side tables


@dataclass(frozen=True)
class Table:
    """A table as it was when looked up. `again()` looks it up once more, as is needed after taking a lock."""

    session: Session
    database: Database
    stored: Stored
    label: str
    discarded: frozenset[str] = frozenset()  # the roles of side tables that describe other rows, and count as missing

    @property
    def engine(self) -> Engine:
        return self.database.engine

    @property
    def name(self) -> exp.Table:
        return self.stored.table

    @property
    def exists(self) -> bool:
        return self.stored.kind is not None

    @property
    def may_change(self) -> bool:
        """Whether two reads may differ: other clients can write, or this is a view over the table being written."""
        return self.database.shared or self.stored.kind == "view"

    @cached_property
    def schema(self) -> Schema:
        columns = self.engine.describe(sql("SELECT * FROM $table", table=self.name)) if self.exists else []
        return Schema(columns, self.label)

    def again(self) -> "Table":
        return self.sibling(self.name.name, self.label)

    def sibling(self, name: str, label: str | None = None) -> "Table":
        """Another table in the same schema."""
        stored = self.database.find([*(part.name for part in self.name.parts[:-1]), name])
        return Table(self.session, self.database, stored, label or f"{self.label.rpartition('::')[0]}::{name}")

    def beside(self, table_name: str) -> exp.Table:
        """The full name of another table in the same schema, without looking it up."""
        other = self.name.copy()
        other.set("this", exp.to_identifier(table_name, quoted=True))
        return other

    def side_name(self, role: str) -> str:
        """What onerow calls something that it keeps for this table. This is part of the stored format."""
        whole = self.name.name
        short = whole.encode()[:NAME_BYTES].decode(errors="ignore")
        # Names that differ only in case, or only past the cut, must not share their side tables.
        mark = "" if short == whole == whole.lower() else "_" + sha256(whole.encode()).hexdigest()[:8]
        return f"{HELPER_PREFIX}{short}{mark}__{role}"

    def side(self, role: str) -> "Table":
        side = self.sibling(self.side_name(role))
        return replace(side, stored=Stored(side.name, None)) if role in self.discarded else side

    def is_same(self, other: "Table | None") -> bool:
        return other is not None and other.engine is self.engine and other.name == self.name

    def require(self) -> None:
        if not self.exists:
            names = [name for name in self.database.table_names(self.name) if not name.startswith(HELPER_PREFIX)]
            hint = suggestion(self.name.name, names, "tables") if names else "Check the database and the schema."
            raise InputError(f"{self.label}: no such table. {hint}")

    def require_writable(self) -> None:
        if self.stored.kind == "view":
            raise InputError(f"{self.label}: this is a view. Name the table under it.")
        self.engine.dialect.require_short_names([self.name.name])


def open_table(location: TableLocation, session: Session, *, write: bool) -> Table:
    """The table need not exist. Without `write`, neither is its database created."""
    require_known_scheme(location)
    if not location.path:
        raise InputError(f"{location.label}: this names a database. Add a table, as in {location.label}::orders.")
    database = open_database(location, session, write=write)
    return Table(session, database, database.find(location.path), location.label)


def open_target(place: object, session: Session, *, write: bool) -> Table:
    """A place that must be a table."""
    location = table_location(place, connected="connection" in session.options)
    if location is None:
        shown = redacted(str(place)) if isinstance(place, str | Path) else f"A {type(place).__name__}"
        raise InputError(
            f"{shown}: the target must be a table, such as wh.duckdb::orders or postgresql://host/db::orders."
        )
    return open_table(location, session, write=write)
