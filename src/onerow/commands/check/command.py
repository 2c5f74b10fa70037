"""The pipeline gate: does any key or row repeat?"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Unpack

from onerow.backends.session import Session
from onerow.core.errors import counted, listed
from onerow.core.options import BatchOptions, KeyOptions, SourceOptions, share, validated
from onerow.core.results import Group, Result
from onerow.core.terminal import blank_key_lines, group_lines, percent
from onerow.io.sources import Source, open_source
from onerow.ranking import evidence
from onerow.ranking.groups import DuplicateGroups
from onerow.rules import repeats
from onerow.rules.classify import Rule
from onerow.sqlgen.trees import Expr, sql


class CheckOptions(KeyOptions, BatchOptions, SourceOptions, total=False):
    """Checking"""

    max_rate: Annotated[str | float, "RATE", "pass if at most this share of the rows are duplicates, as in 0.1%"]


@dataclass(kw_only=True)
class CheckResult(Result):
    passed: bool
    rows: int
    duplicates: int  # rows beyond the first of each identity
    repeated_keys: int
    rate: float
    max_rate: float
    blank_keys: int
    key: list[str]
    samples: list[Group]
    source: str

    @property
    def exit_code(self) -> int:
        return 0 if self.passed else 1

    def lines(self) -> Iterator[str]:
        by = f" by {listed(self.key)}" if self.key else ""
        if not self.duplicates:
            yield f"{self.source}: passed. No duplicates{by} in {counted(self.rows, 'row')}."
        else:
            allowed = f"; {self.max_rate * 100:g}% is allowed" if self.max_rate else ""
            yield (
                f"{self.source}: {'passed' if self.passed else 'failed'}. {counted(self.duplicates, 'duplicate')}"
                f"{by} in {counted(self.rows, 'row')} ({percent(self.duplicates, self.rows)}{allowed})."
            )
            noun = "key" if self.key else "row"
            yield f"{counted(self.repeated_keys, f'{noun} repeats', f'{noun}s repeat')}, most of all:"
            yield from group_lines(self.samples)
        yield from blank_key_lines(self.blank_keys)


def check(source: object, /, **options: Unpack[CheckOptions]) -> CheckResult:
    """Fail, with counts and sample keys, if any key or row repeats.

    Example:
        onerow check orders.csv --key order_id --max-rate 0.1%
    """
    options = validated(options, CheckOptions)
    max_rate = share(options.get("max_rate", 0), "--max-rate")
    with Session(options) as session:
        opened = open_source(source, session, stream=True, keeps_index=True)
        if "batch_col" in options or not options.get("key"):
            opened.materialize()
        rule = Rule.of(opened, options)
        session.step("Counting")
        # A server may grant no temporary table, and may charge for each scan.
        count = _count_candidates if session.embeds(opened.engine) and not opened.may_change else _count_in_one_query
        sizes, (rows, duplicates, repeated_keys, blank_keys) = count(opened, rule)
        rate = duplicates / rows if rows else 0.0
        return CheckResult(
            passed=round(rate, 12) <= round(max_rate, 12),
            rows=rows,
            duplicates=duplicates,
            repeated_keys=repeated_keys,
            rate=rate,
            max_rate=max_rate,
            blank_keys=blank_keys,
            key=[part.name for part in rule.identity.key],
            samples=evidence.largest_groups(opened, rule, sizes) if duplicates else [],
            source=opened.label,
            warnings=session.warnings,
        )


def _count_in_one_query(source: Source, rule: Rule) -> tuple[Expr, list[int]]:
    """The groups' sizes, and the totals. These come from one query, so they agree even if the table is changing."""
    for blanks in (False, True):  # only rows with a blank key need their other columns read
        sizes = repeats.group_sizes(source.rows(numbered=False), rule, blanks=blanks)
        totals = [*map(int, source.engine.one(repeats.totals(sizes, sql("coalesce(sum(blanks), 0)"))))]
        if not totals[-1]:
            break
        if rule.identity.blank_keys == "error":
            evidence.count_blank_keys(source, rule.identity)
    return sizes, totals


def _count_candidates(source: Source, rule: Rule) -> tuple[Expr, list[int]]:
    """The same, grouping only the rows whose key's hash repeats."""
    engine = source.engine
    groups = DuplicateGroups(source, rule, source.streamed(lambda: _narrow_rows(source, rule)), engine.materialize)
    sizes = repeats.group_sizes(groups.candidates, rule, blanks=groups.stats.blank_keys > 0)
    sizes = engine.materialize(sql("SELECT * FROM $sizes AS s WHERE extra > 0", sizes=sizes))
    _, duplicates, repeated_keys = map(int, engine.one(repeats.totals(sizes)))
    return sizes, [groups.stats.rows, duplicates, repeated_keys, groups.stats.blank_keys]


def _narrow_rows(source: Source, rule: Rule) -> Expr:
    """Of large text files only the key is copied, unless some key is blank."""
    if source.unchecked_text:
        key = [part.ref for part in rule.identity.key]
        rows = source.engine.materialize(sql("SELECT $key FROM $rows AS r", key=key, rows=source.rows(numbered=False)))
        blank = sql("SELECT 1 FROM $rows AS r WHERE $blank", rows=rows, blank=rule.identity.is_blank())
        if not source.engine.count(blank):
            return rows
    source.materialize()
    return source.rows(numbered=False)
