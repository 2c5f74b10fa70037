"""One all-or-nothing change to a table. A real run, --dry-run and --sql build the same plan."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime

from sqlglot import exp

from onerow.backends.apply import new_schema, statements_of
from onerow.backends.state import State
from onerow.backends.table import Table
from onerow.sqlgen import statements
from onerow.sqlgen.changes import ChangeSet, CreateIndex, CreateTable, Delete
from onerow.sqlgen.dialect import Layout
from onerow.sqlgen.trees import Expr


class Plan:
    """A command stages and classifies rows at once, with `materialize`, and collects its writes in `changes`."""

    def __init__(self, target: Table) -> None:
        self.state = State(target)
        self.target = replace(target, discarded=self.state.discarded_side_tables)
        self.engine = target.engine
        self.started = datetime.now(UTC)
        self.changes = ChangeSet(checks=[target.session.inputs.require_unchanged])
        self._materialized: list[Expr] = []

    @property
    def run(self) -> int:
        return self.state.run

    def materialize(self, query: Expr, purpose: str) -> exp.Table:
        table = self.engine.materialize(query, purpose)
        self._materialized.append(statements.create_table(table, query, temporary=True))
        return table

    def create(
        self, table: Table, natives: Mapping[str, str], *, private: bool = False, layout: Layout | None = None
    ) -> None:
        """`private` is for side tables that hold users' values."""
        self.engine.dialect.require_short_names([table.name.name, *natives])
        if private and self.target.exists:
            self.target.database.require_private_copies(self.target.name)
        layout = layout or Layout()
        self.changes.before.append(CreateTable(table.name, natives, layout, private))
        self.changes.after.append(CreateIndex(table.name, table.side_name("key"), layout.key))

    def start_afresh(self) -> None:
        """Forget what loads remembered of a table whose rows all come from elsewhere now."""
        self.state.discard()

    def record(self, command: str, counts: Mapping[str, int], **details: object) -> None:
        """Add the run to the target's runs. A plan that records nothing leaves the state untouched."""
        run = {"run": self.run, "at": self.started.isoformat(timespec="seconds"), "command": command}
        replaces_rows = any(
            isinstance(change, Delete) and change.table == self.target.name and change.where is None
            for change in self.changes.rows
        )
        self.state.record(run | {"counts": dict(counts), **details}, replaces_rows=replaces_rows)

    def text(self) -> list[str]:
        """The statements, for --sql."""
        database, state, changes = self.target.database, self.state, self.changes
        definitions = state.definitions() + changes.before
        writing = statements_of(database, [*definitions, *state.changes(), *changes.rows, *changes.after])
        script = database.script(self.target, [*self._materialized, *new_schema(self.target, definitions), *writing])
        return [self.engine.dialect.render(step, pretty=True) for step in script]

    def commit(self) -> None:
        self.target.session.step("Writing")
        self.target.session.inputs.require_unchanged()
        self.target.database.apply(self.target, self.changes, self.state)


@contextmanager
def planning(target: Table, *, write: bool) -> Iterator[Plan]:
    """Lock the target, let the block fill a plan, and commit it. Without `write`, nothing is locked or changed."""
    target.require_writable()
    if write:
        target.database.begin(target)
    in_one_transaction = write and target.engine.dialect.transactional_ddl
    with target.engine.transaction() if in_one_transaction else nullcontext():
        if in_one_transaction:
            target.database.lock(target.stored)
        plan = Plan(target.again())
        yield plan
        if write:
            plan.commit()
