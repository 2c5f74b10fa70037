"""Keep duplicates out of a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Unpack

from onerow.backends.plan import planning
from onerow.core.errors import InputError, counted, listed
from onerow.core.options import KeyOptions, validated, writes
from onerow.core.results import Result
from onerow.incremental.undo.log import UndoLog
from onerow.incremental.undo.targets import TargetOptions, session_for, stored_table
from onerow.incremental.undo.unique_index import UniqueIndex
from onerow.io.sources import Source
from onerow.io.tables import table_source
from onerow.ranking import evidence
from onerow.rules import repeats
from onerow.rules.classify import Rule
from onerow.rules.identity import Identity, Order
from onerow.sqlgen.trees import sql


class EnforceOptions(KeyOptions, TargetOptions, total=False):
    pass


@dataclass(kw_only=True)
class EnforceResult(Result):
    target: str
    key: list[str]
    index: str
    created: bool  # False if the index was there already
    dry_run: bool

    def lines(self) -> Iterator[str]:
        state = "already has" if not self.created else "would get" if self.dry_run else "now has"
        yield f"{self.target} {state} the unique index {self.index} on {listed(self.key)}."
        if self.dry_run:
            yield "Nothing was written."


def enforce(target: object, /, **options: Unpack[EnforceOptions]) -> EnforceResult:
    """Add a unique index, so that no writer can add a duplicate.

    Example:
        onerow enforce wh.duckdb::customers --key email --normalize case,space
    """
    options = validated(options, EnforceOptions)
    if not options.get("key"):
        raise InputError("enforce needs --key, the columns that must not repeat. `onerow keys` suggests some.")
    with session_for(options) as session:
        table = stored_table(target, session, write=writes(options))
        if table is None:
            raise InputError("Only a table can enforce a key. For files and frames, run `onerow check`.")
        with planning(table, write=writes(options)) as plan:
            source = table_source(plan.target)
            identity = Identity.of(source, {**options})  # type: ignore[typeddict-item]
            index = UniqueIndex(plan.target, identity)
            if is_new := not index.exists:
                _require_no_repeats(source, identity)
                index.create(undo_log := UndoLog(plan))
                undo_log.record("enforce")
            return EnforceResult(
                target=table.label,
                key=[part.name for part in identity.key],
                index=index.name,
                created=is_new,
                dry_run=not writes(options),
                warnings=session.warnings,
                statements=plan.text() if options.get("sql") else [],
            )


def _require_no_repeats(source: Source, identity: Identity) -> None:
    rule, rows, merged = Rule(identity, Order.of(source, {})), source.rows(), identity.blank_keys == "merge"
    if evidence.count_blank_keys(source, identity) and not merged:
        rows = sql("SELECT * FROM $rows AS r WHERE NOT $blank", rows=rows, blank=identity.is_blank())
    if groups := evidence.largest_groups(source, rule, repeats.group_sizes(rows, rule, blanks=merged)):
        samples = (f"{evidence.key_text([*group.key.values()])} in {counted(group.rows, 'row')}" for group in groups)
        raise InputError(
            f"{source.label}: {listed(part.name for part in identity.key)} already repeats ({listed(samples)}). "
            "Clean and index it at once: `onerow dedupe` with the same options, and --in-place --enforce."
        )
