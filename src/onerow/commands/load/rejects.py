"""load --rejects: takes the rows that do not fit out of the batch, so that the others load."""

import json
import os
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from onerow.backends.table import Table, open_table
from onerow.core.errors import InputError, counted, shown
from onerow.core.locations import redacted, table_location
from onerow.core.options import Place
from onerow.incremental.batch_load import BatchLoad
from onerow.incremental.erased_keys import ErasedKeys
from onerow.incremental.rejects import Rejected, earlier_rejects, write_rejects
from onerow.io.destinations.base import open_destination
from onerow.io.sources import Source
from onerow.io.types.errors import MisfitError, Misfits
from onerow.rules.relations import select, where
from onerow.sqlgen.trees import FILE, POSITION, Expr, alias, column, sql, union_all

Done = TypeVar("Done")


class Rejects:
    """With no `place`, a row that does not fit stops the load."""

    def __init__(self, place: Place | None) -> None:
        self.place = place
        self.label = None if place is None else redacted(os.fspath(place))
        self.rows: list[Rejected] = []

    def fitting(self, source: Source, work: Callable[[Source], Done]) -> Done:
        """Do work that checks values. Each time a check fails, all the rows that fail it leave the source."""
        if self.place is not None and not source.ordered:
            source.freeze()
        while True:
            warnings = [*source.session.warnings]
            try:
                return work(source)
            except MisfitError as error:
                if self.place is None or error.misfits is None:
                    raise
                before, without = len(self.rows), self._without_positions if source.ordered else self._without
                source = without(source, error.misfits)
                if len(self.rows) == before:
                    raise
                source.formats.known.clear()
                source.session.warnings[:] = warnings

    def _without_positions(self, source: Source, misfits: Misfits) -> Source:
        """The misfits may be on the target's engine by now, where only their positions still match the source."""
        import pyarrow as pa

        found = select([column(POSITION), misfits.column.ref], misfits.source.rows(), misfits.condition)
        if not (values := dict(misfits.source.engine.fetch(found))):
            return source
        positions = source.engine.stage(pa.table({POSITION: [*values]}).to_reader())
        is_misfit = sql("$at IN (SELECT $at FROM $positions AS p)", at=column(POSITION), positions=positions)
        places = [column(POSITION), column(FILE) if source.files else sql("0")]
        rows = sorted(source.engine.fetch(select([*places, *_texts(source)], source.rows(), is_misfit)))
        lines = _lines(source, [row[:2] for row in rows])
        for position, file, *cells in rows:
            label = source.files.files[file].label if source.files else source.label
            self._add(source, label, lines[position], misfits.reason(values[position]), cells)
        return source.filtered(sql("NOT $is_misfit", is_misfit=is_misfit))

    def _without(self, source: Source, misfits: Misfits) -> Source:
        """A table's rows have no positions, so they are numbered as they are set aside."""
        if misfits.source is not source:
            return source
        found = select([*_texts(source), misfits.column.ref], source.rows(), misfits.condition)
        for *cells, value in sorted(source.engine.fetch(found), key=repr):
            self._add(source, source.label, len(self.rows) + 1, misfits.reason(value), cells)
        fits = sql("CASE WHEN $misfit THEN FALSE ELSE TRUE END", misfit=misfits.condition)
        rest = source.part(where(source.rows(), fits))
        rest.table = source.table
        return rest

    def _add(self, source: Source, label: str, line: int, reason: str, cells: list[str | None]) -> None:
        text = json.dumps(dict(zip(source.schema.names, cells, strict=True)), ensure_ascii=False)
        self.rows.append(Rejected(label, line, reason, text))

    def suppress(self, erased: ErasedKeys) -> int:
        """Drop the rows of erased keys, which must not be written anywhere. Returns how many those are."""
        found = erased.among([json.loads(row.text) for row in self.rows])
        self.rows = [row for index, row in enumerate(self.rows) if index not in found]
        return len(found)

    def require_usable(self, source: Source, target: Table) -> None:
        if self.place is None:
            return
        destination = open_destination(self.place, source, {"overwrite": True})  # which refuses a part of the source
        location = table_location(self.place, connected="connection" in source.session.options)
        if location and target.is_same(open_table(location, source.session, write=False)):
            raise InputError(f"{destination.label}: this is the target. Name another --rejects.")
        earlier_rejects(self.place, source.session, "row")

    def write(self, target: Table) -> None:
        """Before the load commits, so that no crash can leave a row in neither place."""
        if self.place is not None and self.rows:
            write_rejects(self.rows, self.place, target.session, "row")


def refuse_lost_rows(load: BatchLoad, replaced: Expr, inserted: Expr) -> None:
    """A rejected row may be the new version of a stored one, which replacing would then delete for good."""
    if not load.rejected or load.max_shrink == 1:
        return
    compared = load.batch.key or [col for col in load.identity.compared if col.name in load.values]
    values = {f"c{at}": load.engine.dialect.comparable(col.ref, col) for at, col in enumerate(compared)}
    labelled = [alias(value, name) for name, value in values.items()]
    sides = [select([*labelled, alias(step, "step")], rows) for step, rows in ((1, replaced), (-1, inserted))]
    template = "SELECT 1 FROM $sides AS s GROUP BY $names HAVING sum(step) > 0 LIMIT 1"
    if load.engine.fetch(sql(template, sides=union_all(sides), names=[*map(column, values)])):
        first = load.rejected[0]
        raise InputError(
            f"{load.source.label}: {counted(len(load.rejected), 'row')} would be rejected ({first.file}, line "
            f"{first.line}: {shown(first.reason, 200)}), and the load would delete stored rows that the rest of the "
            "batch lacks. Correct the rows, or pass --max-shrink 100% to delete the stored ones anyway."
        )


def _texts(source: Source) -> list[Expr]:
    return [source.dialect.text(col.ref) for col in source.schema]


def _lines(source: Source, rows: list[tuple[int, ...]]) -> dict[int, int]:
    """The line of each position, given with its file."""
    if not source.files:
        return {position: position + 1 for position, _ in rows}
    query = sql(
        "SELECT $file, min($at) FROM $rows AS r GROUP BY 1",
        file=column(FILE),
        at=column(POSITION),
        rows=source.relation,
    )
    starts, by_file = dict(source.engine.fetch(query)), defaultdict(list)
    for position, file in rows:
        by_file[file].append(position - starts[file])
    return {
        starts[file] + row: line for file in by_file for row, line in source.files.lines(file, by_file[file]).items()
    }
