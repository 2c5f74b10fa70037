"""Searches a log's bytes for numbers that parsing would round, in a fraction of the time that a pattern takes."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from onerow.core.parallel import CORES, in_order

_CHUNK = 1 << 21
_DIGITS = 8  # a number that is too long for a float has at least this many on one side of its point


def may_hold_long_numbers(paths: Iterable[Path]) -> bool:
    """False only if no record meets `io.files.json.numbers.may_be_rounded`."""
    return any(in_order(_has_long_number, _chunks(paths), CORES))


def _chunks(paths: Iterable[Path]) -> Iterator[bytes | None]:
    """Whole lines between line ends, so that no number is cut in two. None where a line is too long for that."""
    for path in paths:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK):
                rest = file.readline(_CHUNK)
                yield b"".join([b"\n", chunk, rest, b"\n"]) if len(rest) < _CHUNK else None


def _has_long_number(chunk: bytes | None) -> bool:
    if chunk is None:
        return True
    text = np.frombuffer(chunk, np.uint8)
    is_digit = text - ord("0") < 10
    points = np.flatnonzero(text == ord("."))
    for direction in (-1, 1):
        places = points
        for _ in range(_DIGITS):
            places = places[is_digit[places + direction]] + direction
        if len(places):
            return True
    # Any exponent counts. One is told from the letter e in a UUID by what follows its digits.
    places = np.flatnonzero(is_digit[:-1] & (text[1:] | 0x20 == ord("e"))) + 2
    places += np.isin(text[places], list(b"+-"))
    while len(places := places[is_digit[places]] + 1):
        if np.isin(text[places], list(b",}] \t\r\n")).any():
            return True
    return False
