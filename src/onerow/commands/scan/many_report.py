"""The report of `scan` on many tables: a ranked list, and then the table to fix first."""

from collections import Counter
from collections.abc import Iterator

from onerow.commands.scan import report
from onerow.commands.scan.command import ScanResult
from onerow.commands.scan.lineage import Lineage, TableScan
from onerow.core.errors import counted, listed
from onerow.core.terminal import percent, report_lines

VERDICTS = {
    "duplicates": "with duplicates",
    "unsure": "unsure",
    "failed": "could not be read",
    "skipped": "not built",
    "clean": "clean",
}
_HEADINGS = ("Table", "Verdict", "Duplicates", "Overstated", "Why")
_MOST_NAMES = 8


def lines(result: ScanResult) -> Iterator[str]:
    yield f"{result.source}: {summary(result)}"
    if suspects := [table for table in result.tables if table.verdict in ("duplicates", "unsure")]:
        cells = [_HEADINGS, *((t.name, t.verdict, share(t), overstated(t), why(t)) for t in suspects)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        yield ""
        yield from ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
        yield ""
    for table in result.tables:
        if table.verdict == "failed":
            yield f"{table.name} could not be read. {table.error}"
    yield from (f"{title}: {listed(names, _MOST_NAMES)}" for title, names in the_rest(result).items())
    if first := next(iter(origins(result)), None):
        yield from ("", f"Start with {first.name}, where the worst duplicates enter.")
        if downstream := Lineage(result.tables).downstream(first):
            yield f"Built on it: {listed((table.name for table in downstream), _MOST_NAMES)}"
        yield from ("", *report_lines(first))
    if any(table is not first for table in suspects):
        yield from ("", "For any table's details, scan it by name. --html FILE shows them all.")
    yield from (f"Wrote {path}." for path in (result.html, result.jobs) if path)


def summary(result: ScanResult) -> str:
    counts = Counter(table.verdict for table in result.tables)
    tally = ", ".join(f"{counts[verdict]} {text}" for verdict, text in VERDICTS.items() if counts[verdict])
    return f"{counted(len(result.tables), 'table')}: {tally}."


def the_rest(result: ScanResult) -> dict[str, list[str]]:
    """The tables that have no findings of their own, under headings."""
    lineage, clean = Lineage(result.tables), [table for table in result.tables if table.verdict == "clean"]
    groups = {
        "Clean, but too high if they sum the duplicates that they read": [t for t in clean if lineage.inherited(t)],
        "Not built": [table for table in result.tables if table.verdict == "skipped"],
        "Clean": [table for table in clean if not lineage.inherited(table)],
    }
    return {title: [table.name for table in tables] for title, tables in groups.items() if tables}


def origins(result: ScanResult) -> list[TableScan]:
    """Where the duplicates that are beyond doubt enter, the costliest first."""
    by_name = {table.name: table for table in result.tables}
    return [by_name[name] for name in dict.fromkeys(t.origin for t in result.tables if t.has_repeats) if name]


def share(table: TableScan) -> str:
    if not table.duplicates or table.joined:  # a join's rows may have been summed since
        return f"{table.duplicates:,}" if table.duplicates else ""
    return f"{table.duplicates:,} ({percent(table.duplicates, table.rows)})"


def overstated(table: TableScan) -> str:
    if not table.overstated:
        return ""
    name, total = table.overstated
    return f"{name} by {report.overstatement(total)}" + (f" ({by})" if (by := report.excess(total)) else "")


def why(table: TableScan) -> str:
    if table.origin not in (None, table.name):
        return f"from {table.origin}"
    causes = (report.TITLES[finding.cause] for finding in table.findings if finding.cause != "blank_keys")
    return next(causes, "Its SQL could not be followed" if table.not_followed else "")
