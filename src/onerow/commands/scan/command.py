"""Say how many duplicates there are, why, what they cost, and how to fix them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Unpack, cast

from onerow.backends.session import Session
from onerow.commands.scan.case import Arrival, Finding, Inflation
from onerow.commands.scan.causes import findings_of, overlapping_versions
from onerow.commands.scan.examine import Examination
from onerow.commands.scan.fixes import Fixes
from onerow.commands.scan.question import Answer, overlap_question, question_of
from onerow.commands.scan.validity import overlaps_of
from onerow.core.errors import InputError
from onerow.core.locations import secrets_in
from onerow.core.options import Names, Place, SourceOptions, validated
from onerow.core.results import Result
from onerow.io.sources import open_source
from onerow.profiling.explanation import Explanation, names
from onerow.profiling.fields import Field
from onerow.profiling.traits import Trait
from onerow.rules.identity import IdentityOptions


class ScanOptions(SourceOptions, total=False):
    """Scanning"""

    key: Annotated[Names, "COLS", "the columns that say what one row stands for (default: found from the data)"]
    order_by: Annotated[Names, "COLS", "the columns that say which row is newest (default: found from the data)"]
    batch_col: Annotated[str, "COL", "the column that tells batches apart, or :file (default: found from the data)"]
    html: Annotated[Place, "FILE", "also write a report with charts, as one offline file"]
    no_samples: Annotated[bool, "", "leave the sample rows out of that report"]


@dataclass(kw_only=True)
class ScanResult(Result):
    verdict: str  # duplicates, unsure or clean
    rows: int
    key: list[str]
    basis: str | None  # who vouches for the key; None if it was found from the rows
    order_by: list[str]
    duplicates: int  # the rows that the fix removes, or that may be duplicates if the verdict is unsure
    arrived: Arrival | None
    inflation: dict[str, Inflation]
    findings: list[Finding]
    fix: str | None  # one command for all the findings
    prevention: str | None
    question: str | None  # if the verdict is unsure
    answers: list[Answer]
    batch_col: str | None
    source: str
    html: str | None = None


def scan(source: object, /, **options: Unpack[ScanOptions]) -> ScanResult:
    """Explain a table's duplicates: how many, why, what they cost, and the command that fixes them.

    Example:
        onerow scan ads.csv --html report.html
    """
    options = validated(options, ScanOptions)
    page = Path(options["html"]).expanduser() if "html" in options else None
    if page and (page.suffix.lower() not in (".html", ".htm") or page.is_dir()):
        raise InputError(f"{page}: --html writes a web page. Name a file that ends in .html.")
    with Session(options) as session:
        opened = open_source(source, session)
        examined = Examination(opened, cast(IdentityOptions, options), charts=page is not None)
        result = _result(examined)
        if not result.findings and "key" not in options:
            for address in _repeating_addresses(examined.case.explanation):
                session.warn(f"{address.name} repeats. If it should not, scan again with that as --key.")
        if not result.rows:
            session.warn(f"{opened.label} has no rows.")
        if result.findings and opened.table and secrets_in(str(source)):
            session.warn("The commands leave the password out. Give it in the environment, as in PGPASSWORD.")
        result.warnings = session.warnings
        if page:
            from onerow.commands.scan.html import write_page

            result.html = str(page)
            write_page(page, result, examined.case, samples=not options.get("no_samples"))
        return result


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
    addresses = (field for field in explanation.contents if field.is_address)
    filled = {field: field.loose_codes[~field.blank] for field in addresses}
    return [field for field, codes in filled.items() if len(codes) / 2 <= len(set(codes)) < len(codes)]
