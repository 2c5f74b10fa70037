"""The `onerow` logger: a run's steps at INFO, and its statements with their timings at DEBUG."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from onerow.core.passwords import without_passwords

LOGGER = logging.getLogger("onerow")
_MOST_CHARACTERS = 10_000  # a statement may hold a whole batch of rows


@contextmanager
def logged(place: str, statement: str) -> Iterator[None]:
    """Log a statement before it runs, so that one which hangs can be seen, and its time afterwards."""
    if not LOGGER.isEnabledFor(logging.DEBUG):
        yield
        return
    text, start = without_passwords(statement[: 2 * _MOST_CHARACTERS]), perf_counter()
    LOGGER.debug("%s: %s%s", place, text[:_MOST_CHARACTERS], " ..." if len(text) > _MOST_CHARACTERS else "")
    try:
        yield
    finally:
        LOGGER.debug("%s: took %.3f s", place, perf_counter() - start)
