"""What tells one batch of rows from another, and which came later."""

from dataclasses import dataclass

from onerow.core.errors import InputError
from onerow.rules.identity import ALL_FILES, EACH_FILE, TEXTUAL, sort_values
from onerow.rules.source import SourceFacts
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import POSITION, Expr, column, sql


@dataclass(frozen=True)
class Batches:
    name: str
    parts: tuple[Expr, ...]  # equal for the rows of one batch; none if there is only one
    recency: tuple[Expr, ...]  # sorts the batches, earliest first
    dated: bool = True  # False where `recency` is only a fixed order over random ids

    @classmethod
    def of(cls, source: SourceFacts, batch_col: str) -> "Batches":
        if batch_col == ALL_FILES:
            return cls(batch_col, (), ())
        if batch_col == EACH_FILE:
            file = tuple(sort_values(source, EACH_FILE))
            return cls(batch_col, file, file)
        batch = source.schema.find(batch_col, "--batch-col")
        part = source.dialect.comparable(batch.ref, batch)
        if not source.formats.holds_random_ids(batch):
            return cls(batch.name, (part,), (*source.formats.sort_values(batch, "--batch-col"), part))
        if not source.ordered:
            return cls(batch.name, (part,), (part,), dated=False)
        arrival = sql("max($position) OVER (PARTITION BY $part)", position=column(POSITION), part=[part])
        return cls(batch.name, (part,), (arrival,))

    def require_dated(self, place: str) -> None:
        if not self.dated:
            raise InputError(
                f"{place}: {self.name} holds random ids, so it does not say which batch is newest. "
                "Add --order-by with a column that does, such as the load time."
            )


def window_value(source: SourceFacts, window: Column) -> Expr:
    """The day that a time falls on (in UTC for an instant), or any other value as it is."""
    dialect = source.dialect
    if window.kind in TEXTUAL and (moment := source.formats.moment(window, "--window")):
        return sql("CAST($moment AS DATE)", moment=moment)
    if window.kind in (Kind.TIMESTAMP, Kind.INSTANT):
        moment = dialect.in_utc(window.ref) if window.kind is Kind.INSTANT else window.ref
        return sql("CAST($moment AS DATE)", moment=moment)
    return dialect.comparable(window.ref, window)
