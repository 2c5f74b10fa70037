"""Deciding on a cluster from the key and order columns of Parquet files, so that whole rows need no shuffle.

Each loser becomes a bit, which every executor is sent. Rows that those columns leave open are ranked whole.
"""

from dataclasses import replace

from onerow.backends.spark.client import SparkEngine
from onerow.commands.dedupe.outcome import Outcome
from onerow.rules.classify import KEPT, TIE, Rule, classify
from onerow.sqlgen.trees import POSITION, Expr, alias, all_of, array, call, cast, column, sql, union_all

_WORDS = 8  # of 64 bits, in a block
_POSITION = column(POSITION)
_BLOCK, _BITS, _COUNT, _OPEN = (column(f"_onerow_{name}") for name in ("block", "bits", "count", "open"))
_ITS_BLOCK = call("shiftright", _POSITION, (64 * _WORDS).bit_length() - 1)
_ITS_WORD = cast(sql("$words & $last", words=call("shiftright", _POSITION, 6), last=_WORDS - 1), "int")
_ITS_BIT = call("shiftleft", cast(1, "bigint"), cast(sql("$position & 63", position=_POSITION), "int"))
_IS_SET = sql("coalesce($word & $bit, 0) <> 0", word=call("get", _BITS, _ITS_WORD), bit=_ITS_BIT)


def by_mask(undecided: Outcome, engine: SparkEngine, rows: Expr, count: int, blank_keys: int) -> Outcome:
    """`rows` are the source's, with POSITION. There are `count` of them."""
    rule, schema = undecided.rule, undecided.source.schema
    blank = rule.identity.is_blank() if blank_keys else sql("FALSE")
    keyed = sql("SELECT * FROM $rows AS r WHERE NOT $blank", rows=rows, blank=blank)
    first, closed = (
        engine.materialize(_in_blocks(_by_merit(keyed, rule), [_OPEN]), "blocks"),
        sql("NOT $open", open=_OPEN),
    )
    (lost, opened), ties, mask = _totals(engine, first, [closed, _OPEN]), 0, _those(first, closed)
    if opened or blank_keys:
        left = _masked(engine, rows, _those(first, _OPEN), sql("$is_set OR $blank", is_set=_IS_SET, blank=blank))
        ranked, fell = classify(left, rule, [_POSITION], blanks=blank_keys > 0), sql("NOT $kept", kept=column(KEPT))
        second = engine.materialize(_in_blocks(ranked, [column(KEPT), column(TIE)]), "blocks")
        more, ties = _totals(engine, second, [fell, column(TIE)])
        lost, mask = lost + more, _united([mask, _those(second, fell)])

    kept = replace(undecided.kept, key=rule.identity.key)
    return replace(
        undecided,
        kept=replace(kept, relation=_masked(engine, rows, mask, sql("NOT $is_set", is_set=_IS_SET))),
        lost=replace(kept, relation=_masked(engine, rows, mask, _IS_SET), schema=schema),
        counts=(count - lost, lost, ties, blank_keys),
    )


def _by_merit(rows: Expr, rule: Rule) -> Expr:
    """The position of each row that one of an equal key beats on the first order value; and, as open, of other rivals.

    A window of one number and no order is the only kind that Spark sorts by radix, so a hash gathers the rivals.
    """
    dialect, term = rule.identity.dialect, rule.order.terms[0]
    parts = {f"k{index}": part for index, part in enumerate(rule.identity.key_parts())}
    best, beats = ("max", "best > merit") if term.highest_wins else ("min", "best < merit")

    def of_leader(name: str) -> Expr:
        return sql(f"{best}_by($value, merit) OVER (PARTITION BY h)", value=column(name))

    narrow = [alias(value, name) for name, value in {**parts, "merit": term.value, "own": _POSITION}.items()]
    ranked = sql(
        """SELECT own, merit, $leader AS leader, $best AS best, $same AS same, count(*) OVER (PARTITION BY h) AS n
           FROM (SELECT $narrow, $hashed AS h FROM $rows AS r) AS r""",
        leader=of_leader("own"),
        best=sql(f"{best}(merit) OVER (PARTITION BY h)"),
        same=all_of(dialect.same(column(name), of_leader(name)) for name in parts),
        narrow=narrow,
        hashed=dialect.hashed([*parts.values()]),
        rows=rows,
    )
    return sql(
        """SELECT $positions AS _onerow_position, NOT beaten AS _onerow_open FROM (
               SELECT own, leader, same AND best IS NOT NULL AND coalesce($beats, TRUE) AS beaten
               FROM $ranked AS r WHERE n > 1 AND own IS DISTINCT FROM leader
           ) AS r""",
        positions=call("explode", sql("CASE WHEN beaten OR leader IS NULL THEN [own] ELSE [own, leader] END")),
        beats=sql(beats),
        ranked=ranked,
    )


def _in_blocks(rows: Expr, flags: list[Expr]) -> Expr:
    """For each block and each setting of the flags, the rows as bits, and their number."""
    template = "CASE WHEN $word = $index THEN $bit ELSE 0 END"
    words = array(call("bit_or", sql(template, word=_ITS_WORD, index=at, bit=_ITS_BIT)) for at in range(_WORDS))
    values = [alias(_ITS_BLOCK, _BLOCK.name), alias(words, _BITS.name), alias(sql("count(*)"), _COUNT.name), *flags]
    return sql("SELECT $values FROM $rows AS r GROUP BY $groups", values=values, rows=rows, groups=[_ITS_BLOCK, *flags])


def _those(blocks: Expr, condition: Expr) -> Expr:
    return sql("SELECT $c FROM $blocks AS b WHERE $condition", c=[_BLOCK, _BITS], blocks=blocks, condition=condition)


def _united(masks: list[Expr]) -> Expr:
    words = array(call("bit_or", call("get", _BITS, at)) for at in range(_WORDS))
    template = "SELECT $block, $bits FROM $masks AS m GROUP BY $block"
    return sql(template, block=_BLOCK, bits=alias(words, _BITS.name), masks=union_all(masks))


def _totals(engine: SparkEngine, blocks: Expr, conditions: list[Expr]) -> tuple[int, ...]:
    sums = [sql("coalesce(sum(CASE WHEN $c THEN $count END), 0)", c=found, count=_COUNT) for found in conditions]
    return engine.one(sql("SELECT $sums FROM $blocks AS b", sums=sums, blocks=blocks))


def _masked(engine: SparkEngine, rows: Expr, mask: Expr, condition: Expr) -> Expr:
    """The mask has one row for a block, or none."""
    return sql(
        "SELECT r.* FROM $rows AS r LEFT JOIN $mask AS m ON $block = $its_block WHERE $condition",
        rows=rows,
        mask=engine.view_of(engine.frame(mask).hint("broadcast")),
        block=_BLOCK,
        its_block=_ITS_BLOCK,
        condition=condition,
    )
