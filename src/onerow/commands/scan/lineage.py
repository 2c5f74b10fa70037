"""Traces each table's duplicates upstream, to where they enter."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from onerow.commands.scan.case import Inflation
from onerow.commands.scan.command import ScanResult
from onerow.core.errors import listed


@dataclass(kw_only=True)
class TableScan(ScanResult):
    name: str
    kind: str = ""  # table or view; in a dbt project source, seed, snapshot or model
    table: str = ""  # its bare name in the database
    parents: list[str] = field(default_factory=list)
    origin: str | None = None  # the most upstream table in which its duplicates appear
    error: str | None = None  # why it failed or was skipped

    @property
    def has_repeats(self) -> bool:
        """Whether there is no doubt of them. If a declared key repeats, only the fix can be unsure."""
        return self.verdict == "duplicates" or (self.verdict == "unsure" and bool(self.basis and self.duplicates))

    @property
    def overstated(self) -> tuple[str, Inflation] | None:
        """The first measure that is wrong. Amounts of money come before counts."""
        return next((pair for pair in self.inflation.items() if pair[1].stored != pair[1].deduplicated), None)


class Lineage:
    def __init__(self, tables: Sequence[TableScan]) -> None:
        self.tables = {table.name: table for table in tables}
        self._children: dict[str, list[TableScan]] = defaultdict(list)
        for table in tables:
            for parent in table.parents:
                self._children[parent].append(table)
        self.linked = {table.name for table in tables if self.parents(table) or self.children(table)}

    def parents(self, table: TableScan) -> list[TableScan]:
        return [self.tables[name] for name in table.parents if name in self.tables]

    def children(self, table: TableScan) -> list[TableScan]:
        return self._children[table.name]

    def downstream(self, table: TableScan) -> list[TableScan]:
        return _reached(table, self.children)

    def joined_by(self, table: TableScan) -> list[TableScan]:
        """The tables that repeat on the columns of its joins."""
        relations = {relation for relation, *_ in table.joined}
        return [other for other in _reached(table, self.parents) if other.table.lower() in relations]

    def inherited(self, table: TableScan) -> list[str]:
        """The origins of what a table reads, if it repeats no row itself. It may have summed those duplicates."""
        origins = (parent.origin for parent in self.parents(table) if parent.has_repeats and not table.origin)
        return [*filter(None, dict.fromkeys(origins))]

    def trace(self) -> None:
        """Set each origin, from the top down."""
        upstream = {name: _reached(table, self.parents) for name, table in self.tables.items()}
        for table in sorted(self.tables.values(), key=lambda table: len(upstream[table.name])):
            if table.has_repeats or table.duplicates:
                carriers = self._joined_to(table, upstream[table.name]) if table.joined else self._copied_from(table)
                likeliest = max(carriers, key=lambda other: other.duplicates == table.duplicates, default=None)
                table.origin = likeliest.origin if likeliest else table.name
            elif origins := self.inherited(table):
                table.warnings.append(f"It reads the duplicates of {listed(origins)}. If it sums them, it is too high.")

    def _copied_from(self, table: TableScan) -> list[TableScan]:
        """A parent whose repeats are in doubt counts if they look like the child's."""
        return [
            parent
            for parent in self.parents(table)
            if parent.origin
            and (parent.has_repeats or parent.duplicates == table.duplicates or parent.key == table.key)
        ]

    def _joined_to(self, table: TableScan, upstream: list[TableScan]) -> list[TableScan]:
        """A join is at fault itself, unless it is a parent's join, or what it joins has duplicates."""
        relations = {relation for relation, *_ in table.joined}
        return [
            other
            for other in upstream
            if other.has_repeats
            and other.origin
            and (
                other.joined & table.joined
                or relations & {other.table.lower(), self.tables[other.origin].table.lower()}
            )
        ]


def _reached(start: TableScan, step: Callable[[TableScan], list[TableScan]]) -> list[TableScan]:
    """The nearest first."""
    reached, seen = [start], {start.name}
    for table in reached:
        new = [other for other in step(table) if other.name not in seen]
        reached += new
        seen.update(other.name for other in new)
    return reached[1:]
