"""The stand-in's tables, sessions and transactions. ZetaSQL analyses every statement and evaluates all but DDL."""

import re
from dataclasses import dataclass, field, replace
from itertools import count

import sqlglot
from sqlglot import exp

from tests.engines.bigquery import zeta
from tests.engines.bigquery.zeta import Table

BYTES_PER_ROW = 1000
_NAME = r"`[^`]+`(?:\.`[^`]+`)*"
_DML = ("INSERT", "UPDATE", "DELETE")
_clock = count(1_700_000_000_000)


class RefusalError(Exception):
    def __init__(self, message, reason="invalidQuery", status=400):
        super().__init__(message)
        self.detail, self.status = {"message": message, "reason": reason}, status


@dataclass
class Session:
    temporary: dict = field(default_factory=dict)
    snapshot: dict | None = None  # the stored tables as the open transaction sees them
    began: dict = field(default_factory=dict)
    mutated: set = field(default_factory=set)


def path_of(text):
    return tuple(re.findall("`([^`]+)`", text))


class Warehouse:
    def __init__(self):
        self.datasets, self.tables, self.sessions = set(), {}, {}
        self.log = []  # the statements that ran
        self.before = lambda statement: None  # lets a test fail a statement, or slip another in

    def refuse(self, start, *errors):
        """Fail the next statements or requests that start so, one for each error."""
        left = [*errors]

        def before(statement):
            if left and statement.startswith(start):
                raise left.pop(0)

        self.before = before

    def store(self, path, table):
        self.tables[path] = replace(table, about=table.about | {"lastModifiedTime": str(next(_clock))})

    def dry_run(self, statement, session):
        """The columns of a SELECT *, and any statement's bytes. The rest is analysed as it runs."""
        tables = self._named(statement, session)
        fields = zeta.columns_of(statement, tables) if statement.startswith("SELECT * FROM") else []
        return _labelled(fields), sum(len(table.rows) for table in tables.values()) * BYTES_PER_ROW

    def run(self, statement, session):
        self.before(statement)
        self.log.append(statement)
        verb = statement.split()[0]
        if verb == "CALL":
            del self.sessions[re.fullmatch(r"CALL BQ.ABORT_SESSION\('(\w+)'\)", statement)[1]]
            return Table([])
        if verb in ("SET", "BEGIN", "COMMIT", "ROLLBACK"):
            getattr(self, f"_{verb.lower()}")(session)
            return Table([])
        tables = self._named(statement, session)
        if verb in _DML:
            self._modify(statement, tables, session)
        elif verb in ("CREATE", "ALTER", "DROP"):
            if session.snapshot is not None and not statement.startswith("CREATE TEMP"):
                raise RefusalError("DDL statements that affect permanent entities are not supported in a transaction")
            zeta.analyse(statement, tables)
            getattr(self, f"_{verb.lower()}")(statement, path_of(re.search(_NAME, statement)[0]), session)
        else:
            result = zeta.query(statement, tables)
            guarded = any(table.about.get("rowAccessPolicies") for table in tables.values())
            statistics = {"rowLevelSecurityStatistics": {"rowLevelSecurityApplied": True}} if guarded else {}
            return Table(_labelled(result.fields), result.rows, statistics)
        return Table([])

    def _named(self, statement, session):
        known = (self.tables if session.snapshot is None else session.snapshot) | session.temporary
        tables = {path: known[path] for path in map(path_of, re.findall(_NAME, statement)) if path in known}
        for path, table in tables.items():
            if table.about.get("requirePartitionFilter"):
                _require_filter(statement, path, table.about["timePartitioning"]["field"])
            if view := table.about.get("view"):
                tables[path] = zeta.query(view["query"], self._named(view["query"], session))
        return tables

    def _modify(self, statement, tables, session):
        target = path_of(re.search(_NAME, statement)[0])
        table = replace(tables[target], rows=zeta.modified(statement, tables, target))
        if session.snapshot is None:
            self.store(target, table)
        else:
            session.snapshot[target] = table
            session.mutated |= set() if statement.startswith("INSERT") else {target}

    def _set(self, session):
        pass

    def _begin(self, session):
        if session.snapshot is not None:
            raise RefusalError("Nested transactions are not supported")
        session.snapshot, session.began, session.mutated = dict(self.tables), dict(self.tables), set()

    def _rollback(self, session):
        session.snapshot = None

    def _commit(self, session):
        snapshot, session.snapshot = session.snapshot, None
        if any(self.tables[path] is not session.began[path] for path in session.mutated):
            raise RefusalError("Transaction is aborted due to concurrent update against table")
        for path, table in snapshot.items():
            if table is not session.began[path]:  # inserts never conflict
                added = self.tables[path].rows[len(session.began[path].rows) :]
                self.store(path, replace(table, rows=table.rows + added))

    def _create(self, statement, path, session):
        head, _, query = statement.partition(" AS SELECT" if " AS SELECT" in statement else " AS\nSELECT")
        if head.startswith("CREATE SCHEMA"):
            self.datasets.add(path)
        elif path in self.tables and "OR REPLACE" not in head:
            if "IF NOT EXISTS" not in head:
                raise RefusalError(f"Already Exists: Table {'.'.join(path)}", "duplicate", 409)
        elif query:
            made = zeta.query("SELECT" + query, self._named(statement, session))
            if head.startswith("CREATE TEMP"):
                session.temporary[path] = made
            else:
                about = {"type": "VIEW", "view": {"query": "SELECT" + query}} if " VIEW " in head else {}
                self.store(path, replace(made, about=about))
        else:
            self.store(path, Table([*map(_defined, zeta.column_definitions(statement))], about=_layout(statement)))

    def _drop(self, statement, path, session):
        self.tables.pop(path, None)

    def _alter(self, statement, path, session):
        table = self.tables[path]
        name, native = re.search(r" (?:ADD|ALTER|DROP) COLUMN `([^`]+)`(?: SET DATA TYPE)?(.*)", statement).groups()
        names = [column["name"] for column in table.fields]
        columns = {column["name"]: column for column in table.fields}
        if native:
            (columns[name],) = zeta.query(f"SELECT CAST(NULL AS {native}) AS `{name}`", {}).fields
        else:
            del columns[name]
        rows = [tuple(map(dict(zip(names, row, strict=True)).get, columns)) for row in table.rows]
        self.store(path, replace(table, fields=list(columns.values()), rows=rows))


