"""Goes with its last caller."""

from onerow.commands.dedupe.outcome import Outcome


def without_shuffle(source: object, options: object) -> Outcome | None:
    return None
