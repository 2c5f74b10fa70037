"""The report of `scan` as one page with no script, which loads nothing from elsewhere."""

from importlib.resources import files
from pathlib import Path

import jinja2

from onerow.commands.scan import charts, report, report_data
from onerow.commands.scan.case import Case
from onerow.commands.scan.command import ScanResult
from onerow.core import atomic
from onerow.core.errors import counted
from onerow.core.terminal import inert


def write_page(target: Path, result: ScanResult, case: Case, *, samples: bool) -> None:
    page = _page(result, case, samples=samples)
    with atomic.replacing(target, case.explanation.sample.source.session.inputs.paths) as draft:
        draft.write_text(page, encoding="utf-8")


def _page(result: ScanResult, case: Case, *, samples: bool) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: inert(value) if isinstance(value, str) else value,
    )
    template = environment.from_string(files(__package__).joinpath("report.html.j2").read_text(encoding="utf-8"))
    date, groups = case.explanation.date, "Submissions" if case.explanation.within else "Keys"
    drawn = [
        charts.chart(f"Rows in each batch ({case.batch_text})", report_data.by_batch(case)),
        charts.chart(f"Rows by {date.name}", report_data.by_date(case)) if date else None,
        charts.chart(f"{groups}, by how many rows each has", report_data.by_size(case), ("stored once", "repeated")),
    ]
    return template.render(
        result=result,
        words=report,
        counted=counted,
        frame=charts,
        charts=[chart for chart in drawn if chart],
        groups=report_data.sample_groups(case) if samples else [],
    )
