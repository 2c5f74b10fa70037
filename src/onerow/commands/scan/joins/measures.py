"""Which values of a query are added up, by the query itself or by whoever reads it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sqlglot import exp
from sqlglot.optimizer.scope import find_all_in_scope, traverse_scope

from onerow.commands.scan.joins.block import Block, Columns, value_columns
from onerow.commands.scan.joins.catalog import NotFollowedError
from onerow.commands.scan.joins.query import Query, is_recursive
from onerow.commands.scan.joins.selects import aggregates, arms, is_grouped, operands, projection
from onerow.profiling.names import ADDITIVE, Hint, hint_of, words_of
from onerow.sqlgen.schema import Kind
from onerow.sqlgen.trees import Expr

Wanted = Mapping[str, bool]  # a query's columns that are measures, each with whether a SUM above adds it up

COUNTED = "onerow_counted"  # in the meta of a SELECT whose number of rows is a measure too
SHARES = "weight|share|pct|percent(age)?|ratio|fraction|split|alloc.*|attribution|credit|portion"
_PER_UNIT = f"price|cost|rate|fee|unit|list|msrp|{SHARES}"
_MONEY = "value|net|gross|mrr|arr|gmv|shipping|freight|discount|refunds?|budget|income|charges?|fare|tips?|hours"
STAMPS = (Hint.UPDATE, Hint.TOOL_STAMP, Hint.LOAD, Hint.SNAPSHOT)
METADATA = (Hint.UPDATE, Hint.TOOL_STAMP, Hint.LOAD, Hint.TOOL_FIELD, Hint.BATCH)
UNCOMPARABLE = (Kind.JSON, Kind.NESTED, Kind.OTHER)


@dataclass(frozen=True)
class Measure:
    """One term of a sum: `a.total - b.refund` has two, whose rows can repeat separately."""

    node: Expr | None  # None for a count or an average, which a sound one-to-many join may be meant to weight
    columns: Columns
    is_summed: bool  # if not, it is only a column of the result
    is_key: bool = False  # of GROUP BY
    is_divided: bool = False  # as when a total is spread over its lines

    @property
    def is_amount(self) -> bool:
        """Whether it is one leaf's own, and not a price that is shown beside the rows that look it up."""
        labels = [label for labels in self.columns.values() for label in labels]
        return len(self.columns) == 1 and (self.is_summed or not all(map(is_per_unit, labels)))

    def merges_in(self, select: exp.Select) -> bool:
        """Whether DISTINCT merges its copies. A window has added them up by then."""
        is_windowed = self.node and isinstance(self.node.find_ancestor(exp.Window, exp.Select), exp.Window)
        return bool(select.args.get("distinct")) and not (is_grouped(select) or is_windowed)


def has_word(label: str, pattern: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in words_of(label))


def is_per_unit(label: str) -> bool:
    """Whether a column reads like a price or a rate, which is rightly repeated for each row that looks it up."""
    return has_word(label, _PER_UNIT) and not has_word(label, ".*total.*|shipping|delivery|order|amount|extended.*")


def is_total(query: Query, node: Expr, label: str, looks_additive: bool = False) -> bool:
    """Whether it makes sense to add up a column of a query's result. `looks_additive` is the evidence of its values."""
    select = arms(node)[0]
    value, hint = projection(select, label), hint_of(label)
    is_ratio = _divides(value) and not (_is_additive(label) or isinstance(value, exp.Sum))
    if is_ratio or value.find(exp.Window, exp.Avg, exp.Min, exp.Max, exp.Distinct):
        return False
    if value.find(exp.Sum, exp.Count) or _is_additive(label) or looks_additive:
        return True
    for reference in value_columns(value) if hint not in (Hint.ID, Hint.UNSUMMABLE, Hint.SEQUENCE) else ():
        inner = (operand := operands(select).get(reference.table)) and query.inner(operand)
        if is_total(query, inner, reference.name) if inner else _is_additive(reference.name):
            return True
    return False


def measures_of(block: Block, wanted: Wanted) -> list[Measure]:
    select, grouped, distinct = block.select, is_grouped(block.select), block.select.args.get("distinct")
    if distinct and distinct.args.get("on"):
        return []
    calls = [c for c in find_all_in_scope(select, exp.Sum, exp.Count, exp.Avg) if not isinstance(c.this, exp.Distinct)]
    if select.args.get("qualify") and not grouped:  # its windows see rows that QUALIFY then drops
        calls = []
    values = [(call.this, True, False) for call in calls if isinstance(call, exp.Sum)]
    for label, is_summed in wanted.items():
        # Beside aggregates, an amount only describes its group, unless it is summed further up.
        if not aggregates(value := projection(select, label)) and (is_summed or not (grouped and calls)):
            values.append((value, is_summed, grouped))
    measures = [
        Measure(term, columns, is_summed, is_key, any(_divides(part) for part, _ in block.definitions(term)))
        for value, is_summed, is_key in values
        for term in _terms(value)
        if (columns := block.resolve(term, values_only=True))
    ]
    counts = [call for call in calls if not (isinstance(call, exp.Sum) and block.resolve(call, values_only=True))]
    counts_rows = bool(counts) if grouped else COUNTED in select.meta and not distinct
    return [*measures, Measure(None, {}, is_summed=True)] if counts_rows else measures


