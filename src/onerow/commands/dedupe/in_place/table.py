"""`dedupe --in-place` on a table."""

from contextlib import nullcontext
from dataclasses import replace

from onerow.backends.plan import planning
from onerow.backends.state import SETTINGS, State
from onerow.backends.table import Table
from onerow.commands.dedupe.in_place.children import Children, children_of, self_references
from onerow.commands.dedupe.in_place.constraints import Edited
from onerow.commands.dedupe.in_place.references import references_to
from onerow.commands.dedupe.merging import merge_of
from onerow.commands.dedupe.outputs import Outputs
from onerow.commands.dedupe.request import MERGING, DedupeOptions, DedupeResult
from onerow.commands.dedupe.summary import reported
from onerow.core.errors import InputError, counted
from onerow.core.locations import table_location
from onerow.core.options import writes
from onerow.incremental.undo.log import UndoLog, editor_of
from onerow.incremental.undo.unique_index import UniqueIndex
from onerow.io.sources import Source, open_source
from onerow.ranking.groups import Materialize
from onerow.ranking.result import Ranking
from onerow.ranking.strategy import by_candidates
from onerow.rules.identity import Identity
from onerow.rules.survivorship import Merge, is_list, new_name, successions
from onerow.rules.timeline import is_history
from onerow.sqlgen.changes import Delete
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import all_of, any_of, column, sql

_MOST_ROUNDS = 20  # of repointing, which in a table that refers to itself can make new duplicates


def dedupe_table(place: object, table: Table, options: DedupeOptions) -> DedupeResult:
    table.require_writable()
    if table.database.has_child_tables(table.name):
        raise InputError(
            f"{table.label}: other tables inherit from it, and undo could not refill them. Name one of those."
        )
    if is_history(table.schema) and State(table).get(SETTINGS):
        raise InputError(
            f"{table.label}: this is a history, whose versions are not duplicates. `onerow read` gives one row a key."
        )
    table.database.require_cleanable(table.name)
    in_place = _InPlaceRun(place, table, options)
    if options.get("dry_run") and not options.get("sql"):
        return in_place.preview()
    return in_place.run()


