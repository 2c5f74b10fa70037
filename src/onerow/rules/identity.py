"""Which rows are duplicates, and which of them is kept. Both are defined here, as expressions, and nowhere else."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from onerow.core.errors import InputError
from onerow.core.options import BatchOptions, KeyOptions, Names, OrderOptions, words
from onerow.rules.normalization import NORMALIZATIONS as NORMALIZATIONS
from onerow.rules.normalization import is_empty, normalizations_of, normalized, parse_normalize
from onerow.rules.source import SourceFacts
from onerow.sqlgen.dialect import Dialect
from onerow.sqlgen.schema import Column, Kind, Schema
from onerow.sqlgen.trees import FILE, POSITION, Expr, all_of, any_of, column, sorted_by, sql

ENTITY = "_onerow_entity"  # with --or-key, equal for linked rows and NULL if all keys are blank; see ranking.links
ROW, EACH_FILE, ALL_FILES = ":row", ":file", ":all"
TEXTUAL = frozenset({Kind.TEXT, Kind.JSON})


class IdentityOptions(KeyOptions, OrderOptions, BatchOptions, total=False):
    pass


@dataclass(frozen=True)
class Identity:
    """When two rows are duplicates: their keys are equal or, with no key, all their `compared` columns are."""

    dialect: Dialect
    key: tuple[Column, ...]
    compared: tuple[Column, ...]
    normalize: frozenset[str] = frozenset()
    blank_keys: Literal["keep", "merge", "error"] = "keep"
    blank_values: tuple[str, ...] = ()
    needs_every_part: bool = False  # one blank part makes the key blank
    links: tuple["Identity", ...] = ()  # with --or-key, each key that links rows; `key` then has all their columns

    @classmethod
    def of(cls, source: SourceFacts, options: IdentityOptions) -> "Identity":
        schema = source.schema
        key = schema.pick(options.get("key"), "--key")
        left_out = [*schema.matching(options.get("ignore"), "--ignore"), *row_labels(schema)]
        left_out += schema.pick(source.uncompared, "the index")
        if (batch := options.get("batch_col")) not in (None, EACH_FILE, ALL_FILES):
            left_out.append(schema.find(str(batch), "--batch-col"))
        compared = schema.without(left_out).columns
        if not key and not compared:
            raise InputError(f"{schema.label}: no column is left to compare. Ignore fewer, or give --key.")
        normalize = parse_normalize(schema, options.get("normalize"))
        blanks = tuple(words(options.get("blank_values")))
        return cls(source.dialect, key, compared, normalize, options.get("blank_keys", "keep"), blanks)

    def as_options(self) -> dict[str, list[str]]:
        """What `of` needs to tell the same keys apart again."""
        names = [col.name for col in self.columns]
        return {"key": names, "normalize": sorted(self.normalize), "blank_values": [*self.blank_values]}

    def with_or_keys(self, or_keys: list[tuple[Column, ...]]) -> "Identity":
        """Two people with one surname and no postcode are not one person, so each key needs every part."""
        links = tuple(replace(self, key=key, needs_every_part=True) for key in (self.key, *or_keys))
        return replace(self, key=tuple(dict.fromkeys(part for link in links for part in link.key)), links=links)

    @property
    def columns(self) -> tuple[Column, ...]:
        """The columns that identify a row whose key is not blank."""
        return self.key or self.compared

    def key_parts(self, table: str | None = None) -> list[Expr]:
        """Values that are all equal for rows of one key, NULL equal to NULL."""
        return [self._loosened(column(part.name, table), part) for part in self.columns]

    def contents(self, table: str | None = None) -> list[Expr]:
        """Values that are all equal for rows that do not differ."""
        return [self.dialect.comparable(column(part.name, table), part) for part in self.compared]

    def is_blank(self, table: str | None = None) -> Expr:
        """Whether a row's key identifies nothing. Never NULL."""
        if not self.key:
            return sql("FALSE")
        if self.links:
            return sql("$entity IS NULL", entity=column(ENTITY, table))
        return (any_of if self.needs_every_part else all_of)(self.has_no_value(part, table) for part in self.key)

    def has_no_value(self, of: Column, table: str | None = None) -> Expr:
        """Whether one column is blank. Never NULL."""
        value, dialect = of.typed(column(of.name, table)), self.dialect
        how = normalizations_of(of.name, self.normalize)
        textual = of.kind in TEXTUAL
        text = dialect.scalar_text(value, of) if textual else dialect.text(value)
        tests = [sql("$value IS NULL", value=text if textual else value)]
        if textual:
            tests.append(is_empty(dialect, text, how))
        if self.blank_values:
            blanks = [normalized(dialect, sql("$blank", blank=blank), how) for blank in self.blank_values]
            tests.append(sql("$text IN ($blanks)", text=normalized(dialect, text, how), blanks=blanks))
        return any_of(tests)

    def parts(self, table: str | None = None, *, blanks: bool = True) -> list[Expr]:
        """Values that are all equal for rows of one identity.

        Pass `blanks=False` where no key is blank, so that the engine reads only the key's columns.
        """
        parts: list[Expr] = [column(ENTITY, table)] if self.links else self.key_parts(table)
        if not (self.key and blanks):
            return parts
        blank = self.is_blank(table)
        if self.blank_keys == "merge":
            return [sql("CASE WHEN NOT $blank THEN $part END", blank=blank, part=part) for part in parts]
        contents = self.contents(table)
        if self.links:  # as ever, the key's columns count even if --ignore names them
            contents += [
                self.dialect.comparable(column(part.name, table), part)
                for part in self.key
                if part not in self.compared
            ]
        return parts + [sql("CASE WHEN $blank THEN $part END", blank=blank, part=part) for part in contents]

    def _loosened(self, value: Expr, of: Column) -> Expr:
        if of.kind is not Kind.TEXT or not (how := normalizations_of(of.name, self.normalize)):
            return self.dialect.comparable(value, of)
        return self.dialect.exact_text(normalized(self.dialect, self.dialect.text(value), how))


