"""How a JSON format wraps its rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from onerow.commands.cdc.formats.encodings import Encoding
from onerow.sqlgen.trees import Expr, sql

ROW = "JSON"  # an object as DuckDB writes it. A struct would hide omitted and new columns, and a map is slow
FAULT = "_onerow_fault"  # in a record that `captures` could not unwrap: the reason


@dataclass(frozen=True)
class Envelope:
    """Expressions over `json`, a record, and `m`, the same parsed to `structure`.

    Where a record holds a list of `n` rows, they are over `x`, its `i`th row from 1, and the `head` fields of `m`.
    """

    structure: Mapping[str, Any]
    code: Expr  # the format's word for the operation
    codes: Mapping[str, int]
    table: Expr
    row: Expr  # a ROW: the new values, or for a delete the old
    old: Expr  # a ROW: an update's old values, as far as the log has them
    time: Expr  # a TIMESTAMP in UTC
    time_hint: str  # how to make the log carry times
    scheme: str
    position: Sequence[Expr]
    items: Expr | None = None  # that list
    head: Sequence[str] = ()
    is_snapshot: Expr = field(default_factory=lambda: sql("FALSE"))  # such rows need no position
    is_incremental: Expr = field(default_factory=lambda: sql("FALSE"))  # a snapshot that is read in chunks
    is_new: Expr = field(default_factory=lambda: sql("FALSE"))  # an insert that may be half of a key change
    is_partial: Expr = field(default_factory=lambda: sql("FALSE"))  # an exception to `whole_rows`
    types: Expr = field(default_factory=lambda: sql("CAST(NULL AS TEXT)"))  # JSON, for `encodings`
    encodings: Callable[[Any], Mapping[str, Encoding]] = lambda types: {}
    unchanged: Sequence[str] = ()  # JSON values that stand for an omitted one
    metadata: Callable[[str], bool] = lambda name: False  # whether a field of `row` is no column
    connect_encoded: bool = False  # whether times and decimals of no declared type are in Kafka Connect's forms
    source_clock: bool = True  # whether `time` is the database's, and not the connector's
    whole_rows: bool = False  # whether a column that a row omits is NULL, rather than unchanged


def file_number(name: Expr) -> Expr:
    """The 3 of mysql-bin.000003."""
    return sql("TRY_CAST(split_part($name, '.', -1) AS BIGINT)", name=name)


def hexadecimal(digits: Expr) -> Expr:
    return sql("TRY_CAST('0x' || $digits AS BIGINT)", digits=digits)


def lsn_number(text: Expr) -> Expr:
    """PostgreSQL's 16/B374D848."""
    digits = sql("split_part($text, '/', 1) || lpad(nullif(split_part($text, '/', 2), ''), 8, '0')", text=text)
    return hexadecimal(digits)


def from_milliseconds(count: Expr) -> Expr:
    return sql("TRY(make_timestamp($count * 1000))", count=count)
