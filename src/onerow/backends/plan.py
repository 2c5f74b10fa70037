"""One all-or-nothing change to a table. A real run, --dry-run and --sql build the same plan."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import UTC, datetime

from sqlglot import exp

from onerow.backends.apply import statements_for
from onerow.backends.state import LOADED_FILE, RUN, SETTINGS, SNAPSHOT, Document, State
from onerow.backends.table import Table
from onerow.core.errors import EngineError
from onerow.core.options import PlanOptions
from onerow.sqlgen import statements
from onerow.sqlgen.changes import ChangeSet, CreateIndex, CreateTable, DropTable
from onerow.sqlgen.dialect import Layout
from onerow.sqlgen.trees import Expr


class Plan:
    """Rows are staged and classified at once, with `materialize`. What changes stored tables waits for the commit."""

    def __init__(self, target: Table) -> None:
        self.target, self.engine = target, target.engine
        self.state = State(target)
        self.run = self.state.revision + 1
        self.started = datetime.now(UTC)
        self.changes = ChangeSet(checks=[target.session.inputs.require_unchanged])
        self._materialized: list[Expr] = []
        self.recorded = False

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
        """Forget what loads remembered of a table that is new, or whose rows all come from elsewhere now."""
        for role in self.state.get(SETTINGS).get("side_tables", ()):
            self.changes.before.append(DropTable(self.target.side(role).name))
        for kind in (SETTINGS, LOADED_FILE, SNAPSHOT):
            self.state.forget(kind)

    def record(self, command: str, counts: Mapping[str, int], **details: object) -> None:
        """Enter the run among the target's runs. A plan that records nothing leaves the state untouched."""
        run: Document = {
            "run": self.run,
            "at": self.started.isoformat(timespec="seconds"),
            "command": command,
        }
        self.state.put(RUN, run | {"counts": dict(counts), **details}, str(self.run))
        self.recorded = True

    def text(self) -> list[str]:
        """The statements, for --sql."""
        before, during, after = self.phases()
        script = self.target.database.script(self.target, [*self._materialized, *before, *during, *after])
        return [self.engine.dialect.render(step, pretty=True) for step in script]

    def commit(self) -> None:
        self.target.session.step("Writing")
        self.target.session.inputs.require_unchanged()
        if self.target.database.commit(self):
            return
        before, during, after = self.phases()
        for statement in before:
            self.engine.execute(statement)
        if self.engine.dialect.transactional_ddl:
            for statement in during:
                self.engine.execute(statement)
            for check in self.changes.checks:
                check()
        elif during:
            with self.engine.transaction():
                self.target.database.lock(self.target.stored)
                if State(self.target).revision != self.state.revision:
                    raise EngineError(
                        f"{self.target.label}: another run changed it first. Nothing was written; run again."
                    )
                for statement in during:
                    self.engine.execute(statement)
        for statement in after:
            self.engine.execute(statement)

    def with_state(self) -> ChangeSet:
        """The changes, after those that record the run in the state table."""
        if not self.recorded:
            return self.changes
        before, rows = self.state.definitions() + self.changes.before, self.state.changes() + self.changes.rows
        return replace(self.changes, before=before, rows=rows)

    def phases(self) -> tuple[list[Expr], list[Expr], list[Expr]]:
        database, changes = self.target.database, self.with_state()
        schema = [] if self.target.exists or not self.changes.before else database.schema_for(self.target.name)
        before, during, after = (
            [statement for change in phase for statement in statements_for(database, change)]
            for phase in (changes.before, changes.rows, changes.after)
        )
        return schema + before, during, after


def writes(options: PlanOptions) -> bool:
    return not (options.get("dry_run") or options.get("sql"))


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
