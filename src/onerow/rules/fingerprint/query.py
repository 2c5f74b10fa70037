"""A source's rows with a fingerprint of each row's identity."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from onerow.rules.classify import Rule
from onerow.rules.fingerprint.encoding import Encoder, Field, as_uuid
from onerow.rules.fingerprint.primitives import chained
from onerow.rules.relations import over, with_columns
from onerow.sqlgen.schema import Kind, Schema
from onerow.sqlgen.trees import POSITION, Expr, alias, column, sorted_by, sql

Style: TypeAlias = Literal["hex", "uuid", "text"]

_OCCURRENCE = "_onerow_occurrence"


@dataclass(frozen=True)
class Fingerprinting:
    rule: Rule
    name: str
    style: Style
    occurrence: bool
    blanks: bool  # whether any key may be blank

    def query(self, rows: Expr, schema: Schema, *, ordered: bool) -> Expr:
        """The columns of `schema`, which include the fingerprint. `ordered` rows keep POSITION and their order."""
        if self.occurrence:
            rows = with_columns(rows, {_OCCURRENCE: self._number()})
        position = [column(POSITION)] if ordered else []
        order = position if self.occurrence else []  # only the window function disturbs the order

        def select(fingerprint: Expr, origin: Expr, order: Sequence[Expr] = ()) -> Expr:
            values = [alias(fingerprint, self.name) if col.name == self.name else col.ref for col in schema]
            template = "SELECT $values FROM $rows AS r ORDER BY $order"
            return sql(template, values=values + position, rows=origin, order=order)

        if self.style != "uuid":
            return select(self._value(), rows, order)
        return select(as_uuid(column(self.name)), select(self._value(), rows), order)

    def _number(self) -> Expr:
        rule = self.rule
        same = [*rule.groups(blanks=self.blanks), *(rule.batches.parts if rule.batches else ())]
        return over("row_number()", same, [sorted_by(term.value, descending=False) for term in rule.order.tiebreak])

    def _value(self) -> Expr:
        identity, encoder = self.rule.identity, Encoder(self.rule.identity.dialect)
        number = column(_OCCURRENCE) if self.occurrence else None
        is_text = self.style == "text"
        # Only text is normalized. The comparable form of another kind may be a different value, such as a list.
        parts = zip(identity.columns, identity.key_parts(), strict=True)
        fields: list[Field] = [(col, part if col.kind is Kind.TEXT else col.ref) for col, part in parts]
        value = encoder.readable(fields) if is_text else encoder.digest(fields, number)
        if self.blanks:
            by_contents = encoder.digest(self._fields_of_blank(fields), None if is_text else number)
            template = "CASE WHEN $blank THEN $by_contents ELSE $value END"
            value = sql(template, blank=identity.is_blank(), by_contents=by_contents, value=value)
        return chained(value, "-", identity.dialect.text(number)) if is_text and number else value

    def _fields_of_blank(self, key: list[Field]) -> list[Field]:
        identity = self.rule.identity
        if identity.blank_keys == "merge":
            return []
        return key + [(col, col.ref) for col in identity.compared if col not in identity.key]