def places(query: Query, wanted: Wanted) -> Iterator[tuple[Block | exp.Union, Wanted]]:
    """Each block and UNION ALL that could repeat a measure, the innermost first."""
    seen: set[tuple[object, ...]] = set()

    def visit(node: Expr, wanted: Wanted) -> Iterator[tuple[Block | exp.Union, Wanted]]:
        if (mark := (id(node), *sorted(wanted.items()))) in seen:
            return
        seen.add(mark)
        if isinstance(node.parent, exp.CTE) and is_recursive(node.parent):
            if wanted:
                raise NotFollowedError(f"a measure comes from the recursive CTE {node.parent.alias}")
        elif isinstance(node, exp.SetOperation):
            keeps_all = _is_union_all(node)
            for arm in arms(node):
                pairs = zip(arm.named_selects, arms(node)[0].named_selects, strict=True)
                yield from visit(arm, {own: wanted[label] for own, label in pairs if keeps_all and label in wanted})
            if isinstance(node, exp.Union) and keeps_all and wanted:
                yield node, wanted
        elif isinstance(node, exp.Select):
            block = Block(query, node)
            _require_no_unnested_sum(node, wanted)
            for inner, its_measures in _below(block, wanted):
                yield from visit(inner, its_measures)
            if len(block.leaves) > 1:
                yield block, wanted

    return visit(query.body, wanted)


def _require_no_unnested_sum(select: exp.Select, wanted: Wanted) -> None:
    """UNNEST among the columns repeats the others, and has no relation to which a repair could apply."""
    lists = {value.alias for value in select.selects if any(find_all_in_scope(value, exp.Explode))}
    if lists and (summed := [label for label, is_summed in wanted.items() if is_summed and label not in lists]):
        raise NotFollowedError(f"an UNNEST beside {summed[0]} repeats it before it is summed. Move the UNNEST to FROM")


def _is_union_all(node: Expr) -> bool:
    node = node.unnest()
    if not isinstance(node, exp.SetOperation):
        return True
    return (
        isinstance(node, exp.Union)
        and not node.args.get("distinct")
        and all(map(_is_union_all, (node.this, node.expression)))
    )


def _below(block: Block, wanted: Wanted) -> Iterator[tuple[Expr, Wanted]]:
    """The queries that a block reads, with the measures that it takes from each."""
    measures = measures_of(block, wanted)
    for leaf in block.leaves:
        if inner := block.query.inner(block.operand(leaf)):
            ranked = sorted(measures, key=lambda measure: measure.is_summed)
            yield inner, {label: measure.is_summed for measure in ranked for label in measure.columns.get(leaf, ())}
    for measure in measures:  # a sum of several leaves' columns has separate terms only where it is written
        for value, path in block.definitions(measure.node) if measure.node else ():
            if path and len(_terms(value)) > 1 and len(block.resolve(value, path)) > 1 and value.parent:
                yield block.selects[path], {value.parent.alias: measure.is_summed}
    for select in block.selects.values():
        for inner in _subqueries(select):
            yield inner, {}


def _subqueries(select: exp.Select) -> Iterator[Expr]:
    """Those in expressions, and LATERAL ones. One that depends on the outer row cannot be measured alone."""
    scope = traverse_scope(select)[-1]
    lateral = [nested for function in scope.udtf_scopes for nested in function.subquery_scopes]
    for inner in scope.subquery_scopes + lateral:
        if not any(reference.table for reference in inner.external_columns):
            yield inner.expression
        elif inner.expression.find(exp.Sum) and inner.expression.find(exp.Join):
            raise NotFollowedError("a subquery that depends on the outer row takes a sum over a join")


def _is_additive(label: str) -> bool:
    hint = hint_of(label)
    return hint in ADDITIVE or (hint in (None, Hint.DESCRIPTION) and has_word(label, _MONEY))


def _terms(value: Expr) -> list[Expr]:
    if isinstance(value, exp.Add | exp.Sub):
        return _terms(value.this) + _terms(value.expression)
    is_wrapper = isinstance(value, exp.Paren | exp.Neg | exp.Cast | exp.Round)
    has_default = isinstance(value, exp.Coalesce) and not any(other.find(exp.Column) for other in value.expressions)
    return _terms(value.this) if is_wrapper or has_default else [value]


def _divides(value: Expr) -> bool:
    divisors = (
        column
        for division in value.find_all(exp.Div, exp.SafeDivide)
        for column in division.expression.find_all(exp.Column, exp.Count)
    )
    return any(not has_word(divisor.name, "rate|fx") for divisor in divisors)
