"""Checks each of many tables by its own key."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from onerow.backends.session import Session
from onerow.commands.check.command import CheckResult, check_source
from onerow.core.errors import OnerowError, counted, listed
from onerow.core.options import Names
from onerow.core.terminal import report_lines
from onerow.io.keys import keys_of
from onerow.io.many.members import NOT_BUILT, Member, TableSet
from onerow.sqlgen.trees import Expr, sql

NO_KEY = "no declared or remembered key"
_STATUSES = {"failed": "failed", "error": "could not be read", "skipped": "skipped", "passed": "passed"}


@dataclass(kw_only=True)
class TableCheck(CheckResult):
    name: str
    status: Literal["passed", "failed", "skipped", "error"]
    reason: str | None = None  # why it was skipped, or the error


@dataclass(kw_only=True)
class ManyChecks(CheckResult):
    error_codes: list[int] = field(default_factory=list, repr=False)

    @property
    def exit_code(self) -> int:
        """A gate that checked nothing has not passed."""
        has_checked = any(table.status != "skipped" for table in self.tables)
        return max([0 if self.passed else 1 if has_checked else 2, *self.error_codes])

    def lines(self) -> Iterator[str]:
        counts = Counter[str](table.status for table in self.tables)
        tally = ", ".join(f"{counts[status]} {text}" for status, text in _STATUSES.items() if counts[status])
        yield f"{self.source}: {'passed' if self.passed else 'failed'}. {counted(len(self.tables), 'table')}: {tally}."
        for table in self.tables:
            if table.status == "error":
                yield f"{table.name}: could not be read. {table.reason}"
            elif table.status == "failed" or table.duplicates or table.warnings:
                yield from report_lines(table)
        for reason in (NO_KEY, NOT_BUILT):
            if names := [table.name for table in self.tables if table.reason == reason]:
                yield f"Skipped, {reason}: {listed(names, 30)}."
        if any(table.reason == NO_KEY for table in self.tables):
            yield "`onerow scan --jobs onerow.toml` finds keys from the rows, and writes a check for each."


def check_tables(tables: TableSet, session: Session, key: Names | None) -> ManyChecks:
    tables.require_affordable(session, lambda member: _reads(member, session, key))
    checks, error_codes = [], []
    for member, outcome in tables.each(session, _check):
        if isinstance(outcome, CheckResult):
            checks.append(TableCheck(**vars(outcome), name=member.name, status="passed" if outcome else "failed"))
            continue
        status: Literal["error", "skipped"] = "error" if isinstance(outcome, OnerowError) else "skipped"
        error_codes += [outcome.exit_code] if isinstance(outcome, OnerowError) else []
        label, reason = member.location.label, str(outcome or NOT_BUILT)
        checks.append(TableCheck(passed=False, source=label, name=member.name, status=status, reason=reason))
    checks.sort(key=lambda table: (list(_STATUSES).index(table.status), -table.duplicates))
    rows, duplicates = sum(table.rows for table in checks), sum(table.duplicates for table in checks)
    return ManyChecks(
        rows=rows,
        duplicates=duplicates,
        repeated_keys=sum(table.repeated_keys for table in checks),
        passed={table.status for table in checks} - {"skipped"} == {"passed"},
        blank_keys=sum(table.blank_keys for table in checks),
        rate=duplicates / (rows or 1),
        max_rate=max(table.max_rate for table in checks),
        source=tables.label,
        tables=checks,
        error_codes=error_codes,
        warnings=session.warnings,
    )


def _check(member: Member, session: Session) -> CheckResult | str:
    source = member.open(session)
    return check_source(source) if source.keys or "key" in session.options else NO_KEY


def _reads(member: Member, session: Session, given: Names | None) -> list[Expr]:
    """Each key's columns: once to count, and once more for the samples or to choose among the keys."""
    table = member.table(session)
    keys = [given] if given else [key.columns for key in keys_of(table, member.keys)]
    parts = ([part.ref for part in table.schema.pick(key, "--key")] for key in keys)
    return 2 * [sql("SELECT $key FROM $table AS r", key=key, table=table.name) for key in parts]
