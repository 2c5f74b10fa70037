"""Ways to stop a join from repeating a measure. Each edits a copy of the query, which is then measured again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from sqlglot import exp

from onerow.commands.scan.joins.block import Block, bare, ref
from onerow.commands.scan.joins.culprits import VALIDITY, Suspect
from onerow.commands.scan.joins.measures import Wanted, has_word, measures_of
from onerow.commands.scan.joins.probes import Prober
from onerow.commands.scan.joins.query import is_grouped, operands, unused
from onerow.core.errors import listed
from onerow.profiling.names import ADDITIVE, Hint, hint_of
from onerow.sqlgen.schema import MOMENTS, NUMBERS, Column, Kind
from onerow.sqlgen.trees import Expr, alias, all_of, name, sorted_by, sql

STAMPS = (Hint.UPDATE, Hint.TOOL_STAMP, Hint.LOAD, Hint.SNAPSHOT)
METADATA = (*STAMPS, Hint.TOOL_FIELD, Hint.BATCH)
UNCOMPARABLE = (Kind.JSON, Kind.NESTED, Kind.OTHER)
_MOST_CONDITIONS = 40
_FEW_REPEATS = 1.5  # below this factor, most keys have one row


@dataclass(frozen=True)
class Repair:
    block: Block
    reason: str  # what is wrong, and what the repair does


class Repairs:
    def __init__(self, prober: Prober, suspect: Suspect, wanted: Wanted) -> None:
        self.prober, self.suspect, self.wanted = prober, suspect, wanted
        self.block, self.leaf, self.label = suspect.block, suspect.leaf, suspect.leaf[-1]
        self.select, self.measures = self.block.selects[self.leaf[:-1]], measures_of(self.block, wanted)
        self.has_measure = any([*measure.columns] == [self.leaf] and measure.is_summed for measure in self.measures)
        self.own = [p.node for p in self.block.predicates if p.path == self.leaf[:-1] and self.leaf in p.columns]

    def of_a_flaw(self) -> Repair | None:
        """A repair that the data shows to be what the query meant."""
        if self.leaf not in self.block.numbered:
            return None
        candidates = (repair for kind in (self._conditions, self._ranges, self._copies) for repair in kind())
        return next(filter(self._works, candidates), None)

    def _works(self, repair: Repair) -> bool:
        """Each fact now meets one row at most, and every row that holds a measure is still there."""
        if self.prober.spread(repair.block, self.suspect.facts, self.wanted).extra[self.leaf]:
            return False
        before, after = (self.prober.counts(block).distinct for block in (self.block, repair.block))
        owners = {
            *self.suspect.facts,
            *(leaf for m in self.measures if len(m.columns) == 1 and m.is_summed for leaf in m.columns),
        }
        return all(
            before[leaf] == after[leaf] for leaf in owners - ({self.leaf} if self.suspect.is_dimension else set())
        )

    @cached_property
    def _columns(self) -> dict[str, list[Column]]:
        """Those of each relation in the leaf's own SELECT."""
        read = {label: self.block.query.columns(operand) for label, operand in operands(self.select).items()}
        names = [(label, own) for label, columns in read.items() for own in columns]
        rows = Block(self.block.query, self.select).joined_rows(
            alias(ref(*pair), f"c{at}") for at, pair in enumerate(names)
        )
        kinds = iter(self.prober.describe(self.block.query, rows))
        return {label: [Column(own, next(kinds).kind, "") for own in columns] for label, columns in read.items()}

    @cached_property
    def _keys(self) -> list[Expr]:
        """The leaf's side of each equality."""
        pairs = [(test.this, test.expression) for test in self.own if isinstance(test, exp.EQ | exp.NullSafeEQ)]
        sides = [side for pair in pairs for side in (pair, pair[::-1])]
        return [ours for ours, theirs in sides if _tables(ours) == {self.label} and self.label not in _tables(theirs)]

    def _conditions(self) -> Iterator[Repair]:
        """A forgotten part of the join: the condition that leaves each fact exactly one row."""
        conditions = list(self._forgotten())[:_MOST_CONDITIONS]
        if not conditions:
            return
        join = self.block.operand(self.leaf).parent
        matched = self.suspect.spread.matched[self.leaf]
        least = matched * (0.9 if isinstance(join, exp.Join) and join.side == "LEFT" else 1)
        matches = self.prober.matches(self.block, self.suspect.facts, self.leaf, conditions)
        for condition, (one, several) in sorted(zip(conditions, matches, strict=True), key=lambda pair: -pair[1][0]):
            if one >= least and not several:
                block = self.block.copy()
                _add_condition(block.selects[self.leaf[:-1]], condition)
                text = self.prober.engine.dialect.render(block.query.statement(condition))
                yield Repair(block, f"The join lacks a condition. The repair adds {text}.")

    def _forgotten(self) -> Iterator[Expr]:
        ours = [
            col for col in self._columns[self.label] if col.name not in self.suspect.on and col.kind not in UNCOMPARABLE
        ]
        theirs = [(label, col) for label, columns in self._columns.items() if label != self.label for col in columns]
        pairs = [(own, label, col) for own, (label, col) in product(ours, theirs) if _may_join(own, col)]
        equalities = [
            _equal(self.label, *pair) for pair in sorted(pairs, key=lambda pair: pair[0].name != pair[2].name)
        ]
        yield from equalities
        if len(namesakes := equalities[: sum(own.name == col.name for own, _, col in pairs)]) > 1:
            yield all_of(namesakes)
        starts, ends = (
            [ref(self.label, c.name) for c in ours if c.kind in MOMENTS and hint_of(c.name) is hint]
            for hint in (Hint.START, Hint.END)
        )
        days = [
            ref(label, col.name) for label, col in theirs if col.kind in MOMENTS and hint_of(col.name) not in METADATA
        ]
        for start, end, day in product(starts, ends, days):
            for within in (exp.LT, exp.LTE):
                before = within(this=day.copy(), expression=end.copy())
                yield sql("$day >= $start AND ($before OR $end IS NULL)", day=day, start=start, before=before, end=end)
        for col in ours if self.suspect.is_certain or self.suspect.is_dimension else ():
            if col.kind is Kind.BOOLEAN and has_word(col.name, "current|latest|primary|default|active"):
                yield ref(self.label, col.name)

    def _ranges(self) -> Iterator[Repair]:
        if not self.suspect.has_ranges:
            return
        bounds = self.suspect.compared
        start = next((label for label in bounds if hint_of(label) is Hint.START), bounds[0])
        block, later = self.block.copy(), unused("later", operands(self.select))
        rows, tests = bare(self.block.operand(self.leaf)), all_of(self.own)
        rows.args["alias"].set("this", name(later))
        for reference in tests.find_all(exp.Column):
            if reference.table == self.label:
                reference.set("table", name(later))
        tests = all_of([tests, ref(later, start) > ref(self.label, start)])
        block.selects[self.leaf[:-1]].where(
            sql("NOT EXISTS (SELECT 1 FROM $rows WHERE $tests)", rows=rows, tests=tests), copy=False
        )
        yield Repair(
            block, f"Its ranges overlap. Where several apply, the repair takes the one with the latest {start}."
        )

    def _copies(self) -> Iterator[Repair]:
        """The leaf holds the same thing twice: as copies, or as versions of which a column says which is newest."""
        suspect, query, columns = self.suspect, self.block.query, self._columns[self.label]
        stored = query.columns(suspect.origin[0])
        is_keyed = suspect.origin[1] == stored[:1] and suspect.factor < _FEW_REPEATS
        is_dimension = suspect.is_dimension or (
            is_keyed and not any(hint_of(label) is Hint.SEQUENCE for label in stored)
        )
        used = self.block.used_columns(self.leaf)
        is_whole = len(columns) >= len(stored) and all(
            col.name in used or hint_of(col.name) in METADATA for col in columns
        )
        if (self.has_measure or self._is_shared) and not suspect.is_dimension:
            return  # two equal payments are two payments
        is_weighted = any(self.leaf in measure.columns or not measure.node for measure in self.measures)
        if not any(col.kind in UNCOMPARABLE for col in columns if col.name in used):
            template = "SELECT DISTINCT $used FROM $rows"
            if is_dimension or is_whole or (not is_weighted and suspect.is_certain):
                reason = "Those rows agree in all that the query reads. The repair takes each once."
                yield Repair(self._wrapped(template), reason)
            elif len(columns) >= len(stored) and not any(col.kind in UNCOMPARABLE for col in columns):
                kept = [
                    alias(ref(self.label, c.name), c.name)
                    for c in columns
                    if c.name in used or hint_of(c.name) not in METADATA
                ]
                yield Repair(
                    self._wrapped("SELECT DISTINCT $kept FROM $rows", kept=kept),
                    "Those rows are copies. The repair takes each once.",
                )
        stamps = [col.name for col in columns if col.kind in MOMENTS | NUMBERS and _orders_versions(col.name)]
        for stamp in (
            sorted(stamps, key=lambda label: hint_of(label) is not Hint.UPDATE)[:2]
            if is_dimension and self._keys
            else ()
        ):
            newest = sorted_by(ref(self.label, stamp), descending=True)
            # RANK, so that a tie between different rows is not settled by chance.
            rank = sql("rank() OVER (PARTITION BY $keys ORDER BY $newest)", keys=self._keys, newest=[newest])
            label = unused("recency", used)
            block = self._wrapped("SELECT $used, $rank FROM $rows", rank=alias(rank, label))
            block.wrap(self.leaf, "SELECT DISTINCT $used FROM $rows WHERE $rank = 1", rank=ref(self.label, label))
            yield Repair(block, f"Those rows are versions. The repair takes the newest by {stamp}.")

    @property
    def _is_shared(self) -> bool:
        """Whether another part of the query reads the leaf's SELECT too, and may need the rows that a repair drops."""
        ctes = (
            select.find_ancestor(exp.CTE)
            for path, select in self.block.selects.items()
            if path and path == self.leaf[: len(path)]
        )
        return any(cte and self.block.query.uses(cte.alias) > 1 for cte in ctes)

    def _wrapped(self, template: str, **parts: Expr | list[Expr]) -> Block:
        block = self.block.copy()
        block.wrap(self.leaf, template, **parts)
        return block

    def by_aggregating(self) -> Repair | None:
        """Sum the leaf for each key before the join, if the query needs nothing else of its rows."""
        if (
            len(self.leaf) > 1
            or not self._keys
            or self.select.args.get("distinct")
            or not all(m.node for m in self.measures)
        ):
            return None
        block = self.block.copy()
        terms = [m.node for m in measures_of(block, self.wanted) if m.node and _tables(m.node) == {self.label}]
        keys = list(dict.fromkeys(self._keys))
        if not terms or not all(isinstance(key, exp.Column) for key in keys) or not all(map(_is_summable, terms)):
            return None
        sums: dict[Expr, str] = {}
        for term in terms:
            label = unused(
                term.name if isinstance(term, exp.Column) else "total", [*sums.values(), *(key.name for key in keys)]
            )
            term.replace(exp.Column(this=name(sums.setdefault(term.copy(), label)), table=name(self.label))).meta[
                "summed"
            ] = True
        rest = [c for c in block.select.find_all(exp.Column) if c.table == self.label and "summed" not in c.meta]
        if not all(reference in keys for reference in rest):
            return None
        values = [
            *(alias(key, key.name) for key in keys),
            *(alias(sql("sum($term)", term=term), label) for term, label in sums.items()),
        ]
        block.wrap(self.leaf, "SELECT $values FROM $rows GROUP BY $keys", values=values, keys=keys)
        return Repair(block, f"The repair sums its rows for each {listed(key.name for key in keys)} before the join.")


