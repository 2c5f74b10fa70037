"""`erase` on a file or a folder, and on the backups that `dedupe --in-place` made of its files."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from onerow.backends.session import Session
from onerow.backends.state import Document
from onerow.commands.erase.request import EraseOptions, EraseResult, columns_in
from onerow.core.arrays import Array
from onerow.core.errors import InputError
from onerow.incremental.undo.drafts import rewritable, write_draft
from onerow.incremental.undo.file_journal import FileJournal, require_no_writer, stamp
from onerow.io.conditions import condition
from onerow.io.sources import Source, open_source
from onerow.rules.identity import Identity, IdentityOptions
from onerow.rules.relations import negated, select
from onerow.sqlgen.schema import Kind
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
        person = _Person(sources, options, journal.merged_by())
        erased: dict[Path, int] = {}
        for source in sources:
            assert source.files is not None
            for index, kept in _kept_rows(source, person.matches(source)):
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
        key=person.key,
        keys=person.count,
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


@dataclass
class _Keys:
    """Values of one key, as text, whose rows are to be erased."""

    rule: Document  # the options that define the key
    values: Expr | None = None

    def collect(self, searched: Sequence[tuple[Source, Expr]], *, every_part: bool = False) -> int:
        """Take the values of the rows that meet each source's condition. Returns how many there are."""
        parts, engine = [], searched[0][0].engine
        for source, is_wanted in searched:
            if identity := self._identity(source):
                is_blank = replace(identity, needs_every_part=every_part).is_blank()
                parts.append(select(_texts(identity), source.rows(), is_wanted, negated(is_blank)))
        if parts:
            self.values = engine.materialize(sql("SELECT DISTINCT * FROM $keys AS k", keys=union_all(parts)), "keys")
        return engine.count(self.values) if self.values else 0

    def holds(self, source: Source) -> Expr | None:
        if not (self.values and (identity := self._identity(source))):
            return None
        same = all_of(source.dialect.same(text, column(name, "k")) for name, text in _texts(identity).items())
        return sql("EXISTS (SELECT 1 FROM $keys AS k WHERE $same)", keys=self.values, same=same)

    def _identity(self, source: Source) -> Identity | None:
        has_key = all(map(source.schema.get, self.rule["key"]))
        return Identity.of(source, cast(IdentityOptions, self.rule)) if has_key else None


class _Person:
    """The rows that were asked for, and those that an in-place run merged with them, directly or by way of others."""

    def __init__(self, sources: list[Source], options: EraseOptions, merged_by: list[Document]) -> None:
        self._where, live = options.get("where"), sources[0]
        if self._where is None:
            given = open_source(options["keys"], live.session).on_embedded_engine()
            searched, names = [(given, sql("TRUE"))], given.schema.names
            given.schema.pick(options.get("key"), "--key")
        else:
            searched = [(source, condition(source, self._where, "--where")) for source in sources]
            names = merged_by[0]["key"] if merged_by else [col.name for col in columns_in(searched[0][1])]
        self.key = [col.name for col in live.schema.pick(options.get("key") or names, "--key")]
        asked, links = _Keys({"key": self.key}), [*map(_Keys, merged_by)]
        self.count, self._keys = asked.collect(searched), [asked, *links]
        before, after = -1, 0
        while after > before:
            searched = [(source, self.matches(source)) for source in sources]
            before, after = after, sum(link.collect(searched, every_part=True) for link in links)

    def matches(self, source: Source) -> Expr:
        is_asked_for = None if self._where is None else condition(source, self._where, "--where")
        return any_of([is_asked_for, *(keys.holds(source) for keys in self._keys)])


def _texts(identity: Identity) -> dict[str, Expr]:
    dialect, texts = identity.dialect, {}
    for place, (col, part) in enumerate(zip(identity.key, identity.key_parts(), strict=True)):
        texts[f"_onerow_key_{place}"] = dialect.text(
            part if col.kind is Kind.TEXT else dialect.scalar_text(col.ref, col)
        )
    return texts


def _kept_rows(source: Source, is_erased: Expr) -> Iterator[tuple[int, Array]]:
    """For each file that has a row to erase, which of its rows are kept."""
    is_kept = sql("$met IS NOT TRUE", met=is_erased)
    marked = select({"file": column(FILE), "place": column(POSITION), "kept": is_kept}, source.relation)
    template = "SELECT file, list(kept ORDER BY place) FROM $rows AS m GROUP BY 1 HAVING NOT bool_and(kept) ORDER BY 1"
    query = sql(template, rows=marked)
    return ((index, np.array(kept)) for index, kept in source.engine.fetch(query))
