"""A row's key and order as a few machine words, built from the expressions of `onerow.rules.identity`."""

from dataclasses import dataclass

from sqlglot import exp

from onerow.io.sources import Source
from onerow.rules.identity import Identity, Term
from onerow.sqlgen.schema import MOMENTS, Column, Kind
from onerow.sqlgen.trees import Expr, call, cast, sql

_MOST_MEASURED_FILES = 500  # opening more to learn their ranges, or parsing text twice, costs more than packing saves
_LOWEST = str(-(2**63))
# Arrow's equality on these is DuckDB's, or stricter.
_PLAIN_KINDS = MOMENTS | {Kind.TEXT, Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT, Kind.BINARY}


@dataclass(frozen=True)
class NarrowKey:
    """Rows have one key if their `word` and all their `proofs` are equal."""

    word: Expr  # unsigned, 64 bits
    proofs: list[Expr] | None  # None where they are not carried

    @property
    def is_packed(self) -> bool:
        """Whether the word is the key itself, rather than a hash."""
        return self.proofs == []


def narrow_key(source: Source, identity: Identity, packed_bits: int) -> NarrowKey:
    parts = identity.key_parts()
    if not identity.key or any(part.kind in (Kind.NESTED, Kind.OTHER) for part in identity.key):
        return NarrowKey(call("hash", *parts), None)
    if packed := _packed(source, identity.key, packed_bits):
        return NarrowKey(packed, [])
    return NarrowKey(call("hash", *parts), [*map(_plain, parts, identity.key)])


def _packed(source: Source, key: tuple[Column, ...], bits: int) -> Expr | None:
    """Whole numbers and dates as the digits of one number, if their ranges allow."""
    if not all(part.kind in (Kind.INTEGER, Kind.DATE) for part in key):
        return None
    if source.unchecked_text or (source.files and len(source.files.files) > _MOST_MEASURED_FILES):
        return None
    numbers = [_number(call(end, part.ref), part) for part in key for end in ("min", "max")]
    ends = source.engine.one(sql("SELECT $numbers FROM $rows AS r", numbers=numbers, rows=source.relation))
    word, span = sql("0"), 1
    for part, low, high in zip(key, ends[::2], ends[1::2], strict=True):
        if low is None or not (low > -(2**62) and high < 2**62):
            return None
        digit = sql("coalesce($number - $low + 1, 0)", number=cast(_number(part.ref, part), "BIGINT"), low=low)
        word = sql("$word + $digit * $span", word=word, digit=digit, span=span) if span > 1 else digit
        span *= high - low + 2
    return cast(word, "UBIGINT") if span <= 1 << bits else None


def _number(value: Expr, of: Column) -> Expr:
    return sql("$value - DATE '1970-01-01'", value=value) if of.kind is Kind.DATE else value


def _plain(value: Expr, of: Column) -> Expr:
    if of.kind is Kind.UUID:
        return cast(value, "BLOB")
    return value if of.kind in _PLAIN_KINDS and not of.native.endswith("HUGEINT") else cast(value, "TEXT")


def narrow_rank(source: Source, term: Term) -> tuple[Expr | None, bool]:
    """A 64-bit integer that never falls as a row gets better, and whether equal ranks mean equal values.

    The rank is NULL for a value that has none: one too large, or text that does not parse.
    """
    (described,) = source.engine.describe(sql("SELECT $value FROM $rows AS r", value=term.value, rows=source.relation))
    if described.kind in (Kind.INTEGER, Kind.BOOLEAN):
        number = cast(term.value, "BIGINT", or_null=True)
    elif described.kind in MOMENTS:
        number = call(
            "epoch_us", cast(term.value, "TIMESTAMPTZ") if described.native == "TIMESTAMPTZ_NS" else term.value
        )
    elif described.kind in (Kind.DECIMAL, Kind.FLOAT):
        number = call("try", cast(sql("floor($value * 1000)", value=term.value), "BIGINT"))
    else:
        return None, False
    if not term.highest_wins:
        number = sql("~$number", number=number)
    lowest = cast(_LOWEST, "BIGINT")
    if described.kind not in MOMENTS:  # the lowest rank is for NULL alone
        number = sql("nullif($number, $lowest)", number=number, lowest=lowest)
    template = "CASE WHEN $stored IS NULL THEN $lowest ELSE $number END"
    rank = sql(template, stored=term.value.find(exp.Column), number=number, lowest=lowest)
    return rank, not described.native.endswith("_NS") and described.kind not in (Kind.DECIMAL, Kind.FLOAT)
