"""Schema evolution: the type that a stored column must have to take a batch's values without loss."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from onerow.backends.duckdb.dialect import decimal_type, digits_of, kind_of
from onerow.core.errors import EngineError, InputError
from onerow.io.sources import Source
from onerow.io.types.conversion import Conversion, converted_exactly, converted_money, refuse_misfits
from onerow.io.types.errors import MisfitError, Misfits, null_values_hint
from onerow.rules.numbers import units_in
from onerow.rules.relations import any_row, negated
from onerow.rules.value_formats import GAPS, ValueFormat
from onerow.sqlgen.schema import MOMENTS, NUMBERS, Column, Kind
from onerow.sqlgen.trees import Expr, call, cast, sql

# Loosely, a number that says nothing more: no unit, no plus sign and no leading zero.
_NUMBER = f" *[-(\u2212]?(0|[1-9][0-9{GAPS}]*|[.,][0-9]+)([.,][0-9]*)*([eE][-+]?[0-9]+)?[-)]? *"


@dataclass(frozen=True)
class IncomingColumn:
    """A batch's column, and the stored column that it goes into."""

    source: Source
    column: Column
    inferred_type: str  # the DuckDB type that the batch's values would have in a new column
    target: Source
    stored: Column
    is_key: bool
    may_become_text: bool
    money: ValueFormat | None = None  # for a stored column of money: its sign, with this batch's decimal mark

    def resolve(self) -> tuple[Conversion, str | None]:
        """The conversion of the batch's values, and the DuckDB type that the stored column must widen to, if any."""
        stored_type = self.target.engine.dialect.common(self.stored)
        if self.column.literal and self.stored.kind is not Kind.TEXT:  # --types COLUMN=text
            return Conversion(self.column), "VARCHAR"
        if stored_type is None or stored_type == self.source.engine.dialect.common(self.column):
            return Conversion(self.column), None
        errors = []
        for wanted in dict.fromkeys([stored_type, *self._wider_types(stored_type)]):
            try:
                conversion = self._converted(wanted)
            except InputError as error:
                errors.append(error)
                continue
            except EngineError:
                if errors:  # the earlier error may have come from the server, and ended its transaction
                    break
                raise
            if wanted == stored_type:
                return conversion, None
            if self._holds_stored_values(wanted):
                return conversion, wanted
        first = errors[0]
        if not isinstance(first, MisfitError):
            raise first
        is_text = self.column.kind in (Kind.TEXT, Kind.JSON)
        if is_text and self.stored.kind is Kind.NESTED and self.target.engine.dialect.is_own_array(str(first.value)):
            return Conversion(self.column), None
        raise self._refusal(first, errors[-1])

    def _refusal(self, first: MisfitError, widest: InputError) -> MisfitError:
        name, place = self.column.name, f"{self.stored.native}, that column's type in {self.target.label}"
        misfits = widest.misfits if isinstance(widest, MisfitError) else None
        cause = f"does not fit {place}"
        # While a column has text that is no number it cannot widen, so that text is rejected first.
        if (no_number := self._is_no_number()) and self.source.engine.fetch(any_row(self.source.rows(), no_number)):
            misfits = Misfits(self.source, self.column, no_number, cause)
        misfits = misfits and replace(misfits, cause=cause)
        if self.money and set(units_in([str(first.value)])) - {self.money.unit}:
            return MisfitError(
                f"{first.evidence} is not in {self.money.unit}, as that column is in {self.target.label}. Convert the "
                "amounts, or give them a column of their own with --rename.",
                misfits=misfits and replace(misfits, cause=f"is not an amount in {self.money.unit}"),
            )
        return MisfitError(
            f"{first.evidence} {cause}, without loss. Correct the value, or pass --types '{name}=text' to make it a "
            "text column"
            + (f", or '{name}={first.accepted_as}' to keep what fits." if first.accepted_as else ".")
            + null_values_hint(first.value),
            misfits=misfits,
        )

    def _is_no_number(self) -> Expr | None:
        if self.column.kind is not Kind.TEXT or self.stored.kind not in NUMBERS:
            return None
        dialect, text = self.source.dialect, self.source.formats.text(self.column)
        bare = call("coalesce", self.money.bare_text(text, dialect), text) if self.money else text
        return negated(dialect.matches(bare, _NUMBER))

    def _wider_types(self, stored_type: str) -> Iterator[str]:
        kinds = {kind_of(stored_type), kind_of(self.inferred_type)}
        if kinds == {Kind.INTEGER}:
            yield "BIGINT"
        if kinds <= {Kind.INTEGER, Kind.DECIMAL}:
            whole, scale = map(max, digits_of(stored_type), digits_of(self.inferred_type))
            yield decimal_type(whole, scale) or f"DECIMAL(38,{scale})"  # the values may be shorter than their types
        elif kinds <= NUMBERS:
            yield "DOUBLE"
        elif kinds <= MOMENTS or kinds == {Kind.NESTED}:
            yield self.inferred_type
        if self.may_become_text:
            yield "VARCHAR"

    def _converted(self, wanted: str) -> Conversion:
        if self.money:
            return converted_money(self.source, self.column, wanted, self.money)
        conversion = converted_exactly(self.source, self.column, wanted)
        must_print_back = self.is_key and (kind_of(wanted) in NUMBERS or self.may_become_text)
        if must_print_back and self.column.kind is Kind.TEXT and conversion.value is not None:
            printed = self.source.engine.dialect.text(conversion.value)
            differs = sql("$printed <> $text", printed=printed, text=self.column.ref)
            refuse_misfits(self.source, self.column, differs, wanted)
        return conversion

    def _holds_stored_values(self, wanted: str) -> bool:
        if wanted == "VARCHAR":
            return True
        dialect, value = self.target.engine.dialect, self.stored.ref
        back = cast(dialect.parsed(value, wanted), self.stored.native)
        return not self.target.engine.fetch(any_row(self.target.relation, negated(dialect.same(back, value))))
