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
    """Rows with a blank key, of which there must be none under `--blank-keys error`."""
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
    found = source.engine.fetch(repeats.largest(sizes, rule, SAMPLES))
    return [Group(dict(zip(names, key, strict=True)), int(size)) for size, *key in found]


def key_text(values: Sequence[object]) -> str:
    texts = ["NULL" if value is None else shown(value, 40).strip("'") for value in values]
    return texts[0] if len(texts) == 1 else f"({listed(texts, 6)})"


def tie_error(source: Source, rule: Rule, ties: int) -> InputError:
    """For `--on-tie error`, and for differing rows that nothing orders."""
    key = rule.identity.columns
    texts = [rule.identity.dialect.text(part.ref) for part in key]
    tied = sql(
        "SELECT $texts FROM $rows AS c WHERE $tie ORDER BY $key LIMIT $most",
        texts=texts,
        rows=classify(source.rows(), rule, [part.ref for part in key]),
        tie=column(TIE),
        key=rule.identity.key_parts(),
        most=SAMPLES + 1,
    )
    samples = f"{', '.join(part.name for part in key)} {listed(map(key_text, source.engine.fetch(tied)), SAMPLES)}"
    found = f"{source.label}: {counted(ties, 'key has', 'keys have')} differing rows"
    if rule.order.terms:
        fallback = "keep one by its " + ("position" if source.ordered else "values")
        return InputError(
            f"{found} and the same {', '.join(rule.order.names)} ({samples}).\n"
            f"Add another --order-by column, or drop --on-tie error to {fallback}."
        )
    likely = likely_order_columns(source, rule.identity)
    example = f" (perhaps {' or '.join(likely)})" if likely else ""
    by_position = ", or --order-by :row to keep the later row" if source.ordered else ""
    return InputError(
        f"{found}, and nothing says which to keep ({samples}).\n"
        f"Add --order-by with the column that says which row is newer{example}{by_position}."
    )


def likely_order_columns(source: Source, identity: Identity) -> list[str]:
    """Columns that hold times, or whose names speak of versions, the likeliest first."""
    others = source.schema.without(identity.key)
    if not others.columns:
        return []
    texts = [identity.dialect.text(col.ref) for col in others]
    sample = source.engine.fetch(
        sql("SELECT $texts FROM $rows AS r LIMIT 20", texts=texts, rows=source.rows(numbered=False))
    )
    scores = {}
    for index, found in enumerate(others):
        values = [row[index] for row in sample if row[index]]
        is_time = found.kind in MOMENTS or (bool(values) and all(map(ValueFormat(Style.ISO_NANOSECONDS).fits, values)))
        named = re.search("(?i)updat|modif|chang|sync|load|extract|export|version|revision|seq", found.name)
        scores[found.name] = is_time + 2 * bool(named)
    return sorted((name for name in scores if scores[name]), key=lambda name: -scores[name])[:3]
