"""--combine: a column's sum, lowest or highest value over a group. Numbers in text are added exactly."""

from dataclasses import dataclass

from onerow.core.errors import InputError
from onerow.core.options import Names, words
from onerow.rules.identity import Term
from onerow.rules.relations import over
from onerow.rules.source import SourceFacts
from onerow.rules.value_formats import Style, ValueFormat
from onerow.sqlgen.dialect import Dialect
from onerow.sqlgen.schema import NUMBERS, Column, Kind
from onerow.sqlgen.trees import Expr, call, cast, sorted_by, sql


@dataclass(frozen=True)
class Extreme:
    """min or max: the value, as it is stored, of the row that comes first in an order."""

    column: Column
    order: tuple[Expr, ...]


@dataclass(frozen=True)
class Sum:
    column: Column
    dialect: Dialect
    text_format: ValueFormat | None  # None for a column of numbers

    @property
    def number(self) -> Expr:
        """NULL where the value is blank."""
        if self.text_format is None:
            return self.column.ref
        (parsed,) = self.text_format.sort_values(self.dialect.scalar_text(self.column.ref, self.column), self.dialect)
        scale = 0 if self.text_format.style in (Style.INTEGER, Style.LONG_INTEGER) else 18
        return cast(parsed, self.dialect.native(f"DECIMAL(38,{scale})"))  # some engines add integers in 64 bits

    def value(self, groups: list[Expr], sample: Expr) -> Expr:
        """`sample` is one of the group's values, and is the result as it stands if there is no other."""
        if self.column.kind is Kind.FLOAT:  # whose sum depends on the order of its terms
            template = """sum($number) OVER (PARTITION BY $groups ORDER BY $order
                                             ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)"""
            total = sql(template, number=self.number, groups=groups, order=[sorted_by(self.number, descending=False)])
        else:
            total = over("sum($number)", groups, number=self.number)
        if self.text_format:
            total = self._written(total, groups, sample, self.text_format)
        return sql(
            "CASE WHEN $terms > 1 THEN $total ELSE $sample END",
            terms=over("count($number)", groups, number=self.number),
            total=total if self.text_format else cast(total, self.column.native),
            sample=sample,
        )

    def _written(self, total: Expr, groups: list[Expr], sample: Expr, text_format: ValueFormat) -> Expr:
        """A sum as its terms are written: with their decimal mark, their unit and their most decimal places."""
        replaced, mark = self.dialect.replaced, "," if text_format.style is Style.DECIMAL_COMMA else "."
        fraction = replaced(self.column.ref, f"^[^{mark}]*[{mark}]?([0-9]*).*$", r"\1")
        # The digits are padded by hand, because engines differ in how many they print.
        text = sql(
            "$whole || CASE WHEN $places > 0 THEN $mark || substring($digits || $zeros, 1, $places) ELSE '' END",
            whole=replaced(self.dialect.text(total), "[.].*", ""),
            places=over("max($length)", groups, length=call("length", fraction)),
            mark=mark,
            zeros="0" * 18,
            digits=replaced(self.dialect.text(total), "^[^.]*[.]?([0-9]*)$", r"\1"),
        )
        if not text_format.unit:
            return text
        before, after = replaced(sample, "[+-]|[0-9.,].*", ""), replaced(sample, "^.*[0-9][.]?", "")
        return sql("$before || $text || $after", before=before, text=text, after=after)


def parse_combine(source: SourceFacts, given: Names | None) -> tuple[Extreme | Sum, ...]:
    combined: list[Extreme | Sum] = []
    for word in words(given):
        name, _, function = (part.strip() for part in word.rpartition("="))
        if not name or function not in ("sum", "min", "max"):
            raise InputError(f"--combine cannot be {word!r}. Give COL=sum, COL=min or COL=max.")
        col = source.schema.find(name, "--combine")
        combined.append(_sum(source, col) if function == "sum" else _extreme(source, col, highest=function == "max"))
    return tuple(combined)


def _extreme(source: SourceFacts, col: Column, *, highest: bool) -> Extreme:
    values, dialect = source.formats.sort_values(col, "--combine"), source.dialect
    is_text = col.kind is Kind.TEXT and not dialect.has_own_order(col)
    if is_text and source.formats.value_format(col, "--combine").style is Style.TEXT:
        values.insert(0, dialect.exact_text(dialect.lowered(dialect.text(col.ref))))  # or "no" would beat "Yes"
    return Extreme(col, tuple(Term(value, highest).best_first for value in values))


def _sum(source: SourceFacts, col: Column) -> Sum:
    text_format = source.formats.exact_numbers(col, "--combine") if col.kind is Kind.TEXT else None
    if text_format is None and col.kind not in NUMBERS:
        raise InputError(
            f"{source.label}: --combine cannot add up {col.name}, which does not hold plain numbers. "
            "Use min or max, or give it a number's type with --types."
        )
    return Sum(col, source.dialect, text_format)
