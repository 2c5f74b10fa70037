"""What a rule may ask of a source. `onerow.io.sources.Source` provides it."""

from collections.abc import Sequence
from typing import Protocol

from onerow.rules.value_formats import ValueFormat
from onerow.sqlgen.dialect import Dialect
from onerow.sqlgen.schema import Column, Schema
from onerow.sqlgen.trees import Expr


class ColumnFormats(Protocol):
    """The formats of the numbers and times in a source's text columns. `option` is named in errors."""

    def sort_values(self, column: Column, option: str = ...) -> list[Expr]: ...

    def value_format(self, column: Column, option: str = ...) -> ValueFormat: ...

    def exact_numbers(self, column: Column, option: str) -> ValueFormat | None: ...

    def moment(self, column: Column, option: str) -> Expr | None: ...

    def holds_random_ids(self, column: Column) -> bool: ...


class SourceFacts(Protocol):
    schema: Schema
    label: str
    uncompared: Sequence[str]  # columns that are left out when rows are compared
    ordered: bool  # whether rows have positions, as in files and local data frames

    @property
    def dialect(self) -> Dialect: ...

    @property
    def has_files(self) -> bool: ...

    @property
    def formats(self) -> ColumnFormats: ...
