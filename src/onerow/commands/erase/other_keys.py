"""The other keys that a person's rows have had: before or after a key change, or as dropped duplicates."""

from collections.abc import Sequence

from onerow.backends.plan import Plan
from onerow.backends.state import SETTINGS
from onerow.commands.erase.copies import Copy
from onerow.commands.erase.keys import distinct_keys, same_key
from onerow.incremental.undo.in_place import recorded_identity
from onerow.io.tables import table_source
from onerow.ranking.evidence import sample_keys
from onerow.rules.identity import Identity
from onerow.rules.relations import anti_join, first_of, negated, over, select, semi_join, where, with_columns
from onerow.rules.survivorship import new_name
from onerow.rules.timeline import ARRIVAL, DELETE, OPERATION, POSITION_PREFIX, PUT
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, any_of, cast, column, sorted_by, sql, union_all


def with_duplicates(plan: Plan, identity: Identity, keys: Expr, copies: Sequence[Copy]) -> Expr:
    """With the keys of the rows that in-place runs merged with theirs."""
    merges = _merges(identity, copies)
    keys = _with_merged(plan, identity, keys, [*merges.values()]) if merges else keys
    versions = union_all([copy.aligned(copy.table.name, copy.is_whole) for copy in copies if not copy.step])
    kept, dropped = semi_join(versions, keys, same_key(identity)), list[Expr]()
    for copy in reversed([copy for copy in copies if copy.run and copy.run["run"] not in merges and _has_rule(copy)]):
        rule = recorded_identity(plan.target, copy.step)
        survivors = where(union_all([kept, *dropped]), negated(rule.is_blank()))
        dropped.append(semi_join(copy.aligned(copy.table.name), survivors, same_key(rule)))
    return distinct_keys(plan, identity, keys, *dropped) if dropped else keys


def _merges(identity: Identity, copies: Sequence[Copy]) -> dict[int, Copy]:
    """By run, the records of which of these keys was merged into which."""
    names = [part.name for part in identity.key]
    records = [copy for copy in copies if copy.run and copy.step.get("step") == "merge"]
    return {copy.run["run"]: copy for copy in records if copy.step["changed"] == names}


def _with_merged(plan: Plan, identity: Identity, keys: Expr, merges: Sequence[Copy]) -> Expr:
    """Both ways, since a kept row takes over its duplicates' values and children."""
    same, ways = same_key(identity), list[Expr]()
    news = {part.name: cast(column(new_name(index)), part.native) for index, part in enumerate(identity.key)}
    for copy in merges:
        olds = {name: copy.value(name) for name in news}
        for start, end in ((olds, news), (news, olds)):
            ends = {new_name(index): value for index, value in enumerate(end.values())}
            ways.append(select(start | ends, copy.table.name))
    while plan.engine.count(linked := anti_join(select(news, semi_join(union_all(ways), keys, same)), keys, same)):
        before, keys = keys, distinct_keys(plan, identity, keys, linked)
        if plan.engine.count(keys) == plan.engine.count(before):  # only blank keys were left
            break
    return keys


def may_hide_duplicates(plan: Plan, identity: Identity, copy: Copy, copies: Sequence[Copy]) -> bool:
    """Whether a run dropped rows under keys of their own, by no single key, and with no record of the kept ones."""
    if copy.step.get("step") != "delete" or _has_rule(copy) or copy.run["run"] in _merges(identity, copies):
        return False
    return plan.engine.count(anti_join(copy.aligned(copy.table.name), plan.target.name, same_key(identity))) > 0


def _has_rule(copy: Copy) -> bool:
    return "key" in copy.step and set(copy.step["key"]) <= set(copy.schema.names)


def with_key_changes(plan: Plan, identity: Identity, keys: Expr, copies: Sequence[Copy]) -> Expr:
    """With the keys that a change log gave the same rows earlier or later, unless other rows had those too."""
    if not plan.state.get(SETTINGS).get("facts", {}).get("moved"):
        return keys
    stores = [copy for copy in copies if OPERATION in copy.table.schema.names]
    positions = tuple(col for col in stores[0].table.schema if col.name.startswith(POSITION_PREFIX))
    halves = plan.materialize(_halves(identity, stores, positions), "key_changes")
    same, same_position = same_key(identity), same_key(Identity(identity.dialect, positions, ()))
    while True:
        linked = anti_join(semi_join(halves, semi_join(halves, keys, same), same_position), keys, same)
        if not plan.engine.count(own := where(linked, sql("NOT _onerow_reused"))):
            break
        keys = distinct_keys(plan, identity, keys, own)
    if plan.engine.count(linked):
        shared = sample_keys(table_source(plan.target), identity, linked, sql("TRUE"))
        plan.target.session.warn(
            f"A key change links these rows to {shared}, which another row has had too. That key is left alone: "
            "check it, and erase it as well if it is the same person's."
        )
    return keys


def _halves(identity: Identity, stores: Sequence[Copy], positions: Sequence[Column]) -> Expr:
    """A key change is one delete and one put, alone at their position.

    Its old key is reused if that has a later event, and its new key if that has an earlier one.
    """
    events = union_all([_events(identity, copy, positions) for copy in stores])
    places = [identity.dialect.comparable(col.ref, col) for col in positions]
    from_first = over("rank()", identity.key_parts(), [sorted_by(place, descending=False) for place in places])
    from_last = over("rank()", identity.key_parts(), [sorted_by(place, descending=True) for place in places])
    marks = {
        "_onerow_reused": sql("$rank > 1", rank=first_of([(sql("_onerow_old"), from_last)], from_first)),
        "_onerow_olds": over("count(CASE WHEN _onerow_old THEN 1 END)", places),
        "_onerow_news": over("count(CASE WHEN _onerow_new THEN 1 END)", places),
    }
    marked = with_columns(sql("SELECT DISTINCT * FROM $events AS e", events=events), marks)
    return where(marked, sql("(_onerow_old OR _onerow_new) AND _onerow_olds = 1 AND _onerow_news = 1"))


def _events(identity: Identity, copy: Copy, positions: Sequence[Column]) -> Expr:
    values = {part.name: copy.value(part.name) for part in identity.key}
    for col in positions:  # an older backup may lack one
        values[col.name] = cast(col.ref if col.name in copy.table.schema.names else 0, col.native)
    is_put, is_delete = column(OPERATION).eq(PUT), column(OPERATION).eq(DELETE)
    values |= {"_onerow_old": is_delete, "_onerow_new": sql("$arrival < 0", arrival=column(ARRIVAL))}
    return select(values, copy.table.name, any_of([is_put, is_delete]))