class _InPlaceRun:
    def __init__(self, place: object, table: Table, options: DedupeOptions) -> None:
        self._place, self._table, self._options = place, table, options
        self._write = writes(options)
        source = self._source()
        self._outputs = Outputs(source, options)
        self._index = UniqueIndex(table, Identity.of(source, options)) if options.get("enforce") else None
        self._self_references: int | None = None  # as counted before any row has moved

    def preview(self) -> DedupeResult:
        """Needs no right but to read the table and those that refer to it."""
        materialize = self._table.engine.materialize
        ranking, result = self._decide(self._table, materialize)
        child_tables = self._children(ranking, materialize)
        result.repointed = sum(children.moved.count for children in child_tables)
        result.merged_children = sum(children.copy_count for children in child_tables)
        result.filled = survivors.count if (survivors := self._merged(ranking, materialize)) else 0
        self._outputs.write_dropped(ranking, result)
        return result

    def run(self) -> DedupeResult:
        engine = self._table.engine
        if self._write and self._writes_another_file():
            self.preview()
        with engine.transaction() if self._write and engine.dialect.transactional_ddl else nullcontext():
            result = next(filter(None, (self._round() for _ in range(_MOST_ROUNDS))), None)
            if result is None:
                raise InputError(f"{self._table.label}: its children do not stay repointed. Check their triggers.")
            if not self._table.database.capabilities.constraints_lag:
                return self._indexed(result)
        return self._indexed(result)  # until the commit, a new index would still see the deleted rows

    def _indexed(self, result: DedupeResult) -> DedupeResult:
        if self._index and self._write:
            with planning(self._table, write=True) as plan:
                self._finish(UndoLog(plan), result)
        return result

    def _round(self) -> DedupeResult | None:
        """Repoint and return None, since that may change this table's own ranking. If no child is left, delete."""
        with planning(self._table, write=self._write) as plan:
            undo_log = UndoLog(plan, backup=not self._options.get("no_backup"))
            ranking, result = self._decide(plan.target, plan.materialize)
            child_tables = self._children(ranking, plan.materialize)
            for children in child_tables:
                children.write(undo_log)
            # Where DDL commits, so does each round. There the children's changes go with the deletion, in one.
            if child_tables and self._write and plan.engine.dialect.transactional_ddl:
                self._record(undo_log, result, finished=False)
                return None
            if any(children.moved.table.is_same(self._table) for children in child_tables):
                self._table.session.warn("These statements only repoint. After them, --sql prints those that delete.")
                self._record(undo_log, result, finished=False)
                return result
            self._remove(undo_log, ranking, result)
            if self._index and self._write:
                self._record(undo_log, result, finished=False)
            else:
                self._finish(undo_log, result)
        return result

    def _remove(self, undo_log: UndoLog, ranking: Ranking, result: DedupeResult) -> None:
        plan = undo_log.plan
        survivors = self._merged(ranking, plan.materialize)
        if result.removed:
            identity = None if ranking.rule.window or ranking.rule.identity.links else ranking.rule.identity
            undo_log.back_up(ranking.dropped.relation, result.removed, identity)
            if key := self._merged_key(ranking, plan.state):
                undo_log.note_merges(successions(ranking.candidates, ranking.rule, key, blanks=ranking.blanks), key)
            editor = editor_of(plan.target)
            if is_dropped := ranking.is_dropped(editor.row_id("t")):
                plan.changes.rows.append(Delete(plan.target.name, is_dropped, expected=result.removed))
            else:
                selection = ranking.source.selection
                selection = all_of([selection, ranking.partitions]) if ranking.partitions else selection
                # A new row could refer to one that is deleted, or arrive too late to be linked.
                beside = not (self._options.get("repoint") or ranking.rule.identity.links)
                deletion = editor.deletion(ranking.candidates, result.removed, selection, beside_others=beside)
                plan.changes.rows += plan.target.database.counted(deletion, result.removed)
            undo_log.counts.update(rows_in=result.rows_in, rows_out=result.rows_out, removed=result.removed)
        if survivors:  # after the deletion, which frees a value that must be unique
            result.filled = survivors.count
            undo_log.edit(plan.target, survivors.rows, survivors.count, survivors.columns)
            undo_log.counts["filled"] += result.filled
        self._outputs.write_dropped(ranking, result)

    def _merged_key(self, ranking: Ranking, state: State) -> tuple[Column, ...]:
        """The table's own key, by which `erase` will go, if duplicates can differ in it."""
        table, rule = self._table, ranking.rule
        if rule.batches:
            return ()
        names = state.get(SETTINGS).get("options", {}).get("key") or table.database.primary_key(table.name)
        key = tuple(filter(None, map(table.schema.get, names or [self._options.get("id", "id")])))
        return key if rule.identity.links or not {*key} <= {*rule.identity.columns} else ()

    def _record(self, undo_log: UndoLog, result: DedupeResult, *, finished: bool) -> None:
        run = undo_log.record("dedupe", finished=finished)
        result.run, result.repointed = run if self._write else None, undo_log.counts["repointed"] or result.repointed
        result.merged_children = undo_log.counts["merged_children"]
        result.statements = [] if self._write else undo_log.plan.text()

    def _finish(self, undo_log: UndoLog, result: DedupeResult) -> None:
        if self._index and not self._index.exists:
            self._index.create(undo_log)
        self._record(undo_log, result, finished=True)

    def _source(self) -> Source:
        source = open_source(self._place, self._table.session)
        if source.retyped:
            raise InputError(
                f"{source.label}: --in-place compares values as they are stored. "
                "Drop --types, --rename and --null-values."
            )
        return source

    def _decide(self, table: Table, materialize: Materialize) -> tuple[Ranking, DedupeResult]:
        source = self._source()  # as it is under the lock
        editor = editor_of(table)
        ranking = by_candidates(source, self._options, editor.marked(source.selection), materialize, editor.marks())
        result = reported(ranking, self._options)
        result.index = self._index.name if self._index else None
        if self._self_references is None and result.removed and self._options.get("repoint"):
            keys = references_to(table, self._options)
            self._self_references = self_references(table, keys, ranking, self._merge(ranking))
        if count := self._self_references:
            result.self_references = count
            table.session.warn(
                f"After the merge, {counted(count, 'row refers to itself', 'rows refer to themselves')}, "
                "having referred to a duplicate. Check whether that should be NULL."
            )
        return ranking, result

    def _children(self, ranking: Ranking, materialize: Materialize) -> list[Children]:
        keys = references_to(self._table, self._options)
        return children_of(self._table, keys, ranking, materialize, self._options) if ranking.counts.dropped else []

    def _merge(self, ranking: Ranking) -> Merge:
        merge, settable = merge_of(ranking, self._options), editor_of(self._table).settable
        merge = replace(merge, fill=tuple(col for col in merge.fill if col in settable))
        if computed := [col.name for col in merge.columns if col not in settable]:
            raise InputError(f"{self._table.label}: {computed[0]} is a generated column. Merge what it is made from.")
        if scalars := [col.name for col in merge.collect if not is_list(col)]:
            raise InputError(f"{self._table.label}: {scalars[0]} cannot hold a list. Use --collect with -o or --view.")
        return merge

    def _merged(self, ranking: Ranking, materialize: Materialize) -> Edited | None:
        """The survivors that --fill, --combine and --collect change, if any."""
        if not self._options.keys() & MERGING:
            return None
        merge, editor = self._merge(ranking), editor_of(self._table)
        exact, same = editor.dialect.comparable, editor.dialect.same
        differs = any_of(
            sql("NOT $same", same=same(exact(column(new_name(index)), col), exact(col.ref, col)))
            for index, col in enumerate(merge.columns)
        )
        survivors = merge.survivors(ranking.candidates, [*editor.schema.refs, *editor.marks()], blanks=ranking.blanks)
        rows = materialize(sql("SELECT * FROM $rows AS s WHERE $differs", rows=survivors, differs=differs), "merged")
        if not (edited := Edited(self._table, merge.columns, rows)).count:
            return None
        edited.require_valid("merging", deleted=ranking.dropped.relation)
        edited.require_unreferenced("merging")
        return edited

    def _writes_another_file(self) -> bool:
        """One DuckDB transaction cannot write two files. No one else can change the table before ours begins."""
        places = (self._place, self._options.get("removed"), self._options.get("map"))
        locations = [table_location(place) for place in places] if "connection" not in self._options else []
        return len({location.address for location in locations if location and location.scheme == "duckdb"}) > 1
