"""A change set on Spark, which commits one table at a time: one statement for each table, behind a journal."""

from collections.abc import Sequence
from uuid import uuid4

from sqlglot import exp

from onerow.backends.apply import new_schema, require_expected, statements_for
from onerow.backends.iceberg.dialect import RUN_PROPERTY
from onerow.backends.spark.catalog import VERSIONED, SparkDatabase
from onerow.backends.spark.changes import NetChange, staying
from onerow.backends.spark.journal import CommitJournal, Step, Writer, sweep
from onerow.backends.state import RUN, State
from onerow.backends.table import Table
from onerow.core.errors import EngineError, InputError, OnerowError
from onerow.sqlgen.changes import (
    AddColumn,
    ChangeSet,
    CreateTable,
    CreateView,
    DropColumn,
    DropTable,
    DropView,
    Insert,
    RetypeColumn,
)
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
    if target.exists and writer.format == "iceberg" and RUN_PROPERTY in database.properties(target.name):
        raise InputError(
            f"{target.label}: onerow has written it through PyIceberg, and Spark cannot see the record of those runs. "
            f"Reach it with iceberg://, or unset its property {RUN_PROPERTY} to forget them."
        )
    revision = State(target).revision
    # A journal counts only if it was published before the state moved on.
    if (journal := CommitJournal.left_at(writer, revision)) and _state_now(database, target).revision == revision:
        try:
            journal.finish()
        except InputError as error:
            raise InputError(
                f"{target.label}: an earlier run is unfinished, and cannot be finished. {error} "
                f"Fix that and run again, or drop {journal.table.name} to abandon that run."
            ) from None
        target.session.warn(f"{target.label}: an earlier run was unfinished, and was finished first.")
        database.resumed.add(target.name)
        database.refresh()
    sweep(writer, revision)
    database.versions_read[target.name] = database.version(target)