def counted_once(suspects: Sequence[Suspect], wanted: Wanted) -> Repair | None:
    """The last resort, which keeps every row: each measure stays on one of its copies, and is NULL on the others."""
    block = suspects[0].block.copy()
    select, measures = block.select, measures_of(block, wanted)
    if select.args.get("qualify") and not is_grouped(select):
        return None
    terms = {
        at: (term, suspect.facts) for suspect in suspects for at in suspect.measures if (term := measures[at].node)
    }
    ids = {
        leaf: block.row_number(leaf) for leaf in dict.fromkeys(leaf for suspect in suspects for leaf in suspect.facts)
    }
    shown = (
        [*select.args["group"].expressions]
        if select.args.get("group")
        else []
        if is_grouped(select)
        else select.selects
    )
    order = list(
        dict.fromkeys(c for value in shown for c in value.find_all(exp.Column) if c.table == suspects[0].leaf[0])
    )
    values: dict[Expr, str] = {}
    joined, aliases = unused("joined", operands(select)), set(operands(select))
    for term, facts in terms.values():
        is_conditional = block.resolve(term).keys() != set(facts) or term.find_ancestor(exp.Filter)
        test = all_of(
            [sql("$term <> 0", term=term), *(f.expression.this for f in [term.find_ancestor(exp.Filter)] if f)]
        )
        first = [sql("CASE WHEN $test THEN 0 ELSE 1 END", test=test)] if is_conditional else []
        function = "dense_rank" if select.args.get("distinct") and not is_grouped(select) else "row_number"
        number = sql(
            f"{function}() OVER (PARTITION BY $ids ORDER BY $order)",
            ids=[ids[leaf] for leaf in facts],
            order=[sorted_by(v, descending=False) for v in first + order or [ids[facts[0]]]],
        )
        label = values.setdefault(number, unused(f"{facts[0][-1]}_copy", values.values()))
        term.replace(sql("CASE WHEN $number = 1 THEN $term END", number=ref(joined, label), term=term))
    rows = block.joined_rows([])
    rows.set("windows", None)
    for clause in ("from_", "joins", "laterals", "where"):
        select.set(clause, None)
    for reference in [
        reference
        for reference in select.find_all(exp.Column)
        if reference.table in aliases and not _is_shadowed(reference, select)
    ]:
        reference.replace(ref(joined, values.setdefault(reference.copy(), unused(reference.name, values.values()))))
    rows.set("expressions", [alias(value, label) for value, label in values.items()])
    select.from_(rows.subquery(name(joined), copy=False), copy=False)
    return Repair(block, "Those rows differ, so the repair keeps them all and counts each amount on only one of them.")


