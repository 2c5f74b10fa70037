"""The report of `scan` as one file with no script, which loads nothing from elsewhere."""

from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from onerow.backends.session import Session
from onerow.commands.scan import charts, diagram, many_report, report, report_data
from onerow.commands.scan.case import Case
from onerow.commands.scan.command import ScanResult
from onerow.commands.scan.lineage import Lineage
from onerow.core import atomic
from onerow.core.errors import counted
from onerow.core.terminal import inert


def write_page(target: Path, result: ScanResult, body: str, session: Session) -> None:
    page = _rendered("page", source=result.source, body=body)
    with atomic.replacing(target, session.inputs.paths) as draft:
        draft.write_text(page, encoding="utf-8")


def table_part(result: ScanResult, case: Case, anchor: str = "") -> str:
    """`anchor` starts each of its ids, which must differ from those of other tables."""
    date, groups = case.explanation.date, "Submissions" if case.explanation.within else "Keys"
    drawn = [
        charts.chart(f"Rows in each batch ({case.batch_text})", report_data.by_batch(case)),
        charts.chart(f"Rows by {date.name}", report_data.by_date(case)) if date else None,
        charts.chart(f"{groups}, by how many rows each has", report_data.by_size(case), ("stored once", "repeated")),
    ]
    has_charts = not anchor or result.verdict != "clean"  # among many tables, that keeps the file small
    return _rendered(
        "table",
        result=result,
        anchor=anchor,
        frame=charts,
        charts=[chart for chart in drawn if chart and has_charts],
        groups=report_data.sample_groups(case) if _shows_values(case.explanation.sample.source.session) else [],
    )


def index_part(result: ScanResult, parts: dict[str, str], session: Session) -> str:
    """The ranked list and the lineage, and after them each table's part."""
    lineage, origins = Lineage(result.tables), many_report.origins(result)
    is_small = len(result.tables) <= diagram.MOST_TABLES
    return _rendered(
        "index",
        result=result,
        parts=parts,
        shows_values=_shows_values(session),  # an engine's error may quote a cell
        many=many_report,
        lineage=lineage,
        frame=diagram,
        whole=diagram.diagram(sorted(result.tables, key=lambda table: table.name)) if is_small else None,
        origins=origins,
        joined={other.name for table in origins for other in lineage.joined_by(table)},
        links={table.name: f"t{number}" for number, table in enumerate(result.tables)},
    )


def _shows_values(session: Session) -> bool:
    return not dict(session.options).get("no_samples")


def _rendered(template: str, **values: object) -> Markup:
    return Markup(_environment().get_template(f"{template}.html.j2").render(words=report, counted=counted, **values))


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("onerow.commands.scan"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: inert(value) if type(value) is str else value,  # Markup has been through here already
    )
