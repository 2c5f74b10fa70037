"""A set of tables, and doing one piece of work on each so that a failure costs only that one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from onerow.backends.registry import open_database
from onerow.backends.session import Session
from onerow.backends.table import Table, open_table
from onerow.core.errors import EngineError, OnerowError
from onerow.core.locations import TableLocation
from onerow.core.logs import LOGGER
from onerow.io.conditions import condition
from onerow.io.keys import DeclaredKey, broken_first, keys_of
from onerow.io.sources import Source, open_source
from onerow.sqlgen.trees import Expr

NOT_BUILT = "not built"
Done = TypeVar("Done")


@dataclass(frozen=True)
class Member:
    """The fields after `location` come from dbt."""

    name: str
    location: TableLocation
    kind: str = ""  # source, seed, snapshot or model
    parents: tuple[str, ...] = ()  # by name
    keys: tuple[DeclaredKey, ...] = ()
    sql: str | None = None  # a model's, compiled
    lacks_sql: bool = False  # it has joins or unions, but was not compiled

    def table(self, session: Session) -> Table:
        return open_table(self.location, session, write=False)

    def open(self, session: Session) -> Source:
        """The rows to which its first key applies. `session.options` gains the `where` that picks them."""
        source = open_source(self.location, session)
        assert source.table is not None
        keys = [] if "key" in session.options else broken_first(source, keys_of(source.table, self.keys))
        if keys and (where := keys[0].options.get("where")):
            source = source.filtered(condition(source, where, "the test's where"))
            given = session.options.get("where")
            session.options["where"] = f"({given}) AND ({where})" if given else where
        source.keys = keys
        return source


@dataclass(frozen=True)
class TableSet:
    label: str
    members: list[Member]
    is_one: bool = False  # the user named one relation of a dbt project

    def require_affordable(self, session: Session, reads: Callable[[Member], Sequence[Expr]]) -> None:
        """On an engine that charges by the byte, refuse the whole run before any of it is spent."""
        engine = open_database(self.members[0].location, session, write=False).engine
        engine.require_affordable(query for member in self.members for query in _unless_failing(reads, member))

    def each(
        self, session: Session, work: Callable[[Member, Session], Done]
    ) -> Iterator[tuple[Member, Done | OnerowError | None]]:
        """Each member with its outcome, which is None for a dbt relation that has not been built."""
        for done, member in enumerate(self.members):
            session.progress.item(member.name, done, len(self.members))
            outcome: Done | OnerowError | None
            try:
                with open_database(member.location, session, write=False).engine.isolated():
                    is_missing = member.kind and not member.table(session).exists
                    outcome = None if is_missing else work(member, session.part())
            except OnerowError as error:
                outcome = session.hidden(error)
            except Exception as error:  # a fault of our own should not cost the other tables' results either
                LOGGER.debug("%s failed", member.name, exc_info=True)
                outcome = session.hidden(EngineError(f"{member.name}: onerow failed with {error!r}. Please report it."))
            yield member, outcome


def _unless_failing(reads: Callable[[Member], Sequence[Expr]], member: Member) -> Sequence[Expr]:
    try:
        return reads(member)
    except OnerowError:  # it will fail again in its turn, at no cost
        return []
