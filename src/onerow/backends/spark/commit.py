"""A plan on Spark, which commits one table at a time: one statement for each table, behind a journal."""

from collections.abc import Sequence
from uuid import uuid4

from sqlglot import exp

from onerow.backends.apply import statements_for
from onerow.backends.plan import Plan
from onerow.backends.spark import changes as spark_changes
from onerow.backends.spark.catalog import VERSIONED, SparkDatabase
from onerow.backends.spark.changes import Change
from onerow.backends.spark.journal import Action, Journal, Step, Writer, sweep
from onerow.backends.state import RUN, State
from onerow.backends.table import Table
from onerow.core.errors import EngineError, InputError, OnerowError
from onerow.sqlgen.changes import Insert, RowChange, SchemaChange
from onerow.sqlgen.trees import Expr


def begin(database: SparkDatabase, target: Table) -> None:
    writer = Writer(database, target)
    if writer.format not in VERSIONED:
        if target.exists:
            raise _unversioned(writer)
        return
    if guards := database.guards.get(target.name):
        raise InputError(
            f"{target.label}: it has {' and '.join(guards)}. A change is staged in tables beside it, which would show "
            "its rows to all who may read the schema. Use --view, or write to a schema that fewer can read."
        )
    revision = State(target).revision
    # A journal counts only if it was published before the state moved on.
    if (journal := Journal.left_at(writer, revision)) and _state_now(database, target).revision == revision:
        try:
            journal.finish()
        except InputError as error:
            raise InputError(
                f"{target.label}: an earlier run is unfinished, and cannot be finished. {error} "
                f"Mend that and run again, or drop {journal.table.name} to give that run up."
            ) from None
        target.session.warn(f"{target.label}: an earlier run was unfinished, and was finished first.")
        database.resumed.add(target.name)
        database.look_again()
    sweep(writer, revision)
    database.versions_read[target.name] = database.version(target)


