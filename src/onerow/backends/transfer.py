"""What every engine shares in moving Arrow rows: a DuckDB that converts them in bulk, and refusals by column."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from onerow.backends.duckdb.client import DuckDBEngine
from onerow.backends.duckdb.dialect import holds
from onerow.backends.session import Session
from onerow.sqlgen.json_numbers import has_long_fraction
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, alias, call, cast, sql

if TYPE_CHECKING:
    import pyarrow as pa


class Converter:
    """Converts Arrow rows with SQL, on a DuckDB of its own: the session's may be busy giving or taking them."""

    def __init__(self, duckdb: DuckDBEngine) -> None:
        self.duckdb = duckdb

    def columns_of(self, schema: "pa.Schema") -> list[Column]:
        """Arrow's columns in DuckDB's types."""
        import pyarrow as pa

        empty = self.duckdb.view_of(pa.Table.from_batches([], schema))
        return self.duckdb.describe(sql("SELECT * FROM $rows", rows=empty))

    def query(
        self, rows: "pa.RecordBatchReader", value_of: Callable[[Column], Expr], *, numbered: bool = False
    ) -> Expr:
        """The rows with each column converted. With `numbered`, the columns are named c0, c1, ..."""
        values = [
            alias(value_of(col), f"c{index}" if numbered else col.name)
            for index, col in enumerate(self.columns_of(rows.schema))
        ]
        return sql("SELECT $values FROM $rows", values=values, rows=self.duckdb.view_of(rows))


@contextmanager
def converter(session: Session, label: str) -> Iterator[Converter]:
    """`label` names, in errors, the engine that the rows go to or come from."""
    with closing(DuckDBEngine.embedded(session.scratch / "transfer", session.memory_limit, watched=False)) as duckdb:
        duckdb.label = label
        yield Converter(duckdb)


def refused_if(fault: Expr, col: Column, cause: str, value: Expr, way_out: str | None = None) -> Expr:
    """`value`, except that the query fails with an error that names the column where `fault` is true."""
    message = f"{col.name} {cause}. " + (way_out or f"Pass --types '{col.name}=text' to keep it as text.")
    template = "CASE WHEN $fault THEN $error ELSE $value END"
    return sql(template, fault=fault, error=call("error", message), value=value)


def refusing_nanoseconds(col: Column, engine: str, value: Expr) -> Expr:
    """`value`, for an engine whose times end at microseconds."""
    if not holds(col.native, r"TIME\w*_NS"):
        return value
    has_nanoseconds = call("regexp_matches", cast(col.ref, "TEXT"), r":[0-9]{2}\.[0-9]{7}")
    return refused_if(has_nanoseconds, col, f"has nanoseconds, which {engine} would round", value)


def refusing_nuls(col: Column, engine: str, text: Expr) -> Expr:
    """`text`, for an engine whose text cannot hold the character U+0000."""
    if not holds(col.native, "VARCHAR|ENUM"):
        return text
    has_nul = call("contains", cast(col.ref, "TEXT"), call("chr", 0))
    return refused_if(has_nul, col, f"has a NUL character, which {engine} cannot store", text, "Remove it.")


def refusing_rounded_json(col: Column, value: Expr) -> Expr:
    """`value`, on its way to JSON. DuckDB would round the long fractions of any JSON that is nested in it."""
    if col.kind is not Kind.NESTED or not holds(col.native, "JSON"):
        return value
    cause = "holds JSON with a number that would be rounded"
    return refused_if(has_long_fraction(cast(col.ref, "TEXT")), col, cause, value)


def cast_or_refused(col: Column, native: str, engine: str) -> Expr:
    """The column as a DuckDB type that the engine can store, whose range may be smaller."""
    if col.native == native:
        return col.ref
    value = call("try", cast(col.ref, native))
    overflows = sql("$old IS NOT NULL AND $value IS NULL", old=col.ref, value=value)
    return refused_if(overflows, col, f"has a value that is out of {engine}'s range", value)


def as_text(col: Column) -> Expr:
    """Text that loses nothing: bytes in hex, and nested values as JSON."""
    if col.kind is Kind.BINARY:
        return call("hex", col.ref)
    value = refusing_rounded_json(col, call("to_json", col.ref)) if col.kind is Kind.NESTED else col.ref
    return cast(value, "TEXT")
