"""Scans the tables that a view, a query or a model reads, where its own rows cannot show whether they are sound."""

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
    inputs = _inputs(source, sql) if result.verdict == "clean" else {}
    for stored, trees in inputs.items():
        if any(map(_picks_rows, trees)) or not any(tree.find(exp.Sum) for tree in trees):
            continue
        name = stored.table.name
        if (examined := _examined(source, stored, sql)) is None:
            source.session.warn(f"It sums {name}, which could not be scanned for duplicates of its own.")
        elif examined.verdict == "duplicates" and any(
            total.stored != total.deduplicated for total in examined.case.inflation.values()
        ):
            result.verdict = "unsure"
            source.session.warn(
                f"It sums {name}, which holds {counted(examined.case.duplicates, 'duplicate')}, so its totals may be "
                "too high. Scan that table for the cause and the fix."
            )


def reads_only_clean_tables(source: Source, sql: str | None) -> bool:
    """If so, and no join or union repeats rows, its rows look alike only because it leaves columns out."""
    inputs = _inputs(source, sql)
    if not inputs or any(tree.find(exp.Union) for trees in inputs.values() for tree in trees):
        return False
    examinations = (_examined(source, stored, sql) for stored in inputs)
    return all(examined and examined.verdict == "clean" for examined in examinations)


def _inputs(source: Source, sql: str | None) -> dict[Stored, list[Expr]]:
    """Each table that is read, with the queries through which its rows pass."""

    def below(catalog: Catalog, text: str | None, view: exp.Table | None) -> Iterator[tuple[Stored, list[Expr]]]:
        if text := catalog.view_query(view) if view else text:
            for _, stored in catalog.reads(tree := catalog.parse(text), view):
                if stored and stored.kind == "view":
                    yield from ((table, [tree, *trees]) for table, trees in below(catalog, None, stored.table))
                elif stored:
                    yield stored, [tree]

    inputs: dict[Stored, list[Expr]] = {}
    with suppress(OnerowError, SqlglotError):  # SQL that cannot be followed has been reported
        behind = sql_behind(source, sql)
        for stored, trees in below(*behind) if behind else ():
            inputs.setdefault(stored, []).extend(trees)
    return inputs


def _examined(source: Source, stored: Stored, sql: str | None) -> Examination | None:
    """None if it cannot be read, as when a view shows totals of a table that its reader may not see."""
    behind, session = sql_behind(source, sql), source.session.part()
    assert behind is not None
    kept = {name: value for name, value in session.options.items() if name not in _ABOUT_THE_RESULT}
    session.options = cast(Any, kept)
    table = Table(session, behind[0].database, stored, stored.table.name)
    try:
        with source.engine.isolated():
            return Examination(table_source(table), {}, charts=False)
    except OnerowError:
        return None


def _picks_rows(tree: Expr) -> bool:
    """Whether it may remove the duplicates itself, as a staging model does."""
    selects = tree.find_all(exp.Select)
    return bool(tree.find(exp.RowNumber, exp.Rank)) or any(select.args.get("distinct") for select in selects)
