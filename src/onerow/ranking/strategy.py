"""Chooses, from the data, how to decide on the rows of a file or a frame."""

from collections.abc import Callable

from onerow.io.sources import Source
from onerow.ranking.window import Decision, decide_exactly
from onerow.rules.classify import Rule


def decide(source: Source, make_rule: Callable[[], Rule]) -> tuple[Rule, Decision]:
    """`make_rule` is called again if a guess at how some text is ordered cannot be proved on the way."""
    if source.is_large and (sifted := _sifted(source, make_rule)):
        return sifted
    source.materialize()
    rule = make_rule()
    return rule, decide_exactly(source, rule)


def _sifted(source: Source, make_rule: Callable[[], Rule]) -> tuple[Rule, Decision] | None:
    from onerow.ranking.by_hash.dedupe import dedupe_by_hash

    with source.formats.guessing() as guessed:
        rule = make_rule()
    decision = dedupe_by_hash(source, rule, guessed)
    if decision is None and guessed:
        rule = make_rule()
        decision = dedupe_by_hash(source, rule)
    return (rule, decision) if decision else None
