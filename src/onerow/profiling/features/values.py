"""The arithmetic that features share."""

from collections.abc import Iterable
from math import log
from statistics import fmean
from typing import Any, TypeAlias

import numpy as np

Features: TypeAlias = dict[str, Any]  # numbers and flags


def under(topic: str, features: Features) -> Features:
    return {f"{topic}: {name}": float(value) for name, value in features.items() if value}


def log_size(rows: int) -> float:
    return min(log(max(rows, 1)), 7) / 4


def mean(values: Iterable[float]) -> float:
    return float(values.mean()) if isinstance(values, np.ndarray) and len(values) else fmean([*values] or [0])


def median(values: np.ndarray, default: float) -> float:
    return float(np.median(values)) if len(values) else default
