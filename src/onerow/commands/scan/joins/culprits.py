"""Finds the relation whose rows make a measure repeat, and tells a fault from a join that is meant to multiply."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from sqlglot import exp

from onerow.commands.scan.joins.block import Block, Path, Predicate
from onerow.commands.scan.joins.measures import SHARES, Measure, Wanted, has_word, is_per_unit, measures_of
from onerow.commands.scan.joins.probes import Counts, Prober, Spread
from onerow.commands.scan.joins.selects import group_keys
from onerow.profiling.names import Hint, hint_of, words_of
from onerow.sqlgen.trees import Expr

VALIDITY = "valid|effective|fivetran"
_COMPARISONS = (exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between, exp.NEQ)
_CALENDAR = "(date|day|week|month|year)s?|calendar|spine"
_FEW_REPEATS = 1.5  # below this factor, most keys have one row
_TABLE_SUFFIXES = ("dim", "dimension", "raw", "stg", "history", "hist", "scd", "scd2", "snapshot", "versions", "master")


@dataclass
class Suspect:
    """A leaf that has several rows for one row of the `facts`, and so repeats their `measures`."""

    block: Block
    leaf: Path
    facts: Sequence[Path]
    measures: list[int]  # by their place among the block's
    spread: Spread
    is_certain: bool  # if not, the repeats may be meant, and only a flaw in the leaf makes them a fault

    @cached_property
    def links(self) -> list[Predicate]:
        """The predicates that join it to the facts."""
        steady = {leaf for leaf, extra in self.spread.extra.items() if not extra}
        return [link for link in self.block.predicates if self.leaf in link.columns and steady & link.columns.keys()]

    @cached_property
    def on(self) -> list[str]:
        return list(dict.fromkeys(label for link in self.links for label in link.columns[self.leaf]))

    @cached_property
    def origin(self) -> tuple[Expr, list[str]]:
        """The table behind the leaf, and its names for the join columns."""
        query, operand = self.block.query, self.block.operand(self.leaf)
        origins = [query.origin(operand, label) for label in self.on or query.columns(operand)[:1]]
        if not origins or any(table is not origins[0][0] for table, _ in origins):
            return operand, self.on
        return origins[0][0], [label for _, label in origins if self.on]

    @property
    def relation(self) -> str:
        return relation_name(self.origin[0])

    @property
    def extra_rows(self) -> int:
        return self.spread.extra.get(self.leaf, self.spread.rows - self.spread.facts)

    @property
    def factor(self) -> float:
        return 1 + self.extra_rows / self.spread.facts

    @cached_property
    def compared(self) -> list[str]:
        """Its columns that are joined by an inequality."""
        links = [link for link in self.links if link.node.find(*_COMPARISONS)]
        return list(dict.fromkeys(label for link in links for label in link.columns[self.leaf]))

    @property
    def has_ranges(self) -> bool:
        """Whether its rows are ranges in which a fact's one date is looked up."""
        links = [link for link in self.links if link.node.find(*_COMPARISONS)]
        points = {
            (leaf, label)
            for link in links
            for leaf in link.columns.keys() - {self.leaf}
            for label in link.columns[leaf]
        }
        return len(points) == 1 and (len(self.compared) > 1 or has_word(self.compared[0], VALIDITY))

    @property
    def stored_columns(self) -> list[str]:
        return self.block.query.columns(self.origin[0])

    @property
    def is_dimension(self) -> bool:
        """Whether it is joined on its own id, as `customers` is on `customer_id` and `customer_addresses` is not."""
        noun = ["?", *(word for word in words_of(self.relation) if word not in _TABLE_SUFFIXES)][-1]
        singulars = {noun, noun.removesuffix("s"), noun.removesuffix("es"), noun.removesuffix("ies") + "y"}
        names = [words_of(label)[: -1 if hint_of(label) is Hint.ID else None] for label in self.origin[1]]
        return "id" in map(str.lower, self.origin[1]) or any(singulars & {*words[-1:]} for words in names)

    @property
    def has_one_row_a_key(self) -> bool:
        """Whether it is meant to: it is a dimension, or is joined on its first column, which seldom repeats."""
        stored = self.stored_columns
        has_lines = any(hint_of(label) is Hint.SEQUENCE for label in stored)
        return self.is_dimension or (self.origin[1] == stored[:1] and self.factor < _FEW_REPEATS and not has_lines)

    @property
    def shown(self) -> set[str]:
        """Its columns that the result shows or is grouped by, other than as a factor."""
        values = (self.block.resolve(value) for value in group_keys(self.block.select))
        return {label for columns in values if len(columns) == 1 for label in columns.get(self.leaf, ())}

    @property
    def facts_relation(self) -> str:
        return relation_name(self.block.query.first_table(self.block.operand(self.facts[0])))

    @property
    def is_spine(self) -> bool:
        """Whether each of its rows is meant to get its own copy of the facts, as each day does in a running total."""
        keys = group_keys(self.block.select)
        kept = {label for value in keys for label in self.block.resolve(value).get(self.leaf, ())}
        if not self.compared:
            return bool(kept) and not self.links
        has_key = len(self.on) > len(self.compared)
        is_running = self.relation == self.facts_relation and bool(kept - {*self.on})  # each row sums earlier ones
        is_shown = is_running or bool(kept & {*self.compared} if has_key else kept)
        return not self.has_ranges and (is_shown or has_word(self.relation, _CALENDAR))


