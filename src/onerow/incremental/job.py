"""What every load mode works with."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from onerow.backends.plan import Plan
from onerow.core.errors import InputError, counted
from onerow.core.options import share
from onerow.incremental.settings import Settings
from onerow.incremental.staging import Batch
from onerow.ranking import evidence
from onerow.ranking.groups import DuplicateGroups
from onerow.rules import edits
from onerow.rules.classify import Rule
from onerow.rules.identity import Identity, Order
from onerow.sqlgen.changes import Insert
from onerow.sqlgen.trees import Expr, all_of, cast, column, qualified, sql

GUARDED_ROWS = 100


@dataclass
class Counts:
    inserted: int = 0
    updated: int = 0
    unchanged: int = 0
    stale: int = 0
    repeated: int = 0
    deleted: int = 0
    replaced: int = 0  # stored rows that made way for the batch
    ties: int = 0
    blank_keys: int = 0

    @property
    def rows_in(self) -> int:
        return self.inserted + self.updated + self.unchanged + self.stale + self.repeated + self.deleted


@dataclass(frozen=True)
class Job:
    plan: Plan
    batch: Batch
    settings: Settings

    @cached_property
    def identity(self) -> Identity:
        source = self.batch.source
        return Identity.of(
            source, self.settings.options | {"ignore": self.settings.present_in(source.schema, "ignore")}
        )

    @cached_property
    def order(self) -> Order:
        return Order.of(self.batch.source, self.settings.options)

    @cached_property
    def values(self) -> dict[str, Expr]:
        """Each column that a load writes, over a row of the batch."""
        options, schema, dialect = self.settings.options, self.batch.schema, self.plan.engine.dialect
        values: dict[str, Expr] = {col.name: col.ref for col in self.batch.columns}
        if "stamp" in options:
            stamp = schema.find(options["stamp"], "--stamp")
            values[stamp.name] = cast(self.plan.started.isoformat(" "), stamp.native)
        if "fingerprint" in options:
            from onerow.rules.fingerprint.encoding import fingerprint_of

            compared = [col for col in self.identity.compared if col.name in values]
            values[schema.find(options["fingerprint"], "--fingerprint").name] = fingerprint_of(compared, dialect)
        return values

    @cached_property
    def row_ids(self) -> dict[str, Expr]:
        """Names under which to hold the ids of stored rows, which find those rows again most quickly.

        There are none if a change of type may rewrite the table and so renumber it.
        """
        is_steady = self.plan.target.exists and not self.batch.retyped
        return edits.row_ids(self.plan.engine.dialect, self.batch.schema) if is_steady else {}

    @property
    def is_row(self) -> Expr | None:
        """Whether `t` is the stored row whose ids `b` holds."""
        pairs = [(qualified(value, "t"), column(name, "b")) for name, value in self.row_ids.items()]
        return all_of(sql("$id = $held", id=id, held=held) for id, held in pairs) if pairs else None

    def narrowed(self, is_row: Expr, rows: Expr) -> Expr:
        """`is_row`, with whatever helps the engine to find the stored rows whose ids are among `rows`."""
        held = [*map(column, self.row_ids)]
        return all_of([is_row, self.plan.engine.dialect.row_id_among(held, rows) if held else None])

    def duplicate_groups(self, partial: Sequence[str] = ()) -> DuplicateGroups:
        """The batch's rows among themselves, unless ties stop the load."""
        source, rule = self.batch.source, Rule(self.identity, self.order)
        duplicates = DuplicateGroups(source, rule, source.rows(), self.plan.materialize, partial=partial)
        if duplicates.ties and self.order.forbids_ties(by_position=source.ordered):
            raise evidence.tie_error(source, rule, duplicates.ties)
        return duplicates

    def insert(self, rows: Expr) -> None:
        order = self.plan.engine.dialect.insertion_order(self.batch.layout)
        query = sql(
            "SELECT $values FROM $rows AS n ORDER BY $order", values=list(self.values.values()), rows=rows, order=order
        )
        self.plan.changes.rows.append(Insert(self.plan.target.name, list(self.values), query))


def guard_shrinking(place: str, before: int, after: int, max_shrink: str | float | None) -> None:
    """Refuse what a half-landed export looks like."""
    allowed = share("25%" if max_shrink is None else max_shrink, "--max-shrink")
    if allowed == 1:
        return
    way_out = "Check that the export is complete; if it is, pass --max-shrink 100%."
    if not after:
        raise InputError(f"{place}: there are no rows, which is how a failed export looks. {way_out}")
    if before >= GUARDED_ROWS and before - after > allowed * before:
        raise InputError(
            f"{place}: {counted(after, 'row')} would take the place of {before:,}, which is {1 - after / before:.0%} "
            f"fewer and over the limit of {allowed * 100:g}%. {way_out}"
        )
