"""The backup of a load, a snapshot or a change log, worked out from its change set. `reversal.py` undoes it.

Each changed table gets one backup table with the same columns. It holds the rows that the run deleted or updated,
whole, and for each row that the run inserted only its key and a hash. docs/storage.md describes the format.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from sqlglot import exp

from onerow.backends.apply import joined_rows
from onerow.backends.base import Engine
from onerow.backends.plan import Plan
from onerow.backends.samples import new_rows
from onerow.backends.state import BACKUP, ERASED, RUN, Document
from onerow.backends.table import Table
from onerow.core.errors import InputError
from onerow.core.options import writes
from onerow.incremental.settings import Settings
from onerow.io.files.file_set import DataFile
from onerow.rules.relations import select
from onerow.rules.timeline import VALID_FROM, is_history
from onerow.sqlgen.changes import AddColumn, CreateTable, Delete, DropTable, Insert, RetypeColumn, RowChange, Update
from onerow.sqlgen.dialect import Dialect
from onerow.sqlgen.schema import Column, Kind, Schema
from onerow.sqlgen.trees import Expr, Part, alias, cast, column, sql, union_all

STEP, HASH = "_onerow_step", "_onerow_hash"
_KEPT_RUNS, _KEPT_IDLE_RUNS = 5, 100
_FILE_NAME_CHARACTERS = 10_000  # in a run's record, which Redshift limits to 64 kB


def record_load(
    plan: Plan, settings: Settings, counts: Mapping[str, int], files: Sequence[DataFile], **details: object
) -> None:
    """Record a run whose changes are all planned, add its backup to them, and drop the backups that expire."""
    state, options = plan.state, settings.options
    kept = options.get("keep_runs", _KEPT_RUNS)
    lengths = accumulate(len(file.label) for file in files)
    names = [file.label for file, length in zip(files, lengths, strict=True) if length <= _FILE_NAME_CHARACTERS]
    is_saved = bool(kept) and not options.get("no_backup") and _may_copy(plan.target)
    status = "undoable" if is_saved else "no backup"
    plan.record(settings.command, counts, **details, status=status, files=names, file_count=len(files))
    backup = _save(plan, settings) if is_saved else {"tables": []}
    state.put(BACKUP, backup | ({"idle": True} if is_saved and not backup["tables"] else {}), str(plan.run))
    # A retry or a scheduled run that changes no row must not push out the backup of a bad load.
    backups = sorted(((int(run), saved) for run, saved in state.all(BACKUP).items()), reverse=True)
    counted = 0
    for place, (run, saved) in enumerate(backups):
        if counted >= kept or place >= kept + _KEPT_IDLE_RUNS:
            drop_backup(plan, run)
        counted += not saved.get("idle")


def drop_backup(plan: Plan, run: int) -> None:
    names = backup_names(plan.state.get(BACKUP, str(run)))
    plan.changes.after += [DropTable(plan.target.beside(name)) for name in names]
    plan.state.forget_backup(run)


def backup_names(backup: Document) -> list[str]:
    return [table["backup"] for table in backup.get("tables", ()) if "backup" in table]


def columns_of(table: Document) -> Schema:
    """A changed table's columns, as the run left them."""
    return Schema((Column(name, Kind(kind), native) for name, kind, native in table["columns"]), table["name"])


def row_hash(dialect: Dialect, values: Mapping[Column, Part]) -> Expr:
    """Shows whether a row is still as a run wrote it."""
    hashed = dialect.hashed([dialect.comparable(cast(value, col.native), col) for col, value in values.items()])
    return cast(sql("$hashed % $modulus", hashed=hashed, modulus=2**63 - 1), dialect.native("BIGINT"))


def stored_hash(dialect: Dialect, columns: Iterable[Column], side: str | None = None) -> Expr:
    return row_hash(dialect, {col: column(col.name, side) for col in columns})


