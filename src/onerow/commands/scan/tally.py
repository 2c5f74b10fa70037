"""One query over all rows that says what `dedupe` would do to each, and how each repeats the row above it."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from sqlglot import exp

from onerow.io.types.inference import why_not_numbers
from onerow.profiling.explanation import Explanation
from onerow.profiling.fields import ISO_DAY, Field
from onerow.profiling.sample import columns_of, hash_of
from onerow.profiling.traits import Trait
from onerow.rules.classify import KEPT, Rule, classify
from onerow.rules.numbers import PLAIN, has_accounting_negatives
from onerow.rules.value_formats import Style
from onerow.sqlgen.schema import MOMENTS, NUMBERS, Kind
from onerow.sqlgen.trees import FILE, Expr, alias, call, column, sql, union_all

LARGEST_SIZE = 10  # groups of more rows are counted with those of this many
_FLAGS = ("kept", "blank", "follows", "same", "together", "respelt")
_DIMENSIONS = (*_FLAGS, "batch", "day", "size")


@dataclass(frozen=True)
class Entry:
    """Rows that are alike in these respects. Each is compared with the next better row of its key."""

    kept: bool
    blank: bool
    follows: bool  # there is a better row
    same: bool  # it has the same contents
    together: bool  # it came in the same batch
    respelt: bool  # it spells the key differently
    batch: str | None
    rows: int
    checksum: int  # of the contents; it adds up, so two batches can be compared
    sums: tuple[float, ...]  # of the explanation's measures

    @property
    def is_copy(self) -> bool:
        """Identical to a row of its own batch."""
        return self.follows and self.same and self.together and not self.respelt

    @property
    def is_reloaded(self) -> bool:
        return self.follows and not self.together and not self.respelt


@dataclass
class Tally:
    entries: list[Entry] = field(default_factory=list)
    days: dict[str | None, Counter[bool]] = field(default_factory=lambda: defaultdict(Counter))  # rows, by `kept`
    sizes: Counter[int] = field(default_factory=Counter)  # keys, by their number of rows

    def rows(self, wanted: Callable[[Entry], bool] = lambda entry: True) -> int:
        return sum(entry.rows for entry in self.entries if wanted(entry))


def tally_of(explanation: Explanation, rule: Rule, *, charts: bool) -> Tally:
    """With `charts`, also the rows of each day and the sizes of the groups."""
    source = explanation.sample.source
    _warn_of_unread_numbers(explanation)
    sets = [[*_FLAGS, "batch"], *([["day", "kept"], ["size", "follows"]] if charts else [])]
    used = list(dict.fromkeys(name for names in sets for name in names))
    printed = {"batch": source.engine.dialect.text(column("batch"))}
    query = sql(
        """WITH _onerow_repeated AS (
               SELECT $place AS _onerow_place FROM $all_rows AS r GROUP BY 1 HAVING count(*) > 1)
           SELECT $which, $dimensions, count(*), sum(checksum), $sums FROM $rows AS l GROUP BY GROUPING SETS ($sets)""",
        place=_place(rule),
        all_rows=source.rows(numbered=False),
        which=sql('CASE WHEN grouping("day") = 0 THEN 1 WHEN grouping("size") = 0 THEN 2 ELSE 0 END') if charts else 0,
        dimensions=[printed.get(name, column(name)) if name in used else None for name in _DIMENSIONS],
        sums=[sql("sum($value)", value=column(f"m{index}")) for index in range(len(explanation.measures))],
        rows=_compared(explanation, rule),
        sets=[exp.Tuple(expressions=[*map(column, names)]) for names in sets],
    )
    tally = Tally()
    for which, *values in source.engine.fetch(query):
        *flags, batch, day, size, rows, checksum = values[: len(_DIMENSIONS) + 2]
        if which == 0:
            sums: list[Any] = [value or 0 for value in values[len(_DIMENSIONS) + 2 :]]
            tally.entries.append(Entry(*map(bool, flags), batch, rows, int(checksum), tuple(sums)))  # type: ignore[call-arg, arg-type]
        elif which == 1:
            tally.days[day][flags[0]] += rows
        elif not flags[_FLAGS.index("follows")]:
            tally.sizes[size] += rows
    return tally


def _warn_of_unread_numbers(explanation: Explanation) -> None:
    """In the words of `load`, for the measures that it would leave as text."""
    for measure in explanation.sample.columns:
        if not (measure.column and measure.column.untyped and measure.trait is Trait.MEASURE):
            continue
        values, form = measure.values[:500], measure.number_format
        if not (form and all(map(form.fits, values))) and (
            why := why_not_numbers(measure.column, values, measure.marks)
        ):
            effect = "is summed only in part" if measure in explanation.measures else "is not summed"
            explanation.sample.source.session.warn(f"{measure.name} {effect} and would load as text, because {why}")


def _compared(explanation: Explanation, rule: Rule) -> Expr:
    """A row for each row, with the tally's dimensions, a checksum and the measures."""
    source = explanation.sample.source
    rows = source.rows()
    if 2 * explanation.groups < explanation.sample.size:
        return _ranked(explanation, rule, rows)
    # Ranking sorts, so where few keys repeat it is worth a pass to find them.
    joined = "SELECT r.* FROM $rows AS r LEFT JOIN _onerow_repeated ON $place = _onerow_place WHERE $wanted"
    single, repeated = (
        sql(joined, rows=rows, place=_place(rule), wanted=sql(wanted))
        for wanted in ("_onerow_place IS NULL", "_onerow_place IS NOT NULL")
    )
    constants = {"kept": True, "follows": False, "same": False, "together": False, "respelt": False, "size": 1}
    values = [*_facts(explanation, rule), *(alias(value, name) for name, value in constants.items())]
    unranked = sql("SELECT $values FROM $rows AS r", values=values, rows=single)
    names = [column(value.alias) for value in values]
    ranked = sql("SELECT $names FROM $rows AS c", names=names, rows=_ranked(explanation, rule, repeated))
    return union_all([unranked, ranked])


