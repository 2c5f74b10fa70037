"""--or-key: groups the rows that share any key, transitively. These are the connected components of a graph.

The engine numbers the rows and finds each one's neighbours. Only those numbers are fetched, and NumPy joins them up.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from onerow.core.arrays import Array, to_arrow, to_numpy
from onerow.core.errors import InputError, listed
from onerow.io.sources import Source
from onerow.ranking.evidence import key_text
from onerow.rules.identity import ENTITY, Identity
from onerow.rules.relations import negated, over, select, with_columns
from onerow.sqlgen.trees import POSITION, Expr, alias, all_of, call, cast, column, sql

MOST_VALUES = 50  # of one key in a group

_NODE = "_onerow_node"
_BLANK = -1


def with_entities(source: Source, identity: Identity, rows: Expr) -> Expr:
    """A copy of `rows` with ENTITY, which is equal for linked rows, and NULL where every key is blank."""
    graph = _Graph(source, identity.links, rows)
    firsts = graph.firsts()
    entities = components(firsts)
    graph.refuse_long_chains(firsts, entities)
    return graph.labelled(np.flatnonzero((firsts != _BLANK).any(axis=0)), entities)


def components(neighbours: Array) -> Array:
    """For each node, the lowest node that it is connected to. Each row gives every node one neighbour, or _BLANK.

    Trees hook onto their lowest neighbour and are then flattened, so the rounds grow with the log of a chain's length.
    """
    root = np.arange(neighbours.shape[1])
    one, other = np.nonzero(neighbours != _BLANK)[1], neighbours[neighbours != _BLANK]
    while (apart := one != other).any():
        one, other = one[apart], other[apart]
        np.minimum.at(root, np.maximum(one, other), np.minimum(one, other))
        while not np.array_equal(root, above := root[root]):
            root = above
        one, other = root[one], root[other]
    return root


class _Graph:
    """A node is a row if rows have positions, and otherwise a distinct combination of all the keys' values."""

    def __init__(self, source: Source, keys: Sequence[Identity], rows: Expr) -> None:
        self._source, self._keys, self._rows = source, keys, rows
        self._parts: list[list[Expr]] = []  # the columns of `_nodes` that hold each key
        self._values: dict[str, Expr] = {}  # what those columns hold, and for each key whether it is blank
        for number, key in enumerate(keys):
            parts = {f"_onerow_key_{number}_{place}": part for place, part in enumerate(key.key_parts())}
            self._parts.append([*map(column, parts)])
            self._values |= parts | {f"_onerow_blank_{number}": key.is_blank()}
        if source.ordered:
            nodes = select({_NODE: column(POSITION), **self._values}, rows)
        else:
            distinct = select(self._values, rows).distinct()  # type: ignore[attr-defined]
            nodes = with_columns(distinct, {_NODE: over("row_number()", [])})
        self._nodes = source.engine.materialize(nodes, "nodes")

    def firsts(self) -> Array:
        """For each key and each node, the first node with the same value of that key."""
        engine, node = self._source.engine, column(_NODE)
        (last,) = engine.one(select([sql("coalesce(max($node), 0)", node=node)], self._nodes))
        firsts = np.full((len(self._keys), int(last) + 1), _BLANK)
        for number, parts in enumerate(self._parts):
            pair = {"node": node, "head": over("min($node)", parts, node=node)}
            whole = {name: cast(value, engine.dialect.native("BIGINT")) for name, value in pair.items()}
            with engine.batches(select(whole, self._nodes, negated(column(f"_onerow_blank_{number}")))) as batches:
                for batch in batches:
                    nodes, heads = (to_numpy(_as_int64(values), np.int64) for values in batch.columns)
                    firsts[number, nodes] = heads
        return firsts

    def refuse_long_chains(self, firsts: Array, entities: Array) -> None:
        is_first = firsts == np.arange(len(entities))
        values = np.array([np.bincount(entities[flags], minlength=len(entities)) for flags in is_first])
        crowded, entity = np.unravel_index(values.argmax(), values.shape)
        if values.max() <= MOST_VALUES:
            return
        # Blame the value of another key that is seen with the most values of the crowded one.
        members, suspects = firsts[:, (entities == entity) & (firsts[crowded] != _BLANK)], []
        for number, heads in enumerate(members):
            pairs = np.unique((heads * len(entities) + members[crowded])[heads != _BLANK])
            if number != crowded and len(pairs):
                shared = np.bincount(pairs // len(entities))
                suspects.append((int(shared.max()), number, int(shared.argmax())))
        shared_by, number, node = max(suspects)
        names = [listed(part.name for part in key.key) for key in self._keys]
        value = self._stored_value(number, node)
        raise InputError(
            f"{self._source.label}: --or-key would merge {values.max():,} different values of {names[crowded]} into "
            f"one row, and the limit is {MOST_VALUES}. {names[number]} {key_text(value)} links {shared_by:,} of them. "
            "If that value identifies nobody, add it to --blank-values; otherwise drop that key."
        )

    def _stored_value(self, number: int, node: int) -> tuple[object, ...]:
        """One node's value of the nth key, as some row spells it."""
        texts = [self._source.dialect.text(part.ref) for part in self._keys[number].key]
        query = sql(
            "SELECT $texts FROM $rows AS r JOIN $nodes AS n ON $same WHERE n._onerow_node = $node ORDER BY 1 LIMIT 1",
            texts=texts,
            rows=self._rows,
            nodes=self._nodes,
            same=self._has_value(number),
            node=node,
        )
        return self._source.engine.one(query)

    def _has_value(self, number: int) -> Expr:
        """Whether `r`, a row, has a node's value of the nth key."""
        key, parts = self._keys[number], self._parts[number]
        pairs = zip(key.key_parts("r"), parts, strict=True)
        return all_of(key.dialect.joins(own, part, nulls=len(parts) > 1) for own, part in pairs)

    def labelled(self, nodes: Array, entities: Array) -> Expr:
        """The rows, with the entities of these nodes."""
        engine = self._source.engine
        labels = engine.stage(pa.table({_NODE: to_arrow(nodes), ENTITY: to_arrow(entities[nodes])}).to_reader())
        if self._source.ordered:
            template = """SELECT r.*, l._onerow_entity FROM $rows AS r
                          LEFT JOIN $labels AS l ON l._onerow_node = r._onerow_position ORDER BY r._onerow_position"""
            return engine.materialize(sql(template, rows=self._rows, labels=labels), "linked")
        # A row is in the entity of any of its keys that is not blank, so each of those needs only a plain join.
        rows, found = self._rows, []
        for number, parts in enumerate(self._parts):
            found.append(column(f"_onerow_entity_{number}"))
            rows = sql(
                """SELECT r.*, $found FROM $rows AS r LEFT JOIN (
                       SELECT DISTINCT $parts, $entity FROM $nodes AS n JOIN $labels AS l ON $is_node WHERE NOT $blank
                   ) AS e ON $same""",
                found=alias(column(ENTITY, "e"), found[-1].name),
                rows=rows,
                parts=parts,
                entity=column(ENTITY),
                nodes=self._nodes,
                labels=labels,
                is_node=column(_NODE, "n").eq(column(_NODE, "l")),
                blank=column(f"_onerow_blank_{number}"),
                same=self._has_value(number),
            )
        return engine.materialize(with_columns(rows, {ENTITY: call("coalesce", *found)}), "linked")


def _as_int64(values: pa.Array) -> pa.Array:
    return values if values.type == pa.int64() else values.cast(pa.int64())  # a cast imports pyarrow.compute
