"""One file without its dropped rows, and otherwise as it was: with its own columns, quotes, line ends and encoding."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, compress, islice, repeat
from pathlib import Path
from typing import TypeVar

from onerow.core.arrays import Array
from onerow.core.errors import InputError
from onerow.io.files.csv.layout import records
from onerow.io.files.csv.reader import CsvFiles
from onerow.io.files.file_set import DataFile, FileSet
from onerow.io.files.parquet.reader import ParquetFiles
from onerow.io.mask import Mask

_Record = TypeVar("_Record")
_LINES_AT_ONCE = 10_000
_BETWEEN_RECORDS = re.compile(r"[\s,\[\]\ufeff]*")


def rewrite(files: FileSet, index: int, kept: Array, target: Path) -> None:
    """`kept` has a flag for each row of the file."""
    file = files.files[index]
    if file.format.name == "parquet":
        from onerow.io.files.parquet.copy import copy_parquet

        # Alone, so that it gains neither its folder's partitions nor other files' columns.
        alone = ParquetFiles(file.label, [DataFile(file.path, file.format)], files.session)
        with file.format.open(target, "wb") as written:
            copy_parquet(alone, Mask.of(kept), alone.schema.names, written, in_place=True)
        return
    flags: list[bool] = kept.tolist()
    pieces = _csv(files, index, flags) if isinstance(files, CsvFiles) else _json(files.paths[index], file, flags)
    encoder = codecs.getincrementalencoder(files.session.options.get("encoding", "utf-8"))()
    with file.format.open(target, "wb") as written:
        while batch := list(islice(pieces, _LINES_AT_ONCE)):
            written.write(encoder.encode("".join(batch)))
        written.write(encoder.encode("", final=True))


def _csv(files: CsvFiles, index: int, kept: list[bool]) -> Iterator[str]:
    (path, layout), label = files.originals[index], files.files[index].label
    if layout.summed and not all(kept):
        raise InputError(
            f"{label}: its row of totals would no longer add up, and would then pass for data. "
            "Delete that row first, or write a copy with `onerow dedupe -o`."
        )
    # Quoted line breaks and blank lines only ever add lines, so equal totals prove that there are none.
    if sum(1 for _ in _lines(path)) == layout.above + 1 + len(kept):
        return compress(_lines(path), chain(repeat(True, layout.above + 1), kept))
    dropped: set[int] = set()
    for (first, cells), is_kept in _paired(records(path, label, layout), kept, label):
        if not is_kept:
            dropped.update(range(first, first + 1 + len(re.findall("\r\n|\r|\n", ",".join(cells)))))
    return (line for number, line in enumerate(_lines(path), 1) if number not in dropped)


def _json(path: Path, file: DataFile, kept: list[bool]) -> Iterator[str]:
    if file.format.name == "jsonl" and _has_one_record_a_line(path, len(kept)):
        return compress(_lines(path), kept)
    text = "".join(_lines(path))
    spans = [span for span, _ in _paired(_spans(text), kept, file.label)]
    separator = text[spans[0][1] : spans[1][0]] if len(spans) > 1 else ""
    body = separator.join(text[start:end] for start, end in compress(spans, kept))
    return iter([text[: spans[0][0]], body, text[spans[-1][1] :]])


def _has_one_record_a_line(path: Path, rows: int) -> bool:
    shapes = [line.startswith("{") and line.rstrip().endswith("}") for line in _lines(path)]
    return len(shapes) == rows and all(shapes)


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Where each object starts and ends."""
    decoder, end = json.JSONDecoder(parse_int=str, strict=False), 0
    while (gap := _BETWEEN_RECORDS.match(text, end)) and gap.end() < len(text):
        _, end = decoder.raw_decode(text, gap.end())
        yield gap.end(), end


def _paired(parsed: Iterable[_Record], kept: list[bool], label: str) -> Iterator[tuple[_Record, bool]]:
    try:
        yield from zip(parsed, kept, strict=True)
    except ValueError:
        raise InputError(f"{label}: its records cannot be cut out exactly. Write a clean copy with -o.") from None


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8", newline="") as file:
        yield from file
