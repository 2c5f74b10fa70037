"""Undoing a load, a snapshot or a change log: the reverse of each step in its backup, last first."""

from collections import Counter
from collections.abc import Sequence

from onerow.backends.plan import Plan
from onerow.backends.state import BACKUP, SETTINGS, Document
from onerow.backends.table import Table
from onerow.core.errors import InputError, counted, listed
from onerow.incremental.scd2.table import current_view, view_of
from onerow.incremental.undo.backup import HASH, STEP, checksum, columns_of, hash_probe, stored_hash
from onerow.incremental.undo.in_place import SAMPLES, backup_table, recorded_identity, refusal, require_fitting
from onerow.incremental.undo.log import editor_of
from onerow.ranking.evidence import key_text
from onerow.rules.classify import KEPT
from onerow.rules.relations import all_equal, anti_join, is_null, named, negated, over, select, semi_join, where
from onerow.rules.timeline import VALID_FROM, is_history
from onerow.sqlgen.changes import Delete, DropColumn, DropTable, DropView, Insert, RetypeColumn, SchemaChange, Update
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, alias, all_of, any_of, cast, column, sorted_by, sql, union_all

_COPIES = "_onerow_copies"
_OUTCOMES = {"insert": "removed", "update": "reverted", "delete": "restored"}


def reverse_load(plan: Plan, run: int) -> Counter[str]:
    """The result is exact, or the undo is refused. Returns what happens to the target's rows."""
    target, backup, counts = plan.target, plan.state.get(BACKUP, str(run)), Counter[str]()
    if not plan.state.describes(run):
        raise InputError(
            f"{target.label}: the table was dropped, emptied, replaced or rewritten after run {run}, so nothing was "
            "undone. Take the rows that you need from the backup tables that `onerow runs` lists."
        )
    if backup["hash_probe"] != hash_probe(plan.engine):
        raise InputError(
            f"{target.label}: the engine hashes rows differently than in run {run}, as it may after an upgrade, so "
            "undo cannot check that they are unchanged. Undo it with the engine's earlier version, or take the old "
            "rows from the backup tables that `onerow runs` lists."
        )
    for document in backup["tables"]:
        is_target = document["name"] == target.name.name
        if not document.get("created"):
            reversal = _Reversal(plan, run, target if is_target else target.sibling(document["name"]), document)
            rows = reversal.reverse(owns_keys=is_target and backup["owns_keys"])
            counts = rows if is_target else counts
        elif is_target:
            counts["removed"] = _drop_target(plan, run, document)
        else:
            plan.changes.after.append(DropTable(target.beside(document["name"])))
    plan.state.restore(run)
    return counts


def _drop_target(plan: Plan, run: int, document: Document) -> int:
    target, columns = plan.target, columns_of(document)
    count, total = document["checksum"]
    is_intact = set(target.schema.names) >= set(columns.names)
    if is_intact:
        others = [col.ref for col in target.schema.without(columns)]
        untouched = where(target.name, *map(is_null, others))
        found = plan.engine.one(checksum(untouched, stored_hash(plan.engine.dialect, columns)))
        is_intact = found[0] == count == plan.engine.count(target.name) and total in (None, found[1])
    if not is_intact:
        raise InputError(
            f"{target.label}: run {run} created it with {counted(count, 'row')}, and another program has changed its "
            "rows or columns since, so nothing was undone. A first load keeps no copy to compare with: `onerow diff` "
            "against its source shows the changes. Reverse them and retry, or drop the table yourself."
        )
    if is_history(target.schema) and target.database.capabilities.views:
        plan.changes.after.insert(0, DropView(view_of(target).name))
    if not plan.engine.dialect.transactional_ddl:  # where the drop comes only after the commit
        plan.changes.rows.append(Delete(target.name, expected=count))
    plan.changes.after.append(DropTable(target.name))
    plan.state.drops_table = True
    return int(count)


