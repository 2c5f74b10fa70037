"""The repair of last resort, which keeps every row: a measure stays on one of its copies, and is NULL on the rest."""

from collections.abc import Sequence

from sqlglot import exp

from onerow.commands.scan.joins.block import Block, ref
from onerow.commands.scan.joins.culprits import Suspect
from onerow.commands.scan.joins.measures import Wanted, measures_of
from onerow.commands.scan.joins.repairs import Repair
from onerow.commands.scan.joins.selects import group_keys, is_grouped, operands, unused
from onerow.sqlgen.trees import Expr, alias, all_of, name, sorted_by, sql


def counted_once(suspects: Sequence[Suspect], wanted: Wanted) -> Repair:
    block = suspects[0].block.copy()
    select, measures = block.select, measures_of(block, wanted)
    owners = {at: suspect.facts for suspect in suspects for at in suspect.measures}
    if (select.args.get("qualify") and not is_grouped(select)) or any(measures[at].is_key for at in owners):
        return Repair(None, "Reduce it to one row for each before the join.")
    ids = {leaf: block.row_number(leaf) for leaf in dict.fromkeys(leaf for facts in owners.values() for leaf in facts)}
    shown = (reference for value in group_keys(select) for reference in value.find_all(exp.Column))
    order = list(dict.fromkeys(reference for reference in shown if reference.table == suspects[0].leaf[0]))
    numbers: dict[Expr, str] = {}
    joined = unused("joined", operands(select))
    for at, facts in owners.items():
        if term := measures[at].node:
            number = _copy_number(block, term, [ids[leaf] for leaf in facts], order)
            label = numbers.setdefault(number, unused(f"{facts[0][-1]}_copy", numbers.values()))
            term.replace(sql("CASE WHEN $number = 1 THEN $term END", number=ref(joined, label), term=term))
    _move_joins_down(block, joined, numbers)
    reason = "Those rows differ, so the repair keeps them all and counts each amount on only one of them."
    counts = " Counts and averages still take in every joined row." if not all(m.node for m in measures) else ""
    return Repair(block, reason + counts)


def _copy_number(block: Block, term: Expr, ids: list[Expr], order: Sequence[Expr]) -> Expr:
    """Where a CASE or a FILTER counts only some of the copies, one of those is the first."""
    clause = term.find_ancestor(exp.Filter)
    if clause or block.resolve(term) != block.resolve(term, values_only=True):
        test = all_of([sql("$term <> 0", term=term), clause.expression.this if clause else None])
        order = [sql("CASE WHEN $test THEN 0 ELSE 1 END", test=test), *order]
    # Under DISTINCT, equal rows must get equal numbers, so that they still merge.
    function = "dense_rank" if block.select.args.get("distinct") and not is_grouped(block.select) else "row_number"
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
