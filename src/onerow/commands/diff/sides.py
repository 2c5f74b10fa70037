"""The two sources of a diff: on one engine, their columns paired by name, and one row for each identity."""

from dataclasses import dataclass, replace
from typing import cast

from onerow.commands.diff.values import aligned, needs_parsing
from onerow.core.errors import InputError
from onerow.core.options import KeyOptions, OrderOptions, PlanOptions
from onerow.io.sources import Source
from onerow.ranking import evidence
from onerow.ranking.groups import DuplicateGroups
from onerow.rules.classify import Rule, classify, with_outcome
from onerow.rules.diff import Pair, Role, Side, with_outputs
from onerow.rules.identity import Identity, IdentityOptions, Order, Term, row_labels
from onerow.sqlgen.schema import Column, Schema, folded
from onerow.sqlgen.trees import Expr, alias, column, sql

_MOST_COLUMNS = 1000  # of both sides together; warehouses allow about 1,600 in a table


class MatchOptions(KeyOptions, OrderOptions, PlanOptions, total=False):
    pass


@dataclass(frozen=True)
class Counts:
    rows: int
    repeated: int  # rows beyond the first of each identity
    ties: int


def on_one_engine(old: Source, new: Source) -> tuple[Source, Source]:
    if any(side.frame or getattr(side.files, "arrow_only", None) for side in (old, new)):
        from onerow.commands.diff.arrow_types import with_arrow_types

        old, new = with_arrow_types(old, new), with_arrow_types(new, old)
    shared = [(col, other) for col in old.schema if (other := new.schema.get(col.name))]
    names = old.schema.names + new.schema.names
    fits = len(names) <= _MOST_COLUMNS and all(
        len(f"{name}_old_".encode()) <= new.engine.dialect.longest_name for name in names
    )
    if old.engine is new.engine and fits and not any(needs_parsing(*pair) for pair in shared):
        return old, new
    return old.on_embedded_engine(), new.on_embedded_engine()


def require_same_units(old: Source, new: Source) -> None:
    """--types drops a sign that all of a column's values share, which would make $5 equal to 5 euros."""
    new_units = {folded(name): new.formats.known[name].unit for name in new.retyped if name in new.formats.known}
    for name in filter(old.formats.known.__contains__, old.retyped):
        before, after = old.formats.known[name].unit, new_units.get(folded(name))
        if after is not None and before != after:
            raise InputError(
                f"{name} has {before or 'no sign'} in {old.label} and {after or 'no sign'} in {new.label}, which "
                "--types would hide. Leave it out of --types to compare it as text."
            )


def paired(old: Source, new: Source, options: MatchOptions) -> list[Pair]:
    """Every column of either side: the key's, then the new side's others, then those that only the old one has."""
    names = new.schema.split(options.get("key"))
    key = list(dict.fromkeys((old.schema.find(name, "--key"), new.schema.find(name, "--key")) for name in names))
    gone = [col for col in old.schema if not new.schema.get(col.name)]
    united = Schema([*new.schema, *gone], f"{old.label} and {new.label}")
    ignored = united.matching(options.get("ignore"), "--ignore") + row_labels(united)
    pairs = [Pair(before, after, "key") for before, after in key]
    for col in united.without(after for _, after in key):
        before, after = old.schema.get(col.name), new.schema.get(col.name)
        compared: Role = "value" if key else "key"
        pairs.append(
            Pair(before, after, "ignored" if col in ignored else compared if before and after else "one_sided")
        )
    if not any(pair.role == "key" for pair in pairs):
        raise InputError(f"{united.label}: they share no column to compare. Check the headers, or ignore fewer.")
    return with_outputs(pairs)


def count_blank_keys(source: Source, options: MatchOptions) -> int:
    return evidence.count_blank_keys(source, _identity(source, options)) if options.get("key") else 0


def _identity(source: Source, options: MatchOptions) -> Identity:
    """The settings of identity for one side. `--ignore` may name a column that only the other side has."""
    return Identity.of(source, cast(IdentityOptions, {**options, "ignore": []}))


def side_of(
    source: Source, pairs: list[Pair], options: MatchOptions, *, is_old: bool, blanks: bool
) -> tuple[Side, Counts]:
    view, rule, originals = _in_common_form(source, pairs, options, is_old=is_old)
    carried: list[Expr] = [*map(column, dict.fromkeys([*originals.values(), *view.schema.names]))]
    duplicates = DuplicateGroups(view, rule, view.rows(), view.engine.materialize)
    evidence.refuse_ties(view, rule, duplicates.ties, by_position=False)
    if duplicates.ties:
        source.session.warn(f"{source.label}: {evidence.tie_warning(view, rule, duplicates.ties)}")
    rows = duplicates.kept([col.name for col in carried])
    if duplicates.dropped and options.get("sql"):  # a printed statement must run by itself
        rows = with_outcome(classify(view.rows(), rule, carried, blanks=blanks), carried, kept=True)
    has_nulls = blanks or bool(duplicates.stats.matcher.nullable)
    counts = Counts(duplicates.stats.rows, duplicates.dropped, duplicates.ties)
    return Side(rows, rule.identity, has_nulls, originals), counts


def _in_common_form(
    source: Source, pairs: list[Pair], options: MatchOptions, *, is_old: bool
) -> tuple[Source, Rule, dict[int, str]]:
    """Returns the source with its compared columns converted to common types, its rule, and `Side.originals`."""
    forms: dict[str, list[Column]] = {"key": [], "value": []}
    values, originals = [], {}
    for index, pair in enumerate(pairs):
        own, other = (pair.old, pair.new) if is_old else (pair.new, pair.old)
        if own and other and pair.role in forms:
            form, value = aligned(source, own, other)
            forms[pair.role].append(form)
            values.append(alias(value, own.name))
            if value == own.ref:  # a second copy would double the join's memory
                originals[index] = own.name
        if own and index not in originals:
            originals[index] = f"_onerow_original_{index}"
            values.append(alias(own.ref, originals[index]))

    def as_columns(terms: tuple[Term, ...]) -> tuple[Term, ...]:
        """Rows are ordered by their values as they were."""
        named = [alias(term.value, f"_onerow_order_{len(values) + index}") for index, term in enumerate(terms)]
        values.extend(named)
        return tuple(replace(term, value=column(value.alias)) for term, value in zip(terms, named, strict=True))

    order = Order.of(source, options)
    order = replace(order, terms=as_columns(order.terms), tiebreak=as_columns(order.tiebreak))
    key, compared = (forms["key"], forms["value"]) if options.get("key") else ([], forms["key"])
    identity = replace(_identity(source, options), key=tuple(key), compared=tuple(compared))
    origin = source.standalone_rows() if options.get("sql") else source.rows()
    rows = sql("SELECT $values FROM $rows AS r", values=values, rows=origin)
    view = Source(source.session, source.engine, Schema([*key, *compared], source.label), rows, ordered=source.ordered)
    return view, Rule(identity, order), originals
