"""`erase` on a table: one change set deletes the keys' rows from it and from each of its copies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onerow.backends.plan import Plan
from onerow.backends.state import BACKUP, RUN, Document
from onerow.commands.erase.copies import Copy, copies_of
from onerow.commands.erase.keys import Request, same_key
from onerow.commands.erase.request import EraseOptions, EraseResult
from onerow.core.errors import InputError, counted, listed
from onerow.incremental.erased_keys import ErasedKeys
from onerow.incremental.undo.backup import HASH, STEP, checksum, columns_of, stored_hash
from onerow.incremental.undo.table import close
from onerow.incremental.undo.targets import table_beside
from onerow.rules.identity import Identity
from onerow.rules.relations import all_equal, anti_join, is_null, negated, select, semi_join, where
from onerow.rules.survivorship import new_name
from onerow.rules.timeline import HISTORY_COLUMNS
from onerow.sqlgen.changes import Delete
from onerow.sqlgen.trees import Expr, all_of, column, sql, union_all


@dataclass(frozen=True)
class _Found:
    copy: Copy
    rows: Expr
    count: int


class TableErasure:
    def __init__(self, plan: Plan, options: EraseOptions) -> None:
        self._plan, self._options, self._target, self._engine = plan, options, plan.target, plan.engine
        if plan.target.database.hides_rows(plan.target.name):
            raise InputError(
                f"{plan.target.label}: row-level security hides rows. Connect as a role that sees them all."
            )
        request = Request(plan, options)
        self._identity = request.identity
        copies = [copy for copy in copies_of(plan) if copy.table.exists]
        self._purged = {copy.run["run"]: copy.run for copy in copies if copy.run and not self._is_searchable(copy)}
        self._copies = [copy for copy in copies if copy.run.get("run") not in self._purged]
        own = [copy for copy in self._copies if not copy.is_child]
        self._keys, self._blank_rows = request.find(own)
        self._blanks = self._engine.count(self._blank_rows)
        erased = [
            copy.aligned(semi_join(copy.table.name, rows, same), copy.is_whole)
            for copy in own
            for rows, same in self._by_identity(copy)
        ]
        self._rows = plan.materialize(where(union_all(erased)), "erased")  # every whole version

    def erase(self, *, write: bool) -> EraseResult:
        plan, keys = self._plan, self._engine.count(self._keys)
        self._refuse_children()
        found = [found for copy in self._copies for found in self._delete(copy)]
        counts = {copy.table.name.name: sum(one.count for one in found if one.copy is copy) for copy in self._copies}
        rows = counts.pop(self._target.name.name)
        if keys:
            ErasedKeys(plan).add(self._identity, self._keys)
        if self._blanks:
            self._target.session.warn(
                "Some matching rows have a blank key, so they are not suppressed if they come again."
            )
        self._correct_runs(found)
        for run in self._purged.values():
            close(plan, run, "purged")
        plan.state.forget_samples()
        plan.state.erases = True
        unreached = self._unreached()
        plan.record("erase", {"keys": keys, "rows": rows, "copies": sum(counts.values())})
        return EraseResult(
            target=self._target.label,
            key=[part.name for part in self._identity.key],
            keys=keys,
            rows=rows,
            copies={name: count for name, count in counts.items() if count},
            purged=[*self._purged],
            unreached=unreached,
            dry_run=not write,
            warnings=self._target.session.warnings,
            statements=plan.text() if self._options.get("sql") else [],
        )

    def _is_searchable(self, copy: Copy) -> bool:
        if not self._plan.state.describes(copy.run["run"]):
            return False
        if copy.is_child:
            return bool(self._references(copy))
        is_of_rows = copy.step.get("step") == "delete" or copy.saved.get("name") == self._target.name.name
        return self._has_key(copy) or not is_of_rows

    def _has_key(self, copy: Copy) -> bool:
        return not copy.is_child and all(part.name in copy.table.schema.names for part in self._identity.key)

    def _references(self, copy: Copy) -> list[Sequence[list[str]]]:
        """The pairs of a child's columns and the target's columns that they refer to."""
        keys = self._target.database.foreign_keys(self._target.name)
        declared = [(key.columns, key.referred) for key in keys if list(key.child) == copy.step["table"]]
        pairs = copy.step.get("references", declared)
        return [
            pair for pair in pairs if {*pair[0]} <= {*copy.table.schema.names} and {*pair[1]} <= {*copy.schema.names}
        ]

    def _by_identity(self, copy: Copy) -> Iterator[tuple[Expr, Expr]]:
        if self._has_key(copy):
            yield self._keys, copy.adapted(same_key(self._identity))
            if self._blanks:
                yield self._blank_rows, self._same_in(copy, [n for n in copy.schema.names if n not in HISTORY_COLUMNS])

    def _matchers(self, copy: Copy) -> Iterator[tuple[Expr, Expr]]:
        """Pairs of erased rows, known as `b`, and a condition under which `t`, a row of the copy, goes with them."""
        yield from self._by_identity(copy)
        key, changed = {part.name for part in self._identity.key}, copy.step.get("changed", [])
        if copy.is_child:
            for columns, referred in self._references(copy):
                moved = [new_name(changed.index(name)) if name in changed else name for name in columns]
                for names in (columns, moved):
                    yield self._rows, all_equal(zip(_of("t", names), _of("b", referred), strict=True))
        elif known_by := [name for name in copy.step.get("known_by", ()) if name not in changed]:
            yield self._rows, self._same_in(copy, known_by)
        for number, step in enumerate(copy.saved["steps"] if copy.saved.get("name") == self._target.name.name else ()):
            if step["step"] == "insert" and (self._blanks or not key <= set(step["known_by"])):
                hashed = [col for col in columns_of(copy.saved) if col.name in step["hashed"]]
                hashes = select({HASH: stored_hash(self._engine.dialect, hashed)}, self._rows)
                is_step = sql("$step = $number", step=column(STEP, "t"), number=number)
                yield hashes, all_of([is_step, all_equal([(column(HASH, "t"), column(HASH, "b"))])])

    def _same_in(self, copy: Copy, names: list[str]) -> Expr:
        columns = tuple(col for col in copy.schema if col.name in names)
        return copy.adapted(same_key(Identity(self._engine.dialect, columns, ())))

    def _delete(self, copy: Copy) -> Iterator[_Found]:
        left: Expr = copy.table.name
        for others, same in self._matchers(copy):
            if count := self._engine.count(rows := semi_join(left, others, same)):
                self._plan.changes.rows.append(Delete(copy.table.name, same, others, count))
                left = anti_join(left, others, same)
                yield _Found(copy, rows, count)

    def _refuse_children(self) -> None:
        target = self._target
        stored = semi_join(target.name, self._keys, same_key(self._identity))
        for key in target.database.foreign_keys(target.name):
            child = table_beside(target, key.child)
            children = semi_join(
                child.name, stored, all_equal(zip(_of("t", key.columns), _of("b", key.referred), strict=True))
            )
            if child.is_same(target):
                children = anti_join(children, self._keys, same_key(self._identity))
            if count := self._engine.count(children):
                raise InputError(
                    f"{target.label}: {counted(count, 'row')} of {child.name.name} ({listed(key.columns)}) "
                    "would refer to an erased row. Erase or detach those first."
                )

    def _correct_runs(self, found: Sequence[_Found]) -> None:
        """Keep what is on record of each run true, so that it can still be undone."""
        state = self._plan.state
        for one in found:
            if one.copy.run and (count := self._engine.count(where(one.rows, one.copy.is_whole))):
                run = state.get(RUN, str(one.copy.run["run"]))
                state.put(RUN, run | {"erased": run.get("erased", 0) + count}, str(run["run"]))
        for name, backup in state.all(BACKUP).items():
            if found and any("checksum" in table for table in backup["tables"]) and state.describes(int(name)):
                tables = [self._less(table, found) if "checksum" in table else table for table in backup["tables"]]
                state.put(BACKUP, backup | {"tables": tables}, name)

    def _less(self, first: Document, found: Sequence[_Found]) -> Document:
        """A first load's checksum less its erased rows: those stored or since overwritten, less those since written.

        Where later runs hashed other columns, only the number of rows can be corrected.
        """
        columns, (count, total) = columns_of(first), first["checksum"]
        for copy in self._copies:
            if copy.saved.get("name") == first["name"]:
                is_alike = all(step.get("hashed", columns.names) == columns.names for step in copy.saved["steps"])
                total = total if is_alike and copy.saved["columns"] == first["columns"] else None
            elif copy.step.get("step") == "update" and not copy.is_child:
                total = None
        for one in found:
            hashed = sql("0") if total is None else stored_hash(self._engine.dialect, columns)
            terms = [(-1, checksum(one.copy.aligned(one.rows, one.copy.is_whole), hashed))]
            if one.copy.saved.get("name") == first["name"]:
                terms.append((1, checksum(where(one.rows, negated(is_null(column(HASH)))), column(HASH))))
            for sign, query in terms:
                rows, hashes = self._engine.one(query)
                count, total = count + sign * int(rows), None if total is None else total + sign * int(hashes)
        return first | {"checksum": [count, total]}

    def _unreached(self) -> list[str]:
        runs = self._plan.state.runs()
        sources = dict.fromkeys(run["source"] for run in reversed(runs) if run.get("source"))
        return [
            f"the sources that it was loaded from: {listed(sources)}" if sources else "the sources of its rows",
            "the engine's old versions: time travel, files that are not yet vacuumed, its log and its backups",
            "other tables, and what -o, --removed, --map or --rejects wrote",
        ]


def _of(side: str, names: Sequence[str]) -> list[Expr]:
    return [column(name, side) for name in names]
