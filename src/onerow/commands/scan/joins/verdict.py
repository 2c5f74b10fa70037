"""Adds what the SQL behind a source shows to the result of scanning its rows."""

from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from sqlglot import exp
from sqlglot.errors import SqlglotError

from onerow.commands.scan.case import Inflation
from onerow.commands.scan.joins.catalog import Catalog, sql_behind
from onerow.commands.scan.joins.query import Query
from onerow.commands.scan.joins.trace import Trace
from onerow.core.errors import OnerowError
from onerow.io.sources import Source

if TYPE_CHECKING:
    from onerow.commands.scan.command import ScanResult


def with_joins(result: "ScanResult", source: Source, sql: str | None = None) -> "ScanResult":
    """`sql` is what a table was built from. That of a view or a --query is found here."""
    if not (behind := sql_behind(source, sql)):
        return result
    catalog, text, view = behind
    session, engine, trace = source.session, source.engine, None
    try:
        # On PostgreSQL a failed statement would spoil the transaction, and with it the scan of other tables.
        with engine.transaction() if engine.dialect.transactional_ddl else nullcontext():
            text = catalog.view_query(view) if view else text
            if not (text and catalog.combines_rows(text, view)):
                return result
            session.step("Following joins")
            trace = _trace(catalog, text, view, source, [*result.inflation], is_model=sql is not None)
            result = replace(result, joins=sum(isinstance(node, exp.Join | exp.Union) for node in trace.query.nodes()))
            trace.run()
            if result.verdict == "duplicates" and not trace.findings:
                trace.count_rows()
    except Exception as error:  # any SQL may come here, and none should cost the user the report on its rows
        reason = str(error) if isinstance(error, OnerowError | SqlglotError) else f"onerow met {error!r}"
        reason = str(session.hidden(OnerowError(reason))).partition("\n")[0].rstrip(".")
        verdict = "unsure" if result.verdict == "clean" else result.verdict
        result = replace(result, verdict=verdict, not_followed=reason)
    if trace and trace.findings:
        return _with_findings(result, trace)
    is_guess = not (result.not_followed or result.basis or any(f.cause == "key_spelling" for f in result.findings))
    if trace and is_guess and (grain := trace.grain) is not None:
        same = {label: Inflation(total.stored, total.stored) for label, total in result.inflation.items()}
        basis = "The query groups by it" if grain else None
        return replace(_cleared(result), verdict="clean", key=grain, basis=basis, order_by=[], inflation=same)
    return result


def _trace(
    catalog: Catalog, text: str, view: exp.Table | None, source: Source, measures: list[str], *, is_model: bool
) -> Trace:
    if source.table:
        catalog.database.make_default()
    # A model's table may have other columns than its SQL, as when it was built before the SQL changed.
    columns = source.engine.describe(catalog.parse(text)) if is_model else list(source.schema)
    query = Query(catalog, text, view, [col.name for col in columns], local=source.session.embeds(source.engine))
    if source.where is not None:
        query.restrict(source.where)
    return Trace(query, columns, measures)


def _with_findings(result: "ScanResult", trace: Trace) -> "ScanResult":
    """They take the place of what the rows showed, which the join explains and which `dedupe` would only hide."""
    findings = [finding for finding, _ in trace.findings]
    is_settled = not (result.not_followed or any(finding.weak for finding in findings))
    fix, inflation = (trace.fix, trace.inflation) if is_settled else (None, {})
    for finding, totals in trace.findings:
        finding.fix = fix
        finding.inflation = {label: total for label, total in inflation.items() if label in totals}
    return replace(
        _cleared(result),
        verdict="duplicates" if fix else "unsure",
        duplicates=max(finding.rows for finding in findings),
        findings=[*findings],
        inflation=inflation,
        fix=fix,
    )


def _cleared(result: "ScanResult") -> "ScanResult":
    return replace(
        result, duplicates=0, findings=[], fix=None, arrived=None, prevention=None, question=None, answers=[]
    )
