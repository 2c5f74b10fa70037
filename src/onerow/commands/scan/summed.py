"""Scans the tables that one view, query or model adds up, since their duplicates leave no trace in its rows."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

from sqlglot import exp
from sqlglot.errors import SqlglotError

from onerow.backends.base import Stored
from onerow.backends.table import Table
from onerow.commands.scan.examine import Examination
from onerow.commands.scan.joins.catalog import Catalog, sql_behind
from onerow.core.errors import OnerowError, counted
from onerow.io.sources import Source
from onerow.io.tables import table_source
from onerow.sqlgen.trees import Expr

if TYPE_CHECKING:
    from onerow.commands.scan.command import ScanResult

_ABOUT_THE_RESULT = ("key", "order_by", "batch_col", "where", "query", "types")


def check_summed_tables(result: "ScanResult", source: Source, sql: str | None) -> None:
    """A clean result becomes unsure if it sums a table with duplicates. `sql` is what a table was built from."""
    if result.verdict != "clean" or not (behind := sql_behind(source, sql)):
        return
    catalog, text, view = behind
    session = source.session.part()
    kept = {option: value for option, value in session.options.items() if option not in _ABOUT_THE_RESULT}
    session.options = cast(Any, kept)
    tables: dict[exp.Table, Stored] = {}
    with suppress(OnerowError, SqlglotError):  # SQL that cannot be followed has been reported
        tables = {stored.table: stored for stored in _summed_tables(catalog, text, view, is_summed=False)}
    for name, stored in tables.items():
        try:
            with catalog.engine.isolated():
                table = Table(session, catalog.database, stored, name.name)
                examined = Examination(table_source(table), {}, charts=False)
        except OnerowError:  # a view may show totals of a table that its reader may not read
            source.session.warn(f"It sums {name.name}, which could not be scanned for duplicates of its own.")
            continue
        case = examined.case
        if examined.verdict == "duplicates" and any(t.stored != t.deduplicated for t in case.inflation.values()):
            result.verdict = "unsure"
            source.session.warn(
                f"It sums {name.name}, which holds {counted(case.duplicates, 'duplicate')}, so its totals may be too "
                "high. Scan that table for the cause and the fix."
            )


def _summed_tables(catalog: Catalog, text: str | None, view: exp.Table | None, *, is_summed: bool) -> Iterator[Stored]:
    if not (text := catalog.view_query(view) if view else text):
        return
    tree = catalog.parse(text)
    if _picks_rows(tree):
        return
    is_summed = is_summed or bool(tree.find(exp.Sum))
    for _, stored in catalog.reads(tree, view):
        if stored and stored.kind == "view":
            yield from _summed_tables(catalog, None, stored.table, is_summed=is_summed)
        elif stored and is_summed:
            yield stored


def _picks_rows(tree: Expr) -> bool:
    """Whether it may remove the duplicates itself, as a staging model does."""
    selects = tree.find_all(exp.Select)
    return bool(tree.find(exp.RowNumber, exp.Rank)) or any(select.args.get("distinct") for select in selects)
