"""`dedupe --in-place` on a file, a folder or a pattern."""

import os
from itertools import accumulate, pairwise

from onerow.backends.session import Session
from onerow.commands.dedupe.outputs import Outputs
from onerow.commands.dedupe.request import DedupeOptions, DedupeResult
from onerow.commands.dedupe.summary import reported
from onerow.core.arrays import Array
from onerow.core.errors import InputError
from onerow.core.options import flag, writes
from onerow.incremental.undo.drafts import rewritable, write_draft
from onerow.incremental.undo.file_journal import FileJournal, require_no_writer
from onerow.io.files.listing import PIPE
from onerow.io.files.parquet.reader import ParquetFiles
from onerow.io.sources import open_source
from onerow.ranking.result import Ranking
from onerow.ranking.strategy import rank
from onerow.sqlgen.trees import FILE, column, sql

_FOR_TABLES = ("repoint", "references", "enforce", "fill", "collect", "combine", "sql")


def dedupe_files(place: object, session: Session, options: DedupeOptions) -> DedupeResult:
    if not isinstance(place, str | os.PathLike) or place == PIPE:
        raise InputError("--in-place needs a table, a file or a folder. Drop it, and keep the rows that come back.")
    label = os.fspath(place)
    for option in (option for option in _FOR_TABLES if options.get(option)):
        raise InputError(f"{label}: with --in-place, {flag(option)} needs a table. Drop it, or write a copy with -o.")
    rewritable(label, options.get("input_format"))  # so that a refusal leaves no journal behind
    journal = FileJournal(label, write=writes(options))
    with journal.locked():
        if recovered := journal.recover():
            session.warn(f"Finished run {recovered}, which had been interrupted.")
        read = rewritable(label, options.get("input_format"))
        source = open_source(label, session, stream=True)
        outputs, ranking = Outputs(source, options), source.streamed(lambda: rank(source, options))
        result, changing = reported(ranking, options), _files_to_rewrite(ranking)
        result.files_rewritten = len(changing)
        if result.dry_run or not changing:
            outputs.write_dropped(ranking, result)
            return result
        assert source.files is not None
        every_path = [file.path.resolve() for file in source.files.files if file.path]  # a link is written through
        paths = [every_path[index] for index in changing]
        try:
            for number, (index, kept) in enumerate(changing.items()):
                write_draft(source.files, index, kept, journal.draft(number))
            require_no_writer(paths)
            session.inputs.require_unchanged()
            outputs.write_dropped(ranking, result)
        except BaseException:
            journal.discard_drafts()
            raise
        counts = {"rows_in": result.rows_in, "rows_out": result.rows_out, "removed": result.removed}
        # A file that arrived after the stamps were taken has none, and so counts as changed.
        read = {path: read.get(path) for path in every_path}
        backup = not options.get("no_backup")
        is_unique = result.key and not options.keys() & {"where", "within", "batch_col"}  # or others may share a key
        identity = ranking.rule.identity
        keys = [link.as_options() for link in identity.links or [identity]] if is_unique else []
        run = journal.commit(paths, read, counts | {"files": len(paths)}, backup=backup, keys=keys)
        result.run = run if backup else None
    return result


def _files_to_rewrite(ranking: Ranking) -> dict[int, Array]:
    """For each file that has a row to drop, which of its rows are kept."""
    source, mask = ranking.source, ranking.dropped.mask
    assert source.files is not None and mask is not None
    if not ranking.counts.dropped:
        return {}
    if isinstance(source.files, ParquetFiles):
        starts = source.files.starts
    elif len(source.files.files) == 1:
        starts = [0, mask.length]
    else:
        template = "SELECT $file, count(*) FROM $rows AS r GROUP BY 1"
        sizes = dict(source.engine.fetch(sql(template, file=column(FILE), rows=source.every_row(numbered=False))))
        starts = [0, *accumulate(sizes.get(index, 0) for index in range(len(source.files.files)))]
    dropped = mask.flags()
    parts = (dropped[start:end] for start, end in pairwise(starts))
    return {index: ~part for index, part in enumerate(parts) if part.any()}