def relation_name(operand: Expr) -> str:
    return (isinstance(operand, exp.Table) and operand.name) or operand.alias or operand.key


def suspects(prober: Prober, block: Block, wanted: Wanted) -> Iterator[Suspect]:
    measures = measures_of(block, wanted)
    if not measures:
        return
    counts = prober.counts(block)
    asked: dict[tuple[tuple[Path, ...], bool], list[int]] = {}
    for at, measure in enumerate(measures):
        for reading in _readings(measure, counts):
            asked.setdefault(reading, []).append(at)
    for (facts, is_certain), places in sorted(asked.items(), key=lambda item: (not item[0][1], item[1])):
        if not counts.rules_out_repeats(facts):
            spread = prober.spread(block, facts, wanted)
            repeated = {at: measures[at] for at in places if spread.repeats[at]}
            yield from _blamed(Suspect(block, facts[0], facts, [], spread, is_certain), repeated, counts)


def _blamed(like: Suspect, repeated: dict[int, Measure], counts: Counts) -> Iterator[Suspect]:
    """A suspect for each leaf that multiplies the facts, unless it is meant to."""
    leaves, facts = _multipliers(like.block, like.facts, like.spread), max(counts.distinct[leaf] for leaf in like.facts)
    is_lookup = any(counts.distinct.get(leaf, 0) > facts for leaf in leaves)
    meant = [at for at in repeated if is_lookup and _may_be_looked_up(repeated[at], like, leaves, counts)]
    for leaf in leaves:
        suspect = replace(like, leaf=leaf, measures=[at for at in repeated if at not in meant])
        allocates = any(has_word(label, SHARES) for m in repeated.values() for label in m.columns.get(leaf, ()))
        is_grand_total = facts == 1 and not suspect.links
        if allocates or is_grand_total or (suspect.is_spine and suspect.links):
            continue
        if suspect.measures:
            yield replace(suspect, is_certain=suspect.is_certain and not suspect.is_spine)
        elif meant and suspect.is_dimension:
            yield replace(suspect, measures=meant, is_certain=False)


def _readings(measure: Measure, counts: Counts) -> Iterator[tuple[tuple[Path, ...], bool]]:
    """Whose rows a measure may belong to, and whether repeating those is surely wrong.

    `quantity * price` belongs to a line and a product together, but a product that is stored twice repeats it too.
    """
    if not measure.columns.keys() <= counts.distinct.keys() or not counts.distinct:
        return
    if measure.columns:
        yield tuple(sorted(measure.columns)), not measure.is_divided
    if len(measure.columns) != 1:
        amounts = [leaf for leaf, labels in measure.columns.items() if not all(map(is_per_unit, labels))]
        yield (max(amounts or measure.columns or counts.distinct, key=counts.distinct.__getitem__),), False


def _may_be_looked_up(measure: Measure, like: Suspect, leaves: list[Path], counts: Counts) -> bool:
    """A price is meant for each row that refers to it. So is an order's total shown beside its lines, if not summed."""
    labels = [label for labels in measure.columns.values() for label in labels]
    first, spread = like.block.leaves[0], like.spread
    has_one_each = spread.matched.get(first, 0) + spread.extra.get(first, 0) <= counts.distinct.get(first, 0)
    if not measure.is_summed and spread.extra.get(first) and (has_one_each or first not in leaves):
        return True
    is_header = first in measure.columns and not any(has_word(label, "price|unit|rate") for label in labels)
    return bool(labels) and all(map(is_per_unit, labels)) and not is_header


def _multipliers(block: Block, facts: Sequence[Path], spread: Spread) -> list[Path]:
    """Going out from the facts along the joins, the first leaves that have several rows for one fact."""
    varying = [leaf for leaf in block.numbered if spread.extra[leaf]]
    reached, edges = set(facts), [predicate.columns.keys() for predicate in block.predicates]
    while added := {leaf for edge in edges if edge & (reached - {*varying}) for leaf in edge} - reached:
        reached |= added
    unnested = [leaf for leaf in block.leaves if leaf not in block.numbered]
    return [leaf for leaf in varying if leaf in reached] or unnested[:1] or varying[:1]
