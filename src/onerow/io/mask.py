"""A set of row positions, one bit a row."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from onerow.io.sources import Source
from onerow.sqlgen.trees import POSITION, Expr, call, cast, column, sql

if TYPE_CHECKING:
    from onerow.core.arrays import Array

MOST_ROWS = 1_000_000_000  # DuckDB's limit for bitstring_agg


@dataclass(frozen=True)
class Mask:
    bits: bytes  # the first row is the first byte's highest bit, as in DuckDB's BIT
    length: int

    @classmethod
    def of(cls, flags: "Array") -> "Mask":
        import numpy as np

        return cls(np.packbits(flags).tobytes(), len(flags))

    @classmethod
    def of_frame(cls, source: Source) -> "Mask | None":
        """The rows that meet --where, if the source is a frame whose rows have positions."""
        if not (source.frame and source.ordered):
            return None
        length = source.frame.table.num_rows
        query = sql("SELECT $bits FROM $rows AS r", bits=cls.aggregate(sql("TRUE"), length), rows=source.rows())
        return cls(source.engine.one(query)[0] or b"", length)

    @staticmethod
    def aggregate(condition: Expr, length: int) -> Expr:
        """The `bits` of the rows that meet a condition; NULL if none does."""
        position = sql("CASE WHEN $condition THEN $position END", condition=condition, position=column(POSITION))
        return cast(call("bitstring_agg", position, 0, length | 7), "BLOB")

    @property
    def count(self) -> int:
        return int.from_bytes(self.bits).bit_count()

    def flags(self, length: int = 0) -> "Array":
        """One for each row, or for each of a longer source."""
        import numpy as np

        return np.unpackbits(np.frombuffer(self.bits or b"\0", np.uint8), count=length or self.length).view(bool)

    def applied_to(self, source: Source, *, sparse: bool = False) -> Expr:
        """The source's rows at these positions, in order. With `sparse`, files that hold none may go unread."""
        rows = source.files.scan_within(self) if sparse and source.files and source.streaming else source.relation
        return sql("SELECT * FROM $rows AS r WHERE $has", rows=rows, has=self.has(source))

    def has(self, source: Source, position: Expr | None = None) -> Expr:
        """Whether a row of the source is at one of these positions."""
        bits = source.session.local.bitmap(self.bits + b"\0")  # the last byte answers for any row past the end
        place = cast(call("least", position or column(POSITION), 8 * len(self.bits)), "INTEGER")
        return sql("$bit = 1", bit=call("get_bit", bits, place))
