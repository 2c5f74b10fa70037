"""DuckDB reads a fraction as a float, unless it overflows one: then it keeps the text. Long ones are made to."""

import secrets
from collections.abc import Iterable
from pathlib import Path

from onerow.core.parallel import CORES, in_order
from onerow.sqlgen import json_numbers
from onerow.sqlgen.trees import Expr, any_of, call, cast, sql

_LONG = 16  # digits, which a float may not hold; one side of the point then has half of them
_FRACTION = "(" + "|".join(rf"\d{{{whole}}}\.\d{{{_LONG - whole},}}" for whole in range(1, _LONG)) + ")"
_WITH_EXPONENT = r"[\d.]{19}[eE]"  # up to 17 digits are how programs print a float
_CHUNK = 1 << 22


class LongFractions:
    def __init__(self) -> None:
        self._mark = f"e9{secrets.randbelow(10**15):015}"

    def marked(self, json: Expr) -> Expr:
        # A pattern that begins at the point is found quickly.
        sides = (call("regexp_matches", text, rf"\.\d{{{_LONG // 2}}}") for text in (json, call("reverse", json)))
        template = """CASE WHEN $long THEN CASE WHEN $has_exponent THEN $guarded ELSE $overflowing END ELSE $json END"""
        return sql(
            template,
            long=any_of(sides),
            has_exponent=call("regexp_matches", json, _WITH_EXPONENT),
            guarded=cast(json_numbers.guarded(json, self._mark), "TEXT"),  # slower, and the only way for those
            overflowing=call("regexp_replace", json, _FRACTION + r"([,}\]\s])", rf"\1{self._mark}\2", "g"),
            json=cast(json, "TEXT"),
        )

    def unmarked(self, value: Expr) -> Expr:
        """A part of marked JSON, as it was written."""
        template = """CASE WHEN strlen($value) <= $short THEN $value
                           WHEN contains($value, '"' || $mark) THEN $restored ELSE replace($value, $mark, '') END"""
        restored = cast(json_numbers.restored(value, self._mark), "TEXT")
        return sql(template, value=value, short=len(self._mark), mark=self._mark, restored=restored)


def any_long_fraction(paths: Iterable[Path]) -> bool:
    """Whether the files may hold one, in a third of the time that the pattern takes."""
    import numpy as np

    def search(chunk: tuple[Path, int]) -> bool:
        path, start = chunk
        text = np.fromfile(path, np.uint8, _CHUNK + 2 * _LONG, offset=start)
        text[:1] = text[-1:] = 0  # where runs of digits end; a neighbouring chunk has what this hides
        points = np.flatnonzero(text == ord("."))

        def is_digit(places: "np.ndarray") -> "np.ndarray":
            return np.asarray(text.take(places, mode="clip") - ord("0") < 10)

        points = points[is_digit(points - _LONG // 2) | is_digit(points + _LONG // 2)]
        digits = np.zeros(len(points), np.int8)
        for direction in (-1, 1):
            running, distance = np.arange(len(points)), 0
            while len(running) and (distance := distance + 1) < _LONG:
                running = running[is_digit(points[running] + direction * distance)]
                digits[running] += 1
        return bool((digits >= _LONG).any())

    chunks = ((path, start) for path in paths for start in range(0, path.stat().st_size, _CHUNK))
    return any(in_order(search, chunks, CORES))