def _is_shadowed(reference: exp.Column, select: exp.Select) -> bool:
    inner = reference.parent_select
    return inner is not None and inner is not select and reference.table in operands(inner)


def _tables(value: Expr) -> set[str]:
    return {reference.table for reference in value.find_all(exp.Column)}


def _is_summable(term: Expr) -> bool:
    """Whether it is NULL for a fact that an outer join matches with nothing, and no FILTER picks among its rows."""
    return not term.find(exp.Coalesce, exp.Case, exp.If, exp.Anonymous) and not term.find_ancestor(
        exp.Filter, exp.Window
    )


def _orders_versions(label: str) -> bool:
    hint = hint_of(label)
    return hint in STAMPS or has_word(label, "version") or (hint is Hint.START and has_word(label, VALIDITY))


def _may_join(ours: Column, theirs: Column) -> bool:
    if {hint_of(ours.name), hint_of(theirs.name)} & {*ADDITIVE, Hint.UPDATE, Hint.TOOL_FIELD}:
        return False
    if {ours.kind, theirs.kind} <= MOMENTS:
        return True
    short, long = sorted((ours.name.lower(), theirs.name.lower()), key=len)
    is_named_alike = short == long or (short != "id" and (long.endswith(f"_{short}") or long.startswith(f"{short}_")))
    return ours.kind is theirs.kind and is_named_alike


def _equal(label: str, ours: Column, other: str, theirs: Column) -> Expr:
    left, right = ref(label, ours.name), ref(other, theirs.name)
    if ours.kind is theirs.kind:
        return left.eq(right)
    return sql("CAST($left AS DATE) = CAST($right AS DATE)", left=left, right=right)


def _add_condition(select: exp.Select, condition: Expr) -> None:
    """To the ON of the first join that sees all its tables, or else to WHERE."""
    last = [operand for label, operand in operands(select).items() if label in _tables(condition)][-1]
    if isinstance(last.parent, exp.Join) and last.parent.args.get("on"):
        last.parent.on(condition.copy(), copy=False)
    else:
        select.where(condition.copy(), copy=False)
