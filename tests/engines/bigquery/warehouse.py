"""The stand-in's tables, sessions and transactions. ZetaSQL analyses every statement and evaluates all but DDL."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import count

import sqlglot
from sqlglot import exp

from tests.engines.bigquery import zeta
from tests.engines.bigquery.zeta import Table

BYTES_PER_ROW = 1000
_NAME = r"`[^`]+`(?:\.`[^`]+`)*"
_TEMPORARY = "CREATE (OR REPLACE )?TEMP"
_SAMPLE = r" TABLESAMPLE SYSTEM \(([\d.]+) PERCENT\)"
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
    row_count: int | None = None  # of the script's last statement, if that was DML


def path_of(text):
    return tuple(re.findall("`([^`]+)`", text))


class Warehouse:
    def __init__(self):
        self.datasets, self.tables, self.sessions = set(), {}, {}
        self.log = []  # the statements that ran
        self.requests = []  # the kind of each job
        self.billed = 0
        self.size_of = lambda statement, tables: sum(len(table.rows) for table in tables.values()) * BYTES_PER_ROW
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
        if statement.startswith("CREATE"):
            raise RefusalError("A dry run of DDL estimates nothing, and none of a temporary table is supported")
        tables = self._named(statement, session)
        if missing := {*re.findall(r"(?:FROM|JOIN) `(_onerow_\w+)`", statement)} - {path[-1] for path in tables}:
            raise RefusalError(f"Not found: Table {missing.pop()}", "notFound", 404)
        is_described = statement.startswith("SELECT * FROM") and "TABLESAMPLE" not in statement
        return _labelled(zeta.columns_of(statement, tables) if is_described else []), self.size_of(statement, tables)

    def run_script(self, statements, session, limit):
        """The last statement's result, and the bytes of all. One that would pass the limit fails unbilled."""
        total, session.row_count = 0, None
        for statement in statements:
            is_billed = re.match(r"SELECT|WITH|INSERT|UPDATE|DELETE|CREATE (OR REPLACE )?TEMP", statement)
            size = self.size_of(statement, self._named(statement, session)) if is_billed else 0
            if limit and total + size > limit:
                raise RefusalError(f"Query exceeded limit for bytes billed: {limit}", "bytesBilledLimitExceeded")
            result = self.run(statement, session)
            total, self.billed = total + size, self.billed + size
        return result, total

    def run(self, statement, session):
        self.before(statement)
        self.log.append(statement)
        changed, session.row_count = session.row_count, None
        if statement.startswith("SELECT IF(@@row_count"):
            statement = statement.replace("@@row_count", "NULL" if changed is None else str(changed))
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
            if session.snapshot is not None and not re.match(_TEMPORARY, statement):
                raise RefusalError("DDL statements that affect permanent entities are not supported in a transaction")
            zeta.analyse(statement, tables)
            getattr(self, f"_{verb.lower()}")(statement, path_of(re.search(_NAME, statement)[0]), session)
        else:
            if sample := re.search(_SAMPLE, statement):
                zeta.analyse(statement, tables)
                statement = statement.replace(sample[0], "")
            result = zeta.query(statement, tables)
            guarded = any(table.about.get("rowAccessPolicies") for table in tables.values())
            statistics = {"rowLevelSecurityStatistics": {"rowLevelSecurityApplied": True}} if guarded else {}
            if any(table.about.get("masked") for table in tables.values()):
                statistics["dataMaskingStatistics"] = {"dataMaskingApplied": True}
            return Table(_labelled(result.fields), result.rows, statistics)
        return Table([])

    def _named(self, statement, session):
        known = (self.tables if session.snapshot is None else session.snapshot) | session.temporary
        tables = {path: known[path] for path in map(path_of, re.findall(_NAME, statement)) if path in known}
        for path, table in tables.items():
            if sample := re.search(_SAMPLE, statement):
                tables[path] = _sampled(table, float(sample[1]), statement.count(f"`{path[-1]}`"))
            if table.about.get("requirePartitionFilter"):
                _require_filter(statement, path, table.about["timePartitioning"]["field"])
            if view := table.about.get("view"):
                tables[path] = zeta.query(view["query"], self._named(view["query"], session))
        return tables

    def _modify(self, statement, tables, session):
        target = path_of(re.search(_NAME, statement)[0])
        rows, changed = zeta.modified(statement, tables, target)
        table = replace(tables[target], rows=rows)
        before, after = (Counter(map(repr, rows)) for rows in (tables[target].rows, table.rows))
        if any(after[repr(row)] < before[repr(row)] for row in table.streamed):
            raise RefusalError("UPDATE or DELETE statement would affect rows in the streaming buffer")
        session.row_count = changed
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
        # Appends may run beside a transaction: https://cloud.google.com/bigquery/docs/transactions
        rows = {path: (self.tables[path].rows, session.began[path].rows) for path in session.mutated}
        if any(repr(now[: len(then)]) != repr(then) for now, then in rows.values()):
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
            if re.match(_TEMPORARY, head):
                session.temporary[path] = made
            else:
                about = {"type": "VIEW", "view": {"query": "SELECT" + query}} if " VIEW " in head else {}
                self.store(path, replace(made, about=about))
        else:
            table = Table([*map(_defined, zeta.column_definitions(statement))], about=_layout(statement))
            texts = {field["name"] for field in table.fields if field["type"] == "STRING"}
            if texts & {*table.about.get("clustering", {}).get("fields", ())} and "DEFAULT COLLATE ''" not in statement:
                raise RefusalError("CLUSTER BY STRING column isn't supported if its dataset's collation is und:ci")
            self.store(path, table)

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


def _sampled(table, percent, mentions):
    """https://cloud.google.com/bigquery/docs/table-sampling#limitations"""
    if mentions > 1 or table.about.get("view") or table.about.get("rowAccessPolicies"):
        raise RefusalError("Sampling is not supported on a view, under row-level security or for a table named twice")
    return replace(table, rows=table.rows[: max(int(len(table.rows) * percent / 100), 1)])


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
