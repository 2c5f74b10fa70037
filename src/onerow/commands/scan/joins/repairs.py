"""Ways to stop a join from repeating a measure. Each edits a copy of the query, which is then measured again."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

from sqlglot import exp

from onerow.commands.scan.joins import conditions
from onerow.commands.scan.joins.block import Block, bare, ref
from onerow.commands.scan.joins.conditions import tables_in
from onerow.commands.scan.joins.culprits import VALIDITY, Suspect
from onerow.commands.scan.joins.measures import METADATA, STAMPS, UNCOMPARABLE, Wanted, has_word, measures_of
from onerow.commands.scan.joins.probes import Prober
from onerow.commands.scan.joins.selects import operands, unused
from onerow.core.errors import counted, listed
from onerow.profiling.names import Hint, hint_of
from onerow.sqlgen.schema import MOMENTS, NUMBERS, Column
from onerow.sqlgen.trees import Expr, alias, all_of, name, sorted_by, sql

_MOST_CONDITIONS = 40  # that are tried, all in one statement
_LEAST_MATCHED = 0.9  # of the facts, under a LEFT JOIN, which keeps those that an added condition leaves unmatched
_STACKED_RATES = "tax(es)?|vat|commissions?|royalty|fees?"  # of which several may apply to one amount


@dataclass(frozen=True)
class Repair:
    block: Block | None  # None if the data does not say what the total should be
    reason: str  # what is wrong, and what the repair does


class Repairs:
    def __init__(self, prober: Prober, suspect: Suspect, wanted: Wanted) -> None:
        self.prober, self.suspect, self.wanted = prober, suspect, wanted
        self.block, self.leaf, self.label = suspect.block, suspect.leaf, suspect.leaf[-1]
        self.select, self.measures = self.block.selects[self.leaf[:-1]], measures_of(self.block, wanted)
        self.tests = [p.node for p in self.block.predicates if p.path == self.leaf[:-1] and self.leaf in p.columns]
        self.used = self.block.used_columns(self.leaf)
        # Each row of these is a fact, even if it equals another: two payments of 10 are 20.
        self.owners = {leaf for m in self.measures if m.is_amount for leaf in m.columns} | {*suspect.facts}
        if suspect.is_dimension:
            self.owners.discard(self.leaf)

    def of_a_flaw(self) -> Repair | None:
        """A repair that the data shows to be what the query meant."""
        if self.leaf not in self.block.numbered:
            return None
        may_lose_rows = self.suspect.is_dimension or not (self.leaf in self.owners or self.block.is_shared(self.leaf))
        fewer_rows = chain(self._copies(), self._versions()) if may_lose_rows and self.suspect.links else ()
        return next(filter(self._works, chain(self._conditions(), self._overlaps(), fewer_rows)), None)

    def undecided(self) -> Repair | None:
        """The leaf gives a price or a rate, has several for one fact, and no repair can choose."""
        suspect = self.suspect
        factors = [label for at in suspect.measures for label in self.measures[at].columns.get(self.leaf, ())]
        if not factors:
            return None
        for condition, matched in self._matches:
            if (lost := suspect.spread.matched[self.leaf] - matched) < matched:
                return Repair(None, f"It may lack {self._text(condition)}, but {counted(lost, 'row')} would not match.")
        labels = (*factors, suspect.relation)
        is_dated = any(col.kind in MOMENTS and col.name in suspect.on for col in self._columns[self.label])
        is_rate = is_dated or any(has_word(label, "rates?") for label in labels)
        adds_up = suspect.shown or any(has_word(label, _STACKED_RATES) for label in labels)
        is_price = any(has_word(label, "prices?|fx|exchange") for label in labels) or (is_rate and not adds_up)
        reason = f"Those rows differ in {listed(factors)}, and no column says which is right."
        return Repair(None, reason) if suspect.is_dimension or is_price else None

    def _works(self, repair: Repair) -> bool:
        """Each fact now meets one row at most, and no fact is lost."""
        if not repair.block or self.prober.spread(repair.block, self.suspect.facts, self.wanted).extra[self.leaf]:
            return False
        before, after = (self.prober.counts(block).distinct for block in (self.block, repair.block))
        return all(before.get(leaf) == after.get(leaf) for leaf in self.owners)

    def _conditions(self) -> Iterator[Repair]:
        join = self.block.operand(self.leaf).parent
        share = _LEAST_MATCHED if isinstance(join, exp.Join) and join.side == "LEFT" else 1
        for condition, matched in self._matches:
            if matched >= share * self.suspect.spread.matched[self.leaf]:
                block = self.block.copy()
                conditions.add_condition(block.selects[self.leaf[:-1]], condition)
                yield Repair(block, f"The join lacks a condition. The repair adds {self._text(condition)}.")

    def _overlaps(self) -> Iterator[Repair]:
        if not self.suspect.has_ranges:
            return
        bounds = self.suspect.compared
        start = next((label for label in bounds if hint_of(label) is Hint.START), bounds[0])
        block, later = self.block.copy(), unused("later", operands(self.select))
        rows, tests = bare(self.block.operand(self.leaf), later), all_of(self.tests)
        for reference in tests.find_all(exp.Column):
            if reference.table == self.label:
                reference.set("table", name(later))
        tests = tests.and_(ref(later, start) > ref(self.label, start), wrap=not isinstance(tests, exp.And))
        is_latest = sql("NOT EXISTS (SELECT 1 FROM $rows WHERE $tests)", rows=rows, tests=tests)
        block.selects[self.leaf[:-1]].where(is_latest, copy=False)
        yield Repair(block, f"Its ranges overlap. Of those that apply, the repair takes the latest by {start}.")

    def _copies(self) -> Iterator[Repair]:
        """Rows that differ only where the query does not look are copies too, unless each may add to a total."""
        suspect, columns = self.suspect, self._columns[self.label]
        is_weighed = any(self.leaf in measure.columns or not measure.node for measure in self.measures)
        if suspect.has_one_row_a_key or (suspect.is_certain and not is_weighed):
            kept = [col for col in columns if col.name in self.used]
        elif len(columns) >= len(suspect.stored_columns):
            kept = [col for col in columns if col.name in self.used or hint_of(col.name) not in METADATA]
        else:
            return
        if not any(col.kind in UNCOMPARABLE for col in kept):
            block = self.block.copy()
            values = [alias(ref(self.label, col.name), col.name) for col in kept]
            block.wrap(self.leaf, "SELECT DISTINCT $values FROM $rows", values=values)
            yield Repair(block, "Those rows agree in all that the query reads. The repair takes each once.")

    def _versions(self) -> Iterator[Repair]:
        columns = self._columns[self.label]
        if not (self.suspect.has_one_row_a_key and self.keys):
            return
        stamps = [col.name for col in columns if col.kind in MOMENTS | NUMBERS and _orders_versions(col.name)]
        distinct = "" if any(col.kind in UNCOMPARABLE for col in columns if col.name in self.used) else "DISTINCT"
        for stamp in sorted(stamps, key=lambda label: hint_of(label) is not Hint.UPDATE)[:2]:
            block, label = self.block.copy(), unused("recency", self.used)
            newest = [sorted_by(ref(self.label, stamp), descending=True)]
            # RANK, so that a tie between different rows is not settled by chance.
            rank = sql("rank() OVER (PARTITION BY $keys ORDER BY $newest)", keys=self.keys, newest=newest)
            block.wrap(self.leaf, "SELECT $used, $rank FROM $rows", rank=alias(rank, label))
            block.wrap(self.leaf, f"SELECT {distinct} $used FROM $rows WHERE $rank = 1", rank=ref(self.label, label))
            yield Repair(block, f"Those rows are versions. The repair takes the newest by {stamp}.")

    @cached_property
    def _matches(self) -> list[tuple[Expr, int]]:
        """The conditions that leave no fact with two rows of the leaf, by how many facts they leave with one."""
        suspect = self.suspect
        sides = [(table, col) for table, columns in self._columns.items() for col in columns]
        ours = [(table, col) for table, col in sides if table == self.label and col.name not in suspect.on]
        theirs = [(table, col) for table, col in sides if table != self.label]
        if suspect.is_spine:  # a cross join is meant, unless the two sides share an id
            ours = [(table, col) for table, col in ours if hint_of(col.name) is Hint.ID]
        flags = conditions.flags(ours if suspect.is_certain or suspect.is_dimension else ())
        links = islice(chain(conditions.ranges(ours, theirs), conditions.equalities(ours, theirs)), _MOST_CONDITIONS)
        tried = [*links, *flags]
        counts = self.prober.matches(self.block, suspect.facts, self.leaf, tried) if tried else []
        matches = [(condition, one) for condition, (one, several) in zip(tried, counts, strict=True) if not several]
        return sorted(matches, key=lambda match: -match[1])

    @cached_property
    def _columns(self) -> dict[str, list[Column]]:
        """Those of each relation in the leaf's own SELECT."""
        query = self.block.query
        read = {table: query.columns(operand) for table, operand in operands(self.select).items()}
        references = [ref(table, label) for table, labels in read.items() for label in labels]
        rows = Block(query, self.select).joined_rows(alias(value, f"c{at}") for at, value in enumerate(references))
        kinds = (col.kind for col in self.prober.describe(query, rows))
        return {table: [Column(label, next(kinds), "") for label in labels] for table, labels in read.items()}

    @cached_property
    def keys(self) -> list[Expr]:
        """The leaf's side of each equality."""
        pairs = [(test.this, test.expression) for test in self.tests if isinstance(test, exp.EQ | exp.NullSafeEQ)]
        sides = [side for pair in pairs for side in (pair, pair[::-1])]
        keys = (key for key, other in sides if tables_in(key) == {self.label} and self.label not in tables_in(other))
        return list(dict.fromkeys(keys))

    def _text(self, condition: Expr) -> str:
        return self.prober.engine.dialect.render(self.block.query.statement(condition))


def _orders_versions(label: str) -> bool:
    hint = hint_of(label)
    return hint in STAMPS or has_word(label, "version") or (hint is Hint.START and has_word(label, VALIDITY))