def hash_probe(engine: Engine) -> int | None:
    """The hash of some constants, which shows whether an upgrade of the engine has changed its hash function."""
    if engine.dialect.has_lasting_hash:
        return None
    constants: dict[str, Part] = {
        "BIGINT": 7,
        "DOUBLE": 0.1,
        "DECIMAL(9,2)": 1.5,
        "VARCHAR": "a text of some length",
        "DATE": "2026-01-31",
    }
    values = [cast(value, engine.dialect.native(native)) for native, value in constants.items()]
    return int(engine.one(sql("SELECT $hashed", hashed=engine.dialect.hashed(values)))[0])


def checksum(rows: Expr, hashed: Expr) -> Expr:
    """The number of rows, and a sum of their hashes that cannot overflow."""
    return select([sql("count(*)"), sql("coalesce(sum($hashed % $most), 0)", hashed=hashed, most=2**28)], rows)


def _may_copy(target: Table) -> bool:
    try:
        if target.exists:
            target.database.require_private_copies(target.name)
    except InputError:
        _warn_of_no_backup(target)
        return False
    return True


def _warn_of_no_backup(target: Table) -> None:
    target.session.warn(
        f"{target.label}: a backup would lack the table's protections, so none was made and this run cannot be "
        "undone. --keep-runs 0 silences this."
    )


def _save(plan: Plan, settings: Settings) -> Document:
    changes, target = plan.changes, plan.target
    created = {change.table: change for change in changes.before if isinstance(change, CreateTable)}
    altered = [change.table for change in changes.before if isinstance(change, AddColumn | RetypeColumn)]
    tables: list[Document] = []
    for name in dict.fromkeys([*created, *altered, *(change.table for change in changes.rows)]):
        if name.name == target.side_name(ERASED):  # an erased key stays erased
            continue
        if name not in created:
            table = target if name == target.name else target.sibling(name.name)
            tables.append(_TableBackup(plan, table, settings.key).save(f"undo_{plan.run}_{len(tables) + 1}"))
        elif name == target.name and writes(settings.options):
            tables.append(_new_target(plan, created[name].natives))
        else:
            tables.append({"name": name.name, "created": True})
    plan.state.back_up()
    # A key that a replaced window had may well be in another window too.
    owns_keys = settings.options.get("mode") != "replace-window"
    return {"tables": tables, "owns_keys": owns_keys, "hash_probe": hash_probe(plan.engine)}


def _new_target(plan: Plan, natives: Mapping[str, str]) -> Document:
    """Undo drops the table, so it needs only a checksum, to see that no other program has changed it."""
    schema, name = _described(plan, natives), plan.target.name
    inserts = [change for change in plan.changes.rows if isinstance(change, Insert) and change.table == name]
    totals = (0, 0)
    if inserts:
        rows = union_all([new_rows(change, schema) for change in inserts])
        totals = plan.engine.one(checksum(rows, stored_hash(plan.engine.dialect, schema)))
    return {"name": name.name, "created": True, "columns": _listed(schema), "checksum": [*map(int, totals)]}


def _described(plan: Plan, natives: Mapping[str, str]) -> Schema:
    values = [alias(cast(None, native), name) for name, native in natives.items()]
    kinds = [col.kind for col in plan.engine.describe(sql("SELECT $values", values=values))]
    return Schema(map(Column, natives, kinds, natives.values()), plan.target.label)


def _listed(schema: Schema) -> list[list[str]]:
    return [[col.name, col.kind.value, col.native] for col in schema]


