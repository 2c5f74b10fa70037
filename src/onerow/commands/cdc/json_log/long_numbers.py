"""Searches a log's bytes for numbers that parsing would round, in a fraction of the time that a pattern takes."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

_CHUNK = 1 << 20
_DIGITS = 8  # a number that is too long for a float has at least this many on one side of its point


def may_hold_long_numbers(paths: Iterable[Path]) -> bool:
    """False only if no record meets `io.files.json.numbers.may_be_rounded`."""
    for path in paths:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK):
                rest = file.readline(_CHUNK)  # so that no number is cut in two
                if len(rest) == _CHUNK or _has_long_number(np.frombuffer(b"\n%b%b\n" % (chunk, rest), np.uint8)):
                    return True
    return False


def _has_long_number(text: np.ndarray) -> bool:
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