def _ranked(explanation: Explanation, rule: Rule, rows: Expr) -> Expr:
    source, groups = explanation.sample.source, rule.groups(blanks=_has_blanks(explanation))
    # Under a rule that keeps batches whole, the order alone may leave one batch's rows apart.
    best = [*rule.order.merit(), *(rule.batches.recency if rule.batches else ()), *rule.order.ranking()]
    window = {"groups": groups, "best": best if rule.batches else rule.order.ranking()}

    def as_above(value: Expr) -> Expr:
        above = sql("lag($value) OVER (PARTITION BY $groups ORDER BY $best)", value=value, **window)
        return source.engine.dialect.same(value, above)

    whole = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"
    size = sql(f"count(*) OVER (PARTITION BY $groups ORDER BY $best {whole})", **window)
    contents = hash_of(source, columns_of(part for part in explanation.contents if part not in explanation.key))
    # Worked out before the sort, which would otherwise carry every column that they are made from.
    facts = {fact.alias: fact.this for fact in _facts(explanation, rule)} | {"contents": contents}
    narrow = {name: column(f"_onerow_fact_{name}") for name in facts}
    made = [alias(value, narrow[name].name) for name, value in facts.items()]
    rows = sql("SELECT *, $made FROM $rows AS r", made=made, rows=rows)
    spelling = hash_of(source, columns_of(explanation.key))
    comparisons = {
        "follows": sql("row_number() OVER (PARTITION BY $groups ORDER BY $best) > 1", **window),
        "same": as_above(narrow.pop("contents")),
        "together": as_above(narrow["batch"]) if explanation.batch else sql("TRUE"),
        "respelt": sql("NOT $same", same=as_above(spelling)) if explanation.loose else sql("FALSE"),
        "size": sql("least($size, $largest)", size=size, largest=LARGEST_SIZE),
    }
    carried = [alias(value, name) for name, value in (narrow | comparisons).items()]
    classified = classify(rows, rule, carried, blanks=_has_blanks(explanation), ties=False)
    return sql("SELECT *, $kept FROM $rows AS c", kept=alias(column(KEPT), "kept"), rows=classified)


def _facts(explanation: Explanation, rule: Rule) -> list[Expr]:
    source, date = explanation.sample.source, explanation.date
    day = _text(explanation, date, day=date.is_iso) if date else sql("CAST(NULL AS TEXT)")
    checksum = sql("CAST($hash % 1000000007 AS BIGINT)", hash=hash_of(source, columns_of(explanation.contents)))
    return [
        alias(rule.identity.is_blank(), "blank"),
        alias(_batch(explanation), "batch"),
        alias(day, "day"),
        alias(checksum if explanation.batch else 0, "checksum"),
        *(alias(_number(explanation, measure), f"m{index}") for index, measure in enumerate(explanation.measures)),
    ]


def _has_blanks(explanation: Explanation) -> bool:
    return any(part.blank.any() for part in explanation.key)


def _place(rule: Rule) -> Expr:
    return rule.identity.dialect.hashed(rule.identity.key_parts())


def _batch(explanation: Explanation) -> Expr:
    if explanation.batch is None:
        return sql("CAST(NULL AS TEXT)")
    stored, by_day = explanation.batch.column, explanation.batch.day_codes is not None
    if stored and stored.kind in MOMENTS | {Kind.INTEGER} and not by_day:
        return stored.ref  # which sorts in a fraction of the room that its text would take
    return _text(explanation, explanation.batch, day=by_day)


def _text(explanation: Explanation, of: Field, *, day: bool) -> Expr:
    text = explanation.sample.source.engine.dialect.text(of.column.ref if of.column else column(FILE))
    return call("substr", text, 1, ISO_DAY) if day else text


def _number(explanation: Explanation, measure: Field) -> Expr:
    """The measure as a number; NULL for text that is none, and for NaN and infinity."""
    (of,) = columns_of([measure])
    dialect = explanation.sample.source.engine.dialect
    if of.kind is Kind.FLOAT:
        return _finite(sql("CAST($value AS DOUBLE)", value=of.ref))
    if of.kind in NUMBERS:
        return _finite(of.ref) if of.native.startswith("numeric") else of.ref  # PostgreSQL's holds NaN
    form, text = measure.number_format or PLAIN, dialect.scalar_text(of.ref, of)
    if form == PLAIN and has_accounting_negatives(measure.values):
        form = replace(form, accounting=True)
    number = form.sort_values(text, dialect)[0]
    return _finite(number) if form.style is Style.FLOAT else number


def _finite(number: Expr) -> Expr:
    return sql("CASE WHEN abs($number) < 1e300 THEN $number END", number=number)
