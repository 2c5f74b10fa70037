"""`erase` on a file or a folder, and on the backups that `dedupe --in-place` made of its files."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from onerow.backends.session import Session
from onerow.commands.erase.request import EraseOptions, EraseResult, columns_in
from onerow.core.arrays import Array
from onerow.core.errors import InputError
from onerow.incremental.undo.drafts import rewritable, write_draft
from onerow.incremental.undo.file_journal import FileJournal, require_no_writer, stamp
from onerow.io.conditions import condition
from onerow.io.sources import Source, open_source
from onerow.rules.identity import Identity
from onerow.rules.relations import negated, select
from onerow.sqlgen.trees import FILE, POSITION, Expr, all_of, any_of, column, sql, union_all


def erase_files(place: object, session: Session, options: EraseOptions, *, write: bool) -> EraseResult:
    if not isinstance(place, str | os.PathLike) or options.get("sql"):
        raise InputError("erase needs a table, a file or a folder, and --sql needs a table.")
    label = os.fspath(place)
    rewritable(label, None)  # so that a refusal leaves no journal behind
    journal = FileJournal(label, write=write)
    with journal.locked():
        journal.recover()
        read = rewritable(label, None)
        live, backups = open_source(label, session), {run: paths for run, paths in journal.backups().items() if paths}
        read |= {path: stamp(path) for paths in backups.values() for path in paths.values()}
        sources = [live, *(_opened(run, paths, session) for run, paths in backups.items())]
        names, keys = _keys(sources, options, journal.key())
        erased: dict[Path, int] = {}
        for source in sources:
            assert source.files is not None
            for index, kept in _kept_rows(source, names, keys, options):
                if write:
                    write_draft(source.files, index, kept, journal.draft(len(erased)))
                erased[Path(source.files.files[index].label).resolve()] = int((~kept).sum())
        copies = {str(path): erased[path] for paths in backups.values() for path in paths.values() if path in erased}
        rows = sum(erased.values()) - sum(copies.values())
        if write and erased:
            require_no_writer([*erased])
            session.inputs.require_unchanged()
            counts = {"rows": rows, "copies": sum(copies.values())}
            journal.commit([*erased], read, counts, backup=False, command="erase")
        journal.discard_drafts()
    return EraseResult(
        target=label,
        key=names,
        keys=session.local.count(keys),
        rows=rows,
        copies=copies,
        unreached=[
            "copies of these files, and the backups of runs that named another folder or file as their target",
            "rows that are added later: only a table suppresses erased keys",
        ],
        dry_run=not write,
        warnings=session.warnings,
    )


def _opened(run: int, backups: dict[str, Path], session: Session) -> Source:
    """A backup is read through a link with its file's name, which gives its format and its partitions."""
    folder = session.scratch / f"backups of run {run}"
    for name, backup in backups.items():
        link = folder / Path(name).relative_to(Path(name).anchor)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(backup)
    return open_source(folder if len(backups) > 1 else link, session)


def _keys(sources: list[Source], options: EraseOptions, remembered: list[str]) -> tuple[list[str], Expr]:
    """The key's columns, and the keys to erase, as text."""
    live = sources[0]
    if "keys" in options:
        given = open_source(options["keys"], live.session).on_embedded_engine()
        searched, names = [(given, sql("TRUE"))], given.schema.names
    else:
        searched = [(source, condition(source, options["where"], "--where")) for source in sources]
        names = remembered or [col.name for col in columns_in(searched[0][1])]
    names = [col.name for col in live.schema.pick(options.get("key") or names, "--key")]
    parts = []
    for source, is_wanted in searched:
        is_blank = Identity.of(source, {"key": names}).is_blank()
        parts.append(select(_texts(source, names), source.rows(), is_wanted, negated(is_blank)))
    return names, live.engine.materialize(sql("SELECT DISTINCT * FROM $keys AS k", keys=union_all(parts)), "keys")


def _texts(source: Source, names: list[str]) -> dict[str, Expr]:
    key, dialect = source.schema.pick(names, "--key"), source.dialect
    return {f"_onerow_key_{place}": dialect.text(dialect.scalar_text(col.ref, col)) for place, col in enumerate(key)}


def _kept_rows(source: Source, names: list[str], keys: Expr, options: EraseOptions) -> Iterator[tuple[int, Array]]:
    """For each file that has a row to erase, which of its rows are kept."""
    same = all_of(source.dialect.same(text, column(name, "k")) for name, text in _texts(source, names).items())
    is_listed = sql("EXISTS (SELECT 1 FROM $keys AS k WHERE $same)", keys=keys, same=same)
    matches = condition(source, options["where"], "--where") if "where" in options else None
    is_kept = sql("$met IS NOT TRUE", met=any_of([is_listed, matches]))
    marked = select({"file": column(FILE), "place": column(POSITION), "kept": is_kept}, source.relation)
    template = "SELECT file, list(kept ORDER BY place) FROM $rows AS m GROUP BY 1 HAVING NOT bool_and(kept) ORDER BY 1"
    query = sql(template, rows=marked)
    return ((index, np.array(kept)) for index, kept in source.engine.fetch(query))
