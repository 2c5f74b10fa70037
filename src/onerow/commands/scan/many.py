"""Scans many tables on one connection, and ranks them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sqlglot import exp

from onerow.backends.session import Session
from onerow.commands.scan import many_report
from onerow.commands.scan.command import ScanResult, scan_source
from onerow.commands.scan.jobs import JobsFile
from onerow.commands.scan.joins.catalog import relations_read
from onerow.commands.scan.lineage import Lineage, TableScan
from onerow.io.many.members import NOT_BUILT, Member, TableSet
from onerow.profiling.infer import PASSES
from onerow.sqlgen.trees import Expr, sql


@dataclass(kw_only=True)
class ManyScans(ScanResult):
    @property
    def exit_code(self) -> int:
        return 2 if all(table.error for table in self.tables) else 0

    def lines(self) -> Iterator[str]:
        return many_report.lines(self)


def scan_tables(tables: TableSet, session: Session, page: Path | None, jobs: JobsFile | None) -> ManyScans:
    parts: dict[str, str] = {}  # of the page, rendered at once so that no table's sample is kept
    names: dict[exp.Table, str] = {}
    reads: dict[str, list[exp.Table]] = {}
    if page:
        from onerow.commands.scan import html

    def scan_member(member: Member, session: Session) -> TableScan:
        source = member.open(session)
        result, examined = scan_source(source, member)
        table = source.table
        assert table is not None
        names[table.name], reads[member.name] = member.name, [] if member.kind else relations_read(table)
        if page:
            parts[member.name] = html.table_part(result, examined.case, anchor=f"t{len(parts)}-")
        if jobs:
            jobs.add(result, examined, member.location, member.name)
        return TableScan(**vars(result), name=member.name, kind=str(table.stored.kind), table=table.name.name)

    tables.require_affordable(session, lambda member: _reads(member, session))
    scans = []
    for member, outcome in tables.each(session, scan_member):
        if not isinstance(outcome, TableScan):
            verdict, error = "failed" if outcome else "skipped", str(outcome or NOT_BUILT)
            outcome = TableScan(verdict=verdict, source=member.location.label, name=member.name, error=error)
        outcome.kind, outcome.parents = member.kind or outcome.kind, list(member.parents)
        scans.append(outcome)
    for scan in scans:
        scan.parents += [names[table] for table in reads.get(scan.name, ()) if table in names]
    Lineage(scans).trace()
    result = ManyScans(
        verdict=_verdict(scans),
        rows=sum(scan.rows for scan in scans),
        duplicates=sum(scan.duplicates for scan in scans if scan.verdict == "duplicates"),
        source=tables.label,
        tables=sorted(scans, key=_severity),
        warnings=session.warnings,
    )
    if page:
        html.write_page(page, result, html.index_part(result, parts, session), session)
    return result


def _reads(member: Member, session: Session) -> list[Expr]:
    """A model's joins read its parents too."""
    whole = sql("SELECT * FROM $table AS r", table=member.table(session).name)
    return PASSES * [whole] + ([exp.var(member.sql)] if member.sql else [])


def _verdict(scans: list[TableScan]) -> str:
    """Clean only if every table was read and is."""
    verdicts = {scan.verdict for scan in scans}
    return "duplicates" if "duplicates" in verdicts else "clean" if verdicts == {"clean"} else "unsure"


def _severity(scan: TableScan) -> tuple[object, ...]:
    """Of two that are as bad, the origin comes first."""
    group = 0 if scan.has_repeats else list(many_report.VERDICTS).index(scan.verdict)
    amount = abs(scan.overstated[1].stored - scan.overstated[1].deduplicated) if scan.overstated else 0
    return group, -amount, -scan.duplicates, scan.origin != scan.name, scan.name
