"""Repairs a query one fault at a time, until it repeats no measure, and compares the totals before and after."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import product
from math import isclose

from sqlglot import exp

from onerow.commands.scan.case import Inflation, JoinFinding
from onerow.commands.scan.joins.aggregation import counted_once, summed_first
from onerow.commands.scan.joins.block import Block, Path, ref
from onerow.commands.scan.joins.catalog import NotFollowedError
from onerow.commands.scan.joins.culprits import Suspect, suspects
from onerow.commands.scan.joins.measures import COUNTED, Wanted, is_total, places
from onerow.commands.scan.joins.probes import Prober
from onerow.commands.scan.joins.query import Query
from onerow.commands.scan.joins.repairs import Repair, Repairs
from onerow.commands.scan.joins.selects import aggregates, arms
from onerow.commands.scan.joins.unions import SETTLED, Overlap, overlap_in
from onerow.core.errors import counted, listed
from onerow.sqlgen.schema import NUMBERS, Column, Kind
from onerow.sqlgen.trees import Expr, name, sql

_MOST_FAULTS = 12


@dataclass(frozen=True)
class Step:
    place: Expr  # the SELECT or the UNION that is at fault
    leaves: list[Path]
    findings: list[JoinFinding]
    repaired: Query | None


class Trace:
    """`columns` are those of the result, and `measures` names any that their values show to be additive."""

    def __init__(self, query: Query, columns: Sequence[Column], measures: Sequence[str]) -> None:
        self.query, self._prober = query, Prober(query.catalog.engine)
        self._outputs = dict(zip(arms(query.body)[0].named_selects, columns, strict=False))
        self._numbers = [label for label, col in self._outputs.items() if col.kind in NUMBERS]
        self._totals = [n for n in self._numbers if is_total(query, query.body, n, self._outputs[n].name in measures)]
        self._original = query
        self.findings: list[tuple[JoinFinding, list[str]]] = []  # each with the totals that it inflates

    def run(self) -> None:
        while step := next(self._steps(), None):
            if len(self.findings) >= _MOST_FAULTS:
                raise NotFollowedError(f"it has over {_MOST_FAULTS} faults. Repair these, and scan again")
            changed = self._changed(self.query, step.repaired) if step.repaired else []
            if step.repaired and changed:
                self.query = step.repaired
            else:  # there is no repair, or something further up undoes the repeats
                step.place.meta.setdefault(SETTLED, set()).update(step.leaves)
            for finding in step.findings if changed or not step.repaired else ():
                finding.weak = not step.repaired
                self.findings.append((finding, [self._outputs[n].name for n in changed if n in self._totals]))

    def count_rows(self) -> None:
        """Look for a join that explains the result's repeated rows, though it repeats no amount."""
        self.query.body.meta[COUNTED] = True
        self.run()

    @property
    def grain(self) -> list[str] | None:
        """The columns by which a summary is grouped, if it shows them all. Its rows are then distinct facts."""
        select = self.query.body
        if not (isinstance(select, exp.Select) and any(map(aggregates, select.selects))):
            return None
        keys = {value.alias: value.unalias() for value in select.selects if not aggregates(value)}
        group = select.args.get("group")
        is_shown = not group or all(key in keys.values() or key.find(exp.Rollup) for key in group.expressions)
        return [self._outputs[label].name for label in keys] if is_shown and not keys.keys() & self._totals else None

    @property
    def inflation(self) -> dict[str, Inflation]:
        if self.query is self._original:
            return {}
        before, after = self._sums(self._original), self._sums(self.query)
        changed = [label for label in self._changed(self._original, self.query) if label in self._totals]
        return {self._outputs[label].name: Inflation(before[label], after[label]) for label in changed}

    @property
    def fix(self) -> str | None:
        if self.query is self._original:
            return None
        statement = self.query.statement(self.query.body)
        for value, col in zip(arms(statement)[0].selects, self._outputs.values(), strict=False):
            if value.alias != col.name:  # which differs in case
                value.set("alias", name(col.name))
        for value in list(statement.find_all(exp.Alias)):
            if isinstance(value.this, exp.Column) and value.this.name == value.alias:
                value.replace(value.this)
        return self._prober.engine.dialect.render(statement, pretty=True)

    def _steps(self) -> Iterator[Step]:
        for place, wanted in places(self.query, dict.fromkeys(self._totals, False)):
            if isinstance(place, Block):
                yield from self._repairs(place, wanted)
            elif overlap := overlap_in(self._prober, self.query, place, wanted):
                yield Step(place, [], [_union_finding(overlap)], overlap.query)

    def _repairs(self, block: Block, wanted: Wanted) -> Iterator[Step]:
        """The best first."""
        settled = block.select.meta.get(SETTLED, ())
        found = [suspect for suspect in suspects(self._prober, block, wanted) if suspect.leaf not in settled]
        repairers = [Repairs(self._prober, suspect, wanted) for suspect in found]
        for attempt, repairs in product((Repairs.of_a_flaw, summed_first, Repairs.undecided), repairers):
            if repair := attempt(repairs):
                yield _step([repairs.suspect], repair)
        if certain := [suspect for suspect in found if suspect.is_certain]:
            yield _step(certain, counted_once(self._prober, certain, wanted))

    def _sums(self, query: Query) -> dict[str, float]:
        """The total of each numeric column of the result, and under '' its rows."""
        # A sum of 4-byte floats would keep only six digits.
        templates = [
            "sum(CAST($value AS DOUBLE))" if self._outputs[n].kind is Kind.FLOAT else "sum($value)"
            for n in self._numbers
        ]
        sums = [sql(template, value=ref("r", label)) for template, label in zip(templates, self._numbers, strict=True)]
        totals = self._prober.one(query, sql('SELECT count(*), $sums FROM $rows AS "r"', sums=sums, rows=query.body))
        return dict(zip(["", *self._numbers], map(_number, totals), strict=True))

    def _changed(self, old: Query, new: Query) -> list[str]:
        before, after = self._sums(old), self._sums(new)
        return [label for label in before if not isclose(before[label], after[label], rel_tol=1e-11)]


