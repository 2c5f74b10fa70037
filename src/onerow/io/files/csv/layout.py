"""How one CSV file is laid out (its separator, its header, and the lines above that), and its records."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from onerow.backends.session import Session
from onerow.core.errors import InputError, counted, shown
from onerow.core.options import SourceOptions
from onerow.io.files.extra_rows import ExtraRows, Row, stripped
from onerow.io.files.spool import undecodable
from onerow.sqlgen.schema import require_usable_names

LONGEST_CELL = 64 << 20
_LONGEST_LINE = 128 << 20
_LONGEST_HEAD = 8 << 20
_TAIL_BYTES = 1 << 14
_MARK = "\ufeff"
_SEPARATORS = (",", ";", "\t", "|")
HEAD_LINES = 40


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: tuple[str, ...]
    above: int = 0  # lines above the header
    padded: bool = False  # a space follows each separator
    trailing: int = 0  # separators that end every line
    title: str | None = None  # the first words above the header, if onerow chose to skip them
    wrapped: bool = False  # the header holds a line break, which DuckDB would take for the file's kind of line end
    extra: frozenset[Row] = frozenset()  # rows that are not data
    summed: bool = False  # one of those is known only by its sums

    @property
    def is_plain(self) -> bool:
        """Whether DuckDB can read the file as it is."""
        return not (self.above or self.padded or self.trailing or self.wrapped or self.extra)


def read_layout(path: Path, label: str, default: str, session: Session) -> tuple[Layout, ExtraRows] | None:
    """None for an empty file. Only its first lines are read, so `Layout.extra` has none of its later rows."""
    options = session.options
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    above = options.get("skip_lines", 0)
    head = _head(path, label, above)
    if head and "\0" in head[0]:  # UTF-16 without a mark is valid UTF-8
        raise undecodable(label)
    delimiter = _stated_delimiter(options)
    if head and (hint := re.fullmatch(r'"?sep=(.)"?\s*', head[0])):  # Excel's
        delimiter, above, head = delimiter or hint[1], above + 1, head[1:]
    delimiter = delimiter or _likeliest_delimiter(head, default, label)
    rows = _rows(head, delimiter)
    filled = [index for index, (_, cells) in enumerate(rows) if _filled(cells)]
    if not filled and options.get("skip_lines") and _head(path, label, 0):
        raise InputError(f"{label}: nothing is left under --skip-lines {options['skip_lines']}. Skip fewer.")
    if not filled:
        return None
    start = filled[0] if "skip_lines" in options else header_row(rows, filled, above, label)
    line, header = rows[start]
    padded = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:] if cell)
    padded = padded and _filled(header[1:]) > 0
    if padded:
        header = next(csv.reader(head[line:], delimiter=delimiter, skipinitialspace=True))
    width = max(index for index, cell in enumerate(header) if cell.strip()) + 1
    width = max([width] + [len(header) for _, cells in rows[start:] if _filled(cells[width : len(header)])])
    names = tuple(cell.strip() or f"column_{index + 1}" for index, cell in enumerate(header[:width]))
    require_usable_names(names, f"{label}, line {above + line + 1}")
    title = None if start == filled[0] else next(cell for cell in rows[filled[0]][1] if cell.strip())
    wrapped = any("\n" in cell or "\r" in cell for cell in header)
    below = [stripped(cells[:width]) for _, cells in rows[start + 1 :] if len(cells) >= width and _filled(cells)]
    detector = ExtraRows(stripped(header[:width]), below, label, session)
    # Some banks end every line but the header with a separator.
    data = [cells for _, cells in rows[start + 1 :] if _filled(cells)]
    is_closed = len(data) > 1 and all(cells[len(header) :] == [""] for cells in data)
    layout = Layout(delimiter, names, above + line, padded, len(header) - width + is_closed, title, wrapped)
    summaries = detector.summaries(
        _last_row(path, layout), lambda: (stripped(cells) for _, cells in records(path, label, layout))
    )
    extra = detector.to_skip(filter(None, [detector.units, *summaries]))
    return replace(layout, extra=extra, summed=bool(summaries)), detector


def records(path: Path, label: str, layout: Layout) -> Iterator[tuple[int, list[str]]]:
    """Each record under the header with the line it starts on, or an error for the first that is malformed."""
    lines: Iterator[str] = islice(_lines(path, label), layout.above, None)
    lines = (line.removeprefix(_MARK) if line.startswith(f'{_MARK}"') else line for line in lines)  # of joined files
    lines = _without_quote_padding(lines, layout.delimiter)
    reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=layout.padded, strict=True)
    width, line = len(layout.names), layout.above + 1
    try:
        for index, cells in enumerate(reader):
            if len(cells) != width and len(cells) <= width + layout.trailing and not _filled(cells[width:]):
                cells = cells[:width]
            if len(cells) == width or (width == 1 and not cells):
                if index and not (layout.extra and stripped(cells) in layout.extra):
                    yield line, cells or [""]
            elif _filled(cells):
                raise _ragged(f"{label}, line {line}", cells, layout)
            line = layout.above + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise InputError(f"{label}, line {line}: a cell is over 64 MB. Look for a stray quote.") from None
        cause = (
            "never closes, so the file may be cut short" if "end of data" in str(error) else "has more text after it"
        )
        raise InputError(
            f'{label}, line {line}: a quoted value {cause}. Correct the line; inside quotes, write " as "".'
        ) from None


def _ragged(place: str, cells: list[str], layout: Layout) -> InputError:
    if len(cells) > len(layout.names):
        way_out = f"Put quotes around any value that holds {layout.delimiter!r}"
    else:
        way_out = "Complete or delete the line, or fetch the file again if it is cut short"
    return InputError(
        f"{place}: {counted(len(cells), 'cell')} where the header has {len(layout.names)}: "
        f"{shown(layout.delimiter.join(cells), 80)}. {way_out}. "
        f"If the header is not on line {layout.above + 1}, pass --skip-lines."
    )


def _lines(path: Path, label: str) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            for number, line in enumerate(iter(partial(file.readline, _LONGEST_LINE), ""), 1):
                if len(line) == _LONGEST_LINE:
                    raise InputError(
                        f"{label}, line {number}: over 128 MB, which is the limit. Check that this is CSV."
                    )
                yield line
        except UnicodeDecodeError:
            raise undecodable(label) from None


def _head(path: Path, label: str, above: int) -> list[str]:
    head: list[str] = []
    size = 0
    for line in islice(_lines(path, label), above, above + HEAD_LINES):
        if (size := size + len(line)) > _LONGEST_HEAD:
            if not "".join(head).strip():
                raise InputError(f"{label}: its header is over 8 MB, which is the limit. Check that this is CSV.")
            break
        head.append(line)
    return head


def _last_row(path: Path, layout: Layout) -> Row:
    """The last line that has a value, or no cells if that line is not a whole row."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        lines = file.read().decode(errors="replace").rstrip(f"\r\n {layout.delimiter}").splitlines()
    cells = next((cells for _, cells in _rows(lines[-1:], layout.delimiter)), [])
    missing = len(layout.names) - len(cells)
    return stripped(cells + [""] * missing) if missing >= 0 else ()