def _labelled(fields):
    return [f | {"name": f"f{n}_"} if f["name"][:1] in ("", "$") else f for n, f in enumerate(fields)]


def _defined(column):
    field = zeta.field_of(column.name, column.type)
    if (sized := column.annotations.type_parameters.numeric_type_parameters).precision:
        field |= {"precision": str(sized.precision), "scale": str(sized.scale)}
    return field | ({"collation": "und:ci"} if column.annotations.HasField("collation_name") else {})


def _layout(statement):
    about = {"requirePartitionFilter": "require_partition_filter" in statement}
    if by := re.search(r"PARTITION BY (?:DATE\()?`([^`]+)`", statement):
        about["timePartitioning"] = {"type": "DAY", "field": by[1]}
    if by := re.search(r"CLUSTER BY (.*)", statement):
        about["clustering"] = {"fields": path_of(by[1])}
    return about


def _require_filter(statement, path, column):
    for table in sqlglot.parse_one(statement, read="bigquery").find_all(exp.Table):
        reader = table.find_ancestor(exp.Select, exp.Delete, exp.Update)
        where = reader and reader.args.get("where")
        filtered = where and column in {found.name for found in where.find_all(exp.Column)}
        if table.name == path[-1] and reader and not filtered:
            raise RefusalError(f"Cannot query over table '{'.'.join(path)}' without a filter over column(s) '{column}'")
