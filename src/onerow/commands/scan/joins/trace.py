"""Repairs a query one fault at a time, until it repeats no measure, and compares the totals before and after."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from math import isclose

from sqlglot import exp

from onerow.commands.scan.case import Inflation, JoinFinding
from onerow.commands.scan.joins.block import Block, ref
from onerow.commands.scan.joins.catalog import NotFollowedError
from onerow.commands.scan.joins.culprits import Suspect, relation_name, suspects
from onerow.commands.scan.joins.measures import Wanted, is_total, measures_of, places
from onerow.commands.scan.joins.probes import Prober
from onerow.commands.scan.joins.query import Query, arms
from onerow.commands.scan.joins.repairs import Repairs, counted_once
from onerow.commands.scan.joins.unions import SETTLED, Overlap, overlap_in
from onerow.core.errors import counted, listed
from onerow.sqlgen.schema import NUMBERS, Column, Kind
from onerow.sqlgen.trees import Expr, name, sql

_MOST_FAULTS = 12


@dataclass(frozen=True)
class Step:
    place: Expr  # the SELECT or the UNION that is at fault
    findings: list[JoinFinding]
    repaired: Query | None


class Trace:
    """`columns` are those of the result, and `measures` names any that their values show to be additive."""

    def __init__(self, query: Query, columns: Sequence[Column], measures: Sequence[str]) -> None:
        self.query, self._prober = query, Prober(query.catalog.engine)
        self._outputs = dict(zip(arms(query.body)[0].named_selects, columns, strict=False))
        self._numbers = [label for label, col in self._outputs.items() if col.kind in NUMBERS]
        self._totals = [n for n in self._numbers if self._outputs[n].name in measures or is_total(query, query.body, n)]
        self._original = query
        self.findings: list[JoinFinding] = []

    def run(self) -> None:
        for _ in range(_MOST_FAULTS):
            if (step := next(self._steps(), None)) is None:
                return
            changed = self._changed(self.query, step.repaired) if step.repaired else []
            if step.repaired and changed:
                self.query = step.repaired
            else:  # there is no repair, or something further up undoes the repeats
                step.place.meta[SETTLED] = True
            if changed or not step.repaired:
                for finding in step.findings:
                    finding.weak = not step.repaired
                    finding.inflation = {
                        self._outputs[label].name: Inflation(0, 0) for label in changed if label in self._totals
                    }
                self.findings += step.findings
        raise NotFollowedError(f"it has over {_MOST_FAULTS} faults. Repair these, and scan again")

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
                yield from () if SETTLED in place.select.meta else self._repairs(place, wanted)
            elif overlap := overlap_in(self._prober, self.query, place, wanted):
                yield Step(place, [_union_finding(overlap)], overlap.query)

    def _repairs(self, block: Block, wanted: Wanted) -> Iterator[Step]:
        """The best first."""
        found = [Repairs(self._prober, suspect, wanted) for suspect in suspects(self._prober, block, wanted)]
        certain = [repairs for repairs in found if repairs.suspect.is_certain]
        for attempt, among in ((Repairs.of_a_flaw, found), (Repairs.by_aggregating, certain)):
            for repairs in among:
                if repair := attempt(repairs):
                    yield Step(block.select, [_join_finding(repairs.suspect, repair.reason)], repair.block.query)
        measures = measures_of(block, wanted)
        for suspect in (repairs.suspect for repairs in found):
            if suspect.is_dimension and any(suspect.leaf in measures[at].columns for at in suspect.measures):
                reason = "Those rows differ in a value that the total depends on, and no column says which is right."
                yield Step(block.select, [_join_finding(suspect, reason)], None)
        if certain:
            repair = counted_once([repairs.suspect for repairs in certain], wanted)
            reason = repair.reason if repair else "Aggregate it before the join."
            findings = {each.leaf: _join_finding(each.suspect, reason) for each in reversed(certain)}
            yield Step(block.select, list(reversed(findings.values())), repair.block.query if repair else None)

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


def _join_finding(suspect: Suspect, reason: str) -> JoinFinding:
    block, on = suspect.block, suspect.origin[1]
    operand = block.operand(suspect.facts[0])
    facts = relation_name(block.query.origin(operand, block.query.columns(operand)[0])[0])
    rows = f"several rows for one {' + '.join(on)}" if on else "several rows and no join condition"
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
    return JoinFinding("join_fan_out", overlap.rows, evidence, relation=again, on=overlap.on, factor=overlap.factor)
