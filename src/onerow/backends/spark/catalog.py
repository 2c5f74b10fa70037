"""What Spark's catalogs say of their tables."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import dropwhile
from typing import TYPE_CHECKING, Any

from sqlglot import exp

from onerow.backends.base import Database, Stored
from onerow.backends.capabilities import Capabilities
from onerow.backends.delta.history import descends_from
from onerow.core.errors import InputError
from onerow.sqlgen import statements, trees
from onerow.sqlgen.changes import ChangeSet

if TYPE_CHECKING:
    from onerow.backends.spark.client import SparkEngine
    from onerow.backends.state import Document, State
    from onerow.backends.table import Table

VERSIONED = ("iceberg", "delta")  # the formats that commit a statement atomically, and notice other writers
_GUARDS = {"Row Filter": "a row filter", "# Column Masks": "column masks"}  # as Databricks describes a table
_ICEBERG_HISTORY = """
    SELECT h.parent_id, h.is_current_ancestor, s.summary['total-records'] AS records,
           h.made_current_at > (SELECT max(made_current_at) FROM {}.history) AS is_later
    FROM {}.history AS h LEFT JOIN {}.snapshots AS s ON s.snapshot_id = h.snapshot_id ORDER BY h.made_current_at"""


class SparkDatabase(Database):
    capabilities = Capabilities(
        views=True,
        locks=False,  # a versioned format fails one of two concurrent writers
        foreign_keys=False,
        unique_indexes=False,
        row_policies=False,  # a table with a row filter is refused before any write
        triggers=False,
        inheritance=False,
        table_grants=False,
        owner_rights_views=False,
    )
    engine: "SparkEngine"
    shared = False  # until a versioned table is met: Spark lists the files of any other only once

    def __init__(self, engine: "SparkEngine") -> None:
        self.engine = engine
        self._formats: dict[exp.Table, str] = {}
        self.guards: dict[exp.Table, list[str]] = {}  # what narrows who sees a table's rows, beyond its grants
        self._names: dict[exp.Table, list[str]] = {}  # of the tables in each schema
        self._refreshed: set[exp.Table] = set()
        self.versions_read: dict[exp.Table, object] = {}  # of each target, as its plan began
        self.resumed: set[exp.Table] = set()  # the targets whose interrupted runs were finished

    @cached_property
    def _current(self) -> list[str]:
        with self.engine.translated():
            return [self.engine.spark.catalog.currentCatalog(), self.engine.spark.catalog.currentDatabase()]

    def find(self, path: Sequence[str]) -> Stored:
        *schema, name = [*self._current[: 3 - len(path)], *path]
        schema = [*filter(None, schema)]
        table = trees.table(*schema, name)
        if listed := _matching_name(name, self.table_names(table)):
            table = trees.table(*schema, listed)
            return Stored(table, "view" if self.format_of(table) == "view" else "table")
        if not name.startswith(trees.HELPER_PREFIX):
            for row in self._listed("VIEWS", table):
                if _matching_name(name, [row.viewName]) and (len(path) == 1 or not row.isTemporary):
                    return Stored(trees.table(*([] if row.isTemporary else schema), row.viewName), "view")
        return Stored(table, None)

    def schemas(self, catalog: str | None = None) -> list[exp.Table]:
        within = catalog or self._current[0]
        # A name that needs quotes is listed with them.
        listed = self.engine.run("SHOW SCHEMAS IN {}", trees.table(within))
        return [trees.table(within, row[0].strip("`")) for row in listed]

    def whole_tables(self, beside: exp.Table) -> list[str]:
        views = [row.viewName for row in self._listed("VIEWS", beside) if not row.isTemporary]
        return sorted({*self.table_names(beside), *views})

    def table_names(self, beside: exp.Table) -> list[str]:
        if (schema := _schema_of(beside)) not in self._names:
            self._names[schema] = [row.tableName for row in self._listed("TABLES", beside) if not row.isTemporary]
        return self._names[schema]

    def refresh(self) -> None:
        """Forget the catalog's answers, which are cached because each is a round trip."""
        self._names.clear()
        self._refreshed.clear()

    def has(self, table: exp.Table) -> bool:
        return table.name in self.table_names(table)

    def _listed(self, kind: str, beside: exp.Table) -> list[Any]:
        with suppress(InputError):  # there is no such schema, or the catalog keeps no views
            return self.engine.run(f"SHOW {kind} IN {{}}", _schema_of(beside))
        return []

    def format_of(self, table: exp.Table) -> str:
        """Of a table that exists: 'iceberg', 'delta', 'parquet', 'view', ... It is then read as it last looked."""
        if table not in self._formats and "iceberg.spark.SparkCatalog" in self._catalog_of(table):
            self._formats[table] = "iceberg"  # it lists no other tables, and no views among them
        if table not in self._formats:
            rows = self.engine.run("DESCRIBE TABLE EXTENDED {}", table)
            facts = {row[0]: row[1].lower() for row in rows}  # the table's own follow those of its columns
            own = [row[0] for row in dropwhile(lambda row: row[0] != "# Detailed Table Information", rows)]
            self.guards[table] = [_GUARDS[fact] for fact in own if fact in _GUARDS]
            self._formats[table] = "view" if facts.get("Type") == "view" else facts.get("Provider", "hive")
        if self._formats[table] == "iceberg" and table not in self._refreshed:
            self.engine.run("REFRESH TABLE {}", table)  # its catalog remembers a table for half a minute
            self._refreshed.add(table)
        self.shared |= self._formats[table] in VERSIONED
        return self._formats[table]

    def format_for(self, target: "Table") -> str:
        """A target's format; for a new one, that of its catalog."""
        if target.exists:
            return self.format_of(target.name)
        catalog = self._catalog_of(target.name).lower()
        default = self._setting("spark.sql.sources.default").lower() or "parquet"
        return next((format for format in VERSIONED if format in catalog), default)

    def version(self, target: "Table") -> object:
        """Something that changes with each commit to a versioned table."""
        if not self.has(target.name):
            return None
        if self.format_of(target.name) == "delta":
            return self.engine.run("DESCRIBE HISTORY {} LIMIT 1", target.name)[0].version
        return self.properties(target.name).get("current-snapshot-id")

    def commits_since(self, target: "Table", version: object) -> int:
        """How often a versioned table was written after that version of it."""
        if self.format_of(target.name) == "delta":
            return int(str(self.version(target))) - int(str(version))
        history = self.engine.run("SELECT snapshot_id, parent_id FROM {}.history", target.name)
        parents, current, commits = dict(history), self.version(target), 0
        while str(current) != str(version) and str(current).isdigit():
            current, commits = parents.get(int(str(current))), commits + 1
        return commits

    def table_identity(self, target: "Table", previous: "Document") -> "Document":
        return {"by": "history"}  # a snapshot's id is known only after its commit

    def is_same_table(self, target: "Table", identity: "Document") -> bool:
        """A run commits its state last, so the target's history after that commit is the work of others."""
        state = target.side("state").name
        if (format := self.format_of(target.name)) != self.format_of(state):
            return False
        if format == "delta":
            last_run = self.engine.run("DESCRIBE HISTORY {} LIMIT 1", state)[0].timestamp
            commits = {row.version: row.asDict() for row in self.engine.run("DESCRIBE HISTORY {}", target.name)}
            earlier = [version for version, commit in commits.items() if commit["timestamp"] <= last_run]
            return descends_from(max(earlier, default=min(commits) - 1), max(commits), commits.get)
        history = self.engine.run(_ICEBERG_HISTORY, state, target.name, target.name)
        earlier, later = ([row for row in history if row.is_later == is_later] for is_later in (False, True))
        # With no earlier snapshot, either they have expired or the table is new.
        is_continued = earlier[-1].is_current_ancestor if earlier else not later or later[0].parent_id is not None
        return is_continued and not any(row.is_current_ancestor and row.records == "0" for row in later)

    def properties(self, table: exp.Table) -> dict[str, str]:
        return dict(self.engine.run("SHOW TBLPROPERTIES {}", table))

    def drop(self, table: exp.Table) -> None:
        """With its files, which most of Iceberg's catalogs would leave behind."""
        keeps_files = "iceberg" in self._catalog_of(table) and self._catalog_of(table, ".type") != "hadoop"
        self.engine.run("DROP TABLE IF EXISTS {} PURGE" if keeps_files else "DROP TABLE IF EXISTS {}", table)

    def view_query(self, view: exp.Table) -> str | None:
        if view.db:  # Iceberg's description of a view leaves its text out
            return str(self.engine.run("SHOW CREATE TABLE {}", view)[0][0])
        texts = [row[1] for row in self.engine.run("DESCRIBE TABLE EXTENDED {}", view) if row[0] == "View Text"]
        return texts[-1] if texts else None  # a frame's temporary view has none

    def generated_columns(self, table: exp.Table) -> set[str]:
        return set()

    def schema_for(self, table: exp.Table) -> list[trees.Expr]:
        with suppress(InputError):
            self.engine.run("DESCRIBE SCHEMA {}", _schema_of(table))
            return []
        return [exp.Create(this=_schema_of(table), kind="SCHEMA", exists=True)] if table.db else []

    def begin(self, target: "Table") -> None:
        from onerow.backends.spark.commit import begin

        self.refresh()
        begin(self, target.again())

    def apply(self, target: "Table", changes: ChangeSet, state: "State") -> None:
        from onerow.backends.spark.commit import Commit

        try:
            Commit(self, target, changes, state).run()
        finally:
            self.refresh()

    def script(self, target: "Table", steps: list[trees.Expr]) -> list[trees.Expr]:
        """Spark has no temporary tables, and a cached view of rows loses them when they are deleted from its table."""
        steps = [step.copy() for step in steps]
        staged = [step.this for step in steps if step.find(exp.TemporaryProperty)]
        names = {table.name for table in staged}
        for step in steps:
            for table in step.find_all(exp.Table):
                if table.name in names:
                    table.set("db", target.name.args["db"].copy())
                    table.set("catalog", target.name.args["catalog"].copy())
            if isinstance(step, exp.Create) and step.kind == "TABLE":
                using = exp.FileFormatProperty(this=exp.var(self.format_for(target)))
                layout = step.find_all(exp.PartitionedByProperty)
                step.set("properties", exp.Properties(expressions=[using, *layout]))
        return [*steps, *map(statements.drop, staged)]

    def _catalog_of(self, table: exp.Table, option: str = "") -> str:
        """The class of a table's catalog, or one of its options."""
        return self._setting(f"spark.sql.catalog.{table.catalog}{option}")

    def _setting(self, name: str) -> str:
        with self.engine.translated():
            return self.engine.spark.conf.get(name, None) or ""


def _schema_of(table: exp.Table) -> exp.Table:
    return trees.table(*(part.name for part in table.parts[:-1]))


def _matching_name(name: str, names: Sequence[str]) -> str | None:
    return name if name in names else next((other for other in names if other.lower() == name.lower()), None)