@dataclass(frozen=True)
class Term:
    """One value that rows are ordered by."""

    value: Expr
    highest_wins: bool

    @property
    def best_first(self) -> Expr:
        return sorted_by(self.value, descending=self.highest_wins)


@dataclass(frozen=True)
class Order:
    """Which row of a key is kept: the best by `terms` (NULL is worst), and then by `tiebreak`."""

    names: tuple[str, ...]
    terms: tuple[Term, ...]
    tiebreak: tuple[Term, ...]
    keep_last: bool = True
    refuse_ties: bool = False

    @classmethod
    def of(cls, source: SourceFacts, options: OrderOptions) -> "Order":
        keep_last = options.get("keep", "last") == "last"
        names, terms = [], []
        for name, descending in directions(source.schema, options.get("order_by")):
            if descending and "keep" not in options:
                raise InputError(
                    f"--order-by {name}:desc needs an explicit --keep. To keep the highest {name}, "
                    f"write --order-by {name}, or add --keep first; to keep the lowest, add --keep last."
                )
            exact = name if name in (ROW, EACH_FILE) else source.schema.find(name, "--order-by").name
            names.append(f"{exact}:desc" if descending else exact)
            terms += [Term(value, keep_last != descending) for value in sort_values(source, exact)]
        if source.ordered:
            tiebreak: list[Expr] = [column(POSITION)]
        else:
            tiebreak = [source.dialect.sortable(part.ref, part) for part in source.schema]
        last_resort = tuple(Term(value, keep_last) for value in tiebreak)
        return cls(tuple(names), tuple(terms), last_resort, keep_last, options.get("on_tie") == "error")

    def forbids_ties(self, *, by_position: bool) -> bool:
        """`by_position` says whether the order of the rows may decide where no column does."""
        return self.refuse_ties or not (by_position or self.terms)

    def merit(self) -> list[Expr]:
        """ORDER BY terms under which rows that tie are peers."""
        return [term.best_first for term in self.terms]

    def ranking(self) -> list[Expr]:
        """ORDER BY terms that put the kept row first."""
        return [term.best_first for term in self.terms + self.tiebreak]


def row_labels(schema: Schema) -> tuple[Column, ...]:
    """The row numbers that pandas stores for an unnamed index. They say where a row was, and are never compared."""
    labels = [col for col in schema if col.kind is Kind.INTEGER and re.fullmatch(r"__index_level_\d+__", col.name)]
    return tuple(labels) if len(labels) < len(schema) else ()


def sort_values(source: SourceFacts, name: str) -> list[Expr]:
    """Values that sort a column by its meaning (numbers in text as numbers, say), or that sort `:row` or `:file`."""
    if name not in (ROW, EACH_FILE):
        return source.formats.sort_values(source.schema.find(name, "--order-by"))
    if not source.ordered or (name == EACH_FILE and not source.has_files):
        needed = "files" if name == EACH_FILE else "rows in an order, as files and data frames have"
        raise InputError(f"{source.label}: {name} needs {needed}. Name a column instead.")
    return [column(POSITION if name == ROW else FILE)]


def directions(schema: Schema, order_by: Names | None) -> list[tuple[str, bool]]:
    """Each name, and whether it is marked as descending."""
    parsed = []
    for name in schema.split(order_by):
        marked = None if schema.get(name) else re.fullmatch(r"(?i)(.+)[: ](asc|desc)", name)
        parsed.append((marked[1], marked[2].lower() == "desc") if marked else (name, False))
    return parsed
