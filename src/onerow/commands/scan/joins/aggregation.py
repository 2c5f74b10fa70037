"""Repairs for a join whose several rows are all real: sum them first, or count the measure on only one of them."""

from collections.abc import Sequence

from sqlglot import exp

from onerow.commands.scan.joins.block import Block, ref
from onerow.commands.scan.joins.conditions import tables_in
from onerow.commands.scan.joins.culprits import Suspect
from onerow.commands.scan.joins.measures import UNCOMPARABLE, Wanted, measures_of
from onerow.commands.scan.joins.probes import Prober
from onerow.commands.scan.joins.repairs import Repair, Repairs
from onerow.commands.scan.joins.selects import group_keys, is_grouped, operands, unused
from onerow.core.errors import listed
from onerow.sqlgen.trees import Expr, alias, all_of, name, sorted_by, sql


def summed_first(join: Repairs) -> Repair | None:
    """Sum the leaf for each key before the join, if the query needs nothing else of its rows."""
    block, keys = join.block.copy(), join.keys
    terms = [m.node for m in measures_of(block, join.wanted) if m.node and tables_in(m.node) == {join.label}]
    is_plain = join.select is join.block.select and not join.select.args.get("distinct")
    only_sums = all(measure.node and not measure.is_key for measure in join.measures)
    if not (join.suspect.is_certain and is_plain and only_sums and keys and terms and all(map(_is_summable, terms))):
        return None
    summed = {id(reference) for term in terms for reference in term.find_all(exp.Column)}
    if {c for c in block.select.find_all(exp.Column) if c.table == join.label and id(c) not in summed} != {*keys}:
        return None
    labels = {key: key.name for key in keys}
    for term in terms:
        label = unused(term.name if isinstance(term, exp.Column) else "total", labels.values())
        term.replace(ref(join.label, labels.setdefault(sql("sum($term)", term=term), label)))
    values = [alias(value, label) for value, label in labels.items()]
    block.wrap(join.leaf, "SELECT $values FROM $rows GROUP BY $keys", values=values, keys=keys)
    return Repair(block, f"The repair sums its rows for each {listed(key.name for key in keys)} before the join.")


def _is_summable(term: Expr) -> bool:
    """Whether it is NULL for a fact that an outer join matches with nothing, and no FILTER picks among its rows."""
    fills_nulls = term.find(exp.Coalesce, exp.Case, exp.If, exp.Greatest, exp.Least, exp.Anonymous, exp.Window)
    return not fills_nulls and not term.find_ancestor(exp.Filter, exp.Window)


def counted_once(prober: Prober, suspects: Sequence[Suspect], wanted: Wanted) -> Repair:
    """The last resort, which keeps every row: a measure stays on one of its copies, and is NULL on the rest."""
    block = suspects[0].block.copy()
    select, measures = block.select, measures_of(block, wanted)
    owners = {at: suspect.facts for suspect in suspects for at in suspect.measures}
    if (select.args.get("qualify") and not is_grouped(select)) or any(measures[at].is_key for at in owners):
        return Repair(None, "Reduce it to one row for each before the join.")
    order = _telling_copies_apart(prober, suspects[0])
    ids = {leaf: block.row_number(leaf) for leaf in dict.fromkeys(leaf for facts in owners.values() for leaf in facts)}
    numbers: dict[Expr, str] = {}
    joined = unused("joined", operands(select))
    for at, facts in owners.items():
        if term := measures[at].node:
            number = _copy_number(
                block, term, [ids[leaf] for leaf in facts], order, merges=measures[at].merges_in(select)
            )
            label = numbers.setdefault(number, unused(f"{facts[0][-1]}_copy", numbers.values()))
            term.replace(sql("CASE WHEN $number = 1 THEN $term END", number=ref(joined, label), term=term))
    _move_joins_down(block, joined, numbers)
    reason = "Those rows differ, so the repair keeps them all and counts each amount on only one of them."
    if order:
        by = listed(dict.fromkeys(reference.name for reference in order))
        reason += (
            f" That is the first by {by}, so only the grand total is sure. "
            "If each is meant to show the whole amount, keep your query."
        )
    counts = " Counts and averages still take in every joined row." if not all(m.node for m in measures) else ""
    return Repair(block, reason + counts)


def _telling_copies_apart(prober: Prober, suspect: Suspect) -> list[Expr]:
    """The columns by which to sort a fact's copies, so that every run gives its amount to the same one."""
    block = suspect.block
    shown = dict.fromkeys(reference for key in group_keys(block.select) for reference in key.find_all(exp.Column))
    varying = [reference for reference in shown if block.resolve(reference).keys() - {*suspect.facts}]
    rows = block.joined_rows(alias(reference, f"c{at}") for at, reference in enumerate(varying))
    columns = prober.describe(block.query, rows) if varying else []
    return [reference for reference, col in zip(varying, columns, strict=True) if col.kind not in UNCOMPARABLE]


def _copy_number(block: Block, term: Expr, ids: list[Expr], order: Sequence[Expr], *, merges: bool) -> Expr:
    """Where a CASE or a FILTER counts only some of the copies, one of those is the first."""
    clause = term.find_ancestor(exp.Filter)
    if clause or block.resolve(term) != block.resolve(term, values_only=True):
        test = all_of([sql("$term <> 0", term=term), clause.expression.this if clause else None])
        order = [sql("CASE WHEN $test THEN 0 ELSE 1 END", test=test), *order]
    # Under DISTINCT, equal rows must get equal numbers, so that they still merge.
    function = "dense_rank" if merges else "row_number"
    terms = [sorted_by(value, descending=False) for value in order or ids]
    return sql(f"{function}() OVER (PARTITION BY $ids ORDER BY $terms)", ids=ids, terms=terms)


def _move_joins_down(block: Block, joined: str, values: dict[Expr, str]) -> None:
    """Into a subquery that also gives these values, since an aggregate cannot hold a window."""
    select, rows, aliases = block.select, block.joined_rows([]), set(operands(block.select))
    rows.set("windows", None)
    for clause in ("from_", "joins", "laterals", "where"):
        select.set(clause, None)
    for reference in list(select.find_all(exp.Column)):
        if reference.table in aliases - set(operands(reference.parent_select or select)):
            label = values.setdefault(reference.copy(), unused(reference.name, values.values()))
            reference.replace(ref(joined, label))
    rows.set("expressions", [alias(value, label) for value, label in values.items()])
    select.from_(rows.subquery(name(joined), copy=False), copy=False)
