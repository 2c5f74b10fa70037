"""The load of one staged batch into its target: what every mode of `load`, and `snapshot`, works with."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from onerow.backends.plan import Plan
from onerow.core.errors import InputError, counted
from onerow.core.options import share
from onerow.incremental.rejects import Rejected
from onerow.incremental.staging import Batch
from onerow.io.sources import Source
from onerow.ranking import evidence
from onerow.ranking.groups import DuplicateGroups
from onerow.rules import edits
from onerow.rules.classify import Rule
from onerow.rules.identity import Identity, Order
from onerow.rules.relations import all_equal
from onerow.rules.timeline import omitted
from onerow.sqlgen.schema import Schema
from onerow.sqlgen.trees import Expr, all_of, cast, column, qualified, sql

GUARDED_ROWS = 100  # fewer stored rows than this may shrink freely


@dataclass(kw_only=True)
class Counts:
    """Each input row is inserted, updated, unchanged, stale, repeated, deleted, suppressed or rejected."""

    rows_in: int = 0
    inserted: int = 0
    updated: int = 0
    unchanged: int = 0
    stale: int = 0
    repeated: int = 0
    deleted: int = 0
    suppressed: int = 0  # its key has been erased
    rejected: int = 0  # set aside by --rejects
    replaced: int = 0  # stored rows that replace or replace-window deleted
    ties: int = 0
    blank_keys: int = 0


class BatchLoad:
    def __init__(self, batch: Batch, *, rereads_files: bool = False, rejected: Sequence[Rejected] = ()) -> None:
        self.batch, self.source, self.settings = batch, batch.source, batch.settings
        self.plan, self.target, self.engine = batch.plan, batch.plan.target, batch.plan.engine
        self.rereads_files = rereads_files  # the batch has every loaded file that outranks one of its new files
        self.rejected = rejected

    @cached_property
    def identity(self) -> Identity:
        return self.settings.identity(self.source, self.batch.key)

    @property
    def batch_col(self) -> str | None:
        return self.settings.batch_column(self.source.schema)

    @cached_property
    def order(self) -> Order:
        return Order.of(self.source, self.settings.options)

    @cached_property
    def values(self) -> dict[str, Expr]:
        """Each column that a load writes, as an expression over a row of the batch."""
        options, schema, dialect = self.settings.options, self.batch.schema, self.engine.dialect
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
        """The engine's ids of stored rows, by the names they are carried under. They find a row again fastest.

        There are none if a change of type may rewrite the table and so renumber it.
        """
        are_stable = (
            self.target.exists and not self.batch.retyped and self.target.database.has_row_ids(self.target.name)
        )
        return edits.row_ids(self.engine.dialect, self.batch.schema) if are_stable else {}

    def is_row_of(self, changes: Expr, by_key: Expr) -> Expr:
        """Whether `t` is the stored row of `b`, one of the `changes`: by row id if there is one, else `by_key`."""
        if not self.row_ids:
            return by_key
        same = all_equal((qualified(value, "t"), column(name, "b")) for name, value in self.row_ids.items())
        return all_of([same, self.engine.dialect.row_id_among([*map(column, self.row_ids)], changes)])

    @cached_property
    def partial(self) -> list[str]:
        """The columns that only some of the batch's files have."""
        flags = {col.name for col in self.engine.describe(self.source.relation)}
        return [col.name for col in self.batch.columns if omitted(col.name) in flags]

    def duplicate_groups(self, partial: Sequence[str] = ()) -> DuplicateGroups:
        rule = Rule(self.identity, self.order)
        duplicates = DuplicateGroups(self.source, rule, self.batch.rows, self.plan.materialize, partial=partial)
        self.check_ties(rule, duplicates.ties, by_position=self.source.ordered)
        return duplicates

    def check_ties(self, rule: Rule, ties: int, *, by_position: bool) -> None:
        """Refuse ties where they are not allowed, and otherwise say how they were broken."""
        source = self.source
        evidence.refuse_ties(source, rule, ties, by_position=by_position)
        if ties:
            source.session.warn(evidence.tie_warning(source, rule, ties))

    @property
    def max_shrink(self) -> float:
        return share(self.settings.options.get("max_shrink", "25%"), "--max-shrink")

    def guard_shrinking(self, before: int, after: int, part: str = "") -> None:
        """Refuse a batch, or a `part` of one, that looks like a half-written export."""
        if self.max_shrink == 1:
            return
        after += self.batch.suppressed
        place = f"{self.source.label} {part}".rstrip()
        way_out = "Check that the export is complete; if it is, pass --max-shrink 100%."
        if not after:
            raise InputError(f"{place}: it has no rows, and an empty export is usually a failed one. {way_out}")
        if before >= GUARDED_ROWS and before - after > self.max_shrink * before:
            raise InputError(
                f"{place}: {counted(after, 'row')} would replace {before:,}, which is {1 - after / before:.0%} "
                f"fewer and over the limit of {self.max_shrink * 100:g}%. {way_out}"
            )


def empty_source(plan: Plan, label: str, without: Collection[str]) -> Source:
    """No rows, in the target's columns. It stands in for files that have not even a header, like the JSON `[]`."""
    target = plan.target
    schema = Schema(target.schema.without(filter(None, map(target.schema.get, without))), label)
    rows = sql("SELECT $columns FROM $table WHERE FALSE", columns=schema.refs, table=target.name)
    return Source(target.session, plan.engine, schema, rows)
