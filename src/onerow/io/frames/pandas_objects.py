"""A pandas column as Arrow values that are equal only where its Python objects are."""

import json
import sys
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

# What pandas calls the object columns that Arrow either converts exactly or refuses.
_SAFE = frozenset({"empty", "string", "bytes", "boolean", "integer", "floating", "mixed-integer-float", "decimal"})


def from_series(series: Any) -> pa.Array:
    from pandas.api.types import infer_dtype

    with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        converted = pa.array(series, from_pandas=True)
        # Arrow would cut times down to dates, take text for bytes and fill in the missing keys of dicts.
        if series.dtype != object or infer_dtype(series) in _SAFE or converted.to_pylist() == _values(series):
            return converted
    return _as_json(_values(series))


def _values(series: Any) -> list[Any]:
    return [
        None if missing else value.tolist() if isinstance(value, np.ndarray | np.number | np.bool) else value
        for value, missing in zip(series, series.isna(), strict=True)
    ]


def _as_json(values: list[Any]) -> pa.Array:
    """As JSON, 1 and "1" stay apart."""
    strings = {value for value in values if isinstance(value, str)}
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        texts = [None if value is None else _json(value, strings) for value in values]
    return pa.ExtensionArray.from_storage(pa.json_(), pa.array(texts, pa.string()))


def _json(value: object, strings: set[str]) -> str:
    with suppress(TypeError, ValueError):
        if json.loads(text := json.dumps(value)) == value:
            return text
    text = str(value) if isinstance(value, date | time | Decimal) else repr(value)
    return json.dumps(f"{text} ({type(value).__name__})" if text in strings else text)
