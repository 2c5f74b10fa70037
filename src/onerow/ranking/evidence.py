"""Facts about a source's duplicates, and the refusals that quote them."""

import re
from collections.abc import Sequence

from onerow.core.errors import InputError, counted, listed, shown
from onerow.core.results import Group
from onerow.io.sources import Source
from onerow.rules import repeats
from onerow.rules.classify import TIE, Rule, classify
from onerow.rules.identity import Identity
from onerow.rules.value_formats import Style, ValueFormat
from onerow.sqlgen.schema import MOMENTS
from onerow.sqlgen.trees import Expr, column, sql

SAMPLES = 5


def count_blank_keys(source: Source, identity: Identity) -> int:
    """How many rows have a blank key. Under `--blank-keys error`, any such row is refused."""
    if not identity.key:
        return 0
    query = sql("SELECT 1 FROM $rows AS r WHERE $blank", rows=source.rows(numbered=False), blank=identity.is_blank())
    blanks = source.engine.count(query)
    if blanks and identity.blank_keys == "error":
        raise InputError(
            f"{source.place_of(identity.is_blank())}: the key ({listed(part.name for part in identity.key)}) is "
            f"blank, as in {counted(blanks, 'row')} in all. Fill it in, leave those rows out with --where, "
            "or drop --blank-keys error to tell them apart by their contents."
        )
    return blanks


def largest_groups(source: Source, rule: Rule, sizes: Expr) -> list[Group]:
    names = [part.name for part in rule.window or rule.identity.columns]
    largest = source.engine.fetch(repeats.largest(sizes, rule, SAMPLES))
    return [Group(dict(zip(names, key, strict=True)), int(size)) for size, *key in largest]


def key_text(values: Sequence[object]) -> str:
    texts = ["NULL" if value is None else shown(value, 40).strip("'") for value in values]
    return texts[0] if len(texts) == 1 else f"({listed(texts, 6)})"


def sample_keys(source: Source, identity: Identity, rows: Expr, condition: Expr, snapshot: Sequence[Expr] = ()) -> str:
    """The first keys among `rows` that meet a condition, as in "id 1, 2". `snapshot` is their time, if any."""
    query = sql(
        "SELECT $texts FROM $rows AS c WHERE $condition ORDER BY $order LIMIT $most",
        texts=[source.dialect.text(value) for value in (*(part.ref for part in identity.columns), *snapshot)],
        rows=rows,
        condition=condition,
        order=[*snapshot, *identity.key_parts()],
        most=SAMPLES + 1,
    )
    samples, as_of = source.engine.fetch(query), ""
    if snapshot and samples:
        time = samples[0][-1]
        samples, as_of = [row[:-1] for row in samples if row[-1] == time], f", as of {time}"
    return f"{', '.join(part.name for part in identity.columns)} {listed(map(key_text, samples), SAMPLES)}{as_of}"


def refuse_ties(source: Source, rule: Rule, ties: int, *, by_position: bool) -> None:
    """Refuse differing rows of one key under `--on-tie error`, or where nothing says which to keep.

    `by_position` says whether the order of the rows may decide where there is no --order-by.
    """
    if not (ties and rule.order.forbids_ties(by_position=by_position)):
        return
    classified = classify(source.rows(), rule, [*rule.scope, *(part.ref for part in rule.identity.columns)])
    samples = sample_keys(source, rule.identity, classified, column(TIE), rule.scope)
    problem = f"{source.label}: {counted(ties, 'key has', 'keys have')} differing rows"
    if rule.order.terms:
        raise InputError(
            f"{problem} and the same {', '.join(rule.order.names)} ({samples}).\nAdd another --order-by column, "
            f"or drop --on-tie error to keep one by its {'position' if source.ordered else 'values'}."
        )
    problem += " within one snapshot" if rule.scope else ", and nothing says which to keep"
    likely = likely_order_columns(source, rule.identity)
    example = f" (perhaps {' or '.join(likely)})" if likely else ""
    later_row = ", or --order-by :row to keep the later row" if source.ordered else ""
    raise InputError(
        f"{problem} ({samples}).\nAdd --order-by with the column that says which row is newer{example}{later_row}. "
        "If they are different things, add the column that tells them apart to --key."
    )


def tie_warning(source: Source, rule: Rule, ties: int) -> str:
    """What decided between differing rows, where that was not refused."""
    problem = f"{counted(ties, 'key has', 'keys have')} differing rows"
    winner = f"the {'later' if rule.order.keep_last else 'earlier'} row was kept"
    if rule.order.terms:
        winner = winner if source.ordered else "their values picked one"
        return f"{problem} with the same {', '.join(rule.order.names)}; {winner}."
    likely = likely_order_columns(source, rule.identity)
    hint = f" Likely --order-by columns: {listed(likely)}." if likely else ""
    return f"{problem}. With no --order-by, position alone decided: {winner}.{hint}"


def likely_order_columns(source: Source, identity: Identity) -> list[str]:
    """Columns that hold times, or whose names suggest a version, the likeliest first."""
    others = source.schema.without(identity.key)
    if not others.columns:
        return []
    texts = [identity.dialect.text(col.ref) for col in others]
    sample = source.engine.fetch(
        sql("SELECT $texts FROM $rows AS r LIMIT 20", texts=texts, rows=source.rows(numbered=False))
    )
    scores = {}
    for index, col in enumerate(others):
        values = [row[index] for row in sample if row[index]]
        is_time = col.kind in MOMENTS or (bool(values) and all(map(ValueFormat(Style.ISO_NANOSECONDS).fits, values)))
        named = re.search("(?i)updat|modif|chang|sync|load|extract|export|version|revision|seq", col.name)
        scores[col.name] = is_time + 2 * bool(named)
    return sorted((name for name in scores if scores[name]), key=lambda name: -scores[name])[:3]
