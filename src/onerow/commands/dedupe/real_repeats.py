"""Warns if `dedupe` seems to drop rows that are real. It reads only the first rows, and loads no array library."""

from collections import Counter, defaultdict
from typing import Any

from onerow.io.sources import Source
from onerow.profiling.names import Hint, hint_of
from onerow.rules.identity import Identity
from onerow.sqlgen.schema import MOMENTS, Kind
from onerow.sqlgen.trees import Expr, sql

_CELLS = 12_000
_FEW_ROWS = 20


def real_repeats_warning(source: Source, identity: Identity, *, unordered: bool) -> str | None:
    """`unordered` says that rows of one key may differ with no column to choose between them."""
    return (_fan_out(source, identity) if unordered else None) or _line_items(source, identity)


def _line_items(source: Source, identity: Identity) -> str | None:
    hints = {hint_of(col.name): col for col in reversed(identity.compared)}
    measure = hints.get(Hint.QUANTITY) or hints.get(Hint.AMOUNT)
    if measure is None or (identity.key and Hint.QUANTITY not in hints):
        return None
    rows = Counter(_first_rows(source, identity.contents()))
    if identity.key and (len(identity.key) == 1 or len(rows) == rows.total()):
        return None
    ids = [at for at, col in enumerate(identity.compared) if hint_of(col.name) is Hint.ID]
    has_own_id = len(rows) >= _FEW_ROWS and any(len({row[at] for row in rows}) == len(rows) for at in ids)
    if has_own_id:
        return None
    return (
        f"Identical rows that carry {measure.name} may be real line items, such as several units on one order. "
        "--batch-col keeps repeats within a batch, and onerow scan weighs the evidence."
    )


def _fan_out(source: Source, identity: Identity) -> str | None:
    others = [col for col in identity.compared if col not in identity.key]
    if len(others) < 2:
        return None
    values = [identity.dialect.comparable(col.ref, col) for col in others]
    variants = defaultdict(set)
    for row in _first_rows(source, [*values, *identity.key_parts()]):
        if any(row[len(others) :]):
            variants[row[len(others) :]].add(row[: len(others)])
    columns = (enumerate(zip(*rows, strict=True)) for rows in variants.values() if len(rows) > 1)
    varying = {at: cells for group in columns for at, cells in group if len(set(cells)) > 1}
    if len(varying) != 1:
        return None
    ((at, cells),) = varying.items()
    numeric = others[at].kind is not Kind.INTEGER and all(not str(cell).strip("0123456789-.,: T") for cell in cells)
    if numeric or others[at].kind in MOMENTS or hint_of(others[at].name) not in (None, Hint.ID):
        return None
    return (
        f"Rows of one key differ only in {others[at].name}. If it holds several values for each key, all but one "
        "are lost; --collect gathers them in a list."
    )


def _first_rows(source: Source, values: list[Expr]) -> list[tuple[Any, ...]]:
    query = sql(
        "SELECT $texts FROM $rows AS r",
        texts=[source.engine.dialect.text(value) for value in values],
        rows=source.rows(numbered=False),
    )
    return source.engine.some_rows(query, max(_CELLS // len(values), 100))
