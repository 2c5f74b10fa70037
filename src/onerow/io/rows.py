"""Rows on their way to a destination."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from onerow.io.files.parquet.reader import ParquetFiles
from onerow.io.sources import Source
from onerow.sqlgen.schema import Column, Kind, Schema
from onerow.sqlgen.trees import Expr, alias, sql

if TYPE_CHECKING:
    import pyarrow as pa

    from onerow.io.frames.frame import Changes
    from onerow.io.mask import Mask


@dataclass(frozen=True)
class Rows:
    """`relation` runs on the source's engine and has at least the schema's columns, in the order to write.

    With a `mask`, these are the source's own rows at those positions, and may be copied as they are stored.
    Rows of a frame keep their mask if some columns have `changed`, so that the others keep their types.
    """

    source: Source
    schema: Schema
    relation: Expr
    mask: "Mask | None" = None
    key: tuple[Column, ...] = ()
    extends: bool = False  # these are all the source's rows, unchanged and in order, with one more column
    changed: Sequence[str] = ()
    donated: Sequence[str] = ()  # those changed columns whose values come from other rows of the frame
    donors: Expr | None = None  # `relation`, with the position of that row in place of each donated value

    def query(self) -> Expr:
        return sql("SELECT $columns FROM $rows AS r", columns=self.schema.refs, rows=self.relation)

    def typed(self) -> Expr:
        """For a typed target: untyped text becomes numbers and times where nothing is lost."""
        from onerow.io.types.inference import infer_types

        inferred = infer_types(self.source, self.key)
        values = [
            inferred[old.name].aliased if old.untyped and old.name in inferred else old.ref for old in self.schema
        ]
        return sql("SELECT $values FROM $rows AS r", values=values, rows=self.relation)

    def structured(self, query: Expr) -> Expr:
        """A query of these rows, with the objects and arrays of JSON files as structs and lists."""
        if not (self.source.files and self.source.files.family == "json"):
            return query
        from onerow.io.files.json.structs import structured

        nested = structured(self.source)
        values = [
            alias(nested.get(old.name, old.ref) if old.kind is Kind.JSON else old.ref, old.name) for old in self.schema
        ]
        return sql("SELECT $values FROM $rows AS r", values=values, rows=query)

    def data(self) -> Any:
        """The rows in the caller's own kind of frame, or as an Arrow table if they came from elsewhere."""
        if (own := self.source.engine.own_frame(self.query())) is not None:
            return own
        frame, files = self.source.frame, self.source.files
        if frame and self.mask is not None:
            return frame.select(self.mask, self.schema.names, self.changes())
        if isinstance(files, ParquetFiles):
            if self.mask is None or self.source.retyped:
                return files.arrow.as_stored(self.query(), self.schema)
            return files.arrow.filtered(self.mask, self.schema.names)
        table = self._arrow(self.structured(self.query()))
        return frame.like(table) if frame else table

    def changes(self) -> "Changes":
        """The columns that cannot be taken from the caller's frame as they are."""
        new = [col.ref for col in self.schema if col.name in (*self.changed, *self.source.retyped)]
        if not new:
            return {}
        table = self._arrow(sql("SELECT $new FROM $rows AS r", new=new, rows=self.donors or self.relation))
        return {name: table[name].to_numpy() if name in self.donated else table[name] for name in table.column_names}

    def _arrow(self, query: Expr) -> "pa.Table":
        from onerow.core.arrays import standard

        with self.source.engine.batches(query) as batches:
            return standard(batches.read_all())
