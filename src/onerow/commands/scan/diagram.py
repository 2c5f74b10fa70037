"""The geometry of a lineage diagram, which the page's template draws as SVG. Rows flow from left to right."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from graphlib import TopologicalSorter
from statistics import fmean

from onerow.commands.scan.lineage import Lineage, TableScan

WIDTH, HEIGHT = 216, 40
_ACROSS, _DOWN = WIDTH + 44, HEIGHT + 10
MOST_TABLES = 24  # in one diagram


@dataclass(frozen=True)
class Diagram:
    boxes: list[tuple[TableScan, int, int]]
    edges: list[tuple[str, bool]]  # a path, and whether duplicates flow along it
    width: int
    height: int
    left_out: int


def around(table: TableScan, lineage: Lineage) -> Diagram | None:
    """What a table reads, and what is built on it. If there is too much, the clean and the distant are left out."""
    near = [*lineage.parents(table), *lineage.children(table)][:1]  # so that something is linked
    related = sorted([*lineage.parents(table), *lineage.downstream(table)], key=lambda other: other.origin is None)
    return diagram({other.name: other for other in (table, *near, *related)}.values())


def diagram(tables: Iterable[TableScan]) -> Diagram | None:
    """None if nothing links the tables."""
    listed = list(tables)
    shown = {table.name: table for table in listed[:MOST_TABLES]}
    links = [(parent, name) for name, table in shown.items() for parent in table.parents if parent in shown]
    if not links:
        return None
    places = _places(links)
    boxes = [(shown[name], x, y) for name, (x, y) in places.items()]
    edges = []
    for parent, child in links:
        (left, top), (right, bottom) = places[parent], places[child]
        start, end, middle = top + HEIGHT // 2, bottom + HEIGHT // 2, left + (WIDTH + _ACROSS) // 2
        path = f"M{left + WIDTH} {start}C{middle} {start} {middle} {end} {left + _ACROSS} {end}H{right}"
        if right > left + _ACROSS:  # in the gap between two rows, where it crosses no box
            gap, turn = top + (HEIGHT + _DOWN) // 2 - (_DOWN if bottom < top else 0), right - _ACROSS + WIDTH
            path = f"M{left + WIDTH} {start}C{middle} {start} {middle} {gap} {left + _ACROSS} {gap}H{turn}"
            path += f"C{(turn + right) // 2} {gap} {(turn + right) // 2} {end} {right} {end}"
        edges.append((path, shown[parent].origin is not None and shown[parent].origin == shown[child].origin))
    width, height = max(x for _, x, _ in boxes) + WIDTH, max(y for *_, y in boxes) + _DOWN
    return Diagram(boxes, sorted(edges, key=lambda edge: edge[1]), width, height, len(listed) - len(shown))


def _places(links: list[tuple[str, str]]) -> dict[str, tuple[int, int]]:
    """Each table is one column after its last parent, and as near to the height of its parents as there is room."""
    parents: dict[str, list[str]] = defaultdict(list)
    for parent, child in links:
        parents[child].append(parent)
    depths: dict[str, int] = {}
    for name in TopologicalSorter(parents).static_order():
        depths[name] = max((depths[parent] + 1 for parent in parents[name]), default=0)
    rows: dict[str, int] = {}
    for depth in range(max(depths.values()) + 1):
        wanted = {name: fmean([rows[p] for p in parents[name]] or [0]) for name in depths if depths[name] == depth}
        row = -1
        for name in sorted(wanted, key=wanted.__getitem__):
            rows[name] = row = max(row + 1, int(wanted[name]))
    return {name: (depths[name] * _ACROSS, row * _DOWN) for name, row in rows.items()}
