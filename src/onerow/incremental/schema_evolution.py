"""The type that a stored column must have to take a batch's values without loss."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from onerow.backends.duckdb.dialect import kind_of
from onerow.core.errors import EngineError, InputError, shown
from onerow.io.sources import Source
from onerow.io.types.conversion import Conversion, converted
from onerow.io.types.misfit import MisfitError
from onerow.rules.rounding import ASKED_BY, is_rounded
from onerow.sqlgen.schema import MOMENTS, NUMBERS, Column, Kind
from onerow.sqlgen.trees import Expr, any_of, cast, sql

_INTEGER_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}
_TEXTUAL = (Kind.TEXT, Kind.JSON)


class _RoundedError(MisfitError):
    pass


@dataclass(frozen=True)
class Fit:
    """A batch's column, and the stored column that it goes into."""

    source: Source
    column: Column
    offered: str  # the DuckDB type that the batch's values would be given in a new column
    target: Source
    stored: Column
    is_key: bool
    may_become_text: bool

    def settle(self) -> tuple[Conversion, str | None]:
        """The conversion of the batch's values, and the DuckDB type that the stored column widens to, if it must."""
        held = self.target.engine.dialect.common(self.stored)
        if self.column.literal and self.stored.kind is not Kind.TEXT:  # --types COLUMN=text
            return Conversion(self.column), "VARCHAR"
        if held is None or held == self.source.engine.dialect.common(self.column):
            return Conversion(self.column), None
        misfits = []
        for wanted in dict.fromkeys([held, *self._wider(held)]):
            try:
                conversion = self._converted(wanted)
            except InputError as error:
                misfits.append(error)
                continue
            except EngineError:
                if misfits:  # which may have been a server's own error, and have ended its transaction
                    break
                raise
            if wanted == held or self._holds_stored_values(wanted):
                return conversion, None if wanted == held else wanted
        if not isinstance(misfits[0], MisfitError):
            raise misfits[0]
        name = self.column.name
        may_round = held in ASKED_BY and isinstance(misfits[0], _RoundedError)
        raise InputError(
            f"{misfits[0].evidence} does not fit {self.stored.native}, that column's type in {self.target.label}, without loss. "
            f"Correct the value, or pass --types '{name}=text' to make it a text column"
            + (f", or '{name}={ASKED_BY[held]}' to keep what fits." if may_round else ".")
        )

    def _wider(self, held: str) -> Iterator[str]:
        kinds = {kind_of(held), kind_of(self.offered)}
        if kinds == {Kind.INTEGER}:
            yield "BIGINT"
        if kinds <= {Kind.INTEGER, Kind.DECIMAL}:
            whole, scale = map(max, _digits(held), _digits(self.offered))
            yield f"DECIMAL({18 if whole + scale <= 18 else 38},{scale})"
        elif kinds <= NUMBERS:
            yield "DOUBLE"
        elif kinds <= MOMENTS or kinds == {Kind.NESTED}:
            yield self.offered
        if self.may_become_text:
            yield "VARCHAR"

    def _converted(self, wanted: str) -> Conversion:
        """Raises InputError, naming a value that `wanted` cannot hold."""
        column, kind = self.column, kind_of(wanted)
        kinds = {column.kind, kind}
        related = len(kinds) == 1 or kinds <= NUMBERS or kinds <= MOMENTS or kinds & {*_TEXTUAL, Kind.OTHER}
        if not related:
            self._refuse(sql("$value IS NOT NULL", value=column.ref), wanted)
            return Conversion(Column(column.name, kind, wanted), cast(None, self.source.engine.dialect.native(wanted)))
        if column.kind in NUMBERS and kind in (Kind.INTEGER, Kind.DECIMAL):
            # Tested first, since not every engine has a cast that survives an overflow.
            self._refuse(self._overflows(wanted), wanted)
        conversion = converted(self.source, column, wanted)
        if column.kind is Kind.TEXT and conversion.value is not None:
            self._refuse(self._loses_in_reading(conversion.value, kind), wanted)
        dialect = self.source.engine.dialect
        if conversion.value and (lost := is_rounded(column, conversion.column, conversion.value, dialect)):
            self._refuse(lost, wanted, _RoundedError)
        return conversion

    def _overflows(self, wanted: str) -> Expr:
        """A bound that the column's own type cannot reach may be too large to compare with it."""
        (low, high), value = _bounds(wanted), self.column.ref
        is_bounded = self.column.kind is not Kind.FLOAT and self.source.session.embeds(self.source.engine)
        least, most = _bounds(self.column.native) if is_bounded else (low - 1, high + 1)
        under, over = sql("$value <= $low", value=value, low=low), sql("$value >= $high", value=value, high=high)
        return any_of([under if least < low else None, over if most > high else None])

    def _loses_in_reading(self, value: Expr, kind: Kind) -> Expr:
        dialect, text = self.source.engine.dialect, self.column.ref
        reprinted = sql("$printed <> $text", printed=dialect.text(value), text=text)
        if self.is_key and (kind in NUMBERS or self.may_become_text):
            return reprinted
        return dialect.matches(text, " *[+-]?0[0-9].*") if kind in NUMBERS else sql("FALSE")

    def _refuse(self, lost: Expr, wanted: str, error: type[MisfitError] = MisfitError) -> None:
        query = sql(
            "SELECT $value FROM $rows AS r WHERE $lost LIMIT 1",
            value=self.column.ref,
            rows=self.source.rows(),
            lost=lost,
        )
        for (value,) in self.source.engine.fetch(query):
            evidence = f"{self.source.place_of(lost)}: {self.column.name} {shown(value)}"
            raise error(f"{evidence} does not fit {wanted}", evidence)

    def _holds_stored_values(self, wanted: str) -> bool:
        if wanted == "VARCHAR":
            return True
        dialect, value = self.target.engine.dialect, self.stored.ref
        back = cast(dialect.parsed(value, wanted), self.stored.native)
        query = sql(
            "SELECT 1 FROM $rows AS r WHERE NOT $same LIMIT 1",
            rows=self.target.relation,
            same=dialect.same(back, value),
        )
        return not self.target.engine.fetch(query)


def _digits(native: str) -> tuple[int, int]:
    """Before and after the point."""
    if sized := re.fullmatch(r"DECIMAL\((\d+),(\d+)\)", native):
        return int(sized[1]) - int(sized[2]), int(sized[2])
    return len(str(_bounds(native)[1])), 0


def _bounds(native: str) -> tuple[int, int]:
    """The nearest whole numbers that are out of a type's range."""
    if native.startswith("DECIMAL"):
        return -(10 ** _digits(native)[0]), 10 ** _digits(native)[0]
    bits = _INTEGER_BITS[native.removeprefix("U")]
    return (-1, 2**bits) if native.startswith("U") else (-(2 ** (bits - 1)) - 1, 2 ** (bits - 1))