@dataclass
class _TableBackup:
    plan: Plan
    table: Table
    key: Sequence[str]

    def __post_init__(self) -> None:
        definitions = [change for change in self.plan.changes.before if change.table == self.table.name]
        self._added = {change.name: change.native for change in definitions if isinstance(change, AddColumn)}
        self._widened = [change for change in definitions if isinstance(change, RetypeColumn)]
        schema = self.table.schema
        if evolved := self._added | {change.old.name: change.native for change in self._widened}:
            schema = _described(self.plan, {col.name: col.native for col in schema} | evolved)
        self._schema = schema
        self._natives = {col.name: col.native for col in schema}
        self._natives |= dict.fromkeys((STEP, HASH), self.plan.engine.dialect.native("BIGINT"))
        self._version = [VALID_FROM] if is_history(schema) and self.key else []

    def save(self, role: str) -> Document:
        changes = [change for change in self.plan.changes.rows if change.table == self.table.name]
        steps = [self._step(change) for change in changes]
        document: Document = {
            "name": self.table.name.name,
            "columns": _listed(self._schema),
            "added": [*self._added],
            "widened": {change.old.name: change.old.native for change in self._widened},
            "steps": steps,
        }
        if not changes:
            return document
        backup = self._created(self.plan.target.side(role))
        queries = [self._rows(number, *pair) for number, pair in enumerate(zip(changes, steps, strict=True))]
        # One statement saves them all, unless a change of key comes first: the rest apply to the moved rows.
        moves = 1 if steps[0]["step"] == "update" and not steps[0]["known_by"] else 0
        rows = self.plan.changes.rows
        for part in (slice(moves), slice(moves, None)):
            if group := changes[part]:
                counts = [change.expected for change in group if change.expected is not None]
                expected = sum(counts) if len(counts) == len(group) else None
                place = next(index for index, change in enumerate(rows) if change is group[0])
                rows.insert(place, Insert(backup, [*self._natives], union_all(queries[part]), expected))
        return document | {"backup": backup.name}

    def _created(self, backup: Table) -> exp.Table:
        """Where DDL commits by itself, a run that failed or is still running may have made the table already."""
        changes = self.plan.changes
        if backup.exists and {col.name: col.native for col in backup.schema} == self._natives:
            changes.rows.insert(0, Delete(backup.name))
        else:
            changes.before += [DropTable(backup.name)] if backup.exists else []
            changes.before.append(CreateTable(backup.name, self._natives, private=True, do_without=self._give_up))
        return backup.name

    def _give_up(self) -> None:
        """Let the load go on with no backup. The tables that were made for it are dropped, still empty."""
        plan, number = self.plan, str(self.plan.run)
        tables = [plan.target.beside(name) for name in backup_names(plan.state.get(BACKUP, number))]
        plan.changes.rows[:] = [change for change in plan.changes.rows if change.table not in tables]
        plan.changes.after += map(DropTable, tables)
        plan.state.put(BACKUP, {"tables": []}, number)
        plan.state.put(RUN, plan.state.get(RUN, number) | {"status": "no backup"}, number)
        _warn_of_no_backup(plan.target)

    def _step(self, change: RowChange) -> Document:
        """A written row is found again by its exact values in `known_by`, and by a hash of those in `hashed`."""
        names, key = self._schema.names, [*self.key, *self._version]
        if isinstance(change, Delete):
            return {"step": "delete"}
        if isinstance(change, Insert):
            hashed = [name for name in names if name in change.columns]
            known_by = [name for name in key if name in hashed] or hashed[:1]
            return {"step": "insert", "known_by": known_by, "hashed": hashed}
        # The versions of blank keys differ only in their contents.
        hashed = [name for name in names if name in key or name in change.values or self._version]
        known_by = [name for name in key if name not in change.values]
        return {"step": "update", "known_by": known_by, "hashed": hashed, "changed": [*change.values]}

    def _rows(self, number: int, change: RowChange, step: Document) -> Expr:
        dialect, hashed = self.plan.engine.dialect, [col for col in self._schema if col.name in step.get("hashed", ())]
        values: dict[str, Part] = {name: cast(None, native) for name, native in self._natives.items()}
        values[STEP] = cast(number, self._natives[STEP])
        if isinstance(change, Insert):
            values |= {name: column(name) for name in step["known_by"]} | {HASH: stored_hash(dialect, hashed)}
            return select(values, new_rows(change, hashed))
        values |= {name: column(name, "t") for name in self._schema.names}
        if isinstance(change, Update):
            values[HASH] = row_hash(dialect, {col: change.values.get(col.name, values[col.name]) for col in hashed})
        reached = replace(change, table=change.copy) if change.copy else self.table.database.narrowed(change)
        return joined_rows(reached, [alias(value, name) for name, value in values.items()])