def _without_quote_padding(lines: Iterator[str], delimiter: str) -> Iterator[str]:
    """Without one space before a quoted value or any after it, which DuckDB's reader ignores too."""
    if delimiter == " ":
        yield from lines
        return
    quoted = re.compile(rf'(?:^|(?<={re.escape(delimiter)})) ?("(?:[^"]++|"")*+)(?:(") *|\Z)')
    inside = ""  # the quote of a value that an earlier line left open
    for line in lines:
        if '"' not in line:
            yield line
            continue
        whole = inside + line
        yield quoted.sub(r"\1\2", whole)[len(inside) :] if ' "' in line or '" ' in line else line
        inside = '"' * any(not closing for _, closing in quoted.findall(whole))


def _rows(lines: list[str], delimiter: str) -> list[tuple[int, list[str]]]:
    """Records, each with the number of lines before it."""
    reader, rows, before = csv.reader(lines, delimiter=delimiter), [], 0
    try:
        for cells in reader:
            rows.append((before, cells))
            before = reader.line_num
    except csv.Error:
        pass  # `records` names it, with its line
    return rows


def _filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _stated_delimiter(options: SourceOptions) -> str | None:
    stated = options.get("delimiter")
    stated = "\t" if stated in ("tab", r"\t") else stated
    if stated is not None and (len(stated) != 1 or stated in '"\r\n'):
        raise InputError(f"--delimiter cannot be {stated!r}. Give one character, or the word tab.")
    return stated


def _likeliest_delimiter(head: list[str], default: str, label: str) -> str:
    """The separator that splits a header and the lines under it most evenly."""
    scores = {}
    for delimiter in _SEPARATORS:
        rows = [cells for _, cells in _rows(head, delimiter) if cells]
        widths = [len(cells) for cells in rows]
        usual = max(widths, key=lambda width: (widths.count(width), width), default=1)
        # A separator that is not in the first line counts only if some other line reads as a header.
        titled = usual > 2 or any(not line.strip() for line in head[:-1])
        if widths and (widths[0] > 1 or (usual > 1 and titled and _is_header(rows[widths.index(usual)]))):
            width = widths[0] if widths[0] > 1 and widths.count(widths[0]) > 1 else usual
            scores[delimiter] = (widths.count(width) / len(widths) if width > 1 else 0, width)
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and not (default == "\t" and default in best):
        raise InputError(f"{label}: either {best[0]!r} or {best[1]!r} could separate the cells. Pass --delimiter.")
    return best[0] if len(best) == 1 else default


def _is_header(cells: list[str]) -> bool:
    names = [cell.strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    while names and not names[0]:  # a margin, or the unnamed index of a data frame
        del names[0]
    return len(set(names)) == len(names) > 1 and all(re.search(r"[^\W\d]", name) for name in names)


def header_row(rows: list[tuple[int, list[str]]], filled: list[int], above: int, label: str) -> int:
    """The first row, unless a title or export details are clearly above the real header."""
    first = rows[filled[0]][1]
    for index in filled[1:]:
        cells = rows[index][1]
        most_above = max(_filled(before) for _, before in rows[:index])
        if _filled(cells) <= most_above:
            continue
        if not _is_header(cells):
            if _filled(first) == 1:  # details under a title, such as the date of the export
                continue
            break
        follows_blank_line = not _filled(rows[index - 1][1])
        if follows_blank_line or (most_above == 1 and _filled(cells) > 2 and len(first) == 1):
            return index
        if len(first) == len(cells) and 2 * _filled(first) <= len(cells) + 1 and first[0].strip():
            raise InputError(
                f"{label}, line {above + rows[filled[0]][0] + 1}: most cells are empty, so this may be a title "
                f"or a row of group names. Pass --skip-lines {above + rows[index][0]} if the header is on line "
                f"{above + rows[index][0] + 1}, or --skip-lines {above} if it is this line."
            )
        break
    return filled[0]
