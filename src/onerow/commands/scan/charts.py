"""The geometry of stacked bar charts, which the page's template draws as SVG."""

import math
from dataclasses import dataclass

from onerow.commands.scan.report_data import Bar

WIDTH, LEFT, TOP, BASE = 440, 44, 8, 138
_MOST_BARS = 70


@dataclass(frozen=True)
class Stack:
    x: float
    width: float
    kept: float  # heights
    duplicates: float
    tip: str


@dataclass(frozen=True)
class Chart:
    title: str
    stacks: list[Stack]
    levels: list[tuple[float, str]]  # each grid line's y and text
    labels: list[tuple[float, str, str]]  # x, text and anchor


def chart(title: str, bars: list[Bar], legend: tuple[str, str] = ("kept", "duplicates")) -> Chart | None:
    if len(bars) < 2:
        return None
    bars = _fewer(bars)
    step = _round_step(max(bar.kept + bar.duplicates for bar in bars) / 4)
    steps = math.ceil(max(bar.kept + bar.duplicates for bar in bars) / step) or 1
    scale, slot = (BASE - TOP) / (step * steps), (WIDTH - LEFT) / len(bars)
    stacks = [
        Stack(
            x=round(LEFT + (index + 0.1) * slot, 2),
            width=round(0.8 * slot, 2),
            kept=round(bar.kept * scale, 2),
            duplicates=round(bar.duplicates * scale, 2),
            tip=f"{bar.label}: {bar.kept:,} {legend[0]}, {bar.duplicates:,} {legend[1]}",
        )
        for index, bar in enumerate(bars)
    ]
    levels = [(round(BASE - level * step * scale, 2), _short(level * step)) for level in range(steps + 1)]
    if len(bars) * (max(len(bar.label) for bar in bars) + 1) * 6.5 < WIDTH - LEFT:
        labels = [(LEFT + (index + 0.5) * slot, bar.label, "middle") for index, bar in enumerate(bars)]
    else:
        labels = [(LEFT, bars[0].label[:26], "start"), (WIDTH, bars[-1].label[:26], "end")]
    return Chart(title, stacks, levels, labels)


def _fewer(bars: list[Bar]) -> list[Bar]:
    each = math.ceil(len(bars) / _MOST_BARS)
    runs = [bars[start : start + each] for start in range(0, len(bars), each)]
    return [
        Bar(
            f"from {run[0].label}" if each > 1 else run[0].label,
            sum(bar.kept for bar in run),
            sum(bar.duplicates for bar in run),
        )
        for run in runs
    ]


def _round_step(least: float) -> int:
    unit: int = 10 ** math.floor(math.log10(max(least, 1)))
    return next(unit * multiple for multiple in (1, 2, 5, 10) if unit * multiple >= least)


def _short(number: int) -> str:
    size, suffix = next(
        pair for pair in ((10**9, "B"), (10**6, "M"), (1000, "k"), (1, "")) if max(number, 1) >= pair[0]
    )
    return f"{number / size:g}{suffix}"
