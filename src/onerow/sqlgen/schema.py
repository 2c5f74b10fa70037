"""Columns, their kinds, and how a name that a user typed finds one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from fnmatch import fnmatchcase
from typing import TypeVar

from sqlglot import exp

from onerow.core.errors import InputError, suggestion
from onerow.sqlgen import trees


class Kind(Enum):
    """What a type is, whatever an engine calls it."""

    TEXT = "text"
    INTEGER = "integer"
    DECIMAL = "decimal"
    FLOAT = "float"
    BOOLEAN = "boolean"
    DATE = "date"
    TIME = "time"
    TIMESTAMP = "timestamp"
    INSTANT = "timestamptz"
    UUID = "uuid"
    BINARY = "binary"
    JSON = "json"
    NESTED = "nested"
    OTHER = "other"


Value = TypeVar("Value", bound=exp.Expr)
TYPE = "onerow_type"  # in a value's `meta`, if it is known: its kind and its native type
NUMBERS = frozenset({Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT})
MOMENTS = frozenset({Kind.DATE, Kind.TIMESTAMP, Kind.INSTANT})


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    native: str  # the type as its engine spells it
    untyped: bool = False  # text only because its format has no types, so a typed target may convert it
    literal: bool = False  # declared as text by --types, so never read as a number or a time

    @property
    def ref(self) -> exp.Column:
        return self.typed(trees.column(self.name))

    def typed(self, value: Value) -> Value:
        """Note on a value that it has this column's type, for the dialects whose casts depend on it."""
        value.meta[TYPE] = self.kind, self.native
        return value


def folded(name: str) -> str:
    """The form under which two spellings of a column name are one column."""
    return name.strip().casefold()


class Schema:
    """The columns of a source, in order. `label` names the source in errors."""

    def __init__(self, columns: Iterable[Column], label: str) -> None:
        self.columns = tuple(columns)
        self.label = label
        self._by_folded_name: dict[str, list[Column]] = {}
        for column in self.columns:
            self._by_folded_name.setdefault(folded(column.name), []).append(column)

    def __iter__(self) -> Iterator[Column]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self]

    @property
    def refs(self) -> list[exp.Column]:
        return [column.ref for column in self]

    def get(self, name: str) -> Column | None:
        """The column of that exact name, else the only one that matches ignoring case and outer spaces."""
        similar = self._by_folded_name.get(folded(name), [])
        matches = [column for column in similar if column.name == name] or similar
        return matches[0] if len(matches) == 1 else None

    def find(self, name: str, option: str) -> Column:
        if column := self.get(name):
            return column
        hint = suggestion(name, self.names, "columns")
        raise InputError(f"{self.label}: no column {name!r} for {option}. {hint}")

    def split(self, names: str | Sequence[str] | None) -> list[str]:
        """Names given as a list, or as 'a,b' unless one column has that very name."""
        if names is None:
            return []
        if isinstance(names, str):
            return [names] if self.get(names) else [part.strip() for part in names.split(",")]
        return [part for name in names for part in self.split(str(name))]

    def pick(self, names: str | Sequence[str] | None, option: str) -> tuple[Column, ...]:
        return tuple(dict.fromkeys(self.find(name, option) for name in self.split(names)))

    def matching(self, patterns: str | Sequence[str] | None, option: str) -> tuple[Column, ...]:
        """Columns by name or by wildcard. A wildcard may match nothing; a plain name may not."""
        matches: list[Column] = []
        for pattern in self.split(patterns):
            if self.get(pattern) is None and set(pattern) & set("*?"):
                matches += [column for column in self if fnmatchcase(folded(column.name), folded(pattern))]
            else:
                matches.append(self.find(pattern, option))
        return tuple(dict.fromkeys(matches))

    def without(self, columns: Iterable[Column]) -> "Schema":
        names = {column.name for column in columns}
        return Schema((column for column in self if column.name not in names), self.label)


MOST_COLUMNS = 10_000


def require_usable_names(names: Sequence[str], place: str) -> None:
    """Refuse names that the embedded engine would silently rename."""
    if len(names) > MOST_COLUMNS:
        raise InputError(f"{place}: {len(names):,} columns, and the limit is {MOST_COLUMNS:,}. Split it.")
    seen: dict[str, str] = {}
    for name in names:
        if not name or "\0" in name or folded(name).startswith(trees.HELPER_PREFIX):
            raise InputError(f"{place}: onerow cannot use the column name {name!r}. Rename that column.")
        if folded(name) in seen:
            raise InputError(
                f"{place}: two columns have the same name ({seen[folded(name)]!r} and {name!r}; "
                "case and outer spaces do not count). Rename one."
            )
        seen[folded(name)] = name
