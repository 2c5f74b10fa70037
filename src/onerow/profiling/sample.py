"""Rows brought back from a source as text. A large source gives whole key groups, so duplicates stay together."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from onerow.core.arrays import Array
from onerow.io.sources import Source
from onerow.profiling.fields import Field
from onerow.profiling.names import Hint
from onerow.profiling.traits import RANDOM_IDS
from onerow.rules.identity import ALL_FILES, Identity
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import FILE, POSITION, Expr, any_of, call, column, sql

MOST_ROWS = 24_000
MOST_CELLS = 900_000
Row: TypeAlias = tuple[Any, ...]
Pairs: TypeAlias = tuple[Array, Array]  # row numbers: each row of the first with its partner in the second

_MIX = np.uint64(0x9E3779B97F4A7C15)


class Sample:
    """`rows` hold the schema's columns, the file's number and the position. `whole` says that none is missing.

    `anchor` names the columns by which the rows were drawn.
    """

    def __init__(
        self, source: Source, rows: list[Row], hints: Mapping[str, Hint], anchor: Sequence[str] = (), *, whole: bool
    ) -> None:
        self.source, self.whole, self._hints = source, whole, hints
        self._row_labels: dict[tuple[Field, ...], Array] = {}
        self._groups: dict[tuple[frozenset[Field], Field | None], int] = {}
        self.rows = sorted(set(rows), key=lambda row: row[-1]) if source.ordered else rows
        self.size = len(self.rows)
        cells = list(zip(*self.rows, strict=True)) or [()] * (len(source.schema) + 2)
        self.columns = [
            Field(of, _by_value(cells[at], of), at, hints.get(of.name), source.formats.marks)
            for at, of in enumerate(source.schema)
        ]
        self.anchor = tuple(field for field in self.columns if field.name in anchor)
        several_files = source.files is not None and len(source.files.files) > 1 and ALL_FILES not in hints
        self.fields = self.columns + ([Field(None, cells[-2], len(cells))] if several_files else [])

    def of(self, columns: Iterable[Column]) -> tuple[Field, ...]:
        by_name = {field.name: field for field in self.columns}
        return tuple(by_name[col.name] for col in columns)

    def plus(self, rows: list[Row]) -> "Sample":
        held = set(self.rows)
        return self.redrawn(self.rows + [row for row in rows if row not in held], [f.name for f in self.anchor])

    def redrawn(self, rows: list[Row], anchor: Sequence[str] = ()) -> "Sample":
        return Sample(self.source, rows, self._hints, anchor, whole=False)

    def labels(self, codes: Iterable[Array]) -> Array:
        """One number a row, equal where all the codes are."""
        mixed = np.zeros(self.size, np.uint64)
        for part in codes:
            mixed = (mixed ^ (mixed >> np.uint64(29)) ^ part.view(np.uint64)) * _MIX + _MIX
        return mixed

    def row_labels(self, fields: Sequence[Field]) -> Array:
        """The labels of many fields, which are worth remembering."""
        if (parts := tuple(fields)) not in self._row_labels:
            self._row_labels[parts] = self.labels(field.codes for field in fields)
        return self._row_labels[parts]

    def groups(self, fields: Iterable[Field], batch: Field | None = None) -> int:
        """How many distinct values the fields have together, counted in each batch."""
        parts = frozenset(fields)
        if (parts, batch) not in self._groups:
            codes = [*(field.codes for field in parts), *([batch.batch_codes] if batch else [])]
            self._groups[parts, batch] = distinct(self.labels(codes))
        return self._groups[parts, batch]

    @cached_property
    def matrix(self) -> Array:
        """The codes, with one row for each column."""
        return np.array([field.codes for field in self.columns], np.int32)

    @cached_property
    def table_name(self) -> str:
        return self.source.table.name.name if self.source.table else Path(self.source.label).name


def distinct(labels: Array) -> int:
    return int(np.count_nonzero(np.diff(np.sort(labels)))) + bool(len(labels))


def neighbours(labels: Array) -> Pairs:
    """Each row with the next row that has its label."""
    order = np.argsort(labels, kind="stable")
    same = np.flatnonzero(labels[order[1:]] == labels[order[:-1]])
    return order[same], order[same + 1]


def random_neighbours(labels: Array) -> Pairs:
    """As `neighbours`, in a fixed shuffle, since rows stored side by side are alike whatever their key."""
    shuffle = _shuffle(len(labels))
    first, second = neighbours(labels[shuffle])
    return shuffle[first], shuffle[second]


@lru_cache(maxsize=2)
def _shuffle(size: int) -> Array:
    return np.random.default_rng(0).permutation(size)


def capacity(source: Source) -> int:
    return max(min(MOST_ROWS, MOST_CELLS // len(source.schema)), 200)


def head(source: Source, hints: Mapping[str, Hint]) -> Sample:
    """The first rows, which are all the rows of a small source."""
    rows = source.engine.some_rows(_texts(source, sql("TRUE")), capacity(source) + 1)
    return Sample(source, rows, hints, whole=len(rows) <= capacity(source))


def groups(source: Source, anchors: Sequence[Sequence[Field]]) -> list[list[Row]]:
    """For each anchor, every row of some of its values, all in one pass."""
    most = capacity(source)
    known = source.files.row_count if source.files and source.selection is None else None
    every = (known or source.engine.count(source.rows(numbered=False))) // most + 1
    hashes = [source.engine.dialect.hashed([_loose(source, field) for field in anchor]) for anchor in anchors]
    # Blank keys share one hash, and could crowd out every other.
    picks = [
        sql("$hash % $every = 0 AND NOT $blank", hash=hashed, every=every, blank=is_blank(source, columns_of(anchor)))
        for hashed, anchor in zip(hashes, anchors, strict=True)
    ]
    rows = fetch(source, any_of(picks), 4 * most * len(picks), picks)
    return [[row[len(picks) :] for row in rows if row[index]] for index in range(len(picks))]


def fetch(source: Source, condition: Expr, most: int, before: Sequence[Expr] = ()) -> list[Row]:
    return source.engine.fetch(_texts(source, condition, before).limit(most))  # type: ignore[attr-defined]


def _texts(source: Source, condition: Expr, before: Sequence[Expr] = ()) -> Expr:
    dialect = source.engine.dialect
    texts = [dialect.text(dialect.comparable(of.ref, of) if of.kind is Kind.JSON else of.ref) for of in source.schema]
    file = dialect.text(column(FILE)) if source.files else None
    return sql(
        "SELECT $values FROM $rows AS r WHERE $condition",
        values=[*before, *texts, file, column(POSITION) if source.ordered else None],
        rows=source.rows(),
        condition=condition,
    )


def clashing(source: Source, place: Expr, clash: Expr, key: Sequence[Column] = ()) -> list[Row]:
    """Some rows that share a `place`, a hash, and whose group meets `clash`. Rows with a blank `key` never clash."""
    query = sql(
        "SELECT $place FROM $rows AS r WHERE NOT $blank GROUP BY 1 HAVING $clash ORDER BY 1 LIMIT 50",
        place=place,
        rows=source.rows(numbered=False),
        blank=is_blank(source, key),
        clash=clash,
    )
    hashes = [value for (value,) in source.engine.fetch(query)]
    return fetch(source, sql("$place IN ($hashes)", place=place, hashes=hashes), 2000) if hashes else []


def hash_of(source: Source, columns: Iterable[Column]) -> Expr:
    dialect = source.engine.dialect
    return dialect.hashed([dialect.comparable(of.ref, of) for of in columns] or [sql("0")])


def columns_of(fields: Iterable[Field | None]) -> list[Column]:
    return [field.column for field in fields if field and field.column]


def is_blank(source: Source, key: Sequence[Column]) -> Expr:
    return Identity(source.engine.dialect, tuple(key), ()).is_blank()


def _loose(source: Source, field: Field) -> Expr:
    """A value under which the spellings of one key are sampled together."""
    dialect, (of,) = source.engine.dialect, columns_of([field])
    text = dialect.comparable(of.ref, of)
    if of.kind is not Kind.TEXT or field.trait in RANDOM_IDS:
        return text
    return dialect.lowered(call("replace", dialect.composed(text) if dialect.composes else text, " ", ""))


def _by_value(cells: Sequence[str | None], of: Column) -> Sequence[str | None]:
    """One text for numbers that are equal but print differently: -0.0 and 0.0, or PostgreSQL's 1.0 and 1.00."""
    if of.kind is Kind.FLOAT:
        return [cell[1:] if cell in ("-0", "-0.0", "-nan") else cell for cell in cells]
    if of.native == "numeric":
        return [cell.rstrip("0").rstrip(".") if cell and "." in cell else cell for cell in cells]
    return cells
