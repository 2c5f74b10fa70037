"""`erase` on a table: one change set deletes the keys' rows from it and from each of its copies."""

from collections import Counter
from collections.abc import Sequence

from onerow.backends.plan import Plan
from onerow.backends.state import BACKUP, RUN, Document
from onerow.commands.erase.copies import Copy, copies_of
from onerow.commands.erase.keys import asked_for, same_key
from onerow.commands.erase.other_keys import may_hide_duplicates, with_duplicates, with_key_changes
from onerow.commands.erase.request import EraseOptions, EraseResult
from onerow.commands.erase.search import Hit, Search, refers
from onerow.core.errors import InputError, counted, listed
from onerow.incremental.erased_keys import ErasedKeys
from onerow.incremental.undo.backup import HASH, checksum, columns_of, hash_probe, stored_hash
from onerow.incremental.undo.table import close
from onerow.incremental.undo.targets import table_beside
from onerow.rules.identity import Identity
from onerow.rules.relations import anti_join, is_null, negated, semi_join, where
from onerow.sqlgen.trees import Expr, column, sql


def erase_table(plan: Plan, options: EraseOptions, *, write: bool) -> EraseResult:
    target, state = plan.target, plan.state
    if target.database.hides_rows(target.name):
        raise InputError(f"{target.label}: row-level security hides rows. Connect as a role that sees them all.")
    copies = copies_of(plan)
    own = [copy for copy in copies if not copy.is_child and (not copy.run or state.describes(copy.run["run"]))]
    identity, keys, blank_rows = asked_for(plan, options, own)
    keys = with_duplicates(plan, identity, with_key_changes(plan, identity, keys, own), own)
    _refuse_children(plan, identity, keys)

    search, key_count = Search(plan, identity, keys, blank_rows, own), plan.engine.count(keys)
    purged = _runs_to_purge(plan, identity, copies) if key_count or search.has_blanks else {}
    searched = [copy for copy in copies if copy.run.get("run") not in purged]
    hits = [hit for copy in searched for hit in search.hits(copy)]
    plan.changes.rows += [hit.deletion for hit in hits]
    if key_count:
        ErasedKeys(plan).add(identity, keys)
    if search.has_blanks:
        target.session.warn("Some matching rows have a blank key, so they are not suppressed if they come again.")
    elif not key_count:
        target.session.warn("Nothing matches, so no one is erased. Text is compared exactly: check case and spaces.")
    _correct_records(plan, hits, own)
    for run in purged.values():
        close(plan, run, "purged")

    counts = Counter[str]()
    for hit in hits:
        counts[hit.copy.table.name.name] += hit.deletion.expected or 0
    rows = counts.pop(target.name.name, 0)
    state.forget_samples()
    state.erases = True
    plan.record("erase", {"keys": key_count, "rows": rows, "copies": counts.total()})
    return EraseResult(
        target=target.label,
        key=[part.name for part in identity.key],
        keys=key_count,
        rows=rows,
        copies=dict(counts),
        purged=[*purged],
        unreached=_unreached(state.runs()),
        dry_run=not write,
        warnings=target.session.warnings,
        statements=plan.text() if options.get("sql") else [],
    )


def _refuse_children(plan: Plan, identity: Identity, keys: Expr) -> None:
    target = plan.target
    erased = semi_join(target.name, keys, same_key(identity))
    for key in target.database.foreign_keys(target.name):
        child = table_beside(target, key.child)
        children = semi_join(child.name, erased, refers(key.columns, key.referred))
        if child.is_same(target):
            children = anti_join(children, keys, same_key(identity))
        if count := plan.engine.count(children):
            raise InputError(
                f"{target.label}: {counted(count, 'row')} of {child.name.name} ({listed(key.columns)}) "
                "would refer to an erased row. Erase or detach those first."
            )


def _runs_to_purge(plan: Plan, identity: Identity, copies: Sequence[Copy]) -> dict[int, Document]:
    """Those with a backup in which the erased rows cannot be found."""
    probe = hash_probe(plan.engine)

    def is_searchable(copy: Copy) -> bool:
        backup = plan.state.get(BACKUP, str(copy.run["run"]))
        if not plan.state.describes(copy.run["run"]) or backup.get("hash_probe", probe) != probe:
            return False
        if copy.is_child:
            return bool(copy.references)
        if copy.saved or copy.step.get("step") == "delete":
            return copy.has(identity.key) and not may_hide_duplicates(plan, identity, copy, copies)
        return True

    return {copy.run["run"]: copy.run for copy in copies if copy.run and not is_searchable(copy)}


def _correct_records(plan: Plan, hits: Sequence[Hit], copies: Sequence[Copy]) -> None:
    """Keep what is on record of each run true, so that it can still be undone."""
    state = plan.state
    for hit in hits:
        if hit.copy.run and (count := plan.engine.count(where(hit.rows, hit.copy.is_whole))):
            run = state.get(RUN, str(hit.copy.run["run"]))
            state.put(RUN, run | {"erased": run.get("erased", 0) + count}, str(run["run"]))
    for number, backup in state.all(BACKUP).items():
        for table in backup["tables"]:
            if hits and "checksum" in table and state.describes(int(number)):
                table["checksum"] = _corrected_checksum(plan, table, hits, copies)
                state.put(BACKUP, backup, number)


def _corrected_checksum(plan: Plan, first: Document, hits: Sequence[Hit], copies: Sequence[Copy]) -> list[int | None]:
    """A first load's rows are those stored now or overwritten since, less those written since."""
    count, total = first["checksum"]
    has_sum = total is not None and all(_hashes_alike(copy, first) for copy in copies)
    hashed = stored_hash(plan.engine.dialect, columns_of(first)) if has_sum else sql("0")
    terms = [(-1, checksum(hit.copy.aligned(hit.rows, hit.copy.is_whole), hashed)) for hit in hits]
    is_written = negated(is_null(column(HASH)))
    terms += [(1, checksum(where(hit.rows, is_written), column(HASH))) for hit in hits if hit.copy.saved]
    for sign, query in terms:
        rows, hashes = map(int, plan.engine.one(query))
        count, total = count + sign * rows, total + sign * hashes if has_sum else None
    return [count, total]


def _hashes_alike(copy: Copy, first: Document) -> bool:
    """Whether the run of a copy hashed the rows that it wrote as the first load did."""
    if not copy.saved:
        return copy.step.get("step") != "update"
    names = columns_of(first).names
    has_all_columns = all(step.get("hashed", names) == names for step in copy.saved["steps"])
    return has_all_columns and bool(copy.saved["columns"] == first["columns"])


def _unreached(runs: Sequence[Document]) -> list[str]:
    sources = dict.fromkeys(run["source"] for run in reversed(runs) if run.get("source"))
    return [
        f"the sources that it was loaded from: {listed(sources)}" if sources else "the sources of its rows",
        "the engine's old versions: time travel, files that are not yet vacuumed, its log and its backups",
        "other tables, and what -o, --removed, --map or --rejects wrote",
    ]
