"""A run's changes to several tables, staged in full before any is made. docs/spark.md describes the format.

Any run that finds a journal finishes it. Each step is idempotent, so its first writer may even still be running.
"""

import json
import re
from dataclasses import asdict, dataclass, field
from typing import Literal

from sqlglot import exp

from onerow.backends.spark import changes
from onerow.backends.spark.catalog import SparkDatabase
from onerow.backends.state import require_known_format
from onerow.backends.table import Table
from onerow.core.errors import InputError, OnerowError
from onerow.sqlgen import statements
from onerow.sqlgen.trees import Expr, name, node

FORMAT = 1
_ROLE = "pending_"
_PROPERTY = "onerow.journal"
_NEEDS_MAPPING = r"[ ,;{}()\n\t=]"  # Delta refuses these in a column's name, unless it maps names
_TRIES = 3  # a step fails if another process that is finishing the same journal commits it first

Action = Literal["create", "replace", "overwrite", "merge", "drop"]


@dataclass(frozen=True)
class Step:
    """What happens to one table, in one statement."""

    table: str
    action: Action
    partition_by: list[str] = field(default_factory=list)


class Writer:
    """Writes tables in a target's schema and format."""

    def __init__(self, database: SparkDatabase, target: Table) -> None:
        self.database, self.engine, self.target = database, database.engine, target
        self.format, self.beside = database.format_for(target), target.beside

    def write(self, step: Step, rows: Expr) -> None:
        """`rows` are those of a `NetChange`."""
        table, columns = self.beside(step.table), changes.own_columns(self.engine.describe(rows))
        if step.action == "replace" or (step.action == "create" and not self.database.has(table)):
            create = statements.create_table(table, changes.staying(rows, columns))
            create.set("replace", step.action == "replace")
            by = exp.PartitionedByProperty(this=exp.Schema(expressions=[*map(name, step.partition_by)]))
            self.create(create, *([by] if step.partition_by else []))
        else:
            self.database.format_of(table)
            self.engine.execute(changes.merged(table, rows, columns, overwrite=step.action == "overwrite"))

    def create(self, statement: Expr, *properties: Expr) -> None:
        using = exp.FileFormatProperty(this=exp.var(self.format))
        columns = self.engine.describe(statement.expression) if self.format == "delta" and statement.expression else []
        if any(re.search(_NEEDS_MAPPING, col.name) for col in columns):
            properties += (exp.Property(this=node("delta.columnMapping.mode"), value=node("name")),)
        statement.set("properties", exp.Properties(expressions=[using, *properties]))
        self.engine.execute(statement)


class CommitJournal:
    """Named after the revision of the state that it follows, so that two runs cannot both follow it."""

    def __init__(self, writer: Writer, revision: int, mark: str = "", steps: list[Step] | None = None) -> None:
        self._writer, self._database = writer, writer.database
        self._mark, self._steps = mark, steps or []
        self.table = writer.beside(writer.target.side_name(f"{_ROLE}{revision}"))

    @classmethod
    def left_at(cls, writer: Writer, revision: int) -> "CommitJournal | None":
        table = cls(writer, revision).table
        if not writer.database.has(table):
            return None
        writer.database.format_of(table)
        document = json.loads(writer.database.properties(table)[_PROPERTY])
        require_known_format(f"{writer.target.label}: its unfinished run", [document["format"]], FORMAT)
        return cls(writer, revision, document["mark"], [Step(**step) for step in document["steps"]])

    def stage(self, step: Step, rows: Expr | None) -> None:
        self._steps.append(step)
        if rows is not None:
            self._writer.create(statements.create_table(self._staged(len(self._steps) - 1), rows))

    def publish(self) -> bool:
        """False if another run has published first."""
        document = {"format": FORMAT, "mark": self._mark, "steps": [*map(asdict, self._steps)]}
        entry = exp.Property(this=node(_PROPERTY), value=node(json.dumps(document)))
        try:
            self._writer.create(statements.create_empty(self.table, {"unused": "int"}), entry)
        except InputError:
            self._database.refresh()
            if not self._database.has(self.table):
                raise
            return False
        return True

    def finish(self) -> None:
        """The target comes first and the state last."""
        for index, step in enumerate(self._steps):
            if step.action == "drop":
                self._database.drop(self._writer.beside(step.table))
            else:
                self._write_once(step, self._staged(index))
        self._database.drop(self.table)

    @property
    def has_begun(self) -> bool:
        self._database.refresh()
        return not self._database.has(self._staged(0))

    def withdraw(self) -> None:
        # Before the staged rows go, since a step without staged rows counts as done.
        self._database.drop(self.table)
        self.unstage()

    def unstage(self) -> None:
        for index in range(len(self._steps)):
            self._database.drop(self._staged(index))

    def _write_once(self, step: Step, staged: exp.Table) -> None:
        for tries_left in reversed(range(_TRIES)):
            self._database.refresh()
            if not self._database.has(staged):
                return
            try:
                self._writer.write(step, staged)
            except OnerowError:
                if not tries_left:
                    raise
            else:
                # A writer that has fallen behind can now no longer repeat the step over a later run.
                self._database.drop(staged)
                return

    def _staged(self, index: int) -> exp.Table:
        return self._writer.beside(f"{self.table.name}_{self._mark}_{index}")


def sweep(writer: Writer, revision: int) -> None:
    """Drop what killed runs staged for earlier revisions."""
    pattern = re.escape(writer.target.side_name(_ROLE)) + r"(\d+)(_[0-9a-f]{8}_\d+)?"
    for table_name in writer.database.table_names(writer.target.name):
        if (match := re.fullmatch(pattern, table_name)) and int(match[1]) < revision:
            writer.database.drop(writer.beside(table_name))
