"""Classifies the changes of an upsert while reading and copying as few whole rows as it can."""

from dataclasses import dataclass, replace

from onerow.incremental.batch_load import BatchLoad
from onerow.rules.relations import select, where
from onerow.rules.upsert import HAS_TOMBSTONE, OUTCOME, TIED, ChangeClassifier, ChangeOutcome, having
from onerow.sqlgen.schema import NUMBERS
from onerow.sqlgen.trees import Expr, column, sql, union_all

_NARROW_COLUMNS = 3
_SEEM_EQUAL = (ChangeOutcome.UNCHANGED, ChangeOutcome.ADVANCED)


@dataclass(frozen=True)
class Matched:
    """Neither relation reads the target, so both stay the same while it is written."""

    rows: Expr  # the classified changes, with the ids of their stored rows
    keys: Expr  # the same changes with at least their keys and outcomes, and quicker to read


def match(
    load: BatchLoad, classifier: ChangeClassifier, changes: Expr, stored: Expr, tombstones: Expr | None
) -> Matched:
    """Compare the key and a few numbers first, and whole rows only where those are equal.

    In a column store, decoding every stored row would be most of an upsert.
    """
    plan, key = load.plan, classifier.matcher.identity.key
    if not plan.target.exists:
        return Matched(rows := classifier.classify_first(changes), rows)
    ids: list[Expr] = [column(name, "t") for name in load.row_ids]
    numbers = [col for col in classifier.compared if col.kind in NUMBERS and col not in key][-_NARROW_COLUMNS:]
    if len(ids) != 1 or classifier.partial or classifier.matcher.blanks or not numbers:
        rows = plan.materialize(classifier.classify(changes, stored, tombstones, ids), "classified")
        return Matched(rows, rows)

    carried, same = [OUTCOME, HAS_TOMBSTONE, TIED, *load.row_ids], classifier.matcher.joins("b", "o")

    def keys_of(rows: Expr) -> Expr:
        return select([*(part.ref for part in key), *map(column, carried)], rows)

    narrow = replace(classifier, columns=[*key, *numbers], compared=numbers)
    with plan.engine.uncached(plan.engine.count(load.batch.rows)):
        first = plan.materialize(keys_of(narrow.classify(changes, stored, tombstones, ids)), "outcomes")
    decided = having(first, *(outcome for outcome in ChangeOutcome if outcome not in _SEEM_EQUAL))
    values = [*(column(col.name, "b") for col in classifier.columns), *(column(name, "o") for name in carried)]
    joined = "SELECT $values FROM $changes AS b JOIN $outcomes AS o ON $same"
    rows = sql(joined, values=values, changes=changes, outcomes=decided, same=same)
    if not load.batch.is_repeatable:  # a row must not be deleted for a change that the next read lacks
        rows = where(plan.materialize(rows, "classified"))
        decided = keys_of(rows)
    if not plan.engine.count(undecided := having(first, *_SEEM_EQUAL)):
        return Matched(rows, decided)

    # A filter on one plain column is applied inside the scan, which then decodes the rest for those rows alone.
    template = "SELECT * FROM $stored AS s WHERE $id IN (SELECT $id FROM $undecided AS u)"
    stored = sql(template, stored=stored, id=column(carried[-1]), undecided=undecided)
    changes = sql("SELECT b.* FROM $changes AS b JOIN $rows AS o ON $same", changes=changes, rows=undecided, same=same)
    second = plan.materialize(classifier.classify(changes, stored, tombstones, ids), "classified")
    return Matched(union_all([rows, where(second)]), union_all([decided, keys_of(second)]))
