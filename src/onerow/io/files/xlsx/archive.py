"""What the XML inside a workbook tells before any cell is loaded: its size, and formulas that lack a result."""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from xml.etree import ElementTree

from onerow.core.errors import InputError

# The reader allocates every cell from A1 to the last row and column, filled or not, at about 80 bytes each.
MOST_CELLS = 50_000_000
_ALWAYS_READ_CELLS, _MOST_CELLS_PER_VALUE = 2_000_000, 50

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c(?=[\s>])(?:[^<>]*?\sr\s*=\s*["\']([A-Za-z]+)([0-9]+))?[^<>]*(?<!/)>')
_ANY_CELL = re.compile(rb"<(?:\w+:)?c[\s/>]")
_ROW = re.compile(rb'<(?:\w+:)?row(?=[\s/>])(?:[^<>]*?\sr\s*=\s*["\']([0-9]+))?')
_ANY_FORMULA = re.compile(rb"[<:]f[\s/>]")
_FORMULA = re.compile(
    rb"<(?:\w+:)?c(\s[^<>]*|)>\s*<(?:\w+:)?f\b[^<>]*(?:/>|>[^<]*</[^<>]*>)\s*(?:<(?:\w+:)?v\b[^<>]*>([^<]*))?"
)
_ADDRESS = re.compile(rb'\sr\s*=\s*["\']([A-Za-z]+([0-9]+))')
_SHARED_TEXT = re.compile(rb"<(?:\w+:)?si[\s/>]")
_SHARED_CELL = re.compile(rb't="s"[^<>]*>\s*<(?:\w+:)?v>([0-9]+)')


@dataclass
class SheetFacts:
    rows: int = 0
    columns: int = 0
    values: int = 0
    # For each row, from 0, with a formula that was never calculated, the address of one. -1 is an unknown row.
    uncalculated: dict[int, str] = field(default_factory=dict)

    def require_within_limits(self, label: str) -> None:
        limit = min(MOST_CELLS, max(_ALWAYS_READ_CELLS, self.values * _MOST_CELLS_PER_VALUE))
        if self.rows * self.columns > limit:
            raise InputError(
                f"{label}: a sheet spans {self.rows:,} rows by {self.columns:,} columns. With {self.values:,} of its "
                f"cells filled, the limit is {limit:,} cells. Delete stray cells far from the table, or save it as CSV."
            )


def unpacked_size(archive: zipfile.ZipFile, most: int) -> int:
    """In bytes, counting a long shared text for each cell that the reader copies it into. Counting stops at `most`."""
    size = sum(part.file_size for part in archive.infolist())
    if size > most:
        return size
    stored = b"".join(archive.read(name) for name in archive.namelist() if name.lower().endswith("sharedstrings.xml"))
    starts = [*(text.start() for text in _SHARED_TEXT.finditer(stored)), len(stored)]
    long = {b"%d" % index: end - start for index, (start, end) in enumerate(pairwise(starts)) if end - start > 200}
    chunks = (chunk for part in archive.namelist() if long for chunk in _chunks(archive, part))
    return size + sum(long.get(index, 0) for chunk in chunks for index in _SHARED_CELL.findall(chunk))


def sheet_facts(archive: zipfile.ZipFile) -> dict[str, SheetFacts]:
    """For each sheet, by its name."""
    parts = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
    book, links = (
        ElementTree.fromstring(archive.read(parts[name])) for name in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")
    )
    targets = {link.get("Id"): posixpath.join("/xl", link.get("Target", "").removeprefix("xl/")) for link in links}
    recalculates = any(settings.get("fullCalcOnLoad") in ("1", "true") for settings in book.iterfind("{*}calcPr"))
    facts = {}
    for sheet in book.iterfind("{*}sheets/{*}sheet"):
        link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        part = parts.get(posixpath.normpath(targets.get(link, "/")).lower().lstrip("/"))
        facts[sheet.get("name", "")] = _measured(_chunks(archive, part), recalculates) if part else SheetFacts()
    return facts


def _measured(chunks: Iterator[bytes], recalculates: bool) -> SheetFacts:
    facts, zeros, has_results = SheetFacts(), dict[int, str](), False
    row = width = 0
    for chunk in chunks:
        if cells := _FILLED_CELL.findall(chunk):
            letters, numbers = map(set, zip(*cells, strict=True))
            facts.values += len(cells)
            facts.rows = max(facts.rows, *(int(number[:12] or 0) for number in numbers))
            facts.columns = max(facts.columns, *map(_column_number, letters))
            if b"" in letters:  # a cell or a row without an address follows the one before it
                pieces = _ROW.split(chunk)
                for number in pieces[1::2]:
                    row = int(number[:12]) if number else row + 1
                width = max(width, *(len(_ANY_CELL.findall(piece)) for piece in pieces[::2]))
                facts.rows = max(facts.rows, row)
        for attributes, result in _FORMULA.findall(chunk) if _ANY_FORMULA.search(chunk) else ():
            is_missing = not result.strip() and b'"str"' not in attributes and b'"inlineStr"' not in attributes
            if is_missing or (result == b"0" and not has_results):
                address = _ADDRESS.search(attributes)
                place = (int(address[2][:12]) - 1, address[1].decode()) if address else (-1, "a cell")
                (facts.uncalculated if is_missing else zeros).setdefault(*place)
            else:
                has_results = True
    facts.columns += width
    if recalculates and not has_results:  # XlsxWriter saves 0 for every formula, and has Excel calculate on opening
        facts.uncalculated |= zeros
    return facts


def _column_number(letters: bytes) -> int:
    return sum(26**power * (code - 64) for power, code in enumerate(letters.upper()[:8][::-1]))


def _chunks(archive: zipfile.ZipFile, part: str) -> Iterator[bytes]:
    """A part's XML, cut between cells."""
    rest = b""
    with archive.open(part) as xml:  # which fails if the part is longer than it says
        while chunk := xml.read(1 << 20):
            text = rest + chunk
            end = max(text.rfind(b"</c>"), text.rfind(b":c>"), len(text) - (1 << 16), 0)
            whole, rest = text[:end], text[end:]
            yield whole
    yield rest