def _number(total: float | Decimal | None) -> float:
    """The last digits of a sum of floats depend on the order of its terms."""
    value = float(f"{total:.12g}") if isinstance(total, float) else total or 0
    return int(value) if value % 1 == 0 else float(value)


def _step(found: Sequence[Suspect], repair: Repair) -> Step:
    leaves = list(dict.fromkeys(suspect.leaf for suspect in found))
    findings = [_join_finding(next(s for s in found if s.leaf == leaf), repair.reason) for leaf in leaves]
    return Step(found[0].block.select, leaves, findings, repair.block.query if repair.block else None)


def _join_finding(suspect: Suspect, reason: str) -> JoinFinding:
    facts, on = suspect.facts_relation, suspect.origin[1]
    is_by_key = all(isinstance(link.node, exp.EQ | exp.NullSafeEQ) for link in suspect.links)
    rows = f"several rows for one {' + '.join(on)}" if is_by_key else f"several rows that match on {listed(on)}"
    rows = rows if on else "several rows and no join condition"
    evidence = (
        f"{suspect.relation} has {rows}, so a row of {facts} is counted {suspect.factor:.3g} times on average. {reason}"
    )
    return JoinFinding(
        "join_fan_out", suspect.extra_rows, evidence, relation=suspect.relation, on=on, factor=suspect.factor
    )


def _union_finding(overlap: Overlap) -> JoinFinding:
    first, again = overlap.sources
    where = f"{first} twice" if first == again else f"both {first} and {again}"
    evidence = (
        f"UNION ALL takes {counted(overlap.rows, 'row')} from {where}, with the same {listed(overlap.on, 4)}. "
        f"The repair takes each once{f', the newest by {overlap.newest}' if overlap.newest else ''}."
    )
    if overlap.differing > 0:
        evidence += f" It keeps {counted(overlap.differing, 'other')} with a shared key and different values."
    return JoinFinding("join_fan_out", overlap.rows, evidence, relation=again, on=overlap.on, factor=overlap.factor)