class Commit:
    def __init__(self, database: SparkDatabase, plan: Plan) -> None:
        self._database, self._engine, self._plan, self._target = database, database.engine, plan, plan.target
        self._writer = Writer(database, plan.target)
        self._mark = uuid4().hex[:8]
        self._created: dict[str, exp.Create] = {}
        self._dropped: set[str] = set()

    def run(self) -> None:
        plan = self._plan
        if plan.recorded and self._writer.format not in VERSIONED:
            raise _unversioned(self._writer)
        self._refuse_a_second_append()
        if plan.recorded:
            plan.state.put(RUN, plan.state.get(RUN, str(plan.run)) | {"mark": self._mark}, str(plan.run))
        views = [found for found in self._sql(plan.changes.after) if found.args.get("kind") == "VIEW"]
        is_only_view = not (plan.changes.before or plan.changes.rows)
        if is_only_view:
            self._make_views(views)
        steps = self._steps()
        if len(steps) == 1 and not plan.recorded:
            self._write_alone(*steps[0])
        elif steps:
            self._write_behind_journal(steps)
        if not is_only_view:
            self._make_views(views)

    def _sql(self, changes: Sequence[RowChange | SchemaChange]) -> list[Expr]:
        return [statement for change in changes for statement in statements_for(self._database, change)]

    def _steps(self) -> list[tuple[Step, Expr | None]]:
        plan, state = self._plan, self._plan.state
        for statement in (
            [] if self._target.exists or not plan.changes.before else self._database.schema_for(self._target.name)
        ):
            self._engine.execute(statement)
        for statement in self._sql([*plan.with_state().before, *plan.changes.after]):
            self._define(statement)
        changes = {called: self._change(called) for called in self._created}
        for statement in self._sql([*plan.changes.rows, *(state.changes() if plan.recorded else ())]):
            called = _table_of(statement).name
            changes[called] = changes.get(called) or self._change(called)
            changes[called].follow(statement)
        steps: list[tuple[Step, Expr | None]] = [
            (self._step(called, change), change.rows()) for called, change in changes.items()
        ]
        steps += [(Step(called, "drop"), None) for called in sorted(self._dropped - changes.keys())]
        places = {self._target.name.name: -1, state.table.name.name: 1}
        return sorted(steps, key=lambda step: places.get(step[0].table, 0))

    def _define(self, statement: Expr) -> None:
        """New and wider columns are harmless by themselves. Tables come and go with the commit."""
        if statement.args.get("kind") != "TABLE":
            return
        table = _table_of(statement)
        if isinstance(statement, exp.Create):
            self._created[table.name] = statement
        elif isinstance(statement, exp.Drop):
            self._dropped.add(table.name)
        else:
            try:
                self._engine.execute(statement)
            except InputError as error:
                if not (retyped := statement.find(exp.AlterColumn)):
                    raise
                raise InputError(
                    f"{self._target.label}: {retyped.name} would have to become {retyped.args['dtype'].args['kind']}, "
                    f"and this table cannot change it so. {error} Pass --types to read the column as it is stored, "
                    "or load into a new table."
                ) from None
            read = self._database.versions_read.get(table)
            if self._writer.format == "delta" and isinstance(read, int):  # where an ALTER is a version of its own
                self._database.versions_read[table] = read + 1

    def _change(self, called: str) -> Change:
        create = self._created.get(called)
        if create and not create.expression:
            return Change({found.name: found.kind.args["kind"] for found in create.this.expressions}, None)
        rows = create.expression if create else self._writer.beside(called)
        return Change({col.name: col.native for col in self._engine.describe(rows)}, rows)

    def _step(self, called: str, change: Change) -> Step:
        if create := self._created.get(called):
            by = create.find(exp.PartitionedByProperty)
            action: Action = "replace" if called in self._dropped else "create"
            return Step(called, action, [part.name for part in by.this.expressions] if by else [])
        return Step(called, "overwrite" if change.is_whole else "merge")

    def _write_alone(self, step: Step, rows: Expr | None) -> None:
        assert rows is not None
        if step.action == "overwrite":
            kept = spark_changes.staying(rows, self._target.schema.columns)
            self._engine.execute(exp.Insert(this=self._target.name.copy(), expression=kept, overwrite=True))
        else:
            self._require_unchanged()
            self._writer.take(step, rows)

    def _write_behind_journal(self, steps: list[tuple[Step, Expr | None]]) -> None:
        journal = Journal(self._writer, self._plan.state.revision, self._mark)
        try:
            for step, rows in steps:
                journal.stage(step, rows)
            self._require_unchanged()
        except BaseException:
            journal.unstage()
            raise
        if not journal.publish():
            journal.unstage()
            raise self._overtaken()
        now = _state_now(self._database, self._target)
        if now.revision != self._plan.state.revision and now.get(RUN, str(self._plan.run)).get("mark") != self._mark:
            journal.withdraw()
            raise self._overtaken()
        try:
            journal.finish()
        except InputError:  # the table refuses these rows, and always will
            if not journal.has_begun:
                journal.withdraw()
            raise
        self._warn_of_another_writer()

    def _warn_of_another_writer(self) -> None:
        """No statement can depend on a table's version, so a write just before ours shows only afterwards."""
        self._database.look_again()
        read = self._database.versions_read.get(self._target.name)
        try:
            commits = 0 if read is None else self._database.commits_since(self._target, read)
        except OnerowError as error:  # the run has succeeded, and must not be taken for one to repeat
            self._target.session.warn(f"{self._target.label}: written, but its history could not be checked. {error}")
            return
        if commits > 1:
            self._target.session.warn(
                f"{self._target.label}: another writer changed it during this commit. If both changed the same rows, "
                f"this run's may have replaced the other's. Compare it with its version {read}, from before both."
            )

    def _require_unchanged(self) -> None:
        read, name = self._database.versions_read, self._target.name
        self._database.look_again()
        if name in read and self._database.version(self._target) != read[name]:
            raise self._overtaken()

    def _overtaken(self) -> EngineError:
        return EngineError(f"{self._target.label}: another run changed it first. Nothing was written; run again.")

    def _refuse_a_second_append(self) -> None:
        """Any other run finds its work done if it repeats the one that was just finished."""
        plan = self._plan
        if self._target.name not in self._database.resumed or not (plan.recorded and plan.changes.rows):
            return
        *earlier, this = [(run["command"], run["counts"]) for run in plan.state.runs()]
        if earlier[-1:] == [this] and all(isinstance(change, Insert) for change in plan.changes.rows):
            raise InputError(
                f"{self._target.label}: an interrupted run that added as many rows has now been finished, "
                "so these were not added. If they are other rows, run again."
            )

    def _make_views(self, views: list[Expr]) -> None:
        for statement in views:
            try:
                self._engine.execute(statement)
            except OnerowError as error:
                if _table_of(statement).name != f"{self._target.name.name}_current":
                    raise
                self._target.session.warn(f"The view of the current rows was not made; use `onerow read`. {error}")


def _state_now(database: SparkDatabase, target: Table) -> State:
    database.look_again()
    return State(target)


def _table_of(statement: Expr) -> exp.Table:
    named = statement.args["tables"][0] if isinstance(statement, exp.Drop) else statement.this
    table: exp.Table = named.this if isinstance(named, exp.Schema) else named
    return table


def _unversioned(writer: Writer) -> InputError:
    target = writer.target
    return InputError(
        f"{target.label}: {'it is' if target.exists else 'its catalog would make it'} a plain {writer.format} table, "
        "which Spark cannot change all at once, so a failure could lose rows. Use an Iceberg or a Delta table, "
        "or write a new table with dedupe -o."
    )
