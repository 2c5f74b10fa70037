"""CSV to CSV through a mask, as whole lines, without parsing a cell."""

import csv
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from onerow.core.arrays import joined_bytes, to_arrow
from onerow.core.parallel import in_order, workers_within
from onerow.io.files.csv.reader import CsvFiles
from onerow.io.mask import Mask

CHUNK_BYTES = 2 << 20


def copy_csv(files: CsvFiles, mask: Mask, names: Sequence[str], delimiter: str, target: IO[bytes]) -> bool:
    """False, with part of the output written, unless each record proves to be one line of valid UTF-8."""
    if any(layout.names != tuple(names) or layout.delimiter != delimiter for layout in files.layouts):
        return False
    header = io.StringIO()
    csv.writer(header, delimiter=delimiter, lineterminator="\n").writerow(names)
    target.write(header.getvalue().encode())
    flags, row = mask.flags(), 0
    files.session.progress.step("Writing", lambda: row / max(len(flags), 1))
    spans = (span for path in files.paths for span in _spans(path))
    for lines in in_order(_lines, spans, workers_within(files.session.memory_limit)):
        # Quoted line breaks and blank lines only ever add lines, so equal totals prove there are none.
        if lines is None or row + len(lines) > len(flags):
            return False
        kept = lines.filter(to_arrow(flags[row : (row := row + len(lines))]))
        if len(kept):
            target.write(joined_bytes(kept))
    return row == len(flags)


def _spans(path: Path) -> Iterator[tuple[Path, int, int]]:
    """Runs of whole lines under the header."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = len(file.readline())
        while start < size:
            file.seek(start + CHUNK_BYTES)
            file.readline()
            yield path, start, (start := min(file.tell(), size))


def _lines(span: tuple[Path, int, int]) -> pa.Array | None:
    path, start, end = span
    with path.open("rb", buffering=0) as file:
        file.seek(start)
        text = file.read(end - start)
    if not text.endswith(b"\n"):
        text += b"\n"
    if b"\r" in text and b"\r" in (text := text.replace(b"\r\n", b"\n")):
        return None
    characters = np.frombuffer(text, np.uint8)
    ends = np.flatnonzero(characters == ord("\n")) + 1
    offsets = pa.py_buffer(np.concatenate([[0], ends]).astype(np.int64))
    lines = pa.Array.from_buffers(pa.large_string(), len(ends), [None, offsets, pa.py_buffer(text)])
    if characters.max() > 127:
        try:
            lines.validate(full=True)
        except pa.ArrowInvalid:
            return None
    return lines
