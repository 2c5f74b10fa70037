"""Say how many duplicates there are, why, what they cost, and how to fix them."""

from dataclasses import dataclass
from decimal import Decimal
from math import fsum
from pathlib import Path
from typing import Annotated, Unpack, cast

from onerow.backends.session import Session
from onerow.commands.scan.case import Case, Finding
from onerow.commands.scan.causes import findings_of
from onerow.commands.scan.examine import Examination
from onerow.commands.scan.fixes import Fixes
from onerow.core.errors import InputError
from onerow.core.locations import secrets_in
from onerow.core.options import Names, Place, SourceOptions, validated
from onerow.core.results import Result
from onerow.io.sources import open_source
from onerow.profiling.model import names, repeating_addresses
from onerow.rules.identity import IdentityOptions


class ScanOptions(SourceOptions, total=False):
    """Scanning"""

    key: Annotated[Names, "COLS", "the columns that say what one row stands for (default: found from the data)"]
    order_by: Annotated[Names, "COLS", "the columns that say which row is newest (default: found from the data)"]
    batch_col: Annotated[str, "COL", "the column that tells batches apart, or :file (default: found from the data)"]
    html: Annotated[Place, "FILE", "also write a report with charts, as one offline file"]
    no_samples: Annotated[bool, "", "leave the sample rows out of that report"]


@dataclass(frozen=True)
class Inflation:
    """A measure's total."""

    stored: float
    deduplicated: float


@dataclass(kw_only=True)
class ScanResult(Result):
    rows: int
    key: list[str]
    order_by: list[str]
    duplicates: int  # the rows that the fix removes
    inflation: dict[str, Inflation]
    findings: list[Finding]
    fix: str | None  # one command for all the findings
    prevention: str | None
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
        case, model = examined.case, examined.case.model
        fixes = Fixes(case, examined.identity)
        findings = [_with_remedies(finding, fixes) for finding in findings_of(case)]
        if findings and model.other_reading:
            findings[0].evidence += f" But {model.other_reading}."
        for address in [] if findings or "key" in options else repeating_addresses(model):
            session.warn(f"{address.name} repeats. If it should not, scan again with that as --key.")
        if not case.tally.entries:
            session.warn(f"{opened.label} has no rows.")
        if findings and opened.table and secrets_in(str(source)):
            session.warn("The commands leave the password out. Give it in the environment, as in PGPASSWORD.")
        result = ScanResult(
            rows=case.tally.rows(),
            key=names(model.key),
            order_by=examined.identity.get("order_by", []),
            duplicates=case.tally.rows(lambda entry: not entry.kept),
            inflation=_inflation(case),
            findings=findings,
            fix=fixes.fix(),
            prevention=next((finding.prevention for finding in findings if finding.prevention), None),
            batch_col=model.batch.name if model.batch else None,
            source=opened.label,
            html=str(page) if page else None,
            warnings=session.warnings,
        )
        if page:
            from onerow.commands.scan.html import write_page

            write_page(page, result, case, samples=not options.get("no_samples"))
        return result


def _with_remedies(finding: Finding, fixes: Fixes) -> Finding:
    if finding.cause != "blank_keys":
        finding.fix = fixes.numbering() if finding.cause == "possible_line_items" else fixes.fix()
        finding.weak = fixes.weak
    finding.prevention = fixes.prevention(finding.cause)
    return finding


def _inflation(case: Case) -> dict[str, Inflation]:
    entries = case.tally.entries
    return {
        measure.name: Inflation(
            _total([entry.sums[index] for entry in entries]),
            _total([entry.sums[index] for entry in entries if entry.kept]),
        )
        for index, measure in enumerate(case.model.measures)
    }


def _total(sums: list[float]) -> float:
    """Exact for integers and decimals. The last digits of a sum of floats depend on the order of its terms."""
    exact = all(isinstance(value, int | Decimal) for value in sums)
    total = sum(sums) if exact else float(f"{fsum(sums):.12g}")
    return int(total) if total == int(total) else float(total)