class Commit:
    def __init__(self, database: SparkDatabase, target: Table, changes: ChangeSet, state: State) -> None:
        self._database, self._engine, self._writer = database, database.engine, Writer(database, target)
        self._target, self._changes, self._state = target, changes, state
        self._mark = uuid4().hex[:8]

    def run(self) -> None:
        state, changes = self._state, self._changes
        if state.recorded:
            if self._writer.format not in VERSIONED:
                raise _unversioned(self._writer)
            self._refuse_a_second_append()
            state.put(RUN, state.get(RUN, str(state.run)) | {"mark": self._mark}, str(state.run))
        views = [change for change in changes.after if isinstance(change, CreateView | DropView)]
        is_only_view = not (changes.before or changes.rows)
        if is_only_view:
            self._change_views(views)
        steps = self._steps(state.added_to(changes))
        if len(steps) == 1 and not state.recorded:
            self._write_alone(*steps[0])
        elif steps:
            self._write_behind_journal(steps)
        for change in changes.after:
            if isinstance(change, DropColumn):
                self._drop_column(change)
        if not is_only_view:
            self._change_views(views)

    def _steps(self, changes: ChangeSet) -> list[tuple[Step, Expr | None]]:
        """The target comes first and the state last. Tables come and go with these steps."""
        for statement in new_schema(self._target, self._changes.before):
            self._engine.execute(statement)
        definitions = [*changes.before, *changes.after]
        created = {change.table.name: change for change in definitions if isinstance(change, CreateTable)}
        dropped = {change.table.name for change in definitions if isinstance(change, DropTable)}
        for definition in definitions:
            if isinstance(definition, AddColumn | RetypeColumn):
                self._alter(definition)
        net = {name: NetChange(create.natives, create.rows) for name, create in created.items()}
        for change in (change for change in changes.rows if change.table.name not in dropped - created.keys()):
            if (name := change.table.name) not in net:
                net[name] = NetChange(
                    {col.name: col.native for col in self._engine.describe(change.table)}, change.table
                )
            if change.expected is not None and not isinstance(change, Insert):
                require_expected(self._target.label, change, self._engine.count(net[name].affected(change)))
            net[name].add(change)

        def step(name: str) -> Step:
            if name not in created:
                return Step(name, "overwrite" if net[name].overwrites else "merge")
            partition_by = [col.name for col in created[name].layout.partition_by]
            return Step(name, "replace" if name in dropped else "create", partition_by)

        steps: list[tuple[Step, Expr | None]] = [(step(name), net[name].rows()) for name in net]
        steps += [(Step(name, "drop"), None) for name in sorted(dropped - net.keys())]
        places = {self._target.name.name: -1, self._state.table.name.name: 1}
        return sorted(steps, key=lambda step: places.get(step[0].table, 0))

    def _alter(self, change: AddColumn | RetypeColumn) -> None:
        """New and wider columns are harmless by themselves, so they need no journal."""
        for statement in statements_for(self._database, change):
            try:
                self._engine.execute(statement)
            except InputError as error:
                if isinstance(change, AddColumn):
                    raise
                raise InputError(
                    f"{self._target.label}: {change.old.name} would have to become {change.native}, and this table "
                    f"cannot change it so. {error} Pass --types to read the column as it is stored, "
                    "or load into a new table."
                ) from None
            read = self._database.versions_read.get(change.table)
            if self._writer.format == "delta" and isinstance(read, int):  # where an ALTER is a version of its own
                self._database.versions_read[change.table] = read + 1

    def _drop_column(self, change: DropColumn) -> None:
        """The rows are committed by now, and Delta drops a column only under column mapping."""
        try:
            for statement in statements_for(self._database, change):
                self._engine.execute(statement)
        except OnerowError as error:
            self._target.session.warn(f"{change.table.name}: its column {change.name} stays, empty. {error}")

    def _write_alone(self, step: Step, rows: Expr | None) -> None:
        assert rows is not None
        self._require_unchanged()
        if step.action == "overwrite":
            kept = staying(rows, self._target.schema.columns)
            self._engine.execute(exp.Insert(this=self._target.name.copy(), expression=kept, overwrite=True))
        else:
            self._writer.write(step, rows)

    def _write_behind_journal(self, steps: list[tuple[Step, Expr | None]]) -> None:
        journal = CommitJournal(self._writer, self._state.revision, self._mark)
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
        if now.revision != self._state.revision and now.get(RUN, str(self._state.run)).get("mark") != self._mark:
            journal.withdraw()
            raise self._overtaken()
        try:
            journal.finish()
        except InputError:  # the table refuses these rows, and always will
            if not journal.has_begun:
                journal.withdraw()
            raise
        if not self._state.drops_table:
            self._warn_of_another_writer()

    def _warn_of_another_writer(self) -> None:
        """No statement can depend on a table's version, so a write just before ours shows only afterwards."""
        self._database.refresh()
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
        for check in self._changes.checks:
            check()
        read, name = self._database.versions_read, self._target.name
        self._database.refresh()
        if name in read and self._database.version(self._target) != read[name]:
            raise self._overtaken()

    def _overtaken(self) -> EngineError:
        return EngineError(f"{self._target.label}: another run changed it first. Nothing was written; run again.")

    def _refuse_a_second_append(self) -> None:
        """Any other run finds its work done if it repeats the one that was just finished."""
        rows = self._changes.rows
        if self._target.name not in self._database.resumed or not rows:
            return
        *earlier, this = [(run["command"], run["counts"]) for run in self._state.runs()]
        if earlier[-1:] == [this] and all(isinstance(change, Insert) for change in rows):
            raise InputError(
                f"{self._target.label}: an interrupted run that added as many rows has now been finished, "
                "so these were not added. If they are other rows, run again."
            )

    def _change_views(self, views: Sequence[CreateView | DropView]) -> None:
        for view in views:
            try:
                for statement in statements_for(self._database, view):
                    self._engine.execute(statement)
            except OnerowError as error:
                if view.table.name != f"{self._target.name.name}_current":
                    raise
                self._target.session.warn(f"The view of the current rows was not made; use `onerow read`. {error}")


def _state_now(database: SparkDatabase, target: Table) -> State:
    database.refresh()
    return State(target)


def _unversioned(writer: Writer) -> InputError:
    target = writer.target
    return InputError(
        f"{target.label}: {'it is' if target.exists else 'its catalog would make it'} a plain {writer.format} table, "
        "which Spark cannot change all at once, so a failure could lose rows. Use an Iceberg or a Delta table, "
        "or write a new table with dedupe -o."
    )
