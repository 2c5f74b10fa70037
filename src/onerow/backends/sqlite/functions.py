"""What SQLite lacks, as Python functions on onerow's connection. Views and indexes must not use them."""

import math
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import cache
from hashlib import blake2b, md5
from typing import Any
from uuid import UUID

from onerow.backends.sqlite import types
from onerow.core.errors import shown
from onerow.rules.fingerprint.floats import DIGITS
from onerow.sqlgen.schema import Kind

_EXACT = Context(prec=100, rounding=ROUND_HALF_UP)
_LOWEST = 1 - 10**38  # stands for a change event's missing position, and is stored as -infinity
_NUMBER = r"\s*[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?\s*"
_BOOLEANS = {"true": 1, "t": 1, "yes": 1, "y": 1, "1": 1, "false": 0, "f": 0, "no": 0, "n": 0, "0": 0}
_kind_of = cache(types.kind_of)


def decimal_of(value: Any) -> Decimal:
    """A stored number. A float stands for its shortest decimal."""
    return Decimal(_LOWEST if value == -math.inf else value.decode() if isinstance(value, bytes) else str(value))


def stored_decimal(number: Decimal) -> int | float | bytes:
    """A form that loses no digit and that SQLite itself sorts rightly. Blobs sort after all numbers."""
    if number == number.to_integral_value():
        if number >= 2**63:
            return b"%038d" % int(number)
        if number >= -(2**63) or number == _LOWEST:
            return -math.inf if number == _LOWEST else int(number)
    if decimal_of(float(number)) != number:
        raise ValueError(f"{number.normalize(_EXACT):f} has more digits than SQLite keeps of a number")
    return float(number)


def text_of(value: Any, native: str = types.ANY) -> str:
    """As DuckDB prints the same value."""
    if _kind_of(native) is Kind.DECIMAL:
        return f"{decimal_of(value):.{types.decimal_digits(native)[1]}f}"
    return value.hex() if isinstance(value, bytes) else str(value)


def fingerprint_text(value: Any) -> str:
    """The canonical text of an integer, a float, text or a blob."""
    if not isinstance(value, float):
        return text_of(value)
    if not math.isfinite(value) or (value.is_integer() and abs(value) < 2**53):
        return str(Decimal(value) if value else 0)
    short = f"{Decimal(repr(value)).normalize(_EXACT):f}"
    if len(short.lstrip("-").removeprefix("0").replace(".", "")) <= DIGITS:
        return short
    fraction, exponent = math.frexp(value)
    return f"{int(fraction * 2**53)}p{exponent - 53}"


def cast(value: Any, native: str, or_null: bool = False) -> Any:
    """The value in the stored form of a type."""
    try:
        return _converted(value, native)
    except (ValueError, ArithmeticError, TypeError, KeyError, AttributeError):
        if or_null:
            return None
        raise ValueError(f"SQLite cannot hold {shown(value)} as {native}") from None


def _converted(value: Any, native: str) -> Any:
    match kind := _kind_of(native):
        case Kind.INTEGER:
            whole = int(decimal_of(value).to_integral_value(context=_EXACT))
            return int.from_bytes(whole.to_bytes(8, signed=True), signed=True)  # which refuses more than 64 bits
        case Kind.DECIMAL:
            precision, scale = types.decimal_digits(native)
            return stored_decimal(decimal_of(value).quantize(Decimal(f"1e-{scale}"), context=Context(precision)))
        case Kind.FLOAT:
            return "NaN" if math.isnan(float(value)) else float(value)
        case Kind.BOOLEAN:
            return _BOOLEANS[str(value).strip().lower()]
        case Kind.UUID:
            return str(UUID(value))
        case Kind.TIME:
            return _written(time.fromisoformat(value.strip()))
        case Kind.DATE | Kind.TIMESTAMP | Kind.INSTANT:
            padded = re.sub(r"(?<=[- T])(\d)(?![\d])", r"0\1", value.strip().removesuffix("UTC").rstrip())
            moment = _written(datetime.fromisoformat(padded))
            if native in (types.SQLALCHEMY, types.DJANGO):
                places = "microseconds" if native == types.SQLALCHEMY else "auto"
                return datetime.fromisoformat(moment).isoformat(" ", places)
            return moment[:10] if kind is Kind.DATE else moment + types.UTC if kind is Kind.INSTANT else moment
        case Kind.BINARY:
            return value if isinstance(value, bytes) else value.encode()
    return _kept(text_of(value) if kind is Kind.TEXT else value, native)


def _kept(value: Any, native: str) -> Any:
    """What a column makes of a value, unless that would change how the value reads, as with 007."""
    if not (isinstance(value, str) and types.converts_text(native) and re.fullmatch(_NUMBER, value)):
        return value
    number = stored_decimal(Decimal(value))
    if str(number) != value:
        raise ValueError(value)
    return number


def _written(moment: datetime | time) -> str:
    if isinstance(moment, datetime) and moment.tzinfo:
        moment = moment.astimezone(UTC).replace(tzinfo=None)
    return str(moment).rstrip("0") if moment.microsecond else str(moment)


def _parsed_time(text: str, strptime_format: str) -> str | None:
    with suppress(ValueError):
        return _written(datetime.strptime(text, strptime_format))
    return None


class Sum:
    """Adds decimals exactly, also in a window."""

    def __init__(self) -> None:
        self._total, self._terms = Decimal(0), 0

    def step(self, value: Any, sign: int = 1) -> None:
        if value is not None:
            self._total, self._terms = _EXACT.fma(decimal_of(value), sign, self._total), self._terms + sign

    def inverse(self, value: Any) -> None:
        self.step(value, -1)

    def value(self) -> Any:
        """A sum with too many digits is text, which a cast to a decimal refuses."""
        try:
            return stored_decimal(self._total) if self._terms else None
        except ValueError:
            return str(self._total)

    finalize = value


def hashed(*values: Any) -> int:
    return int.from_bytes(blake2b(repr(values).encode(), digest_size=8).digest()) >> 1


# Each gives NULL if its first argument is NULL.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "onerow_cast": cast,
    "onerow_text": text_of,
    "onerow_fingerprint_text": fingerprint_text,
    "onerow_md5": lambda text: md5(text.encode(), usedforsecurity=False).hexdigest(),
    "onerow_lower": lambda text: "".join(letter.lower()[0] for letter in text),  # one letter for one, as DuckDB does
    "onerow_nfc": lambda text: unicodedata.normalize("NFC", text),
    "onerow_matches": lambda text, pattern: re.fullmatch(pattern, text) is not None,
    "onerow_replace": lambda text, pattern, replacement: re.sub(pattern, replacement, text),
    "onerow_parse_time": _parsed_time,
    "onerow_later": lambda text, amount: _written(datetime.fromisoformat(text) + timedelta(microseconds=amount)),
}

# What `fetch` makes of a stored value, so that callers get what other engines' drivers give.
READERS: dict[Kind, Callable[[Any], Any]] = {
    Kind.DECIMAL: decimal_of,
    Kind.FLOAT: float,
    Kind.BOOLEAN: bool,
    Kind.DATE: date.fromisoformat,
    Kind.TIME: time.fromisoformat,
    Kind.TIMESTAMP: datetime.fromisoformat,
    Kind.INSTANT: datetime.fromisoformat,
    Kind.UUID: UUID,
}