class _Reversal:
    """Of one table's changes. In a condition, `t` is a stored row and `b` is a row of the backup."""

    def __init__(self, plan: Plan, run: int, table: Table, document: Document) -> None:
        self._plan, self._run, self._table, self._document = plan, run, table, document
        self._engine, self._dialect, self._columns = plan.engine, plan.engine.dialect, columns_of(document)
        self._steps = dict(enumerate(document["steps"]))
        self._saved = backup_table(plan, run, document["backup"], table) if self._steps else table

    def reverse(self, *, owns_keys: bool) -> Counter[str]:
        require_fitting(self._table, self._saved, self._columns.names)
        template = "SELECT $step, count(*) FROM $saved AS s GROUP BY 1"
        query = sql(template, step=column(STEP), saved=self._saved.name)
        sizes = dict(self._engine.fetch(query)) if self._steps else {}
        counts = Counter[str]()
        for number, count in sorted(sizes.items(), reverse=True):  # an erasure may have left a step without rows
            step, rows = self._steps[number], self._rows(number)
            if step["step"] == "insert":
                self._remove(step, rows, count)
            elif step["step"] == "update":
                self._revert(step, rows, count)
            else:
                self._restore(rows, count, owns_keys=owns_keys)
            counts[_OUTCOMES[step["step"]]] += count
        self._restore_columns()
        return self._net(counts)

    def _remove(self, step: Document, rows: Expr, count: int) -> None:
        written, found = self._require_unchanged(step, rows)
        if found == count:
            self._plan.changes.rows.append(Delete(self._table.name, self._is_written(step), written, count))
            return
        # The table has further copies of some rows, which stay. Of rows that differ in a serial number, the last go.
        editor, hashed = editor_of(self._table), self._stored(step["hashed"])
        others = [self._dialect.sortable(column(col.name, "t"), col) for col in editor.schema.without(hashed)]
        latest_first = [sorted_by(value, descending=True) for value in [*others, *editor.marks("t")] or [column(HASH)]]
        number = over("row_number()", self._exact(hashed, "t"), latest_first)
        stays = alias(sql("$number > $copies", number=number, copies=column(_COPIES, "b")), KEPT)
        template = "SELECT t.*, $stays FROM $stored AS t JOIN $written AS b ON $same"
        query = sql(template, stays=stays, stored=editor.marked(), written=written, same=self._is_written(step))
        copies = self._plan.materialize(query, "copies")
        if self._engine.count(where(copies, negated(column(KEPT)))) != count:
            raise refusal(self._table, self._saved, "a row that the run added has the hash of another row")
        self._plan.changes.rows += editor.deletion(copies, count, None)

    def _revert(self, step: Document, rows: Expr, count: int) -> None:
        self._require_unchanged(step, rows)
        values = {col.name: self._old_value(col, "b") for col in self._stored(step["changed"])}
        self._plan.changes.rows.append(Update(self._table.name, values, self._is_written(step), rows, count))

    def _restore(self, rows: Expr, count: int, *, owns_keys: bool) -> None:
        if owns_keys:
            self._require_free_keys(rows)
        values = {col.name: self._old_value(col) for col in editor_of(self._table).settable if self._has(col)}
        self._plan.changes.rows.append(Insert(self._table.name, [*values], select(values, rows), count, restores=True))

    def _require_unchanged(self, step: Document, rows: Expr) -> tuple[Expr, int]:
        """Returns each written row once, with its _COPIES, and how many stored rows match those."""
        key = self._stored(step["known_by"])
        shown = key or self._stored(step["hashed"][:1])
        group = [*self._exact(key, None), column(HASH)]
        marks = named({_COPIES: over("count(*)", group), "_onerow_n": over("row_number()", group, [column(HASH)])})
        numbered = select([*(col.ref for col in shown), column(HASH), *marks], rows)
        written = self._plan.materialize(where(numbered, sql("_onerow_n = 1")), "written")
        stored = where(self._table.name, *(is_null(col.ref) for col in self._left_empty(step)))
        matches = sql(
            """SELECT $texts, min($copies) AS n_written, count(t._onerow_found) AS n_found FROM $written AS b
               LEFT JOIN (SELECT $key, TRUE AS _onerow_found FROM $stored AS t) AS t ON $same GROUP BY $group""",
            texts=[alias(self._first_text(col), f"text_{place}") for place, col in enumerate(shown)],
            copies=column(_COPIES, "b"),
            written=written,
            key=[*(col.ref for col in key), alias(self._hash(step), HASH)],
            stored=stored,
            same=all_of([self._same(key), all_equal([(column(HASH, "t"), column(HASH, "b"))])]),
            group=[*self._exact(key, "b"), column(HASH, "b")],
        )
        matches, is_changed = self._engine.materialize(matches, "matches"), sql("n_found < n_written")
        texts = [column(f"text_{place}") for place in range(len(shown))]
        self._refuse_any(select(texts, matches, is_changed), shown, "changed or deleted")
        return written, int(self._engine.one(select([sql("sum(n_found)")], matches))[0])

    def _left_empty(self, step: Document) -> list[Column]:
        """Columns in which an inserted row's value must come from another program, and would be lost with the row."""
        table, database = self._table, self._table.database
        unwritten = [col for col in table.schema if step["step"] == "insert" and col.name not in step["hashed"]]
        plain = database.columns_without_default(table.name) if unwritten and not database.triggers(table.name) else ()
        return [col for col in unwritten if col.name in plain or not self._has(col)]

    def _require_free_keys(self, restored: Expr) -> None:
        """A deleted key that another program has added again would be there twice."""
        options = self._plan.state.get(SETTINGS)["options"]
        if not options.get("key"):
            return
        identity = recorded_identity(self._table, options)
        versions = self._stored([VALID_FROM] if is_history(self._columns) else [])
        pairs = zip(identity.key_parts("t"), identity.key_parts("b"), strict=True)
        same = all_of([*(self._dialect.joins(*pair, nulls=True) for pair in pairs), self._same(versions)])
        values = {col.name: self._old_value(col) for col in (*identity.key, *versions)}
        taken = self._not_written(semi_join(self._table.name, select(values, restored), same))
        texts = [self._dialect.text(part.ref) for part in identity.key]
        self._refuse_any(select(texts, taken, negated(identity.is_blank())), identity.key, "added again")

    def _restore_columns(self) -> None:
        table, added, widened = self._table, self._stored(self._document["added"]), self._document["widened"]
        if widened and not self._dialect.retypes_columns:
            table.session.warn(f"This engine cannot narrow a column, so {listed(widened)} keeps its wider type.")
            widened = {}
        if not (added or widened):
            return
        # Copied first, so that no engine tries to narrow the values that are about to go.
        others = self._engine.materialize(self._not_written(table.name), "others")
        lost = [negated(is_null(col.ref)) for col in added]
        changes: list[SchemaChange] = [DropColumn(table.name, col.name) for col in added]
        for col in self._stored(widened):
            back = cast(cast(col.ref, widened[col.name]), col.native)
            lost.append(negated(self._dialect.same(*(self._dialect.comparable(v, col) for v in (col.ref, back)))))
            changes.append(RetypeColumn(table.name, col, widened[col.name], narrows=True))
        key = self._stored(self._plan.state.get(SETTINGS)["options"].get("key", ())) or table.schema.columns[:1]
        names = listed([*(col.name for col in added), *widened])
        evidence = f"given a value in {names} that the earlier columns cannot hold"
        self._refuse_any(select([self._dialect.text(col.ref) for col in key], others, any_of(lost)), key, evidence)
        if is_history(table.schema) and table.database.capabilities.views:
            view = view_of(table).name
            changes = [DropView(view), *changes, current_view(view, table.name, table.schema.without(added))]
        self._plan.changes.after += changes

    def _net(self, counts: Counter[str]) -> Counter[str]:
        """A row that a run deleted and inserted again under its key was updated, whichever way the engine did it."""
        key = self._plan.state.get(SETTINGS)["options"].get("key")
        if key and counts["removed"] and counts["restored"] and self._table is self._plan.target:
            deleted, inserted = (union_all([*map(self._rows, self._numbers(kind))]) for kind in ("delete", "insert"))
            same = self._same(self._stored([*key, VALID_FROM] if is_history(self._columns) else key))
            both = self._engine.count(semi_join(deleted, inserted, same))
            both = min(both, counts["removed"])
            counts.update(reverted=both, removed=-both, restored=-both)
        return counts

    def _refuse_any(self, texts: Expr, key: Sequence[Column], what: str) -> None:
        query = sql("SELECT DISTINCT * FROM $texts AS r ORDER BY 1 LIMIT $most", texts=texts, most=SAMPLES + 1)
        if keys := [key_text(row) for row in self._engine.fetch(query)]:
            rows = f"the rows of {listed(col.name for col in key)} {listed(keys, SAMPLES)}"
            raise refusal(self._table, self._saved, f"{rows} were {what} after run {self._run}")

    def _not_written(self, rows: Expr) -> Expr:
        for number in self._numbers("insert", "update"):
            rows = anti_join(rows, self._rows(number), self._is_written(self._steps[number]))
        return where(rows)

    def _numbers(self, *kinds: str) -> list[int]:
        return [number for number, step in self._steps.items() if step["step"] in kinds]

    def _rows(self, step: int) -> Expr:
        return where(self._saved.name, sql("$step = $number", step=column(STEP), number=step))

    def _is_written(self, step: Document) -> Expr:
        return all_of([self._same(self._stored(step["known_by"])), all_equal([(self._hash(step), column(HASH, "b"))])])

    def _hash(self, step: Document) -> Expr:
        return stored_hash(self._dialect, [col for col in self._columns if col.name in step["hashed"]], "t")

    def _same(self, columns: Sequence[Column]) -> Expr:
        pairs = zip(self._exact(columns, "t"), self._exact(columns, "b"), strict=True)
        return all_of(self._dialect.joins(left, right, nulls=True) for left, right in pairs)

    def _exact(self, columns: Sequence[Column], side: str | None) -> list[Expr]:
        return [self._dialect.comparable(self._old_value(col, side), col) for col in columns]

    def _first_text(self, col: Column) -> Expr:
        return sql("min($text)", text=self._dialect.text(col.typed(column(col.name, "b"))))

    def _old_value(self, col: Column, side: str | None = None) -> Expr:
        """In the type that the column has now."""
        value = column(col.name, side)
        return value if col in self._saved.schema.columns else cast(value, col.native)

    def _stored(self, names: Sequence[str]) -> list[Column]:
        return [col for name in names for col in self._table.schema if col.name == name]

    def _has(self, col: Column) -> bool:
        return col.name in self._columns.names
