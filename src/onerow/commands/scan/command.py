"""Say how many duplicates there are, why, what they cost, and how to fix them."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Unpack, cast

from onerow.backends.session import Session
from onerow.commands.scan.case import Arrival, Finding, Inflation, JoinFinding
from onerow.commands.scan.causes import findings_of, overlapping_versions
from onerow.commands.scan.examine import Examination
from onerow.commands.scan.fixes import Fixes
from onerow.commands.scan.inputs import check_summed_tables, reads_only_clean_tables
from onerow.commands.scan.jobs import JobsFile
from onerow.commands.scan.joins.verdict import with_joins
from onerow.commands.scan.question import Answer, overlap_question, question_of
from onerow.commands.scan.validity import overlaps_of
from onerow.core.errors import InputError
from onerow.core.locations import secrets_in, table_location
from onerow.core.options import Names, Place, SourceOptions, validated
from onerow.core.report_files import report_path
from onerow.core.results import Result
from onerow.io.many.find import ManyOptions, OneOrMany, find_tables
from onerow.io.many.members import Member
from onerow.io.sources import Source, open_source
from onerow.profiling.explanation import Explanation, names
from onerow.profiling.fields import Field
from onerow.profiling.traits import Trait
from onerow.rules.identity import IdentityOptions

if TYPE_CHECKING:
    from onerow.commands.scan.lineage import TableScan


class ScanOptions(SourceOptions, ManyOptions, total=False):
    """Scanning"""

    key: Annotated[Names, "COLS", "the columns that say what one row stands for (default: found from the data)"]
    order_by: Annotated[Names, "COLS", "the columns that say which row is newest (default: found from the data)"]
    batch_col: Annotated[str, "COL", "the column that tells batches apart, or :file (default: found from the data)"]
    html: Annotated[Place, "FILE", "also write a report with charts, as one offline file"]
    no_samples: Annotated[bool, "", "leave the sample rows out of that report"]
    jobs: Annotated[Place, "FILE", "also write an onerow.toml that checks each table whose key is sure"]
    overwrite: Annotated[bool, "", "let --jobs replace an existing file"]


@dataclass(kw_only=True)
class ScanResult(Result):
    verdict: str  # duplicates, unsure or clean; for one of many tables, also failed or skipped
    rows: int = 0
    key: list[str] = field(default_factory=list)
    basis: str | None = None  # who vouches for the key; None if it was found from the rows
    order_by: list[str] = field(default_factory=list)
    duplicates: int = 0  # the rows that the fix removes, or that may be duplicates if the verdict is unsure
    arrived: Arrival | None = None
    inflation: dict[str, Inflation] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    fix: str | None = None  # one command for all the findings
    prevention: str | None = None
    question: str | None = None  # if the verdict is unsure
    answers: list[Answer] = field(default_factory=list)
    batch_col: str | None = None
    joins: int = 0  # how many were followed
    not_followed: str | None = None  # why the SQL could not be followed
    source: str
    html: str | None = None
    jobs: str | None = None
    tables: "list[TableScan]" = field(default_factory=list)  # if the source names many; the worst first

    @property
    def joined(self) -> set[tuple[str, ...]]:
        """For each join that repeats rows, the relation in lower case, and the columns."""
        return {(found.relation.lower(), *found.on) for found in self.findings if isinstance(found, JoinFinding)}


def scan(source: OneOrMany, /, **options: Unpack[ScanOptions]) -> ScanResult:
    """Explain a table's duplicates: how many, why, what they cost, and the command that fixes them.

    Given a database, a pattern or a dbt project, rank its tables, and say where their duplicates enter.

    Example:
        onerow scan ads.csv --html report.html
        onerow scan wh.duckdb --jobs onerow.toml
    """
    options = validated(options, ScanOptions)
    page = report_path(options, "html", ".html", ".htm")
    with Session(options) as session:
        jobs = JobsFile(options) if "jobs" in options else None
        tables = find_tables(source, session, options)
        location = table_location(source, connected="connection" in options)
        if jobs and not (tables or location):
            raise InputError("--jobs checks tables. For files, write a job with the `onerow check` options yourself.")
        if tables and not tables.is_one:
            from onerow.commands.scan.many import scan_tables

            result: ScanResult = scan_tables(tables, session, page, jobs)
        else:
            member = tables.members[0] if tables else None
            result, examined = scan_source(member.open(session) if member else open_source(source, session), member)
            check_summed_tables(result, examined.source, member.sql if member else None)
            if jobs and (location := member.location if member else location):
                jobs.add(result, examined, location, location.table_name)
            if page:
                from onerow.commands.scan import html

                html.write_page(page, result, html.table_part(result, examined.case), session)
        if result.verdict != "clean" and location and secrets_in(str(source)):
            session.warn("The commands leave the password out. Give it in the environment, as in PGPASSWORD.")
        result.html, result.jobs = str(page) if page else None, jobs.write(session) if jobs else None
        return result


def scan_source(source: Source, member: Member | None) -> tuple[ScanResult, Examination]:
    session = source.session
    examined = Examination(source, cast(IdentityOptions, session.options), charts="html" in session.options)
    sql = member.sql if member else None
    result = with_joins(_result(examined), source, sql)
    if result.verdict == "duplicates" and not (result.joined or result.basis) and reads_only_clean_tables(source, sql):
        examined.verdict = "unsure"
        result = replace(_result(examined), joins=result.joins, not_followed=result.not_followed)
        session.warn("The tables that it reads are clean, so its rows may only lack the column that tells them apart.")
    if not result.findings and "key" not in session.options:
        for address in _repeating_addresses(examined.case.explanation):
            session.warn(f"{address.name} repeats. If it should not, scan again with that as --key.")
    if not result.rows:
        session.warn(f"{source.label} has no rows.")
    if member and member.lacks_sql and source.table and source.table.stored.kind == "table":
        result.not_followed = "dbt has not compiled this model; run `dbt compile`"
        result.verdict = "unsure" if result.verdict == "clean" else result.verdict
    if member and member.kind in ("seed", "model") and result.fix and not result.joined:
        session.warn(f"dbt builds this {member.kind}, and will bring the duplicates back until its input is fixed.")
    result.warnings = session.warnings
    return result, examined


def _result(examined: Examination) -> ScanResult:
    case, fixes, verdict = examined.case, Fixes(examined.case), examined.verdict
    findings, (question, answers) = findings_of(case), question_of(examined) if verdict == "unsure" else (None, [])
    if verdict == "clean" and (overlaps := overlaps_of(case.explanation)):
        verdict, (question, answers) = "unsure", overlap_question(case, overlaps)
        findings.insert(0, overlapping_versions(overlaps))
    fix = fixes.fix() if verdict == "duplicates" else None
    for finding in (finding for finding in findings if finding.cause != "blank_keys"):
        are_real = finding.cause == "possible_line_items"
        finding.fix, finding.weak = fixes.numbering() if are_real else fix, not (fix or are_real)
        finding.prevention = None if finding.weak else fixes.prevention(finding.cause)
    return ScanResult(
        verdict=verdict,
        rows=case.tally.rows(),
        key=names(examined.reading.key),
        basis=examined.reading.basis or None,
        order_by=case.options.get("order_by", []),
        duplicates=case.duplicates,
        arrived=case.arrival,
        inflation=case.inflation,
        findings=findings,
        fix=fix,
        prevention=next((finding.prevention for finding in findings if finding.prevention), None),
        question=question,
        answers=answers,
        batch_col=case.explanation.batch.name if case.explanation.batch else None,
        source=examined.source.label,
    )


def _repeating_addresses(explanation: Explanation) -> list[Field]:
    """Email columns that repeat, though seldom, under a key that is only a counter and so may hide duplicates."""
    if [part.trait for part in explanation.key] != [Trait.SERIAL]:
        return []
    addresses = (column for column in explanation.contents if column.is_address)
    filled = {column: column.loose_codes[~column.blank] for column in addresses}
    return [column for column, codes in filled.items() if len(codes) / 2 <= len(set(codes)) < len(codes)]
